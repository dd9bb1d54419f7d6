//! Takes the decoder's lines one by one, and keeps each thread's stack.

use std::collections::BTreeMap;
use std::io;

use aux_perfdata::read::story::{Break, Clock, Story};
use aux_perfdata::read::tasks::Tasks;

use crate::breaks::{Breaks, Moment};
use crate::recent::{Entry, Recent, Step};
use crate::script::{self, Branch, Context, Kind, Line};
use crate::stack::{Frame, Scene, Span, Stack};
use crate::{Name, Names, Place};

/// What a branch counts for in a trace with no time.
const BRANCH_NANOS: u64 = 1000;

/// Hears of each frame and each gap as it ends. Times are nanoseconds from the first branch.
pub trait Observer {
    fn span(&mut self, task: (u32, u32), span: Span, names: &Names) -> io::Result<()>;
    /// The span's name is its cause.
    fn gap(&mut self, task: (u32, u32), span: Span, names: &Names) -> io::Result<()>;
}

#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// Its last branch: how many of all threads' came before it, and its time on perf's clock.
    pub last_seen: (u64, u64),
    birth: u64,
    /// Why trace may be missing after that.
    pub gap: Option<Name>,
    /// Whether its trace last ended at a system call, or for another cause.
    pub is_in_syscall: bool,
    pub was_interrupted: bool,
    cpu: Option<u32>,
    stack: Stack,
    recent: Recent,
}

impl Thread {
    /// Outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.stack.frames
    }

    /// Oldest first.
    pub fn recent(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.recent.0.iter()
    }
}

/// What is left once every branch has been followed.
pub struct Outcome {
    pub threads: BTreeMap<u32, Thread>,
    pub names: Names,
    pub branches: u64,
    /// How often the decoder gave each error.
    pub errors: BTreeMap<String, u64>,
    pub is_timed: bool,
}

pub struct Walk<'w> {
    threads: BTreeMap<u32, Thread>,
    pub branches: u64,
    errors: BTreeMap<String, u64>,
    /// Whether perf gives times. If not, each branch counts as a microsecond.
    pub is_timed: bool,
    pub(crate) is_ordered: bool,
    only: Option<u32>,
    most_recent: usize,
    breaks: Breaks,
    first_time: Option<u64>,
    stage: Stage<'w>,
}

/// What the stacks share.
struct Stage<'w> {
    names: Names,
    tasks: &'w Tasks,
    observers: Vec<&'w mut dyn Observer>,
    /// Those of the branch in hand.
    task: (u32, u32),
    time: u64,
    failure: io::Result<()>,
}

impl<'w> Walk<'w> {
    /// Keeps `most_recent` entries for each thread, or follows `only` one.
    pub fn new(
        story: &'w Story,
        is_timed: bool,
        (only, most_recent): (Option<u32>, usize),
        observers: Vec<&'w mut dyn Observer>,
    ) -> Self {
        let mut walk = Self::of(&story.tasks, &story.breaks, is_timed, observers);
        (walk.only, walk.most_recent) = (only, most_recent);
        walk.is_ordered = story.clock != Clock::None;
        walk
    }

    pub(crate) fn of(
        tasks: &'w Tasks,
        breaks: &[Break],
        is_timed: bool,
        observers: Vec<&'w mut dyn Observer>,
    ) -> Self {
        Self {
            threads: BTreeMap::new(),
            branches: 0,
            errors: BTreeMap::new(),
            is_timed,
            is_ordered: true,
            only: None,
            most_recent: 8,
            breaks: Breaks::new(breaks, is_timed),
            first_time: None,
            stage: Stage {
                names: Names::default(),
                tasks,
                observers,
                task: (0, 0),
                time: u64::MAX,
                failure: Ok(()),
            },
        }
    }

    pub fn into_outcome(self) -> Outcome {
        Outcome {
            threads: self.threads,
            names: self.stage.names,
            branches: self.branches,
            errors: self.errors,
            is_timed: self.is_timed,
        }
    }

    /// The time of the last branch on perf's clock.
    pub fn time(&self) -> Option<u64> {
        self.first_time.map(|_| self.stage.time)
    }

    /// Takes one line of perf's. An error is an observer's.
    pub(crate) fn take(&mut self, line: &[u8]) -> io::Result<()> {
        match script::parse(line, &mut self.stage.names) {
            Some((context, Line::Branch(branch))) => self.follow(context, &branch),
            Some((context, Line::Error(text))) => self.lose(context, text),
            None => {}
        }
        std::mem::replace(&mut self.stage.failure, Ok(()))
    }

    fn lose(&mut self, context: Context, text: &[u8]) {
        // This only repeats a record's flag. The ledger has those, and knows whose trace they break.
        if text == b"Lost trace data" {
            return;
        }
        let cause = self.stage.names.of_text(&String::from_utf8_lossy(text));
        *self
            .errors
            .entry(self.stage.names.text(cause).into())
            .or_default() += 1;
        let threads = match context.task {
            Some((_, tid)) => self.threads.range_mut(tid..=tid),
            None => self.threads.range_mut(..),
        };
        threads.for_each(|(_, thread)| _ = thread.gap.get_or_insert(cause));
    }

