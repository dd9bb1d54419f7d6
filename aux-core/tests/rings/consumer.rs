use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64};

use aux_core::{AuxFlags, LayoutError, Position, Ring};

use crate::trace::{self, consume, produce};

#[test]
fn exactly_full_ring_is_delivered_at_every_offset() {
    for offset in 0..64 {
        let mut buffer = [0; 64];
        let mut ring: Ring = Ring::new(&mut buffer)
            .unwrap()
            .starting_at(Position(offset));
        let (mut producer, mut consumer) = ring.split();
        produce(&mut producer, 64);
        assert!(consumer.grant().unwrap().ring_is_full());
        consume(&mut consumer, 64);
        consume(&mut consumer, 0);
    }
}

#[test]
fn every_tail_and_length_gives_its_bytes_cut_at_the_wrap() {
    for tail in 0..32 {
        for len in 0..=16 {
            let mut buffer = [0; 16];
            let start = Position(tail as u64);
            let mut ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(start);
            let (mut producer, mut consumer) = ring.split();
            produce(&mut producer, len);
            let grant = consumer.grant().unwrap();
            assert_eq!(grant.slices()[0].len(), len.min(16 - tail % 16));
            for wanted in 0..=17 {
                assert_eq!(
                    grant.first(wanted).concat(),
                    trace::at(start, wanted.min(len))
                );
            }
        }
    }
}

#[test]
fn thousand_laps_cross_the_end_of_either_counter() {
    fn run<C: aux_core::Counter>(start: Position) {
        let mut buffer = [0; 32];
        let mut ring = Ring::<C>::new(&mut buffer).unwrap().starting_at(start);
        let (mut producer, mut consumer) = ring.split();
        for len in (1..=32).cycle().take(2048) {
            produce(&mut producer, len);
            consume(&mut consumer, len);
            assert_eq!(consumer.published_tail(), producer.position());
        }
        assert_eq!(consumer.position().since(start), 1056 * 32);
    }
    run::<AtomicU32>(Position(u64::from(u32::MAX) - 1000));
    run::<AtomicU64>(Position(u64::MAX - 1000));
}

#[test]
fn dropped_grant_keeps_its_bytes() {
    let mut buffer = [0; 16];
    let mut ring: Ring = Ring::new(&mut buffer).unwrap();
    let (mut producer, mut consumer) = ring.split();
    produce(&mut producer, 5);
    assert_eq!(consumer.grant().unwrap().len(), 5);
    assert_eq!(producer.begin().unwrap().free(), 10);
    consume(&mut consumer, 5);
}

#[test]
fn aligned_tail_lags_while_reading_stays_exact() {
    let mut buffer = [0; 32];
    let mut ring: Ring = Ring::new(&mut buffer)
        .unwrap()
        .with_tail_alignment(8)
        .unwrap();
    let (mut producer, mut consumer) = ring.split();
    for (len, tail) in [(7, 0), (1, 8), (13, 16), (27, 48)] {
        produce(&mut producer, len);
        consume(&mut consumer, len);
        assert_eq!(consumer.published_tail(), Position(tail));
    }
}

#[test]
fn skipping_never_rounds_the_tail_back_past_the_start() {
    let mut buffer = [0; 16];
    let ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(5));
    let mut ring = ring.with_tail_alignment(4).unwrap();
    let (mut producer, mut consumer) = ring.split();
    assert_eq!(consumer.skip_to_head(), Position(5));
    produce(&mut producer, 16);
    consume(&mut consumer, 16);
}

#[test]
fn ends_continue_from_the_counters_when_split_again() {
    let mut buffer = [0; 16];
    let mut ring: Ring = Ring::new(&mut buffer).unwrap();
    produce(&mut ring.split().0, 9);
    consume(&mut ring.split().1, 9);
    produce(&mut ring.split().0, 16);
    consume(&mut ring.split().1, 16);
}

