//! Follows the traced processes, keeps their breakpoints in place, and judges the hits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aux_base::mention::SNAPSHOT_ON;
use aux_base::{Reason, Result, Snapshot};
use aux_command::Warden;
use aux_perfdata::procfs;
use aux_store::Mapping;
use aux_sys::descriptors::DescriptorLimit;

use crate::calls::{Calls, Slow};
use crate::census::Census;
use crate::function::Finder;
use crate::news::{Hit, Inbox, News};
use crate::pace::{Cause, Paces};
use crate::tripwires::{Kit, Tripwires};
use crate::{Checked, Missed, Notes, Poller, Scope, monotonic};

/// For about 4,000 calls between two looks.
const TIMED_BYTES: usize = 512 << 10;
/// The least and the most time between two looks at timed calls.
const LOOKS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];
/// How long a function may go unfound before the user hears of it.
const SEARCH: Duration = Duration::from_secs(1);

pub(crate) struct Watch {
    /// By process. Dropped before the warden, whose threads they would go on signalling.
    wires: BTreeMap<u32, Tripwires>,
    warden: Option<Warden>,
    warden_waits: bool,
    pub census: Census,
    finder: Finder,
    timing: Option<(u64, usize)>,
    hits: Vec<Inbox>,
    /// By function: whether its inbox is being read, and whether any process has had it.
    is_ready: Vec<bool>,
    /// What came after the last poll began. What led to it may have come too late for that poll.
    pending: Vec<(u64, News)>,
    /// The processes whose breakpoints must change.
    changed: BTreeSet<u32>,
    /// Each with its process and its time.
    slow: Vec<(u32, Slow, u64)>,
    next_look: Option<Instant>,
    search_ends: Option<Instant>,
    /// Of the breakpoints that are gone, and less the calls that had a snapshot.
    skipped: i64,
    untimed: u64,
    limit: DescriptorLimit,
}

/// A borrow of each field by itself, so that `wires` can be lent beside it.
macro_rules! kit {
    ($watch:expr) => {
        &Kit {
            news: &$watch.census.inbox,
            hits: &$watch.hits,
            is_timed: $watch.timing.is_some(),
            inherit: $watch.census.inherit,
            can_hold: $watch.warden.is_some(),
            is_ready: &$watch.is_ready,
        }
    };
}

impl Watch {
    pub fn open(
        Checked {
            functions, timing, ..
        }: Checked,
        (scope, threads): (&Scope, &dyn Fn() -> BTreeSet<i32>),
        asks_each: bool,
        warden: Option<Warden>,
        (poller, notes): (&Poller, &mut Notes),
    ) -> Result<Self> {
        let (count, mut limit) = (functions.len(), DescriptorLimit::default());
        let census = Census::open(scope, threads, (count > 0, asks_each), &mut limit)?;
        let hits = match timing {
            Some(_) => vec![Inbox::open(scope.cpus, TIMED_BYTES, false)?],
            None => (0..count)
                .map(|_| Inbox::open(scope.cpus, 0, true))
                .collect::<Result<_>>()?,
        };
        (hits.iter().chain([&census.inbox])).try_for_each(|inbox| inbox.listen(poller))?;
        warden.iter().try_for_each(|warden| poller.watch(warden))?;
        let mut watch = Self {
            wires: BTreeMap::new(),
            warden,
            warden_waits: false,
            census,
            finder: Finder::new(functions),
            timing,
            hits,
            is_ready: vec![true; count],
            pending: Vec::new(),
            changed: BTreeSet::new(),
            slow: Vec::new(),
            next_look: timing.map(|_| Instant::now()),
            search_ends: (count > 0).then(|| Instant::now() + SEARCH),
            skipped: 0,
            untimed: 0,
            limit,
        };
        if !scope.is_launched {
            watch.search_running(notes);
            watch.arm(notes);
        }
        Ok(watch)
    }

    pub fn poll_at(&self, paces: &Paces) -> Option<Instant> {
        let resting = (0..self.is_ready.len()).filter(|&function| !self.is_ready[function]);
        let turns = resting.filter_map(|function| paces.turn(Cause::Function(function)));
        let unread = (!self.pending.is_empty()).then(Instant::now);
        turns
            .chain(self.next_look)
            .chain(self.search_ends)
            .chain(unread)
            .min()
    }

