//! Tells from a ring's contents whether the hardware went round, when the head is only an offset.

use super::{Snapshot, offset};
use crate::Position;

/// The longest run of zeros that a driver writes: one SPE record, or PT's 512 bytes.
const LONGEST_PADDING: usize = 2048;

/// The lengths over which the end of a snapshot is remembered. The longest that new
/// trace has not reached is compared, so the short ones serve a nearly complete lap.
const WINDOWS: [usize; 4] = [16, 256, 4096, LONGEST_WINDOW];
const LONGEST_WINDOW: usize = 64 << 10;

#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) struct Laps {
    /// Where the last snapshot ended.
    end: Position,
    /// Of each window before `end`.
    hashes: [u64; WINDOWS.len()],
}

impl Laps {
    pub(super) const fn new() -> Self {
        Self {
            end: Position(0),
            hashes: [0; WINDOWS.len()],
        }
    }

    /// All that is new since the last call.
    pub(super) fn follow<'r>(&mut self, head: Position, ring: &'r [u8]) -> Snapshot<'r> {
        let distance = offset(Position(head.since(self.end)), ring);
        let mut end = self.end.advance(distance as u64);
        let lapped = lapped_fresh_ring(end, ring).or_else(|| self.lapped_last(distance, ring));
        // In doubt, take the whole ring. Before the first snapshot the rest of it is only zeros.
        if lapped.unwrap_or(self.end != Position(0)) {
            end = end.advance(ring.len() as u64);
        }
        let mut snapshot = Snapshot::ending_at(end, end.since(self.end), ring);
        snapshot.uncertain = lapped.is_none();
        self.end = end;
        self.hashes = WINDOWS.map(|len| hash(FRESH_HASH, self.window(len, ring)));
        snapshot
    }

    /// Whether the end of the last snapshot was overwritten. `None` if there is none, if
    /// `distance` alone reaches it, or if it is so uniform that a lap might have left it equal.
    fn lapped_last(&self, distance: usize, ring: &[u8]) -> Option<bool> {
        if self.end == Position(0) {
            return None;
        }
        let untouched = ring.len().saturating_sub(distance);
        let mut windows = WINDOWS.iter().zip(&self.hashes);
        let (&len, &remembered) = windows.rfind(|&(&len, _)| len <= untouched)?;
        if hash(FRESH_HASH, self.window(len, ring)) != remembered {
            return Some(true);
        }
        let mut bytes = self.window(len, ring);
        let first = bytes.next();
        bytes.any(|byte| Some(byte) != first).then_some(false)
    }

    fn window<'r>(&self, len: usize, ring: &'r [u8]) -> impl Iterator<Item = &'r u8> + use<'r> {
        let [first, second] = Snapshot::ending_at(self.end, len as u64, ring).slices();
        first.iter().chain(second)
    }
}

/// Whether there is trace beyond `end`, where the fresh ring had zeros. `None` if `end` is
/// past the first lap, or the zeros are few enough to be padding.
fn lapped_fresh_ring(end: Position, ring: &[u8]) -> Option<bool> {
    let beyond = ring.get(usize::try_from(end.0).ok()?..)?;
    if beyond.iter().take(LONGEST_WINDOW).any(|&byte| byte != 0) {
        return Some(true);
    }
    (beyond.len() > LONGEST_PADDING).then_some(false)
}

pub(crate) const FRESH_HASH: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a, continued from `start`.
pub(crate) fn hash<'r>(start: u64, bytes: impl Iterator<Item = &'r u8>) -> u64 {
    bytes.fold(start, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}
