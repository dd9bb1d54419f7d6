//! Signals as a descriptor, so that we need no handler.

use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Result;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

use super::checked;

/// A signal that has arrived.
#[derive(Clone, Copy)]
pub struct Received {
    pub signal: i32,
    /// Sent by the terminal, and so to its whole foreground group.
    pub from_terminal: bool,
    /// The process that sent it, or 0.
    pub sender: i32,
}

/// Keeps some signals from the calling thread, and from threads that it then starts, until dropped.
pub struct Signals {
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
        // A `signalfd_siginfo` starts with the signal, an errno, the sender's code and its pid.
        let mut info = [0_i32; size_of::<libc::signalfd_siginfo>() / 4];
        rustix::io::read(self, zerocopy::IntoBytes::as_mut_bytes(&mut info)).ok()?;
        Some(Received {
            signal: info[0],
            from_terminal: info[2] == libc::SI_KERNEL,
            sender: info[3],
        })
    }
}

fn action(signal: i32) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the old one.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action
    }
}

/// Whether our parent left `signal` ignored, as `nohup` does with SIGHUP.
pub fn is_ignored(signal: i32) -> bool {
    action(signal).sa_sigaction == libc::SIG_IGN
}

/// Rust ignores SIGPIPE before `main`, so what our parent chose must be read earlier still.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
// SAFETY: the loader calls each function in this section once, and this one needs no runtime.
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
    }
    note_sigpipe
};

/// The signal state that a command would inherit without us. While this lives, the kernel keeps
/// our children's statuses even if SIGCHLD was ignored.
pub struct Inheritance {
    mask: libc::sigset_t,
    /// SIGCHLD's action, if we had to change it.
    for_children: Option<libc::sigaction>,
}

impl Inheritance {
    /// Must come before any [`Signals`], and outlive them.
    pub fn note() -> Self {
        let before = action(libc::SIGCHLD);
        let ignored = before.sa_sigaction == libc::SIG_IGN;
        let discards = ignored || before.sa_flags & libc::SA_NOCLDWAIT != 0;
        let mut keeping = before;
        keeping.sa_flags &= !libc::SA_NOCLDWAIT;
        if ignored {
            keeping.sa_sigaction = libc::SIG_DFL;
        }
        // SAFETY: the pointers are to live values, and the action has no handler that it lacked.
        let mask = unsafe {
            let mut mask = zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut mask);
            if discards {
                libc::sigaction(libc::SIGCHLD, &raw const keeping, ptr::null_mut());
            }
            mask
        };
        Self {
            mask,
            for_children: discards.then_some(before),
        }
    }

    /// For a child that is about to exec. It is async-signal-safe.
    pub(super) fn hand_down(&self) {
        self.restore_sigchld();
        // SAFETY: this sets no handler, and the mask is live.
        unsafe {
            if !PIPE_WAS_IGNORED.load(Relaxed) {
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &raw const self.mask, ptr::null_mut());
        }
    }

    fn restore_sigchld(&self) {
        if let Some(before) = &self.for_children {
            // SAFETY: it is the action that the kernel gave us.
            unsafe { libc::sigaction(libc::SIGCHLD, before, ptr::null_mut()) };
        }
    }
}

impl Drop for Inheritance {
    fn drop(&mut self) {
        self.restore_sigchld();
        // The program's other children may have ended meanwhile, and we took their signal.
        if self.for_children.is_some() {
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        }
        let _ = kill_process(getpid(), Signal::CHILD);
    }
}

pub fn signal_thread(process: Pid, thread: u32, signal: i32) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw_pid(), thread, signal) };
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
