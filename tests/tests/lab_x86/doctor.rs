//! `doctor`, and the same diagnosis in the errors of `record`.

use aux_test_support::lab::{Guest, User};
use serde_json::Value;

use crate::cases::until;
use crate::{COUNTED, OLD_TWO_CPUS};

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

/// Asserts that both commands fail for the reason in `words`. `prefix` goes before each.
#[track_caller]
fn assert_both_say(guest: &mut Guest, user: User, prefix: &str, words: &[&str]) {
    let record = format!("{prefix} aux-linux record -- spin 1");
    guest.run(user, &record).exits(125).says(words);
    let doctor = format!("{prefix} aux-linux doctor >&2");
    guest.run(user, &doctor).exits(1).says(words);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_healthy_machine_gets_a_line_that_works() {
    for (machine, can_hold) in [(COUNTED, true), (OLD_TWO_CPUS, false)] {
        let mut guest = machine.guest("");
        let settings = "ls; cat /proc/sys/kernel/perf_event_*";
        let before = guest.root(settings).stdout;
        let table = guest.root("aux-linux doctor").ok().stdout;
        assert_eq!(guest.root(settings).stdout, before);

        let json = guest.user("aux-linux doctor --json").ok().stdout;
        let found: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(found["version"], 1);
        assert_eq!(found["works"], true);
        assert_eq!(found["kernel_can_hold"], can_hold);
        assert_eq!(found["pmus"][0]["capabilities"]["psb_periods"], "3f");
        assert!(found["trials"][0]["trace_bytes"].as_u64() > Some(0));
        let line = table.lines().last().unwrap().trim();
        assert_eq!(found["command"], line);
        guest.load("");
        guest.user(line).ok();
        guest.recording("perf.data").serials().assert_intact();

        let largest = found["memory"]["max_aux_bytes"].as_u64().unwrap();
        for (bytes, status) in [(largest, 0), (2 * largest, 125)] {
            let command = format!("aux-linux record -m 256K,{bytes}B true");
            guest.user(&command).exits(status);
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_virtual_machine_without_a_pmu_is_named() {
    let words = ["no trace PMU", "virtual machine", "step//"];
    assert_both_say(&mut COUNTED.bare_guest(), User::Root, "", &words);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn each_refusal_names_the_least_change() {
    let mut guest = COUNTED.guest("");
    assert_both_say(&mut guest, User::Root, "confined", &["seccomp"]);
    for (flags, level) in [("", 2), ("-e intel_pt//k", 1), ("-a", 0)] {
        let command = format!("rm -f perf.data; aux-linux record {flags} -- spin 1");
        let remedy = format!("sysctl kernel.perf_event_paranoid={level}");
        guest.root(&format!("echo {} >{PARANOID}", level + 1)).ok();
        guest.user(&command).exits(125).says(&[&remedy]);
        guest.root(&format!("echo {level} >{PARANOID}")).ok();
        guest.user(&command).ok();
    }
    guest.root(&format!("echo 3 >{PARANOID}")).ok();
    let words = ["perf_event_paranoid is 3", "perf_event_paranoid=2"];
    assert_both_say(&mut guest, User::Unprivileged, "", &words);
    // It needs no event at all.
    let step = "aux-linux record -e step// -- /absent";
    guest.user(step).exits(127);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn another_tracer_is_named() {
    let mut guest = OLD_TWO_CPUS.guest("");
    let other = "aux-linux record -a -o /dev/null -- sh -c 'touch held; exec sleep 600' >&- 2>&- &";
    guest
        .root(&format!("{other} {}", until("test -e held")))
        .ok();
    assert_both_say(&mut guest, User::Root, "", &["another tracer holds"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn silence_is_never_a_success() {
    let mut guest = COUNTED.guest("rate=0");
    assert_both_say(&mut guest, User::Unprivileged, "", &["no trace arrived"]);
}
