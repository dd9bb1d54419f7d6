//! CPUs that go offline and return. Their CPU-wide events do not return with them.

use std::os::unix::fs::MetadataExt;

use aux_core::GapKind;
use aux_core::monitor::Finding;

use super::open::Opener;
use super::rings::RingSet;
use super::slot::Slot;
use crate::perfdata::sideband::{Sideband, Stamp};
use crate::pmu::Sysfs;
use crate::{Result, procfs};

/// Tells one stay of a CPU from the next; `None` while it is away. The kernel removes the CPU's
/// topology folder as it leaves and makes it anew as it returns, so even a brief absence shows.
pub(super) fn stay(cpu: u32) -> Option<u64> {
    let folder = format!("devices/system/cpu/cpu{cpu}/topology");
    let folder = Sysfs::root().path().join(folder).metadata();
    folder.ok().map(|folder| folder.ino())
}

/// Watches the CPU of one slot.
struct Presence {
    slot: usize,
    cpu: u32,
    /// The role and id of each CPU-wide event, as first opened.
    first_ids: Vec<(usize, u64)>,
    /// The stay from before the events were opened; `None` once they are known to have died.
    opened_in: Option<u64>,
    absence_is_reported: bool,
}

pub(super) struct Hotplug {
    watched: Vec<Presence>,
    /// A CPU has returned, and the processes are yet to be described again.
    must_describe: bool,
}

impl Hotplug {
    pub fn new(slots: &[Slot], opener: &Opener) -> Self {
        let watch = |(index, slot): (usize, &Slot)| {
            let (cpu, cpu_wide) = (
                slot.lane.cpu?,
                slot.events.iter().filter(|opened| opened.cpu_wide),
            );
            Some(Presence {
                slot: index,
                cpu,
                first_ids: cpu_wide.map(|opened| (opened.role, opened.id)).collect(),
                opened_in: opener.stay_at_start(cpu),
                absence_is_reported: false,
            })
        };
        let dies_with_cpu = opener.roles.iter().any(|role| role.cpu_wide);
        let slots = slots.iter().enumerate().filter(|_| dies_with_cpu);
        Self {
            watched: slots.filter_map(watch).collect(),
            must_describe: false,
        }
    }

    /// Reports each CPU that has left since the last call.
    pub fn report_absences(&mut self, rings: &mut RingSet) -> Result<()> {
        for presence in &mut self.watched {
            let has_left = presence.opened_in.is_none() || presence.opened_in != stay(presence.cpu);
            if !has_left || std::mem::replace(&mut presence.absence_is_reported, true) {
                continue;
            }
            presence.opened_in = None;
            rings.service(presence.slot)?;
            let slot = &mut rings.slots[presence.slot];
            let head = slot.head();
            if !std::mem::take(&mut slot.lane.offline_is_reported) {
                (slot.lane)
                    .watch(|monitor, report| monitor.gap(GapKind::CpuOffline, head, 0, report));
            }
            rings.report(presence.slot);
        }
        Ok(())
    }

    /// Reports those that have left, and traces those that are back. Gives the slots of these.
    pub fn follow(&mut self, rings: &mut RingSet, opener: &mut Opener) -> Result<Vec<usize>> {
        self.report_absences(rings)?;
        let mut reopened = Vec::new();
        for presence in (self.watched.iter_mut()).filter(|presence| presence.absence_is_reported) {
            let (index, Some(now)) = (presence.slot, stay(presence.cpu)) else {
                continue;
            };
            rings.service(index)?;
            let slot = &mut rings.slots[index];
            let new_ring = slot.events.first().is_none_or(|owner| owner.cpu_wide);
            // Opening fails while the CPU is still on its way up; the next tick tries again.
            if slot.waiting || opener.reopen(slot, &presence.first_ids).is_err() {
                continue;
            }
            (presence.opened_in, presence.absence_is_reported) = (Some(now), false);
            slot.switch(false, true)?;
            let head = slot.head().advance(slot.lane.base);
            slot.lane.findings.push(Finding::Reaches(head));
            if let Some(flight) = rings.flight.as_mut().filter(|_| new_ring) {
                flight.begin_ring(index);
            }
            rings.restart(index)?;
            reopened.push(index);
            self.must_describe = new_ring;
        }
        if self.must_describe {
            self.must_describe = !describe_again(rings)?;
        }
        Ok(reopened)
    }
}

/// Describes every process afresh: some may have mapped code on a returning CPU before its
/// sideband was back. False if that must wait for room in staging.
fn describe_again(rings: &mut RingSet) -> Result<bool> {
    rings.sweep()?;
    if !rings.is_caught_up() {
        return Ok(false);
    }
    // perf sorts by time, and an earlier record must not undo these.
    let stamp = Stamp {
        time: rings.drain.common.latest_time,
        ..Stamp::default()
    };
    let (out, attr) = (&mut Vec::new(), &rings.slots[0].lane.attr);
    for pid in procfs::processes() {
        procfs::describe_process(&mut Sideband { out, attr, stamp }, pid);
    }
    match &mut rings.flight {
        Some(flight) => flight.remember(out),
        None => rings.drain.write_records(out),
    }
    Ok(true)
}
