//! All the rings of a recording: draining them, and keeping their hardware running.

use std::collections::VecDeque;
use std::time::Instant;

use aux_core::GapKind;

use super::flight::Flight;
use super::slot::Slot;
use crate::pipeline::Drain;
use crate::{Error, ErrorKind, Result};

/// Futile restarts that are tried at once; later ones wait for a sweep.
const EAGER_RESTARTS: u32 = 3;
const MOST_RESTARTS: u32 = 8;

pub(super) struct RingSet<'d, 'p> {
    pub slots: Vec<Slot>,
    pub drain: &'d mut Drain<'p>,
    pub flight: Option<Flight>,
    /// The slots that wait for room in staging.
    backlog: VecDeque<usize>,
    /// Whether the trace events are meant to be on. Nothing enables them otherwise.
    pub tracing: bool,
    pub staging_filled: bool,
}

impl<'d, 'p> RingSet<'d, 'p> {
    pub fn new(slots: Vec<Slot>, drain: &'d mut Drain<'p>, flight: Option<Flight>) -> Self {
        let backlog = VecDeque::with_capacity(slots.len());
        Self {
            slots,
            drain,
            flight,
            backlog,
            tracing: false,
            staging_filled: false,
        }
    }

    pub fn is_caught_up(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Whether staging is short of room for what a task makes before it stops. If so, the bell will ring.
    pub fn is_pressed(&mut self) -> bool {
        !self.is_caught_up() || self.drain.is_half_full()
    }

    /// Drains one slot as far as staging allows, and restarts its hardware if that has stopped.
    pub fn service(&mut self, index: usize) -> Result<()> {
        let slot = &mut self.slots[index];
        if let Some(flight) = &mut self.flight {
            flight.absorb(slot, self.drain);
        } else if let Some((lane, data, aux)) = slot.rings()
            && !self.drain.service(lane, data, aux)
        {
            self.staging_filled = true;
            if !std::mem::replace(&mut slot.waiting, true) {
                self.backlog.push_back(index);
            }
            return Ok(());
        }
        match slot.lane.stalled && self.tracing {
            false => Ok(()),
            true if slot.futile_restarts() < EAGER_RESTARTS => slot.restart(self.drain),
            // Or each context switch would try the sink again, and wake us.
            true => slot.switch(true, false),
        }
    }

    /// Serves the waiting slots in turn, now that staging has room.
    pub fn service_backlog(&mut self) -> Result<()> {
        // Twice round: those before a half-staged chunk's slot had to wait for it.
        for _ in 0..2 * self.backlog.len() {
            if let Some(index) = self.backlog.pop_front() {
                self.slots[index].waiting = false;
                self.service(index)?;
            }
        }
        Ok(())
    }

    /// Services every slot, woken or not: bytes below the watermark wake nobody.
    pub fn sweep(&mut self) -> Result<()> {
        self.service_backlog()?;
        (0..self.slots.len()).try_for_each(|index| self.service(index))
    }

    /// Enables events that the kernel switched off without a word, and retries futile restarts.
    pub fn keep_running(&mut self) -> Result<()> {
        for slot in self
            .slots
            .iter_mut()
            .filter(|slot| self.tracing && !slot.waiting)
        {
            if !slot.lane.stalled {
                slot.switch(true, true)?;
            } else if slot.futile_restarts() < MOST_RESTARTS {
                slot.restart(self.drain)?;
            } else {
                return Err(sink_unusable());
            }
        }
        Ok(())
    }

    pub fn set_tracing(&mut self, on: bool) -> Result<()> {
        self.tracing = on;
        self.slots.iter().try_for_each(|slot| slot.switch(true, on))
    }

    /// Runs `work` with tracing off, and then puts it back as it was.
    fn paused(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let was_tracing = self.tracing;
        self.set_tracing(false)?;
        work(self)?;
        // This was as good as a restart, for all but a sink that refuses every start.
        for slot in self.slots.iter_mut().filter(|slot| !slot.waiting) {
            slot.lane.stalled &= slot.lane.last_truncation_was_empty;
        }
        self.set_tracing(was_tracing)
    }

    /// Has a sink without an interrupt give up its trace, by stopping all its users together.
    /// The tasks run untraced meanwhile, and that is a gap.
    pub fn flush_sink(&mut self) -> Result<()> {
        let started = Instant::now();
        // The sink may fill only the room that it finds as it starts, so drain before that.
        self.paused(Self::sweep)?;
        let traced = self.slots.iter().filter(|slot| slot.has_trace());
        if let Some(slot) = traced.max_by_key(|slot| slot.lane.stamp.time) {
            self.drain.mark(
                &slot.lane,
                GapKind::FlushPause,
                started.elapsed().as_nanos() as u64,
            );
        }
        Ok(())
    }

    /// Takes a snapshot, if this is a flight recording.
    pub fn snapshot(&mut self) -> Result<()> {
        if self.flight.is_none() {
            return Ok(());
        }
        self.paused(|rings| {
            rings.flight.as_mut().map_or(Ok(()), |flight| {
                flight.snapshot(&mut rings.slots, rings.drain)
            })
        })?;
        self.drain.checkpoint();
        Ok(())
    }

    /// Stops every event, and waits for what is left in the rings to be staged.
    pub fn finish(&mut self) -> Result<()> {
        self.set_tracing(false)?;
        self.slots
            .iter()
            .try_for_each(|slot| slot.switch(false, false))?;
        self.sweep()?;
        while !self.is_caught_up() {
            self.drain.wait_for_room();
            self.service_backlog()?;
        }
        for slot in &self.slots {
            match slot.untold_lost_records() {
                0 => {}
                lost => self.drain.mark(&slot.lane, GapKind::LostRecords, lost),
            }
        }
        Ok(())
    }
}

pub(super) fn sink_unusable() -> Error {
    let message = "sink busy or unusable: every start of tracing ends at once with nothing; \
                   stop the other recording that uses it, or choose another sink with @";
    Error::new(ErrorKind::Busy, message)
}
