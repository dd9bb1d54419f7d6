//! Why a recording holds no trace.

use aux_core::{Driver, GapKind};

use super::rings::no_start_works;
use super::{Ending, Options, Summary, Target};
use crate::pmu::Configured;
use crate::{ErrorKind, diagnosis};

const VMX: &str = "VMX is on, and this CPU cannot trace while it is; stop all virtual machines, \
                   then `modprobe -r kvm_intel`";
const DETACHED: &str = "the kernel does not let a privileged or unreadable program be traced";
const FILTER: &str = "the address filter may match nothing that ran";
const UNEXPLAINED: &str = "the event opened and the command ran, but firmware or a hypervisor may forbid tracing, \
                           or the command ran on CPUs with no path to a sink; `aux-linux doctor` may say more";

/// A recording with no trace is never a silent success. It is a failure where trace was due.
pub(super) fn explain_emptiness(options: &Options, configured: &Configured, summary: &mut Summary) {
    let stored = &summary.stored;
    let has_bytes = stored.chunks > 0;
    // What was lost may have held the flow.
    let has_trace = has_bytes
        && (!stored.only_status || summary.losses() > 0 && !under_vmx(configured, summary));
    if has_trace || stored.failure.is_some() {
        return;
    }
    if !has_bytes && summary.count(GapKind::Truncated) > 0 {
        return summary.stored.failure = Some(no_start_works(options.snapshot.is_some()));
    }
    let Some((cause, was_due)) = cause(options, configured, summary) else {
        return;
    };
    let but_status = if has_bytes {
        ", only the packets that mark time and each start"
    } else {
        ""
    };
    let message = format!("no trace arrived{but_status}: {cause}");
    match was_due {
        true => summary.stored.failure = Some(diagnosis::kernel_failure(ErrorKind::Io, message)),
        false => summary.stored.notes.push(message),
    }
}

/// PT's driver flags a record as partial for no other reason.
fn under_vmx(configured: &Configured, summary: &Summary) -> bool {
    configured.driver == Driver::IntelPt && summary.count(GapKind::Partial) > 0
}

/// The likeliest cause, and whether trace was due. `None` if none was wanted.
fn cause<'c>(
    options: &Options,
    configured: &'c Configured,
    summary: &Summary,
) -> Option<(&'c str, bool)> {
    let snapshots = summary
        .hardware
        .as_ref()
        .and_then(|hardware| hardware.snapshots);
    let ran_traced = options.target == Target::Command
        && options.schedule.is_none()
        && summary.ending == Ending::Finished;
    // A snapshot holds only the newest trace, and PT's clock packets may have displaced the rest.
    let was_due = ran_traced && !(snapshots.is_some() && summary.chunks() > 0);
    Some(match (options.snapshot, &configured.obstacle) {
        (_, Some(obstacle)) => (obstacle, true),
        _ if summary.count(GapKind::Detached) > 0 => (DETACHED, true),
        _ if under_vmx(configured, summary) => (VMX, true),
        (Some(wanted), _) if snapshots == Some(0) && wanted.on_failure => return None,
        _ if snapshots == Some(0) => ("no snapshot was asked for; send SIGUSR2, or use -Se", false),
        _ if !options.filters.is_empty() => (FILTER, was_due),
        _ if options.schedule.is_some() => {
            ("the target may not have run while tracing was on", false)
        }
        _ if options.target != Target::Command => ("the target may not have run", false),
        _ if configured.driver == Driver::Spe => (
            "the command may have been shorter than the sampling period",
            false,
        ),
        _ if was_due => (UNEXPLAINED, true),
        _ if snapshots.is_some() => ("each snapshot was empty", false),
        _ => (
            "the command had made none when the recording was ended",
            false,
        ),
    })
}
