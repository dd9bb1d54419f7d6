//! Triggers, deaths and rotation, with any PMU. `event` is the flag that chooses it.

use std::collections::BTreeSet;

use aux_test_support::host;
use aux_test_support::lab::{Guest, Output, Perf, Recording, User};
use serde_json::Value;

use super::modes::CONTROL;
use super::{Recorded, until};

/// Runs `script` without privilege, and gives the report.
#[track_caller]
fn report_of(guest: &mut Guest, event: &str, script: &str) -> (Value, Output) {
    guest.root("rm -rf perf.data* report.json go ctl ack").ok();
    let record = format!("aux-linux record {event} --report report.json");
    let output = guest.user(&script.replace("RECORD", &record)).ok();
    let report = serde_json::from_slice(&guest.get("report.json")).unwrap();
    (report, output)
}

/// The report's one snapshot, which the file must tell of too.
#[track_caller]
fn only_snapshot(guest: &mut Guest, report: &Value, reason: &str) -> (Value, Recording) {
    let (list, file) = (&report["snapshot_list"], guest.recording("perf.data"));
    assert!(
        report["snapshots"] == 1 && list[0]["reason"] == reason,
        "{report:#}"
    );
    let inspected = host::stdout(
        host::aux_linux()
            .args(["inspect", "--json"])
            .arg(file.path()),
    );
    assert_eq!(
        serde_json::from_str::<Value>(&inspected).unwrap()["snapshot_list"],
        *list
    );
    let now: u64 = guest.root("date +%s").stdout.trim().parse().unwrap();
    assert!((list[0]["unix_time_ns"].as_u64().unwrap() / 1_000_000_000).abs_diff(now) < 300);
    (list[0].clone(), file)
}

/// The functions in which each perf shows a thread, in order and without repeats.
fn paths(file: &Recording, tid: &Value) -> [Vec<String>; 2] {
    Perf::ALL.map(|perf| {
        assert_eq!(file.decode(perf).1, [""; 0], "{perf:?}");
        let its = file
            .block_starts(perf)
            .into_iter()
            .filter(|sample| *tid == sample.tid);
        let mut path = Vec::from_iter(its.map(|sample| sample.symbol));
        path.dedup();
        path
    })
}

#[track_caller]
fn assert_ends_in(file: &Recording, snapshot: &Value, function: &str) {
    for path in paths(file, &snapshot["tid"]) {
        assert_eq!(
            path.last().map(String::as_str),
            Some(function),
            "{snapshot} {path:?}"
        );
    }
}

fn files_of(guest: &mut Guest, report: &Value) -> Vec<Recording> {
    let listed = Vec::from_iter(
        (report["files"].as_array().unwrap().iter()).map(|path| path.as_str().unwrap()),
    );
    assert_eq!(
        Vec::from_iter(guest.root("ls /case/perf.data*").stdout.lines()),
        listed
    );
    let is_stamped = |path: &&str| path.len() == "/case/perf.data.2026123123595999".len();
    assert!(listed.iter().all(is_stamped), "{listed:?}");
    listed.iter().map(|path| guest.recording(path)).collect()
}

/// Needs a counted CPU, on which nothing else is slow.
pub fn one_slow_request_among_10000_gives_one_snapshot(guest: &mut Guest, event: &str) {
    let record = "RECORD --snapshot-on handle --slower-than 20ms";
    let (report, output) = report_of(guest, event, &format!("{record} -- server 10000 7001 30"));
    let output = output.says(&["1 snapshot", "for \"handle\", in thread"]);
    let (snapshot, file) = only_snapshot(guest, &report, "slow_call");
    let took = snapshot["took_ns"].as_u64().unwrap();
    // The call holds the slow path, and beside it at most one turn of the other thread's.
    let own: u64 = output.stdout.trim().parse().unwrap();
    assert!((own..own + 5_000_000).contains(&took), "{own} {snapshot}");
    assert!(
        report["untimed_calls"] == 0 && report["skipped_triggers"] == 0,
        "{report:#}"
    );
    for path in paths(&file, &snapshot["tid"]) {
        let slow = path.iter().position(|function| function == "slow_path");
        assert!(
            slow.is_some_and(|at| path[..at].iter().any(|function| function == "handle")),
            "{path:?}"
        );
    }

    let (report, output) = report_of(guest, event, &format!("{record} -- server 300 999 30"));
    output.says(&["no snapshot was taken, so no file was kept"]);
    assert_eq!(report["files_written"], 0);

    // The very first call, from a place that is not yet watched.
    let script = format!("{record} -- timeout 2 server 300 0 0; [ $? = 143 ]");
    let (report, _) = report_of(guest, event, &script);
    let (snapshot, file) = only_snapshot(guest, &report, "stuck_call");
    assert!(snapshot["took_ns"].as_u64() > Some(1_000_000_000));
    file.assert_shows(&["slow_path"]);
}

