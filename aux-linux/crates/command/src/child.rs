//! The command: found, forked, let go and waited for.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Caught;
use crate::sys::guardian::Guardian;
use crate::sys::process::{Gate, fork_gated, group_of};
use crate::sys::signal::{Inheritance, Received};
use crate::sys::warden::Warden;
use aux_base::Context;
use aux_base::{Error, ErrorKind, Result};

/// How long a command gets to act on each signal that asks it to end.
const GRACE: Duration = Duration::from_secs(1);

pub struct Child {
    pub pid: Pid,
    pub name: OsString,
    /// Until the exec's outcome is known.
    gate: Option<Gate>,
    /// Set once it has been reaped.
    pub status: Option<ExitStatus>,
    reaped_elsewhere: bool,
    confined: bool,
    /// The process that passes us the terminal's signals, if it has a group of our making.
    relay: Option<i32>,
    /// The signal with which it has been asked to end.
    asked: Option<i32>,
}

impl Child {
    /// Forks a child that waits to run `command`, which is not empty. It exits if this is dropped first.
    /// Its environment is ours, with `variable`, a `NAME=VALUE`.
    pub fn fork(
        command: &[OsString],
        variable: Option<&str>,
        inheritance: &Inheritance,
        stdout_to_stderr: bool,
    ) -> Result<Self> {
        let name = command[0].clone();
        let text = |text: &OsStr| {
            CString::new(text.as_bytes())
                .map_err(|_| Error::usage(format!("{text:?} holds a NUL byte")))
        };
        let arguments: Result<Vec<_>> = command.iter().map(|argument| text(argument)).collect();
        let program = text(
            find(&name)
                .map_err(|errno| cannot_run(&name, errno))?
                .as_os_str(),
        )?;
        let (pid, gate) = fork_gated(
            &program,
            &arguments?,
            &environment(variable),
            inheritance,
            stdout_to_stderr,
        )
        .context("fork")?;
        Ok(Self {
            pid,
            name,
            gate: Some(gate),
            status: None,
            reaped_elsewhere: false,
            confined: false,
            relay: None,
            asked: None,
        })
    }

    /// Gives it a process group of its own, and a guardian for that. It must not have started.
    pub(super) fn guard(&mut self) -> Result<Guardian> {
        rustix::process::setpgid(Some(self.pid), Some(self.pid)).context("make a process group")?;
        let gate = self.gate.as_ref().ok_or(Errno::ALREADY);
        let guardian = gate.and_then(|gate| Guardian::start(self.pid, gate));
        let guardian = guardian.context("start the guardian process")?;
        self.relay = Some(guardian.anchor);
        Ok(guardian)
    }

    /// Puts it and all that it starts under a warden. It must not have started. One that is
    /// `for_breakpoints` also holds it after each exec.
    pub fn seize(&self, for_breakpoints: bool) -> Result<Warden, Errno> {
        Warden::start(
            self.pid,
            self.gate.as_ref().ok_or(Errno::ALREADY)?,
            for_breakpoints,
        )
    }

    /// Keeps it and all that it starts on the last of `cpus` that it may use, and says which.
    /// It must not have started.
    pub fn confine(&mut self, cpus: &[u32]) -> Option<u32> {
        let (allowed, mut only) = (sched_getaffinity(Some(self.pid)).ok()?, CpuSet::new());
        let usable = |cpu: &usize| *cpu < CpuSet::MAX_CPU && allowed.is_set(*cpu);
        let cpu = cpus.iter().map(|&cpu| cpu as usize).rfind(usable)?;
        only.set(cpu);
        self.confined = sched_setaffinity(Some(self.pid), &only).is_ok();
        self.confined.then_some(cpu as u32)
    }

    /// Lets it exec, without waiting.
    pub fn start(&self) -> Result<()> {
        self.gate
            .iter()
            .try_for_each(|gate| gate.open(self.confined))
            .context("start the command")
    }

