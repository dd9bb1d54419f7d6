//! Sharing a terminal between the two process groups that lossless mode makes of one job.
//!
//! Only the foreground group may use it, and the kernel signals any other that tries. So it goes
//! to whichever asks, and what it sends to one group is passed to the other.

use std::fs::File;

use rustix::fs::{FileType, fstat};
use rustix::process::{
    Pid, Signal, getpid, kill_current_process_group, kill_process, kill_process_group,
};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use crate::sys::process::group_of;
use crate::sys::signal::Received;

pub(super) struct Terminal {
    /// With our own group. `None` without a terminal.
    device: Option<(File, Pid)>,
    command: Pid,
}

impl Terminal {
    /// The command starts out with it, unless a pipeline's other programs may want it.
    pub fn share_with(command: Pid) -> Self {
        let ours = group_of(None).and_then(Pid::from_raw);
        let terminal = Self {
            device: File::open("/dev/tty").ok().zip(ours),
            command,
        };
        terminal.lend_unless_piped();
        terminal
    }

    fn lend_unless_piped(&self) {
        let kinds = [stdin(), stdout()]
            .map(|fd| fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode)));
        if !kinds
            .iter()
            .any(|kind| matches!(kind, Ok(FileType::Fifo | FileType::Socket)))
        {
            self.hand_over(true);
        }
    }

    /// Gives it to the command's group, or else to ours. False if the job does not have it.
    fn hand_over(&self, to_command: bool) -> bool {
        self.device.as_ref().is_some_and(|(device, ours)| {
            let job_has_it =
                tcgetpgrp(device).is_ok_and(|owner| [*ours, self.command].contains(&owner));
            job_has_it && tcsetpgrp(device, if to_command { self.command } else { *ours }).is_ok()
        })
    }

    /// Takes it from a command that has ended. Whoever asked for it meanwhile was stopped.
    pub fn take_back(&self) {
        let is_lent = |(device, _): &(File, Pid)| tcgetpgrp(device) == Ok(self.command);
        if self.device.as_ref().is_some_and(is_lent) && self.hand_over(false) {
            let _ = kill_current_process_group(Signal::CONT);
        }
    }

    /// Our group got a signal of job control.
    pub fn signalled(&self, received: Received) {
        let wants_it = matches!(received.signal, libc::SIGTTIN | libc::SIGTTOU);
        if wants_it && self.hand_over(false) {
            let _ = kill_current_process_group(Signal::CONT);
        } else if received.sender != getpid().as_raw_pid()
            && let Some(signal) = Signal::from_named_raw(received.signal)
        {
            let _ = kill_process_group(self.command, signal);
        }
    }

    /// The command was stopped by job control. This returns when it may go on.
    pub fn command_stopped(&self, signal: i32) {
        if signal != libc::SIGTSTP && self.hand_over(true) {
            return;
        }
        // Ctrl-Z, or a read in the background: the shell expects the whole job to stop.
        if self.hand_over(false) || signal != libc::SIGTSTP {
            let _ = Signal::from_named_raw(signal).map(kill_current_process_group);
        }
        let _ = kill_process(getpid(), Signal::STOP);
        self.lend_unless_piped();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
