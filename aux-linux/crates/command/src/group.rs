//! A process group of the command's own, which can be stopped and continued as one.

use std::os::fd::{AsFd, BorrowedFd};

use aux_base::Result;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::sys::guardian::Guardian;
use crate::sys::process::group_of;
use crate::sys::signal::signal_thread;
use crate::sys::warden::Warden;
use crate::terminal::Terminal;
use crate::{Child, Received};

/// Dropping it continues the group.
pub struct Group {
    pub id: Pid,
    /// The first traced process found outside it.
    pub escaped: Option<u32>,
    /// Without one, the group is held by SIGSTOP.
    warden: Option<Warden>,
    warden_waits: bool,
    /// Whether job control has stopped it.
    is_suspended: bool,
    terminal: Terminal,
    _guardian: Guardian,
}

impl Group {
    /// Must come before the command starts, and before any event is opened.
    pub fn around(child: &mut Child) -> Result<Self> {
        Ok(Self {
            id: child.pid,
            _guardian: child.guard()?,
            escaped: None,
            warden: None,
            warden_waits: false,
            is_suspended: false,
            terminal: Terminal::share_with(child.pid),
        })
    }

    /// Has every stop reach all threads at once, by ptrace. Must come as early as [`Self::around`].
    pub fn seize(&mut self, child: &Child) -> Result<(), Errno> {
        self.warden = Some(child.seize(false)?);
        Ok(())
    }

    /// Readable when [`Self::hear_warden`] has news.
    pub fn warden(&self) -> Option<BorrowedFd<'_>> {
        self.warden.as_ref().map(Warden::as_fd)
    }

    /// Whether threads have newly stopped, to go on at the next [`Self::resume`].
    /// `None` if the warden has died, which changes [`Self::stopping_signal`].
    pub fn hear_warden(&mut self) -> Option<bool> {
        let heard = self.warden.as_ref().map_or(Some(false), Warden::has_asked);
        match heard {
            Some(has_asked) => self.warden_waits |= has_asked,
            None => self.dismiss_warden(),
        }
        heard
    }

    pub fn dismiss_warden(&mut self) {
        self.warden = None;
    }

    pub fn stopping_signal(&self) -> Signal {
        match self.warden {
            Some(_) => Signal::CONT,
            None => Signal::STOP,
        }
    }

    pub fn stop(&self) {
        let _ = kill_process_group(self.id, self.stopping_signal());
    }

    pub fn resume(&mut self) {
        if std::mem::take(&mut self.is_suspended) || self.warden.is_none() {
            let _ = kill_process_group(self.id, Signal::CONT);
        }
        if std::mem::take(&mut self.warden_waits) {
            self.warden.iter().for_each(Warden::answer);
        }
    }

    /// SIGSTOP goes to each first thread, and the others run on until that one has had a CPU.
    pub fn stop_thread(&mut self, pid: u32, tid: u32) {
        if let Some(process) = self.check_member(pid)
            && tid != pid
            && self.warden.is_none()
        {
            signal_thread(process, tid, libc::SIGSTOP);
        }
    }

    /// The process, if it is still in the group.
    pub fn check_member(&mut self, pid: u32) -> Option<Pid> {
        let process = Pid::from_raw(pid.cast_signed().max(0))?;
        if process == self.id || group_of(Some(process))? == self.id.as_raw_pid() {
            return Some(process);
        }
        if self.escaped.is_none() {
            self.escaped = Some(pid);
            // It may have taken a stop with it, and the guardian is slower to find it.
            let _ = kill_process(process, Signal::CONT);
        }
        None
    }

    /// Our own group got a signal of job control.
    pub fn pass_on(&self, received: Received) {
        self.terminal.signalled(received);
    }

    /// The command has ended, and the rest of our pipeline need not wait for us to.
    pub fn take_terminal_back(&self) {
        self.terminal.take_back();
    }

    /// The command was stopped by job control. This returns when it may go on.
    pub fn follow_job_control(&mut self, signal: i32) {
        self.is_suspended = true;
        self.terminal.command_stopped(signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.dismiss_warden();
        self.resume();
    }
}
