//! `sinker EVENT prompt|late|snapshot` captures a `spin` into a sink of its own. It prints the bytes,
//! the records of mappings, and the kinds of loss that the sink heard of.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use aux_linux::aux_core::record::{Records, kind};
use aux_linux::aux_core::{GapKind, Position};
use aux_linux::plan::RingSizes;
use aux_linux::{Origin, Recorder, Sink, Snapshots, Target};
use rustix::event::{PollFd, PollFlags, poll};

#[derive(Default)]
struct Tally {
    bytes: usize,
    mappings: usize,
    losses: Vec<&'static str>,
}

impl Sink for Tally {
    fn trace(&mut self, ring: Origin, _: Position, bytes: &[u8]) {
        assert_eq!(ring, Origin::Cpu(0));
        self.bytes += bytes.len();
    }

    fn gap(&mut self, ring: Origin, kind: GapKind, _: Position) {
        assert_eq!(ring, Origin::Cpu(0));
        self.losses.extend(kind.is_loss().then(|| kind.name()));
    }

    fn record(&mut self, record: &[u8]) {
        let record = Records::new([record, &[]]).next().unwrap().unwrap();
        self.mappings += usize::from(record.header().kind == kind::MMAP2);
    }
}

fn main() {
    let [_, event, mode] = Vec::from_iter(std::env::args()).try_into().unwrap();
    let mut shell = Command::new("sh");
    let shell = shell.args(["-c", "read go; exec spin 100"]);
    let mut shell = shell.stdin(Stdio::piped()).spawn().unwrap();
    let mut snapshots = Snapshots::default();
    snapshots.at_exit = true;
    let recorder = Recorder::new()
        .event(&event)
        .target(Target::Processes(vec![shell.id() as i32]))
        .sizes(RingSizes::default().aux_bytes(256 << 10))
        .snapshots(Some(snapshots).filter(|_| mode == "snapshot"));
    let mut capture = recorder.capture(Tally::default()).unwrap();
    shell.stdin.take().unwrap().write_all(b"\n").unwrap();
    if mode == "late" {
        std::thread::sleep(Duration::from_millis(60));
    }
    while capture.poll(Instant::now()).unwrap() {
        let timeout = capture.poll_at().saturating_duration_since(Instant::now());
        let fds = &mut [PollFd::new(&capture, PollFlags::IN)];
        poll(fds, timeout.try_into().ok().as_ref()).unwrap();
    }
    assert!(shell.wait().unwrap().success());
    let listed = capture
        .gaps()
        .iter()
        .filter(|gap| gap.kind.is_loss())
        .count();
    let tally = capture.sink();
    assert_eq!(listed, tally.losses.len());
    println!(
        "{} {} {}",
        tally.bytes,
        tally.mappings,
        tally.losses.join(" ")
    );
}
