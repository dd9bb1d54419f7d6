//! Loss and cost beside `perf record`, on a real kernel whose one CPU runs an instruction a nanosecond.

use std::fs;

use aux_test_support::host;
use aux_test_support::lab::{Cpus, Guest, Kernel, Machine, User};

use crate::chart;
use crate::timing::table;

const MODULE: &str = "rate=200000000";
const PERF: &str = "perf record -N -B --no-bpf-event";
/// The last is the largest that the guest's limits allow without privilege.
const RINGS_KIB: [u32; 4] = [32, 128, 1024, 8192];
const REPEATS: usize = 20;

/// The name, the shell line with `RECORD` in it, and the output.
const CASES: [(&str, &str); 3] = [
    ("quiet", "RECORD -o perf.data -- spin 40"),
    // The neighbours start with the workload, so that a slow start-up is not made slower still.
    (
        "busy",
        "mkfifo go; for i in 1 2; do (: <go; exec neighbour) & done; \
         RECORD -o perf.data -- sh -c ': >go; exec spin 40' && killall neighbour",
    ),
    ("stall", "RECORD -o - -- spin 40 | stall 1024 10 >/dev/null"),
];

const RIVALS: [(&str, User, &str); 5] = [
    ("aux-linux", User::Unprivileged, "aux-linux record"),
    ("perf", User::Unprivileged, PERF),
    ("aux-linux as root", User::Root, "aux-linux record"),
    (
        "perf as root, `-r 1`",
        User::Root,
        "perf record -N -B --no-bpf-event -r 1",
    ),
    (
        "aux-linux `--lossless --staging 256K`",
        User::Unprivileged,
        "aux-linux record --lossless --staging 256K",
    ),
];

fn guest() -> Guest {
    static RECORDER: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();
    let recorder = RECORDER.get_or_init(|| host::cargo_build(&["--release", "-p", "aux-linux"]));
    let mut guest = Machine(Kernel::X86_6_12, Cpus::Counted).guest(MODULE);
    guest.install(recorder);
    guest
}

/// The share of the workload's time that was traced, and the truncations, by the module's own count.
fn kept(user: User, script: &str) -> (f64, u64) {
    let mut guest = guest();
    guest.run(user, script).ok();
    let counters = guest.counters();
    // It must also have reached the file, where there is one.
    if let Ok(size) = guest
        .root("stat -c %s perf.data")
        .stdout
        .trim()
        .parse::<u64>()
    {
        assert!(
            size >= counters.written,
            "{script}: {size} bytes of {counters:?}"
        );
    }
    (
        // Rounded down, so that 100 means all.
        (1000 * counters.traced() / (counters.traced() + counters.untraced())) as f64 / 10.0,
        counters.truncations,
    )
}

fn script(case: &str, record: &str, ring_kib: u32) -> String {
    case.replace(
        "RECORD",
        &format!("{record} -e intel_pt//u -m 256K,{ring_kib}K"),
    )
}

pub fn run() {
    let too_large = script(CASES[0].1, PERF, 2 * RINGS_KIB[RINGS_KIB.len() - 1]);
    guest()
        .user(&too_large)
        .says(&["Permission error mapping pages"]);
    table(&[&["Case", "AUX ring"][..], &RIVALS.map(|(name, ..)| name)].concat());
    let mut panels = Vec::new();
    for (case, line) in CASES {
        let mut lines = RIVALS.map(|(name, ..)| (name.replace('`', ""), Vec::new()));
        for ring in RINGS_KIB {
            print!("| {case} | {ring} KiB |");
            for ((_, user, record), (_, points)) in RIVALS.iter().zip(&mut lines) {
                let (percent, truncations) = kept(*user, &script(line, record, ring));
                print!(" {percent:.1}%, {truncations} |");
                points.push((ring, percent));
            }
            println!();
        }
        panels.push((case, lines[..4].to_vec()));
    }
    fs::write(host::root().join("docs/kept.svg"), chart::kept(&panels)).unwrap();
    repeats();
    costs();
}

/// Without privilege a small ring is at the scheduler's mercy, so one run says little.
fn repeats() {
    let clean = format!("Runs of {REPEATS} with no truncation");
    table(&["Case", "AUX ring", &clean, "Most truncations", "Least kept"]);
    for (case, line) in CASES {
        for ring in &RINGS_KIB[..2] {
            let script = script(line, RIVALS[0].2, *ring);
            let runs: [_; REPEATS] = std::array::from_fn(|_| kept(User::Unprivileged, &script));
            let clean = runs.iter().filter(|run| run.1 == 0).count();
            let most = runs.iter().map(|run| run.1).max().unwrap();
            let least = runs.iter().map(|run| run.0).fold(100.0, f64::min);
            println!("| {case} | {ring} KiB | {clean} | {most} | {least:.1}% |");
        }
    }
}

fn costs() {
    let meter = |record: &str, command: &str, key: &str| {
        let script = format!("meter {record} -q -e intel_pt//u -m 256K,128K -- {command}");
        let output = guest().user(&script).ok();
        let line = output.stderr.lines().last().unwrap();
        serde_json::from_str::<serde_json::Value>(line).unwrap()[key]
            .as_f64()
            .unwrap()
            / 1000.0
    };
    table(&["Cost", "aux-linux", "perf", "Ratio"]);
    for (cost, command, key) in [
        (
            "millions of instructions to record an empty program",
            "true",
            "cpu_us",
        ),
        (
            "peak memory in thousands of KiB, quiet",
            "spin 40",
            "peak_kib",
        ),
    ] {
        let [ours, perfs] = ["aux-linux record", PERF].map(|record| meter(record, command, key));
        println!(
            "| {cost} | {ours:.1} | {perfs:.1} | 1/{:.1} |",
            perfs / ours
        );
    }
}
