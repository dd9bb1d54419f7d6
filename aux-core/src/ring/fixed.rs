//! A ring that owns its buffer, for a `static`.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::shared::{OwnCacheLine, Shared, check_size};
use super::{Consumer, NativeCounter, Producer, counter::Word};

/// A ring of `N` bytes that can be a `static`. Each end can be had once, from any context.
///
/// ```
/// use aux_core::{AuxFlags, StaticRing};
///
/// static TRACE: StaticRing<1024> = StaticRing::new();
///
/// let mut producer = TRACE.producer().unwrap();
/// let mut segment = producer.begin()?;
/// let written = segment.write(0, b"trace");
/// segment.end(written, AuxFlags::NONE)?;
///
/// let mut consumer = TRACE.consumer().unwrap();
/// assert_eq!(consumer.grant()?.slices()[0], b"trace");
/// assert!(TRACE.producer().is_none() && TRACE.consumer().is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A size that is no power of two does not compile:
///
/// ```compile_fail,E0080
/// static TRACE: aux_core::StaticRing<1000> = aux_core::StaticRing::new();
/// ```
///
/// The buffer is aligned to 64 bytes, which is the longest [cache line](Consumer::with_cache_line)
/// that it is sure to suit. On a core with no compare-and-swap, such as a Cortex-M0, handing out
/// an end needs an implementation of the crate `critical-section`. Using the ends does not.
#[repr(C, align(64))]
pub struct StaticRing<const N: usize> {
    buffer: UnsafeCell<[u8; N]>,
    head: OwnCacheLine<NativeCounter>,
    tail: OwnCacheLine<NativeCounter>,
    producer_is_out: AtomicBool,
    consumer_is_out: AtomicBool,
}

// SAFETY: only the two ends reach the buffer, and there is never more than one of each.
unsafe impl<const N: usize> Sync for StaticRing<N> {}

impl<const N: usize> StaticRing<N> {
    /// An empty ring. It is all zeros, so it takes no flash.
    pub const fn new() -> Self {
        const {
            let fits = check_size(N, NativeCounter::WIDTH).is_ok();
            assert!(fits, "a ring's size is a power of two, from 2");
        }
        Self {
            buffer: UnsafeCell::new([0; N]),
            head: OwnCacheLine(NativeCounter::new(0)),
            tail: OwnCacheLine(NativeCounter::new(0)),
            producer_is_out: AtomicBool::new(false),
            consumer_is_out: AtomicBool::new(false),
        }
    }

    /// The writing end, the first time that it is asked for.
    pub fn producer(&self) -> Option<Producer<'_>> {
        Some(Producer::new(self.claim(&self.producer_is_out)?))
    }

    /// The reading end, the first time that it is asked for.
    pub fn consumer(&self) -> Option<Consumer<'_>> {
        Some(Consumer::new(self.claim(&self.consumer_is_out)?, 1))
    }

    fn claim(&self, is_out: &AtomicBool) -> Option<Shared<'_, NativeCounter>> {
        // ORDERING: the flag publishes nothing. It only picks one caller.
        #[cfg(target_has_atomic = "8")]
        let was_out = is_out.swap(true, Relaxed);
        #[cfg(not(target_has_atomic = "8"))]
        let was_out = critical_section::with(|_| {
            let was_out = is_out.load(Relaxed);
            is_out.store(true, Relaxed);
            was_out
        });
        let memory = NonNull::slice_from_raw_parts(NonNull::from(&self.buffer).cast(), N);
        let counters = [&self.head.0, &self.tail.0];
        // SAFETY: `new` checked the size, the cell lives as long as the counters, and each flag
        // lets one end be made.
        (!was_out).then(|| unsafe { Shared::over(counters, memory, NativeCounter::WIDTH) })
    }
}

impl<const N: usize> Default for StaticRing<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> core::fmt::Debug for StaticRing<N> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        (f.debug_struct("StaticRing").field("size", &N)).finish_non_exhaustive()
    }
}
