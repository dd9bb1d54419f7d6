//! The process that holds every thread of a command, as their ptracer. It makes only system calls.
//!
//! SIGSTOP goes to one thread of a process, and the others run on until that one has had a CPU.
//! But as SIGCONT is sent, the kernel traps every thread that a ptracer has seized. So SIGCONT is
//! what holds the command here.
//!
//! The warden gathers trapped threads, asks the recorder, and lets them go on when it answers. A
//! SIGCONT that comes meanwhile traps each again before it runs an instruction. So no thread runs
//! between a wakeup and a later answer. When the warden dies, the kernel frees them all.

use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{Errno, Result, read, retry_on_intr, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid,
};

use super::checked;
use super::process::{Gate, close_copy, fork, withdraw};

/// The most threads that one answer covers.
const BATCH: usize = 1024;

/// Its descriptor is readable when it asks, or has died. Dropping it frees the command.
pub struct Warden {
    pid: Pid,
    asks: OwnedFd,
    answers: OwnedFd,
}

impl Warden {
    /// Seizes `command`, which waits at its `gate`, and all that it will start.
    /// Must come before any event is opened, or the warden would keep the events alive.
    pub(crate) fn start(command: Pid, gate: &Gate, for_breakpoints: bool) -> Result<Self> {
        let (asks, asking) = pipe_with(PipeFlags::CLOEXEC)?;
        let (answered, answers) = pipe_with(PipeFlags::CLOEXEC)?;
        let warden = || {
            [&asks, &answers, &gate.go].into_iter().for_each(close_copy);
            withdraw();
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            let follow =
                libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
            let follow = follow
                | if for_breakpoints {
                    libc::PTRACE_O_TRACEEXEC
                } else {
                    0
                };
            let seized = ptrace(libc::PTRACE_SEIZE as _, command.as_raw_pid(), follow);
            let errno = seized.err().map_or(0, Errno::raw_os_error);
            if write(&asking, &errno.to_ne_bytes()).is_ok() && seized.is_ok() {
                let _ = watch(&asking, &answered, for_breakpoints);
            }
        };
        // SAFETY: the warden only makes system calls.
        let pid = unsafe { fork(warden) }?;
        drop(asking);
        let (warden, mut errno) = (Self { pid, asks, answers }, [0; 4]);
        match retry_on_intr(|| read(&warden.asks, &mut errno))? {
            // A seccomp filter may kill whoever calls ptrace.
            0 => Err(Errno::PERM),
            _ if errno != [0; 4] => Err(Errno::from_raw_os_error(i32::from_ne_bytes(errno))),
            _ => fcntl_setfl(&warden.asks, OFlags::NONBLOCK).map(|()| warden),
        }
    }

    /// Whether it has newly asked to let threads go on. `None` if it has died.
    pub fn has_asked(&self) -> Option<bool> {
        match read(&self.asks, &mut [0]) {
            Ok(0) => None,
            heard => Some(heard.is_ok()),
        }
    }

    /// Call it once each time that it has asked.
    pub fn answer(&self) {
        let _ = write(&self.answers, &[0]);
    }
}

