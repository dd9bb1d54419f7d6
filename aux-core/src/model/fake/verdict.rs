//! Whether a reader got what the ring was given.

use core::fmt;

use crate::snapshot::{FRESH_HASH, hash};

/// How what a reader got differs from what was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Mismatch {
    /// It got too few bytes or too many.
    Length {
        /// What it should have got.
        expected: u64,
        /// What it got.
        got: u64,
    },
    /// It got as many as it should, and they are not the same.
    Bytes,
}

/// Sums up some bytes.
#[derive(Clone, Copy)]
pub(super) struct Digest {
    pub len: u64,
    hash: u64,
}

impl Digest {
    pub const EMPTY: Self = Self {
        len: 0,
        hash: FRESH_HASH,
    };

    pub(super) fn and(self, [first, second]: [&[u8]; 2]) -> Self {
        let len = first.len().wrapping_add(second.len());
        Self {
            len: self.len.wrapping_add(len as u64),
            hash: hash(self.hash, first.iter().chain(second)),
        }
    }

    pub(super) fn compare(self, bytes: &[u8]) -> Result<(), Mismatch> {
        let (expected, got) = (self.len, bytes.len() as u64);
        if expected != got {
            Err(Mismatch::Length { expected, got })
        } else if self.hash != hash(FRESH_HASH, bytes.iter()) {
            Err(Mismatch::Bytes)
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Length { expected, got } => {
                write!(f, "the reader got {got} bytes where there were {expected}")
            }
            Self::Bytes => f.write_str("the reader got other bytes than the ring held"),
        }
    }
}

impl core::error::Error for Mismatch {}
