//! Targets, control and filters, with the guest's default PMU: PT, or ETE into TRBE.

use std::collections::BTreeSet;

use aux_test_support::lab::{Guest, Sample, User};

use super::{Recorded, until};

/// Shell lines that make the channel for `--control fifo:ctl,ack`, and `tell`, which awaits its answer.
pub const CONTROL: &str = "rm -f ctl ack; mkfifo ctl ack; exec 8<>ctl 9<>ack; \
    echo 'echo $1 >&8; read answer <&9; [ \"$answer\" = ack ]' >bin/tell; chmod +x bin/tell";

fn threads_in(samples: &[Sample], function: &str) -> BTreeSet<i32> {
    let inside = samples.iter().filter(|sample| sample.symbol == function);
    inside.map(|sample| sample.tid).collect()
}

/// Attaches with `flags` to a waiting `crew` of `count`, lets it go, and records until it has gone.
fn attach(guest: &mut Guest, count: u32, flags: &str) -> Recorded {
    let script = [
        CONTROL.into(),
        format!("rm -f ready; crew {count} 4 >ready & crew=$!"),
        until("test -s ready"),
        "ls /proc/$crew/task | sort -n >tids; last=$(tail -n 1 tids)".into(),
        // Too few for an event on each thread, unless the recorder raises it.
        format!("(ulimit -Sn 24; RECORD --control fifo:ctl,ack {flags}) & recorder=$!"),
        "tell ping && kill -USR1 $crew && wait $recorder".into(),
    ];
    Recorded::by(guest, User::Unprivileged, &script.join("\n"))
}

pub fn attaching_covers_threads_that_come_and_go(guest: &mut Guest) {
    let recorded = attach(guest, 8, "-p $crew");
    assert_eq!(recorded.count("unattached"), 0);
    let samples = recorded.file.assert_shows(&[]);
    let tids = String::from_utf8(guest.get("tids")).unwrap();
    let members: BTreeSet<i32> = tids.lines().skip(1).flat_map(str::parse).collect();
    // perf's CoreSight decoder may give a thread the last address of the one before it.
    assert!(members.len() == 8 && threads_in(&samples, "in_crew").is_superset(&members));
    assert!(threads_in(&samples, "in_recruit").last() > members.last());
    assert!(samples.iter().all(|sample| sample.comm == "crew"));

    guest
        .root("echo 0 >/sys/module/aux_lab/parameters/watching")
        .ok();
    for flags in ["-t $last", "-t $last --per-thread"] {
        let samples = attach(guest, 3, flags).file.assert_shows(&[]);
        assert_eq!(threads_in(&samples, "in_crew").len(), 1, "{flags}");
        assert!(threads_in(&samples, "in_recruit").is_empty(), "{flags}");
    }
}

pub fn a_command_times_an_attachment_and_is_not_traced(guest: &mut Guest) {
    let started = until("grep -q /bin/spin /proc/$!/maps");
    let script = format!("spin & {started}; RECORD -p $! -- neighbour 60 && kill $!");
    let recorded = Recorded::by(guest, User::Unprivileged, &script);
    let samples = recorded.file.assert_shows(&["spinning"]);
    assert!(samples.iter().all(|sample| sample.comm == "spin"));
}

/// Needs two CPUs.
pub fn whole_cpus_are_traced(guest: &mut Guest) {
    for (flags, on_cpu_0) in [("-a", true), ("-C 1", false)] {
        let started = until("grep -q /bin/spin /proc/$!/maps");
        let script = format!(
            "taskset -c 1 spin & {started}; RECORD {flags} -- taskset -c 0 functions 20 && kill $!"
        );
        let recorded = Recorded::by(guest, User::Root, &script);
        let samples = recorded.file.assert_shows(&["spinning"]);
        assert_eq!(threads_in(&samples, "beta").len(), usize::from(on_cpu_0));
    }
}

/// Needs two CPUs.
pub fn tracing_resumes_on_a_cpu_that_returns(guest: &mut Guest) {
    let online = "/sys/devices/system/cpu/cpu1/online";
    let work = format!(
        "taskset -c 1 spin 10; echo 0 >{online}; echo 1 >{online}; sleep 1.5; taskset -c 1 functions 5"
    );
    let script = format!("RECORD -a -- sh -c '{work}'");
    let recorded = Recorded::by(guest, User::Root, &script);
    recorded.file.assert_shows_despite_gaps(&["alpha", "delta"]);
    // Arm's drivers lose what they had not announced as the CPU left.
    if !guest.machine.0.is_arm() {
        recorded
            .assert_accounted()
            .file
            .assert_shows_despite_gaps(&["spinning"]);
    }
    let gaps = recorded.report["gaps"].as_array().unwrap().iter();
    let offline = gaps.filter(|gap| gap["kind"] == "cpu_offline");
    assert_eq!(offline.map(|gap| &gap["cpu"]).collect::<Vec<_>>(), [1]);
}

