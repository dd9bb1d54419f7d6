//! Writes out the trace that was still unread when a control page and its AUX ring were copied.
//!
//! Usage: `read_dump PAGE RING >trace.bin`

use std::error::Error;
use std::io::Write;
use std::process::ExitCode;
use std::{env, fs};

use aux_core::Dump;

fn run() -> Result<(), Box<dyn Error>> {
    let [_, page, ring] = &Vec::from_iter(env::args_os())[..] else {
        return Err("usage: read_dump PAGE RING".into());
    };
    let read = |path| fs::read(path).map_err(|cause| format!("cannot read {path:?}: {cause}"));
    let (page, ring) = (read(page)?, read(ring)?);

    let unread = Dump::aux(&page, &ring)?;
    if unread.ring_is_full() {
        eprintln!("the ring was full, so what came next was lost");
    }
    Ok(std::io::stdout().write_all(&unread.slices().concat())?)
}

fn main() -> ExitCode {
    let done = run().inspect_err(|error| eprintln!("{error}"));
    done.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
