//! Triggers, deaths and rotation on PT.

use aux_test_support::lab::{Guest, Machine};

use crate::cases::{flight, show};
use crate::{COUNTED, NEW_COUNTED, NEW_TWO_CPUS};

const PT: &str = "-e intel_pt//u";

fn on(machines: &[Machine], case: fn(&mut Guest, &str)) {
    (machines.iter()).for_each(|machine| case(&mut machine.guest("at_switches=1"), PT));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn one_slow_request_among_10000_gives_one_snapshot() {
    on(
        &[COUNTED, NEW_COUNTED],
        flight::one_slow_request_among_10000_gives_one_snapshot,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_call_in_a_worker_thread_ends_its_snapshot() {
    on(
        &[COUNTED, NEW_TWO_CPUS],
        flight::a_call_in_a_worker_thread_ends_its_snapshot,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn each_death_gives_a_snapshot_that_ends_with_it() {
    on(
        &[COUNTED, NEW_COUNTED],
        flight::each_death_gives_a_snapshot_that_ends_with_it,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_thousand_triggers_leave_three_files() {
    on(
        &[COUNTED, NEW_COUNTED],
        flight::a_thousand_triggers_leave_three_files,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_stream_loses_nothing_across_switches() {
    on(
        &[COUNTED, NEW_TWO_CPUS],
        flight::a_stream_loses_nothing_across_switches,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_frequent_trigger_is_limited_and_counted() {
    on(
        &[COUNTED],
        flight::a_frequent_trigger_is_limited_and_counted,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_snapshots_binaries_outlive_a_rebuild() {
    on(&[COUNTED], flight::a_snapshots_binaries_outlive_a_rebuild);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_triggered_recording_is_true() {
    on(&[COUNTED], flight::a_triggered_recording_is_true);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_library_has_triggers_and_rotation() {
    on(&[COUNTED], flight::the_library_has_triggers_and_rotation);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_container_has_deaths_or_a_refusal() {
    flight::a_container_has_deaths_or_a_refusal(&mut COUNTED.guest(""), PT, false);
    flight::a_container_has_deaths_or_a_refusal(&mut NEW_COUNTED.guest(""), PT, true);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_series_and_its_cache_leave_alone_what_is_not_theirs() {
    on(
        &[COUNTED],
        flight::a_series_and_its_cache_leave_alone_what_is_not_theirs,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_manuals_unit_keeps_a_crash_loop_bounded() {
    flight::the_manuals_unit_keeps_a_crash_loop_bounded(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn each_file_tells_of_an_untraced_process_while_it_lives() {
    on(
        &[COUNTED],
        flight::each_file_tells_of_an_untraced_process_while_it_lives,
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn show_tells_of_a_crash_a_snapshot_and_a_gap() {
    on(&[NEW_COUNTED], |guest, event| {
        show::a_crash_ends_in_its_function(guest, event);
        show::a_crash_after_the_trace_is_not_put_at_its_end(guest, event);
        show::each_snapshot_is_shown_by_itself(guest, event);
        show::a_truncation_is_marked_where_it_came(guest, event);
    });
}
