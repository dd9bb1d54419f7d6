//! A recording from a trace PMU, from the checks to the summary.

use aux_core::GapKind;

use super::clock::require_time_conversion;
use super::control::Control;
use super::emptiness::explain_emptiness;
use super::flight::Flight;
use super::flush::Flusher;
use super::hold::Hold;
use super::hotplug::Hotplug;
use super::open::{DescriptorLimit, Opener};
use super::priority::Priority;
use super::rings::RingSet;
use super::roles::{cpu_wide_switches, roles};
use super::session::{Session, Surroundings};
use super::signals::Caught;
use super::slot::Slot;
use super::summary::Hardware;
use super::target::Subjects;
use super::workload::Workload;
use super::{Ending, Options, Snapshots, Summary, Target};
use crate::output::is_standard_output;
use crate::perfdata::description::Description;
use crate::perfdata::sideband::{Sideband, Stamp};
use crate::pipeline::{self, Drain};
use crate::plan::{Bytes, Machine, Plan, RingSizes};
use crate::pmu::{self, Configured, Facts, Scope, Sysfs};
use crate::sys::sched::has_one_cpu;
use crate::{Error, Result, filter, procfs};
use aux_core::{Attr, AttrFlags};

pub(super) fn record(options: &Options) -> Result<Summary> {
    refuse_conflicts(options)?;
    let sysfs = Sysfs::root();
    let mut subjects = Subjects::resolve(options, sysfs.online_cpus()?)?;
    if options.per_thread && options.is_cpu_wide() {
        (options.tell)("--per-thread has no effect when whole CPUs are traced");
    }
    let (per_cpu, overwrite) = (options.is_per_cpu(), options.snapshot.is_some());
    let configured = pmu::configure(
        &sysfs,
        options.event.as_deref(),
        Scope {
            cpus: &subjects.cpus,
            per_cpu,
            period: options.period,
        },
    )?;
    configured
        .notes
        .iter()
        .for_each(|note| (options.tell)(note));
    let (driver, roles) = (configured.driver, roles(options, &configured));
    let filter = filter::for_kernel(
        &options.filters,
        &configured,
        options.is_cpu_wide(),
        options.tell,
    )?;

    let rings = if per_cpu {
        subjects.cpus.len()
    } else {
        subjects.threads().len().max(1)
    };
    if driver.needs_flush() && !per_cpu && rings > 1 {
        return Err(Error::usage(format!(
            "--per-thread cannot trace {rings} threads into one ETR or ETF: the kernel gives each \
             its own buffer, and the sink writes only one; leave out --per-thread, or name one \
             thread with -t"
        )));
    }
    let (plan, snapshot_bytes) = plan(options, &configured, rings)?;

    let signals = Caught::catch(options)?;
    let mut around = surroundings(options, &configured, &signals)?;
    if let Some(workload) = &around.workload {
        subjects.set_command(workload.pid.as_raw_pid());
    }
    let may_race = driver.needs_flush() && roles[0].event.attr.flags.intersects(AttrFlags::INHERIT);
    if let Some(workload) = around.workload.as_mut()
        && options.lossless
        && may_race
        && subjects.online.len() > 1
        && let Some(cpu) = workload.confine(&configured.units[0].cpus)
    {
        (options.tell)(&format!(
            "--lossless keeps the command on CPU {cpu}, since CPUs that share a sink lose trace when they meet there"
        ));
    }
    let _limit = DescriptorLimit::note();
    let stays = subjects.stays.clone();
    let (plan, (mut opener, slots)) = plan.map_with(|plan| {
        let mut opener = Opener {
            roles: roles.clone(),
            plan: plan.clone(),
            driver,
            overwrite,
            filter: filter.as_deref(),
            stays: &stays,
        };
        Ok(opener
            .open_all(&subjects, per_cpu)?
            .map(|slots| (opener, slots)))
    })?;
    plan.notes().iter().for_each(|note| (options.tell)(note));
    let flight = flight(options, snapshot_bytes, &opener, slots.len(), &subjects)?;
    around.flusher = flusher(options, &opener);

    let description = description(options, &configured, &opener, &slots, &subjects);
    require_time_conversion(options, &configured, &description.facts)?;
    let mut hardware = Hardware {
        driver,
        rings: slots.iter().filter(|slot| slot.has_trace()).count(),
        data_bytes: plan.data_bytes(),
        aux_bytes: plan.aux_bytes(),
        watermark_bytes: plan.watermark_bytes(),
        small_sink: None,
        real_time: false,
        staging_filled: false,
        held: None,
        snapshots: None,
    };
    let (mut output, one_cpu) = (options.output.clone(), !overwrite && has_one_cpu());
    if one_cpu {
        // The traced task is owed the time of each write, so write little and often.
        output.block_bytes = plan.aux_bytes() / 16;
    }
    let mut notes = Vec::new();
    let stored = pipeline::run(&output, description, Some(&signals.endings), |drain| {
        describe_running(
            options,
            &subjects,
            &slots,
            &opener.roles[0].event.attr,
            drain,
        )?;
        around
            .hold
            .iter_mut()
            .try_for_each(|hold| hold.arm(&slots))?;
        let mut priority = Priority::raise(options.priority)?;
        if one_cpu && !priority.is_real_time() {
            drain.share_cpu();
        }
        let mut hotplug = Hotplug::new(&slots, &opener);
        let mut rings = RingSet::new(slots, drain, flight);
        let ran = Session::new(
            &mut around,
            &mut rings,
            &mut opener,
            &mut priority,
            &mut hotplug,
        )
        .and_then(|mut session| session.run());
        if let Some(note) = subjects.latecomers(&sysfs).filter(|_| per_cpu) {
            rings.slots[0].lane.gap(GapKind::Unattached, 0);
            notes.push(note);
        }
        let stopped = hotplug.report_absences(&mut rings).and(rings.stop());
        // Now, since the output may keep us waiting.
        (around.hold.iter_mut()).for_each(|hold| hold.release(&rings.slots));
        around.dismiss_command();
        let finished = (stopped.and_then(|was_tracing| rings.finish(was_tracing)))
            .and_then(|()| final_snapshot(&around, &mut rings))
            .and_then(|()| rings.require_starts());
        notes.append(&mut rings.inquest.notes);
        hardware.real_time = priority.is_real_time();
        hardware.staging_filled = rings.staging_filled;
        hardware.snapshots = rings.flight.as_ref().map(|flight| flight.taken);
        if rings.flight.is_some_and(|flight| flight.wrap_was_uncertain) {
            (options.tell)(
                "a snapshot could not tell whether its ring had wrapped, and may lack older trace",
            );
        }
        ran.and(finished)
    });

    around
        .started_command()
        .into_iter()
        .for_each(|command| command.terminate(&signals));
    let hold = (around.hold.take()).map(|hold| (hold.total, hold.by_kernel, hold.escaped));
    let sink_bytes = around.flusher.as_ref().and_then(Flusher::sink_bytes);
    hardware.small_sink = sink_bytes.filter(|&size| size < plan.aux_bytes() as u64);
    hardware.held = hold.map(|(total, by_kernel, _)| (total, by_kernel));
    let mut summary = Summary {
        stored: stored?,
        event: configured.units[0].name.clone(),
        ending: around.ending.unwrap_or(Ending::Stopped),
        status: around
            .workload
            .as_ref()
            .and_then(|workload| workload.status),
        hardware: Some(hardware),
    };
    if let Some((.., Some(pid))) = hold {
        summary.stored.notes.push(format!(
            "process {pid} left the command's process group, so --lossless could not hold it"
        ));
    }
    if let Some(workload) = around.workload.filter(|workload| !workload.has_ended()) {
        summary.stored.notes.push(format!(
            "the command (process {}) ignored SIGTERM, and is still running",
            workload.pid
        ));
    }
    summary.stored.notes.extend(notes);
    explain_emptiness(options, &configured, &mut summary);
    Ok(summary)
}

