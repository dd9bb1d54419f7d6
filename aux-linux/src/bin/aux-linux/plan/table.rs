//! A report as a short table.

use std::fmt::{self, Formatter};
use std::num::NonZeroU64;

use aux_core::Driver;
use aux_core::sizing::{Chunking, Slack};

use super::report::{Prediction, Report, nanos};
use aux_base::Bytes;
use aux_base::{Nanos, counted};
use aux_linux::plan::Memlock;

/// Turns bytes into times when the user names no rate.
const EXAMPLE_RATE: NonZeroU64 = NonZeroU64::new(100 << 20).unwrap();

macro_rules! row {
    ($f:expr, $label:expr, $($value:tt)*) => {
        writeln!($f, "{:<18} {}", $label, format_args!($($value)*))
    };
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_memory(f)?;
        self.write_timing(f)?;
        self.write_predictions(f)?;
        writeln!(f)?;
        for note in self.plan.notes() {
            writeln!(f, "note: {note}")?;
        }
        match &self.reason {
            None => writeln!(f, "fits"),
            Some(reason) => writeln!(f, "does not fit: {reason}"),
        }
    }
}

impl Report<'_> {
    fn write_memory(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (plan, machine) = (self.plan, self.machine);
        let (page, cpus) = (
            Bytes(machine.page.bytes()),
            counted(machine.cpus.into(), "CPU"),
        );
        row!(f, "machine", "{cpus}, {page} pages, {}", self.pmu)?;
        let (data, aux) = (Bytes(self.data_bytes), Bytes(self.aux_bytes));
        row!(
            f,
            "rings",
            "{} of {data} data + {aux} AUX + a control page",
            plan.rings().count
        )?;
        match self.max_aux_bytes {
            0 => row!(f, "largest AUX", "none beside this data ring")?,
            most => row!(f, "largest AUX", "{} beside this data ring", Bytes(most))?,
        }
        let order = self.allocation_order;
        let newer = Chunking::PerDriver.order(self.driver, plan.rings().aux, Some(self.watermark));
        let differs = if newer.get() == order {
            ""
        } else {
            "; single pages on newer kernels"
        };
        row!(
            f,
            "allocation",
            "order {order}, chunks of {}{differs}",
            Bytes(page.0 << order)
        )?;

        row!(f, "locked memory", "{}", Bytes(self.locked_bytes))?;
        let (allowed, spill) = (Bytes(self.allowance_bytes), Bytes(self.spill_bytes));
        let within = Bytes(self.locked_bytes - self.spill_bytes);
        row!(
            f,
            "  allowance",
            "{within} of {allowed} (perf_event_mlock_kb {} x {cpus})",
            machine.mlock_kb
        )?;
        match machine.memlock {
            Memlock::Bytes(limit) => row!(f, "  RLIMIT_MEMLOCK", "{spill} of {}", Bytes(limit)),
            Memlock::Lifted(reason) => row!(f, "  RLIMIT_MEMLOCK", "{spill}, no limit ({reason})"),
        }
    }

    fn write_timing(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (driver, aux, watermark) = (self.driver, self.plan.rings().aux, self.watermark);
        let (share, slack) = (self.share(self.watermark_bytes), Bytes(self.slack_bytes));
        row!(
            f,
            "watermark",
            "{} ({share} of the ring), leaving {slack} of slack",
            Bytes(self.watermark_bytes)
        )?;

        let rate = self.rate_bytes_per_second.unwrap_or(EXAMPLE_RATE);
        let example = if self.rate_bytes_per_second.is_some() {
            ""
        } else {
            " (an example; set --rate)"
        };
        row!(f, "trace rate", "{}/s{example}", Bytes(rate.get()))?;
        match watermark
            .interrupt_interval(driver, aux, rate)
            .map(nanos)
            .map(Nanos)
        {
            Some(time) if driver == Driver::Trbe => {
                row!(f, "interrupts", "every {time}; each can leave a gap")?
            }
            Some(time) => row!(f, "interrupts", "every {time}")?,
            None => row!(
                f,
                "interrupts",
                "none: trace arrives when the sink is flushed"
            )?,
        }
        let slack = Slack::new(driver, aux, watermark);
        let [late, pass] = [slack.latency(rate), slack.pass_time(rate)]
            .map(nanos)
            .map(Nanos);
        match slack.bytes() {
            0 => row!(f, "tolerated latency", "none")?,
            _ if driver.needs_flush() => {
                row!(f, "tolerated latency", "under {late} between flushes")?
            }
            _ => row!(
                f,
                "tolerated latency",
                "under {late} after a wakeup, or {pass} for every copy"
            )?,
        }
        match (
            self.latency_ns.map(Nanos),
            self.rate_bytes_per_second,
            self.needed_aux_bytes,
        ) {
            (None, ..) => Ok(()),
            (Some(latency), None, _) => {
                let most =
                    (u128::from(slack.bytes()) * 1_000_000_000).checked_div(latency.0.into());
                let most = most.map(|rate| Bytes(rate.try_into().unwrap_or(u64::MAX)));
                most.map_or(Ok(()), |most| {
                    row!(
                        f,
                        "tolerated rate",
                        "under {most}/s at a latency of {latency}"
                    )
                })
            }
            (Some(latency), _, Some(bytes)) => row!(
                f,
                "AUX needed",
                "{} for a latency of {latency}",
                Bytes(bytes)
            ),
            (Some(latency), _, None) => row!(
                f,
                "AUX needed",
                "more than the kernel allocates, for a latency of {latency}"
            ),
        }
    }

    fn write_predictions(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(latency) = self.latency_ns.filter(|_| !self.predictions.is_empty()) else {
            return Ok(());
        };
        let verb = if self.driver.needs_flush() {
            "flushes every"
        } else {
            "is always late by"
        };
        writeln!(
            f,
            "\npredicted loss, from the driver's model, if the reader {verb} {}:",
            Nanos(latency)
        )?;
        writeln!(f, "  {:<19} {:>10} {:>8}", "watermark", "tolerates", "lost")?;
        for prediction in &self.predictions {
            let bytes = prediction.watermark_bytes;
            let (share, tolerated) = (self.share(bytes), Nanos(prediction.tolerated_latency_ns));
            writeln!(
                f,
                "  {share:<8} {:>10} {tolerated:>10} {:>8}",
                Bytes(bytes),
                loss(prediction)
            )?;
        }
        Ok(())
    }

    /// `1/4`, or `37%` where that is nearer the truth.
    fn share(&self, bytes: u64) -> String {
        let parts = self.aux_bytes / bytes;
        match self.aux_bytes / parts == bytes || parts > 100 {
            true => format!("1/{parts}"),
            false => format!("{}%", bytes * 100 / self.aux_bytes),
        }
    }
}

/// Rounded up, so that no loss looks like none.
fn loss(prediction: &Prediction) -> String {
    let tenths =
        (u128::from(prediction.lost_bytes) * 1000).div_ceil(prediction.offered_bytes.into()) as u32;
    match (tenths, prediction.truncations) {
        (0, 0) => "none".into(),
        (0, _) => "gaps".into(),
        _ => format!("{}.{}%", tenths / 10, tenths % 10),
    }
}
