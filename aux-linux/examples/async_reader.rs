//! A profiler's reader under tokio: it counts the trace of a running process, on each CPU, until that exits.
//!
//! Usage: `async_reader PID`
#![allow(unsafe_code, reason = "tokio wants it, to register a descriptor")]

use std::collections::BTreeMap;
use std::error::Error;
use std::os::fd::AsFd;
use std::time::Instant;

use aux_linux::aux_core::{GapKind, Position};
use aux_linux::{Origin, Recorder, Sink, Target};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::time::timeout_at;

#[derive(Default)]
struct Tally {
    bytes: BTreeMap<Origin, usize>,
    losses: usize,
}

impl Sink for Tally {
    fn trace(&mut self, ring: Origin, _: Position, bytes: &[u8]) {
        *self.bytes.entry(ring).or_default() += bytes.len();
    }

    fn gap(&mut self, _: Origin, kind: GapKind, _: Position) {
        self.losses += usize::from(kind.is_loss());
    }
}

async fn follow(pid: i32) -> Result<Tally, Box<dyn Error + Send + Sync>> {
    let recorder = Recorder::new().target(Target::Processes(vec![pid]));
    let mut capture = recorder.capture(Tally::default())?;
    let descriptor = capture.as_fd().try_clone_to_owned()?;
    // SAFETY: an owned descriptor stays open, and stays the same.
    let wakeups = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
    while capture.poll(Instant::now())? {
        if let Ok(woken) = timeout_at(capture.poll_at().into(), wakeups.readable()).await {
            woken?.clear_ready();
        }
    }
    capture
        .notices()
        .iter()
        .for_each(|notice| eprintln!("{notice}"));
    Ok(std::mem::take(capture.sink()))
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let pid = std::env::args().nth(1).ok_or("usage: async_reader PID")?;
    let runtime = (tokio::runtime::Builder::new_current_thread().enable_all()).build()?;
    let tally = runtime.block_on(runtime.spawn(follow(pid.parse()?)))??;
    (tally.bytes.iter()).for_each(|(ring, bytes)| println!("{ring:?}: {bytes} bytes"));
    println!("{} losses", tally.losses);
    Ok(())
}
