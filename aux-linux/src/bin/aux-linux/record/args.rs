//! The flags of `record`. Where perf has one for the job, ours is spelled and behaves the same.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use aux_base::cpus;
use aux_base::event::{Form, parse_list};
use aux_base::quantity::{number, parse_bytes, parse_duration};
use aux_linux::plan::RingSizes;
use aux_linux::{Error, Recorder, Result, Snapshots, Target};

use super::records::RecordFlags;
use crate::output::quoted;

const EXAMPLES: &str = "\
Examples:
  aux-linux record -- ls                          this machine's trace PMU, user space
  aux-linux record -e step// -- uname             no trace hardware needed (x86-64)
  aux-linux record -e intel_pt/cyc/u -m,16M -- make
  aux-linux record -e cs_etm/@tmc_etr0/u --bundle syms -p 1234 -- sleep 5
  aux-linux record -e intel_pt//u -e sched:sched_switch -a -- sleep 1
  aux-linux record --kcore -e intel_pt//k -- ls   kernel trace that decodes anywhere
  aux-linux record --lossless --strict -- ./test  slow it down rather than lose trace
  aux-linux record --snapshot-on-failure -- ./flaky
  aux-linux record -o - -- ./app | zstd > trace.zst

Exit status: the command's own, or 128 + the signal that killed it; 2 for bad usage;
123 for loss under --strict; 125 if recording failed; 126 or 127 if the command cannot
be run or found.";

