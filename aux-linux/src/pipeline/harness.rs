//! The production drain and writer, over rings that a test or a benchmark fills.

use std::path::Path;

use aux_core::monitor::Action;
use aux_core::{Consumer, Driver};

use super::storage::Io;
use super::{Drain, Lane, Settings};
use crate::perfdata::description::Description;
use crate::perfdata::encode::EventDesc;
use crate::pmu::Facts;
use crate::pmu::intel_pt::IntelPt;
use crate::record::Ending;
use crate::{Result, Summary};
use aux_core::{Attr, AttrFlags};

/// The id that records in the data ring must end with, after a pid and a tid.
pub const EVENT_ID: u64 = 1;

/// What the flags of `record` would choose.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    /// The number of lanes; each stands for a CPU.
    pub lanes: u32,
    /// `--staging`.
    pub staging_bytes: Option<u64>,
    /// `--max-size`.
    pub max_bytes: Option<u64>,
    /// `--io direct` or `--io buffered`.
    pub direct: Option<bool>,
    /// `--sync`.
    pub sync: bool,
}

/// A running drain.
pub struct Harness<'d, 'p> {
    drain: &'d mut Drain<'p>,
    lanes: Vec<Lane>,
}

/// Records to `output` whatever `source` has drained.
pub fn record(output: &Path, setup: Setup, source: impl FnOnce(&mut Harness)) -> Result<Summary> {
    let defaults = Settings::default();
    let settings = Settings {
        output: output.to_owned(),
        staging_bytes: setup.staging_bytes.unwrap_or(defaults.staging_bytes),
        max_bytes: setup.max_bytes,
        io: setup.direct.map_or(
            Io::Auto,
            |direct| if direct { Io::Direct } else { Io::Buffered },
        ),
        sync: setup.sync,
        ..defaults
    };
    let (metadata, name) = (
        IntelPt {
            pmu_type: 8,
            ..IntelPt::default()
        },
        "intel_pt//u",
    );
    let mut attr = Attr::new(metadata.pmu_type);
    attr.flags.set(AttrFlags::EXCLUDE_KERNEL, true);
    let description = Description {
        events: vec![EventDesc {
            attr,
            name: name.into(),
            ids: vec![EVENT_ID],
        }],
        pmus: vec![(attr.kind, "intel_pt".into())],
        cpus: [setup.lanes; 2],
        metadata: &metadata,
        facts: Facts::default(),
    };
    let lanes = (0..setup.lanes)
        .map(|cpu| Lane::new(cpu, Some(cpu), -1, Driver::IntelPt, attr, EVENT_ID))
        .collect();
    let stored = super::run(&settings, description, None, |drain| {
        let mut harness = Harness { drain, lanes };
        source(&mut harness);
        for lane in &mut harness.lanes {
            let head = lane.position;
            lane.watch(|monitor, report| monitor.ended(head, report));
            harness.drain.report(lane);
        }
        Ok(())
    })?;
    Ok(Summary {
        stored,
        event: name.into(),
        ending: Ending::Finished,
        status: None,
        hardware: None,
    })
}

impl Harness<'_, '_> {
    /// Drains one lane as far as staging allows. False if some had to wait.
    pub fn service(&mut self, lane: usize, data: &mut Consumer, aux: &mut Consumer) -> bool {
        self.drain.service(&mut self.lanes[lane], data, Some(aux))
    }

    /// Drains one lane in full.
    pub fn drain(&mut self, lane: usize, data: &mut Consumer, aux: &mut Consumer) {
        while !self.service(lane, data, aux) {
            self.drain.wait_for_room();
        }
    }

    /// Ends a turn of the drain, by waking the writer for any full blocks.
    pub fn wake_writer(&mut self) {
        self.drain.wake_writer();
    }

    /// Whether the lane's hardware would now be restarted. If so, it is taken to have been.
    pub fn take_restart(&mut self, lane: usize) -> bool {
        let lane = &mut self.lanes[lane];
        let (stopped, head) = (lane.action() != Action::Continue, lane.position);
        lane.watch(|monitor, report| {
            monitor.disabled();
            monitor.enabled(head, report);
        });
        stopped
    }

    /// Takes a checkpoint.
    pub fn checkpoint(&mut self) {
        self.drain.checkpoint();
    }

    /// Whether the size limit or a failed write has ended the recording.
    pub fn must_stop(&self) -> bool {
        self.drain.must_stop()
    }
}
