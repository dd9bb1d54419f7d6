//! `show` beside the `perf script` that it runs, on a trace and on ten times as much.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use aux_test_support::host;
use aux_test_support::lab::Perf;

use crate::timing::{medians, table};

const ROUNDS: usize = 5;
const SCRIPT: &str =
    "script --itrace=be --ns --no-demangle -F pid,tid,flags,ip,addr,sym,symoff,cpu,time";
const VIEWS: [&str; 3] = ["", "--timeline /dev/null", "--flamechart /dev/null"];

fn quiet<'c>(command: &'c mut Command, folder: &Path) -> &'c mut Command {
    (command.current_dir(folder).stdout(Stdio::null())).stderr(Stdio::null())
}

fn seconds(command: &mut Command) -> f64 {
    let started = Instant::now();
    assert!(command.status().unwrap().success(), "{command:?}");
    started.elapsed().as_secs_f64()
}

/// The process's own, without its children's.
fn peak_mib(command: &mut Command) -> f64 {
    let (mut child, mut kib) = (command.spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        kib = peak.map_or(kib, |peak| peak.parse().unwrap());
        std::thread::sleep(Duration::from_millis(1));
    }
    kib / 1024.0
}

pub fn run() {
    if !cfg!(target_arch = "x86_64") {
        return println!("Skipped: step// needs x86-64.");
    }
    let folder = tempfile::tempdir().unwrap();
    let (folder, binary) = (
        folder.path(),
        host::cargo_build(&["--release", "-p", "aux-linux"]),
    );
    table(&[
        "Branches",
        "perf",
        "`perf script`",
        "The screen",
        "`--timeline`",
        "`--flamechart`",
    ]);
    for rounds in [150, 1600] {
        let work = format!("i=0; while [ $i -lt {rounds} ]; do i=$((i + 1)); done");
        let mut record = Command::new(&binary);
        record
            .args(["record", "-e", "step//", "sh", "-c", &work])
            .env_remove("LD_LIBRARY_PATH");
        seconds(quiet(&mut record, folder));
        let listed = host::stdout(
            Command::new("perf")
                .args(["script", "--itrace=b", "-F", "cpu"])
                .current_dir(folder),
        );
        for (perf, name) in Perf::ALL.into_iter().zip(["6.1", "newest"]) {
            let mut script = perf.command();
            quiet(script.args(SCRIPT.split(' ')), folder);
            let [screen, timeline, chart] = VIEWS.map(|view| {
                let mut show = Command::new(&binary);
                show.args(["show", "--perf"]).arg(script.get_program());
                quiet(show.args(view.split_whitespace()), folder);
                show
            });
            let mut commands = [script, screen, timeline, chart];
            let mut runs = commands.each_mut().map(|command| || seconds(command));
            let times = medians(ROUNDS, runs.each_mut().map(|run| run as _));
            let peaks = commands.each_mut().map(peak_mib);
            print!(
                "| {} | {name} | {:.2} s, {:.0} MiB |",
                listed.lines().count(),
                times[0],
                peaks[0]
            );
            (1..4).for_each(|view| {
                print!(" {:.2}, {:.0} MiB |", times[view] / times[0], peaks[view])
            });
            println!();
        }
    }
}
