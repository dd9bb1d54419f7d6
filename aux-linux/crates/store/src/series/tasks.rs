//! The records of names and mappings that later trace may still need, however long ago they came.
//!
//! They are kept as they were written, with their times, so that perf sees what it saw before.

use std::collections::{BTreeMap, BTreeSet};

use aux_core::record::{Body, Header, Record, kind};
use aux_core::{Attr, SampleType};
use aux_perfdata::procfs;
use aux_perfdata::sideband::MISC_EXEC;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use zerocopy::{FromBytes, IntoBytes};

use super::carry::records;

const HEADER: usize = size_of::<Header>();
/// A list this short is not worth compacting before a switch.
const FEW: usize = 4096;

pub(super) struct Tasks {
    attr: Attr,
    entries: Vec<Entry>,
    /// Their number after the last compaction.
    compacted: usize,
}

struct Entry {
    bytes: Box<[u8]>,
    time: u64,
    /// When it stopped being true; `u64::MAX` if its task has gone, we know not when.
    until: Option<u64>,
    /// Whether the last compaction knew that. Trace from before then may have been on its way.
    was_past: bool,
}

/// What a record says something about. A later record on the same subject replaces it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    /// By process, start and end. One that a later one covers is replaced too.
    Mapping(u32, u64, u64),
    /// By process and thread.
    Birth(u32, u32),
    Name(u32, u32),
    Namespaces(u32, u32),
    /// By the kind of record and an address, or a BPF program's id.
    Kernel(u32, u64),
}

impl Subject {
    fn of(record: &Record) -> Option<Self> {
        Some(match (record.header().kind, record.body()) {
            (_, Body::Mmap2(mapping)) => Self::Mapping(
                mapping.pid,
                mapping.addr,
                mapping.addr.saturating_add(mapping.len),
            ),
            (_, Body::Fork(task)) => Self::Birth(task.pid, task.tid),
            (_, Body::Comm(comm)) => Self::Name(comm.pid, comm.tid),
            (kind::MMAP, _) => Self::Kernel(kind::MMAP, record.read(HEADER + 8)?),
            (kind @ (kind::KSYMBOL | kind::TEXT_POKE), _) => {
                Self::Kernel(kind, record.read(HEADER)?)
            }
            (kind @ kind::BPF_EVENT, _) => {
                Self::Kernel(kind, record.read::<u32>(HEADER + 4)?.into())
            }
            (kind::NAMESPACES, _) => {
                Self::Namespaces(record.read(HEADER)?, record.read(HEADER + 4)?)
            }
            _ => return None,
        })
    }

    /// Its process, and the task without which it means nothing.
    fn owner(self) -> Option<(u32, u32)> {
        match self {
            Self::Mapping(pid, ..) => Some((pid, pid)),
            Self::Birth(pid, tid) | Self::Name(pid, tid) | Self::Namespaces(pid, tid) => {
                Some((pid, tid))
            }
            Self::Kernel(..) => None,
        }
    }
}

/// By subject, the entry that is true of it.
type Current = BTreeMap<Subject, usize>;

const EVERYWHERE: (u64, u64) = (0, u64::MAX);

/// Those of a process that lie wholly between two addresses, oldest first.
fn mappings(current: &Current, pid: u32, (start, end): (u64, u64)) -> Vec<(Subject, usize)> {
    let starting = current.range(Subject::Mapping(pid, start, 0)..=Subject::Mapping(pid, end, end));
    let is_within = |subject: &Subject| matches!(subject, Subject::Mapping(.., own) if *own <= end);
    let within = starting.filter(|(subject, _)| is_within(subject));
    let mut within = Vec::from_iter(within.map(|(subject, index)| (*subject, *index)));
    within.sort_by_key(|(_, index)| *index);
    within
}

/// Unmapping leaves no record, so a JIT's mappings pile up. Gives those that `/proc` no longer has.
fn unmapped(current: &Current, attr: &Attr, pid: u32) -> impl Iterator<Item = usize> + use<> {
    let all = Some(mappings(current, pid, EVERYWHERE)).filter(|all| all.len() > FEW);
    let live = all
        .iter()
        .flat_map(|_| procfs::mappings_for(attr, pid.cast_signed()));
    let live = BTreeMap::from_iter(live.map(|(live, _)| (live.addr, live.addr + live.len)));
    let is_unmapped = move |subject: &Subject| {
        matches!(subject, Subject::Mapping(_, start, end)
            if !live.is_empty() && live.range(..end).next_back().is_none_or(|(_, last)| last <= start))
    };
    (all.into_iter().flatten())
        .filter_map(move |(subject, index)| is_unmapped(&subject).then_some(index))
}

impl Entry {
    fn record(&self) -> Record<'_> {
        (records(&self.bytes).next()).expect("an entry is a whole record")
    }
}

