//! From an event as typed to the attrs that open it. One file per kind of PMU.

pub(crate) mod cs_etm;
mod device;
pub(crate) mod intel_pt;
mod sink;
mod spe;
mod sysfs;
#[cfg(test)]
mod tests;

#[cfg(fuzzing)]
pub(crate) use aux_base::field::Field;
pub(crate) use aux_base::{event::EventSpec, quantity::number};
use aux_core::{Driver, TimeConv};
pub(crate) use device::Device;
pub(crate) use sysfs::Sysfs;

use crate::{Error, Result, cpus, diagnosis};
use aux_core::Attr;

/// Where an event will be opened.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    /// The CPUs that the traced code may run on.
    pub cpus: &'a [u32],
    /// Whether each CPU gets a ring, rather than each thread.
    pub per_cpu: bool,
    /// The sampling period, unless the event has a term for it.
    pub period: Option<u64>,
}

/// An event, checked against its PMU and with perf's defaults filled in.
pub(crate) struct Configured {
    pub driver: Driver,
    /// One for each PMU that takes part. Only SPE can have several, on disjoint CPUs.
    pub units: Vec<Unit>,
    pub switches: Switches,
    pub filter_slots: FilterSlots,
    /// Why no CPU will give any trace, though the event opens.
    pub obstacle: Option<String>,
    /// What the command's environment must hold, as `NAME=VALUE`.
    pub environment: Option<&'static str>,
    /// What the user should be told.
    pub notes: Vec<String>,
    pub metadata: Box<dyn Metadata>,
}

/// How many address filters the hardware has, of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct FilterSlots {
    pub ranges: u64,
    /// Start and stop addresses.
    pub addresses: u64,
}

pub(crate) struct Unit {
    pub pmu: String,
    /// The event's name in the file.
    pub name: String,
    /// The recorder adds the watermark, how the event starts, and TIME and CPU for per-CPU rings.
    pub attr: Attr,
    /// The CPUs of the scope that this PMU can trace.
    pub cpus: Vec<u32>,
}

/// The context-switch records that the decoder needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Switches {
    None,
    /// Those of the traced tasks.
    Traced,
    /// Those of every task where that is allowed, from before the trace starts.
    All,
}

/// What a PMU's decoder must be told.
pub(crate) trait Metadata: Send + Sync {
    /// The type and the private words of AUXTRACE_INFO. It is asked at the start and
    /// again at the end, when the hardware ids are known, and must not change its length.
    fn auxtrace_info(&self, facts: &Facts) -> (u32, Vec<u64>);

    /// The text of the CPUID feature.
    fn cpuid(&self) -> Option<String>;

    /// Whether this is PT with branches, whose trace is empty unless it holds more than status.
    fn promises_flow(&self) -> bool {
        false
    }
}

/// What is known only once the events are open.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    pub time: Option<TimeConv>,
    pub per_cpu: bool,
    pub snapshot: bool,
    /// `None` without switch records; else whether they cover every task.
    pub cpu_wide_switches: Option<bool>,
    /// The address filter, as the kernel got it.
    pub filter: Vec<u8>,
    /// Each CPU with the value of its latest AUX_OUTPUT_HW_ID record.
    pub hardware_ids: Vec<(u32, u64)>,
}

type Configure = fn(&Sysfs, &EventSpec, Scope) -> Result<Configured>;

/// Each kind of trace PMU, by how its name starts, in order of preference.
const FAMILIES: &[(&str, Configure)] = &[
    ("intel_pt", intel_pt::configure),
    ("cs_etm", cs_etm::configure),
    ("arm_spe", spe::configure),
];

/// The trace PMUs of this machine, the default first.
pub(crate) fn discover(sysfs: &Sysfs) -> Vec<String> {
    let present = sysfs.pmus().entries();
    let of_family = |(prefix, _): &(&'static str, _)| {
        let prefix = *prefix;
        present.iter().filter(move |name| name.starts_with(prefix))
    };
    FAMILIES.iter().flat_map(of_family).cloned().collect()
}

/// Checks `event`, or else the machine's default, against its PMU. As in perf, an
/// event that names no privilege level traces the kernel too only where that is allowed.
pub(crate) fn configure(sysfs: &Sysfs, event: Option<&str>, scope: Scope) -> Result<Configured> {
    let present = discover(sysfs);
    let mut spec = match (event, present.first()) {
        (Some(event), _) => EventSpec::parse(event)?,
        (None, Some(pmu)) => {
            let family =
                pmu.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
            EventSpec::parse(&format!("{family}//u"))?
        }
        (None, None) => return Err(diagnosis::no_trace_pmu(sysfs, None)),
    };
    if let Some(period) = scope.period {
        spec.terms.insert(0, ("period".into(), period));
    }
    let user_only =
        !spec.names_levels() && !crate::privilege::Privilege::current().may_trace_kernel();
    if user_only {
        spec = spec.in_user_space();
    }
    let family = FAMILIES
        .iter()
        .find(|(prefix, _)| spec.pmu.starts_with(prefix));
    let exists = present.iter().any(|name| spec.selects(name));
    let mut configured = match family {
        Some((_, configure)) if exists => configure(sysfs, &spec, scope)?,
        _ if present.is_empty() => return Err(diagnosis::no_trace_pmu(sysfs, Some(&spec.pmu))),
        _ => {
            return Err(Error::usage(format!(
                "{:?} is not a trace PMU of this machine; the choices are {}",
                spec.pmu,
                present.join(", ")
            )));
        }
    };
    if user_only {
        configured.notes.push("tracing user space only: the kernel needs CAP_PERFMON, or perf_event_paranoid 1 or less".into());
    }
    Ok(configured)
}

/// Refuses `@sink` on a PMU that has no sinks.
fn refuse_sink(spec: &EventSpec) -> Result<()> {
    match &spec.sink {
        Some(sink) => Err(Error::usage(format!(
            "{} has no sinks; remove {:?}",
            spec.pmu,
            format!("@{sink}")
        ))),
        None => Ok(()),
    }
}

/// The note that lists those of `wanted` that are not `covered`, if there are any.
fn uncovered(wanted: &[u32], covered: &[u32], why: &str) -> Option<String> {
    let mut rest = wanted.to_vec();
    rest.retain(|cpu| !covered.contains(cpu));
    (!rest.is_empty()).then(|| format!("not tracing CPU {}: {why}", cpus::List(&rest)))
}