pub fn a_call_in_a_worker_thread_ends_its_snapshot(guest: &mut Guest, event: &str) {
    // Each process then has the function at an address of its own.
    guest
        .root("echo 2 >/proc/sys/kernel/randomize_va_space")
        .ok();
    // perf does not put the untimed trace of two CPUs in order.
    let on = |function: &str| format!("RECORD --snapshot-on {function} -- taskset 1");
    for script in [
        format!("{} errand 1 3000", on("rare")),
        format!("{} sh -c 'errand 1 3000; true'", on("rare@/bin/errand")),
    ] {
        let (report, output) = report_of(guest, event, &script);
        let (snapshot, file) = only_snapshot(guest, &report, "call");
        assert_eq!(snapshot["tid"].to_string(), output.stdout.trim());
        assert!(
            snapshot["tid"] != snapshot["pid"] && snapshot["late_ns"].is_null(),
            "{snapshot}"
        );
        file.assert_shows(&["beforehand"]);
        assert_ends_in(&file, &snapshot, "rare");
    }

    let both = "rare --snapshot-on zlibVersion@libz.so --snapshot-interval 0";
    let (report, _) = report_of(guest, event, &format!("{} errand 2 0", on(both)));
    let names = report["snapshot_list"]
        .as_array()
        .unwrap()
        .iter()
        .map(|snapshot| &snapshot["name"]);
    assert_eq!(Vec::from_iter(names), ["rare", "rare", "zlibVersion"]);
    assert_ends_in(
        &guest.recording("perf.data"),
        &report["snapshot_list"][2],
        "zlibVersion",
    );

    // Nothing holds a process that we attach to.
    let script = format!(
        "{CONTROL}; errand 1 3000 go & \
         RECORD --snapshot-on rare --control fifo:ctl,ack -p $! & tell ping; touch go; wait $!"
    );
    let (report, output) = report_of(guest, event, &format!("taskset -p 1 $$; {script}"));
    output.says(&["the trace ends about"]);
    let (snapshot, file) = only_snapshot(guest, &report, "call");
    assert!(snapshot["late_ns"].as_u64() > Some(0));
    file.assert_shows(&["beforehand"]);
    guest
        .root("echo 0 >/proc/sys/kernel/randomize_va_space")
        .ok();
}

const SUPERVISED: &str =
    "--snapshot-on-failure -- taskset 1 sh -c 'false; crash 5; sleep 1; spin 5'";

