//! Pairs the calls of one process with their returns. It is told the times, and touches nothing.
//!
//! A return is seen by a breakpoint at its *site*, the place that the call returns to. Sites are
//! learnt from the calls, so the first from each may have returned before its site was watched.

use std::collections::BTreeMap;

use aux_base::Reason;

/// In nanoseconds, like every time here. A call is stuck after ten times the limit, and at least this.
const LEAST_PATIENCE: u64 = 1_000_000_000;
/// Of deeper recursion only the outer calls are timed, and they hold the rest.
const DEEPEST: usize = 64;

pub(crate) struct Calls {
    limit: u64,
    sites: Vec<Option<Site>>,
    /// Each thread's open calls, outermost first.
    threads: BTreeMap<u32, Vec<Call>>,
    /// Those that may have been slow, and whose return was not seen.
    pub untimed: u64,
}

#[derive(Clone, Copy)]
struct Site {
    address: u64,
    /// When its breakpoint was in place.
    since: u64,
    used: u64,
}

#[derive(Clone, Copy)]
struct Call {
    function: usize,
    site: u64,
    /// The stack pointer after its return.
    frame: u64,
    entered: u64,
    /// It is slow once the limit has passed from here. `None` if it has had its snapshot.
    counted_from: Option<u64>,
    /// When its site's breakpoint was in place, if it is.
    watched: Option<u64>,
}

impl Call {
    /// Whether it cannot have returned unseen.
    fn is_open(&self) -> bool {
        self.watched.is_some_and(|since| since <= self.entered)
    }

    fn age(&self, now: u64) -> u64 {
        self.counted_from.map_or(0, |from| now.saturating_sub(from))
    }

    /// Whether it may have been slow, given that no return was seen until `now`.
    fn is_doubtful(&self, now: u64, limit: u64) -> bool {
        self.age(
            self.watched
                .filter(|_| !self.is_open())
                .unwrap_or(now)
                .min(now),
        ) > limit
    }

