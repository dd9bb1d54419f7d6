//! What a decoder's output leaves out: the tasks, why the recording ended, and when trace is missing.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use aux_base::{Result, Snapshot};
use aux_core::record::{Records, kind};
use aux_core::{Gap, GapKind, SampleType};

use super::reader::{Item, segment_end};
use super::survey::Survey;
use super::tasks::Tasks;
use super::{Reader, RingId, c_text};
use crate::header::TraceHeader;
use crate::layout::feature;

/// The bit of CoreSight's `config`.
const TIMESTAMP: u64 = 1 << 28;

pub struct Story {
    pub tasks: Tasks,
    pub ending: Option<Snapshot>,
    /// In order of their starts.
    pub breaks: Vec<Break>,
    pub clock: Clock,
    pub names_cpus: bool,
    /// The times of the first record and the last.
    pub times: Option<RangeInclusive<u64>>,
    /// The words of the command line that made it.
    pub command_line: Vec<String>,
}

/// What the trace knows of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    /// Nothing, so the trace of two CPUs has no order.
    None,
    /// Enough to put it in order, but perf gives no time.
    Order,
    /// Times like those of the records, which perf gives from this version on.
    Time([u32; 2]),
}

/// Trace is missing from some moment among these times. They are all times if we cannot tell.
#[derive(Clone, Debug, PartialEq)]
pub struct Break {
    pub kind: GapKind,
    pub ring: RingId,
    pub times: RangeInclusive<u64>,
}

/// One end of a gap, as it waits for the segment that reaches it.
struct Edge {
    position: u64,
    gap: usize,
    is_start: bool,
}

#[derive(Default)]
struct Progress {
    /// The furthest first.
    edges: Vec<Edge>,
    last_time: u64,
    first_time: Option<u64>,
}

/// Whether the trace that there is has a hole for it.
fn breaks_trace(kind: GapKind) -> bool {
    use GapKind::*;
    !matches!(
        kind,
        Collision | Detached | Unattached | Forgotten | LostSamples
    )
}

impl Story {
    /// `survey` is of the same records.
    pub fn read(mut reader: Reader, survey: &Survey) -> Result<Self> {
        let gaps = Vec::from_iter(
            survey
                .gaps
                .iter()
                .filter(|(ring, gap)| survey.is_broken_by(*ring, gap)),
        );
        let mut breaks = Vec::from_iter(gaps.iter().map(|(ring, gap)| Break {
            kind: gap.kind,
            ring: *ring,
            times: 0..=u64::MAX,
        }));
        let mut rings = BTreeMap::<RingId, Progress>::new();
        for (
            gap,
            (
                ring,
                Gap {
                    earliest, latest, ..
                },
            ),
        ) in gaps.iter().enumerate()
        {
            let edge = |(position, is_start)| Edge {
                position,
                gap,
                is_start,
            };
            let edges = [(earliest.0, true), (latest.0, false)].map(edge);
            rings.entry(*ring).or_default().edges.extend(edges);
        }
        for ring in rings.values_mut() {
            ring.edges
                .sort_by_key(|edge| std::cmp::Reverse(edge.position));
        }

        let (mut tasks, mut ending, mut times) = (Tasks::default(), None, None);
        while let Some(item) = reader.next()? {
            let time = match item {
                Item::Segment(ring, aux, origin) => {
                    if let (Some(ring), Some(time)) = (rings.get_mut(&ring), origin.time) {
                        ring.first_time.get_or_insert(time);
                        // In a ring that circles, the kernel's positions are not the file's.
                        if !survey.snapshot {
                            ring.pass(segment_end(&aux), time, &mut breaks);
                        }
                    }
                    origin.time
                }
                Item::Other(kind::COMM | kind::FORK | kind::EXIT | kind::MMAP2 | kind::SWITCH) => {
                    let Some(Ok(record)) = Records::new([reader.record(), &[]]).next() else {
                        continue;
                    };
                    let time = reader.events().origin(&record, 0).time;
                    tasks.add(&record, time.unwrap_or(0));
                    time
                }
                Item::Ending(cause) => {
                    ending = Some(cause);
                    None
                }
                _ => None,
            };
            if let Some(time) = time {
                let (first, last) = times.unwrap_or((time, time));
                times = Some((time.min(first), time.max(last)));
            }
        }
        for (index, (ring, gap)) in gaps.iter().enumerate() {
            let (times, ring) = (&mut breaks[index].times, &rings[ring]);
            if survey.software {
                *times = gap.time..=gap.time;
            } else if survey.snapshot
                && gap.kind == GapKind::Pause
                && gap.latest.0 < survey.stored(gaps[index].0).1
            {
                // It began as the snapshot before was taken.
                let began = reader.last_snapshot_time();
                *times = began.unwrap_or(0)..=began.or(ring.first_time).unwrap_or(u64::MAX);
            } else if !survey.snapshot && *times.start() == 0 && *times.end() == u64::MAX {
                *times = ring.last_time..=u64::MAX;
            }
        }
        breaks.extend(survey.unlisted_breaks());
        breaks.extend(
            survey
                .rings
                .keys()
                .filter(|_| survey.is_steered)
                .map(|&ring| Break {
                    kind: GapKind::Pause,
                    ring,
                    times: 0..=u64::MAX,
                }),
        );
        breaks.sort_by_key(|it| *it.times.start());

        let recording = reader.finish()?;
        let body = |bit| {
            recording
                .features
                .bodies
                .get(&bit)
                .map_or(&[][..], Vec::as_slice)
        };
        tasks.finish(body(feature::BUILD_ID));
        let attr = recording.aux_attr().copied().unwrap_or_default();
        let is_dated = attr.sample_type.contains(SampleType::TIME);
        Ok(Self {
            tasks,
            ending,
            breaks,
            clock: match &recording.info {
                TraceHeader::IntelPt(pt)
                    if attr.config & pt.tsc_mask != 0 && pt.has_time_zero && is_dated =>
                {
                    Clock::Time([0, 0])
                }
                TraceHeader::CoreSight(etm) if attr.config & TIMESTAMP != 0 && is_dated => {
                    match etm.tracers.values().all(|tracer| tracer.has_kernel_time) {
                        true => Clock::Time([6, 3]),
                        false => Clock::Order,
                    }
                }
                _ => Clock::None,
            },
            names_cpus: attr.sample_type.contains(SampleType::CPU)
                && survey.rings.keys().all(|ring| ring.cpu().is_some()),
            times: times.map(|(first, last)| first..=last),
            command_line: words_of(body(feature::CMDLINE)),
        })
    }
}

