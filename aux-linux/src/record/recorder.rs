//! What to record, and how.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use aux_store::{Io, Settings};

use super::{Capture, Command, Recording, Sink, Summary};
use crate::capture::Target;
use crate::plan::RingSizes;
use crate::{EventOptions, Notice, Result};

/// Records a command, with its threads and children, to a file that perf decodes.
///
/// ```no_run
/// let summary = aux_linux::Recorder::new().event("intel_pt//u").output("ls.data").run(["ls", "-l"])?;
/// println!("{} bytes of trace, {} losses", summary.trace_bytes(), summary.losses());
/// # Ok::<(), aux_linux::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Recorder {
    pub(super) event: Option<String>,
    pub(super) options: EventOptions,
    pub(super) period: Option<u64>,
    pub(super) sizes: RingSizes,
    pub(super) filters: Vec<String>,
    pub(super) target: Target,
    pub(super) per_thread: bool,
    pub(super) no_inherit: bool,
    pub(super) store: Settings,
    pub(super) lossless: bool,
    pub(super) no_ptrace: bool,
    pub(super) priority: Option<u32>,
    pub(super) flush_interval: Option<Duration>,
    pub(super) snapshots: Option<Snapshots>,
    pub(super) schedule: Option<Vec<Duration>>,
    pub(super) control: Option<String>,
    #[cfg(feature = "flight")]
    pub(super) wishes: aux_trigger::Wishes,
    #[cfg(feature = "flight")]
    pub(super) no_cache: bool,
    pub(super) owns_process: bool,
    pub(super) listener: Option<fn(&Notice)>,
}

/// When to save the newest trace, beside [on command](Command::Snapshot).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Snapshots {
    /// The most of each ring that one snapshot keeps; `None` is all of it.
    pub bytes: Option<u64>,
    /// When the recording ends.
    pub at_exit: bool,
    /// If the command fails, or a signal ends the recording. With the feature `flight`, also if any
    /// traced process dies of a signal. With no snapshot, no file is kept.
    pub on_failure: bool,
}

impl Recorder {
    /// Records user space with this machine's trace PMU, to `perf.data`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The event, in perf's syntax. It may be a list, with groups: the trace event, and those that sample beside it.
    pub fn event(mut self, event: &str) -> Self {
        self.event = Some(event.to_owned());
        self
    }

    /// What the records say beside the trace, and how the events beside it sample.
    pub fn options(mut self, options: EventOptions) -> Self {
        self.options = options;
        self
    }

    /// The sampling period: for SPE, whose default is its shortest, and for the events beside the trace.
    pub fn period(mut self, operations: Option<u64>) -> Self {
        self.period = operations;
        self
    }

    /// The size of each ring, where the planner's choice will not do.
    pub fn sizes(mut self, sizes: RingSizes) -> Self {
        self.sizes = sizes;
        self
    }

    /// Adds address filters, in perf's grammar: `filter main @ ./program`.
    pub fn filter(mut self, filter: &str) -> Self {
        self.filters.push(filter.to_owned());
        self
    }

    /// Whom to trace. With another target, the command may be empty, and only says when to stop.
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// One ring for each thread, not each CPU. New threads and children are not traced.
    pub fn per_thread(mut self, per_thread: bool) -> Self {
        self.per_thread = per_thread;
        self
    }

    /// Whether new threads and children are traced too, as they are by default.
    pub fn inherit(mut self, inherit: bool) -> Self {
        self.no_inherit = !inherit;
        self
    }

