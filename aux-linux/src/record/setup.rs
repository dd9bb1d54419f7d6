//! From a request to a running session with a trace PMU: the checks, the plan, the events and the output.

use std::ffi::OsString;
use std::time::Instant;

use aux_base::Bytes;
use aux_base::mention::*;
use aux_command::{Caught, Child, Group, Orders, Waiter};
use aux_core::AttrFlags;
use aux_drain::{Drain, Events, FlushSchedule, Hold, Snapshotter, Source};
use aux_perfdata::description::Description;
use aux_perfdata::header::Circumstances;
use aux_perfdata::procfs;
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::Sink;
use aux_store::output::is_standard_output;

#[cfg(feature = "flight")]
use super::flight;
use super::recording::{Notices, open_output};
use super::session::{HardwareSession, THREADS_CAN_LOSE};
use super::tally::Tally;
use super::{Recorder, Snapshots};
use crate::capture::{Manner, OpenEvents, Request, Subjects, Target, kernel_can_hold, templates};
use crate::plan::{Machine, Plan, RingSizes};
use crate::pmu::{self, Configured, Scope, Switches, filter};
use crate::{Error, ErrorKind, Result, Setting};
use aux_host::{Gauge, Priority, Sysfs};
use aux_sys::cpu::timestamp_counter;

/// A request that has been checked and planned.
pub(super) struct Prepared {
    pub subjects: Subjects,
    configured: Configured,
    request: Request,
    plan: Plan,
    snapshot_bytes: Option<u64>,
}

type Flushing = (FlushSchedule, Vec<Gauge>);

pub(super) fn prepare(
    recorder: &Recorder,
    has_command: bool,
    notices: &mut Notices,
) -> Result<Prepared> {
    refuse_conflicts(recorder, has_command)?;
    let subjects = Subjects::resolve(&recorder.target, &Sysfs::root())?;
    let (configured, request) = request(recorder, &subjects, notices)?;
    let (plan, snapshot_bytes) = plan(recorder, &configured, &subjects, notices)?;
    Ok(Prepared {
        subjects,
        configured,
        request,
        plan,
        snapshot_bytes,
    })
}

impl Prepared {
    pub fn open(
        &self,
        recorder: &Recorder,
        notices: &mut Notices,
    ) -> Result<(OpenEvents, Option<Snapshotter>, Option<Flushing>)> {
        let capture = OpenEvents::open(&self.request, self.plan.clone(), &self.subjects)?;
        (capture.plan.notes().iter()).for_each(|note| notices.tell(note));
        let snapshotter = snapshotter(recorder, self.snapshot_bytes, &capture, &self.subjects)?;
        let flushing = flushing(recorder, &capture, notices);
        Ok((capture, snapshotter, flushing))
    }
}

pub(super) fn start(
    recorder: Recorder,
    command: &[OsString],
    mut notices: Notices,
) -> Result<HardwareSession> {
    #[cfg(feature = "flight")]
    let checked = flight::refuse_conflicts(&recorder).and_then(|()| recorder.wishes.check())?;
    let mut prepared = prepare(&recorder, !command.is_empty(), &mut notices)?;
    let signals = Caught::catch(recorder.owns_process, recorder.lossless)?;
    let orders = Orders::open(recorder.control.as_deref())?;
    let piped = is_standard_output(&recorder.store.output);
    let fork = || {
        Child::fork(
            command,
            prepared.configured.environment,
            &signals.inheritance,
            piped,
        )
    };
    let mut child = (!command.is_empty()).then(fork).transpose()?;
    let mut holding = None;
    if let Some(child) = &mut child {
        prepared.subjects.set_command(child.pid.as_raw_pid());
        if recorder.lossless {
            holding = Some(hold(child, &recorder, &prepared, &mut notices)?);
        }
    }
    #[cfg(feature = "flight")]
    let warden = (child.as_ref()).and_then(|child| flight::seize(child, &recorder, &mut notices));
    let (capture, snapshotter, flushing) = prepared.open(&recorder, &mut notices)?;
    let Prepared {
        configured,
        subjects,
        ..
    } = prepared;
    require_time_conversion(&configured, &capture)?;

    let description = description(&configured, &capture, &subjects);
    let copier = open_output(
        &recorder,
        description,
        configured.driver,
        timestamp_counter,
        &signals,
    )?;
    let readers = capture.readers();
    let mut drain = Drain::new(capture, readers, copier, snapshotter);
    describe_running(&recorder, &subjects, &mut drain, &mut notices)?;
    #[cfg(feature = "flight")]
    let triggers = flight::open_triggers((checked, warden), &recorder, &subjects)?;
    let priority = Priority::raise(recorder.priority)?;
    let mut session = HardwareSession {
        priority,
        waiter: Waiter::new()?,
        has_waited: false,
        muted: Vec::with_capacity(drain.source.pair_count()),
        #[cfg(feature = "flight")]
        triggers,
        drain,
        tally: Tally::for_recorder(&recorder),
        flushing,
        holding,
        child,
        orders,
        latecomers: None,
        ending: None,
        notices,
        recorder,
        configured,
        subjects,
        signals,
    };
    #[cfg(feature = "flight")]
    session.begin_flight()?;
    session.begin()?;
    Ok(session)
}

