//! A perf event in plain memory, on which to test a reader.

mod memory;
mod verdict;

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use self::memory::{ALIGNMENT, Memory, Part};
use self::verdict::Digest;
pub use self::verdict::Mismatch;
use super::{Config, ConfigError, Hardware, Model, Step};
use crate::record::{Aux, Header, Lost, kind};
use crate::ring::slices;
use crate::{AuxFlags, Driver, MmapPage, Position, Producer, Width};

const PAGE: usize = 4096;

/// What a [`FakeEvent`] stands for. Its pages have 4 KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Setup {
    /// Whose rules apply.
    pub hardware: Hardware,
    /// The size of the data ring: a power of two.
    pub data_pages: usize,
    /// The size of the AUX ring: a power of two.
    pub aux_pages: usize,
    /// The bytes between wakeups. As in the kernel, 0 means half the ring.
    pub watermark: usize,
    /// Where the heads and tails start, unless the ring is overwritten. Try just under 2^32.
    pub start: Position,
    /// The kernel's. With 32 bits its heads wrap at 2^32, and the AUX head is sign-extended.
    pub width: Width,
    /// Whether the hardware circles, ignores the tail, and publishes its head only as it stops.
    pub overwrite: bool,
}

impl Setup {
    /// A 64-bit kernel, with one page of data and eight of AUX, that wakes its reader every two.
    pub const fn new(hardware: Hardware) -> Self {
        Self {
            hardware,
            data_pages: 1,
            aux_pages: 8,
            watermark: 2 * PAGE,
            start: Position(0),
            width: Width::Bits64,
            overwrite: false,
        }
    }

    /// How much memory the event needs.
    pub const fn memory_bytes(&self) -> usize {
        let pages = self.data_pages.saturating_add(self.aux_pages);
        (pages.saturating_mul(PAGE)).saturating_add(PAGE + ALIGNMENT)
    }
}

/// A driver's [`Model`] behind a real control page, data ring and AUX ring. It makes up trace,
/// and says whether a reader got all of it.
///
/// It acts only when it is called, so a test decides how late the reader is.
///
/// ```
/// use aux_core::model::{FakeEvent, Hardware, Setup};
///
/// let setup = Setup::new(Hardware::IntelPt);
/// let mut memory = vec![0; setup.memory_bytes()];
/// let mut event = FakeEvent::new(&mut memory, setup)?;
/// event.enable();
/// event.run(1000);
/// event.disable();
///
/// let head = event.page().aux_head;
/// let got = event.aux()[..head as usize].to_vec();
/// event.set_aux_tail(head);
/// event.check(&got)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FakeEvent<'a> {
    setup: Setup,
    memory: Memory<'a>,
    records: Producer<'a>,
    model: Model<'a>,
    is_enabled: bool,
    /// How much trace has been made up.
    made: u64,
    /// The end of the trace that is published, and of what the last check covered.
    published: Position,
    checked: Position,
    /// Of the trace between those two.
    unchecked: Digest,
    dropped_records: u64,
}

impl<'a> FakeEvent<'a> {
    /// A disabled event in `memory`, which has [`Setup::memory_bytes`].
    ///
    /// # Errors
    ///
    /// If the memory is too short, or a ring's size is no power of two.
    pub fn new(memory: &'a mut [u8], setup: Setup) -> Result<Self, ConfigError> {
        let sizes = [1, setup.data_pages, setup.aux_pages].map(|pages| pages.saturating_mul(PAGE));
        let [_, data, aux] = sizes;
        let (field, bytes) = match (data.is_power_of_two(), aux.is_power_of_two()) {
            (false, _) => ("data ring", data),
            (_, false) => ("trace ring", aux),
            _ => ("memory", memory.len()),
        };
        let start = Position(if setup.overwrite { 0 } else { setup.start.0 });
        let (memory, [records, trace]) =
            Memory::new(memory, sizes, start.0, setup.width).ok_or(ConfigError { field, bytes })?;
        let mut event = Self {
            setup,
            memory,
            records,
            model: Model::new(Config::new(setup.hardware, PAGE, setup.watermark), trace)?,
            is_enabled: false,
            made: 0,
            published: start,
            checked: start,
            unchecked: Digest::EMPTY,
            dropped_records: 0,
        };
        event.follow(&Step::default());
        Ok(event)
    }

    /// As `PERF_EVENT_IOC_ENABLE`. It does nothing to an event that is on, even if a full ring
    /// has stopped its hardware.
    pub fn enable(&mut self) {
        if !core::mem::replace(&mut self.is_enabled, true) && !self.setup.overwrite {
            let step = self.model.start();
            self.follow(&step);
        }
    }

    /// As `PERF_EVENT_IOC_DISABLE`, which publishes what has been traced.
    pub fn disable(&mut self) {
        if !core::mem::take(&mut self.is_enabled) {
            return;
        }
        if self.setup.overwrite {
            return self.publish_circling_head();
        }
        let step = self.model.stop();
        self.follow(&step);
    }

    /// Lets the task run for `bytes` of trace, and says how many the hardware took. The rest is lost.
    pub fn run(&mut self, bytes: usize) -> usize {
        let mut taken: usize = 0;
        while self.is_enabled && taken < bytes {
            let piece: [u8; 256] =
                core::array::from_fn(|n| noise(self.made.wrapping_add(n as u64)));
            let piece = piece.get(..bytes.wrapping_sub(taken)).unwrap_or(&piece);
            let len = if self.setup.overwrite {
                self.circle(piece)
            } else if self.model.is_running() {
                let step = self.model.trace(piece);
                self.follow(&step);
                step.taken
            } else {
                break;
            };
            self.made = self.made.wrapping_add(len as u64);
            taken = taken.wrapping_add(len);
        }
        taken
    }

