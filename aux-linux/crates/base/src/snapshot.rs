//! Why a snapshot was taken.

use std::time::{Duration, SystemTime};

/// One snapshot: why it was taken, for whom, and when.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Why.
    pub reason: Reason,
    /// When, by the wall clock.
    pub time: SystemTime,
    /// The process and the thread that it is about.
    pub thread: Option<(u32, u32)>,
    /// The function that was called, or the process that died. It may be empty.
    pub name: String,
    /// The signal that the process died of, or that ended the recording.
    pub signal: Option<i32>,
    /// How long the call took, or had taken.
    pub took: Option<Duration>,
    /// How long the thread could run on before the trace ends. `None` if it could not.
    pub late: Option<Duration>,
}

/// Why a [`Snapshot`] was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// Someone asked for it.
    Request,
    /// The recording ended.
    End,
    /// The command exited with a status other than 0.
    Failure,
    /// A signal ended the recording.
    Signal,
    /// A process died of a signal.
    Death,
    /// A function was called.
    Call,
    /// A call returned, and had been slow.
    SlowCall,
    /// A slow call had still not returned.
    StuckCall,
    /// One that only a later release knows.
    Unknown,
}

impl Reason {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::End => "end",
            Self::Failure => "failure",
            Self::Signal => "signal",
            Self::Death => "death",
            Self::Call => "call",
            Self::SlowCall => "slow_call",
            Self::StuckCall => "stuck_call",
            Self::Unknown => "unknown",
        }
    }
}

impl Snapshot {
    /// One that is taken now, and is about no thread.
    pub fn now(reason: Reason) -> Self {
        Self {
            reason,
            time: SystemTime::now(),
            thread: None,
            name: String::new(),
            signal: None,
            took: None,
            late: None,
        }
    }

    /// Whether a process died of a fault of its own, or aborted.
    pub fn is_crash(&self) -> bool {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let faults = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];
        self.reason == Reason::Death && faults.map(Some).contains(&self.signal)
    }

    /// [`time`](Self::time), in nanoseconds from the start of 1970.
    pub fn unix_nanos(&self) -> u64 {
        let since = self.time.duration_since(SystemTime::UNIX_EPOCH);
        since.unwrap_or_default().as_nanos() as u64
    }
}
