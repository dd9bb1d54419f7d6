//! What `record` sets up, refuses and advises on the kernel's PT driver.

use aux_test_support::lab::User;

use crate::COUNTED;
use crate::cases::{Recorded, until};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_jit_is_told_to_stamp_its_dump_with_the_tsc() {
    let mut guest = COUNTED.guest("");
    for before in ["", "JITDUMP_USE_ARCH_TIMESTAMP=0"] {
        let seen = guest.user(&format!("{before} KEPT='a=b c' aux-linux record -- env"));
        let seen = seen.ok().stdout;
        let settings: Vec<_> = seen
            .lines()
            .filter(|line| line.starts_with("JITDUMP"))
            .collect();
        assert_eq!(settings, ["JITDUMP_USE_ARCH_TIMESTAMP=1"]);
        assert!(seen.contains("KEPT=a=b c\n"), "{seen}");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn with_no_tsc_conversion_per_cpu_trace_is_refused_with_a_line_that_works() {
    let mut guest = COUNTED.bare_guest();
    guest.discard_afterwards();
    guest.load("unstable_tsc=1");
    guest
        .root(&until("dmesg | grep -q 'sched_clock: Marking unstable'"))
        .ok();
    let refusal = guest.user("aux-linux record -- sh -c 'touch ran; exec functions 2'");
    let refusal = refusal.exits(125).says(&["TSC", "--per-thread"]).stderr;
    assert_eq!(guest.user("ls").stdout, "bin\n");
    guest.user(refusal.lines().last().unwrap()).ok();
    guest
        .recording("perf.data")
        .assert_shows(&["alpha", "beta", "delta"]);

    guest
        .root("aux-linux record -a -e intel_pt/tsc=0/u -- spin 1")
        .ok();
    let verdict = guest.user("aux-linux doctor").ok().stdout;
    assert!(verdict.ends_with("--per-thread -- ls\n"), "{verdict}");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_watermark_under_a_page_or_inside_a_chunk_loses_no_lap() {
    for (watermark, note) in [
        ("1K", "raising the watermark from 1 KiB to 4 KiB"),
        ("20K", "lowering the watermark from 20 KiB to 16 KiB"),
    ] {
        let script = format!("RECORD --strict -m,64K --watermark {watermark} -- spin 200");
        let (recorded, output) = Recorded::unjudged(&mut COUNTED.guest(""), User::Root, &script, 0);
        assert!(recorded.assert_lossless().file.trace_bytes() > 4 * (64 << 10));
        output.says(&[note]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn under_vmx_the_advice_is_to_unload_kvm() {
    let mut guest = COUNTED.guest("broadwell=1 vmx_on=1");
    for (command, status) in [
        ("record -- spin 1", 125),
        ("record -a -- spin 1", 125),
        ("doctor >&2", 1),
    ] {
        let output = guest.root(&format!("aux-linux {command}"));
        let said = output.exits(status).says(&["modprobe -r kvm_intel"]).stderr;
        assert!(!said.contains("firmware"), "{said}");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_filter_that_matches_nothing_is_named_though_enabling_wrote_packets() {
    let mut guest = COUNTED.guest("");
    let record = "aux-linux record -q --filter 'filter alpha @ /bin/functions' --";
    let hint = "the address filter may match nothing";
    guest
        .user(&format!("{record} spin 2"))
        .exits(125)
        .says(&[hint]);
    assert!(guest.recording("perf.data").trace_bytes() > 0);
    assert_eq!(guest.user(&format!("{record} functions 2")).ok().stderr, "");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_control_command_needs_no_newline() {
    let mut guest = COUNTED.guest("");
    let script = "mkfifo ctl ack; aux-linux record -D -1 --control fifo:ctl,ack -- spin & \
                  exec 3>ctl 4<ack; printf enable >&3; read -t 1 first <&4; sleep 0.02; \
                  printf stop >&3; read -t 1 second <&4; echo $first $second; [ $second ] && wait $!";
    assert_eq!(guest.user(script).ok().stdout, "ack ack\n");
    guest.recording("perf.data").assert_shows(&["spinning"]);
}
