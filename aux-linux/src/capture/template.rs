//! Which events a recording opens: the trace event, and those that bring perf its sideband.

use aux_core::{Attr, AttrFlags, SampleType};
use aux_perfdata::encode::EventDesc;

use super::Target;
use crate::pmu::{Configured, Switches};
use aux_host::Privilege;

/// How the events are to follow their target.
pub(crate) struct Manner {
    /// Whether each CPU gets a ring, rather than each thread.
    pub per_cpu: bool,
    /// Whether new threads and children are traced too.
    pub inherit: bool,
    pub starts_off: bool,
    pub build_ids: bool,
}

/// One attr, opened once for each ring and thread.
#[derive(Clone)]
pub(crate) struct Template {
    /// Its ids are filled in as it is opened.
    pub event: EventDesc,
    /// The CPUs that it traces; `None` for sideband, which comes from all.
    pub traces: Option<Vec<u32>>,
    /// Whether it sees every task on its CPU.
    pub cpu_wide: bool,
}

impl Template {
    pub fn new(attr: Attr, name: &str, traces: Option<Vec<u32>>, cpu_wide: bool) -> Self {
        let (name, ids) = (name.into(), Vec::new());
        Self {
            event: EventDesc { attr, name, ids },
            traces,
            cpu_wide,
        }
    }
}

/// The trace events come first.
pub(crate) fn templates(
    target: &Target,
    manner: &Manner,
    configured: &Configured,
) -> Vec<Template> {
    let (per_cpu, cpu_wide) = (manner.per_cpu, target.is_cpu_wide());
    let launched = *target == Target::Command;
    let may_see_all = per_cpu && Privilege::current().may_trace_cpu_wide();
    let template = |mut attr: Attr, name: &str, traces, cpu_wide| {
        if per_cpu {
            attr.sample_type |= SampleType::TIME | SampleType::CPU;
        }
        attr.flags
            .set(AttrFlags::INHERIT, per_cpu && manner.inherit);
        Template::new(attr, name, traces, cpu_wide)
    };
    let dummy = |flags, at_once: bool, cpu_wide| {
        let mut attr = Attr::dummy();
        attr.flags.set(flags | AttrFlags::EXCLUDE_GUEST, true);
        attr.flags.set(AttrFlags::DISABLED, !at_once);
        attr.flags
            .set(AttrFlags::ENABLE_ON_EXEC, !at_once && launched);
        template(attr, "dummy:u", None, cpu_wide)
    };

    let mut templates: Vec<Template> = Vec::new();
    for event in &configured.events {
        let mut attr = event.attr;
        attr.flags
            .set(AttrFlags::ENABLE_ON_EXEC, launched && !manner.starts_off);
        templates.push(template(
            attr,
            &event.name,
            Some(event.cpus.clone()),
            cpu_wide,
        ));
    }

    // Only the traced tasks' switches: those of others would crowd out what the trace needs.
    let tracks_switches = configured.switches != Switches::None;
    let mut tracking = AttrFlags::MMAP
        | AttrFlags::MMAP2
        | AttrFlags::COMM
        | AttrFlags::COMM_EXEC
        | AttrFlags::TASK
        | AttrFlags::KSYMBOL;
    if manner.build_ids {
        tracking |= AttrFlags::BUILD_ID;
    }
    if tracks_switches {
        tracking |= AttrFlags::CONTEXT_SWITCH;
    }
    // PT's decoder must know who is on a CPU before that CPU's trace begins.
    let at_once = configured.switches == Switches::All;
    // The kernel patches its own text, and the decoder follows the patches by their times.
    if configured.switches == Switches::All
        && may_see_all
        && !templates[0]
            .event
            .attr
            .flags
            .intersects(AttrFlags::EXCLUDE_KERNEL)
    {
        templates.push(dummy(tracking & !AttrFlags::KSYMBOL, at_once, cpu_wide));
        templates.push(dummy(AttrFlags::TEXT_POKE | AttrFlags::KSYMBOL, true, true));
    } else {
        templates.push(dummy(tracking, at_once, cpu_wide));
    }
    templates
}