    /// The file to write. Once there is trace, an existing one is kept with `.old` added to its
    /// name. [`Summary::path`] says where the recording went.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Self {
        self.store.output = path.into();
        self
    }

    /// Ends the recording before the output grows past this size.
    pub fn max_bytes(mut self, bytes: Option<u64>) -> Self {
        self.store.max_bytes = bytes;
        self
    }

    /// Copies the traced binaries to this folder, for decoding elsewhere.
    pub fn bundle(mut self, folder: Option<PathBuf>) -> Self {
        self.store.bundle = folder;
        self
    }

    /// Whether the file lists the binaries' build ids, as it does by default.
    pub fn build_ids(mut self, build_ids: bool) -> Self {
        self.store.build_ids = build_ids;
        self
    }

    /// Makes the output a folder that also has the kernel's code, so that kernel trace decodes anywhere.
    pub fn kernel_image(mut self, kernel_image: bool) -> Self {
        self.store.kernel_image = kernel_image;
        self
    }

    /// Compresses the records at this level of zstd, from 1 to 22. perf cannot read compressed trace.
    #[cfg(feature = "compress")]
    pub fn compression(mut self, level: Option<i32>) -> Self {
        self.store.compression = level;
        self
    }

    /// Orders the writes so that the file survives a power cut.
    pub fn sync(mut self, sync: bool) -> Self {
        self.store.sync = sync;
        self
    }

    /// Whether to write past the page cache. By default long traces do, while the disk keeps up.
    pub fn direct_io(mut self, direct: Option<bool>) -> Self {
        self.store.io = direct.map_or(
            Io::Auto,
            |direct| if direct { Io::Direct } else { Io::Buffered },
        );
        self
    }

    /// The memory for trace that waits for storage. The default is 8 MiB.
    pub fn staging_bytes(mut self, bytes: u64) -> Self {
        self.store.staging_bytes = bytes;
        self
    }

    /// Slows the command down rather than lose trace.
    pub fn lossless(mut self, lossless: bool) -> Self {
        self.lossless = lossless;
        self
    }

    /// Whether [`lossless`](Self::lossless) and `snapshot_on` may use ptrace, as they do by default. Without
    /// it the command can use a debugger or gain privilege, but its threads can lose trace, and triggers come late.
    pub fn ptrace(mut self, ptrace: bool) -> Self {
        self.no_ptrace = !ptrace;
        self
    }

    /// The polling thread's real-time priority, or 0 for none. The default is 1 where that is allowed.
    /// Unless it is 0, the thread that writes the file lowers its own nice value if it may, and so
    /// does a polling thread that is refused real time.
    /// Without privilege, see [`owns_process`](Self::owns_process).
    pub fn priority(mut self, priority: Option<u32>) -> Self {
        self.priority = priority;
        self
    }

    /// How often an ETR or ETF is emptied, or 0 for never. The default is when it is half full.
    pub fn flush_interval(mut self, interval: Option<Duration>) -> Self {
        self.flush_interval = interval.map(|interval| interval.min(CENTURY));
        self
    }

    /// Keeps only the newest trace, and saves it in snapshots.
    pub fn snapshots(mut self, snapshots: Option<Snapshots>) -> Self {
        self.snapshots = snapshots;
        self
    }

    /// Has tracing start out off, and be switched on and off in turn at these times from the start.
    pub fn schedule(mut self, times: Option<Vec<Duration>>) -> Self {
        self.schedule = times.map(|times| times.iter().map(|time| CENTURY.min(*time)).collect());
        self
    }

    /// Takes commands as perf does, from `fifo:COMMANDS[,ACKS]` or `fd:COMMANDS[,ACKS]`.
    pub fn control(mut self, channel: Option<String>) -> Self {
        self.control = channel;
        self
    }

    /// For a program that makes one recording and does nothing else: SIGQUIT too ends the recording,
    /// and SIGUSR2 takes a snapshot or switches the output. Without privilege it also seeks a share
    /// of the CPU apart from the traced threads. Under autogroup it starts two processes that share
    /// its memory, and under systemd it moves to a cgroup of its own.
    pub fn owns_process(mut self, owns_process: bool) -> Self {
        self.owns_process = owns_process;
        self
    }

    /// Hears what should be known before the recording ends. [`Summary::notes`] then lacks it.
    pub fn on_notice(mut self, listener: fn(&Notice)) -> Self {
        self.listener = Some(listener);
        self
    }

    /// Runs `command`, a program and its arguments, and records until it exits.
    ///
    /// Meanwhile the calling thread drains the rings at a raised priority, and takes SIGINT,
    /// SIGTERM and SIGHUP as requests to end the recording and the command: see
    /// [`Summary::signal`]. For these signals to reach it, the program's other threads must
    /// block them. SIGCHLD is held back, and raised once at the end. The thread's mask and
    /// priority, and the process's signal actions and limits, are left as they were.
    ///
    /// # Errors
    ///
    /// If nothing could be recorded; an earlier recording is then left as it was. A later
    /// failure is in [`Summary::failure`].
    pub fn run(self, command: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Summary> {
        let mut recording = self.start(command)?;
        while recording.poll(Instant::now()) {
            recording.wait();
        }
        recording.finish()
    }

    /// Starts `command` as [`run`](Self::run) does, and leaves the loop to the caller.
    ///
    /// # Errors
    ///
    /// If the request is wrong, or the events or the output cannot be opened.
    pub fn start(
        self,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Recording> {
        Recording::start(self, &Vec::from_iter(command.into_iter().map(Into::into)))
    }

    /// Traces the [`target`](Self::target) into `sink`, and not into a file. The settings for a
    /// command, a file and a priority play no part.
    ///
    /// # Errors
    ///
    /// If the request is wrong, or the events cannot be opened.
    pub fn capture<S: Sink>(self, sink: S) -> Result<Capture<S>> {
        Capture::start(self, sink)
    }

    pub(super) fn favour(&self) -> aux_share::Favour {
        match self.priority {
            Some(0) => aux_share::Favour::None,
            _ => aux_share::Favour::Rank,
        }
    }

    /// Whether each CPU gets a ring, rather than each thread.
    pub(super) fn is_per_cpu(&self) -> bool {
        !self.per_thread || self.target.is_cpu_wide()
    }

    pub(super) fn has_functions(&self) -> bool {
        #[cfg(feature = "flight")]
        return !self.wishes.functions.is_empty();
        #[cfg(not(feature = "flight"))]
        false
    }

    pub(super) fn on_sigusr2(&self) -> Command {
        #[cfg(feature = "flight")]
        if self.store.switch == Some(crate::Switch::Signal) && self.snapshots.is_none() {
            return Command::SwitchOutput;
        }
        Command::Snapshot
    }

    /// Whether it is as well if no snapshot comes.
    pub(super) fn awaits_trigger(&self) -> bool {
        self.has_functions() || self.snapshots.is_some_and(|snapshots| snapshots.on_failure)
    }

    /// Whether the kernel switches tracing on, at the command's exec.
    pub(super) fn traces_from_exec(&self) -> bool {
        self.target == Target::Command && self.schedule.is_none()
    }
}

/// Longer times could overflow a clock's reading.
const CENTURY: Duration = Duration::from_secs(u32::MAX as u64);