pub fn tracing_is_switched_on_command(guest: &mut Guest) {
    let work = "spin 3 && tell enable && functions 3 && tell disable && threads 1 3 && tell stop; exec spin";
    for channel in ["fifo:ctl,ack", "fd:8,9"] {
        let script = format!("{CONTROL}; RECORD -D -1 --control {channel} -- sh -c '{work}'");
        let recorded = Recorded::by(guest, User::Unprivileged, &script);
        let samples = recorded.file.assert_shows(&["alpha", "delta"]);
        assert!(threads_in(&samples, "spinning").is_empty(), "{channel}");
        assert!(threads_in(&samples, "in_thread").is_empty(), "{channel}");
    }
}

/// Needs a counted CPU.
pub fn tracing_starts_after_a_delay(guest: &mut Guest) {
    for (delay, expected) in [("45", [false, true, true]), ("40-55", [false, true, false])] {
        let script = format!("RECORD -D {delay} -- functions 30");
        let recorded = Recorded::by(guest, User::Unprivileged, &script);
        let samples = recorded.file.assert_shows(&[]);
        let seen = ["alpha", "beta", "delta"].map(|name| !threads_in(&samples, name).is_empty());
        assert_eq!(seen, expected, "{delay}");
    }
}

pub fn filters_choose_what_is_traced(guest: &mut Guest) {
    for (filter, expected) in [
        ("filter beta @ /bin/functions", &["beta"][..]),
        ("filter alpha / beta @/bin/functions", &["alpha", "beta"]),
        (
            "filter alpha@/bin/functions, filter delta @ ../bin/functions",
            &["alpha", "delta"],
        ),
    ] {
        let script = format!("RECORD --filter '{filter}' -- functions 4");
        let recorded = Recorded::by(guest, User::Unprivileged, &script);
        let samples = recorded.file.assert_shows(expected);
        let stray = samples.iter().find(|s| !expected.contains(&&*s.symbol));
        assert_eq!(stray, None, "{filter}");
    }
    let nine = ["filter beta @ /bin/functions"; 9].join(",");
    for (flags, words) in [
        (format!("--filter '{nine}'"), "9 were given"),
        ("--filter 'filter gamma @ /bin/functions'".into(), "gamma"),
        ("-a --filter 'filter * @ /bin/spin'".into(), "not for -a"),
    ] {
        let command = format!("aux-linux record {flags} -- touch started");
        guest.root(&command).exits(2).says(&[words]);
    }
    guest.root("test ! -e started").ok();
}

/// Runs each `(arguments, refusal)` as `aux-linux record`. With no refusal, perf must decode the file.
pub fn lines_work_or_are_refused(guest: &mut Guest, lines: &[(&str, &str)]) {
    for (arguments, refusal) in lines {
        let output = guest.root(&format!("aux-linux record {arguments} spin 4"));
        if refusal.is_empty() {
            output.ok();
            guest.recording("perf.data").assert_shows(&["spinning"]);
        } else {
            output.exits(2).says(&[refusal]);
        }
    }
}

/// Both perfs must find the workload in each, and give no warning that we could have avoided.
pub fn each_modes_file_decodes(guest: &mut Guest, event: &str) {
    let attached = "-p $! -- sh -c 'echo >go; exec sleep 999'";
    for flags in [
        "",
        "--per-thread",
        "-a",
        "-C 0",
        attached,
        "-Se",
        "-Se --per-thread",
        "-Se -a",
        "--lossless",
        "-o - >stream",
    ] {
        let script = match flags == attached {
            true => format!(
                "mkfifo go; sh -c 'read x <go; exec functions 2' & RECORD -e {event} {flags}"
            ),
            false => format!("RECORD -e {event} {flags} -- functions 2"),
        };
        // On one CPU, since a loss at a shared sink is worth a warning.
        let recorded = Recorded::by(guest, User::Root, &format!("taskset -p 1 $$ >&2; {script}"));
        recorded.file.assert_shows(&["alpha", "beta", "delta"]);
    }
}
