//! All the events of a recording, from the list that the user gave.

use aux_base::event::{EventSpec, parse_list};
use aux_base::mention::{AUX_SAMPLE, BRANCHES, CALL_GRAPH, CLOCK, FREQUENCY, PERIOD};
use aux_base::{Error, EventOptions, Result};
use aux_core::{AttrFlags, SampleType};
use aux_drain::Events;
use aux_host::Sysfs;
use aux_perfdata::encode::FeatureList;
use aux_sys::event::FORMAT_TIME_ENABLED;

use crate::pmu::{self, Configured, Scope};
use crate::{Template, clock, sideband};

/// The terms that bind an event to the trace event, whose group it then joins.
const BINDING: [&str; 3] = ["aux-action", "aux-output", "aux-sample-size"];

/// How the events are to follow their target.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// Whether each CPU gets a ring, rather than each thread.
    pub per_cpu: bool,
    pub cpu_wide: bool,
    /// Whether the target is a command that has yet to exec.
    pub launched: bool,
    /// Whether new threads and children are traced too.
    pub inherit: bool,
    pub starts_off: bool,
    pub build_ids: bool,
    /// Whether an image of the kernel is asked for.
    pub keeps_image: bool,
    /// Whether one is kept if the kernel is traced.
    pub bundles: bool,
}

pub struct List {
    pub configured: Configured,
    /// The trace events come first, then the rest of their group.
    pub templates: Vec<Template>,
    /// What the file must say for these events.
    pub features: FeatureList,
}

/// An event, and its place in the list as that was given.
pub(crate) type Numbered = (usize, EventSpec);

impl List {
    /// Without a trace event among `events`, the machine's default one is added.
    pub fn new(
        sysfs: &Sysfs,
        events: Option<&str>,
        options: &EventOptions,
        mut scope: Scope,
        manner: &Manner,
    ) -> Result<Self> {
        let mut specs = events.map_or(Ok(Vec::new()), parse_list)?;
        specs.iter_mut().for_each(|spec| spec.only = options.only);
        let (trace, beside) = take_trace(specs)?;
        scope.timestamps = options.fields.contains(SampleType::TIME);
        scope.is_sampled = options.aux_sample_bytes.is_some()
            || beside.iter().any(|(_, spec)| spec.sets("aux-sample-size"));
        let spec = match &trace {
            Some((_, spec)) => spec.clone(),
            None => pmu::default_event(sysfs, options.only)?,
        };
        let mut configured = pmu::configure_spec(sysfs, spec, scope)?;
        if trace.is_none() && !beside.is_empty() {
            let name = &configured.events[0].name;
            (configured.notes).push(format!(
                "no trace event was named, so {name} is recorded too"
            ));
        }
        check(&mut configured, options, scope, !beside.is_empty())?;

        let (mut templates, mut features) = (Vec::new(), FeatureList::default());
        for event in &configured.events {
            let cpus = Some(event.cpus.clone());
            templates.push(Template::new(event.attr, &event.name, Events::Trace, cpus));
        }
        #[cfg(feature = "beside")]
        {
            let place = trace.map(|(place, _)| place);
            let mut beside =
                crate::beside::Beside::new(sysfs, options, scope, &mut configured, beside)?;
            beside.add_to(&mut templates, place, manner.cpu_wide)?;
            beside.describe(&mut features)?;
        }
        #[cfg(not(feature = "beside"))]
        if !beside.is_empty() || !options.cgroups.is_empty() || scope.is_sampled {
            let message = "events beside the trace, and cgroups, need the cargo feature `events`";
            return Err(Error::new(aux_base::ErrorKind::Unsupported, message));
        }
        for Template {
            event,
            is_member,
            cpu_wide,
            ..
        } in &mut templates
        {
            let at_exec = manner.launched && !manner.starts_off;
            // A member runs whenever its leader does.
            event.attr.flags.set(AttrFlags::DISABLED, !*is_member);
            (event.attr.flags).set(AttrFlags::ENABLE_ON_EXEC, at_exec && !*is_member);
            *cpu_wide = manner.cpu_wide;
        }
        templates.extend(sideband::templates(
            &templates,
            &mut configured,
            options,
            manner,
        ));

        for Template { event, purpose, .. } in &mut templates {
            let attr = &mut event.attr;
            attr.sample_type |= match purpose {
                Events::Samples => options.fields,
                _ => options.fields - SampleType::RAW,
            };
            if manner.per_cpu {
                attr.sample_type |= SampleType::TIME | SampleType::CPU;
            } else if options.switches == Some(true) {
                // perf's PT decoder stops at a switch that names no CPU.
                attr.sample_type |= SampleType::CPU;
            }
            (attr.flags).set(AttrFlags::INHERIT, manner.per_cpu && manner.inherit);
            // The kernel would swap the running times that we audit between threads.
            let counts = options.thread_counts && *purpose == Events::Samples;
            attr.flags.set(AttrFlags::INHERIT_STAT, counts);
            attr.read_format |= if options.thread_counts {
                FORMAT_TIME_ENABLED
            } else {
                0
            };
            attr.flags
                .set(AttrFlags::USE_CLOCKID, options.clock.is_some());
            attr.clockid = options.clock.unwrap_or(0);
        }
        if options.thread_counts && manner.per_cpu && !manner.cpu_wide {
            templates.push(sideband::anchor(&templates[0]));
        }
        (options.clock.iter()).try_for_each(|&id| clock::describe(id, &mut features))?;
        Ok(Self {
            configured,
            templates,
            features,
        })
    }

