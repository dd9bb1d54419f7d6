//! The breakpoints of one program in one process.

use std::collections::BTreeSet;

use aux_core::AttrFlags;
use rustix::io::Errno;

use crate::breakpoint::{self, Spread};
use crate::calls::Calls;
use crate::monotonic;
use crate::news::{Inbox, base_attr};

/// How long a thread may take from copying its creator's events to being announced, in nanoseconds.
const BIRTH: u64 = 2_000_000;

/// What the processes of a recording share.
pub(crate) struct Kit<'a> {
    pub news: &'a Inbox,
    /// One for each function; if calls are timed, one for all.
    pub hits: &'a [Inbox],
    pub is_timed: bool,
    pub inherit: bool,
    /// Whether a warden can hold the process.
    pub can_hold: bool,
    /// By function, whether a call would now get a snapshot.
    pub is_ready: &'a [bool],
}

pub(crate) struct Tripwires {
    /// By function: where the process has it.
    pub addresses: Vec<Option<u64>>,
    entries: Vec<Option<Spread>>,
    returns: Vec<Spread>,
    /// Holds the process at each mapping of code, while a function is yet to be found.
    sentry: Option<Spread>,
    pub calls: Option<Calls>,
    /// A thread that is announced by then may lack what its creator has.
    unsure_until: u64,
}

impl Tripwires {
    pub fn new(addresses: Vec<Option<u64>>, timing: Option<(u64, usize)>) -> Self {
        Self {
            entries: addresses.iter().map(|_| None).collect(),
            addresses,
            returns: Vec::new(),
            sentry: None,
            calls: timing.map(|(limit, sites)| Calls::new(limit, sites)),
            unsure_until: 0,
        }
    }

    /// Brings the events in line with `addresses`, and with what is to hold the process.
    pub fn arm(&mut self, pid: u32, threads: &BTreeSet<u32>, kit: &Kit) -> Result<(), Errno> {
        let mut has_opened = false;
        let mut open = |attr, inbox| {
            let mut spread = Spread::new(attr, kit.inherit);
            has_opened = true;
            (threads
                .iter()
                .try_for_each(|&tid| spread.add_thread(tid, inbox)))
            .map(|()| spread)
        };
        if !kit.can_hold || self.addresses.iter().all(Option::is_some) {
            self.sentry = None;
        } else if self.sentry.is_none() {
            let mut attr = base_attr();
            attr.flags |= AttrFlags::MMAP;
            self.sentry.insert(open(attr, kit.news)?).hold(Some(pid));
        }
        if let Some(calls) = self
            .calls
            .as_ref()
            .filter(|_| self.addresses.iter().any(Option::is_some))
        {
            while self.returns.len() < calls.slots() {
                self.returns
                    .push(open(breakpoint::attr(None, true), &kit.hits[0])?);
            }
        }
        for (function, (entry, &address)) in
            self.entries.iter_mut().zip(&self.addresses).enumerate()
        {
            match entry {
                Some(entry) if entry.address() != address => entry.move_to(address)?,
                None if address.is_some() => {
                    let attr = breakpoint::attr(address, kit.is_timed);
                    *entry = Some(open(attr, &kit.hits[function % kit.hits.len()])?);
                }
                _ => {}
            }
        }
        if has_opened {
            let stands_still = kit.can_hold && threads.len() == 1;
            self.unsure_until = monotonic() + if stands_still { 0 } else { BIRTH };
        }
        self.choose_holds(pid, kit);
        Ok(())
    }

    /// A call holds its process if it will get a snapshot, or if it will be the first to show a site.
    pub fn choose_holds(&mut self, pid: u32, kit: &Kit) {
        for (entry, &is_ready) in self.entries.iter_mut().zip(kit.is_ready) {
            let holds = kit.can_hold && self.calls.as_ref().map_or(is_ready, Calls::knows_no_site);
            entry
                .iter_mut()
                .for_each(|entry| entry.hold(holds.then_some(pid)));
        }
    }

    /// Whether a call of the function at `time` held the process.
    pub fn held(&self, function: usize, time: u64) -> bool {
        (self.entries[function].as_ref()).is_some_and(|entry| entry.held(time))
    }

    /// A thread was announced at `time`. If it had inherited after all, it may find no slot free.
    pub fn add_thread(&mut self, tid: u32, time: u64, kit: &Kit) {
        if time <= self.unsure_until {
            let inboxes = kit.hits.iter().cycle();
            let entries = (self.entries.iter_mut().zip(inboxes))
                .filter_map(|(entry, inbox)| Some((entry.as_mut()?, inbox)));
            let returns = self.returns.iter_mut().map(|site| (site, &kit.hits[0]));
            let sentry = self.sentry.iter_mut().map(|sentry| (sentry, kit.news));
            (returns.chain(entries).chain(sentry))
                .for_each(|(spread, inbox)| _ = spread.add_thread(tid, inbox));
        }
    }

    /// Moves breakpoints to the sites that calls are waiting to return to.
    pub fn watch_sites(&mut self, pid: u32, kit: &Kit) {
        let were_held = self
            .entries
            .iter()
            .flatten()
            .any(|entry| entry.held(u64::MAX));
        let Some(calls) = &mut self.calls else {
            return;
        };
        for _ in 0..self.returns.len() {
            let Some((slot, site)) = calls.wanted(monotonic()) else {
                break;
            };
            // No call can return to an address that the kernel refuses.
            let _ = self.returns[slot].move_to(Some(site));
            calls.watched(slot, site, monotonic(), were_held);
        }
        if were_held {
            self.choose_holds(pid, kit);
        }
    }

    /// How often the functions have been called.
    pub fn entered(&self) -> u64 {
        self.entries.iter().flatten().map(Spread::hits).sum()
    }

    pub fn descriptors(&self) -> usize {
        let spreads = self
            .entries
            .iter()
            .flatten()
            .chain(&self.returns)
            .chain(&self.sentry);
        spreads.map(Spread::descriptors).sum()
    }
}
