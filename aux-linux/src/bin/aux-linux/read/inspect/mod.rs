//! `aux-linux inspect`.

mod report;
mod words;

use std::path::PathBuf;

use self::report::Report;
use self::words::write_text;
use super::open;
use crate::EXIT_LOSS;
use crate::output::{print, write_json};
use aux_linux::Result;
use aux_perfdata::read::survey::Survey;

/// Say whether a recording's trace is whole, and where it is not.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  aux-linux inspect perf.data
  aux-linux inspect --strict --json perf.data > report.json
  zstd -dc trace.zst | aux-linux inspect -")]
pub(crate) struct Args {
    /// A perf.data file or pipe stream; - for standard input
    #[arg(default_value = "perf.data")]
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit with status 123 unless there is trace, and it is whole
    #[arg(long)]
    strict: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let survey = Survey::take(open(&args.file)?.0)?;
    print(|out| match args.json {
        true => write_json(out, &Report::new(&survey)),
        false => write_text(out, &survey),
    })?;
    let sound = survey.is_whole() && survey.total(|ring| ring.trace_bytes) > 0;
    Ok(if args.strict && !sound { EXIT_LOSS } else { 0 })
}
