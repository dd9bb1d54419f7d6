//! Why a recording holds no trace.

use aux_core::{Driver, GapKind};

use super::rings::sink_unusable;
use super::{Ending, Options, Summary, Target};
use crate::pmu::Configured;
use crate::{Error, ErrorKind};

/// A recording with no trace is never a silent success.
pub(super) fn explain_emptiness(options: &Options, configured: &Configured, summary: &mut Summary) {
    let driver = configured.driver;
    let truncated = summary.count(GapKind::Truncated) > 0;
    let snapshots = summary
        .hardware
        .as_ref()
        .and_then(|hardware| hardware.snapshots);
    let stored = &mut summary.stored;
    if stored.chunks > 0 || stored.failure.is_some() {
        return;
    }
    let innocent = match options.snapshot {
        _ if truncated => return stored.failure = Some(sink_unusable()),
        Some(wanted) if snapshots == Some(0) && wanted.on_failure => return,
        Some(_) if snapshots == Some(0) => "no snapshot was asked for; send SIGUSR2, or use -Se",
        _ if options.schedule.is_some() => "the target may not have run while tracing was on",
        _ if !options.filters.is_empty() => "the address filter may match nothing that ran",
        _ if options.target != Target::Command => "the target may not have run",
        _ if driver == Driver::Spe => "the command may have been shorter than the sampling period",
        _ if summary.ending != Ending::Finished => "the recording ended before the command ran",
        _ => {
            let message = "the event opened and the command ran, but no trace arrived: firmware or a hypervisor may forbid \
                           tracing, or the command ran on CPUs with no path to a sink; `aux-linux doctor` may say more";
            return stored.failure = Some(Error::new(ErrorKind::Io, message));
        }
    };
    stored.notes.push(format!("no trace arrived: {innocent}"));
}
