//! Runs `inspect`, `extract` and `repair` in a folder of the test's own.
#![allow(missing_docs, reason = "the names say it")]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use crate::host;
use linux_perf_data::{PerfFileReader, PerfFileRecord, UserRecord};
use serde_json::Value;

pub struct Folder(tempfile::TempDir, PathBuf);

impl Folder {
    /// A folder in which the file `in` holds `recording`, for `program` to read.
    pub fn with(program: &Path, recording: &[u8]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap(), program.into());
        std::fs::write(folder.path("in"), recording).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path());
        command
    }

    /// Runs `aux-linux`, with the file `in` coming down a pipe to its standard input.
    pub fn run(&self, arguments: &str) -> Output {
        let mut command = self.command(&self.1, arguments);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (mut pipe, input) = (child.stdin.take().unwrap(), self.read("in"));
        // The write fails if the command reads a path instead.
        std::thread::spawn(move || pipe.write_all(&input));
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{arguments}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        let text = self.text(&format!("{arguments} --json"));
        let report: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(report["version"], 1);
        report
    }

    #[track_caller]
    pub fn assert_fails(&self, arguments: &str, status: i32, phrase: &str) {
        let output = self.run(arguments);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{arguments}: {errors}");
        assert!(
            errors.contains(phrase),
            "{arguments} did not say {phrase:?}: {errors}"
        );
    }

    /// What stock perf prints, whether or not it succeeds.
    pub fn perf(&self, arguments: &str) -> String {
        let mut perf = self.command("perf", &format!("--buildid-dir .debug {arguments}"));
        String::from_utf8_lossy(&perf.output().unwrap().stdout).into_owned()
    }

    /// The CoreSight packets that perf finds in `file`.
    pub fn perf_etm_packets(&self, file: &str) -> usize {
        self.perf(&format!("report -D -i {file}"))
            .matches("Idx:")
            .count()
    }

    /// Asserts that `inspect` counts what `perf report --stats` does, and returns its report.
    #[track_caller]
    pub fn assert_agrees_with_perf(&self, file: &str) -> Value {
        let stats = self.perf(&format!("report --stats -i {file}"));
        let count = |name: &str| {
            let line = stats
                .lines()
                .find_map(|line| line.trim().strip_prefix(name));
            let count = line.and_then(|rest| rest.split_whitespace().next());
            count.map_or(0, |count| count.parse::<u64>().unwrap())
        };
        let report = self.json(&format!("inspect {file}"));
        assert!(count("AUXTRACE events:") > 0, "{stats}");
        assert_eq!(report["chunks"], count("AUXTRACE events:"), "{stats}");
        let marks = self.perf(&format!("script --itrace=e -D -i {file}"));
        let marks = marks.matches(" size: 0 flags: 0x8000").count() as u64;
        assert_eq!(
            report["aux_records"],
            count("AUX events:") - marks,
            "{stats}"
        );
        report
    }

    /// The packets, PAD aside, that libipt finds given `arguments`: its options, and a file.
    pub fn libipt_packets(&self, arguments: &str) -> usize {
        static COUNTER: LazyLock<PathBuf> = LazyLock::new(|| {
            let name = format!("count_pt-{}", env!("CARGO_CRATE_NAME"));
            let program = Path::new(&host::root().join("target")).join(name);
            let source = host::root().join("tests/decode/count_pt.c");
            host::stdout(
                Command::new("cc")
                    .arg("-o")
                    .args([&program, &source])
                    .arg("-lipt"),
            );
            program
        });
        let count = host::stdout(&mut self.command(&*COUNTER, arguments));
        count.trim().parse().unwrap()
    }

    /// The packets that OpenCSD finds in the snapshots of an extracted `folder`.
    pub fn opencsd_packets(&self, folder: &str) -> Vec<String> {
        let manifest = self.read(&format!("{folder}/manifest.json"));
        let manifest: Value = serde_json::from_slice(&manifest).unwrap();
        let mut packets = Vec::new();
        for stream in manifest["streams"].as_array().unwrap() {
            let snapshot = stream["snapshot_dir"].as_str().unwrap();
            let arguments = format!("-ss_dir {folder}/{snapshot} -logstdout");
            let listing = host::stdout(&mut self.command("trc_pkt_lister", &arguments));
            assert!(listing.contains("Trace buffer done"), "{listing}");
            let lines = listing.lines().filter(|line| line.contains("\tI_"));
            packets.extend(lines.map(String::from));
        }
        packets
    }
}

/// The `kind` of each entry in the list `key`.
pub fn kinds<'a>(report: &'a Value, key: &str) -> Vec<&'a str> {
    let entries = report[key].as_array().unwrap().iter();
    entries
        .map(|entry| entry["kind"].as_str().unwrap())
        .collect()
}

/// Each chunk's padded trace, as the `linux-perf-data` crate reads a file or a pipe stream.
pub fn independent_chunks(recording: &[u8]) -> Vec<Vec<u8>> {
    let input = std::io::Cursor::new(recording);
    let mut reader = match recording[8] {
        16 => PerfFileReader::parse_pipe(input),
        _ => PerfFileReader::parse_file(input),
    }
    .unwrap();
    assert!(reader.perf_file.arch().unwrap().is_some());
    let mut chunks = Vec::new();
    while let Some(record) = reader
        .record_iter
        .next_record(&mut reader.perf_file)
        .unwrap()
    {
        match record {
            PerfFileRecord::EventRecord { record, .. } => drop(record.parse().unwrap()),
            PerfFileRecord::UserRecord(record) => {
                if let UserRecord::Auxtrace(chunk) = record.parse().unwrap() {
                    chunks.push(chunk.aux_data.as_slice().to_vec());
                }
            }
        }
    }
    chunks
}
