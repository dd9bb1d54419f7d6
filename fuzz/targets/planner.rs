//! Sizes, budgets and plans against naive 128-bit arithmetic, and slack against the models.
#![no_main]

use std::sync::LazyLock;

use std::num::NonZeroU64;
use std::time::Duration;

use aux_core::Driver;
use aux_core::model::{Reader, Scenario};
use aux_core::sizing::{Budget, ByteOrder, Chunking, PageSize, RingSize, Rings, Slack, Watermark};
use aux_linux::plan::{Machine, Memlock, RingSizes};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

fn run(input: &mut Unstructured) -> Result<()> {
    let driver = *input.choose(&[Driver::IntelPt, Driver::Spe, Driver::Trbe, Driver::Etr])?;
    let bytes = 1 << input.int_in_range(12..=16)?;
    let Some(page) = PageSize::from_bytes(bytes) else {
        return Ok(());
    };
    assert_eq!(page.bytes(), bytes);
    input.choose(&[rounding, budget, plan, timing, scenario])?(input, driver, page)
}

/// Any magnitude is as likely as any other.
fn number(input: &mut Unstructured) -> Result<u64> {
    Ok(input
        .arbitrary::<u64>()?
        .unbounded_shr(input.int_in_range(0..=64)?))
}

fn maybe(input: &mut Unstructured) -> Result<Option<u64>> {
    Ok(Some(number(input)?).filter(|_| input.arbitrary().unwrap_or(false)))
}

fn ring(input: &mut Unstructured, page: PageSize) -> Result<RingSize> {
    Ok(RingSize::at_least(1 << input.int_in_range(0..=63)?, page).unwrap())
}

/// A machine to plan for.
#[derive(Clone, Copy, Debug)]
struct Limits {
    page: PageSize,
    cpus: u32,
    mlock_kb: u32,
    memlock_bytes: Option<u64>,
    pinned_bytes: u64,
    memory_bytes: u64,
}

impl Limits {
    fn machine(self) -> Machine {
        static HERE: LazyLock<Machine> = LazyLock::new(|| Machine::current().unwrap());
        let mut machine = HERE.clone();
        (machine.page, machine.cpus, machine.mlock_kb) = (self.page, self.cpus, self.mlock_kb);
        machine.memlock = (self.memlock_bytes).map_or(Memlock::Lifted("unlimited"), Memlock::Bytes);
        (machine.pinned_bytes, machine.memory_bytes) = (self.pinned_bytes, self.memory_bytes);
        machine
    }

    fn budget(self) -> Budget {
        self.machine().budget()
    }
}

fn limits(input: &mut Unstructured, page: PageSize) -> Result<Limits> {
    Ok(Limits {
        page,
        cpus: (number(input)? as u32).max(1),
        mlock_kb: maybe(input)?.map_or(Budget::default_mlock_kb(page), |kb| kb as u32),
        memlock_bytes: maybe(input)?,
        pinned_bytes: number(input)?,
        memory_bytes: number(input)? / 2,
    })
}

/// The bytes that the rings lock, and whether `perf_mmap` allows that.
fn lock(limits: Limits, count: u32, data: u64, aux: u64) -> (u128, bool) {
    let pages = |bytes: u64| u128::from(bytes / limits.page.bytes());
    let allowance = pages(u64::from(limits.mlock_kb) * 1024) * u128::from(limits.cpus);
    let need = u128::from(count) * (1 + pages(data) + pages(aux));
    let pinned = pages(limits.pinned_bytes) + need.saturating_sub(allowance);
    let allowed = limits
        .memlock_bytes
        .is_none_or(|limit| pinned <= pages(limit));
    (need * u128::from(limits.page.bytes()), allowed)
}

