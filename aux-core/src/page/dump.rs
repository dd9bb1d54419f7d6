//! A ring that stands still, as in a crash dump.

use core::fmt;

use zerocopy::FromBytes;

use super::MmapPage;
use crate::monitor::RECORD_ROOM;
use crate::{Overrun, Position, Width};

/// What was still unread in a copy of a ring.
///
/// ```
/// # use zerocopy::{FromZeros, IntoBytes};
/// # let mut page = aux_core::MmapPage::new_zeroed();
/// # (page.aux_size, page.aux_tail, page.aux_head) = (8, 14, 19);
/// # let (control_page, ring) = (page.as_bytes(), b"cde...ab");
/// let unread = aux_core::Dump::aux(control_page, ring)?;
/// assert_eq!(unread.slices().concat(), b"abcde");
/// # Ok::<(), aux_core::DumpError>(())
/// ```
#[derive(Clone, Copy)]
pub struct Dump<'r> {
    position: Position,
    slices: [&'r [u8]; 2],
    is_full: bool,
}

/// Copies that cannot be of a control page and its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum DumpError {
    /// The copy of the page is too short.
    Page {
        /// Its length.
        bytes: usize,
    },
    /// The copy of the ring is not of the size that the page gives, or that is no power of two.
    Size {
        /// The copy's length.
        bytes: usize,
        /// The size in the page.
        announced: u64,
    },
    /// The head cannot follow the tail.
    Overrun(Overrun),
}

impl<'r> Dump<'r> {
    /// The unread trace in a copy of an AUX ring, by a copy of its control page. Neither need
    /// be aligned, and the kernel may have had 32 bits or 64.
    ///
    /// A ring in overwrite mode has no tail: give its head to a [`Rule`](crate::snapshot::Rule).
    pub fn aux(page: &[u8], ring: &'r [u8]) -> Result<Self, DumpError> {
        let page = parse(page)?;
        Self::between(page.aux_tail, page.aux_head, page.aux_size, ring, 2)
    }

    /// The same for a data ring, whose slices [`Records`](crate::record::Records) parses.
    pub fn data(page: &[u8], ring: &'r [u8]) -> Result<Self, DumpError> {
        let page = parse(page)?;
        Self::between(
            page.data_tail,
            page.data_head,
            page.data_size,
            ring,
            RECORD_ROOM,
        )
    }

    /// The position of the first byte: the tail. A reader of Intel PT may have read up to a page past that.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The bytes, oldest first. The second slice follows the wrap.
    pub fn slices(&self) -> [&'r [u8]; 2] {
        self.slices
    }

    /// Whether the ring had no room for more trace, or for a usual record, so that what came next was lost.
    pub fn ring_is_full(&self) -> bool {
        self.is_full
    }

    fn between(
        tail: u64,
        head: u64,
        announced: u64,
        ring: &'r [u8],
        least_room: u64,
    ) -> Result<Self, DumpError> {
        let size = ring.len();
        if size as u64 != announced || !size.is_power_of_two() {
            let bytes = size;
            return Err(DumpError::Size { bytes, announced });
        }
        let (tail, head) = (Position(tail), Position(head));
        // A 32-bit kernel extends its head with zeros or with its sign.
        let is_short = u32::try_from(head.0).is_ok() || i32::try_from(head.0.cast_signed()).is_ok();
        let width = match is_short && head.since(tail) > announced {
            true => Width::Bits32,
            false => Width::Bits64,
        };
        let len = head.since(tail) & width.mask();
        if len > announced {
            return Err(DumpError::Overrun(Overrun { head, tail, size }));
        }
        Ok(Self {
            position: tail,
            slices: crate::ring::slices(ring, tail, len as usize),
            is_full: announced.wrapping_sub(len) < least_room,
        })
    }
}

fn parse(page: &[u8]) -> Result<MmapPage, DumpError> {
    let parsed = MmapPage::read_from_prefix(page).map(|(page, _)| page);
    parsed.map_err(|_| DumpError::Page { bytes: page.len() })
}

impl fmt::Display for DumpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Page { bytes } => write!(
                f,
                "a control page has at least {} bytes, and the copy has {bytes}",
                size_of::<MmapPage>()
            ),
            Self::Size { bytes, announced } => write!(
                f,
                "the copy of the ring has {bytes} bytes, where the control page gives {announced}; \
                 both must be the same power of two"
            ),
            Self::Overrun(overrun) => overrun.fmt(f),
        }
    }
}

impl core::error::Error for DumpError {}
