//! What the kernel's page allocator does for a ring, and what it cannot.
//!
//! The limits are those of a 64-bit kernel with the default largest order.

use super::{ByteOrder, PageOrder, PageSize, RingSize, Watermark};
use crate::Driver;

const POINTER_BYTES: u64 = 8;
/// `struct perf_buffer`, which precedes a data ring's page pointers. Its size
/// varies by release; any size below a page gives the same limits.
const DATA_HEADER_BYTES: u64 = 240;
/// `perf_data_size` computes a data ring's length in an `int`.
const MAX_DATA_ORDER: ByteOrder = ByteOrder::holding(1 << 30);

impl PageSize {
    /// The largest block that the kernel allocates in one piece.
    pub const fn max_order(self) -> PageOrder {
        PageOrder(match self {
            Self::Kib4 => 10,
            Self::Kib16 => 11,
            Self::Kib64 => 13,
        })
    }
}

impl RingSize {
    /// The order of the array in which the kernel lists a data ring's pages.
    pub const fn data_array_order(self) -> ByteOrder {
        let pointers = self.pages().saturating_mul(POINTER_BYTES);
        ByteOrder::holding(pointers.saturating_add(DATA_HEADER_BYTES))
    }

    /// The largest data ring: 1 GiB.
    ///
    /// With 4 KiB pages that is also the last size whose
    /// [array](Self::data_array_order) the allocator can provide.
    pub const fn max_data(page: PageSize) -> Self {
        Self::of_order(MAX_DATA_ORDER.in_pages(page), page)
    }

    /// The largest AUX ring: its array of page pointers fills the largest block.
    pub const fn max_aux(page: PageSize) -> Self {
        let pointers = page.bytes_in(page.max_order().pages()) / POINTER_BYTES;
        Self::of_order(PageOrder(pointers.trailing_zeros()), page)
    }

    /// The smallest AUX ring that `driver` accepts. Outside overwrite mode a
    /// [`Consumer`](crate::Consumer) needs twice the tail's alignment, so two pages for PT.
    pub const fn min_aux(driver: Driver, page: PageSize) -> Self {
        let order = match driver {
            Driver::IntelPt | Driver::Etr => 0,
            Driver::Trbe | Driver::Spe => 1,
        };
        Self::of_order(PageOrder(order), page)
    }
}

/// How a kernel picks the size of the contiguous chunks of an AUX ring.
///
/// Distributions backport these rules, so a release number does not settle
/// which one applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Chunking {
    /// Half the ring, whatever the watermark: before commit d68e6799a5c8.
    HalfRing,
    /// The watermark, rounded up: since that commit, as in Linux 6.1.
    Watermark,
    /// Like `Watermark` for Intel PT and single pages for the Arm drivers:
    /// since commit 18049c8cff9c, as in Debian's Linux 6.12.
    PerDriver,
}

impl Chunking {
    /// The order that the kernel asks for. It takes less, silently, when memory
    /// is fragmented. An overwriting ring has no `watermark`.
    pub const fn order(
        self,
        driver: Driver,
        aux: RingSize,
        watermark: Option<Watermark>,
    ) -> PageOrder {
        let page = aux.page_size();
        let wanted = match (self, watermark) {
            (Self::PerDriver, _) if !matches!(driver, Driver::IntelPt) => PageOrder(0),
            (_, None) => aux.order(),
            (Self::HalfRing, Some(_)) => PageOrder(aux.order().get().saturating_sub(1)),
            (_, Some(watermark)) => ByteOrder::holding(watermark.bytes() as u64).in_pages(page),
        };
        wanted.at_most(aux.order()).at_most(page.max_order())
    }
}
