//! How a recording went.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use aux_core::{Driver, Gap, GapKind};

use crate::Error;
use crate::pipeline::Stored;

/// How a recording went.
#[derive(Debug)]
pub struct Summary {
    /// Sources add their own notes and failures to it.
    pub(crate) stored: Stored,
    pub(crate) event: String,
    pub(crate) ending: Ending,
    /// `None` without a command, or if it is still running.
    pub(crate) status: Option<ExitStatus>,
    /// `None` for a software source.
    pub(crate) hardware: Option<Hardware>,
}

/// Why the source stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    /// The command, or all that we attached to, has exited.
    Finished,
    Signal(i32),
    /// The `stop` command, the size limit or a failure.
    Stopped,
}

#[derive(Debug)]
pub(crate) struct Hardware {
    pub driver: Driver,
    pub rings: usize,
    pub data_bytes: usize,
    pub aux_bytes: usize,
    pub watermark_bytes: u32,
    /// The size of a shared sink that holds less than the ring, as an ETF does.
    pub small_sink: Option<u64>,
    pub real_time: bool,
    /// Whether trace ever had to wait in a ring for room in staging.
    pub staging_filled: bool,
    /// In lossless mode: how long the command was held, and whether the kernel did it.
    pub held: Option<(Duration, bool)>,
    pub snapshots: Option<u64>,
}

impl Summary {
    /// The file that holds the recording, which is not the one asked for if another run took that
    /// name first. `None` for a stream, for a file that someone moved, and for a run with no trace
    /// that left an earlier recording in place.
    pub fn path(&self) -> Option<&Path> {
        self.stored.path.as_deref()
    }

    /// The bytes of trace in the output, with each chunk padded to a multiple of 8.
    pub fn trace_bytes(&self) -> u64 {
        self.stored.trace_bytes
    }

    /// The number of chunks that hold them.
    pub fn chunks(&self) -> u64 {
        self.stored.chunks
    }

    /// The number of gaps that [count as loss](GapKind::is_loss). 0 means that no ring
    /// lost trace; a loss inside the CPU shows only to a decoder.
    pub fn losses(&self) -> u64 {
        self.stored.ledger.losses()
    }

    /// The number of gaps of one kind.
    pub fn count(&self, kind: GapKind) -> u64 {
        self.stored.ledger.count(kind)
    }

    /// The first few hundred gaps. Their times count from the start of the recording.
    pub fn gaps(&self) -> &[Gap] {
        self.stored.ledger.gaps()
    }

    /// What a person should know beside the figures, such as CPUs that were not traced.
    pub fn notes(&self) -> &[String] {
        &self.stored.notes
    }

    /// The signal that ended the recording, if one did. The caller was asked to stop too.
    pub fn signal(&self) -> Option<i32> {
        match self.ending {
            Ending::Signal(signal) => Some(signal),
            Ending::Finished | Ending::Stopped => None,
        }
    }

    /// How the command ended, if it has, and no other part of the program reaped it first.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Why the recording ended early or holds nothing, as with a full disk. What was
    /// recorded until then is in the output.
    pub fn failure(&self) -> Option<&Error> {
        self.stored.failure.as_ref()
    }
}
