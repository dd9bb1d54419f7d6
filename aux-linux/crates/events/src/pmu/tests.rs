use std::fs;

use tempfile::TempDir;

use super::*;
use aux_base::ErrorKind;
use aux_base::field::Field;
use aux_core::AttrFlags;

pub(crate) const PT_FORMATS: &[(&str, &str)] = &[
    ("type", "8"),
    ("format/pt", "config:0"),
    ("format/cyc", "config:1"),
    ("format/mtc", "config:9"),
    ("format/tsc", "config:10"),
    ("format/noretcomp", "config:11"),
    ("format/ptw", "config:12"),
    ("format/branch", "config:13"),
    ("format/mtc_period", "config:14-17"),
    ("format/cyc_thresh", "config:19-22"),
    ("format/psb_period", "config:24-27"),
];

const SKYLAKE_CAPS: &[(&str, &str)] = &[
    ("caps/mtc", "1"),
    ("caps/psb_cyc", "1"),
    ("caps/ptwrite", "0"),
    ("caps/mtc_periods", "249"),
    ("caps/psb_periods", "3f"),
    ("caps/cycle_thresholds", "3fff"),
];

/// A sysfs tree with one PMU, whose files are `files`.
pub(crate) fn machine_with(pmu: &str, files: &[&[(&str, &str)]]) -> TempDir {
    with_pmu(TempDir::new().unwrap(), pmu, files)
}

pub(crate) fn with_pmu(root: TempDir, pmu: &str, files: &[&[(&str, &str)]]) -> TempDir {
    for (name, text) in files.concat() {
        let path = Sysfs::at(root.path()).pmus().path().join(pmu).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}

fn attr_on(root: &TempDir, event: Option<&str>) -> Result<Attr> {
    let scope = Scope {
        cpus: &[0],
        per_cpu: true,
        ..Scope::default()
    };
    Ok(configure(&Sysfs::at(root.path()), event, scope)?.events[0].attr)
}

fn skylake(event: &str) -> Result<Attr> {
    attr_on(
        &machine_with("intel_pt", &[PT_FORMATS, SKYLAKE_CAPS]),
        Some(event),
    )
}

#[test]
fn defaults_are_perfs() {
    let attr = skylake("intel_pt//u").unwrap();
    assert_eq!((attr.kind, attr.config), (8, 0x300_e601));
    assert!(
        attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL)
            && !attr.flags.intersects(AttrFlags::EXCLUDE_USER)
    );
}

#[test]
fn without_an_event_the_machines_pmu_traces_user_space() {
    let root = machine_with("intel_pt", &[PT_FORMATS, SKYLAKE_CAPS]);
    assert_eq!(
        attr_on(&root, None).unwrap(),
        skylake("intel_pt//u").unwrap()
    );
}

#[test]
fn capability_files_are_optional() {
    let root = machine_with("intel_pt", &[PT_FORMATS]);
    assert_eq!(attr_on(&root, Some("intel_pt//u")).unwrap().config, 0x2401);
}

#[test]
fn terms_overlay_the_defaults_however_they_are_typed() {
    for event in [
        "intel_pt/cyc,noretcomp,mtc=0,psb_period=5/u",
        " intel_pt/ cyc=1 , noretcomp, mtc = 0, psb_period=0x5, /u\r\n",
        "intel_pt/config=0x500ec03/:u",
    ] {
        assert_eq!(skylake(event).unwrap().config, 0x500_ec03, "{event}");
    }
    assert_eq!(
        skylake("intel_pt:u").unwrap(),
        skylake("intel_pt//u").unwrap()
    );
    assert_eq!(skylake("intel_pt/pt=0/u").unwrap().config & 1, 1);
}

#[test]
fn refusals_name_the_cause_and_the_choices() {
    for (event, words) in [
        (
            "intel_pt/cycles/u",
            "no term \"cycles\"; the choices are branch, cyc,",
        ),
        ("intel_pt/psb_period=16/u", "the most is 15"),
        ("intel_pt/mtc_period=4/u", "the choices are 0, 3, 6, 9"),
        ("intel_pt/ptw/u", "caps/ptwrite is 0"),
        ("intel_pt/cyc=yes/u", "not \"yes\""),
        ("intel_pt/../u", "no term \"..\""),
        ("intel_pt/cyc", "closing slash"),
        ("intel_pt//x", "unknown modifier 'x'"),
        ("intel_pt/@tmc_etr0/u", "no sinks"),
        ("intel_pt//u,cycles", "only one event"),
        ("{intel_pt//,cycles}", "only one event"),
        ("intel_pt:x", "unknown modifier 'x'"),
        ("intel_pt/aux-action=pause/u", "start-paused"),
        ("cycles", "the choices are intel_pt"),
    ] {
        let error = skylake(event).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{event}");
        assert!(error.to_string().contains(words), "{event}: {error}");
    }
}

#[test]
fn a_damaged_sysfs_file_is_named() {
    let root = machine_with("intel_pt", &[PT_FORMATS, &[("format/tsc", "config:64")]]);
    let error = attr_on(&root, None).unwrap_err();
    assert!(error.to_string().contains("format/tsc"), "{error}");
}

#[test]
fn a_value_fills_scattered_bits_from_the_lowest() {
    let field = Field::parse("config1:1,6-10,44").unwrap();
    let mut attr = Attr::default();
    attr.config1 = 1 << 7 | 1;
    field.set(&mut attr, 0b100_0011);
    assert_eq!(attr.config1, 1 << 44 | 1 << 6 | 1 << 1 | 1);
    assert_eq!((field.get(&attr), field.max()), (0b100_0011, 127));
}

#[test]
fn a_term_in_config4_reaches_the_attrs_last_word() {
    let formats = [
        ("type", "9"),
        ("format/ts_enable", "config:0"),
        ("format/sources", "config4:0-63"),
    ];
    let attr = attr_on(
        &machine_with("arm_spe_0", &[&formats]),
        Some("arm_spe/sources=5/u"),
    )
    .unwrap();
    let bytes = zerocopy::IntoBytes::as_bytes(&attr);
    assert_eq!((attr.size, &bytes[136..]), (144, &5_u64.to_ne_bytes()[..]));
}

#[test]
fn where_the_kernel_chooses_no_sink_an_etr_that_most_cpus_reach_is_taken() {
    let root = machine_with(
        "cs_etm",
        &[&[
            ("type", "9"),
            ("format/sinkid", "config2:0-31"),
            ("sinks/tmc_etf0", "0x1"),
            ("sinks/tmc_etr0", "0x2"),
            ("sinks/tmc_etr1", "0x3"),
            ("cpu0/mgmt/etmccer", "0x0"),
            ("cpu0/mgmt/etmidr", "0x0"),
            ("cpu1/mgmt/etmccer", "0x0"),
            ("cpu1/mgmt/etmidr", "0x0"),
        ]],
    );
    let sink = |probe| {
        let scope = Scope {
            cpus: &[0, 1],
            per_cpu: true,
            ..Scope::default()
        };
        let spec = EventSpec::parse("cs_etm//u").unwrap();
        let configured = cs_etm::configure_with(&Sysfs::at(root.path()), &spec, scope, probe);
        configured.unwrap().events[0].attr.config2
    };
    assert_eq!(sink(|_, _| true), 0);
    assert_eq!(sink(|attr, _| attr.config2 != 0), 2);
    assert_eq!(
        sink(|attr, cpu| attr.config2 == 3 || attr.config2 == 2 && cpu == 0),
        3
    );
    assert_eq!(sink(|attr, _| attr.config2 == 1), 1);
    assert_eq!(sink(|_, _| false), 0);
}
