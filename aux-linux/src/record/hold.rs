//! Lossless mode: the command's process group is stopped whenever the drain is behind.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::slot::Slot;
use super::terminal::Terminal;
use super::workload::Workload;
use crate::Result;
use crate::perfdata::sideband::Stamp;
use crate::sys::event::{Event, Owner};
use crate::sys::guardian::Guardian;
use crate::sys::mapping::DataRing;
use crate::sys::process::group_of;
use crate::sys::signal::{Signals, signal_thread};
use aux_base::Context;
use aux_core::{Attr, AttrFlags};

/// How long to wait for a stop that should come, before acting as if it had.
pub(super) const WATCHDOG: Duration = Duration::from_millis(5);

/// Holding is futile if so many wakeups in a row bring less than this part of trace to their padding.
const WAKEUPS_PER_REVIEW: u32 = 32;
const LEAST_SHARE: u64 = 8;

/// Whether the kernel sends an event's signal on every wakeup, and not only for samples.
/// The probe is a wakeup from renaming this thread to its own name.
pub(crate) fn kernel_can_hold() -> bool {
    let probe = || {
        let signals = Signals::catch(&[libc::SIGURG])?;
        let mut attr = Attr::dummy();
        attr.wakeup_watermark = 1;
        attr.flags.set(AttrFlags::COMM | AttrFlags::WATERMARK, true);
        let event = Event::open(&mut attr, Some(0), None)?;
        let _ring = DataRing::map(&event, rustix::param::page_size())?;
        event.signal_on_wakeup(
            Owner::Thread(rustix::thread::gettid().as_raw_pid()),
            libc::SIGURG,
        )?;
        event.enable()?;
        rustix::thread::set_name(&rustix::thread::name()?)?;
        let soon = Timespec {
            tv_sec: 0,
            tv_nsec: 20_000_000,
        };
        poll(&mut [PollFd::new(&signals, PollFlags::IN)], Some(&soon))
    };
    probe() == Ok(1)
}

pub(super) struct Hold {
    group: Pid,
    /// Whether each wakeup stops the group. Otherwise we do, which can be too late.
    pub by_kernel: bool,
    /// Whether it ever did.
    pub was_armed: bool,
    /// When the group was stopped, or was due to be.
    since: Option<Instant>,
    stop_seen: bool,
    /// The wakeups since the last review, and the bytes that had then been announced and drained.
    reviewed: (u32, u64, u64),
    pub total: Duration,
    /// The first traced process found outside the group.
    pub escaped: Option<u32>,
    pub terminal: Terminal,
    _guardian: Guardian,
}

impl Hold {
    /// Must come before the events are opened.
    pub fn new(workload: &mut Workload) -> Result<Self> {
        Ok(Self {
            group: workload.pid,
            _guardian: workload.guard()?,
            by_kernel: kernel_can_hold(),
            was_armed: false,
            since: None,
            stop_seen: false,
            reviewed: (0, 0, 0),
            total: Duration::ZERO,
            escaped: None,
            terminal: Terminal::share_with(workload.pid),
        })
    }

    pub fn arm(&mut self, slots: &[Slot]) -> Result<()> {
        let events = slots.iter().flat_map(|slot| &slot.events);
        for opened in events.filter(|opened| self.by_kernel && !opened.cpu_wide) {
            let group = Owner::Group(self.group.as_raw_pid());
            opened
                .event
                .signal_on_wakeup(group, libc::SIGSTOP)
                .context("have the kernel hold the command")?;
        }
        self.was_armed = self.by_kernel;
        Ok(())
    }

    /// Call it at each wakeup. TRBE's workarounds pad a page or two at each start, which in a small
    /// ring wakes us, and so stops the command, before that has done anything. Then the kernel
    /// is told to stop it no more, and this is true.
    pub fn gives_up(&mut self, slots: &[Slot], announced: u64, drained: u64) -> bool {
        self.reviewed.0 += 1;
        if !self.by_kernel || self.reviewed.0 < WAKEUPS_PER_REVIEW {
            return false;
        }
        let (_, announced_then, drained_then) =
            std::mem::replace(&mut self.reviewed, (0, announced, drained));
        if announced - announced_then >= (drained - drained_then) / LEAST_SHARE {
            return false;
        }
        self.release(slots);
        self.by_kernel = false;
        true
    }

    /// Lets the group go on, and has the kernel stop it no more.
    pub fn release(&mut self, slots: &[Slot]) {
        for opened in slots.iter().flat_map(|slot| &slot.events) {
            let _ = opened.event.signal_no_more();
        }
        self.resume();
    }

    /// A ring woke us, with trace from `task`.
    pub fn woken(&mut self, task: Stamp) {
        if self.by_kernel {
            self.since.get_or_insert_with(Instant::now);
        }
        // The group's stop goes to each first thread, and the others run on until that one has had a CPU.
        if let Some(process) = self.check_member(task.pid)
            && self.since.is_some()
            && task.tid != task.pid
        {
            signal_thread(process, task.tid, libc::SIGSTOP);
        }
    }

    /// The process, if it is still in the group.
    pub fn check_member(&mut self, pid: u32) -> Option<Pid> {
        let process = Pid::from_raw(pid.cast_signed().max(0))?;
        if process == self.group || group_of(Some(process))? == self.group.as_raw_pid() {
            return Some(process);
        }
        if self.escaped.is_none() {
            self.escaped = Some(pid);
            // It may have taken a stop with it, and the guardian is slower to find it.
            let _ = kill_process(process, Signal::CONT);
        }
        None
    }

    /// The command was seen to stop.
    pub fn stopped(&mut self, signal: i32) {
        self.since.get_or_insert_with(Instant::now);
        self.stop_seen = true;
        if signal != libc::SIGSTOP {
            self.terminal.command_stopped(signal);
            self.since = Some(Instant::now());
        }
    }

    /// Stops the group ourselves.
    pub fn stop(&mut self) {
        if self.since.is_none() || self.by_kernel {
            self.since.get_or_insert_with(Instant::now);
            let _ = kill_process_group(self.group, Signal::STOP);
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.stop_seen
    }

    /// When the watchdog should act.
    pub fn deadline(&self) -> Option<Instant> {
        self.since.map(|since| since + WATCHDOG)
    }

    /// Lets the group go on, now that the rings are empty. The kernel wakes us before it sends
    /// the stop, so we wait to see that, or for the watchdog; a later stop is seen in its turn.
    pub fn caught_up(&mut self) {
        if self.stop_seen
            || self
                .deadline()
                .is_some_and(|deadline| Instant::now() >= deadline)
        {
            self.resume();
        }
    }

    pub fn resume(&mut self) {
        self.total += self
            .since
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed());
        self.stop_seen = false;
        let _ = kill_process_group(self.group, Signal::CONT);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.resume();
    }
}
