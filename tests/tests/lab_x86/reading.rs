//! `inspect`, `extract` and `repair` on Intel PT recordings from a real kernel.

use crate::COUNTED;
use crate::cases::desk::{
    FUNCTIONS, OURS, PERF, assert_all_readers_agree, kill_and_repair, pipe_and_repair,
};
use crate::desk::independent_chunks;

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn inspect_agrees_with_perf_on_its_recordings_and_ours() {
    for recorder in [PERF, OURS] {
        for (module, mode, truncations) in [("", "", 0), ("burst_at=10000", "--per-thread", 1)] {
            let mut guest = COUNTED.guest(module);
            guest
                .root(&format!(
                    "{recorder} {mode} -m 64,64K -e intel_pt//u -- functions 20"
                ))
                .ok();
            assert_eq!(
                assert_all_readers_agree(&mut guest).1.truncations(),
                truncations
            );
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perf_decodes_its_own_killed_recording_only_after_repair() {
    let mut guest = COUNTED.guest("");
    let (desk, repaired) = kill_and_repair(&mut guest, &format!("{PERF} -e intel_pt//u"));
    assert_eq!(desk.perf("script --itrace=b -i in"), "");
    repaired.assert_shows(FUNCTIONS);
    repaired.serials().assert_intact();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn our_killed_recording_decodes_after_repair() {
    let mut guest = COUNTED.guest("");
    let (_, repaired) = kill_and_repair(&mut guest, &format!("{OURS} -e intel_pt//u"));
    repaired.assert_shows(FUNCTIONS);
    repaired.serials().assert_intact();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn piped_recordings_decode_after_repair() {
    for recorder in [PERF, OURS] {
        let mut guest = COUNTED.guest("");
        let (desk, repaired) = pipe_and_repair(&mut guest, &format!("{recorder} -e intel_pt//u"));
        repaired.assert_shows(FUNCTIONS);
        assert_eq!(repaired.trace_bytes(), guest.counters().written);
        if recorder == OURS {
            assert_eq!(
                independent_chunks(&desk.read("in")).len(),
                repaired.chunks.len()
            );
        }
    }
}
