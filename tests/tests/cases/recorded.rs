//! A recording with its report, and what the two must account for.

use aux_test_support::lab::{Counters, Evidence, Guest, Output, Recording, User};
use serde_json::Value;

/// A finished recording with its `--report`, and the hardware's counters from either side of it.
pub struct Recorded {
    pub file: Recording,
    pub report: Value,
    pub before: Counters,
    pub after: Counters,
}

impl Recorded {
    /// Runs `script`, in which `RECORD` stands for the recorder, and puts what that wrote to the
    /// oracle. A pipe stream is left in the file `stream`. Workloads may run before and after it.
    #[track_caller]
    pub fn by(guest: &mut Guest, user: User, script: &str) -> Self {
        let (recorded, _) = Self::unjudged(guest, user, script, 0);
        recorded.assert_true([true; 2]);
        recorded
    }

    /// The same for a script that ends with `status`, leaving the oracle to the caller.
    #[track_caller]
    pub fn unjudged(guest: &mut Guest, user: User, script: &str, status: i32) -> (Self, Output) {
        guest
            .root("rm -f perf.data report.json stream go calm")
            .ok();
        let (before, record) = (guest.counters(), "aux-linux record --report report.json");
        let output = guest
            .run(user, &script.replace("RECORD", record))
            .exits(status);
        let report = serde_json::from_slice(&guest.get("report.json")).unwrap();
        let file = match guest.root("test -e stream").status {
            0 => from_stream(guest),
            _ => guest.recording("perf.data"),
        };
        let after = guest.counters();
        (
            Self {
                file,
                report,
                before,
                after,
            },
            output,
        )
    }

    /// For a recording that was meant to hold all that the workloads did.
    pub fn evidence(&self) -> Evidence<'_> {
        Evidence {
            file: &self.file,
            report: &self.report,
            before: &self.before,
            calm: None,
            told_to_end: None,
            after: &self.after,
            ran_outside: [false; 2],
        }
    }

    /// Asks the oracle, given whether workloads ran before the tracing and after it.
    #[track_caller]
    pub fn assert_true(&self, ran_outside: [bool; 2]) -> &Self {
        if let Err(why) = (Evidence {
            ran_outside,
            ..self.evidence()
        })
        .judge()
        {
            panic!("{why}\n{}", self.report);
        }
        self
    }

    #[track_caller]
    pub fn number(&self, key: &str) -> u64 {
        self.report[key].as_u64().unwrap()
    }

    #[track_caller]
    pub fn count(&self, kind: &str) -> u64 {
        self.report["counts"][kind].as_u64().unwrap()
    }

    /// Asserts that the file has all that the hardware wrote, once and in order, and that the
    /// workloads ran untraced only where the report has a gap.
    #[track_caller]
    pub fn assert_accounted(&self) -> &Self {
        self.file.serials().assert_intact();
        assert!(
            self.number("trace_bytes") >= self.after.written,
            "{:?}",
            self.after
        );
        self.assert_true([false; 2])
    }

    #[track_caller]
    pub fn assert_lossless(&self) -> &Self {
        assert_eq!(self.number("losses"), 0, "{}", self.report);
        assert_eq!(self.after.untraced(), 0);
        self.assert_accounted()
    }
}

fn from_stream(guest: &mut Guest) -> Recording {
    Recording::from_stream(&guest.get("stream"), guest.machine.0.root())
}
