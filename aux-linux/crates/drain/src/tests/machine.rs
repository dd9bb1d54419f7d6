//! A machine made of the drivers' models, and a sink in memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aux_base::Result;
use aux_core::model::{Config, Hardware, Model, Step};
use aux_core::record::{Body, Records, kind};
use aux_core::{Attr, AuxFlags, Consumer, Position, Producer, Ring};
use aux_perfdata::mark::Mark;
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::{Queue, RecordSink, Sink};
use zerocopy::IntoBytes;

use crate::*;

pub const PAGE: usize = 4096;
pub const RING: usize = 16 * PAGE;

fn ring(alignment: usize) -> (Producer<'static>, Consumer<'static>) {
    let ring = Ring::new(vec![0; RING].leak()).unwrap();
    Box::leak(Box::new(ring.with_tail_alignment(alignment).unwrap())).split()
}

/// One CPU. Its task makes a word of trace each nanosecond, and the word is that time.
pub struct Cpu {
    hardware: Hardware,
    pub model: Model<'static>,
    aux: Consumer<'static>,
    data: (Producer<'static>, Consumer<'static>),
    /// In place of the model's ring, one that is overwritten, with its head.
    circling: Option<(Vec<u8>, usize)>,
    pub ran: u64,
    traced: u64,
    /// How old the time is that the next read of the trace event gives.
    pub staleness: Cell<u64>,
    /// How many bytes the task runs for just after the next enable.
    pub spurt: usize,
    pub dropped_records: u64,
    pub has_woken: bool,
    pub is_online: bool,
    pub has_left: bool,
}

impl Cpu {
    fn new(hardware: Hardware, circles: bool) -> Self {
        let (producer, aux) = ring(hardware.driver().tail_alignment(PAGE));
        let mut config = Config::new(hardware, PAGE, RING / 4);
        config.alignment = 8;
        Self {
            hardware,
            model: Model::new(config, producer).unwrap(),
            aux,
            data: ring(1),
            circling: circles.then(|| (vec![0; RING], 0)),
            ran: 0,
            traced: 0,
            staleness: Cell::new(0),
            spurt: 0,
            dropped_records: 0,
            has_woken: false,
            is_online: true,
            has_left: false,
        }
    }

    pub fn follow(&mut self, step: Step) {
        self.has_woken |= step.wake;
        for aux in step.records() {
            self.write_record(kind::AUX, aux.as_bytes());
        }
    }

    pub fn write_record(&mut self, kind: u32, body: &[u8]) {
        let (out, attr, trailer) = (&mut Vec::new(), &Attr::new(8), Trailer::default());
        Sideband { out, attr, trailer }.record(kind, 0, body, &[]);
        let mut segment = self.data.0.begin().unwrap();
        let len = segment.write(0, out);
        segment.end(len, AuxFlags::NONE).unwrap();
    }

    /// Lets the task run for so many bytes of trace.
    pub fn run(&mut self, bytes: usize) {
        for _ in 0..bytes / 8 {
            self.ran += 1;
            let (word, mut taken) = (self.ran.to_ne_bytes(), 0);
            self.traced += u64::from(self.model.is_running());
            while taken < 8 && self.model.is_running() {
                if let Some((ring, head)) = &mut self.circling {
                    ring[*head % RING..][..8].copy_from_slice(&word);
                    *head += 8;
                    break;
                }
                let step = self.model.trace(&word[taken..]);
                taken += step.taken;
                self.follow(step);
            }
        }
    }
}

impl Source for Cpu {
    fn ends(&mut self, _: usize) -> Option<Ends<'_, 'static, 'static>> {
        let aux = self.circling.is_none().then_some(&mut self.aux as _);
        Some(Ends {
            data: &mut self.data.1,
            aux,
        })
    }

    fn has_trace(&self, _: usize) -> bool {
        true
    }

    fn switch(&mut self, _: usize, events: Events, on: bool) -> Result<()> {
        if events == Events::Trace && !self.has_left {
            let step = if on {
                self.model.start()
            } else {
                self.model.stop()
            };
            self.follow(step);
            let spurt = if on {
                std::mem::take(&mut self.spurt)
            } else {
                0
            };
            self.run(spurt);
        }
        Ok(())
    }

    fn running_nanos(&self, _: usize, events: Events) -> i64 {
        // A thousand for each word, so that a short hole is well above a reading's noise.
        1000 * match events {
            Events::Trace => self.traced - self.staleness.take(),
            Events::Sideband | Events::Samples => self.ran,
        } as i64
    }

    fn lost_records(&self, _: usize) -> Option<u64> {
        Some(self.dropped_records)
    }

    fn circling_head(&self, _: usize) -> Position {
        Position(self.circling.as_ref().map_or(0, |(_, head)| *head as u64))
    }

    fn fingerprint(&self, _: usize) -> Option<Fingerprint> {
        None
    }

    fn freeze(&mut self, pair: usize) -> Result<Option<(Position, &[u8])>> {
        Ok((self.circling.as_ref()).map(|(ring, _)| (self.circling_head(pair), &ring[..])))
    }

    fn has_lost_cpu(&self, _: usize) -> bool {
        self.has_left
    }

    fn cpu_is_back(&self, _: usize) -> bool {
        self.is_online
    }

    fn reopen(&mut self, _: usize) -> Reopened {
        let (ran, traced) = (self.ran, self.traced);
        *self = Self {
            ran,
            traced,
            ..Self::new(self.hardware, self.circling.is_some())
        };
        Reopened {
            is_complete: true,
            has_new_rings: true,
            renamed: Vec::new(),
            id: 0,
        }
    }
}

