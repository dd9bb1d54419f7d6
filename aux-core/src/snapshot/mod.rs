//! Reading a ring in overwrite mode, where the hardware ignores the tail.
//!
//! Stop the hardware, read the head, take a [`Snapshot`], copy it and start again.
//! What the head means depends on the PMU, so each ring needs a [`Rule`] of its own
//! from the time that it is mapped. A snapshot holds the newest
//! trace since the one before.
//!
//! ```
//! use aux_core::snapshot::Rule;
//! use aux_core::{Driver, Position};
//!
//! let ring = [0; 4096];
//! let mut rule = Rule::new(Driver::Etr);
//!
//! let wrapped = rule.take(Position(10_000), &ring, usize::MAX);
//! assert_eq!((wrapped.position(), wrapped.len()), (Position(10_000 - 4096), 4096));
//!
//! let next = rule.take(Position(10_100), &ring, usize::MAX);
//! assert_eq!((next.position(), next.len()), (Position(10_000), 100));
//! ```

mod laps;

use laps::Laps;
#[cfg(all(feature = "model", target_has_atomic = "64", not(loom)))]
pub(crate) use laps::{FRESH_HASH, hash};

use crate::{Driver, Position, Width};

/// The newest trace in a ring whose hardware is stopped.
///
/// It borrows the ring, so the ring cannot be written meanwhile:
///
/// ```compile_fail,E0506
/// let mut ring = [0; 64];
/// let mut rule = aux_core::snapshot::Rule::new(aux_core::Driver::IntelPt);
/// let snapshot = rule.take(aux_core::Position(8), &ring, 64);
/// ring[0] = 1;
/// snapshot.slices();
/// ```
#[derive(Clone, Copy)]
#[must_use = "the next snapshot will not hold these bytes"]
pub struct Snapshot<'r> {
    ring: &'r [u8],
    end: Position,
    /// At most the ring's length.
    len: usize,
    uncertain: bool,
}

impl<'r> Snapshot<'r> {
    /// The position of the first byte. [`Rule::take`] gives none before the end of the last snapshot.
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
        crate::ring::slices(self.ring, self.position(), self.len)
    }

    /// Whether the ring's contents could not show if the hardware had gone round.
    /// No new trace is left out for that, but the oldest bytes may repeat an earlier snapshot
    /// or be zeros, which decode as padding.
    pub fn wrap_is_uncertain(&self) -> bool {
        self.uncertain
    }

    /// Its newest `limit` bytes.
    pub fn newest(mut self, limit: usize) -> Self {
        self.len = self.len.min(limit);
        self
    }

    /// The same snapshot, begun earlier if that lets it start with `packet` and hold at most
    /// `limit` bytes. It then repeats the end of the last one, and decodes by itself.
    pub fn reaching_back_to(self, packet: &[u8], limit: usize) -> Self {
        let written = usize::try_from(self.end.0).unwrap_or(usize::MAX);
        let longest = limit.min(written).min(self.ring.len());
        let starts_with_it = |snapshot: &Self| {
            let [first, second] = snapshot.slices();
            first.iter().chain(second).take(packet.len()).eq(packet)
        };
        let mut longer = (self.len..=longest).map(|len| Self { len, ..self });
        match self.is_empty() {
            true => self,
            false => longer.find(starts_with_it).unwrap_or(self),
        }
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

    /// Leaves out what SPE's hardware has begun to overwrite: a record starts at each half of the ring.
    fn without_broken_half(mut self) -> Self {
        if self.len == self.ring.len() {
            let half = self.len / 2;
            let to_next_half = offset(self.end, self.ring).wrapping_neg() & half.saturating_sub(1);
            self.len = self.len.wrapping_sub(to_next_half);
        }
        self
    }
}

fn offset(position: Position, ring: &[u8]) -> usize {
    position.0 as usize & ring.len().saturating_sub(1)
}

/// One ring's place in its trace, and its driver's meaning of the head.
///
/// - **Intel PT**'s head is an offset in the ring, so a lap shows only in the contents: trace
///   where the fresh ring had zeros, or a change in the bytes, up to 64 KiB of them, that ended
///   the last snapshot. A lap that writes all those bytes again, in the same place, goes unnoticed.
/// - **SPE**'s is an offset up to and including the ring's size, and laps are found likewise. It
///   has no packet to synchronise on, but its driver starts a record at each half of the ring,
///   so after a lap the snapshot starts there.
/// - **CoreSight**'s counts every byte. A 32-bit kernel's wraps, and is extended here. That is
///   exact while less than 4 GiB is traced from one snapshot to the next.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Rule(Place);

#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Place {
    IntelPt(Laps),
    Spe(Laps),
    /// Where the last snapshot ended.
    CoreSight(Position),
}

/// The CoreSight formatter's frames, which a decoder needs whole.
const FRAME: usize = 16;

impl Rule {
    /// The rule for a newly mapped ring of `driver`: all zeros, with its head at 0.
    pub const fn new(driver: Driver) -> Self {
        Self(match driver {
            Driver::IntelPt => Place::IntelPt(Laps::new()),
            Driver::Spe => Place::Spe(Laps::new()),
            Driver::Trbe | Driver::Etr => Place::CoreSight(Position(0)),
        })
    }

    /// All the trace before `head` that is still in `ring`, whether or not it is new.
    pub fn take_all<'r>(&mut self, head: Position, ring: &'r [u8]) -> Snapshot<'r> {
        let new = self.take(head, ring, usize::MAX);
        let all = Snapshot {
            uncertain: new.uncertain,
            ..Snapshot::ending_at(new.end, new.end.0, ring)
        };
        match self.0 {
            Place::Spe(_) => all.without_broken_half(),
            Place::IntelPt(_) | Place::CoreSight(_) => all,
        }
    }

    /// The new trace before `head`, or its newest `limit` bytes. `ring` is the whole ring,
    /// whose length is a power of two.
    ///
    /// A `limit` may cut SPE's oldest record. For CoreSight it is rounded down to frames of 16 bytes.
    pub fn take<'r>(&mut self, head: Position, ring: &'r [u8], limit: usize) -> Snapshot<'r> {
        match &mut self.0 {
            Place::IntelPt(laps) => laps.follow(head, ring).newest(limit),
            Place::Spe(laps) => laps.follow(head, ring).without_broken_half().newest(limit),
            Place::CoreSight(end) => {
                // Only a 32-bit kernel's head, which is sign-extended, can seem to go back.
                let width = match head.0.cast_signed() < end.0.cast_signed() {
                    true => Width::Bits32,
                    false => Width::Bits64,
                };
                let fresh = head.since(*end) & width.mask();
                *end = end.advance(fresh);
                let snapshot = Snapshot::ending_at(*end, fresh, ring);
                match snapshot.len > limit {
                    true => snapshot.newest(limit & !(FRAME - 1)),
                    false => snapshot,
                }
            }
        }
    }
}
