//! What the drain keeps beside busy neighbours and slow storage, and how it reports the rest.

use aux_test_support::lab::{Machine, User};

use crate::cases::Recorded;
use crate::cases::loss::{self, FAMILY, beside_neighbours, flood, to_slow_storage};
use crate::{COUNTED, NEW_COUNTED, OLD_COUNTED, TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_quiet_machine_loses_nothing_from_a_small_ring() {
    let mut guest = COUNTED.guest("");
    for (user, ring) in [(User::Root, "32K"), (User::Unprivileged, "1M")] {
        guest.load(flood(&guest));
        let script = format!("RECORD -m,{ring} -- spin 40");
        Recorded::by(&mut guest, user, &script).assert_lossless();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn real_time_priority_keeps_everything_beside_busy_neighbours() {
    for machine in [COUNTED, NEW_COUNTED] {
        let mut guest = machine.guest("");
        guest.load(flood(&guest));
        let recorded = Recorded::by(&mut guest, User::Root, &beside_neighbours("-m,32K", FAMILY));
        recorded.assert_lossless();
        assert_eq!(recorded.report["real_time"], true);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn without_privilege_any_loss_beside_busy_neighbours_is_reported() {
    for machine in Machine::X86 {
        let mut guest = machine.guest("");
        guest.load(flood(&guest));
        let script = beside_neighbours("-m,32K", FAMILY);
        Recorded::by(&mut guest, User::Unprivileged, &script).assert_accounted();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_late_reader_reports_its_loss() {
    for machine in Machine::X86 {
        loss::a_late_reader_reports_its_loss(&mut machine.guest(""), "32K");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn staging_rides_out_slow_storage() {
    loss::staging_rides_out_slow_storage(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn lost_sideband_and_partial_segments_are_counted_apart() {
    for machine in [COUNTED, OLD_COUNTED] {
        let mut guest = machine.guest("vmx_at=1000");
        let forks =
            "kill -STOP $PPID; for i in 1 2 3 4 5 6 7 8 9; do spin 0; done; kill -CONT $PPID";
        let command = format!("sh -c 'spin 2; sleep 0.3; {forks}; sleep 0.3; functions 1'");
        let script = format!("RECORD -q -m 1,1M -- {command}");
        let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, 0);
        output.says(&["sideband overflow", "a larger data ring", "1 partial"]);
        recorded.assert_true([false; 2]);
        assert!(recorded.count("lost_records") > 0);
        assert_eq!(
            (recorded.count("partial"), recorded.count("truncated")),
            (1, 0)
        );
        recorded.file.assert_shows_despite_gaps(&["delta"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_command_inherits_no_scheduling() {
    for (user, changed) in [(User::Root, "policy"), (User::Unprivileged, "se.slice")] {
        let mut guest = TWO_CPUS.guest("");
        let mut scheduling = |command: &str| {
            let script = format!("{command} | grep -E '^(policy|prio|se.slice)'");
            guest.run(user, &script).ok().stdout
        };
        let plain = scheduling("cat /proc/self/sched");
        assert_eq!(scheduling("aux-linux record cat /proc/self/sched"), plain);
        let drains = scheduling("aux-linux record sh -c 'cat /proc/$PPID/sched'");
        let line = |text: &str| {
            text.lines()
                .find(|line| line.starts_with(changed))
                .map(String::from)
        };
        assert_ne!(line(&drains), line(&plain), "{drains}");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recorder_that_traces_itself_does_not_starve_the_machine() {
    let mut guest = COUNTED.guest("rate=2000000000");
    // Left on, the kernel's own throttle would let the command through.
    let limit = "/proc/sys/kernel/sched_rt_runtime_us";
    let record =
        "aux-linux record -a -e intel_pt// -m,32K --staging 256M --report - -o /dev/null -- spin 5";
    // In a user namespace of its own, root has only what `ulimit -r` grants.
    let by_limit = "echo -1 >/proc/sys/kernel/perf_event_paranoid; ulimit -r 1; unshare -U";
    for privilege in ["", by_limit] {
        let script =
            format!("echo -1 >{limit}; {privilege} {record}; status=$?; echo 950000 >{limit}");
        let report = guest.root(&format!("{script}; exit $status")).ok().stdout;
        // A drain that kept real time would starve its own writer too.
        for fact in [r#""real_time": true"#, r#""staging_filled": false"#] {
            assert!(report.contains(fact), "{report}");
        }
    }
    assert!(guest.counters().written > 0);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn an_inherited_real_time_class_is_reported_unless_it_is_declined() {
    let mut guest = COUNTED.guest("");
    for (flags, real_time) in [("", true), ("-r 0", false)] {
        let recorded = Recorded::by(
            &mut guest,
            User::Root,
            &format!("realtime RECORD {flags} -- spin 1"),
        );
        assert_eq!(recorded.report["real_time"], real_time);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_full_ring_that_waits_for_storage_does_not_starve_the_command() {
    let mut guest = COUNTED.guest("rate=60000000 broadwell=1");
    let script = to_slow_storage("-m,128K --staging 256K", "spin 60", 64, 30);
    let recorded = Recorded::by(&mut guest, User::Root, &script);
    const SWITCH: u32 = 14;
    let switches = recorded.assert_accounted().file.record_counts[&SWITCH];
    assert!(
        switches < 1000 && recorded.count("lost_records") == 0,
        "{switches}"
    );
}
