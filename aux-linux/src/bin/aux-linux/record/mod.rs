//! `aux-linux record`.

mod args;
#[cfg(feature = "flight")]
mod flight;
mod progress;
mod records;
mod refused;
mod report;
#[cfg(feature = "events")]
mod sampling;
mod words;

use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use aux_linux::{Ending, Error, Result, Setting, Summary};

pub(super) use self::args::{Args, attach_optional_values};
use self::progress::LiveLine;
pub(super) use self::refused::advice_for;
use self::report::Destination;
use crate::flags::worded;
use crate::output::say;
use crate::{EXIT_FAILURE, EXIT_LOSS};

pub(super) fn run(args: &Args) -> Result<u8> {
    let recorder = match args.quiet {
        true => args.recorder()?.on_notice(|_| {}),
        false => args.recorder()?.on_notice(|notice| say(&worded(notice))),
    };
    let open = |path| Destination::open(path, &args.output);
    let report = args.report.as_deref().map(open).transpose()?;

    let mut recording = recorder
        .start(&args.command)
        .map_err(|error| match error.remedy() {
            Some(Setting::PerThread) => {
                let (cause, line) = (worded(error.message()), args.per_thread_line());
                Error::new(error.kind(), format!("{cause}:\n  {line}"))
            }
            _ => error,
        })?;
    // Its thread must begin after the recording, to inherit the signals that are blocked.
    let shows = !args.quiet && std::io::stderr().is_terminal();
    let live_line = shows.then(LiveLine::start).flatten();
    recording.wait();
    while recording.poll(Instant::now()) {
        (live_line.iter()).for_each(|line| line.update(recording.progress()));
        recording.wait();
    }
    live_line.iter().for_each(LiveLine::clear);
    let summary = recording.finish();
    drop(live_line);
    let summary = summary?;
    let mut status = exit_status(&summary, args.strict);
    // Loss is never silent, even with -q.
    let speaks = !args.quiet || summary.losses() > 0;
    if speaks {
        say(&words::summary(&summary, args));
    }
    if speaks || summary.chunks() == 0 {
        (summary.notices().iter()).for_each(|notice| say(&worded(notice)));
    }
    if let Some(failure) = summary.failure() {
        say(&format!(
            "the recording failed: {}",
            worded(failure.message())
        ));
    }
    if let Some(Err(cause)) = report.map(|report| report.write(&summary, status)) {
        say(&format!("cannot write the report: {cause}"));
        status = EXIT_FAILURE;
    }
    if let Some(next) = words::next_command(&summary).filter(|_| !args.quiet) {
        say(&next);
    }
    Ok(status)
}

fn exit_status(summary: &Summary, strict: bool) -> u8 {
    let killed_by = |signal: i32| 128 + signal as u8;
    match (summary.ending(), summary.status()) {
        _ if summary.failure().is_some() => EXIT_FAILURE,
        _ if strict && summary.losses() > 0 => EXIT_LOSS,
        // We ended the command ourselves, as we were asked to.
        (Ending::Stopped, _) => 0,
        (_, Some(status)) => status
            .signal()
            .map(killed_by)
            .or(status.code().map(|code| code as u8))
            .unwrap_or(EXIT_FAILURE),
        (Ending::Signal(signal), None) => killed_by(signal),
        (_, None) => 0,
    }
}
