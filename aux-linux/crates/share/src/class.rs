//! Threads' scheduling classes.
#![allow(unsafe_code)]

use rustix::io::{Errno, Result};

use aux_base::checked;

const RESET_ON_FORK: u64 = 1;
const SHORTEST_SLICE_NS: u64 = 100_000;

/// The kernel's `sched_attr`, in its first version.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Scheduling {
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

    pub fn nice(&self) -> i32 {
        self.nice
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

    /// New threads and children start with no favour.
    pub fn not_inherited(self) -> Self {
        Self {
            flags: self.flags | RESET_ON_FORK,
            ..self
        }
    }

    pub fn apply(self) -> Result<()> {
        match self.set() {
            // With only `ulimit -r`, a thread that has set this flag may not clear it.
            Err(Errno::PERM) => self.not_inherited().set(),
            outcome => outcome,
        }
    }

    fn set(mut self) -> Result<()> {
        // SAFETY: the kernel reads `size` bytes, which it set itself, and at most writes that field.
        checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut self, 0) }).map(drop)
    }
}
