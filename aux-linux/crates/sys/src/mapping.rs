//! An event's rings, mapped.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use aux_core::record::Record;
use aux_core::snapshot::Snapshot;
use aux_core::{Consumer, ControlPage, Grant, Journal, Overrun, Position, TimeConv, Width};
use aux_drain::Fingerprint;
pub use aux_drain::Unread;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::param::page_size;

use crate::event::Event;

type Result<T, E = Errno> = std::result::Result<T, E>;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

struct Region(NonNull<[u8]>);

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Region {}
// SAFETY: a region gives no access to its memory. It only keeps that mapped.
unsafe impl Sync for Region {}

impl Region {
    fn of(event: &Event, offset: usize, len: usize, access: ProtFlags) -> Result<Arc<Self>> {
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
        Self::owning(start, len)
    }

    /// The same part of `event` twice, back to back.
    fn twice(event: &Event, offset: usize, len: usize) -> Result<Arc<Self>> {
        let both = len.checked_mul(2).ok_or(Errno::NOMEM)?;
        // SAFETY: the kernel picks the address.
        let start = unsafe {
            mmap_anonymous(ptr::null_mut(), both, ProtFlags::empty(), MapFlags::PRIVATE)
        }?;
        let halves = [start, start.wrapping_byte_add(len)];
        for (half, other) in halves.into_iter().zip(halves.into_iter().rev()) {
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            // SAFETY: it replaces only half of what we have just reserved, and nothing refers to that.
            if let Err(errno) = unsafe { mmap(half, len, READ_WRITE, flags, event, offset as u64) }
            {
                // A failure may have left a hole there, which another thread may already have taken.
                drop(Self::owning(other, len));
                return Err(errno);
            }
        }
        Self::owning(start, both)
    }

    /// Whether a second mapping of this event's AUX ring would be free. Linux 7.3 charges it to the
    /// user's allowance again and never refunds that, which would starve their later recordings.
    /// No call shows the charge. But it came after the kernel began to map these pages in advance,
    /// and such pages cannot be discarded.
    fn maps_again_for_free(&self) -> bool {
        // SAFETY: the page is shared and the kernel keeps it, so it only has to be faulted in again.
        unsafe { madvise(self.0.as_ptr().cast(), page_size(), Advice::LinuxDontNeed) }.is_ok()
    }

    fn owning(start: *mut std::ffi::c_void, len: usize) -> Result<Arc<Self>> {
        let memory = NonNull::new(ptr::slice_from_raw_parts_mut(start.cast(), len));
        memory.map(Self).map(Arc::new).ok_or(Errno::NOMEM)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: we mapped exactly this, and whatever pointed into it held a handle on us.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// A ring's reading end, which keeps its memory mapped. It lends grants, and never its consumer.
pub struct Reader {
    consumer: Consumer<'static>,
    /// The ring, then the control page: the kernel wants AUX unmapped first.
    _regions: [Arc<Region>; 2],
}

impl Unread<'static> for Reader {
    fn grant(&mut self) -> Result<Grant<'_, 'static>, Overrun> {
        self.consumer.grant()
    }

    fn position(&self) -> Position {
        self.consumer.position()
    }

    fn skip_to_head(&mut self) -> Position {
        self.consumer.skip_to_head()
    }
}

/// The AUX ring to map.
#[derive(Clone, Copy)]
pub struct AuxRing {
    pub bytes: usize,
    /// The driver's. `None` is for a ring that has no tail, and that the hardware overwrites.
    pub tail_alignment: Option<usize>,
    /// Whether to map it twice, where that is free. It must then have a tail.
    pub mirrored: bool,
}

/// A take, in one piece.
pub struct Loan<'r> {
    grant: Grant<'r, 'static>,
    joined: Joined<'r>,
}

enum Joined<'r> {
    /// It does not wrap, or the ring is mapped twice in this.
    InPlace(&'r Region),
    Copied(&'r [u8]),
}

impl Loan<'_> {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let region = match self.joined {
            Joined::InPlace(region) => region.0.cast::<u8>().as_ptr(),
            Joined::Copied(copy) => return copy,
        };
        let start = region.with_addr(self.grant.slices()[0].as_ptr().addr());
        // SAFETY: `take` saw that this lies within the region. They are the grant's bytes, which
        // stand still while it is borrowed.
        unsafe { std::slice::from_raw_parts(start, self.grant.len()) }
    }

    #[inline]
    pub fn release(&mut self, journal: &mut Journal) {
        journal.release(&mut self.grant);
    }
}

/// Copies both slices to the start of `room`.
pub fn join<'r>([first, second]: [&[u8]; 2], room: &'r mut [u8]) -> &'r [u8] {
    let joined = &mut room[..first.len() + second.len()];
    joined[..first.len()].copy_from_slice(first);
    joined[first.len()..].copy_from_slice(second);
    joined
}

/// Which of an event's two mappings the kernel refused, and why.
#[derive(Clone, Copy, Debug)]
pub enum MapError {
    Data(Errno),
    Aux(Errno),
}

/// An event's control page and data ring, and its AUX ring if it has one.
pub struct Rings {
    /// `None` also for a ring that is overwritten.
    pub aux: Option<Reader>,
    aux_region: Option<Arc<Region>>,
    pub data: Reader,
    page: ControlPage<'static>,
    page_region: Arc<Region>,
}

impl Rings {
    pub fn map(event: &Event, data_bytes: usize, aux: Option<AuxRing>) -> Result<Self, MapError> {
        let mut rings = Self::map_data(event, data_bytes).map_err(MapError::Data)?;
        (aux.iter().try_for_each(|aux| rings.map_aux(event, *aux))).map_err(MapError::Aux)?;
        Ok(rings)
    }

