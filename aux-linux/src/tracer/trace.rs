//! What a take or a snapshot lends.

use std::fmt;

use aux_core::{Driver, Gap, Journal, Position};

use super::sideband::{Mapping, Sideband};
use aux_sys::mapping::Loan;
use aux_sys::unforked::Witness;

/// Intel PT's PSB+ with tracing off: the sync packet, MODE.Exec for our own word size, and PSBEND.
const PT_PREAMBLE: &[u8] = {
    const MODE: u8 = if usize::BITS == 64 { 1 } else { 2 };
    const SYNC: [u8; 2] = [0x02, 0x82];
    [
        SYNC,
        SYNC,
        SYNC,
        SYNC,
        SYNC,
        SYNC,
        SYNC,
        SYNC,
        [0x99, MODE],
        [0x02, 0x23],
    ]
    .as_flattened()
};

/// Trace on loan. Dropping a take frees its space in the ring.
#[must_use]
pub struct Trace<'t> {
    pub(super) bytes: Bytes<'t>,
    pub(super) position: Position,
    pub(super) sideband: &'t Sideband,
    pub(super) has_exited: bool,
    pub(super) witness: Witness<'t>,
}

pub(super) enum Bytes<'t> {
    Lent(Loan<'t>, Driver, &'t mut Journal),
    Copied {
        lead: &'t [u8],
        bytes: &'t [u8],
        gaps: &'t [Gap],
    },
}

impl Trace<'_> {
    /// What the hardware wrote, oldest first. A take is lent in place. One that crosses the ring's
    /// end is copied on newer kernels, where mapping the ring twice would leak locked memory.
    ///
    /// It suits a decoder that has seen the takes before it. One that starts here needs
    /// [`slices`](Self::slices), or it will skip to the next sync packet.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            _ if self.witness.has_forked() => &[],
            Bytes::Lent(loan, ..) => loan.bytes(),
            Bytes::Copied { bytes, .. } => bytes,
        }
    }

    /// What a new decoder needs first, and then the [bytes](Self::bytes). Joined, they decode by
    /// themselves. The first is a PSB+ for a take of Intel PT that lacks one, and older trace for a snapshot.
    pub fn slices(&self) -> [&[u8]; 2] {
        let bytes = self.bytes();
        let lacks_sync = |driver: Driver| {
            driver
                .sync_packet()
                .is_some_and(|sync| !bytes.starts_with(&sync))
        };
        match self.bytes {
            _ if bytes.is_empty() => [&[], bytes],
            Bytes::Lent(_, driver, _) if lacks_sync(driver) => [PT_PREAMBLE, bytes],
            Bytes::Lent(..) => [&[], bytes],
            Bytes::Copied { lead, .. } => [lead, bytes],
        }
    }

    /// The length of both [slices](Self::slices).
    pub fn len(&self) -> usize {
        self.slices().iter().map(|slice| slice.len()).sum()
    }

    /// Whether no trace arrived.
    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    /// Whether no gap is a loss, and the thread was still there to trace. A loss inside the CPU
    /// shows only in the trace itself.
    #[inline]
    pub fn is_whole(&self) -> bool {
        !self.gaps().iter().any(|gap| gap.kind.is_loss())
            && !self.has_exited
            && !self.witness.has_forked()
    }

    /// Whether every traced task has exited, and all of their trace was in earlier takes.
    pub fn is_past_the_end(&self) -> bool {
        self.has_exited
    }

    /// Where trace is or may be missing.
    #[inline]
    pub fn gaps(&self) -> &[Gap] {
        match &self.bytes {
            Bytes::Lent(.., journal) => journal.gaps(),
            Bytes::Copied { gaps, .. } => gaps,
        }
    }

    /// The position of the first of the [bytes](Self::bytes), to set beside those of the gaps.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The code that was mapped under trace since the last take or snapshot, oldest first.
    pub fn mappings(&self) -> impl Iterator<Item = Mapping> {
        self.sideband.mappings()
    }
}

impl Drop for Trace<'_> {
    #[inline]
    fn drop(&mut self) {
        if let (Bytes::Lent(loan, _, journal), false) = (&mut self.bytes, self.witness.has_forked())
        {
            loan.release(journal);
        }
    }
}

impl fmt::Debug for Trace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace")
            .field("position", &self.position)
            .field("bytes", &self.bytes().len())
            .field("gaps", &self.gaps())
            .finish_non_exhaustive()
    }
}
