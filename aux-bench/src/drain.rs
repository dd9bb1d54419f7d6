//! The drain and the writer, natively, with the Intel PT model producing on the other core.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use aux_core::model::{Config, Hardware, Model};
use aux_core::{AuxFlags, Consumer, Ring};
use aux_share::Favour;
use aux_test_support::harness::{self, Setup};
use aux_test_support::host;
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::ClockId;

use crate::timing::{cpu_time, median, medians, rounds, table};

const GIB: usize = 1 << 30;
const PAGE: usize = 4096;
pub const ONE_CPU: Setup = Setup {
    cpus: 1,
    staging_bytes: None,
    max_bytes: None,
    direct: None,
    sync: false,
    favour: Favour::None,
};

/// Has the model write `total` bytes through a ring, and calls `read` at each wakeup. The model
/// waits for a slow reader, so all of them arrive. Returns the model's CPU time.
fn feed(ring_bytes: usize, total: usize, mut read: impl FnMut(&mut Consumer)) -> Duration {
    let mut memory = vec![1; ring_bytes];
    let mut ring: Ring = Ring::new(&mut memory)
        .unwrap()
        .with_tail_alignment(PAGE)
        .unwrap();
    let (producer, mut consumer) = ring.split();
    let watermark = ring_bytes / 4;
    let mut model = Model::new(Config::new(Hardware::IntelPt, PAGE, watermark), producer).unwrap();
    let (reader, woken) = (thread::current(), AtomicBool::new(false));
    let trace = vec![0x5a; watermark];
    thread::scope(|scope| {
        let producing = scope.spawn(|| {
            let _ = model.start();
            for _ in 0..total / watermark {
                assert_eq!(model.trace(&trace).taken, watermark);
                while woken.swap(true, SeqCst) {
                    std::hint::spin_loop();
                }
                reader.unpark();
            }
            cpu_time(ClockId::ThreadCPUTime)
        });
        for _ in 0..total / watermark {
            while !woken.load(SeqCst) {
                thread::park();
            }
            read(&mut consumer);
            woken.store(false, SeqCst);
        }
        producing.join().unwrap()
    })
}

/// Runs `work` with a data ring that stays empty.
pub fn with_data_ring<T>(work: impl FnOnce(&mut Consumer) -> T) -> T {
    let mut memory = [0; PAGE];
    work(&mut Ring::new(&mut memory).unwrap().split().1)
}

#[derive(Default)]
struct Times {
    /// From each wakeup until the ring has all its room back.
    draining: Duration,
    /// Waking the writer after that.
    waking: Duration,
    /// The model's CPU time.
    model: Duration,
}

fn record(output: &Path, setup: Setup, ring_bytes: usize, total: usize) -> Times {
    let mut times = Times::default();
    let summary = harness::record(output, setup, |drain| {
        let mut checkpointed = Instant::now();
        times.model = with_data_ring(|data| {
            feed(ring_bytes, total, |aux| {
                let started = Instant::now();
                drain.drain(0, data, aux);
                let drained = Instant::now();
                drain.wake_writer();
                times.waking += drained.elapsed();
                times.draining += drained - started;
                if started - checkpointed > Duration::from_millis(200) {
                    drain.checkpoint();
                    checkpointed = started;
                }
            })
        });
    });
    assert_eq!(summary.unwrap().stored.trace_bytes, total as u64);
    times
}

fn copy_rate() {
    table(&[
        "Ring",
        "Ring to staging, GiB/s",
        "`memcpy`, GiB/s",
        "Ratio",
        "Ratio with the writer's wakeups",
    ]);
    for ring in [128 << 10, 1 << 20, 4 << 20] {
        let times = || record(Path::new("/dev/null"), ONE_CPU, ring, GIB);
        let mut ours = || 1.0 / times().draining.as_secs_f64();
        let mut with_wakeups = || {
            let times = times();
            1.0 / (times.draining + times.waking).as_secs_f64()
        };
        let mut plain = || {
            let (mut copy, mut copying) = (Vec::with_capacity(ring), Duration::ZERO);
            feed(ring, GIB, |aux| {
                let grant = aux.grant().unwrap();
                let started = Instant::now();
                copy.clear();
                grant
                    .slices()
                    .iter()
                    .for_each(|slice| copy.extend_from_slice(slice));
                black_box(&copy);
                copying += started.elapsed();
                grant.release();
            });
            1.0 / copying.as_secs_f64()
        };
        let [ours, with_wakeups, plain] = medians(7, [&mut ours, &mut with_wakeups, &mut plain]);
        println!(
            "| {} KiB | {ours:.1} | {plain:.1} | {:.2} | {:.2} |",
            ring >> 10,
            ours / plain,
            with_wakeups / plain
        );
    }
}

/// The system calls that perf makes for each chunk, straight from the ring.
pub fn write_like_perf(mut file: &File, aux: &mut Consumer) {
    let grant = aux.grant().unwrap();
    if !grant.is_empty() {
        black_box(file.stream_position().unwrap());
        file.write_all(&[0; 48]).unwrap();
        for slice in grant.slices() {
            file.write_all(slice).unwrap();
        }
    }
    grant.release();
}

