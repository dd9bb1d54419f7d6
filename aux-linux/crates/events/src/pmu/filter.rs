//! Address filters: from perf's grammar to the text that the kernel takes.

use std::ffi::CString;

use aux_base::filter::{Action, Filter, Place, parse};
use aux_base::mention::{ALL_CPUS, CPUS, FILTER, PROCESSES, THREADS};
use aux_core::{AttrFlags, Driver};
use aux_host::{Binary, resolve_filter};

use super::{Configured, FilterSlots};
use aux_base::{Error, Result};

/// Checks each of `texts` against the PMU, and resolves its symbols. `None` if there is none.
/// `running` has the traced tasks that already run their programs, or is `None` for whole CPUs.
pub fn for_kernel(
    texts: &[String],
    configured: &Configured,
    running: Option<&[i32]>,
    notes: &mut Vec<String>,
) -> Result<Option<CString>> {
    let mut filters = Vec::new();
    for text in texts {
        filters.extend(parse(text)?);
    }
    if filters.is_empty() {
        return Ok(None);
    }
    let wrong = |why| Error::usage(format!("{FILTER}: {why}"));
    check_limits(&filters, configured, running.is_none()).map_err(wrong)?;
    let mut resolved = Vec::new();
    for filter in &filters {
        let binary = filter.file.map(Binary::open).transpose().map_err(wrong)?;
        if let Some(Binary { path, .. }) = binary.as_ref().filter(|binary| binary.is_overlaid()) {
            notes.push(format!(
                "{path:?} is on overlayfs, where the filters of older kernels match nothing; \
                 if no trace arrives, run a copy from a volume or a tmpfs"
            ));
        }
        resolved.push(
            resolve_filter(filter, binary.as_ref(), running.unwrap_or_default(), notes)
                .map_err(wrong)?,
        );
    }
    // A path that opened holds no NUL.
    Ok(CString::new(resolved.join(&b',')).ok())
}

/// The drivers answer each of these with a bare errno, or with no trace.
fn check_limits(filters: &[Filter], configured: &Configured, cpu_wide: bool) -> Result<(), String> {
    let (event, count) = (&configured.events[0], filters.len());
    let FilterSlots { ranges, addresses } = configured.filter_slots;
    let pmu = &event.pmu;
    let any = |test: fn(&Filter) -> bool| filters.iter().any(test);
    let single = any(|filter| !filter.action.is_ranged());
    let names_the_kernel =
        |filter: &Filter| filter.file.is_none() && matches!(filter.from, Place::Symbol(..));
    Err(match configured.driver {
        _ if ranges == 0 => format!("{pmu} has no address filters here"),
        _ if !single && count as u64 > ranges => {
            format!("{count} were given, and {pmu} has {ranges}; join some, as in 'filter FIRST / LAST'")
        }
        Driver::IntelPt if single => format!("{pmu} has no start or stop; use filter or tracestop"),
        Driver::Trbe | Driver::Etr if any(|filter| filter.action == Action::TraceStop) => {
            format!("{pmu} has no tracestop; use filter, or start and stop")
        }
        _ if single && any(|filter| filter.action.is_ranged()) => {
            format!("{pmu} takes ranges or start and stop addresses, not both")
        }
        _ if single && count as u64 > addresses => {
            format!("{count} were given, and {pmu} has {addresses} start and stop addresses; leave some out")
        }
        _ if cpu_wide && any(|filter| filter.file.is_some()) => {
            format!("the kernel filters by file only for a command, {PROCESSES} or {THREADS}, and not for {ALL_CPUS} or {CPUS}")
        }
        _ if event.attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL) && any(names_the_kernel) => {
            "a symbol with no file is the kernel's, which this event leaves out; add '@ FILE', or trace the kernel with /k".into()
        }
        _ => return Ok(()),
    })
}
