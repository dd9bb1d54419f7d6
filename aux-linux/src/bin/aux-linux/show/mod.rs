//! `aux-linux show`.

mod files;
mod preface;
mod screen;

use std::ffi::OsString;
use std::io::{IsTerminal, stderr};
use std::path::{Path, PathBuf};

use aux_base::{Context, counted};
use aux_linux::{Error, ErrorKind, Result};
use aux_view::{Binaries, Chart, Observer, Perf, Source, Timeline, Walk};
use indicatif::{ProgressBar, ProgressStyle};

use self::files::Draft;
use crate::output::{print, quoted, say};
use crate::read;

/// Show why a recording ended, with the stack and the last calls; or draw all its calls. perf decodes it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  aux-linux show
  aux-linux show --thread 4711 --branches 50
  aux-linux show --timeline calls.json      for ui.perfetto.dev or speedscope")]
pub(crate) struct Args {
    /// A perf.data file or pipe stream; - for standard input. It is never altered
    #[arg(default_value = "perf.data")]
    file: PathBuf,
    /// Only this thread [default: on the screen the one that matters, and in files all]
    #[arg(short, long, value_name = "TID")]
    thread: Option<u32>,
    /// This snapshot, counted from 1 as `inspect` lists them [default: the last]
    #[arg(short, long, value_name = "N")]
    snapshot: Option<u64>,
    /// How many of the last calls, returns and branches
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    branches: usize,
    /// How many lines of the stack
    #[arg(long, value_name = "N", default_value_t = 8)]
    frames: usize,
    /// Write every call as Chrome trace events; - for standard output
    #[arg(long, value_name = "OUT.json")]
    timeline: Option<PathBuf>,
    /// Draw the calls along time; - for standard output
    #[arg(long, value_name = "OUT.svg")]
    flamechart: Option<PathBuf>,
    /// The folder that `record --bundle` made [default: one beside the file, or ~/.debug]
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// A copy of the traced machine's root, to take the binaries from
    #[arg(long, value_name = "DIR", conflicts_with = "bundle")]
    symfs: Option<PathBuf>,
    /// The perf to decode with
    #[arg(long, value_name = "PROGRAM", default_value = "perf")]
    perf: OsString,
}

