//! ETR: no interrupt. Hardware circles in its own buffer, and what fits of the
//! newest trace is copied when it stops.
//!
//! That buffer is never smaller than the ring, so only the free space limits what
//! survives. The model circles there, and needs no second buffer.

use core::cell::Cell;

use super::run::down;
use crate::{AuxFlags, Counter, Segment};

/// Four words of 0x7fffffff, which tell a decoder to resynchronise.
const BARRIER: [u8; 16] = 0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff_u128.to_le_bytes();

/// Adds `bytes` to the `written` that came before, over the oldest if need be.
pub(super) fn circle<C: Counter>(segment: &mut Segment<'_, '_, C>, written: u64, mut bytes: &[u8]) {
    let free = segment.free();
    let mut offset = written.checked_rem(free as u64).unwrap_or(0) as usize;
    while free > 0 && !bytes.is_empty() {
        let (now, later) = bytes
            .split_at_checked(free.saturating_sub(offset))
            .unwrap_or((bytes, &[]));
        segment.write(offset, now);
        (offset, bytes) = (0, later);
    }
}

/// The size and flags of the record for `written` bytes.
pub(super) fn survivors(free: usize, written: u64) -> (usize, AuxFlags) {
    match written <= free as u64 {
        true => (written as usize, AuxFlags::NONE),
        false => (down(free, BARRIER.len()), AuxFlags::TRUNCATED),
    }
}

/// After an overflow, brings the newest `kept` bytes to the front, under a barrier.
pub(super) fn unwind<C: Counter>(segment: &mut Segment<'_, '_, C>, written: u64, kept: usize) {
    let free = segment.free();
    let oldest = written
        .saturating_sub(kept as u64)
        .checked_rem(free as u64)
        .unwrap_or(0) as usize;
    let [first, second] = segment
        .slices()
        .map(|span| Cell::from_mut(span).as_slice_of_cells());
    let cell = |index: usize| {
        first
            .get(index)
            .or_else(|| second.get(index.wrapping_sub(first.len())))
    };
    // Three reversals make a rotation.
    for range in [0..oldest, oldest..free, 0..free] {
        for (low, high) in range
            .clone()
            .zip(range.rev())
            .take_while(|(low, high)| low < high)
        {
            if let (Some(low), Some(high)) = (cell(low), cell(high)) {
                low.set(high.replace(low.get()));
            }
        }
    }
    segment.write(0, &BARRIER);
}
