//! CPUs that go offline and return. Their CPU-wide events do not return with them.

use aux_base::Result;
use aux_core::monitor::Finding;
use aux_core::{GapKind, Position};
use aux_perfdata::procfs;
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::Sink;

use crate::{Drain, Events, Source};

impl<K: Source, S: Sink> Drain<K, S> {
    /// Reports each CPU that has left since the last call.
    pub(crate) fn report_absences(&mut self) -> Result<()> {
        for index in 0..self.pairs.len() {
            if self.pairs[index].is_absent || !self.source.has_lost_cpu(index) {
                continue;
            }
            self.pairs[index].is_absent = true;
            self.service(index)?;
            let head = self.pairs[index].head(&mut self.source);
            let reader = &mut self.pairs[index].reader;
            if !std::mem::take(&mut reader.offline_is_reported) {
                reader.watch(|monitor, report| monitor.gap(GapKind::CpuOffline, head, 0, report));
            }
            self.report(index);
        }
        Ok(())
    }

    /// The record that ruins the head of a CPU as it leaves may itself have been dropped.
    pub(crate) fn explain_impossible_head(&mut self, index: usize) {
        let aux = self.source.ends(index).and_then(|ends| ends.aux);
        if aux.is_some_and(|aux| aux.grant().is_err()) && self.source.has_lost_cpu(index) {
            self.pairs[index].reader.head_is_ruined = true;
        }
    }

    /// Reports those that have left, and traces those that are back. Gives the pairs of these.
    pub(crate) fn follow_hotplug(&mut self) -> Result<Vec<usize>> {
        self.report_absences()?;
        let mut reopened = Vec::new();
        for index in 0..self.pairs.len() {
            if self.pairs[index].is_absent
                && self.source.cpu_is_back(index)
                && self.reopen(index)?
            {
                reopened.push(index);
            }
        }
        if self.must_describe {
            self.must_describe = !self.describe_again()?;
        }
        Ok(reopened)
    }

    /// False if that must wait. Opening fails while the CPU is still on its way up.
    fn reopen(&mut self, index: usize) -> Result<bool> {
        self.service(index)?;
        self.service_samples(index);
        let pair = &mut self.pairs[index];
        if pair.waiting || pair.samples.waiting {
            return Ok(false);
        }
        let reopened = self.source.reopen(index);
        (pair.reader.renamed, pair.reader.trailer.id) = (reopened.renamed, reopened.id);
        if reopened.has_new_rings {
            // Beyond any padding, so that no reader takes the two rings' trace for one.
            let origin = Position(pair.reader.file_position().advance(31).0 & !15);
            pair.follow_new_ring(origin, &mut self.source);
        }
        if !reopened.is_complete {
            return Ok(false);
        }
        pair.is_absent = false;
        self.source.switch(index, Events::Sideband, true)?;
        let head = pair.head(&mut self.source).advance(pair.reader.base);
        pair.reader.findings.push(Finding::Reaches(head));
        if let Some(snapshotter) = self.snapshotter.as_mut().filter(|_| reopened.has_new_rings) {
            snapshotter.begin_ring(index);
        }
        (self.source).switch(index, Events::Samples, self.is_tracing())?;
        self.restart(index)?;
        self.must_describe |= reopened.has_new_rings;
        Ok(true)
    }

    /// Describes every process afresh: some may have mapped code on a returning CPU before its
    /// sideband was back. False if that must wait for room in the sink.
    fn describe_again(&mut self) -> Result<bool> {
        self.sweep()?;
        if !self.is_caught_up() {
            return Ok(false);
        }
        // perf sorts by time, and an earlier record must not undo these.
        let trailer = Trailer {
            time: self.copier.shared.latest_time,
            ..Trailer::default()
        };
        let (out, attr) = (&mut Vec::new(), &self.pairs[0].reader.attr);
        for pid in procfs::processes() {
            procfs::describe_process(&mut Sideband { out, attr, trailer }, pid);
        }
        match &mut self.snapshotter {
            Some(snapshotter) => snapshotter.remember(out),
            None => self.copier.write_records(out),
        }
        Ok(true)
    }
}
