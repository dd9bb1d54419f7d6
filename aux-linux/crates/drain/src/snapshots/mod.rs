//! Snapshots: trace circles in the rings, and sideband in memory, until one is taken.

mod history;

use std::collections::BTreeSet;

use aux_base::Result;
use aux_core::monitor::Finding;
use aux_core::record::{Aux, Body, Header, kind};
use aux_core::snapshot::Rule;
use aux_core::{Attr, AuxFlags, Driver, GapKind, Position};
use aux_perfdata::sink::{RecordSink, Sink};
use zerocopy::IntoBytes;

use self::history::{ProcessHistory, RingHistory, is_local, records};
use crate::pair::Pair;
use crate::{Copier, Source};

/// More than the longest record.
const BATCH_BYTES: usize = 64 << 10;
/// A context switch's records are about this many times longer than the least trace of one.
const SIDEBAND_PER_TRACE: usize = 8;
/// What a shared sink's driver puts where the sink had wrapped. In overwrite mode it sets no flag.
const BARRIER: [u8; 16] = 0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff_u128.to_le_bytes();

pub struct Snapshotter {
    driver: Driver,
    limit: usize,
    batch: Batch,
    processes: ProcessHistory,
    ring_bytes: u64,
    /// These five are by pair.
    histories: Vec<RingHistory>,
    /// Apart, so that they cannot crowd out what the trace needs.
    samples: Vec<RingHistory>,
    rules: Vec<Rule>,
    /// Where the last snapshot paused the ring's trace.
    pauses: Vec<Option<Pause>>,
    /// As the kernel last published them.
    heads: Vec<Position>,
    pub wrap_was_uncertain: bool,
}

/// Tasks stop and start one by one, so it has a stretch of trace to either side.
#[derive(Clone, Copy)]
struct Pause {
    at: Position,
    before: u64,
    after: u64,
}

impl Pause {
    fn findings(self) -> impl Iterator<Item = Finding> {
        let sides = [self.before.min(self.at.0).wrapping_neg(), self.after];
        let sides = sides.into_iter().filter(|&bytes| bytes != 0);
        let reaches = sides.map(move |bytes| Finding::Reaches(self.at.advance(bytes)));
        std::iter::once(Finding::Gap(GapKind::Pause, self.at, 0)).chain(reaches)
    }
}

/// Records on their way to the history.
struct Batch(Vec<u8>);

impl RecordSink for Batch {
    fn record(&mut self, record: [&[u8]; 2]) -> Option<&mut [u8]> {
        let start = self.0.len();
        (start + record[0].len() + record[1].len() <= BATCH_BYTES).then(|| {
            record
                .iter()
                .for_each(|part| self.0.extend_from_slice(part));
            &mut self.0[start..]
        })
    }
}

impl Snapshotter {
    /// For `rings` rings of `ring_bytes`, and snapshots of at most `limit`. The history takes
    /// `history_bytes`, and more where a ring reaches further back than that.
    pub fn new(
        (attr, driver): (Attr, Driver),
        (rings, ring_bytes): (usize, usize),
        limit: usize,
        history_bytes: usize,
        processes: Option<BTreeSet<i32>>,
    ) -> Self {
        let least = (history_bytes / 4 / rings).max(BATCH_BYTES / 4);
        let most = (history_bytes / 2).max(ring_bytes.saturating_mul(SIDEBAND_PER_TRACE));
        Self {
            driver,
            limit,
            batch: Batch(Vec::new()),
            processes: ProcessHistory::new(attr, history_bytes / 4, processes),
            histories: (0..rings).map(|_| RingHistory::new(least, most)).collect(),
            samples: (0..rings)
                .map(|_| RingHistory::new(least, 2 * least.max(ring_bytes)))
                .collect(),
            rules: vec![Rule::new(driver); rings],
            ring_bytes: ring_bytes as u64,
            pauses: vec![None; rings],
            heads: vec![Position(0); rings],
            wrap_was_uncertain: false,
        }
    }

