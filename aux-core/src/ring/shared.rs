//! The memory that both ends of a ring reach, and a ring over the caller's buffer.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use super::{Consumer, Counter, Grant, LayoutError, NativeCounter, Producer};
use crate::{Position, Width};

/// A ring over the caller's own buffer, for firmware, tests and software sources.
///
/// ```
/// use aux_core::{AuxFlags, Ring};
///
/// let mut buffer = [0; 64];
/// let mut ring: Ring = Ring::new(&mut buffer)?;
/// let (mut producer, mut consumer) = ring.split();
///
/// let mut segment = producer.begin()?;
/// let written = segment.write(0, b"trace");
/// segment.end(written, AuxFlags::NONE)?;
///
/// let grant = consumer.grant()?;
/// assert_eq!(grant.slices(), [&b"trace"[..], &[]]);
/// grant.release();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Ring<'a, C: Counter = NativeCounter> {
    head: OwnCacheLine<C>,
    tail: OwnCacheLine<C>,
    buffer: &'a mut [u8],
    tail_alignment: usize,
}

/// Keeps two cores from fighting over one line; a microcontroller has one core and little RAM.
#[cfg_attr(target_has_atomic = "64", repr(align(128)))]
pub(super) struct OwnCacheLine<C>(pub C);

impl<'a, C: Counter> Ring<'a, C> {
    /// An empty ring at position 0. The buffer's length must be a power of two.
    pub fn new(buffer: &'a mut [u8]) -> Result<Self, LayoutError> {
        check_size(buffer.len(), C::WIDTH)?;
        Ok(Self {
            head: OwnCacheLine(C::holding(0)),
            tail: OwnCacheLine(C::holding(0)),
            buffer,
            tail_alignment: 1,
        })
    }

    /// The same ring, emptied, with both counters at `position`.
    #[must_use]
    pub fn starting_at(self, position: Position) -> Self {
        self.head.0.publish(position.0);
        self.tail.0.publish(position.0);
        self
    }

    /// Makes the consumer publish only tails that are multiples of `alignment`.
    pub fn with_tail_alignment(mut self, alignment: usize) -> Result<Self, LayoutError> {
        check_tail_alignment(alignment, self.buffer.len())?;
        self.tail_alignment = alignment;
        Ok(self)
    }

    /// The two ends, which may go to different threads or interrupt levels.
    /// They continue from the counters as last published.
    pub fn split(&mut self) -> (Producer<'_, C>, Consumer<'_, C>) {
        let memory = NonNull::from(&mut *self.buffer);
        // SAFETY: `new` checked the size, and the buffer is borrowed for as long as its two ends.
        let shared = || unsafe { Shared::over([&self.head.0, &self.tail.0], memory, C::WIDTH) };
        let consumer = Consumer::new(shared(), self.tail_alignment);
        (Producer::new(shared()), consumer)
    }
}

pub(crate) const fn check_size(bytes: usize, width: Width) -> Result<(), LayoutError> {
    if bytes >= 2 && bytes.is_power_of_two() && bytes as u64 <= width.mask() {
        Ok(())
    } else {
        Err(LayoutError::Size { bytes })
    }
}

fn check_tail_alignment(alignment: usize, bytes: usize) -> Result<(), LayoutError> {
    if alignment.is_power_of_two() && alignment <= bytes / 2 {
        Ok(())
    } else {
        Err(LayoutError::TailAlignment { alignment, bytes })
    }
}

/// One end's view of a ring.
///
/// `size` is a power of two, and `base` is valid for that many bytes during `'a`.
/// The bytes from the tail to the head belong to the consumer, the rest to the producer.
pub(crate) struct Shared<'a, C> {
    pub(super) head: &'a C,
    pub(super) tail: &'a C,
    base: NonNull<u8>,
    pub(super) size: usize,
    /// The bits of a counter that count.
    mask: u64,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: the counters are atomics, and each end touches only the bytes that they give it.