fn refuse_conflicts(options: &Options) -> Result<()> {
    let launched = options.target == Target::Command;
    let conflict = if launched && options.command.is_empty() {
        "there is no command to trace"
    } else if options.lossless && !launched {
        "--lossless holds only a command that we start: it cannot stop whole CPUs, nor another shell's processes"
    } else if options.lossless && options.snapshot.is_some() {
        "--lossless keeps all the trace, and snapshots only the last; choose one"
    } else if options
        .snapshot
        .is_some_and(|snapshots| snapshots.on_failure)
        && options.command.is_empty()
    {
        "--snapshot-on-failure needs a command whose exit status it can see"
    } else if options.schedule.as_ref().is_some_and(Vec::is_empty) && options.control.is_none() {
        "-D -1 waits for the enable command, which needs --control"
    } else if options.output.bundle.is_some() && !options.output.build_ids {
        "--bundle files binaries by their build ids, which -B leaves out; choose one"
    } else {
        return Ok(());
    };
    Err(Error::usage(conflict))
}

/// The rings, and the most that a snapshot takes from each if that is limited.
fn plan(options: &Options, configured: &Configured, rings: usize) -> Result<(Plan, Option<u64>)> {
    let (machine, driver) = (Machine::current()?, configured.driver);
    let plan = |sizes| machine.plan(driver, rings, sizes, options.snapshot.is_some());
    let asked = plan(options.sizes)?;
    let Some(Snapshots { mut bytes, .. }) = options.snapshot else {
        return Ok((asked, None));
    };
    // Twice the period, so that at least half of a snapshot follows a sync packet.
    let period = driver.sync_period(configured.units[0].attr.config);
    let (least, ring) = (2 * period.unwrap_or(0), asked.aux_bytes() as u64);
    if bytes.unwrap_or(ring) < least {
        let (small, least) = (Bytes(bytes.unwrap_or(ring)), Bytes(least));
        (options.tell)(&format!(
            "a snapshot of {small} may have no place at which a decoder can start, so it is \
             raised to {least}; a lower psb_period allows a smaller one"
        ));
        bytes = bytes.map(|_| least.0);
    }
    let chosen = bytes.filter(|_| options.sizes == RingSizes::default());
    match chosen.unwrap_or(0).max(least) {
        needed if needed > ring => Ok((plan(options.sizes.aux_bytes(needed))?, bytes)),
        _ => Ok((asked, bytes)),
    }
}

