//! How often each cause may have a snapshot. A frequent one never costs a rare one its turn.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// By its place among the wishes.
    Function(usize),
    Signal(Option<i32>),
}

pub(crate) struct Paces {
    interval: Duration,
    /// When each may have its next. `None` while its last is being taken.
    turns: BTreeMap<Cause, Option<Instant>>,
    pub skipped: u64,
}

impl Paces {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval: interval.min(Duration::from_secs(u32::MAX.into())),
            turns: BTreeMap::new(),
            skipped: 0,
        }
    }

    pub fn is_ready(&self, cause: Cause) -> bool {
        (self.turns.get(&cause)).is_none_or(|turn| turn.is_some_and(|turn| turn <= Instant::now()))
    }

    /// Whether it may have one now. If not, it is counted.
    pub fn admits(&mut self, cause: Cause) -> bool {
        let is_ready = self.is_ready(cause);
        match is_ready {
            true => self.begin(cause),
            false => self.skipped += 1,
        }
        is_ready
    }

    pub fn begin(&mut self, cause: Cause) {
        self.turns.insert(cause, None);
    }

    pub fn has_rests(&self) -> bool {
        !self.interval.is_zero()
    }

    /// The snapshots have been taken. The interval counts from here, so that slow storage cannot
    /// make one follow another for ever.
    pub fn rest(&mut self) {
        for turn in self.turns.values_mut() {
            turn.get_or_insert_with(|| Instant::now() + self.interval);
        }
    }

    pub fn turn(&self, cause: Cause) -> Option<Instant> {
        *self.turns.get(&cause)?
    }
}
