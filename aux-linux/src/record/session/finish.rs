//! The end of a recording from a trace PMU: the last trace, the command, the output and the summary.

use aux_base::mention::LOSSLESS;
use aux_command::Child;
use aux_drain::{Drain, Source};

use super::HardwareSession;
use crate::record::emptiness::explain_emptiness;
use crate::record::{Ending, Hardware, Summary};
use crate::{Error, Result};
use aux_host::{Gauge, Sysfs};

impl HardwareSession {
    pub(super) fn conclude(mut self, failure: Option<Error>) -> Result<Summary> {
        // A command that could not be run exits too.
        let failure = failure.or_else(|| {
            self.child
                .iter_mut()
                .try_for_each(Child::confirm_exec)
                .err()
        });
        let mut notes = Vec::new();
        let drained = self.drain_the_rest(&mut notes);
        let hardware = self.hardware();
        let is_sampled = hardware.is_sampled;

        let Self {
            drain,
            priority,
            mut child,
            holding,
            signals,
            ..
        } = self;
        let Drain { source, copier, .. } = drain;
        drop((source, priority));
        let (event, ending) = (
            self.configured.events[0].name.clone(),
            self.ending.unwrap_or(Ending::Stopped),
        );
        let summary = Summary::of(
            copier,
            failure.or(drained.err()),
            event,
            ending,
            self.notices.kept,
        );
        (child.iter_mut()).for_each(|child| child.terminate(&signals));
        if let Some(pid) = holding.and_then(|(_, group)| group.escaped) {
            notes.push(format!(
                "process {pid} left the command's process group, so {LOSSLESS} could not hold it"
            ));
        }

        let mut summary = summary?;
        (summary.hardware, summary.tally) = (Some(hardware), self.tally);
        child.iter().for_each(|child| summary.note_command(child));
        notes.into_iter().for_each(|note| summary.note(note));
        match is_sampled {
            true if summary.samples() == 0 => {
                summary.note("no trace arrived: no event of its group took a sample".into())
            }
            true => {}
            false => explain_emptiness(&self.recorder, &self.configured, &mut summary),
        }
        Ok(summary)
    }

    /// Call it before a file ends.
    pub(in crate::record) fn look_for_latecomers(&mut self) {
        let found =
            (self.subjects.latecomers(&Sysfs::root())).filter(|_| self.recorder.is_per_cpu());
        if found.is_some() && std::mem::replace(&mut self.latecomers, found).is_none() {
            self.drain.note_unattached();
        }
    }

    fn drain_the_rest(&mut self, notes: &mut Vec<String>) -> Result<()> {
        self.look_for_latecomers();
        notes.extend(self.latecomers.take());
        let status = self.child.as_ref().and_then(|child| child.status);
        if status.is_some_and(|it| it.code().is_none()) {
            self.drain.note_any_pause();
        }
        let stopped = self.drain.stop();
        // Now, since the output may keep us waiting.
        self.release_hold();
        #[cfg(feature = "flight")]
        let triggered = self.end_flight(notes);
        self.dismiss_command();
        let finished = stopped.and_then(|was_tracing| self.drain.finish(was_tracing));
        #[cfg(feature = "flight")]
        let finished = finished.and_then(|()| {
            (triggered.into_iter()).try_for_each(|snapshot| self.snapshot(snapshot))
        });
        let finished = finished
            .and_then(|()| self.final_snapshot())
            .and_then(|()| self.drain.require_starts());
        notes.extend(self.drain.take_notes());
        if (self.drain.snapshotter.as_ref())
            .is_some_and(|snapshotter| snapshotter.wrap_was_uncertain)
        {
            (self.notices).tell(
                "a snapshot could not tell whether its ring had wrapped, and may lack older trace",
            );
        }
        finished
    }

    /// Asks the command to end, if it has outlived the recording.
    fn dismiss_command(&mut self) {
        if let Some(child) = self.child.as_mut().filter(|child| !child.has_ended()) {
            child.ask_to_end(self.signals.endings.request().map(|request| request.first));
            if self.ending == Some(Ending::Finished) {
                // It was only a timer, and outlived those that we attached to.
                self.ending = Some(Ending::Stopped);
            }
        }
    }

    fn final_snapshot(&mut self) -> Result<()> {
        let (ending, sink) = (
            self.ending.unwrap_or(Ending::Stopped),
            &mut self.drain.copier.sink,
        );
        let last = (self.tally).conclude(&self.recorder, ending, self.child.as_ref(), None, sink);
        last.map_or(Ok(()), |snapshot| self.snapshot(snapshot))
    }

    fn hardware(&self) -> Hardware {
        let (capture, plan) = (&self.drain.source, &self.drain.source.plan);
        // An ETR's size is the ring's or more. An ETF's is fixed, and if it was never seen in use,
        // as on a single CPU, that of an ETF which was last set to circle will do.
        let sink_bytes = self.flushing.as_ref().and_then(|(schedule, gauges)| {
            (schedule.sink_bytes).or_else(|| gauges.iter().filter_map(Gauge::size_if_used).min())
        });
        Hardware {
            driver: capture.request.driver,
            rings: (0..capture.pair_count())
                .filter(|&pair| capture.has_trace(pair))
                .count(),
            data_bytes: plan.data_bytes(),
            aux_bytes: plan.aux_bytes(),
            sample_bytes: capture.request.has_samples().then(|| plan.sample_bytes()),
            is_sampled: capture.request.is_sampled(),
            watermark_bytes: plan.watermark_bytes(),
            small_sink: sink_bytes.filter(|&size| size < plan.aux_bytes() as u64),
            real_time: self.priority.is_real_time(),
            own_group: self.priority.has_own_group(),
            staging_filled: self.drain.sink_filled,
            held: (self.holding.as_ref()).map(|(hold, _)| (hold.total, hold.by_kernel)),
        }
    }
}
