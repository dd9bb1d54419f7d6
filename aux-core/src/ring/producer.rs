//! The writing end, with the rules of the kernel's `perf_aux_output_*` calls.

use core::fmt;

use super::shared::Shared;
use super::{Cache, CacheHook, Counter, LayoutError, NativeCounter};
use crate::record::Aux;
use crate::{AuxFlags, Position};

/// The writing end of a [`Ring`](crate::Ring).
pub struct Producer<'a, C: Counter = NativeCounter> {
    pub(super) shared: Shared<'a, C>,
    pub(super) head: Position,
    /// The tail as last seen.
    tail: Position,
    /// The bytes after `head` that the open segment may fill; never more than `tail` leaves.
    pub(super) room: usize,
    /// The multiple of the watermark at which the reader was last woken.
    mark: Position,
    /// Never 0.
    watermark: usize,
    cache: Cache,
}

/// The ring has no room. The kernel would now stop tracing and wake the reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Full;

/// More bytes than the segment has room for. Nothing was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct TooLong {
    /// The bytes asked for.
    pub bytes: usize,
    /// The bytes there was room for.
    pub room: usize,
}

/// What the kernel would do as a segment ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Ended {
    /// The record that it would write: none for an empty segment with nothing to report.
    pub record: Option<Aux>,
    /// Whether it would wake the reader.
    pub wake: bool,
}

impl<'a, C: Counter> Producer<'a, C> {
    pub(crate) fn new(shared: Shared<'a, C>) -> Self {
        let head = Position(shared.head.observe());
        let producer = Self {
            tail: Position(shared.tail.observe()),
            shared,
            head,
            room: 0,
            mark: head,
            watermark: 1,
            cache: Cache::NONE,
        };
        producer.with_watermark(0)
    }

    /// Wakes the reader every `bytes` bytes. As in the kernel, 0 means half the ring.
    #[must_use]
    pub fn with_watermark(mut self, bytes: usize) -> Self {
        self.watermark = if bytes == 0 { self.size() / 2 } else { bytes };
        // Counting from the buffer's start puts the marks where a ring begun at 0 has them.
        let offset = self.head.0 as usize & self.size().wrapping_sub(1);
        let past_mark = offset.checked_rem(self.watermark).unwrap_or(0);
        self.mark = Position(self.head.0.wrapping_sub(past_mark as u64));
        self
    }

    /// Calls `clean` on written bytes before they are published, for a consumer
    /// whose DMA goes past this core's cache.
    #[must_use]
    pub fn with_cache_clean(mut self, clean: CacheHook) -> Self {
        self.cache.hook = Some(clean);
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

    /// The position of the next byte to write.
    pub fn position(&self) -> Position {
        self.head
    }

    /// Starts a segment. The tail is read now and not again until the next one.
    #[inline]
    pub fn begin(&mut self) -> Result<Segment<'_, 'a, C>, Full> {
        self.begin_for(usize::MAX)
    }

    /// Starts a segment, reading the tail only if the one last seen leaves fewer than `bytes`
    /// free. That spares a software source a cache miss for each small piece. The segment
    /// may still be shorter than `bytes`.
    #[inline]
    pub fn begin_for(&mut self, bytes: usize) -> Result<Segment<'_, 'a, C>, Full> {
        self.room = self.room_to_tail();
        if self.room <= bytes.max(1) {
            self.tail = Position(self.shared.tail.observe());
            self.room = self.room_to_tail();
        }
        if self.room > 1 {
            Ok(Segment { producer: self })
        } else {
            Err(Full)
        }
    }

    #[inline]
    fn room_to_tail(&self) -> usize {
        let used = self.shared.distance(self.tail, self.head.0);
        (self.size() as u64).saturating_sub(used) as usize
    }

    /// The segment last begun, with what is left of its room and without a new look at
    /// the tail: for hardware that fills one segment over many calls.
    pub fn resume(&mut self) -> Segment<'_, 'a, C> {
        Segment { producer: self }
    }

    /// Publishes `bytes`, which are at most `room`, and applies the wake test.
    #[inline]
    fn publish(&mut self, bytes: usize) -> bool {
        self.cache.maintain(self.shared.spans(self.head, bytes));
        self.head = self.head.advance(bytes as u64);
        self.room = self.room.saturating_sub(bytes);
        self.shared.head.publish(self.head.0);

        let since_mark = self.head.since(self.mark);
        let wake = since_mark >= self.watermark as u64;
        if wake {
            // Below watermark + size, so it fits, and a small core needs no 64-bit division.
            let past = (since_mark as usize).checked_rem(self.watermark);
            self.mark = Position(self.head.0.wrapping_sub(past.unwrap_or(0) as u64));
        }
        wake
    }
}

/// Free space, on loan between a begin and an end. Dropping it publishes nothing.
#[must_use = "nothing is published until the segment ends"]
pub struct Segment<'p, 'a, C: Counter = NativeCounter> {
    producer: &'p mut Producer<'a, C>,
}

impl<C: Counter> Segment<'_, '_, C> {
    /// The position of the segment's first byte.
    pub fn position(&self) -> Position {
        self.producer.head
    }

