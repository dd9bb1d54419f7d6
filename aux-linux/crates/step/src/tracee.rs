//! The thread under ptrace: why it stopped, and how to send it on.

use std::fs;

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::{Pid, WaitOptions};

use crate::ptrace::{self, Registers, Resume};
use aux_base::{Error, ErrorKind};

/// DR7: break before executing the address in DR0.
const BREAK_AT_DR0: u64 = 1;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    /// At the entry to a system call or the exit from it.
    Syscall,
    /// About to receive this signal, unless we discard it.
    Signal(i32),
    /// Inside a successful exec.
    Exec,
    /// Inside a call that has made a thread or a process.
    Birth,
    /// Stopped by job control, or else new, continued or interrupted.
    Notice { suspended: bool },
    /// About to end.
    Exiting,
    /// It ended, with this status, before we could let go of it.
    Ended(i32),
}

/// The next stop of any of this thread's tracees. Unless `block`, only one that has already happened.
pub(super) fn next_stop(block: bool) -> Result<Option<(Pid, Stop)>> {
    // Tracees count as any kind of child. So this leaves the host program's own children alone.
    let only_tracees = (libc::__WCLONE | libc::__WNOTHREAD).cast_unsigned();
    let mut options = WaitOptions::from_bits_retain(only_tracees);
    options.set(WaitOptions::NOHANG, !block);
    let Some((pid, status)) = retry_on_intr(|| rustix::process::wait(options))? else {
        return Ok(None);
    };
    let stop = match (status.stopping_signal(), status.as_raw() >> 16) {
        (None, _) => Stop::Ended(status.as_raw()),
        (Some(signal), 0) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        (Some(signal), 0) => Stop::Signal(signal),
        (_, libc::PTRACE_EVENT_EXEC) => Stop::Exec,
        (_, libc::PTRACE_EVENT_EXIT) => Stop::Exiting,
        (Some(signal), libc::PTRACE_EVENT_STOP) => Stop::Notice {
            suspended: signal != libc::SIGTRAP,
        },
        _ => Stop::Birth,
    };
    Ok(Some((pid, stop)))
}

pub(super) struct Tracee {
    pid: Pid,
    /// The address in DR0, once DR7 enables it.
    breakpoint: Option<u64>,
    /// False once the kernel has refused us a debug register.
    has_debug_registers: bool,
    last_resume: Resume,
}

impl Tracee {
    /// Takes hold of a thread, which keeps running.
    pub fn seize(pid: Pid, inherit: bool) -> aux_base::Result<Self> {
        ptrace::seize(pid, inherit).map_err(|errno| refusal(pid, errno))?;
        Ok(Self::held(pid))
    }

