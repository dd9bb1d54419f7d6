//! Trace in which every byte depends on its position, so that none can be misplaced unseen.

use aux_core::{AuxFlags, Consumer, Counter, Ended, Position, Producer};

/// The `len` bytes from `start`. None is 0.
pub fn at(start: Position, len: usize) -> Vec<u8> {
    let byte = |position: Position| {
        let mixed = position.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56).max(1) as u8
    };
    (0..len as u64).map(|n| byte(start.advance(n))).collect()
}

/// Publishes the next `len` bytes as one segment.
#[track_caller]
pub fn produce<C: Counter>(producer: &mut Producer<C>, len: usize) -> Ended {
    let mut segment = producer.begin().unwrap();
    assert_eq!(segment.write(0, &at(segment.position(), len)), len);
    segment.end(len, AuxFlags::NONE).unwrap()
}

/// Checks that exactly the next `len` bytes are waiting, and releases them.
#[track_caller]
pub fn consume<C: Counter>(consumer: &mut Consumer<C>, len: usize) {
    let start = consumer.position();
    let grant = consumer.grant().unwrap();
    assert_eq!((grant.position(), grant.len()), (start, len));
    assert_eq!(grant.is_empty(), len == 0);
    assert_eq!(grant.slices().concat(), at(start, len));
    grant.release();
    assert_eq!(consumer.position(), start.advance(len as u64));
}
