//! A lock-free ring with one producer and one consumer.
//!
//! The names are the kernel's: the producer advances the *head*, the consumer
//! the *tail*. Both run free and are never masked, so a full ring
//! (head − tail = size) differs from an empty one.

mod cache;
mod consumer;
mod counter;
#[cfg(not(loom))]
mod fixed;
mod producer;
mod shared;

use core::fmt;

pub(crate) use cache::Cache;
pub use cache::CacheHook;
pub use consumer::{Consumer, Grant, Overrun};
pub use counter::{Counter, NativeCounter};
#[cfg(not(loom))]
pub use fixed::StaticRing;
pub use producer::{Ended, Full, Producer, Segment, TooLong};
pub use shared::Ring;
#[cfg(all(target_has_atomic = "64", not(loom)))]
pub(crate) use shared::Shared;
pub(crate) use shared::{check_size, spans};

use crate::Position;

/// The `len` bytes from `start` in a ring that stands still, cut at the wrap.
pub(crate) fn slices(ring: &[u8], start: Position, len: usize) -> [&[u8]; 2] {
    let offset = start.0 as usize & ring.len().saturating_sub(1);
    let (early, late) = ring.split_at_checked(offset).unwrap_or_default();
    let first = late.get(..len).unwrap_or(late);
    let second = early.get(..len.wrapping_sub(first.len()));
    [first, second.unwrap_or(early)]
}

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
    /// The cache line is no power of two, or the ring does not start and end on its edge.
    CacheLine {
        /// The line given.
        line: usize,
        /// Where the ring starts.
        address: usize,
        /// The size of the ring.
        bytes: usize,
    },
    /// The hardware's burst leaves nothing of the ring to read.
    Burst {
        /// The burst given.
        burst: usize,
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
            Self::CacheLine {
                line,
                address,
                bytes,
            } => write!(
                f,
                "a cache line of {line} is not a power of two that divides a ring of {bytes} bytes at {address:#x}"
            ),
            Self::Burst { burst, bytes } => {
                write!(
                    f,
                    "a burst of {burst} bytes needs a larger ring than {bytes}"
                )
            }
        }
    }
}

impl core::error::Error for LayoutError {}
