//! The lab's Arm hardware is what it claims to be, under the kernel's drivers and stock perf.

use aux_test_support::lab::{Guest, Perf, Recording};

use crate::cases::readers::PERF;
use crate::{COUNTED, ETR, NEW_TWO_CPUS, SPE, TRBE, TWO_CPUS, workload_for};

fn record(guest: &mut Guest, arguments: &str) -> Recording {
    guest.root(&format!("{PERF} {arguments}")).ok();
    guest.recording("perf.data")
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn perf_records_and_decodes_every_producer() {
    for (machine, module, event) in [
        (TWO_CPUS, "", TRBE),
        (TWO_CPUS, "sink=etr", ETR),
        (TWO_CPUS, "sink=etr scatter=1", ETR),
        (TWO_CPUS, "sink=etf rate=500000", "cs_etm/@tmc_etf0/u"),
        (TWO_CPUS, "", SPE),
        (COUNTED, "errata=3", TRBE),
        (NEW_TWO_CPUS, "", TRBE),
        (NEW_TWO_CPUS, "", ETR),
        (NEW_TWO_CPUS, "", SPE),
    ] {
        let mut guest = machine.guest(module);
        let (command, functions) = workload_for(event);
        // A sink that two CPUs share can lose trace.
        let recording = record(&mut guest, &format!("-e {event} -- taskset 1 {command}"));
        recording.assert_shows_in(Perf::Old, functions);
        assert_eq!(recording.serials().assert_intact().pauses, 0);
        let counters = guest.counters();
        assert_eq!(recording.serials().blocks.len() as u64, counters.blocks());
        assert_eq!((counters.untraced(), counters.errors), (0, 0));
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn trbe_collides_at_each_limit_and_spe_pads_up_to_it() {
    let mut guest = COUNTED.guest("rate=20000000");
    let trbe = record(&mut guest, "--per-thread -m,4 -e cs_etm//u -- spin 20");
    trbe.serials().assert_intact();
    let collided = trbe.aux_records.iter().filter(|r| r.collided());
    let ends: Vec<u64> = collided.map(|r| r.position + r.size).collect();
    assert_eq!(ends.len() as u64, guest.counters().interrupts);
    assert!(ends.len() > 4 && ends.iter().all(|end| end % 16384 == 0));

    guest.load("rate=20000000");
    let spe = record(&mut guest, "--per-thread -m,4 -e arm_spe_0//u -- spin 20");
    spe.serials().assert_intact();
    let whole = spe.aux_records.iter().filter(|r| !r.truncated());
    let odd = whole
        .clone()
        .find(|r| r.size % 39 != 0 || r.position % 16 != 0);
    assert_eq!(odd, None);
    assert!(whole.count() > 4);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn an_etr_that_wraps_keeps_its_newest_trace_behind_a_barrier() {
    let mut guest = COUNTED.guest("sink=etr rate=20000000");
    let recording = record(&mut guest, "--per-thread -m,64K -e cs_etm//u -- spin 50");
    let cut = recording.aux_records.iter().find(|r| r.truncated());
    let run = &recording.runs()[0];
    let at = (cut.expect("no truncation").position - run.position) as usize;
    assert_eq!(
        run.bytes[at..at + 16],
        *[[0xff, 0xff, 0xff, 0x7f]; 4].as_flattened()
    );
    let serials = recording.serials();
    assert!(serials.lost > 0 && serials.damage.is_empty());
    assert!(guest.counters().written > recording.trace_bytes());
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn snapshots_filters_and_cpu_wide_events_work() {
    let mut guest = TWO_CPUS.guest("");
    for event in ["cs_etm//u", "cs_etm/@tmc_etr0/u", "arm_spe_0//u"] {
        let recording = record(
            &mut guest,
            &format!("-Se --per-thread -e {event} -- spin 10"),
        );
        recording.assert_shows_in(Perf::Old, &["spinning"]);
    }
    let filter = "--filter 'filter beta @ /bin/functions'";
    let filtered = record(
        &mut guest,
        &format!("-e cs_etm//u {filter} -- functions 10"),
    );
    let samples = filtered.assert_shows_in(Perf::Old, &["beta"]);
    assert!(samples.iter().all(|sample| sample.symbol == "beta"));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_cpu_without_a_sink_cannot_map() {
    let mut guest = TWO_CPUS.guest("sink=trbe no_trbe=2");
    let refused = guest.root("perf record --no-bpf-event -e cs_etm//u -- true");
    refused.says(&["failed to mmap with 12"]);
}