/// Record a command, running tasks or whole CPUs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The trace event, as PMU/TERMS/MODIFIERS, and any to sample beside it [default: this machine's trace, for user space]
    #[arg(short, long)]
    event: Vec<String>,
    /// The sampling period, for SPE and for events beside the trace [SPE's default: its shortest]
    #[arg(short, long, value_name = "EVENTS", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Ring sizes, in pages or with a unit [default: the largest that fit, up to 256K,4M]
    #[arg(short, long, value_name = "[DATA][,AUX]")]
    mmap_pages: Option<RingSizes>,
    /// How much trace wakes the recorder, as a size or a fraction of the ring [default: 1/4]
    #[arg(long, value_name = "SIZE")]
    watermark: Option<String>,
    /// Trace only these addresses, as in 'filter main @ ./prog'; after a tracepoint, a test of its fields
    #[arg(long)]
    filter: Vec<String>,
    /// How many -e come before each filter.
    #[arg(skip)]
    filter_places: Vec<usize>,
    /// Print only errors and losses
    #[arg(short, long)]
    pub quiet: bool,

    /// Attach to these processes
    #[arg(short, long, value_name = "PID[,…]", value_delimiter = ',', value_parser = parse_id, help_heading = "Target")]
    pid: Vec<i32>,
    /// Attach to these threads
    #[arg(short, long, value_name = "TID[,…]", value_delimiter = ',', value_parser = parse_id, conflicts_with = "pid", help_heading = "Target")]
    tid: Vec<i32>,
    /// Trace everything on every CPU
    #[arg(short, long, help_heading = "Target")]
    all_cpus: bool,
    /// Trace everything on these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", help_heading = "Target")]
    cpu: Option<String>,
    /// One ring for each thread, not each CPU; new threads and children are not traced
    #[arg(long, help_heading = "Target")]
    per_thread: bool,
    /// Do not follow new threads and children
    #[arg(short = 'i', long, help_heading = "Target")]
    no_inherit: bool,

    /// The file to write; - is standard output, in perf's pipe format
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "perf.data",
        help_heading = "Output"
    )]
    pub output: PathBuf,
    /// Stop before the output grows past this size
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = "Output")]
    pub max_size: Option<u64>,
    /// Copy the traced binaries to DIR, for `perf --buildid-dir DIR script` elsewhere
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    bundle: Option<PathBuf>,
    /// Leave out the binaries' build ids
    #[arg(short = 'B', long, help_heading = "Output")]
    no_buildid: bool,
    /// Make the output a folder that also has the kernel's code, for decoding kernel trace
    #[arg(long, help_heading = "Output")]
    kcore: bool,
    /// Compress the records, though not the trace, at a level from 1 to 22 [default: 1]
    #[cfg(feature = "compress")]
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", help_heading = "Output")]
    compression_level: Option<i32>,
    /// Order the writes so that the file survives a power cut
    #[arg(long, help_heading = "Output")]
    sync: bool,
    /// Whether to write past the page cache; auto does for long traces, while the disk keeps up
    #[arg(
        long,
        value_enum,
        value_name = "HOW",
        default_value_t,
        help_heading = "Output"
    )]
    io: Io,

    /// Slow the command down rather than lose trace
    #[arg(long, help_heading = "Loss")]
    pub lossless: bool,
    /// Let the command use ptrace or setuid; its threads can then lose trace, and triggers come late
    #[arg(long, help_heading = "Loss")]
    no_ptrace: bool,
    /// Exit with 123 if any trace was lost
    #[arg(long, help_heading = "Loss")]
    pub strict: bool,
    /// Write the summary and each gap to FILE as JSON
    #[arg(long, value_name = "FILE", help_heading = "Loss")]
    pub report: Option<PathBuf>,
    /// Memory for trace that waits for storage
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = parse_bytes, help_heading = "Loss")]
    pub staging: u64,
    /// The drain's real-time priority, or 0 for none [default: 1 where that is allowed]
    #[arg(short, long, value_name = "PRIORITY", value_parser = clap::value_parser!(u32).range(..100), help_heading = "Loss")]
    realtime: Option<u32>,
    /// How often an ETR or ETF sink is emptied, or 0 for never [default: when half full]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Loss")]
    pub flush_interval: Option<Duration>,

    /// Keep only the newest trace, saved on SIGUSR2; -Se also at exit, -S64K only that much
    #[arg(short = 'S', long, value_name = "[e][SIZE]", num_args = 0..=1, require_equals = true, default_missing_value = "", value_parser = parse_snapshots, help_heading = "Control")]
    snapshot: Option<Snapshots>,
    /// Keep only the newest trace, saved if a process dies, the command fails or a signal ends the recording
    #[arg(long, help_heading = "Control")]
    snapshot_on_failure: bool,
    /// Start tracing after MS milliseconds, only in ranges such as 10-20,40-50, or with -1 on command
    #[arg(
        short = 'D',
        long,
        value_name = "MS",
        allow_hyphen_values = true,
        help_heading = "Control"
    )]
    delay: Option<String>,
    /// Take enable, disable, snapshot, stop and ping from fifo:CTL[,ACK] or fd:CTL[,ACK]
    #[arg(long, value_name = "CHANNEL", help_heading = "Control")]
    control: Option<String>,

    #[cfg(feature = "flight")]
    #[command(flatten)]
    flight: super::flight::FlightFlags,
    #[command(flatten)]
    _needless: NeedlessFlags,

    /// The command to trace; with another target, the command whose end stops the recording
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    records: RecordFlags,
    #[cfg(feature = "events")]
    #[command(flatten)]
    sampling: super::sampling::SamplingFlags,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Io {
    #[default]
    Auto,
    Direct,
    Buffered,
}

/// perf's flags that would change nothing here.
#[derive(clap::Args)]
struct NeedlessFlags {
    #[cfg(not(feature = "flight"))]
    #[arg(short = 'N', long, hide = true)]
    no_buildid_cache: bool,
    #[arg(long, hide = true)]
    buildid_all: bool,
    #[arg(long, hide = true)]
    sample_identifier: bool,
    #[arg(short, long, hide = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

impl Args {
    /// As in perf, a filter is for the event before it.
    pub fn place_filters(&mut self, matches: &clap::ArgMatches) {
        let places = |flag| matches.indices_of(flag).into_iter().flatten();
        let events_before = |filter| places("event").filter(|event| *event < filter).count();
        self.filter_places = places("filter").map(events_before).collect();
    }

