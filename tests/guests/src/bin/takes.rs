//! Drives a `Tracer` in a lab guest. Each argument is a step.
//!
//! | Step | Does |
//! |---|---|
//! | `event=EVENT`, `circle` | Chooses the event, or overwrite mode |
//! | `self`, `orphan`, `own` | Traces this thread, one that has exited, or this through a `Reader` |
//! | `child`, `family` | Traces a child, which does the work from then on; or that and its threads |
//! | `exec=COMMAND` | Traces a command from its exec, and waits for it |
//! | `on`, `off`, `work`, `flood` | A flood overfills the ring |
//! | `aside=STEP` | Has a second thread of the child's do `work` or `flood` |
//! | `take`, `last=BYTES` | Prints a line of JSON, and saves the slices as `take-N` |
//! | `cycles` | Prints how often 30 cycles allocate |
//! | `facts`, `dump` | Prints what a decoder needs; saves the `page` and the `ring` |
#![allow(unsafe_code, reason = "it opens an event, and copies its mappings")]

use std::fs;
use std::hint::black_box;
use std::io::{BufRead, Read, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use aux_linux::aux_core::Driver;
use aux_linux::plan::RingSizes;
use aux_linux::{ErrorKind, Reader, Trace, Tracer, TracerBuilder};

const RING: usize = 64 << 10;

fn sizes() -> RingSizes {
    RingSizes::default().aux_bytes(RING as u64)
}

fn burn(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        (0..1000).for_each(|turn| _ = black_box(turn));
    }
}

/// It leaves the CPU in between, which is when the kernel switches an event off without a word.
fn work(step: &str) {
    let time = Duration::from_micros(if step == "flood" { 10_000 } else { 200 });
    burn(time);
    std::thread::sleep(Duration::from_micros(100));
    burn(time);
}

/// One is a flood, so that it recovers too.
fn cycle(tracer: &mut Tracer, turn: u32) {
    tracer.enable().unwrap();
    work(if turn == 20 { "flood" } else { "work" });
    tracer.disable().unwrap();
    let trace = tracer.take().unwrap();
    assert_eq!(trace.is_whole(), turn != 20);
    black_box(trace.slices());
}

fn serve() {
    let mut helper = None;
    println!();
    for step in std::io::stdin().lock().lines().map(Result::unwrap) {
        if let Some(step) = step.strip_prefix("aside=") {
            let helper = helper.get_or_insert_with(|| {
                let (sender, steps) = sync_channel::<String>(0);
                std::thread::spawn(move || {
                    for step in steps {
                        work(&step);
                        println!();
                    }
                });
                sender
            });
            helper.send(step.into()).unwrap();
        } else {
            work(&step);
            println!();
        }
    }
}

fn await_line(child: &mut Child) {
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

fn ready(program: &str, arguments: &[&str]) -> Child {
    let mut command = Command::new(program);
    let command = command.args(arguments).stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    await_line(&mut child);
    child
}

/// It has the attr of a tracer, whose own descriptor it is refused.
fn own_reader(builder: &TracerBuilder) -> Reader {
    let refusal = |fd| {
        Reader::map(fd, Driver::IntelPt, sizes())
            .unwrap_err()
            .kind()
    };
    let tracer = builder.open().unwrap();
    let (attr, file) = (*tracer.attr(), fs::File::open("/bin/sh").unwrap());
    for fd in [tracer.as_fd(), file.as_fd()] {
        assert_eq!(refusal(fd.try_clone_to_owned().unwrap()), ErrorKind::Usage);
    }
    drop(tracer);
    // SAFETY: the kernel reads the attr, and the new descriptor is ours alone.
    let event = unsafe {
        let fd = libc::syscall(libc::SYS_perf_event_open, &raw const attr, 0, -1, -1, 0);
        assert!(fd >= 0);
        OwnedFd::from_raw_fd(fd as i32)
    };
    Reader::map(event, Driver::IntelPt, sizes()).unwrap()
}

fn dump() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| line.contains("perf_event")) {
        let start = usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
        let is_page = line.contains(" 00000000 ");
        let (name, len) = if is_page {
            ("page", 4096)
        } else {
            ("ring", RING)
        };
        // SAFETY: the tracer has it mapped, and is off.
        let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, len) }.to_vec();
        fs::write(name, bytes).unwrap();
    }
}

