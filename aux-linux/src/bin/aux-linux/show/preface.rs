//! What `show` says first: why the trace ends, and what it lacks.

use std::path::Path;

use aux_base::counted;
use aux_core::{AttrFlags, GapKind};
use aux_linux::Snapshot;
use aux_view::{Binaries, Change, Outcome, Source};

use crate::{gaps, snapshots};

/// The most files, and the most kinds of the decoder's errors, that are named.
const MOST_NAMED: usize = 3;

/// The label of the snapshot, or else that of the recording's end.
pub(super) fn cause(source: &Source) -> Option<&Snapshot> {
    (source.survey.snapshots.first()).or(source.story.ending.as_ref())
}

pub(super) fn headline(file: &Path, source: &Source) -> String {
    let why = match cause(source) {
        Some(cause) => snapshots::describe(cause),
        None if !source.flaws.is_empty() => "the recording was cut short".into(),
        None => "the recording tells of no crash or trigger".into(),
    };
    match source.snapshot {
        Some((number, count)) => format!("{file:?}, snapshot {number} of {count}: {why}"),
        None => format!("{file:?}: {why}"),
    }
}

pub(super) fn warnings(
    source: &Source,
    binaries: &Binaries,
    outcome: Option<&Outcome>,
) -> Vec<String> {
    let (totals, breaks) = (&source.survey.totals, &source.story.breaks);
    let mut lines = Vec::from_iter(
        source
            .flaws
            .first()
            .map(|flaw| format!("the file is {flaw}")),
    );
    let is_inside = |kind: GapKind| kind.is_loss() || breaks.iter().any(|it| it.kind == kind);
    for &kind in GapKind::ALL
        .iter()
        .filter(|kind| totals.count(**kind) > 0 && is_inside(**kind))
    {
        lines.push(gaps::describe(
            kind,
            totals.count(kind),
            totals.amount(kind),
        ));
    }
    let is_timed = outcome.is_none_or(|outcome| outcome.is_timed);
    if breaks
        .iter()
        .any(|it| !is_timed || it.times == (0..=u64::MAX))
    {
        lines.push(
            "this trace does not say when its gaps came, so each start of trace is taken for one"
                .into(),
        );
    }

    if source.survey.filter.is_some() {
        lines.push(
            "an address filter chose what was traced, so calls and the very end may be missing"
                .into(),
        );
    }
    let mut changes = binaries.changes();
    changes.sort_by_key(|(_, change)| *change == Change::Missing);
    for (path, change) in changes.iter().take(MOST_NAMED) {
        lines.push(match change {
            Change::Rebuilt => format!("{path:?} has changed since it was traced, so its trace cannot be trusted"),
            Change::Touched => format!("{path:?} is newer than the recording; if it has changed, its trace cannot be trusted"),
            Change::Missing => format!("{path:?} is missing, so its trace cannot be decoded"),
        });
    }
    if !changes.is_empty() {
        let more = changes.len().saturating_sub(MOST_NAMED) as u64;
        let more = if more > 0 {
            format!("{} too; ", counted(more, "other file"))
        } else {
            String::new()
        };
        lines.push(format!(
            "{more}bring back what ran, or name a copy with --bundle or --symfs"
        ));
    }
    let has_kernel =
        (source.survey.attr).is_some_and(|attr| !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL));
    if has_kernel && !source.has_kernel_image() {
        lines.push("it has no image of the traced kernel, so perf may misread the kernel's trace and names".into());
    }
    let mut errors = Vec::from_iter(outcome.iter().flat_map(|outcome| &outcome.errors));
    errors.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    for (text, count) in errors.into_iter().take(MOST_NAMED) {
        lines.push(format!(
            "the decoder lost its way {}: {text}",
            counted(*count, "time")
        ));
    }
    lines
}
