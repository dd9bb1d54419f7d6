//! The flight recorder on PT.

use aux_test_support::lab::User;

use crate::cases::modes::CONTROL;
use crate::cases::{Recorded, replay_script, snapshots, until};
use crate::{COUNTED, NEW_TWO_CPUS, OLD_TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_crash_leaves_its_last_moments() {
    for machine in [COUNTED, OLD_TWO_CPUS] {
        snapshots::a_crash_leaves_its_last_moments(&mut machine.guest(""), "-m,4");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn snapshots_are_taken_on_request() {
    for machine in [COUNTED, NEW_TWO_CPUS] {
        snapshots::snapshots_are_taken_on_request(&mut machine.guest(""));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_second_snapshot_holds_only_what_is_new() {
    snapshots::a_second_snapshot_holds_only_what_is_new(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_program_that_exits_at_once_is_in_the_file() {
    snapshots::a_program_that_exits_at_once_is_in_the_file(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn sideband_is_bounded_and_old_mappings_survive() {
    snapshots::sideband_is_bounded_and_old_mappings_survive(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_wrap_is_found_even_if_the_lap_ends_in_zeros() {
    const RING: usize = 32 << 10;
    let short = vec![7; 300];
    let wrapped = [vec![5; RING / 2], vec![0; RING / 2], short.clone()].concat();
    let mut guest = COUNTED.guest("");
    for stream in [short, wrapped] {
        guest.put("replay", &stream);
        guest.load("replay=/case/replay rate=8000000");
        let script = replay_script("-Se --per-thread -m,32K");
        let file = Recorded::by(&mut guest, User::Unprivileged, &script).file;
        let newest = &stream[stream.len().saturating_sub(RING)..];
        let stored = &file.chunks[0].bytes;
        assert_eq!(stored.len(), newest.len().next_multiple_of(8));
        assert!(stored.starts_with(newest));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_hung_programs_snapshot_decodes_after_others_have_switched_90000_times() {
    let mut guest = COUNTED.guest("");
    let script = format!(
        "RECORD -S -- sh -c 'functions 2; touch go; exec sleep 999' & {}; \
         rally 45000; kill -USR2 $!; usleep 50000; kill $!; wait $!; [ $? = 143 ]",
        until("test -e go")
    );
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
    recorded.file.assert_shows(&["alpha", "beta", "delta"]);
    assert_eq!(recorded.assert_true([false; 2]).number("losses"), 0);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn each_snapshot_has_a_place_to_start_decoding_and_loses_nothing_before_it() {
    let mut guest = COUNTED.guest("");
    // The second snapshot's trace is less than the 16 KiB between sync packets.
    let work = "spin 2; tell snapshot; functions 1; tell snapshot";
    let script = format!("{CONTROL}; RECORD -S --control fifo:ctl,ack -- sh -c '{work}'");
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, 0);
    let second = &recorded.file.chunks[1].bytes;
    assert!(second.starts_with([[0x02, 0x82]; 8].as_flattened()));
    recorded
        .file
        .assert_shows(&["spinning", "alpha", "beta", "delta"]);
    recorded.assert_true([false; 2]);

    let (recorded, output) = Recorded::unjudged(
        &mut guest,
        User::Unprivileged,
        "RECORD -Se1024 -- spin 30",
        0,
    );
    recorded.file.assert_shows(&["spinning"]);
    output.says(&["raised to 32 KiB"]);
}
