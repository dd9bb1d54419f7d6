//! The flags of `record` that need the feature `flight`, and what the summary says of them.

use std::time::Duration;

use aux_base::counted;
use aux_base::quantity::{Decimal, not_a};
use aux_linux::{Recorder, Result, Summary, Switch};

use super::args::parse_time;

#[derive(clap::Args)]
pub(super) struct FlightFlags {
    /// Keep only the newest trace, saved when this function is called; may be repeated
    #[arg(long, value_name = "FUNCTION[@FILE]", help_heading = "Control")]
    pub snapshot_on: Vec<String>,
    /// Save it only when a call has taken longer than this, as in 20ms
    #[arg(long, value_name = "TIME", value_parser = parse_time_with_unit, help_heading = "Control")]
    slower_than: Option<Duration>,
    /// The least time between snapshots for one function, or one fatal signal [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_time_with_unit, help_heading = "Control")]
    snapshot_interval: Option<Duration>,
    /// Go on to a new file after each snapshot or SIGUSR2, at a size such as 100M, or at times such as 10m
    #[arg(long, value_name = "signal|SIZE|TIME", num_args = 0..=1, require_equals = true, default_missing_value = "signal", help_heading = "Output")]
    switch_output: Option<Switch>,
    /// Keep only the newest N of those files; implies --switch-output
    #[arg(long, value_name = "N", help_heading = "Output")]
    switch_max_files: Option<u32>,
    /// Add the time to the file's name
    #[arg(long, help_heading = "Output")]
    timestamp_filename: bool,
    /// Do not keep binaries in ~/.debug for the snapshots of triggers and failures
    #[arg(short = 'N', long, help_heading = "Output")]
    no_buildid_cache: bool,
}

/// Nobody could guess whether a bare number is seconds or less.
fn parse_time_with_unit(text: &str) -> Result<Duration> {
    let time = parse_time(text)?;
    match Decimal::with_unit(text).is_some_and(|(_, unit)| unit.is_empty()) && !time.is_zero() {
        true => Err(not_a(text, "a time with a unit; add us, ms or s")),
        false => Ok(time),
    }
}

impl FlightFlags {
    pub fn apply(&self, recorder: Recorder) -> Recorder {
        (self.snapshot_on.iter())
            .fold(recorder, |recorder, function| {
                recorder.snapshot_on(function)
            })
            .slower_than(self.slower_than)
            .snapshot_interval(self.snapshot_interval)
            .switch_output(self.switch_output)
            .switch_max_files(self.switch_max_files)
            .timestamp_filename(self.timestamp_filename)
            .build_id_cache(!self.no_buildid_cache)
    }
}

pub(super) fn lines(summary: &Summary) -> impl Iterator<Item = String> {
    let (written, kept) = (summary.files_written(), summary.files().len());
    let files = (written > 1).then(|| {
        let oldest = summary.files().first().cloned().unwrap_or_default();
        format!("that is over {written} files, of which the last {kept} begin with {oldest:?}")
    });
    let skipped = (summary.skipped_triggers() > 0).then(|| {
        let skipped = counted(summary.skipped_triggers(), "trigger");
        format!("{skipped} came within --snapshot-interval of another, and had no snapshot")
    });
    let untimed = (summary.untimed_calls() > 0).then(|| {
        let untimed = counted(summary.untimed_calls(), "call");
        format!("{untimed} may have been slow, with a return that was not seen")
    });
    [skipped, untimed, files].into_iter().flatten()
}
