//! Threads' scheduling classes.

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::checked;

const RESET_ON_FORK: u64 = 1;
const SHORTEST_SLICE_NS: u64 = 100_000;

/// The kernel's `sched_attr`, in its first version.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Scheduling {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

impl Scheduling {
    pub fn current() -> Result<Self> {
        let mut attr = Self::default();
        // SAFETY: the kernel writes at most the size that we pass.
        checked(unsafe {
            libc::syscall(
                libc::SYS_sched_getattr,
                0,
                &raw mut attr,
                size_of::<Self>(),
                0,
            )
        })?;
        Ok(attr)
    }

    pub fn is_ordinary(&self) -> bool {
        self.policy == libc::SCHED_OTHER as u32
    }

    pub fn is_real_time(&self) -> bool {
        self.priority > 0
    }

    /// First in, first out at `priority`. New threads and children do not inherit it.
    pub fn real_time(self, priority: u32) -> Self {
        let policy = libc::SCHED_FIFO as u32;
        Self {
            policy,
            priority,
            flags: RESET_ON_FORK,
            runtime: 0,
            ..self
        }
    }

    /// An ordinary share of the CPU, in the shortest slices. Since Linux 6.12 a shorter
    /// slice runs sooner after a wakeup; older kernels ignore it.
    pub fn with_short_slice(self) -> Self {
        Self {
            policy: libc::SCHED_OTHER as u32,
            priority: 0,
            runtime: SHORTEST_SLICE_NS,
            ..self
        }
    }

    pub fn apply(self) -> Result<()> {
        match self.set() {
            // With only `ulimit -r`, a thread that has set this flag may not clear it.
            Err(Errno::PERM) => Self {
                flags: self.flags | RESET_ON_FORK,
                ..self
            }
            .set(),
            outcome => outcome,
        }
    }

    fn set(mut self) -> Result<()> {
        // SAFETY: the kernel reads `size` bytes, which it set itself, and at most writes that field.
        checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut self, 0) }).map(drop)
    }
}

/// Calls `wake`, with an ordinary `thread` made to wait for its turn if that wakes it.
pub(crate) fn without_preempting(thread: Pid, wake: &dyn Fn()) {
    let (thread, priority) = (thread.as_raw_pid(), 0_i32);
    // SAFETY: the kernel only reads the priority. The thread keeps its slice and its nice value.
    let set_class = |class: i32| unsafe {
        libc::syscall(
            libc::SYS_sched_setscheduler,
            thread,
            class,
            &raw const priority,
        )
    };
    // SAFETY: the call takes no memory.
    let class = unsafe { libc::syscall(libc::SYS_sched_getscheduler, thread) };
    let lowered =
        class == libc::c_long::from(libc::SCHED_OTHER) && set_class(libc::SCHED_BATCH) == 0;
    wake();
    if lowered {
        set_class(libc::SCHED_OTHER);
    }
}
