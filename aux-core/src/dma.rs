//! Reading a ring whose hardware knows no tail: it has only a write offset and a wrap bit, as a
//! circular DMA channel, an MTB or an ETB has.
//!
//! Such hardware may overwrite any byte at any time, so bytes are copied out and then checked.
//!
//! ```
//! use core::sync::atomic::AtomicU8;
//! use aux_core::GapKind;
//! use aux_core::dma::{DmaConsumer, Registers};
//!
//! /// A trace buffer that went round, and stopped three bytes in.
//! struct Stopped {
//!     wrapped: bool,
//! }
//!
//! impl Registers for Stopped {
//!     const BURST: usize = 0;
//!     fn offset(&mut self) -> usize {
//!         3
//!     }
//!     fn take_wrap(&mut self) -> bool {
//!         core::mem::take(&mut self.wrapped)
//!     }
//! }
//!
//! let ring = b"ijkdefgh".map(AtomicU8::new);
//! let mut consumer = DmaConsumer::new(&ring, Stopped { wrapped: true })?;
//! let mut room = [0; 8];
//! let copied = consumer.read(&mut room);
//! assert_eq!((copied.bytes, copied.gap), (&b"defghijk"[..], Some(GapKind::Overrun)));
//! # Ok::<(), aux_core::LayoutError>(())
//! ```

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, fence};

use crate::ring::{Cache, check_size, spans};
use crate::{CacheHook, GapKind, LayoutError, Position, Width};

/// How many of the newest bytes are remembered, to tell one wrap from several.
const WITNESS: usize = 32;

/// The hardware that fills the ring. It began at offset 0, with its wrap bit clear.
pub trait Registers {
    /// How many bytes from the offset on it may have overwritten already: its longest burst,
    /// or 0 if it is stopped while it is read.
    const BURST: usize;

    /// Where it writes next. All before that has reached memory.
    fn offset(&mut self) -> usize;

    /// Whether it has gone from the ring's end to its start since the last call.
    fn take_wrap(&mut self) -> bool;
}

/// The reader of a ring that hardware fills without ever waiting.
///
/// One bit cannot count, so after a wrap it checks that the last 32 bytes that it saw are still
/// there; in a ring under 128 bytes, at least a quarter of the ring. Where that proves nothing, as
/// they are gone or also stand half a ring away, it says so. A lap goes unseen only if it writes
/// those very bytes in the same place, and not opposite.
pub struct DmaConsumer<'a, R> {
    memory: &'a [AtomicU8],
    registers: R,
    cache: Cache,
    /// The next byte to read.
    read: Position,
    /// The hardware is at least this far.
    head: Position,
    witness: Witness,
    /// Whether a wrap that has been counted may yet set the bit.
    bit_may_be_old: bool,
    /// Whether one is sure to, however late.
    bit_is_owed: bool,
    /// Yet to be reported.
    gap: Option<GapKind>,
}

/// The bytes before `end`, which a lap overwrites last.
#[derive(Clone, Copy)]
struct Witness {
    end: Position,
    bytes: [u8; WITNESS],
}

/// What one [read](DmaConsumer::read) gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[must_use = "it may tell of a gap"]
pub struct Copied<'o> {
    /// Trace with no break in it, none of which was given before.
    pub bytes: &'o [u8],
    /// The position of its first byte. Several laps between two reads may count as one.
    pub position: Position,
    /// Why it does not follow the last read's trace, if it does not:
    /// [`Overrun`](GapKind::Overrun) when the hardware has lapped the reader, and
    /// [`RingFull`](GapKind::RingFull) when it may have.
    pub gap: Option<GapKind>,
}

impl<'a, R: Registers> DmaConsumer<'a, R> {
    /// Reads `memory`, whose length is a power of two, from its start.
    ///
    /// # Errors
    ///
    /// If its length is not, or is no more than a burst.
    pub fn new(memory: &'a [AtomicU8], registers: R) -> Result<Self, LayoutError> {
        let bytes = memory.len();
        check_size(bytes, Width::NATIVE)?;
        if bytes <= R::BURST {
            let burst = R::BURST;
            return Err(LayoutError::Burst { burst, bytes });
        }
        let start = Position(0);
        Ok(Self {
            memory,
            registers,
            cache: Cache::NONE,
            read: start,
            head: start,
            // The first look replaces it, and needs none: any wrap before that is a lap.
            witness: Witness {
                end: start,
                bytes: [0; WITNESS],
            },
            bit_may_be_old: false,
            bit_is_owed: false,
            gap: None,
        })
    }

    /// Calls `invalidate` on bytes before they are read, in spans of whole lines of `line` bytes.
    ///
    /// # Errors
    ///
    /// If the memory does not start and end on a line's edge.
    pub fn with_cache_invalidate(
        mut self,
        invalidate: CacheHook,
        line: usize,
    ) -> Result<Self, LayoutError> {
        self.cache.set_line(line, self.ring())?;
        self.cache.hook = Some(invalidate);
        Ok(self)
    }

