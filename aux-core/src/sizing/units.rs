//! Page sizes, ring sizes, and the two kinds of order.

/// The base page size. Huge pages play no part in a perf mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PageSize {
    /// 4 KiB: x86, and most Arm kernels.
    Kib4,
    /// 16 KiB.
    Kib16,
    /// 64 KiB.
    Kib64,
}

impl PageSize {
    /// The page size of `bytes`, if x86 or Arm has one.
    pub const fn from_bytes(bytes: u64) -> Option<Self> {
        match bytes {
            0x1000 => Some(Self::Kib4),
            0x4000 => Some(Self::Kib16),
            0x10000 => Some(Self::Kib64),
            _ => None,
        }
    }

    /// The size of one page.
    pub const fn bytes(self) -> u64 {
        1u64.wrapping_shl(self.shift())
    }

    /// The whole pages in `bytes`.
    pub const fn pages_in(self, bytes: u64) -> u64 {
        bytes.wrapping_shr(self.shift())
    }

    /// The bytes in `pages`, saturating.
    pub const fn bytes_in(self, pages: u64) -> u64 {
        pages.saturating_mul(self.bytes())
    }

    const fn shift(self) -> u32 {
        match self {
            Self::Kib4 => 12,
            Self::Kib16 => 14,
            Self::Kib64 => 16,
        }
    }
}

/// The exponent of a power of two of **bytes**: the kernel's `order_base_2`.
///
/// The allocator's limits are in pages, and the two orders do not mix:
///
/// ```
/// use aux_core::sizing::{ByteOrder, PageSize};
/// let (array, page) = (ByteOrder::holding(1264), PageSize::Kib4);
/// assert!(array.in_pages(page) <= page.max_order());
/// ```
///
/// ```compile_fail,E0308
/// use aux_core::sizing::{ByteOrder, PageSize};
/// let (array, page) = (ByteOrder::holding(1264), PageSize::Kib4);
/// assert!(array <= page.max_order());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ByteOrder(u32);

impl ByteOrder {
    /// The order of the smallest power of two that is at least `bytes`.
    pub const fn holding(bytes: u64) -> Self {
        Self(u64::BITS.saturating_sub(bytes.saturating_sub(1).leading_zeros()))
    }

    /// The order of the pages that hold as much: the kernel's `get_order`.
    pub const fn in_pages(self, page: PageSize) -> PageOrder {
        PageOrder(self.0.saturating_sub(page.shift()))
    }

    /// The exponent, from 0 to 64.
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// The exponent of a power of two of **pages**, as the allocator counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PageOrder(pub(super) u32);

impl PageOrder {
    /// The exponent, from 0 to 52.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The number of pages.
    pub const fn pages(self) -> u64 {
        1u64.wrapping_shl(self.0)
    }

    pub(super) const fn at_most(self, limit: Self) -> Self {
        if self.0 < limit.0 { self } else { limit }
    }
}

/// The size of a data or AUX ring: a power of two of pages, up to 2^63 bytes.
///
/// A plain number, which might count pages or bytes, is not one:
///
/// ```compile_fail,E0308
/// use aux_core::{Driver, sizing::Watermark};
/// Watermark::recommended(Driver::IntelPt, 1024);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RingSize {
    // First, so that sizes compare by their bytes.
    order: ByteOrder,
    page: PageSize,
}

impl RingSize {
    /// The smallest ring that holds `bytes`, as perf rounds; none above 2^63.
    pub const fn at_least(bytes: u64, page: PageSize) -> Option<Self> {
        match ByteOrder::holding(bytes) {
            ByteOrder(u64::BITS..) => None,
            order => Some(Self::of_order(order.in_pages(page), page)),
        }
    }

    /// The largest ring within `bytes`; none below a page.
    pub const fn at_most(bytes: u64, page: PageSize) -> Option<Self> {
        match page.pages_in(bytes).checked_ilog2() {
            Some(order) => Some(Self::of_order(PageOrder(order), page)),
            None => None,
        }
    }

    pub(super) const fn of_order(order: PageOrder, page: PageSize) -> Self {
        let order = ByteOrder(order.0.saturating_add(page.shift()));
        Self { order, page }
    }

    /// The ring's length in bytes.
    pub const fn bytes(self) -> u64 {
        1u64.wrapping_shl(self.order.0)
    }

    /// The ring's length in pages.
    pub const fn pages(self) -> u64 {
        self.order().pages()
    }

    /// The exponent of [`pages`](Self::pages).
    pub const fn order(self) -> PageOrder {
        self.order.in_pages(self.page)
    }

    /// The size of each of its pages.
    pub const fn page_size(self) -> PageSize {
        self.page
    }
}
