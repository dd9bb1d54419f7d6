//! The events that bring perf its sideband: names, mappings, switches and patches.

use aux_base::EventOptions;
use aux_base::mention::SWITCHES;
use aux_core::{Attr, AttrFlags, SampleType};
use aux_drain::Events;
use aux_host::Privilege;

use crate::pmu::{Configured, Switches};
use crate::{Manner, Template};

/// `first` has the trace events, and those beside them.
pub(crate) fn templates(
    first: &[Template],
    configured: &mut Configured,
    options: &EventOptions,
    manner: &Manner,
) -> Vec<Template> {
    let dummy = |flags, at_once: bool, cpu_wide| {
        let mut attr = Attr::dummy();
        attr.flags |= flags | AttrFlags::EXCLUDE_GUEST;
        attr.flags.set(AttrFlags::DISABLED, !at_once);
        (attr.flags).set(AttrFlags::ENABLE_ON_EXEC, !at_once && manner.launched);
        Template {
            cpu_wide,
            ..Template::new(attr, "dummy:u", Events::Sideband, None)
        }
    };
    let sees_kernel = |it: &Template| !it.event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
    let is_timed = configured.switches == Switches::All
        || configured.abilities.has_clock && options.fields.contains(SampleType::TIME);
    // The kernel patches its own text, and the decoder follows the patches by their times.
    let pokes = (manner.keeps_image || (is_timed || manner.bundles) && sees_kernel(&first[0]))
        && Privilege::current().may_trace_cpu_wide();

    if options.switches == Some(false) {
        if configured.driver.needs_flush() && manner.per_cpu && !manner.cpu_wide {
            configured.notes.push(format!(
                "switches are recorded whatever {SWITCHES} says: only they show when CPUs lose trace at a shared sink"
            ));
        } else {
            configured.switches = Switches::None;
        }
    }
    let mut tracking = AttrFlags::MMAP
        | AttrFlags::MMAP2
        | AttrFlags::COMM
        | AttrFlags::COMM_EXEC
        | AttrFlags::TASK
        | AttrFlags::KSYMBOL;
    for (flag, is_set) in [
        (
            AttrFlags::BUILD_ID,
            options.mapping_ids.unwrap_or(manner.build_ids),
        ),
        // An unwinder reads tables that lie outside the code.
        (
            AttrFlags::MMAP_DATA,
            options.data_mappings || first.iter().any(|it| it.event.attr.sample_stack_user > 0),
        ),
        (AttrFlags::NAMESPACES, options.namespaces),
        (
            AttrFlags::BPF_EVENT,
            cfg!(feature = "beside") && !options.no_bpf && first.iter().any(sees_kernel),
        ),
        // Only the traced tasks': those of others would crowd out what the trace needs.
        (
            AttrFlags::CONTEXT_SWITCH,
            configured.switches != Switches::None || options.switches == Some(true),
        ),
    ] {
        tracking.set(flag, is_set);
    }
    // PT's decoder must know who is on a CPU before that CPU's trace begins.
    let at_once = configured.switches == Switches::All;
    let mut templates = vec![dummy(tracking, at_once, manner.cpu_wide)];
    if let Some(cgroup) = &first[0].cgroup {
        // A task may map its code before it joins the cgroup, so the first sees all tasks.
        templates.push(dummy(AttrFlags::empty(), at_once, true));
        templates[1].cgroup = Some(cgroup.clone());
    }
    (templates.last_mut().into_iter()).for_each(|last| last.times_tasks = true);
    if pokes {
        let mut flags = AttrFlags::TEXT_POKE | AttrFlags::KSYMBOL;
        flags.set(
            AttrFlags::BPF_EVENT,
            tracking.contains(AttrFlags::BPF_EVENT),
        );
        templates[0].event.attr.flags -= flags;
        templates.push(dummy(flags, true, true));
    }
    templates
}

/// An event that children do not inherit, so that they never trade events with the traced thread.
/// In such a trade the kernel swaps the counts by their order, which differs between the two, and
/// so mixes up the counts and running times of unlike events.
pub(crate) fn anchor(trace: &Template) -> Template {
    let (mut attr, its) = (Attr::dummy(), &trace.event.attr);
    // Events that share a ring must share a clock.
    attr.flags |= its.flags & AttrFlags::USE_CLOCKID;
    attr.clockid = its.clockid;
    Template::new(attr, "dummy:u", Events::Sideband, None)
}
