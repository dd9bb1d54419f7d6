//! Reading a real data ring, beside the `perf-event-open` and `perf-event2` crates.
//!
//! A software event writes a COMM record each time this thread is renamed. Each reader
//! takes the record's kind and bytes, without copying, and releases it.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::time::Instant;

use aux_core::record::Records;
use aux_core::{Consumer, ControlPage, Width};
use perf_event_open::config::{Cpu, Opts, Proc};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::timing::{medians, table};

const RING_ORDER: u8 = 5;
const RECORDS: usize = 3000;
const LAPS: usize = 50;

/// Nanoseconds a record for `read`, which says how many it read.
fn per_record(mut read: impl FnMut() -> usize) -> f64 {
    // What the other readers' laps left, and the LOST record for what did not fit.
    for _ in 0..2 {
        rustix::thread::set_name(c"bench").unwrap();
        read();
    }
    let lap = |_| {
        (0..RECORDS).for_each(|_| rustix::thread::set_name(c"bench").unwrap());
        let started = Instant::now();
        assert_eq!(read(), RECORDS);
        started.elapsed().as_nanos()
    };
    (0..LAPS).map(lap).sum::<u128>() as f64 / (LAPS * RECORDS) as f64
}

fn comm_event() -> perf_event::Counter {
    let mut builder = perf_event::Builder::new(perf_event::events::Software::DUMMY);
    builder
        .comm(true)
        .enabled(true)
        .build()
        .expect("perf_event_open is refused")
}

fn our_reader(event: &perf_event::Counter) -> Consumer<'static> {
    let page = rustix::param::page_size();
    let (size, access) = (page << RING_ORDER, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the descriptor is open. The new mapping is a control page and its writable
    // ring, is never unmapped, and has no other reader.
    unsafe {
        let fd = BorrowedFd::borrow_raw(event.as_raw_fd());
        let start = mmap(
            ptr::null_mut(),
            page + size,
            access,
            MapFlags::SHARED,
            fd,
            0,
        )
        .unwrap();
        let start = NonNull::new(start.cast::<u8>()).unwrap();
        let ring = NonNull::slice_from_raw_parts(start.add(page), size);
        ControlPage::new(start.cast())
            .data_consumer(ring, Width::NATIVE)
            .unwrap()
    }
}

pub fn run() {
    let event = comm_event();
    let mut consumer = our_reader(&event);
    let mut ours = || {
        per_record(|| {
            let grant = consumer.grant().unwrap();
            let records = Records::new(grant.slices()).map(Result::unwrap);
            let count = records
                .inspect(|record| _ = black_box((record.header().kind, record.slices())))
                .count();
            grant.release();
            count
        })
    };

    let mut sampler = comm_event()
        .sampled(rustix::param::page_size() << RING_ORDER)
        .unwrap();
    let mut event2 = || {
        let mut next = || {
            sampler
                .next_record()
                .map(|record| _ = black_box((record.ty(), record.data())))
        };
        per_record(|| std::iter::from_fn(&mut next).count())
    };

    let mut options = Opts::default();
    (
        options.extra_record.comm,
        options.enable,
        options.exclude.kernel,
    ) = (true, true, true);
    let dummy = perf_event_open::event::sw::Software::Dummy;
    let counter =
        perf_event_open::count::Counter::new(dummy, (Proc::CURRENT, Cpu::ALL), options).unwrap();
    let sampler = counter.sampler(RING_ORDER).unwrap();
    let mut records = sampler.iter().unwrap().into_cow();
    let mut event_open = || {
        let mut next = || records.lending_next().map(|record| _ = black_box(&record));
        per_record(|| std::iter::from_fn(&mut next).count())
    };

    let [ours, event2, event_open] = medians(9, [&mut ours, &mut event2, &mut event_open]);
    table(&["Reader", "ns a record", "aux-core's time as a share"]);
    for (reader, time) in [
        ("aux-core", ours),
        ("perf-event2", event2),
        ("perf-event-open", event_open),
    ] {
        println!("| {reader} | {time:.1} | {:.2} |", ours / time);
    }
}
