//! When a ring wakes its reader, and how late that reader may then be.

use core::num::{NonZeroU32, NonZeroU64};
use core::time::Duration;

use super::{Chunking, PageOrder, PageSize, RingSize};
use crate::Driver;

const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// Eight pages: the kernel calls larger allocations costly.
const CHEAP_ORDER: PageOrder = PageOrder(3);

/// `attr.aux_watermark`: the bytes of trace between wakeups, from 1 to 2^31.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Watermark(NonZeroU32);

impl Watermark {
    /// The largest power of two that the 32-bit field holds.
    const MAX_BYTES: u32 = 1 << 31;

    /// A watermark of `bytes`, brought into range. It is never 0, which the
    /// kernel reads as half the ring.
    pub const fn saturating(bytes: u64) -> Self {
        let capped = if bytes < Self::MAX_BYTES as u64 {
            bytes as u32
        } else {
            Self::MAX_BYTES
        };
        match NonZeroU32::new(capped) {
            Some(bytes) => Self(bytes),
            None => Self(NonZeroU32::MIN),
        }
    }

    /// The least that `driver` works with.
    ///
    /// PT marks whole pages, and when the wakeup falls in the head's own it discards a lap.
    /// TRBE's workaround for writes out of range gives up a run's last page, and pads over
    /// any shorter run. Nothing tells us which cores have that workaround.
    pub const fn floor(driver: Driver, page: PageSize) -> Self {
        Self::saturating(page.bytes_in(match driver {
            Driver::IntelPt => 1,
            Driver::Trbe => 2,
            Driver::Etr | Driver::Spe => 0,
        }))
    }

    /// The nearest to this that `driver` works with: at least its [floor](Self::floor), and for PT
    /// a power of two, since a wakeup inside the head's chunk also makes it discard a lap.
    pub const fn workable(self, driver: Driver, page: PageSize) -> Self {
        let floor = Self::floor(driver, page);
        match driver {
            _ if self.bytes() < floor.bytes() => floor,
            Driver::IntelPt => Self::saturating(1_u64.wrapping_shl(self.0.ilog2())),
            Driver::Trbe | Driver::Etr | Driver::Spe => self,
        }
    }

    /// A quarter of the ring, and at least a page. In a small ring that may be under the
    /// driver's [floor](Self::floor), and the ring is then too small.
    ///
    /// ETR gets at most eight pages. It has no interrupts to save, and a larger
    /// value only makes some kernels allocate in larger chunks.
    pub const fn recommended(driver: Driver, aux: RingSize) -> Self {
        let quarter = PageOrder(aux.order().get().saturating_sub(2));
        let order = match driver {
            Driver::Etr => quarter.at_most(CHEAP_ORDER),
            Driver::IntelPt | Driver::Trbe | Driver::Spe => quarter,
        };
        Self::saturating(aux.page_size().bytes_in(order.pages()))
    }

    /// The value for `attr.aux_watermark`.
    pub const fn bytes(self) -> u32 {
        self.0.get()
    }

    /// The time between the hardware's interrupts at `rate` bytes a second, while
    /// the reader keeps up. ETR has none.
    pub const fn interrupt_interval(
        self,
        driver: Driver,
        aux: RingSize,
        rate: NonZeroU64,
    ) -> Option<Duration> {
        let page = aux.page_size().bytes();
        let bytes = match driver {
            Driver::Etr => return None,
            Driver::IntelPt if !self.ends_a_chunk(aux) => aux.bytes(),
            _ if (self.bytes() as u64) < page => page,
            _ => self.bytes() as u64,
        };
        Some(time_to_produce(bytes, rate))
    }

    /// PT can interrupt only where a chunk ends. Short of one, it runs on to the
    /// end of the free space.
    const fn ends_a_chunk(self, aux: RingSize) -> bool {
        let order = Chunking::Watermark.order(Driver::IntelPt, aux, Some(self));
        let chunk = aux.page_size().bytes_in(order.pages());
        self.bytes() as u64 & chunk.wrapping_sub(1) == 0
    }
}