pub fn each_death_gives_a_snapshot_that_ends_with_it(guest: &mut Guest, event: &str) {
    let attached = format!(
        "{CONTROL}; taskset 1 sh -c '{}; exec crash 5' & \
         RECORD --snapshot-on-failure --control fifo:ctl,ack -p $! & tell ping; touch go; wait $!",
        until("test -e go")
    );
    let hung = "taskset 1 server 1 0 0";
    let hung_child = format!("RECORD --snapshot-on-failure -- sh -c 'timeout 2 {hung}; true'");
    for (script, name, signal) in [
        (&format!("RECORD {SUPERVISED}"), "crash", 11),
        (&attached, "crash", 11),
        (&hung_child, "server", 15),
    ] {
        let (report, output) = report_of(guest, event, script);
        let (snapshot, file) = only_snapshot(guest, &report, "death");
        assert!(
            snapshot["name"] == name && snapshot["signal"] == signal,
            "{snapshot}"
        );
        let signal = if signal == 11 { "SIGSEGV" } else { "SIGTERM" };
        output.says(&[&format!(
            "process {} ({name:?}) died of {signal}",
            snapshot["pid"]
        )]);
        match name {
            "crash" => assert_ends_in(&file, &snapshot, "doomed"),
            _ => assert_hangs_in_pause(&file),
        }
    }

    let script = format!("timeout 2 RECORD --snapshot-on-failure -- {hung}; [ $? = 143 ]");
    let (report, output) = report_of(guest, event, &script);
    output.says(&["SIGTERM ended the recording"]);
    assert_hangs_in_pause(&only_snapshot(guest, &report, "signal").1);
}

#[track_caller]
fn assert_hangs_in_pause(file: &Recording) {
    let samples = file.assert_shows(&["slow_path"]);
    let hung = samples
        .iter()
        .find(|sample| sample.symbol == "slow_path")
        .unwrap();
    assert_ends_in(file, &serde_json::json!({"tid": hung.tid}), "pause");
}

/// A namespace of the network's hides the process connector, as a container does.
pub fn a_container_has_deaths_or_a_refusal(guest: &mut Guest, event: &str, is_new: bool) {
    let record = format!("unshare -n aux-linux record {event}");
    let output = guest.root(&format!("{record} {SUPERVISED}")).ok();
    if is_new {
        output.says(&["(\"crash\") died of SIGSEGV"]);
    } else {
        output.says(&[
            "only the command's own failure will be seen",
            "no file was kept",
        ]);
        let refused = guest.root(&format!("{record} --snapshot-on-failure -p 1"));
        refused
            .exits(125)
            .says(&["--snapshot-on-failure", "Linux 6.15"]);
    }
}

pub fn a_thousand_triggers_leave_three_files(guest: &mut Guest, event: &str) {
    // Left to itself, glibc moves each file's large, hardly touched buffers about in its heap, and
    // keeps every page of that which was ever used.
    let script = "MALLOC_MMAP_THRESHOLD_=32768 \
        RECORD --snapshot-on rare --snapshot-interval 0 --switch-max-files 3 -- errand 1000 50";
    // A stack or a buffer that happens to be aligned would add 2 MiB to one reading.
    let huge_pages = |when| format!("echo {when} >/sys/kernel/mm/transparent_hugepage/enabled");
    guest.root(&huge_pages("never")).ok();
    let (report, output) = report_of(guest, event, script);
    guest.root(&huge_pages("always")).ok();
    assert!(
        report["snapshots"] == 1000 && report["files_written"] == 1000,
        "{}",
        output.stderr
    );
    let files = files_of(guest, &report);
    assert_eq!(files.len(), 3);
    for file in files {
        file.assert_shows(&["beforehand"]);
        assert_ends_in(&file, &report["snapshot_list"][0], "rare");
    }
    let printed = Vec::from_iter(
        output
            .stdout
            .lines()
            .map(|line| line.parse::<u64>().unwrap()),
    );
    let [_, at_100, at_last] = printed[..] else {
        panic!("{printed:?}")
    };
    // A third of a KiB for each trigger would show.
    assert!(at_last < at_100 + 300, "from {at_100} KiB to {at_last}");
}

/// Needs a counted CPU.
pub fn a_frequent_trigger_is_limited_and_counted(guest: &mut Guest, event: &str) {
    let script = "RECORD --snapshot-on rare --snapshot-on afterwards --snapshot-interval 40ms -- errand 2000 50";
    let (report, output) = report_of(guest, event, script);
    let list = report["snapshot_list"].as_array().unwrap();
    let (last, rares) = list.split_last().unwrap();
    assert_eq!(last["name"], "afterwards");
    let times = Vec::from_iter(
        rares
            .iter()
            .map(|snapshot| snapshot["unix_time_ns"].as_u64().unwrap()),
    );
    assert!(
        times.len() >= 3 && times.windows(2).all(|two| two[1] - two[0] >= 40_000_000),
        "{times:?}"
    );
    assert_eq!(report["skipped_triggers"], 2000 - rares.len());
    output.says(&["triggers came within --snapshot-interval"]);
}