pub(super) fn refuse_conflicts(recorder: &Recorder, has_command: bool) -> Result<()> {
    let launched = recorder.target == Target::Command;
    let conflict = if launched && !has_command {
        "there is no command to trace".into()
    } else if matches!(&recorder.target, Target::Processes(ids) | Target::Threads(ids) if ids.is_empty())
        || recorder.target == Target::Cpus(Some(Vec::new()))
    {
        "the target's list is empty".into()
    } else if recorder.lossless && !launched {
        format!(
            "{LOSSLESS} holds only a command that we start: it cannot stop whole CPUs, nor another shell's processes"
        )
    } else if recorder.lossless && recorder.snapshots.is_some() {
        format!("{LOSSLESS} keeps all the trace, and snapshots only the last; choose one")
    } else if recorder
        .snapshots
        .is_some_and(|snapshots| snapshots.on_failure)
        && !has_command
        && !cfg!(feature = "flight")
    {
        format!("{SNAPSHOT_ON_FAILURE} needs a command, or a build with the cargo feature `flight`")
    } else if recorder.store.bundle.is_some() && !recorder.store.build_ids {
        format!(
            "{BUNDLE} files binaries by their build ids, which {NO_BUILD_IDS} leaves out; choose one"
        )
    } else {
        return Ok(());
    };
    Err(Error::usage(conflict))
}

fn request(
    recorder: &Recorder,
    subjects: &Subjects,
    notices: &mut Notices,
) -> Result<(Configured, Request)> {
    let (per_cpu, cpu_wide) = (recorder.is_per_cpu(), recorder.target.is_cpu_wide());
    if recorder.per_thread && cpu_wide {
        notices.tell(format!(
            "{PER_THREAD} has no effect when whole CPUs are traced"
        ));
    }
    let scope = Scope {
        cpus: &subjects.cpus,
        per_cpu,
        period: recorder.period,
    };
    let mut configured = pmu::configure(&Sysfs::root(), recorder.event.as_deref(), scope)?;
    let mut notes = std::mem::take(&mut configured.notes);
    // A command is not among them so far.
    let running = (!cpu_wide).then(|| Vec::from_iter(subjects.processes()));
    let filter = filter::for_kernel(
        &recorder.filters,
        &configured,
        running.as_deref(),
        &mut notes,
    );
    notes.into_iter().for_each(|note| notices.tell(note));
    let manner = Manner {
        per_cpu,
        inherit: !recorder.no_inherit,
        starts_off: recorder.schedule.is_some(),
        build_ids: recorder.store.build_ids,
    };
    let request = Request {
        templates: templates(&recorder.target, &manner, &configured),
        driver: configured.driver,
        per_cpu,
        overwrite: recorder.snapshots.is_some(),
        mirrored: false,
        filter: filter?,
        has_sinks: configured.advice.has_sinks,
    };
    Ok((configured, request))
}

