//! How far the recorder goes for its share of the CPU.

use rustix::process::{getpriority_process, setpriority_process};

use crate::autogroup::has_autogroup;
use crate::class::Scheduling;
#[cfg(feature = "systemd")]
use crate::scope;

/// Fifteen steps of niceness weigh as much as 28 threads.
const NICE_STEPS: i32 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Favour {
    #[default]
    None,
    /// It outranks a program's threads, where it has the privilege.
    Rank,
    /// It also works in sessions of its own, for autogroup.
    RankInSessions,
    /// The whole process has also moved to a cgroup of its own.
    RankInScope,
}

impl Favour {
    /// Adds groups if rank is not enough. They take new processes or move this one, so the program
    /// must be ours. The recording lasts no longer than `anchors`, which stay where they are.
    pub fn with_groups(self, anchors: &[i32]) -> Self {
        match self == Self::Rank && !may_outweigh() {
            true => Self::best(Some(anchors)),
            false => self,
        }
    }

    /// What [`Self::with_groups`] would give a command's recorder that has no privilege.
    pub fn on_offer() -> Self {
        Self::best(None)
    }

    /// Without `anchors` it only looks.
    #[cfg_attr(not(feature = "systemd"), expect(unused_variables))]
    fn best(anchors: Option<&[i32]>) -> Self {
        match () {
            () if is_told_to_yield() => Self::Rank,
            () if has_autogroup() => Self::RankInSessions,
            #[cfg(feature = "systemd")]
            () if anchors.map_or_else(scope::is_offered, scope::enter) => Self::RankInScope,
            () => Self::Rank,
        }
    }

    /// Lowers the calling thread's nice value as far as it may. False if that is not at all.
    pub fn outweigh(self) -> bool {
        let nice = getpriority_process(None).unwrap_or(0);
        let lower = |nice| setpriority_process(None, nice).is_ok();
        self != Self::None && (nice - NICE_STEPS..nice).any(lower)
    }
}

/// A group would undo the `nice` or the `chrt` that we were started with.
fn is_told_to_yield() -> bool {
    !Scheduling::current().is_ok_and(|now| now.is_ordinary() && now.nice() <= 0)
}

fn may_outweigh() -> bool {
    getpriority_process(None).is_ok_and(|nice| {
        setpriority_process(None, nice - NICE_STEPS).is_ok()
            && setpriority_process(None, nice).is_ok()
    })
}
