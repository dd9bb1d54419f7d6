//! The traced processes and their threads, as they come and go.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::OwnedFd;

use aux_base::Result;
use aux_core::AttrFlags;
use aux_perfdata::procfs;
use aux_sys::descriptors::DescriptorLimit;
use aux_sys::event::Event;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::news::{Inbox, base_attr};

const INBOX_BYTES: usize = 64 << 10;
/// How many times to look for threads that start while we attach.
const ATTACH_ROUNDS: usize = 8;
/// Word of a death can come long after the record of its exit, but not after this many more.
const MOST_DEPARTED: usize = 1024;
/// In nanoseconds. After that its number may be another process's.
pub(crate) const MOURNING: u64 = 10_000_000_000;

pub(crate) struct Census {
    _events: Vec<Event>,
    pub inbox: Inbox,
    pub inherit: bool,
    /// Whether each process is asked how it ended.
    asks_each: bool,
    pub living: BTreeMap<u32, Member>,
    /// The processes that were there before us. Those that we did not attach to are not traced, whoever their parent is.
    elders: BTreeSet<i32>,
    /// Oldest first, each with the time of its exit.
    pub departed: VecDeque<(u32, Member, u64)>,
}

#[derive(Default)]
pub(crate) struct Member {
    pub name: String,
    pub threads: BTreeSet<u32>,
    pub pidfd: Option<OwnedFd>,
    /// Whether it is known how it ended.
    pub is_judged: bool,
    /// When we learnt of it.
    pub since: u64,
}

impl Census {
    /// Follows `threads`, and with `mappings` what they map too.
    pub fn open(
        scope: &crate::Scope,
        threads: &dyn Fn() -> BTreeSet<i32>,
        (mappings, asks_each): (bool, bool),
        limit: &mut DescriptorLimit,
    ) -> Result<Self> {
        let mut attr = base_attr();
        attr.flags |= AttrFlags::COMM | AttrFlags::COMM_EXEC | AttrFlags::TASK;
        attr.flags.set(
            AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::BUILD_ID,
            mappings,
        );
        attr.flags.set(AttrFlags::INHERIT, scope.inherit);
        let mut census = Self {
            _events: Vec::new(),
            inbox: Inbox::open(scope.cpus, INBOX_BYTES, true)?,
            inherit: scope.inherit,
            asks_each,
            living: BTreeMap::new(),
            elders: BTreeSet::from_iter(
                (!scope.is_launched)
                    .then(procfs::processes)
                    .into_iter()
                    .flatten(),
            ),
            departed: VecDeque::new(),
        };
        let mut seen = BTreeSet::new();
        for _ in 0..ATTACH_ROUNDS {
            let new = Vec::from_iter(threads().into_iter().filter(|tid| seen.insert(*tid)));
            limit.allow(4 * seen.len() * scope.cpus.len());
            for &tid in &new {
                match census.inbox.connect(&mut attr, tid as u32) {
                    Ok(events) => census._events.extend(events),
                    Err(Errno::SRCH) => continue,
                    Err(errno) => {
                        return Err(aux_host::open_failed(
                            errno,
                            "dummy:u",
                            &attr,
                            Some(tid),
                            None,
                        ));
                    }
                }
                if let Some((pid, _)) = procfs::lineage(tid) {
                    census.add_thread(pid as u32, tid as u32, None);
                }
            }
            if new.is_empty() {
                break;
            }
        }
        Ok(census)
    }

    /// False if it was known. A new process has its `parent`'s name.
    pub fn add_thread(&mut self, pid: u32, tid: u32, parent: Option<u32>) -> bool {
        let inherited = parent.and_then(|parent| Some(self.living.get(&parent)?.name.clone()));
        let own = || String::from_utf8_lossy(&procfs::name(pid as i32).unwrap_or_default()).into();
        let open = |pid| pidfd_open(pid, PidfdFlags::empty()).ok();
        let member = self.living.entry(pid).or_insert_with(|| Member {
            name: inherited.unwrap_or_else(own),
            since: crate::monotonic(),
            pidfd: Pid::from_raw(pid as i32)
                .filter(|_| self.asks_each)
                .and_then(open),
            ..Member::default()
        });
        member.threads.insert(tid)
    }

    /// True if it was its process's last.
    pub fn remove_thread(&mut self, pid: u32, tid: u32, time: u64) -> bool {
        let is_last = (self.living.get_mut(&pid))
            .is_some_and(|member| member.threads.remove(&tid) && member.threads.is_empty());
        if is_last && let Some(member) = self.living.remove(&pid) {
            self.departed
                .drain(..self.departed.len().saturating_sub(MOST_DEPARTED));
            self.departed.push_back((pid, member, time));
        }
        is_last
    }

    /// A traced process, living or lately departed.
    pub fn member(&mut self, pid: u32, now: u64) -> Option<&mut Member> {
        let mut departed = self.departed.iter_mut().rev();
        let lately = || departed.find(|(other, _, time)| *other == pid && now - *time < MOURNING);
        self.living
            .get_mut(&pid)
            .or_else(|| Some(&mut { lately }()?.1))
    }

    /// After records were dropped: the threads that `/proc` has and we lack, each with its process
    /// and that one's parent, and those that we have and it lacks.
    pub fn discrepancies(&self) -> (Vec<[u32; 3]>, Vec<[u32; 2]>) {
        let parents = procfs::processes()
            .into_iter()
            .filter_map(|pid| Some((pid as u32, procfs::lineage(pid)?.1 as u32)));
        let parents = BTreeMap::from_iter(parents);
        let is_ours = |pid: u32| {
            let line = std::iter::successors(Some(pid), |pid| parents.get(pid).copied());
            let is_living = |pid: &u32| self.living.contains_key(pid);
            let known = (line.take(parents.len()))
                .find(|pid| is_living(pid) || self.elders.contains(&pid.cast_signed()));
            known.is_some_and(|pid| is_living(&pid))
        };
        let (mut new, mut gone) = (Vec::new(), Vec::new());
        for (&pid, &parent) in parents
            .iter()
            .filter(|(pid, _)| self.inherit && is_ours(**pid))
        {
            let is_new = |tid: &u32| {
                self.living
                    .get(&pid)
                    .is_none_or(|member| !member.threads.contains(tid))
            };
            let threads = procfs::threads(pid as i32)
                .into_iter()
                .map(i32::cast_unsigned);
            new.extend(threads.filter(is_new).map(|tid| [pid, tid, parent]));
        }
        for (&pid, member) in &self.living {
            let lacking = member
                .threads
                .iter()
                .filter(|tid| procfs::lineage(**tid as i32).is_none());
            gone.extend(lacking.map(|&tid| [pid, tid]));
        }
        (new, gone)
    }
}
