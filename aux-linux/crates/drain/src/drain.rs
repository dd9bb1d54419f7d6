//! All the pairs of a recording: emptying them, and keeping their hardware running.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use aux_base::mention::SNAPSHOTS;
use aux_base::{Error, ErrorKind, Result, Snapshot};
use aux_core::GapKind;
use aux_core::monitor::Action;
use aux_core::record::{Lost, kind};
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::Sink;
use zerocopy::IntoBytes;

use crate::audits::AuditSchedule;
use crate::cross_check::CrossCheck;
use crate::pair::Pair;
use crate::{CHECKPOINT_INTERVAL, Copier, Events, PairReader, Snapshotter, Source};

/// The longest that audits keep the drain from its rings.
const AUDIT_ROUND: Duration = Duration::from_millis(1);

/// Less trace is not worth a chunk of its own.
const MUCH: usize = 64 << 10;

pub struct Drain<K, S> {
    pub source: K,
    pub copier: Copier<S>,
    /// With one, trace stays in the rings until a snapshot.
    pub snapshotter: Option<Snapshotter>,
    /// Whether trace ever had to wait in a ring for room in the sink.
    pub sink_filled: bool,
    pub(crate) pairs: Vec<Pair>,
    /// A CPU has returned, and the processes are yet to be described again.
    pub(crate) must_describe: bool,
    pub(crate) cross_check: CrossCheck,
    audits: AuditSchedule,
    /// The pairs that wait for room in the sink.
    backlog: VecDeque<usize>,
    /// Whether the trace events are meant to be on. Nothing enables them otherwise.
    tracing: bool,
    has_traced: bool,
    next_tick: Instant,
    /// When to offer again the samples that wait.
    pub(crate) retry: Option<Instant>,
}

