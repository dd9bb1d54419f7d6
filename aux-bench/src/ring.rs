//! Grant and release beside `rtrb`'s chunk API.

use std::hint::black_box;
use std::time::Instant;

use aux_core::{AuxFlags, Ring};

use crate::timing::{medians, table};

const RING: usize = 128 << 10;
const PIECE: usize = 64;
const LAPS: usize = 2000;

/// Nanoseconds for each `take` of a piece from a ring that `fill` has filled.
fn per_piece(mut fill: impl FnMut(), mut take: impl FnMut()) -> f64 {
    let pieces = RING / PIECE;
    let lap = |_| {
        fill();
        let started = Instant::now();
        (0..pieces).for_each(|_| take());
        started.elapsed().as_nanos()
    };
    (0..LAPS).map(lap).sum::<u128>() as f64 / (LAPS * pieces) as f64
}

fn ours_alone() -> f64 {
    let mut memory = vec![0; RING];
    let mut ring: Ring = Ring::new(&mut memory).unwrap();
    let (mut producer, mut consumer) = ring.split();
    per_piece(
        || _ = producer.begin().unwrap().end(RING, AuxFlags::NONE).unwrap(),
        || {
            let mut grant = black_box(&mut consumer).grant().unwrap();
            black_box(grant.first(PIECE));
            grant.release_first(PIECE);
        },
    )
}

fn rtrb_alone() -> f64 {
    let (mut producer, mut consumer) = rtrb::RingBuffer::<u8>::new(RING);
    per_piece(
        || producer.write_chunk(RING).unwrap().commit_all(),
        || {
            let consumer = black_box(&mut consumer);
            let chunk = consumer.read_chunk(consumer.slots().min(PIECE)).unwrap();
            black_box(chunk.as_slices());
            chunk.commit_all();
        },
    )
}

/// Nanoseconds for each piece that `put`, on another core, hands to `take`. Both say how many bytes they moved.
fn across_cores(put: impl FnMut() -> usize + Send, mut take: impl FnMut() -> usize) -> f64 {
    let total = RING * LAPS;
    let until_done = move |step: &mut dyn FnMut() -> usize| {
        let mut moved = 0;
        while moved < total {
            moved += step();
        }
    };
    let started = Instant::now();
    std::thread::scope(|scope| {
        // Moved to that thread's stack, or the two ends would share a cache line.
        scope.spawn(move || until_done(&mut { put }));
        until_done(&mut take);
    });
    started.elapsed().as_nanos() as f64 / (total / PIECE) as f64
}

fn ours_across() -> f64 {
    let mut memory = vec![0; RING];
    let mut ring: Ring = Ring::new(&mut memory).unwrap();
    let (mut producer, mut consumer) = ring.split();
    let mut put = move || {
        let mut segment = producer.begin_for(PIECE).ok()?;
        let written = segment.write(0, &[0; PIECE]);
        segment.end(written, AuxFlags::NONE).ok().map(|_| written)
    };
    across_cores(
        move || put().unwrap_or(0),
        || {
            let grant = consumer.grant().unwrap();
            let [first, second] = black_box(grant.slices());
            let len = first.len() + second.len();
            grant.release();
            len
        },
    )
}

fn rtrb_across() -> f64 {
    let (mut producer, mut consumer) = rtrb::RingBuffer::<u8>::new(RING);
    across_cores(
        move || {
            producer
                .write_chunk(PIECE)
                .map_or(0, |chunk| (chunk.commit_all(), PIECE).1)
        },
        || {
            let chunk = consumer.read_chunk(consumer.slots()).unwrap();
            let (first, second) = black_box(chunk.as_slices());
            let len = first.len() + second.len();
            chunk.commit_all();
            len
        },
    )
}

pub fn run() {
    table(&["ns for each 64 bytes", "aux-core", "rtrb", "Ratio"]);
    for (case, [ours, theirs]) in [
        (
            "grant and release, producer idle",
            medians(9, [&mut ours_alone, &mut rtrb_alone]),
        ),
        (
            "both ends, on two cores",
            medians(9, [&mut ours_across, &mut rtrb_across]),
        ),
    ] {
        println!(
            "| {case} | {ours:.2} | {theirs:.2} | {:.2} |",
            ours / theirs
        );
    }
}
