//! Exit statuses, signals, refusals and the output file.

use aux_test_support::lab::User;

use crate::cases::loss::flood;
use crate::cases::{Recorded, until};
use crate::{COUNTED, NEW_TWO_CPUS, TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_exit_status_is_the_commands() {
    let mut guest = COUNTED.guest("");
    guest
        .user("echo text >plain; echo '#!/absent' >script; chmod +x script")
        .ok();
    for (command, status) in [
        ("sh -c 'spin 1; exit 7'", 7),
        ("crash 1", 128 + 11),
        ("./plain", 126),
        ("absent", 127),
        ("./script", 127),
    ] {
        guest
            .user(&format!("aux-linux record -- {command}"))
            .exits(status);
    }
    guest.recording("perf.data").assert_shows(&["doomed"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_file_is_private_and_an_earlier_one_is_kept() {
    let mut guest = COUNTED.guest("");
    let quiet = guest
        .user("echo earlier >perf.data; echo earliest >perf.data.old; aux-linux record -q spin 1");
    assert_eq!(quiet.ok().stderr, "");
    let listed = guest
        .user("stat -c %a perf.data; cat perf.data.old*")
        .stdout;
    assert_eq!(listed, "600\nearlier\n");

    let recording = guest.recording("perf.data");
    assert!(recording.perf("buildid-list").contains("/bin/spin"));
    // TIME_CONV, MMAP2 and COMM.
    assert!(
        [79, 10, 3]
            .iter()
            .all(|kind| recording.record_counts.contains_key(kind))
    );
    assert!(
        recording
            .perf("report --header-only")
            .contains("AUX area data")
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn mistakes_are_refused_before_the_command_starts() {
    let mut guest = COUNTED.guest("");
    guest
        .user("echo earlier >perf.data; echo earliest >perf.data.old")
        .ok();
    for (flags, status, words) in [
        ("-e intel_pt/cycles/u", 2, &["cycles", "noretcomp"][..]),
        (
            "-e intel_pt/psb_period=9/u",
            2,
            &["psb_period=9", "choices"],
        ),
        ("-e intel_pt/mtc_period=99/u", 2, &["mtc_period", "15"]),
        ("-e cs_etm//u", 2, &["cs_etm", "intel_pt"]),
        ("-m,4Q", 2, &["4Q"]),
        ("-m,64M", 125, &["ulimit -l"]),
        (
            "-o absent/perf.data",
            2,
            &["absent/perf.data", "No such file"],
        ),
        ("-o /case", 2, &["/case", "directory"]),
        ("--report absent/report.json", 2, &["absent/report.json"]),
        ("--report perf.data", 2, &["perf.data", "--report"]),
        ("--report report.json --staging 1K", 2, &["256 KiB"]),
        ("--max-size 100", 2, &["--max-size", "at least"]),
        ("-r 5", 125, &["ulimit -r 5"]),
        ("--lossless -a", 2, &["--lossless"]),
    ] {
        let command = format!("aux-linux record {flags} -- touch started");
        guest.user(&command).exits(status).says(words);
        let left = guest.user("ls; cat perf.data*").stdout;
        assert_eq!(
            left, "bin\nperf.data\nperf.data.old\nearlier\nearliest\n",
            "{flags}"
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn optional_sysfs_files_may_be_absent() {
    let mut guest = COUNTED.guest("");
    let script = "pmu=$(realpath /sys/bus/event_source/devices/intel_pt); mkdir older; \
        cp -r $pmu/type $pmu/format $pmu/nr_addr_filters older; \
        unshare -m sh -c \"mount --bind older $pmu && test ! -e $pmu/caps && RECORD functions 1\"";
    let recorded = Recorded::by(&mut guest, User::Root, script);
    recorded.file.assert_shows(&["alpha", "delta"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_signal_under_constant_trace_leaves_a_valid_file() {
    for machine in [COUNTED, TWO_CPUS, NEW_TWO_CPUS] {
        let mut guest = machine.guest("");
        for (signal, status) in [("INT", 130), ("TERM", 143)] {
            guest.load(flood(&guest));
            // From inside, since a shell's background job would ignore SIGINT.
            let command = format!("sh -c '(spin 10; kill -{signal} $PPID) & exec spin'");
            let ended = until("! pidof spin");
            let script = format!("RECORD -m,32K -- {command}; status=$?; {ended}; exit $status");
            let (recorded, _) = Recorded::unjudged(&mut guest, User::Unprivileged, &script, status);
            recorded.assert_true([false, true]);
            recorded.file.serials().assert_intact();
            assert_eq!(recorded.file.trace_bytes(), guest.counters().written);
            assert!(
                recorded
                    .file
                    .perf("report --header-only")
                    .contains("AUX area data")
            );
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_stream_holds_trace_and_nothing_else() {
    let mut guest = COUNTED.guest("");
    let script = "aux-linux record -o - -- sh -c 'echo chatter; functions 2' | cat >stream; \
                  cat stream | perf script -i - --itrace=be -F ip,sym";
    let output = guest.user(script).ok().says(&["chatter"]);
    assert!(output.stdout.contains("delta") && !output.stdout.contains("error"));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_terminal_gets_a_live_line() {
    let mut guest = COUNTED.guest("");
    let shown = guest
        .user("terminal '' aux-linux record sh -c 'spin 5; sleep 1'")
        .ok()
        .stdout;
    assert!(
        shown.contains("/s, staging 0%, 0 losses ]\r\x1b[K"),
        "{shown:?}"
    );
}
