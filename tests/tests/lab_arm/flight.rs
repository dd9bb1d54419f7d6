//! Triggers, deaths and rotation on CoreSight.

use aux_test_support::lab::{Cpus, Guest, Kernel, Machine};

use crate::cases::{flight, show};
use crate::{COUNTED, ETR, NEW_TWO_CPUS, TRBE};

const NEW_COUNTED: Machine = Machine(Kernel::ArmNewest, Cpus::Counted);

fn on(settings: &[(Machine, &str)], case: fn(&mut Guest, &str)) {
    for (machine, event) in settings {
        let mut guest = machine.guest("at_switches=1");
        guest.install_larger_recorder();
        case(&mut guest, &format!("-e {event}"));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn one_slow_request_among_10000_gives_one_snapshot() {
    on(
        &[(COUNTED, TRBE), (NEW_COUNTED, TRBE), (COUNTED, ETR)],
        flight::one_slow_request_among_10000_gives_one_snapshot,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn a_call_in_a_worker_thread_ends_its_snapshot() {
    on(
        &[(COUNTED, TRBE), (NEW_TWO_CPUS, TRBE), (COUNTED, ETR)],
        flight::a_call_in_a_worker_thread_ends_its_snapshot,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn each_death_gives_a_snapshot_that_ends_with_it() {
    on(
        &[(COUNTED, TRBE), (NEW_COUNTED, TRBE), (COUNTED, ETR)],
        flight::each_death_gives_a_snapshot_that_ends_with_it,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn a_thousand_triggers_leave_three_files() {
    on(
        &[(COUNTED, TRBE), (NEW_COUNTED, TRBE), (COUNTED, ETR)],
        flight::a_thousand_triggers_leave_three_files,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn a_stream_loses_nothing_across_switches() {
    on(
        &[(COUNTED, TRBE), (NEW_TWO_CPUS, TRBE), (COUNTED, ETR)],
        flight::a_stream_loses_nothing_across_switches,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn a_frequent_trigger_is_limited_and_counted() {
    on(
        &[(COUNTED, TRBE)],
        flight::a_frequent_trigger_is_limited_and_counted,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn a_snapshots_binaries_outlive_a_rebuild() {
    on(
        &[(COUNTED, TRBE)],
        flight::a_snapshots_binaries_outlive_a_rebuild,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn a_triggered_recording_is_true() {
    on(&[(COUNTED, TRBE)], flight::a_triggered_recording_is_true);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn the_library_has_triggers_and_rotation() {
    on(
        &[(COUNTED, TRBE)],
        flight::the_library_has_triggers_and_rotation,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn the_board_build_names_the_feature_that_it_lacks() {
    let mut guest = COUNTED.guest("");
    for flags in [
        "--snapshot-on main -- true",
        "--switch-output -- true",
        "--snapshot-on-failure -p 1",
    ] {
        let refused = guest.user(&format!("aux-linux record {flags}"));
        refused.exits(2).says(&["cargo feature `flight`"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn show_tells_of_a_crash_a_snapshot_and_a_gap() {
    on(&[(NEW_COUNTED, TRBE)], |guest, event| {
        show::a_crash_ends_in_its_function(guest, event);
        show::a_crash_after_the_trace_is_not_put_at_its_end(guest, event);
        show::each_snapshot_is_shown_by_itself(guest, event);
        show::a_truncation_is_marked_where_it_came(guest, event);
    });
}
