//! The newest part of the tape, kept for a snapshot in stretches that each decode by themselves.

use std::collections::VecDeque;

use aux_base::Snapshot;
use aux_core::monitor::Finding;
use aux_core::{GapKind, Position};
use aux_drain::{Copier, PairReader};
use aux_perfdata::sink::Sink;

use crate::processor::Processor;
use crate::rings::new_reader;
use crate::tape::{PIECE_BYTES, Piece};

/// So a snapshot has at least seven eighths of what it may.
const STRETCHES: usize = 8;
/// A stretch has at least one of the tape's pieces.
const LEAST_BYTES: usize = STRETCHES * PIECE_BYTES;
/// Threads that do little but switch make this many times more records than trace.
const RECORDS_PER_TRACE: usize = 4;

pub(super) struct History {
    /// The most trace in a snapshot.
    limit: usize,
    stretches: VecDeque<Stretch>,
    /// Its position is the end of all trace so far.
    reader: PairReader,
    /// Where the last snapshot with trace ended.
    saved: Option<Position>,
}

#[derive(Default)]
struct Stretch {
    trace: Vec<u8>,
    /// They begin with the names and the mappings as they were at its start.
    records: Vec<u8>,
    /// Each with its time.
    gaps: Vec<(Finding, u64)>,
    size: usize,
}

impl History {
    pub fn new(limit: usize) -> Self {
        Self {
            limit: limit.max(LEAST_BYTES),
            stretches: [Stretch::default()].into(),
            reader: new_reader(),
            saved: None,
        }
    }

    /// Takes the tape's pieces.
    pub fn absorb(&mut self, processor: &mut Processor, copier: &mut Copier<impl Sink>) {
        self.add(processor, copier);
        if (self.stretches.back()).is_some_and(|last| last.size >= self.limit / STRETCHES) {
            processor.shared.tape.begin_anew();
            self.add(processor, copier);
            self.begin_stretch(processor);
        }
    }

    fn add(&mut self, processor: &mut Processor, copier: &mut Copier<impl Sink>) {
        for piece in processor.shared.tape.pieces.drain(..) {
            let (Piece { trace, records, .. }, time) = (&piece, piece.trailer.time);
            let Some(stretch) = self.stretches.back_mut() else {
                return;
            };
            copier.sink.foresee(records);
            stretch.trace.extend(trace);
            stretch.records.extend(records);
            stretch.size += trace.len().max(records.len() / RECORDS_PER_TRACE);
            self.reader.position = self.reader.position.advance(trace.len() as u64);
            match piece.gap {
                // All later trace lacks that process too.
                Some((GapKind::Detached, pid)) => {
                    self.reader.gap(GapKind::Detached, pid);
                    copier.report(&mut self.reader);
                }
                Some((kind, amount)) => {
                    (stretch.gaps).push((Finding::Gap(kind, self.reader.position, amount), time));
                }
                None => {}
            }
        }
        let size =
            |stretches: &VecDeque<Stretch>| stretches.iter().map(|it| it.size).sum::<usize>();
        while self.stretches.len() > 1 && size(&self.stretches) > self.limit {
            self.stretches.pop_front();
        }
    }

    fn begin_stretch(&mut self, processor: &mut Processor) {
        self.stretches.push_back(Stretch {
            records: processor.describe(),
            ..Stretch::default()
        });
    }

    /// Writes all that it has, and begins again.
    pub fn save(
        &mut self,
        label: &Snapshot,
        processor: &mut Processor,
        copier: &mut Copier<impl Sink>,
    ) {
        processor.shared.tape.begin_anew();
        self.add(processor, copier);
        let (stretches, end) = (std::mem::take(&mut self.stretches), self.reader.position);
        let trace = Vec::from_iter(stretches.iter().flat_map(|it| it.trace.iter().copied()));
        if !trace.is_empty() {
            let pause = self
                .saved
                .replace(end)
                .map(|at| Finding::Gap(GapKind::Pause, at, 0));
            self.reader.findings.extend(pause);
            copier.report(&mut self.reader);
        }
        for stretch in &stretches {
            copier.write_records(&stretch.records);
            for &(gap, time) in &stretch.gaps {
                copier.date_marks(time);
                self.reader.findings.push(gap);
                copier.report(&mut self.reader);
            }
        }
        let start = end.advance((trace.len() as u64).wrapping_neg());
        copier.write_trace(&self.reader, start, [&trace, &[]]);
        let trailer = processor.shared.tape.trailer();
        copier.date_marks(trailer.time);
        copier.sink.label(label, trailer);
        copier.sink.checkpoint();
        self.begin_stretch(processor);
    }
}
