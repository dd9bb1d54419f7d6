//! Attaching, whole CPUs, control, filters and the lines of perf's manual.

use aux_test_support::lab::{Perf, User};

use crate::cases::{Recorded, modes};
use crate::{COUNTED, NEW_COUNTED, NEW_TWO_CPUS, OLD_COUNTED, OLD_TWO_CPUS, TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn attaching_covers_threads_that_come_and_go() {
    for machine in [TWO_CPUS, NEW_COUNTED] {
        modes::attaching_covers_threads_that_come_and_go(&mut machine.guest(""));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_command_times_an_attachment_and_is_not_traced() {
    modes::a_command_times_an_attachment_and_is_not_traced(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn whole_cpus_are_traced() {
    for machine in [TWO_CPUS, NEW_TWO_CPUS] {
        modes::whole_cpus_are_traced(&mut machine.guest("rate=500000"));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn tracing_resumes_on_a_cpu_that_returns() {
    for machine in [TWO_CPUS, NEW_TWO_CPUS] {
        modes::tracing_resumes_on_a_cpu_that_returns(&mut machine.guest("rate=500000"));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn tracing_is_switched_on_command_or_by_the_clock() {
    modes::tracing_is_switched_on_command(&mut OLD_TWO_CPUS.guest(""));
    modes::tracing_starts_after_a_delay(&mut COUNTED.guest(""));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn kernel_trace_has_the_kernels_symbols_and_modules() {
    let mut guest = COUNTED.guest("");
    let read = "dd if=/dev/urandom of=/dev/null bs=1M count=2";
    let command = format!("aux-linux record -e intel_pt//k --bundle symbols -- {read}");
    guest.root(&command).ok();
    let recording = guest.bundled_recording("perf.data", "symbols");
    recording.assert_shows_in(Perf::Old, &["chacha_permute"]);
    // perf 7.3 takes the host's symbols over those in any cache, unless it is told the file.
    let folder = tempfile::tempdir().unwrap();
    let symbols = folder.path().join("kallsyms");
    guest.root("cp symbols/?kernel.kallsyms?/*/kallsyms .").ok();
    std::fs::write(&symbols, guest.get("kallsyms")).unwrap();
    let script = format!(
        "script --itrace=b -F ip,sym --kallsyms {}",
        symbols.display()
    );
    assert!(
        recording
            .run_perf(Perf::Newest, &script)
            .ok()
            .stdout
            .contains("chacha_permute")
    );
    let mappings = recording.perf("script --itrace=e --show-mmap-events");
    assert!(mappings.contains("[aux_lab]"), "{mappings}");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn filters_choose_what_is_traced() {
    for machine in [COUNTED, NEW_TWO_CPUS] {
        let mut guest = machine.guest("");
        modes::filters_choose_what_is_traced(&mut guest);
        let start = "aux-linux record --filter 'start beta @ /bin/functions' true";
        guest.user(start).exits(2).says(&["no start or stop"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_filter_on_a_whole_file_finds_the_code_of_a_running_process() {
    let mut guest = COUNTED.guest("");
    let attach = |filter| {
        let record =
            format!("aux-linux record --filter '{filter} @ /bin/spin' -p $! -- usleep 20000");
        format!("spin & usleep 20000; {record}; status=$?; kill $!; exit $status")
    };
    guest.user(&attach("filter *")).ok();
    guest.recording("perf.data").assert_shows(&["spinning"]);
    let refused = guest.user(&attach("filter 0x100 / 0x100")).exits(2);
    refused.says(&["up to offset 0x1000", "from its start"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn tracestop_ends_the_trace() {
    let script = "RECORD --filter 'tracestop beta @ /bin/functions' -- functions 4";
    // What the filter leaves out is no gap, even if a context switch starts the trace again.
    let recorded = Recorded::by(&mut COUNTED.guest("watching=0"), User::Unprivileged, script);
    let samples = recorded.file.assert_shows(&["alpha"]);
    assert!(samples.iter().all(|sample| sample.symbol != "beta"));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_filter_on_overlayfs_gets_a_warning() {
    let script = "grep -q overlay /proc/filesystems || insmod /modules/overlay.ko; \
        mkdir lower other merged; cp /bin/functions lower; \
        mount -t overlay -o lowerdir=lower:other none merged && \
        aux-linux record --filter 'filter beta @ merged/functions' merged/functions 2";
    for (machine, status) in [(OLD_COUNTED, 125), (COUNTED, 0)] {
        let output = machine.guest("").root(script);
        output.exits(status).says(&["overlayfs", "older kernels"]);
    }
}

/// Each form of `perf record` in perf-intel-pt(1), with our workload in place of its own.
#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_lines_of_perfs_manual_work_or_are_refused_by_name() {
    let lines = [
        ("-e intel_pt//u", ""),
        ("-vv -e intel_pt//u", ""),
        ("-v -e intel_pt//u -Se", ""),
        ("-e intel_pt// --", ""),
        ("-m,64M -a -e intel_pt/cyc/", ""),
        ("-e intel_pt/tsc=0,mtc=0,cyc=1/u --per-thread", ""),
        ("-e intel_pt//u --filter 'filter * @/bin/spin' --", ""),
        // The manual shows perf refusing these three, on a CPU like the lab's.
        ("-e intel_pt/psb_period=15/u", "psb_period=15"),
        ("-e intel_pt/mtc_period=15/u", "mtc_period=15"),
        ("-e intel_pt/cyc,cyc_thresh=15/u", "cyc_thresh=15"),
        // The lab's CPU is too old for these two.
        ("-e intel_pt/event/u", "caps/event_trace is 0"),
        ("-e intel_pt/notnt/u", "caps/tnt_disable is 0"),
        ("--aux-sample -e intel_pt//u", "needs a group"),
        ("--switch-events -a -e dummy", ""),
        // libipt's manual has this one.
        ("-e intel_pt//u -T --switch-events", ""),
    ];
    modes::lines_work_or_are_refused(&mut COUNTED.guest(""), &lines);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn both_perfs_decode_each_modes_file_with_no_warning() {
    for (machine, module) in [(COUNTED, "broadwell=1"), (NEW_TWO_CPUS, "")] {
        modes::each_modes_file_decodes(&mut machine.guest(module), "intel_pt//u");
    }
}
