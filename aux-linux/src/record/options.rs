//! What to record, and how.

use std::ffi::OsString;
use std::time::Duration;

use crate::pipeline::Settings;
use crate::plan::RingSizes;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// In perf's syntax; `None` is the machine's trace PMU.
    pub event: Option<String>,
    /// The sampling period, for SPE.
    pub period: Option<u64>,
    pub sizes: RingSizes,
    pub target: Target,
    /// Traced if it is the target; otherwise it only says when to stop. May be empty.
    pub command: Vec<OsString>,
    pub per_thread: bool,
    /// Whether new threads and children are traced too.
    pub inherit: bool,
    pub output: Settings,
    /// `None` leaves it to the driver's needs.
    pub flush_interval: Option<Duration>,
    pub lossless: bool,
    /// The drain's real-time priority; 0 is none, and `None` is the best that is allowed.
    pub priority: Option<u32>,
    pub snapshot: Option<Snapshots>,
    /// With `Some`, tracing starts out off, and is switched on and off at these times.
    pub schedule: Option<Vec<Duration>>,
    /// perf's `--control` argument.
    pub control: Option<String>,
    /// Address filters, in perf's grammar.
    pub filters: Vec<String>,
    /// False in another program, whose SIGQUIT and SIGUSR2 are not ours.
    pub owns_process: bool,
    /// Hears what the user should know before the recording ends.
    pub tell: fn(&str),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    Command,
    Processes(Vec<i32>),
    Threads(Vec<i32>),
    /// Everything on these CPUs, or on all.
    Cpus(Option<Vec<u32>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Snapshots {
    /// The most of each ring that one snapshot keeps.
    pub bytes: Option<u64>,
    pub at_exit: bool,
    pub on_failure: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            event: None,
            period: None,
            sizes: RingSizes::default(),
            target: Target::Command,
            command: Vec::new(),
            per_thread: false,
            inherit: true,
            output: Settings::default(),
            flush_interval: None,
            lossless: false,
            priority: None,
            snapshot: None,
            schedule: None,
            control: None,
            filters: Vec::new(),
            owns_process: false,
            tell: |_| {},
        }
    }
}

impl Options {
    pub fn is_cpu_wide(&self) -> bool {
        matches!(self.target, Target::Cpus(_))
    }

    /// Whether each CPU gets a ring, rather than each thread.
    pub fn is_per_cpu(&self) -> bool {
        !self.per_thread || self.is_cpu_wide()
    }
}
