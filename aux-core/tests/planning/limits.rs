//! Orders, chunks, and the sizes at which the allocator stops.

use std::num::NonZeroU64;
use std::time::Duration;

use aux_core::Driver;
use aux_core::sizing::{ByteOrder, Chunking, PageSize, RingSize, Watermark};

use crate::{GIB, KIB, MIB, ring};

#[test]
fn page_sizes_are_those_of_x86_and_arm() {
    let sizes = (0..64).filter_map(|order| {
        PageSize::from_bytes(1 << order).map(|page| (1 << order, page.bytes()))
    });
    assert!(sizes.eq([4, 16, 64].map(|kib| (kib * KIB, kib * KIB))));
}

#[test]
fn orders_round_up() {
    let orders = [0, 1, 2, 3, 4096, 4097, u64::MAX].map(|bytes| ByteOrder::holding(bytes).get());
    assert_eq!(orders, [0, 0, 1, 2, 12, 13, 64]);
    let in_pages = |bytes, page| ByteOrder::holding(bytes).in_pages(page).get();
    assert_eq!(in_pages(4097, PageSize::Kib4), 1);
    assert_eq!(in_pages(4097, PageSize::Kib16), 0);
    assert_eq!(in_pages(u64::MAX, PageSize::Kib64), 48);
}

#[test]
fn ring_sizes_are_powers_of_two_of_pages() {
    let page = PageSize::Kib16;
    let rounded = |bytes| {
        [
            RingSize::at_most(bytes, page),
            RingSize::at_least(bytes, page),
        ]
        .map(|size| size.map(RingSize::bytes))
    };
    assert_eq!(rounded(1), [None, Some(16 * KIB)]);
    assert_eq!(rounded(64 * KIB), [Some(64 * KIB); 2]);
    assert_eq!(rounded(64 * KIB + 1), [Some(64 * KIB), Some(128 * KIB)]);
    assert_eq!(rounded(u64::MAX), [Some(1 << 63), None]);
}

#[test]
fn the_largest_rings_follow_the_page_size() {
    for (page, aux) in [
        (PageSize::Kib4, 2 * GIB),
        (PageSize::Kib16, 64 * GIB),
        (PageSize::Kib64, 4096 * GIB),
    ] {
        assert_eq!(RingSize::max_aux(page).bytes(), aux);
        assert_eq!(RingSize::max_data(page).bytes(), GIB);
        assert!(RingSize::max_data(page).data_array_order().in_pages(page) <= page.max_order());
    }
    assert!(ring(2 * GIB).data_array_order().in_pages(PageSize::Kib4) > PageSize::Kib4.max_order());
}

#[test]
fn chunks_follow_each_kernels_policy() {
    let orders = |driver, aux, watermark: Option<u64>| {
        [Chunking::HalfRing, Chunking::Watermark, Chunking::PerDriver].map(|policy| {
            policy
                .order(driver, ring(aux), watermark.map(Watermark::saturating))
                .get()
        })
    };
    assert_eq!(orders(Driver::IntelPt, 32 * KIB, Some(8 * KIB)), [2, 1, 1]);
    assert_eq!(
        orders(Driver::IntelPt, 32 * KIB, Some(32 * KIB / 3)),
        [2, 2, 2]
    );
    assert_eq!(orders(Driver::IntelPt, 32 * KIB, Some(MIB)), [2, 3, 3]);
    assert_eq!(orders(Driver::IntelPt, 32 * KIB, None), [3, 3, 3]);
    assert_eq!(orders(Driver::IntelPt, GIB, Some(256 * MIB)), [10, 10, 10]);
    assert_eq!(orders(Driver::Trbe, 4 * MIB, Some(2 * MIB)), [9, 9, 0]);
    assert_eq!(orders(Driver::Etr, 4 * MIB, None), [10, 10, 0]);
}

#[test]
fn the_recommended_watermark_depends_on_the_sink() {
    let recommended = |aux| {
        [Driver::IntelPt, Driver::Trbe, Driver::Spe, Driver::Etr]
            .map(|driver| u64::from(Watermark::recommended(driver, ring(aux)).bytes()))
    };
    assert_eq!(recommended(8 * KIB), [4 * KIB; 4]);
    assert_eq!(recommended(64 * KIB), [16 * KIB; 4]);
    assert_eq!(recommended(8 * MIB), [2 * MIB, 2 * MIB, 2 * MIB, 32 * KIB]);
}

#[test]
fn interrupts_come_no_closer_than_a_page() {
    let a_kib_each_second = NonZeroU64::new(KIB).unwrap();
    let seconds = |driver, watermark| {
        let interval = Watermark::saturating(watermark).interrupt_interval(
            driver,
            ring(64 * KIB),
            a_kib_each_second,
        );
        interval.as_ref().map(Duration::as_secs)
    };
    assert_eq!(seconds(Driver::Trbe, 16 * KIB), Some(16));
    assert_eq!(seconds(Driver::Trbe, 100), Some(4));
    assert_eq!(seconds(Driver::IntelPt, 16 * KIB), Some(16));
    assert_eq!(seconds(Driver::IntelPt, 100), Some(64));
    assert_eq!(seconds(Driver::Etr, 16 * KIB), None);
}