    /// One that is ours already, and whose debug registers are clear, as after a fork or an exec.
    pub fn held(pid: Pid) -> Self {
        Self {
            pid,
            breakpoint: None,
            has_debug_registers: true,
            last_resume: Resume::Freely,
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn registers(&self) -> Result<Registers> {
        ptrace::registers(self.pid)
    }

    pub fn resume(&mut self, how: Resume, signal: i32) -> Result<()> {
        self.last_resume = how;
        ptrace::resume(self.pid, how, signal)
    }

    /// After a [`Stop::Notice`], carries on as before, or stays still if `suspended`.
    pub fn carry_on(&self, suspended: bool) -> Result<()> {
        let how = if suspended {
            Resume::Listen
        } else {
            self.last_resume
        };
        ptrace::resume(self.pid, how, 0)
    }

    /// Moves the breakpoint to `address`, and says whether that worked. Debug registers
    /// belong to one thread and leave memory alone, so nothing else can meet it.
    pub fn break_at(&mut self, address: u64) -> Result<bool> {
        if self.breakpoint == Some(address) {
            return Ok(true);
        }
        let mut result = ptrace::set_debug_register(self.pid, 0, address);
        if self.breakpoint.is_none() {
            result = result.and_then(|()| ptrace::set_debug_register(self.pid, 7, BREAK_AT_DR0));
        }
        match result {
            Ok(()) => self.breakpoint = Some(address),
            Err(Errno::SRCH) => return Err(Errno::SRCH),
            // The address is not a user's: the jump there will fault.
            Err(Errno::INVAL) if self.breakpoint.is_some() => {}
            Err(_) => self.has_debug_registers = false,
        }
        Ok(result.is_ok())
    }

    pub fn has_debug_registers(&self) -> bool {
        self.has_debug_registers
    }

    pub fn clear_breakpoint(&mut self) -> Result<()> {
        (self.breakpoint.take()).map_or(Ok(()), |_| ptrace::set_debug_register(self.pid, 7, 0))
    }

    /// Lets go of the stopped thread. The breakpoint would outlive that, and kill it.
    pub fn detach(&mut self, signal: i32) -> Result<()> {
        self.clear_breakpoint()?;
        self.resume(Resume::Detach, signal)
    }

    /// Whether `signal` has a handler.
    pub fn catches(&self, signal: i32) -> bool {
        self.signal_set_has("SigCgt:", signal)
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.signal_set_has("SigIgn:", signal)
    }

    /// Whether a step or the breakpoint has raised a trap that no stop has reported yet.
    pub fn has_pending_trap(&self) -> bool {
        self.signal_set_has("SigPnd:", libc::SIGTRAP)
    }

    fn signal_set_has(&self, set: &str, signal: i32) -> bool {
        let bits = status_field(self.pid, set).and_then(|hex| u64::from_str_radix(&hex, 16).ok());
        bits.is_some_and(|bits| bits >> (signal - 1) & 1 == 1)
    }
}

fn status_field(pid: Pid, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().to_owned())
}

fn refusal(pid: Pid, errno: Errno) -> Error {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let nonzero = |name| status_field(pid, name).filter(|value| value != "0");
    let why = explain_refusal(
        nonzero("TracerPid:"),
        scope.trim(),
        nonzero("Seccomp:").is_some(),
        status_field(pid, "PPid:") == Some(std::process::id().to_string()),
    );
    let (kind, why) = match errno {
        Errno::SRCH => (ErrorKind::Usage, format!("there is no thread {pid}")),
        Errno::PERM | Errno::ACCESS => (ErrorKind::Permission, why),
        _ => (
            ErrorKind::Unsupported,
            "this kernel, emulator or sandbox lacks it".into(),
        ),
    };
    let cause = std::io::Error::from(errno);
    Error::new(
        kind,
        format!("step// needs ptrace, which was refused: {cause}; {why}"),
    )
}

fn explain_refusal(
    tracer: Option<String>,
    yama_scope: &str,
    has_seccomp: bool,
    is_our_child: bool,
) -> String {
    match (tracer, yama_scope) {
        (Some(tracer), _) => format!(
            "process {tracer} already traces the command, and a thread has one tracer. \
             Run without the debugger or `strace -f`"
        ),
        (_, "3") => "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot. \
                     Set it to 1 in /etc/sysctl.d and reboot"
            .into(),
        (_, "2") => "kernel.yama.ptrace_scope is 2, which keeps ptrace for CAP_SYS_PTRACE. \
                     Run as root, or `sysctl kernel.yama.ptrace_scope=1`"
            .into(),
        (_, "1") if !is_our_child => {
            "kernel.yama.ptrace_scope is 1, so the child must allow it with \
                     `prctl(PR_SET_PTRACER, getppid())`, which lasts through an exec"
                .into()
        }
        _ if has_seccomp => "a seccomp filter is in force. In a container, allow ptrace: \
                             `docker run --cap-add SYS_PTRACE`"
            .into(),
        _ => "a security module such as SELinux or AppArmor may forbid it; see its log".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_blames_the_most_certain_cause() {
        for (tracer, scope, seccomp, expected) in [
            (Some("77"), "3", true, "process 77 already traces"),
            (None, "3", true, "ptrace_scope is 3"),
            (None, "2", true, "ptrace_scope is 2"),
            (None, "1", true, "seccomp"),
            (None, "", false, "security module"),
        ] {
            let why = explain_refusal(tracer.map(String::from), scope, seccomp, true);
            assert!(why.contains(expected), "{why}");
        }
        assert!(explain_refusal(None, "1", true, false).contains("PR_SET_PTRACER"));
    }
}