impl AsFd for Warden {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.asks.as_fd()
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// Returns only when the recorder has gone.
fn watch(asking: &OwnedFd, answered: &OwnedFd, has_breakpoints: bool) -> Result<()> {
    let resume = |tid, signal| match has_breakpoints && is_stepping(tid) {
        true => ptrace(libc::PTRACE_SINGLESTEP as _, tid, signal),
        false => ptrace(libc::PTRACE_CONT as _, tid, signal),
    };
    let mut held = heapless::Vec::<i32, BATCH>::new();
    let mut round = 0_usize;
    loop {
        while !held.is_full()
            && let Some((tid, news)) = next_news(held.is_empty())
        {
            match news {
                News::Trapped => _ = held.push(tid),
                News::Passing(signal) => _ = resume(tid, signal),
                News::Suspended => _ = ptrace(libc::PTRACE_LISTEN as _, tid, 0),
                News::Ended => {}
            }
        }
        // With no thread left we only wait, since to exit would look like a failure.
        if !held.is_empty() {
            write(asking, &[0])?;
        }
        if retry_on_intr(|| read(answered, &mut [0]))? == 0 || held.is_empty() {
            return Ok(());
        }
        // The first may reach the next wakeup before the last is let go, so they take turns.
        round = round.wrapping_add(1);
        let (late, early) = held.split_at(round % held.len());
        for &tid in early.iter().chain(late) {
            let _ = resume(tid, 0);
        }
        held.clear();
    }
}

/// Whether an arm64 kernel is taking the thread past a breakpoint. It has turned them all off for
/// that one step, and they would stay off if PTRACE_CONT called the step off.
fn is_stepping(tid: i32) -> bool {
    /// x0 to x30, the stack pointer, the program counter and the state.
    type Registers = [u64; 34];
    const STEP: u64 = 1 << 21;
    let mut registers: Registers = [0; _];
    let mut place = libc::iovec {
        iov_base: (&raw mut registers).cast(),
        iov_len: size_of::<Registers>(),
    };
    let [request, tid, set] =
        [libc::PTRACE_GETREGSET as _, tid, libc::NT_PRSTATUS].map(libc::c_long::from);
    // SAFETY: the kernel writes at most `iov_len` bytes to `registers`, and that field back.
    cfg!(target_arch = "aarch64")
        && unsafe { libc::syscall(libc::SYS_ptrace, request, tid, set, &raw mut place) } == 0
        && registers[33] & STEP != 0
}

enum News {
    /// By SIGCONT, or because it or its program is new.
    Trapped,
    /// On its way to take this signal, or with 0 to return from a fork.
    Passing(i32),
    /// By job control.
    Suspended,
    Ended,
}

/// `None` if no thread has any, or with `blocking` if no thread is left.
fn next_news(blocking: bool) -> Option<(i32, News)> {
    let patience = if blocking { 0 } else { libc::WNOHANG };
    let (tid, code, status) = wait(libc::P_ALL, 0, libc::WNOWAIT | patience)?;
    let news = match (code, status >> 8, status & 0xff) {
        // Its signal stays with the kernel, which would deliver it if we were killed now.
        (libc::CLD_TRAPPED, 0, signal) => return Some((tid, News::Passing(signal))),
        (libc::CLD_TRAPPED, libc::PTRACE_EVENT_STOP | libc::PTRACE_EVENT_EXEC, libc::SIGTRAP) => {
            News::Trapped
        }
        (libc::CLD_TRAPPED, libc::PTRACE_EVENT_STOP, _) => News::Suspended,
        (libc::CLD_TRAPPED, ..) => News::Passing(0),
        _ => News::Ended,
    };
    wait(libc::P_PID, tid, libc::WNOHANG);
    Some((tid, news))
}

/// A thread with its `si_code` and `si_status`. rustix cannot name `__WALL` or give the thread.
fn wait(among: libc::idtype_t, id: i32, flags: i32) -> Option<(i32, i32, i32)> {
    let flags = flags | libc::WEXITED | libc::__WALL;
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills the fields that are read.
    unsafe {
        let mut info = zeroed::<libc::siginfo_t>();
        retry_on_intr(|| {
            checked(libc::waitid(
                among,
                id.cast_unsigned(),
                &raw mut info,
                flags,
            ))
        })
        .ok()?;
        (info.si_pid() != 0).then(|| (info.si_pid(), info.si_code, info.si_status()))
    }
}

fn ptrace(request: libc::c_long, tid: i32, number: i32) -> Result<()> {
    let [tid, address, number] = [tid, 0, number].map(libc::c_long::from);
    // SAFETY: the requests made here take only numbers, and touch no memory of ours.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, number) }).map(drop)
}