    pub fn poll(
        &mut self,
        is_last: bool,
        (paces, notes, poller): (&mut Paces, &mut Notes, &Poller),
        due: &mut Vec<Snapshot>,
    ) {
        // First, since whatever held its threads is then in the rings.
        self.hear_warden(notes);
        let now = monotonic();
        self.census
            .inbox
            .read(now, |_| News::Lost, &mut self.pending);
        if self.timing.is_some() {
            self.hits[0].read(now, News::LostHits, &mut self.pending);
        } else {
            self.judge_calls(paces, poller, due);
        }
        self.pending.sort_by_key(|(time, _)| *time);
        let later = self
            .pending
            .split_off(self.pending.partition_point(|(time, _)| *time <= now));
        for (time, news) in std::mem::replace(&mut self.pending, later) {
            self.apply(time, news, notes);
        }
        let has_function = |wires: &Tripwires| wires.addresses.iter().any(Option::is_some);
        if self.warden.is_none()
            && (self.changed.iter()).any(|pid| self.wires.get(pid).is_some_and(has_function))
        {
            notes.tell(format!("{SNAPSHOT_ON} could not hold a new process or library while it set its breakpoints, so it may have missed the first calls"));
        }
        self.arm(notes);
        if let Some((limit, _)) = self.timing {
            self.judge_times(now, limit, is_last);
        }
        for (pid, slow, time) in std::mem::take(&mut self.slow) {
            if paces.admits(Cause::Function(slow.function)) {
                let mut snapshot =
                    self.snapshot(slow.reason(), slow.function, (pid, slow.tid), time);
                snapshot.took = slow.took.map(Duration::from_nanos);
                snapshot.late = snapshot.late.filter(|_| slow.has_returned);
                due.push(snapshot);
            }
        }
        if self
            .search_ends
            .take_if(|end| *end <= Instant::now())
            .is_some()
        {
            self.finder.tell_unfound(false, notes);
        }
    }

    fn hear_warden(&mut self, notes: &mut Notes) {
        match self.warden.as_ref().map_or(Some(false), Warden::has_asked) {
            Some(has_asked) => self.warden_waits |= has_asked,
            None => {
                self.warden = None;
                self.changed.extend(self.wires.keys());
                notes.tell("the process that held the command at its triggers was killed, so snapshots may end late".into());
            }
        }
    }

    /// Lets the threads go on that were held before the last poll.
    pub fn release(&mut self) {
        if std::mem::take(&mut self.warden_waits) {
            self.warden.iter().for_each(Warden::answer);
        }
    }

    /// A function that has had its snapshot is left unread for the interval, and the kernel counts.
    fn judge_calls(&mut self, paces: &mut Paces, poller: &Poller, due: &mut Vec<Snapshot>) {
        for function in 0..self.hits.len() {
            let (cause, mut news) = (Cause::Function(function), Vec::new());
            if !self.is_ready[function] && paces.is_ready(cause) {
                self.hits[function].discard();
                self.set_ready(function, true);
                let _ = self.hits[function].listen(poller);
            }
            if self.is_ready[function] {
                self.hits[function].read(u64::MAX, News::LostHits, &mut news);
            }
            let hits = news.into_iter().filter_map(|(time, news)| match news {
                News::Hit(hit) => Some((time, hit)),
                _ => None,
            });
            if let Some((time, hit)) = hits.min_by_key(|(time, _)| *time) {
                let mut snapshot = self.snapshot(Reason::Call, function, (hit.pid, hit.tid), time);
                let was_held = self
                    .wires
                    .get(&hit.pid)
                    .is_some_and(|wires| wires.held(function, time));
                snapshot.late = snapshot.late.filter(|_| !was_held);
                due.push(snapshot);
                self.skipped -= 1;
                paces.begin(cause);
                if paces.has_rests() {
                    self.hits[function].mute(poller);
                    self.set_ready(function, false);
                }
            }
        }
    }

