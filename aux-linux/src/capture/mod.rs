//! Open events and their rings, with no thread, signal or file. The drain works through this.

mod hold_probe;
mod open;
mod target;
mod template;

use std::ffi::CString;

use aux_base::Context;
use aux_core::{Attr, AttrFlags, Driver, Position, TimeConv};
use aux_drain::{Ends, Events, Fingerprint, PairReader, Reopened, Source, WantedClues};
use aux_perfdata::sink::Queue;

pub use self::hold_probe::kernel_can_hold;
pub(crate) use self::target::Subjects;
pub use self::target::Target;
pub(crate) use self::template::{Manner, Template, templates};
use crate::Result;
use crate::plan::Plan;
use aux_host::Sysfs;
use aux_sys::descriptors::DescriptorLimit;
use aux_sys::event::{Event, Owner};
use aux_sys::mapping::Rings;

/// All that it takes to open a pair's events, now or when its CPU returns.
#[derive(Clone)]
pub(crate) struct Request {
    /// The trace events come first.
    pub templates: Vec<Template>,
    pub driver: Driver,
    pub per_cpu: bool,
    pub overwrite: bool,
    /// Whether each AUX ring is mapped twice, back to back, where that is free.
    pub mirrored: bool,
    pub filter: Option<CString>,
    /// Whether ENOMEM for an AUX ring may mean that there is no path to a sink.
    pub has_sinks: bool,
}

pub(crate) struct OpenEvents {
    pub request: Request,
    pub plan: Plan,
    /// False if threads went on coming and going too fast to be sure that all are traced.
    pub is_fully_attached: bool,
    pairs: Vec<PairEvents>,
    descriptor_limit: DescriptorLimit,
}

/// One CPU's or one thread's rings, with the events that write to them.
struct PairEvents {
    queue: Queue,
    /// Mapped from the first of `events`. A CPU that is not traced has a data ring alone, since
    /// the traced tasks may map code there.
    rings: Option<Rings>,
    events: Vec<Opened>,
    /// The id that the file knows the rings' owner by.
    id: u64,
    /// The template and id of each CPU-wide event, as first opened.
    first_ids: Vec<(usize, u64)>,
    /// The CPU's [`Sysfs::online_epoch`] from before the events were opened.
    epoch: Option<u64>,
    lost_by_former_events: u64,
}

struct Opened {
    event: Event,
    template: usize,
    id: u64,
    purpose: Events,
    /// Whether it follows the same tasks as the trace event, and is never switched off.
    tracks_tasks: bool,
    cpu_wide: bool,
}

impl PairEvents {
    fn has_trace(&self) -> bool {
        self.rings.as_ref().is_some_and(Rings::has_trace)
    }

    fn current_epoch(&self) -> Option<u64> {
        Sysfs::root().online_epoch(self.queue.cpu?)
    }

    fn has_lost_cpu(&self) -> bool {
        self.queue.cpu.is_some() && (self.epoch.is_none() || self.epoch != self.current_epoch())
    }
}

impl OpenEvents {
    pub fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    /// The parts of a capture that has one event: that, its rings, its attr and their plan.
    pub fn into_only(mut self) -> (Event, Rings, Attr, Plan) {
        let mut pair = self.pairs.remove(0);
        let rings = pair.rings.expect("a capture has a pair with trace");
        let attr = self.request.templates[0].event.attr;
        (pair.events.remove(0).event, rings, attr, self.plan)
    }

    /// A reader for each pair.
    pub fn readers(&self) -> Vec<PairReader> {
        let (
            Template {
                event, cpu_wide, ..
            },
            driver,
        ) = (&self.request.templates[0], self.request.driver);
        let reader = |pair: &PairEvents| {
            let mut reader = PairReader::new(pair.queue, driver, event.attr, pair.id);
            // In overwrite mode an ETR announces all that its own buffer held.
            reader.ring_bytes = (self.plan.aux_bytes() as u64).max(1 << 32);
            reader.wanted = WantedClues {
                programs: !cpu_wide,
                sink_users: driver.needs_flush() && !cpu_wide && pair.queue.cpu.is_some(),
            };
            reader
        };
        self.pairs.iter().map(reader).collect()
    }

    /// The event through which the pair wakes its reader.
    pub fn waker(&self, pair: usize) -> Option<&Event> {
        self.pairs[pair].events.first().map(|owner| &owner.event)
    }

