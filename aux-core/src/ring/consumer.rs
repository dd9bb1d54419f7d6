//! The reading end: borrow what has arrived, then release it.

use core::fmt;

use super::shared::Shared;
use super::{CacheHook, Counter, NativeCounter};
use crate::Position;

/// The reading end of a ring, from [`Ring::split`](crate::Ring::split) or a control page.
pub struct Consumer<'a, C: Counter = NativeCounter> {
    pub(super) shared: Shared<'a, C>,
    /// The next byte to read. Exact, and 64 bits wide whatever the counters are.
    pub(super) read: Position,
    /// The bytes from `read` to the newest head seen; at most the ring's size.
    pub(super) available: usize,
    /// The tail that the producer sees: `read`, less what the alignment holds back.
    published: Position,
    tail_alignment: usize,
    invalidate: Option<CacheHook>,
}

/// A head that cannot be right: more than a ring past the tail, or behind an earlier head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Overrun {
    /// The head as the producer published it.
    pub head: Position,
    /// The tail as the consumer published it.
    pub tail: Position,
    /// The size of the ring in bytes.
    pub size: usize,
}

impl<'a, C: Counter> Consumer<'a, C> {
    pub(super) fn new(shared: Shared<'a, C>, tail_alignment: usize) -> Self {
        let tail = Position(shared.tail.observe());
        Self {
            shared,
            read: tail,
            available: 0,
            published: tail,
            tail_alignment,
            invalidate: None,
        }
    }

    /// Calls `invalidate` on newly arrived bytes before they are lent, for a
    /// producer whose DMA goes past this core's cache.
    #[must_use]
    pub fn with_cache_invalidate(mut self, invalidate: CacheHook) -> Self {
        self.invalidate = Some(invalidate);
        self
    }

    /// The size of the ring in bytes.
    pub fn size(&self) -> usize {
        self.shared.size
    }

    /// The position of the next byte to read.
    pub fn position(&self) -> Position {
        self.read
    }

    /// The tail that the producer sees.
    pub fn published_tail(&self) -> Position {
        self.published
    }

    /// Borrows everything that has arrived, which may be nothing.
    #[inline]
    pub fn grant(&mut self) -> Result<Grant<'_, 'a, C>, Overrun> {
        let head = self.shared.head.observe();
        let used = self.shared.distance(self.published, head);
        let held_back = self.read.since(self.published);
        let seen = held_back.wrapping_add(self.available as u64);
        if used > self.shared.size as u64 || used < seen {
            return Err(Overrun {
                head: Position(head),
                tail: self.published,
                size: self.shared.size,
            });
        }
        if let Some(invalidate) = self.invalidate {
            let fresh = used.wrapping_sub(seen) as usize;
            let start = self.published.advance(seen);
            self.shared.maintain(invalidate, start, fresh);
        }
        self.available = used.wrapping_sub(held_back) as usize;
        Ok(Grant { consumer: self })
    }

    /// Gives up all unread bytes and continues from the head, as after an
    /// [`Overrun`]. Returns the new position, which is behind the old one if a 64-bit
    /// head went back.
    pub fn skip_to_head(&mut self) -> Position {
        let head = self.shared.head.observe();
        self.read = self.read.advance(self.shared.distance(self.read, head));
        self.available = 0;
        self.publish_tail();
        self.read
    }

    #[inline]
    fn release(&mut self, bytes: usize) {
        let bytes = bytes.min(self.available);
        self.available = self.available.wrapping_sub(bytes);
        self.read = self.read.advance(bytes as u64);
        self.publish_tail();
    }

    #[inline]
    fn publish_tail(&mut self) {
        let tail = Position(self.read.0 & !(self.tail_alignment as u64).wrapping_sub(1));
        // A ring that began unaligned must not have its tail rounded back past the start.
        if self.read.since(tail) < self.read.since(self.published) {
            self.published = tail;
            self.shared.tail.publish(tail.0);
        }
    }
}

/// Unread bytes, on loan. Dropping a grant releases nothing, so a failed write loses no trace.
///
/// Its slices cannot outlive a release:
///
/// ```compile_fail,E0505
/// fn read(consumer: &mut aux_core::Consumer) -> u8 {
///     let grant = consumer.grant().unwrap();
///     let [bytes, _] = grant.slices();
///     grant.release();
///     bytes[0]
/// }
/// ```
///
/// ```compile_fail,E0502
/// fn read(consumer: &mut aux_core::Consumer) -> u8 {
///     let mut grant = consumer.grant().unwrap();
///     let [bytes, _] = grant.slices();
///     grant.release_first(1);
///     bytes[0]
/// }
/// ```
#[must_use = "the bytes stay in the ring until they are released"]
pub struct Grant<'c, 'a, C: Counter = NativeCounter> {
    consumer: &'c mut Consumer<'a, C>,
}

impl<C: Counter> Grant<'_, '_, C> {
    /// The position of the first byte.
    #[inline]
    pub fn position(&self) -> Position {
        self.consumer.read
    }

    /// The number of bytes on loan.
    #[inline]
    pub fn len(&self) -> usize {
        self.consumer.available
    }

    /// Whether nothing is on loan.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the producer would find no room. It stops then, and the kernel writes no record of it.
    pub fn ring_is_full(&self) -> bool {
        let head = self.position().advance(self.len() as u64);
        head.since(self.consumer.published) >= self.consumer.size().wrapping_sub(1) as u64
    }

    /// The bytes, oldest first. The second slice follows the wrap.
    #[inline]
    pub fn slices(&self) -> [&[u8]; 2] {
        self.consumer.unread(usize::MAX)
    }

    /// The oldest `bytes` bytes, or all if there are fewer.
    #[inline]
    pub fn first(&self, bytes: usize) -> [&[u8]; 2] {
        self.consumer.unread(bytes)
    }

    /// Hands the oldest `bytes` bytes back to the producer, or all if there are fewer.
    #[inline]
    pub fn release_first(&mut self, bytes: usize) {
        self.consumer.release(bytes);
    }

    /// Hands all the bytes back to the producer.
    #[inline]
    pub fn release(self) {
        self.consumer.release(usize::MAX);
    }
}

impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ring overrun: head {:#x} cannot follow tail {:#x} in a ring of {} bytes",
            self.head.0, self.tail.0, self.size
        )
    }
}

impl core::error::Error for Overrun {}
