//! What a recording must account for, on any PMU.

use aux_tests::lab::{Cpus, Guest, Recording, User};
use serde_json::Value;

/// A finished recording with its `--report`.
pub struct Recorded {
    pub file: Recording,
    pub report: Value,
}

impl Recorded {
    /// Runs `script`, in which `RECORD` stands for the recorder, and fetches what it wrote.
    /// A pipe stream is left in the file `stream`.
    #[track_caller]
    pub fn by(guest: &mut Guest, user: User, script: &str) -> Self {
        guest.root("rm -f perf.data report.json stream go").ok();
        let record = "aux-linux record --report report.json";
        guest.run(user, &script.replace("RECORD", record)).ok();
        Self::fetch(guest)
    }

    #[track_caller]
    pub fn fetch(guest: &mut Guest) -> Self {
        let report = serde_json::from_slice(&guest.get("report.json")).unwrap();
        let file = match guest.root("test -e stream").status {
            0 => from_stream(guest),
            _ => guest.recording("perf.data"),
        };
        Self { file, report }
    }

    #[track_caller]
    pub fn number(&self, key: &str) -> u64 {
        self.report[key].as_u64().unwrap()
    }

    #[track_caller]
    pub fn count(&self, kind: &str) -> u64 {
        self.report["counts"][kind].as_u64().unwrap()
    }

    /// Asserts that the file has all that the module wrote, once and in order, and that the
    /// task ran untraced only where the report has a loss.
    #[track_caller]
    pub fn assert_accounted(&self, guest: &mut Guest) -> &Self {
        let (counters, serials) = (guest.counters(), self.file.serials());
        let context = format!("{counters:?}\n{}", self.report["counts"]);
        serials.assert_intact();
        let stored: usize = self.file.chunks.iter().map(|c| c.bytes.len()).sum();
        assert_eq!(self.number("trace_bytes"), stored as u64);
        assert!(stored as u64 >= counters.written, "{stored}: {context}");
        if self.count("lost_records") == 0 {
            assert_eq!(self.count("truncated"), counters.truncations, "{context}");
        }
        // TRBE drops a little at each interrupt, and calls that a collision.
        let gaps = self.number("losses") + self.count("collision");
        assert!(serials.pauses <= gaps, "{}: {context}", serials.pauses);
        assert!(
            gaps > 0 || counters.offered == counters.written,
            "{context}"
        );
        self
    }

    #[track_caller]
    pub fn assert_lossless(&self, guest: &mut Guest) -> &Self {
        assert_eq!(self.number("losses"), 0, "{}", self.report);
        assert_eq!(guest.counters().untraced, 0);
        self.assert_accounted(guest)
    }
}

fn from_stream(guest: &mut Guest) -> Recording {
    let folder = tempfile::tempdir().unwrap();
    let [stream, file] = ["stream", "file"].map(|name| folder.path().join(name));
    std::fs::write(&stream, guest.get("stream")).unwrap();
    let mut repair = aux_tests::host::aux_linux();
    aux_tests::host::stdout(repair.arg("repair").arg(stream).arg("-o").arg(&file));
    Recording::new(std::fs::read(file).unwrap(), guest.machine.0.root())
}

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
    format!("spin & spin & RECORD {flags} -- {command}; status=$?; killall spin; exit $status")
}

/// `RECORD` with `flags` on `command`, to storage that stops for `ms` after each `kib`.
pub fn to_slow_storage(flags: &str, command: &str, kib: u32, ms: u32) -> String {
    format!("set -o pipefail; RECORD {flags} -o - -- {command} | stall {kib} {ms} >stream")
}

/// A reader that is kept off the CPU loses trace, says so, and gets tracing going again.
pub fn a_late_reader_reports_its_loss(guest: &mut Guest, ring: &str) {
    guest.load("rate=8000000");
    let late = "sh -c 'kill -STOP $PPID; spin 40; kill -CONT $PPID; sleep 0.3; functions 2'";
    let script = format!("aux-linux record --report report.json --strict -m,{ring} -- {late}");
    let remedies = ["to lose less: a larger ring", "to lose less: --lossless"];
    guest.user(&script).exits(123).says(&remedies);
    let recorded = Recorded::fetch(guest);
    recorded.assert_accounted(guest);
    recorded.file.assert_shows(&["spinning", "delta"]);
    assert!(recorded.file.truncations() > 0 && guest.counters().offered > 0);
    let gaps = recorded.report["gaps"].as_array().unwrap();
    let placed = |gap: &Value| {
        gap["cpu"].is_u64()
            && gap["position"].as_u64() > Some(0)
            && gap["time_ns"].as_u64() > Some(0)
    };
    assert!(!gaps.is_empty() && gaps.iter().all(placed), "{gaps:?}");
}

/// Storage that pauses costs nothing while staging lasts, and is named as the cause after that.
pub fn staging_rides_out_slow_storage(guest: &mut Guest) {
    guest.load(flood(guest));
    let script = to_slow_storage("-m,128K", "functions 12", 1024, 10);
    let recorded = Recorded::by(guest, User::Root, &script);
    recorded.assert_lossless(guest);

    guest.load(flood(guest));
    let script = to_slow_storage("-m,128K --staging 256K", "functions 12", 1024, 10);
    let recorded = Recorded::by(guest, User::Root, &script);
    recorded.assert_accounted(guest);
    assert!(recorded.number("losses") > 0 && recorded.report["staging_filled"] == true);
}

/// With neighbours, slow storage, threads and children, and the least staging.
pub fn lossless_mode_loses_nothing(guest: &mut Guest, ring: &str) {
    let flags = format!("--lossless --strict --staging 256K -m,{ring}");
    for script in [
        format!("RECORD {flags} -- {FAMILY}"),
        beside_neighbours(&flags, FAMILY),
        to_slow_storage(&flags, FAMILY, 128, 40),
    ] {
        guest.load(flood(guest));
        let recorded = Recorded::by(guest, User::Unprivileged, &script);
        recorded.assert_lossless(guest);
        assert!(recorded.number("held_ns") > 0 && recorded.report["held_by_kernel"] == true);
    }
}
