//! Keeping trace and reporting its loss, on any PMU.

use aux_test_support::lab::{Cpus, Guest, User};
use serde_json::Value;

use super::Recorded;

/// The module's setting for as much trace as the guest can make and still get on with its work.
pub fn flood(guest: &Guest) -> &'static str {
    match guest.machine.1 {
        Cpus::Counted => "rate=200000000",
        Cpus::One | Cpus::Two => "rate=8000000",
    }
}

/// Threads, and then a child that has a child.
pub const FAMILY: &str = "sh -c 'threads 3 8; parent 4'";

/// `RECORD` with `flags` on `command`, beside two spinning neighbours.
pub fn beside_neighbours(flags: &str, command: &str) -> String {
    format!(
        "neighbour & neighbour & RECORD {flags} -- {command}; status=$?; killall neighbour; exit $status"
    )
}

/// `RECORD` with `flags` on `command`, to storage that stops for `ms` after each `kib`.
pub fn to_slow_storage(flags: &str, command: &str, kib: u32, ms: u32) -> String {
    format!("set -o pipefail; RECORD {flags} -o - -- {command} | stall {kib} {ms} >stream")
}

/// A reader that is kept off the CPU loses trace, says so, and gets tracing going again.
pub fn a_late_reader_reports_its_loss(guest: &mut Guest, ring: &str) {
    // After a gap PT decodes only from its next sync packet, up to 16 KiB on. So alpha makes more
    // than that, and so slowly that the ring holds it even if the reader is late again.
    guest.load("rate=500000");
    let late = "sh -c 'kill -STOP $PPID; spin 300; kill -CONT $PPID; sleep 0.3; functions 80'";
    let script = format!("RECORD --strict -m,{ring} -- {late}");
    let (recorded, output) = Recorded::unjudged(guest, User::Unprivileged, &script, 123);
    output.says(&["to lose less: a larger ring", "to lose less: --lossless"]);
    recorded.assert_accounted();
    recorded.file.assert_shows_despite_gaps(&["alpha"]);
    let counters = guest.counters();
    assert!(recorded.file.truncations() > 0 && counters.untraced() > 0);
    let gaps = recorded.report["gaps"].as_array().unwrap();
    let placed = |gap: &Value| {
        gap["cpu"].is_u64()
            && gap["latest"].as_u64() > Some(0)
            && gap["elapsed_ns"].as_u64() > Some(0)
    };
    assert!(!gaps.is_empty() && gaps.iter().all(placed), "{gaps:?}");
}

/// Storage that pauses costs nothing while staging lasts, and is named as the cause after that.
pub fn staging_rides_out_slow_storage(guest: &mut Guest) {
    guest.load(flood(guest));
    let script = to_slow_storage("-m,128K", "functions 12", 1024, 10);
    let recorded = Recorded::by(guest, User::Root, &script);
    recorded.assert_lossless();

    guest.load(flood(guest));
    let script = to_slow_storage("-m,128K --staging 256K", "functions 12", 1024, 10);
    let recorded = Recorded::by(guest, User::Root, &script);
    recorded.assert_accounted();
    assert!(recorded.number("losses") > 0 && recorded.report["staging_filled"] == true);
}

/// With neighbours, slow storage, threads and children, and the least staging.
pub fn lossless_mode_loses_nothing(guest: &mut Guest, ring: &str) {
    // On a busy host, late ticks make the hardware write in bursts.
    let ring = match guest.machine.1 {
        Cpus::Counted => ring,
        Cpus::One | Cpus::Two => "128K --watermark 8K",
    };
    let crowd = "sh -c 'threads 16 2; parent 4'";
    for (flag, command) in [("--no-ptrace", "parent 4"), ("", FAMILY), ("", crowd)] {
        let flags = format!("--lossless {flag} --strict --staging 256K -m,{ring}");
        for script in [
            format!("RECORD {flags} -- {command}"),
            beside_neighbours(&flags, command),
            to_slow_storage(&flags, command, 128, 40),
        ] {
            guest.load(flood(guest));
            let recorded = Recorded::by(guest, User::Unprivileged, &script);
            recorded.assert_lossless();
            assert!(recorded.number("held_ns") > 0 && recorded.report["held_by_kernel"] == true);
        }
    }
}
