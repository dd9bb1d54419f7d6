//! Opening every event and mapping every ring.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::time::{Duration, Instant};

use aux_core::{Driver, GapKind, Position};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::hotplug::stay;
use super::roles::Role;
use super::slot::{Mapping, Opened, Slot};
use super::target::Subjects;
use crate::pipeline::Lane;
use crate::pipeline::clue::Wanted;
use crate::plan::Plan;
use crate::sys::event::Event;
use crate::sys::mapping::{DataRing, MapError, Rings};
use crate::{Error, ErrorKind, Result, diagnosis};
use aux_base::Context;
use aux_core::AttrFlags;

/// How long to go on looking for threads that start while we attach, and the fewest looks.
const ATTACH_TIME: Duration = Duration::from_millis(500);
const ATTACH_ROUNDS: usize = 8;
/// A thread that is being forked shows only in a later look, so one clean look is not enough.
const CLEAN_ROUNDS: usize = 2;

/// All that it takes to open a slot's events, now or when its CPU returns.
pub(super) struct Opener<'a> {
    pub roles: Vec<Role>,
    pub plan: Plan,
    pub driver: Driver,
    pub overwrite: bool,
    pub filter: Option<&'a CStr>,
    /// The [`stay`] of each online CPU, from before any event was opened.
    pub stays: &'a [(u32, Option<u64>)],
}

enum Refusal {
    /// The locked-memory budget; smaller rings may do.
    Memory,
    /// The thread, or the CPU.
    Gone,
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Opener<'_> {
    /// `None` if the rings exceed what may be locked.
    pub fn open_all(&mut self, subjects: &Subjects, per_cpu: bool) -> Result<Option<Vec<Slot>>> {
        let mut slots = Vec::new();
        if per_cpu {
            // perf's CoreSight decoder wants a ring's index to be its CPU.
            let tid = subjects.threads().first().copied().unwrap_or(-1);
            slots.extend(
                subjects
                    .online
                    .iter()
                    .map(|&cpu| self.slot(cpu, Some(cpu), tid)),
            );
        }
        let opened = self
            .attach(&mut slots, subjects, per_cpu)
            .and_then(|complete| {
                self.open_on(&mut slots, 0, None, false)?;
                Ok(complete)
            });
        let complete = match opened {
            Ok(complete) => complete,
            Err(Refusal::Other(error)) => return Err(error),
            Err(Refusal::Memory | Refusal::Gone) => return Ok(None),
        };
        let awaits_cpu = self.roles.iter().any(|role| role.cpu_wide);
        slots.retain(|slot| slot.mapping.is_some() || awaits_cpu);
        if !slots.iter().any(Slot::has_trace) {
            return Err(Error::new(
                ErrorKind::Io,
                "the target exited before it could be traced",
            ));
        }
        for opened in slots.iter().flat_map(|slot| &slot.events) {
            self.roles[opened.role].event.ids.push(opened.id);
        }
        if !complete {
            slots[0].lane.gap(GapKind::Unattached, 0);
        }
        Ok(Some(slots))
    }

    pub fn stay_at_start(&self, cpu: u32) -> Option<u64> {
        self.stays.iter().find(|(known, _)| *known == cpu)?.1
    }

    fn slot(&self, index: u32, cpu: Option<u32>, tid: i32) -> Slot {
        let Role {
            event, cpu_wide, ..
        } = &self.roles[0];
        let mut lane = Lane::new(index, cpu, tid, self.driver, event.attr, 0);
        // In overwrite mode an ETR announces all that its own buffer held.
        lane.ring_bytes = (self.plan.aux_bytes() as u64).max(1 << 32);
        lane.wanted = Wanted {
            programs: !cpu_wide,
            sink_users: self.driver.needs_flush() && !cpu_wide && cpu.is_some(),
        };
        Slot::new(lane)
    }

    /// Opens the events that follow threads, until every thread has them, from us or from its
    /// creator. False if threads went on coming and going too fast to be sure of that.
    fn attach(
        &mut self,
        slots: &mut Vec<Slot>,
        subjects: &Subjects,
        per_cpu: bool,
    ) -> Result<bool, Refusal> {
        let inherit = self.roles[0]
            .event
            .attr
            .flags
            .intersects(AttrFlags::INHERIT);
        let places = if per_cpu { subjects.online.len() } else { 1 };
        let (mut seen, mut clean, mut deadline) = (BTreeSet::new(), 0, None);
        for round in 0.. {
            let mut threads = Vec::from_iter(subjects.threads());
            allow_descriptors(threads.len().max(1) * places * self.roles.len());
            if inherit {
                // The youngest is the likeliest to start another and go.
                threads.reverse();
            }
            clean += 1;
            for tid in threads.into_iter().filter(|tid| seen.insert(*tid)) {
                let first = if per_cpu { 0 } else { slots.len() };
                if !per_cpu {
                    slots.push(self.slot(first as u32, None, tid));
                }
                if !self.open_on(slots, first, Some(tid), round > 0 && inherit)? {
                    clean = 0;
                }
            }
            let deadline = *deadline.get_or_insert(Instant::now() + ATTACH_TIME);
            if clean == CLEAN_ROUNDS
                || round >= ATTACH_ROUNDS && (!inherit || Instant::now() > deadline)
            {
                break;
            }
        }
        Ok(clean == CLEAN_ROUNDS || !inherit)
    }

