//! The part that all drivers share: begin, trace, interrupt, end, begin again.

use super::limit::Padder;
use super::pt::{self, Refusal};
use super::run::{Run, Space};
use super::{Config, ConfigError, Hardware, etr};
use crate::record::Aux;
use crate::{AuxFlags, Counter, Driver, NativeCounter, Producer};

/// Trace hardware and its driver, writing into a ring.
///
/// It stops by itself when the ring is full or a record is truncated, as the
/// kernel's event does, and stays off until it is [started](Self::start) again.
pub struct Model<'a, C: Counter = NativeCounter> {
    config: Config,
    producer: Producer<'a, C>,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Stopped,
    Running {
        run: Run,
        written: usize,
    },
    /// ETR. `copied` is false while the bytes were only counted.
    Circling {
        written: u64,
        copied: bool,
    },
}

/// What the kernel did during one call to a [`Model`].
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use = "it may say to wake the reader"]
pub struct Step {
    /// How many of the bytes offered the hardware took.
    pub taken: usize,
    /// The zeros that single-entry PT's driver added to the trace, which its record counts.
    pub padding: usize,
    /// Whether the reader was woken.
    pub wake: bool,
    /// Whether real PT would now overwrite unread trace, because the tail was not
    /// page-aligned. The model truncates instead.
    pub would_overwrite: bool,
    /// One for the run that ended, and one for a next that could not start.
    records: heapless::Vec<Aux, 2>,
}

impl Step {
    /// The `PERF_RECORD_AUX` records written, oldest first.
    pub fn records(&self) -> &[Aux] {
        &self.records
    }
}

impl<'a, C: Counter> Model<'a, C> {
    /// A stopped model that writes through `producer`, whose watermark it sets.
    ///
    /// # Errors
    ///
    /// If a field of `config` is outside its range.
    pub fn new(mut config: Config, producer: Producer<'a, C>) -> Result<Self, ConfigError> {
        config.check(producer.size())?;
        if config.watermark == 0 {
            config.watermark = producer.size() / 2;
        }
        Ok(Self {
            config,
            producer: producer.with_watermark(config.watermark),
            state: State::Stopped,
        })
    }

    /// Whether the hardware would take trace now.
    pub fn is_running(&self) -> bool {
        !matches!(self.state, State::Stopped)
    }

    #[cfg(all(target_has_atomic = "64", not(loom)))]
    pub(super) fn position(&self) -> crate::Position {
        self.producer.position()
    }

    /// Enables the event, or schedules it in. Does nothing if it is running.
    pub fn start(&mut self) -> Step {
        let mut step = Step::default();
        if !self.is_running() {
            self.begin(&mut step);
        }
        step
    }

    /// Disables the event, or schedules it out, which publishes what was traced.
    pub fn stop(&mut self) -> Step {
        let mut step = Step::default();
        match self.state {
            State::Stopped => {}
            State::Running { written, .. } => self.end_run(written, AuxFlags::NONE, &mut step),
            State::Circling { written, copied } => {
                let mut segment = self.producer.resume();
                let (kept, flags) = etr::survivors(segment.free(), written);
                if copied && flags.contains(AuxFlags::TRUNCATED) {
                    etr::unwind(&mut segment, written, kept);
                }
                self.end(kept, flags, &mut step);
            }
        }
        step
    }

    /// Traces `bytes` up to the next interrupt, and handles that interrupt. Offer
    /// the rest again. A stopped model takes nothing: such trace is lost.
    pub fn trace(&mut self, bytes: &[u8]) -> Step {
        let mut segment = self.producer.resume();
        match &mut self.state {
            State::Stopped => {}
            State::Running { run, written } => {
                let room = run.len.saturating_sub(*written);
                segment.write(*written, bytes.get(..room).unwrap_or(bytes));
            }
            State::Circling { written, copied } => {
                etr::circle(&mut segment, *written, bytes);
                *copied = true;
            }
        }
        self.advance(bytes.len())
    }

    /// Like [`trace`](Self::trace), but leaves the ring's bytes as they are.
    pub(super) fn advance(&mut self, bytes: usize) -> Step {
        let mut step = Step::default();
        match &mut self.state {
            State::Stopped => {}
            State::Circling { written, .. } => {
                step.taken = bytes;
                *written = written.saturating_add(bytes as u64);
            }
            State::Running { run, written } => {
                step.taken = bytes.min(run.len.saturating_sub(*written));
                *written = written.saturating_add(step.taken);
                if *written == run.len {
                    let Run { len, flags } = *run;
                    self.end_run(len, flags, &mut step);
                    if !flags.contains(AuxFlags::TRUNCATED) {
                        self.begin(&mut step);
                    } else if self.config.hardware.driver() == Driver::IntelPt {
                        // Its handler begins again before the kernel gets to disable the event.
                        self.begin(&mut step);
                        self.state = State::Stopped;
                    }
                }
            }
        }
        step
    }

    fn begin(&mut self, step: &mut Step) {
        let (size, config) = (self.producer.size(), &self.config);
        let Ok(mut segment) = self.producer.begin() else {
            step.wake = true;
            return;
        };
        let run = match config.hardware {
            Hardware::Etr => {
                self.state = State::Circling {
                    written: 0,
                    copied: false,
                };
                return;
            }
            Hardware::IntelPt => {
                let markers = pt::place_markers(Space::of(&segment, size), config);
                step.would_overwrite = matches!(markers, Err(Refusal::StopBehindHead));
                markers.ok()
            }
            Hardware::IntelPtSingleEntry => pt::single_entry_run(Space::of(&segment, size), config),
            Hardware::TrbeFill | Hardware::TrbeWrap | Hardware::Spe => {
                let (segment, wake) = (&mut segment, &mut step.wake);
                Padder {
                    segment,
                    config,
                    size,
                    wake,
                }
                .place_limit()
            }
        };
        match run {
            Some(run) => self.state = State::Running { run, written: 0 },
            None => self.end(0, AuxFlags::TRUNCATED, step),
        }
    }

    fn end_run(&mut self, written: usize, flags: AuxFlags, step: &mut Step) {
        if self.config.hardware == Hardware::IntelPtSingleEntry {
            let size = self.producer.size();
            step.padding = pt::pad_margin(&mut self.producer.resume(), size, written, &self.config);
        }
        self.end(written.saturating_add(step.padding), flags, step);
    }

    fn end(&mut self, bytes: usize, flags: AuxFlags, step: &mut Step) {
        self.state = State::Stopped;
        // No run is longer than its segment, and no step ends more than two.
        if let Ok(ended) = self
            .producer
            .resume()
            .end(bytes, flags | self.config.hardware.format())
        {
            step.wake |= ended.wake;
            if let Some(record) = ended.record {
                let _ = step.records.push(record);
            }
        }
    }
}
