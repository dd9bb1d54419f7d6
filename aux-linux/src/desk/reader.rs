//! One pass over a recording's records and chunks.
//!
//! A file that is unfinished, cut or damaged is read as far as it can be. What
//! was wrong with it ends up among the [`Recording`]'s flaws.

use std::fmt;

use aux_core::GapKind;
use aux_core::monitor::Finding;
use aux_core::record::{Aux, AuxFlags, AuxOutputHwId, Body, Header, ItraceStart, Lost, Records};
use zerocopy::{FromBytes, IntoBytes};

use super::container::{self, Container};
use super::events::{Events, Origin};
use super::features::{self, Features};
use super::flaw::{FlawKind, Flaws};
use super::info::Info;
use super::{Input, damaged, unsupported, words};
use crate::Result;
use crate::attr::Attr;
use crate::perfdata::layout::{Auxtrace, kind};
use crate::perfdata::mark::Mark;

const HEADER: usize = size_of::<Header>();
const HEADER_TRACING_DATA: u32 = 66;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

/// The most CPUs or threads with trace that a file may have.
const MAX_RINGS: usize = 4096;

/// Whose trace a ring holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RingId {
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
    /// An AUX record.
    Segment(RingId, Aux, Origin),
    /// Tracing began.
    Start(RingId, Origin),
    /// This many records were lost.
    Lost(RingId, u64, Origin),
    /// One of our marks tells of a gap.
    Found(RingId, Finding, Origin),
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
    pub info: Info,
    pub features: Features,
    pub flaws: Flaws,
    /// Whether the flaws may have cost it records or trace.
    pub lacks_data: bool,
    pub awaits_end_mark: bool,
}

impl Recording {
    /// The attr of the event that made the trace.
    pub fn aux_attr(&self) -> Option<&Attr> {
        self.events.of_pmu(self.info.pmu_type()?)
    }
}

pub(crate) struct Reader<'a> {
    input: Input<'a>,
    container: Container,
    events: Events,
    info: Option<Info>,
    features: Features,
    flaws: Flaws,
    /// The length of the last item's record, which is still in the input's buffer.
    record_len: usize,
    /// The bytes of trace that follow it.
    payload_len: u64,
    ended: bool,
    /// The last of our begin and end marks.
    bracket: Option<Mark>,
}

impl<'a> Reader<'a> {
    pub fn open(mut input: Input<'a>) -> Result<Self> {
        let (container, events) = container::open(&mut input)?;
        Ok(Self {
            input,
            container,
            events,
            info: None,
            features: Features::default(),
            flaws: Flaws::default(),
            record_len: 0,
            payload_len: 0,
            ended: false,
            bracket: None,
        })
    }

    pub(super) fn events(&self) -> &Events {
        &self.events
    }