    pub fn time_conv(&self) -> Option<TimeConv> {
        (self.pairs.iter()).find_map(|pair| pair.rings.as_ref()?.time_conv())
    }

    /// `None` without switch records; else whether they cover every task.
    pub fn cpu_wide_switches(&self) -> Option<bool> {
        let switches =
            |template: &&Template| (template.event.attr.flags).contains(AttrFlags::CONTEXT_SWITCH);
        (self.request.templates.iter().find(switches)).map(|template| template.cpu_wide)
    }

    /// The events that follow tasks.
    fn following(&self) -> impl Iterator<Item = &Event> {
        let all = self.pairs.iter().flat_map(|pair| &pair.events);
        all.filter(|opened| !opened.cpu_wide)
            .map(|opened| &opened.event)
    }

    /// Whether every task that the events follow has exited. This swallows pending wakeups.
    pub fn tasks_have_exited(&self) -> bool {
        self.following().all(Event::tasks_have_exited)
    }

    /// Has the kernel send `signal` to the process `group` at each wakeup.
    pub fn signal_at_wakeups(&self, group: i32, signal: i32) -> Result<()> {
        let stop = |event: &Event| event.signal_on_wakeup(Owner::Group(group), signal);
        (self.following().try_for_each(stop)).context("have the kernel hold the command")
    }

    pub fn signal_no_more(&self) {
        self.following()
            .for_each(|event| _ = event.signal_no_more());
    }
}

impl Source for OpenEvents {
    fn ends(&mut self, pair: usize) -> Option<Ends<'_, 'static, 'static>> {
        let Rings { data, aux, .. } = self.pairs[pair].rings.as_mut()?;
        let aux = aux.as_mut().map(|aux| aux as _);
        Some(Ends { data, aux })
    }

    fn has_trace(&self, pair: usize) -> bool {
        self.pairs[pair].has_trace()
    }

    fn switch(&mut self, pair: usize, events: Events, on: bool) -> Result<()> {
        let mut chosen = (self.pairs[pair].events.iter()).filter(|opened| opened.purpose == events);
        match on {
            true => {
                (chosen.try_for_each(|opened| opened.event.enable())).context("enable an event")
            }
            false => {
                (chosen.try_for_each(|opened| opened.event.disable())).context("disable an event")
            }
        }
    }

    fn running_nanos(&self, pair: usize, events: Events) -> i64 {
        let counts = |opened: &&Opened| {
            opened.purpose == events && (events == Events::Trace || opened.tracks_tasks)
        };
        let chosen = self.pairs[pair].events.iter().filter(counts);
        chosen
            .map(|opened| opened.event.counts().running_nanos as i64)
            .sum()
    }

    fn lost_records(&self, pair: usize) -> Option<u64> {
        let pair = &self.pairs[pair];
        let lost = (pair.events.iter()).map(|opened| opened.event.counts().lost_records);
        Some(lost.sum::<Option<u64>>()? + pair.lost_by_former_events)
    }

    fn circling_head(&self, pair: usize) -> Position {
        self.pairs[pair]
            .rings
            .as_ref()
            .map_or(Position(0), Rings::head)
    }

    fn fingerprint(&self, pair: usize) -> Option<Fingerprint> {
        self.pairs[pair].rings.as_ref()?.fingerprint()
    }

    fn freeze(&mut self, pair: usize) -> Result<Option<(Position, &[u8])>> {
        let PairEvents {
            rings: Some(rings),
            events,
            ..
        } = &mut self.pairs[pair]
        else {
            return Ok(None);
        };
        let writers = events
            .iter_mut()
            .filter(|opened| opened.purpose == Events::Trace);
        (rings.freeze(writers.map(|opened| &mut opened.event))).context("stop tracing")
    }

    fn has_lost_cpu(&self, pair: usize) -> bool {
        self.request.has_cpu_wide_events() && self.pairs[pair].has_lost_cpu()
    }

    fn cpu_is_back(&self, pair: usize) -> bool {
        self.pairs[pair].current_epoch().is_some()
    }

    fn reopen(&mut self, pair: usize) -> Reopened {
        self.reopen_cpu_wide(pair)
    }
}

impl Request {
    fn has_cpu_wide_events(&self) -> bool {
        self.templates.iter().any(|template| template.cpu_wide)
    }
}
