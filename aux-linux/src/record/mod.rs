//! Recording a command, running tasks or whole CPUs to a perf.data.

mod clock;
mod control;
mod emptiness;
mod flight;
mod flush;
mod hardware;
mod history;
pub(crate) mod hold;
mod hotplug;
mod inquest;
mod open;
mod options;
mod priority;
mod rings;
mod roles;
mod rota;
mod session;
pub(crate) mod signals;
mod sink_race;
mod slot;
mod summary;
mod target;
mod terminal;
pub(crate) mod workload;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) use options::{Options, Snapshots, Target};
pub(crate) use summary::Ending;
#[cfg(feature = "cli")]
pub(crate) use summary::Hardware;
pub use summary::Summary;

use crate::plan::RingSizes;
use crate::pmu::EventSpec;
use crate::{Error, ErrorKind, Result, output};

/// Records a command, with its threads and children, to a file that perf decodes.
///
/// ```no_run
/// let summary = aux_linux::Recorder::new().event("intel_pt//u").output("ls.data").run(["ls", "-l"])?;
/// println!("{} bytes of trace, {} losses", summary.trace_bytes(), summary.losses());
/// # Ok::<(), aux_linux::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Recorder(Options);

impl Recorder {
    /// Records user space with this machine's trace PMU, to `perf.data`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The event, in perf's syntax.
    pub fn event(mut self, event: &str) -> Self {
        self.0.event = Some(event.to_owned());
        self
    }

    /// The file to write. Once there is trace, an existing one is kept with `.old` added to its
    /// name. [`Summary::path`] says where the recording went.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.output.output = path.into();
        self
    }

    /// The size of each ring, where the planner's choice will not do.
    pub fn sizes(mut self, sizes: RingSizes) -> Self {
        self.0.sizes = sizes;
        self
    }

    /// Traces only the command's first thread, into one ring.
    pub fn per_thread(mut self, per_thread: bool) -> Self {
        self.0.per_thread = per_thread;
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
        let command = command.into_iter().map(Into::into).collect();
        thread_local!(static TOLD: RefCell<Vec<String>> = RefCell::default());
        let tell = |note: &str| TOLD.with_borrow_mut(|told| told.push(note.into()));
        let (summary, told) = (
            record(&Options {
                command,
                tell,
                ..self.0
            }),
            TOLD.take(),
        );
        summary.map(|mut summary| {
            summary.stored.notes.splice(..0, told);
            summary
        })
    }
}

pub(crate) fn record(options: &Options) -> Result<Summary> {
    // Now, while Ctrl-C can still end the wait.
    let _fifo = output::await_reader(&options.output.output);
    match options.event.as_deref().map(EventSpec::parse).transpose()? {
        #[cfg(all(feature = "step", target_arch = "x86_64"))]
        Some(spec) if spec.pmu == "step" => crate::step::record(spec, options),
        Some(spec) if spec.pmu == "step" => Err(Error::new(
            ErrorKind::Unsupported,
            "this build has no step//, which needs x86-64 and the cargo feature `step`",
        )),
        _ => hardware::record(options),
    }
}
