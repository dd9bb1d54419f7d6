//! `aux-linux record`.

mod args;
mod report;
mod words;

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;

pub(super) use args::{Args, attach_snapshot_value};

use super::{EXIT_FAILURE, EXIT_LOSS, say};
use crate::pipeline::Progress;
use crate::plan::Bytes;
use crate::record::{Ending, Summary, record};
use crate::{Error, Result};

pub(super) fn run(args: Args) -> Result<u8> {
    let mut options = args.options()?;
    if !args.quiet {
        options.tell = say;
        options.output.progress = std::io::stderr().is_terminal().then_some(show_progress);
    }
    // Found wanting now rather than after the run, but emptied only then.
    let open_report = |path| {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path);
        file.map_err(|cause| Error::usage(format!("cannot write the report to {path:?}: {cause}")))
    };
    let report = args.report.as_ref().map(open_report).transpose()?;

    let summary = record(&options)?;
    let mut status = exit_status(&summary, args.strict);
    // Loss is never silent, even with -q.
    if !args.quiet || summary.losses() > 0 {
        say(&words::summary(&summary, &options));
    }
    summary
        .stored
        .notes
        .iter()
        .filter(|_| !args.quiet || summary.chunks() == 0)
        .for_each(|note| say(note));
    if let Some(failure) = summary.failure() {
        say(&format!("the recording failed: {failure}"));
    }
    if let Some(Err(cause)) = report.map(|file| report::write(file, &summary, status)) {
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
