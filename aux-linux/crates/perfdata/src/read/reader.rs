//! One pass over a recording's records and chunks.
//!
//! A file that is unfinished, cut or damaged is read as far as it can be. What
//! was wrong with it ends up among the [`Recording`]'s flaws.

use std::fmt;
use std::ops::Range;

use aux_core::GapKind;
use aux_core::monitor::Finding;
use aux_core::record::kind::SAMPLE;
use aux_core::record::{Aux, AuxFlags, AuxOutputHwId, Body, Header, ItraceStart, Lost, Records};
use zerocopy::{FromBytes, IntoBytes};

use super::compressed::Unpacker;
use super::container::{self, Container};
use super::events::{Events, Origin};
use super::features::Features;
use super::flaw::{FlawKind, Flaws};
use super::window::Window;
use super::{Input, damaged, sample, unsupported, words};
use crate::header::TraceHeader;
use crate::label;
use crate::layout::{Auxtrace, feature, kind};
use crate::mark::Mark;
use aux_base::Result;
use aux_core::Attr;

const HEADER: usize = size_of::<Header>();
/// No ring is this large.
const IMPOSSIBLE_CHUNK: u64 = 1 << 43;
/// A pipe stream's events are described within this many bytes.
const LONGEST_OPENING: u64 = 64 << 20;

/// The most CPUs or threads with trace that a file may have.
const MAX_RINGS: usize = 4096;

/// Whose trace a ring holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RingId {
    Cpu(u32),
    Tid(i32),
}

impl RingId {
    pub(super) fn of(chunk: &Auxtrace) -> Self {
        u32::try_from(chunk.cpu).map_or(Self::Tid(chunk.tid), Self::Cpu)
    }

    pub(super) fn cpu(self) -> Option<u32> {
        match self {
            Self::Cpu(cpu) => Some(cpu),
            Self::Tid(_) => None,
        }
    }
}

impl fmt::Display for RingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Cpu(cpu) => format!("cpu{cpu}"),
            Self::Tid(tid) => format!("tid{tid}"),
        })
    }
}

/// State for each ring, bounded by [`MAX_RINGS`].
#[derive(Debug, Default)]
pub(super) struct PerRing<T>(pub std::collections::BTreeMap<RingId, T>);

impl<T: Default> PerRing<T> {
    pub fn entry(&mut self, ring: RingId) -> Result<&mut T> {
        if self.0.len() == MAX_RINGS && !self.0.contains_key(&ring) {
            return Err(unsupported(format!(
                "the file has trace of more than {MAX_RINGS} CPUs or threads, \
                 which is the most that can be read"
            )));
        }
        Ok(self.0.entry(ring).or_default())
    }
}

/// What the reader has come to.
#[derive(Debug)]
pub(super) enum Item {
    /// Trace, which [`Reader::payload`] delivers.
    Chunk(Auxtrace),
    /// A sample, with trace in this part of its record.
    Sample(RingId, Range<usize>, Origin),
    /// An AUX record.
    Segment(RingId, Aux, Origin),
    /// Tracing began.
    Start(RingId, Origin),
    /// This many records were lost.
    Lost(RingId, u64, Origin),
    /// One of our marks tells of a gap.
    Found(RingId, Finding, Origin),
    /// One of our snapshots ends here.
    Label(aux_base::Snapshot, Origin),
    /// Why one of our recordings ended.
    Ending(aux_base::Snapshot),
    /// The first AUXTRACE_INFO record.
    Info,
    /// Any other record, of this kind.
    Other(u32),
}

/// The ring position at which a segment ends.
pub(super) fn segment_end(aux: &Aux) -> u64 {
    match aux.flags.contains(AuxFlags::OVERWRITE) {
        true => aux.offset,
        false => aux.offset.wrapping_add(aux.size),
    }
}

/// Everything about a recording but its records.
#[derive(Debug)]
pub(super) struct Recording {
    pub container: Container,
    pub events: Events,
    pub info: TraceHeader,
    pub features: Features,
    pub flaws: Flaws,
    /// Whether the flaws may have cost it records or trace.
    pub lacks_data: bool,
    pub awaits_end_mark: bool,
    pub was_compressed: bool,
}

impl Recording {
    /// The attr of the event that made the trace.
    pub fn aux_attr(&self) -> Option<&Attr> {
        self.events.of_pmu(self.info.pmu_type()?)
    }
}

