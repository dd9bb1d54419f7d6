//! Trace in which every byte depends on its position, so that none can be misplaced unseen.

use aux_core::Position;

/// The `len` bytes from `start`. None is 0.
pub fn at(start: Position, len: usize) -> Vec<u8> {
    let byte = |position: Position| {
        let mixed = position.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56).max(1) as u8
    };
    (0..len as u64).map(|n| byte(start.advance(n))).collect()
}