fn rounding(input: &mut Unstructured, driver: Driver, page: PageSize) -> Result<()> {
    let bytes = number(input)?;
    let sizes = || {
        (0..64)
            .map(|order| 1 << order)
            .filter(|&size| size >= page.bytes())
    };
    let above = RingSize::at_least(bytes, page).map(RingSize::bytes);
    assert_eq!(above, sizes().find(|&size| size >= bytes));
    let below = RingSize::at_most(bytes, page).map(RingSize::bytes);
    assert_eq!(below, sizes().rfind(|&size| size <= bytes));
    assert_eq!(
        1 << ByteOrder::holding(bytes).get(),
        u128::from(bytes).next_power_of_two()
    );

    let aux = ring(input, page)?;
    let array = u128::from(aux.pages()) * 8;
    let block = u128::from(page.max_order().pages() * page.bytes());
    assert_eq!(aux <= RingSize::max_aux(page), array <= block);
    assert!(1 << aux.data_array_order().get() > array);

    let watermark = Watermark::saturating(bytes);
    assert_eq!(u64::from(watermark.bytes()), bytes.clamp(1, 1 << 31));
    let chunking = input.choose(&[Chunking::HalfRing, Chunking::Watermark, Chunking::PerDriver])?;
    let chunk = chunking.order(driver, aux, input.arbitrary::<bool>()?.then_some(watermark));
    assert!(chunk <= aux.order() && chunk <= page.max_order());
    Ok(())
}

fn budget(input: &mut Unstructured, _: Driver, page: PageSize) -> Result<()> {
    let limits = limits(input, page)?;
    let (count, data, aux) = (
        (number(input)? as u32).max(1),
        ring(input, page)?,
        ring(input, page)?,
    );
    // Totals past 64 bits saturate, and then fit no limit.
    let fits = |limits: Limits, aux: u64| {
        let (bytes, allowed) = lock(limits, count, data.bytes(), aux);
        allowed && (bytes < 1 << 64 || limits.memlock_bytes.is_none())
    };
    let verdict = limits.budget().check(Rings::new(count, data, aux));
    assert_eq!(verdict.is_ok(), fits(limits, aux.bytes()));

    if let Err(shortfall) = verdict
        && shortfall.wanted_bytes.max(shortfall.memlock_bytes) < u64::MAX
    {
        assert_eq!(
            lock(limits, count, data.bytes(), aux.bytes()).0,
            shortfall.wanted_bytes.into()
        );
        assert!(
            shortfall
                .to_string()
                .contains(&shortfall.wanted_bytes.to_string())
        );
        for (less, enough) in [(0, true), (1, false)] {
            let memlock_bytes = Some(shortfall.memlock_bytes - u64::from(less));
            assert_eq!(
                fits(
                    Limits {
                        memlock_bytes,
                        ..limits
                    },
                    aux.bytes()
                ),
                enough
            );
            if let Some(mlock_kb) = shortfall.mlock_kb.map(|kb| kb - less) {
                assert_eq!(fits(Limits { mlock_kb, ..limits }, aux.bytes()), enough);
            }
        }
    }

    let mut sizes = (0..=RingSize::max_aux(page).order().get()).map(|order| page.bytes() << order);
    let largest = limits
        .budget()
        .largest_aux(count, data)
        .map(RingSize::bytes);
    assert_eq!(largest, sizes.rfind(|&size| fits(limits, size)));
    Ok(())
}

fn plan(input: &mut Unstructured, driver: Driver, page: PageSize) -> Result<()> {
    let (limits, count) = (limits(input, page)?, (number(input)? as u32).max(1));
    let (data, aux, overwrite) = (maybe(input)?, maybe(input)?, input.arbitrary()?);
    let mut sizes = RingSizes::default();
    sizes = data.map_or(sizes, |bytes| sizes.data_bytes(bytes));
    sizes = aux.map_or(sizes, |bytes| sizes.aux_bytes(bytes));

    let least_aux = match driver {
        Driver::Etr => page.bytes(),
        Driver::IntelPt if overwrite => page.bytes(),
        Driver::Trbe if !overwrite => 4 * page.bytes(),
        _ => 2 * page.bytes(),
    };
    let fits = |data: u64, aux: u64| {
        let (bytes, allowed) = lock(limits, count, data, aux);
        let allocatable = data <= RingSize::max_data(page).bytes()
            && (least_aux..=RingSize::max_aux(page).bytes()).contains(&aux);
        allowed && allocatable && bytes <= limits.memory_bytes.into()
    };
    let rounded = |bytes: u64| bytes.clamp(page.bytes(), 1 << 63).next_power_of_two();
    let raised_to = if least_aux > 2 * page.bytes() {
        least_aux
    } else {
        0
    };
    let smallest = (
        data.map_or(page.bytes(), rounded),
        aux.map_or(2 * page.bytes(), rounded).max(raised_to),
    );
    let possible = data != Some(0) && aux != Some(0) && fits(smallest.0, smallest.1);

    match limits
        .machine()
        .plan(driver, count as usize, sizes, overwrite)
    {
        Ok(plan) => {
            let chosen = (plan.data_bytes() as u64, plan.aux_bytes() as u64);
            assert!(possible && fits(chosen.0, chosen.1));
            assert!(data.is_none() || chosen.0 == smallest.0);
            let ample =
                Some(2 * raised_to).filter(|&ample| ample > smallest.1 && fits(smallest.0, ample));
            assert!(aux.is_none() || chosen.1 == ample.unwrap_or(smallest.1));
            assert_eq!(plan.watermark_bytes().is_power_of_two(), !overwrite);
            assert!(u64::from(plan.watermark_bytes()) <= chosen.1);
        }
        Err(refusal) => assert!(!possible, "{refusal}"),
    }
    Ok(())
}

