//! Another clock for the records than perf's own.

use aux_base::mention::CLOCK;
use aux_base::{Context, Error, Result};
use aux_perfdata::encode::FeatureList;
use aux_perfdata::layout::feature;
use rustix::time::{
    ClockId, DynamicClockId, Timespec, clock_getres, clock_gettime, clock_gettime_dynamic,
};
use zerocopy::IntoBytes;

/// Says how fine the clock `id` is, and what it reads at a known time of day.
pub(crate) fn describe(id: i32, features: &mut FeatureList) -> Result<()> {
    let clock = match id {
        libc::CLOCK_REALTIME => DynamicClockId::Known(ClockId::Realtime),
        libc::CLOCK_MONOTONIC => DynamicClockId::Known(ClockId::Monotonic),
        libc::CLOCK_MONOTONIC_RAW => DynamicClockId::Known(ClockId::MonotonicRaw),
        libc::CLOCK_BOOTTIME => DynamicClockId::Boottime,
        libc::CLOCK_TAI => DynamicClockId::Tai,
        _ => {
            return Err(Error::usage(format!(
                "{CLOCK}: the kernel cannot stamp records with clock {id}; \
                 the choices are realtime (0), monotonic (1), monotonic_raw (4), boottime (7) and tai (11)"
            )));
        }
    };
    let nanos = |time: Timespec| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
    // All five are as fine as one another.
    let resolution = nanos(clock_getres(ClockId::Monotonic));
    features.add(feature::CLOCKID, resolution.as_bytes().to_vec());
    let readings = [
        clock_gettime(ClockId::Realtime),
        clock_gettime_dynamic(clock).context("read the clock")?,
    ];
    let version = 1;
    features.add(
        feature::CLOCK_DATA,
        [[version, id].as_bytes(), readings.map(nanos).as_bytes()].concat(),
    );
    Ok(())
}
