//! Plain memory, laid out as an event's mappings are.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;

use zerocopy::{FromBytes, FromZeros};

use crate::ring::Shared;
use crate::{MmapPage, Producer, Width};

pub(super) const ALIGNMENT: usize = align_of::<MmapPage>();

/// Which of the two rings.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Data,
    Aux,
}

/// A control page, a data ring and an AUX ring. A reader may keep pointers into it, so it is
/// reached only through `page`, and no reference to it outlives a call.
pub(super) struct Memory<'a> {
    page: NonNull<MmapPage>,
    data: NonNull<[u8]>,
    aux: NonNull<[u8]>,
    bytes: PhantomData<&'a mut [u8]>,
}

impl<'a> Memory<'a> {
    /// Zeroes and divides `bytes`, and gives the producers of the data ring and the AUX ring.
    /// `None` if there are too few, or a size is no power of two.
    pub(super) fn new(
        bytes: &'a mut [u8],
        [page, data, aux]: [usize; 3],
        start: u64,
        width: Width,
    ) -> Option<(Self, [Producer<'a>; 2])> {
        let skipped = bytes.as_ptr().addr().wrapping_neg() & (ALIGNMENT - 1);
        let aux_offset = page.checked_add(data)?;
        let bytes = bytes.get_mut(skipped..)?;
        let bytes = bytes.get_mut(..aux_offset.checked_add(aux)?)?;
        bytes.zero();
        let (fields, _) = MmapPage::mut_from_prefix(bytes.get_mut(..page)?).ok()?;
        (fields.data_offset, fields.data_size) = (page as u64, data as u64);
        (fields.aux_offset, fields.aux_size) = (aux_offset as u64, aux as u64);
        (fields.data_head, fields.data_tail) = (start & !7, start & !7);
        (fields.aux_head, fields.aux_tail) = (start, start);
        for size in [data, aux] {
            crate::ring::check_size(size, width).ok()?;
        }

        let base = NonNull::from(bytes).cast::<u8>();
        // SAFETY: each ring lies within `bytes`, which was cut to hold them.
        let ring = |offset, len| NonNull::slice_from_raw_parts(unsafe { base.add(offset) }, len);
        let memory = Self {
            page: base.cast(),
            data: ring(page, data),
            aux: ring(aux_offset, aux),
            bytes: PhantomData,
        };
        let producers = [(Part::Data, memory.data), (Part::Aux, memory.aux)].map(|(part, ring)| {
            // SAFETY: the size was checked, the memory is ours for `'a`, and this is its only producer.
            Producer::new(unsafe { Shared::over(memory.counters(part), ring, width) })
        });
        Some((memory, producers))
    }

    pub(super) fn start(&self) -> NonNull<MmapPage> {
        self.page
    }

    /// The head and the tail.
    pub(super) fn counters(&self, part: Part) -> [&'a AtomicU64; 2] {
        let page = self.page.as_ptr();
        // SAFETY: the page is aligned and lives for `'a`, and these fields are only used as atomics,
        // or copied by the one thread that has this.
        unsafe {
            match part {
                Part::Data => [&raw mut (*page).data_head, &raw mut (*page).data_tail],
                Part::Aux => [&raw mut (*page).aux_head, &raw mut (*page).aux_tail],
            }
            .map(|counter| AtomicU64::from_ptr(counter))
        }
    }

    pub(super) fn page(&self) -> MmapPage {
        // SAFETY: the page is aligned and live, and this type is neither `Send` nor `Sync`.
        unsafe { self.page.read() }
    }

    /// The producers write while they are borrowed mutably, so their owner must own this too.
    pub(super) fn ring(&self, part: Part) -> &[u8] {
        let ring = match part {
            Part::Data => self.data,
            Part::Aux => self.aux,
        };
        // SAFETY: the one owner of this and of the producers is borrowed, so nothing writes the ring.
        unsafe { ring.as_ref() }
    }

    pub(super) fn aux_mut(&mut self) -> &mut [u8] {
        // SAFETY: the one owner is borrowed mutably, so nothing else refers to the ring.
        unsafe { self.aux.as_mut() }
    }
}
