//! When the recorder moves to a scope of its own, and when it must stay.

use aux_test_support::lab::{Guest, User};

use crate::NEW_COUNTED;
use crate::systemd::TERMINAL;

/// Runs `script` in a login. It prints the cgroup that it starts a recorder in, then the
/// recorder's, and then that of any command. True if the recorder had moved.
#[track_caller]
fn moves(guest: &mut Guest, user: User, script: &str) -> bool {
    let login = guest.login(user, script);
    let output = guest.root(&login).ok().stdout;
    let [started, recorders, ref commands @ ..] = Vec::from_iter(output.lines())[..] else {
        panic!("{output}");
    };
    assert!(commands.iter().all(|cgroup| *cgroup == started), "{output}");
    assert!(recorders == started || recorders.contains(".service/aux-linux-"));
    let report: serde_json::Value = serde_json::from_slice(&guest.get("report.json")).unwrap();
    assert_eq!(report["own_group"], recorders != started);
    guest.root("rm report.json perf.data").ok();
    recorders != started
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn only_the_recorder_moves_and_only_where_it_escapes_no_limit_and_outlives_no_login() {
    let mut guest = NEW_COUNTED.bare_guest();
    guest.start_systemd();
    guest.load("rate=100000 tick_us=1024");
    let record = "aux-linux record --report report.json";
    let run = format!(
        "cat /proc/self/cgroup; {record} $* -- sh -c 'cat /proc/$PPID/cgroup /proc/self/cgroup'"
    );
    guest.put("run", run.as_bytes());
    guest.root("mkdir deaf mute").ok();
    guest.put("deaf/busctl", b"#!/bin/sh\nexec sleep 1000\n");
    guest.put("mute/busctl", b"#!/bin/sh\n");
    for (script, expected) in [
        ("sh run", true),
        ("sh run --lossless", true),
        (&format!("{TERMINAL} sh run"), true),
        ("sh run -r 0", false),
        ("renice -n 5 -p $$; sh run", false),
        (&format!("{TERMINAL} -p CPUQuota=50% sh run"), false),
        (&format!("{TERMINAL} -p MemoryMax=500M sh run"), false),
        (
            "DBUS_SESSION_BUS_ADDRESS=unix:path=/case/none sh run",
            false,
        ),
        ("PATH=/case/deaf:$PATH sh run", false),
        ("PATH=/case/mute:$PATH sh run", false),
        ("PATH=/case/bin:/bin sh run", false),
    ] {
        let has_moved = moves(&mut guest, User::Unprivileged, script);
        assert_eq!(has_moved, expected, "{script}");
    }
    assert!(!moves(&mut guest, User::Root, "sh run"));

    // A process elsewhere would not keep the login open for the recorder.
    for (place, expected) in [("", true), (TERMINAL, false)] {
        let script = format!(
            "mkfifo up commands acks; cat /proc/self/cgroup
             {place} sh -c 'echo >up; exec sleep 1000' & traced=$!; read _ <up
             {record} --control fifo:commands,acks -p $traced &
             echo ping >commands; read _ <acks; cat /proc/$!/cgroup
             kill $traced; wait $! && rm up commands acks"
        );
        let has_moved = moves(&mut guest, User::Unprivileged, &script);
        assert_eq!(has_moved, expected, "{place}");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn stopping_the_scope_that_a_recorder_was_started_in_ends_it() {
    let mut guest = NEW_COUNTED.bare_guest();
    guest.start_systemd();
    guest.load("rate=100000 tick_us=1024");
    // Alone there, and then beside a shell.
    for (way, own_group) in [("exec", false), ("", true)] {
        let record = "aux-linux record --report report.json --control fifo:commands,acks -p $1";
        guest.put("run", format!("{way} {record}; exit").as_bytes());
        let script = format!(
            "rm -f commands acks report.json; mkfifo commands acks; sleep 1000 & traced=$!
             {{ {TERMINAL} --unit=job$traced sh run $traced 2>&1 | cat; }} &
             echo ping >commands; read _ <acks; systemctl --user stop job$traced.scope
             wait $!; kill $traced"
        );
        let login = guest.login(User::Unprivileged, &script);
        guest.root(&login).ok();
        let report: serde_json::Value = serde_json::from_slice(&guest.get("report.json")).unwrap();
        assert_eq!(report["own_group"], own_group);
    }
}
