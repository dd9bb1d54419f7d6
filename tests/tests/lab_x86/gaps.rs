//! Holes of which the kernel says nothing, or too much.

use aux_test_support::lab::{Guest, User};
use serde_json::Value;

use crate::cases::{Recorded, save_counters, saved_counters, until};
use crate::{COUNTED, NEW_COUNTED, TWO_CPUS};
use aux_test_support::folder::kinds;

/// What the guest's own `aux-linux` answers.
#[track_caller]
fn ask(guest: &mut Guest, arguments: &str) -> Value {
    let output = guest.root(&format!("aux-linux {arguments} --json")).ok();
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn every_task_is_traced_again_within_a_time_slice_of_a_stall() {
    let mut guest = NEW_COUNTED.guest("rate=10000000");
    let calm = save_counters("calm");
    let stall = "kill -STOP $PPID; usleep 50000; kill -CONT $PPID; usleep 10000";
    let script = format!("RECORD -m,32K -- sh -c 'spin 90 & spin 90 & {stall}; {calm}; wait'");
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
    let calm = saved_counters(&mut guest, "calm");
    assert!(calm.untraced() > 0 && recorded.after.traced() > calm.traced());
    assert_eq!(recorded.after.untraced(), calm.untraced());
    recorded.assert_accounted();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_hole_is_one_gap_however_many_threads_stop_in_it() {
    let mut guest = NEW_COUNTED.bare_guest();
    let stall = "kill -STOP $PPID; usleep 30000; kill -CONT $PPID; usleep 15000";
    let stalls = [stall; 4].join("; ");
    for flags in ["", "--watermark 1/2"] {
        guest.load("rate=10000000");
        let script = format!("RECORD -m,64K {flags} -- sh -c 'threads 4 50 & {stalls}; wait'");
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
        // A stale request may stop a thread later, and that is a hole of its own, at another place.
        let mut kinds = kinds(&recorded.report, "gaps");
        kinds.retain(|kind| *kind != "untraced");
        assert_eq!(kinds, ["truncated"; 4], "{flags}");
        for pair in recorded.report["gaps"].as_array().unwrap().windows(2) {
            let (end, start) = (pair[0]["latest"].as_u64(), pair[1]["earliest"].as_u64());
            assert!(end < start, "{flags}: {pair:?}");
        }
        recorded.assert_accounted();
    }
}

/// The driver stops with no record if the tail that it last saw leaves it no room.
#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recorder_that_is_preempted_in_mid_copy_restarts_a_broadwell() {
    let mut guest = NEW_COUNTED.bare_guest();
    for run in (60..300).step_by(20) {
        guest.load("broadwell=1 rate=100000000");
        let calm = save_counters("calm");
        let hinder = format!("usleep 500; hinder $PPID 1500 {run} 5000; usleep 5000; {calm}");
        let script = format!("RECORD -m,256K -- sh -c 'spin 16 & {hinder}; wait'");
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
        let calm = saved_counters(&mut guest, "calm");
        assert!(
            calm.untraced() > 0 && recorded.number("losses") > 0,
            "{run}: {calm:?}"
        );
        assert!(recorded.after.traced() > calm.traced(), "{run}: no restart");
        recorded.assert_accounted();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn threads_that_each_start_the_next_are_caught_or_said_to_be_missing() {
    let mut guest = TWO_CPUS.guest("rate=500000");
    let started = until("test -s ready");
    guest
        .user(&format!("relay 300 >ready 2>&1 & {started}"))
        .ok();
    // A thread that is forked as tracing starts keeps it off until an audit, so this looks again.
    let [first, calm, later] = ["first", "calm", "later"].map(save_counters);
    let untraced = |name| format!("$(awk '/^cpu/ {{ n += $4 }} END {{ print n }}' {name})");
    let is_calm = format!("[ {} = {} ]", untraced("calm"), untraced("later"));
    let watch = format!(
        "{first}; cp first calm
        for look in $(seq 100); do
            [ $look = 1 ] || {calm}; usleep 5000; {later}; {is_calm} && break
        done; true"
    );
    guest.put("watch", watch.as_bytes());
    for _ in 0..8 {
        let script = "RECORD -p $(pidof relay) -- sh watch";
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
        let [first, calm, later] =
            ["first", "calm", "later"].map(|name| saved_counters(&mut guest, name));
        guest.user("rm later").ok();
        let gaps = kinds(&recorded.report, "gaps");
        if !gaps.contains(&"unattached") {
            assert_eq!(later.untraced(), calm.untraced(), "{gaps:?}");
            assert!(later.traced() > calm.traced(), "{gaps:?}");
            assert!(
                later.untraced() == first.untraced() || gaps.contains(&"untraced"),
                "a silent loss: {gaps:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_setuid_program_leaves_a_gap_that_names_it() {
    let mut guest = COUNTED.guest("");
    guest
        .root("cp /bin/spin privileged; chmod u+s privileged")
        .ok();
    let words = ["\"privileged\"", "setuid"];
    let script = "RECORD --strict -- sh -c 'spin 2; ./privileged 5; spin 2'";
    let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 123);
    output.says(&words);
    assert_eq!(kinds(&recorded.report, "gaps"), ["detached"]);
    recorded.assert_accounted();

    let output = guest.user("aux-linux record --strict -- ./privileged 2");
    let said = output.exits(123).says(&words).stderr;
    assert!(!said.contains("firmware"), "{said}");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_cpu_that_goes_offline_during_start_up_is_traced_when_it_returns() {
    let mut guest = TWO_CPUS.guest("");
    let online = "/sys/devices/system/cpu/cpu1/online";
    let script =
        format!("ambush 'echo 0 >{online}' RECORD -a -- sh -c 'echo 1 >{online}; epilogue 200'");
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
    assert!(recorded.after.cpus[1].traced > 0, "{:?}", recorded.after);
    assert_eq!(kinds(&recorded.report, "gaps"), ["cpu_offline"]);
    recorded.assert_accounted();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_data_ring_that_overflows_at_the_end_is_not_taken_for_a_full_aux_ring() {
    // The room that is left at the first drop decides whether a LOST record still fits.
    for renames in 0..5 {
        let mut guest = COUNTED.guest("");
        let script = format!(
            "RECORD -m 1,1M -- sh -c 'kill -STOP $PPID; {} churn 200; touch go' & {}; usleep 5000; kill -CONT $!; wait $!",
            "printf x >/proc/self/comm;".repeat(renames),
            until("test -e go")
        );
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, 0);
        assert_eq!(
            kinds(&ask(&mut guest, "inspect perf.data"), "gaps"),
            ["lost_records"]
        );
        let said = guest.root("aux-linux inspect perf.data").ok().stdout;
        assert!(
            said.contains("data ring") && !said.contains("AUX ring"),
            "{said}"
        );
        recorded.assert_accounted();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recording_that_was_killed_is_never_whole_even_after_repair() {
    let mut guest = COUNTED.guest("");
    let command = "sh -c 'functions 2; usleep 450000; kill -KILL $PPID'";
    for output in ["-o - >cut", "-o cut"] {
        guest
            .user(&format!(
                "rm -f cut*; aux-linux record {output} -- {command}"
            ))
            .exits(137);
        guest.user("aux-linux repair cut -o cut.repaired").ok();
        for file in ["cut", "cut.repaired"] {
            guest
                .user(&format!("aux-linux inspect --strict {file}"))
                .exits(123);
        }
        guest
            .recording("cut.repaired")
            .killed()
            .assert_shows(&["alpha", "delta"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn extract_lists_a_break_at_a_truncation_and_at_a_snapshots_pause() {
    let mut guest = COUNTED.bare_guest();
    for (module, flags, meanwhile, kind) in [
        ("burst_at=5000", "-m,32K", ":", "truncated"),
        ("", "-Se", "kill -USR2 $PPID", "pause"),
    ] {
        guest.load(module);
        let script = format!("RECORD {flags} -- sh -c 'spin 12 & usleep 5000; {meanwhile}; wait'");
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
        let manifest = ask(&mut guest, &format!("extract perf.data -o {kind}"));
        assert_eq!(
            manifest["streams"][0]["breaks"].as_array().unwrap().len(),
            1,
            "{manifest}"
        );
        assert_eq!(kinds(&ask(&mut guest, "inspect perf.data"), "gaps"), [kind]);
        recorded.assert_true([false; 2]);
    }
}
