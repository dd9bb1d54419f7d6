//! The production copier and store, over rings that a test or a benchmark fills.

use std::path::Path;
use std::time::Instant;

use aux_base::Result;
use aux_core::monitor::Action;
use aux_core::{Attr, AttrFlags, Consumer, Driver, Ledger};
use aux_drain::{Copier, Ends, LISTED_GAPS, PairReader};
use aux_perfdata::description::Description;
use aux_perfdata::encode::EventDesc;
use aux_perfdata::header::{IntelPt, TraceHeader};
use aux_perfdata::sink::{Queue, Sink};
use aux_share::Favour;
use aux_store::{Io, Settings, Store, Stored};

/// The id that records in the data ring must end with, after a pid and a tid.
pub const EVENT_ID: u64 = 1;

/// What the flags of `record` would choose.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    /// How many CPUs have rings.
    pub cpus: u32,
    /// `--staging`.
    pub staging_bytes: Option<u64>,
    /// `--max-size`.
    pub max_bytes: Option<u64>,
    /// `--io direct` or `--io buffered`.
    pub direct: Option<bool>,
    /// `--sync`.
    pub sync: bool,
    /// For the writer.
    pub favour: Favour,
}

/// A running copier.
pub struct Harness {
    copier: Copier<Store>,
    readers: Vec<PairReader>,
}

/// How it went.
pub struct Outcome {
    /// What reached the output.
    pub stored: Stored,
    /// What did not.
    pub ledger: Box<Ledger<LISTED_GAPS>>,
}

/// Records to `output` whatever `source` has drained.
pub fn record(output: &Path, setup: Setup, source: impl FnOnce(&mut Harness)) -> Result<Outcome> {
    let defaults = Settings::default();
    let settings = Settings {
        output: output.to_owned(),
        staging_bytes: setup.staging_bytes.unwrap_or(defaults.staging_bytes),
        max_bytes: setup.max_bytes,
        io: (setup.direct).map_or(
            Io::Auto,
            |direct| if direct { Io::Direct } else { Io::Buffered },
        ),
        sync: setup.sync,
        favour: setup.favour,
        ..defaults
    };
    let mut attr = Attr::new(8);
    attr.flags |= AttrFlags::EXCLUDE_KERNEL;
    let description = Description {
        events: vec![EventDesc {
            attr,
            name: "intel_pt//u".into(),
            ids: vec![EVENT_ID],
        }],
        pmus: vec![(attr.kind, "intel_pt".into())],
        online_cpus: (0..setup.cpus).collect(),
        header: TraceHeader::IntelPt(IntelPt {
            pmu_type: attr.kind,
            ..IntelPt::default()
        }),
        cpuid: None,
        time: None,
        promises_flow: false,
        extras: Default::default(),
    };
    let queue = |cpu| Queue {
        index: cpu,
        cpu: Some(cpu),
        tid: -1,
    };
    let reader = |cpu| PairReader::new(queue(cpu), Driver::IntelPt, attr, EVENT_ID);
    let store = Store::create(settings, description, || 1, Box::new(|_| false))?;
    let mut harness = Harness {
        copier: Copier::new(store, Instant::now),
        readers: (0..setup.cpus).map(reader).collect(),
    };
    source(&mut harness);
    for reader in &mut harness.readers {
        let head = reader.position;
        reader.watch(|monitor, report| monitor.ended(head, report));
        harness.copier.report(reader);
    }
    let Copier {
        sink, mut ledger, ..
    } = harness.copier;
    let stored = sink.finish(None)?;
    stored
        .unwritten(0)
        .into_iter()
        .for_each(|gap| ledger.log(gap));
    Ok(Outcome { stored, ledger })
}

impl Harness {
    /// Drains one CPU's rings as far as staging allows. False if some had to wait.
    pub fn service(&mut self, cpu: usize, data: &mut Consumer, aux: &mut Consumer) -> bool {
        let aux = Some(aux as _);
        self.copier
            .service(&mut self.readers[cpu], Ends { data, aux })
    }

    /// Drains them in full.
    pub fn drain(&mut self, cpu: usize, data: &mut Consumer, aux: &mut Consumer) {
        while !self.service(cpu, data, aux) {
            self.copier.sink.wait_for_room();
        }
    }

    /// Ends a turn of the drain, by waking the writer for any full blocks.
    pub fn wake_writer(&mut self) {
        self.copier.sink.hand_over();
    }

    /// Whether the CPU's hardware would now be restarted. If so, it is taken to have been.
    pub fn take_restart(&mut self, cpu: usize) -> bool {
        let reader = &mut self.readers[cpu];
        let (stopped, head) = (reader.action() != Action::Continue, reader.position);
        reader.watch(|monitor, report| {
            monitor.disabled();
            monitor.enabled(head, report);
        });
        stopped
    }

    /// Takes a checkpoint.
    pub fn checkpoint(&mut self) {
        self.copier.sink.checkpoint();
    }

    /// Whether the size limit or a failed write has ended the recording.
    pub fn must_stop(&self) -> bool {
        self.copier.sink.must_stop()
    }
}
