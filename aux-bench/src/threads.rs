//! Threads that make trace for each second of their CPU time, natively, into a ring for each CPU.
//!
//! As with hardware, making it costs them nothing: they only move the head.

use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Barrier, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use aux_core::{AuxFlags, Consumer, Producer, Ring};
use aux_share::{Favour, Priority};
use aux_test_support::harness::{self, Setup};
use aux_test_support::host;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, sched_getcpu, set_capabilities};
use rustix::time::ClockId;

use crate::drain::{ONE_CPU, with_data_ring, write_like_perf};
use crate::timing::{cpu_time, median, rounds, table};

const OUR_RING: usize = 4 << 20;
const PERFS_RING: usize = 128 << 10;
/// The CPU time of all the threads together.
const WORK: Duration = Duration::from_secs(4);
const ROUNDS: usize = 5;

#[derive(Clone, Copy)]
struct Workload {
    threads: u32,
    megabytes_a_second: u64,
}

struct Trial {
    offered: u64,
    kept: u64,
    seconds: f64,
}

fn cpus() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// From now on this thread, and those that it starts, may not outrank others.
fn become_unprivileged() {
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::SYS_NICE);
    set_capabilities(None, sets).unwrap();
    for resource in [Resource::Nice, Resource::Rtprio] {
        let limit = Rlimit {
            current: Some(0),
            ..getrlimit(resource)
        };
        setrlimit(resource, limit).unwrap();
    }
    assert!(
        Favour::on_offer() == Favour::RankInSessions,
        "this suite needs autogroup, outside any cgroup that has the CPU controller"
    );
}

impl Workload {
    /// One thread's part. Returns the bytes that it offered.
    fn toil(self, rings: &[Mutex<Producer>], reader: &Thread) -> u64 {
        let (mut offered, mut ran) = (0, Duration::ZERO);
        while ran < WORK / self.threads {
            (0..20_000).for_each(|turn| _ = black_box(turn));
            ran = cpu_time(ClockId::ThreadCPUTime);
            let due = ran.as_micros() as u64 * self.megabytes_a_second / 8 * 8;
            let bytes = (due - std::mem::replace(&mut offered, due)) as usize;
            let mut ring = rings[sched_getcpu() % rings.len()].lock().unwrap();
            let wake = ring.begin().is_ok_and(|segment| {
                let taken = bytes.min(segment.free() / 8 * 8);
                segment.end(taken, AuxFlags::NONE).unwrap().wake || taken < bytes
            });
            drop(ring);
            if wake {
                reader.unpark();
            }
        }
        offered
    }

    /// `start` comes once the threads exist, so that they inherit nothing from it. What it gives is
    /// called with all the rings, to park and then empty them, until the threads have ended.
    fn run<R: FnMut(&mut [Consumer])>(
        self,
        ring: usize,
        watermark: usize,
        start: impl FnOnce() -> R,
    ) -> Trial {
        let mut memory = vec![1; cpus() * ring];
        let mut rings: Vec<Ring> = (memory.chunks_mut(ring))
            .map(|memory| Ring::new(memory).unwrap())
            .collect();
        let (producers, mut consumers): (Vec<_>, Vec<_>) = (rings.iter_mut().map(Ring::split))
            .map(|(producer, consumer)| (Mutex::new(producer.with_watermark(watermark)), consumer))
            .unzip();
        let (running, offered) = (AtomicU32::new(self.threads), AtomicU64::new(0));
        let (reader, started, took) = (thread::current(), Instant::now(), Mutex::default());
        let ready = Barrier::new(self.threads as usize + 1);
        thread::scope(|scope| {
            for _ in 0..self.threads {
                scope.spawn(|| {
                    ready.wait();
                    offered.fetch_add(self.toil(&producers, &reader), SeqCst);
                    *took.lock().unwrap() = started.elapsed();
                    running.fetch_sub(1, SeqCst);
                    reader.unpark();
                });
            }
            let mut read = start();
            ready.wait();
            while running.load(SeqCst) > 0 {
                read(&mut consumers);
            }
            reader.unpark();
            read(&mut consumers);
        });
        Trial {
            offered: offered.into_inner(),
            kept: consumers.iter().map(|ring| ring.position().0).sum(),
            seconds: took.into_inner().unwrap().as_secs_f64(),
        }
    }

    fn ours(self, output: &Path, favour: Favour) -> Trial {
        let setup = Setup {
            cpus: cpus() as u32,
            favour,
            ..ONE_CPU
        };
        let mut trial = None;
        let outcome = harness::record(output, setup, |drain| {
            with_data_ring(|data| {
                trial = Some(self.run(OUR_RING, OUR_RING / 4, || {
                    let mut priority = Priority::raise(None, favour).unwrap();
                    priority.expect_trace();
                    move |rings: &mut [Consumer]| {
                        let mut empty = || {
                            let found =
                                rings.iter_mut().any(|aux| !aux.grant().unwrap().is_empty());
                            for (cpu, aux) in rings.iter_mut().enumerate() {
                                drain.drain(cpu, data, aux);
                            }
                            drain.wake_writer();
                            found
                        };
                        priority.sleep(&mut empty, |empty| empty(), thread::park);
                        priority.expect_trace();
                        priority.run(&mut empty, |empty| empty(), |empty| empty());
                    }
                }));
            });
        });
        let trial = trial.unwrap();
        assert_eq!(outcome.unwrap().stored.trace_bytes, trial.kept);
        trial
    }

    fn like_perf(self, output: &Path, ring: usize) -> Trial {
        let file = File::create(output).unwrap();
        self.run(ring, ring / 2, || {
            |rings: &mut [Consumer]| {
                thread::park();
                rings.iter_mut().for_each(|aux| write_like_perf(&file, aux));
            }
        })
    }
}

pub fn run() {
    become_unprivileged();
    let into_a_file = |record: &dyn Fn(&Path) -> Trial| {
        let folder = tempfile::tempdir_in(host::root().join("target")).unwrap();
        record(&folder.path().join("perf.data"))
    };
    table(&[
        "MB/s",
        "Threads",
        "aux-linux",
        "With no groups",
        "A loop like perf's",
        "The loop with our ring",
    ]);
    for (megabytes_a_second, threads) in [(200, 1), (200, 4), (200, 16), (200, 32), (200, 64)] {
        let load = Workload {
            threads,
            megabytes_a_second,
        };
        let trials = rounds(
            ROUNDS,
            [
                &mut || load.run(OUR_RING, OUR_RING, || |_: &mut [Consumer]| thread::park()),
                &mut || into_a_file(&|path| load.ours(path, Favour::RankInSessions)),
                &mut || into_a_file(&|path| load.ours(path, Favour::Rank)),
                &mut || into_a_file(&|path| load.like_perf(path, PERFS_RING)),
                &mut || into_a_file(&|path| load.like_perf(path, OUR_RING)),
            ],
        );
        print!("| {megabytes_a_second} | {threads} |");
        let alone = median(trials.iter().map(|round| round[0].seconds));
        for rival in 1..5 {
            let trials = trials.iter().map(|round| &round[rival]);
            let kept = |trial: &Trial| (1000 * trial.kept / trial.offered) as f64 / 10.0;
            let slowdown = median(trials.clone().map(|trial| trial.seconds)) / alone;
            print!(" {:.1}%, {slowdown:.2} |", median(trials.map(kept)));
        }
        println!();
    }
}