    /// A recorder with the events, their options and their filters.
    fn with_events(&self) -> Result<Recorder> {
        let (mut recorder, mut options) = (Recorder::new(), self.records.0.clone());
        #[cfg(feature = "events")]
        self.sampling.apply(&mut options);
        let lists = self.event.iter().map(|list| parse_list(list));
        let lists = lists.collect::<Result<Vec<_>>>()?;
        for (filter, &place) in self.filter.iter().zip(&self.filter_places) {
            match lists[..place].iter().flatten().enumerate().last() {
                Some((index, event)) if matches!(event.form, Form::Tracepoint(_)) => {
                    options.filters.push((index, filter.clone()))
                }
                _ => recorder = recorder.filter(filter),
            }
        }
        if !self.event.is_empty() {
            recorder = recorder.event(&self.event.join(","));
        }
        Ok(recorder.options(options))
    }

    pub fn recorder(&self) -> Result<Recorder> {
        let mut sizes = self.mmap_pages.unwrap_or_default();
        if let Some(watermark) = &self.watermark {
            sizes = sizes.parse_watermark(watermark)?;
        }
        let mut snapshots = (self.snapshot).or(self.snapshot_on_failure.then(Snapshots::default));
        (snapshots.iter_mut())
            .for_each(|snapshots| snapshots.on_failure = self.snapshot_on_failure);
        let schedule = self.delay.as_deref().map_or(Ok(None), parse_schedule)?;
        if schedule.as_ref().is_some_and(Vec::is_empty) && self.control.is_none() {
            return Err(Error::usage(
                "-D -1 waits for the enable command, which needs --control",
            ));
        }
        let recorder = self.with_events()?;
        #[cfg(feature = "compress")]
        let recorder = recorder.compression(self.compression_level.filter(|level| *level != 0));
        #[cfg(feature = "flight")]
        let recorder = self.flight.apply(recorder);
        Ok(recorder
            .period(self.count)
            .sizes(sizes)
            .target(self.target()?)
            .per_thread(self.per_thread)
            // As in perf, naming threads means those threads.
            .inherit(!self.no_inherit && self.tid.is_empty())
            .output(&self.output)
            .staging_bytes(self.staging)
            .max_bytes(self.max_size.filter(|bytes| *bytes > 0))
            .direct_io((self.io != Io::Auto).then_some(self.io == Io::Direct))
            .sync(self.sync)
            .kernel_image(self.kcore)
            .build_ids(!self.no_buildid)
            .bundle(self.bundle.clone())
            .flush_interval(self.flush_interval)
            .lossless(self.lossless)
            .ptrace(!self.no_ptrace)
            .priority(self.realtime)
            .snapshots(snapshots)
            .schedule(schedule)
            .control(self.control.clone())
            .owns_process(true))
    }

    /// Whether a file is kept only if a snapshot comes.
    pub fn awaits_trigger(&self) -> bool {
        #[cfg(feature = "flight")]
        return self.snapshot_on_failure || !self.flight.snapshot_on.is_empty();
        #[cfg(not(feature = "flight"))]
        self.snapshot_on_failure
    }

    /// The shortest line that records the same with a ring for each thread.
    pub fn per_thread_line(&self) -> String {
        let list = |ids: &[i32]| Vec::from_iter(ids.iter().map(i32::to_string)).join(",");
        let mut words = Vec::from_iter(["aux-linux record --per-thread".into()]);
        words.extend(
            self.event
                .iter()
                .map(|event| format!("-e {}", quoted(event))),
        );
        words.extend(match self.target() {
            Ok(Target::Processes(ids)) => Some(format!("-p {}", list(&ids))),
            Ok(Target::Threads(ids)) => Some(format!("-t {}", list(&ids))),
            _ => self.command.is_empty().then(|| "-p PID".into()),
        });
        words.extend(self.has_command().then(|| "--".into()));
        words.extend(
            self.command
                .iter()
                .map(|word| quoted(&word.to_string_lossy())),
        );
        words.join(" ")
    }

