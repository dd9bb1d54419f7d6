//! A fuzzer with a fork server: each input runs in a new child, and ptcov turns its trace into coverage.
//!
//! Usage: `fork_server [RUNS [step//]]`, with the last for a machine that has no Intel PT.
#![allow(unsafe_code, reason = "the server forks")]

use std::error::Error;
use std::hint::black_box;
use std::io::{Read, Write, stdin, stdout};
use std::process::{Command, Stdio};
use std::{env, fs};

use aux_linux::{Decoding, Tracer};
use ptcov::{PtCoverageDecoder, PtCoverageDecoderBuilder, PtCpu, PtCpuVendor, PtImage};
use rustix::process::{PTracer, WaitOptions, getppid, set_ptracer, wait};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Stands for the code under test.
fn parse(input: u8, rounds: u32) {
    for round in 0..rounds {
        black_box(if input & 1 << (round % 8) == 0 {
            round
        } else {
            !round
        });
    }
}

/// Says that it is ready, and then runs each input that it is sent.
fn serve(rounds: u32) -> Result<()> {
    // Under Yama, `step//` needs this leave.
    let _ = set_ptracer(getppid().map_or(PTracer::None, PTracer::ProcessID));
    let mut input = [0];
    loop {
        stdout().write_all(b"\n")?;
        if stdin().read(&mut input)? == 0 {
            return Ok(());
        }
        // SAFETY: the server has one thread.
        if unsafe { libc::fork() } == 0 {
            parse(input[0], rounds);
            return Ok(());
        }
        wait(WaitOptions::empty())?;
    }
}

fn fuzz(runs: u32, event: &str) -> Result<()> {
    // One ring serves the server and its children if they keep to one CPU. They inherit that from us.
    let (cpu, mut only, program) = (sched_getcpu(), CpuSet::new(), env::current_exe()?);
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    let mut server = Command::new(&program);
    let mut server = (server
        .args(["serve", event])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped()))
    .spawn()?;
    let (mut inputs, mut ready) = (server.stdin.take().unwrap(), server.stdout.take().unwrap());
    ready.read_exact(&mut [0])?;

    let mut tracer = Tracer::builder()
        .event(event)
        .pid(server.id())
        .cpu(cpu as u32)
        .inherit(true)
        .filter(&format!("filter * @ {}", program.display()))
        .open()?;

    let (file, mut mappings) = (fs::read(&program)?, tracer.mappings());
    mappings.retain(|mapping| mapping.path == program);
    let images = Vec::from_iter(mappings.iter().map(|mapping| {
        let (code, addresses) = (&file[mapping.offset as usize..], &mapping.addresses);
        let len = code.len().min((addresses.end - addresses.start) as usize);
        PtImage::new(&code[..len], addresses.start)
    }));
    let Decoding::IntelPt {
        cpu: [family, model, stepping],
        ..
    } = tracer.decoding()
    else {
        unreachable!("the event is Intel PT's");
    };
    let cpu = PtCpu::new(
        PtCpuVendor::Intel,
        family as u16,
        model as u8,
        stepping as u8,
    );
    let new_decoder = || {
        (PtCoverageDecoderBuilder::new()
            .cpu(Some(cpu))
            .images(&images))
        .build()
    };

    let (mut decoder, mut edges) = (None, vec![0_u8; 1 << 16]);
    let (mut decoded, mut incomplete) = (0, 0);
    for input in 0..runs {
        tracer.enable()?;
        inputs.write_all(&[input as u8])?;
        ready.read_exact(&mut [0])?;
        tracer.disable()?;

        let trace = tracer.take()?;
        let result = match &mut decoder {
            // A real fuzzer would run this input again.
            _ if !trace.is_whole() => {
                (decoder, incomplete) = (None, incomplete + 1);
                continue;
            }
            _ if trace.is_empty() => continue,
            Some(decoder) => PtCoverageDecoder::coverage(decoder, trace.bytes(), &mut edges),
            None => (decoder.insert(new_decoder())).coverage(&trace.slices().concat(), &mut edges),
        };
        result.map_err(|error| format!("input {input} does not decode: {error:?}"))?;
        decoded += trace.bytes().len();
    }
    drop(inputs);
    server.wait()?;
    let edges = edges.iter().filter(|&&hits| hits > 0).count();
    println!("{runs} runs, {decoded} bytes decoded, {edges} edges, {incomplete} incomplete");
    Ok(())
}

fn main() -> Result<()> {
    let event = env::args().nth(2).unwrap_or("intel_pt/noretcomp/u".into());
    match env::args().nth(1).as_deref() {
        Some("serve") => serve(if event.starts_with("step") {
            16
        } else {
            20_000
        }),
        runs => fuzz(runs.unwrap_or("256").parse()?, &event),
    }
}
