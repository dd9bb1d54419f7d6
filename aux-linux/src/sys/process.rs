//! Forked children. Between fork and exec they make only async-signal-safe calls.

use std::ffi::{CStr, CString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;

use rustix::io::{Errno, Result, read, retry_on_intr, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, kill_process_group, setpgid, waitpid,
};
use rustix::time::Timespec;

use super::checked;
use super::signal::{Signals, is_ignored};

/// A child that is waiting to exec. It exits if this is dropped first.
pub(crate) struct Gate {
    go: OwnedFd,
    failure: OwnedFd,
}

/// Runs `child` in a new process, which then exits.
///
/// # Safety
///
/// `child` makes only async-signal-safe calls.
unsafe fn fork(child: impl FnOnce()) -> Result<Pid> {
    // SAFETY: the caller's promise covers the child, which never returns.
    match Pid::from_raw(checked(unsafe { libc::fork() })?) {
        Some(pid) => Ok(pid),
        None => {
            child();
            // SAFETY: always safe; it runs none of the parent's exit handlers.
            unsafe { libc::_exit(127) }
        }
    }
}

/// Closes a forked child's copy of a descriptor. The child must exit or exec without dropping it.
fn close_copy(fd: &OwnedFd) {
    // SAFETY: `fork` never lets the child return to the code that owns `fd`.
    unsafe { libc::close(std::os::fd::AsRawFd::as_raw_fd(fd)) };
}

/// Forks a child that will run `program` once its gate is opened, with the signal mask
/// from before `signals`.
pub(crate) fn fork_gated(
    program: &CStr,
    arguments: &[CString],
    environment: &[CString],
    signals: &Signals,
    stdout_to_stderr: bool,
) -> Result<(Pid, Gate)> {
    let [argv, envp] = [arguments, environment].map(|texts| {
        let pointers = texts.iter().map(|text| text.as_ptr());
        pointers.chain([ptr::null()]).collect::<Vec<_>>()
    });
    let (wait, go) = pipe_with(PipeFlags::CLOEXEC)?;
    let (failure, report) = pipe_with(PipeFlags::CLOEXEC)?;
    if is_ignored(libc::SIGCHLD) {
        // SAFETY: this sets no handler. Left ignored, the kernel would discard the child's status.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }
    let child = || {
        close_copy(&go);
        let mut confined = [0];
        if retry_on_intr(|| read(&wait, &mut confined)) != Ok(1) {
            return;
        }
        if confined != [0] {
            super::confine::ignore_affinity_requests();
        }
        if stdout_to_stderr {
            let _ = rustix::stdio::dup2_stdout(rustix::stdio::stderr());
        }
        // SAFETY: the mask is live, and `argv` and `envp` are null-terminated lists of live C strings.
        let failed = checked(unsafe {
            // Rust programs ignore SIGPIPE, which exec would pass on.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, signals.mask_before(), ptr::null_mut());
            libc::execvpe(program.as_ptr(), argv.as_ptr(), envp.as_ptr())
        });
        let errno = failed.err().map_or(0, Errno::raw_os_error);
        let _ = write(&report, &errno.to_ne_bytes());
    };
    // SAFETY: the child only makes system calls; `execvpe` has no search to allocate for.
    let pid = unsafe { fork(child) }?;
    Ok((pid, Gate { go, failure }))
}

impl Gate {
    /// Lets the child exec. If `confined`, it cannot change which CPUs it runs on.
    pub fn open(&self, confined: bool) -> Result<()> {
        write(&self.go, &[confined.into()]).map(drop)
    }

    /// Readable once the child has made its attempt.
    pub fn attempted(&self) -> BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.failure)
    }

    /// Waits for the child's exec, and gives its error.
    pub fn outcome(self) -> Result<()> {
        let mut errno = [0; 4];
        match retry_on_intr(|| read(&self.failure, &mut errno))? {
            0 => Ok(()),
            _ => Err(Errno::from_raw_os_error(i32::from_ne_bytes(errno).max(1))),
        }
    }
}

/// Makes sure that a process group carries on if we die while it is stopped.
///
/// The kernel sends SIGHUP to a stopped group that becomes orphaned: that has no member
/// with a parent elsewhere in the session. So the guardian, in a group of its own, keeps
/// a child of its own in the group, and outlives us long enough to continue it.
pub(crate) struct Guardian {
    pid: Pid,
    alive: OwnedFd,
}

impl Guardian {
    /// Must come before any event is opened, or the guardian would keep the events alive.
    pub fn start(group: Pid, gate: &Gate) -> Result<Self> {
        let (watch, alive) = pipe_with(PipeFlags::CLOEXEC)?;
        let (wait_until_ready, ready) = pipe_with(PipeFlags::CLOEXEC)?;
        let anchor = || {
            close_copy(&ready);
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            loop {
                rustix::event::pause();
            }
        };
        let guardian = || {
            close_copy(&alive);
            close_copy(&gate.go);
            // SAFETY: the set is live, and the standard streams are this process's own copies.
            unsafe {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&raw mut all);
                libc::sigprocmask(libc::SIG_SETMASK, &raw const all, ptr::null_mut());
                (0..3).for_each(|fd| _ = libc::close(fd));
            }
            let _ = setpgid(None, None);
            // SAFETY: the anchor only makes system calls.
            let Ok(anchor) = (unsafe { fork(anchor) }) else {
                return;
            };
            if setpgid(Some(anchor), Some(group)).is_ok() {
                let _ = write(&ready, &[0]);
            }
            close_copy(&ready);
            if retry_on_intr(|| read(&watch, &mut [0])) != Ok(1) {
                // We died. Our events may send more stops before the kernel has closed them all.
                for _ in 0..100 {
                    let _ = kill_process_group(group, Signal::CONT);
                    let _ = rustix::thread::nanosleep(&Timespec {
                        tv_sec: 0,
                        tv_nsec: 10_000_000,
                    });
                }
            }
            let _ = kill_process(anchor, Signal::KILL);
            let _ = waitpid(Some(anchor), WaitOptions::empty());
        };
        // SAFETY: the guardian only makes system calls.
        let pid = unsafe { fork(guardian) }?;
        drop(ready);
        let guardian = Self { pid, alive };
        match retry_on_intr(|| read(&wait_until_ready, &mut [0]))? {
            0 => Err(Errno::AGAIN),
            _ => Ok(guardian),
        }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = write(&self.alive, &[0]);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// A copy of a descriptor that our parent passed us by number.
pub(crate) fn inherited(fd: i32) -> Result<OwnedFd> {
    // SAFETY: duplicating fails cleanly for a number that is not open, and disturbs no owner.
    let copy = checked(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the copy is new, and nothing else owns it.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(copy) })
}
