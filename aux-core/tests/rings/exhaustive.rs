//! Every operation in every state that a small ring can reach in three laps, against a plain queue.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicU32, AtomicU64};

use aux_core::{AuxFlags, Counter, Position, Ring};

use crate::trace;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Begin,
    BeginFor(usize),
    Skip(usize),
    End(usize),
    Release(usize),
    SkipToHead,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    size: usize,
    alignment: usize,
    start: u64,
}

/// Counts are bytes since the start.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    written: usize,
    read: usize,
    tail: usize,
    granted: usize,
    room: usize,
    /// The tail as the producer last saw it.
    seen_tail: usize,
}

fn replay<C: Counter>(shape: Shape, operations: &[Operation]) -> State {
    let Shape {
        size,
        alignment,
        start,
    } = shape;
    let position = |count: usize| Position(start.wrapping_add(count as u64));
    let mut buffer = vec![0; size];
    let ring = Ring::<C>::new(&mut buffer)
        .unwrap()
        .starting_at(position(0));
    let mut ring = ring.with_tail_alignment(alignment).unwrap();
    let (mut producer, mut consumer) = ring.split();
    let (mut state, mut queue) = (State::default(), VecDeque::<u8>::new());

    for &operation in operations {
        let used = state.written - state.tail;
        match operation {
            Operation::Begin => {
                (state.room, state.seen_tail) = (size - used, state.tail);
                assert_eq!(producer.begin().is_ok(), state.room > 1);
            }
            Operation::BeginFor(len) => {
                let known_free = (size + state.seen_tail - state.written).saturating_sub(1);
                if known_free < len.max(1) {
                    state.seen_tail = state.tail;
                }
                state.room = size + state.seen_tail - state.written;
                assert_eq!(producer.begin_for(len).is_ok(), state.room > 1);
            }
            Operation::Skip(len) | Operation::End(len) => {
                let mut segment = producer.resume();
                // Writing all the room shows up any of it that holds unread bytes.
                let bytes = trace::at(position(state.written), size + 1);
                assert_eq!(segment.write(0, &bytes), state.room);
                let (accepted, fits, left) = match operation {
                    Operation::Skip(_) => {
                        let fits = len <= state.room.saturating_sub(1);
                        (
                            segment.skip(len).is_ok(),
                            fits,
                            state.room.saturating_sub(len),
                        )
                    }
                    _ => (
                        segment.end(len, AuxFlags::NONE).is_ok(),
                        len <= state.room,
                        0,
                    ),
                };
                assert_eq!(accepted, fits);
                if fits {
                    queue.extend(&bytes[..len]);
                    (state.written, state.room) = (state.written + len, left);
                }
            }
            Operation::Release(len) => {
                let mut grant = consumer.grant().unwrap();
                assert_eq!(queue, grant.slices().concat());
                assert_eq!(grant.ring_is_full(), used >= size - 1);
                grant.release_first(len);
                state.read += queue.drain(..len.min(queue.len())).len();
                state.granted = queue.len();
                assert_eq!(queue, grant.slices().concat());
            }
            Operation::SkipToHead => {
                assert_eq!(consumer.skip_to_head(), position(state.written));
                queue.clear();
                (state.read, state.granted) = (state.written, 0);
            }
        }
        let aligned = |&count: &usize| position(count).0.is_multiple_of(alignment as u64);
        state.tail = (0..=state.read).rfind(aligned).unwrap_or(0);
        assert_eq!(producer.position(), position(state.written));
        assert_eq!(consumer.position(), position(state.read));
        assert_eq!(consumer.published_tail(), position(state.tail));
    }
    state
}

/// Returns the number of states.
fn explore<C: Counter>(shape: Shape) -> usize {
    let sized = [
        Operation::BeginFor,
        Operation::Skip,
        Operation::End,
        Operation::Release,
    ];
    let operations: Vec<_> = (0..=shape.size + 1)
        .flat_map(|len| sized.map(|operation| operation(len)))
        .chain([Operation::Begin, Operation::SkipToHead])
        .collect();
    let mut seen = HashSet::from([State::default()]);
    let mut paths = VecDeque::from([Vec::new()]);
    while let Some(path) = paths.pop_front() {
        for &operation in &operations {
            let path = [&path[..], &[operation]].concat();
            let state = std::panic::catch_unwind(|| replay::<C>(shape, &path))
                .unwrap_or_else(|_| panic!("{shape:?} fails after {path:?}"));
            if state.written <= 3 * shape.size && seen.insert(state) {
                paths.push_back(path);
            }
        }
    }
    seen.len()
}

fn explore_across<C: Counter>(last_position: u64) {
    for (size, alignment) in [(2, 1), (4, 1), (4, 2), (8, 4)] {
        let start = last_position - size as u64;
        let states = explore::<C>(Shape {
            size,
            alignment,
            start,
        });
        assert!(states > 3 * size * size, "only {states} states");
    }
}

#[test]
fn ring_is_a_queue_across_the_end_of_a_32_bit_counter() {
    explore_across::<AtomicU32>(u32::MAX.into());
}

#[test]
fn ring_is_a_queue_across_the_end_of_a_64_bit_counter() {
    explore_across::<AtomicU64>(u64::MAX);
}
