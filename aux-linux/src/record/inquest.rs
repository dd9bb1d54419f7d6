//! Puts the records of all rings in order of time, to find the losses that none reports.

use std::collections::BTreeMap;

use aux_core::GapKind;
use aux_core::monitor::Finding;

use super::sink_race::{LONGEST_STEP_NANOS, Referee};
use super::slot::Slot;
use crate::pipeline::clue::{Clue, What};

const MOST_NOTES: usize = 8;

#[derive(Default)]
pub(super) struct Inquest {
    /// Each with its slot.
    queue: Vec<(usize, Clue)>,
    /// Every ring's records up to this time have come.
    horizon: u64,
    /// By thread, the programs that have begun and have mapped nothing yet.
    starting: BTreeMap<u32, [u8; 16]>,
    sinks: BTreeMap<u32, Referee>,
    pub notes: Vec<String>,
}

impl Inquest {
    /// Call it after each full sweep, in which `latest` was the latest time.
    pub fn proceed(&mut self, slots: &mut [Slot], latest: u64, tracing: bool) {
        let horizon = std::mem::replace(&mut self.horizon, latest);
        self.weigh(slots, horizon, tracing);
    }

    /// Weighs every clue, since tracing is off now. It was on until now if `tracing`.
    pub fn conclude(&mut self, slots: &mut [Slot], tracing: bool) {
        self.weigh(slots, u64::MAX, tracing);
        for referee in self.sinks.values_mut() {
            if let Some(index) = referee.settle().filter(|_| tracing) {
                slots[index].lane.gap(GapKind::SinkRace, 0);
            }
        }
    }

    fn weigh(&mut self, slots: &mut [Slot], horizon: u64, tracing: bool) {
        for (index, slot) in slots.iter_mut().enumerate() {
            for mut clue in slot.lane.clues.drain(..) {
                if slot.lane.wanted.sink_users && clue.what == What::Exit {
                    clue.time = earliest_leaving(&self.queue, index, clue.time);
                }
                self.queue.push((index, clue));
            }
        }
        self.queue.sort_by_key(|(_, clue)| clue.time);
        let ripe = self.queue.partition_point(|(_, clue)| clue.time <= horizon);
        let mut queue = std::mem::take(&mut self.queue);
        for (index, clue) in queue.drain(..ripe) {
            let lane = &mut slots[index].lane;
            let mut found = None;
            if self.was_detached(clue) {
                found = Some((GapKind::Detached, clue.tid.into()));
            }
            if lane.wanted.sink_users
                && self
                    .sinks
                    .entry(lane.sink)
                    .or_default()
                    .sees_race(index, clue)
                && tracing
            {
                found = found.or(Some((GapKind::SinkRace, 0)));
            }
            let Some((kind, amount)) = found else {
                continue;
            };
            lane.watch(|monitor, report| {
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
        match clue.what {
            What::Exec(name) => drop(self.starting.insert(clue.tid, name)),
            What::Mapped => drop(self.starting.remove(&clue.tid)),
            What::Exit => {
                let Some(name) = self.starting.remove(&clue.tid) else {
                    return false;
                };
                let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
                let (name, pid) = (String::from_utf8_lossy(name), clue.tid);
                if self.notes.len() < MOST_NOTES {
                    self.notes.push(format!(
                        "the kernel stopped tracing process {pid} when it ran {name:?}, which is \
                         setuid, setgid, has capabilities or is unreadable; trace it as root with -a"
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
