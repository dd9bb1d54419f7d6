//! A worker keeps its newest trace, and a panic hook saves that to `panic.trace`.

use std::error::Error;
use std::fs::OpenOptions;
use std::hint::black_box;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use aux_linux::Tracer;
use aux_linux::plan::RingSizes;

static TRACERS: Mutex<Vec<(ThreadId, Tracer)>> = Mutex::new(Vec::new());

fn trace_this_thread() -> aux_linux::Result<()> {
    let sizes = RingSizes::default().aux_bytes(128 << 10);
    let mut tracer = Tracer::builder().sizes(sizes).overwrite(true).open()?;
    tracer.enable()?;
    (TRACERS.lock().unwrap()).push((thread::current().id(), tracer));
    Ok(())
}

fn save_this_threads_trace() -> Result<(), Box<dyn Error>> {
    let (mut tracers, me) = (TRACERS.lock()?, thread::current().id());
    let Some((_, tracer)) = tracers.iter_mut().find(|(thread, _)| *thread == me) else {
        return Ok(());
    };
    let last = tracer.snapshot(16 << 10)?;
    // Trace can give away what a program worked on.
    let mut private = OpenOptions::new();
    let mut file = (private.write(true).create_new(true).mode(0o600)).open("panic.trace")?;
    file.write_all(&last.slices().concat())?;
    println!(
        "saved the last {} bytes, whole: {}",
        last.bytes().len(),
        last.is_whole()
    );
    Ok(())
}

fn work() {
    let sum: u64 = (0..2_000_000).map(black_box).sum();
    assert!(sum == 0, "the sum is {sum}");
}

fn main() -> Result<(), Box<dyn Error>> {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // First, or the trace would be of the report.
        if let Err(error) = save_this_threads_trace() {
            eprintln!("cannot save the trace: {error}");
        }
        report(panic);
    }));
    let worker = thread::spawn(|| trace_this_thread().map(|()| work()));
    Ok(worker.join().map_err(|_| "the worker panicked")??)
}
