//! The recording's loop: it waits for rings, signals, commands and timers.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::control::{Command, Control};
use super::flush::Flusher;
use super::hold::{Hold, WATCHDOG};
use super::hotplug::Hotplug;
use super::open::Opener;
use super::priority::Priority;
use super::rings::RingSet;
use super::workload::{ENDING_SIGNALS, Workload};
use super::{Ending, Options, Target};
use crate::Result;
use crate::error::Context;
use crate::pipeline::CHECKPOINT_INTERVAL;
use crate::sys::signal::{Received, Signals};

/// What epoll reports for the descriptors that are not rings. A ring's token is its slot.
const SIGNALS: u64 = u64::MAX;
const BELL: u64 = u64::MAX - 1;
const CONTROL: u64 = u64::MAX - 2;
const EXEC: u64 = u64::MAX - 3;

/// What a recording has beside its rings, made ready before the output is touched.
pub(super) struct Surroundings<'a> {
    pub options: &'a Options,
    pub signals: Signals,
    pub hold: Option<Hold>,
    pub workload: Option<Workload>,
    pub control: Option<Control>,
    pub flusher: Option<Flusher>,
    pub ending: Option<Ending>,
    pub ending_signal: Option<Received>,
}

pub(super) struct Session<'s, 'a, 'd, 'p> {
    around: &'s mut Surroundings<'a>,
    rings: &'s mut RingSet<'d, 'p>,
    opener: &'s mut Opener<'a>,
    priority: &'s mut Priority,
    hotplug: &'s mut Hotplug,
    epoll: OwnedFd,
    started: Instant,
    next_tick: Instant,
    /// The times at which tracing is yet to be switched on or off, and which comes next.
    schedule: (&'a [Duration], bool),
}

impl<'s, 'a, 'd, 'p> Session<'s, 'a, 'd, 'p> {
    pub fn new(
        around: &'s mut Surroundings<'a>,
        rings: &'s mut RingSet<'d, 'p>,
        opener: &'s mut Opener<'a>,
        priority: &'s mut Priority,
        hotplug: &'s mut Hotplug,
    ) -> Result<Self> {
        let started = Instant::now();
        let session = Self {
            hotplug,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).context("make an epoll")?,
            started,
            next_tick: started + CHECKPOINT_INTERVAL,
            schedule: (around.options.schedule.as_deref().unwrap_or_default(), true),
            around,
            rings,
            opener,
            priority,
        };
        session.watch(&session.around.signals, SIGNALS, EventFlags::IN)?;
        session.watch(
            session.rings.drain.bell(),
            BELL,
            EventFlags::IN | EventFlags::ET,
        )?;
        if let Some(exec) = session
            .around
            .workload
            .as_ref()
            .and_then(Workload::exec_attempted)
        {
            session.watch(exec, EXEC, EventFlags::IN | EventFlags::ONESHOT)?;
        } else {
            session.watch_control()?;
        }
        (0..session.rings.slots.len()).try_for_each(|slot| session.watch_slot(slot))?;
        Ok(session)
    }

    fn watch(&self, fd: impl AsFd, token: u64, flags: EventFlags) -> Result<()> {
        match epoll::add(&self.epoll, fd, EventData::new_u64(token), flags) {
            Err(Errno::EXIST) => Ok(()),
            added => added.context("wait on a descriptor"),
        }
    }

    /// Not before the exec, which would undo a `disable`.
    fn watch_control(&self) -> Result<()> {
        (self.around.control.iter())
            .try_for_each(|control| self.watch(control, CONTROL, EventFlags::IN))
    }

    /// Edge-triggered: an event whose task has exited is always ready, yet still passes on its ring's wakeups.
    fn watch_slot(&self, slot: usize) -> Result<()> {
        let owner = self.rings.slots[slot].events.first();
        owner.map_or(Ok(()), |owner| {
            self.watch(&owner.event, slot as u64, EventFlags::IN | EventFlags::ET)
        })
    }

