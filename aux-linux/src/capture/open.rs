//! Opening every event and mapping every ring.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use aux_base::mention::{CPUS, FILTER, RING_SIZES};
use aux_base::{Bytes, Context};
use aux_core::AttrFlags;
use aux_drain::{Events, Reopened};
use aux_perfdata::sink::Queue;
use rustix::io::Errno;
use rustix::param::page_size;

use super::{OpenEvents, Opened, PairEvents, Request, Subjects};
use crate::plan::Plan;
use crate::{Error, ErrorKind, Result, cpus};
use aux_sys::mapping::{AuxRing, MapError, Rings};

/// How long to go on looking for threads that start while we attach, and the fewest looks.
const ATTACH_TIME: Duration = Duration::from_millis(500);
const ATTACH_ROUNDS: usize = 8;
/// A thread that is being forked shows only in a later look, so one clean look is not enough.
const CLEAN_ROUNDS: usize = 2;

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

impl OpenEvents {
    /// Opens the events on `subjects`, with the rings of `plan` or, if they were defaults, smaller ones.
    pub fn open(request: &Request, plan: Plan, subjects: &Subjects) -> Result<Self> {
        plan.map_with(|plan| {
            let mut capture = Self {
                request: request.clone(),
                plan: plan.clone(),
                is_fully_attached: false,
                pairs: Vec::new(),
                descriptor_limit: Default::default(),
            };
            match capture.open_all(subjects) {
                Ok(()) => Ok(Some(capture)),
                Err(Refusal::Other(error)) => Err(error),
                Err(Refusal::Memory | Refusal::Gone) => Ok(None),
            }
        })
    }

    fn open_all(&mut self, subjects: &Subjects) -> Result<(), Refusal> {
        if self.request.per_cpu {
            self.add_cpus(subjects, subjects.threads().first().copied().unwrap_or(-1));
        }
        self.is_fully_attached = self.attach(subjects)?;
        let (awaits_cpu, mut first) = (self.request.has_cpu_wide_events(), 0);
        if awaits_cpu && !self.request.per_cpu {
            first = self.pairs.len();
            self.add_cpus(subjects, -1);
        }
        self.open_on(first, None, false)?;
        self.pairs.retain(|pair| pair.rings.is_some() || awaits_cpu);
        if !self.pairs.iter().any(PairEvents::has_trace) {
            return Err(
                Error::new(ErrorKind::Io, "the target exited before it could be traced").into(),
            );
        }
        for pair in &mut self.pairs {
            for opened in &pair.events {
                self.request.templates[opened.template]
                    .event
                    .ids
                    .push(opened.id);
                (pair.first_ids).extend(opened.cpu_wide.then_some((opened.template, opened.id)));
            }
        }
        Ok(())
    }

    fn add_cpus(&mut self, subjects: &Subjects, tid: i32) {
        // perf's CoreSight decoder wants a ring's index to be its CPU, unless threads have the trace.
        let first = self.pairs.len() as u32;
        for (&cpu, &epoch) in subjects.online.iter().zip(&subjects.epochs) {
            let (index, cpu) = (first + cpu, Some(cpu));
            self.add_pair(Queue { index, cpu, tid }, epoch);
        }
    }

    fn add_pair(&mut self, queue: Queue, epoch: Option<u64>) {
        self.pairs.push(PairEvents {
            queue,
            rings: None,
            samples: None,
            events: Vec::new(),
            id: 0,
            first_ids: Vec::new(),
            epoch,
            lost_by_former_events: [0; 2],
        });
    }