pub struct Reader<'a> {
    input: Input<'a>,
    container: Container,
    events: Events,
    info: Option<TraceHeader>,
    features: Features,
    flaws: Flaws,
    /// The length of the last item's record, which is still in the input's buffer.
    record_len: usize,
    /// The bytes of trace that follow it.
    payload_len: u64,
    ended: bool,
    /// The last of our begin and end marks.
    bracket: Option<Mark>,
    unpacker: Unpacker,
    /// Whether the last item's record is the unpacker's.
    unpacked: bool,
    /// Whether more events may be described: in a pipe stream, until a record needs them.
    opening: bool,
    window: Option<Window>,
}

impl<'a> Reader<'a> {
    pub fn open(mut input: Input<'a>) -> Result<Self> {
        let (container, mut events) = container::open(&mut input)?;
        let (mut features, formats) = (Features::default(), std::mem::take(&mut events.formats));
        if !formats.is_empty() && features.make_room(feature::TRACING_DATA, formats.len() as u64) {
            features.bodies.insert(feature::TRACING_DATA, formats);
        }
        Ok(Self {
            opening: matches!(container, Container::Pipe),
            unpacker: Unpacker::default(),
            unpacked: false,
            input,
            container,
            events,
            info: None,
            features,
            flaws: Flaws::default(),
            record_len: 0,
            payload_len: 0,
            ended: false,
            bracket: None,
            window: None,
        })
    }

    /// Has it read as if this one of our snapshots, counted from 0, had been the only one.
    pub fn only_snapshot(mut self, index: u64) -> Self {
        self.window = Some(Window::new(index));
        self
    }

    /// When the snapshot before the only one was taken.
    pub(super) fn last_snapshot_time(&self) -> Option<u64> {
        self.window.as_ref()?.opened
    }

    pub(super) fn events(&self) -> &Events {
        &self.events
    }

    /// Whether [`Self::events`] may still grow.
    pub(super) fn is_opening(&self) -> bool {
        self.opening
    }

    /// Known from [`Item::Info`] on, and so at every chunk.
    pub(super) fn info(&self) -> Option<&TraceHeader> {
        self.info.as_ref()
    }

    /// Whether the file is ours, in a format that has a mark for every gap.
    pub(super) fn is_marked(&self) -> bool {
        self.bracket.is_some()
    }

    /// What `item` says of gaps. `announced` is where its ring's last segment ended.
    pub(super) fn findings(&self, item: &Item, announced: u64) -> Vec<Finding> {
        let gap = |kind, at, amount| Finding::Gap(kind, aux_core::Position(at), amount);
        match item {
            Item::Found(_, finding, _) => vec![*finding],
            Item::Segment(_, aux, _) => GapKind::reported_by(aux.flags)
                .filter(|&kind| kind == GapKind::Collision || !self.is_marked())
                .map(|kind| gap(kind, segment_end(aux), 0))
                .collect(),
            Item::Lost(_, records, _) if !self.is_marked() => {
                vec![gap(GapKind::LostRecords, announced, *records)]
            }
            _ => Vec::new(),
        }
    }

    /// The last item's record.
    pub(super) fn record(&self) -> &[u8] {
        match self.unpacked {
            true => self.unpacker.record(),
            false => &self.input.buffered()[..self.record_len],
        }
    }

    /// Hands the last chunk's trace to `sink`. False if the file ends inside it.
    pub(super) fn payload(&mut self, sink: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        self.leave_record(|input, len| input.pour(len, sink))
    }

    /// Moves past the last chunk's trace. False if the file ends inside it.
    pub(super) fn skip_payload(&mut self) -> Result<bool> {
        self.leave_record(|input, len| input.go_to(input.position().saturating_add(len)))
    }

    fn leave_record(&mut self, pass: impl FnOnce(&mut Input, u64) -> Result<bool>) -> Result<bool> {
        let offset = self.input.position();
        self.input.consume(std::mem::take(&mut self.record_len));
        let len = std::mem::take(&mut self.payload_len);
        let whole = len == 0 || pass(&mut self.input, len)?;
        if !whole {
            self.cut(offset, format!("a chunk of {len} bytes is incomplete"));
        }
        Ok(whole)
    }

    pub(super) fn next(&mut self) -> Result<Option<Item>> {
        self.skip_payload()?;
        while let Some(header) = self.next_record()? {
            if let Some(item) = self.interpret(header)?
                && (self.window.as_mut()).is_none_or(|window| window.shows(&item))
            {
                return Ok(Some(item));
            }
            self.skip_payload()?;
        }
        Ok(None)
    }

