//! `--lossless`: holding the command, and always letting it go again.

use aux_test_support::lab::User;

use crate::cases::loss::{self, flood};
use crate::cases::{Recorded, until};
use crate::{COUNTED, NEW_COUNTED, NEW_TWO_CPUS, OLD_COUNTED, OLD_TWO_CPUS, TWO_CPUS};

/// Both ways of holding.
pub const HOLDS: [&str; 2] = ["--lossless", "--lossless --no-ptrace"];

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_kernel_holds_threads_and_children() {
    for machine in [COUNTED, NEW_COUNTED, TWO_CPUS] {
        loss::lossless_mode_loses_nothing(&mut machine.guest(""), "32K");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn an_older_kernel_gets_the_weaker_promise() {
    // The work must outlast every ring's watermark by far, or it ends before anything holds it.
    for (machine, ring, work) in [(OLD_COUNTED, "32K", 12), (OLD_TWO_CPUS, "1M", 50)] {
        let mut guest = machine.guest("");
        guest
            .user("aux-linux record --lossless spin 1")
            .ok()
            .says(&["weaker"]);
        guest.load(flood(&guest));
        // Storage takes nothing until the command has been held, and is slow after that.
        let held = until("grep -qs 'State:.T' /proc/$(cat pid)/status");
        let script = format!(
            "set -o pipefail; touch pid; RECORD --lossless --staging 256K -m,{ring} -o - -- \
             sh -c 'echo $$ >pid; threads 3 {work}; parent 4' | {{ {held}; stall 64 40 >stream; }}"
        );
        let recorded = Recorded::by(&mut guest, User::Root, &script);
        recorded.assert_lossless();
        assert!(recorded.number("held_ns") > 0 && recorded.report["held_by_kernel"] == false);
    }
}

/// A wakeup's stop races with our continue, and a lost race would leave the command stopped.
#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn hundreds_of_stops_on_another_cpu_are_all_undone() {
    let mut guest = TWO_CPUS.bare_guest();
    for flags in HOLDS {
        guest.load("rate=8000000");
        let script = format!(
            "taskset -c 0 RECORD {flags} -m,1M --watermark 4K -- taskset -c 1 threads 2 150"
        );
        let recorded = Recorded::by(&mut guest, User::Unprivileged, &script);
        recorded.assert_lossless();
        assert!(recorded.number("trace_bytes") > 300 * 4096);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_command_outlives_a_recorder_that_is_killed_while_holding_it() {
    let machines = [COUNTED, NEW_TWO_CPUS].into_iter();
    for (machine, flags) in machines.flat_map(|machine| HOLDS.map(|flags| (machine, flags))) {
        let mut guest = machine.guest("rate=8000000");
        // Nothing reads the pipe, so the command is soon held for good.
        let command = "sh -c 'echo $$ >pid; spin 200; touch finished'";
        let held = "grep -qs 'State:.[Tt]' /proc/$(cat pid)/status";
        let script = [
            "mkfifo pipe; exec 3<>pipe; touch pid".into(),
            format!(
                "aux-linux record {flags} --staging 256K -m,32K -o pipe -- {command} & recorder=$!"
            ),
            until(&format!("{held} && sleep 0.3 && {held}")),
            "test ! -e finished || exit 1; kill -KILL $recorder".into(),
            until("test -e finished"),
            until("! ps -o stat,comm | grep -q '^[^Z].*aux-linux'"),
        ];
        guest.user(&script.join("\n")).ok();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_child_that_leaves_the_group_is_reported() {
    let mut guest = TWO_CPUS.guest("rate=8000000");
    let script = "aux-linux record --lossless -m,32K -- sh -c 'setsid spin 100; true'";
    guest
        .user(script)
        .ok()
        .says(&["left the command's process group"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_command_has_the_terminal_and_the_shell_gets_it_back() {
    let mut guest = TWO_CPUS.guest("rate=8000000");
    let record = "aux-linux record --lossless --strict -m,32K --";
    let script = format!("{record} sh -c 'spin 20; read a; echo inner $a'; read b; echo outer $b");
    guest.put("script", script.as_bytes());
    let shown = guest.user("terminal 'one\ntwo\n' sh script").ok().stdout;
    assert!(
        shown.contains("inner one") && shown.contains("outer two"),
        "{shown}"
    );

    let interrupted =
        format!("terminal --after ready '\x03' {record} sh -c 'spin 5; echo ready; exec spin'");
    guest.user(&interrupted).exits(130);
    guest.recording("perf.data").assert_shows(&["spinning"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_held_command_is_under_ptrace_unless_that_is_declined_or_refused() {
    let mut guest = COUNTED.bare_guest();
    let scope = "/proc/sys/kernel/yama/ptrace_scope";
    // At 1 only an ancestor may trace, and at 2 only root.
    for (yama, flags, is_traced) in [
        (1, HOLDS[0], true),
        (2, HOLDS[0], false),
        (0, HOLDS[1], false),
    ] {
        guest.load(flood(&guest));
        guest.root(&format!("echo {yama} >{scope}")).ok();
        let script = format!("RECORD {flags} -m,32K -- sh -c 'spin 5; cat /proc/self/status'");
        let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, 0);
        guest.root(&format!("echo 0 >{scope}")).ok();
        recorded.assert_lossless();
        assert_eq!(!output.stdout.contains("TracerPid:\t0\n"), is_traced);
        assert_eq!(output.stderr.contains("may not use ptrace"), yama == 2);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn holding_goes_on_by_sigstop_when_the_ptracer_is_killed() {
    let mut guest = COUNTED.guest("rate=200000000");
    let kill = "kill -KILL $(grep TracerPid /proc/$$/status | cut -f2)";
    let command = format!("sh -c 'spin 2; {kill}; sleep 0.1; spin 10'");
    let script = loss::beside_neighbours("--lossless -m,32K", &command);
    let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, 0);
    output.says(&["threads was killed"]);
    recorded.assert_lossless();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn signals_reach_a_command_under_ptrace_and_what_it_leaves_behind_is_freed() {
    let mut guest = TWO_CPUS.guest("rate=8000000");
    let record = "aux-linux record --lossless -m,64K --watermark 4K --";
    let counted = "trap \"n=\\$((n+1))\" USR1; spin 50 & for i in $(seq 100); do kill -USR1 $$; done; wait; echo $n";
    assert_eq!(
        guest
            .user(&format!("{record} sh -c '{counted}'"))
            .ok()
            .stdout,
        "100\n"
    );
    guest
        .user(&format!("{record} sh -c 'spin 5; kill -SEGV $$'"))
        .exits(139);

    let daemon = "sh -c 'spin >/dev/null 2>&1 & echo $! >pid; spin 5'";
    let shown = guest.user(&format!(
        "{record} {daemon} && cat /proc/$(cat pid)/status; kill $(cat pid)"
    ));
    let status = shown.ok().stdout;
    assert!(
        status.contains("State:\tR") && status.contains("TracerPid:\t0\n"),
        "{status}"
    );
}
