//! A sink that stores nothing, and passes everything on at once.

use aux_core::monitor::Finding;
use aux_core::{Attr, GapKind, Position};
use aux_perfdata::mark::Mark;
use aux_perfdata::sideband::Trailer;
use aux_perfdata::sink::{Queue, RecordSink, Sink};

/// Trace and gaps name their ring's CPU, if it has one, and a thread.
pub enum Delivery<'a> {
    Record(&'a [u8]),
    Trace(Option<u32>, u32, Position, &'a [u8]),
    Gap(Option<u32>, u32, GapKind, Position),
}

pub trait Recipient {
    fn receive(&mut self, delivery: Delivery);
}

pub struct Relay<R> {
    pub recipient: R,
    /// The latest record, which the drain may still change.
    record: Vec<u8>,
    trace_bytes: u64,
}

impl<R> Relay<R> {
    pub fn new(recipient: R) -> Self {
        Self {
            recipient,
            record: Vec::with_capacity(u16::MAX.into()),
            trace_bytes: 0,
        }
    }
}

impl<R: Recipient> RecordSink for Relay<R> {
    fn record(&mut self, record: [&[u8]; 2]) -> Option<&mut [u8]> {
        self.hand_over();
        record.iter().for_each(|part| self.record.extend(*part));
        Some(&mut self.record)
    }
}

impl<R: Recipient> Sink for Relay<R> {
    fn trace(&mut self, queue: Queue, position: Position, [first, second]: [&[u8]; 2]) -> usize {
        self.hand_over();
        let bytes = if first.is_empty() { second } else { first };
        (self.recipient).receive(Delivery::Trace(
            queue.cpu,
            queue.tid as u32,
            position,
            bytes,
        ));
        self.trace_bytes += bytes.len() as u64;
        bytes.len()
    }

    fn mark(&mut self, mark: Mark, _: &Attr, trailer: Trailer) {
        if let Mark::Found(Finding::Gap(kind, position, _)) = mark {
            self.hand_over();
            let cpu = Some(trailer.cpu).filter(|&cpu| cpu != u32::MAX);
            (self.recipient).receive(Delivery::Gap(cpu, trailer.tid, kind, position));
        }
    }

    fn hand_over(&mut self) {
        if !self.record.is_empty() {
            self.recipient.receive(Delivery::Record(&self.record));
            self.record.clear();
        }
    }

    fn trace_bytes(&self) -> u64 {
        self.trace_bytes
    }
}