/// The rings, and the most that a snapshot takes from each if that is limited.
fn plan(
    recorder: &Recorder,
    configured: &Configured,
    subjects: &Subjects,
    notices: &mut Notices,
) -> Result<(Plan, Option<u64>)> {
    let (machine, driver, per_cpu) = (
        Machine::current()?,
        configured.driver,
        recorder.is_per_cpu(),
    );
    let rings = if per_cpu {
        subjects.cpus.len()
    } else {
        subjects.threads().len().max(1)
    };
    if driver.needs_flush() && !per_cpu && rings > 1 {
        return Err(Error::usage(format!(
            "{PER_THREAD} cannot trace {rings} threads into one ETR or ETF: the kernel gives each \
             its own buffer, and the sink writes only one; leave out {PER_THREAD}, or name one \
             thread with {THREADS}"
        )));
    }
    let plan = |sizes| machine.plan(driver, rings, sizes, recorder.snapshots.is_some());
    let asked = plan(recorder.sizes)?;
    let Some(Snapshots { mut bytes, .. }) = recorder.snapshots else {
        return Ok((asked, None));
    };
    // Twice the period, so that at least half of a snapshot follows a sync packet.
    let period = driver.sync_period(configured.events[0].attr.config);
    let (least, ring) = (2 * period.unwrap_or(0), asked.aux_bytes() as u64);
    if bytes.unwrap_or(ring) < least {
        let (small, least) = (Bytes(bytes.unwrap_or(ring)), Bytes(least));
        notices.tell(format!(
            "a snapshot of {small} may have no place at which a decoder can start, so it is \
             raised to {least}; a lower psb_period allows a smaller one"
        ));
        bytes = bytes.map(|_| least.0);
    }
    let chosen = bytes.filter(|_| recorder.sizes == RingSizes::default());
    match chosen.unwrap_or(0).max(least) {
        needed if needed > ring => Ok((plan(recorder.sizes.aux_bytes(needed))?, bytes)),
        _ => Ok((asked, bytes)),
    }
}

/// Must come before the events are opened.
fn hold(
    child: &mut Child,
    recorder: &Recorder,
    prepared: &Prepared,
    notices: &mut Notices,
) -> Result<(Hold, Group)> {
    let request = &prepared.request;
    let (mut group, hold) = (Group::around(child)?, Hold::new(kernel_can_hold()));
    if !hold.by_kernel {
        notices.tell(format!(
            "this kernel cannot hold the command at each wakeup, so {LOSSLESS} is weaker: it covers slow storage, but not a recorder that is kept off the CPU"
        ));
    } else if !recorder.no_ptrace
        && let Err(errno) = group.seize(child)
    {
        notices.tell(format!(
            "{LOSSLESS} may not use ptrace here ({errno}), so {THREADS_CAN_LOSE}"
        ));
    }
    let inherits = request.templates[0]
        .event
        .attr
        .flags
        .contains(AttrFlags::INHERIT);
    if request.driver.needs_flush()
        && inherits
        && prepared.subjects.online.len() > 1
        && let Some(cpu) = child.confine(&prepared.configured.events[0].cpus)
    {
        notices.tell(format!(
            "{LOSSLESS} keeps the command on CPU {cpu}, since CPUs that share a sink lose trace when they meet there"
        ));
    }
    Ok((hold, group))
}

fn flushing(recorder: &Recorder, capture: &OpenEvents, notices: &mut Notices) -> Option<Flushing> {
    if !capture.request.driver.needs_flush() || capture.request.overwrite {
        if recorder.flush_interval.is_some() {
            notices.tell(format!(
                "{FLUSH_INTERVAL} has no effect: only ETR and ETF sinks are flushed, and not for snapshots"
            ));
        }
        return None;
    }
    let (ring, gauges) = (capture.plan.aux_bytes() as u64, Gauge::all());
    let room = ring - u64::from(capture.plan.watermark_bytes()).min(ring / 2);
    let smallest = gauges.iter().filter_map(Gauge::size).min();
    Some((
        FlushSchedule::new(recorder.flush_interval, room, smallest, Instant::now()),
        gauges,
    ))
}

