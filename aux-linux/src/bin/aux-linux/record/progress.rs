//! The live line. A thread of its own shows it, as a terminal can block.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use aux_base::Bytes;
use aux_linux::Progress;

const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Shared {
    latest: Mutex<Progress>,
    finished: AtomicBool,
}

/// Dropping it waits until the line is cleared away.
pub(super) struct LiveLine {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl LiveLine {
    pub fn start() -> Option<Self> {
        let shared = Arc::<Shared>::default();
        let (builder, its) = (
            thread::Builder::new().name("aux-progress".into()),
            shared.clone(),
        );
        let thread = Some(builder.spawn(move || show(&its)).ok()?);
        Some(Self { shared, thread })
    }

    /// It never waits: the next update is as good.
    pub fn update(&self, progress: Progress) {
        if let Ok(mut latest) = self.shared.latest.try_lock() {
            *latest = progress;
        }
    }

    /// Has the line cleared away, without waiting for that.
    pub fn clear(&self) {
        self.shared.finished.store(true, Relaxed);
        (self.thread.iter()).for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for LiveLine {
    fn drop(&mut self) {
        self.clear();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn show(shared: &Shared) {
    let draw = |line: &str| _ = std::io::stderr().write_all(format!("\x1b[K{line}").as_bytes());
    let (mut bytes_before, mut then) = (0, Instant::now());
    loop {
        thread::park_timeout(INTERVAL);
        if shared.finished.load(Relaxed) {
            return draw("");
        }
        let Progress {
            trace_bytes,
            staging_percent,
            losses,
            ..
        } = shared
            .latest
            .lock()
            .map(|latest| *latest)
            .unwrap_or_default();
        let milliseconds = then.elapsed().as_millis().max(1) as u64;
        let (trace, rate) = (
            Bytes(trace_bytes),
            Bytes((trace_bytes - bytes_before) * 1000 / milliseconds),
        );
        draw(&format!(
            "[ {trace}, {rate}/s, staging {staging_percent}%, {losses} losses ]\r"
        ));
        (bytes_before, then) = (trace_bytes, Instant::now());
    }
}