    fn follow(&mut self, context: Context, branch: &Branch) {
        let (stage, task) = (
            &mut self.stage,
            context.task.unwrap_or((u32::MAX, u32::MAX)),
        );
        self.branches += 1;
        let thread = self.threads.entry(task.1).or_default();
        let is_new = thread.last_seen.0 == 0;
        if is_new {
            thread.birth = stage.tasks.birth(task.1);
        }
        let elapsed = match context.time.filter(|_| self.is_timed) {
            Some(time) => {
                // perf can give a thread's first branch the time of the last thread on that CPU.
                let time = time.max(thread.birth);
                stage.time = time;
                time.saturating_sub(*self.first_time.get_or_insert(time))
            }
            None => (self.branches - 1) * BRANCH_NANOS,
        };
        let moment = Moment {
            tid: task.1,
            cpu: context.cpu,
            time: if self.is_timed { stage.time } else { 1 },
            begins: branch.begins.then_some(thread.last_seen.1),
        };
        let listed = self.breaks.before(&moment).map(|kind| kind.name());
        let has_moved = !self.is_ordered && thread.cpu != context.cpu;
        let cause = listed.or(has_moved.then_some("another CPU, and no time to order them by"));
        let earlier = std::mem::replace(&mut thread.last_seen, (self.branches, stage.time)).1;
        (thread.pid, thread.tid, thread.cpu, stage.task) = (task.0, task.1, context.cpu, task);
        if self.only.is_some_and(|only| only != task.1) {
            return;
        }

        let cause = cause
            .filter(|_| !is_new)
            .map(|cause| stage.names.of_text(cause));
        if let Some(cause) = cause.or(thread.gap.take()) {
            thread.gap = None;
            thread.mark_gap(cause, elapsed, stage);
            thread
                .recent
                .add(gap_entry(cause, stage.time), self.most_recent);
        } else if branch.begins {
            let has_exec = match self.is_timed {
                true => stage
                    .tasks
                    .has_exec(task.0, earlier..stage.time.saturating_add(1)),
                false => {
                    thread.stack.is_in_exec(&stage.names)
                        && branch.to.symbol.is_none_or(|(_, offset)| offset == 0)
                }
            };
            has_exec.then(|| thread.stack.clear(stage));
        }
        let left = thread.stack.frames.last().map(|top| top.name);
        thread.is_in_syscall = branch.kind == Kind::Syscall;
        thread.was_interrupted = branch.ends && branch.kind == Kind::Other;
        if let Some(step) = thread.stack.follow(branch, elapsed, stage) {
            let reached = thread.stack.frames.last().map(|top| top.name);
            let entry = Entry {
                step,
                names: [left.or(branch.from.symbol.map(|(name, _)| name)), reached],
                from: branch.from,
                to: branch.to,
                time: stage.time,
                count: 1,
            };
            thread.recent.add(entry, self.most_recent);
        }
    }

    /// Tells the observers of what is still open. Each thread keeps its stack.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.threads
            .retain(|tid, _| self.only.is_none_or(|only| only == *tid));
        for thread in self.threads.values_mut() {
            self.stage.task = (thread.pid, thread.tid);
            let time = if self.is_timed { thread.last_seen.1 } else { 1 };
            let exit = self.stage.tasks.exit(thread.tid).filter(|_| self.is_timed);
            let listed = self
                .breaks
                .between(thread.tid, time..=exit.unwrap_or(u64::MAX));
            thread.gap = listed
                .map(|kind| self.stage.names.of_text(kind.name()))
                .or(thread.gap);
            let frames = thread.stack.frames.clone();
            match thread.gap {
                Some(cause) => thread.mark_gap(cause, 0, &mut self.stage),
                None => thread.stack.clear(&mut self.stage),
            }
            thread.stack.frames = frames;
        }
        std::mem::replace(&mut self.stage.failure, Ok(()))
    }
}

fn gap_entry(cause: Name, time: u64) -> Entry {
    Entry {
        step: Step::Gap,
        names: [Some(cause), None],
        from: Place::default(),
        to: Place::default(),
        time,
        count: 1,
    }
}

impl Thread {
    /// Ends its stack, and tells of a gap from there until `time`.
    fn mark_gap(&mut self, cause: Name, time: u64, stage: &mut Stage) {
        self.stack.clear(stage);
        let start = self.stack.clock + 1;
        self.stack.clock = time.saturating_sub(1).max(start + 1);
        let span = Span {
            name: cause,
            start,
            end: self.stack.clock,
            is_inferred: false,
        };
        stage.tell(|observer, task, names| observer.gap(task, span, names));
    }
}

impl Stage<'_> {
    fn tell(&mut self, tell: impl Fn(&mut dyn Observer, (u32, u32), &Names) -> io::Result<()>) {
        for observer in &mut self.observers {
            if self.failure.is_ok() {
                self.failure = tell(&mut **observer, self.task, &self.names);
            }
        }
    }
}

impl Scene for Stage<'_> {
    fn names(&self) -> &Names {
        &self.names
    }

    fn name_of(&mut self, Place { address, symbol }: Place) -> Name {
        if let Some((name, offset)) = symbol {
            return self
                .names
                .of_text(&format!("{}+{offset:#x}", self.names.text(name)));
        }
        let mapping = self.tasks.mapping(self.task.0, address, self.time);
        let Some((mapping, file)) = mapping.and_then(|it| Some((it, it.path.file_name()?))) else {
            return self.names.of_text(&format!("{address:#x}"));
        };
        self.names.of_text(&format!(
            "{}+{:#x}",
            file.display(),
            mapping.offset_of(address)
        ))
    }

    fn is_code(&self, address: u64) -> bool {
        // The kernel's code has no records of this kind.
        address >> 48 == 0xffff
            || self
                .tasks
                .mapping(self.task.0, address, self.time)
                .is_some()
    }

    fn perf_time(&self) -> u64 {
        self.time
    }

    fn ended(&mut self, span: Span) {
        self.tell(|observer, task, names| observer.span(task, span, names));
    }
}
