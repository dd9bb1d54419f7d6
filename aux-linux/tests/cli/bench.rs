//! Builds small programs, records them with `step//`, and reads the recordings.
#![cfg(target_arch = "x86_64")]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output};

use aux_test_support::host::{root, stdout};
use aux_test_support::lab::Perf;
use aux_test_support::timeline::Timeline;
use tempfile::TempDir;

use crate::binary;

pub const BARE: &[&str] = &["-nostdlib", "-static"];
pub const STATIC: &[&str] = &["-static"];

/// A folder in which programs are built, recorded and decoded.
pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Every run has the same environment and addresses, and so the same path.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("setarch");
        command.arg("-R").args(words).current_dir(self.0.path());
        command
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env("HOME", self.0.path());
        command
    }

    pub fn build(&self, source: &str, name: &str, flags: &[&str]) {
        let source = root().join("tests/programs/step").join(source);
        let compiler = if source.ends_with("throws.cpp") {
            "g++"
        } else {
            "gcc"
        };
        stdout(
            self.command(&[compiler, "-o", name])
                .arg(source)
                .args(flags),
        );
    }

    /// A bench with `source` built under its stem.
    pub fn with(source: &str, flags: &[&str]) -> Self {
        let bench = Self::new();
        bench.build(source, source.split('.').next().unwrap(), flags);
        bench
    }

    pub fn run_recorder(&self, launcher: &[&str], flags: &[&str], program: &[&str]) -> Output {
        let record = [
            binary().to_str().unwrap(),
            "record",
            "-e",
            "step//",
            "-o",
            "perf.data",
        ];
        let words = [launcher, &record, flags, &["--"], program].concat();
        self.command(&words).output().unwrap()
    }

    #[track_caller]
    pub fn record(&self, program: &[&str], status: i32) -> Output {
        let output = self.run_recorder(&[], &[], program);
        assert_eq!(output.status.code(), Some(status), "{}", summary(&output));
        output
    }

    pub fn script(&self, flags: &[&str]) -> String {
        stdout(
            self.command(&["perf", "script", "-i", "perf.data"])
                .args(flags),
        )
    }
}

pub fn summary(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

impl Bench {
    /// With the program of known calls, and its tail calls.
    pub fn known() -> Self {
        Self::with("known.c", &["-static", "-pthread", "-g", "-O2", "-w"])
    }

    /// Gives the summary of a recording that ends with `status`.
    #[track_caller]
    pub fn record_with(&self, flags: &str, program: &[&str], status: i32) -> String {
        let output = self.run_recorder(&[], &Vec::from_iter(flags.split_whitespace()), program);
        assert_eq!(output.status.code(), Some(status), "{}", summary(&output));
        summary(&output)
    }

    pub fn aux_linux(&self, words: &str) -> Command {
        let mut command = self.command(&[binary().to_str().unwrap()]);
        command.args(words.split_whitespace());
        command
    }

    /// What `show` prints, which must be the same with both perfs.
    #[track_caller]
    pub fn show(&self, flags: &str) -> String {
        let [old, new] = Perf::ALL.map(|perf| {
            let mut show = self.aux_linux(&format!("show {flags} --perf"));
            stdout(show.arg(perf.command().get_program()))
        });
        let differing = old.lines().zip(new.lines()).find(|(old, new)| old != new);
        assert!(old == new, "{differing:?}");
        old
    }

    #[track_caller]
    pub fn timeline(&self, flags: &str) -> Timeline {
        Timeline::parse(&self.show(&format!("{flags} --timeline -")))
    }

    /// How often `probe` was called from each stack, less what is outside `outermost`.
    #[track_caller]
    pub fn probes(&self, flags: &str, outermost: &[&str]) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for stack in self.timeline(flags).stacks_of("probe") {
            let start = stack.iter().position(|name| outermost.contains(name));
            *counts
                .entry(stack[start.unwrap_or(0)..].join(" "))
                .or_default() += 1;
        }
        counts
    }
}
