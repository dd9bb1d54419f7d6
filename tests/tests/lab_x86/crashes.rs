//! What is left when the recorder is killed, or its output fails.

use aux_test_support::lab::{Recording, User};

use crate::cases::Recorded;
use crate::{COUNTED, OLD_TWO_CPUS, TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perf_decodes_a_killed_recording_up_to_its_last_checkpoint() {
    // The counted CPU shows that 250 ms is enough. Too little trace for a wakeup, so it takes a sweep.
    for (machine, wait, flags) in [
        (COUNTED, 250, ""),
        (COUNTED, 250, "--sync"),
        (OLD_TWO_CPUS, 1500, ""),
    ] {
        let mut guest = machine.guest("rate=500000");
        let command = format!("sh -c 'parent 3; usleep {wait}000; kill -KILL $PPID'");
        guest
            .user(&format!("aux-linux record {flags} -- {command}"))
            .exits(137);
        let recording = guest.recording("perf.data").killed();
        recording.assert_shows(&["before_child", "alpha", "delta", "after_child"]);
        recording.serials().assert_intact();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_kill_under_constant_trace_leaves_whole_chunks() {
    let mut guest = TWO_CPUS.guest("rate=2000000");
    let command = "sh -c 'threads 2 250; kill -KILL $PPID'";
    guest
        .user(&format!("aux-linux record -m,64K -- {command}"))
        .exits(137);
    let recording = guest.recording("perf.data");
    recording.serials().assert_intact();
    recording.assert_shows_despite_gaps(&["in_thread"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_full_disk_ends_the_recording_with_a_complete_file() {
    let mut guest = COUNTED.guest("rate=20000000");
    guest
        .root("mkdir small; mount -t tmpfs -o size=1M none small")
        .ok();
    let script =
        "RECORD -m,128K -o small/perf.data -- spin; status=$?; cp small/perf.data .; exit $status";
    let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 125);
    output.says(&["No space left", "failed write"]);
    guest.root("umount small").ok();
    assert_eq!(recorded.count("write_failed"), 1);
    assert_complete(&recorded.file);
    assert!(recorded.file.trace_bytes() > 512 << 10);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_size_limit_ends_the_recording_with_a_complete_file() {
    for (machine, module) in [(COUNTED, "rate=20000000"), (TWO_CPUS, "rate=500000")] {
        let mut guest = machine.guest(module);
        let script = "RECORD -m,128K --max-size 300K -- spin";
        let recorded = Recorded::by(&mut guest, User::Root, script);
        assert_eq!(recorded.report["size_limit_reached"], true);
        let size = guest.get("perf.data").len();
        assert!((160 << 10..=300 << 10).contains(&size), "{size}");
        assert_complete(&recorded.file);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_closed_pipe_ends_the_recording_and_the_command() {
    let mut guest = COUNTED.guest("rate=20000000");
    let script =
        "set -o pipefail; aux-linux record -m,128K -o - -- spin | head -c 100000 >/dev/null";
    guest.user(script).exits(125).says(&["Broken pipe"]);
    guest.root("pidof spin").exits(1);
}

#[track_caller]
fn assert_complete(recording: &Recording) {
    recording.assert_shows(&["spinning"]);
    assert!(recording.perf("buildid-list").contains("/bin/spin"));
}