fn timing(input: &mut Unstructured, driver: Driver, page: PageSize) -> Result<()> {
    let rate = NonZeroU64::new(number(input)?).unwrap_or(NonZeroU64::MIN);
    let (aux, watermark) = (ring(input, page)?, Watermark::saturating(number(input)?));
    let nanos = |bytes: u64| {
        (u128::from(bytes) * 1_000_000_000 / u128::from(rate.get())).min(u64::MAX.into())
    };
    let slack = Slack::new(driver, aux, watermark);
    assert_eq!(slack.latency(rate).as_nanos(), nanos(slack.bytes()));
    assert!(
        (nanos(slack.bytes() / 2)..=nanos(slack.bytes()))
            .contains(&slack.pass_time(rate).as_nanos())
    );
    let interval = watermark.interrupt_interval(driver, aux, rate);
    assert_eq!(interval.is_none(), driver.needs_flush());

    let latency = number(input)?;
    let sizes = (0..64).filter_map(|order| RingSize::at_most(1 << order, page));
    let allocatable = RingSize::min_aux(driver, page)..=RingSize::max_aux(page);
    let smallest = sizes.filter(|aux| allocatable.contains(aux)).find(|&aux| {
        let slack = Slack::new(driver, aux, Watermark::recommended(driver, aux));
        (driver != Driver::Trbe || aux.pages() >= 8)
            && u128::from(slack.bytes()) * 1_000_000_000
                > u128::from(latency) * u128::from(rate.get())
    });
    assert_eq!(
        Slack::ring_for(driver, page, rate, Duration::from_nanos(latency)),
        smallest
    );
    Ok(())
}

fn scenario(input: &mut Unstructured, driver: Driver, page: PageSize) -> Result<()> {
    // Whole pages stay exact when the model scales the ring down.
    let pages = 1 << input.int_in_range(1..=5)?;
    let aux = RingSize::at_least(page.bytes_in(pages), page).unwrap();
    let watermark = Watermark::saturating(page.bytes_in(input.int_in_range(1..=pages)?));
    let delay = page.bytes_in(input.int_in_range(1..=2 * pages)?);
    let mut scenario = Scenario::new(driver.into(), aux, watermark, delay);
    scenario.reader = *input.choose(&[Reader::Late, Reader::Slow])?;
    let outcome = scenario.run(&mut vec![0; pages as usize * 16]).unwrap();

    let byte_a_nanosecond = NonZeroU64::new(1_000_000_000).unwrap();
    let slack = Slack::new(driver, aux, watermark);
    let tolerated = match scenario.reader {
        Reader::Late => slack.latency(byte_a_nanosecond),
        _ => slack.pass_time(byte_a_nanosecond),
    };
    assert!(outcome.lost_bytes <= outcome.offered_bytes);
    if Duration::from_nanos(delay) < tolerated {
        assert_eq!(
            (outcome.lost_bytes, outcome.truncations),
            (0, 0),
            "{scenario:?}"
        );
    }
    Ok(())
}
