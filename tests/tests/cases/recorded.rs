//! A recording with its report, and what the two must account for.

use aux_tests::lab::{Guest, Recording, User};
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
        let pauses = serials.pauses;
        assert!(pauses <= self.pauses_for(gaps), "{pauses}: {context}");
        assert!(gaps > 0 || counters.untraced() == 0, "{context}");
        self
    }

    /// The most pauses that `gaps` explain: a restart reaches the tasks one by one.
    pub fn pauses_for(&self, gaps: u64) -> u64 {
        const FORK: u32 = 7;
        gaps * (1 + self.file.record_counts.get(&FORK).map_or(0, |&n| n as u64))
    }

    #[track_caller]
    pub fn assert_lossless(&self, guest: &mut Guest) -> &Self {
        assert_eq!(self.number("losses"), 0, "{}", self.report);
        assert_eq!(guest.counters().untraced(), 0);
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
