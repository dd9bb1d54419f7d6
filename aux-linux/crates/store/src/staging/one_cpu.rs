//! Keeping the drain prompt when it shares one CPU, without real-time priority.
//!
//! A fair scheduler credits only runnable threads for the time that another takes. If the drain
//! slept through a write, the traced task alone would be owed that time, and would be repaid
//! while its ring filled. So the drain is made to wait for the CPU too.

use rustix::event::Timespec;
use rustix::process::Pid;

use super::{EmptyingEnd, FillingEnd};

/// Calls a function, with the given thread made to wait for its turn if that wakes it.
pub type QuietWake = fn(Pid, &dyn Fn());

const WARM_BYTES: usize = 128 << 10;
/// For a writer that storage already holds up.
const LONGEST_WAIT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

impl FillingEnd {
    /// Says that the calling thread competes with the writer for one CPU. The writer then takes
    /// the first blocks' page faults, which gives the drain its credit before any trace comes.
    pub fn share_cpu(&mut self, wake: QuietWake) {
        let _ = self.link.rival.set((rustix::thread::gettid(), wake));
        self.send();
        for _ in 0..WARM_BYTES
            .div_ceil(self.block_size)
            .min(self.free.len() / 4)
        {
            if let Some(block) = self.open_block() {
                block.cold = true;
            }
            self.send();
        }
        self.wake_writer();
        self.wait_for_writer(Some(&LONGEST_WAIT));
    }
}

impl EmptyingEnd {
    /// Has a drain that shares our CPU wait for it, runnable, through the write that follows.
    pub fn credit_drain(&self) {
        if let Some((drain, wake)) = self.link.rival.get() {
            wake(*drain, &|| self.link.signal());
        }
    }
}