    /// Copies the oldest unread trace to `room`. After a lap, that is the oldest in the ring.
    ///
    /// Read at least twice for each lap of the hardware's. There may be more to read whenever
    /// this gives bytes or a gap.
    pub fn read<'o>(&mut self, room: &'o mut [u8]) -> Copied<'o> {
        self.look();
        let start = self.read;
        let len = room.len().min(self.head.since(start) as usize);
        let room = room.get_mut(..len).unwrap_or_default();
        self.copy(start, room);

        let is_sound = self.look();
        let overwritten = usize::try_from(self.read.since(start)).unwrap_or(usize::MAX);
        let bytes = room.get(overwritten..).filter(|_| is_sound);
        let (bytes, position) = (bytes.unwrap_or_default(), self.read);
        self.read = position.advance(bytes.len() as u64);
        Copied {
            bytes,
            position,
            gap: self.gap.take(),
        }
    }

    /// Follows the hardware, and gives up what it has overwritten. False if it may have made a
    /// lap that is not counted.
    fn look(&mut self) -> bool {
        let (size, old) = (self.memory.len() as u64, self.witness);
        // A wrap before the bit is taken is judged now, by the old witness. The new one is
        // copied before that, so that it can judge any later wrap.
        let early = self.follow_offset(self.head);
        let witness = self.before(early);
        let wrapped = self.registers.take_wrap();
        let again = self.before(old.end);
        let opposite = self.before(old.end.advance(size / 2));
        let late = self.follow_offset(early);

        let crossed = (late.0 ^ self.head.0) >= size;
        let lapped = match (wrapped, crossed) {
            (false, false) => Some(false),
            (true, false) if !self.bit_may_be_old => Some(true),
            _ => {
                let reached = late.since(old.end).saturating_add(R::BURST as u64);
                let intact = size.saturating_sub(reached).min(WITNESS as u64) as usize;
                let agree = |other: &[u8; WITNESS]| {
                    let pairs = old.bytes.iter().zip(other).rev();
                    pairs.take(intact).all(|(was, is)| was == is)
                };
                match agree(&again) {
                    false => Some(true),
                    // A few bytes may be equal by chance.
                    true if intact < WITNESS.min(self.memory.len() / 4) => None,
                    true => Some(false).filter(|_| !agree(&opposite)),
                }
            }
        };

        let lap = if lapped == Some(true) { size } else { 0 };
        self.head = late.advance(lap);
        self.bit_is_owed = (self.bit_is_owed || crossed) && !wrapped;
        self.bit_may_be_old = self.bit_is_owed || wrapped;
        self.witness = Witness {
            end: early.advance(lap),
            bytes: witness,
        };
        let readable = size.saturating_sub(R::BURST as u64);
        if self.head.since(self.read) > readable {
            self.read = Position(self.head.0.wrapping_sub(readable));
            self.gap = Some(GapKind::Overrun);
        } else if lapped != Some(false) {
            self.gap.get_or_insert(GapKind::RingFull);
        }
        lapped == Some(false)
    }

    /// The first position from `known` on that has the hardware's offset.
    fn follow_offset(&mut self, known: Position) -> Position {
        // ORDERING: the register is read after the bytes that it is to vouch for, and before
        // those that it announces. The partner is the hardware, which writes memory first.
        fence(SeqCst);
        let offset = Position(self.registers.offset() as u64);
        fence(SeqCst);
        known.advance(offset.since(known) & self.memory.len().wrapping_sub(1) as u64)
    }

    fn before(&self, end: Position) -> [u8; WITNESS] {
        let mut bytes = [0; WITNESS];
        let unused = WITNESS.saturating_sub(self.memory.len());
        let room = bytes.get_mut(unused..).unwrap_or_default();
        self.copy(Position(end.0.wrapping_sub(room.len() as u64)), room);
        bytes
    }

    fn copy(&self, start: Position, room: &mut [u8]) {
        self.cache.maintain(spans(self.ring(), start, room.len()));
        let offset = start.0 as usize & self.memory.len().wrapping_sub(1);
        let (early, late) = self.memory.split_at_checked(offset).unwrap_or_default();
        for (to, from) in room.iter_mut().zip(late.iter().chain(early)) {
            *to = from.load(Relaxed);
        }
    }

    fn ring(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.memory.as_ptr().cast_mut().cast(), self.memory.len())
    }
}

impl<R> core::fmt::Debug for DmaConsumer<'_, R> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        (f.debug_struct("DmaConsumer").field("position", &self.read)).finish_non_exhaustive()
    }
}
