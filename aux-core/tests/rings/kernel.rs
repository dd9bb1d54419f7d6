//! A real `ControlPage` over memory that the test writes as a kernel would.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use aux_core::{Consumer, ControlPage, Driver, LayoutError, MmapPage, Position, Width};
use zerocopy::FromZeros;

use crate::trace::{self, consume};

const SIZE: usize = 64;
const AUX: [usize; 2] = [
    offset_of!(MmapPage, aux_head),
    offset_of!(MmapPage, aux_tail),
];
const DATA: [usize; 2] = [
    offset_of!(MmapPage, data_head),
    offset_of!(MmapPage, data_tail),
];

struct Mapping {
    page: UnsafeCell<MmapPage>,
    ring: UnsafeCell<[u8; SIZE]>,
}

// SAFETY: the one test with two threads reaches only the page, which is made for that.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn starting_at(position: u64) -> Self {
        let mut page = MmapPage::new_zeroed();
        (page.aux_head, page.aux_tail) = (position, position);
        (page.data_head, page.data_tail) = (position, position);
        Self {
            page: page.into(),
            ring: [0; SIZE].into(),
        }
    }

    fn page(&self) -> ControlPage<'_> {
        // SAFETY: the page is in a cell, which outlives the borrow.
        unsafe { ControlPage::new(NonNull::new(self.page.get()).unwrap()) }
    }

    fn ring(&self) -> NonNull<[u8]> {
        NonNull::new(self.ring.get()).unwrap()
    }

    fn aux(&self, width: Width, alignment: usize) -> Consumer<'_> {
        // SAFETY: each test makes one consumer, and writes only while it holds no grant.
        unsafe { self.page().aux_consumer(self.ring(), width, alignment) }.unwrap()
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers name 64-bit fields of the page.
        unsafe { AtomicU64::from_ptr(self.page.get().byte_add(offset).cast()) }
    }

    fn lock(&self) -> &AtomicU32 {
        // SAFETY: the field is aligned, and in a cell.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.page.get()).lock) }
    }

    fn write(&self, start: Position, len: usize) {
        for (n, byte) in trace::at(start, len).into_iter().enumerate() {
            // SAFETY: no grant is alive.
            unsafe { (*self.ring.get())[start.advance(n as u64).0 as usize % SIZE] = byte };
        }
    }

    /// Sends over 1,000 laps through `consumer`. `publish` is how the kernel shows a head.
    fn stream(&self, mut consumer: Consumer, [head, tail]: [usize; 2], publish: fn(u64) -> u64) {
        let mut position = consumer.position();
        for len in (1..=SIZE).cycle().take(2048) {
            self.write(position, len);
            position = position.advance(len as u64);
            self.word(head).store(publish(position.0), SeqCst);
            consume(&mut consumer, len);
            assert_eq!(self.word(tail).load(SeqCst), position.0);
        }
    }
}

#[test]
fn tail_is_stored_whole_across_both_counter_ends_on_a_64_bit_kernel() {
    for width in [Width::Bits64, Width::Bits32] {
        for start in [0, (1 << 32) - 100, u64::MAX - 100] {
            let mapping = Mapping::starting_at(start);
            mapping.stream(mapping.aux(width, 1), AUX, |head| head);
        }
    }
}

#[test]
fn sign_extended_head_of_a_32_bit_kernel_is_followed() {
    for start in [(1 << 31) - 100, (1 << 32) - 100] {
        let mapping = Mapping::starting_at(start);
        mapping.stream(mapping.aux(Width::Bits32, 1), AUX, |head| {
            head as i32 as u64
        });
    }
}

#[test]
fn torn_upper_half_of_a_32_bit_kernels_head_is_ignored() {
    let mapping = Mapping::starting_at((1 << 32) - 100);
    mapping.stream(mapping.aux(Width::Bits32, 1), AUX, |head| {
        head ^ (head << 32)
    });
}

#[test]
fn data_ring_has_its_own_counters() {
    let mapping = Mapping::starting_at((1 << 32) - 100);
    // SAFETY: as in `Mapping::aux`.
    let consumer = unsafe { mapping.page().data_consumer(mapping.ring(), Width::Bits32) };
    mapping.stream(consumer.unwrap(), DATA, |head| head as u32 as u64);
    assert_eq!(mapping.word(AUX[1]).load(SeqCst), (1 << 32) - 100);
}

