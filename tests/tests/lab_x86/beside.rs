//! Events that sample beside the trace, and what groups allow.

use aux_test_support::host;
use aux_test_support::lab::{Guest, Perf, User};

use crate::cases::loss::{flood, to_slow_storage};
use crate::cases::modes::CONTROL;
use crate::cases::{Recorded, TRACEFS, until};
use crate::perfs_flags::lines_with;
use crate::{COUNTED, NEW_COUNTED, OLD_COUNTED, TWO_CPUS};

/// `churn` maps one byte at a time, and nothing else does.
const CHURN: &str = "-e intel_pt//u -e syscalls:sys_enter_mmap --filter 'len == 1'";

/// A sample has no more stack than the task has.
const DEEP_STACK: &str = "export PADDING=\"$(seq 9999)\"";

fn with_tracepoints(mut guest: Guest) -> Guest {
    guest.root(TRACEFS).ok();
    guest
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn samples_of_each_kind_are_in_the_file_with_the_trace() {
    for machine in [OLD_COUNTED, NEW_COUNTED] {
        let mut guest = with_tracepoints(machine.guest(""));
        let symbols =
            host::stdout(std::process::Command::new("nm").arg(machine.0.root().join("bin/churn")));
        let offset = symbols
            .lines()
            .find_map(|line| line.strip_suffix(" T after_churn"))
            .unwrap();
        // Guests place a program at the same address each time.
        let address = 0x5555_5555_4000 + u64::from_str_radix(offset, 16).unwrap();
        let script = format!(
            "RECORD {CHURN} -e cpu-clock/freq=2000/u,mem:{address:#x}:x/name=hit/ -- churn 77"
        );
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 1);
        let file = &recorded.assert_lossless().file;
        file.assert_shows(&["after_churn"]);
        assert_eq!(
            lines_with(file, "-F trace:event,trace", "len: 0x00000001"),
            77
        );
        assert_eq!(lines_with(file, "-F event", "hit:"), 1);
        assert!(lines_with(file, "-G -F event,ip,sym", "after_churn") >= 19);
        assert_eq!(recorded.number("samples"), file.record_counts[&9] as u64);
        // The last sample is in `after_churn`, and the trace goes on from there.
        assert!(
            file.show(Perf::Newest, "")
                .contains("innermost first:\n  _exit ")
        );

        guest
            .root("aux-linux record -e cpu-clock:u --call-graph dwarf -- spin 3")
            .ok();
        let stacks = guest
            .recording("perf.data")
            .run_perf(Perf::Newest, "script --no-itrace -F ip,sym")
            .ok()
            .stdout;
        assert!(
            stacks
                .split("\n\n")
                .any(|stack| stack.contains("spinning") && stack.contains("main"))
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_flood_of_samples_costs_no_trace_and_each_lost_one_is_counted() {
    let mut guest = with_tracepoints(NEW_COUNTED.guest(""));
    // Each sample has 16 KiB of stack, and storage takes 1.3 MB/s.
    let flags = format!("{CHURN} --call-graph dwarf,16384 --staging 1M");
    let script = to_slow_storage(&flags, "sh -c 'churn 200; spin 40'", 64, 50);
    let script = format!("{DEEP_STACK}; {script}");
    let (recorded, output) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
    output.says(&["sample overflow", "fewer samples"]);
    recorded.assert_accounted();
    assert_eq!(recorded.number("losses"), recorded.count("lost_samples"));
    assert_eq!(recorded.after.untraced(), 0);
    let gaps = recorded.report["gaps"].as_array().unwrap().iter();
    let lost: u64 = gaps.map(|gap| gap["amount"].as_u64().unwrap()).sum();
    assert!(lost > 0);
    assert_eq!(recorded.number("samples") + lost, 200);

    // With no privilege, and as much trace as the guest can make.
    guest.load(flood(&guest));
    let script = &format!(
        "{DEEP_STACK}; RECORD -e intel_pt//u,cpu-clock:u -c 50000 --call-graph dwarf,32768 -- spin 40"
    );
    let recorded = Recorded::by(&mut guest, User::Unprivileged, script);
    recorded.assert_accounted();
    assert_eq!(
        recorded.number("losses"),
        recorded.count("lost_samples"),
        "{}",
        recorded.report
    );
    assert_eq!(recorded.after.untraced(), 0);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn an_event_that_is_throttled_stops_the_trace_only_from_its_group_and_that_is_a_gap() {
    let mut guest = NEW_COUNTED.guest("");
    guest.discard_afterwards();
    guest
        .root("echo 1000 >/proc/sys/kernel/perf_event_max_sample_rate")
        .ok();
    let script = "RECORD -e intel_pt//u,cpu-clock:u -c 100000 spin 20";
    let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
    output.says(&["held samples back"]);
    recorded.assert_lossless();

    let script = "RECORD -e '{intel_pt//u,cpu-clock:u}' -c 100000 spin 20";
    let (recorded, output) = Recorded::unjudged(&mut guest, User::Unprivileged, script, 0);
    output.says(&["a longer period"]);
    assert!(recorded.after.untraced() > 0);
    recorded.assert_true([false, true]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn samples_follow_the_switching_of_the_trace_into_each_file() {
    let mut guest = with_tracepoints(COUNTED.guest("watching=0"));
    let work = "churn 1; tell enable; churn 20; kill -USR2 $PPID; usleep 300000; churn 300; tell disable; churn 4000; true";
    guest.root(&format!("{CONTROL}; aux-linux record {CHURN} -D -1 --control fd:8,9 --switch-output -- sh -c '{work}'")).ok();
    let files = guest.root("ls perf.data.*").ok().stdout;
    let counts = files
        .lines()
        .map(|name| lines_with(&guest.recording(name), "-F trace:comm,trace", "churn"));
    assert_eq!(Vec::from_iter(counts), [20, 300]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_cpu_that_returns_samples_again() {
    let mut guest = with_tracepoints(TWO_CPUS.guest("watching=0"));
    let online = "/sys/devices/system/cpu/cpu1/online";
    let is_sampled = until(
        "taskset -c 1 churn 1; usleep 300000; aux-linux repair -o now >/dev/null 2>&1; \
                            perf script -i now --no-itrace 2>/dev/null | grep -q sys_enter_mmap",
    );
    let work =
        format!("echo 0 >{online}; echo 1 >{online}; {is_sampled}; taskset -c 1 churn 900; true");
    guest.put("work", work.as_bytes());
    guest
        .root(&format!("aux-linux record -a {CHURN} -- sh work"))
        .ok();
    assert!(lines_with(&guest.recording("perf.data"), "-F trace:cpu,trace", "[001]") > 900);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_killed_recording_keeps_its_tracepoints_formats() {
    let mut guest = with_tracepoints(COUNTED.guest(""));
    for flag in ["", "-z"] {
        let work = "churn 40; sleep 1; kill -KILL $PPID";
        guest
            .root(&format!(
                "aux-linux record {flag} {CHURN} -- sh -c '{work}'; aux-linux repair -o fixed"
            ))
            .ok();
        assert_eq!(
            lines_with(
                &guest.recording("fixed"),
                "-F trace:trace",
                "len: 0x00000001"
            ),
            40
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn samples_hold_the_trace_before_them() {
    for (machine, flags) in [(OLD_COUNTED, ""), (NEW_COUNTED, "--per-thread -z")] {
        let mut guest = machine.guest("");
        let line = format!(
            "aux-linux record --strict {flags} --aux-sample=8K -e '{{intel_pt//,cycles}}:u' -c 1000000 functions 10"
        );
        guest.user(&line).ok().says(&[
            "cpu-clock samples in place of cycles",
            "samples, with intel_pt",
        ]);
        let file = guest.recording("perf.data");
        assert!(file.chunks.is_empty());
        for perf in Perf::ALL {
            let blocks = file.block_starts(perf);
            assert!(
                ["alpha", "beta", "delta"]
                    .iter()
                    .all(|it| blocks.iter().any(|block| block.symbol == *it))
            );
        }
        let inspected = guest.user("aux-linux inspect --strict").ok().stdout;
        assert!(inspected.contains("each sample has the moment before it"));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn events_pause_and_resume_the_trace_where_the_kernel_can() {
    // Each of the three functions makes a timer as it begins, and then sets it.
    let line = "aux-linux record -e intel_pt/aux-action=start-paused/u \
        -e syscalls:sys_enter_timerfd_create/aux-action=resume,period=2/ \
        -e syscalls:sys_enter_timerfd_settime/aux-action=pause,period=3/ -- functions 4";
    let mut guest = with_tracepoints(NEW_COUNTED.guest("watching=0"));
    guest.root(line).ok().says(&["no ring loss"]);
    let blocks = guest.recording("perf.data").block_starts(Perf::Newest);
    let count = |name| blocks.iter().filter(|block| block.symbol == name).count();
    assert!(
        count("alpha") == 0 && count("beta") > 50 && count("delta") < 3,
        "{blocks:?}"
    );
    let inspected = guest.root("aux-linux inspect").ok().stdout;
    assert!(inspected.contains("between the pauses"), "{inspected}");
    drop(guest);

    let mut guest = with_tracepoints(OLD_COUNTED.guest(""));
    guest.root(line).exits(125).says(&["Linux 6.13"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn what_cannot_work_is_refused_with_what_can() {
    let mut guest = with_tracepoints(COUNTED.guest(""));
    for (flags, status, words) in [
        (
            "-e intel_pt//u -e br_misp_retired.all_branches:u",
            2,
            "cpu/event=0x",
        ),
        (
            "-e intel_pt//u -e branch-misses:u",
            125,
            "no hardware counters",
        ),
        (
            "-c 10000 -e '{intel_pt/branch=0/,cycles/aux-output/ppp}'",
            125,
            "PEBS via PT",
        ),
        ("-e '{cycles,intel_pt//}'", 2, "must come first"),
        ("-e intel_pt//u -e intel_pt//k", 2, "only one trace event"),
        ("-e sched:absent", 2, "no such tracepoint"),
        (
            "-e sched:sched_switch --filter 'absent == 1'",
            2,
            "lists its fields",
        ),
        ("-e mem:0x1001/8:w", 125, "aligned"),
        ("-e cpu-clock -b", 125, "only hardware events"),
        (
            "-e cpu-clock -F 9999999 --strict-freq",
            2,
            "perf_event_max_sample_rate",
        ),
        ("-k mono", 2, "perf's own clock"),
        ("-G a", 2, "-a or -C"),
        (
            "-S --aux-sample -e '{intel_pt//,cs}'",
            2,
            "before each sample",
        ),
        ("--kcore -o -", 2, "--bundle"),
        ("-z30", 2, "1 to 22"),
    ] {
        guest
            .root(&format!("aux-linux record {flags} -- touch started"))
            .exits(status)
            .says(&[words]);
    }
    for (flags, words) in [
        ("--kcore", "needs root"),
        ("--namespaces", "CAP_PERFMON"),
        ("-e sched:sched_switch", "run as root"),
    ] {
        guest
            .user(&format!("aux-linux record {flags} -- touch started"))
            .exits(125)
            .says(&[words]);
    }
    assert_eq!(guest.root("ls -A").stdout, "bin\n");
}
