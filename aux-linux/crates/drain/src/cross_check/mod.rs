//! Puts the records of all rings in order of time, to find the losses that none reports.

mod clue;
mod sink_race;

use std::collections::BTreeMap;

use aux_base::mention::ALL_CPUS;
use aux_core::GapKind;
use aux_core::monitor::Finding;

pub use self::clue::{Clue, WantedClues, What};
use self::sink_race::{LONGEST_STEP_NANOS, SinkWatch};
use crate::pair::Pair;

const MOST_NOTES: usize = 8;

#[derive(Default)]
pub(crate) struct CrossCheck {
    /// Each with its pair.
    queue: Vec<(usize, Clue)>,
    /// Every ring's records up to this time have come.
    horizon: u64,
    /// By thread, the programs that have begun and have mapped nothing yet.
    starting: Vec<(u32, [u8; 16])>,
    sinks: BTreeMap<u32, SinkWatch>,
    pub notes: Vec<String>,
}

impl CrossCheck {
    /// Call it after each full sweep, in which `latest` was the latest time.
    pub fn proceed(&mut self, pairs: &mut [Pair], latest: u64, tracing: bool) {
        let horizon = std::mem::replace(&mut self.horizon, latest);
        self.weigh(pairs, horizon, tracing);
    }

    /// Weighs every clue, since tracing is off now. It was on until now if `tracing`.
    pub fn conclude(&mut self, pairs: &mut [Pair], tracing: bool) {
        self.weigh(pairs, u64::MAX, tracing);
        for watch in self.sinks.values_mut() {
            if let Some(index) = watch.settle().filter(|_| tracing) {
                pairs[index].reader.gap(GapKind::SinkRace, 0);
            }
        }
    }

    fn weigh(&mut self, pairs: &mut [Pair], horizon: u64, tracing: bool) {
        for (index, pair) in pairs.iter_mut().enumerate() {
            for mut clue in pair.reader.clues.drain(..) {
                if pair.reader.wanted.sink_users && clue.what == What::Exit {
                    clue.time = earliest_leaving(&self.queue, index, clue.time);
                }
                self.queue.push((index, clue));
            }
        }
        self.queue.sort_by_key(|(_, clue)| clue.time);
        let ripe = self.queue.partition_point(|(_, clue)| clue.time <= horizon);
        let mut queue = std::mem::take(&mut self.queue);
        for (index, clue) in queue.drain(..ripe) {
            let reader = &mut pairs[index].reader;
            let mut found = None;
            if self.was_detached(clue) {
                found = Some((GapKind::Detached, clue.tid.into()));
            }
            if reader.wanted.sink_users
                && self
                    .sinks
                    .entry(reader.shared_sink)
                    .or_default()
                    .sees_race(index, clue)
                && tracing
            {
                found = found.or(Some((GapKind::SinkRace, 0)));
            }
            let Some((kind, amount)) = found else {
                continue;
            };
            reader.watch(|monitor, report| {
                monitor.gap(kind, clue.position, amount, report);
                if let What::Trace(len) = clue.what {
                    report(Finding::Reaches(clue.position.advance(len.wrapping_neg())));
                }
            });
        }
        self.queue = queue;
    }

    /// The kernel drops a task's events when it runs a program that its user may not inspect.
    /// That looks like an exit, and comes before the program is mapped.
    fn was_detached(&mut self, clue: Clue) -> bool {
        if !matches!(clue.what, What::Exec(_) | What::Mapped | What::Exit) {
            return false;
        }
        let at = self.starting.iter().position(|(tid, _)| *tid == clue.tid);
        match (clue.what, at.map(|at| self.starting.swap_remove(at))) {
            (What::Exec(name), _) => self.starting.push((clue.tid, name)),
            (What::Exit, Some((_, name))) => {
                let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
                let (name, pid) = (String::from_utf8_lossy(name), clue.tid);
                if self.notes.len() < MOST_NOTES {
                    self.notes.push(format!(
                        "the kernel stopped tracing process {pid} when it ran {name:?}, which is \
                         setuid, setgid, has capabilities or is unreadable; trace it as root with {ALL_CPUS}"
                    ));
                }
                return true;
            }
            _ => {}
        }
        false
    }
}

/// When the task whose exit `ring` recorded at `time` may have begun to leave the sink. Unlike a
/// switch, an exit is recorded only afterwards, and after the copy.
fn earliest_leaving(queue: &[(usize, Clue)], ring: usize, time: u64) -> u64 {
    let its = queue.iter().rev().filter(|(other, _)| *other == ring);
    let mut earlier = its.map(|(_, clue)| clue).peekable();
    let copy = earlier.next_if(|clue| matches!(clue.what, What::Trace(_)));
    let left = copy.map_or(time, |copy| copy.time);
    let floor = earlier.next().map_or(0, |clue| clue.time);
    left.saturating_sub(LONGEST_STEP_NANOS).max(floor)
}