    /// Says whether `got` is all the trace that has been published since the last check, with the
    /// driver's padding. In overwrite mode it must be the newest trace, and hold all that is both new
    /// and still in the ring; for SPE, from the older half's start.
    pub fn check(&mut self, got: &[u8]) -> Result<(), Mismatch> {
        let fresh = self.published.since(self.checked);
        self.checked = self.published;
        if !self.setup.overwrite {
            return core::mem::replace(&mut self.unchecked, Digest::EMPTY).compare(got);
        }
        let ring = self.memory.ring(Part::Aux);
        let size = ring.len() as u64;
        let damaged = match self.setup.hardware.driver() {
            Driver::Spe => self.published.0.wrapping_neg() & (size / 2).wrapping_sub(1),
            _ => 0,
        };
        let least = fresh.min(size.wrapping_sub(damaged));
        let len = least.max(size.min(got.len() as u64));
        let start = Position(self.published.0.wrapping_sub(len));
        (Digest::EMPTY.and(slices(ring, start, len as usize))).compare(got)
    }

    /// Where the memory starts, for a reader that wants what `mmap` gives. The rings are at the page's
    /// `data_offset` and `aux_offset`. It may be used between calls, for as long as the event lives.
    pub fn mapping(&self) -> NonNull<MmapPage> {
        self.memory.start()
    }

    /// A copy of the control page.
    pub fn page(&self) -> MmapPage {
        self.memory.page()
    }

    /// The data ring. Its records have no trailer.
    pub fn data(&self) -> &[u8] {
        self.memory.ring(Part::Data)
    }

    /// The AUX ring.
    pub fn aux(&self) -> &[u8] {
        self.memory.ring(Part::Aux)
    }

    /// Stores `data_tail`.
    pub fn set_data_tail(&self, tail: u64) {
        self.memory.counters(Part::Data)[1].store(tail, Relaxed);
    }

    /// Stores `aux_tail`.
    pub fn set_aux_tail(&self, tail: u64) {
        self.memory.counters(Part::Aux)[1].store(tail, Relaxed);
    }

    fn follow(&mut self, step: &Step) {
        step.records().iter().for_each(|aux| self.announce(*aux));
        let head = self.model.position();
        let len = head.since(self.published) as usize;
        let fresh = slices(self.memory.ring(Part::Aux), self.published, len);
        (self.unchecked, self.published) = (self.unchecked.and(fresh), head);
        self.store_heads(head.0);
    }

    fn circle(&mut self, piece: &[u8]) -> usize {
        let ring = self.memory.aux_mut();
        let offset = self.made as usize & ring.len().wrapping_sub(1);
        let pairs = ring.iter_mut().skip(offset).zip(piece);
        pairs.map(|(to, from)| *to = *from).count()
    }

    fn publish_circling_head(&mut self) {
        let (made, size) = (self.made, self.aux().len() as u64);
        let fresh = Position(made).since(self.published);
        let offset = |position: u64| position & size.wrapping_sub(1);
        let (head, size) = match self.setup.hardware.driver() {
            Driver::IntelPt => (offset(made), size),
            Driver::Spe if made > 0 => (offset(made.wrapping_sub(1)).wrapping_add(1), fresh),
            _ => (made, fresh),
        };
        if size > 0 {
            let (offset, flags) = (head, AuxFlags::OVERWRITE | self.setup.hardware.format());
            self.announce(Aux {
                offset,
                size,
                flags,
            });
        }
        self.published = Position(made);
        self.store_heads(head);
    }

    fn store_heads(&self, aux: u64) {
        let data = self.records.position().0;
        let heads = match self.setup.width {
            Width::Bits32 => [data as u32 as u64, aux as i32 as u64],
            Width::Bits64 => [data, aux],
        };
        for (part, head) in [Part::Data, Part::Aux].into_iter().zip(heads) {
            self.memory.counters(part)[0].store(head, Relaxed);
        }
    }

    /// As the kernel does, it drops a record that does not fit, and says so before the next that does.
    fn announce(&mut self, mut aux: Aux) {
        aux.offset &= self.setup.width.mask();
        let header = |kind, body: &[u8]| Header {
            kind,
            misc: 0,
            size: size_of::<Header>().wrapping_add(body.len()) as u16,
        };
        let (id, lost) = (0, self.dropped_records);
        let lost = Lost { id, lost };
        let headers = [
            header(kind::LOST, lost.as_bytes()),
            header(kind::AUX, aux.as_bytes()),
        ];
        let parts = [
            headers[0].as_bytes(),
            lost.as_bytes(),
            headers[1].as_bytes(),
            aux.as_bytes(),
        ];
        self.dropped_records = self.dropped_records.saturating_add(1);
        let Ok(mut segment) = self.records.begin() else {
            return;
        };
        let parts = parts.iter().skip(if lost.lost == 0 { 2 } else { 0 });
        let len = parts.fold(0, |len: usize, part| {
            segment.write(len, part);
            len.wrapping_add(part.len())
        });
        if len <= segment.free() && segment.end(len, AuxFlags::NONE).is_ok() {
            self.dropped_records = 0;
        }
    }
}

/// Never 0, which is what a fresh ring holds.
fn noise(position: u64) -> u8 {
    let mixed = position.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56).max(1) as u8
}
