//! Loss and cost beside `perf record`, on the kernel's own drivers.

mod trial;

use std::fs;

use aux_test_support::host;
use aux_test_support::lab::{Cpus, Kernel, Machine, User};

use self::trial::{Bench, Rival, Setting, metered};
use crate::chart;
use crate::timing::table;

const THREADS: [u32; 3] = [1, 4, 16];
/// In milliseconds. At 200 MB/s that is several times what the rings and staging hold.
const WORK: u32 = 400;

const fn rival<'a>(name: &'a str, user: User, record: &'a str) -> Rival<'a> {
    Rival { name, user, record }
}

const OURS: Rival = rival("aux-linux", User::Unprivileged, "aux-linux record");
const PERF: Rival = rival("perf", User::Unprivileged, "perf record");
const RIVALS: [Rival; 6] = [
    OURS,
    PERF,
    rival("aux-linux as root", User::Root, "aux-linux record"),
    rival("perf as root, `-r 1`", User::Root, "perf record -r 1"),
    rival(
        "perf with our ring",
        User::Unprivileged,
        "perf record -m,4M",
    ),
    rival(
        "`--lossless`",
        User::Unprivileged,
        "aux-linux record --lossless",
    ),
];

fn head(first: &[&str], rivals: &[Rival]) {
    let names = rivals.iter().map(|rival| rival.name);
    table(&Vec::from_iter(first.iter().copied().chain(names)));
}

/// Prints a row's cells, and returns each rival's share.
fn row(bench: Bench, rivals: &[Rival], setting: Setting, workload: &str) -> Vec<f64> {
    let alone = bench.run(None, setting, workload).stretch;
    let cell = |rival: &Rival| {
        let trial = bench.run(Some(*rival), setting, workload);
        let slowdown = trial.stretch / alone;
        print!(" {:.1}%, {slowdown:.2} |", trial.percent_traced);
        trial.percent_traced
    };
    let shares = rivals.iter().map(cell).collect();
    println!();
    shares
}

pub fn defaults() {
    Bench::PT.assert_rate();
    head(&["Case", "Threads"], &RIVALS);
    let mut panels = Vec::new();
    for setting in [
        Setting::Quiet,
        Setting::Busy,
        Setting::Stall,
        Setting::StallApart,
        Setting::Login,
        Setting::Terminal,
        Setting::NoGroups,
    ] {
        let mut lines = RIVALS.map(|rival| (rival.name.replace('`', ""), Vec::new()));
        for threads in THREADS {
            print!("| {} | {threads} |", setting.name());
            let workload = format!("toil {threads} {WORK}");
            let shares = row(Bench::PT, &RIVALS, setting, &workload);
            for ((_, points), share) in lines.iter_mut().zip(shares) {
                points.push((threads, share));
            }
        }
        panels.push((setting.name(), lines[..4].to_vec()));
    }
    print!("| build | 4 |");
    let build = format!("sh -c 'seq {} | xargs -P4 -I. toil 1 4'", WORK / 4);
    row(Bench::PT, &RIVALS, Setting::Quiet, &build);
    fs::write(host::root().join("docs/kept.svg"), chart::kept(&panels)).unwrap();
}

pub fn small_rings() {
    Bench::PT.assert_rate();
    let rivals = [OURS, PERF, RIVALS[5]];
    head(&["AUX ring", "Case", "Threads"], &rivals);
    for ring in [32, 128] {
        let lines = rivals.map(|rival| format!("{} -m,{ring}K", rival.record));
        let rivals = [0, 1, 2].map(|at| rival(rivals[at].name, User::Unprivileged, &lines[at]));
        let crowds = THREADS.map(|threads| (Setting::Quiet, threads));
        for (setting, threads) in crowds.into_iter().chain([(Setting::Busy, 1)]) {
            print!("| {ring} KiB | {} | {threads} |", setting.name());
            let workload = format!("toil {threads} {}", WORK / 8);
            row(Bench::PT, &rivals, setting, &workload);
        }
    }
}

pub fn without_ptrace() {
    Bench::PT.assert_rate();
    let rings = ["4M", "512K", "128K"];
    let lines = rings.map(|ring| format!("aux-linux record --lossless --no-ptrace -m,{ring}"));
    let rivals = [0, 1, 2].map(|at| rival(rings[at], User::Unprivileged, &lines[at]));
    head(&["Case", "Threads"], &rivals);
    for setting in [Setting::Quiet, Setting::Busy, Setting::NoGroups] {
        for threads in THREADS {
            print!("| {} | {threads} |", setting.name());
            let workload = format!("toil {threads} {}", WORK / 2);
            row(Bench::PT, &rivals, setting, &workload);
        }
    }
}

