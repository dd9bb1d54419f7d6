//! What a watched call costs, with the real breakpoints and the real triggers but no trace.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use aux_trigger::{Scope, Triggers, Wishes};
use perf_event::events::{Breakpoint, Dynamic};
use perf_event::{Builder, Counter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::timing::{median, medians, table};

const ROUNDS: usize = 5;
const CALLS: u32 = 50_000;
/// The longest that the end of the work goes unnoticed.
const NAP: Duration = Duration::from_millis(10);

#[inline(never)]
fn watched(value: u32) -> u32 {
    black_box(value)
}

fn microseconds_a_call() -> f64 {
    let started = Instant::now();
    (0..CALLS).for_each(|call| _ = black_box(watched(call)));
    started.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS)
}

/// Runs `work` in a thread that is watched. Also gives how late each snapshot was asked for, in µs.
fn under_triggers(mut wishes: Wishes, work: fn() -> f64) -> (f64, Vec<f64>) {
    wishes.functions = vec!["aux_bench::triggers::watched".into()];
    let (is_watched, (tell, told)) = (Barrier::new(2), std::sync::mpsc::channel());
    std::thread::scope(|threads| {
        let worker = threads.spawn(|| {
            tell.send(rustix::thread::gettid().as_raw_pid()).unwrap();
            is_watched.wait();
            work()
        });
        let tid = told.recv().unwrap();
        let cpus = std::thread::available_parallelism().unwrap().get() as u32;
        let scope = Scope {
            threads: Some(&|| BTreeSet::from([tid])),
            cpus: &Vec::from_iter(0..cpus),
            inherit: false,
            is_launched: false,
        };
        let mut triggers = Triggers::open(wishes.check().unwrap(), None, &scope, None).unwrap();
        is_watched.wait();
        let mut delays = Vec::new();
        while !worker.is_finished() {
            let until = |due: Instant| due.saturating_duration_since(Instant::now()).min(NAP);
            let wait = Timespec::try_from(triggers.poll_at().map_or(NAP, until)).unwrap();
            poll(&mut [PollFd::new(&triggers, PollFlags::IN)], Some(&wait)).unwrap();
            let due = triggers.poll().into_iter().filter_map(|due| due.late);
            delays.extend(due.map(|late| late.as_secs_f64() * 1e6));
            triggers.resume();
        }
        let (missed, notes) = triggers.close();
        assert!(
            missed.untimed == 0 && notes.is_empty(),
            "{missed:?} {notes:?}"
        );
        (worker.join().unwrap(), delays)
    })
}

/// The peers only count, which is the least that any tool could do with them.
fn under_counters<const N: usize>(mut counters: [Counter; N]) -> f64 {
    (counters.iter_mut()).for_each(|counter| counter.enable().unwrap());
    let cost = microseconds_a_call();
    (counters.iter_mut()).for_each(|counter| assert_eq!(counter.read().unwrap(), u64::from(CALLS)));
    cost
}

fn probes(address: u64) -> std::io::Result<[Counter; 2]> {
    let mappings = aux_perfdata::procfs::executable_mappings(std::process::id().cast_signed());
    let (mapping, _) = (mappings.into_iter())
        .find(|(mapping, _)| (mapping.addr..mapping.addr + mapping.len).contains(&address))
        .unwrap();
    let path = CString::new(std::env::current_exe()?.as_os_str().as_bytes())?;
    let probe = |on_return: bool| {
        let mut event = Dynamic::builder("uprobe")?;
        event.field("retprobe", on_return.into())?;
        event.field("ref_ctr_offset", 0)?;
        let mut builder = Builder::new(event.build()?);
        let attr = builder.attrs_mut();
        attr.config1 = path.as_ptr() as u64;
        attr.config2 = address - mapping.addr + mapping.pgoff;
        builder.build()
    };
    Ok([probe(false)?, probe(true)?])
}

pub fn run() {
    let address = watched as *const () as u64;
    if let Err(error) = probes(address) {
        return println!("Skipped: the peer needs uprobes, and root: {error}");
    }
    let wishes = |slower_than, interval| Wishes {
        slower_than,
        interval,
        ..Wishes::default()
    };
    let (hour, second) = (Duration::from_secs(3600), Duration::from_secs(1));
    let breakpoint = || Builder::new(Breakpoint::execute(address)).build().unwrap();
    let [timed, probed, skipped, counted] = medians(
        ROUNDS,
        [
            &mut || under_triggers(wishes(Some(second), None), microseconds_a_call).0,
            &mut || under_counters(probes(address).unwrap()),
            &mut || under_triggers(wishes(None, Some(hour)), microseconds_a_call).0,
            &mut || under_counters([breakpoint()]),
        ],
    );
    table(&["A call that gets no snapshot", "µs", "Peer", "µs", "Ratio"]);
    for (case, ours, peer, theirs) in [
        (
            "With `--slower-than`",
            timed,
            "A uprobe and a return probe",
            probed,
        ),
        (
            "Within `--snapshot-interval`",
            skipped,
            "A bare breakpoint",
            counted,
        ),
    ] {
        let ratio = ours / theirs;
        println!("| {case} | {ours:.1} | {peer} | {theirs:.1} | {ratio:.2} |");
    }

    let (_, delays) = under_triggers(wishes(None, Some(Duration::ZERO)), || {
        for call in 0..1000 {
            black_box(watched(call));
            std::thread::sleep(Duration::from_millis(2));
        }
        0.0
    });
    let worst = delays.iter().copied().fold(0.0, f64::max);
    table(&["From a call that is not held", "Median µs", "Worst µs"]);
    println!(
        "| To the request for its snapshot | {:.0} | {worst:.0} |",
        median(delays.into_iter())
    );
}
