//! The samples of events beside the trace. They have a ring of their own beside each pair, and
//! leave it only while the sink can spare the room, so a flood of them costs no trace.

use std::time::Duration;

use aux_core::GapKind;
use aux_core::SampleType;
use aux_core::monitor::Finding;
use aux_core::record::{Body, Header, Lost, Record, Records, kind};
use aux_perfdata::sink::Sink;
use zerocopy::IntoBytes;

use crate::{Drain, Source};

/// How soon samples that had to wait are offered again.
const RETRY: Duration = Duration::from_millis(5);
/// A sample begins with its event's id, an address and a thread.
const ID_AT: usize = size_of::<Header>();
const TIME_AT: usize = ID_AT + 3 * size_of::<u64>();

#[derive(Default)]
pub(crate) struct Samples {
    /// Whether some are in the ring for want of room, and whether some were at the last tick too.
    pub waiting: bool,
    is_overdue: bool,
    /// Those that the kernel has told of dropping.
    told_lost: u64,
    /// Those that perf has yet to hear of, and those that the ledger has yet to.
    untold: u64,
    unreported: u64,
}

/// What has become of all samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleCounts {
    pub taken: u64,
    /// How often the kernel stopped an event that sampled too fast.
    pub throttles: u64,
}

impl<K: Source, S: Sink> Drain<K, S> {
    /// Empties the ring of samples beside a pair, as far as the sink has room to spare.
    pub fn service_samples(&mut self, index: usize) {
        self.take_samples(index, false);
    }

    /// With `drops`, those for which there is no room are given up.
    fn take_samples(&mut self, index: usize, drops: bool) {
        let Some(ring) = self.source.samples(index) else {
            return;
        };
        let (pair, copier) = (&mut self.pairs[index], &mut self.copier);
        let Ok(mut grant) = ring.grant() else {
            ring.skip_to_head();
            pair.samples.unreported += 1;
            return;
        };
        let is_timed = pair.reader.attr.sample_type.contains(SampleType::TIME);
        let (mut passed, mut batch) = (0, Vec::new());
        for record in Records::new(grant.slices()).map_while(Result::ok) {
            let is_closed = copier.sink.is_closed();
            let copy = match &self.snapshotter {
                Some(_) => {
                    let start = batch.len();
                    record.slices().iter().for_each(|part| batch.extend(*part));
                    Some(&mut batch[start..])
                }
                None if copier.sink.has_room_for_samples() => copier.sink.record(record.slices()),
                None => None,
            };
            let (is_sample, is_kept) = (record.header().kind == kind::SAMPLE, copy.is_some());
            match copy {
                Some(copy) => rename(&pair.reader.renamed, is_sample, copy),
                None if drops || is_closed => {}
                None => break,
            }
            let lost = pair.samples.note(&record, is_kept);
            if !is_closed {
                pair.samples.untold += if is_kept { 0 } else { lost };
                pair.samples.unreported += lost;
            }
            copier.samples.taken += u64::from(is_sample && is_kept && self.snapshotter.is_none());
            copier.samples.throttles += u64::from(record.header().kind == kind::THROTTLE);
            if is_sample && is_timed {
                let latest = &mut copier.shared.latest_time;
                *latest = record
                    .read(TIME_AT)
                    .map_or(*latest, |time: u64| time.max(*latest));
            }
            passed += usize::from(record.header().size);
        }
        pair.samples.waiting = passed < grant.len();
        grant.release_first(passed);
        if pair.samples.waiting {
            self.retry.get_or_insert(copier.now() + RETRY);
        }
        match &mut self.snapshotter {
            Some(snapshotter) => snapshotter.keep_samples(index, &batch, &self.source),
            // The trace's own records must not find the sink's room for records taken.
            None if passed > 0 => _ = copier.sink.end_chunk(),
            None => {}
        }
    }

    /// False if some still wait, so that perf cannot yet be told that a round has ended. They
    /// wait for one tick, since a file with no rounds does not survive a kill.
    pub(crate) fn sweep_samples(&mut self) -> bool {
        for index in 0..self.pairs.len() {
            self.take_samples(index, self.pairs[index].samples.is_overdue);
            let samples = &mut self.pairs[index].samples;
            samples.is_overdue = samples.waiting;
            self.report_samples(index);
        }
        !self.pairs.iter().any(|pair| pair.samples.waiting)
    }

    /// Takes all that are in the rings, waiting for room, and asks the kernel what it has dropped.
    pub(crate) fn finish_samples(&mut self) {
        for index in 0..self.pairs.len() {
            self.service_samples(index);
            while self.pairs[index].samples.waiting {
                self.copier.sink.end_chunk();
                self.copier.sink.hand_over();
                std::thread::sleep(RETRY);
                self.take_samples(index, self.copier.sink.must_stop());
            }
            let samples = &mut self.pairs[index].samples;
            let lost = self.source.lost_samples(index).unwrap_or(0);
            let untold = lost.saturating_sub(samples.told_lost);
            (samples.untold, samples.unreported) =
                (samples.untold + untold, samples.unreported + untold);
            self.report_samples(index);
        }
    }

    fn report_samples(&mut self, index: usize) {
        let pair = &mut self.pairs[index];
        if let lost @ 1.. = std::mem::take(&mut pair.samples.unreported) {
            let gap = Finding::Gap(GapKind::LostSamples, pair.reader.file_position(), lost);
            pair.reader.findings.push(gap);
            self.report(index);
        }
        if let lost @ 1.. = self.pairs[index].samples.untold {
            let record = self.lost_record(index, lost);
            if self.copier.sink.record([&record, &[]]).is_some() {
                self.pairs[index].samples.untold = 0;
            }
        }
    }
}

impl Samples {
    /// How many samples this record is the loss of.
    fn note(&mut self, record: &Record, is_kept: bool) -> u64 {
        match record.body() {
            Body::Lost(Lost { lost, .. }) => {
                self.told_lost += lost;
                lost
            }
            _ => u64::from(record.header().kind == kind::SAMPLE && !is_kept),
        }
    }
}

/// Gives the record of a reopened event the id that the file knows. All but a sample end with it.
fn rename(renamed: &[(u64, u64)], is_sample: bool, record: &mut [u8]) {
    let id = match is_sample {
        true => record
            .get_mut(ID_AT..)
            .and_then(<[u8]>::first_chunk_mut::<8>),
        false => record.last_chunk_mut(),
    };
    if let Some(id) = id
        && let Some((_, known)) = renamed.iter().find(|(new, _)| new.as_bytes() == id)
    {
        *id = known.to_ne_bytes();
    }
}
