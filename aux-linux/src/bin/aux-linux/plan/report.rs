//! All that `plan` says about a plan. The field names are the keys of `--json`.

use std::num::NonZeroU64;
use std::time::Duration;

use aux_core::Driver;
use aux_core::model::Scenario;
use aux_core::sizing::{Chunking, RingSize, Slack, Watermark};
use serde::Serialize;

use aux_linux::plan::{Limit, Machine, Memlock, Plan};

use crate::flags::worded;

/// The models run in a ring of this size, whatever the real one's.
const MODEL_BYTES: usize = 64 << 10;
/// The watermarks to compare, as divisors of the ring.
const SHARES: [u64; 3] = [2, 4, 8];

/// How fast trace comes, and how late its reader is.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub rate: Option<NonZeroU64>,
    pub latency: Option<Duration>,
}

#[derive(Serialize)]
pub(crate) struct Report<'p> {
    #[serde(skip)]
    pub(super) plan: &'p Plan,
    #[serde(skip)]
    pub(super) machine: &'p Machine,
    #[serde(skip)]
    pub(super) driver: Driver,
    #[serde(skip)]
    pub(super) watermark: Watermark,
    pub fits: bool,
    limit: Option<&'static str>,
    pub(super) reason: Option<String>,
    pub(super) pmu: &'static str,
    page_bytes: u64,
    cpus: u32,
    rings: u32,
    pub(super) data_bytes: u64,
    pub(super) aux_bytes: u64,
    pub(super) max_aux_bytes: u64,
    pub(super) allocation_order: u32,
    pub(super) locked_bytes: u64,
    mlock_kb: u32,
    pub(super) allowance_bytes: u64,
    pub(super) spill_bytes: u64,
    memlock_bytes: Option<u64>,
    needed_memlock_bytes: Option<u64>,
    needed_mlock_kb: Option<u32>,
    pub(super) watermark_bytes: u64,
    pub(super) slack_bytes: u64,
    pub(super) rate_bytes_per_second: Option<NonZeroU64>,
    pub(super) latency_ns: Option<u64>,
    tolerated_latency_ns: Option<u64>,
    tolerated_pass_ns: Option<u64>,
    interrupt_interval_ns: Option<u64>,
    pub(super) needed_aux_bytes: Option<u64>,
    pub(super) predictions: Vec<Prediction>,
    notes: &'p [String],
}

/// What the driver's model does at one watermark, with a reader that is late every time.
#[derive(Serialize)]
pub(super) struct Prediction {
    pub watermark_bytes: u64,
    pub tolerated_latency_ns: u64,
    pub offered_bytes: u64,
    pub lost_bytes: u64,
    pub truncations: u64,
    pub pauses: u64,
}

impl<'p> Report<'p> {
    pub fn new(machine: &'p Machine, driver: Driver, plan: &'p Plan, load: Load) -> Self {
        let (rings, budget, refusal) = (plan.rings(), machine.budget(), plan.refusal());
        let shortfall = budget.check(rings).err();
        let watermark = Watermark::saturating(plan.watermark_bytes().into());
        let slack = Slack::new(driver, rings.aux, watermark);
        let both = load.rate.zip(load.latency);
        Self {
            plan,
            machine,
            driver,
            watermark,
            fits: refusal.is_none(),
            limit: refusal.as_ref().map(|(limit, _)| limit_name(*limit)),
            reason: refusal.map(|(_, error)| worded(error.message())),
            pmu: driver_name(driver),
            page_bytes: machine.page.bytes(),
            cpus: machine.cpus,
            rings: rings.count,
            data_bytes: rings.data.bytes(),
            aux_bytes: rings.aux.bytes(),
            max_aux_bytes: plan.largest_aux().map_or(0, RingSize::bytes),
            allocation_order: Chunking::Watermark
                .order(driver, rings.aux, Some(watermark))
                .get(),
            locked_bytes: rings.locked_bytes(),
            mlock_kb: machine.mlock_kb,
            allowance_bytes: budget.allowance_bytes(),
            spill_bytes: budget.spill_bytes(rings),
            memlock_bytes: match machine.memlock {
                Memlock::Bytes(bytes) => Some(bytes),
                Memlock::Lifted(_) => None,
            },
            needed_memlock_bytes: shortfall.map(|shortfall| shortfall.memlock_bytes),
            needed_mlock_kb: shortfall.and_then(|shortfall| shortfall.mlock_kb),
            watermark_bytes: watermark.bytes().into(),
            slack_bytes: slack.bytes(),
            rate_bytes_per_second: load.rate,
            latency_ns: load.latency.map(nanos),
            tolerated_latency_ns: load.rate.map(|rate| nanos(slack.latency(rate))),
            tolerated_pass_ns: load.rate.map(|rate| nanos(slack.pass_time(rate))),
            interrupt_interval_ns: (load.rate)
                .and_then(|rate| watermark.interrupt_interval(driver, rings.aux, rate))
                .map(nanos),
            needed_aux_bytes: both
                .and_then(|(rate, latency)| Slack::ring_for(driver, machine.page, rate, latency))
                .map(RingSize::bytes),
            predictions: both.map_or_else(Vec::new, |(rate, latency)| {
                predict(driver, rings.aux, watermark, rate, latency)
            }),
            notes: plan.notes(),
        }
    }
}

fn predict(
    driver: Driver,
    aux: RingSize,
    chosen: Watermark,
    rate: NonZeroU64,
    latency: Duration,
) -> Vec<Prediction> {
    let delay = u128::from(rate.get()) * u128::from(nanos(latency)) / 1_000_000_000;
    let delay = u64::try_from(delay).unwrap_or(u64::MAX);
    let mut watermarks = SHARES
        .map(|share| Watermark::saturating(aux.bytes() / share))
        .to_vec();
    watermarks.retain(|watermark| *watermark >= Watermark::floor(driver, aux.page_size()));
    if !watermarks.contains(&chosen) {
        watermarks.push(chosen);
    }
    let mut scratch = vec![0; MODEL_BYTES];
    let prediction = |watermark: Watermark| {
        let scenario = Scenario::new(driver.into(), aux, watermark, delay);
        let outcome = scenario
            .run(&mut scratch)
            .expect("the scratch ring is a power of two");
        Prediction {
            watermark_bytes: watermark.bytes().into(),
            tolerated_latency_ns: nanos(Slack::new(driver, aux, watermark).latency(rate)),
            offered_bytes: outcome.offered_bytes,
            lost_bytes: outcome.lost_bytes,
            truncations: outcome.truncations,
            pauses: outcome.pauses,
        }
    };
    watermarks.into_iter().map(prediction).collect()
}

pub(super) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

fn limit_name(limit: Limit) -> &'static str {
    match limit {
        Limit::AuxTooSmall => "min_aux",
        Limit::AuxTooLarge => "max_aux",
        Limit::DataTooLarge => "max_data",
        Limit::LockedMemory(_) => "memlock",
        Limit::Memory => "memory",
        _ => "other",
    }
}

fn driver_name(driver: Driver) -> &'static str {
    match driver {
        Driver::IntelPt => "intel_pt",
        Driver::Trbe => "trbe",
        Driver::Etr => "etr",
        Driver::Spe => "spe",
        _ => "other",
    }
}
