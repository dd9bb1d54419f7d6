//! Takes stock of a recording: what each ring holds, and what it lacks.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use aux_core::monitor::Finding;
use aux_core::record::Aux;
use aux_core::sizing::{PageSize, Slack};
use aux_core::{AuxFlags, Driver, Gap, GapKind, Ledger};

use super::container::Container;
use super::reader::{Item, PerRing, segment_end};
use super::timeline::Timeline;
use super::{Flaw, Reader, RingId};
use crate::header::TraceHeader;
use crate::layout::{Auxtrace, STEP_PMU_TYPE, feature};
use aux_base::{Result, Snapshot};
use aux_core::{Attr, AttrFlags};

/// Snapshots, or gaps of one kind, beyond these are counted but not listed.
const MAX_LISTED: u64 = 10_000;

/// How late a suggested ring lets its reader be: a few of the scheduler's slices.
pub const READER_DELAY: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct Survey {
    pub pmu: &'static str,
    pub is_pipe: bool,
    pub attr: Option<Attr>,
    /// The event as it would be typed.
    pub event: String,
    /// Whether `step//` made it.
    pub software: bool,
    pub filter: Option<String>,
    /// Whether other events paused and resumed it, which leaves no record.
    pub is_steered: bool,
    pub arch: Option<String>,
    pub cpuid: Option<String>,
    pub snapshot: bool,
    pub snapshots: Vec<Snapshot>,
    pub unlisted_snapshots: u64,
    /// Whether records carry the time. If not, timelines run along ring positions.
    pub timed: bool,
    pub rings: BTreeMap<RingId, Ring>,
    pub gaps: Vec<(RingId, Gap)>,
    pub totals: Ledger<0>,
    pub flaws: Vec<Flaw>,
    driver: Option<Driver>,
}

#[derive(Debug, Default)]
pub struct Ring {
    pub chunks: u64,
    /// The samples that hold trace.
    pub samples: u64,
    /// The sum of the chunks' sizes and of the samples' trace, padding included.
    pub trace_bytes: u64,
    pub aux_records: u64,
    /// The sum of the AUX records' sizes.
    pub announced_bytes: u64,
    /// Trace that reached the ring but not the file.
    pub missing_bytes: u64,
    pub totals: Ledger<0>,
    pub timeline: Timeline,
    largest_segment: u64,
    /// Where the survey lists its latest gap.
    listed: Option<usize>,
    /// From the first position to the last, of the chunks and of the AUX records.
    pub(super) stored: Option<(u64, u64)>,
    announced: Option<(u64, u64)>,
    /// When the present segment began, if tracing is known to have been on since.
    running_since: Option<u64>,
    /// The bytes and nanoseconds of the segments whose start is known.
    timed_bytes: u64,
    timed_nanos: u64,
}

/// How far `later` is ahead of `earlier`; 0 if it is behind, as in a ring that was reopened.
fn ahead(later: u64, earlier: u64) -> u64 {
    (later.wrapping_sub(earlier) as i64).max(0) as u64
}

fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

impl Ring {
    fn store(&mut self, chunk: &Auxtrace) {
        self.chunks += 1;
        add(&mut self.trace_bytes, chunk.size);
        let (start, end) = self.stored.unwrap_or((chunk.offset, chunk.offset));
        add(&mut self.missing_bytes, ahead(chunk.offset, end));
        self.stored = Some((start, chunk.offset.wrapping_add(chunk.size)));
    }

    fn announce(&mut self, aux: &Aux, time: Option<u64>) {
        self.aux_records += 1;
        let began = self.running_since;
        self.running_since = time.filter(|_| !aux.flags.contains(AuxFlags::TRUNCATED));
        if aux.size == 0 {
            return;
        }
        add(&mut self.announced_bytes, aux.size);
        self.largest_segment = self.largest_segment.max(aux.size);
        let start = self.announced.map_or(aux.offset, |(start, _)| start);
        self.announced = Some((start, segment_end(aux)));
        if let (Some(began), Some(time)) = (began, time) {
            add(&mut self.timed_bytes, aux.size);
            add(&mut self.timed_nanos, ahead(time, began));
        }
    }

