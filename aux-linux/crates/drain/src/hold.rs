//! Lossless mode: when the command is stopped, and when it may go on. It is told the time and
//! the pressure, and its caller sends the signals.

use std::time::{Duration, Instant};

/// How long to wait for a stop that should come, before acting as if it had.
pub const WATCHDOG: Duration = Duration::from_millis(5);

/// Holding is futile if so many wakeups in a row bring less than this part of trace to their padding.
const WAKEUPS_PER_REVIEW: u32 = 32;
const LEAST_SHARE: u64 = 8;

/// What to send the command's process group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Stop,
    Continue,
}

pub struct Hold {
    /// Whether each wakeup stops the command. Otherwise we do, which can be too late.
    pub by_kernel: bool,
    /// Whether it ever did.
    was_armed: bool,
    /// When the command was stopped, or was due to be.
    since: Option<Instant>,
    stop_seen: bool,
    /// The wakeups since the last review, and the bytes that had then been announced and drained.
    reviewed: (u32, u64, u64),
    pub total: Duration,
}

impl Hold {
    pub fn new(by_kernel: bool) -> Self {
        Self {
            by_kernel,
            was_armed: by_kernel,
            since: None,
            stop_seen: false,
            reviewed: (0, 0, 0),
            total: Duration::ZERO,
        }
    }

    /// A ring woke us. True if the command should now be stopped.
    pub fn woken(&mut self, now: Instant) -> bool {
        if self.by_kernel {
            self.since.get_or_insert(now);
        }
        self.since.is_some()
    }

    /// Call it at each wakeup. TRBE's workarounds pad a page or two at each start, which in a small
    /// ring wakes us, and so stops the command, before that has done anything. Then this is true,
    /// and the kernel must be told to stop it no more.
    pub fn gives_up(&mut self, announced: u64, drained: u64) -> bool {
        self.reviewed.0 += 1;
        if !self.by_kernel || self.reviewed.0 < WAKEUPS_PER_REVIEW {
            return false;
        }
        let (_, announced_then, drained_then) =
            std::mem::replace(&mut self.reviewed, (0, announced, drained));
        self.by_kernel = announced - announced_then >= (drained - drained_then) / LEAST_SHARE;
        !self.by_kernel
    }

    /// The command was seen to stop.
    pub fn stopped(&mut self, now: Instant) {
        self.since.get_or_insert(now);
        self.stop_seen = true;
    }

    /// Job control has kept the whole job stopped until `now`, which is not our doing.
    pub fn job_continued(&mut self, now: Instant) {
        (self.since, self.stop_seen) = (Some(now), true);
    }

    pub fn has_stopped(&self) -> bool {
        self.stop_seen
    }

    /// When the watchdog should act. Under pressure it has nothing to do.
    pub fn poll_at(&self, is_pressed: bool) -> Option<Instant> {
        let since = self.since.filter(|_| self.by_kernel && !is_pressed);
        since.map(|since| since + WATCHDOG)
    }

    /// Call it once the rings have been serviced. The kernel wakes us before it sends the stop, so
    /// we wait to see that, or for the watchdog; a later stop is seen in its turn.
    pub fn poll(&mut self, now: Instant, is_pressed: bool) -> Option<Order> {
        let is_overdue = self.poll_at(is_pressed).is_some_and(|due| now >= due);
        match (self.by_kernel, is_pressed) {
            (true, false) if self.stop_seen || is_overdue => Some(self.resume(now)),
            (false, true) => self.stop(now),
            (false, false) if self.since.is_some() => Some(self.resume(now)),
            _ => None,
        }
    }

    /// Call it now and then, for a stop that came after the watchdog, and that we could not see.
    pub fn tick(&mut self, now: Instant, is_pressed: bool) -> Option<Order> {
        (self.was_armed && !is_pressed).then(|| self.resume(now))
    }

    /// Stops the command ourselves.
    pub fn stop(&mut self, now: Instant) -> Option<Order> {
        let is_due = self.since.is_none() || self.by_kernel;
        self.since.get_or_insert(now);
        is_due.then_some(Order::Stop)
    }

    pub fn resume(&mut self, now: Instant) -> Order {
        self.total += (self.since.take()).map_or(Duration::ZERO, |since| now - since);
        self.stop_seen = false;
        Order::Continue
    }
}
