//! The drivers' own faults: a shared sink's races, CPUs that go offline, and TRBE's errata.

use aux_test_support::lab::{Perf, User};

use crate::cases::{Recorded, until};
use crate::{COUNTED, NEW_TWO_CPUS, SPE, TRBE, TWO_CPUS};
use aux_test_support::folder::kinds;

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn two_threads_in_step_lose_nothing_at_a_shared_sink_or_each_loss_is_a_gap() {
    for machine in [TWO_CPUS, NEW_TWO_CPUS] {
        let mut guest = machine.guest("sink=etr spe=0");
        let script = "RECORD --lossless --strict -- pair 150";
        let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
        recorded.assert_lossless();
        output.says(&["keeps the command on CPU"]);

        let script = "RECORD --flush-interval 0 -- pair 150";
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
        recorded.assert_true([false; 2]);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_trace_that_fits_its_sink_has_no_gap() {
    for machine in [COUNTED, TWO_CPUS] {
        let mut guest = machine.guest("sink=etr spe=0 rate=350000");
        let script = "RECORD --strict -- spin 500";
        Recorded::unjudged(&mut guest, User::Unprivileged, script, 0)
            .0
            .assert_lossless();
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_small_sink_is_emptied_as_often_as_it_needs_and_is_named_when_that_fails() {
    let mut guest = COUNTED.guest("sink=etf spe=0 rate=20000000");
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, "RECORD -- spin 50", 0);
    assert_eq!(recorded.after.truncations, 0);
    recorded.assert_accounted();

    let output = guest
        .root("aux-linux record --flush-interval 20ms -- spin 50")
        .ok();
    let said = output
        .says(&["a sink larger than this one's 64 KiB"])
        .stderr;
    assert!(!said.contains("a larger ring"), "{said}");
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_flush_does_not_make_perf_ask_about_a_guest() {
    let mut guest = TWO_CPUS.guest("sink=etr spe=0");
    let script = "RECORD --flush-interval 10ms -- spin 50";
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
    assert!(recorded.count("flush_pause") > 0);
    for perf in Perf::ALL {
        let warnings = recorded.file.warnings(perf);
        assert!(!warnings.contains("KVM"), "{warnings}");
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_ring_for_each_thread_of_a_shared_sink_is_refused_with_what_works() {
    let mut guest = TWO_CPUS.guest("sink=etr spe=0");
    let started = until("[ $(ls /proc/$!/task | wc -l) -gt 2 ]");
    guest
        .user(&format!("threads 2 99999 >&- 2>&- & {started}"))
        .ok();
    let mut record = |flags| guest.user(&format!("aux-linux record {flags} -- usleep 200000"));
    record("--per-thread -p $(pidof threads)")
        .exits(2)
        .says(&["leave out --per-thread"]);
    record("-p $(pidof threads)").ok();
    guest
        .recording("perf.data")
        .assert_shows_despite_gaps(&["in_thread"]);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn both_perfs_decode_a_thread_that_moves_between_trbes() {
    for machine in [TWO_CPUS, NEW_TWO_CPUS] {
        let mut guest = machine.guest("sink=trbe spe=0");
        let script = "taskset 1 RECORD --per-thread -- taskset 2 functions 3";
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
        assert!(recorded.file.record_counts[&21] > 1, "one tracer was named");
        recorded.file.assert_shows(&["alpha", "beta", "delta"]);
        recorded.assert_lossless();
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_busy_cpu_that_goes_offline_leaves_that_gap_and_no_other() {
    let online = "/sys/devices/system/cpu/cpu1/online";
    let work = format!(
        "taskset 2 spin 30 & spin 10; echo 0 >{online}; wait; echo 1 >{online}; epilogue 200"
    );
    for machine in [TWO_CPUS, NEW_TWO_CPUS] {
        let mut guest = machine.bare_guest();
        for event in [TRBE, SPE] {
            guest.load("sink=trbe");
            let script = format!("RECORD -a -e {event} -- sh -c '{work}'");
            let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
            let mut gaps = kinds(&recorded.report, "gaps");
            gaps.retain(|&kind| kind != "collision");
            assert_eq!(gaps, ["cpu_offline"], "{event}");
            assert!(
                recorded
                    .file
                    .aux_records
                    .iter()
                    .all(|record| record.size <= 4 << 20)
            );
            assert!(recorded.number("trace_bytes") < 4 << 20);
            recorded.assert_true([false; 2]);
        }
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_trbe_with_errata_is_held_without_a_flood_of_padding() {
    let mut guest = TWO_CPUS.guest("sink=trbe spe=0 errata=3");
    let script = "timeout 60 RECORD --lossless -m,32K -- spin 200";
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
    assert!(
        recorded.number("trace_bytes") < 16 * recorded.after.written,
        "{}",
        recorded.report
    );
    recorded.assert_true([false; 2]);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_trbe_with_errata_is_named_when_its_ring_cannot_circle() {
    let mut guest = COUNTED.bare_guest();
    // The workaround for the first erratum warns of each start that it refuses.
    guest.allow_warnings();
    for errata in 1..=3 {
        guest.load(&format!("sink=trbe spe=0 errata={errata} rate=20000000"));
        let output = guest.user("aux-linux record -Se -m,128K -- functions 300");
        output
            .exits(125)
            .says(&["TRBE with the errata", "record without -S"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn spe_going_offline_is_no_overrun_even_if_its_record_is_dropped() {
    let online = "/sys/devices/system/cpu/cpu1/online";
    let unheard =
        format!("kill -STOP $PPID; taskset 2 churn 200; echo 0 >{online}; kill -CONT $PPID");
    let work = format!("{unheard}; echo 1 >{online}; epilogue 200");
    let script = format!("RECORD -a -m 1,128K -e {SPE} -- sh -c '{work}'");
    let mut guest = TWO_CPUS.guest("sink=off");
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
    assert!(recorded.count("lost_records") > 0);
    assert_eq!(
        (recorded.count("cpu_offline"), recorded.count("overrun")),
        (1, 0)
    );
    recorded.assert_true([false; 2]);
}
