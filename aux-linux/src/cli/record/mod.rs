//! `aux-linux record`.

mod args;
mod report;
mod words;

use std::io::{IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;

pub(super) use args::{Args, attach_snapshot_value};

use self::report::Destination;
use super::output::say;
use super::{EXIT_FAILURE, EXIT_LOSS};
use crate::Result;
use crate::pipeline::Progress;
use crate::plan::Bytes;
use crate::record::{Ending, Summary, record};

pub(super) fn run(args: Args) -> Result<u8> {
    let mut options = args.options()?;
    if !args.quiet {
        options.tell = say;
        options.output.progress = std::io::stderr().is_terminal().then_some(show_progress);
    }
    let open = |path| Destination::open(path, &options.output.output);
    let report = args.report.as_deref().map(open).transpose()?;

    let summary = record(&options)?;
    let mut status = exit_status(&summary, args.strict);
    // Loss is never silent, even with -q.
    let speaks = !args.quiet || summary.losses() > 0;
    if speaks {
        say(&words::summary(&summary, &options));
    }
    if speaks || summary.chunks() == 0 {
        summary.notes().iter().for_each(|note| say(note));
    }
    if let Some(failure) = summary.failure() {
        say(&format!("the recording failed: {failure}"));
    }
    if let Some(Err(cause)) = report.map(|report| report.write(&summary, status)) {
        say(&format!("cannot write the report: {cause}"));
        status = EXIT_FAILURE;
    }
    Ok(status)
}

fn exit_status(summary: &Summary, strict: bool) -> u8 {
    let killed_by = |signal: i32| 128 + signal as u8;
    match (summary.ending, summary.status) {
        _ if summary.failure().is_some() => EXIT_FAILURE,
        _ if strict && summary.losses() > 0 => EXIT_LOSS,
        // We ended the command ourselves, as we were asked to.
        (Ending::Stopped, _) | (Ending::Finished, None) => 0,
        (_, Some(status)) => status
            .signal()
            .map(killed_by)
            .or(status.code().map(|code| code as u8))
            .unwrap_or(EXIT_FAILURE),
        (Ending::Signal(signal), None) => killed_by(signal),
    }
}

fn show_progress(progress: Option<Progress>) {
    let line = progress.map_or_else(
        String::new,
        |Progress {
             trace_bytes,
             bytes_per_second,
             staging_percent,
             losses,
         }| {
            let (trace, rate) = (Bytes(trace_bytes), Bytes(bytes_per_second));
            format!("[ {trace}, {rate}/s, staging {staging_percent}%, {losses} losses ]\r")
        },
    );
    let _ = std::io::stderr().write_all(format!("\x1b[K{line}").as_bytes());
}
