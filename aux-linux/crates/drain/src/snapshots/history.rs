//! The sideband that is kept in memory for snapshots, for as long as the rings reach back.

use std::collections::{BTreeMap, BTreeSet};

use aux_core::GapKind;
use aux_core::record::{Body, Header, Record, Records, kind};

use crate::Fingerprint;
use aux_perfdata::procfs;
use aux_perfdata::sideband::{Sideband, Trailer};

/// Looks at the AUX ring, which takes a while.
type Look<'a> = &'a dyn Fn() -> Option<Fingerprint>;
use aux_core::{Attr, SampleType};

/// The records that say what stays true of a CPU, however long ago they came: its trace id,
/// and which task is running on it.
const LASTING: [u32; 4] = [
    kind::AUX_OUTPUT_HW_ID,
    kind::ITRACE_START,
    kind::SWITCH,
    kind::SWITCH_CPU_WIDE,
];

/// `/proc` cannot describe these again.
const OF_KERNEL: [u32; 3] = [kind::KSYMBOL, kind::BPF_EVENT, kind::TEXT_POKE];

pub(super) fn records(bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    Records::new([bytes, &[]]).map_while(Result::ok)
}

/// Whether only the trace of its own ring needs the record.
pub(super) fn is_local(record: &Record) -> bool {
    let kind = record.header().kind;
    kind == kind::AUX || LASTING.contains(&kind)
}

#[derive(Default)]
pub(super) struct Stretch {
    pub records: Vec<u8>,
    /// Each with its amount. A ring that circles does not say where they are.
    pub gaps: Vec<(GapKind, u64)>,
}

/// One ring's own records, in two stretches. The older goes only once the hardware has
/// overwritten all the trace from its time.
pub(super) struct RingHistory {
    older: Stretch,
    pub newer: Stretch,
    /// Of the dropped records, the last of each [`LASTING`] kind.
    lasting: BTreeMap<u32, Vec<u8>>,
    /// The ring as it was when `newer` began.
    began: Option<Fingerprint>,
    /// The length of `newer` at which to look at the ring next, and the least and most for that.
    next_look: usize,
    limits: (usize, usize),
    /// Whether records were dropped that the ring still needed.
    fell_short: bool,
}

impl RingHistory {
    pub fn new(least: usize, most: usize) -> Self {
        Self {
            older: Stretch::default(),
            newer: Stretch::default(),
            lasting: BTreeMap::new(),
            began: None,
            next_look: least,
            limits: (least, most),
            fell_short: false,
        }
    }

    pub fn add(&mut self, record: &[u8], look: Look) {
        self.newer.records.extend_from_slice(record);
        if self.newer.records.len() < self.next_look {
            return;
        }
        let (now, (least, most)) = (look(), self.limits);
        let needed = !self.older.records.is_empty() && !self.has_lapped(now.as_ref());
        if needed && self.next_look < most {
            self.next_look = self.next_look.saturating_add(least).min(most);
            return;
        }
        for record in records(&self.older.records) {
            if LASTING.contains(&record.header().kind) {
                record.slices()[0]
                    .clone_into(self.lasting.entry(record.header().kind).or_default());
            }
        }
        self.older = std::mem::take(&mut self.newer);
        (self.began, self.next_look, self.fell_short) = (now, least, needed);
    }

    fn has_lapped(&self, now: Option<&Fingerprint>) -> bool {
        let both = self.began.as_ref().zip(now);
        both.is_none_or(|(began, now)| began.iter().zip(now).all(|(was, is)| was != is))
    }

    /// The processes that ran in the time that it covers.
    pub fn processes(&self, attr: &Attr) -> impl Iterator<Item = u32> {
        let kept = [&self.older.records, &self.newer.records].into_iter();
        (self
            .lasting
            .values()
            .chain(kept)
            .flat_map(|bytes| records(bytes)))
        .filter_map(move |record| record.trailer(attr, SampleType::TID))
    }

    /// Gives up all that it has, oldest first.
    pub fn take(&mut self, look: Look) -> [Stretch; 3] {
        let mut first = Stretch::default();
        first
            .records
            .extend(std::mem::take(&mut self.lasting).into_values().flatten());
        if self.fell_short && !self.has_lapped(look().as_ref()) {
            first.gaps.push((GapKind::Forgotten, 0));
        }
        let taken = std::mem::replace(self, Self::new(self.limits.0, self.limits.1));
        [first, taken.older, taken.newer]
    }
}

