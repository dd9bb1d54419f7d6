//! The recorder's share of a CPU that a program's threads keep busy.

use aux_test_support::lab::User;

use crate::cases::{Recorded, until};
use crate::{COUNTED, NEW_COUNTED};

/// At the lab's highest rate it makes more than the ring and staging hold.
const CROWD: &str = "toil 16 120";
/// The processes in which the drain and the writer have their groups.
const TWINS: &str = "$(ps -o pid,comm | awk '/aux-(drain|writer)/ { print $1 }')";

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_trace_of_many_busy_threads_is_kept_at_default_settings() {
    let mut guest = NEW_COUNTED.guest("");
    for (user, script) in [
        (User::Root, format!("RECORD -- {CROWD}")),
        (User::Unprivileged, format!("RECORD -- {CROWD}")),
        // As over ssh, the reader is not among the threads.
        (
            User::Unprivileged,
            format!("RECORD -o - -- {CROWD} | setsid cat >stream"),
        ),
    ] {
        guest.load("rate=200000000");
        let recorded = Recorded::by(&mut guest, user, &script);
        assert!(recorded.assert_lossless().number("trace_bytes") > 16 << 20);
        assert_eq!(recorded.report["own_group"], user == User::Unprivileged);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn leave_to_lower_its_nice_value_is_enough_and_the_command_gets_none_of_it() {
    let mut guest = NEW_COUNTED.guest("");
    let slight = "ulimit -e 22; su user -c 'RECORD -- true'";
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, slight, 0);
    assert_eq!(recorded.report["own_group"], true, "two steps are too few");

    guest.load("rate=200000000");
    let command = format!("cut -d' ' -f19 /proc/self/stat >nice; {CROWD}");
    guest.put("work", command.as_bytes());
    // Apart, since the process that does this stays in its group.
    let switch_off = "echo 0 >/proc/sys/kernel/sched_autogroup_enabled";
    guest.root(switch_off).ok();
    let script = "ulimit -e 35; su user -c 'RECORD -- sh work'";
    let recorded = Recorded::by(&mut guest, User::Root, script);
    assert_eq!(recorded.assert_lossless().report["real_time"], false);
    assert_eq!(guest.get("nice"), b"0\n");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn in_a_crowd_the_rings_are_emptied_while_the_recorder_gets_no_cpu() {
    let mut guest = COUNTED.guest("rate=100000000");
    let command = "sh -c 'usleep 20000; kill -STOP $PPID; toil 16 100; kill -CONT $PPID'";
    let recorded = Recorded::by(
        &mut guest,
        User::Unprivileged,
        &format!("RECORD -- {command}"),
    );
    assert!(recorded.assert_lossless().number("trace_bytes") > 2 * recorded.number("aux_bytes"));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn where_a_cgroup_rules_out_groups_that_is_said_before_and_after() {
    let mut guest = NEW_COUNTED.guest("rate=200000000");
    let doctor = "aux-linux doctor | grep 'CPU share' >&2";
    guest.user(doctor).says(&["through autogroup"]);
    let cgroup = "cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control; mkdir -p busy; chmod a+w cgroup.procs busy/cgroup.procs";
    guest
        .root(&format!("mount -t cgroup2 none /sys/fs/cgroup; {cgroup}"))
        .ok();
    let join = "echo $$ >/sys/fs/cgroup/busy/cgroup.procs";
    let before = guest.user(&format!("{join}; {doctor}"));
    guest.load("rate=200000000");
    let script = format!("{join}; RECORD --staging 1M -m,1M -- toil 16 60");
    let (recorded, after) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, 0);
    let undo = "echo -cpu >/sys/fs/cgroup/cgroup.subtree_control; umount /sys/fs/cgroup";
    guest.root(undo).ok();
    before.says(&["none of its own", "CAP_SYS_NICE"]);
    after.says(&["a larger share of the CPU", "CAP_SYS_NICE", "--lossless"]);
    assert_eq!(recorded.assert_accounted().report["own_group"], false);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn only_the_recorder_leaves_the_group_and_only_if_it_was_not_told_to_yield() {
    let mut guest = COUNTED.bare_guest();
    guest.load("");
    let look =
        "cat /proc/self/autogroup; usleep 50000; cat /proc/[0-9]*/autogroup | sort -u | wc -l";
    guest.put("look", look.as_bytes());
    let mut groups = |record: &str| {
        let script = format!("sh look; {record} -- sh look");
        let output = guest.user(&script).ok().stdout;
        let [ours, before, commands, during] = Vec::from_iter(output.lines())[..] else {
            panic!("{output}");
        };
        assert_eq!(ours, commands);
        during.parse::<i32>().unwrap() - before.parse::<i32>().unwrap()
    };
    assert_eq!(groups("aux-linux record"), 2);
    assert_eq!(groups("aux-linux record -r 0"), 0);
    assert_eq!(groups("renice -n 5 -p $$; aux-linux record"), 0);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_recorder_and_its_twins_die_together_and_leave_a_killed_recording() {
    let mut guest = COUNTED.bare_guest();
    for victim in ["$!", "$1", "$2"] {
        guest.load("rate=500000");
        let script = [
            "rm -f perf.data; aux-linux record -- sh -c 'parent 3; exec sleep 60' &".into(),
            format!("usleep 400000; set -- {TWINS}; [ $# = 2 ] || exit 1"),
            format!("kill -KILL {victim}; wait $!; status=$?"),
            until("! ps -o stat,comm | grep -q '^[^Z].* aux-'"),
            "killall sleep; exit $status".into(),
        ];
        guest.user(&script.join("\n")).exits(137);
        let recording = guest.recording("perf.data").killed();
        recording.assert_shows(&["before_child", "after_child"]);
    }
}
