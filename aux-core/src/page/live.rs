//! A control page that the kernel is writing: atomics for heads and tails,
//! volatile accesses for the rest.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::{AtomicU64, fence};

use volatile::{VolatilePtr, map_field};

use super::{MmapPage, TimeConv};
use crate::ring::Shared;
use crate::{Consumer, LayoutError, Position, Width};

/// An update is a few stores long, so a lock that stays odd this long is stuck.
const SEQLOCK_TRIES: u32 = 10_000;

/// The first page of a live perf mapping.
///
/// ```
/// use core::ptr::NonNull;
/// use aux_core::{ControlPage, Driver, MmapPage, Width};
/// use zerocopy::FromZeros;
///
/// // These stand in for the two mappings of a perf event.
/// let (mut first_page, aux) = (MmapPage::new_zeroed(), [7; 8192]);
/// first_page.aux_head = 5000;
///
/// let alignment = Driver::IntelPt.tail_alignment(4096);
/// // SAFETY: both outlive the consumer, and nothing else touches them meanwhile.
/// let mut consumer = unsafe {
///     let page = ControlPage::new(NonNull::from(&mut first_page));
///     page.aux_consumer(NonNull::from(&aux[..]), Width::NATIVE, alignment)?
/// };
/// let grant = consumer.grant()?;
/// assert_eq!(grant.len(), 5000);
/// grant.release();
/// assert_eq!(first_page.aux_tail, 4096);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ControlPage<'a> {
    page: NonNull<MmapPage>,
    mapping: PhantomData<&'a AtomicU64>,
}

// SAFETY: the page is shared with the kernel on every CPU, so no thread is special to it.
unsafe impl Send for ControlPage<'_> {}

impl<'a> ControlPage<'a> {
    /// The control page at `page`, which is where the event's first `mmap` starts.
    ///
    /// # Safety
    ///
    /// `page` is aligned, and stays readable and writable for `'a`. During that time
    /// no Rust reference covers it.
    pub unsafe fn new(page: NonNull<MmapPage>) -> Self {
        let mapping = PhantomData;
        Self { page, mapping }
    }

    fn fields(&self) -> VolatilePtr<'a, MmapPage> {
        // SAFETY: `new`'s caller vouched for the pointer, and we form no reference to the page.
        unsafe { VolatilePtr::new(self.page) }
    }

    fn counter(field: VolatilePtr<'a, u64>) -> &'a AtomicU64 {
        // SAFETY: heads and tails lie at multiples of 8 in an aligned page that lives for
        // `'a`, and we reach them only through this function.
        unsafe { AtomicU64::from_ptr(field.as_raw_ptr().as_ptr()) }
    }

    /// The time conversion, read under the page's sequence lock. `None` if the
    /// kernel offers none, as with an unstable clock, or the lock never settles.
    pub fn time_conv(&self) -> Option<TimeConv> {
        let page = self.fields();
        for _ in 0..SEQLOCK_TRIES {
            let before = map_field!(page.lock).read();
            // ORDERING: both fences pair with the barrier() calls round the
            // update in perf_event_update_userpage.
            fence(Acquire);
            let capabilities = map_field!(page.capabilities).read();
            let conv = TimeConv {
                shift: map_field!(page.time_shift).read(),
                mult: map_field!(page.time_mult).read(),
                zero: map_field!(page.time_zero).read(),
                cycles: map_field!(page.time_cycles).read(),
                mask: map_field!(page.time_mask).read(),
            };
            fence(Acquire);
            if before.is_multiple_of(2) && map_field!(page.lock).read() == before {
                return conv.as_allowed_by(capabilities);
            }
            core::hint::spin_loop();
        }
        None
    }

    /// Tells the kernel where the AUX ring is about to be mapped, and its size.
    pub fn announce_aux(&mut self, offset: u64, size: u64) {
        let page = self.fields();
        map_field!(page.aux_offset).write(offset);
        map_field!(page.aux_size).write(size);
    }

    /// The size that was announced; 0 while nobody has set out to map an AUX ring.
    pub fn aux_size(&self) -> u64 {
        let page = self.fields();
        map_field!(page.aux_size).read()
    }

    /// The AUX head as published, for overwrite mode, which has no consumer.
    pub fn aux_head(&self) -> Position {
        let page = self.fields();
        // ORDERING: pairs with the AUX driver's barrier before perf_aux_output_end.
        Position(Self::counter(map_field!(page.aux_head)).load(Acquire))
    }

    /// The reader of the data ring, whose grants [`Records`](crate::record::Records) parses.
    ///
    /// ```
    /// use core::ptr::NonNull;
    /// use aux_core::record::{Body, Records};
    /// use aux_core::{ControlPage, MmapPage, Width};
    /// use zerocopy::{FromZeros, IntoBytes};
    ///
    /// // These stand in for the mapping, in which the kernel has said that 7 records were lost.
    /// let (mut first_page, data) = (MmapPage::new_zeroed(), [24 << 48 | 2, 1, 7, 0_u64]);
    /// first_page.data_head = 24;
    ///
    /// // SAFETY: both outlive the consumer, and nothing else touches them meanwhile.
    /// let mut consumer = unsafe {
    ///     let page = ControlPage::new(NonNull::from(&mut first_page));
    ///     page.data_consumer(NonNull::from(data.as_bytes()), Width::NATIVE)?
    /// };
    /// let mut lost = 0;
    /// match consumer.grant() {
    ///     Ok(grant) => {
    ///         for record in Records::new(grant.slices()) {
    ///             if let Body::Lost(record) = record?.body() {
    ///                 lost += record.lost;
    ///             }
    ///         }
    ///         grant.release();
    ///     }
    ///     Err(_overrun) => _ = consumer.skip_to_head(),
    /// }
    /// assert_eq!((lost, first_page.data_tail), (7, 24));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Safety
    ///
    /// `ring` is this page's data ring, mapped with `PROT_WRITE` so that the kernel
    /// honours the tail, and stays mapped for `'a`. It has no other consumer.
    pub unsafe fn data_consumer(
        &self,
        ring: NonNull<[u8]>,
        width: Width,
    ) -> Result<Consumer<'a>, LayoutError> {
        let page = self.fields();
        let counters = [map_field!(page.data_head), map_field!(page.data_tail)];
        // SAFETY: the caller's promises; the data ring honours any tail.
        unsafe { Shared::foreign_consumer(counters.map(Self::counter), ring, width, 1) }
    }

    /// The reader of the AUX ring.
    ///
    /// # Safety
    ///
    /// `ring` is this page's AUX ring, mapped with `PROT_WRITE` so that the kernel
    /// honours the tail, and stays mapped for `'a`. It has no other consumer.
    /// `tail_alignment` is at least the driver's
    /// [`tail_alignment`](crate::Driver::tail_alignment).
    pub unsafe fn aux_consumer(
        &self,
        ring: NonNull<[u8]>,
        width: Width,
        tail_alignment: usize,
    ) -> Result<Consumer<'a>, LayoutError> {
        let page = self.fields();
        let counters = [map_field!(page.aux_head), map_field!(page.aux_tail)];
        // SAFETY: the caller's promises.
        unsafe {
            Shared::foreign_consumer(counters.map(Self::counter), ring, width, tail_alignment)
        }
    }
}
