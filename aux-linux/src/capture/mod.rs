//! Open events and their rings, with no thread, signal or file. The drain works through this.

mod hold_probe;
mod open;
mod target;

use aux_base::Context;
use aux_command::{Ready, Waiter};
use aux_core::{Attr, AttrFlags, Driver, Position, TimeConv};
use aux_drain::{Ends, Events, Fingerprint, PairReader, Reopened, Source, Unread, WantedClues};
use aux_events::Template;
use aux_perfdata::procfs;
use aux_perfdata::sink::Queue;

pub use self::hold_probe::kernel_can_hold;
pub(crate) use self::target::Subjects;
pub use self::target::Target;
use crate::Result;
use crate::plan::Plan;
use aux_host::Sysfs;
use aux_sys::descriptors::DescriptorLimit;
use aux_sys::event::{Event, Owner};
use aux_sys::mapping::Rings;

/// Asking this first lets a board's build drop the code for samples.
pub(crate) const CAN_SAMPLE: bool = cfg!(feature = "events");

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
    /// Mapped from the first of `events` that does not sample. A CPU that is not traced has a data ring alone, since
    /// the traced tasks may map code there.
    rings: Option<Rings>,
    /// Mapped from the first of `events` that samples.
    samples: Option<Rings>,
    events: Vec<Opened>,
    /// The id that the file knows the rings' owner by.
    id: u64,
    /// The template and id of each CPU-wide event, as first opened.
    first_ids: Vec<(usize, u64)>,
    /// The CPU's [`Sysfs::online_epoch`] from before the events were opened.
    epoch: Option<u64>,
    /// Records, and samples.
    lost_by_former_events: [u64; 2],
}

struct Opened {
    event: Event,
    template: usize,
    id: u64,
    tid: Option<i32>,
    purpose: Events,
    times_tasks: bool,
    cpu_wide: bool,
}

impl Opened {
    fn samples(&self) -> bool {
        CAN_SAMPLE && self.purpose == Events::Samples
    }
}

impl PairEvents {
    /// The event that has mapped the ring of samples, or else the other rings.
    fn owner(&self, of_samples: bool) -> Option<&Opened> {
        (self.events.iter()).find(|opened| opened.samples() == of_samples)
    }

    fn lost(&self, of_samples: bool) -> Option<u64> {
        let writers = self.events.iter().filter(|it| it.samples() == of_samples);
        let lost = writers.map(|opened| opened.event.counts().lost_records);
        Some(lost.sum::<Option<u64>>()? + self.lost_by_former_events[usize::from(of_samples)])
    }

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
        let Request { driver, .. } = self.request;
        let (attr, cpu_wide) = (
            self.request.describing_attr(),
            self.request.templates[0].cpu_wide,
        );
        let reader = |pair: &PairEvents| {
            let mut reader = PairReader::new(pair.queue, driver, attr, pair.id);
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
        self.pairs[pair].owner(false).map(|owner| &owner.event)
    }

    /// Has `waiter` hear the pair, and the ring of samples beside it.
    pub fn watch(&self, pair: usize, waiter: &Waiter) -> Result<()> {
        let rings = [(false, Ready::Pair(pair)), (true, Ready::Samples(pair))];
        rings.into_iter().try_for_each(|(of_samples, ready)| {
            let owner = self.pairs[pair].owner(of_samples);
            owner.map_or(Ok(()), |owner| waiter.watch(&owner.event, ready))
        })
    }

    /// Each id that the file knows, with its ring's index, its CPU and its thread.
    pub fn id_index(&self) -> Vec<[u64; 4]> {
        let mut index = Vec::new();
        for PairEvents { queue, events, .. } in &self.pairs {
            let cpu = queue.cpu.map_or(u64::MAX, u64::from);
            let listed = events
                .iter()
                .filter(|it| self.request.templates[it.template].is_listed());
            index.extend(
                listed.map(|it| [it.id, queue.index.into(), cpu, it.tid.unwrap_or(-1) as u64]),
            );
        }
        index
    }

    pub fn time_conv(&self) -> Option<TimeConv> {
        (self.pairs.iter()).find_map(|pair| pair.rings.as_ref()?.time_conv())
    }

    /// `None` without switch records, or with no need of them; else whether they cover every task.
    pub fn cpu_wide_switches(&self) -> Option<bool> {
        let switches =
            |template: &&Template| (template.event.attr.flags).contains(AttrFlags::CONTEXT_SWITCH);
        let found = self.request.templates.iter().find(switches);
        found
            .filter(|_| self.request.per_cpu)
            .map(|template| template.cpu_wide)
    }

    /// The events that follow tasks, and write to their pairs.
    fn following(&self) -> impl Iterator<Item = &Event> {
        let all = self.pairs.iter().flat_map(|pair| &pair.events);
        all.filter(|opened| !opened.cpu_wide && !opened.samples())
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
            opened.purpose == events && (events == Events::Trace || opened.times_tasks)
        };
        let chosen = self.pairs[pair].events.iter().filter(counts);
        chosen
            .map(|opened| opened.event.counts().running_nanos as i64)
            .sum()
    }

    fn lost_records(&self, pair: usize) -> Option<u64> {
        self.pairs[pair].lost(false)
    }

    fn samples(&mut self, pair: usize) -> Option<&mut dyn Unread<'static>> {
        Some(
            &mut self.pairs[pair]
                .samples
                .as_mut()
                .filter(|_| CAN_SAMPLE)?
                .data,
        )
    }

    fn lost_samples(&self, pair: usize) -> Option<u64> {
        self.pairs[pair].lost(true)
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
    /// The trace event's attr, by which running tasks are described too.
    pub fn describing_attr(&self) -> Attr {
        procfs::describing(self.templates.iter().map(|template| &template.event))
    }

    pub fn any(&self, test: impl Fn(&Attr) -> bool) -> bool {
        self.templates.iter().any(|it| test(&it.event.attr))
    }

    /// Whether only samples hold trace.
    pub fn is_sampled(&self) -> bool {
        self.any(|attr| attr.aux_sample_size > 0)
    }

    pub fn has_samples(&self) -> bool {
        CAN_SAMPLE && (self.templates.iter()).any(|it| it.purpose == Events::Samples)
    }

    fn has_cpu_wide_events(&self) -> bool {
        self.templates.iter().any(|template| template.cpu_wide)
    }
}