    /// The pair has a new, empty ring.
    pub fn begin_ring(&mut self, index: usize) {
        self.rules[index] = Rule::new(self.driver);
        // The AUX records tell of trace that went with the old one.
        let [_, older, newer] = self.histories[index].take(&|| None);
        self.histories[index].newer.gaps = [older.gaps, newer.gaps].concat();
    }

    /// Empties a pair's data ring into the history.
    pub(crate) fn absorb(
        &mut self,
        pair: &mut Pair,
        source: &mut dyn Source,
        copier: &mut Copier<impl Sink>,
    ) {
        let index = pair.number;
        while let Some(ends) = source.ends(index) {
            self.batch.0.clear();
            let all_taken =
                (pair.reader).take_records(ends.data, &mut self.batch, &mut copier.shared);
            copier.sink.foresee(&self.batch.0);
            for record in records(&self.batch.0) {
                match is_local(&record) {
                    true => {
                        self.histories[index].add(record.slices()[0], &|| source.fingerprint(index))
                    }
                    false => self.processes.add(&record, &self.histories),
                }
            }
            if all_taken {
                break;
            }
        }
        self.keep_gaps(pair);
        copier.report(&mut pair.reader);
    }

    pub(crate) fn keep_samples(&mut self, index: usize, samples: &[u8], source: &dyn Source) {
        let look = || source.fingerprint(index);
        records(samples).for_each(|sample| self.samples[index].add(sample.slices()[0], &look));
    }

    /// Keeps the pair's gaps for the snapshot that they fall in. Those that harm all later
    /// trace are left to be reported at once.
    pub(crate) fn keep_gaps(&mut self, pair: &mut Pair) {
        let (gaps, here) = (
            &mut self.histories[pair.number].newer.gaps,
            pair.reader.file_position(),
        );
        let mut keep = |gap| {
            if gaps.last() != Some(&gap) {
                gaps.push(gap);
            }
        };
        pair.reader.findings.retain_mut(|finding| match finding {
            Finding::Gap(GapKind::LostRecords, at, _) => {
                // The restart that follows breaks the trace that is still in the ring.
                keep((GapKind::Restart, 0));
                *at = here;
                true
            }
            Finding::Gap(GapKind::Detached | GapKind::Unattached | GapKind::LostSamples, at, _) => {
                *at = here;
                true
            }
            Finding::Gap(GapKind::Collision, ..) => false,
            &mut Finding::Gap(kind, _, amount) => {
                keep((kind, amount));
                false
            }
            Finding::Reaches(_) => false,
        });
    }

    /// Adds records of our own to the history.
    pub fn remember(&mut self, ours: &[u8]) {
        records(ours).for_each(|record| self.processes.add(&record, &self.histories));
    }

    /// Call it before tracing is paused for a snapshot.
    pub(crate) fn note_heads(&mut self, source: &dyn Source) {
        (0..self.heads.len()).for_each(|index| _ = self.advance(index, source));
    }

    /// Call it once tracing is on again.
    pub(crate) fn resumed(&mut self, source: &dyn Source) {
        for index in 0..self.heads.len() {
            let after = self.advance(index, source);
            self.pauses[index]
                .iter_mut()
                .for_each(|pause| pause.after = after);
        }
    }

    /// How far the head has moved since the last look, less any whole laps.
    fn advance(&mut self, index: usize, source: &dyn Source) -> u64 {
        let head = source.circling_head(index);
        head.since(std::mem::replace(&mut self.heads[index], head)) % self.ring_bytes
    }

