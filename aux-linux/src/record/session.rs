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
use super::signals::Caught;
use super::workload::Workload;
use super::{Ending, Options, Target};
use crate::Result;
use crate::pipeline::CHECKPOINT_INTERVAL;
use aux_base::Context;

/// What epoll reports for the descriptors that are not rings. A ring's token is its slot.
const SIGNALS: u64 = u64::MAX;
const BELL: u64 = u64::MAX - 1;
const CONTROL: u64 = u64::MAX - 2;
const EXEC: u64 = u64::MAX - 3;

/// What a recording has beside its rings, made ready before the output is touched.
pub(super) struct Surroundings<'a> {
    pub options: &'a Options,
    pub hold: Option<Hold>,
    pub workload: Option<Workload>,
    pub signals: &'a Caught,
    pub control: Option<Control>,
    pub flusher: Option<Flusher>,
    pub ending: Option<Ending>,
}

impl Surroundings<'_> {
    pub fn started_command(&mut self) -> Option<&mut Workload> {
        (self.workload.as_mut()).filter(|workload| workload.exec_attempted().is_none())
    }

    /// Asks the command to end, if it has outlived the recording.
    pub fn dismiss_command(&mut self) {
        let cause = self.signals.endings.request().map(|request| request.first);
        let Some(command) = self
            .started_command()
            .filter(|command| !command.has_ended())
        else {
            return;
        };
        command.ask_to_end(cause);
        if self.ending == Some(Ending::Finished) {
            // It was only a timer, and outlived those that we attached to.
            self.ending = Some(Ending::Stopped);
        }
    }
}

pub(super) struct Session<'s, 'a, 'd, 'p> {
    around: &'s mut Surroundings<'a>,
    rings: &'s mut RingSet<'d, 'p>,
    opener: &'s mut Opener<'a>,
    priority: &'s mut Priority,
    hotplug: &'s mut Hotplug,
    epoll: OwnedFd,
    /// The slots whose wakeups we do not hear while they wait for room in staging.
    muted: Vec<usize>,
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
            muted: Vec::with_capacity(rings.slots.len()),
            started,
            next_tick: started + CHECKPOINT_INTERVAL,
            schedule: (around.options.schedule.as_deref().unwrap_or_default(), true),
            around,
            rings,
            opener,
            priority,
        };
        session.watch(&session.around.signals.others, SIGNALS, EventFlags::IN)?;
        session.watch(&session.around.signals.endings, SIGNALS, EventFlags::IN)?;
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
            self.unmute()?;
            self.steer_hold();
            if self.rings.drain.must_stop() {
                self.heed_endings();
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
            if hold.gives_up(slots, drain.common.announced_bytes, drain.trace_bytes()) {
                (self.around.options.tell)(
                    "the driver's padding alone fills this ring, so holding the command at each \
                     wakeup gets nowhere; from here --lossless covers only slow storage. Use a larger ring",
                );
            }
        }
        self.mute_if_waiting(slot);
        Ok(())
    }

    /// A start on a full ring wakes us. If we then took the task's CPU, it would start again as
    /// we slept, and never get further. A task that the kernel holds makes no such start.
    fn mute_if_waiting(&mut self, index: usize) {
        let holds_all = |hold: &Hold| hold.by_kernel && hold.escaped.is_none();
        let slot = &self.rings.slots[index];
        if slot.waiting
            && !self.around.hold.as_ref().is_some_and(holds_all)
            && (slot.events.first())
                .is_some_and(|owner| epoll::delete(&self.epoll, &owner.event).is_ok())
        {
            self.muted.push(index);
        }
    }

    fn unmute(&mut self) -> Result<()> {
        while let Some(at) = (self.muted.iter()).position(|&slot| !self.rings.slots[slot].waiting) {
            let slot = self.muted.swap_remove(at);
            self.watch_slot(slot)?;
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

    /// Takes them all, so that a request for a snapshot is met even if one to end came with it.
    fn on_signals(&mut self) -> Result<()> {
        self.heed_endings();
        while let Some(received) = self.around.signals.others.next() {
            match received.signal {
                libc::SIGCHLD => self.check_workload(),
                libc::SIGUSR2 => self.snapshot()?,
                libc::SIGPIPE | libc::SIGXFSZ => {}
                _ => (self.around.hold.iter()).for_each(|hold| hold.terminal.signalled(received)),
            }
        }
        Ok(())
    }

    fn heed_endings(&mut self) {
        if let Some(request) = self.around.signals.endings.request() {
            self.around.ending = Some(Ending::Signal(request.first.signal));
        }
    }

    fn snapshot(&mut self) -> Result<()> {
        if self.rings.flight.is_none() {
            (self.around.options.tell)("a snapshot needs -S, so none was taken");
        }
        self.rings.snapshot()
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
        if let Some(control) = &mut self.around.control
            && !control.receive()
        {
            let _ = epoll::delete(&self.epoll, &*control);
        }
        while let Some(command) = self.around.control.as_mut().and_then(Control::next) {
            match command {
                Command::Enable => self.rings.set_tracing(true)?,
                Command::Disable => self.rings.set_tracing(false)?,
                Command::Snapshot => self.snapshot()?,
                Command::Stop => self.around.ending = Some(Ending::Stopped),
                Command::Ping => {}
                Command::Unknown(text) => (self.around.options.tell)(&format!(
                    "unknown control command {text:?}; the choices are enable, disable, snapshot, stop and ping"
                )),
            }
            self.around.control.iter().for_each(Control::acknowledge);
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
        // The writer may have read the signal first.
        self.heed_endings();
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
