//! When to empty an ETR or ETF, which circles in its own buffer and has no interrupt.

use std::time::{Duration, Instant};

/// What a fast core makes, in bytes a second. The looks allow for it before any rate is seen.
const FAST_RATE: f64 = 1e9;
/// In seconds: the shortest wait between looks, without and with a rate that calls for less.
const IDLE_WAIT: f64 = 1e-3;
const BUSY_WAIT: f64 = 2e-4;
const LONGEST_WAIT: f64 = 0.1;

/// What one sink's registers say.
pub enum SinkLevel {
    Idle,
    /// So many bytes, in a buffer of this size.
    Holds(u64, u64),
    /// Its pointers are of scattered pages, or cannot be read.
    Unknown,
}

pub struct FlushSchedule {
    /// The user's choice, which overrides the rest.
    interval: Option<Duration>,
    room: u64,
    /// The size of the smallest sink that has been seen in use.
    pub sink_bytes: Option<u64>,
    /// That of the smallest there is. On a single CPU, none is in use while we look.
    smallest: u64,
    /// The highest lately, in bytes a second.
    rate: f64,
    /// When we last looked, what had then been drained, and what the sink held.
    last: (Instant, u64, u64),
    /// When trace last left the sink.
    emptied: Instant,
    /// When to look next; `None` with an interval of 0.
    pub due: Option<Instant>,
}

impl FlushSchedule {
    /// `room` is what the AUX ring has free when its reader is not woken.
    pub fn new(interval: Option<Duration>, room: u64, smallest: Option<u64>, now: Instant) -> Self {
        Self {
            interval,
            smallest: smallest.unwrap_or(room),
            room,
            sink_bytes: None,
            rate: 0.0,
            last: (now, 0, 0),
            emptied: now,
            due: (interval != Some(Duration::ZERO)).then(|| now + interval.unwrap_or_default()),
        }
    }

    /// Takes the sinks' levels, when `drained` bytes have left them in all. True if one is half full.
    pub fn is_needed(
        &mut self,
        levels: impl ExactSizeIterator<Item = SinkLevel>,
        drained: u64,
        now: Instant,
    ) -> bool {
        let (mut held, mut unknown) = (0, levels.len() == 0);
        for level in levels {
            match level {
                SinkLevel::Idle => {}
                SinkLevel::Holds(bytes, size) => {
                    held = held.max(bytes);
                    self.sink_bytes = Some(self.sink_bytes.map_or(size, |least| least.min(size)));
                }
                SinkLevel::Unknown => unknown = true,
            }
        }
        let (then, drained_then, held_then) =
            std::mem::replace(&mut self.last, (now, drained, held));
        let arrived = drained != drained_then;
        if arrived || !unknown {
            let since = if unknown { self.emptied } else { then };
            let made = (drained + held).saturating_sub(drained_then + held_then);
            let seconds = (now - since).as_secs_f64().max(BUSY_WAIT);
            self.rate = (made as f64 / seconds).max(self.rate * 0.99);
            self.emptied = now;
        }
        if unknown {
            let rate = if drained == 0 { FAST_RATE } else { self.rate };
            held = held.max((rate * (now - self.emptied).as_secs_f64()) as u64);
        }
        self.interval.is_some() || held >= self.capacity() / 2
    }

    /// The most that can leave the sink whole.
    fn capacity(&self) -> u64 {
        self.sink_bytes
            .map_or(self.room, |size| size.min(self.room))
    }

    /// Sets the time of the next look.
    pub fn rest(&mut self, now: Instant) {
        let quarter = self.sink_bytes.unwrap_or(self.smallest).min(self.room) as f64 / 4.0;
        let cautious = (3.0 * quarter / FAST_RATE).clamp(IDLE_WAIT, LONGEST_WAIT);
        let wait = cautious.min((quarter / self.rate).max(BUSY_WAIT));
        self.due = Some(now + self.interval.unwrap_or(Duration::from_secs_f64(wait)));
    }
}
