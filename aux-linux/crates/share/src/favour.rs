//! How far the recorder goes for its share of the CPU.

use rustix::process::{getpriority_process, setpriority_process};

use crate::has_own_groups;

/// Fifteen steps of niceness weigh as much as 28 threads.
const NICE_STEPS: i32 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Favour {
    #[default]
    None,
    /// It outranks a program's threads, where it has the privilege.
    Rank,
    /// Failing that, it works in scheduling groups of its own.
    RankOrGroup,
}

impl Favour {
    /// Adds groups where they work. Each takes a process, which only a program that is ours may be given.
    pub fn with_groups_if(self, owns_process: bool) -> Self {
        match self == Self::Rank && owns_process && has_own_groups() {
            true => Self::RankOrGroup,
            false => self,
        }
    }

    /// Lowers the calling thread's nice value as far as it may. True if it needs a group instead.
    pub fn outweigh(self) -> bool {
        let nice = getpriority_process(None).unwrap_or(0);
        let lower = |nice| setpriority_process(None, nice).is_ok();
        self != Self::None && !(nice - NICE_STEPS..nice).any(lower) && self == Self::RankOrGroup
    }
}
