//! From a request to a running session with a trace PMU: the checks, the plan, the events and the output.

use std::ffi::OsString;
use std::time::Instant;

use aux_base::Bytes;
use aux_base::mention::*;
use aux_command::{Caught, Child, Group, Orders, Waiter};
use aux_core::AttrFlags;
use aux_drain::{Drain, FlushSchedule, Hold, Snapshotter};
use aux_events::{List, Manner};
use aux_perfdata::description::{Description, Extras};
use aux_perfdata::encode::FeatureList;
use aux_perfdata::header::Circumstances;
use aux_perfdata::layout::feature;
use aux_store::output::is_standard_output;

#[cfg(feature = "flight")]
use super::flight;
use super::recording::{Notices, open_output};
use super::session::{HardwareSession, THREADS_CAN_LOSE};
use super::tally::Tally;
use super::{Recorder, Snapshots, running};
use crate::capture::{CAN_SAMPLE, OpenEvents, Request, Subjects, Target, kernel_can_hold};
use crate::plan::{Machine, Plan, RingSizes};
use crate::pmu::{Configured, Scope, Switches, filter};
use crate::{Error, ErrorKind, Result, Setting};
use aux_host::{Gauge, KernelImage, Sysfs};
use aux_share::{Favour, Priority};
use aux_sys::cpu::timestamp_counter;

/// A request that has been checked and planned.
pub(super) struct Prepared {
    pub subjects: Subjects,
    configured: Configured,
    request: Request,
    plan: Plan,
    snapshot_bytes: Option<u64>,
    features: FeatureList,
    #[cfg(feature = "events")]
    pub programs: Option<std::sync::Arc<aux_events::KeptPrograms>>,
}

type Flushing = (FlushSchedule, Vec<Gauge>);

