//! When each ring is next audited: often after trouble, and seldom in calm.
//!
//! An audit compares how long the tasks have run with how long their trace events have.

use std::time::{Duration, Instant};

use crate::CHECKPOINT_INTERVAL;

/// Less than a time slice, after which the kernel may switch off an event that it restarted.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// The interval grows to this fraction of the time since the last trouble.
const CALMING: u32 = 100;
/// Audits take at most this fraction of the drain's time.
const SHARE: u32 = 10;

#[derive(Clone, Copy)]
struct Turn {
    due: Instant,
    troubled: Option<Instant>,
}

pub(super) struct AuditSchedule {
    turns: Vec<Turn>,
    next: Instant,
    /// Of a round of audits. It rises slowly, since one that was preempted seems dear.
    cost: Duration,
}

impl AuditSchedule {
    pub fn new(rings: usize, now: Instant) -> Self {
        let (due, troubled) = (now + CHECKPOINT_INTERVAL, None);
        Self {
            turns: vec![Turn { due, troubled }; rings],
            next: due,
            cost: Duration::ZERO,
        }
    }

    pub fn next(&self) -> Instant {
        self.next
    }

    /// The ring's events have been enabled, after `trouble` or after a pause.
    pub fn audit_soon(&mut self, ring: usize, trouble: bool, now: Instant) {
        let turn = &mut self.turns[ring];
        turn.due = now + SHORTEST_INTERVAL;
        turn.troubled = trouble.then_some(now).or(turn.troubled);
        self.next = self.next.min(turn.due);
    }

    /// The ring that has waited longest, if it is due at `now`.
    pub fn due(&self, now: Instant) -> Option<usize> {
        let (ring, turn) = (self.turns.iter().enumerate()).min_by_key(|(_, turn)| turn.due)?;
        (turn.due <= now).then_some(ring)
    }

    pub fn audited(&mut self, ring: usize, now: Instant) {
        let turn = &mut self.turns[ring];
        let calm = turn.troubled.map(|at| now.saturating_duration_since(at));
        let interval = calm.map_or(CHECKPOINT_INTERVAL, |calm| calm / CALMING);
        turn.due = now + interval.clamp(SHORTEST_INTERVAL, CHECKPOINT_INTERVAL);
    }

    /// Ends the round of audits that began at `started`.
    pub fn rest(&mut self, started: Instant, now: Instant) {
        self.cost = (now - started).min(2 * self.cost + SHORTEST_INTERVAL / SHARE);
        let dues = self.turns.iter().map(|turn| turn.due);
        let first = dues.min().unwrap_or(started + CHECKPOINT_INTERVAL);
        self.next = first.max(started + SHARE * self.cost);
    }
}
