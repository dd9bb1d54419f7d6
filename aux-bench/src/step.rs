//! The `step` source beside a bare single-step loop, which records nothing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use aux_test_support::host;

use crate::timing::{medians, table};

const ROUNDS: usize = 5;

fn compile(name: &str, folder: &Path) -> PathBuf {
    let source = host::root().join(format!("tests/programs/step/{name}.c"));
    let program = folder.join(name);
    host::stdout(
        Command::new("cc")
            .args(["-O2", "-o"])
            .args([&program, &source]),
    );
    program
}

/// Runs `command` to its end. Gives the seconds taken, and what it said on standard error.
fn time(command: &mut Command) -> (f64, String) {
    // cargo's library path would send the loader on a long search.
    command.env_remove("LD_LIBRARY_PATH");
    let started = Instant::now();
    let output = command.output().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{command:?}: {said}");
    (seconds, said)
}

/// The count that a recording's summary gives.
fn instructions(summary: &str) -> &str {
    let (before, _) = summary.split_once(" instructions").expect(summary);
    before.rsplit(' ').next().unwrap()
}

pub fn run() {
    if !cfg!(target_arch = "x86_64") {
        return println!("Skipped: step// needs x86-64.");
    }
    let folder = tempfile::tempdir().unwrap();
    let recorder = host::cargo_build(&["--release", "-p", "aux-linux"]);
    let [bare_loop, deny] = ["bare_loop", "deny"].map(|name| compile(name, folder.path()));
    let record = |mut launcher: Command, command: &str| {
        launcher.args(["record", "--strict", "-e", "step//", "--"]);
        time(launcher.args(command.split(' ')).current_dir(&folder))
    };
    // step// keeps itself and the command on one CPU, which is several times faster. So must its peer.
    let on_one_cpu = || {
        let mut launcher = Command::new("taskset");
        let cpu = rustix::thread::sched_getcpu().to_string();
        launcher.args(["-c", &cpu]).arg(&bare_loop);
        launcher
    };
    let without_breakpoints = || {
        let mut launcher = Command::new(&deny);
        launcher
            .arg(libc::PTRACE_POKEUSER.to_string())
            .arg(&recorder);
        launcher
    };

    table(&[
        "Command",
        "Instructions",
        "Bare loop",
        "`step//`",
        "Ratio",
        "With no hardware breakpoint",
        "Ratio",
    ]);
    for command in ["uname", "ls /"] {
        let mut summary = String::new();
        let [bare, step, fallback] = medians(
            ROUNDS,
            [
                &mut || time(on_one_cpu().args(command.split(' '))).0,
                &mut || {
                    let seconds;
                    (seconds, summary) = record(Command::new(&recorder), command);
                    seconds
                },
                &mut || record(without_breakpoints(), command).0,
            ],
        );
        println!(
            "| `{command}` | {} | {bare:.2} s | {step:.2} s | {:.2} | {fallback:.2} s | {:.2} |",
            instructions(&summary),
            step / bare,
            fallback / bare
        );
    }
}
