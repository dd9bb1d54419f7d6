//! A recording from a trace PMU while it runs: it answers rings, signals, commands and timers.

mod finish;
mod holding;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use aux_command::{Caught, Child, Group, Orders, Ready, Waiter};
use aux_drain::{Copier, Drain, FlushSchedule, Hold, Source};
use aux_perfdata::sink::Sink;

pub(super) use self::holding::THREADS_CAN_LOSE;
use super::recording::{Notices, Session, Store};
use super::tally::Tally;
use super::{Command, Ending, Recorder, Summary};
use crate::capture::{OpenEvents, Subjects, Target};
use crate::pmu::Configured;
use crate::{Error, Reason, Result, Snapshot};
use aux_host::Gauge;
use aux_share::Priority;

pub(super) struct HardwareSession {
    pub priority: Priority,
    pub waiter: Waiter,
    /// Whether we did the waiting since the last poll, and not the caller.
    pub has_waited: bool,
    /// The pairs that have woken us, and are yet to be serviced.
    pub woken: Vec<usize>,
    /// The pairs whose wakeups we do not hear while they wait for room in staging.
    pub muted: Vec<usize>,
    #[cfg(feature = "flight")]
    pub triggers: Option<aux_trigger::Triggers>,
    pub drain: Drain<OpenEvents, Store>,
    pub tally: Tally,
    pub flushing: Option<(FlushSchedule, Vec<Gauge>)>,
    pub holding: Option<(Hold, Group)>,
    pub child: Option<Child>,
    pub orders: Orders,
    /// What to say of CPUs that came online too late to be traced.
    pub latecomers: Option<String>,
    pub ending: Option<Ending>,
    pub notices: Notices,
    pub recorder: Recorder,
    pub configured: Configured,
    pub subjects: Subjects,
    /// Dropped last.
    pub signals: Caught,
}

impl Session for HardwareSession {
    fn poll(&mut self, now: Instant) -> Result<()> {
        if !std::mem::take(&mut self.has_waited) {
            self.waiter.wait(Duration::ZERO)?;
            // A perf event tells of a wakeup once, and the caller's poll of our descriptor used that up.
            for pair in 0..self.drain.source.pair_count() {
                if self.has_unread(pair) {
                    self.woken.push(pair);
                }
                self.drain.service_samples(pair);
            }
        }
        while let Some(ready) = self.waiter.take_ready() {
            if !matches!(ready, Ready::Pair(_)) {
                self.on_wakeups(now)?;
            }
            match ready {
                Ready::Signals => self.on_signals(now)?,
                Ready::Room => {
                    self.priority
                        .run(&mut self.drain, Drain::relieve, Drain::service_backlog)?
                }
                Ready::Control => self.on_control()?,
                Ready::Exec => self.on_exec()?,
                Ready::Warden => self.hear_warden(now)?,
                Ready::Triggers => {}
                Ready::Samples(pair) => self.drain.service_samples(pair),
                Ready::Pair(pair) => self.woken.push(pair),
            }
        }
        self.on_wakeups(now)?;
        #[cfg(feature = "flight")]
        self.poll_flight(now)?;
        self.on_timers(now)?;
        self.unmute()?;
        self.steer_hold();
        if self.drain.copier.sink.must_stop() {
            self.heed_endings();
            self.ending.get_or_insert(Ending::Stopped);
        }
        self.drain.copier.sink.hand_over();
        Ok(())
    }

    fn poll_at(&mut self) -> Instant {
        let hold =
            (self.holding.as_ref()).and_then(|(hold, _)| hold.poll_at(self.drain.is_pressed()));
        let others = [self.next_flush(), self.orders.poll_at(), hold];
        #[cfg(feature = "flight")]
        let others = others.into_iter().chain([self.flight_due()]);
        others
            .into_iter()
            .flatten()
            .fold(self.drain.poll_at(), Instant::min)
    }

    fn wait(&mut self) -> Result<()> {
        let timeout = self.poll_at().saturating_duration_since(Instant::now());
        self.has_waited = true;
        self.priority.sleep(&mut self.drain, Drain::relieve, || {
            self.waiter.wait(timeout)
        })
    }