pub fn other_machines() {
    let rivals = [OURS, PERF, RIVALS[5]];
    head(&["Machine", "MB/s", "Threads"], &rivals);
    for (name, kernel, cpus, megabytes_a_second) in [
        ("PT, Linux 6.12", Kernel::X86_6_12, Cpus::Counted, 200),
        ("TRBE", Kernel::ArmNewest, Cpus::Counted, 200),
        ("PT, two CPUs", Kernel::X86Newest, Cpus::Two, 20),
    ] {
        let bench = Bench {
            machine: Machine(kernel, cpus),
            megabytes_a_second,
        };
        let rate = bench.measured_rate();
        for threads in THREADS {
            print!("| {name} | {rate:.0} | {threads} |");
            let workload = format!("toil {threads} {WORK}");
            row(bench, &rivals, Setting::Quiet, &workload);
        }
    }
}

/// Tries rates upwards, each a half or a third more than the last, until one loses trace.
pub fn highest_rates() {
    let rates = [8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768];
    let [ours, perfs] = [OURS, PERF].map(|rival| {
        let keeps_all = |&megabytes_a_second: &u32| {
            let bench = Bench {
                megabytes_a_second,
                ..Bench::PT
            };
            bench.assert_rate();
            let trial = bench.run(Some(rival), Setting::Quiet, &format!("toil 4 {WORK}"));
            trial.percent_traced == 100.0
        };
        rates.into_iter().take_while(keeps_all).last().unwrap_or(0)
    });
    table(&["Highest rate with no loss", "aux-linux", "perf", "Ratio"]);
    let ratio = f64::from(ours) / f64::from(perfs);
    println!("| MB/s, with 4 threads | {ours} | {perfs} | {ratio:.1} |");
}

pub fn costs() {
    const LEAN: &str = "-N -B --no-bpf-event";
    const SMALL_RING: &str = "-N -B --no-bpf-event -m ,128K";
    table(&["Cost", "Flags of perf", "aux-linux", "perf", "Ratio"]);
    let start_up = (
        "millions of instructions to record an empty program",
        "cpu_us",
    );
    let same_flags = (
        "the same with no systemd, when we get those flags too",
        "cpu_us",
    );
    let in_login = ("the same, in a login under systemd", "cpu_us");
    let memory = (
        "peak memory in thousands of KiB, with 4 threads",
        "peak_kib",
    );
    let work = format!("toil 4 {WORK}");
    for ((cost, key), command, [our_flags, perfs_flags]) in [
        (start_up, "true", ["", ""]),
        (start_up, "true", ["", LEAN]),
        (in_login, "true", ["", LEAN]),
        (same_flags, "true", [SMALL_RING; 2]),
        (memory, &work, ["", LEAN]),
    ] {
        let rivals = [(OURS.record, our_flags), ("perf record", perfs_flags)];
        let [ours, perfs] = rivals.map(|(record, flags)| {
            let event = Bench::PT.event();
            let script = format!("meter {record} {flags} -q -e {event} -- {command}");
            let mut guest = Bench::PT.guest();
            let output = if cost == in_login.0 {
                guest.start_systemd();
                let login = guest.login(User::Unprivileged, &script);
                guest.root(&login)
            } else {
                guest.user(&script)
            };
            metered(&output.ok().stderr, key) / 1000.0
        });
        println!(
            "| {cost} | {perfs_flags} | {ours:.1} | {perfs:.1} | 1/{:.1} |",
            perfs / ours
        );
    }
}

pub fn takes() {
    let program = host::cargo_build(&["--release", "-p", "aux-bench", "--bin", "take-costs"]);
    table(&[
        "Linux",
        "Instructions for",
        "aux-linux",
        "perf-event-open",
        "Ratio",
    ]);
    for kernel in [Kernel::X86_6_12, Kernel::X86Newest] {
        let mut guest = Machine(kernel, Cpus::Counted).guest("rate=0 tick_us=4096");
        guest.install(&program);
        for row in guest.root("take-costs").ok().stdout.lines() {
            println!("| {} {row}", kernel.name());
        }
    }
}