    /// Known from [`Item::Info`] on, and so at every chunk.
    pub(super) fn info(&self) -> Option<&Info> {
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
        &self.input.buffered()[..self.record_len]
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
        while let Some(header) = self.next_header()? {
            if let Some(item) = self.interpret(header)? {
                return Ok(Some(item));
            }
            self.skip_payload()?;
        }
        Ok(None)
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
                    if total <= self.room() {
                        (self.record_len, self.payload_len) = (size, payload);
                        return Ok(Some(header));
                    }
                    format!("a record of {total} bytes runs past the end of the data")
                }
            };
            self.skip_damage(fault)?;
        }
        Ok(None)
    }

    fn cut(&mut self, offset: u64, detail: impl Into<String>) {
        self.input.consume(self.input.buffered().len());
        let dropped = self.input.position().saturating_sub(offset);
        self.flaws.add(FlawKind::Cut, offset, dropped, detail);
        self.ended = true;
    }

    /// Moves on to the next chunk: its fixed header is the one landmark among the records.
    fn skip_damage(&mut self, fault: String) -> Result<()> {
        let offset = self.input.position();
        let mut only_zeros = self.input.buffered()[0] == 0;
        self.input.consume(1);
        loop {
            let room = usize::try_from(self.room()).unwrap_or(usize::MAX);
            let bytes = self.input.peek(HEADER)?;
            let bytes = &bytes[..room.min(bytes.len())];
            let landmark = (bytes.windows(HEADER)).position(|at| at == Auxtrace::HEADER.as_bytes());
            let last = bytes.len() < HEADER;
            let skipped = landmark.unwrap_or(bytes.len() - if last { 0 } else { HEADER - 1 });
            only_zeros &= landmark.is_none() && bytes[..skipped].iter().all(|&byte| byte == 0);
            self.input.consume(skipped);
            if landmark.is_some() || last {
                break;
            }
        }
        // A recorder that writes whole blocks leaves zeros after its last record.
        if !(only_zeros && matches!(self.container, Container::Unfinished)) {
            let dropped = self.input.position() - offset;
            self.flaws.add(FlawKind::Damaged, offset, dropped, fault);
        }
        Ok(())
    }

    /// Returns nothing for a record that only describes the file.
    fn interpret(&mut self, header: Header) -> Result<Option<Item>> {
        let offset = self.input.position();
        let bytes = &self.input.buffered()[..self.record_len];
        match header.kind {
            COMPRESSED | COMPRESSED2 => return Err(container::compressed()),
            kind::HEADER_FEATURE => {
                if self.features.add_record(bytes) == Some(features::COMPRESSED) {
                    return Err(container::compressed());
                }
            }
            kind::HEADER_BUILD_ID => self.features.add_build_id(bytes),
            HEADER_TRACING_DATA => self.read_tracing_data()?,
            kind::AUXTRACE_INFO if self.info.is_none() => {
                self.info = Some(Info::parse(bytes).map_err(|what| damaged(offset, what))?);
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
            .make_room(features::TRACING_DATA, self.payload_len)
            && self.payload(|piece| {
                body.extend(piece);
                Ok(())
            })?
        {
            self.features.bodies.insert(features::TRACING_DATA, body);
        }
        Ok(())
    }

    fn kernel_item(&mut self) -> Option<Item> {
        let bytes = &self.input.buffered()[..self.record_len];
        let record = Records::new([bytes, &[]]).next()?.ok()?;
        let source = |body: usize| {
            let origin = self.events.origin(&record, HEADER + body);
            match origin.cpu {
                Some(cpu) if !self.events.per_thread => (RingId::Cpu(cpu), origin),
                _ => (RingId::Tid(origin.tid.unwrap_or(-1)), origin),
            }
        };
        match record.body() {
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
                if let Some(Info::CoreSight(etm)) = &mut self.info {
                    etm.report_id(origin.cpu?, hw_id);
                }
                None
            }
            _ => None,
        }
    }

    /// A flaw that came before the AUXTRACE_INFO record explains its absence better than `error`.
    fn first_flaw_or(&self, error: crate::Error) -> crate::Error {
        self.flaws.0.first().map_or(error, |flaw| {
            let message = format!("no description of AUX trace is left: the file is {flaw}");
            crate::Error::new(crate::ErrorKind::InvalidData, message)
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
        let awaits_end_mark = self.bracket == Some(Mark::Begin);
        let unfinished = matches!(self.container, Container::Unfinished);
        if awaits_end_mark && !unfinished && flaws.0.is_empty() {
            let detail = "the recorder was killed, or could write no more, before its end mark";
            flaws.add(FlawKind::Cut, input.position(), 0, detail);
        }
        let lacks_data = !flaws.0.is_empty() || unfinished && self.bracket != Some(Mark::End);
        match &self.container {
            Container::Finished { features, .. } if !self.ended => {
                self.features.read_table(input, features, flaws)?;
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
        })
    }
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
        HEADER_TRACING_DATA => u32::read_from_prefix(body).map_or(0, |(size, _)| size.into()),
        _ => 0,
    }
}
