//! Runs in a lab guest, as root: a `Tracer` beside `perf-event-open`, on the kernel's PT driver.
//! It prints the rows of a table. On a counted CPU, a nanosecond is an instruction.

use std::fs;
use std::hint::black_box;
use std::time::Instant;

use aux_linux::Tracer;
use aux_linux::plan::RingSizes;
use perf_event_open::config::{Cpu, Opts, Proc};
use perf_event_open::count::Counter;
use perf_event_open::event::dp::DynamicPmu;
use perf_event_open::sample::record::Record;

const DATA_ORDER: u8 = 4;
const AUX_ORDER: u8 = 6;
const RING: usize = 4096 << AUX_ORDER;
const WRAPPED: usize = RING / 4;

enum Call {
    Enable,
    Disable,
    /// Borrows the trace as one slice, and releases it.
    Take,
}

/// Carries out a call. A take gives the trace's length.
type Rival<'a> = &'a mut dyn FnMut(Call) -> usize;

fn median(mut nanoseconds: Vec<u128>) -> f64 {
    nanoseconds.sort();
    nanoseconds[nanoseconds.len() / 2] as f64
}

/// The times of an empty cycle, and of a take that crosses the ring's end.
fn measure(rival: Rival) -> [f64; 2] {
    let mut position = 0;
    let cycles = Vec::from_iter((0..2001).map(|_| {
        let started = Instant::now();
        position += [Call::Enable, Call::Disable, Call::Take].map(&mut *rival)[2];
        started.elapsed().as_nanos()
    }));
    let mut wrapped = Vec::new();
    while wrapped.len() < 21 {
        rival(Call::Enable);
        fs::write("/sys/module/aux_lab/parameters/feed", WRAPPED.to_string()).unwrap();
        rival(Call::Disable);
        let started = Instant::now();
        let len = rival(Call::Take);
        let took = started.elapsed().as_nanos();
        assert!(len >= WRAPPED);
        wrapped.extend((position % RING + len > RING).then_some(took));
        position += len;
    }
    [cycles, wrapped].map(median)
}

/// With `checks`, it reads the records too, which alone say whether trace was lost.
fn peer(event: DynamicPmu, checks: bool) -> [f64; 2] {
    let mut options = Opts::default();
    options.wake_up.on_aux_bytes = RING as u32 / 4;
    (options.exclude.kernel, options.exclude.hv) = (true, true);
    let counter = Counter::new(event, (Proc::CURRENT, Cpu::ALL), options).unwrap();
    let sampler = counter.sampler(DATA_ORDER).unwrap();
    let tracer = sampler.aux_tracer(AUX_ORDER).unwrap();
    let (mut records, mut trace) = (sampler.iter().unwrap(), tracer.iter().unwrap().into_cow());
    measure(&mut |call| match call {
        Call::Enable => counter.enable().map(|()| 0).unwrap(),
        Call::Disable => counter.disable().map(|()| 0).unwrap(),
        Call::Take => {
            while checks && let Some((_, record)) = records.next() {
                assert!(!matches!(record, Record::Aux(aux) if aux.truncated));
            }
            (trace.lending_next(None)).map_or(0, |chunk| black_box(chunk.as_bytes()).len())
        }
    })
}

fn main() {
    let sizes = RingSizes::default().data_bytes(4096 << DATA_ORDER);
    let mut tracer = Tracer::open("intel_pt//u", sizes.aux_bytes(RING as u64)).unwrap();
    let ours = measure(&mut |call| match call {
        Call::Enable => tracer.enable().map(|()| 0).unwrap(),
        Call::Disable => tracer.disable().map(|()| 0).unwrap(),
        Call::Take => {
            let trace = tracer.take().unwrap();
            assert!(trace.is_whole());
            black_box(trace.bytes()).len()
        }
    });
    let attr = *tracer.attr();
    drop(tracer);
    let event = || DynamicPmu {
        ty: attr.kind,
        config: attr.config,
        config1: 0,
        config2: 0,
        config3: 0,
    };
    let (checking, blind) = (peer(event(), true), peer(event(), false));
    for (name, ours, theirs) in [
        ("A cycle: enable, disable, take", ours[0], checking[0]),
        (
            "The same, if the peer does not look for loss",
            ours[0],
            blind[0],
        ),
        (
            "A take of 64 KiB across the ring's end",
            ours[1],
            checking[1],
        ),
    ] {
        println!(
            "| {name} | {ours:.0} | {theirs:.0} | {:.3} |",
            ours / theirs
        );
    }
}