    fn command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Enable => self.drain.set_tracing(true)?,
            Command::Disable => self.drain.set_tracing(false)?,
            Command::Snapshot if self.drain.snapshotter.is_some() => {
                self.snapshot(Snapshot::now(Reason::Request))?
            }
            Command::Snapshot => self.notices.lack_snapshots(),
            Command::Stop => self.ending = Some(Ending::Stopped),
            #[cfg(feature = "flight")]
            Command::SwitchOutput => {
                super::flight::ask_to_switch(&mut self.drain.copier.sink, &mut self.notices)
            }
        }
        #[cfg(feature = "flight")]
        self.switch_if_due(Instant::now())?;
        Ok(())
    }

    fn notices(&mut self) -> &mut Notices {
        &mut self.notices
    }

    fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    fn awaits_exec(&self) -> bool {
        self.child
            .as_ref()
            .and_then(Child::exec_attempted)
            .is_some()
    }

    fn copier(&self) -> &Copier<Store> {
        &self.drain.copier
    }

    fn finish(self: Box<Self>, failure: Option<Error>) -> Result<Summary> {
        self.conclude(failure)
    }
}

impl AsFd for HardwareSession {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.as_fd()
    }
}

impl HardwareSession {
    /// Starts the tracing and the command.
    pub fn begin(&mut self) -> Result<()> {
        self.waiter.watch(&self.signals.others, Ready::Signals)?;
        self.waiter.watch(&*self.signals.endings, Ready::Signals)?;
        self.waiter.watch(&self.drain.copier.sink, Ready::Room)?;
        if let Some(warden) = self.holding.as_ref().and_then(|(_, group)| group.warden()) {
            self.waiter.watch(warden, Ready::Warden)?;
        }
        self.orders
            .start_schedule(self.recorder.schedule.as_deref(), Instant::now());
        self.arm_hold()?;
        match self.child.as_ref().and_then(Child::exec_attempted) {
            Some(exec) => self.waiter.watch(exec, Ready::Exec)?,
            None => self.orders.watch(&self.waiter)?,
        }
        (0..self.drain.source.pair_count()).try_for_each(|pair| self.watch_pair(pair))?;
        if self.recorder.target != Target::Command && self.recorder.schedule.is_none() {
            self.drain.set_tracing(true)?;
        }
        self.expect_trace();
        self.child.iter().try_for_each(Child::start)?;
        self.drain.copier.sink.hand_over();
        Ok(())
    }

    fn watch_pair(&self, pair: usize) -> Result<()> {
        self.drain.source.watch(pair, &self.waiter)
    }

    fn has_unread(&mut self, pair: usize) -> bool {
        let ends = self.drain.source.ends(pair).into_iter();
        let mut rings = ends.flat_map(|ends| [Some(ends.data), ends.aux]).flatten();
        rings.any(|ring| !ring.grant().is_ok_and(|grant| grant.is_empty()))
    }

    /// Lateness costs nothing if the command is held, or the rings are meant to be overwritten.
    /// A shared sink gives trace only as tasks leave it, and each of our wakeups could make one leave.
    fn expect_trace(&self) {
        let request = &self.drain.source.request;
        if self.holding.is_none() && !request.overwrite && !request.driver.needs_flush() {
            self.priority.expect_trace();
        }
    }

    fn on_wakeups(&mut self, now: Instant) -> Result<()> {
        if !self.woken.is_empty() {
            self.expect_trace();
            self.priority
                .run(&mut self.drain, Drain::relieve, |drain| {
                    self.woken.iter().try_for_each(|&pair| drain.service(pair))
                })?;
        }
        while let Some(pair) = self.woken.pop() {
            self.after_wakeup(pair, now);
        }
        Ok(())
    }

    fn after_wakeup(&mut self, pair: usize, now: Instant) {
        self.hold_woken(pair, now);
        // A start on a full ring wakes us. If we then took the task's CPU, it would start again as
        // we slept, and never get further. A task that the kernel holds makes no such start.
        if self.drain.is_waiting(pair)
            && !self.kernel_holds_all()
            && (self.drain.source.waker(pair)).is_some_and(|waker| self.waiter.forget(waker))
        {
            self.muted.push(pair);
        }
    }