#[test]
fn impossible_head_is_an_overrun_that_skipping_recovers_from() {
    for width in [Width::Bits64, Width::Bits32] {
        // 1009 is past the tail, but behind the head already seen.
        for head in [1000 + SIZE as u64 + 1, 1 << 31, 1009, 999, 0] {
            let mapping = Mapping::starting_at(1000);
            let mut consumer = mapping.aux(width, 1);
            mapping.word(AUX[0]).store(1010, SeqCst);
            assert_eq!(consumer.grant().unwrap().len(), 10);

            mapping.word(AUX[0]).store(head, SeqCst);
            let overrun = consumer.grant().err().unwrap();
            assert_eq!(
                (overrun.head.0, overrun.tail.0, overrun.size),
                (head, 1000, SIZE)
            );
            assert!(overrun.to_string().contains(&format!("head {head:#x}")));
            assert_eq!(mapping.word(AUX[1]).load(SeqCst), 1000);

            assert_eq!(consumer.skip_to_head().0 as u32, head as u32);
            mapping.stream(consumer, AUX, |head| head);
        }
    }
}

#[test]
fn only_pt_has_its_tail_held_to_a_page() {
    for (driver, tail) in [
        (Driver::IntelPt, 16),
        (Driver::Trbe, 21),
        (Driver::Etr, 21),
        (Driver::Spe, 21),
    ] {
        let mapping = Mapping::starting_at(0);
        let mut consumer = mapping.aux(Width::Bits64, driver.tail_alignment(16));
        mapping.word(AUX[0]).store(21, SeqCst);
        consumer.grant().unwrap().release();
        assert_eq!(mapping.word(AUX[1]).load(SeqCst), tail);
    }
}

#[test]
fn ring_that_a_32_bit_counter_cannot_tell_from_empty_is_refused() {
    let mapping = Mapping::starting_at(0);
    let Ok(bytes) = usize::try_from(1_u64 << 32) else {
        return eprintln!("skipped: a 32-bit program cannot describe such a ring");
    };
    let ring = NonNull::slice_from_raw_parts(NonNull::dangling(), bytes);
    // SAFETY: the ring is empty, so nothing is read from it.
    let consumer = unsafe { mapping.page().aux_consumer(ring, Width::Bits32, 1) };
    assert_eq!(consumer.err(), Some(LayoutError::Size { bytes }));
}

#[test]
fn aux_area_is_announced_and_its_head_read_as_published() {
    let mapping = Mapping::starting_at(0);
    mapping.page().announce_aux(0x3000, 0x8000);
    mapping.word(AUX[0]).store(77, SeqCst);
    assert_eq!(mapping.page().aux_head(), Position(77));
    let page = mapping.page.into_inner();
    assert_eq!((page.aux_offset, page.aux_size), (0x3000, 0x8000));
}

#[test]
fn live_time_fields_match_a_copys_unless_the_lock_is_held() {
    for lock in [0, 1, 2, u32::MAX] {
        let mut mapping = Mapping::starting_at(0);
        let page = mapping.page.get_mut();
        (page.lock, page.capabilities) = (lock, u64::MAX);
        (page.time_shift, page.time_mult, page.time_zero) = (1, 2, 3);
        (page.time_cycles, page.time_mask) = (4, 5);
        let of_copy = page.time_conv();
        let fields = of_copy.map(|conv| (conv.shift, conv.mult, conv.zero, conv.cycles, conv.mask));
        assert_eq!(fields, (lock % 2 == 0).then_some((1, 2, 3, 4, 5)));
        assert_eq!(mapping.page().time_conv(), of_copy);
    }
}

#[test]
fn time_fields_are_never_torn_by_a_concurrent_update() {
    let mut mapping = Mapping::starting_at(0);
    mapping.page.get_mut().capabilities = u64::MAX;
    let (mapping, done) = (&mapping, &AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for update in 1..=200_000 {
                mapping.lock().fetch_add(1, SeqCst);
                mapping
                    .word(offset_of!(MmapPage, time_zero))
                    .store(update, SeqCst);
                mapping
                    .word(offset_of!(MmapPage, time_mask))
                    .store(update, SeqCst);
                mapping.lock().fetch_add(1, SeqCst);
            }
            done.store(true, SeqCst);
        });
        while !done.load(SeqCst) {
            if let Some(conv) = mapping.page().time_conv() {
                assert_eq!(conv.zero, conv.mask);
            }
        }
    });
    assert_eq!(mapping.page().time_conv().unwrap().zero, 200_000);
}
