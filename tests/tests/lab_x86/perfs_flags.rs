//! perf's flags with perf's meaning, and perf's tools on our files.

use std::collections::BTreeSet;

use aux_test_support::lab::{Guest, Perf, Recording, User};

use crate::cases::modes::CONTROL;
use crate::cases::{CGROUP, Recorded, parity, recipes, until};
use crate::{COUNTED, NEW_COUNTED, NEW_TWO_CPUS, TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_header_describes_the_machine_as_perfs_does() {
    let mut guest = TWO_CPUS.guest("");
    let line = "-e '{intel_pt//u,cpu-clock:u}' -e '{cs,faults}'";
    let both = parity::record_with_both(&mut guest, User::Root, line);
    for perf in Perf::ALL {
        let [ours, perfs] = both.each_ref().map(|file| {
            let header = file.run_perf(perf, "report --header-only -I").ok().stdout;
            let own = [
                "captured",
                "data ",
                "feat offset",
                "perf version",
                "cmdline",
                "event :",
                "time of",
                "sample dur",
                "missing",
                "bpf_prog_info empty",
                "btf info empty",
            ];
            let lines = header
                .lines()
                .filter(|line| !own.iter().any(|it| line.starts_with(&format!("# {it}"))));
            // Lists come in the order in which a folder was read.
            let sorted = |line: &str| {
                let line = line.split("free =").next().unwrap();
                BTreeSet::from_iter(line.split([':', ',']).map(|item| item.trim().to_owned()))
            };
            BTreeSet::from_iter(lines.map(sorted))
        });
        let lacking = Vec::from_iter(perfs.difference(&ours));
        assert!(
            lacking.is_empty() && perfs.len() > 20,
            "{lacking:#?}\n{ours:#?}"
        );
    }
}

/// How many lines of `perf script ARGUMENTS` have `text`, by both perfs.
#[track_caller]
pub fn lines_with(file: &Recording, arguments: &str, text: &str) -> usize {
    let [old, new] = Perf::ALL.map(|perf| {
        let script = file
            .run_perf(perf, &format!("script --no-itrace {arguments}"))
            .ok();
        assert!(!script.stderr.contains("out of order"), "{}", script.stderr);
        script
            .stdout
            .lines()
            .filter(|line| line.contains(text))
            .count()
    });
    assert_eq!(old, new, "{arguments}");
    old
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn each_flag_brings_its_records() {
    let mut guest = NEW_COUNTED.guest("");
    let started = until("grep -q /bin/spin /proc/$!/maps");
    let script =
        format!("spin & {started}; RECORD -d --namespaces -p $! -- usleep 20000 && kill $!");
    let file = Recorded::by(&mut guest, User::Root, &script).file;
    assert_eq!(lines_with(&file, "--show-mmap-events", "rw-p [stack]"), 1);
    assert_eq!(
        lines_with(&file, "--show-namespace-events", "nr_namespaces: 7"),
        1
    );

    guest.load("");
    let script = "RECORD -s -e intel_pt//u,faults:u -- threads 3 2";
    let recorded = Recorded::by(&mut guest, User::Unprivileged, script);
    let file = &recorded.assert_lossless().file;
    let counts = file.perf("report -T --stdio --no-itrace");
    let table = counts.split_once("PID").unwrap().1.lines().skip(1);
    assert_eq!(table.filter(|row| !row.is_empty()).count(), 4, "{counts}");

    for (flags, has_switches) in [
        ("--no-switch-events", false),
        ("--per-thread --switch-events", true),
    ] {
        let script = format!("RECORD {flags} -- functions 2");
        let file = Recorded::by(&mut guest, User::Unprivileged, &script).file;
        assert_eq!(file.record_counts.contains_key(&14), has_switches);
        file.assert_shows(&["alpha", "delta"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_lines_of_magic_trace_give_timed_snapshots() {
    for flags in [
        "--event=intel_pt/cyc=1,cyc_thresh=1,mtc_period=0/u --snapshot=e",
        "--event=intel_pt//u,cpu-clock/period=100000/u --switch-output=signal --snapshot",
    ] {
        let mut guest = COUNTED.guest("");
        let script = [
            CONTROL,
            &format!(
                "spin & pid=$!; {}",
                until("grep -q /bin/spin /proc/$pid/maps")
            ),
            &format!(
                "aux-linux record --timestamp {flags} --per-thread -t $pid --control=fd:8,9 &"
            ),
            "tell ping && usleep 20000 && tell snapshot && tell stop && wait $! && kill $pid",
            "test -e perf.data || mv perf.data.2* perf.data",
        ];
        guest.user(&script.join("\n")).ok();
        let file = guest.recording("perf.data");
        file.assert_shows(&["spinning"]);
        for perf in Perf::ALL {
            let times = file
                .run_perf(perf, "script --itrace=b --ns -F time")
                .ok()
                .stdout;
            assert!(BTreeSet::from_iter(times.lines()).len() > 100);
        }
        let samples = lines_with(&file, "-F ip,sym", "spinning");
        assert_eq!(samples > 50, flags.contains("cpu-clock"), "{samples}");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_cgroup_or_a_user_is_traced_and_no_one_else() {
    for machine in [TWO_CPUS, NEW_TWO_CPUS] {
        let mut guest = machine.guest("");
        guest.root(CGROUP).ok();
        let script = "neighbour & \
            RECORD -a -e intel_pt//u,cpu-clock:u -G a -- sh -c 'echo $$ >cg/a/cgroup.procs; exec functions 10' && kill $!";
        let recorded = Recorded::by(&mut guest, User::Root, script);
        assert_eq!(recorded.number("losses"), 0, "{}", recorded.report);
        let samples = recorded.file.assert_shows(&["alpha", "delta"]);
        assert!(samples.iter().all(|sample| sample.comm != "neighbour"));

        guest
            .user("mkfifo fifo; (setsid sh -c 'read x <fifo; exec functions 10' &) >/dev/null 2>&1")
            .ok();
        let script = "neighbour & RECORD -u user -- sh -c 'echo >fifo; exec sleep 999' && kill $!";
        let samples = Recorded::by(&mut guest, User::Root, script)
            .file
            .assert_shows(&["alpha", "delta"]);
        assert!(samples.iter().all(|sample| sample.comm != "neighbour"));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn compressed_records_read_as_plain_ones_do() {
    let mut guest = COUNTED.guest("");
    let [plain, packed] = ["", "-z2"].map(|flag| {
        let line = format!("aux-linux record --strict {flag} --report r -e intel_pt//u,cpu-clock:u -c 20000 -- functions 15");
        guest.user(&line).ok();
        let report: serde_json::Value = serde_json::from_slice(&guest.get("r")).unwrap();
        let [samples, file, trace] = ["samples", "file_bytes", "trace_bytes"].map(|key| report[key].as_u64().unwrap());
        let recording = guest.recording("perf.data");
        assert_eq!(lines_with(&recording, "-F event", "cpu-clock"), samples as usize);
        recording.assert_shows(&["alpha", "beta", "delta"]);
        guest.user("aux-linux inspect --strict").ok();
        (file - trace) / samples
    });
    assert!(
        packed < plain / 3,
        "a sample takes {packed} bytes, and {plain} without -z"
    );
    let piped = "aux-linux record -z -e intel_pt//u,cpu-clock:u -o - functions 5 | perf script -i - --itrace=e -F ip,sym";
    assert!(guest.user(piped).ok().stdout.contains("delta"));
}

/// The set of words that `then` prints, after a recording by us and after one by perf.
fn by_both(guest: &mut Guest, line: &str, then: &str) -> [BTreeSet<String>; 2] {
    ["aux-linux record", "perf record --no-bpf-event -N"].map(|record| {
        let printed = guest
            .root(&format!("{record} -q {line} && {then}"))
            .ok()
            .stdout;
        printed.split_whitespace().map(String::from).collect()
    })
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perf_inject_gives_from_our_files_what_it_gives_from_perfs() {
    let mut guest = NEW_COUNTED.guest("turns=1");
    for perf in Perf::ALL {
        if perf == Perf::Newest {
            guest.install_newest_perf();
        }
        let then = "perf inject --jit -i perf.data -o jit.data && \
            perf script -i jit.data --itrace=be -F ip,sym | grep -oE 'jitted|error'";
        let [ours, perfs] = by_both(&mut guest, "-e intel_pt//u -- jit 5", then);
        assert!(perfs.contains("jitted"));
        assert_eq!(Vec::from_iter(ours), ["jitted"]);

        let then = "perf inject -i perf.data -o lbr.data --itrace=i1000il64 --strip && \
            perf report -i lbr.data --stats | grep -oE 'AUXTRACE |SAMPLE' && \
            perf script -i lbr.data -F brstacksym | grep -oE 'alpha|beta|delta' && \
            perf script -i lbr.data -F brstack | awk '{ if (NF > most) most = NF } END { print most }'";
        let [ours, perfs] = by_both(&mut guest, "-e intel_pt//u -- functions 5", then);
        assert_eq!(ours, perfs);
        assert_eq!(
            Vec::from_iter(ours),
            ["64", "SAMPLE", "alpha", "beta", "delta"]
        );

        recipes::run(&mut guest, "Input for AutoFDO or BOLT", "functions 5");
        guest
            .root("grep -q '0x[0-9a-f]*/0x[0-9a-f]*/' branches.txt")
            .ok();
    }
}
