//! Sizing and the driver models, each checked against the other.

mod budget;
mod history;
mod latency;
mod limits;
mod models;

use aux_core::model::Hardware;
use aux_core::sizing::{PageSize, RingSize};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn any_page() -> impl Strategy<Value = PageSize> {
    select(&[PageSize::Kib4, PageSize::Kib16, PageSize::Kib64][..])
}

fn any_hardware() -> impl Strategy<Value = Hardware> {
    use Hardware::*;
    select(&[IntelPt, TrbeFill, TrbeWrap, Spe, Etr][..])
}

/// A ring of 4 KiB pages.
fn ring(bytes: u64) -> RingSize {
    RingSize::at_least(bytes, PageSize::Kib4).unwrap()
}

fn ring_of_order(order: u32, page: PageSize) -> RingSize {
    RingSize::at_least(page.bytes() << order, page).unwrap()
}