fn surroundings<'o>(
    options: &'o Options,
    configured: &Configured,
    signals: &'o Caught,
) -> Result<Surroundings<'o>> {
    let control = options.control.as_deref().map(Control::open).transpose()?;
    let piped = is_standard_output(&options.output.output);
    let mut workload = (!options.command.is_empty())
        .then(|| {
            Workload::fork(
                &options.command,
                configured.environment,
                &signals.inheritance,
                piped,
            )
        })
        .transpose()?;
    let hold = workload
        .as_mut()
        .filter(|_| options.lossless)
        .map(Hold::new)
        .transpose()?;
    if hold.as_ref().is_some_and(|hold| !hold.by_kernel) {
        (options.tell)(
            "this kernel cannot hold the command at each wakeup, so --lossless is weaker: it covers slow storage, but not a recorder that is kept off the CPU",
        );
    }
    Ok(Surroundings {
        options,
        signals,
        hold,
        workload,
        control,
        flusher: None,
        ending: None,
    })
}

fn flusher(options: &Options, opener: &Opener) -> Option<Flusher> {
    if !opener.driver.needs_flush() || opener.overwrite {
        if options.flush_interval.is_some() {
            (options.tell)(
                "--flush-interval has no effect: only ETR and ETF sinks are flushed, and not for snapshots",
            );
        }
        return None;
    }
    let ring = opener.plan.aux_bytes() as u64;
    let room = ring - u64::from(opener.plan.watermark_bytes()).min(ring / 2);
    Some(Flusher::new(options.flush_interval, room))
}

fn flight(
    options: &Options,
    limit: Option<u64>,
    opener: &Opener,
    rings: usize,
    subjects: &Subjects,
) -> Result<Option<Flight>> {
    if options.snapshot.is_none() {
        return Ok(None);
    }
    let ring = opener.plan.aux_bytes() as u64;
    let limit = limit.unwrap_or(ring);
    if limit > ring {
        let (limit, ring) = (Bytes(limit), Bytes(ring));
        return Err(Error::usage(format!(
            "a snapshot of {limit} is larger than the AUX ring of {ring}; raise -m, or lower -S"
        )));
    }
    let processes = (!options.is_cpu_wide()).then(|| subjects.processes());
    let history = options.output.checked_staging()?;
    Ok(Some(Flight::new(
        (opener.roles[0].event.attr, opener.driver),
        (rings, ring as usize),
        limit as usize,
        history,
        processes,
    )))
}

fn description<'c>(
    options: &Options,
    configured: &'c Configured,
    opener: &Opener,
    slots: &[Slot],
    subjects: &Subjects,
) -> Description<'c> {
    let events = opener.roles.iter().map(|role| role.event.clone());
    Description {
        events: events.filter(|event| !event.ids.is_empty()).collect(),
        pmus: configured
            .units
            .iter()
            .map(|unit| (unit.attr.kind, unit.pmu.clone()))
            .collect(),
        cpus: [
            subjects.online.last().map_or(0, |cpu| cpu + 1),
            subjects.online.len() as u32,
        ],
        metadata: &*configured.metadata,
        facts: Facts {
            time: slots.iter().find_map(Slot::time_conv),
            per_cpu: options.is_per_cpu(),
            snapshot: opener.overwrite,
            cpu_wide_switches: cpu_wide_switches(&opener.roles),
            filter: opener
                .filter
                .map_or_else(Vec::new, |filter| filter.to_bytes().to_vec()),
            hardware_ids: Vec::new(),
        },
    }
}

/// Tells perf of the kernel and the tasks that were there before us.
fn describe_running(
    options: &Options,
    subjects: &Subjects,
    slots: &[Slot],
    attr: &Attr,
    drain: &mut Drain,
) -> Result<()> {
    if options.target != Target::Command {
        // First, so that nothing falls between `/proc` and the kernel's own records.
        slots.iter().try_for_each(|slot| slot.switch(false, true))?;
    }
    let mut records = Sideband {
        out: &mut Vec::new(),
        attr,
        stamp: Stamp::default(),
    };
    if !attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL) && !procfs::describe_kernel(&mut records) {
        (options.tell)(
            "kptr_restrict hides the kernel's addresses, so perf cannot decode kernel trace",
        );
    }
    subjects.describe(&mut records);
    drain.write_records(records.out);
    Ok(())
}

fn final_snapshot(around: &Surroundings, rings: &mut RingSet) -> Result<()> {
    let status = around
        .workload
        .as_ref()
        .and_then(|workload| workload.status);
    let failed = match around.ending {
        Some(Ending::Finished) => status.is_some_and(|status| !status.success()),
        // As when `timeout` ends a command that hangs.
        ending => matches!(ending, Some(Ending::Signal(_))),
    };
    match around.options.snapshot {
        Some(snapshots) if snapshots.at_exit || snapshots.on_failure && failed => rings.snapshot(),
        _ => Ok(()),
    }
}
