//! The real producer and consumer under every interleaving and memory ordering that
//! loom can produce. It needs `--cfg loom`; `tests/proofs` runs it.
#![cfg(loom)]

use std::sync::Arc;

use aux_core::{AuxFlags, Counter, Position, Ring};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, AtomicU64};

const SIZE: usize = 4;

/// Loom cannot see plain memory, so each byte of the ring has a cell that is accessed with it.
struct Shadow {
    base: usize,
    cells: [UnsafeCell<()>; SIZE],
}

impl Shadow {
    fn cell(&self, byte: &u8) -> &UnsafeCell<()> {
        &self.cells[std::ptr::from_ref(byte).addr() - self.base]
    }
}

fn stream<C: Counter + 'static>(start: u64, tail_alignment: usize) {
    loom::model(move || {
        let buffer = Box::leak(Box::new([0; SIZE]));
        let (base, cells) = (buffer.as_ptr().addr(), Default::default());
        let shadow = Arc::new(Shadow { base, cells });
        let ring = Ring::<C>::new(buffer).unwrap().starting_at(Position(start));
        let ring = Box::leak(Box::new(ring.with_tail_alignment(tail_alignment).unwrap()));
        let (mut producer, mut consumer) = ring.split();

        let written = shadow.clone();
        let writer = loom::thread::spawn(move || {
            // The last segment can rest on an earlier look at the tail.
            for (wanted, most) in [(SIZE, 3), (SIZE, 1), (0, 3)] {
                let Ok(mut segment) = producer.begin_for(wanted) else {
                    continue;
                };
                let (first, mut room) = (segment.position(), 0);
                for byte in segment.slices().into_iter().flatten() {
                    written
                        .cell(byte)
                        .with_mut(|_| *byte = first.advance(room).0 as u8);
                    room += 1;
                }
                segment
                    .end(room.min(most) as usize, AuxFlags::NONE)
                    .unwrap();
            }
            producer.position()
        });

        let mut read = |most| {
            let mut grant = consumer.grant().unwrap();
            for (n, byte) in (0..).zip(grant.slices().into_iter().flatten()) {
                let value = shadow.cell(byte).with(|_| *byte);
                assert_eq!(value, grant.position().advance(n).0 as u8);
            }
            grant.release_first(most);
            grant.position()
        };
        for most in [1, 2, SIZE] {
            read(most);
        }
        let end = writer.join().unwrap();
        assert_eq!(read(SIZE), end);
    });
}

#[test]
fn no_byte_is_raced_for_across_the_end_of_a_64_bit_counter() {
    stream::<AtomicU64>(u64::MAX - 2, 1);
}

#[test]
fn no_byte_is_raced_for_with_32_bit_counters_and_an_aligned_tail() {
    stream::<AtomicU32>(u64::from(u32::MAX) - 3, 2);
}
