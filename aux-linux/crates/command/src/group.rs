//! A process group of the command's own, which can be stopped and continued as one.

use aux_base::Result;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::sys::guardian::Guardian;
use crate::sys::process::group_of;
use crate::sys::signal::signal_thread;
use crate::terminal::Terminal;
use crate::{Child, Received};

/// Dropping it continues the group.
pub struct Group {
    pub id: Pid,
    /// The first traced process found outside it.
    pub escaped: Option<u32>,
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
            terminal: Terminal::share_with(child.pid),
        })
    }

    pub fn stop(&self) {
        let _ = kill_process_group(self.id, Signal::STOP);
    }

    pub fn resume(&self) {
        let _ = kill_process_group(self.id, Signal::CONT);
    }

    /// The group's stop goes to each first thread, and the others run on until that one has had a CPU.
    pub fn stop_thread(&mut self, pid: u32, tid: u32) {
        if let Some(process) = self.check_member(pid).filter(|_| tid != pid) {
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
    pub fn follow_job_control(&self, signal: i32) {
        self.terminal.command_stopped(signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.resume();
    }
}