pub fn cpu_to_disk() {
    let folder = tempfile::tempdir_in(host::root().join("target")).unwrap();
    let path = folder.path().join("perf.data");
    let cost = |write: &dyn Fn() -> Duration| {
        let before = cpu_time(ClockId::ProcessCPUTime);
        let model = write();
        File::open(&path).unwrap().sync_all().unwrap();
        let used = cpu_time(ClockId::ProcessCPUTime) - before - model;
        fs::remove_file(&path).unwrap();
        used.as_secs_f64() * 1000.0
    };
    let ours = |direct| cost(&|| record(&path, Setup { direct, ..ONE_CPU }, 128 << 10, GIB).model);
    let mut perfs = || {
        cost(&|| {
            let file = File::create(&path).unwrap();
            feed(128 << 10, GIB, |aux| write_like_perf(&file, aux))
        })
    };
    let costs = rounds(
        7,
        [
            &mut perfs,
            &mut || ours(None),
            &mut || ours(Some(true)),
            &mut || ours(Some(false)),
        ],
    );
    table(&["Writer", "CPU ms for 1 GiB, synced", "Ratio", "Worst ratio"]);
    let writers = [
        "a loop like perf's",
        "`--io auto`",
        "`--io direct`",
        "`--io buffered`",
    ];
    for (at, writer) in writers.iter().enumerate() {
        let cost = median(costs.iter().map(|round| round[at]));
        let ratios = costs.iter().map(|round| round[at] / round[0]);
        let (ratio, worst) = (median(ratios.clone()), ratios.fold(0.0, f64::max));
        println!("| {writer} | {cost:.0} | {ratio:.2} | {worst:.2} |");
    }
}

/// Drains `laps` pages from each of `rings` rings. Returns the CPU milliseconds and the peak memory in KiB.
fn many_rings(rings: usize, laps: usize) -> (f64, u64) {
    let folder = tempfile::tempdir_in(host::root().join("target")).unwrap();
    // This resets the peak.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let mut memory = vec![1; rings * 8 * PAGE];
    let mut rings: Vec<Ring> = memory
        .chunks_mut(8 * PAGE)
        .map(|memory| Ring::new(memory).unwrap())
        .collect();
    let mut ends: Vec<_> = rings.iter_mut().map(Ring::split).collect();
    let before = cpu_time(ClockId::ProcessCPUTime);
    let setup = Setup {
        cpus: ends.len() as u32,
        direct: Some(true),
        ..ONE_CPU
    };
    let summary = harness::record(&folder.path().join("perf.data"), setup, |drain| {
        with_data_ring(|data| {
            for turn in 0..laps * ends.len() {
                let cpu = turn % ends.len();
                let (producer, aux) = &mut ends[cpu];
                producer.begin().unwrap().end(PAGE, AuxFlags::NONE).unwrap();
                drain.drain(cpu, data, aux);
                drain.wake_writer();
            }
        });
    });
    assert_eq!(summary.unwrap().stored.chunks, (laps * ends.len()) as u64);
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    (
        (cpu_time(ClockId::ProcessCPUTime) - before).as_secs_f64() * 1000.0,
        peak.unwrap(),
    )
}

fn scaling() {
    table(&[
        "Rings",
        "MiB from each",
        "CPU ms",
        "Ratio",
        "Peak memory, KiB",
    ]);
    let mut first = None;
    for (rings, laps) in [(8, 4096), (8, 40_960), (80, 4096)] {
        let mut peak = 0;
        let [time] = medians(
            3,
            [&mut || {
                let time;
                (time, peak) = many_rings(rings, laps);
                time
            }],
        );
        let ratio = time / *first.get_or_insert(time);
        println!(
            "| {rings} | {} | {time:.0} | {ratio:.1} | {peak} |",
            (laps * PAGE) >> 20
        );
    }
}

/// The GiB/s at which a drain on `core` empties a ring that the same core fills.
fn near_rate(core: usize) -> f64 {
    const RING: usize = 4 << 20;
    let (mut only, mut draining) = (CpuSet::new(), Duration::ZERO);
    only.set(core);
    sched_setaffinity(None, &only).unwrap();
    let mut memory = vec![1; RING];
    let mut ring: Ring = Ring::new(&mut memory).unwrap();
    let (mut producer, mut aux) = ring.split();
    let trace = vec![0x5a; RING / 4];
    let summary = harness::record(Path::new("/dev/null"), ONE_CPU, |drain| {
        with_data_ring(|data| {
            for _ in 0..GIB / trace.len() {
                let mut segment = producer.begin().unwrap();
                let len = segment.write(0, &trace);
                segment.end(len, AuxFlags::NONE).unwrap();
                let started = Instant::now();
                drain.drain(0, data, &mut aux);
                drain.wake_writer();
                draining += started.elapsed();
            }
        });
    });
    assert_eq!(summary.unwrap().stored.trace_bytes, GIB as u64);
    1.0 / draining.as_secs_f64()
}

fn several_drains() {
    let total = |drains: usize| {
        let spawn = |core| thread::spawn(move || near_rate(core));
        let running = Vec::from_iter((0..drains).map(spawn));
        running.into_iter().map(|drain| drain.join().unwrap()).sum()
    };
    let [one, two] = medians(7, [&mut || total(1), &mut || total(2)]);
    table(&["Drains, each on its ring's core", "GiB/s in all", "Ratio"]);
    println!(
        "| 1 | {one:.1} | 1.00 |\n| 2 | {two:.1} | {:.2} |",
        two / one
    );
}

pub fn run() {
    scaling();
    copy_rate();
    several_drains();
}