    /// Adds what was announced before the first chunk or after the last.
    fn count_missing_ends(&mut self) {
        let outside = match (self.announced, self.stored) {
            (Some((first, last)), Some((start, end))) => ahead(start, first) + ahead(last, end),
            _ => u64::MAX,
        };
        add(&mut self.missing_bytes, outside.min(self.announced_bytes));
    }

    /// Bytes a second, while tracing was on.
    pub fn rate(&self) -> Option<NonZeroU64> {
        let scaled = u128::from(self.timed_bytes) * Duration::from_secs(1).as_nanos();
        let rate = scaled.checked_div(self.timed_nanos.into())?;
        NonZeroU64::new(rate.try_into().unwrap_or(u64::MAX))
    }
}

/// The gaps so far.
#[derive(Default)]
struct Gaps {
    listed: Vec<(RingId, Gap)>,
    totals: Ledger<0>,
}

impl Gaps {
    fn log(&mut self, id: RingId, ring: &mut Ring, finding: Finding, time: u64) {
        match finding {
            Finding::Gap(kind, position, amount) => {
                let gap = Gap::new(kind, id.cpu(), position, time).of(amount);
                ring.totals.log(gap);
                self.totals.log(gap);
                let place = (self.totals.count(kind) <= MAX_LISTED).then_some(self.listed.len());
                self.listed.extend(place.map(|_| (id, gap)));
                if !matches!(kind, GapKind::Collision | GapKind::LostSamples) {
                    ring.listed = place;
                }
            }
            Finding::Reaches(position) => {
                (ring.listed.iter()).for_each(|&place| self.listed[place].1.reach(position));
            }
        }
    }
}

impl Survey {
    pub fn take(mut reader: Reader) -> Result<Self> {
        let mut rings = PerRing::<Ring>::default();
        let mut gaps = Gaps::default();
        let (mut timed, mut seen_flags) = (false, AuxFlags::NONE);
        let (mut snapshots, mut unlisted_snapshots) = (Vec::new(), 0);
        while let Some(item) = reader.next()? {
            // Each record that matters marks a point: its time, else its position.
            let (id, time, position, bytes) = match item {
                Item::Chunk(chunk) => {
                    if reader.skip_payload()? {
                        rings.entry(RingId::of(&chunk))?.store(&chunk);
                    }
                    continue;
                }
                Item::Sample(id, ref trace, origin) => {
                    let ring = rings.entry(id)?;
                    ring.samples += 1;
                    add(&mut ring.trace_bytes, trace.len() as u64);
                    (id, origin.time, ring.trace_bytes, trace.len() as u64)
                }
                Item::Start(id, origin) => {
                    rings.entry(id)?.running_since = origin.time;
                    continue;
                }
                Item::Segment(id, aux, origin) => {
                    seen_flags = seen_flags | aux.flags;
                    rings.entry(id)?.announce(&aux, origin.time);
                    (id, origin.time, segment_end(&aux), aux.size)
                }
                Item::Lost(id, _, origin) => {
                    let end = rings.entry(id)?.announced.map_or(0, |(_, end)| end);
                    (id, origin.time, end, 0)
                }
                Item::Found(id, Finding::Gap(_, at, _) | Finding::Reaches(at), origin) => {
                    (id, origin.time, at.0, 0)
                }
                Item::Label(snapshot, _) => {
                    match snapshots.len() as u64 {
                        ..MAX_LISTED => snapshots.push(snapshot),
                        _ => unlisted_snapshots += 1,
                    }
                    continue;
                }
                Item::Ending(_) | Item::Info | Item::Other(_) => continue,
            };
            let (ring, findings) = (rings.entry(id)?, reader.findings(&item, position));
            timed |= time.is_some();
            if let Some(at) = time.or((!timed).then_some(position)) {
                let gap = match findings.first() {
                    Some(Finding::Gap(kind, ..)) => Some(*kind),
                    _ => None,
                };
                ring.timeline.add(at, bytes, gap);
            }
            for finding in findings {
                gaps.log(id, ring, finding, time.unwrap_or(0));
            }
        }

        let recording = reader.finish()?;
        let info = &recording.info;
        let sampled = rings.0.values().any(|ring| ring.samples > 0);
        let snapshot = !sampled && (info.is_snapshot() || seen_flags.contains(AuxFlags::OVERWRITE));
        for ring in rings.0.values_mut() {
            ring.count_missing_ends();
            // Both are meant to leave out most of what was traced.
            if snapshot || sampled {
                ring.missing_bytes = 0;
            }
        }
        let attr = recording.aux_attr().copied();
        Ok(Self {
            pmu: info.pmu_name(),
            is_pipe: matches!(recording.container, Container::Pipe),
            attr,
            event: event_text(info, &attr.unwrap_or_default()),
            software: attr.is_some_and(|attr| attr.kind == STEP_PMU_TYPE),
            filter: match info {
                TraceHeader::IntelPt(pt) => pt.filter_text(),
                _ => None,
            },
            is_steered: recording
                .events
                .list
                .iter()
                .any(|event| event.attr.aux_action != 0),
            arch: recording.features.text(feature::ARCH),
            cpuid: recording.features.text(feature::CPUID),
            snapshot,
            snapshots,
            unlisted_snapshots,
            timed,
            rings: rings.0,
            gaps: gaps.listed,
            totals: gaps.totals,
            driver: match info {
                TraceHeader::IntelPt(_) => Some(Driver::IntelPt),
                TraceHeader::CoreSight(_) if seen_flags.contains(AuxFlags::CORESIGHT_RAW) => {
                    Some(Driver::Trbe)
                }
                TraceHeader::CoreSight(_) => Some(Driver::Etr),
                TraceHeader::Spe(_) => Some(Driver::Spe),
                TraceHeader::Other(_) => None,
            },
            flaws: recording.flaws.0,
        })
    }