    /// The free bytes as the kernel counts them: one fewer than [`Self::slices`] lends.
    /// Intel PT uses that last byte too.
    #[inline]
    pub fn free(&self) -> usize {
        self.producer.room.saturating_sub(1)
    }

    /// The head at which the reader is next woken.
    pub fn wakeup(&self) -> Position {
        self.producer.mark.advance(self.producer.watermark as u64)
    }

    /// The free space from the head on. The second slice follows the wrap.
    #[inline]
    pub fn slices(&mut self) -> [&mut [u8]; 2] {
        self.producer.unwritten()
    }

    /// Copies as much of `bytes` as fits to `offset` bytes into the segment, and says how much.
    #[inline]
    pub fn write(&mut self, mut offset: usize, bytes: &[u8]) -> usize {
        // The usual case, in which a length that the caller fixes needs no call to memcpy.
        let [first, _] = self.slices();
        if let Some(to) = first
            .get_mut(offset..)
            .and_then(|room| room.get_mut(..bytes.len()))
        {
            to.copy_from_slice(bytes);
            return bytes.len();
        }
        let mut rest = bytes;
        for span in self.slices() {
            let skipped = offset.min(span.len());
            offset = offset.wrapping_sub(skipped);
            let span = span.get_mut(skipped..).unwrap_or_default();
            let len = span.len().min(rest.len());
            if let (Some(to), Some((from, after))) =
                (span.get_mut(..len), rest.split_at_checked(len))
            {
                to.copy_from_slice(from);
                rest = after;
            }
        }
        bytes.len().wrapping_sub(rest.len())
    }

    /// Publishes `bytes` of padding that no record will cover, and says whether to wake the reader.
    pub fn skip(&mut self, bytes: usize) -> Result<bool, TooLong> {
        let room = self.free();
        if bytes > room {
            return Err(TooLong { bytes, room });
        }
        Ok(self.producer.publish(bytes))
    }

    /// Publishes the first `bytes` of the segment as trace.
    #[inline]
    pub fn end(self, bytes: usize, flags: AuxFlags) -> Result<Ended, TooLong> {
        let room = self.producer.room;
        if bytes > room {
            return Err(TooLong { bytes, room });
        }
        let record = (bytes > 0 || flags.reports_a_gap()).then_some(Aux {
            offset: self.producer.head.0,
            size: bytes as u64,
            flags,
        });
        let wake = self.producer.publish(bytes) || flags.contains(AuxFlags::TRUNCATED);
        self.producer.room = 0;
        Ok(Ended { record, wake })
    }
}

impl fmt::Display for Full {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the ring is full")
    }
}

impl fmt::Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, room } = self;
        write!(f, "{bytes} bytes do not fit a segment of {room}")
    }
}

impl core::error::Error for Full {}
impl core::error::Error for TooLong {}
