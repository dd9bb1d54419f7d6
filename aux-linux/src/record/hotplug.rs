//! CPUs that go offline and return. Their CPU-wide events do not return with them.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::rings::RingSet;
use super::slot::Slot;
use crate::attr::Attr;
use crate::perfdata::sideband::{Sideband, Stamp};
use crate::pmu::Sysfs;
use crate::{Result, procfs};

/// Watches the CPU of one slot.
pub(super) struct Presence {
    pub slot: usize,
    /// The role and id of each CPU-wide event, as first opened.
    pub first_ids: Vec<(usize, u64)>,
    /// The kernel removes this folder as the CPU leaves and makes it anew as it returns, so its
    /// inode tells of even a brief absence.
    topology: PathBuf,
    /// The inode when the events were opened; `None` once they have died.
    opened_under: Option<u64>,
}

pub(super) enum Change {
    Left,
    /// Reported until [`Presence::reopened`].
    Returned,
}

impl Presence {
    /// One for each slot that has CPU-wide events.
    pub fn of(slots: &[Slot]) -> Vec<Self> {
        let watch = |(index, slot): (usize, &Slot)| {
            let cpu_wide = slot.events.iter().filter(|opened| opened.cpu_wide);
            let first_ids: Vec<_> = cpu_wide.map(|opened| (opened.role, opened.id)).collect();
            let topology = Sysfs::root()
                .path()
                .join(format!("devices/system/cpu/cpu{}/topology", slot.lane.cpu?));
            let mut presence = Self {
                slot: index,
                first_ids,
                topology,
                opened_under: None,
            };
            presence.reopened();
            (presence.opened_under.is_some() && !presence.first_ids.is_empty()).then_some(presence)
        };
        slots.iter().enumerate().filter_map(watch).collect()
    }

    fn inode(&self) -> Option<u64> {
        self.topology.metadata().ok().map(|folder| folder.ino())
    }

    pub fn change(&mut self) -> Option<Change> {
        match (self.opened_under, self.inode()) {
            (before, now) if before == now => None,
            (None, _) => Some(Change::Returned),
            (Some(_), _) => {
                self.opened_under = None;
                Some(Change::Left)
            }
        }
    }

    pub fn reopened(&mut self) {
        self.opened_under = self.inode();
    }
}

/// Describes every process afresh: some may have mapped code on a returning CPU before its
/// sideband was back. `attr` is the trace event's. False if that must wait for room in staging.
pub(super) fn describe_again(rings: &mut RingSet, attr: &Attr) -> Result<bool> {
    rings.sweep()?;
    if !rings.is_caught_up() {
        return Ok(false);
    }
    // perf sorts by time, and an earlier record must not undo these.
    let times = rings.slots.iter().map(|slot| slot.lane.latest_time);
    let stamp = Stamp {
        time: times.max().unwrap_or(0),
        ..Stamp::default()
    };
    let out = &mut Vec::new();
    for pid in procfs::processes() {
        procfs::describe_process(&mut Sideband { out, attr, stamp }, pid);
    }
    match &mut rings.flight {
        Some(flight) => flight.remember(out),
        None => rings.drain.write_records(out),
    }
    Ok(true)
}
