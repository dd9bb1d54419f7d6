//! Attaching, whole CPUs, control, filters, snapshots and the lines of the manuals.

use aux_test_support::lab::User;

use crate::cases::{Recorded, modes, snapshots};
use crate::{COUNTED, ETR, NEW_TWO_CPUS, SPE, TRBE, TWO_CPUS};

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn attaching_covers_threads_that_come_and_go() {
    for machine in [NEW_TWO_CPUS, COUNTED] {
        modes::attaching_covers_threads_that_come_and_go(&mut machine.guest(""));
    }
    modes::a_command_times_an_attachment_and_is_not_traced(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn whole_cpus_are_traced() {
    for module in [
        "rate=500000",
        "rate=500000 sink=etr",
        "rate=500000 sink=off",
    ] {
        modes::whole_cpus_are_traced(&mut TWO_CPUS.guest(module));
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn tracing_resumes_on_a_cpu_that_returns() {
    modes::tracing_resumes_on_a_cpu_that_returns(&mut TWO_CPUS.guest("rate=500000"));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn tracing_is_switched_on_command_or_by_the_clock() {
    modes::tracing_is_switched_on_command(&mut TWO_CPUS.guest(""));
    modes::tracing_starts_after_a_delay(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn filters_choose_what_is_traced() {
    let mut guest = COUNTED.guest("");
    modes::filters_choose_what_is_traced(&mut guest);
    let filter = "--filter 'start beta @ /bin/functions, stop delta @ /bin/functions'";
    let script = format!("RECORD {filter} -- functions 10");
    let recorded = Recorded::by(&mut guest, User::Unprivileged, &script);
    let samples = recorded.file.assert_shows(&["beta"]);
    assert!(samples.iter().all(|sample| sample.symbol != "alpha"));
    let spe = format!("aux-linux record -e {SPE} {filter} true");
    guest.user(&spe).exits(2).says(&["no address filters"]);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_crash_leaves_its_last_moments() {
    for event in [TRBE, ETR, SPE] {
        let flags = format!("-e {event} -m,32K");
        snapshots::a_crash_leaves_its_last_moments(&mut COUNTED.guest(""), &flags);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn snapshots_are_taken_on_request() {
    for machine in [TWO_CPUS, COUNTED, NEW_TWO_CPUS] {
        snapshots::snapshots_are_taken_on_request(&mut machine.guest(""));
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_second_snapshot_holds_only_what_is_new() {
    snapshots::a_second_snapshot_holds_only_what_is_new(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_program_that_exits_at_once_is_in_the_file() {
    snapshots::a_program_that_exits_at_once_is_in_the_file(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn sideband_is_bounded_and_old_mappings_survive() {
    snapshots::sideband_is_bounded_and_old_mappings_survive(&mut COUNTED.guest(""));
}

/// Each form of `perf record` in perf-arm-spe(1) and the kernel's CoreSight manuals.
#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn the_lines_of_the_manuals_work_or_are_refused_by_name() {
    let lines = [
        ("-e arm_spe// --", ""),
        ("-e arm_spe// -c 10000 --", ""),
        ("-e arm_spe/event_filter=2/ --", ""),
        ("-e arm_spe/event_filter=0x80/ --", ""),
        ("-e cs_etm//u", ""),
        ("-e cs_etm/@tmc_etr0/u --per-thread", ""),
        ("-e cs_etm/autofdo/", ""),
        ("-e cs_etm/autofdo/u --per-thread", ""),
        ("-e cs_etm/autofdo,preset=1/u --per-thread", ""),
        // The lab's kernel does not run at EL2.
        ("-e cs_etm/contextid1,contextid2/u --", "support contextid2"),
    ];
    let mut guest = COUNTED.guest("");
    modes::lines_work_or_are_refused(&mut guest, &lines);
    let attr = &guest.recording("perf.data").attrs[0];
    assert_eq!((attr["config"], attr["config2"]), (1, 0xa7c3_dddd << 32));
    guest
        .root(&format!("aux-linux record -e {SPE} -c 10000 spin 1"))
        .ok();
    assert_eq!(
        guest.recording("perf.data").attrs[0]["sample_period"],
        10_000
    );
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn both_perfs_decode_each_modes_file_with_no_warning() {
    for machine in [COUNTED, NEW_TWO_CPUS] {
        for event in [TRBE, ETR, SPE] {
            modes::each_modes_file_decodes(&mut machine.guest("rate=500000"), event);
        }
    }
}