    /// Readable once [`Self::confirm_exec`] will not wait. `None` after that.
    pub fn exec_attempted(&self) -> Option<BorrowedFd<'_>> {
        self.gate.as_ref().map(Gate::attempted)
    }

    /// Waits for the exec, and says why it failed if it did.
    pub fn confirm_exec(&mut self) -> Result<()> {
        self.gate
            .take()
            .map_or(Ok(()), Gate::outcome)
            .map_err(|errno| cannot_run(&self.name, errno))
    }

    pub fn has_ended(&self) -> bool {
        self.status.is_some() || self.reaped_elsewhere
    }

    /// Reaps it if it has ended. Returns the signal if it has newly stopped.
    pub fn check(&mut self) -> Option<i32> {
        if self.has_ended() {
            return None;
        }
        let waited = waitpid(Some(self.pid), WaitOptions::NOHANG | WaitOptions::UNTRACED);
        self.reaped_elsewhere = matches!(waited, Err(Errno::CHILD));
        let (_, status) = waited.ok()??;
        if !status.stopped() {
            self.status = Some(ExitStatus::from_raw(status.as_raw()));
        }
        status.stopping_signal()
    }

    /// Asks it to end, with the signal that ended the recording or else SIGTERM, and does not wait.
    pub fn ask_to_end(&mut self, cause: Option<Received>) {
        let signal = cause.map_or(libc::SIGTERM, |cause| cause.signal);
        let has_it_already = cause.is_some_and(|cause| match self.relay {
            Some(relay) => cause.sender == relay,
            None => cause.from_terminal && group_of(Some(self.pid)) == group_of(None),
        });
        if self.asked.replace(signal).is_none() && !has_it_already {
            self.signal(signal);
        }
    }

    /// A group of our making gets what the job that it was taken from would have.
    fn signal(&mut self, signal: i32) {
        self.check();
        if let (false, Some(signal)) = (self.has_ended(), Signal::from_named_raw(signal)) {
            let leads =
                self.relay.is_some() && group_of(Some(self.pid)) == Some(self.pid.as_raw_pid());
            let send = if leads {
                kill_process_group
            } else {
                kill_process
            };
            let _ = send(self.pid, signal).and(send(self.pid, Signal::CONT));
        }
    }

    /// Asks it to end, and waits; then again with SIGTERM. One that will not is left running, with no status.
    pub fn terminate(&mut self, signals: &Caught) {
        self.ask_to_end(signals.endings.request().map(|request| request.first));
        self.wait(signals);
        if self.asked != Some(libc::SIGTERM) {
            self.signal(libc::SIGTERM);
            self.wait(signals);
        }
    }

    fn wait(&mut self, signals: &Caught) {
        let deadline = Instant::now() + GRACE;
        self.check();
        while !self.has_ended()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let _ = poll(
                &mut [PollFd::new(&signals.others, PollFlags::IN)],
                left.try_into().ok().as_ref(),
            );
            while signals.others.next().is_some() {}
            self.check();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.gate.is_some() && !self.has_ended() {
            let _ = kill_process(self.pid, Signal::KILL);
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

fn environment(variable: Option<&str>) -> Vec<CString> {
    let replaced = variable.and_then(|variable| Some(variable.split_once('=')?.0.as_bytes()));
    let ours = std::env::vars_os().filter(|(name, _)| Some(name.as_bytes()) != replaced);
    ours.map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='))
        .chain(variable.map(Vec::from))
        .filter_map(|text| CString::new(text).ok())
        .collect()
}

/// Looks for a program as a shell does, so that a slip is found before the output is touched.
fn find(name: &OsStr) -> Result<PathBuf, Errno> {
    let runnable = |path: PathBuf| match access(&path, Access::EXEC_OK) {
        Ok(()) if path.is_dir() => Err(Errno::ISDIR),
        checked => checked.map(|()| path),
    };
    if name.as_bytes().contains(&b'/') {
        return runnable(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut error = Errno::NOENT;
    for folder in std::env::split_paths(&folders) {
        let path = std::path::Path::new(".").join(folder).join(name);
        match runnable(path.clone()) {
            Ok(path) => return Ok(path),
            Err(errno) if path.is_file() => error = errno,
            Err(_) => {}
        }
    }
    Err(error)
}

fn cannot_run(name: &OsStr, errno: Errno) -> Error {
    let kind = match errno {
        Errno::NOENT | Errno::NOTDIR => ErrorKind::CommandNotFound,
        _ => ErrorKind::CommandNotRunnable,
    };
    Error::new(kind, format!("cannot run {name:?}: {errno}")).caused_by(errno)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_the_host_program_reaps_has_ended() {
        let inheritance = Inheritance::note();
        let mut child = Child::fork(&["true".into()], None, &inheritance, false).unwrap();
        child.start().unwrap();
        waitpid(Some(child.pid), WaitOptions::empty()).unwrap();
        child.check();
        assert!(child.has_ended() && child.status.is_none());
    }
}
