//! A guest program that uses the library as a host would. `embedder record` prints its own state
//! before and after a recording. `embedder poll` records from a loop of its own.
//! `embedder fork` uses a tracer in a forked child.
#![allow(unsafe_code, reason = "it forks, and maps memory where the rings were")]

use std::fs;
use std::process::Command;
use std::time::Instant;

use aux_linux::plan::RingSizes;
use aux_linux::{Recorder, Tracer};
use rustix::event::{PollFd, PollFlags, poll};

fn state() -> String {
    // The kernel counts a thread for a moment after it has been joined.
    std::thread::sleep(std::time::Duration::from_millis(10));
    let files = ["status", "limits", "sched"]
        .map(|name| fs::read_to_string(format!("/proc/self/{name}")).unwrap());
    let kept = [
        "SigBlk", "SigIgn", "SigCgt", "Threads", "Max", "policy", "prio", "se.slice",
    ];
    let lines = files.iter().flat_map(|text| text.lines());
    let lines: Vec<_> = lines
        .filter(|line| kept.iter().any(|name| line.starts_with(name)))
        .collect();
    let children = fs::read_to_string("/proc/thread-self/children").unwrap();
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
    format!("{lines:?} {children:?} {descriptors}")
}

fn record() {
    // The C library takes a signal for itself when the first thread starts.
    std::thread::scope(|scope| drop(scope.spawn(|| {}).join()));
    println!("{}", state());
    // With SIGCHLD ignored, the kernel would leave nothing of this one.
    drop(Command::new("usleep").arg("5000").spawn());
    let summary = Recorder::new()
        .run(["sh", "-c", "spin 20; exit 7"])
        .unwrap();
    assert_eq!(summary.status().unwrap().code(), Some(7));
    println!("{}", state());
}

/// Prints how often the recording's descriptor woke it, and how much trace came and was lost.
fn poll_loop() {
    let sizes = RingSizes::default().aux_bytes(64 << 10);
    let recorder = Recorder::new().sizes(sizes).lossless(true);
    let (mut recording, mut wakeups) = (recorder.start(["spin", "40"]).unwrap(), 0);
    while recording.poll(Instant::now()) {
        let timeout = recording
            .poll_at()
            .saturating_duration_since(Instant::now());
        let fds = &mut [PollFd::new(&recording, PollFlags::IN)];
        wakeups += poll(fds, timeout.try_into().ok().as_ref()).unwrap();
    }
    let summary = recording.finish().unwrap();
    println!("{wakeups} {} {}", summary.trace_bytes(), summary.losses());
}

/// The start and the length of each of perf's mappings.
fn rings() -> Vec<(usize, usize)> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let range = |line: &str| {
        let mut ends = line
            .split(['-', ' '])
            .map(|end| usize::from_str_radix(end, 16).unwrap());
        let start = ends.next().unwrap();
        (start, ends.next().unwrap() - start)
    };
    maps.lines()
        .filter(|line| line.contains("perf_event"))
        .map(range)
        .collect()
}

fn fork() {
    let mut tracer = Tracer::open_default(RingSizes::default()).unwrap();
    tracer.enable().unwrap();
    tracer.disable().unwrap();
    let (rings, trace) = (rings(), tracer.take().unwrap());
    // SAFETY: there is no other thread.
    if unsafe { libc::fork() } == 0 {
        let own = rings.iter().map(|&(start, len)| {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
            // SAFETY: it replaces nothing, and the slice is of the new mapping.
            unsafe {
                let memory = libc::mmap(
                    start as _,
                    len,
                    libc::PROT_READ | libc::PROT_WRITE,
                    flags,
                    -1,
                    0,
                );
                assert_eq!(memory as usize, start);
                std::slice::from_raw_parts_mut(memory.cast::<u8>(), len)
            }
        });
        let mut own: Vec<_> = own.collect();
        own.iter_mut().for_each(|memory| memory.fill(7));
        assert!(trace.slices().concat().is_empty() && !trace.is_whole());
        drop(trace);
        assert!(tracer.take().is_err() && tracer.enable().is_err() && tracer.disable().is_err());
        drop(tracer);
        assert!(
            own.len() >= 2
                && own
                    .iter()
                    .all(|memory| memory.iter().all(|&byte| byte == 7))
        );
        return;
    }
    let (_, status) = rustix::process::wait(rustix::process::WaitOptions::empty())
        .unwrap()
        .unwrap();
    assert_eq!(status.exit_status(), Some(0), "{status:?}");
    assert!(trace.is_whole() && !trace.is_empty());
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("record") => record(),
        Some("poll") => poll_loop(),
        Some("fork") => fork(),
        _ => panic!("usage: embedder record|poll|fork"),
    }
}
