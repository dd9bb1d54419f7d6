//! Five cases from the kernel's history. `docs/sizing.md` explains each.

use aux_core::model::{Config, Hardware, Model, Scenario};
use aux_core::sizing::{Budget, ByteOrder, PageSize, Rings, Watermark};
use aux_core::{AuxFlags, Driver, Ring};

use crate::{GIB, KIB, MIB, ring};

const PAGE: PageSize = PageSize::Kib4;

#[test]
fn an_unprivileged_user_can_map_4m_4m_but_not_4m_8m() {
    for (cpus, memlock, needed) in [(8, 64 * MIB, 92 * MIB), (1, 8 * MIB, 23 * MIB / 2)] {
        let budget = Budget::new(PAGE, cpus, Budget::default_mlock_kb(PAGE)).memlock(memlock);
        let check = |aux| budget.check(Rings::new(cpus, ring(4 * MIB), ring(aux)));
        assert_eq!(check(4 * MIB), Ok(()));
        assert_eq!(check(8 * MIB).unwrap_err().memlock_bytes, needed);
        assert_eq!(budget.largest_aux(cpus, ring(4 * MIB)), Some(ring(4 * MIB)));
    }
}

#[test]
fn a_128_page_ring_needs_byte_order_11_which_is_page_order_0() {
    let array = ring(128 * PAGE.bytes()).data_array_order();
    assert_eq!(array, ByteOrder::holding(1264));
    assert_eq!((array.get(), array.in_pages(PAGE).get()), (11, 0));
    // The bare numbers give the wrong answer. The types give the right one.
    assert!(array.get() > PAGE.max_order().get());
    assert!(array.in_pages(PAGE) <= PAGE.max_order());
}

#[test]
fn the_control_page_is_one_base_page_even_with_16g_huge_pages() {
    assert_eq!(PageSize::from_bytes(16 * GIB), None);
    for page in [PageSize::Kib4, PageSize::Kib16, PageSize::Kib64] {
        let size = crate::ring_of_order(3, page);
        let locked = Rings::new(1, size, size).locked_bytes();
        assert_eq!(locked - 2 * size.bytes(), page.bytes());
    }
}

/// Each record's first page, length in pages and truncation, with a prompt reader.
fn pt_records_in_8_pages(watermark: usize) -> Vec<(u64, u64, bool)> {
    let mut buffer = [0; 8 * 4096];
    let mut ring: Ring = Ring::new(&mut buffer).unwrap();
    let (producer, mut consumer) = ring.split();
    let mut pt = Model::new(Config::new(Hardware::IntelPt, 4096, watermark), producer).unwrap();
    assert!(pt.start().records().is_empty());
    let mut records = Vec::new();
    while pt.is_running() && records.len() < 100 {
        let step = pt.trace(&[1; 8 * 4096]);
        assert!(step.wake);
        consumer.grant().unwrap().release();
        records.extend(step.records().iter().map(|record| {
            (
                record.offset / 4096,
                record.size / 4096,
                record.flags.contains(AuxFlags::TRUNCATED),
            )
        }));
    }
    records
}

#[test]
fn pt_in_8_pages_truncates_its_second_record_at_a_half_and_none_at_a_quarter() {
    assert_eq!(
        pt_records_in_8_pages(4 * 4096),
        [(0, 4, false), (4, 4, true)]
    );
    let unbroken: Vec<_> = (0..100).map(|index| (2 * index, 2, false)).collect();
    assert_eq!(pt_records_in_8_pages(2 * 4096), unbroken);
    // A third ends no chunk, so there is no interrupt before the stop.
    assert_eq!(pt_records_in_8_pages(8 * 4096 / 3), [(0, 8, true)]);
}

#[test]
fn coresight_wrap_mode_in_64k_stays_on_at_a_third_or_a_quarter_but_not_a_half() {
    let pauses = |hardware, share| {
        let watermark = Watermark::saturating(64 * KIB / share);
        let outcome = Scenario::new(hardware, ring(64 * KIB), watermark, 0)
            .run(&mut [0; 64 << 10])
            .unwrap();
        assert_eq!((outcome.lost_bytes, outcome.truncations), (0, 0));
        outcome.pauses
    };
    assert!(
        pauses(Hardware::TrbeWrap, 2) >= 64,
        "at least one in every lap"
    );
    assert_eq!(pauses(Hardware::TrbeWrap, 3), 0);
    assert_eq!(pauses(Hardware::TrbeWrap, 4), 0);
    assert_eq!(pauses(Hardware::TrbeFill, 4), 4 * 64);
}

#[test]
fn the_watermark_of_a_huge_ring_saturates_and_is_never_0() {
    for driver in [Driver::IntelPt, Driver::Trbe, Driver::Spe] {
        let bytes = [4 * GIB, 8 * GIB, 16 * GIB, 1 << 63]
            .map(|aux| Watermark::recommended(driver, ring(aux)).bytes());
        assert_eq!(bytes, [1 << 30, 1 << 31, 1 << 31, 1 << 31]);
    }
    assert_eq!(Watermark::saturating(1 << 32).bytes(), 1 << 31);
    assert_eq!(Watermark::saturating(0).bytes(), 1);
}