/// The reader must store its tail before this much trace has followed a wakeup.
/// For ETR, less than this much may pass between two flushes.
///
/// It holds for a reader that had caught up before the wakeup, and that gives
/// PT only page-aligned tails. Padding and an interrupt's own delay use it up too.
///
/// ```
/// use core::{num::NonZeroU64, time::Duration};
/// use aux_core::Driver;
/// use aux_core::sizing::{PageSize, RingSize, Slack, Watermark};
///
/// let rate = NonZeroU64::new(100 << 20).unwrap();
/// let late = Duration::from_millis(15);
/// let aux = Slack::ring_for(Driver::IntelPt, PageSize::Kib4, rate, late).unwrap();
/// assert_eq!(aux.bytes(), 4 << 20);
///
/// let slack = |bytes| Slack::new(Driver::IntelPt, aux, Watermark::saturating(bytes));
/// assert_eq!(slack(1 << 20).latency(rate), Duration::from_millis(20));
/// assert_eq!(slack(2 << 20).bytes(), 0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Slack {
    bytes: u64,
    /// The trace between two passes of a reader that keeps up.
    batch: u64,
}

impl Slack {
    /// The slack of this ring at this watermark.
    pub const fn new(driver: Driver, aux: RingSize, watermark: Watermark) -> Self {
        let (page, mark) = (aux.page_size().bytes(), watermark.bytes() as u64);
        let unusable = match driver {
            // The run that ends at the stop marker is truncated whatever the
            // reader does meanwhile, and it starts up to a watermark earlier.
            Driver::IntelPt if watermark.ends_a_chunk(aux) => mark,
            Driver::IntelPt => aux.bytes(),
            // The limit is rounded down to a page, and the wakeup up to one.
            Driver::Trbe | Driver::Spe if mark & page.wrapping_sub(1) == 0 => page,
            Driver::Trbe | Driver::Spe => page.saturating_mul(2),
            Driver::Etr => 0,
        };
        let bytes = aux.bytes().saturating_sub(mark).saturating_sub(unusable);
        let batch = if driver.needs_flush() { 0 } else { mark };
        Self { bytes, batch }
    }

    /// The smallest ring that, at its recommended watermark, tolerates `latency`
    /// at `rate` bytes a second; `None` if the kernel can allocate none.
    pub const fn ring_for(
        driver: Driver,
        page: PageSize,
        rate: NonZeroU64,
        latency: Duration,
    ) -> Option<RingSize> {
        let needed = latency.as_nanos().saturating_mul(rate.get() as u128);
        let mut order = RingSize::min_aux(driver, page).order().get();
        while order <= RingSize::max_aux(page).order().get() {
            let aux = RingSize::of_order(PageOrder(order), page);
            let watermark = Watermark::recommended(driver, aux);
            let slack = Self::new(driver, aux, watermark).bytes;
            if (slack as u128).saturating_mul(NANOS_PER_SECOND) > needed
                && watermark.bytes() >= Watermark::floor(driver, page).bytes()
            {
                return Some(aux);
            }
            order = order.saturating_add(1);
        }
        None
    }

    /// The slack in bytes of trace.
    pub const fn bytes(self) -> u64 {
        self.bytes
    }

    /// How late the reader may run at `rate` bytes a second, if it then
    /// releases all that is in the ring.
    pub const fn latency(self, rate: NonZeroU64) -> Duration {
        time_to_produce(self.bytes, rate)
    }

    /// How long every pass may take for a reader that releases what it found only
    /// at the end of the pass, and so holds two batches at a time.
    pub const fn pass_time(self, rate: NonZeroU64) -> Duration {
        let Self { bytes, batch } = self;
        // A pass that ends before the next wakeup never holds a second batch.
        let alone = if batch < bytes { batch } else { bytes };
        time_to_produce(if bytes / 2 > alone { bytes / 2 } else { alone }, rate)
    }
}

/// Rounds down, and saturates at 584 years.
const fn time_to_produce(bytes: u64, rate: NonZeroU64) -> Duration {
    let scaled = (bytes as u128).saturating_mul(NANOS_PER_SECOND);
    Duration::from_nanos(match scaled.checked_div(rate.get() as u128) {
        Some(nanos) if nanos <= u64::MAX as u128 => nanos as u64,
        _ => u64::MAX,
    })
}
