//! perf's flags and tools, with SPE and CoreSight.

use aux_test_support::lab::{Perf, Recording, User};
use tempfile::TempDir;

use crate::cases::kernel::{RANDOM, assert_decodes, decoded};
use crate::cases::{Recorded, TRACEFS, recipes};
use crate::{COUNTED, ETR, NEW_TWO_CPUS, SPE, TRBE, TWO_CPUS};

/// What `perf c2c report` counts, and the kind of access and the function that `perf mem report` has first.
fn reports(file: &Recording, perf: Perf) -> ([u64; 2], Vec<String>) {
    // It has no --symfs, and needs none.
    let mut c2c = perf.command();
    let c2c = aux_test_support::host::stdout(
        c2c.args(["c2c", "report", "--stdio", "-i"])
            .arg(file.path()),
    );
    let counts = ["Total records", "Load Operations"].map(|name| {
        let line = c2c
            .lines()
            .find(|line| line.trim_start().starts_with(name))
            .unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    });
    let memory = file
        .run_perf(perf, "mem report --stdio --sort mem,sym")
        .ok()
        .stdout;
    let top = memory
        .lines()
        .find(|line| line.contains('%') && !line.starts_with('#'))
        .unwrap();
    (
        counts,
        top.split_whitespace().skip(2).map(String::from).collect(),
    )
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn perf_c2c_and_perf_mem_give_from_our_files_what_they_give_from_perfs() {
    let mut guest = COUNTED.guest("");
    let line = "-W -d --phys-data --sample-cpu -e arm_spe_0/ts_enable=1,pa_enable=1,load_filter=1,store_filter=1,min_latency=30/u";
    let [ours, perfs] = ["aux-linux record", "perf record -N --no-bpf-event"].map(|record| {
        guest.load("");
        guest.root(&format!("{record} {line} -- spin 10")).ok();
        let (file, blocks) = (guest.recording("perf.data"), guest.counters().blocks());
        Perf::ALL.map(|perf| {
            let (counts, top) = reports(&file, perf);
            assert_eq!(counts, [blocks; 2], "{record}, {perf:?}");
            top
        })
    });
    assert_eq!(ours, perfs);
    assert!(
        ours.iter().all(|top| top.last().unwrap() == "spinning"),
        "{ours:?}"
    );
    let printed = recipes::run(&mut guest, "Memory profiling with SPE", "spin 5").stdout;
    assert!(printed.contains("spinning") && printed.contains("Total records"));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn the_board_build_takes_the_published_lines() {
    let mut guest = TWO_CPUS.guest("");
    let autofdo = "-e arm_spe_0/branch_filter=1,load_filter=0,store_filter=0/ -a -c 500009 -N --no-switch-events";
    let file = Recorded::by(
        &mut guest,
        User::Root,
        &format!("RECORD {autofdo} -- spin 5"),
    )
    .file;
    assert!(!file.record_counts.contains_key(&15) && !file.chunks.is_empty());

    let file = Recorded::by(
        &mut guest,
        User::Unprivileged,
        &format!("RECORD -e {SPE} -k mono -- spin 5"),
    )
    .file;
    let header = file.perf("report --header-only");
    assert!(
        header.contains("clockid: monotonic (1)") && header.contains("reference time"),
        "{header}"
    );

    let kept = format!("taskset -c 0 RECORD -e {ETR} --no-switch-events -- spin 5");
    Recorded::unjudged(&mut guest, User::Root, &kept, 0)
        .1
        .says(&["shared sink"]);
    for (flags, status) in [("-e cpu-clock", 125), ("-g", 2)] {
        let refused = guest.root(&format!("aux-linux record {flags} true"));
        refused.exits(status).says(&["cargo feature `events`"]);
    }
    drop(guest);

    let (mut guest, cache) = (COUNTED.guest("rate=500000"), TempDir::new().unwrap());
    let record = "aux-linux record -e cs_etm/@tmc_etr0/k --kcore";
    guest
        .root(&format!(
            "{record} {RANDOM} && {record} --per-thread -o thread {RANDOM}"
        ))
        .ok();
    assert_decodes(guest.folder("perf.data").path(), cache.path(), &["chacha"]);
    // The newest perf finds nothing in such a recording, even in its own.
    assert!(decoded(Perf::Old, guest.folder("thread").path(), cache.path()).contains("chacha"));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn events_sample_beside_each_kind_of_trace_and_pause_coresight() {
    let mut guest = NEW_TWO_CPUS.guest("spe=2");
    guest.install_larger_recorder();
    for event in [TRBE, ETR, "arm_spe//u"] {
        let script = format!(
            "taskset -c 1 RECORD -e '{{{event},cpu-clock:u}}' -e cycles:uP -g -- functions 10"
        );
        let recorded = Recorded::by(&mut guest, User::Unprivileged, &script);
        let script = recorded.file.perf("script --no-itrace -G -F event,ip,sym");
        for name in ["cpu-clock", "cycles"] {
            assert!(
                script
                    .lines()
                    .any(|it| it.contains(name) && it.contains("beta")),
                "{event}: {name}"
            );
        }
    }
    guest.load("watching=0");
    let line = format!(
        "{TRACEFS}; taskset -c 1 aux-linux record -e cs_etm/aux-action=start-paused/u \
         -e syscalls:sys_enter_timerfd_create/aux-action=resume,period=2/ \
         -e syscalls:sys_enter_timerfd_settime/aux-action=pause,period=3/ -- functions 10"
    );
    guest.root(&line).ok();
    let blocks = guest.recording("perf.data").block_starts(Perf::Newest);
    let has = |name| blocks.iter().any(|block| block.symbol == name);
    assert!(has("beta") && !has("alpha"));
    let sampled = "aux-linux record --aux-sample -e '{cs_etm//,cycles}' true";
    guest.root(sampled).exits(2).says(&["take snapshots"]);
}
