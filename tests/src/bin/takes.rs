//! Drives a `Tracer` in a lab guest. Each argument is a step: `on`, `off`, `work`, `flood`, which
//! overfills the ring, or `take`, which prints whether it is whole and saves it as `take-N`.
//! `orphan` goes on with a tracer whose thread has exited.

use std::hint::black_box;
use std::time::{Duration, Instant};

use aux_linux::Tracer;
use aux_linux::plan::RingSizes;

fn open() -> Tracer {
    Tracer::open_default(RingSizes::default().aux_bytes(32 << 10)).unwrap()
}

fn work(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        (0..10_000).for_each(|turn| _ = black_box(turn));
    }
}

fn main() {
    let (mut tracer, mut takes) = (open(), 0..);
    for step in std::env::args().skip(1) {
        match &step[..] {
            "on" => tracer.enable().unwrap(),
            "off" => tracer.disable().unwrap(),
            "work" => work(Duration::from_micros(200)),
            "flood" => work(Duration::from_millis(10)),
            "orphan" => {
                drop(tracer);
                tracer = std::thread::spawn(open).join().unwrap();
                // A thread can be joined a moment before the kernel ends its events.
                std::thread::sleep(Duration::from_millis(10));
            }
            "take" => {
                let (trace, number) = (tracer.take().unwrap(), takes.next().unwrap());
                let (bytes, whole) = (trace.slices().concat(), trace.is_whole());
                drop(trace);
                std::fs::write(format!("take-{number}"), bytes).unwrap();
                println!("{whole}");
            }
            other => panic!("there is no step {other}"),
        }
    }
}