fn save(trace: Trace, number: usize) {
    let gaps = Vec::from_iter(trace.gaps().iter().map(|gap| gap.kind.name()));
    let mapped = Vec::from_iter(trace.mappings().map(|mapping| mapping.path));
    let (whole, position, len) = (trace.is_whole(), trace.position().0, trace.bytes().len());
    let bytes = trace.slices().concat();
    drop(trace);
    fs::write(format!("take-{number}"), bytes).unwrap();
    println!(
        r#"{{"whole":{whole},"position":{position},"len":{len},"gaps":{gaps:?},"mapped":{mapped:?}}}"#
    );
}

fn main() {
    let mut builder = Tracer::builder().sizes(sizes());
    let (mut tracer, mut reader) = (None::<Tracer>, None::<Reader>);
    let (mut child, mut takes) = (None::<Child>, 0..);
    for step in std::env::args().skip(1) {
        let (name, value) = step.split_once('=').unwrap_or((&step, ""));
        match (name, &mut tracer, &mut reader) {
            ("serve", ..) => serve(),
            ("event", ..) => builder = builder.event(value),
            ("circle", ..) => builder = builder.overwrite(true),
            ("self", ..) => tracer = Some(builder.open().unwrap()),
            ("own", ..) => reader = Some(own_reader(&builder)),
            ("orphan", ..) => {
                let opened = std::thread::scope(|scope| scope.spawn(|| builder.open()).join());
                tracer = Some(opened.unwrap().unwrap());
                // A thread can be joined a moment before the kernel ends its events.
                std::thread::sleep(Duration::from_millis(10));
            }
            ("child" | "family", ..) => {
                builder = builder.pid(child.insert(ready("takes", &["serve"])).id());
                if name == "family" {
                    builder = builder.cpu(0).inherit(true);
                }
                tracer = Some(builder.open().unwrap());
            }
            ("exec", ..) => {
                let mut shell = ready("sh", &["-c", &format!("echo; read go; exec {value}")]);
                builder = builder.pid(shell.id()).enable_on_exec(true);
                tracer = Some(builder.open().unwrap());
                if let Ok(early) = tracer.as_mut().unwrap().snapshot(4096) {
                    save(early, takes.next().unwrap());
                }
                assert!(shell.wait().unwrap().success());
            }
            ("work" | "flood" | "aside", ..) => match &mut child {
                Some(child) => {
                    let line = format!("{step}\n");
                    child
                        .stdin
                        .as_ref()
                        .unwrap()
                        .write_all(line.as_bytes())
                        .unwrap();
                    await_line(child);
                    // Until it sleeps again.
                    std::thread::sleep(Duration::from_millis(1));
                }
                None => work(name),
            },
            ("on", Some(tracer), _) => tracer.enable().unwrap(),
            ("on", _, Some(reader)) => reader.enable().unwrap(),
            ("off", Some(tracer), _) => tracer.disable().unwrap(),
            ("off", _, Some(reader)) => reader.disable().unwrap(),
            ("take", Some(tracer), _) => save(tracer.take().unwrap(), takes.next().unwrap()),
            ("take", _, Some(reader)) => save(reader.take().unwrap(), takes.next().unwrap()),
            ("last", Some(tracer), _) => {
                let snapshot = tracer.snapshot(value.parse().unwrap());
                save(snapshot.unwrap(), takes.next().unwrap());
            }
            ("facts", Some(tracer), _) => {
                let maps = fs::read_to_string("/proc/self/maps").unwrap();
                let (decoding, time) = (tracer.decoding(), tracer.time_conv());
                eprintln!("{decoding:?} {time:?} {:?} {tracer:?}", tracer.mappings());
                eprintln!("{} perf mappings", maps.matches("perf_event").count());
            }
            ("cycles", Some(tracer), _) => {
                let made =
                    allocation_counter::measure(|| (0..30).for_each(|turn| cycle(tracer, turn)));
                eprintln!("{} allocations", made.count_total);
            }
            ("dump", ..) => dump(),
            _ => panic!("there is no step {step} here"),
        }
    }
}
