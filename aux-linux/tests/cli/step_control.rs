//! Snapshots, triggers, rotation, filters and control, with `step//`.
#![cfg(target_arch = "x86_64")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::{Child, Stdio};

use aux_test_support::host::stdout;
use aux_test_support::timeline::stack_on;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::bench::{Bench, summary};

impl Bench {
    fn snapshots(&self) -> Vec<Value> {
        let report: Value =
            serde_json::from_str(&stdout(&mut self.aux_linux("inspect --json --strict"))).unwrap();
        report["snapshot_list"].as_array().unwrap().clone()
    }

    /// Returns once the scene has written its first byte.
    fn start(&self, flags: &str, scene: &str) -> Child {
        let mut record = self.aux_linux(&format!("record -e step// {flags} -- ./known {scene}"));
        record
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut recorder = record.spawn().unwrap();
        recorder
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        recorder
    }

    fn files(&self) -> Vec<String> {
        let names = stdout(&mut self.command(&["sh", "-c", "ls perf.data.2*"]));
        names.lines().map(String::from).collect()
    }
}

/// Has the scene `obey` call `probe` that many hundred times.
fn order(recorder: &mut Child, digit: u8) {
    recorder
        .stdin
        .as_mut()
        .unwrap()
        .write_all(&[digit])
        .unwrap();
    recorder
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
}

