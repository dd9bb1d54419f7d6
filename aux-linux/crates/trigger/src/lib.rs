//! What asks for a snapshot, beside a person: a call, a slow call, and a death.
//!
//! It has events and small rings of its own, and knows nothing of trace. The caller polls, takes a
//! snapshot for each answer, and then lets it [resume](Triggers::resume).
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

mod breakpoint;
mod calls;
mod census;
mod deaths;
mod function;
mod lookout;
mod news;
mod pace;
mod tripwires;
mod watch;

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use aux_base::mention::{SLOWER_THAN, SNAPSHOT_ON};
use aux_base::{Context, Error, ErrorKind, Reason, Result, Snapshot};
use aux_command::Warden;
use rustix::event::epoll;

use self::deaths::Deaths;
use self::function::Function;
pub use self::lookout::Lookout;
use self::pace::Paces;
use self::watch::Watch;

/// What is to trigger a snapshot.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// Each as `FUNCTION[@FILE]`.
    pub functions: Vec<String>,
    pub slower_than: Option<Duration>,
    /// The least time between two snapshots for one cause.
    pub interval: Option<Duration>,
}

/// Wishes that have been checked against the files and the machine.
pub struct Checked {
    functions: Vec<Function>,
    /// In nanoseconds, with how many places of return can be watched at once.
    timing: Option<(u64, usize)>,
    interval: Duration,
}

/// Whom to watch.
pub struct Scope<'a> {
    /// The traced threads, as they are at each call; `None` for everything on some CPUs.
    pub threads: Option<&'a dyn Fn() -> BTreeSet<i32>>,
    pub cpus: &'a [u32],
    /// Whether new threads and children are traced too.
    pub inherit: bool,
    /// Whether the one thread is a command that has yet to run.
    pub is_launched: bool,
}

/// What did not lead to a snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Missed {
    /// Triggers that came within the interval.
    pub skipped: u64,
    /// Calls that may have been slow, and whose return was not watched.
    pub untimed: u64,
}

impl Wishes {
    /// For triggers that take a breakpoint each.
    pub fn check(&self) -> Result<Checked> {
        let mut checked = self.parse()?;
        let count = checked.functions.len();
        if count > 0 {
            let slots = breakpoint::slots()?;
            if count + usize::from(self.slower_than.is_some()) > slots {
                return Err(Error::usage(format!(
                    "{SNAPSHOT_ON} names {count} functions, and this CPU has {slots} breakpoints free; \
                     each function takes one, and {SLOWER_THAN} at least one more"
                )));
            }
            checked.timing = checked.timing.map(|(limit, _)| (limit, slots - count));
        }
        Ok(checked)
    }

    fn parse(&self) -> Result<Checked> {
        if self.functions.is_empty() && self.slower_than.is_some() {
            return Err(Error::usage(format!(
                "{SLOWER_THAN} needs a function to time; name one with {SNAPSHOT_ON}"
            )));
        }
        let functions = self.functions.iter().map(|text| Function::parse(text));
        Ok(Checked {
            functions: functions.collect::<Result<_>>()?,
            timing: (self.slower_than).map(|time| (time.as_nanos().min(1 << 59) as u64, 0)),
            interval: self.interval.unwrap_or(Duration::from_secs(1)),
        })
    }
}

/// Its descriptor is readable when a poll may have work.
pub struct Triggers {
    poller: Poller,
    /// `None` for whole CPUs.
    watch: Option<Watch>,
    deaths: Option<Deaths>,
    paces: Paces,
    notes: Notes,
}

