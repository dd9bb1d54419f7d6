//! Sinks that need flushing, are busy or are out of reach, and SPE PMUs that share out the CPUs.

use aux_test_support::lab::{Machine, User};

use crate::cases::Recorded;
use crate::{COUNTED, TWO_CPUS};

/// The sink's buffer is 1 MiB, and the task makes 4 MB.
#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn an_etr_under_a_task_that_never_yields_misses_only_the_reported_pauses() {
    const MODULE: &str = "sink=etr rate=8000000";
    const LINE: &str = "-e cs_etm//u -m,1M --per-thread -- spin 500";
    for machine in Machine::ARM {
        let mut guest = machine.guest(MODULE);
        // On two CPUs the task runs on, untraced, through each flush.
        let script = format!("RECORD --flush-interval 20ms {LINE}");
        let recorded = Recorded::by(&mut guest, User::Unprivileged, &script);
        recorded.assert_accounted();
        assert_eq!(recorded.number("losses"), recorded.count("flush_pause"));
        assert_eq!(recorded.count("flush_pause") > 10, machine == TWO_CPUS);
        let counters = guest.counters();
        assert_eq!(counters.truncations, 0);
        assert!(counters.written > 3_000_000, "{counters:?}");
    }

    let mut guest = COUNTED.guest(MODULE);
    let perf = format!("perf record -q -N -B --no-bpf-event {LINE}");
    guest.user(&perf).ok();
    assert!(
        guest.counters().truncations > 0,
        "perf has learned to flush"
    );
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_flush_interval_that_is_too_long_is_named() {
    let mut guest = COUNTED.guest("sink=etr rate=8000000");
    let command = "aux-linux record --strict --flush-interval 100ms -m,64K -- spin 150";
    let words = ["truncation", "a shorter --flush-interval"];
    guest.user(command).exits(123).says(&words);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_refused_mapping_names_the_ring_and_not_locked_memory() {
    for (module, words) in [
        ("sink=none", &["AUX ring of 4 MiB on CPU 0", "no path"][..]),
        (
            "sink=etr trace_ids=1",
            &["AUX ring of 4 MiB on CPU 1", "mapped on CPU 0", "trace id"],
        ),
    ] {
        let mut guest = TWO_CPUS.guest(module);
        let command = "aux-linux record -e cs_etm//u -- true";
        let said = guest.root(command).exits(125).says(words).stderr;
        assert!(!said.to_lowercase().contains("lock"), "{said}");
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_trace_id_that_the_kernel_has_yet_to_free_is_not_taken_for_a_missing_path() {
    let mut guest = TWO_CPUS.guest("sink=etr trace_ids=1");
    let command = "realtime aux-linux record -e cs_etm//u -- true";
    guest.root(command).exits(125).says(&["trace id"]);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_busy_sink_is_given_up_on() {
    for (module, tracer, command) in [
        ("", "ete0", "spin"),
        ("sink=etr", "etm0", "spin"),
        ("", "ete0", "true"),
    ] {
        let mut guest = COUNTED.guest(module);
        let through_sysfs = format!(
            "cd /sys/bus/coresight/devices; echo 1 >tmc_etr0/enable_sink && echo 1 >{tracer}/enable_source"
        );
        guest.root(&through_sysfs).ok();
        let output = guest.user(&format!("aux-linux record -- {command}"));
        output.exits(125).says(&["sink busy or unusable"]);
        assert!(guest.counters().truncations < 100);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn each_cpu_uses_its_own_spe_and_uncovered_cpus_are_listed() {
    let work = "sh -c 'taskset -c 0 spin 10; taskset -c 1 functions 4'";
    for (module, event, note) in [
        ("spe=2", "arm_spe//u", None),
        ("spe=2", "arm_spe_0//u", Some("not tracing CPU 1: outside")),
        (
            "sink=trbe no_trbe=2",
            "cs_etm//u",
            Some("not tracing CPU 1: no path"),
        ),
    ] {
        let mut guest = TWO_CPUS.guest(module);
        let output = guest.user(&format!("aux-linux record -e {event} -- {work}"));
        output.ok().says(note.as_slice());
        let recording = guest.recording("perf.data");
        recording.serials().assert_intact();
        let traced = [0, 1].map(|cpu| recording.chunks.iter().any(|chunk| chunk.cpu == cpu));
        assert_eq!(traced, [true, note.is_none()], "{event}");
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn doctor_lists_the_sinks_and_tries_each_pmu() {
    let said = TWO_CPUS.guest("").user("aux-linux doctor").ok().stdout;
    for words in ["tmc_etr0 trbe0 trbe1", "-e cs_etm//u", "-e arm_spe//u"] {
        assert!(said.contains(words), "{said}");
    }
    let mut bare = COUNTED.bare_guest();
    let output = bare.user("aux-linux doctor >&2");
    output.exits(1).says(&["virtual machine"]);
}
