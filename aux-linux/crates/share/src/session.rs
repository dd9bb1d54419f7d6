//! Moves a thread's work to a session of its own, while the process keeps its terminal and its job.
//!
//! A session is a whole process's. So the work runs in a *twin*: a process that shares our memory and
//! descriptors, and takes over the thread's thread-local storage while that sleeps.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::{io, mem, ptr};

use aux_base::{checked, lazy_memory};
use rustix::io::retry_on_intr;
use rustix::mm::{MprotectFlags, mprotect};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getpid, getppid, getrlimit, kill_process,
    set_parent_process_death_signal, setrlimit, setsid, waitpid,
};

const STACK_BYTES: usize = 256 << 10;

/// What the twin is given.
struct Errand<'a> {
    parent: Pid,
    work: &'a mut dyn FnMut(),
}

/// Runs `work` in a new session, or on this thread if the kernel refuses. It takes no signal, and
/// cannot wait for our children or read our signals. It dies with us, and we with it, even if it panics.
pub fn in_own_session<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let (mut work, mut outcome) = (Some(work), None);
    let mut once = || outcome = work.take().map(|work| work());
    run_twin(&mut once).unwrap_or_else(|_| once());
    outcome.expect("the work was done")
}

/// An error if no twin began.
fn run_twin(work: &mut dyn FnMut()) -> io::Result<()> {
    let page = rustix::param::page_size();
    let mut stack = lazy_memory(page + STACK_BYTES)?;
    let stack = stack.as_mut_ptr_range();
    // SAFETY: the page is the lowest of our own mapping, and nothing reads it.
    unsafe { mprotect(stack.start.cast(), page, MprotectFlags::empty()) }?;
    let mut errand = Errand {
        parent: getpid(),
        work,
    };
    // SAFETY: all zeros are a valid set, and both sets are live.
    let mask = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        before
    };
    // With no signal for its end, only a wait that asks for clones finds it.
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_FS;
    // SAFETY: the stack and the errand outlive the twin, which we wait for. Until then this thread
    // runs no handler and makes only calls that leave its thread-local storage alone, so the twin
    // is to the C library and to Rust what this thread was.
    let twin =
        checked(unsafe { libc::clone(begin, stack.end.cast(), flags, (&raw mut errand).cast()) });
    twin.iter()
        .filter_map(|&twin| Pid::from_raw(twin))
        .for_each(outlive);
    // SAFETY: the set is live.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const mask, ptr::null_mut()) };
    Ok(twin.map(drop)?)
}

/// Returns if the twin ended as it should. Otherwise it may have left our memory half changed, and
/// we go as a process does whose thread is killed or crashes.
fn outlive(twin: Pid) {
    let options = WaitOptions::UNTRACED | WaitOptions::from_bits_retain(libc::__WCLONE as _);
    while let Ok(Some((_, status))) = retry_on_intr(|| waitpid(Some(twin), options)) {
        let _ = match status.terminating_signal() {
            Some(libc::SIGKILL) => kill_process(getpid(), Signal::KILL),
            None if status.exit_status() == Some(0) => return,
            // A stop that reaches it as it leaves our job is followed by no SIGCONT.
            None if status.stopped() => kill_process(twin, Signal::CONT),
            _ => break,
        };
    }
    std::process::abort()
}

extern "C" fn begin(errand: *mut c_void) -> c_int {
    // SAFETY: `run_twin` passed its errand, which it does not touch while we live.
    let errand = unsafe { &mut *errand.cast::<Errand>() };
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    // Otherwise it died before we asked.
    if getppid() == Some(errand.parent) {
        let _ = setsid();
        // It has only a copy of our limits, and we may yet raise this one and fill the table.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        (errand.work)();
    }
    0
}

#[cfg(test)]
pub(crate) mod tests {
    use std::fs::File;
    use std::thread;

    use super::*;

    /// 0 if its leader is outside our PID namespace, which rustix's `Pid` cannot hold.
    pub fn session() -> libc::pid_t {
        // SAFETY: it takes no pointer.
        checked(unsafe { libc::getsid(0) }).unwrap()
    }

    #[test]
    fn the_work_has_our_thread_and_our_files_but_another_session() {
        let ours = session();
        let (theirs, pid, thread, file) = in_own_session(|| {
            let file = File::open("/dev/null").unwrap();
            (
                session(),
                getpid().as_raw_pid(),
                thread::current().id(),
                file,
            )
        });
        assert_eq!((theirs, thread), (pid, thread::current().id()));
        assert_ne!(theirs, ours);
        assert_eq!(session(), ours);
        file.metadata().unwrap();
    }

    #[test]
    fn work_that_is_stopped_goes_on() {
        assert_eq!(
            in_own_session(|| kill_process(getpid(), Signal::STOP)),
            Ok(())
        );
    }
}
