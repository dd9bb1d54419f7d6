//! How the recording describes itself: as Intel PT from a PMU named `step`.

use aux_base::event::{EventSpec, Form};
use aux_base::{Error, EventOptions, Level, Result};
use aux_core::{Attr, AttrFlags, SampleType, TimeConv};
use rustix::time::{ClockId, clock_gettime};

use aux_host::Sysfs;
use aux_perfdata::description::{Description, Extras};
use aux_perfdata::encode::EventDesc;
use aux_perfdata::header::{Circumstances, IntelPt, TraceHeader};
use aux_perfdata::layout::STEP_PMU_TYPE;

pub(super) const EVENT_ID: u64 = 1;
/// How long an instruction takes. perf then samples every 64th by default.
pub(super) const TICK_NANOS: u64 = 1000;

// The `config` bits of Intel PT's terms.
const PT: u64 = 1 << 0;
const TSC: u64 = 1 << 10;
const NORETCOMP: u64 = 1 << 11;
const BRANCH: u64 = 1 << 13;

/// Passes if `step//` has all that `spec` asks for.
pub fn check_event(spec: &EventSpec) -> Result<()> {
    let sink = spec.sink.as_ref().map(|sink| format!("@{sink}"));
    let worded = spec.words.first().map(|(term, _)| term.clone());
    if let Some(term) = spec
        .terms
        .first()
        .map(|(term, _)| term.clone())
        .or(worded)
        .or(sink)
    {
        return Err(Error::usage(format!(
            "step// has no terms; remove {term:?}"
        )));
    }
    let mut attr = Attr::default();
    spec.apply_modifiers(&mut attr);
    let beyond_user = !(attr.flags).contains(AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV);
    let of_user = AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::EXCLUDE_GUEST;
    if (spec.names_levels() && beyond_user)
        || !of_user.contains(attr.flags)
        || spec.form != Form::Named
    {
        return Err(Error::usage(
            "step// sees only user space, so its only modifier is u",
        ));
    }
    Ok(())
}

/// Passes if `options` ask for nothing but what the records have anyway.
pub fn check_options(options: &EventOptions) -> Result<()> {
    let mut rest = options.clone();
    (rest.fields, rest.no_bpf, rest.mapping_ids) = (rest.fields - attr().sample_type, false, None);
    rest.switches.take_if(|on| *on);
    rest.only.take_if(|level| *level == Level::User);
    (rest == EventOptions::default()).then_some(()).ok_or_else(|| {
        Error::usage("step// records user space, with times, CPUs and switches, and takes no other choice of what perf's events record")
    })
}

pub fn attr() -> Attr {
    let mut attr = Attr::new(STEP_PMU_TYPE);
    attr.config = PT | TSC | NORETCOMP | BRANCH;
    attr.sample_type |= SampleType::TIME | SampleType::CPU;
    attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::TASK;
    attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::COMM | AttrFlags::COMM_EXEC;
    attr.flags |= AttrFlags::CONTEXT_SWITCH;
    attr
}

pub(super) fn description(
    name: String,
    inherit: bool,
    circumstances: Circumstances,
) -> Description {
    let mut header = TraceHeader::IntelPt(IntelPt {
        pmu_type: STEP_PMU_TYPE,
        tsc_mask: TSC,
        noretcomp_mask: NORETCOMP,
        // perf divides by it, and would work out 0 for so slow a clock.
        max_non_turbo_ratio: 1,
        ..IntelPt::default()
    });
    let (time, mut attr) = (circumstances.time, attr());
    attr.flags.set(AttrFlags::INHERIT, inherit);
    header.set_circumstances(Circumstances {
        per_cpu: true,
        cpu_wide_switches: Some(false),
        ..circumstances
    });
    let mut extras = Extras::default();
    aux_host::describe_machine(&Sysfs::root(), &Sysfs::proc(), &[0], &mut extras.features);
    Description {
        events: vec![EventDesc {
            attr,
            name,
            ids: vec![EVENT_ID],
        }],
        pmus: vec![(STEP_PMU_TYPE, "step".into())],
        online_cpus: vec![0],
        header,
        cpuid: None,
        time,
        promises_flow: false,
        extras,
    }
}

/// The clock for the headers of chunks, from which a decoder takes the byte that TSC packets lack.
pub fn chunk_reference() -> u64 {
    1
}

/// From the trace's ticks to nanoseconds, which start at the present `CLOCK_MONOTONIC`.
pub(super) fn time_from_now() -> TimeConv {
    let now = clock_gettime(ClockId::Monotonic);
    TimeConv {
        shift: 0,
        mult: TICK_NANOS as u32,
        zero: now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64 / TICK_NANOS * TICK_NANOS,
        cycles: 0,
        mask: u64::MAX,
    }
}
