//! Many rings, emptied into the caller's sink from the caller's loop.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use aux_base::mention::*;
use aux_core::{Gap, GapKind, Position};
use aux_drain::{Copier, Delivery, Drain, FlushSchedule, Recipient, Relay};
use aux_perfdata::sink::Sink as _;

use super::recording::Notices;
use super::{Command, Recorder, running, setup};
use crate::capture::{OpenEvents, Subjects, Target};
use crate::{Error, Notice, Reason, Result, Snapshot};
use aux_command::Waiter;
use aux_host::{Gauge, Sysfs};

/// Whose ring it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// A CPU's.
    Cpu(u32),
    /// A thread's, with [`Recorder::per_thread`].
    Thread(u32),
}

/// Takes what a [`Capture`] finds. The hardware runs on meanwhile, so a slow sink loses trace.
pub trait Sink {
    /// Trace that starts at `position` in its ring. The bytes are lent, not copied.
    fn trace(&mut self, ring: Origin, position: Position, bytes: &[u8]);

    /// Trace is or may be missing at `position`. This can come before the trace that leads there, or
    /// some time after it. [`Capture::gaps`] says how far each gap reaches.
    fn gap(&mut self, ring: Origin, kind: GapKind, position: Position);

    /// One of the kernel's [records](aux_core::record), such as a mapping, a context switch or a sample.
    fn record(&mut self, _record: &[u8]) {}
}

struct Callers<S>(S);

impl<S: Sink> Recipient for Callers<S> {
    fn receive(&mut self, delivery: Delivery) {
        let origin = |cpu: Option<u32>, tid| cpu.map_or(Origin::Thread(tid), Origin::Cpu);
        match delivery {
            Delivery::Record(record) => self.0.record(record),
            Delivery::Trace(cpu, tid, at, bytes) => self.0.trace(origin(cpu, tid), at, bytes),
            Delivery::Gap(cpu, tid, kind, at) => self.0.gap(origin(cpu, tid), kind, at),
        }
    }
}

/// The trace of running processes or whole CPUs, from [`Recorder::capture`]. It restarts the hardware
/// and finds gaps as a recording does, but has no file, thread or signal, and never waits.
///
/// Call [`poll`](Self::poll) whenever its descriptor is readable, and at [`poll_at`](Self::poll_at).
pub struct Capture<S: Sink> {
    drain: Drain<OpenEvents, Relay<Callers<S>>>,
    waiter: Waiter,
    flushing: Option<(FlushSchedule, Vec<Gauge>)>,
    notices: Notices,
    recorder: Recorder,
    subjects: Subjects,
    has_ended: bool,
}

impl<S: Sink> Capture<S> {
    pub(super) fn start(recorder: Recorder, sink: S) -> Result<Self> {
        if recorder.target == Target::Command
            || recorder.control.is_some()
            || recorder.schedule.is_some()
        {
            return Err(Error::usage(format!(
                "a capture needs {PROCESSES}, {THREADS} or {CPUS}, and has `Capture::command` in place of {CONTROL} and {SCHEDULE}"
            )));
        }
        #[cfg(feature = "flight")]
        if let Some(setting) = recorder.flight_setting() {
            return Err(Error::usage(format!(
                "{setting} needs a recording, not a capture"
            )));
        }
        if (recorder.snapshots).is_some_and(|snapshots| snapshots.on_failure) {
            return Err(Error::usage(format!(
                "{SNAPSHOT_ON_FAILURE} needs a recording, not a capture"
            )));
        }
        let mut notices = Notices::new(&recorder);
        let prepared = setup::prepare(&recorder, false, &mut notices)?;
        let (events, snapshotter, flushing) = prepared.open(&recorder, &mut notices)?;
        let (readers, waiter) = (events.readers(), Waiter::new()?);
        let copier = Copier::new(Relay::new(Callers(sink)), Instant::now);
        let mut drain = Drain::new(events, readers, copier, snapshotter);
        running::describe(&recorder, &prepared, &mut drain, &mut notices)?;
        let mut capture = Self {
            drain,
            waiter,
            flushing,
            notices,
            recorder,
            subjects: prepared.subjects,
            has_ended: false,
        };
        capture.watch(0..capture.drain.source.pair_count())?;
        capture.command(Command::Enable)?;
        Ok(capture)
    }