impl<K: Source, S: Sink> Drain<K, S> {
    /// `readers` has one for each of the source's pairs. Tracing is off.
    pub fn new(
        mut source: K,
        readers: Vec<PairReader>,
        copier: Copier<S>,
        snapshotter: Option<Snapshotter>,
    ) -> Self {
        let (now, pairs) = (copier.now(), readers.into_iter().enumerate());
        let pairs =
            Vec::from_iter(pairs.map(|(number, reader)| Pair::new(number, reader, &mut source)));
        Self {
            backlog: VecDeque::with_capacity(pairs.len()),
            audits: AuditSchedule::new(pairs.len(), now),
            cross_check: CrossCheck::default(),
            source,
            copier,
            snapshotter,
            sink_filled: false,
            pairs,
            must_describe: false,
            tracing: false,
            has_traced: false,
            next_tick: now + CHECKPOINT_INTERVAL,
            retry: None,
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.tracing
    }

    pub fn is_caught_up(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Whether the pair waits for room in the sink.
    pub fn is_waiting(&self, pair: usize) -> bool {
        self.pairs[pair].waiting
    }

    /// Whether the sink is short of room for what a task makes before it stops. If so, it will
    /// signal when it has more.
    pub fn is_pressed(&mut self) -> bool {
        !self.is_caught_up() || self.copier.sink.is_half_full()
    }

    /// The process and the thread whose trace the pair had last.
    pub fn latest_task(&self, pair: usize) -> (u32, u32) {
        let Trailer { pid, tid, .. } = self.pairs[pair].reader.trailer;
        (pid, tid)
    }

    /// Some threads or CPUs may be missing from the trace.
    pub fn note_unattached(&mut self) {
        self.pairs[0].reader.gap(GapKind::Unattached, 0);
    }

    /// If a stream's tracing is off, marks where it went off: what ends the trace is not the tasks' end.
    pub fn note_any_pause(&mut self) {
        let is_paused = !self.tracing && self.snapshotter.is_none();
        for pair in
            (self.pairs.iter_mut()).filter(|pair| is_paused && pair.reader.file_position().0 > 0)
        {
            pair.reader.gap(GapKind::Pause, 0);
            self.copier.report(&mut pair.reader);
        }
    }

    /// What the user should know of the losses that were found.
    pub fn take_notes(&mut self) -> Vec<String> {
        let mut notes = std::mem::take(&mut self.cross_check.notes);
        notes.extend(self.copier.shared.throttled_trace.then(|| {
            "an event in the trace's group sampled faster than kernel.perf_event_max_sample_rate, \
             and the kernel stopped the trace with it; give it a longer period"
                .into()
        }));
        notes
    }

    /// When [`Self::poll`] next has work.
    pub fn poll_at(&self) -> Instant {
        let audit = self.tracing.then(|| self.audits.next());
        (audit.into_iter().chain(self.retry)).fold(self.next_tick, Instant::min)
    }

    /// Whether a poll at `now` will service every pair.
    pub fn is_tick_due(&self, now: Instant) -> bool {
        now >= self.next_tick
    }

    /// Does the part of a poll that copies trace, so that a poll at `now` has little left to do.
    /// Like [`Self::service`], it never waits for the sink.
    pub fn copy_due(&mut self, now: Instant) -> Result<()> {
        self.audit_if_due(now)?;
        match self.is_tick_due(now) {
            true => self.sweep(),
            false => Ok(()),
        }
    }

    /// Does the work that is due. Gives the pairs whose events it has replaced.
    pub fn poll(&mut self, now: Instant) -> Result<Vec<usize>> {
        self.audit_if_due(now)?;
        if self.retry.take_if(|retry| now >= *retry).is_some() {
            (0..self.pairs.len()).for_each(|index| self.service_samples(index));
        }
        if !self.is_tick_due(now) {
            return Ok(Vec::new());
        }
        self.next_tick = now + CHECKPOINT_INTERVAL;
        self.tick()?;
        let reopened = self.follow_hotplug()?;
        if self.sweep_samples() && self.is_caught_up() {
            self.copier.sink.checkpoint();
        }
        Ok(reopened)
    }

    /// Empties one pair as far as the sink allows, and restarts its hardware if that has stopped.
    pub fn service(&mut self, index: usize) -> Result<()> {
        while self.empty(index) && self.tracing {
            match self.pairs[index].reader.action() {
                Action::Continue | Action::EnableLater => break,
                // What the events write as they stop belongs to this gap, so go round again.
                Action::Disable => self.pairs[index].disable(&mut self.source)?,
                Action::Enable => return self.restart(index),
                Action::GiveUp => return Err(no_start_works(self.snapshotter.is_some())),
            }
        }
        Ok(())
    }

    /// False if the pair must wait for room in the sink.
    fn empty(&mut self, index: usize) -> bool {
        self.explain_impossible_head(index);
        let pair = &mut self.pairs[index];
        pair.foresee_lost_records(&mut self.source);
        if let Some(snapshotter) = &mut self.snapshotter {
            snapshotter.absorb(pair, &mut self.source, &mut self.copier);
        } else if let Some(ends) = self.source.ends(index)
            && !self.copier.service(&mut pair.reader, ends)
        {
            self.sink_filled = true;
            if !std::mem::replace(&mut pair.waiting, true) {
                self.backlog.push_back(index);
            }
            return false;
        }
        if pair.reader.is_crowded() {
            pair.count_lost_records(&self.source);
            self.report(index);
        }
        true
    }

    pub(crate) fn report(&mut self, index: usize) {
        let pair = &mut self.pairs[index];
        (self.snapshotter.iter_mut()).for_each(|snapshotter| snapshotter.keep_gaps(pair));
        self.copier.report(&mut pair.reader);
    }

    /// Enables a pair's trace events, if tracing is on.
    pub(crate) fn restart(&mut self, index: usize) -> Result<()> {
        if self.tracing {
            self.source.switch(index, Events::Trace, true)?;
            self.pairs[index].note_enabled(&mut self.source);
            self.audits.audit_soon(index, true, self.copier.now());
            self.report(index);
        }
        Ok(())
    }

    /// Serves the waiting pairs in turn, now that the sink has room.
    pub fn service_backlog(&mut self) -> Result<()> {
        // Twice round: those before the pair of a half-taken chunk had to wait for it.
        for _ in 0..2 * self.backlog.len() {
            if let Some(index) = self.backlog.pop_front() {
                self.pairs[index].waiting = false;
                self.service(index)?;
            }
        }
        Ok(())
    }

    /// Services every pair, woken or not: bytes below the watermark wake nobody.
    pub fn sweep(&mut self) -> Result<()> {
        self.service_backlog()?;
        (0..self.pairs.len()).try_for_each(|index| self.service(index))
    }

    /// Empties the rings that hold much, for a caller who has been woken and is late. It leaves the
    /// hardware to that caller, and never waits. False if there were none.
    pub fn relieve(&mut self) -> bool {
        let mut found = false;
        for index in 0..self.pairs.len() {
            let aux = self.source.ends(index).and_then(|ends| ends.aux);
            if aux.is_some_and(|aux| aux.grant().is_ok_and(|unread| unread.len() >= MUCH)) {
                self.empty(index);
                found = true;
            }
        }
        self.copier.sink.hand_over();
        found
    }

    /// Sweeps, retries the starts that were refused, and weighs the records that are old enough.
    fn tick(&mut self) -> Result<()> {
        if self.has_traced && !self.tracing {
            self.disable_stragglers()?;
            self.switch_all(Events::Samples, false)?;
        }
        self.sweep()?;
        for index in 0..self.pairs.len() {
            let pair = &self.pairs[index];
            if pair.reader.action() == Action::EnableLater && !pair.waiting {
                self.restart(index)?;
            }
        }
        if self.is_caught_up() {
            let latest = self.copier.shared.latest_time;
            self.cross_check
                .proceed(&mut self.pairs, latest, self.tracing);
        }
        Ok(())
    }

    /// Enables the events that the kernel has switched off without a word, and reports any time
    /// that they were off while their tasks ran.
    fn audit_if_due(&mut self, now: Instant) -> Result<()> {
        if !self.tracing || now < self.audits.next() {
            return Ok(());
        }
        let started = self.copier.now();
        while let Some(index) = self.audits.due(started)
            && self.copier.now() - started < AUDIT_ROUND
        {
            self.audits.audited(index, started);
            self.audit_pair(index)?;
        }
        self.audits.rest(started, self.copier.now());
        Ok(())
    }

    pub(crate) fn audit_pair(&mut self, index: usize) -> Result<()> {
        self.service(index)?;
        let pair = &self.pairs[index];
        if !pair.waiting && pair.reader.action() == Action::Continue {
            self.source.switch(index, Events::Trace, true)?;
            if self.finds_silent_stop(index) {
                self.audits.audit_soon(index, true, self.copier.now());
            }
            if self.pairs[index].reader.action() != Action::Continue {
                self.service(index)?;
            }
            self.report(index);
        }
        Ok(())
    }

    /// A stop that the kernel has just written a record of goes by the name that it has there.
    fn finds_silent_stop(&mut self, index: usize) -> bool {
        if self.pairs[index].read_shortfall(&self.source) {
            self.empty(index);
            self.pairs[index].read_shortfall(&self.source);
        }
        self.pairs[index].audit(&mut self.source)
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
            (true, false) => return self.pause().and(self.switch_all(Events::Samples, false)),
            (false, true) => self.sweep()?,
            _ => return Ok(()),
        }
        self.switch_all(Events::Samples, true)?;
        self.cross_check.conclude(&mut self.pairs, false);
        let heads = Vec::from_iter(self.pairs.iter().map(|pair| pair.head(&mut self.source)));
        let paused = self.has_traced;
        self.resume()?;
        for (pair, head) in self.pairs.iter_mut().zip(heads) {
            if paused && self.source.has_trace(pair.number) {
                pair.report_pause(GapKind::Pause, head, 0, &mut self.source);
            }
        }
        Ok(())
    }

    fn switch_all(&mut self, events: Events, on: bool) -> Result<()> {
        (0..self.pairs.len()).try_for_each(|index| self.source.switch(index, events, on))
    }

    /// Stops every trace event. True if tracing was on.
    fn disable_all(&mut self) -> Result<bool> {
        let was_tracing = std::mem::take(&mut self.tracing);
        for index in (0..self.pairs.len()).filter(|_| was_tracing) {
            self.finds_silent_stop(index);
            self.pairs[index].note_pause(&mut self.source);
        }
        (self.pairs.iter_mut()).try_for_each(|pair| pair.disable(&mut self.source))?;
        Ok(was_tracing)
    }

    /// Stops every trace event, and takes what that brings.
    fn pause(&mut self) -> Result<()> {
        let was_tracing = self.disable_all()?;
        self.disable_stragglers()?;
        self.sweep()?;
        self.cross_check.conclude(&mut self.pairs, was_tracing);
        Ok(())
    }

    /// A task that is being forked as its parent's event is disabled keeps its own enabled.
    fn disable_stragglers(&mut self) -> Result<()> {
        self.switch_all(Events::Trace, false)
    }

    /// False if no task ran since the pause.
    fn resume(&mut self) -> Result<bool> {
        (self.tracing, self.has_traced) = (true, true);
        self.switch_all(Events::Trace, true)?;
        let mut ran = false;
        for pair in &mut self.pairs {
            let stopped = pair.reader.action() != Action::Continue;
            ran |= pair.note_enabled(&mut self.source);
            self.audits
                .audit_soon(pair.number, stopped, self.copier.now());
        }
        Ok(ran)
    }

    /// Has a CoreSight sink without an interrupt give up its trace, by stopping all its users
    /// together. Tasks that run meanwhile are untraced, and that is a gap.
    pub fn flush_shared_sink(&mut self) -> Result<()> {
        let started = self.copier.now();
        // The sink may fill only the room that it finds as it starts, so this drains too.
        self.pause()?;
        let ran = self.resume()?;
        let traced =
            (self.pairs.iter_mut()).filter(|pair| ran && self.source.has_trace(pair.number));
        if let Some(pair) = traced.max_by_key(|pair| pair.reader.trailer.time) {
            let nanos = (self.copier.now() - started).as_nanos() as u64;
            pair.report_pause(
                GapKind::FlushPause,
                pair.reader.position,
                nanos,
                &mut self.source,
            );
            self.copier.report(&mut pair.reader);
        }
        Ok(())
    }

    /// Takes a snapshot, if there is a snapshotter.
    pub fn snapshot(&mut self, label: &Snapshot) -> Result<()> {
        let Some(snapshotter) = &mut self.snapshotter else {
            return Ok(());
        };
        let was_tracing = self.tracing;
        snapshotter.note_heads(&self.source);
        self.pause()?;
        (self.pairs.iter_mut()).for_each(|pair| pair.note_end(&mut self.source));
        self.sweep_samples();
        if let Some(snapshotter) = &mut self.snapshotter {
            snapshotter.snapshot(&mut self.pairs, &mut self.source, &mut self.copier)?;
        }
        if was_tracing {
            self.cross_check.conclude(&mut self.pairs, false);
            self.resume()?;
            (self.snapshotter.iter_mut()).for_each(|snapshotter| snapshotter.resumed(&self.source));
        }
        let trailer = Trailer {
            time: self.copier.shared.latest_time,
            ..self.pairs[0].reader.trailer
        };
        self.copier.sink.label(label, trailer);
        self.copier.sink.checkpoint();
        Ok(())
    }

    pub(crate) fn catch_up(&mut self) -> Result<()> {
        while !self.is_caught_up() {
            self.copier.sink.wait_for_room();
            self.service_backlog()?;
        }
        Ok(())
    }

    /// Stops every event. True if tracing was on.
    pub fn stop(&mut self) -> Result<bool> {
        let reported = self.report_absences();
        let was_tracing = self.disable_all()?;
        self.switch_all(Events::Samples, false)?;
        self.switch_all(Events::Sideband, false)?;
        reported.map(|()| was_tracing)
    }

    /// Waits for the sink to take what is left in the stopped rings. Records that waited in a ring
    /// would leave the cross-check with half of the story.
    pub fn finish(&mut self, was_tracing: bool) -> Result<()> {
        self.disable_stragglers()?;
        self.sweep()?;
        self.catch_up()?;
        self.finish_samples();
        for index in 0..self.pairs.len() {
            let untold = self.pairs[index].count_lost_records(&self.source);
            self.pairs[index].note_end(&mut self.source);
            if untold > 0 {
                let records = self.lost_record(index, untold);
                self.copier.write_records(&records);
            }
        }
        self.cross_check.conclude(&mut self.pairs, was_tracing);
        (0..self.pairs.len()).for_each(|index| self.report(index));
        Ok(())
    }

    /// An error if the recording ended while no start worked.
    pub fn require_starts(&self) -> Result<()> {
        match self.pairs.iter().any(|pair| pair.reader.is_refused()) {
            true => Err(no_start_works(self.snapshotter.is_some())),
            false => Ok(()),
        }
    }

    /// The record that the kernel would have written, given another to write after it.
    pub(crate) fn lost_record(&self, index: usize, lost: u64) -> Vec<u8> {
        let mut out = Vec::new();
        let (reader, time) = (&self.pairs[index].reader, self.copier.shared.latest_time);
        let mut records = Sideband {
            out: &mut out,
            attr: &reader.attr,
            trailer: Trailer {
                time,
                ..reader.trailer
            },
        };
        let id = reader.trailer.id;
        records.record(kind::LOST, 0, Lost { id, lost }.as_bytes(), &[]);
        out
    }
}

pub fn no_start_works(snapshots: bool) -> Error {
    let mut message = String::from(
        "sink busy or unusable: every start of tracing ends at once with nothing; \
         stop the other recording that uses it, or choose another sink with @",
    );
    if snapshots {
        message += &format!(
            ". A TRBE with the errata of Cortex-A710, Cortex-X2 or Neoverse N2 does this \
             too, as the kernel cannot keep its ring circling: record without {SNAPSHOTS}"
        );
    }
    Error::new(ErrorKind::Busy, message)
}