unsafe impl<C: Counter> Send for Shared<'_, C> {}
// SAFETY: as above; writing needs `&mut` of the producer.
unsafe impl<C: Counter> Sync for Shared<'_, C> {}

impl<'a, C: Counter> Shared<'a, C> {
    /// # Safety
    ///
    /// `memory` is valid for `'a`, and its length passes [`check_size`]. It gets at most one
    /// producer and one consumer, with these counters, and nothing else uses their bytes.
    pub(crate) unsafe fn over(
        [head, tail]: [&'a C; 2],
        memory: NonNull<[u8]>,
        width: Width,
    ) -> Self {
        Self {
            head,
            tail,
            base: memory.cast(),
            size: memory.len(),
            mask: width.mask(),
            memory: PhantomData,
        }
    }

    /// The consumer of a ring that something outside this program fills.
    ///
    /// # Safety
    ///
    /// `memory` stays readable for `'a`. Its writer leaves the bytes between `tail` and
    /// `head` alone, given tails that are multiples of `tail_alignment`. Nothing else
    /// stores to `tail`.
    #[cfg(all(target_has_atomic = "64", not(loom)))]
    pub(crate) unsafe fn foreign_consumer(
        counters: [&'a C; 2],
        memory: NonNull<[u8]>,
        width: Width,
        tail_alignment: usize,
    ) -> Result<Consumer<'a, C>, LayoutError> {
        check_size(memory.len(), width)?;
        check_tail_alignment(tail_alignment, memory.len())?;
        // SAFETY: the size is checked, and the rest is the caller's promise.
        let shared = unsafe { Self::over(counters, memory, width) };
        Ok(Consumer::new(shared, tail_alignment))
    }

    /// How far the counter value `raw` is past `from`.
    #[inline]
    pub(super) fn distance(&self, from: Position, raw: u64) -> u64 {
        Position(raw).since(from) & self.mask
    }

    #[inline]
    pub(super) fn ring(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.base.as_ptr(), self.size)
    }

    #[inline]
    pub(super) fn spans(&self, start: Position, len: usize) -> [*mut [u8]; 2] {
        spans(self.ring(), start, len)
    }
}

/// The `len` bytes from `start`, cut at the wrap. They lie within the ring whatever `len` is.
#[inline]
pub(crate) fn spans(ring: *mut [u8], start: Position, len: usize) -> [*mut [u8]; 2] {
    let (base, size) = (ring.cast::<u8>(), ring.len());
    let len = len.min(size);
    let offset = start.0 as usize & size.wrapping_sub(1);
    let first = len.min(size.wrapping_sub(offset));
    [
        ptr::slice_from_raw_parts_mut(base.wrapping_add(offset), first),
        ptr::slice_from_raw_parts_mut(base, len.wrapping_sub(first)),
    ]
}

impl<C: Counter> Grant<'_, '_, C> {
    /// The first `len` unread bytes.
    #[inline]
    pub(super) fn unread(&self, len: usize) -> [&[u8]; 2] {
        let [first, second] = self.consumer.shared.spans(self.start, len.min(self.len));
        // SAFETY: `grant` saw a head `self.len` past `start`, and the published
        // tail is not past `start`, so the producer leaves these bytes alone. Moving the
        // tail needs `&mut self`, which ends this borrow.
        unsafe { [&*first, &*second] }
    }
}

impl<C: Counter> Producer<'_, C> {
    /// The free bytes from the head on.
    #[inline]
    pub(super) fn unwritten(&mut self) -> [&mut [u8]; 2] {
        let [first, second] = self.shared.spans(self.head, self.room);
        // SAFETY: `begin` saw a tail that leaves `room` bytes after the head, and tails
        // only advance, so no grant covers them. The two spans are disjoint. Moving the
        // head needs `&mut self`, which ends this borrow.
        unsafe { [&mut *first, &mut *second] }
    }
}
