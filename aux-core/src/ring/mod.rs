//! A lock-free ring with one producer and one consumer.
//!
//! The names are the kernel's: the producer advances the *head*, the consumer
//! the *tail*. Both run free and are never masked, so a full ring
//! (head − tail = size) differs from an empty one.

mod consumer;
mod counter;
mod producer;
mod shared;

use core::fmt;

pub use consumer::{Consumer, Grant, Overrun};
pub use counter::{Counter, NativeCounter};
pub use producer::{Ended, Full, Producer, Segment, TooLong};
pub use shared::Ring;
#[cfg(all(target_has_atomic = "64", not(loom)))]
pub(crate) use shared::Shared;

/// Cache maintenance on `len` bytes at `start`, for memory shared with DMA.
pub type CacheHook = fn(start: *const u8, len: usize);

/// Memory that cannot be a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LayoutError {
    /// The size is not a power of two from 2 up to half the counter's range.
    Size {
        /// The size given.
        bytes: usize,
    },
    /// The tail's alignment is not a power of two of at most half the ring.
    TailAlignment {
        /// The alignment given.
        alignment: usize,
        /// The size of the ring.
        bytes: usize,
    },
}

impl fmt::Display for LayoutError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size { bytes } => write!(
                f,
                "a ring of {bytes} bytes is not a power of two from 2 to half its counter's range"
            ),
            Self::TailAlignment { alignment, bytes } => write!(
                f,
                "a tail alignment of {alignment} is not a power of two up to half of {bytes} bytes"
            ),
        }
    }
}

impl core::error::Error for LayoutError {}
