//! Opening every event and mapping every ring.

use std::collections::BTreeSet;
use std::ffi::CStr;

use aux_core::snapshot::Rule;
use aux_core::{Driver, Position};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::roles::Role;
use super::slot::{Mapping, Opened, Slot};
use super::target::Subjects;
use crate::error::Context;
use crate::pipeline::Lane;
use crate::plan::Plan;
use crate::sys::event::Event;
use crate::sys::mapping::{DataRing, MapError, Rings};
use crate::{Error, ErrorKind, Result, diagnosis};

/// How often to look again for threads that started while we were attaching.
const ATTACH_ROUNDS: usize = 4;

/// All that it takes to open a slot's events, now or when its CPU returns.
pub(super) struct Opener<'a> {
    pub roles: Vec<Role>,
    pub plan: Plan,
    pub driver: Driver,
    pub overwrite: bool,
    pub filter: Option<&'a CStr>,
}

enum Refusal {
    /// The locked-memory budget; smaller rings may do.
    Memory,
    ThreadGone,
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
        let (attr, driver) = (self.roles[0].event.attr, self.driver);
        let slot =
            |index, cpu, tid| Slot::new(Lane::new(index, cpu, tid, attr, 0), Rule::new(driver));
        let mut slots = Vec::new();
        let mut seen = BTreeSet::new();
        if per_cpu {
            // perf's CoreSight decoder wants a ring's index to be its CPU.
            let tid = subjects.threads().first().copied().unwrap_or(-1);
            slots.extend(subjects.online.iter().map(|&cpu| slot(cpu, Some(cpu), tid)));
        }
        for round in 0..ATTACH_ROUNDS {
            let threads = subjects.threads();
            let places = if per_cpu { subjects.online.len() } else { 1 };
            allow_descriptors(threads.len().max(1) * places * self.roles.len());
            for tid in threads.into_iter().filter(|tid| seen.insert(*tid)) {
                let first = if per_cpu { 0 } else { slots.len() };
                if !per_cpu {
                    slots.push(slot(first as u32, None, tid));
                }
                match self.open_on(&mut slots, first, Some(tid), round > 0 && per_cpu) {
                    Ok(()) | Err(Refusal::ThreadGone) => {}
                    Err(Refusal::Memory) => return Ok(None),
                    Err(Refusal::Other(error)) => return Err(error),
                }
            }
        }
        match self.open_on(&mut slots, 0, None, false) {
            Err(Refusal::Memory) => return Ok(None),
            Err(Refusal::Other(error)) => return Err(error),
            Ok(()) | Err(Refusal::ThreadGone) => slots.retain(|slot| slot.mapping.is_some()),
        }
        if !slots.iter().any(Slot::has_trace) {
            return Err(Error::new(
                ErrorKind::Io,
                "the target exited before it could be traced",
            ));
        }
        for opened in slots.iter().flat_map(|slot| &slot.events) {
            self.roles[opened.role].event.ids.push(opened.id);
        }
        Ok(Some(slots))
    }

    /// Opens, on the slots from `first` on, the roles that follow `tid`, or with `None` the CPU-wide ones.
    fn open_on(
        &mut self,
        slots: &mut [Slot],
        first: usize,
        tid: Option<i32>,
        may_have_inherited: bool,
    ) -> Result<(), Refusal> {
        for index in first..slots.len() {
            let (before, rest) = slots.split_at_mut(index);
            let traced = before.iter().filter(|slot| slot.has_trace());
            match self.open_roles(
                &mut rest[0],
                tid,
                &mut traced.filter_map(|slot| slot.lane.cpu),
            ) {
                // A new thread that holds the PMU already got our events from its creator.
                Err(Refusal::Other(error))
                    if may_have_inherited && error.kind() == ErrorKind::Busy => {}
                opened => opened?,
            }
        }
        Ok(())
    }

    fn open_roles(
        &mut self,
        slot: &mut Slot,
        tid: Option<i32>,
        mapped: &mut dyn Iterator<Item = u32>,
    ) -> Result<(), Refusal> {
        let cpu = slot.lane.cpu;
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
                Errno::SRCH => Refusal::ThreadGone,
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
                    slot.lane.stamp.id = id;
                }
                let position = slot
                    .rings()
                    .and_then(|(.., aux)| aux)
                    .map(|aux| aux.position());
                slot.lane.position = position.unwrap_or(Position(0));
            }
            slot.events.push(Opened {
                event,
                role: index,
                id,
                traces,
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
            slot.lane.base = slot
                .lane
                .base
                .wrapping_add(slot.lane.position.0)
                .wrapping_add(15)
                & !15;
            slot.lane.position = Position(0);
            slot.snapshots = Rule::new(self.driver);
        }
        slot.events.retain(|opened| !opened.cpu_wide);
        let opened = self.open_roles(slot, None, &mut std::iter::empty());
        slot.lane.renamed.clear();
        for opened in slot.events.iter_mut().filter(|opened| opened.cpu_wide) {
            if let Some((_, first)) = first_ids.iter().find(|(role, _)| *role == opened.role) {
                slot.lane
                    .renamed
                    .push((std::mem::replace(&mut opened.id, *first), *first));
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