/// Some records, with a description of the processes as they were when those began.
#[derive(Default)]
struct Generation {
    preface: Vec<u8>,
    records: Vec<u8>,
}

/// Names, mappings, forks and exits, which any ring may need.
pub(super) struct ProcessHistory {
    attr: Attr,
    /// For each generation, and for `dead`.
    limit: usize,
    older: Generation,
    newer: Generation,
    /// What was dropped of the kernel, and of processes that have gone and that a ring still has trace of.
    dead: Vec<u8>,
    /// Whether records have been dropped since the last snapshot, so that `older` needs its preface.
    forgot: bool,
    /// Whether `dead` was cut short.
    pub fell_short: bool,
    /// The traced processes; `None` for all.
    processes: Option<BTreeSet<i32>>,
    /// The time of the last snapshot. Prefaces get it, so that perf reads them before any trace.
    since: u64,
}

impl ProcessHistory {
    pub fn new(attr: Attr, limit: usize, processes: Option<BTreeSet<i32>>) -> Self {
        Self {
            attr,
            limit,
            older: Generation::default(),
            newer: Generation::default(),
            dead: Vec::new(),
            forgot: false,
            fell_short: false,
            processes,
            since: 0,
        }
    }

    pub fn add(&mut self, record: &Record, rings: &[RingHistory]) {
        let bytes = record.slices()[0];
        if self.newer.records.len() + bytes.len() > self.limit {
            self.rotate(rings);
        }
        if let (Body::Fork(task), Some(processes)) = (record.body(), &mut self.processes) {
            processes.insert(task.pid.cast_signed());
        }
        self.newer.records.extend_from_slice(bytes);
    }

    fn rotate(&mut self, rings: &[RingHistory]) {
        let alive = match &mut self.processes {
            Some(known) => {
                known.retain(|&pid| procfs::lineage(pid).is_some());
                known.clone()
            }
            None => procfs::processes(),
        };
        let dropped = std::mem::replace(&mut self.older, std::mem::take(&mut self.newer));
        self.forgot |= !dropped.records.is_empty();
        self.keep_the_dead(&dropped, rings, &alive);
        let mut preface = Sideband {
            out: &mut self.newer.preface,
            attr: &self.attr,
            trailer: Trailer {
                time: self.since,
                ..Trailer::default()
            },
        };
        (alive.into_iter()).for_each(|pid| procfs::describe_process(&mut preface, pid));
    }

    fn keep_the_dead(
        &mut self,
        dropped: &Generation,
        rings: &[RingHistory],
        alive: &BTreeSet<i32>,
    ) {
        let traced = rings.iter().flat_map(|ring| ring.processes(&self.attr));
        let mut wanted = BTreeSet::new();
        wanted.extend(
            traced
                .map(u32::cast_signed)
                .filter(|pid| !alive.contains(pid)),
        );
        let earlier = std::mem::take(&mut self.dead);
        for bytes in [&earlier, &dropped.preface, &dropped.records] {
            for record in records(bytes) {
                // Each kind of record about a process starts with its id.
                if OF_KERNEL.contains(&record.header().kind)
                    || (record.read(size_of::<Header>()))
                        .is_some_and(|pid: i32| wanted.contains(&pid))
                {
                    self.dead.extend_from_slice(record.slices()[0]);
                }
            }
        }
        if self.dead.len() > self.limit {
            let mut excess = self.dead.len() - self.limit;
            let sizes = records(&self.dead).map(|record| usize::from(record.header().size));
            let cut = sizes.take_while(|size| {
                let over = excess > 0;
                excess = excess.saturating_sub(*size);
                over
            });
            let cut: usize = cut.sum();
            self.dead.drain(..cut);
            self.fell_short = true;
        }
    }

    /// Gives up all that it has, for a snapshot at `time`.
    pub fn take(&mut self, time: u64) -> [Vec<u8>; 4] {
        let (older, newer) = (
            std::mem::take(&mut self.older),
            std::mem::take(&mut self.newer),
        );
        let preface = if self.forgot {
            older.preface
        } else {
            Vec::new()
        };
        (self.since, self.forgot, self.fell_short) = (time, false, false);
        [
            preface,
            std::mem::take(&mut self.dead),
            older.records,
            newer.records,
        ]
    }
}
