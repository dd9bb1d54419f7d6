//! From an event as typed to the attrs that open it. One file per kind of PMU.

pub(crate) mod cs_etm;
mod device;
pub(crate) mod filter;
mod intel_pt;
mod sink;
mod spe;
#[cfg(test)]
mod tests;

use aux_base::event::EventSpec;
use aux_core::{Attr, Driver};
use aux_perfdata::header::TraceHeader;

use self::device::Device;
use crate::{Error, Result, cpus};
use aux_host::{Privilege, Sysfs, no_trace_pmu};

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
    pub events: Vec<PmuEvent>,
    pub switches: Switches,
    pub filter_slots: FilterSlots,
    /// Why no CPU will give any trace, though the event opens.
    pub obstacle: Option<String>,
    /// What the command's environment must hold, as `NAME=VALUE`.
    pub environment: Option<&'static str>,
    /// What the user should be told.
    pub notes: Vec<String>,
    pub advice: Advice,
    /// These three are as in the file's description.
    pub header: TraceHeader,
    pub cpuid: Option<String>,
    pub promises_flow: bool,
}

/// How many address filters the hardware has, of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct FilterSlots {
    pub ranges: u64,
    /// Start and stop addresses.
    pub addresses: u64,
}

/// The trace event of one PMU.
pub(crate) struct PmuEvent {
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

/// What this PMU's silences and refusals mean.
#[derive(Clone, Copy, Default)]
pub(crate) struct Advice {
    /// Whether ENOMEM for an AUX ring may mean that there is no path to a sink.
    pub has_sinks: bool,
    /// The only cause for which the driver flags a record as partial.
    pub if_partial: Option<&'static str>,
    /// Why a command may rightly have left no trace.
    pub if_empty: Option<&'static str>,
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
        (None, None) => return Err(no_trace_pmu(sysfs, None)),
    };
    if spec.pmu == "step" {
        let message =
            "step// needs x86-64 and the cargo feature `step`, and is for a recording or a tracer";
        return Err(Error::new(crate::ErrorKind::Unsupported, message));
    }
    if let Some(period) = scope.period {
        spec.terms.insert(0, ("period".into(), period));
    }
    let user_only = !spec.names_levels() && !Privilege::current().may_trace_kernel();
    if user_only {
        spec = spec.in_user_space();
    }
    let family = FAMILIES
        .iter()
        .find(|(prefix, _)| spec.pmu.starts_with(prefix));
    let exists = present.iter().any(|name| spec.selects(name));
    let mut configured = match family {
        Some((_, configure)) if exists => configure(sysfs, &spec, scope)?,
        _ if present.is_empty() => return Err(no_trace_pmu(sysfs, Some(&spec.pmu))),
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