impl Tasks {
    pub fn new(attr: Attr) -> Self {
        Self {
            attr,
            entries: Vec::new(),
            compacted: 0,
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.entries.extend(Subject::of(record).map(|_| Entry {
            bytes: record.slices()[0].into(),
            time: record.trailer(&self.attr, SampleType::TIME).unwrap_or(0),
            until: None,
            was_past: false,
        }));
    }

    pub fn has_grown(&self) -> bool {
        self.entries.len() > 2 * self.compacted + FEW
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.entries.iter().map(Entry::record)
    }

    /// Drops what is no longer true, unless it was so at one of the `moments` of its process.
    pub fn compact(&mut self, moments: &BTreeSet<(u32, u64)>) {
        // Each ring's records are in order, but not all rings' together.
        self.entries.sort_by_key(|entry| entry.time);
        let mut current = Current::new();
        for entry in std::mem::take(&mut self.entries) {
            self.replay(entry, &mut current);
        }
        let mut fates = BTreeMap::new();
        let owners = current.keys().filter_map(|subject| subject.owner());
        for pid in BTreeSet::from_iter(owners.map(|(pid, _)| pid)) {
            let latest = self.entries.last().map(|entry| entry.time);
            unmapped(&current, &self.attr, pid)
                .for_each(|index| self.entries[index].until = latest);
        }
        for (subject, index) in current {
            let has_gone = |(_, tid)| *fates.entry(tid).or_insert_with(|| has_gone(tid));
            if subject.owner().is_some_and(has_gone) {
                self.entries[index].until = Some(u64::MAX);
            }
        }
        self.entries.retain_mut(|entry| {
            let Some(until) = entry.until else {
                return true;
            };
            let subject = Subject::of(&entry.record());
            let is_needed = subject.and_then(Subject::owner).is_some_and(|(pid, _)| {
                (moments.range((pid, entry.time)..(pid, until)).next()).is_some()
            });
            !std::mem::replace(&mut entry.was_past, true) || is_needed
        });
        self.compacted = self.entries.len();
    }

    fn replay(&mut self, mut entry: Entry, current: &mut Current) {
        let record = entry.record();
        let (header, body, time) = (record.header(), record.body(), entry.time);
        let (subject, is_flagged) = (Subject::of(&record), header.misc & MISC_EXEC != 0);
        let (mut renewed, mut inherited, mut child) = (None, Vec::new(), [0; 2]);
        match body {
            Body::Comm(comm) if is_flagged => renewed = Some(comm.pid),
            Body::Fork(task) => {
                child = [task.pid, task.tid];
                renewed = (task.pid == task.tid).then_some(task.pid);
                if !is_flagged {
                    // The child gets copies of its own, since it may outlive its parent's records.
                    inherited.extend(current.get(&Subject::Name(task.ppid, task.ptid)));
                    let parents = renewed.map(|_| mappings(current, task.ppid, EVERYWHERE));
                    inherited.extend(parents.into_iter().flatten().map(|(_, index)| index));
                    let misc = header.misc | MISC_EXEC;
                    let _ = Header { misc, ..header }.write_to_prefix(&mut entry.bytes);
                }
            }
            _ => {}
        }
        let covered = match subject {
            Some(Subject::Mapping(pid, start, end)) => Some((pid, (start, end))),
            _ => renewed.map(|pid| (pid, EVERYWHERE)),
        };
        let former = covered
            .into_iter()
            .flat_map(|(pid, range)| mappings(current, pid, range));
        for subject in Vec::from_iter(former.map(|(subject, _)| subject))
            .into_iter()
            .chain(subject)
        {
            if let Some(index) = current.remove(&subject) {
                self.entries[index].until = Some(time);
            }
        }
        // One that was replaced stays so, though what replaced it may have been dropped.
        if entry.until.is_none_or(|until| until == u64::MAX) {
            current.extend(subject.map(|subject| (subject, self.entries.len())));
        }
        self.entries.push(entry);
        for index in inherited {
            let copy = self.copy_for(index, child, time);
            self.replay(copy, current);
        }
    }

    /// A name or a mapping, as if the process and thread `child` had made it at `time`.
    fn copy_for(&self, index: usize, child: [u32; 2], time: u64) -> Entry {
        let (record, mut bytes) = (
            self.entries[index].record(),
            self.entries[index].bytes.clone(),
        );
        let mut put = |at: Option<usize>, value: &[u8]| {
            at.inspect(|&at| bytes[at..][..value.len()].copy_from_slice(value));
        };
        put(Some(HEADER), child.as_bytes());
        put(
            record.trailer_offset(&self.attr, SampleType::TID),
            child.as_bytes(),
        );
        put(
            record.trailer_offset(&self.attr, SampleType::TIME),
            time.as_bytes(),
        );
        if let Ok((mut header, _)) = Header::read_from_prefix(&bytes) {
            header.misc &= if header.kind == kind::COMM {
                !MISC_EXEC
            } else {
                !0
            };
            let _ = header.write_to_prefix(&mut bytes);
        }
        Entry {
            bytes,
            time,
            until: None,
            was_past: false,
        }
    }
}

/// Not by the records of exits, which a snapshot's history may have dropped.
pub(super) fn has_gone(tid: u32) -> bool {
    Pid::from_raw(tid.cast_signed().max(0))
        .is_none_or(|tid| test_kill_process(tid) == Err(Errno::SRCH))
}

#[cfg(test)]
mod tests {
    use aux_core::record::{Mmap2, Task};
    use aux_perfdata::sideband::{Sideband, Trailer};

