//! From the kernel's ring to stock perf: on each kernel, on 1 and 2 CPUs, with and without privilege.

use aux_test_support::host;
use aux_test_support::lab::{Cpus, Guest, Machine, User};

use crate::cases::loss::flood;
use crate::cases::parity::{attr_differences, record_with_both};
use crate::cases::{Recorded, replay_script};

/// Each machine has one user; a full run has both.
fn everywhere(parameters: &str, case: impl Fn(&mut Guest, User)) {
    let full = crate::extent(false, true);
    let usual = [
        User::Unprivileged,
        User::Root,
        User::Root,
        User::Unprivileged,
    ];
    for (machine, usual) in Machine::X86.into_iter().zip(usual) {
        for user in User::ALL.into_iter().filter(|user| full || *user == usual) {
            case(&mut machine.guest(parameters), user);
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perf_decodes_the_command_and_its_child() {
    everywhere("rate=500000", |guest, user| {
        let recorded = Recorded::by(guest, user, "RECORD -e intel_pt//u -- parent 4");
        let functions = ["before_child", "alpha", "beta", "delta", "after_child"];
        let samples = recorded.file.assert_shows(&functions);
        let first = |name| samples.iter().find(|s| s.symbol == name).unwrap();
        let (parent, child) = (first("before_child"), first("alpha"));
        assert_eq!((&*parent.comm, &*child.comm), ("parent", "functions"));
        assert_ne!(parent.tid, child.tid);
        recorded.assert_lossless();

        let times = recorded.file.perf("script --itrace=b --ns -F time,ip,sym");
        let time_of = |name: &str| {
            let line = times.lines().find(|line| line.ends_with(name)).unwrap();
            line.split(':').next()?.trim().parse::<f64>().ok()
        };
        let times = functions.map(|name| time_of(name).unwrap());
        assert!(
            times[0] > 0.0 && times.is_sorted_by(|a, b| a < b),
            "{times:?}"
        );
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perf_decodes_a_per_thread_recording() {
    everywhere("rate=500000 watching=0", |guest, user| {
        let script = "RECORD -e intel_pt//u --per-thread -- parent 4";
        let recorded = Recorded::by(guest, user, script);
        let samples = recorded.file.assert_shows(&["before_child", "after_child"]);
        // The kernel lets no child inherit a per-thread ring, so the child gets a recording of its own.
        assert!(samples.iter().all(|sample| sample.comm == "parent"));
        let script = "RECORD -e intel_pt//u --per-thread -- functions 4";
        let recorded = Recorded::by(guest, user, script);
        recorded.file.assert_shows(&["alpha", "beta", "delta"]);
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn many_laps_lose_only_what_is_reported() {
    const RING: u64 = 16 << 10;
    let laps = crate::extent(200, 1000);
    everywhere("", |guest, user| {
        guest.load(match guest.machine.1 {
            Cpus::Counted => flood(guest),
            _ => "rate=14000000",
        });
        // How much a run yields depends on the host, so the file's size ends it.
        let script = format!(
            "RECORD -e intel_pt//u --per-thread -m 64,4 -- spin & \
             until [ \"$(awk '/^written/ {{ print int($2 / {RING}) }}' /sys/module/aux_lab/parameters/counters)\" -gt {laps} ]; \
             do usleep 30000; done; killall spin; wait $!; [ $? = 143 ]"
        );
        let recorded = Recorded::by(guest, user, &script);
        recorded.assert_accounted();
        assert_eq!(recorded.number("aux_bytes"), RING);
        assert_eq!(recorded.file.trace_bytes(), guest.counters().written);
        assert!(recorded.file.trace_bytes() > laps * RING);
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn trace_from_real_hardware_comes_out_byte_for_byte() {
    let (Some(raw), Some(skylake)) = (
        host::capture("intel_pt/stream.bin"),
        host::capture("intel_pt/skylake.data"),
    ) else {
        return;
    };
    let skylake =
        aux_test_support::lab::Recording::new(std::fs::read(skylake).unwrap(), "/".into());
    let mut stream = std::fs::read(raw).unwrap();
    stream.extend(skylake.chunks.iter().flat_map(|chunk| &chunk.bytes));
    assert_eq!(stream.len(), 12_288 + 149_968);
    everywhere("", |guest, user| {
        guest.put("replay", &stream);
        guest.load("replay=/case/replay rate=8000000");
        let script = replay_script("-e intel_pt//u --per-thread -m,8");
        let runs = Recorded::by(guest, user, &script).file.runs();
        assert_eq!(runs.len(), 1);
        assert!(runs[0].bytes == stream);
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn attributes_and_auxtrace_info_are_those_of_perf() {
    everywhere("", |guest, user| {
        let terms = "-e intel_pt/cyc,noretcomp,psb_period=3/u -m,128K --per-thread";
        let lines: [(&str, &[&str]); 2] = match user {
            // Our default ring is the largest that fits, and perf's is 128 KiB.
            User::Unprivileged => [
                ("-e intel_pt//u", &["0 aux_watermark 0x100000 0x8000"]),
                (terms, &[]),
            ],
            // Without -a perf 6.1 records every task's switches, and we only those of our own.
            User::Root => [
                ("-e intel_pt//u -a", &[]),
                ("-e intel_pt// -a -m 1M,1M", &[]),
            ],
        };
        // perf is slow to start in a guest, and the second lines do not depend on its CPUs.
        let count = if guest.machine.1 == Cpus::Two { 2 } else { 1 };
        for (line, differences) in lines.into_iter().take(count) {
            let both = record_with_both(guest, user, line);
            assert_eq!(both[0].auxtrace_info, both[1].auxtrace_info, "{line}");
            assert_eq!(attr_differences(&both), differences, "{line}");
        }
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn tracing_resumes_after_a_truncation() {
    everywhere("rate=500000", |guest, user| {
        let other_cpu = u8::from(guest.machine.1 == Cpus::Two);
        guest.load("rate=500000 burst_at=5000");
        let script = format!(
            "taskset -c 0 RECORD -e intel_pt//u -m,128K -- \
             taskset -c {other_cpu} functions 60"
        );
        let (recorded, output) = Recorded::unjudged(guest, user, &script, 0);
        output.says(&["1 loss", "1 truncation"]);
        recorded.assert_accounted();
        assert_eq!(recorded.report["gaps"][0]["cpu"], other_cpu);
        // The task never sleeps, so only a restart can have brought this.
        recorded.file.assert_shows_despite_gaps(&["delta"]);
    });
}