pub(super) fn run(args: &Args) -> Result<u8> {
    let (source, folder) = open(args)?;
    let perf = Perf::new(args.perf.clone());
    let binaries = Binaries::find(&source, folder, args.bundle.clone(), args.symfs.clone());
    let [timeline_file, chart_file] = files::drafts([&args.timeline, &args.flamechart])?;
    let mut timeline = timeline_file
        .as_ref()
        .map(|draft| Timeline::new(draft.file()));
    let mut chart = chart_file.as_ref().map(|_| Chart::default());
    let mut observers = Vec::<&mut dyn Observer>::new();
    observers.extend(timeline.as_mut().map(|timeline| timeline as _));
    observers.extend(chart.as_mut().map(|chart| chart as _));

    // The last entry tells how a thread ended, even if none is shown.
    let (story, scope) = (&source.story, (args.thread, args.branches.max(1)));
    let mut walk = Walk::new(story, perf.gives_time(story)?, scope, observers);
    let bar = progress_bar(story.times.clone().filter(|_| walk.is_timed));
    let decoded = perf.decode(&source, &binaries, &mut walk, &mut |walk| {
        let elapsed = walk
            .time()
            .zip(story.times.as_ref())
            .map(|(now, times)| now.saturating_sub(*times.start()));
        bar.set_position(elapsed.unwrap_or(walk.branches));
    });
    bar.finish_and_clear();
    let outcome = decoded.map(|()| walk.into_outcome());
    let warnings = preface::warnings(&source, &binaries, outcome.as_ref().ok());
    let outcome = outcome.and_then(|outcome| match (outcome.threads.is_empty(), args.thread) {
        (true, Some(tid)) if outcome.branches > 0 => Err(Error::usage(format!(
            "thread {tid} has no trace here; without --thread, the threads are listed"
        ))),
        (true, _) => Err(Error::new(
            ErrorKind::InvalidData,
            "perf found no branch in the trace",
        )),
        _ => Ok(outcome),
    });
    let is_screen = timeline.is_none() && chart.is_none();
    if !is_screen || outcome.is_err() {
        warnings.iter().for_each(|warning| say(warning));
    }
    let outcome = outcome?;
    let headline = preface::headline(&args.file, &source);
    if is_screen {
        let screen = screen::Screen {
            args,
            source: &source,
            binaries: &binaries,
            outcome: &outcome,
        };
        return print(|out| screen.write(out, &headline, &warnings)).map(|()| 0);
    }

    let threads = counted(outcome.threads.len() as u64, "thread");
    let calls = timeline.as_ref().map_or(0, |timeline| timeline.calls);
    let tasks = outcome
        .threads
        .values()
        .map(|thread| (thread.pid, thread.tid));
    (timeline.map_or(Ok(()), |timeline| timeline.finish(tasks, &story.tasks)))
        .context("write the timeline")?;
    if let Some((chart, draft)) = chart.zip(chart_file.as_ref()) {
        let unit = if outcome.is_timed { "µs" } else { "branches" };
        let out = std::io::BufWriter::new(draft.file());
        (chart.draw(&headline, unit, (&outcome.names, &story.tasks), out))
            .context("write the chart")?;
    }
    say(&headline);
    if !outcome.is_timed {
        say("perf gives this trace no time, so each branch counts as a microsecond");
    }
    let what = [
        format!("{} in {threads}", counted(calls, "call")),
        format!("a chart of {threads}"),
    ];
    for (draft, what) in [timeline_file, chart_file].into_iter().zip(what) {
        let path = draft.map(Draft::keep).transpose()?;
        path.inspect(|path| say(&format!("wrote {what} to {path:?}")));
    }
    Ok(0)
}

/// Also gives the folder that the recording is in.
fn open(args: &Args) -> Result<(Source, &Path)> {
    for (flag, folder) in [("--bundle", &args.bundle), ("--symfs", &args.symfs)] {
        if let Some(folder) = folder.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::usage(format!("{flag} {folder:?} is not a folder")));
        }
    }
    let with_image = Some(args.file.clone()).filter(|path| path.is_dir());
    let source = Source::open(read::open_file(&args.file)?, with_image, args.snapshot)?;
    let (survey, file) = (&source.survey, quoted(&args.file.to_string_lossy()));
    let refusal = match survey.pmu {
        "arm_spe" => format!(
            "SPE samples single operations, so it has no calls to show; use `perf report -i {file}`, \
             or `perf script -i {file} --itrace=M` for each access to memory"
        ),
        _ if survey.total(|ring| ring.trace_bytes) == 0 => match source.snapshot {
            Some((number, 2..)) => format!(
                "snapshot {number} holds no trace that the one before lacks; choose another with --snapshot"
            ),
            _ => "the recording holds no trace".into(),
        },
        "intel_pt" | "intel_bts" | "cs_etm" => {
            let folder = args
                .file
                .parent()
                .filter(|folder| !folder.as_os_str().is_empty());
            return Ok((source, folder.unwrap_or(".".as_ref())));
        }
        pmu => format!("{pmu} trace has no branches to show; try `perf report -i {file}`"),
    };
    Err(Error::new(ErrorKind::Unsupported, refusal))
}

/// It goes by the trace's `times`, or else counts branches.
fn progress_bar(times: Option<std::ops::RangeInclusive<u64>>) -> ProgressBar {
    let (bar, template) = match times {
        _ if !stderr().is_terminal() => return ProgressBar::hidden(),
        Some(times) => (
            ProgressBar::new(times.end() - times.start()),
            "decoding {wide_bar} {percent}%, {eta} left",
        ),
        None => (
            ProgressBar::no_length(),
            "decoding {spinner} {human_pos} branches",
        ),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are sound"))
}