    fn set_ready(&mut self, function: usize, is_ready: bool) {
        self.is_ready[function] = is_ready;
        (self.wires.iter_mut()).for_each(|(&pid, wires)| wires.choose_holds(pid, kit!(self)));
    }

    fn judge_times(&mut self, now: u64, limit: u64, is_last: bool) {
        let mut is_tense = false;
        for (&pid, wires) in &mut self.wires {
            wires.watch_sites(pid, kit!(self));
            if let Some(calls) = &mut wires.calls {
                let stuck = if is_last {
                    calls.end(now)
                } else {
                    calls.stuck(now)
                };
                self.slow
                    .extend(stuck.into_iter().map(|slow| (pid, slow, now)));
                is_tense |= calls.is_tense(now);
            }
        }
        let pause = Duration::from_nanos(if is_tense { 0 } else { limit / 4 });
        self.next_look = Some(Instant::now() + pause.clamp(LOOKS[0], LOOKS[1]));
    }

    fn snapshot(&self, reason: Reason, function: usize, thread: (u32, u32), time: u64) -> Snapshot {
        let (mut snapshot, late) = (
            Snapshot::now(reason),
            Duration::from_nanos(monotonic().saturating_sub(time)),
        );
        snapshot
            .name
            .clone_from(&self.finder.functions[function].name);
        (snapshot.thread, snapshot.late) = (Some(thread), Some(late));
        snapshot
    }

    fn apply(&mut self, time: u64, news: News, notes: &mut Notes) {
        match news {
            News::Fork(task) if self.census.inherit => {
                self.add_thread([task.pid, task.tid, task.ppid], time)
            }
            News::Fork(_) => {}
            News::Exit(task) => self.remove_thread([task.pid, task.tid], time),
            News::Name(pid, name, is_exec) => {
                if let Some(member) = self.census.living.get_mut(&pid) {
                    member.name = name;
                    if is_exec {
                        member.threads = [pid].into();
                        self.retire(pid, time);
                        self.changed.insert(pid);
                    }
                }
            }
            News::Mapped(mapping, path) => self.search(&mapping, &path, notes),
            News::Hit(hit) => drop(self.time(hit, time)),
            News::Lost => self.recover(time, notes),
            News::LostHits(count) => {
                self.untimed += count.div_ceil(2);
                (self
                    .wires
                    .values_mut()
                    .filter_map(|wires| wires.calls.as_mut()))
                .for_each(Calls::forget);
            }
        }
    }

    fn add_thread(&mut self, [pid, tid, parent]: [u32; 3], time: u64) {
        let is_process = !self.census.living.contains_key(&pid);
        if !self.census.add_thread(pid, tid, Some(parent)) {
            return;
        }
        if is_process {
            let addresses = self.wires.get(&parent).map(|wires| wires.addresses.clone());
            self.wires
                .extend(addresses.map(|addresses| (pid, Tripwires::new(addresses, self.timing))));
            self.changed.insert(pid);
        } else if let Some(wires) = self.wires.get_mut(&pid) {
            wires.add_thread(tid, time, kit!(self));
        }
    }

    fn remove_thread(&mut self, [pid, tid]: [u32; 2], time: u64) {
        let calls = self
            .wires
            .get_mut(&pid)
            .and_then(|wires| wires.calls.as_mut());
        let stuck = calls.and_then(|calls| calls.end_thread(tid, time));
        self.slow.extend(stuck.map(|slow| (pid, slow, time)));
        if self.census.remove_thread(pid, tid, time) {
            self.retire(pid, time);
        }
    }

    /// The process has ended, or runs another program.
    fn retire(&mut self, pid: u32, time: u64) {
        match self.wires.remove(&pid) {
            Some(Tripwires {
                calls: Some(mut calls),
                ..
            }) => {
                self.slow
                    .extend(calls.end(time).into_iter().map(|slow| (pid, slow, time)));
                self.untimed += calls.untimed;
            }
            Some(wires) => self.skipped += wires.entered() as i64,
            None => {}
        }
    }

