//! The same triggers for a source that sees every instruction, and so needs no event of the kernel's.

use std::collections::BTreeMap;
use std::time::Duration;

use aux_base::{Reason, Result, Snapshot};
use aux_core::record::Mmap2;
use aux_store::Mapping;

use crate::calls::{Calls, Slow};
use crate::function::Finder;
use crate::pace::{Cause, Paces};
use crate::{Missed, Notes, Wishes};

/// It is told the times, in nanoseconds on the source's clock.
pub struct Lookout {
    finder: Finder,
    limit: Option<u64>,
    on_death: bool,
    /// Those that have a function.
    processes: BTreeMap<u32, Watched>,
    paces: Paces,
    due: Vec<Snapshot>,
    notes: Notes,
}

struct Watched {
    /// By address.
    functions: BTreeMap<u64, usize>,
    calls: Calls,
}

impl Lookout {
    pub fn new(wishes: &Wishes, on_death: bool) -> Result<Self> {
        let checked = wishes.parse()?;
        Ok(Self {
            finder: Finder::new(checked.functions),
            limit: checked.timing.map(|(limit, _)| limit),
            on_death,
            processes: BTreeMap::new(),
            paces: Paces::new(checked.interval),
            due: Vec::new(),
            notes: Notes::default(),
        })
    }

    pub fn mapped(&mut self, record: Mmap2, path: &[u8]) {
        let replaced = record.addr..record.addr + record.len;
        if let Some(watched) = self.processes.get_mut(&record.pid) {
            (watched.functions).retain(|address, _| !replaced.contains(address));
        }
        let wanted = Vec::from_iter(0..self.finder.functions.len());
        let mapping = (&Mapping::of(record), path);
        for (function, address) in self.finder.find(&wanted, mapping, &mut self.notes) {
            let watched = self.processes.entry(record.pid).or_insert_with(|| Watched {
                functions: BTreeMap::new(),
                calls: Calls::new(self.limit.unwrap_or(0), 0),
            });
            watched.functions.insert(address, function);
        }
    }

    /// Whether to tell it when a thread of the process [arrives](Self::arrived) there.
    pub fn watches(&self, pid: u32, address: u64) -> bool {
        self.processes.get(&pid).is_some_and(|watched| {
            watched.functions.contains_key(&address) || watched.calls.watches(address)
        })
    }

    /// The thread has come to `address`, with this stack pointer and this word on top of its stack.
    pub fn arrived(&mut self, thread: (u32, u32), address: u64, stack: (u64, u64), time: u64) {
        let ((pid, tid), (pointer, top)) = (thread, stack);
        let Some(Watched { functions, calls }) = self.processes.get_mut(&pid) else {
            return;
        };
        let slow = (calls.watches(address)).then(|| calls.leave(tid, address, pointer, time));
        match functions.get(&address).copied() {
            Some(function) if self.limit.is_some() => {
                calls.add_site(top);
                calls.enter(tid, function, (top, pointer.wrapping_add(8)), time);
            }
            Some(function) => self.ask(Reason::Call, function, thread, None),
            None => {}
        }
        self.were_slow(pid, slow.flatten());
    }

    pub fn thread_ended(&mut self, (pid, tid): (u32, u32), time: u64) {
        let watched = self.processes.get_mut(&pid);
        let slow = watched.and_then(|watched| watched.calls.end_thread(tid, time));
        self.were_slow(pid, slow);
    }

    /// It has no thread left, or has begun another program.
    pub fn process_ended(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// Threads will run unseen.
    pub fn forget_calls(&mut self) {
        (self.processes.values_mut()).for_each(|watched| watched.calls.forget());
    }

    pub fn died(&mut self, death: &Snapshot) {
        if self.on_death && self.paces.admits(Cause::Signal(death.signal)) {
            self.due.push(death.clone());
        }
    }

    pub fn look_for_stuck_calls(&mut self, time: u64) {
        let stuck = |(&pid, watched): (_, &mut Watched)| (pid, watched.calls.stuck(time));
        for (pid, stuck) in Vec::from_iter(self.processes.iter_mut().map(stuck)) {
            self.were_slow(pid, stuck);
        }
    }

    fn were_slow(&mut self, pid: u32, calls: impl IntoIterator<Item = Slow>) {
        for slow in calls {
            self.ask(slow.reason(), slow.function, (pid, slow.tid), slow.took);
        }
    }

    fn ask(&mut self, reason: Reason, function: usize, thread: (u32, u32), took: Option<u64>) {
        if self.paces.admits(Cause::Function(function)) {
            let mut snapshot = Snapshot::now(reason);
            (snapshot.name).clone_from(&self.finder.functions[function].name);
            (snapshot.thread, snapshot.took) = (Some(thread), took.map(Duration::from_nanos));
            self.due.push(snapshot);
        }
    }

    /// The snapshots to take now.
    pub fn take_due(&mut self) -> Vec<Snapshot> {
        self.paces.rest();
        std::mem::take(&mut self.due)
    }

    /// Also gives what is left to say.
    pub fn close(&mut self) -> (Missed, Vec<String>) {
        self.finder.tell_unfound(true, &mut self.notes);
        let missed = Missed {
            skipped: self.paces.skipped,
            untimed: 0,
        };
        (missed, std::mem::take(&mut self.notes.fresh))
    }
}