    /// Writes each ring's new trace, and the history. Tracing must be off on every pair, since
    /// a shared sink gives up its trace only when its last user stops.
    pub(crate) fn snapshot(
        &mut self,
        pairs: &mut [Pair],
        source: &mut dyn Source,
        copier: &mut Copier<impl Sink>,
    ) -> Result<()> {
        pairs
            .iter_mut()
            .for_each(|pair| self.absorb(pair, source, copier));
        let mut forgotten = self.processes.fell_short;
        for records in self.processes.take(copier.shared.latest_time) {
            copier.write_records(&records);
        }
        for (index, pair) in pairs.iter_mut().enumerate() {
            let (pause, before) = (self.pauses[index].take(), self.advance(index, source));
            (pair.reader.findings).extend(pause.into_iter().flat_map(Pause::findings));
            let start = self.write_trace(pair, source, copier)?;
            let reader = &mut pair.reader;
            let end = reader.file_position();
            let mut stretches = self.histories[index].take(&|| source.fingerprint(index));
            if start != end {
                self.pauses[index] = Some(Pause {
                    at: end,
                    before,
                    after: 0,
                });
                let gap = std::mem::take(&mut forgotten).then_some((GapKind::Forgotten, 0));
                stretches[0].gaps.extend(gap);
            }
            for mut stretch in stretches {
                if self.driver.pairs_records() {
                    stretch.records = clipped(&stretch.records, start);
                }
                copier.write_records(&stretch.records);
                reader.findings.extend(collisions(&stretch.records));
                for (kind, amount) in stretch.gaps {
                    reader
                        .findings
                        .extend([Finding::Gap(kind, start, amount), Finding::Reaches(end)]);
                }
            }
            for stretch in self.samples[index].take(&|| source.fingerprint(index)) {
                copier.write_records(&stretch.records);
                let samples =
                    records(&stretch.records).filter(|it| it.header().kind == kind::SAMPLE);
                copier.samples.taken += samples.count() as u64;
                let forgotten = |_| Finding::Gap(GapKind::LostSamples, start, 0);
                reader.findings.extend(stretch.gaps.iter().map(forgotten));
            }
            copier.report(reader);
        }
        Ok(())
    }

    /// Returns where in the file's positions it starts.
    fn write_trace(
        &mut self,
        pair: &mut Pair,
        source: &mut dyn Source,
        copier: &mut Copier<impl Sink>,
    ) -> Result<Position> {
        let Some((head, ring)) = source.freeze(pair.number)? else {
            return Ok(pair.reader.file_position());
        };
        let mut snapshot = self.rules[pair.number].take(head, ring, self.limit);
        if let Some(packet) = self.driver.sync_packet() {
            snapshot = snapshot.reaching_back_to(&packet, self.limit);
        }
        self.wrap_was_uncertain |= snapshot.wrap_is_uncertain();
        if self.driver.needs_flush() {
            let frames = snapshot
                .slices()
                .into_iter()
                .flat_map(|slice| slice.chunks(BARRIER.len()));
            for (frame, offset) in frames.zip((0..).step_by(BARRIER.len())) {
                let at = snapshot.position().advance(offset);
                if frame == BARRIER
                    && (offset > 0 || at == pair.reader.position && at != Position(0))
                {
                    let at = at.advance(pair.reader.base);
                    pair.reader
                        .findings
                        .push(Finding::Gap(GapKind::Truncated, at, 0));
                }
            }
        }
        copier.write_trace(&pair.reader, snapshot.position(), snapshot.slices());
        pair.reader.position = snapshot.position().advance(snapshot.len() as u64);
        Ok(snapshot.position().advance(pair.reader.base))
    }
}

/// `history` without what its AUX records say of trace before `start`: perf complains of a
/// record that no chunk wholly contains, and drops it.
fn clipped(history: &[u8], start: Position) -> Vec<u8> {
    let mut kept = Vec::with_capacity(history.len());
    for record in records(history) {
        let at = kept.len();
        kept.extend_from_slice(record.slices()[0]);
        // In overwrite mode the offset is the segment's end.
        match record.body() {
            Body::Aux(aux) if start.is_before(Position(aux.offset)) => {
                let size = aux.size.min(Position(aux.offset).since(start));
                let _ = Aux { size, ..aux }.write_to_prefix(&mut kept[at + size_of::<Header>()..]);
            }
            Body::Aux(aux) if aux.size > 0 => kept.truncate(at),
            _ => {}
        }
    }
    kept
}

fn collisions(history: &[u8]) -> impl Iterator<Item = Finding> {
    records(history).filter_map(|record| match record.body() {
        Body::Aux(aux) if aux.flags.contains(AuxFlags::COLLISION) => {
            Some(Finding::Gap(GapKind::Collision, Position(aux.offset), 0))
        }
        _ => None,
    })
}