    /// The most trace that a sample holds, if only samples hold any.
    pub fn sampled_bytes(&self) -> Option<u32> {
        let sizes = self
            .templates
            .iter()
            .map(|it| it.event.attr.aux_sample_size);
        sizes.max().filter(|bytes| *bytes > 0)
    }

    /// The smallest ring that holds two of the longest samples, if any event samples.
    pub fn least_sample_ring(&self) -> Option<u64> {
        let samplers = self
            .templates
            .iter()
            .filter(|it| it.purpose == Events::Samples);
        let bulk =
            samplers.map(|it| it.event.attr.aux_sample_size + it.event.attr.sample_stack_user);
        Some(if bulk.max()? > 16 << 10 {
            128 << 10
        } else {
            64 << 10
        })
    }
}

/// The trace event, and the others. Those of its group are first, and are the only members with no leader.
fn take_trace(specs: Vec<EventSpec>) -> Result<(Option<Numbered>, Vec<Numbered>)> {
    let mut beside = Vec::from_iter(specs.into_iter().enumerate());
    let place = beside.iter().position(|(_, spec)| pmu::is_trace(spec));
    let trace = place.map(|place| beside.remove(place));
    let (before, after) = beside.split_at_mut(place.unwrap_or(0));
    if let Some((_, second)) = after.iter().find(|(_, spec)| pmu::is_trace(spec)) {
        return Err(second.wrong("a recording has only one trace event; remove the other"));
    }
    let is_bound = |(_, spec): &Numbered| {
        let worded = spec.words.iter().map(|(term, _)| term);
        (spec.terms.iter().map(|(term, _)| term).chain(worded))
            .any(|term| BINDING.contains(&&**term))
    };
    let misplaced =
        (trace.iter().find(|(_, spec)| spec.is_member)).or(before.iter().find(|it| is_bound(it)));
    if let Some((_, spec)) = misplaced {
        return Err(spec.wrong("the trace event must come first, as in '{intel_pt//u,cycles:u}'"));
    }
    // As in perf, all up to the last that needs the trace event join its group.
    let bound = after.iter().rposition(is_bound).map_or(0, |last| last + 1);
    after[..bound]
        .iter_mut()
        .for_each(|(_, spec)| spec.is_member = true);
    let (before, members) = (
        before.len(),
        after.iter().take_while(|(_, spec)| spec.is_member).count(),
    );
    beside[..before + members].rotate_left(before);
    Ok((trace, beside))
}

fn check(
    configured: &mut Configured,
    options: &EventOptions,
    scope: Scope,
    has_others: bool,
) -> Result<()> {
    let pmu = &configured.events[0].pmu;
    let idle = [
        options.frequency.map(|_| FREQUENCY),
        options.call_graph.as_ref().map(|_| CALL_GRAPH),
        options.branches.as_ref().map(|_| BRANCHES),
    ];
    let idle = idle.into_iter().flatten().next().filter(|_| !has_others);
    let conflict = if options.frequency.is_some() && scope.period.is_some() {
        format!("give {FREQUENCY} or {PERIOD}, not both")
    } else if idle == Some(FREQUENCY) && configured.abilities.has_period {
        format!("{pmu} takes no {FREQUENCY}; give its period with {PERIOD}")
    } else if options.clock.is_some() && !configured.abilities.has_period {
        format!(
            "{pmu} is decoded by perf's own clock, so it cannot have {CLOCK}; `perf inject --jit` needs none with intel_pt"
        )
    } else if scope.is_sampled && !configured.abilities.serves_samples {
        format!(
            "the kernel cannot put {pmu}'s trace in samples, as {AUX_SAMPLE} asks; take snapshots, or use aux-action"
        )
    } else {
        configured.notes.extend(idle.map(|setting| {
            format!(
                "{setting} is for events beside the trace, and there is none; \
                 perf makes samples, stacks and branches from the trace itself with --itrace=igl"
            )
        }));
        return Ok(());
    };
    Err(Error::usage(conflict))
}
