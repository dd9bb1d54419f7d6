//! The figures of the live line. A thread of its own shows them, as a terminal can block.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::staging::Link;

const INTERVAL: Duration = Duration::from_millis(500);

/// How a recording is going.
pub(crate) struct Progress {
    pub trace_bytes: u64,
    pub bytes_per_second: u64,
    pub staging_percent: u64,
    pub losses: u64,
}

/// Shows the progress, or with `None` clears it away.
pub(crate) type Show = fn(Option<Progress>);

#[derive(Default)]
pub(super) struct Counters {
    pub trace_kib: AtomicUsize,
    pub losses: AtomicUsize,
    pub finished: AtomicBool,
}

/// Calls `show` now and then, until `finished` is set and this thread is unparked.
pub(super) fn run(show: Show, counters: &Counters, link: &Link, staging_bytes: usize) {
    let (mut bytes_before, mut then) = (0, Instant::now());
    loop {
        std::thread::park_timeout(INTERVAL);
        if counters.finished.load(Relaxed) {
            return show(None);
        }
        let trace_bytes = (counters.trace_kib.load(Relaxed) as u64) << 10;
        let milliseconds = then.elapsed().as_millis().max(1) as u64;
        show(Some(Progress {
            trace_bytes,
            bytes_per_second: trace_bytes.saturating_sub(bytes_before) * 1000 / milliseconds,
            staging_percent: link.staged.load(Relaxed) as u64 * 100 / staging_bytes as u64,
            losses: counters.losses.load(Relaxed) as u64,
        }));
        (bytes_before, then) = (trace_bytes, Instant::now());
    }
}