    /// Hands what has arrived to the sink, and does the work that is due at `now`. False once the
    /// traced tasks have exited or it has been stopped, and the sink has had everything.
    pub fn poll(&mut self, now: Instant) -> Result<bool> {
        if self.has_ended {
            return Ok(false);
        }
        self.waiter.wait(Duration::ZERO)?;
        while self.waiter.take_ready().is_some() {}
        // This swallows wakeups, so it must come before the sweep.
        let looks = self.recorder.target.is_attached() && self.drain.is_tick_due(now);
        if looks && self.drain.source.tasks_have_exited() {
            return self.command(Command::Stop).map(|()| false);
        }
        self.drain.sweep()?;
        (0..self.drain.source.pair_count()).for_each(|pair| self.drain.service_samples(pair));
        if self.next_flush().is_some_and(|due| now >= due)
            && let Some((schedule, gauges)) = &mut self.flushing
        {
            let drained = self.drain.copier.sink.trace_bytes();
            if schedule.is_needed(gauges.iter().map(Gauge::level), drained, now) {
                self.drain.flush_shared_sink()?;
            }
            schedule.rest(Instant::now());
        }
        let reopened = self.drain.poll(now)?;
        self.drain.copier.sink.hand_over();
        self.watch(reopened).map(|()| true)
    }

    /// When to poll if the descriptor stays quiet. Ask again after each poll or command.
    pub fn poll_at(&self) -> Instant {
        (self.next_flush().into_iter()).fold(self.drain.poll_at(), Instant::min)
    }

    /// Carries out `command`. End with [`Command::Stop`], which brings the last trace and the last gaps.
    pub fn command(&mut self, command: Command) -> Result<()> {
        let done = match command {
            _ if self.has_ended => Ok(()),
            Command::Enable | Command::Disable => {
                self.drain.set_tracing(command == Command::Enable)
            }
            Command::Snapshot if self.drain.snapshotter.is_some() => {
                self.drain.snapshot(&Snapshot::now(Reason::Request))
            }
            Command::Snapshot => Err(Error::usage(format!("a snapshot needs {SNAPSHOTS}"))),
            Command::Stop => self.stop(),
            #[cfg(feature = "flight")]
            Command::SwitchOutput => Err(Error::usage("a capture has no file to switch")),
        };
        self.drain.copier.sink.hand_over();
        done
    }

    /// The sink that it was given.
    pub fn sink(&mut self) -> &mut S {
        &mut self.drain.copier.sink.recipient.0
    }

    /// The event whose trailer the records have.
    pub fn attr(&self) -> &aux_core::Attr {
        &self.drain.source.request.templates[0].event.attr
    }

    /// The gaps so far: the first few hundred.
    pub fn gaps(&self) -> &[Gap] {
        self.drain.copier.ledger.gaps()
    }

    /// What a person should know, unless [`Recorder::on_notice`] has heard it.
    pub fn notices(&self) -> &[Notice] {
        &self.notices.kept
    }

    fn stop(&mut self) -> Result<()> {
        self.has_ended = true;
        let late =
            (self.subjects.latecomers(&Sysfs::root())).filter(|_| self.recorder.is_per_cpu());
        late.iter().for_each(|_| self.drain.note_unattached());
        let was_tracing = self.drain.stop()?;
        self.drain.finish(was_tracing)?;
        if (self.recorder.snapshots).is_some_and(|snapshots| snapshots.at_exit) {
            self.drain.snapshot(&Snapshot::now(Reason::End))?;
        }
        (late.into_iter().chain(self.drain.take_notes())).for_each(|note| self.notices.tell(note));
        self.drain.require_starts()
    }

    fn next_flush(&self) -> Option<Instant> {
        (self.flushing.as_ref()?.0.due).filter(|_| self.drain.is_tracing())
    }

    fn watch(&self, pairs: impl IntoIterator<Item = usize>) -> Result<()> {
        (pairs.into_iter()).try_for_each(|pair| self.drain.source.watch(pair, &self.waiter))
    }
}

impl<S: Sink> AsFd for Capture<S> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.as_fd()
    }
}

impl<S: Sink> fmt::Debug for Capture<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Capture")
            .field("target", &self.recorder.target))
        .finish_non_exhaustive()
    }
}