#[test]
fn impossible_layouts_are_refused() {
    for bytes in [0, 1, 3, 24] {
        let error = <Ring>::new(&mut vec![0; bytes]).err().unwrap();
        assert_eq!(error, LayoutError::Size { bytes });
        assert!(error.to_string().contains(&format!("{bytes} bytes")));
    }
    for (alignment, fits) in [(0, false), (1, true), (3, false), (8, true), (16, false)] {
        let mut buffer = [0; 16];
        let ring = <Ring>::new(&mut buffer)
            .unwrap()
            .with_tail_alignment(alignment);
        let refusal = LayoutError::TailAlignment {
            alignment,
            bytes: 16,
        };
        assert_eq!(ring.err(), (!fits).then_some(refusal));
    }
}

#[test]
fn cache_hooks_see_each_byte_once() {
    static CALLS: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());
    fn hook(start: *const u8, len: usize) {
        CALLS.lock().unwrap().push((start.addr(), len));
    }
    let mut buffer = [0; 16];
    let base = buffer.as_ptr().addr();
    let mut ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(10));
    let (producer, consumer) = ring.split();
    let mut producer = producer.with_cache_clean(hook);
    let mut consumer = consumer.with_cache_invalidate(hook);
    for (len, spans) in [
        (4, vec![(base + 10, 4)]),
        (5, vec![(base + 14, 2), (base, 3)]),
    ] {
        produce(&mut producer, len);
        assert_eq!(std::mem::take(&mut *CALLS.lock().unwrap()), spans);
        consumer.grant().unwrap().release_first(1);
        assert_eq!(std::mem::take(&mut *CALLS.lock().unwrap()), spans);
    }
}

#[test]
fn cache_hooks_get_whole_lines_within_the_ring() {
    static RING: aux_core::StaticRing<128> = aux_core::StaticRing::new();
    static CALLS: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());
    fn hook(start: *const u8, len: usize) {
        let offset = start.addr() - (&raw const RING).addr();
        CALLS.lock().unwrap().push((offset, len));
    }
    let producer = RING.producer().unwrap().with_cache_clean(hook);
    let consumer = RING.consumer().unwrap().with_cache_invalidate(hook);
    let mut producer = producer.with_cache_line(32).unwrap();
    let mut consumer = consumer.with_cache_line(32).unwrap();
    for (len, spans) in [
        (1, vec![(0, 32)]),
        (31, vec![(0, 32)]),
        (33, vec![(32, 64)]),
        (64, vec![(64, 64), (0, 32)]),
    ] {
        produce(&mut producer, len);
        assert_eq!(std::mem::take(&mut *CALLS.lock().unwrap()), spans);
        consume(&mut consumer, len);
        assert_eq!(std::mem::take(&mut *CALLS.lock().unwrap()), spans);
    }
}

#[test]
fn a_cache_line_that_the_ring_would_share_with_a_neighbour_is_refused() {
    #[repr(align(64))]
    struct Aligned([u8; 128]);
    let mut memory = Aligned([0; 128]);
    for (start, len, line, fits) in [
        (32, 64, 32, true),
        (16, 64, 32, false),
        (0, 32, 64, false),
        (0, 64, 24, false),
        (0, 64, 0, false),
    ] {
        let mut ring: Ring = Ring::new(&mut memory.0[start..][..len]).unwrap();
        let (producer, consumer) = ring.split();
        assert_eq!(producer.with_cache_line(line).is_ok(), fits);
        assert_eq!(consumer.with_cache_line(line).is_ok(), fits);
    }
}

#[test]
fn debug_output_shows_positions_and_no_trace() {
    let mut buffer = [0; 64];
    let mut ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(9));
    let (mut producer, mut consumer) = ring.split();
    let segment = producer.begin().unwrap();
    let expected = "Segment { position: Position(9), free: 63, .. }";
    assert_eq!(format!("{segment:?}"), expected);
    segment.end(5, AuxFlags::NONE).unwrap();
    let expected = "Grant { position: Position(9), len: 5, .. }";
    assert_eq!(format!("{:?}", consumer.grant().unwrap()), expected);
}
