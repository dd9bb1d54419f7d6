//! The flight recorder on PT.

use aux_tests::lab::User;

use crate::cases::{Recorded, replay_script, snapshots};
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
