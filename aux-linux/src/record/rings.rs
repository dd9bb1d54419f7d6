//! All the rings of a recording: draining them, and keeping their hardware running.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use aux_core::GapKind;
use aux_core::monitor::Action;
use aux_core::record::{Lost, kind};
use zerocopy::IntoBytes;

use super::flight::Flight;
use super::inquest::Inquest;
use super::rota::Rota;
use super::slot::Slot;
use crate::perfdata::sideband::{Sideband, Stamp};
use crate::pipeline::Drain;
use crate::{Error, ErrorKind, Result};

/// The longest that audits keep the drain from its rings.
const AUDIT_ROUND: Duration = Duration::from_millis(1);

pub(super) struct RingSet<'d, 'p> {
    pub slots: Vec<Slot>,
    pub drain: &'d mut Drain<'p>,
    pub flight: Option<Flight>,
    pub inquest: Inquest,
    rota: Rota,
    /// The slots that wait for room in staging.
    backlog: VecDeque<usize>,
    /// Whether the trace events are meant to be on. Nothing enables them otherwise.
    tracing: bool,
    has_traced: bool,
    pub staging_filled: bool,
}

impl<'d, 'p> RingSet<'d, 'p> {
    pub fn new(slots: Vec<Slot>, drain: &'d mut Drain<'p>, flight: Option<Flight>) -> Self {
        Self {
            backlog: VecDeque::with_capacity(slots.len()),
            rota: Rota::new(slots.len()),
            inquest: Inquest::default(),
            slots,
            drain,
            flight,
            tracing: false,
            has_traced: false,
            staging_filled: false,
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.tracing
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
        while self.empty(index) && self.tracing {
            match self.slots[index].lane.action() {
                Action::Continue | Action::EnableLater => break,
                // What the events write as they stop belongs to this gap, so go round again.
                Action::Disable => self.slots[index].disable()?,
                Action::Enable => return self.restart(index),
                Action::GiveUp => return Err(no_start_works(self.flight.is_some())),
            }
        }
        Ok(())
    }

    /// False if the slot must wait for room in staging.
    fn empty(&mut self, index: usize) -> bool {
        let slot = &mut self.slots[index];
        if let Some(flight) = &mut self.flight {
            flight.absorb(index, &mut self.slots, self.drain);
        } else if let Some((lane, data, aux)) = slot.rings()
            && !self.drain.service(lane, data, aux)
        {
            self.staging_filled = true;
            if !std::mem::replace(&mut slot.waiting, true) {
                self.backlog.push_back(index);
            }
            return false;
        }
        if self.slots[index].lane.is_crowded() {
            self.slots[index].count_lost_records();
            self.report(index);
        }
        true
    }

    pub fn report(&mut self, index: usize) {
        let lane = &mut self.slots[index].lane;
        match &mut self.flight {
            Some(flight) => flight.report(index, lane, self.drain),
            None => self.drain.report(lane),
        }
    }

    /// Enables a slot's trace events, if tracing is on.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        if self.tracing {
            self.slots[index].switch(true, true)?;
            self.slots[index].note_enabled();
            self.rota.audit_soon(index, true);
            self.report(index);
        }
        Ok(())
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

    /// Sweeps, retries the starts that were refused, and weighs the records that are old enough.
    pub fn tick(&mut self) -> Result<()> {
        if self.has_traced && !self.tracing {
            self.disable_stragglers()?;
        }
        self.sweep()?;
        for index in 0..self.slots.len() {
            let slot = &self.slots[index];
            if slot.lane.action() == Action::EnableLater && !slot.waiting {
                self.restart(index)?;
            }
        }
        if self.is_caught_up() {
            let latest = self.drain.common.latest_time;
            self.inquest.proceed(&mut self.slots, latest, self.tracing);
        }
        Ok(())
    }

    pub fn next_audit(&self) -> Option<Instant> {
        self.tracing.then(|| self.rota.next())
    }

    /// Enables the events that the kernel has switched off without a word, and reports any time
    /// that they were off while their tasks ran.
    pub fn audit(&mut self) -> Result<()> {
        let started = Instant::now();
        while let Some(index) = self.rota.due(started)
            && started.elapsed() < AUDIT_ROUND
        {
            self.rota.audited(index, started);
            self.service(index)?;
            let slot = &mut self.slots[index];
            if slot.waiting || slot.lane.action() != Action::Continue {
                continue;
            }
            slot.switch(true, true)?;
            if slot.audit() {
                self.rota.audit_soon(index, true);
            }
            self.report(index);
        }
        self.rota.rest(started);
        Ok(())
    }

    /// The kernel has switched tracing on, at the command's exec. It may already need a restart.
    pub fn follow_exec(&mut self) -> Result<()> {
        self.tracing = true;
        self.sweep()?;
        self.resume().map(drop)
    }

    /// Switches tracing as the user asks. Trace that follows a pause does not continue the old.
    pub fn set_tracing(&mut self, on: bool) -> Result<()> {
        match (self.tracing, on) {
            (true, false) => return self.pause(),
            (false, true) => self.sweep()?,
            _ => return Ok(()),
        }
        self.inquest.conclude(&mut self.slots, false);
        let heads: Vec<_> = self.slots.iter_mut().map(Slot::head).collect();
        let paused = self.has_traced;
        self.resume()?;
        for (slot, head) in self.slots.iter_mut().zip(heads) {
            if paused && slot.has_trace() {
                slot.report_pause(GapKind::Pause, head, 0);
            }
        }
        Ok(())
    }

