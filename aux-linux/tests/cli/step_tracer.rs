//! The library's `Tracer` on `step//`, with ptcov as its decoder.
#![cfg(target_arch = "x86_64")]

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use aux_linux::aux_core::GapKind;
use aux_linux::plan::RingSizes;
use aux_linux::{ErrorKind, Tracer, TracerBuilder};
use aux_test_support::host;
use ptcov::{PtCoverageDecoderBuilder, PtImage};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PTracer, Pid, set_ptracer};

use crate::bench::Bench;

struct Server(Child);

impl Server {
    #[allow(unsafe_code, reason = "Yama needs the child's leave")]
    fn start(bench: &Bench, scene: &str) -> Self {
        let (mut command, us) = (
            bench.command(&["./known", scene]),
            rustix::process::getpid(),
        );
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(move || Ok(_ = set_ptracer(PTracer::ProcessID(us)))) };
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    fn tracer(&self) -> TracerBuilder {
        Tracer::builder().event("step//").pid(self.0.id())
    }

    fn run(&mut self, digit: u8) {
        self.0.stdin.as_mut().unwrap().write_all(&[digit]).unwrap();
        self.0
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
    }

    /// Its own wait must get its own status.
    fn finish(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

fn edges(tracer: &Tracer, trace: &[u8]) -> Vec<u8> {
    let mapping = tracer
        .mappings()
        .into_iter()
        .find(|it| it.path.ends_with("known"))
        .unwrap();
    let (file, start) = (
        std::fs::read(&mapping.path).unwrap(),
        mapping.addresses.start,
    );
    let images = [PtImage::new(&file[mapping.offset as usize..], start)];
    let mut edges = vec![0_u8; 1 << 16];
    let mut decoder = PtCoverageDecoderBuilder::new().images(&images).build();
    decoder.coverage(trace, &mut edges).unwrap();
    edges
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_fork_servers_coverage_follows_its_input() {
    let bench = Bench::known();
    let mut server = Server::start(&bench, "fork_server");
    let program = bench.path("known");
    let filters = ["descend", "third"].map(|name| format!("filter {name} @ {}", program.display()));
    let mut tracer = server
        .tracer()
        .inherit(true)
        .filter(&filters.join(","))
        .open()
        .unwrap();
    let [one, four, again, six] = b"1416".map(|digit| {
        server.run(b'2');
        tracer.enable().unwrap();
        server.run(digit);
        tracer.disable().unwrap();
        let trace = tracer.take().unwrap();
        assert!(trace.is_whole() && !trace.is_empty());
        let bytes = trace.slices().concat();
        drop(trace);
        edges(&tracer, &bytes)
    });
    assert!(one == again && one != four && four != six);

    tracer.enable().unwrap();
    server.finish();
    assert_eq!(
        poll(&mut [PollFd::new(&tracer, PollFlags::IN)], None),
        Ok(1)
    );
    assert!(tracer.take().unwrap().is_past_the_end());
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_full_ring_is_a_gap_and_a_circling_one_keeps_the_newest() {
    let bench = Bench::known();
    let mut server = Server::start(&bench, "obey");
    let small = RingSizes::default().aux_bytes(16 << 10);
    let mut tracer = server.tracer().sizes(small).open().unwrap();
    for (digit, gaps) in [(b'9', &[GapKind::Truncated][..]), (b'1', &[])] {
        tracer.enable().unwrap();
        server.run(digit);
        tracer.disable().unwrap();
        let trace = tracer.take().unwrap();
        assert_eq!(
            Vec::from_iter(trace.gaps().iter().map(|gap| gap.kind)),
            gaps
        );
        assert!(trace.is_whole() == gaps.is_empty() && (1000..=16 << 10).contains(&trace.len()));
    }
    assert_eq!(tracer.snapshot(1).unwrap_err().kind(), ErrorKind::Usage);

    // Dropping it while it traces must leave no breakpoint behind.
    tracer.enable().unwrap();
    server.run(b'1');
    drop(tracer);
    let mut tracer = server.tracer().sizes(small).overwrite(true).open().unwrap();
    tracer.enable().unwrap();
    (0..2).for_each(|_| server.run(b'9'));
    let last = tracer.snapshot(4096).unwrap();
    assert!(last.is_whole() && last.bytes().len() == 4096 && last.position().0 > 16 << 10);
    let bytes = last.slices().concat();
    drop(last);
    assert!(edges(&tracer, &bytes).iter().any(|hits| *hits > 0));
    drop(tracer);
    server.run(b'1');
    server.finish();
}

#[test]
fn it_traces_only_another_process_that_is_there() {
    let step = || Tracer::builder().event("step//");
    let own = rustix::thread::gettid();
    for (builder, phrase) in [
        (step(), "name a child"),
        (step().pid(Pid::as_raw(Some(own)) as u32), "name a child"),
        (step().pid(i32::MAX as u32), "there is no thread"),
    ] {
        let error = builder.open().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Usage && error.to_string().contains(phrase),
            "{error}"
        );
    }
}

#[test]
#[ignore = "builds an example: .ci/run decode"]
fn the_fork_server_example_finds_edges() {
    let example = host::cargo_build(&["--workspace", "--example", "fork_server"]);
    let said = host::stdout(std::process::Command::new(example).args(["3", "step//"]));
    assert!(
        said.ends_with(" edges, 0 incomplete\n") && !said.contains(" 0 edges"),
        "{said}"
    );
}
