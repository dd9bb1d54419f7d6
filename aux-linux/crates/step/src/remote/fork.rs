//! Forks the helper.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use aux_base::checked;
use rustix::io::Result;
use rustix::process::Pid;

use crate::instruction::Instruction;

/// Runs `work` in a new process, which takes no signal and has only the descriptors in `keep`.
pub(super) fn helper(keep: [BorrowedFd; 2], work: impl FnOnce()) -> Result<Pid> {
    // The decoder builds its tables on first use. If another thread were doing so, the child would wait forever.
    Instruction::decode(0, &[]);
    // SAFETY: the child never returns to our caller. Of what other threads may have locked it uses
    // only the allocator, and those of glibc and musl stay usable across a fork.
    if let Some(pid) = Pid::from_raw(checked(unsafe { libc::fork() })?) {
        return Ok(pid);
    }
    let open = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let open = Vec::from_iter(open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    // SAFETY: the set is live, and no code that owns another descriptor runs in this process again.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const all, std::ptr::null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let is_foreign = |fd: &i32| keep.iter().all(|kept| kept.as_raw_fd() != *fd);
        (open.into_iter().filter(is_foreign)).for_each(|fd| _ = libc::close(fd));
    }
    let _ = catch_unwind(AssertUnwindSafe(work));
    // SAFETY: always safe; it runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}
