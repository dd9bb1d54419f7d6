//! Sets the ledger's gaps beside the decoder's branches, to tell whose stack each one cuts.
//!
//! While a CPU is untraced, any thread that is not seen elsewhere may be running there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use aux_core::GapKind;
use aux_perfdata::read::RingId;
use aux_perfdata::read::story::Break;

pub(crate) struct Breaks {
    /// In order of their starts, with how many of those have passed.
    all: Vec<Break>,
    begun: usize,
    /// By ring, those that no trace has come after so far.
    open: BTreeMap<RingId, Open>,
    /// When the last one on a CPU was over.
    closed: Option<(u64, GapKind)>,
}

struct Open {
    kind: GapKind,
    until: u64,
}

/// A branch, as far as gaps go.
pub(crate) struct Moment {
    pub tid: u32,
    pub cpu: Option<u32>,
    pub time: u64,
    /// Whether trace begins with it, and if so when the thread was last seen.
    pub begins: Option<u64>,
}

impl Breaks {
    /// If the trace is not `timed`, each gap may lie anywhere.
    pub fn new(breaks: &[Break], timed: bool) -> Self {
        let times = |it: &Break| {
            if timed {
                it.times.clone()
            } else {
                0..=u64::MAX
            }
        };
        let all = breaks.iter().map(|it| Break {
            times: times(it),
            ..*it
        });
        Self {
            all: all.collect(),
            begun: 0,
            open: BTreeMap::new(),
            closed: None,
        }
    }

    /// The gap that lies, or may lie, between this moment and the thread's last.
    pub fn before(&mut self, moment: &Moment) -> Option<GapKind> {
        self.reach(moment.time);
        if self.open.is_empty() && self.closed.is_none() {
            return None;
        }
        let ring = moment
            .cpu
            .map_or(RingId::Tid(moment.tid.cast_signed()), RingId::Cpu);
        let own = self.open.get(&ring).map(|open| (open.kind, open.until));
        if let Some((kind, until)) = own
            && until < moment.time
        {
            self.open.remove(&ring);
            self.closed = moment.cpu.map(|_| (moment.time, kind)).or(self.closed);
            return Some(kind);
        }
        let last_seen = moment.begins?;
        let on_a_cpu = self
            .open
            .iter()
            .find(|(ring, _)| matches!(ring, RingId::Cpu(_)));
        let recent = self.closed.filter(|(time, _)| *time > last_seen);
        (own.map(|(kind, _)| kind))
            .or(on_a_cpu.map(|(_, open)| open.kind))
            .or(recent.map(|(_, kind)| kind))
    }

    /// A gap in which the thread may have run at one of these `times`.
    pub fn between(&self, tid: u32, times: RangeInclusive<u64>) -> Option<GapKind> {
        let is_its = |it: &&Break| {
            matches!(it.ring, RingId::Cpu(_)) || it.ring == RingId::Tid(tid.cast_signed())
        };
        let overlaps =
            |it: &&Break| it.times.start() <= times.end() && it.times.end() >= times.start();
        self.all
            .iter()
            .filter(is_its)
            .find(overlaps)
            .map(|it| it.kind)
    }

    fn reach(&mut self, time: u64) {
        while let Some(&Break {
            kind,
            ring,
            ref times,
        }) = self.all.get(self.begun)
            && *times.start() < time
        {
            self.begun += 1;
            let open = self.open.entry(ring).or_insert(Open { kind, until: 0 });
            open.until = open.until.max(*times.end());
        }
    }
}