fn finish(recorder: Child, status: i32) {
    let output = recorder.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{}", summary(&output));
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_call_ends_its_snapshot_and_each_can_be_chosen() {
    let bench = Bench::known();
    bench.record_with(
        "--snapshot-on rare --snapshot-interval 0",
        &["./known", "server"],
        0,
    );
    let list = bench.snapshots();
    assert!(
        list.len() == 2
            && list
                .iter()
                .all(|it| it["reason"] == "call" && it["tid"] != it["pid"])
    );
    for (flags, probes) in [("--snapshot 1", 8000 + 19 * 50), ("", 10)] {
        assert_eq!(stack_on(&bench.show(flags))[..2], ["rare", "serve"]);
        assert_eq!(bench.timeline(flags).calls_of("probe").count(), probes);
    }
    let said = bench.record_with(
        "--snapshot-on probe --snapshot-interval 1h --snapshot-on absent",
        &["./known", "producer"],
        0,
    );
    assert!(
        said.contains("4 triggers came within") && said.contains("no function \"absent\""),
        "{said}"
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn only_the_slow_call_is_saved_by_the_programs_own_time() {
    let bench = Bench::known();
    bench.record_with(
        "--snapshot-on handle --slower-than 20ms",
        &["./known", "server"],
        0,
    );
    let [snapshot] = &bench.snapshots()[..] else {
        panic!()
    };
    let timeline = bench.timeline("");
    let slow = timeline.calls_of("handle").last().unwrap();
    assert_eq!(
        (
            timeline.calls_of("handle").count(),
            timeline.calls_of("slow_path").count()
        ),
        (7, 1)
    );
    // A direct call has the time of the branch before it, which is a few instructions early.
    let took = snapshot["took_ns"].as_u64().unwrap();
    assert!(
        snapshot["reason"] == "slow_call"
            && (slow.times.end - slow.times.start).abs_diff(took) < 20_000
    );
    let said = bench.record_with(
        "--snapshot-on handle --slower-than 1s",
        &["./known", "server"],
        0,
    );
    assert!(said.contains("no file was kept"), "{said}");
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_childs_crash_and_a_hang_each_give_one_snapshot_that_outlives_a_rebuild() {
    let bench = Bench::known();
    let recorder = bench.start("--snapshot-on-failure", "hang");
    let child = format!("/proc/{0}/task/{0}/children", recorder.id());
    let stat = format!("/proc/{}/stat", fs::read_to_string(child).unwrap().trim());
    while !fs::read_to_string(&stat).unwrap().contains(") S ") {
        std::thread::yield_now();
    }
    kill_process(Pid::from_child(&recorder), Signal::TERM).unwrap();
    finish(recorder, 128 + libc::SIGTERM);
    assert_eq!(bench.snapshots().len(), 1);
    let screen = bench.show("");
    assert!(
        screen.contains("SIGTERM ended the recording") && stack_on(&screen)[1] == "hang",
        "{screen}"
    );

    bench.record_with(
        "--snapshot-on-failure -S8K",
        &["sh", "-c", "./known threads; true"],
        0,
    );
    bench.build("calls.c", "known", &[]);
    assert_eq!(bench.snapshots().len(), 1);
    assert_eq!(stack_on(&bench.show(""))[..2], ["boom", "worker"]);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn the_control_channel_switches_tracing_and_a_pause_is_a_gap() {
    let bench = Bench::known();
    stdout(&mut bench.command(&["mkfifo", "ctl", "ack"]));
    for (flags, last, probes) in [("", "ping", 600), ("-S", "snapshot", 600)] {
        let mut recorder = bench.start(&format!("{flags} -D -1 --control fifo:ctl,ack"), "obey");
        let tell = |command: &str| {
            fs::write(bench.path("ctl"), command).unwrap();
            File::open(bench.path("ack"))
                .unwrap()
                .read_exact(&mut [0; 5])
                .unwrap();
        };
        for (digit, command) in [
            (b'1', "enable"),
            (b'2', "disable"),
            (b'8', "enable"),
            (b'4', last),
        ] {
            order(&mut recorder, digit);
            tell(command);
        }
        finish(recorder, 0);
        let timeline = bench.timeline("");
        assert_eq!(timeline.calls_of("probe").count(), probes);
        assert_eq!(timeline.calls_of("[gap: pause]").count(), 1);
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_delay_lets_the_start_run_at_full_speed() {
    let bench = Bench::known();
    let said = bench.record_with(
        "-D 1000000",
        &[
            "sh",
            "-c",
            "for i in $(seq 20000); do :; done; ./known threads",
        ],
        139,
    );
    assert!(
        said.contains(": 0 instructions") && said.contains("died of SIGSEGV"),
        "{said}"
    );
    // The shell looks for trace, as only that makes the file appear.
    let script = "until [ -e perf.data ]; do :; done; exec ./known producer";
    let _ = fs::remove_file(bench.path("perf.data"));
    bench.record_with("-D 50", &["sh", "-c", script], 0);
    assert_eq!(bench.timeline("").calls_of("probe").count(), 5);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_filter_keeps_only_its_functions() {
    let bench = Bench::known();
    let traced = |filter| {
        let output = bench.run_recorder(&[], &["--filter", filter], &["./known", "server"]);
        assert!(output.status.success(), "{output:?}");
        let script = bench.script(&["--itrace=i1ie", "-F", "ip,sym"]);
        let symbols = script
            .lines()
            .map(|line| line.split_whitespace().nth(1).unwrap().to_owned());
        std::collections::BTreeSet::from_iter(symbols)
    };
    assert!(
        traced("filter serve @ known, filter handle @ known")
            .iter()
            .eq(["handle", "serve"])
    );
    let timeline = bench.timeline("");
    assert!(
        timeline
            .stacks_of("worker")
            .filter(|stack| stack.ends_with(&["serve", "handle"]))
            .count()
            == 19
    );
    assert_eq!(
        ["handle", "slow_path", "rare"].map(|name| timeline.calls_of(name).count()),
        [20, 1, 2]
    );
    let before = traced("tracestop slow_path @ known");
    assert!(before.contains("handle") && !before.contains("slow_path") && !before.contains("rare"));
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn each_file_of_a_series_decodes_by_itself() {
    let bench = Bench::known();
    let flags = "--snapshot-on handle --snapshot-interval 0 --switch-max-files 3";
    bench.record_with(flags, &["./known", "server"], 0);
    let files = bench.files();
    assert_eq!(files.len(), 3);
    for file in files {
        assert_eq!(stack_on(&bench.show(&file))[0], "handle");
        assert_eq!(bench.timeline(&file).calls_of("probe").count(), 50);
        fs::remove_file(bench.path(&file)).unwrap();
    }

    bench.record_with("--switch-output=40K", &["./known", "server"], 0);
    let (files, mut calls) = (bench.files(), std::collections::BTreeSet::new());
    for file in &files {
        let script = bench.script(&["-i", file, "--itrace=ce", "--ns", "-F", "time,addr,sym"]);
        assert!(!script.contains("trace error"), "{script}");
        calls.extend(
            script
                .lines()
                .filter(|line| line.ends_with(" probe"))
                .map(String::from),
        );
    }
    assert!(files.len() > 2);
    assert_eq!(calls.len(), 8000 + 19 * 50 + 10);
}