    fn next_record(&mut self) -> Result<Option<Header>> {
        let unpacked = self.unpacker.next().unwrap_or_else(|fault| {
            (self.flaws).add(FlawKind::Damaged, self.input.position(), 0, fault);
            None
        });
        self.unpacked = unpacked.is_some();
        let header = match unpacked {
            None => self.next_header()?,
            unpacked => unpacked,
        };
        let describes = |kind| (kind::HEADER_ATTR..128).contains(&kind) && kind != kind::AUXTRACE;
        self.opening &= header.is_some_and(|header| describes(header.kind))
            && self.input.position() < LONGEST_OPENING;
        if self.opening || !self.events.list.is_empty() {
            return Ok(header);
        }
        Err(match header {
            Some(_) => damaged(self.input.position(), "the stream names no event"),
            None => container::cut_in_header(&self.input),
        })
    }

    /// The bytes of data that the header promises from here on.
    fn room(&self) -> u64 {
        match self.container {
            Container::Finished { data_end, .. } => data_end.saturating_sub(self.input.position()),
            Container::Pipe | Container::Unfinished => u64::MAX,
        }
    }

    /// Brings the next sound record into the buffer.
    fn next_header(&mut self) -> Result<Option<Header>> {
        while !self.ended && self.room() > 0 {
            let offset = self.input.position();
            let Some(header) = self.input.peek_value::<Header>()? else {
                let open_ended = !matches!(self.container, Container::Finished { .. });
                if open_ended && self.input.buffered().is_empty() {
                    break;
                }
                self.cut(offset, "the records stop short");
                break;
            };
            let size = usize::from(header.size);
            let fault = match is_plausible(header) {
                false => format!("no record has type {} and {size} bytes", header.kind),
                true if self.input.peek(size)?.len() < size => {
                    self.cut(offset, format!("a record of {size} bytes is incomplete"));
                    break;
                }
                true => {
                    let payload = payload_len(header, self.input.buffered());
                    let total = payload.saturating_add(size as u64);
                    if total > self.room() || payload >= IMPOSSIBLE_CHUNK {
                        format!("a record of {total} bytes runs past the end of the data")
                    } else if header.kind == kind::AUXTRACE && self.swallows_a_chunk(total)? {
                        format!("a chunk of {payload} bytes runs over the next")
                    } else {
                        (self.record_len, self.payload_len) = (size, payload);
                        return Ok(Some(header));
                    }
                }
            };
            self.skip_damage(fault)?;
        }
        Ok(None)
    }

    /// Whether the chunk that is next in a file must have a wrong size: no record follows its
    /// `total` bytes, and another chunk starts among them.
    fn swallows_a_chunk(&mut self, total: u64) -> Result<bool> {
        let start = self.input.position();
        let end = start.saturating_add(total);
        if !self.input.is_seekable()
            || total == self.room()
            || self.input.ends_at(end)
            || self.input.value_ahead(total).is_some_and(is_plausible)
        {
            return Ok(false);
        }
        self.input.consume(size_of::<Auxtrace>());
        let found = self.find_chunk()?.0 && self.input.position() < end;
        self.input.go_to(start)?;
        self.input.peek(size_of::<Auxtrace>())?;
        Ok(found)
    }

    /// Moves on to the next chunk: its fixed header is the one landmark among the records.
    /// Says whether there is one, and whether it passed only zeros.
    fn find_chunk(&mut self) -> Result<(bool, bool)> {
        let mut only_zeros = true;
        loop {
            let room = usize::try_from(self.room()).unwrap_or(usize::MAX);
            let bytes = self.input.peek(HEADER)?;
            let bytes = &bytes[..room.min(bytes.len())];
            let landmark = (bytes.windows(HEADER)).position(|at| at == Auxtrace::HEADER.as_bytes());
            let last = bytes.len() < HEADER;
            let skipped = landmark.unwrap_or(bytes.len() - if last { 0 } else { HEADER - 1 });
            only_zeros &= bytes[..skipped].iter().all(|&byte| byte == 0);
            self.input.consume(skipped);
            if landmark.is_some() || last {
                return Ok((landmark.is_some(), only_zeros));
            }
        }
    }

    fn cut(&mut self, offset: u64, detail: impl Into<String>) {
        self.input.consume(self.input.buffered().len());
        let dropped = self.input.position().saturating_sub(offset);
        self.flaws.add(FlawKind::Cut, offset, dropped, detail);
        self.ended = true;
    }

