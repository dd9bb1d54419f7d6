//! Forked children. Between fork and exec they make only async-signal-safe calls.

use std::ffi::{CStr, CString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;

use rustix::io::{Errno, Result, read, retry_on_intr, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{PTracer, Pid, getppid, set_ptracer};

use super::checked;
use super::signal::Inheritance;

/// A child that is waiting to exec. It exits if this is dropped first.
pub struct Gate {
    pub(super) go: OwnedFd,
    failure: OwnedFd,
}

/// Runs `child` in a new process, which then exits.
///
/// # Safety
///
/// `child` makes only async-signal-safe calls.
pub(super) unsafe fn fork(child: impl FnOnce()) -> Result<Pid> {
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
pub(super) fn close_copy(fd: &OwnedFd) {
    // SAFETY: `fork` never lets the child return to the code that owns `fd`.
    unsafe { libc::close(std::os::fd::AsRawFd::as_raw_fd(fd)) };
}

/// Has a forked helper take no signal, and keep none of the standard streams open.
pub(super) fn withdraw() {
    // SAFETY: the set is live, and the standard streams are this process's own copies.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const all, ptr::null_mut());
        (0..3).for_each(|fd| _ = libc::close(fd));
    }
}

/// Forks a child that will run `program` once its gate is opened.
pub fn fork_gated(
    program: &CStr,
    arguments: &[CString],
    environment: &[CString],
    inheritance: &Inheritance,
    stdout_to_stderr: bool,
) -> Result<(Pid, Gate)> {
    let [argv, envp] = [arguments, environment].map(|texts| {
        let pointers = texts.iter().map(|text| text.as_ptr());
        pointers.chain([ptr::null()]).collect::<Vec<_>>()
    });
    let (wait, go) = pipe_with(PipeFlags::CLOEXEC)?;
    let (failure, report) = pipe_with(PipeFlags::CLOEXEC)?;
    let child = || {
        close_copy(&go);
        // Under Yama, the warden may seize its sibling only with this leave.
        let _ = set_ptracer(getppid().map_or(PTracer::None, PTracer::ProcessID));
        let _ = write(&report, &[0]);
        let mut confined = [0];
        if retry_on_intr(|| read(&wait, &mut confined)) != Ok(1) {
            return;
        }
        let _ = set_ptracer(PTracer::None);
        if confined != [0] {
            super::confine::ignore_affinity_requests();
        }
        if stdout_to_stderr {
            let _ = rustix::stdio::dup2_stdout(rustix::stdio::stderr());
        }
        inheritance.hand_down();
        // SAFETY: `argv` and `envp` are null-terminated lists of live C strings.
        let failed =
            checked(unsafe { libc::execvpe(program.as_ptr(), argv.as_ptr(), envp.as_ptr()) });
        let errno = failed.err().map_or(0, Errno::raw_os_error);
        let _ = write(&report, &errno.to_ne_bytes());
    };
    // SAFETY: the child only makes system calls; `execvpe` has no search to allocate for.
    let pid = unsafe { fork(child) }?;
    drop(report);
    // It has reached the gate.
    let _ = retry_on_intr(|| read(&failure, &mut [0]));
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

/// The process group of `pid`, or ours. It is 0 for a bare init's, and for one outside our
/// namespace of pids, which rustix cannot express.
pub fn group_of(pid: Option<Pid>) -> Option<i32> {
    // SAFETY: the call takes only a number.
    checked(unsafe { libc::getpgid(Pid::as_raw(pid)) }).ok()
}

/// A copy of a descriptor that our parent passed us by number.
pub fn inherited(fd: i32) -> Result<OwnedFd> {
    // SAFETY: duplicating fails cleanly for a number that is not open, and disturbs no owner.
    let copy = checked(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the copy is new, and nothing else owns it.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(copy) })
}