pub fn a_stream_loses_nothing_across_switches(guest: &mut Guest, event: &str) {
    let work = "parent 20; threads 2 20";
    let signalled = "parent 20; sleep 0.3; kill -USR2 $PPID; threads 2 20; sleep 0.3; kill -USR2 $PPID; spin 20";
    for (flags, work) in [("=100K", work), ("=30ms", work), ("", signalled)] {
        guest.load("rate=4000000");
        let script =
            format!("RECORD --lossless --watermark 16K --switch-output{flags} -- sh -c '{work}'");
        let (report, _) = report_of(guest, event, &script);
        let (files, written) = (files_of(guest, &report), guest.counters().blocks());
        assert!(report["losses"] == 0 && files.len() >= 3, "{report:#}");
        let mut blocks = BTreeSet::new();
        let mut functions = BTreeSet::new();
        for file in &files {
            host::stdout(
                host::aux_linux()
                    .args(["inspect", "--strict"])
                    .arg(file.path()),
            );
            let samples = file.assert_shows(&[]);
            let stored = file.serials().blocks;
            // So perf has passed over none in search of a start. It also meets the beginning of
            // a block that a TRBE's interrupt cut.
            let (met, records) = (file.blocks_in_sync(), file.aux_records.iter());
            let cut = records.filter(|record| record.collided()).count();
            let expected = stored.len()..=stored.len() + cut;
            assert!(expected.contains(&met), "{met} {expected:?}");
            blocks.extend(stored.iter().map(|block| (block.cpu, block.serial)));
            assert!(samples.iter().all(|sample| !sample.comm.starts_with(':')));
            functions.extend(samples.into_iter().map(|sample| sample.symbol));
        }
        assert_eq!(blocks.len() as u64, written, "{flags}");
        for function in ["before_child", "alpha", "delta", "after_child", "in_thread"] {
            assert!(functions.contains(function), "{function} {functions:?}");
        }
    }
}

pub fn a_snapshots_binaries_outlive_a_rebuild(guest: &mut Guest, event: &str) {
    let rebuilt = "./app 1 3000 go & usleep 900000; rm app; cp /bin/functions app; touch go; wait";
    let script = |flags| {
        format!("rm -rf app .debug; cp /bin/errand app; RECORD {flags} -- sh -c '{rebuilt}'")
    };
    for flags in ["-N --snapshot-on rare", "--snapshot-on absent", "-Se"] {
        report_of(guest, event, &script(flags));
        guest.root("test -e .debug").exits(1);
    }
    let (report, output) = report_of(
        guest,
        event,
        &script("--snapshot-on rare --snapshot-on afterwards"),
    );
    output.says(&["kept in \"/case/.debug\"", "-N turns that off"]);
    assert_eq!(guest.root("ls .debug/case/app | wc -l").stdout, "1\n");
    let file = guest.bundled_recording("perf.data", ".debug");
    file.assert_shows(&["beforehand", "rare"]);
    assert_ends_in(&file, &report["snapshot_list"][1], "afterwards");
    // The guest's own perf, with no flag.
    let shown = guest.user("perf script --itrace=b -F ip,sym").ok().stdout;
    assert!(shown.contains("beforehand"));
}

