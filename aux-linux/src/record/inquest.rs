//! Puts the records of all rings in order of time, to find the losses that none reports.

use std::collections::BTreeMap;

use aux_core::GapKind;
use aux_core::monitor::Finding;

use super::sink_race::Referee;
use super::slot::Slot;
use crate::pipeline::clue::{Clue, What};

/// An exiting task stops tracing up to this long before its EXIT record.
const EXIT_LAG_NANOS: u64 = 2_000_000;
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
            if slot.lane.wanted.sink_users {
                backdate_exits(&mut slot.lane.clues);
            }
            (self.queue).extend(slot.lane.clues.drain(..).map(|clue| (index, clue)));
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

/// Moves each exit of one ring back to the earliest time at which its task may have left the sink.
fn backdate_exits(clues: &mut [Clue]) {
    for at in 0..clues.len() {
        if clues[at].what != What::Exit {
            continue;
        }
        let mut place = at;
        if at > 0 && matches!(clues[at - 1].what, What::Trace(_)) {
            place -= 1;
            clues.swap(place, at);
        }
        let floor = place.checked_sub(1).map_or(0, |before| clues[before].time);
        let time = clues[place].time.saturating_sub(EXIT_LAG_NANOS);
        clues[place].time = time.min(clues[at].time).max(floor);
    }
}