    /// Opens the events that follow threads, until every thread has them, from us or from its
    /// creator. False if threads went on coming and going too fast to be sure of that.
    fn attach(&mut self, subjects: &Subjects) -> Result<bool, Refusal> {
        let Request {
            templates, per_cpu, ..
        } = &self.request;
        let (inherit, per_cpu) = (
            templates[0].event.attr.flags.contains(AttrFlags::INHERIT),
            *per_cpu,
        );
        let each = templates.len() * if per_cpu { subjects.online.len() } else { 1 };
        let (mut seen, mut clean, mut deadline) = (BTreeSet::new(), 0, None);
        for round in 0.. {
            let mut threads = Vec::from_iter(subjects.threads());
            self.descriptor_limit.allow(threads.len().max(1) * each);
            if inherit {
                // The youngest is the likeliest to start another and go.
                threads.reverse();
            }
            clean += 1;
            for tid in threads.into_iter().filter(|tid| seen.insert(*tid)) {
                let first = if per_cpu { 0 } else { self.pairs.len() };
                if !per_cpu {
                    self.add_pair(
                        Queue {
                            index: first as u32,
                            cpu: None,
                            tid,
                        },
                        None,
                    );
                }
                if !self.open_on(first, Some(tid), round > 0 && inherit)? {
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

    /// Opens, on the pairs from `first` on, the events that follow `tid`, or with `None` the
    /// CPU-wide ones. True if the thread turns out to have inherited them all.
    fn open_on(
        &mut self,
        first: usize,
        tid: Option<i32>,
        may_have_inherited: bool,
    ) -> Result<bool, Refusal> {
        let mut inherited = may_have_inherited;
        for index in first..self.pairs.len() {
            match self.open_events(index, tid) {
                // A new thread that holds the PMU already got our events from its creator.
                Err(Refusal::Other(error))
                    if may_have_inherited && error.kind() == ErrorKind::Busy => {}
                Err(Refusal::Gone) => inherited = false,
                Err(refusal) => return Err(refusal),
                Ok(()) => inherited &= !self.pairs[index].has_trace(),
            }
        }
        Ok(inherited)
    }

    fn open_events(&mut self, index: usize, tid: Option<i32>) -> Result<(), Refusal> {
        // Its place among the pair's events.
        let mut leader = None;
        for number in 0..self.request.templates.len() {
            let (template, pair) = (&mut self.request.templates[number], &mut self.pairs[index]);
            let (cpu, traces) = (pair.queue.cpu, template.purpose == Events::Trace);
            // Of several trace PMUs, the one that serves this CPU leads.
            leader = leader.filter(|_| template.is_member || traces);
            let elsewhere =
                (template.cpus.as_ref().zip(cpu)).is_some_and(|(cpus, cpu)| !cpus.contains(&cpu));
            // A thread's ring can serve only one trace PMU.
            let second_pmu = cpu.is_none() && traces && pair.has_trace();
            let is_leaderless = template.is_member && leader.is_none();
            if template.cpu_wide != tid.is_none() || elsewhere || second_pmu || is_leaderless {
                continue;
            }
            if traces {
                template.event.attr.aux_watermark = self.plan.watermark_bytes();
            }
            let group = leader
                .filter(|_| template.is_member)
                .map(|at: usize| &pair.events[at].event);
            let event = template
                .open(tid, cpu, group)
                .map_err(|errno| match errno {
                    Errno::SRCH => Refusal::Gone,
                    Errno::NODEV if tid.is_none() && pair.has_lost_cpu() => Refusal::Gone,
                    _ => aux_host::open_failed(
                        errno,
                        &template.event.name,
                        &template.event.attr,
                        tid,
                        cpu,
                    )
                    .into(),
                })?;
            match template
                .filter
                .as_ref()
                .map(|filter| (filter, event.set_filter(filter)))
            {
                Some((filter, Err(Errno::INVAL))) if !traces => {
                    let name = &template.event.name;
                    return Err(Error::usage(format!(
                        "{FILTER}: the kernel rejects {filter:?} for {name:?}; the tracepoint's `format` file lists its fields"
                    )).into());
                }
                Some((filter, set)) => set.context(format_args!("set the filter {filter:?}"))?,
                None => {}
            }
            let opened = Opened {
                id: event.id().context("read an event's id")?,
                event,
                tid,
                template: number,
                purpose: template.purpose,
                times_tasks: template.times_tasks,
                cpu_wide: template.cpu_wide,
            };
            leader = leader
                .filter(|_| template.is_member)
                .or(Some(pair.events.len()));
            if let Some(owner) = pair.owner(opened.samples()) {
                (opened.event.set_output(&owner.event)).context("share a ring between events")?;
            } else if opened.samples() {
                self.pairs[index].samples = Some(self.map(&opened, cpu)?);
            } else {
                if pair.id == 0 {
                    pair.id = template.event.ids.first().copied().unwrap_or(opened.id);
                }
                self.pairs[index].rings = Some(self.map(&opened, cpu)?);
            }
            self.pairs[index].events.push(opened);
        }
        Ok(())
    }

    fn map(&self, owner: &Opened, cpu: Option<u32>) -> Result<Rings, Refusal> {
        let (request, plan) = (&self.request, &self.plan);
        let aux = (owner.purpose == Events::Trace).then(|| AuxRing {
            bytes: plan.aux_bytes(),
            tail_alignment: (!request.overwrite)
                .then(|| request.driver.tail_alignment(page_size())),
            mirrored: request.mirrored,
        });
        let data_bytes = match owner.samples() {
            true => plan.sample_bytes(),
            false => plan.data_bytes(),
        };
        let (ring, bytes, errno) = match Rings::map(&owner.event, data_bytes, aux) {
            Ok(rings) => return Ok(rings),
            Err(MapError::Data(Errno::PERM) | MapError::Aux(Errno::PERM)) => {
                return Err(Refusal::Memory);
            }
            Err(MapError::Data(errno)) => ("data", data_bytes, errno),
            Err(MapError::Aux(errno)) => ("AUX", plan.aux_bytes(), errno),
        };
        let place = cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
        let mut message = format!(
            "cannot map the {ring} ring of {}{place}: {errno}",
            Bytes(bytes as u64)
        );
        let traced = self.pairs.iter().filter(|pair| pair.has_trace());
        let mapped = Vec::from_iter(traced.filter_map(|pair| pair.queue.cpu));
        if !mapped.is_empty() {
            message += &format!("\n  the same size mapped on CPU {}", cpus::List(&mapped));
        }
        if errno == Errno::NOMEM && ring == "AUX" && request.has_sinks {
            message += &format!(
                "\n  CoreSight says this when a CPU has no path to the sink or no trace id is left, as well as \
                 when memory is short; choose another sink with @, fewer CPUs with {CPUS}, or a smaller {RING_SIZES}"
            );
        } else if errno == Errno::NOMEM {
            message += &format!(
                "\n  the kernel is short of memory, or of contiguous memory; try a smaller {RING_SIZES}"
            );
        }
        Err(aux_host::kernel_failure(ErrorKind::Io, message)
            .caused_by(errno)
            .into())
    }

    /// Replaces a pair's CPU-wide events, which died when their CPU went offline. The file goes on
    /// knowing them by their first ids.
    pub(super) fn reopen_cpu_wide(&mut self, index: usize) -> Reopened {
        let pair = &mut self.pairs[index];
        let dies = |of_samples| pair.owner(of_samples).is_none_or(|owner| owner.cpu_wide);
        let (has_new_rings, has_new_samples) = (dies(false), dies(true));
        pair.rings.take_if(|_| has_new_rings);
        pair.samples.take_if(|_| has_new_samples);
        for closed in pair.events.extract_if(.., |opened| opened.cpu_wide) {
            let lost = closed.event.counts().lost_records;
            pair.lost_by_former_events[usize::from(closed.samples())] += lost.unwrap_or(0);
        }

        let epoch = pair.current_epoch();
        let is_complete = self.open_events(index, None).is_ok();
        let (pair, mut renamed) = (&mut self.pairs[index], Vec::new());
        pair.epoch = epoch.filter(|_| is_complete);
        for opened in pair.events.iter().filter(|opened| opened.cpu_wide) {
            let first = (pair.first_ids.iter()).find(|(template, _)| *template == opened.template);
            // A CPU that was away at the start borrows another's.
            let borrowed = self.request.templates[opened.template].event.ids.first();
            renamed.extend((first.map(|(_, id)| id).or(borrowed)).map(|known| (opened.id, *known)));
        }
        Reopened {
            is_complete,
            has_new_rings,
            renamed,
            id: pair.id,
        }
    }
}