    /// Starts the command and the tracing, and records until there is a reason to stop.
    pub fn run(&mut self) -> Result<()> {
        let options = self.around.options;
        if options.target != Target::Command && options.schedule.is_none() {
            self.rings.set_tracing(true)?;
        }
        self.around.workload.iter().try_for_each(Workload::start)?;
        let mut ready = Vec::with_capacity(64);
        while self.around.ending.is_none() {
            self.rings.drain.wake_writer();
            ready.clear();
            let timeout = self.deadline().saturating_duration_since(Instant::now());
            match epoll::wait(
                &self.epoll,
                spare_capacity(&mut ready),
                timeout.try_into().ok().as_ref(),
            ) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno).context("wait for trace"),
            }
            for token in ready.iter().map(|event| event.data.u64()) {
                match token {
                    SIGNALS => self.on_signals()?,
                    BELL => self.rings.service_backlog()?,
                    CONTROL => self.on_control()?,
                    EXEC => self.on_exec()?,
                    slot => self.on_wakeup(slot as usize)?,
                }
            }
            self.on_timers()?;
            self.steer_hold();
            if self.rings.drain.must_stop() {
                self.around.ending.get_or_insert(Ending::Stopped);
            }
        }
        // A command that could not be run exits too.
        self.around
            .workload
            .iter_mut()
            .try_for_each(Workload::confirm_exec)
    }

    fn deadline(&mut self) -> Instant {
        let switch = self.schedule.0.first().map(|after| self.started + *after);
        // While we are behind, the bell comes first, and the watchdog has nothing to do.
        let hold = self
            .around
            .hold
            .as_ref()
            .filter(|hold| hold.by_kernel && !self.rings.is_pressed());
        let hold = hold.and_then(Hold::deadline);
        let others = [self.next_flush(), self.rings.next_audit(), switch, hold];
        others
            .into_iter()
            .flatten()
            .fold(self.next_tick, Instant::min)
    }

    fn next_flush(&self) -> Option<Instant> {
        let flusher = self.around.flusher.as_ref();
        flusher
            .filter(|_| self.rings.is_tracing())
            .and_then(|flusher| flusher.due)
    }

    fn on_wakeup(&mut self, slot: usize) -> Result<()> {
        self.rings.service(slot)?;
        if let Some(hold) = &mut self.around.hold {
            let (slots, drain) = (&self.rings.slots, &self.rings.drain);
            hold.woken(slots[slot].lane.stamp);
            if hold.gives_up(slots, drain.common.announced_bytes, drain.trace_bytes())? {
                (self.around.options.tell)(
                    "the driver's padding alone fills this ring, so holding the command at each \
                     wakeup gets nowhere; from here --lossless covers only slow storage. Use a larger ring",
                );
            }
        }
        Ok(())
    }

    fn on_exec(&mut self) -> Result<()> {
        self.around
            .workload
            .iter_mut()
            .try_for_each(Workload::confirm_exec)?;
        let options = self.around.options;
        if options.target == Target::Command && options.schedule.is_none() {
            self.rings.follow_exec()?;
        }
        self.watch_control()
    }

    fn on_signals(&mut self) -> Result<()> {
        // One a turn: epoll reports any more, and most turns have no second to read.
        match self.around.signals.next() {
            Some(Received {
                signal: libc::SIGCHLD,
                ..
            }) => self.check_workload(),
            Some(Received {
                signal: libc::SIGUSR2,
                ..
            }) => self.rings.snapshot()?,
            Some(received) if ENDING_SIGNALS.contains(&received.signal) => {
                self.around.ending = Some(Ending::Signal(received.signal));
                self.around.ending_signal = Some(received);
            }
            _ => {}
        }
        Ok(())
    }

    fn check_workload(&mut self) {
        let Some(workload) = &mut self.around.workload else {
            return;
        };
        if let (Some(signal), Some(hold)) = (workload.check(), &mut self.around.hold) {
            hold.stopped(signal);
        }
        if workload.has_ended() {
            self.around.ending.get_or_insert(Ending::Finished);
        }
    }

    fn on_control(&mut self) -> Result<()> {
        let (tell, ending) = (self.around.options.tell, &mut self.around.ending);
        let Some(control) = &mut self.around.control else {
            return Ok(());
        };
        if !control.receive() {
            let _ = epoll::delete(&self.epoll, &*control);
        }
        while let Some(command) = control.next() {
            match command {
                Command::Enable => self.rings.set_tracing(true)?,
                Command::Disable => self.rings.set_tracing(false)?,
                Command::Snapshot if self.rings.flight.is_none() => {
                    tell("a snapshot needs -S, so none was taken")
                }
                Command::Snapshot => self.rings.snapshot()?,
                Command::Stop => *ending = Some(Ending::Stopped),
                Command::Ping => {}
                Command::Unknown(text) => tell(&format!(
                    "unknown control command {text:?}; the choices are enable, disable, snapshot, stop and ping"
                )),
            }
            control.acknowledge();
        }
        Ok(())
    }

    fn on_timers(&mut self) -> Result<()> {
        let now = Instant::now();
        if let ([after, later @ ..], on) = self.schedule
            && now >= self.started + *after
        {
            self.schedule = (later, !on);
            self.rings.set_tracing(on)?;
        }
        if self.next_flush().is_some_and(|due| now >= due) {
            self.flush_sink()?;
        }
        if self.rings.next_audit().is_some_and(|due| now >= due) {
            self.rings.audit()?;
        }
        if now >= self.next_tick {
            self.next_tick = now + CHECKPOINT_INTERVAL;
            self.tick()?;
        }
        Ok(())
    }

    fn flush_sink(&mut self) -> Result<()> {
        self.rings.sweep()?;
        let (flusher, drained) = (self.around.flusher.as_mut(), self.rings.drain.trace_bytes());
        if flusher.is_some_and(|flusher| flusher.is_needed(drained)) && !self.flush_by_holding()? {
            self.rings.flush_sink()?;
        }
        self.around.flusher.iter_mut().for_each(Flusher::rest);
        Ok(())
    }

    /// A sink also gives up its trace when the last task leaves its CPU. Tracing then stays on,
    /// so a task that is slow to stop leaves no gap. False if that did not come about.
    fn flush_by_holding(&mut self) -> Result<bool> {
        let Some(hold) = (self.around.hold.as_mut()).filter(|hold| hold.escaped.is_none()) else {
            return Ok(false);
        };
        let (before, started) = (self.rings.drain.trace_bytes(), Instant::now());
        hold.stop();
        loop {
            std::thread::sleep(Duration::from_micros(100));
            self.check_workload();
            self.rings.sweep()?;
            let (flushed, waited) = (self.rings.drain.trace_bytes() != before, started.elapsed());
            let held = self.around.hold.as_ref().is_some_and(Hold::has_stopped);
            // Tasks that were asleep have nothing to flush.
            if self.around.ending.is_some() || held && (flushed || waited > WATCHDOG) {
                return Ok(true);
            }
            if waited > 10 * WATCHDOG {
                return Ok(flushed);
            }
        }
    }

    fn tick(&mut self) -> Result<()> {
        self.check_workload();
        let attached = matches!(
            self.around.options.target,
            Target::Processes(_) | Target::Threads(_)
        );
        if attached && self.rings.slots.iter().all(|slot| slot.tasks_have_exited()) {
            self.around.ending.get_or_insert(Ending::Finished);
        }
        self.rings.tick()?;
        for slot in self.hotplug.follow(self.rings, self.opener)? {
            self.watch_slot(slot)?;
        }
        if self.rings.is_caught_up() {
            self.rings.drain.checkpoint();
        }
        if let Some(hold) = &mut self.around.hold {
            for slot in &self.rings.slots {
                hold.check_member(slot.lane.stamp.pid);
            }
            // For a stop that came after the watchdog, and that we could not see.
            if hold.was_armed && !self.rings.is_pressed() {
                hold.resume();
            }
        }
        self.rings.drain.publish_progress();
        self.priority.review();
        Ok(())
    }

    fn steer_hold(&mut self) {
        let Some(hold) = &mut self.around.hold else {
            return;
        };
        match (hold.by_kernel, self.rings.is_pressed()) {
            (true, false) => hold.caught_up(),
            (false, true) => hold.stop(),
            (false, false) if hold.deadline().is_some() => hold.resume(),
            _ => {}
        }
    }
}
