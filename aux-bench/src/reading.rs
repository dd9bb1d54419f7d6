//! `inspect`, `extract` and `repair` beside `cp`, on a large recording in the page cache.
//!
//! GNU `time` measures their CPU time and peak memory. The files go to `TMPDIR`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use aux_test_support::host;
use aux_test_support::synthetic::Synthetic;

use crate::timing::{medians, table};

const TRACE_BYTES: usize = 2 << 30;
const CPUS: u32 = 4;
const ROUNDS: usize = 5;

/// Writes what a killed recorder leaves, so that `repair` has work to do.
fn write_recording(path: &Path, chunk_bytes: usize) {
    let mut file = File::create(path).unwrap();
    let mut recording = Synthetic::pt();
    file.write_all(&recording.killed()).unwrap();
    let trace: Vec<u8> = (0..chunk_bytes).map(|at| (at % 251) as u8).collect();
    for cpu in (0..CPUS).cycle().take(TRACE_BYTES / chunk_bytes) {
        recording.records.clear();
        file.write_all(&recording.trace(cpu, &trace, 0).records)
            .unwrap();
    }
    file.sync_all().unwrap();
}

/// One command line, which reads `in` and may write `out`.
struct Rival<'a> {
    folder: &'a Path,
    program: &'a Path,
    arguments: &'a str,
    least_cpu_seconds: f64,
    peak_kib: f64,
}

impl Rival<'_> {
    /// Runs it once, and gives the seconds taken.
    fn run(&mut self) -> f64 {
        let mut command = Command::new("time");
        command
            .args(["-f", "%U %S %M", "-o", "usage"])
            .arg(self.program);
        command
            .args(self.arguments.split(' '))
            .current_dir(self.folder);
        let started = Instant::now();
        host::stdout(&mut command);
        let seconds = started.elapsed().as_secs_f64();

        let usage = fs::read_to_string(self.folder.join("usage")).unwrap();
        let usage: Vec<f64> = usage
            .split_whitespace()
            .map(|figure| figure.parse().unwrap())
            .collect();
        self.least_cpu_seconds = self.least_cpu_seconds.min(usage[0] + usage[1]);
        self.peak_kib = self.peak_kib.max(usage[2]);
        let out = self.folder.join("out");
        if out.exists() {
            assert!(
                remove(&out) >= TRACE_BYTES as u64,
                "{} left trace out",
                self.arguments
            );
        }
        seconds
    }
}

/// Removes a file or a folder of files, and gives their size.
fn remove(path: &Path) -> u64 {
    let Ok(entries) = fs::read_dir(path) else {
        let len = path.metadata().unwrap().len();
        fs::remove_file(path).unwrap();
        return len;
    };
    let len = entries.map(|entry| remove(&entry.unwrap().path())).sum();
    fs::remove_dir(path).unwrap();
    len
}

pub fn run() {
    let folder = tempfile::tempdir().unwrap();
    let binary = host::cargo_build(&["--release", "-p", "aux-linux"]);
    table(&[
        "2 GiB in chunks of",
        "Command",
        "Median time",
        "Ratio to `cp`",
        "Least CPU time",
        "Peak memory",
    ]);
    for chunk_kib in [512, 16] {
        write_recording(&folder.path().join("in"), chunk_kib << 10);
        let mut rivals = [
            (Path::new("cp"), "in out"),
            (&binary, "extract in -o out"),
            (&binary, "repair in -o out"),
            (&binary, "inspect in"),
        ]
        .map(|(program, arguments)| Rival {
            folder: folder.path(),
            program,
            arguments,
            least_cpu_seconds: f64::INFINITY,
            peak_kib: 0.0,
        });
        let mut runs = rivals.each_mut().map(|rival| || rival.run());
        let times = medians(ROUNDS, runs.each_mut().map(|run| run as _));
        for ((name, rival), seconds) in ["cp", "extract", "repair", "inspect"]
            .iter()
            .zip(rivals)
            .zip(times)
        {
            println!(
                "| {chunk_kib} KiB | `{name}` | {seconds:.2} s | {:.2} | {:.2} s | {:.1} MiB |",
                seconds / times[0],
                rival.least_cpu_seconds,
                rival.peak_kib / 1024.0
            );
        }
    }
}
