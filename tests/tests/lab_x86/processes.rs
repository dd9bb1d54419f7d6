//! The command runs as it would without us, and always ends when it is told to.

use aux_test_support::lab::User;

use crate::cases::{Recorded, until};
use crate::lossless::HOLDS;
use crate::{COUNTED, TWO_CPUS};

/// A shell loop that waits for `condition`, and fails if it takes more than `seconds`.
fn within(seconds: u32, condition: &str) -> String {
    let tries = seconds * 100 + 1;
    format!(
        "tries={tries}; until {condition}; do [ $((tries -= 1)) = 0 ] && exit 99; usleep 10000; done"
    )
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_stalled_reader_keeps_neither_the_command_nor_the_recorder_from_ending() {
    let mut guest = COUNTED.bare_guest();
    let gone = |seconds, name| {
        within(
            seconds,
            &format!("! ps -o stat,comm | grep -q '^[^Z].* {name}'"),
        )
    };
    for (flags, again, seconds) in [
        ("", ":", 3),
        ("", "usleep 400000; kill $!", 1),
        ("--lossless", ":", 3),
    ] {
        guest.load("rate=20000000");
        let script = [
            "rm -f pipe; mkfifo pipe; exec 3<>pipe".into(),
            format!("aux-linux record {flags} --staging 256K -m,32K -o pipe -- spin &"),
            format!("usleep 50000; kill $!; usleep 20000; {}", gone(0, "spin")),
            format!("{again}; {}; wait $!", gone(seconds, "aux-linux")),
        ];
        let output = guest.user(&script.join("\n"));
        output
            .exits(125)
            .says(&["ended the wait for its reader", "failed write"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn no_child_that_leaves_the_group_stays_stopped() {
    let mut guest = TWO_CPUS.guest("rate=8000000");
    guest.timeout = std::time::Duration::from_secs(120);
    for flags in HOLDS.repeat(crate::extent(2, 20)) {
        let script = format!("aux-linux record {flags} -m,64K --watermark 4K -- leavers 200");
        guest.user(&script).ok();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_child_that_leaves_while_it_is_held_goes_on_even_if_the_recorder_is_killed() {
    let mut guest = COUNTED.guest("rate=0");
    for fate in [":", "kill -KILL $PPID"] {
        // This is what a stop that crosses its leaving does.
        let leaver = "setsid sh -c \"kill -STOP \\$\\$; touch finished\"";
        let command = format!("sh -c '{leaver} & usleep 10000; {fate}; wait'");
        let script = format!(
            "rm -f finished; aux-linux record --lossless -- {command} & {}",
            within(3, "test -e finished")
        );
        guest.user(&script).ok();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn killing_the_whole_job_kills_a_held_command_too() {
    let mut guest = COUNTED.guest("");
    for signal in ["TERM", "KILL"] {
        let job = "setsid aux-linux record --lossless -- sh -c 'spin & spin; wait' &";
        let (begun, gone) = (
            until("[ $(pidof spin | wc -w) = 2 ]"),
            within(3, "! pidof spin"),
        );
        guest
            .user(&format!("{job} {begun}; kill -{signal} -$!; {gone}"))
            .ok();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_pager_and_a_held_command_both_have_the_terminal() {
    let mut guest = TWO_CPUS.guest("rate=8000000");
    let record = "aux-linux record --lossless -m,32K -- sh -c";
    let pager = "sh -c 'echo $$ >pager; read line; read key </dev/tty; echo pager $line $key'";
    // This shell never learns that a stopped pager went on, so the pager must end first.
    let outlive = "until [ -s pager ]; do :; done; while [ -e /proc/$(cat pager) ]; do :; done";
    for (command, wanted) in [
        ("spin 20; echo text", "pager text one"),
        ("spin 20; read a; echo $a", "pager one two"),
    ] {
        let job = format!("{record} '{command}; {outlive}' | {pager}");
        let script = format!("rm -f pager; set -m; {job}; echo status $?");
        guest.put("script", script.as_bytes());
        let shown = guest.user("terminal 'one\ntwo\n' sh script").ok().stdout;
        assert!(
            shown.contains(wanted) && shown.contains("status 0"),
            "{shown}"
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_terminals_keys_reach_the_whole_job_of_a_held_command() {
    let mut guest = TWO_CPUS.guest("");
    let record = "aux-linux record --lossless -- sh -c 'spin 5; echo ready; read x; exec spin'";
    for pipe in ["", "| cat"] {
        guest.put(
            "script",
            format!("trap 'echo script interrupted' INT; {record} {pipe}").as_bytes(),
        );
        let shown = guest.user("terminal --after ready '\x03' sh script").stdout;
        assert!(shown.contains("script interrupted"), "{shown}");
        guest.user(&until("! pidof aux-linux")).ok();
        guest.recording("perf.data").assert_shows(&["spinning"]);

        let record = record.replace(
            "read x; exec spin",
            "until [ -e go ]; do sleep 1; done; echo done",
        );
        let script = format!(
            "rm -f go; set -m; {record} {pipe}; echo stopped $?; touch go; fg; echo ended $?"
        );
        guest.put("script", script.as_bytes());
        let shown = guest
            .user("terminal --after ready '\x1a' sh script")
            .ok()
            .stdout;
        let (_, after) = shown.split_once("stopped 14").expect(&shown);
        assert!(
            after.contains("done\r") && after.contains("ended 0"),
            "{shown}"
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn sigusr2_harms_nothing_and_is_met_before_a_signal_to_end() {
    let mut guest = COUNTED.guest("");
    let script = "RECORD -- sh -c 'kill -USR2 $PPID; spin 2'";
    Recorded::by(&mut guest, User::Unprivileged, script)
        .file
        .assert_shows(&["spinning"]);

    let both = "kill -STOP $PPID; kill -HUP $PPID; kill -USR2 $PPID; kill -CONT $PPID";
    let script = format!("RECORD -S -- sh -c 'spin 2; {both}; exec sleep 9'");
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, 129);
    recorded.file.assert_shows(&["spinning"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_command_that_hangs_until_a_timeout_leaves_a_snapshot() {
    let mut guest = COUNTED.guest("");
    let record = "aux-linux record --snapshot-on-failure -- sh -c 'functions 2; exec sleep 99'";
    guest.user(&format!("timeout 1 {record}")).exits(143);
    guest
        .recording("perf.data")
        .assert_shows(&["alpha", "delta"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_command_inherits_each_ignored_signal() {
    let mut guest = COUNTED.guest("");
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for ignored in ["", "13", "17", "1 2 3 5 12 13 17 25"] {
        let ignoring = format!("ignoring '{ignored}'");
        let plain = guest.user(&format!("{ignoring} {show}")).ok().stdout;
        for flags in ["", "--lossless"] {
            let traced = guest.user(&format!("{ignoring} aux-linux record {flags} -- {show}"));
            assert_eq!(traced.ok().stdout, plain, "{ignored} {flags}");
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recorder_with_no_process_group_ends_its_command() {
    let mut guest = COUNTED.guest("");
    for flags in ["", "--lossless"] {
        // Its group is then outside its namespace, and reads as 0.
        let record = format!("aux-linux record {flags} -- sh -c 'spin 2; kill $PPID; exec spin'");
        guest.put("script", format!("{record}; exit $?").as_bytes());
        guest.root("unshare -pf --mount-proc sh script").exits(143);
        guest.recording("perf.data").assert_shows(&["spinning"]);
    }
}
