//! Reading a ring in overwrite mode, where the hardware ignores the tail.
//!
//! Stop the hardware, read the head, take a [`Snapshot`], copy it and start again.
//! What the head means depends on the PMU, so each has a type, and each ring needs a
//! value of its own from the time that it is mapped. A snapshot holds the newest
//! trace since the one before.
//!
//! ```
//! use aux_core::snapshot::CoreSight;
//! use aux_core::Position;
//!
//! let ring = [0; 4096];
//! let mut rule = CoreSight::new();
//!
//! let wrapped = rule.take(Position(10_000), &ring, usize::MAX);
//! assert_eq!((wrapped.position(), wrapped.len()), (Position(10_000 - 4096), 4096));
//!
//! let next = rule.take(Position(10_100), &ring, usize::MAX);
//! assert_eq!((next.position(), next.len()), (Position(10_000), 100));
//! ```

mod laps;

use laps::Laps;

use crate::{Driver, Position, Width};

/// The newest trace in a ring whose hardware is stopped.
///
/// It borrows the ring, so the ring cannot be written meanwhile:
///
/// ```compile_fail,E0506
/// let mut ring = [0; 64];
/// let snapshot = aux_core::snapshot::IntelPt::new().take(aux_core::Position(8), &ring, 64);
/// ring[0] = 1;
/// snapshot.slices();
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "the next snapshot will not hold these bytes"]
pub struct Snapshot<'r> {
    ring: &'r [u8],
    end: Position,
    /// At most the ring's length.
    len: usize,
    uncertain: bool,
}

impl<'r> Snapshot<'r> {
    /// The position of the first byte, which is not before the end of the last snapshot.
    ///
    /// For CoreSight it is the kernel's count. The heads of PT and SPE do not say how
    /// many laps went by, so there several laps count as one.
    pub fn position(&self) -> Position {
        Position(self.end.0.wrapping_sub(self.len as u64))
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no new trace.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes, oldest first. The second slice follows the wrap.
    pub fn slices(&self) -> [&'r [u8]; 2] {
        let start = offset(self.position(), self.ring);
        let (early, late) = self.ring.split_at_checked(start).unwrap_or_default();
        let first = late.get(..self.len).unwrap_or(late);
        let second = early.get(..self.len.wrapping_sub(first.len()));
        [first, second.unwrap_or(early)]
    }

    /// Whether the ring's contents could not show if the hardware had gone round.
    /// No new trace is left out for that, but the oldest bytes may repeat an earlier snapshot
    /// or be zeros, which decode as padding.
    pub fn wrap_is_uncertain(&self) -> bool {
        self.uncertain
    }

    /// The `len` bytes before `end`, or the whole ring if that is less.
    fn ending_at(end: Position, len: u64, ring: &'r [u8]) -> Self {
        Self {
            ring,
            end,
            len: len.min(ring.len() as u64) as usize,
            uncertain: false,
        }
    }

    fn newest(mut self, limit: usize) -> Self {
        self.len = self.len.min(limit);
        self
    }
}

fn offset(position: Position, ring: &[u8]) -> usize {
    position.0 as usize & ring.len().saturating_sub(1)
}

/// Intel PT, whose head is an offset in the ring.
///
/// A lap shows only in the ring's contents: trace where the fresh ring had zeros, or a
/// change in the bytes, up to 64 KiB of them, that ended the last snapshot. A lap that
/// writes all those bytes again, in the same place, goes unnoticed.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct IntelPt(Laps);

impl IntelPt {
    /// The rule for a ring that is still all zeros.
    pub const fn new() -> Self {
        Self(Laps::new())
    }

    /// The new trace before `head`, or its newest `limit` bytes. `ring` is the whole
    /// ring, whose length is a power of two.
    pub fn take<'r>(&mut self, head: Position, ring: &'r [u8], limit: usize) -> Snapshot<'r> {
        self.0.follow(head, ring).newest(limit)
    }
}

/// Arm SPE, whose head is an offset up to and including the ring's size.
///
/// Laps are found as for [`IntelPt`]. SPE has no packet to synchronise on, but its driver
/// starts a record at each half of the ring, so after a lap the snapshot starts there.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Spe(Laps);

impl Spe {
    /// The rule for a ring that is still all zeros.
    pub const fn new() -> Self {
        Self(Laps::new())
    }

    /// As [`IntelPt::take`]. A `limit` may cut the oldest record.
    pub fn take<'r>(&mut self, head: Position, ring: &'r [u8], limit: usize) -> Snapshot<'r> {
        let mut snapshot = self.0.follow(head, ring);
        if snapshot.len == ring.len() {
            let half = ring.len() / 2;
            let to_next_half = offset(head, ring).wrapping_neg() & half.saturating_sub(1);
            snapshot.len = ring.len().wrapping_sub(to_next_half);
        }
        snapshot.newest(limit)
    }
}

/// CoreSight's TRBE, ETR and ETF, whose head counts every byte.
///
/// A 32-bit kernel's head wraps, and is extended here. That is exact while less than
/// 4 GiB is traced from one snapshot to the next.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct CoreSight {
    /// Where the last snapshot ended.
    end: Position,
}

impl CoreSight {
    /// The formatter's frames, which a decoder needs whole.
    const FRAME: usize = 16;

    /// The rule for a ring whose head is still 0.
    pub const fn new() -> Self {
        Self { end: Position(0) }
    }

    /// As [`IntelPt::take`]. A `limit` that cuts is rounded down to whole frames of 16 bytes.
    pub fn take<'r>(&mut self, head: Position, ring: &'r [u8], limit: usize) -> Snapshot<'r> {
        // Only a 32-bit kernel's head, which is sign-extended, can seem to go back.
        let width = match head.0.cast_signed() < self.end.0.cast_signed() {
            true => Width::Bits32,
            false => Width::Bits64,
        };
        let fresh = head.since(self.end) & width.mask();
        self.end = self.end.advance(fresh);
        let snapshot = Snapshot::ending_at(self.end, fresh, ring);
        match snapshot.len > limit {
            true => snapshot.newest(limit & !(Self::FRAME - 1)),
            false => snapshot,
        }
    }
}

/// The rule of a driver that is chosen at run time.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Rule {
    /// For Intel PT.
    IntelPt(IntelPt),
    /// For SPE.
    Spe(Spe),
    /// For TRBE, ETR and ETF.
    CoreSight(CoreSight),
}

impl Rule {
    /// The rule for a newly mapped ring of `driver`.
    pub const fn new(driver: Driver) -> Self {
        match driver {
            Driver::IntelPt => Self::IntelPt(IntelPt::new()),
            Driver::Spe => Self::Spe(Spe::new()),
            Driver::Trbe | Driver::Etr => Self::CoreSight(CoreSight::new()),
        }
    }

    /// As [`IntelPt::take`], [`Spe::take`] or [`CoreSight::take`].
    pub fn take<'r>(&mut self, head: Position, ring: &'r [u8], limit: usize) -> Snapshot<'r> {
        match self {
            Self::IntelPt(rule) => rule.take(head, ring, limit),
            Self::Spe(rule) => rule.take(head, ring, limit),
            Self::CoreSight(rule) => rule.take(head, ring, limit),
        }
    }
}