impl Triggers {
    /// `on_death` says whether deaths are wanted, and if so whether to fail where none can be seen.
    /// A `warden` holds a process while its breakpoints are set, and while its snapshot is taken.
    pub fn open(
        checked: Checked,
        on_death: Option<bool>,
        scope: &Scope,
        warden: Option<Warden>,
    ) -> Result<Self> {
        let poller = Poller(epoll::create(epoll::CreateFlags::CLOEXEC).context("make an epoll")?);
        let mut notes = Notes::default();
        let mut deaths = None;
        match on_death.map(|_| Deaths::listen(scope.threads.is_some(), &poller)) {
            Some(Ok(listener)) => deaths = Some(listener),
            Some(Err(error)) if on_death == Some(true) => return Err(error),
            Some(Err(error)) => notes.only_the_command(&error),
            None => {}
        }
        let (paces, is_optional) = (Paces::new(checked.interval), checked.functions.is_empty());
        let mut watch = None;
        if let Some(threads) = scope.threads.filter(|_| deaths.is_some() || !is_optional) {
            let asks_each = deaths.as_ref().is_some_and(Deaths::asks_each);
            match Watch::open(
                checked,
                (scope, threads),
                asks_each,
                warden,
                (&poller, &mut notes),
            ) {
                Err(error)
                    if is_optional
                        && on_death == Some(false)
                        && error.kind() == ErrorKind::DoesNotFit =>
                {
                    notes.only_the_command(&error);
                    deaths = None;
                }
                opened => watch = Some(opened?),
            }
        }
        Ok(Self {
            poller,
            watch,
            deaths,
            paces,
            notes,
        })
    }

    /// The snapshots to take now.
    pub fn poll(&mut self) -> Vec<Snapshot> {
        self.gather(false)
    }

    /// The same, for the last time.
    pub fn poll_last(&mut self) -> Vec<Snapshot> {
        self.gather(true)
    }

    fn gather(&mut self, is_last: bool) -> Vec<Snapshot> {
        let Self {
            watch,
            deaths,
            paces,
            notes,
            poller,
        } = self;
        // First, so that the watch then knows of each process that they tell of.
        deaths.iter_mut().for_each(|deaths| deaths.hear(notes));
        let mut due = Vec::new();
        if let Some(watch) = watch {
            watch.poll(is_last, (paces, notes, poller), &mut due);
        }
        if let Some(deaths) = deaths {
            let census = watch.as_mut().map(|watch| &mut watch.census);
            for death in deaths.take(census, is_last, notes) {
                due.extend(
                    paces
                        .admits(pace::Cause::Signal(death.signal))
                        .then_some(death),
                );
            }
        }
        due.sort_by_key(|snapshot| snapshot.reason == Reason::Death);
        due
    }

    /// Call it after each poll, once its snapshots have been taken.
    pub fn resume(&mut self) {
        self.paces.rest();
        self.watch.iter_mut().for_each(Watch::release);
    }

    pub fn poll_at(&self) -> Option<Instant> {
        self.watch.as_ref()?.poll_at(&self.paces)
    }

    /// What a person should know, each thing once.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes.fresh)
    }

    /// Removes the breakpoints, and frees every process. Also gives what is left to say.
    pub fn close(mut self) -> (Missed, Vec<String>) {
        let mut missed = Missed {
            skipped: self.paces.skipped,
            untimed: 0,
        };
        (self.watch.take().into_iter()).for_each(|watch| watch.close(&mut missed, &mut self.notes));
        (missed, self.notes.fresh)
    }
}

impl AsFd for Triggers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.0.as_fd()
    }
}

/// An `epoll` that only wakes its owner, who then looks at everything.
struct Poller(OwnedFd);

impl Poller {
    fn watch(&self, fd: impl AsFd) -> Result<()> {
        let data = epoll::EventData::new_u64(0);
        epoll::add(&self.0, fd, data, epoll::EventFlags::IN).context("wait on a descriptor")
    }

    fn forget(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }
}

#[derive(Default)]
struct Notes {
    told: BTreeSet<String>,
    fresh: Vec<String>,
}

impl Notes {
    /// A recording may run for ever.
    const MOST: usize = 32;

    fn tell(&mut self, text: String) {
        if self.told.len() < Self::MOST && self.told.insert(text.clone()) {
            self.fresh.push(text);
        }
    }

    fn only_the_command(&mut self, why: &Error) {
        let why = why.message().with_placeholders();
        self.tell(format!(
            "only the command's own failure will be seen: {why}"
        ));
    }
}

/// The clock of our events, in nanoseconds.
fn monotonic() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