#[derive(Default)]
pub struct Memory {
    /// How much more trace it takes.
    pub room: usize,
    /// By position.
    pub trace: BTreeMap<u64, Vec<u8>>,
    pub checkpoints: usize,
    records: Vec<u8>,
}

impl Memory {
    /// The stretches of the task's time that it holds. What lies between segments is padding.
    pub fn stretches(&self) -> Vec<(u64, u64)> {
        let records = Records::new([&self.records, &[]]).map(|record| record.unwrap().body());
        let segments = Vec::from_iter(records.filter_map(|body| match body {
            Body::Aux(aux) if aux.size > 0 => Some(aux.offset..aux.offset + aux.size),
            _ => None,
        }));
        let is_trace =
            |at: &u64| segments.is_empty() || segments.iter().any(|part| part.contains(at));
        let placed = self
            .trace
            .iter()
            .flat_map(|(&start, bytes)| (start..).zip(bytes));
        let bytes = Vec::from_iter(placed.filter(|(at, _)| is_trace(at)).map(|(_, byte)| *byte));
        let words = Vec::from_iter(aux_perfdata::encode::words(&bytes));
        let runs = words.chunk_by(|word, next| word + 1 == *next);
        runs.map(|run| (run[0], run[run.len() - 1])).collect()
    }
}

impl RecordSink for Memory {
    fn record(&mut self, record: [&[u8]; 2]) -> Option<&mut [u8]> {
        let start = self.records.len();
        self.records.extend(record.concat());
        Some(&mut self.records[start..])
    }
}

impl Sink for Memory {
    fn trace(&mut self, _: Queue, position: Position, bytes: [&[u8]; 2]) -> usize {
        let mut bytes = bytes.concat();
        bytes.truncate(self.room);
        let taken = bytes.len();
        self.room -= taken;
        assert!(taken == 0 || self.trace.insert(position.0, bytes).is_none());
        taken
    }

    fn mark(&mut self, _: Mark, _: &Attr, _: Trailer) {}
    fn hand_over(&mut self) {}

    fn checkpoint(&mut self) {
        self.checkpoints += 1;
    }

    fn wait_for_room(&mut self) {
        self.room += RING;
    }

    fn is_half_full(&mut self) -> bool {
        self.room < RING / 2
    }

    fn trace_bytes(&self) -> u64 {
        self.trace.values().map(|bytes| bytes.len() as u64).sum()
    }
}

/// A drain of one CPU, which is tracing, and its clock.
pub struct Machine {
    pub drain: Drain<Cpu, Memory>,
    clock: Arc<Mutex<Instant>>,
}

impl Machine {
    /// With a `snapshot` size, the ring circles.
    pub fn new(hardware: Hardware, snapshot: Option<usize>) -> Self {
        let (clock, attr, driver) = (
            Arc::new(Mutex::new(Instant::now())),
            Attr::new(8),
            hardware.driver(),
        );
        let (sink, read) = (
            Memory {
                room: usize::MAX / 2,
                ..Memory::default()
            },
            clock.clone(),
        );
        let reader = PairReader::new(
            Queue {
                index: 0,
                cpu: Some(0),
                tid: -1,
            },
            driver,
            attr,
            0,
        );
        let snapshotter =
            snapshot.map(|limit| Snapshotter::new((attr, driver), (1, RING), limit, 1 << 20, None));
        let (cpu, copier) = (
            Cpu::new(hardware, snapshot.is_some()),
            Copier::new(sink, move || *read.lock().unwrap()),
        );
        let mut drain = Drain::new(cpu, vec![reader], copier, snapshotter);
        drain.set_tracing(true).unwrap();
        Self { drain, clock }
    }

    pub fn now(&self) -> Instant {
        *self.clock.lock().unwrap()
    }

    /// Moves the clock on, and polls.
    pub fn pass(&mut self, time: Duration) -> Vec<usize> {
        *self.clock.lock().unwrap() += time;
        self.drain.poll(self.now()).unwrap()
    }

    /// Lets the task run, with each wakeup answered at once.
    pub fn run_promptly(&mut self, bytes: usize) {
        for _ in 0..bytes / 1024 {
            self.drain.source.run(1024);
            if std::mem::take(&mut self.drain.source.has_woken) {
                self.drain.service(0).unwrap();
            }
        }
    }

    /// Ends the recording. Gives the stretches that were kept, and the names of the losses.
    pub fn finish(&mut self) -> (Vec<(u64, u64)>, Vec<&'static str>) {
        let was_tracing = self.drain.stop().unwrap();
        self.drain.finish(was_tracing).unwrap();
        let Copier { sink, ledger, .. } = &self.drain.copier;
        let losses = ledger.gaps().iter().filter(|gap| gap.kind.is_loss());
        (
            sink.stretches(),
            losses.map(|gap| gap.kind.name()).collect(),
        )
    }
}