    fn wires_of(&mut self, pid: u32) -> Option<&mut Tripwires> {
        let (count, timing) = (self.is_ready.len(), self.timing);
        let is_watched = count > 0 && self.census.living.contains_key(&pid);
        is_watched.then(|| {
            self.wires
                .entry(pid)
                .or_insert_with(|| Tripwires::new(vec![None; count], timing))
        })
    }

    /// A function stays with the first file that has it, and follows that file if it is mapped again.
    fn search(&mut self, mapping: &Mapping, path: &[u8], notes: &mut Notes) {
        let (pid, range) = (
            mapping.body.pid,
            mapping.body.addr..mapping.body.addr.saturating_add(mapping.body.len),
        );
        let Some(wires) = self.wires_of(pid) else {
            return;
        };
        let before = wires.addresses.clone();
        // Unmapping leaves no record, so it shows only by what comes next.
        (wires.addresses.iter_mut())
            .for_each(|address| _ = address.take_if(|address| range.contains(address)));
        let mut addresses = wires.addresses.clone();
        let wanted = (0..before.len()).filter(|&function| {
            addresses[function].is_none() || self.finder.was_in(function, path)
        });
        for (function, address) in self
            .finder
            .find(&Vec::from_iter(wanted), (mapping, path), notes)
        {
            addresses[function] = Some(address);
        }
        self.changed.extend((addresses != before).then_some(pid));
        self.wires_of(pid)
            .into_iter()
            .for_each(|wires| wires.addresses.clone_from(&addresses));
    }

    fn search_running(&mut self, notes: &mut Notes) {
        let living = self
            .census
            .living
            .iter()
            .filter(|_| !self.is_ready.is_empty());
        for (pid, tid) in Vec::from_iter(
            living.filter_map(|(pid, member)| Some((*pid, *member.threads.first()?))),
        ) {
            for (body, path) in procfs::executable_mappings(tid as i32) {
                self.search(
                    &Mapping::of(aux_core::record::Mmap2 { pid, ..body }),
                    &path,
                    notes,
                );
            }
        }
    }

    fn arm(&mut self, notes: &mut Notes) {
        for pid in std::mem::take(&mut self.changed) {
            if self.wires_of(pid).is_none() {
                continue;
            }
            let threads = &self.census.living[&pid].threads;
            let open: usize = self.wires.values().map(Tripwires::descriptors).sum();
            self.limit
                .allow(open + 16 * threads.len() * self.census.inbox.cpus());
            if let Some(Err(errno)) = self
                .wires
                .get_mut(&pid)
                .map(|wires| wires.arm(pid, threads, kit!(self)))
            {
                let name = &self.census.living[&pid].name;
                notes.tell(format!("{SNAPSHOT_ON} cannot set its breakpoints in {name:?}, and misses its calls: {errno}"));
            }
        }
    }

    fn time(&mut self, hit: Hit, time: u64) -> Option<()> {
        let (wires, stack) = (self.wires.get_mut(&hit.pid)?, hit.stack?);
        let calls = wires.calls.as_mut()?;
        match wires
            .addresses
            .iter()
            .position(|address| *address == Some(hit.address))
        {
            Some(function) => calls.enter(hit.tid, function, stack.returning, time),
            None => self.slow.push((
                hit.pid,
                calls.leave(hit.tid, hit.address, stack.pointer, time)?,
                time,
            )),
        }
        Some(())
    }

    /// Starts afresh from `/proc`.
    fn recover(&mut self, time: u64, notes: &mut Notes) {
        notes.tell("the traced processes did more than the triggers could follow, so one may have been missed".into());
        let (new, gone) = self.census.discrepancies();
        new.into_iter()
            .for_each(|thread| self.add_thread(thread, time));
        gone.into_iter()
            .for_each(|thread| self.remove_thread(thread, time));
        self.search_running(notes);
    }

    pub fn close(mut self, missed: &mut Missed, notes: &mut Notes) {
        Vec::from_iter(self.wires.keys().copied())
            .into_iter()
            .for_each(|pid| self.retire(pid, monotonic()));
        missed.skipped += self.skipped.max(0) as u64;
        missed.untimed = self.untimed;
        self.finder.tell_unfound(true, notes);
    }
}
