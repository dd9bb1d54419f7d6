//! How a recording went.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use aux_base::counted;
use aux_command::Child;
use aux_core::{Driver, Gap, GapKind, Ledger};
use aux_drain::{Copier, LISTED_GAPS};
use aux_store::Stored;

use super::recording::Store;
use super::tally::Tally;
use crate::{Error, Notice, Result, Snapshot};

/// How a recording went.
#[derive(Debug)]
pub struct Summary {
    pub(super) stored: Stored,
    ledger: Box<Ledger<LISTED_GAPS>>,
    samples: u64,
    duration: Duration,
    event: String,
    ending: Ending,
    status: Option<ExitStatus>,
    pub(super) hardware: Option<Hardware>,
    notices: Vec<Notice>,
    notes: Vec<String>,
    pub(super) tally: Tally,
}

/// Why a recording ended.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Ending {
    /// The command, or all that we attached to, has exited.
    Finished,
    /// This signal came.
    Signal(i32),
    /// [`Command::Stop`](crate::Command::Stop), the size limit or a failure.
    Stopped,
}

/// How the trace hardware was used.
#[derive(Debug)]
#[non_exhaustive]
pub struct Hardware {
    /// The driver that filled the rings.
    pub driver: Driver,
    /// How many AUX rings there were.
    pub rings: usize,
    /// The size of each data ring.
    pub data_bytes: usize,
    /// The size of each AUX ring.
    pub aux_bytes: usize,
    /// The size of each ring of samples, if events sampled beside the trace.
    pub sample_bytes: Option<usize>,
    /// Whether the trace is only in their samples.
    pub is_sampled: bool,
    /// The trace between two wakeups; 0 for snapshots.
    pub watermark_bytes: u32,
    /// The size of a shared sink that holds less than the ring, as an ETF does.
    pub small_sink: Option<u64>,
    /// Whether the rings were emptied at real-time priority.
    pub real_time: bool,
    /// Whether they were emptied in a scheduling group apart from the command's threads.
    pub own_group: bool,
    /// Whether trace ever had to wait in a ring for room in staging.
    pub staging_filled: bool,
    /// In lossless mode: how long the command was held, and whether the kernel did it.
    pub held: Option<(Duration, bool)>,
}

impl Summary {
    /// Completes the output of a source that may have ended in a `failure`.
    pub(super) fn of(
        copier: Copier<Store>,
        failure: Option<Error>,
        event: String,
        ending: Ending,
        notices: Vec<Notice>,
    ) -> Result<Self> {
        let (duration, mut ledger) = (copier.elapsed(), copier.ledger);
        let mut stored = copier.sink.finish(failure)?;
        if let Some(gap) = stored.unwritten(duration.as_nanos() as u64) {
            ledger.log(gap);
        }
        let mut late = std::mem::take(&mut stored.notes);
        late.extend((copier.samples.throttles > 0).then(|| {
            let times = counted(copier.samples.throttles, "time");
            format!("the kernel held samples back {times}, as they came faster than kernel.perf_event_max_sample_rate")
        }));
        let mut summary = Self {
            stored,
            ledger,
            samples: copier.samples.taken,
            duration,
            event,
            ending,
            status: None,
            hardware: None,
            tally: Tally::default(),
            notes: notices.iter().map(Notice::to_string).collect(),
            notices,
        };
        late.into_iter().for_each(|note| summary.note(note));
        Ok(summary)
    }

    pub(super) fn note(&mut self, text: String) {
        let notice = Notice::from(text);
        self.notes.push(notice.to_string());
        self.notices.push(notice);
    }

    /// Call it once the command has been told to end.
    pub(super) fn note_command(&mut self, child: &Child) {
        self.status = child.status;
        if !child.has_ended() {
            self.note(format!(
                "the command (process {}) ignored SIGTERM, and is still running",
                child.pid
            ));
        }
    }

    /// The event's name in the file.
    pub fn event(&self) -> &str {
        &self.event
    }

    /// How long the recording ran.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// Why it ended.
    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// `None` for `step//`.
    pub fn hardware(&self) -> Option<&Hardware> {
        self.hardware.as_ref()
    }

    /// How many snapshots were taken, if any could be.
    pub fn snapshots_taken(&self) -> Option<u64> {
        self.tally.taken
    }

    /// The command's death, if a signal ended it before we did. Under `step//`, or else a child's crash.
    pub fn death(&self) -> Option<&Snapshot> {
        self.tally.death.as_ref()
    }

    /// The last 100 snapshots, oldest first.
    pub fn snapshots(&self) -> &[Snapshot] {
        &self.tally.newest
    }

    /// How many triggers came too soon after another to get a snapshot.
    pub fn skipped_triggers(&self) -> u64 {
        self.tally.skipped
    }

    /// How many timed calls may have been slow, though their return was not seen.
    pub fn untimed_calls(&self) -> u64 {
        self.tally.untimed
    }

    /// The files that hold the recording, oldest first. Of a series that deletes none, the last 1,024.
    pub fn files(&self) -> &[PathBuf] {
        (self.stored.series.as_ref()).map_or(self.stored.path.as_slice(), |(files, _)| files)
    }

    /// How many there have been, with those that were deleted.
    pub fn files_written(&self) -> u64 {
        (self.stored.series.as_ref()).map_or(self.files().len() as u64, |(_, count)| *count)
    }

    /// The size of the output, over all its files.
    pub fn file_bytes(&self) -> u64 {
        self.stored.file_bytes
    }

    /// Whether [`Recorder::max_bytes`](crate::Recorder::max_bytes) ended it.
    pub fn size_limit_reached(&self) -> bool {
        self.stored.size_limit_reached
    }

    /// Whether no file was kept, since there was no trace.
    pub fn was_dropped(&self) -> bool {
        self.stored.dropped
    }

    /// The file that holds the recording, which is not the one asked for if another run took that
    /// name first. `None` for a stream, for a file that someone moved, and for a run with no trace
    /// that left an earlier recording in place. Of a series, the last.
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

    /// The number of samples that events beside the trace took, less those that were lost.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The number of gaps that [count as loss](GapKind::is_loss). 0 means that no ring
    /// lost trace; a loss inside the CPU shows only to a decoder.
    pub fn losses(&self) -> u64 {
        self.ledger.losses()
    }

    /// The number of gaps of one kind.
    pub fn count(&self, kind: GapKind) -> u64 {
        self.ledger.count(kind)
    }

    /// The sum of their [amounts](Gap::amount).
    pub fn amount(&self, kind: GapKind) -> u64 {
        self.ledger.amount(kind)
    }

    /// The first few hundred gaps. Their times count from the start of the recording.
    pub fn gaps(&self) -> &[Gap] {
        self.ledger.gaps()
    }

    /// What a person should know beside the figures, such as CPUs that were not traced.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The same, for a program that has names of its own for the settings.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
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