    fn unmute(&mut self) -> Result<()> {
        while let Some(at) = (self.muted.iter()).position(|&pair| !self.drain.is_waiting(pair)) {
            let pair = self.muted.swap_remove(at);
            self.watch_pair(pair)?;
        }
        Ok(())
    }

    fn on_exec(&mut self) -> Result<()> {
        self.child.iter_mut().try_for_each(Child::confirm_exec)?;
        if self.recorder.traces_from_exec() {
            self.drain.follow_exec()?;
        }
        // Not before the exec, which would undo a `disable`.
        self.orders.watch(&self.waiter)
    }

    /// Takes them all, so that a request for a snapshot is met even if one to end came with it.
    fn on_signals(&mut self, now: Instant) -> Result<()> {
        self.heed_endings();
        while let Some(received) = self.signals.others.next() {
            match received.signal {
                libc::SIGCHLD => self.check_child(now),
                libc::SIGUSR2 => self.command(self.recorder.on_sigusr2())?,
                libc::SIGPIPE | libc::SIGXFSZ => {}
                _ => (self.holding.iter()).for_each(|(_, group)| group.pass_on(received)),
            }
        }
        Ok(())
    }

    pub fn snapshot(&mut self, snapshot: Snapshot) -> Result<()> {
        self.drain.snapshot(&snapshot)?;
        self.tally.add(snapshot);
        Ok(())
    }

    pub fn heed_endings(&mut self) {
        if let Some(request) = self.signals.endings.request() {
            self.ending = Some(Ending::Signal(request.first.signal));
        }
    }

    fn check_child(&mut self, now: Instant) {
        if let Some(signal) = self.child.as_mut().and_then(Child::check) {
            self.hold_saw_stop(signal, now);
        }
        if self.child.as_ref().is_some_and(Child::has_ended) {
            (self.holding.iter()).for_each(|(_, group)| group.take_terminal_back());
            self.ending.get_or_insert(Ending::Finished);
        }
    }

    fn on_control(&mut self) -> Result<()> {
        self.orders.receive(&self.waiter);
        while let Some(request) = self.orders.asked() {
            self.obey(request)?;
        }
        Ok(())
    }

    fn next_flush(&self) -> Option<Instant> {
        self.flushing
            .as_ref()?
            .0
            .due
            .filter(|_| self.drain.is_tracing())
    }

    fn on_timers(&mut self, now: Instant) -> Result<()> {
        if let Some(request) = self.orders.scheduled(now) {
            self.obey(request)?;
        }
        if self.next_flush().is_some_and(|due| now >= due) {
            self.flush_shared_sink()?;
        }
        let ticks = self.drain.is_tick_due(now);
        if ticks {
            // The writer may have read the signal first.
            self.heed_endings();
            self.check_child(now);
            // This swallows wakeups, so it must come before the tick's sweep.
            if self.recorder.target.is_attached() && self.drain.source.tasks_have_exited() {
                self.ending.get_or_insert(Ending::Finished);
            }
        }
        if now >= self.drain.poll_at() {
            self.priority
                .run(&mut self.drain, Drain::relieve, |drain| drain.copy_due(now))?;
        }
        for pair in self.drain.poll(now)? {
            self.watch_pair(pair)?;
        }
        if ticks {
            self.hold_tick();
            self.priority.review();
        }
        Ok(())
    }

    /// Flushing is work that takes its own time, so it reads the clock.
    fn flush_shared_sink(&mut self) -> Result<()> {
        self.drain.sweep()?;
        let drained = self.drain.copier.sink.trace_bytes();
        let is_needed = self.flushing.as_mut().is_some_and(|(schedule, gauges)| {
            schedule.is_needed(gauges.iter().map(Gauge::level), drained, Instant::now())
        });
        if is_needed && !self.flush_by_holding()? {
            self.drain.flush_shared_sink()?;
        }
        (self.flushing.iter_mut()).for_each(|(schedule, _)| schedule.rest(Instant::now()));
        Ok(())
    }
}