pub fn a_series_and_its_cache_leave_alone_what_is_not_theirs(guest: &mut Guest, event: &str) {
    let flags = "--snapshot-on rare --snapshot-interval 0 --switch-max-files 2";
    for intrusion in ["cp mine perf.data", "ln -s mine perf.data"] {
        let work = format!("errand 2 50; sleep 1; echo mine >mine; {intrusion}; errand 5 50");
        let (report, _) = report_of(guest, event, &format!("RECORD {flags} -- sh -c '{work}'"));
        assert!(
            report["files_written"] == 7 && report["failure"].is_null(),
            "{report:#}"
        );
        let left = guest.user("cat perf.data mine; rm perf.data").ok();
        assert_eq!(left.stdout, "mine\nmine\n");
        assert_eq!(files_of(guest, &report).len(), 2);
    }

    // Under another path, and then with fewer symbols.
    let copies = "find .debug -name elf -path '*/app*' | xargs wc -c";
    let run = |app| format!("RECORD {flags} -- ./{app} 1 50");
    guest
        .user("rm -r .debug; cp /bin/errand app2; cat app2 /bin/crash >app; chmod +x app")
        .ok();
    report_of(guest, event, &run("app"));
    let first = guest.root(copies).ok().stdout;
    report_of(
        guest,
        event,
        &format!("{}; mv app2 app; {}", run("app2"), run("app")),
    );
    assert_eq!(guest.root(copies).ok().stdout, first);

    guest.user("mkdir theirs").ok();
    let script = format!("HOME=/case/theirs aux-linux record {event} {flags} -- errand 1 50");
    guest.root(&script).ok().says(&["no ~/.debug of their own"]);
    guest.root("rmdir theirs").ok();
}

pub fn each_file_tells_of_an_untraced_process_while_it_lives(guest: &mut Guest, event: &str) {
    guest
        .root("cp /bin/spin privileged; chmod u+s privileged")
        .ok();
    let switch = "spin 5; kill -USR2 $PPID; sleep 0.3";
    let work = format!(
        "./privileged 99000 & sleep 0.5; {switch}; {switch}; kill $!; wait; {switch}; spin 5"
    );
    let (report, _) = report_of(
        guest,
        event,
        &format!("RECORD --switch-output -- sh -c '{work}'"),
    );
    let is_whole = |file: &Recording| {
        let inspected = host::aux_linux()
            .args(["inspect", "--strict"])
            .arg(file.path())
            .output();
        inspected.unwrap().status.success()
    };
    let verdicts = Vec::from_iter(files_of(guest, &report).iter().map(is_whole));
    assert_eq!(verdicts, [false, false, false, true]);
}

/// Twelve runs of a service that crashes, with the manual's own lines.
pub fn the_manuals_unit_keeps_a_crash_loop_bounded(guest: &mut Guest) {
    let manual = include_str!("../../../docs/flight-recorder.md");
    let value = |key| {
        manual
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap()
    };
    let start = (value("ExecStart=").replace("/usr/local/bin/app", "crash 5"))
        .replace("/usr/local/bin/", "");
    let before = value("ExecStartPre=");
    guest
        .user(&format!(
            "for run in $(seq 12); do {before} || exit 1; {start}; [ $? = 139 ] || exit 1; done"
        ))
        .ok();
    let files = guest.root("ls perf.data*").ok().stdout;
    assert_eq!(files.lines().count(), 11, "{files}");
    guest
        .recording(files.lines().last().unwrap())
        .assert_shows(&["doomed"]);
}

/// As root, and before the oracle.
pub fn a_triggered_recording_is_true(guest: &mut Guest, event: &str) {
    let script =
        format!("RECORD {event} --snapshot-on rare --snapshot-interval 0 -- errand 3 3000");
    assert_eq!(
        Recorded::by(guest, User::Root, &script).number("snapshots"),
        3
    );
}

pub fn the_library_has_triggers_and_rotation(guest: &mut Guest, event: &str) {
    guest.install_program("flyer");
    let output = guest
        .user(&format!(
            "rm -f perf.data*; flyer {}",
            event.trim_start_matches("-e ")
        ))
        .ok();
    let lines = Vec::from_iter(output.stdout.lines().skip(1));
    let [kinds, first, second] = lines[..] else {
        panic!("{lines:?}")
    };
    assert_eq!(kinds, "[Call, Death]");
    guest.recording(first).assert_shows(&["beforehand", "rare"]);
    guest.recording(second).assert_shows(&["healthy"]);
}
