use tempfile::TempDir;

use super::*;
use crate::pmu::tests::{PT_FORMATS, machine_with, with_pmu};
use crate::{List, Manner};

const CORE: &[(&str, &str)] = &[
    ("format/event", "config:0-7"),
    ("format/umask", "config:8-15"),
    ("format/ldlat", "config1:0-15"),
];

fn plain() -> TempDir {
    with_pmu(
        machine_with("intel_pt", &[PT_FORMATS]),
        "cpu",
        &[CORE, &[("type", "4")]],
    )
}

fn hybrid() -> TempDir {
    let loads = ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3");
    let root = machine_with("intel_pt", &[PT_FORMATS]);
    let root = with_pmu(
        root,
        "cpu_core",
        &[CORE, &[("type", "4"), ("cpus", "0"), loads]],
    );
    with_pmu(root, "cpu_atom", &[CORE, &[("type", "10"), ("cpus", "1")]])
}

/// Each event beside the trace as `TYPE:CONFIG@CPUS`, with a `+` before a member of a group.
fn opened(root: &TempDir, events: &str) -> String {
    let scope = Scope {
        cpus: &[0, 1],
        ..Scope::default()
    };
    let (sysfs, options) = (Sysfs::at(root.path()), EventOptions::default());
    let list = List::new(&sysfs, Some(events), &options, scope, &Manner::default()).unwrap();
    let samplers = list
        .templates
        .iter()
        .filter(|it| it.purpose == Events::Samples);
    let shown = samplers.map(|it| {
        let (Attr { kind, config, .. }, member) =
            (it.event.attr, if it.is_member { "+" } else { "" });
        format!(
            "{member}{kind}:{config:x}@{}",
            aux_base::cpus::List(it.cpus.as_ref().unwrap())
        )
    });
    Vec::from_iter(shown).join(" ")
}

/// The numbers are those of `perf_event_open(2)`.
#[test]
fn each_kind_of_name_has_the_kernels_numbers() {
    for (name, expected) in [
        ("cycles", "0:0"),
        ("branch-misses:u", "0:5"),
        ("branches", "0:4"),
        ("branch-instructions", "0:4"),
        ("ref-cycles", "0:9"),
        ("cs", "1:3"),
        ("major-faults", "1:6"),
        ("L1-dcache-load-misses", "3:10000"),
        ("LLC-stores", "3:102"),
        ("dTLB-misses", "3:10003"),
        ("branch-load-misses", "3:10005"),
        ("node-prefetch-misses", "3:10206"),
        ("r1a8", "4:1a8"),
        ("cpu/r0x1a8/", "4:1a8"),
        ("cpu/event=0xc5,umask=4,period=9/upp", "4:4c5"),
        ("mem:0x1000:w", "5:0"),
    ] {
        assert_eq!(opened(&plain(), name), format!("{expected}@0-1"), "{name}");
    }
}

#[test]
fn each_kind_of_core_gets_its_own_counters_and_groups() {
    for (events, expected) in [
        ("instructions", "0:a00000001@1 0:400000001@0"),
        ("r1a8,cs", "10:1a8@1 4:1a8@0 1:3@0-1"),
        ("mem-loads", "4:1cd@0"),
        ("cpu_atom/cycles/", "0:a00000000@1"),
        ("{cycles,cs}", "0:a00000000@1 +1:3@1 0:400000000@0 +1:3@0"),
        (
            "{intel_pt//,cycles,cs}",
            "+0:a00000000@1 +0:400000000@0 +1:3@0-1",
        ),
    ] {
        assert_eq!(opened(&hybrid(), events), expected, "{events}");
    }
}

#[test]
fn the_traces_group_comes_first_and_takes_in_those_that_need_it() {
    let events = "faults,intel_pt/aux-action=start-paused/,cs,cycles/aux-action=resume/,task-clock";
    assert_eq!(
        opened(&plain(), events),
        "+1:3@0-1 +0:0@0-1 1:2@0-1 1:1@0-1"
    );
}