    fn slow(&self, tid: u32, now: u64, has_returned: bool) -> Slow {
        let took = self.is_open().then(|| now.saturating_sub(self.entered));
        let function = self.function;
        Slow {
            function,
            tid,
            took,
            has_returned,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Slow {
    pub function: usize,
    pub tid: u32,
    /// `None` if it may have returned unseen, and the thread come to its site another way.
    pub took: Option<u64>,
    pub has_returned: bool,
}

impl Slow {
    pub fn reason(&self) -> Reason {
        match self.has_returned {
            true => Reason::SlowCall,
            false => Reason::StuckCall,
        }
    }
}

impl Calls {
    pub fn new(limit: u64, sites: usize) -> Self {
        Self {
            limit,
            sites: vec![None; sites],
            threads: BTreeMap::new(),
            untimed: 0,
        }
    }

    fn patience(&self) -> u64 {
        (10 * self.limit).max(LEAST_PATIENCE)
    }

    pub fn slots(&self) -> usize {
        self.sites.len()
    }

    pub fn watches(&self, address: u64) -> bool {
        (self.sites.iter().flatten()).any(|site| site.address == address)
    }

    /// Watches one more site, for a source that needs no breakpoint for it.
    pub fn add_site(&mut self, address: u64) {
        if !self.watches(address) {
            self.sites.push(None);
            self.watched(self.sites.len() - 1, address, 0, false);
        }
    }

    pub fn knows_no_site(&self) -> bool {
        self.sites.iter().all(Option::is_none)
    }

    pub fn enter(&mut self, tid: u32, function: usize, (site, frame): (u64, u64), time: u64) {
        let known = self
            .sites
            .iter_mut()
            .flatten()
            .find(|known| known.address == site);
        let watched = known.map(|known| {
            known.used = time;
            known.since
        });
        // A tail call from another function that is timed returns with it.
        let is_over = |call: &Call| {
            call.frame < frame
                || call.frame == frame && (call.function == function || call.site != site)
        };
        self.unwind(tid, time, is_over);
        let calls = self.threads.entry(tid).or_default();
        if calls.len() < DEEPEST {
            calls.push(Call {
                function,
                site,
                frame,
                entered: time,
                counted_from: Some(time),
                watched,
            });
        }
    }

    /// The thread has reached `site`, with this stack pointer.
    pub fn leave(&mut self, tid: u32, site: u64, pointer: u64, time: u64) -> Option<Slow> {
        self.unwind(tid, time, |call| call.frame < pointer);
        let (calls, mut slow) = (self.threads.get_mut(&tid)?, None);
        while let Some(call) = calls.pop_if(|call| (call.site, call.frame) == (site, pointer)) {
            slow = slow.or((call.age(time) > self.limit).then(|| call.slow(tid, time, true)));
        }
        // A caller whose time is sure holds this call too.
        let is_timed = |caller: &Call| caller.is_open() && caller.counted_from.is_some();
        slow.take_if(|slow| slow.took.is_none() && calls.iter().any(is_timed));
        // Its callers are slow through it, and get a snapshot only if they go on to be slow again.
        for caller in calls.iter_mut().filter(|_| slow.is_some()) {
            caller.counted_from = caller.counted_from.and(Some(time));
        }
        slow
    }

    /// Drops the calls that were left unseen, or by `longjmp` or an exception.
    fn unwind(&mut self, tid: u32, time: u64, is_over: impl Fn(&Call) -> bool) {
        while let Some(call) =
            (self.threads.get_mut(&tid)).and_then(|calls| calls.pop_if(|call| is_over(call)))
        {
            self.untimed += u64::from(call.is_doubtful(time, self.limit));
        }
    }

    /// The thread has ended, or we stop watching it.
    pub fn end_thread(&mut self, tid: u32, time: u64) -> Option<Slow> {
        let slow = self.stuck_in(tid, time, self.limit);
        let calls = self.threads.remove(&tid).unwrap_or_default();
        // One whose site was watched too late has returned unseen, or never.
        self.untimed += calls
            .iter()
            .filter(|call| call.age(time) > self.limit)
            .count() as u64;
        slow
    }

    /// The same for all.
    pub fn end(&mut self, time: u64) -> Vec<Slow> {
        (self.threads().into_iter())
            .filter_map(|tid| self.end_thread(tid, time))
            .collect()
    }

    fn threads(&self) -> Vec<u32> {
        self.threads.keys().copied().collect()
    }

    /// The calls that have run out of patience. Each is given once.
    pub fn stuck(&mut self, now: u64) -> Vec<Slow> {
        self.threads.retain(|_, calls| !calls.is_empty());
        let threads = self.threads().into_iter();
        threads
            .filter_map(|tid| self.stuck_in(tid, now, self.patience()))
            .collect()
    }

    fn stuck_in(&mut self, tid: u32, now: u64, after: u64) -> Option<Slow> {
        let calls = self.threads.get_mut(&tid)?;
        let stuck = calls
            .iter()
            .find(|call| call.is_open() && call.age(now) > after)?;
        let slow = stuck.slow(tid, now, false);
        calls.iter_mut().for_each(|call| call.counted_from = None);
        Some(slow)
    }

    /// Entries or returns were dropped.
    pub fn forget(&mut self) {
        let threads = std::mem::take(&mut self.threads).into_values();
        self.untimed += threads.filter(|calls| !calls.is_empty()).count() as u64;
    }

    /// Whether a call is about to be slow, or has been, so that its return should be seen promptly.
    pub fn is_tense(&self, now: u64) -> bool {
        let ages = self.limit / 2..self.patience();
        (self.threads.values().flatten()).any(|call| ages.contains(&call.age(now)))
    }

    /// A site that some thread's innermost call needs, and the slot to give it.
    pub fn wanted(&self, now: u64) -> Option<(usize, u64)> {
        let innermost = || self.threads.values().filter_map(|calls| calls.last());
        let is_awaited =
            |call: &&Call| call.counted_from.is_some() && call.age(now) < self.patience();
        let wanting = innermost()
            .filter(is_awaited)
            .filter(|call| call.watched.is_none());
        let site = wanting.max_by_key(|call| call.entered)?.site;
        let is_needed = |known: &Site| {
            let open = self
                .threads
                .values()
                .flatten()
                .filter(|call| call.is_open());
            (open.chain(innermost()).filter(is_awaited)).any(|call| call.site == known.address)
        };
        let free = (self.sites.iter().enumerate())
            .filter(|(_, known)| !known.as_ref().is_some_and(is_needed));
        let (slot, _) = free.min_by_key(|(_, known)| known.map(|known| known.used))?;
        Some((slot, site))
    }

    /// The slot's breakpoint has been at `address` since `now`. If `were_held`, the threads have
    /// run nothing since their calls began.
    pub fn watched(&mut self, slot: usize, address: u64, now: u64, were_held: bool) {
        let former = self.sites[slot].replace(Site {
            address,
            since: now,
            used: now,
        });
        for calls in self.threads.values_mut() {
            calls.retain_mut(|call| {
                if call.site == address && were_held {
                    (call.entered, call.counted_from) = (now, Some(now));
                }
                call.watched = call.watched.or((call.site == address).then_some(now));
                let is_dropped = former.is_some_and(|former| former.address == call.site);
                self.untimed += u64::from(is_dropped && call.is_doubtful(now, self.limit));
                !is_dropped
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 100;

    /// With the sites 1, 2, … watched from the start.
    fn watching(sites: usize) -> Calls {
        let mut calls = Calls::new(LIMIT, sites);
        (0..sites).for_each(|slot| calls.watched(slot, slot as u64 + 1, 0, false));
        calls
    }

    fn took(slow: Option<Slow>) -> Option<u64> {
        slow?.took
    }

    #[test]
    fn each_thread_is_timed_by_itself() {
        let mut calls = watching(1);
        calls.enter(7, 0, (1, 900), 10);
        calls.enter(8, 0, (1, 500), 100);
        assert_eq!(took(calls.leave(8, 1, 500, 100 + LIMIT)), None);
        let slow = Slow {
            function: 0,
            tid: 7,
            took: Some(200),
            has_returned: true,
        };
        assert_eq!(calls.leave(7, 1, 900, 210), Some(slow));
        // Another function that is called from the same place.
        assert_eq!(
            (took(calls.leave(7, 1, 900, 999)), calls.untimed),
            (None, 0)
        );
    }

    #[test]
    fn recursion_is_slow_once_be_it_in_one_call_or_in_their_sum() {
        for (step, pause, expected) in [(0, 500, [500]), (1, 0, [101])] {
            let (mut calls, mut time) = (watching(2), 0);
            let frames = || (0..60).map(|depth| (1 + u64::from(depth > 0), 9000 - 16 * depth));
            for frame in frames() {
                time += step;
                calls.enter(7, 0, frame, time);
            }
            time += pause;
            let slow = frames().rev().filter_map(|(site, frame)| {
                time += step;
                took(calls.leave(7, site, frame, time))
            });
            assert_eq!(Vec::from_iter(slow), expected);
        }
    }

    #[test]
    fn a_call_that_does_not_return_is_given_once_and_one_that_was_jumped_out_of_is_dropped() {
        let mut calls = watching(1);
        calls.enter(7, 0, (1, 900), 0);
        calls.enter(7, 0, (1, 900), 50);
        assert_eq!(calls.stuck(LEAST_PATIENCE + 50), []);
        assert_eq!(
            took(calls.stuck(LEAST_PATIENCE + 51).pop()),
            Some(LEAST_PATIENCE + 1)
        );
        assert_eq!(calls.stuck(9 * LEAST_PATIENCE), []);
        assert_eq!(took(calls.leave(7, 1, 900, 9 * LEAST_PATIENCE)), None);

        calls.enter(8, 0, (1, 900), 0);
        assert_eq!(
            (took(calls.end_thread(8, 101)), calls.untimed),
            (Some(101), 0)
        );
    }

    #[test]
    fn a_new_site_takes_the_slot_that_no_call_needs() {
        let mut calls = watching(2);
        calls.enter(7, 0, (1, 900), 1);
        calls.enter(8, 0, (3, 900), 2);
        assert_eq!(calls.wanted(3), Some((1, 3)));
        calls.watched(1, 3, 20, false);
        calls.enter(9, 0, (4, 900), 30);
        assert_eq!(calls.wanted(40), None);
        let unsure = calls.leave(8, 3, 900, 302);
        assert_eq!(unsure.map(|slow| slow.took), Some(None));
        // Its site went unwatched for longer than the limit, so nobody knows.
        calls.watched(1, 4, 310, false);
        calls.enter(9, 0, (4, 900), 400);
        assert_eq!(calls.untimed, 1);
    }

    #[test]
    fn a_first_call_from_within_a_timed_one_leaves_the_snapshot_to_that() {
        let mut calls = Calls::new(LIMIT, 2);
        calls.watched(0, 1, 0, false);
        calls.enter(7, 0, (1, 900), 10);
        calls.enter(7, 0, (2, 800), 11);
        calls.watched(1, 2, 20, false);
        assert_eq!(calls.leave(7, 2, 800, 309), None);
        assert_eq!(took(calls.leave(7, 1, 900, 310)), Some(300));
    }

    #[test]
    fn a_first_call_that_may_have_returned_unseen_is_counted_and_not_called_stuck() {
        for were_held in [false, true] {
            let mut calls = Calls::new(LIMIT, 1);
            calls.enter(7, 0, (1, 900), 0);
            calls.watched(0, 1, 20, were_held);
            assert_eq!(calls.stuck(2 * LEAST_PATIENCE).len(), were_held.into());
            assert_eq!(
                (calls.end_thread(7, 3 * LEAST_PATIENCE), calls.untimed),
                (None, u64::from(!were_held))
            );
        }
    }
}
