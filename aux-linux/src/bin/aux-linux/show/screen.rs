//! One screen on the thread that matters: its stack at the end, and the last that it did.

use std::io::{self, Write};

use aux_base::counted;
use aux_core::AttrFlags;
use aux_linux::Reason;
use aux_view::{Binaries, Entry, Frame, Name, Origin, Outcome, Place, Source, Step, Thread};

use super::{Args, preface};

/// A longer name does not widen its column.
const WIDEST_NAME: usize = 32;
const LONGEST_NAME: usize = 72;
const MOST_OTHERS: usize = 5;
/// The functions from which a thread sends itself a signal.
const RAISERS: [&str; 4] = ["abort", "raise", "pthread_kill", "tgkill"];

pub(super) struct Screen<'s> {
    pub args: &'s Args,
    pub source: &'s Source,
    pub binaries: &'s Binaries<'s>,
    pub outcome: &'s Outcome,
}

impl Screen<'_> {
    pub fn write(
        &self,
        out: &mut dyn Write,
        headline: &str,
        warnings: &[String],
    ) -> io::Result<()> {
        writeln!(out, "{headline}")?;
        (warnings.iter()).try_for_each(|warning| writeln!(out, "  ! {warning}"))?;
        let Some((thread, doubt)) = self.choose() else {
            return Ok(());
        };
        (doubt.iter()).try_for_each(|doubt| writeln!(out, "  ! {doubt}"))?;
        (self.verdict(thread).iter()).try_for_each(|verdict| writeln!(out, "{verdict}"))?;

        writeln!(
            out,
            "\nThe stack of thread {}, innermost first:",
            self.title(thread)
        )?;
        write_rows(out, &self.stack(thread))?;
        let entries = Vec::from_iter(thread.recent().rev().take(self.args.branches));
        let mut rows = Vec::from_iter(entries.iter().rev().map(|entry| self.row(thread, entry)));
        rows.extend(thread.gap.map(|cause| self.gap_row(cause)));
        if !rows.is_empty() {
            writeln!(out, "\nThe last that it did, oldest first:")?;
            write_rows(out, &rows)?;
        }

        let mut others = Vec::from_iter(
            self.outcome
                .threads
                .values()
                .filter(|it| it.tid != thread.tid),
        );
        others.sort_by_key(|other| std::cmp::Reverse(other.last_seen));
        if !others.is_empty() {
            let named = Vec::from_iter(
                others
                    .iter()
                    .take(MOST_OTHERS)
                    .map(|other| self.title(other)),
            );
            let more = others.len() - named.len();
            let more = if more > 0 {
                format!(" and {more} more")
            } else {
                String::new()
            };
            writeln!(out, "\nOthers, for --thread: {}{more}", named.join(", "))?;
        }
        Ok(())
    }

    fn title(&self, thread: &Thread) -> String {
        match self.source.story.tasks.name(thread.tid) {
            Some(name) => format!("{} ({name:?})", thread.tid),
            None => thread.tid.cast_signed().to_string(),
        }
    }

    /// Generic functions have names that would fill the screen, so those lose their middle.
    fn name(&self, name: Option<Name>) -> String {
        let letters = Vec::from_iter(
            name.map_or("?", |name| self.outcome.names.text(name))
                .chars(),
        );
        match letters.len().checked_sub(LONGEST_NAME) {
            None | Some(0) => String::from_iter(letters),
            Some(excess) => {
                let (start, rest) = letters.split_at(LONGEST_NAME / 2);
                String::from_iter(start.iter().chain(&['…']).chain(&rest[excess + 1..]))
            }
        }
    }

    /// The thread that matters, and what to say if that is a guess.
    fn choose(&self) -> Option<(&Thread, Option<String>)> {
        let (threads, cause) = (&self.outcome.threads, preface::cause(self.source));
        let latest = threads.values().max_by_key(|thread| thread.last_seen)?;
        let Some((pid, tid)) = cause
            .and_then(|cause| cause.thread)
            .filter(|_| self.args.thread.is_none())
        else {
            return Some((latest, None));
        };
        let family = Vec::from_iter(threads.values().filter(|thread| thread.pid == pid));
        let reason = cause.map(|cause| cause.reason);
        // The kernel tells only which process died.
        if reason == Some(Reason::Death) && !self.source.survey.software && family.len() > 1 {
            let has_raised = |thread: &Thread| {
                let mut innermost = thread.frames().iter().rev().take(4);
                innermost.any(|frame| {
                    RAISERS
                        .iter()
                        .any(|raiser| self.name(Some(frame.name)).contains(raiser))
                })
            };
            let suspicion = |it: &&Thread| {
                (
                    self.went_nowhere(it),
                    has_raised(it),
                    !it.is_in_syscall,
                    it.last_seen,
                )
            };
            let suspect = family.into_iter().max_by_key(suspicion)?;
            let doubt =
                "the kernel does not say which thread took the signal, so this one is a guess";
            return Some((suspect, (!self.went_nowhere(suspect)).then(|| doubt.into())));
        }
        let last_of_family = family.into_iter().max_by_key(|thread| thread.last_seen);
        Some(
            match threads
                .get(&tid)
                .filter(|_| reason != Some(Reason::Failure))
            {
                Some(thread) => {
                    let is_alone = (self.source.survey.attr)
                        .is_some_and(|it| !it.flags.contains(AttrFlags::INHERIT));
                    let is_doubtful =
                        is_alone && reason == Some(Reason::Death) && !self.went_nowhere(thread);
                    let doubt =
                        "new threads were not followed, and one of them may have taken the signal";
                    (thread, is_doubtful.then(|| doubt.into()))
                }
                None if reason == Some(Reason::Failure) => (last_of_family.unwrap_or(latest), None),
                None => (
                    last_of_family.unwrap_or(latest),
                    Some(format!("thread {tid} has no trace here")),
                ),
            },
        )
    }

    fn went_nowhere(&self, thread: &Thread) -> bool {
        self.verdict(thread).is_some()
    }

    /// What went wrong, where the trace alone shows it.
    fn verdict(&self, thread: &Thread) -> Option<String> {
        let (last, top) = (thread.recent().next_back()?, thread.frames().last()?);
        let (name, to) = (self.name(last.names[0]), last.to.address);
        let has_crashed =
            preface::cause(self.source).is_some_and(|cause| cause.signal == Some(libc::SIGSEGV));
        let is_nowhere = last.to.symbol.is_none()
            && self
                .source
                .story
                .tasks
                .mapping(thread.pid, to, last.time)
                .is_none();
        match last.step {
            Step::ReturnToNowhere => Some(format!(
                "A return to nowhere: {name} returned to {to:#x}, where there is no code. Its return address was overwritten."
            )),
            Step::Call | Step::TailCall if is_nowhere && has_crashed => Some(format!(
                "A call to nowhere: {name} went to {to:#x}, where there is no code."
            )),
            _ if has_crashed
                && thread.gap.is_none()
                && thread.was_interrupted
                && self.binaries.is_return(thread.pid, top.at) =>
            {
                Some(format!(
                    "A return to nowhere: the return from {} itself faulted. Its return address was overwritten.",
                    self.name(Some(top.name))
                ))
            }
            _ => None,
        }
    }

    fn line(&self, thread: &Thread, at: (u64, u64)) -> String {
        match (
            self.binaries.line(thread.pid, at),
            self.source.story.tasks.mapping(thread.pid, at.0, at.1),
        ) {
            (Some(line), _) => format!("{}:{}", line.file, line.number),
            (None, Some(mapping)) => {
                let file = mapping
                    .path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy();
                format!(
                    "{}+{:#x}",
                    aux_view::printable(&file),
                    mapping.offset_of(at.0)
                )
            }
            (None, None) => String::new(),
        }
    }

    fn stack(&self, thread: &Thread) -> Vec<Vec<String>> {
        let is_same = |one: &Frame, other: &Frame| (one.name, one.at.0) == (other.name, other.at.0);
        let mut runs = thread.frames().chunk_by(is_same).rev();
        let row = |run: &[Frame]| {
            let remark = match (run.len(), run[0].origin) {
                (2.., _) => format!("{} times", run.len()),
                (_, Origin::Interruption(_)) => self.interruption().into(),
                _ => String::new(),
            };
            vec![
                self.name(Some(run[0].name)),
                self.line(thread, run[0].at),
                remark,
            ]
        };
        let mut rows = Vec::from_iter(runs.by_ref().take(self.args.frames).map(row));
        let more = runs.map(<[Frame]>::len).sum::<usize>() as u64;
        rows.extend(
            (more > 0).then(|| vec![format!("and {}, for --frames", counted(more, "outer call"))]),
        );
        rows
    }

    fn interruption(&self) -> &'static str {
        match self.source.survey.filter {
            Some(_) => "from outside the filter",
            None => "with no call, as by a signal",
        }
    }

    fn gap_row(&self, cause: Name) -> Vec<String> {
        vec![format!("[gap: {}]", self.name(Some(cause)))]
    }

    fn row(&self, thread: &Thread, entry: &Entry) -> Vec<String> {
        let line = |place: Place| self.line(thread, (place.address, entry.time));
        let (reached, address) = (self.name(entry.names[1]), entry.to.address);
        let (verb, rest) = match entry.step {
            Step::Gap => {
                return entry.names[0]
                    .map(|cause| self.gap_row(cause))
                    .unwrap_or_default();
            }
            Step::Interruption => {
                return vec![
                    "enter".into(),
                    reached,
                    line(entry.to),
                    self.interruption().into(),
                ];
            }
            Step::Call | Step::Stub => ("call", format!("→ {reached}")),
            Step::TailCall => ("jump", format!("→ {reached}")),
            Step::Unwind => ("unwind", format!("→ {reached}, {}", line(entry.to))),
            Step::Return
                if entry.to.symbol.is_some()
                    && entry.to.symbol.map(|(name, _)| name) != entry.names[1] =>
            {
                (
                    "return",
                    format!("→ {}", self.name(entry.to.symbol.map(|(name, _)| name))),
                )
            }
            Step::Return => ("return", format!("→ {reached}")),
            Step::StrayReturn => ("return", format!("→ {reached}, which did not call it")),
            Step::ReturnToNowhere => ("return", format!("→ {address:#x}, which is nowhere")),
            Step::Syscall => ("syscall", String::new()),
            Step::Branch if entry.count == 1 => ("branch", format!("→ {}", line(entry.to))),
            Step::Branch => (
                "branch",
                format!("→ {}, the last of {}", line(entry.to), entry.count),
            ),
        };
        vec![
            verb.into(),
            self.name(entry.names[0]),
            line(entry.from),
            rest,
        ]
    }
}

/// A row of one cell spans the columns.
fn write_rows(out: &mut dyn Write, rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        let cells = rows
            .iter()
            .filter(|row| row.len() > 1)
            .filter_map(|row| row.get(column));
        let widths = cells.map(|cell| cell.chars().count());
        widths
            .filter(|width| *width <= WIDEST_NAME)
            .max()
            .unwrap_or(0)
    };
    let widths = [0, 1, 2, 3].map(width);
    for row in rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("  {cell:width$}"));
        writeln!(out, "{}", String::from_iter(cells).trim_end())?;
    }
    Ok(())
}
