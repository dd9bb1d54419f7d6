//! Refuses, by name, what only trace hardware can do.

use crate::pmu::EventSpec;
use crate::record::{Options, Target};
use crate::{Error, Result};
use aux_core::{Attr, AttrFlags};

/// Passes if `step//` can do all that `spec` and `options` ask.
pub(super) fn check(spec: &EventSpec, options: &Options) -> Result<()> {
    let sink = spec.sink.as_ref().map(|sink| format!("@{sink}"));
    if let Some(term) = spec.terms.first().map(|(term, _)| term.clone()).or(sink) {
        return Err(Error::usage(format!(
            "step// has no terms; remove {term:?}"
        )));
    }
    let mut attr = Attr::default();
    spec.apply_modifiers(&mut attr);
    let beyond_user = !(attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL)
        && attr.flags.intersects(AttrFlags::EXCLUDE_HV));
    if (spec.names_levels() && beyond_user) || attr.flags.intersects(AttrFlags::EXCLUDE_HOST) {
        return Err(Error::usage(
            "step// sees only user space, so its only modifier is u",
        ));
    }
    let attaches = matches!(options.target, Target::Processes(_) | Target::Threads(_));
    if options.command.is_empty() && !attaches {
        return Err(Error::usage(
            "step// needs a command, as in `aux-linux record -e step// -- uname`",
        ));
    }

    let own_command = "it traces only a command that it starts";
    let whole_run = "it records the whole run";
    let refusals = [
        (attaches, "-p or -t", own_command),
        (options.is_cpu_wide(), "-a or -C", own_command),
        (
            options.snapshot.is_some(),
            "-S or --snapshot-on-failure",
            whole_run,
        ),
        (options.period.is_some(), "-c", "it does not sample"),
        (options.schedule.is_some(), "-D", whole_run),
        (options.control.is_some(), "--control", whole_run),
        (!options.filters.is_empty(), "--filter", whole_run),
        (
            options.flush_interval.is_some(),
            "--flush-interval",
            "it has no sink to flush",
        ),
        (
            options.priority.is_some_and(|priority| priority > 0),
            "-r",
            "the command waits for the recorder",
        ),
    ];
    match refusals.into_iter().find(|(asked, ..)| *asked) {
        Some((_, flags, why)) => Err(Error::usage(format!("step// does not take {flags}: {why}"))),
        None => Ok(()),
    }
}