    /// Opens, on the slots from `first` on, the roles that follow `tid`, or with `None` the
    /// CPU-wide ones. True if the thread turns out to have inherited them all.
    fn open_on(
        &mut self,
        slots: &mut [Slot],
        first: usize,
        tid: Option<i32>,
        may_have_inherited: bool,
    ) -> Result<bool, Refusal> {
        let mut inherited = may_have_inherited;
        for index in first..slots.len() {
            let (before, [slot, ..]) = slots.split_at_mut(index) else {
                continue;
            };
            let traced = before.iter().filter(|slot| slot.has_trace());
            match self.open_roles(slot, tid, &mut traced.filter_map(|slot| slot.lane.cpu)) {
                // A new thread that holds the PMU already got our events from its creator.
                Err(Refusal::Other(error))
                    if may_have_inherited && error.kind() == ErrorKind::Busy => {}
                Err(Refusal::Gone) => inherited = false,
                Err(refusal) => return Err(refusal),
                Ok(()) => inherited &= !slot.has_trace(),
            }
        }
        Ok(inherited)
    }

    fn open_roles(
        &mut self,
        slot: &mut Slot,
        tid: Option<i32>,
        mapped: &mut dyn Iterator<Item = u32>,
    ) -> Result<(), Refusal> {
        let cpu = slot.lane.cpu;
        let stay_at_start = cpu.and_then(|cpu| self.stay_at_start(cpu));
        let has_left = || stay_at_start.is_none() || cpu.and_then(stay) != stay_at_start;
        for (index, role) in self.roles.iter_mut().enumerate() {
            let elsewhere = role
                .traces
                .as_ref()
                .zip(cpu)
                .is_some_and(|(cpus, cpu)| !cpus.contains(&cpu));
            // A thread's ring can serve only one trace PMU.
            let second_pmu = cpu.is_none() && role.traces.is_some() && slot.has_trace();
            if role.cpu_wide != tid.is_none() || elsewhere || second_pmu {
                continue;
            }
            let (attr, traces) = (&mut role.event.attr, role.traces.is_some());
            if traces {
                attr.aux_watermark = self.plan.watermark_bytes();
            }
            let event = Event::open(attr, tid, cpu).map_err(|errno| match errno {
                Errno::SRCH => Refusal::Gone,
                Errno::NODEV if tid.is_none() && has_left() => Refusal::Gone,
                _ => diagnosis::open_failed(errno, &role.event.name, attr, tid, cpu).into(),
            })?;
            let id = event.id().context("read an event's id")?;
            if let Some(filter) = self.filter.filter(|_| traces) {
                event
                    .set_filter(filter)
                    .context(format_args!("set the address filter {filter:?}"))?;
            }
            if let Some(owner) = slot.events.first() {
                event
                    .set_output(&owner.event)
                    .context("share a ring between events")?;
            } else {
                let mapping = match traces {
                    true => Rings::map(&event, &self.plan, self.driver, self.overwrite)
                        .map(Mapping::Trace),
                    false => DataRing::map(&event, self.plan.data_bytes())
                        .map(Mapping::Sideband)
                        .map_err(MapError::Data),
                };
                let explain = |error| {
                    diagnosis::map_failed(
                        error,
                        &self.plan,
                        self.driver,
                        cpu,
                        &mapped.collect::<Vec<_>>(),
                    )
                };
                slot.mapping = Some(
                    mapping
                        .map_err(explain)
                        .map_err(|error| error.map_or(Refusal::Memory, Refusal::Other))?,
                );
                if slot.lane.stamp.id == 0 {
                    slot.lane.stamp.id = role.event.ids.first().copied().unwrap_or(id);
                }
                let position = slot
                    .rings()
                    .and_then(|(.., aux)| aux)
                    .map(|aux| aux.position());
                let head = position.unwrap_or(Position(0));
                slot.lane.begin_ring(head, head.advance(slot.lane.base));
            }
            slot.events.push(Opened {
                event,
                role: index,
                id,
                traces,
                witness: role.event.attr.flags.intersects(AttrFlags::MMAP2),
                cpu_wide: role.cpu_wide,
            });
        }
        Ok(())
    }

    /// Replaces a slot's CPU-wide events, which died when their CPU went offline. The file goes on
    /// knowing them by their first ids, and a new ring's positions continue after the old one's.
    pub fn reopen(&mut self, slot: &mut Slot, first_ids: &[(usize, u64)]) -> Result<()> {
        if slot.events.first().is_some_and(|owner| owner.cpu_wide) {
            slot.mapping = None;
            // Beyond any padding, so that no reader takes the two rings' trace for one.
            let in_file = Position(slot.lane.file_position().advance(31).0 & !15);
            slot.lane.begin_ring(Position(0), in_file);
        }
        slot.close_cpu_wide();
        let opened = self.open_roles(slot, None, &mut std::iter::empty());
        slot.lane.renamed.clear();
        for opened in slot.events.iter_mut().filter(|opened| opened.cpu_wide) {
            let first = first_ids.iter().find(|(role, _)| *role == opened.role);
            // A CPU that was away at the start borrows another's.
            if let Some(&first) = first
                .map(|(_, id)| id)
                .or(self.roles[opened.role].event.ids.first())
            {
                slot.lane
                    .renamed
                    .push((std::mem::replace(&mut opened.id, first), first));
            }
        }
        opened.map_err(|refusal| match refusal {
            Refusal::Other(error) => error,
            _ => Error::new(
                ErrorKind::DoesNotFit,
                "another program has taken the locked memory",
            ),
        })
    }
}

/// Puts the limit on descriptors back as it was, when dropped.
pub(super) struct DescriptorLimit(Rlimit);

impl DescriptorLimit {
    pub fn note() -> Self {
        Self(getrlimit(Resource::Nofile))
    }
}

impl Drop for DescriptorLimit {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Nofile, self.0);
    }
}

/// Raises the soft limit to the hard one, unless `events` leave ample room for our other files.
fn allow_descriptors(events: usize) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_none_or(|limit| events as u64 + 32 <= limit / 2) {
        return;
    }
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
