//! A model at a steady rate against a reader that is tardy every time.
//!
//! Time is counted in bytes of trace, so the rate itself drops out.

use super::{Config, ConfigError, Hardware, Model, Step};
use crate::sizing::{RingSize, Watermark};
use crate::{AuxFlags, Consumer, Ring};

/// How many laps, or delays if those are longer, a scenario lasts.
const ROUNDS: u64 = 64;

/// How a reader spends its delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reader {
    /// It runs late, and then releases all there is. With ETR the delay is the time
    /// between flushes, and it drains before it restarts the sink.
    Late,
    /// It runs at once, and releases what it found only after the delay. With ETR
    /// it restarts the sink before it drains.
    Slow,
}

/// A ring, its hardware and its reader.
///
/// ```
/// use aux_core::model::{Hardware, Scenario};
/// use aux_core::sizing::{PageSize, RingSize, Watermark};
///
/// let aux = RingSize::at_least(4 << 20, PageSize::Kib4).unwrap();
/// let lost = |watermark| {
///     let scenario = Scenario::new(Hardware::IntelPt, aux, Watermark::saturating(watermark), 1 << 20);
///     scenario.run(&mut [0; 4096]).unwrap().lost_bytes
/// };
/// assert!(lost(2 << 20) > 0);
/// assert_eq!(lost(1 << 20), 0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Scenario {
    /// Whose rules apply.
    pub hardware: Hardware,
    /// The size of the ring.
    pub aux: RingSize,
    /// When the reader is woken.
    pub watermark: Watermark,
    /// The trace produced during the reader's delay: rate times latency.
    pub delay_bytes: u64,
    /// What the reader does meanwhile.
    pub reader: Reader,
}

/// What became of the trace in a [`Scenario`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Outcome {
    /// The trace that the program produced.
    pub offered_bytes: u64,
    /// The part of it that reached no record.
    pub lost_bytes: u64,
    /// The records flagged as truncated.
    pub truncations: u64,
    /// The times that TRBE paused for its interrupt. What it missed is not in `lost_bytes`.
    pub pauses: u64,
}

impl Scenario {
    /// A scenario with a [late](Reader::Late) reader.
    pub const fn new(
        hardware: Hardware,
        aux: RingSize,
        watermark: Watermark,
        delay_bytes: u64,
    ) -> Self {
        Self {
            hardware,
            aux,
            watermark,
            delay_bytes,
            reader: Reader::Late,
        }
    }

    /// Runs the scenario in `scratch`. If the ring is larger than that, every size is
    /// scaled down alike, and the delay is resolved to one part in `scratch.len()` of the ring.
    ///
    /// # Errors
    ///
    /// Unless the length of `scratch` is a power of two from 2 up.
    pub fn run(&self, scratch: &mut [u8]) -> Result<Outcome, ConfigError> {
        let unfit = ConfigError {
            field: "scratch buffer",
            bytes: scratch.len(),
        };
        let size = self.aux.bytes().min(scratch.len() as u64);
        let shift = self
            .aux
            .bytes()
            .trailing_zeros()
            .saturating_sub(size.trailing_zeros());
        let scaled = |bytes: u64| bytes.wrapping_shr(shift).max(1) as usize;

        let page = self.aux.page_size();
        let mut config = Config::new(
            self.hardware,
            scaled(page.bytes()),
            scaled(self.watermark.bytes().into()),
        );
        config.max_chunk = scaled(page.bytes_in(page.max_order().pages()));
        let alignment = self
            .hardware
            .driver()
            .tail_alignment(config.page)
            .min(size as usize / 2);
        let mut ring: Ring = Ring::new(scratch.get_mut(..size as usize).unwrap_or_default())
            .and_then(|ring| ring.with_tail_alignment(alignment))
            .map_err(|_| unfit)?;
        let (producer, consumer) = ring.split();

        // Past this, all but a billionth of the trace is lost anyway.
        let delay = self
            .delay_bytes
            .wrapping_shr(shift)
            .min(size.saturating_mul(1 << 30));
        let offered = size.max(delay).saturating_mul(ROUNDS);
        let mut world = World {
            model: Model::new(config, producer)?,
            consumer,
            woken: false,
            kept: 0,
            outcome: Outcome::default(),
        };
        match self.hardware.driver().needs_flush() {
            true => world.flush_and_read(offered, delay.max(1), self.reader),
            false => world.wait_and_read(offered, delay, self.reader),
        }
        // Both by one factor, so that their ratio holds where the true figures would overflow.
        let unscaled = |bytes: u64| bytes.wrapping_shl(shift.min(offered.leading_zeros()));
        Ok(Outcome {
            offered_bytes: unscaled(offered),
            lost_bytes: unscaled(offered.saturating_sub(world.kept)),
            ..world.outcome
        })
    }
}

struct World<'a> {
    model: Model<'a>,
    consumer: Consumer<'a>,
    /// A wakeup that the reader has not yet seen.
    woken: bool,
    kept: u64,
    outcome: Outcome,
}

impl<'a> World<'a> {
    fn wait_and_read(&mut self, mut left: u64, delay: u64, reader: Reader) {
        self.drive(Model::start);
        while left > 0 {
            if !self.woken {
                left = left.saturating_sub(self.elapse(left));
                continue;
            }
            self.woken = false;
            let found = self.consumer.grant().map_or(0, |grant| grant.len());
            left = left.saturating_sub(self.wait(delay.min(left)));
            match reader {
                Reader::Late => self.release_all(),
                Reader::Slow => self.release(found),
            }
            self.drive(Model::start);
        }
        self.drive(Model::stop);
    }

    fn flush_and_read(&mut self, mut left: u64, interval: u64, reader: Reader) {
        while left > 0 {
            if reader == Reader::Slow {
                self.drive(Model::start);
            }
            if self.woken {
                self.release_all();
            }
            self.drive(Model::start);
            left = left.saturating_sub(self.wait(interval.min(left)));
            self.drive(Model::stop);
        }
    }

    /// Lets all of `bytes` pass, and returns that.
    fn wait(&mut self, bytes: u64) -> u64 {
        let mut left = bytes;
        while left > 0 {
            left = left.saturating_sub(self.elapse(left));
        }
        bytes
    }

    /// Lets up to `bytes` of trace pass, but not beyond an interrupt, and says how many did.
    fn elapse(&mut self, bytes: u64) -> u64 {
        if !self.model.is_running() {
            return bytes;
        }
        self.drive(|model| model.advance(bytes.try_into().unwrap_or(usize::MAX))) as u64
    }

    fn drive(&mut self, action: impl FnOnce(&mut Model<'a>) -> Step) -> usize {
        let step = action(&mut self.model);
        self.woken |= step.wake;
        for record in step.records() {
            let has = |flag| record.flags.contains(flag);
            let paused = has(AuxFlags::COLLISION) || has(AuxFlags::PARTIAL);
            let Outcome {
                truncations,
                pauses,
                ..
            } = &mut self.outcome;
            *truncations = truncations.saturating_add(has(AuxFlags::TRUNCATED).into());
            *pauses = pauses.saturating_add(paused.into());
            self.kept = self.kept.saturating_add(record.size);
        }
        self.kept = self.kept.saturating_sub(step.padding as u64);
        step.taken
    }

    fn release_all(&mut self) {
        self.woken = false;
        self.release(usize::MAX);
    }

    fn release(&mut self, bytes: usize) {
        if let Ok(mut grant) = self.consumer.grant() {
            grant.release_first(bytes);
        }
    }
}