    fn skip_damage(&mut self, fault: String) -> Result<()> {
        let (offset, first) = (self.input.position(), self.input.buffered()[0]);
        self.input.consume(1);
        let only_zeros = self.find_chunk()? == (false, true) && first == 0;
        // A recorder that writes whole blocks leaves zeros after its last record.
        if !(only_zeros && matches!(self.container, Container::Unfinished)) {
            let dropped = self.input.position() - offset;
            self.flaws.add(FlawKind::Damaged, offset, dropped, fault);
        }
        Ok(())
    }

    /// Returns nothing for a record that only describes the file.
    fn interpret(&mut self, header: Header) -> Result<Option<Item>> {
        if header.kind == SAMPLE {
            return Ok(self.sample());
        }
        let offset = self.input.position();
        let bytes = &self.input.buffered()[..self.record_len];
        match header.kind {
            kind::COMPRESSED | kind::COMPRESSED2 => {
                if let Err(fault) = self.unpacker.add(header.kind, bytes) {
                    (self.flaws).add(FlawKind::Damaged, offset, header.size.into(), fault);
                }
            }
            kind::HEADER_ATTR if self.opening => {
                self.events.add_record(&bytes[HEADER..], offset)?
            }
            kind::HEADER_FEATURE => _ = self.features.add_record(bytes),
            kind::HEADER_BUILD_ID => self.features.add_build_id(bytes),
            kind::HEADER_TRACING_DATA => self.read_tracing_data()?,
            kind::AUXTRACE_INFO if self.info.is_none() => {
                self.info = Some(TraceHeader::parse(bytes).map_err(|what| damaged(offset, what))?);
                return Ok(Some(Item::Info));
            }
            kind::AUXTRACE => {
                let chunk = Auxtrace::read_from_bytes(bytes).ok();
                let Some(chunk) = chunk.filter(|_| self.info.is_some()) else {
                    let what = "trace comes before the AUXTRACE_INFO record that describes it";
                    return Err(self.first_flaw_or(damaged(offset, what)));
                };
                self.events.per_thread |= chunk.cpu < 0;
                return Ok(Some(Item::Chunk(chunk)));
            }
            kind::ID_INDEX => {
                self.events.add_index(&bytes[HEADER..]);
                return Ok(Some(Item::Other(header.kind)));
            }
            _ => return Ok(Some(self.kernel_item().unwrap_or(Item::Other(header.kind)))),
        }
        Ok(None)
    }

    fn read_tracing_data(&mut self) -> Result<()> {
        let mut body = Vec::new();
        if self
            .features
            .make_room(feature::TRACING_DATA, self.payload_len)
            && self.payload(|piece| {
                body.extend(piece);
                Ok(())
            })?
        {
            self.features.bodies.insert(feature::TRACING_DATA, body);
        }
        Ok(())
    }

    fn ring_of(&self, origin: Origin) -> RingId {
        match origin.cpu {
            Some(cpu) if !self.events.per_thread => RingId::Cpu(cpu),
            _ => RingId::Tid(origin.tid.unwrap_or(-1)),
        }
    }

    fn sample(&mut self) -> Option<Item> {
        let record = self.record();
        let Some(attr) = self.events.sampling_trace(record) else {
            return Some(Item::Other(SAMPLE));
        };
        match sample::trace(attr, record) {
            Some((_, trace)) if trace.is_empty() => Some(Item::Other(SAMPLE)),
            Some((origin, trace)) => Some(Item::Sample(self.ring_of(origin), trace, origin)),
            None => {
                let (offset, len) = (self.input.position(), record.len() as u64);
                let detail = "a sample with trace is not laid out as its event says";
                self.flaws.add(FlawKind::Damaged, offset, len, detail);
                None
            }
        }
    }

    fn kernel_item(&mut self) -> Option<Item> {
        let record = Records::new([self.record(), &[]]).next()?.ok()?;
        let source = |body: usize| {
            let origin = self.events.origin(&record, HEADER + body);
            (self.ring_of(origin), origin)
        };
        match record.body() {
            Body::Aux(aux) if aux.flags == label::OF_SNAPSHOT => {
                let (_, origin) = source(size_of::<Aux>());
                label::read(self.record()).map(|snapshot| Item::Label(snapshot, origin))
            }
            Body::Aux(aux) if aux.flags == label::OF_ENDING => {
                label::read(self.record()).map(Item::Ending)
            }
            Body::Aux(aux) => {
                let (ring, origin) = source(size_of::<Aux>());
                match Mark::read(&aux) {
                    None => Some(Item::Segment(ring, aux, origin)),
                    Some(Mark::Found(finding)) => Some(Item::Found(ring, finding, origin)),
                    bracket => {
                        self.bracket = bracket;
                        None
                    }
                }
            }
            Body::ItraceStart(_) => {
                let (ring, origin) = source(size_of::<ItraceStart>());
                Some(Item::Start(ring, origin))
            }
            Body::Lost(lost) => {
                let (ring, origin) = source(size_of::<Lost>());
                Some(Item::Lost(ring, lost.lost, origin))
            }
            Body::AuxOutputHwId(AuxOutputHwId { hw_id }) => {
                let (_, origin) = source(size_of::<AuxOutputHwId>());
                if let Some(TraceHeader::CoreSight(etm)) = &mut self.info {
                    etm.report_id(origin.cpu?, hw_id);
                }
                None
            }
            _ => None,
        }
    }