    /// Stops every trace event, and takes what that brings.
    fn pause(&mut self) -> Result<()> {
        let was_tracing = std::mem::take(&mut self.tracing);
        for slot in self.slots.iter_mut().filter(|_| was_tracing) {
            slot.audit();
            slot.note_pause();
        }
        self.slots.iter_mut().try_for_each(Slot::disable)?;
        self.disable_stragglers()?;
        self.sweep()?;
        self.inquest.conclude(&mut self.slots, was_tracing);
        Ok(())
    }

    /// A task that is being forked as its parent's event is disabled keeps its own enabled.
    fn disable_stragglers(&self) -> Result<()> {
        (self.slots.iter()).try_for_each(|slot| slot.switch(true, false))
    }

    /// False if no task ran since the pause.
    fn resume(&mut self) -> Result<bool> {
        (self.tracing, self.has_traced) = (true, true);
        (self.slots.iter()).try_for_each(|slot| slot.switch(true, true))?;
        let mut ran = false;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let stopped = slot.lane.action() != Action::Continue;
            ran |= slot.note_enabled();
            self.rota.audit_soon(index, stopped);
        }
        Ok(ran)
    }

    /// Has a sink without an interrupt give up its trace, by stopping all its users together.
    /// Tasks that run meanwhile are untraced, and that is a gap.
    pub fn flush_sink(&mut self) -> Result<()> {
        let started = Instant::now();
        // The sink may fill only the room that it finds as it starts, so this drains too.
        self.pause()?;
        let ran = self.resume()?;
        let traced = self.slots.iter_mut().filter(|slot| ran && slot.has_trace());
        if let Some(slot) = traced.max_by_key(|slot| slot.lane.stamp.time) {
            let nanos = started.elapsed().as_nanos() as u64;
            slot.report_pause(GapKind::FlushPause, slot.lane.position, nanos);
            self.drain.report(&mut slot.lane);
        }
        Ok(())
    }

    /// Takes a snapshot, if this is a flight recording.
    pub fn snapshot(&mut self) -> Result<()> {
        if self.flight.is_none() {
            return Ok(());
        }
        let was_tracing = self.tracing;
        (self.flight.iter_mut()).for_each(|flight| flight.note_heads(&self.slots));
        self.pause()?;
        for index in 0..self.slots.len() {
            let head = self.slots[index].head();
            (self.slots[index].lane).watch(|monitor, report| monitor.ended(head, report));
        }
        if let Some(flight) = &mut self.flight {
            flight.snapshot(&mut self.slots, self.drain)?;
        }
        if was_tracing {
            self.inquest.conclude(&mut self.slots, false);
            self.resume()?;
            (self.flight.iter_mut()).for_each(|flight| flight.resumed(&self.slots));
        }
        self.drain.checkpoint();
        Ok(())
    }

    /// Stops every event. True if tracing was on.
    pub fn stop(&mut self) -> Result<bool> {
        let was_tracing = std::mem::take(&mut self.tracing);
        for slot in self.slots.iter_mut().filter(|_| was_tracing) {
            slot.audit();
        }
        self.slots.iter_mut().try_for_each(Slot::disable)?;
        (self.slots.iter()).try_for_each(|slot| slot.switch(false, false))?;
        Ok(was_tracing)
    }

    /// Waits for what is left in the stopped rings to be staged. Records that waited in a ring
    /// would leave the inquest with half of the story.
    pub fn finish(&mut self, was_tracing: bool) -> Result<()> {
        self.sweep()?;
        while !self.is_caught_up() {
            self.drain.wait_for_room();
            self.service_backlog()?;
        }
        for index in 0..self.slots.len() {
            let slot = &mut self.slots[index];
            let (head, untold) = (slot.head(), slot.count_lost_records());
            (slot.lane).watch(|monitor, report| monitor.ended(head, report));
            if untold > 0 {
                self.tell_perf_of_lost_records(index, untold);
            }
        }
        self.inquest.conclude(&mut self.slots, was_tracing);
        (0..self.slots.len()).for_each(|index| self.report(index));
        Ok(())
    }

    /// An error if the recording ended while no start worked.
    pub fn require_starts(&self) -> Result<()> {
        match self.slots.iter().any(|slot| slot.lane.is_refused()) {
            true => Err(no_start_works(self.flight.is_some())),
            false => Ok(()),
        }
    }

    /// Writes the record that the kernel would have, given another to write after it.
    fn tell_perf_of_lost_records(&mut self, index: usize, lost: u64) {
        let (lane, time) = (&self.slots[index].lane, self.drain.common.latest_time);
        let mut records = Sideband {
            out: &mut Vec::new(),
            attr: &lane.attr,
            stamp: Stamp { time, ..lane.stamp },
        };
        let id = lane.stamp.id;
        records.record(kind::LOST, 0, Lost { id, lost }.as_bytes(), &[]);
        self.drain.write_records(records.out);
    }
}

pub(super) fn no_start_works(snapshots: bool) -> Error {
    let mut message = String::from(
        "sink busy or unusable: every start of tracing ends at once with nothing; \
         stop the other recording that uses it, or choose another sink with @",
    );
    if snapshots {
        message += ". A TRBE with the errata of Cortex-A710, Cortex-X2 or Neoverse N2 does this \
                    too, as the kernel cannot keep its ring circling: record without -S";
    }
    Error::new(ErrorKind::Busy, message)
}
