//! Which events a recording opens: the trace event, and those that bring perf its sideband.

use super::{Options, Target};
use crate::perfdata::encode::EventDesc;
use crate::pmu::{Configured, Switches};
use crate::privilege::Privilege;
use aux_core::{Attr, AttrFlags, SampleType};

/// One attr, opened once for each ring and thread.
#[derive(Clone)]
pub(super) struct Role {
    /// Its ids are filled in as it is opened.
    pub event: EventDesc,
    /// The CPUs that it traces; `None` for sideband, which comes from all.
    pub traces: Option<Vec<u32>>,
    /// Whether it sees every task on its CPU.
    pub cpu_wide: bool,
}

/// The trace events come first.
pub(super) fn roles(options: &Options, configured: &Configured) -> Vec<Role> {
    let (per_cpu, cpu_wide) = (options.is_per_cpu(), options.is_cpu_wide());
    let launched = options.target == Target::Command;
    let may_see_all = per_cpu && Privilege::current().may_trace_cpu_wide();
    let role = |mut attr: Attr, name: &str, traces, cpu_wide| {
        if per_cpu {
            attr.sample_type |= SampleType::TIME | SampleType::CPU;
        }
        attr.flags
            .set(AttrFlags::INHERIT, per_cpu && options.inherit);
        Role {
            event: EventDesc {
                attr,
                name: name.into(),
                ids: Vec::new(),
            },
            traces,
            cpu_wide,
        }
    };
    let dummy = |flags, at_once: bool, cpu_wide| {
        let mut attr = Attr::dummy();
        attr.flags.set(flags | AttrFlags::EXCLUDE_GUEST, true);
        attr.flags.set(AttrFlags::DISABLED, !at_once);
        attr.flags
            .set(AttrFlags::ENABLE_ON_EXEC, !at_once && launched);
        role(attr, "dummy:u", None, cpu_wide)
    };

    let mut roles: Vec<Role> = Vec::new();
    for unit in &configured.units {
        let mut attr = unit.attr;
        attr.flags.set(
            AttrFlags::ENABLE_ON_EXEC,
            launched && options.schedule.is_none(),
        );
        roles.push(role(attr, &unit.name, Some(unit.cpus.clone()), cpu_wide));
    }

    // Only the traced tasks' switches: those of others would crowd out what the trace needs.
    let tracks_switches = configured.switches != Switches::None;
    let mut tracking = AttrFlags::MMAP
        | AttrFlags::MMAP2
        | AttrFlags::COMM
        | AttrFlags::COMM_EXEC
        | AttrFlags::TASK
        | AttrFlags::KSYMBOL;
    if options.output.build_ids {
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
        && !roles[0]
            .event
            .attr
            .flags
            .intersects(AttrFlags::EXCLUDE_KERNEL)
    {
        roles.push(dummy(tracking & !AttrFlags::KSYMBOL, at_once, cpu_wide));
        roles.push(dummy(AttrFlags::TEXT_POKE | AttrFlags::KSYMBOL, true, true));
    } else {
        roles.push(dummy(tracking, at_once, cpu_wide));
    }
    roles
}

/// `None` without switch records; else whether they cover every task.
pub(super) fn cpu_wide_switches(roles: &[Role]) -> Option<bool> {
    let switching = roles
        .iter()
        .find(|role| role.event.attr.flags.intersects(AttrFlags::CONTEXT_SWITCH));
    switching.map(|role| role.cpu_wide)
}