impl Progress {
    /// A segment has ended at `end` and at `time`.
    fn pass(&mut self, end: u64, time: u64, breaks: &mut [Break]) {
        while let Some(edge) = self.edges.pop_if(|edge| edge.position <= end) {
            let (first, last) = breaks[edge.gap].times.clone().into_inner();
            breaks[edge.gap].times = match edge.is_start {
                true if edge.position == end => time..=last,
                true => self.last_time..=last,
                false => first..=time,
            };
        }
        self.last_time = time;
    }
}

impl Survey {
    fn stored(&self, ring: RingId) -> (u64, u64) {
        (self.rings.get(&ring).and_then(|ring| ring.stored)).unwrap_or_default()
    }

    /// A snapshot's trace is not broken by what came before it.
    fn is_broken_by(&self, ring: RingId, gap: &Gap) -> bool {
        let is_earlier = self.snapshot
            && gap.position.0 <= self.stored(ring).0
            && gap.latest.0 < self.stored(ring).1;
        breaks_trace(gap.kind) && !is_earlier
    }

    /// For the gaps past the end of the list, and between the snapshots of another recorder.
    fn unlisted_breaks(&self) -> impl Iterator<Item = Break> {
        let listed = |kind| self.gaps.iter().filter(|(_, gap)| gap.kind == kind).count() as u64;
        let is_short =
            |kind: &GapKind| breaks_trace(*kind) && self.totals.count(*kind) > listed(*kind);
        let kind = GapKind::ALL.iter().copied().find(is_short);
        self.rings.iter().filter_map(move |(&id, ring)| {
            let is_spliced =
                self.snapshot && self.snapshots.is_empty() && ring.chunks > 1 || ring.samples > 1;
            kind.or(is_spliced.then_some(GapKind::Pause))
                .map(|kind| Break {
                    kind,
                    ring: id,
                    times: 0..=u64::MAX,
                })
        })
    }
}

/// The strings of a feature that is a count, and then each with its length.
fn words_of(body: &[u8]) -> Vec<String> {
    let mut rest = body.get(size_of::<u32>()..).unwrap_or_default();
    let next = || {
        let (len, after) = rest.split_first_chunk()?;
        let word;
        (word, rest) = after.split_at_checked(u32::from_ne_bytes(*len) as usize)?;
        Some(c_text(word))
    };
    std::iter::from_fn(next).collect()
}
