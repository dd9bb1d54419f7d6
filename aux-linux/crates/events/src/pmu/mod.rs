//! From an event as typed to the attrs that open it. One file per kind of PMU.

pub mod cs_etm;
mod device;
pub mod filter;
mod intel_pt;
mod sink;
mod spe;
#[cfg(test)]
pub(crate) mod tests;

use aux_base::event::{EventSpec, Form};
use aux_base::mention::{CONTROL, SCHEDULE};
use aux_core::{Attr, Driver};
use aux_perfdata::header::TraceHeader;

pub(crate) use self::device::Device;
use aux_base::{Error, Level, Result, cpus};
use aux_host::{Privilege, Sysfs, no_trace_pmu};

/// Where an event will be opened.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// The CPUs that the traced code may run on.
    pub cpus: &'a [u32],
    /// Whether each CPU gets a ring, rather than each thread.
    pub per_cpu: bool,
    /// The sampling period, unless the event has a term for it.
    pub period: Option<u64>,
    /// Whether times are asked for, even with a ring for each thread.
    pub timestamps: bool,
    /// Whether the trace is kept only in other events' samples.
    pub is_sampled: bool,
}

/// An event, checked against its PMU and with perf's defaults filled in.
pub struct Configured {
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
    pub abilities: Abilities,
    /// These three are as in the file's description.
    pub header: TraceHeader,
    pub cpuid: Option<String>,
    pub promises_flow: bool,
}

/// What an event can do beside tracing.
#[derive(Clone, Copy, Default)]
pub struct Abilities {
    /// Whether it samples, once in a period.
    pub has_period: bool,
    /// Whether its decoder orders the trace by time, wherever the records have one.
    pub has_clock: bool,
    /// Whether its trace can go into its group's samples, and they into its trace.
    pub serves_samples: bool,
    /// Whether its group's events can pause it.
    pub pauses: bool,
}

impl Configured {
    pub(crate) fn require_pauses(&self) -> Result<()> {
        let pmu = &self.events[0].pmu;
        (self.abilities.pauses.then_some(())).ok_or_else(|| {
            Error::usage(format!(
                "{pmu} cannot be paused by aux-action; switch it with {CONTROL} or {SCHEDULE}"
            ))
        })
    }
}

/// How many address filters the hardware has, of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FilterSlots {
    pub ranges: u64,
    /// Start and stop addresses.
    pub addresses: u64,
}

/// The trace event of one PMU.
pub struct PmuEvent {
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
pub enum Switches {
    None,
    /// Those of the traced tasks.
    Traced,
    /// Those of every task where that is allowed, from before the trace starts.
    All,
}

/// What this PMU's silences and refusals mean.
#[derive(Clone, Copy, Default)]
pub struct Advice {
    /// Whether ENOMEM for an AUX ring may mean that there is no path to a sink.
    pub has_sinks: bool,
    /// The only cause for which the driver flags a record as partial.
    pub if_partial: Option<&'static str>,
    /// Why a command may rightly have left no trace.
    pub if_empty: Option<&'static str>,
    /// Whether it is meant to leave none.
    pub discards: bool,
}

const START_PAUSED: u32 = 1;

type Configure = fn(&Sysfs, &EventSpec, Scope) -> Result<Configured>;

/// Each kind of trace PMU, by how its name starts, in order of preference.
const FAMILIES: &[(&str, Configure)] = &[
    ("intel_pt", intel_pt::configure),
    ("cs_etm", cs_etm::configure),
    ("arm_spe", spe::configure),
];

/// The trace PMUs of this machine, the default first.
pub fn discover(sysfs: &Sysfs) -> Vec<String> {
    let present = sysfs.pmus().entries();
    let of_family = |(prefix, _): &(&'static str, _)| {
        let prefix = *prefix;
        present.iter().filter(move |name| name.starts_with(prefix))
    };
    FAMILIES.iter().flat_map(of_family).cloned().collect()
}

/// Whether `spec` is for a trace PMU, here or on another machine.
pub(crate) fn is_trace(spec: &EventSpec) -> bool {
    spec.pmu == "step"
        || FAMILIES
            .iter()
            .any(|(prefix, _)| spec.pmu.starts_with(prefix))
}

/// The machine's first trace PMU, for user space unless `only` says otherwise.
pub(crate) fn default_event(sysfs: &Sysfs, only: Option<Level>) -> Result<EventSpec> {
    let pmu = discover(sysfs).into_iter().next();
    let pmu = pmu.ok_or_else(|| no_trace_pmu(sysfs, None))?;
    let family = pmu.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
    let level = if only == Some(Level::Kernel) {
        'k'
    } else {
        'u'
    };
    EventSpec::parse(&format!("{family}//{level}"))
}

/// Checks `event`, or else the machine's default, against its PMU.
pub fn configure(sysfs: &Sysfs, event: Option<&str>, scope: Scope) -> Result<Configured> {
    let spec = event.map_or_else(|| default_event(sysfs, None), EventSpec::parse)?;
    configure_spec(sysfs, spec, scope)
}

/// As in perf, an event that names no privilege level traces the kernel too only where that is allowed.
pub(crate) fn configure_spec(
    sysfs: &Sysfs,
    mut spec: EventSpec,
    scope: Scope,
) -> Result<Configured> {
    let present = discover(sysfs);
    if let Form::Tracepoint(mistyped) = spec.form.clone()
        && is_trace(&spec)
    {
        spec.modify(&mistyped)?;
    }
    if spec.pmu == "step" {
        let message =
            "step// needs x86-64 and the cargo feature `step`, and is for a recording or a tracer";
        return Err(Error::new(aux_base::ErrorKind::Unsupported, message));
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
    for (term, word) in &spec.words {
        if (&**term, &**word) != ("aux-action", "start-paused") {
            return Err(spec.wrong(&format!(
                "{term}={} is for an event beside the trace; this one takes aux-action=start-paused",
                word.escape_debug()
            )));
        }
        configured.require_pauses()?;
        (configured.events.iter_mut()).for_each(|event| event.attr.aux_action = START_PAUSED);
    }
    if user_only {
        configured.notes.push("tracing user space only: the kernel needs CAP_PERFMON, or perf_event_paranoid 1 or less".into());
    }
    Ok(configured)
}

/// Refuses `@sink` on a PMU that has no sinks.
pub(crate) fn refuse_sink(spec: &EventSpec) -> Result<()> {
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