    pub fn target(&self) -> Result<Target> {
        #[cfg(feature = "events")]
        if let Some(uid) = self.sampling.uid {
            return Ok(Target::User(uid));
        }
        let attaches = !self.pid.is_empty() || !self.tid.is_empty();
        let cpus = self.cpu.as_deref().map(cpus::parse).transpose()?;
        Ok(match cpus {
            _ if attaches && (self.all_cpus || cpus.is_some()) => {
                return Err(Error::usage(
                    "give tasks (-p, -t) or CPUs (-a, -C), not both",
                ));
            }
            Some(cpus) if cpus.is_empty() => {
                return Err(Error::usage("-C names no CPU; write a list like 0-3,8"));
            }
            _ if !self.pid.is_empty() => Target::Processes(self.pid.clone()),
            _ if !self.tid.is_empty() => Target::Threads(self.tid.clone()),
            // With no command perf traces the whole machine, too.
            _ if cpus.is_some() || self.all_cpus || self.command.is_empty() => Target::Cpus(cpus),
            _ => Target::Command,
        })
    }
}

/// Rewrites perf's `-Se`, `-aSe` or `-z3` with a `=`. clap would otherwise have to take a following word as the value.
pub(crate) fn attach_optional_values(
    arguments: &mut [OsString],
    is_a_flag: impl Fn(&[OsString]) -> bool,
) {
    for index in 0..arguments.len() {
        let word = arguments[index]
            .to_str()
            .and_then(|word| word.strip_prefix('-'));
        if let Some((switches, value)) =
            word.and_then(|word| Some(word.split_at(word.find(['S', 'z'])? + 1)))
            && (switches.chars().rev().skip(1)).all(|letter| "abdgiqsvBNPRTW".contains(letter))
            && !value.is_empty()
            && !value.starts_with('=')
            && is_a_flag(&arguments[..index])
        {
            arguments[index] = format!("-{switches}={value}").into();
        }
    }
}

impl Args {
    /// Whether the command has begun, so that all further words are its own.
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }
}

fn parse_id(text: &str) -> Result<i32> {
    text.trim()
        .parse()
        .ok()
        .filter(|id| *id > 0)
        .ok_or_else(|| Error::usage("an id is a number above 0; separate several with commas"))
}

/// A time that can be added to any clock reading.
pub(super) fn parse_time(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    if time.as_secs() > u32::MAX.into() {
        Err(Error::usage("that is more than a century"))
    } else {
        Ok(time)
    }
}

fn parse_snapshots(text: &str) -> Result<Snapshots> {
    let text = text.trim();
    let size = text.strip_prefix('e').unwrap_or(text);
    let bytes = match size {
        "" => None,
        _ if size.starts_with("0x") => {
            Some(number(size).ok_or_else(|| Error::usage("not a hexadecimal size"))?)
        }
        _ => Some(parse_bytes(size)?),
    };
    let mut snapshots = Snapshots::default();
    (snapshots.bytes, snapshots.at_exit) = (bytes.filter(|bytes| *bytes > 0), size != text);
    Ok(snapshots)
}

fn parse_schedule(text: &str) -> Result<Option<Vec<Duration>>> {
    let wrong = |why: &dyn std::fmt::Display| Error::usage(format!("-D {text:?}: {why}"));
    if text.trim() == "-1" {
        return Ok(Some(Vec::new()));
    }
    let ranges = text.contains('-');
    if text
        .split(',')
        .any(|range| range.matches('-').count() != usize::from(ranges))
        || !ranges && text.contains(',')
    {
        return Err(wrong(
            &"give milliseconds, ranges such as 10-20,40-50, or -1",
        ));
    }
    let times: Vec<_> = text
        .split([',', '-'])
        .map(parse_time)
        .collect::<Result<_>>()
        .map_err(|error| wrong(&error))?;
    if !times.is_sorted() {
        return Err(wrong(&"the times must ascend"));
    }
    Ok(Some(times).filter(|times| times[..] != [Duration::ZERO]))
}