    use super::*;

    /// Above any that a kernel gives.
    const GONE: u32 = 5_000_000;

    struct Log(Tasks);

    impl Log {
        fn new() -> Self {
            let mut attr = Attr::dummy();
            attr.sample_type |= SampleType::TIME;
            Self(Tasks::new(attr))
        }

        fn at(&mut self, time: u64, write: impl FnOnce(&mut Sideband)) {
            let (out, attr) = (&mut Vec::new(), &{ self.0.attr });
            let trailer = Trailer {
                time,
                ..Trailer::default()
            };
            write(&mut Sideband { out, attr, trailer });
            records(out).for_each(|record| self.0.add(&record));
        }

        fn map(&mut self, time: u64, pid: u32, addr: u64) {
            self.map_range(time, pid, addr, 1);
        }

        fn map_range(&mut self, time: u64, pid: u32, addr: u64, len: u64) {
            let mapping = Mmap2 {
                pid,
                addr,
                len,
                ..Mmap2::default()
            };
            self.at(time, |out| out.user_mapping(&mapping, b"/a"));
        }

        /// The mappings that are left after many switches.
        fn settled(&mut self, moments: &[(u32, u64)]) -> Vec<(u32, u64)> {
            (0..3).for_each(|_| self.0.compact(&moments.iter().copied().collect()));
            let mapping = |record: Record| match record.body() {
                Body::Mmap2(mapping) => Some((mapping.pid, mapping.addr)),
                _ => None,
            };
            self.0.records().filter_map(mapping).collect()
        }
    }

    #[test]
    fn a_child_keeps_what_its_parent_had_at_the_fork_in_whatever_order_that_is_read() {
        let (mut log, pid) = (Log::new(), std::process::id());
        let task = Task {
            pid,
            ppid: GONE,
            tid: pid,
            ptid: GONE,
            time: 0,
        };
        log.map(3, GONE, 0x3000);
        log.at(2, |out| out.record(kind::FORK, 0, task.as_bytes(), &[]));
        log.map(1, GONE, 0x1000);
        log.at(1, |out| out.comm(GONE, GONE, b"parent", true));
        log.map(1, GONE, 0x2000);
        assert_eq!(log.settled(&[]), [(pid, 0x2000)]);
        let is_named = |record: Record| record.slices()[0][16..].starts_with(b"parent\0");
        assert!(log.0.records().any(is_named));
    }

    #[test]
    fn a_mapping_goes_only_when_another_covers_all_of_it() {
        let (mut log, pid) = (Log::new(), std::process::id());
        for (time, (addr, len)) in (1..).zip([(10, 9), (10, 1), (31, 2), (38, 4), (30, 10)]) {
            log.map_range(time, pid, addr, len);
        }
        assert_eq!(log.settled(&[]), [10, 10, 38, 30].map(|addr| (pid, addr)));
    }

    #[test]
    fn mappings_that_come_and_go_at_new_addresses_do_not_pile_up() {
        let (mut log, pid) = (Log::new(), std::process::id());
        let real = has_gone as *const () as u64;
        log.map(1, pid, real);
        (1..=FEW as u64).for_each(|addr| log.map(2, pid, addr));
        assert_eq!(log.settled(&[]), [(pid, real)]);
    }

    #[test]
    fn a_former_program_stays_only_while_a_ring_has_trace_from_its_time() {
        let (mut log, pid) = (Log::new(), std::process::id());
        for round in 1..1000 {
            log.at(10 * round, |out| out.comm(pid, pid, b"again", true));
            log.map(10 * round + 1, pid, round);
            log.map(10 * round + 1, GONE + round as u32, round);
        }
        let moments = [(pid, 55), (GONE + 7, 80)];
        assert_eq!(log.settled(&moments), [(pid, 5), (GONE + 7, 7), (pid, 999)]);
        assert_eq!(log.settled(&[]), [(pid, 999)]);
        assert_eq!(log.0.entries.len(), 2);
    }
}
