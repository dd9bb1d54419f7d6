//! Owned mappings: an event's rings, and plain memory.

use std::ptr::{self, NonNull};

use aux_core::{Consumer, ControlPage, Driver, Position, TimeConv, Width};
use rustix::io::{Errno, Result};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::param::page_size;

use super::event::Event;
use crate::plan::Plan;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

struct Region(NonNull<[u8]>);

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Region {}

impl Region {
    fn of(event: &Event, offset: usize, len: usize, access: ProtFlags) -> Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                len,
                access,
                MapFlags::SHARED,
                event,
                offset as u64,
            )
        }?;
        Self::new(start.cast(), len)
    }

    fn new(start: *mut u8, len: usize) -> Result<Self> {
        let memory = NonNull::new(ptr::slice_from_raw_parts_mut(start, len));
        memory.map(Self).ok_or(Errno::NOMEM)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: we mapped exactly this, and our owner drops whatever points into it first.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Zeroed, page-aligned memory that becomes resident only as it is written.
pub(crate) struct LazyMemory(Region);

impl LazyMemory {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) }?;
        // SAFETY: advice on our own new mapping. One huge page would make 2 MiB resident at once.
        let _ = unsafe { rustix::mm::madvise(start, len, rustix::mm::Advice::LinuxNoHugepage) };
        Region::new(start.cast(), len).map(Self)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is private to this value, and initialised by the kernel.
        unsafe { self.0.0.as_mut() }
    }
}

/// An event's control page and data ring.
pub(crate) struct DataRing {
    /// Points into `region`, so it must not be moved out of this value.
    pub consumer: Consumer<'static>,
    page: ControlPage<'static>,
    region: Region,
}

impl DataRing {
    pub fn map(event: &Event, bytes: usize) -> Result<Self> {
        let len = bytes.checked_add(page_size()).ok_or(Errno::NOMEM)?;
        let region = Region::of(event, 0, len, READ_WRITE)?;
        let start = region.0.cast::<u8>();
        // SAFETY: the mapping is a control page and then a writable data ring of `bytes`. It
        // outlives the page and the consumer, which are dropped before it, and only we map it.
        let (page, consumer) = unsafe {
            let page = ControlPage::new(start.cast());
            let ring = NonNull::slice_from_raw_parts(start.add(page_size()), bytes);
            let consumer = page.data_consumer(ring, Width::NATIVE);
            (page, consumer.map_err(|_| Errno::INVAL)?)
        };
        Ok(Self {
            consumer,
            page,
            region,
        })
    }

    pub fn time_conv(&self) -> Option<TimeConv> {
        self.page.time_conv()
    }
}

/// Which of an event's two mappings the kernel refused, and why.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MapError {
    Data(Errno),
    Aux(Errno),
}

/// A hash of each part of an AUX ring. All differ once the hardware has gone round.
pub(crate) type Fingerprint = [u32; 128];

/// An event's data ring and AUX ring.
pub(crate) struct Rings {
    /// `None` in overwrite mode. Points into both mappings, so it must not be moved out of this value.
    pub aux: Option<Consumer<'static>>,
    // The kernel wants AUX unmapped before the data ring, hence this order.
    aux_region: Region,
    pub data: DataRing,
}

impl Rings {
    pub fn map(
        event: &Event,
        plan: &Plan,
        driver: Driver,
        overwrite: bool,
    ) -> std::result::Result<Self, MapError> {
        let mut data = DataRing::map(event, plan.data_bytes()).map_err(MapError::Data)?;
        let (offset, len) = (data.region.0.len(), plan.aux_bytes());
        data.page.announce_aux(offset as u64, len as u64);
        let access = if overwrite {
            ProtFlags::READ
        } else {
            READ_WRITE
        };
        let aux_region = Region::of(event, offset, len, access).map_err(MapError::Aux)?;
        let aux = (!overwrite).then(|| {
            let alignment = driver.tail_alignment(page_size());
            // SAFETY: this is the page's AUX ring, mapped writable just now and by nobody else.
            // The consumer is dropped before either mapping, and has the driver's alignment.
            unsafe {
                data.page
                    .aux_consumer(aux_region.0, Width::NATIVE, alignment)
            }
        });
        let aux = aux.transpose().map_err(|_| MapError::Aux(Errno::INVAL))?;
        Ok(Self {
            aux,
            aux_region,
            data,
        })
    }

    pub fn head(&self) -> Position {
        self.data.page.aux_head()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        const MOST_WORDS: usize = 1024;
        let ring = self.aux_region.0;
        let part = ring.len() / size_of::<Fingerprint>();
        std::array::from_fn(|index| {
            let words = (index * part..).take(part.min(MOST_WORDS));
            // SAFETY: the word is aligned and inside the mapping. The hardware may be writing
            // it, so the read is volatile, and any value will do.
            let words = words.map(|at| unsafe { ring.cast::<u32>().add(at).read_volatile() });
            words.fold(0, |hash: u32, word| {
                (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b1)
            })
        })
    }

    /// Stops `writers`, which must be all the events that write to this AUX ring, and
    /// lends its head and memory. They cannot be started again while the loan lasts.
    pub fn freeze<'a>(
        &'a self,
        writers: impl IntoIterator<Item = &'a mut Event>,
    ) -> Result<(Position, &'a [u8])> {
        writers.into_iter().try_for_each(|event| event.disable())?;
        // SAFETY: disabled events write nothing, and we hold the only way to enable them.
        Ok((self.head(), unsafe { self.aux_region.0.as_ref() }))
    }
}
