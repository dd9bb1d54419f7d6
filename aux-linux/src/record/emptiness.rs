//! Why a recording holds no trace.

use aux_base::mention::{SNAPSHOT_AT_EXIT, SNAPSHOT_REQUEST};
use aux_core::GapKind;
use aux_drain::no_start_works;

use super::{Ending, Recorder, Summary};
use crate::ErrorKind;
use crate::capture::Target;
use crate::pmu::Configured;

const DETACHED: &str = "the kernel does not let a privileged or unreadable program be traced";
const FILTER: &str = "the address filter may match nothing that ran";
const UNEXPLAINED: &str = "the event opened and the command ran, but firmware or a hypervisor may forbid tracing, \
                           or the command ran on CPUs with no path to a sink; `aux-linux doctor` may say more";

/// A recording with no trace is never a silent success. It is a failure where trace was due.
pub(super) fn explain_emptiness(
    recorder: &Recorder,
    configured: &Configured,
    summary: &mut Summary,
) {
    let stored = &summary.stored;
    let has_bytes = stored.chunks > 0;
    // What was lost may have held the flow.
    let has_trace = has_bytes
        && (!stored.only_status
            || summary.losses() > 0 && cause_of_partial(configured, summary).is_none());
    if has_trace || stored.failure.is_some() {
        return;
    }
    if !has_bytes && summary.count(GapKind::Truncated) > 0 {
        return summary.stored.failure = Some(no_start_works(recorder.snapshots.is_some()));
    }
    let Some((cause, was_due)) = cause(recorder, configured, summary) else {
        return;
    };
    let but_status = if has_bytes {
        ", only the packets that mark time and each start"
    } else {
        ""
    };
    let message = format!("no trace arrived{but_status}: {cause}");
    match was_due {
        true => summary.stored.failure = Some(aux_host::kernel_failure(ErrorKind::Io, message)),
        false => summary.note(message),
    }
}

fn cause_of_partial(configured: &Configured, summary: &Summary) -> Option<&'static str> {
    (configured.advice.if_partial).filter(|_| summary.count(GapKind::Partial) > 0)
}

/// The likeliest cause, and whether trace was due. `None` if none was wanted.
fn cause(
    recorder: &Recorder,
    configured: &Configured,
    summary: &Summary,
) -> Option<(String, bool)> {
    let detached = (summary.count(GapKind::Detached) > 0).then_some(DETACHED);
    if let Some(cause) = (configured.obstacle.as_deref())
        .or(detached)
        .or(cause_of_partial(configured, summary))
    {
        return Some((cause.into(), true));
    }
    let snapshots = summary.snapshots_taken();
    let ran_traced = recorder.traces_from_exec() && summary.ending() == Ending::Finished;
    // A snapshot holds only the newest trace, and PT's clock packets may have displaced the rest.
    let was_due = ran_traced && !(snapshots.is_some() && summary.chunks() > 0);
    let unasked =
        format!("no snapshot was asked for; send {SNAPSHOT_REQUEST}, or use {SNAPSHOT_AT_EXIT}");
    let (cause, was_due) = match configured.advice.if_empty {
        _ if snapshots == Some(0) && recorder.awaits_trigger() => return None,
        _ if snapshots == Some(0) => (&*unasked, false),
        _ if configured.events[0].attr.aux_action != 0 => {
            ("it started paused, and nothing may have resumed it", false)
        }
        _ if !recorder.filters.is_empty() => (FILTER, was_due),
        _ if recorder.schedule.is_some() => {
            ("the target may not have run while tracing was on", false)
        }
        _ if recorder.target != Target::Command => ("the target may not have run", false),
        Some(cause) => (cause, false),
        _ if was_due => (UNEXPLAINED, true),
        _ if snapshots.is_some() => ("each snapshot was empty", false),
        _ => (
            "the command had made none when the recording was ended",
            false,
        ),
    };
    Some((cause.into(), was_due))
}
