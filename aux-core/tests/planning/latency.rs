//! The latency formula promises no more than the models deliver, and little less.

use std::num::NonZeroU64;
use std::time::Duration;

use aux_core::model::{Config, Hardware, Model, Outcome, Reader, Scenario};
use aux_core::sizing::{PageSize, RingSize, Slack, Watermark};
use aux_core::{AuxFlags, Driver, Position, Ring};
use proptest::prelude::*;

use crate::{any_hardware, any_page, ring, ring_of_order, seeded};

/// Makes a time in nanoseconds equal to the trace in bytes.
const BYTE_PER_NANOSECOND: NonZeroU64 = NonZeroU64::new(1_000_000_000).unwrap();
const WITH_INTERRUPTS: [Hardware; 4] = [
    Hardware::IntelPt,
    Hardware::TrbeFill,
    Hardware::TrbeWrap,
    Hardware::Spe,
];

prop_compose! {
    /// Rings of up to 64 pages, which the scratch buffer holds unscaled, and some
    /// large enough for PT's chunks to be smaller than the watermark.
    fn any_setup()(
        hardware in any_hardware(),
        page in any_page(),
        order in prop_oneof![4 => 1..7u32, 1 => 11..15u32],
        share in prop_oneof![(1..6u32).prop_map(|shift| 1024 >> shift), 16..1024u64],
    ) -> Scenario {
        let aux = ring_of_order(order, page);
        Scenario::new(hardware, aux, Watermark::saturating(aux.bytes() * share / 1024), 0)
    }
}

fn slack(scenario: &Scenario) -> Slack {
    Slack::new(scenario.hardware.driver(), scenario.aux, scenario.watermark)
}

fn run(mut scenario: Scenario, reader: Reader, delay_bytes: u64) -> Outcome {
    (scenario.reader, scenario.delay_bytes) = (reader, delay_bytes);
    scenario.run(&mut vec![0; 4 << 20]).unwrap()
}

fn lossless(outcome: Outcome) -> bool {
    (outcome.lost_bytes, outcome.truncations) == (0, 0)
}

/// The longest delay short of `limit`, and one anywhere in the upper part of the range.
fn delays_below(limit: Duration, percent: u64) -> impl Iterator<Item = u64> {
    let longest = (limit.as_nanos() as u64).checked_sub(1);
    longest
        .into_iter()
        .flat_map(move |longest| [longest, longest * percent / 100])
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_late_reader_within_the_latency_loses_nothing(scenario in any_setup(), percent in 5..100u64) {
        for delay in delays_below(slack(&scenario).latency(BYTE_PER_NANOSECOND), percent) {
            prop_assert!(lossless(run(scenario, Reader::Late, delay)), "at a delay of {delay}");
        }
    }

    #[test]
    fn a_slow_reader_within_the_pass_time_loses_nothing(scenario in any_setup(), percent in 5..100u64) {
        for delay in delays_below(slack(&scenario).pass_time(BYTE_PER_NANOSECOND), percent) {
            prop_assert!(lossless(run(scenario, Reader::Slow, delay)), "at a delay of {delay}");
        }
    }

    #[test]
    fn the_ring_for_a_load_is_the_smallest_that_tolerates_it(
        hardware in any_hardware(),
        page in any_page(),
        rate in 1_000_000..4_000_000_000u64,
        micros in 100..50_000u64,
    ) {
        let (driver, latency) = (hardware.driver(), Duration::from_micros(micros));
        let delay = rate * micros / 1_000_000;
        let rate = NonZeroU64::new(rate).unwrap();
        let aux = Slack::ring_for(driver, page, rate, latency).unwrap();
        let scenario = |aux| Scenario::new(hardware, aux, Watermark::recommended(driver, aux), 0);
        prop_assert!(slack(&scenario(aux)).latency(rate) >= latency);
        if delay > aux.bytes() / 64 {
            prop_assert!(lossless(run(scenario(aux), Reader::Late, delay)));
        }
        let half = RingSize::at_most(aux.bytes() / 2, page).filter(|&half| half >= RingSize::min_aux(driver, page));
        let half = half.filter(|&half| Watermark::recommended(driver, half) >= Watermark::floor(driver, page));
        prop_assert!(half.is_none_or(|half| slack(&scenario(half)).latency(rate) <= latency));
    }

    /// Context switches and late interrupts leave the head and the tail anywhere.
    #[test]
    fn one_stall_within_the_slack_is_survived_from_any_state(
        hardware in prop::sample::select(&WITH_INTERRUPTS[..]),
        order in 3..6u32,
        shift in 2..4u32,
        skid in prop_oneof![Just(0), 0..4096usize],
        chunk_pages in prop_oneof![Just(1usize), Just(1024)],
        start in prop_oneof![Just(0), Just(0u64.wrapping_sub(1 << 17))],
        time_slices in prop::collection::vec(1..20_000usize, 0..12),
    ) {
        let size = 4096usize << order;
        let watermark = Watermark::saturating(size as u64 >> shift);
        let slack = Slack::new(hardware.driver(), ring(size as u64), watermark).bytes() as usize;
        let mut config = Config::new(hardware, 4096, size >> shift);
        (config.skid, config.max_chunk) = (skid, chunk_pages * 4096);
        let mut buffer = vec![0; size];
        let ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(start));
        let mut ring = ring.with_tail_alignment(hardware.driver().tail_alignment(4096)).unwrap();
        let (producer, mut consumer) = ring.split();
        let mut model = Model::new(config, producer).unwrap();
        let trace = vec![1; size];
        let mut prompt = |wake| if wake { consumer.grant().unwrap().release() };

        for mut left in time_slices {
            prompt(model.start().wake);
            while left > 0 {
                let step = model.trace(&trace[..left.min(size)]);
                prop_assert!(model.is_running());
                left -= step.taken;
                prompt(step.wake);
            }
            prompt(model.stop().wake);
        }
        prompt(model.start().wake);
        while !model.trace(&trace).wake {}

        let mut stall = slack - skid - 1;
        while stall > 0 {
            prop_assert!(model.is_running());
            stall -= model.trace(&trace[..stall]).taken;
        }
        prompt(true);
        for _ in 0..2 << shift {
            let step = model.trace(&trace);
            prop_assert!(step.taken > 0);
            prop_assert!(step.records().iter().all(|record| !record.flags.contains(AuxFlags::TRUNCATED)));
            prompt(step.wake);
        }
    }
}

