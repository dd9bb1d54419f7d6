//! The reading end: borrow what has arrived, then release it.

use core::fmt;
use core::sync::atomic::{Ordering::SeqCst, fence};

use super::shared::Shared;
use super::{Cache, CacheHook, Counter, LayoutError, NativeCounter};
use crate::Position;

/// The reading end of a ring, from [`Ring::split`](crate::Ring::split) or a control page.
pub struct Consumer<'a, C: Counter = NativeCounter> {
    pub(super) shared: Shared<'a, C>,
    /// The next byte to read. Exact, and 64 bits wide whatever the counters are.
    read: Position,
    /// The newest head seen: at most the ring's size past `published`.
    seen: Position,
    /// The tail that the producer sees: `read`, less what the alignment holds back.
    published: Position,
    /// The bits that a published tail may have.
    tail_mask: u64,
    cache: Cache,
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
            seen: tail,
            published: tail,
            tail_mask: (tail_alignment as u64).wrapping_neg(),
            cache: Cache::NONE,
        }
    }

    /// Calls `invalidate` on newly arrived bytes before they are lent, for a
    /// producer whose DMA goes past this core's cache.
    #[must_use]
    pub fn with_cache_invalidate(mut self, invalidate: CacheHook) -> Self {
        self.cache.hook = Some(invalidate);
        self
    }

    /// Widens what the cache hook is given to whole lines of `bytes`.
    ///
    /// # Errors
    ///
    /// If the ring does not start and end on a line's edge.
    pub fn with_cache_line(mut self, bytes: usize) -> Result<Self, LayoutError> {
        self.cache.set_line(bytes, self.shared.ring())?;
        Ok(self)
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
        let fresh = self.shared.distance(self.seen, head);
        if fresh > 0 {
            // A head that went back is nearly a whole counter ahead.
            if fresh > (self.size() as u64).wrapping_sub(self.used()) {
                return Err(Overrun {
                    head: Position(head),
                    tail: self.published,
                    size: self.size(),
                });
            }
            (self.cache).maintain(self.shared.spans(self.seen, fresh as usize));
            self.seen = self.seen.advance(fresh);
        }
        Ok(Grant {
            start: self.read,
            len: self.seen.since(self.read) as usize,
            consumer: self,
        })
    }

    /// The bytes that the producer may not write, as far as we have seen.
    #[inline]
    fn used(&self) -> u64 {
        self.seen.since(self.published)
    }

    /// Gives up all unread bytes and continues from the head, as after an
    /// [`Overrun`]. Returns the new position, which is behind the old one if a 64-bit
    /// head went back. A 32-bit head that went back counts as nearly 2^32 bytes ahead.
    pub fn skip_to_head(&mut self) -> Position {
        let head = self.shared.head.observe();
        self.seen = self.read.advance(self.shared.distance(self.read, head));
        self.read = self.seen;
        // The head may have gone back, so only the distances to it can be compared.
        if self.read.since(self.aligned_tail()) < self.used() {
            self.publish_tail();
        }
        self.read
    }

    #[inline]
    fn release_to(&mut self, read: Position) {
        self.read = read;
        // A ring that began unaligned must not have its tail rounded back past the start.
        if self.aligned_tail().since(self.published).cast_signed() > 0 {
            self.publish_tail();
        }
    }

    #[inline]
    fn aligned_tail(&self) -> Position {
        Position(self.read.0 & self.tail_mask)
    }

    #[inline]
    fn publish_tail(&mut self) {
        self.published = self.aligned_tail();
        self.shared.tail.publish(self.published.0);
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
    pub(super) consumer: &'c mut Consumer<'a, C>,
    /// The consumer's `read`, and the bytes from there to its `seen`. Copies stay in registers.
    pub(super) start: Position,
    pub(super) len: usize,
}

impl<C: Counter> Grant<'_, '_, C> {
    /// The position of the first byte.
    #[inline]
    pub fn position(&self) -> Position {
        self.start
    }

    /// The number of bytes on loan.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing is on loan.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the producer would find no room. It stops then, and the kernel writes no record of it.
    pub fn ring_is_full(&self) -> bool {
        self.consumer.used() >= self.consumer.size().wrapping_sub(1) as u64
    }

    #[inline]
    pub(crate) fn published_tail(&self) -> Position {
        self.consumer.published
    }

    #[inline]
    pub(crate) fn ring_size(&self) -> u64 {
        self.consumer.size() as u64
    }

    /// How far the head is now past an earlier `tail`.
    #[inline]
    pub(crate) fn fill_since(&self, tail: Position) -> u64 {
        // ORDERING: our new tail is visible before we load the head. perf_aux_output_end stores
        // the head before perf_aux_output_begin loads the tail, so one of us sees the other.
        fence(SeqCst);
        let shared = &self.consumer.shared;
        shared.distance(tail, shared.head.observe())
    }

    /// The bytes, oldest first. The second slice follows the wrap.
    #[inline]
    pub fn slices(&self) -> [&[u8]; 2] {
        self.unread(usize::MAX)
    }

    /// The oldest `bytes` bytes, or all if there are fewer.
    #[inline]
    pub fn first(&self, bytes: usize) -> [&[u8]; 2] {
        self.unread(bytes)
    }

    /// Hands the oldest `bytes` bytes back to the producer, or all if there are fewer.
    #[inline]
    pub fn release_first(&mut self, bytes: usize) {
        let bytes = bytes.min(self.len);
        self.len = self.len.wrapping_sub(bytes);
        self.start = self.start.advance(bytes as u64);
        self.consumer.release_to(self.start);
    }

    /// Hands all the bytes back to the producer.
    #[inline]
    pub fn release(mut self) {
        self.release_first(usize::MAX);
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