    fn map_data(event: &Event, bytes: usize) -> Result<Self> {
        let len = bytes.checked_add(page_size()).ok_or(Errno::NOMEM)?;
        let region = Region::of(event, 0, len, READ_WRITE)?;
        let start = region.0.cast::<u8>();
        // SAFETY: the mapping is a control page and then a writable data ring of `bytes`, and only
        // we map it. The page and the consumer are private, and each is beside a handle on it.
        let (page, consumer) = unsafe {
            let page = ControlPage::new(start.cast());
            let ring = NonNull::slice_from_raw_parts(start.add(page_size()), bytes);
            let consumer = page.data_consumer(ring, Width::NATIVE);
            (page, consumer.map_err(|_| Errno::INVAL)?)
        };
        let _regions = [region.clone(), region.clone()];
        Ok(Self {
            aux: None,
            aux_region: None,
            data: Reader { consumer, _regions },
            page,
            page_region: region,
        })
    }

    fn map_aux(&mut self, event: &Event, aux: AuxRing) -> Result<()> {
        let offset = self.page_region.0.len();
        if self.page.aux_size() != 0 {
            return Err(Errno::BUSY);
        }
        self.page.announce_aux(offset as u64, aux.bytes as u64);
        let access = aux.tail_alignment.map_or(ProtFlags::READ, |_| READ_WRITE);
        let region = match aux.mirrored && self.page_region.maps_again_for_free() {
            true => Region::twice(event, offset, aux.bytes),
            false => Region::of(event, offset, aux.bytes, access),
        }?;
        let ring = NonNull::slice_from_raw_parts(region.0.cast(), aux.bytes);
        if let Some(alignment) = aux.tail_alignment {
            // SAFETY: this is the page's AUX ring, mapped writable just now and by nobody else. The
            // consumer has the driver's alignment, and is beside a handle on both mappings.
            let consumer = unsafe { self.page.aux_consumer(ring, Width::NATIVE, alignment) };
            self.aux = Some(Reader {
                consumer: consumer.map_err(|_| Errno::INVAL)?,
                _regions: [region.clone(), self.page_region.clone()],
            });
        }
        self.aux_region = Some(region);
        Ok(())
    }

    pub fn has_trace(&self) -> bool {
        self.aux_region.is_some()
    }

    pub fn time_conv(&self) -> Option<TimeConv> {
        self.page.time_conv()
    }

    pub fn head(&self) -> Position {
        self.page.aux_head()
    }

    /// The next byte of trace to read.
    pub fn position(&self) -> Position {
        self.aux.as_ref().map_or(Position(0), Reader::position)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.position().unwrap_near(self.head().0, Width::NATIVE) == self.position()
    }

    pub fn has_records(&mut self) -> bool {
        !self.data.grant().is_ok_and(|grant| grant.is_empty())
    }

    /// `None` for a ring that is overwritten. `spare` is as long as the ring.
    #[inline]
    pub fn take<'r>(
        &'r mut self,
        journal: &mut Journal,
        spare: &'r mut [u8],
        visit: &mut dyn FnMut(&Record),
    ) -> Option<Result<Loan<'r>, Overrun>> {
        let (aux, region) = (
            &mut self.aux.as_mut()?.consumer,
            self.aux_region.as_deref()?,
        );
        let is_mirrored = region.0.len() > aux.size();
        let taken = journal.take(&mut self.data.consumer, aux, visit);
        Some(taken.map(|grant| {
            let joined = match grant.slices() {
                [_, second] if second.is_empty() || is_mirrored => Joined::InPlace(region),
                wrapped => Joined::Copied(join(wrapped, spare)),
            };
            Loan { grant, joined }
        }))
    }

    /// Stops `event`, the only one that writes to this overwritten ring, as for [`Journal::snapshot`].
    /// It must not be waiting for an exec to enable it.
    pub fn snapshot<'a>(
        &'a mut self,
        event: &'a mut Event,
        journal: &mut Journal,
        limit: usize,
        ran_on: bool,
        visit: &mut dyn FnMut(&Record),
    ) -> Result<Snapshot<'a>> {
        let region = self.aux_region.as_ref().ok_or(Errno::INVAL)?;
        event.disable()?;
        // SAFETY: a disabled event writes nothing, and we hold the only way to enable it.
        let ring = (self.page.aux_head(), unsafe { region.0.as_ref() });
        Ok(journal.snapshot(&mut self.data.consumer, ring, limit, ran_on, visit))
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        const MOST_WORDS: usize = 1024;
        let ring = self.aux_region.as_ref()?.0;
        let part = ring.len() / size_of::<Fingerprint>();
        Some(std::array::from_fn(|index| {
            let words = (index * part..).take(part.min(MOST_WORDS));
            // SAFETY: the word is aligned and inside the mapping. The hardware may be writing
            // it, so the read is volatile, and any value will do.
            let words = words.map(|at| unsafe { ring.cast::<u32>().add(at).read_volatile() });
            words.fold(0, |hash: u32, word| {
                (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b1)
            })
        }))
    }

    /// Stops `writers`, which must be all the events that write to this AUX ring, and
    /// lends its head and memory. They cannot be started again while the loan lasts.
    pub fn freeze<'a>(
        &'a self,
        writers: impl IntoIterator<Item = &'a mut Event>,
    ) -> Result<Option<(Position, &'a [u8])>> {
        writers.into_iter().try_for_each(|event| event.disable())?;
        // SAFETY: disabled events write nothing, and we hold the only way to enable them.
        let lend = |region: &'a Arc<Region>| (self.head(), unsafe { region.0.as_ref() });
        Ok(self.aux_region.as_ref().map(lend))
    }
}