    /// A flaw that came before the AUXTRACE_INFO record explains its absence better than `error`.
    fn first_flaw_or(&self, error: aux_base::Error) -> aux_base::Error {
        self.flaws.0.first().map_or(error, |flaw| {
            let message = format!("no description of AUX trace is left: the file is {flaw}");
            aux_base::Error::new(aux_base::ErrorKind::InvalidData, message)
        })
    }

    /// Reads what follows the last record.
    pub(super) fn finish(mut self) -> Result<Recording> {
        let Some(info) = self.info.take() else {
            return Err(self.first_flaw_or(unsupported(format!(
                "the file has no AUX event: its records end at byte {} with no AUXTRACE_INFO; \
                 record with an event such as intel_pt//, cs_etm// or arm_spe_0//",
                self.input.position()
            ))));
        };
        let (input, flaws) = (&mut self.input, &mut self.flaws);
        if let dropped @ 1.. = self.unpacker.left_over() {
            let detail = "the last compressed record is incomplete";
            flaws.add(FlawKind::Cut, input.position(), dropped, detail);
        }
        let awaits_end_mark = self.bracket == Some(Mark::Begin);
        let unfinished = matches!(self.container, Container::Unfinished);
        if awaits_end_mark && !unfinished && flaws.0.is_empty() {
            let detail = "the recorder was killed, or could write no more, before its end mark";
            flaws.add(FlawKind::Cut, input.position(), 0, detail);
        }
        let lacks_data = !flaws.0.is_empty() || unfinished && self.bracket != Some(Mark::End);
        match &self.container {
            Container::Finished {
                features,
                events_end,
                ..
            } if !self.ended => {
                let known = flaws.0.len();
                self.features.read_table(input, features, flaws)?;
                if flaws.0.len() == known {
                    report_surplus(input, *events_end, flaws)?;
                }
            }
            Container::Unfinished => {
                let detail = "the recorder was killed, or is still running";
                flaws.add(FlawKind::Unfinished, input.position(), 0, detail);
            }
            Container::Finished { .. } | Container::Pipe => {}
        }
        Ok(Recording {
            container: self.container,
            events: self.events,
            info,
            features: self.features,
            flaws: self.flaws,
            lacks_data,
            awaits_end_mark,
            was_compressed: self.unpacker.was_used(),
        })
    }
}

/// Reports what follows both the input's position and `end`, unless it is only zeros.
fn report_surplus(input: &mut Input, end: u64, flaws: &mut Flaws) -> Result<()> {
    input.go_to(end.max(input.position()))?;
    let (offset, mut only_zeros) = (input.position(), true);
    input.pour(u64::MAX, |piece| {
        only_zeros &= piece.iter().all(|&byte| byte == 0);
        Ok(())
    })?;
    if !only_zeros {
        let detail = "more follows the end of the recording";
        flaws.add(FlawKind::Damaged, offset, input.position() - offset, detail);
    }
    Ok(())
}

/// Whether a kernel or a recorder, even a future one, could have written `header`.
fn is_plausible(header: Header) -> bool {
    /// simpleperf numbers its own records from here.
    const SIMPLEPERF: u32 = 0x8000;
    let size = usize::from(header.size);
    match header.kind {
        kind::AUXTRACE => size == size_of::<Auxtrace>(),
        1..128 | SIMPLEPERF..0x8040 => size >= HEADER,
        _ => false,
    }
}

/// The bytes that follow `record` outside its own size.
fn payload_len(header: Header, record: &[u8]) -> u64 {
    let body = &record[HEADER..header.size.into()];
    match header.kind {
        kind::AUXTRACE => words(body).next().unwrap_or(0),
        kind::HEADER_TRACING_DATA => u32::read_from_prefix(body).map_or(0, |(size, _)| size.into()),
        _ => 0,
    }
}
