//! The snapshots that were taken and those that were not, and how the command ended.

use std::os::unix::process::ExitStatusExt;

use aux_command::Child;
use aux_perfdata::sink::Sink;

use super::{Ending, Recorder};
use crate::{Reason, Snapshot};

const MOST_LISTED: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Tally {
    /// `None` if there can be none.
    pub taken: Option<u64>,
    pub newest: Vec<Snapshot>,
    pub skipped: u64,
    pub untimed: u64,
    pub death: Option<Snapshot>,
}

impl Tally {
    pub fn for_recorder(recorder: &Recorder) -> Self {
        Self {
            taken: recorder.snapshots.map(|_| 0),
            ..Self::default()
        }
    }

    pub fn add(&mut self, snapshot: Snapshot) {
        self.taken = self.taken.map(|taken| taken + 1);
        if self.newest.len() == MOST_LISTED {
            self.newest.remove(0);
        }
        self.newest.push(snapshot);
    }

    /// Tells `sink` why the recording ended, and gives the snapshot to end with. A source that
    /// has seen a `death` knows more of it than the command's status tells.
    pub fn conclude(
        &mut self,
        recorder: &Recorder,
        ending: Ending,
        child: Option<&Child>,
        death: Option<&Snapshot>,
        sink: &mut impl Sink,
    ) -> Option<Snapshot> {
        let mut end = Snapshot::now(Reason::End);
        match (ending, child.and_then(|child| Some((child, child.status?)))) {
            // As when `timeout` ends a command that hangs.
            (Ending::Signal(signal), _) => {
                (end.reason, end.signal) = (Reason::Signal, Some(signal))
            }
            (Ending::Finished, Some((child, status))) if !status.success() => {
                let pid = child.pid.as_raw_pid() as u32;
                (end.thread, end.name) = (Some((pid, pid)), child.name.to_string_lossy().into());
                end.signal = status.signal();
                end.reason = end.signal.map_or(Reason::Failure, |_| Reason::Death);
            }
            _ => {}
        }
        let seen = death.filter(|death| death.is_crash() || end.reason == Reason::Death);
        let cause = seen.unwrap_or(&end);
        self.death = Some(cause.clone()).filter(|cause| cause.reason == Reason::Death);
        if cause.reason != Reason::End {
            sink.ending(cause);
        }
        let wanted = recorder.snapshots?;
        let process = |snapshot: &Snapshot| snapshot.thread.map(|(pid, _)| pid);
        let is_its_death =
            |taken: &Snapshot| taken.reason == Reason::Death && process(taken) == process(&end);
        match wanted.on_failure
            && end.reason != Reason::End
            && !self.newest.iter().any(is_its_death)
        {
            true => Some(end),
            false => wanted.at_exit.then(|| Snapshot::now(Reason::End)),
        }
    }
}
