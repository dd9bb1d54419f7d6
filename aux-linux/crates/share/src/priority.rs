//! The drain's scheduling: the best that it is allowed, short of starving the machine.

use aux_base::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use crate::class::Scheduling;
use crate::crowd::Crowd;
use crate::{DRAIN, Deputy, Favour};

/// The least time over which our share of a CPU means something.
const WINDOW_NS: u64 = 100_000_000;

/// Raises the calling thread until dropped. Threads and children that exist already are not affected.
pub struct Priority {
    /// `None` if the user started us in a class of their choosing, which we then keep.
    before: Option<Scheduling>,
    /// What we were granted, if that outranks ordinary threads.
    raised: Option<Scheduling>,
    /// The time, and our CPU time, at the last review.
    reviewed: [u64; 2],
    demoted: bool,
    group: Option<(Deputy, Crowd)>,
    is_in_scope: bool,
}

impl Priority {
    /// `wanted` is a real-time priority that must be granted, or 0 for none.
    pub fn raise(wanted: Option<u32>, favour: Favour) -> Result<Self> {
        let before = Scheduling::current()
            .ok()
            .filter(|before| before.is_ordinary() || wanted.is_some());
        let mut priority = Self {
            before,
            raised: None,
            reviewed: clocks(),
            demoted: false,
            group: None,
            is_in_scope: favour == Favour::RankInScope,
        };
        let Some(before) = before else {
            return Ok(priority);
        };
        let level = wanted.unwrap_or(1);
        if level > 0 {
            let granted = before.real_time(level).apply();
            priority.raised = granted.is_ok().then_some(before.real_time(level));
            if wanted.is_some() {
                granted.context(format_args!(
                    "take real-time priority {level} without CAP_SYS_NICE or `ulimit -r {level}`"
                ))?;
            }
        }
        if priority.raised.is_none() {
            let _ = before.with_short_slice().apply();
            if favour == Favour::RankInSessions {
                priority.group = Deputy::start(DRAIN).map(|deputy| (deputy, Crowd::watch()));
            }
            if favour.outweigh() {
                priority.raised = Scheduling::current().ok().map(Scheduling::not_inherited);
                let _ = priority.raised.map(Scheduling::apply);
            }
        }
        Ok(priority)
    }

    /// Does `work`, which may copy much trace. The way to the drain's own group and back takes two
    /// wakeups, so it goes there only while threads queue for the CPUs. `relieve` is as for
    /// [`Self::sleep`], since the way back may be long.
    pub fn run<D: Send, T: Send>(
        &mut self,
        drain: &mut D,
        relieve: fn(&mut D) -> bool,
        work: impl FnOnce(&mut D) -> T + Send,
    ) -> T {
        let group = self.group.as_mut();
        let deputy = group.and_then(|(deputy, crowd)| crowd.is_there().then_some(deputy));
        Deputy::run_then(deputy, drain, work, relieve)
    }

    /// Calls `sleep`. A thread that wakes in a crowd may wait for longer than a ring lasts, so
    /// meanwhile the drain's group calls `relieve` now and then, which says whether it found trace.
    pub fn sleep<D: Send, T>(
        &mut self,
        drain: &mut D,
        relieve: fn(&mut D) -> bool,
        sleep: impl FnOnce() -> T,
    ) -> T {
        match &mut self.group {
            Some((deputy, crowd)) => {
                deputy.stand_in(&mut || crowd.is_there() && relieve(drain), sleep)
            }
            None => sleep(),
        }
    }

    /// There is relief only for a while after this, so that an idle recording wakes nobody.
    pub fn expect_trace(&self) {
        self.group.iter().for_each(|(deputy, _)| deputy.alert());
    }

    pub fn has_own_group(&self) -> bool {
        self.group.is_some() || self.is_in_scope
    }

    pub fn is_real_time(&self) -> bool {
        (self.raised.or_else(|| Scheduling::current().ok())).is_some_and(|it| it.is_real_time())
    }

    /// Gives up its rank while we take most of a CPU, as when we trace our own draining.
    pub fn review(&mut self) {
        let (Some(before), Some(raised)) = (self.before, self.raised) else {
            return;
        };
        let now = clocks();
        let [elapsed, used] = [0, 1].map(|clock| now[clock] - self.reviewed[clock]);
        if elapsed < WINDOW_NS {
            return;
        }
        self.reviewed = now;
        let demote = used
            > if self.demoted {
                elapsed / 8
            } else {
                elapsed / 4 * 3
            };
        if demote != std::mem::replace(&mut self.demoted, demote) {
            let _ = if demote {
                before.with_short_slice()
            } else {
                raised
            }
            .apply();
        }
    }
}

fn clocks() -> [u64; 2] {
    let times = [ClockId::Monotonic, ClockId::ThreadCPUTime].map(clock_gettime);
    times.map(|time| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

impl Drop for Priority {
    fn drop(&mut self) {
        let _ = self.before.map(Scheduling::apply);
    }
}