pub(super) fn prepare(
    recorder: &Recorder,
    has_command: bool,
    notices: &mut Notices,
) -> Result<Prepared> {
    refuse_conflicts(recorder, has_command)?;
    let subjects = Subjects::resolve(&recorder.target, &Sysfs::root())?;
    let list = list(recorder, &subjects, notices)?;
    let is_sampled = list.sampled_bytes().is_some();
    if is_sampled && (recorder.snapshots.is_some() || recorder.lossless) {
        return Err(Error::usage(format!(
            "{AUX_SAMPLE} keeps only the trace before each sample; leave out that, or {SNAPSHOTS} and {LOSSLESS}"
        )));
    }
    let overwrite = recorder.snapshots.is_some() || is_sampled;
    let (plan, snapshot_bytes) = plan(recorder, &list, overwrite, &subjects, notices)?;
    let List {
        configured,
        templates,
        features,
    } = list;
    let request = Request {
        templates,
        driver: configured.driver,
        per_cpu: recorder.is_per_cpu(),
        overwrite,
        mirrored: false,
        has_sinks: configured.advice.has_sinks,
    };
    Ok(Prepared {
        #[cfg(feature = "events")]
        programs: (request.any(|attr| attr.flags.contains(AttrFlags::BPF_EVENT)))
            .then(Default::default),
        features,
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
    let image = (recorder.store.kernel_image.then(KernelImage::open)).transpose()?;
    let (root, online) = (Sysfs::root(), &prepared.subjects.online);
    aux_host::describe_machine(&root, &Sysfs::proc(), online, &mut prepared.features);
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
    require_time_conversion(&prepared.configured, &capture)?;

    let description = description(&prepared, &capture);
    let favour = favour(&recorder, child.as_ref(), &prepared.subjects);
    let copier = open_output(
        &recorder,
        description,
        prepared.configured.driver,
        timestamp_counter,
        favour,
        &signals,
    )?;
    let readers = capture.readers();
    let mut drain = Drain::new(capture, readers, copier, snapshotter);
    running::describe(&recorder, &prepared, &mut drain, &mut notices)?;
    running::save_image(
        &drain.copier.sink.image_folders(),
        image,
        &mut drain,
        &mut notices,
    )?;
    let Prepared {
        configured,
        subjects,
        ..
    } = prepared;
    #[cfg(feature = "flight")]
    let triggers = flight::open_triggers((checked, warden), &recorder, &subjects)?;
    let priority = Priority::raise(recorder.priority, favour)?;
    let mut session = HardwareSession {
        priority,
        waiter: Waiter::new()?,
        has_waited: false,
        woken: Vec::with_capacity(drain.source.pair_count()),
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

/// Must come after the command is forked, which would inherit a new cgroup.
fn favour(recorder: &Recorder, child: Option<&Child>, subjects: &Subjects) -> Favour {
    if !recorder.owns_process {
        return recorder.favour();
    }
    let anchors = match child {
        Some(child) => vec![child.pid.as_raw_pid()],
        None if recorder.target.is_attached() => Vec::from_iter(subjects.processes()),
        None => Vec::new(),
    };
    recorder.favour().with_groups(&anchors)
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
        return recorder.store.check_compression();
    };
    Err(Error::usage(conflict))
}

fn list(recorder: &Recorder, subjects: &Subjects, notices: &mut Notices) -> Result<List> {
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
        ..Scope::default()
    };
    let manner = Manner {
        per_cpu,
        cpu_wide,
        launched: recorder.target == Target::Command,
        inherit: !recorder.no_inherit,
        starts_off: recorder.schedule.is_some(),
        build_ids: recorder.store.build_ids,
        keeps_image: recorder.store.kernel_image,
        bundles: recorder.store.bundle.is_some(),
    };
    let (events, options) = (recorder.event.as_deref(), &recorder.options);
    let mut list = List::new(&Sysfs::root(), events, options, scope, &manner)?;
    let mut notes = std::mem::take(&mut list.configured.notes);
    // A command is not among them so far.
    let running = (!cpu_wide).then(|| Vec::from_iter(subjects.processes()));
    let filter = filter::for_kernel(
        &recorder.filters,
        &list.configured,
        running.as_deref(),
        &mut notes,
    );
    notes.into_iter().for_each(|note| notices.tell(note));
    // Only SPE can have several trace events, and it has no filters.
    list.templates[0].filter = filter?;
    Ok(list)
}

/// The rings, and the most that a snapshot takes from each if that is limited.
fn plan(
    recorder: &Recorder,
    list: &List,
    overwrite: bool,
    subjects: &Subjects,
    notices: &mut Notices,
) -> Result<(Plan, Option<u64>)> {
    let configured = &list.configured;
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
    let plan = |sizes| match list.least_sample_ring().filter(|_| CAN_SAMPLE) {
        Some(least) => machine.plan_beside_samples((driver, rings, sizes, overwrite), least),
        None => machine.plan(driver, rings, sizes, overwrite),
    };
    let sampled = u64::from(list.sampled_bytes().unwrap_or(0));
    let asked = plan(match sampled > 0 && !recorder.sizes.names_aux() {
        true => recorder
            .sizes
            .aux_bytes(sampled.next_power_of_two().max(machine.page.bytes())),
        false => recorder.sizes,
    })?;
    if sampled > asked.aux_bytes() as u64 {
        let (sampled, ring) = (Bytes(sampled), Bytes(asked.aux_bytes() as u64));
        return Err(Error::usage(format!(
            "a sample of {sampled} of trace is larger than the AUX ring of {ring}; raise {RING_SIZES}, or lower {AUX_SAMPLE}"
        )));
    }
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
        (capture.request.describing_attr(), capture.request.driver),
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

fn description(prepared: &Prepared, capture: &OpenEvents) -> Description {
    let Prepared {
        configured,
        subjects,
        ..
    } = prepared;
    let (request, mut header) = (&capture.request, configured.header.clone());
    header.set_circumstances(Circumstances {
        time: capture.time_conv(),
        per_cpu: request.per_cpu,
        snapshot: request.overwrite && !request.is_sampled(),
        cpu_wide_switches: capture.cpu_wide_switches(),
        filter: request.templates[0]
            .filter
            .clone()
            .unwrap_or_default()
            .into_bytes(),
    });
    let listed = Vec::from_iter(request.templates.iter().filter(|it| it.is_listed()));
    let mut extras = Extras {
        features: prepared.features.clone(),
        is_traceless: configured.advice.discards,
        has_samples: request.has_samples(),
        #[cfg(feature = "events")]
        programs: prepared.programs.clone().map(|programs| programs as _),
        ..Extras::default()
    };
    if extras.has_samples {
        extras.id_index = capture.id_index();
    }
    (aux_events::groups(&listed).into_iter())
        .for_each(|groups| extras.features.add(feature::GROUP_DESC, groups));
    Description {
        events: listed.iter().map(|it| it.event.clone()).collect(),
        pmus: aux_host::pmu_numbers(&Sysfs::root()),
        online_cpus: subjects.online.clone(),
        header,
        cpuid: configured.cpuid.clone(),
        time: capture.time_conv(),
        promises_flow: configured.promises_flow,
        extras,
    }
}