#[test]
fn a_reader_just_past_the_latency_loses_trace() {
    for hardware in WITH_INTERRUPTS {
        for (bytes, share) in [(32 << 10, 2), (32 << 10, 4), (32 << 10, 8), (1 << 20, 4)] {
            let scenario = Scenario::new(
                hardware,
                ring(bytes),
                Watermark::saturating(bytes / share),
                0,
            );
            let outcome = run(scenario, Reader::Late, slack(&scenario).bytes() + 1);
            assert!(outcome.truncations > 0, "{scenario:?}");
        }
    }
}

#[test]
fn a_load_past_the_largest_ring_has_none() {
    let ring_for = |latency| {
        Slack::ring_for(
            Driver::IntelPt,
            PageSize::Kib4,
            BYTE_PER_NANOSECOND,
            latency,
        )
    };
    assert_eq!(
        ring_for(Duration::from_secs(1)),
        Some(RingSize::max_aux(PageSize::Kib4))
    );
    assert_eq!(ring_for(Duration::from_secs(2)), None);
    assert_eq!(ring_for(Duration::MAX), None);
}

#[test]
fn a_scaled_scenario_loses_the_same_share() {
    let scenario = Scenario::new(
        Hardware::IntelPt,
        ring(1 << 20),
        Watermark::saturating(1 << 19),
        1 << 18,
    );
    let full_size = scenario.run(&mut vec![0; 1 << 20]).unwrap();
    // Each lap of 4 quarters is followed by 1 quarter of waiting for the reader.
    assert_eq!(full_size.lost_bytes * 100 / full_size.offered_bytes, 19);
    assert_eq!(scenario.run(&mut [0; 1024]), Ok(full_size));
    assert_eq!(scenario.run(&mut [0; 1000]).unwrap_err().bytes, 1000);
}

#[test]
fn an_endless_delay_loses_nearly_all_and_overflows_nothing() {
    for hardware in [Hardware::IntelPt, Hardware::Etr] {
        let scenario = Scenario::new(
            hardware,
            ring(1 << 40),
            Watermark::saturating(u64::MAX),
            u64::MAX,
        );
        let outcome = scenario.run(&mut [0; 4096]).unwrap();
        assert!(
            outcome.lost_bytes > outcome.offered_bytes / 100 * 99,
            "{outcome:?}"
        );
    }
}

#[test]
fn a_latency_that_uses_all_the_slack_needs_the_next_ring() {
    let ring_for = |nanos| {
        let latency = Duration::from_nanos(nanos);
        Slack::ring_for(
            Driver::IntelPt,
            PageSize::Kib4,
            BYTE_PER_NANOSECOND,
            latency,
        )
    };
    assert_eq!(ring_for((16 << 10) - 1), Some(ring(32 << 10)));
    assert_eq!(ring_for(16 << 10), Some(ring(64 << 10)));
}

#[test]
fn a_pass_may_last_one_batch_or_half_the_slack_whichever_is_longer() {
    for (watermark_kib, pass_kib) in [(4, 28), (8, 26), (32, 28), (24, 24)] {
        let slack = Slack::new(
            Driver::Trbe,
            ring(64 << 10),
            Watermark::saturating(watermark_kib << 10),
        );
        assert_eq!(
            slack.pass_time(BYTE_PER_NANOSECOND).as_nanos(),
            pass_kib << 10
        );
    }
}

#[test]
fn a_latency_past_584_years_saturates() {
    let slack = Slack::new(Driver::Etr, ring(1 << 40), Watermark::saturating(1));
    assert_eq!(
        slack.latency(NonZeroU64::MIN),
        Duration::from_nanos(u64::MAX)
    );
}

#[test]
fn a_pt_ring_of_one_page_runs_and_truncates() {
    let scenario = Scenario::new(
        Hardware::IntelPt,
        ring(4096),
        Watermark::saturating(4096),
        0,
    );
    assert!(run(scenario, Reader::Late, 1).truncations > 0);
}
