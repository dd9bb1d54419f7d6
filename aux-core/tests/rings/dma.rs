//! Hardware that has only an offset and a wrap bit. The fuzz target `dma` races it against the reader.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use aux_core::dma::{DmaConsumer, Registers};
use aux_core::{GapKind, LayoutError, Position};

use crate::trace::at;

const SIZE: usize = 128;

struct Channel<const BURST: usize> {
    memory: [AtomicU8; SIZE],
    written: Cell<usize>,
    wrapped: Cell<bool>,
}

impl<const BURST: usize> Channel<BURST> {
    fn new() -> Self {
        Self {
            memory: [0xee; SIZE].map(AtomicU8::new),
            written: Cell::new(0),
            wrapped: Cell::new(false),
        }
    }

    fn write(&self, bytes: &[u8]) {
        for &byte in bytes {
            let position = self.written.replace(self.written.get() + 1);
            self.memory[position % SIZE].store(byte, Relaxed);
            self.wrapped
                .set(self.wrapped.get() || position % SIZE == SIZE - 1);
        }
    }

    fn trace(&self, len: usize) {
        self.write(&at(Position(self.written.get() as u64), len));
    }
}

impl<const BURST: usize> Registers for &Channel<BURST> {
    const BURST: usize = BURST;

    fn offset(&mut self) -> usize {
        self.written.get() % SIZE
    }

    fn take_wrap(&mut self) -> bool {
        self.wrapped.take()
    }
}

#[test]
fn after_any_amount_from_any_offset_it_gives_the_newest_bytes_and_tells_of_any_loss() {
    for start in 0..SIZE - 8 {
        for len in 0..4 * SIZE {
            let channel = Channel::<8>::new();
            let mut consumer = DmaConsumer::new(&channel.memory, &channel).unwrap();
            let room = &mut [0; 2 * SIZE];
            channel.trace(start);
            assert_eq!(consumer.read(room).bytes, at(Position(0), start));

            channel.trace(len);
            let copied = consumer.read(room);
            let end = (start + len) as u64;
            let got = copied.bytes.len();
            assert_eq!(
                copied.bytes,
                at(Position(end - got as u64), got),
                "{start} {len}"
            );
            match copied.gap {
                None => assert_eq!((got, copied.position.0), (len, start as u64)),
                Some(GapKind::Overrun) => assert!(got == SIZE - 8 && len > got),
                // Too little of what it remembers was left to judge by.
                Some(_) => assert!(len % SIZE > SIZE - 8 - 32, "{start} {len}"),
            }
        }
    }
}

#[test]
fn trace_that_repeats_cannot_prove_a_single_wrap_and_says_so() {
    let channel = Channel::<0>::new();
    let mut consumer = DmaConsumer::new(&channel.memory, &channel).unwrap();
    let (room, turn) = (&mut [0; SIZE], b"one loop");
    channel.write(&turn.repeat(14));
    assert_eq!(consumer.read(room).gap, None);
    channel.write(&turn.repeat(4 + 16));
    assert_eq!(consumer.read(room).gap, Some(GapKind::RingFull));
}

#[test]
fn one_byte_that_a_lap_left_equal_proves_nothing() {
    let channel = Channel::<1>::new();
    let mut consumer = DmaConsumer::new(&channel.memory, &channel).unwrap();
    let room = &mut [0; SIZE];
    channel.trace(10);
    let last = consumer.read(room).bytes[9];
    channel.trace(SIZE - 1);
    channel.write(&[last]);
    channel.trace(SIZE - 2);
    assert_eq!(consumer.read(room).gap, Some(GapKind::RingFull));
}

#[test]
fn a_wrap_bit_that_comes_after_its_offset_is_no_lap() {
    let channel = Channel::<0>::new();
    let mut consumer = DmaConsumer::new(&channel.memory, &channel).unwrap();
    let room = &mut [0; SIZE];
    channel.trace(100);
    assert_eq!(consumer.read(room).bytes.len(), 100);
    channel.trace(40);
    channel.wrapped.set(false);
    let early = consumer.read(room);
    assert_eq!((early.bytes.len(), early.gap), (40, None));
    channel.wrapped.set(true);
    let late = consumer.read(room);
    assert_eq!((late.bytes.len(), late.gap), (0, None));
}

#[test]
fn memory_that_cannot_be_a_ring_is_refused() {
    let channel = Channel::<8>::new();
    let refusal = |len| DmaConsumer::new(&channel.memory[..len], &channel).unwrap_err();
    assert_eq!(refusal(100), LayoutError::Size { bytes: 100 });
    assert_eq!(refusal(8), LayoutError::Burst { burst: 8, bytes: 8 });
}
