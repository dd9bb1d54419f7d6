//! Keeps us and the running thread on one CPU. Waking an idle one for each leg can cost more than the leg.
//!
//! The thread has its own CPUs back before each system call, so it cannot tell, and passes nothing on.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The legs that run first, in which the scheduler can find us a CPU with nothing else to do.
const FREE_LEGS: u32 = 2;

#[derive(Default)]
pub(super) struct Tether {
    thread: Option<Pid>,
    legs: u32,
    /// The one CPU, with the sets that we and the thread had.
    held: Option<(CpuSet, [CpuSet; 2])>,
}

impl Tether {
    /// Call it before each leg.
    pub fn hold(&mut self, thread: Pid) {
        if self.thread != Some(thread) {
            self.release();
        }
        (self.thread, self.legs) = (Some(thread), self.legs.saturating_add(1));
        if self.legs == FREE_LEGS + 1
            && let [Ok(ours), Ok(theirs)] = [None, self.thread].map(sched_getaffinity)
            && let cpu @ ..CpuSet::MAX_CPU = sched_getcpu()
            && theirs.is_set(cpu)
        {
            let mut one = CpuSet::new();
            one.set(cpu);
            let _ = [None, self.thread].map(|whom| sched_setaffinity(whom, &one));
            self.held = Some((one, [ours, theirs]));
        }
    }

    pub fn release(&mut self) {
        let (thread, held) = (self.thread.take(), self.held.take());
        self.legs = 0;
        let Some((one, before)) = held else {
            return;
        };
        for (whom, before) in [None, thread].into_iter().zip(before) {
            // Someone else may have made a choice meanwhile.
            if sched_getaffinity(whom) == Ok(one) {
                let _ = sched_setaffinity(whom, &before);
            }
        }
    }
}
