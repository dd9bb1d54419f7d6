//! The flight recorder, with any PMU.

use aux_test_support::lab::{Guest, User};
use object::{Object, ObjectSymbol};

use super::Recorded;
use super::modes::CONTROL;

/// By its offset in a page, since `crash` has less than a page of code.
fn is_in_doomed(guest: &mut Guest, address: u64) -> bool {
    let bytes = guest.get("/bin/crash");
    let program = object::File::parse(&*bytes).unwrap();
    let doomed = program.symbol_by_name("doomed").unwrap();
    address.wrapping_sub(doomed.address()) % 4096 < doomed.size()
}

/// `event` is flags that choose the PMU, and a ring that `crash 30` overfills.
pub fn a_crash_leaves_its_last_moments(guest: &mut Guest, event: &str) {
    guest.load("rate=8000000");
    for flag in ["-Se", "--snapshot-on-failure"] {
        // perf does not put the untimed trace of two CPUs in order.
        let script = format!("taskset 1 RECORD {event} {flag} -- crash 30; [ $? = 139 ]");
        let recorded = Recorded::by(guest, User::Unprivileged, &script);
        recorded.file.assert_shows(&["healthy"]);
        let serials = recorded.file.serials();
        assert!(serials.lost > 0, "the ring never wrapped");
        let last_ip = serials.blocks.last().unwrap().ip;
        assert!(is_in_doomed(guest, last_ip), "{event} {flag}: {last_ip:x}");
        // perf 6.1 shows no sample for the very last block of an ETR.
        if !event.contains("etr") {
            let branches = recorded.file.perf("script --itrace=bM -F ip,addr,sym");
            let last = branches.lines().last().unwrap();
            assert!(last.contains("doomed"), "{event} {flag}: {last}");
        }
    }
    let kept = guest.get("perf.data");
    let healthy = format!("aux-linux record {event} --snapshot-on-failure -- spin 1");
    guest.user(&healthy).ok().says(&["no file was kept"]);
    assert!(guest.get("perf.data") == kept);
}

pub fn snapshots_are_taken_on_request(guest: &mut Guest) {
    // Signals and commands are taken in order, so the answer shows that the snapshot is done.
    let work = "functions 2; kill -USR2 $PPID; tell ping; threads 1 2; tell snapshot; spin 2";
    let script = format!("{CONTROL}; RECORD -S --control fifo:ctl,ack -- sh -c '{work}'");
    let recorded = Recorded::by(guest, User::Unprivileged, &script);
    assert_eq!(recorded.number("snapshots"), 2);
    let samples = recorded.file.assert_shows(&["alpha", "delta", "in_thread"]);
    assert!(samples.iter().all(|sample| sample.symbol != "spinning"));

    let script = "RECORD -Se32K -m,1M --per-thread -- functions 20";
    let recorded = Recorded::by(guest, User::Unprivileged, script);
    assert_eq!(recorded.number("trace_bytes"), 32 << 10);
    let samples = recorded.file.assert_shows(&["delta"]);
    assert!(samples.iter().all(|sample| sample.symbol != "alpha"));
}

/// Needs a counted CPU.
pub fn a_second_snapshot_holds_only_what_is_new(guest: &mut Guest) {
    guest.load("rate=8000000");
    let work = "spin 40; tell snapshot; functions 1; tell snapshot";
    let script = format!("{CONTROL}; RECORD -S -m,128K --control fifo:ctl,ack -- sh -c '{work}'");
    let file = Recorded::by(guest, User::Unprivileged, &script).file;
    let sizes: Vec<_> = file.chunks.iter().map(|chunk| chunk.bytes.len()).collect();
    assert!(matches!(sizes[..], [0x20000, 1..0x10000]), "{sizes:?}");
    file.assert_shows(&["spinning", "alpha", "delta"]);
    assert_eq!(file.serials().disordered, 0);
}

pub fn a_program_that_exits_at_once_is_in_the_file(guest: &mut Guest) {
    for flags in ["", "-Se", "-Se --per-thread"] {
        guest.load("");
        let script = format!("RECORD {flags} -- spin 0");
        let file = Recorded::by(guest, User::Unprivileged, &script).file;
        file.serials().assert_intact();
        assert!(file.trace_bytes() >= guest.counters().written, "{flags}");
    }
}

/// 20,000 records of about 100 bytes pass through a history of 256 KiB.
pub fn sideband_is_bounded_and_old_mappings_survive(guest: &mut Guest) {
    let script = "RECORD --snapshot-on-failure --staging 256K -m 1M,2 -- churn 20000; [ $? = 1 ]";
    let recorded = Recorded::by(guest, User::Root, script);
    assert!(recorded.number("file_bytes") < 320 << 10);
    recorded.file.assert_shows(&["after_churn"]);
}