    /// The sum of `field` over the rings.
    pub fn total(&self, field: impl Fn(&Ring) -> u64) -> u64 {
        self.rings.values().map(field).fold(0, u64::saturating_add)
    }

    /// Whether nothing says that trace was lost.
    pub fn is_whole(&self) -> bool {
        self.totals.losses() == 0
            && self.flaws.is_empty()
            && self.total(|ring| ring.missing_bytes) == 0
    }

    /// A ring that would have avoided the truncations, going by the rings that had some.
    pub fn advice(&self) -> Option<Advice> {
        let overrun = || {
            let rings = self.rings.values();
            let full = [GapKind::Truncated, GapKind::RingFull];
            rings.filter(move |ring| full.iter().any(|&kind| ring.totals.count(kind) > 0))
        };
        // The file does not give the ring's size, but it held the largest segment.
        let held = overrun().map(|ring| ring.largest_segment).max()?;
        let doubled = NonZeroU64::new(held)?
            .checked_next_power_of_two()?
            .get()
            .checked_mul(2)?;
        let rate = overrun().filter_map(Ring::rate).max();
        let for_rate = (self.driver.zip(rate))
            .and_then(|(driver, rate)| Slack::ring_for(driver, PageSize::Kib4, rate, READER_DELAY));
        let aux_bytes = for_rate.map_or(doubled, |ring| ring.bytes().max(doubled));
        (!self.snapshot).then_some(Advice { rate, aux_bytes })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Advice {
    /// Bytes a second, if the records carry the time.
    pub rate: Option<NonZeroU64>,
    pub aux_bytes: u64,
}

fn event_text(info: &TraceHeader, attr: &Attr) -> String {
    let modifier = match (
        attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL),
        attr.flags.intersects(AttrFlags::EXCLUDE_USER),
    ) {
        (true, false) => "u",
        (false, true) => "k",
        _ => "",
    };
    let terms = info.terms(attr.config).join(",");
    format!("{}/{terms}/{modifier}", info.pmu_name())
}