fn snapshotter(
    recorder: &Recorder,
    limit: Option<u64>,
    capture: &OpenEvents,
    subjects: &Subjects,
) -> Result<Option<Snapshotter>> {
    if recorder.snapshots.is_none() {
        return Ok(None);
    }
    let ring = capture.plan.aux_bytes() as u64;
    let limit = limit.unwrap_or(ring);
    if limit > ring {
        let (limit, ring) = (Bytes(limit), Bytes(ring));
        return Err(Error::usage(format!(
            "a snapshot of {limit} is larger than the AUX ring of {ring}; raise {RING_SIZES}, or lower {SNAPSHOTS}"
        )));
    }
    Ok(Some(Snapshotter::new(
        (
            capture.request.templates[0].event.attr,
            capture.request.driver,
        ),
        (capture.pair_count(), ring as usize),
        limit as usize,
        recorder.store.checked_staging()?,
        (!recorder.target.is_cpu_wide()).then(|| subjects.processes()),
    )))
}

/// PT's decoder tells a CPU's tasks apart by the times of their switches. With no way to
/// compare those with the TSC, it gives trace to the wrong tasks and says nothing.
fn require_time_conversion(configured: &Configured, capture: &OpenEvents) -> Result<()> {
    if configured.switches != Switches::All
        || capture.time_conv().is_some_and(|time| time.mult != 0)
    {
        return Ok(());
    }
    let message = format!(
        "this kernel does not convert the TSC to its own time, as when the TSC is unstable or a guest uses kvm-clock, \
         so perf would give a CPU's trace to the wrong tasks\n  \
         the term tsc=0 records whole CPUs all the same; a ring for each thread, with {PER_THREAD}, needs no time"
    );
    Err(Error::new(ErrorKind::Unsupported, message).remedied_by(Setting::PerThread))
}

fn description(configured: &Configured, capture: &OpenEvents, subjects: &Subjects) -> Description {
    let (request, mut header) = (&capture.request, configured.header.clone());
    header.set_circumstances(Circumstances {
        time: capture.time_conv(),
        per_cpu: request.per_cpu,
        snapshot: request.overwrite,
        cpu_wide_switches: capture.cpu_wide_switches(),
        filter: request.filter.clone().unwrap_or_default().into_bytes(),
    });
    let events = request
        .templates
        .iter()
        .map(|template| template.event.clone());
    let pmus = configured
        .events
        .iter()
        .map(|event| (event.attr.kind, event.pmu.clone()));
    Description {
        events: events.filter(|event| !event.ids.is_empty()).collect(),
        pmus: pmus.collect(),
        online_cpus: subjects.online.clone(),
        header,
        cpuid: configured.cpuid.clone(),
        time: capture.time_conv(),
        promises_flow: configured.promises_flow,
    }
}

/// Tells perf of the kernel and the tasks that were there before us.
pub(super) fn describe_running(
    recorder: &Recorder,
    subjects: &Subjects,
    drain: &mut Drain<OpenEvents, impl Sink>,
    notices: &mut Notices,
) -> Result<()> {
    if recorder.target != Target::Command {
        // First, so that nothing falls between `/proc` and the kernel's own records.
        (0..drain.source.pair_count())
            .try_for_each(|pair| drain.source.switch(pair, Events::Sideband, true))?;
    }
    let (out, attr) = (
        &mut Vec::new(),
        &drain.source.request.templates[0].event.attr,
    );
    let mut records = Sideband {
        out,
        attr,
        trailer: Trailer::default(),
    };
    if !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) && !procfs::describe_kernel(&mut records) {
        notices
            .tell("kptr_restrict hides the kernel's addresses, so perf cannot decode kernel trace");
    }
    subjects.describe(&mut records);
    drain.copier.sink.foresee(out);
    drain.copier.write_records(out);
    if !drain.source.is_fully_attached {
        drain.note_unattached();
    }
    Ok(())
}
