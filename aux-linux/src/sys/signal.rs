//! Signals as a descriptor, so that we need no handler.

use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::io::Result;
use rustix::process::Pid;

use super::checked;

/// A signal that has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Received {
    pub signal: i32,
    /// Sent by the terminal, and so to its whole foreground group.
    pub from_terminal: bool,
}

/// Keeps some signals from the calling thread, and from threads that it then starts, until dropped.
pub(crate) struct Signals {
    fd: OwnedFd,
    mask_before: libc::sigset_t,
}

impl Signals {
    pub fn catch(signals: &[i32]) -> Result<Self> {
        // SAFETY: all zeros is the empty set, the calls get pointers to live sets, and
        // signalfd returns a new descriptor that nothing else owns.
        unsafe {
            let (mut set, mut mask_before) = (zeroed(), zeroed());
            for &signal in signals {
                checked(libc::sigaddset(&raw mut set, signal))?;
            }
            let fd = checked(libc::signalfd(
                -1,
                &raw const set,
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ))?;
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, &raw mut mask_before);
            let fd = OwnedFd::from_raw_fd(fd);
            Ok(Self { fd, mask_before })
        }
    }

    /// The next signal, without waiting.
    pub fn next(&self) -> Option<Received> {
        // A `signalfd_siginfo` starts with the signal, an errno and the sender's code.
        let mut info = [0_i32; size_of::<libc::signalfd_siginfo>() / 4];
        rustix::io::read(self, zerocopy::IntoBytes::as_mut_bytes(&mut info)).ok()?;
        Some(Received {
            signal: info[0],
            from_terminal: info[2] == libc::SI_KERNEL,
        })
    }

    /// The mask that a child should run with.
    pub(super) fn mask_before(&self) -> &libc::sigset_t {
        &self.mask_before
    }
}

/// Whether our parent left `signal` ignored, as `nohup` does with SIGHUP.
pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the old one.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Sends SIGSTOP to one thread, which stops its whole process as soon as it would run on.
pub(crate) fn stop_thread(process: Pid, thread: u32) {
    // SAFETY: the call takes only numbers.
    unsafe {
        libc::syscall(
            libc::SYS_tgkill,
            process.as_raw_pid(),
            thread,
            libc::SIGSTOP,
        )
    };
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        while self.next().is_some() {}
        // SAFETY: the pointer is to a live set.
        unsafe {
            libc::pthread_sigmask(
                libc::SIG_SETMASK,
                &raw const self.mask_before,
                ptr::null_mut(),
            )
        };
    }
}
