//! What the writer learns from the bytes that pass through it: where records end, where
//! chunks are, which files were mapped, and the hardware's trace ids.

use std::sync::Arc;

use aux_core::record::{Header, Records, kind as kernel};
use zerocopy::FromBytes;

use super::binaries::Binaries;
use super::flow::FlowSearch;
use aux_core::{Attr, SampleType};
use aux_perfdata::description::Description;
use aux_perfdata::index::Index;
use aux_perfdata::layout::{Auxtrace, kind};

const HEADER: usize = size_of::<Header>();

pub(super) struct Catalog {
    attr: Attr,
    /// The offset of the next byte.
    offset: u64,
    /// The start of a record of interest, gathered across blocks.
    record: Vec<u8>,
    /// What is left of the current record or payload, unseen.
    skip: u64,
    /// The chunk whose payload is passing.
    chunk: Option<(u64, Auxtrace)>,
    /// Once set, bytes pass without reaching the output.
    discarding: bool,
    /// The end of the last whole record in the output.
    pub boundary: u64,
    pub index: Option<Index>,
    pub chunks: u64,
    pub trace_bytes: u64,
    /// The first chunk that did not reach the output, and the size of all such.
    pub discarded: Option<(Auxtrace, u64)>,
    /// `None` if build ids are not wanted.
    pub binaries: Option<Arc<Binaries>>,
    pub hardware_ids: Vec<(u32, u64)>,
    pub flow: FlowSearch,
    has_trace: bool,
}

impl Catalog {
    /// For records from `offset` on, in the recording that has `description`.
    pub fn new(
        description: &Description,
        offset: u64,
        index: Option<Index>,
        binaries: Option<Arc<Binaries>>,
    ) -> Self {
        Self {
            attr: description.events[0].attr,
            offset,
            record: Vec::with_capacity(u16::MAX.into()),
            skip: 0,
            chunk: None,
            discarding: false,
            boundary: offset,
            index,
            chunks: 0,
            trace_bytes: 0,
            discarded: None,
            binaries,
            hardware_ids: Vec::new(),
            has_trace: description.extras.is_traceless,
            flow: match description.promises_flow {
                true => FlowSearch::START,
                false => FlowSearch::Ended,
            },
        }
    }

    /// Whether the output has samples, or more trace than PT's packets for each start.
    pub fn has_trace(&self) -> bool {
        self.has_trace
    }

    /// The bytes from here on do not reach the output.
    pub fn start_discarding(&mut self) {
        self.discarding = true;
    }

    /// Reads the next bytes of the output.
    pub fn scan(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let taken = if self.skip > 0 {
                let taken = self.skip.min(bytes.len() as u64);
                self.skip -= taken;
                if self.chunk.is_some() {
                    self.flow.scan(&bytes[..taken as usize]);
                }
                taken as usize
            } else {
                let taken = (self.wanted() - self.record.len()).min(bytes.len());
                self.record.extend_from_slice(&bytes[..taken]);
                taken
            };
            bytes = &bytes[taken..];
            self.offset += taken as u64;
            if self.record.len() == self.wanted() {
                self.read_record();
                self.record.clear();
            }
            if self.skip == 0 && self.record.is_empty() {
                self.end_record();
            }
        }
    }

    fn header(&self) -> Option<Header> {
        Header::read_from_prefix(&self.record)
            .ok()
            .map(|(header, _)| header)
    }

    /// How much of the current record we need to see.
    fn wanted(&self) -> usize {
        match self.header() {
            Some(Header {
                kind: kind::AUXTRACE | kernel::MMAP2 | kernel::AUX_OUTPUT_HW_ID,
                size,
                ..
            }) => HEADER.max(size.into()),
            _ => HEADER,
        }
    }

    fn read_record(&mut self) -> Option<()> {
        let header = self.header()?;
        self.skip = usize::from(header.size).saturating_sub(self.record.len()) as u64;
        match header.kind {
            kind::AUXTRACE => {
                let chunk = Auxtrace::read_from_bytes(&self.record).ok()?;
                self.skip = chunk.size;
                self.flow.start_chunk();
                self.chunk = Some((self.offset - self.record.len() as u64, chunk));
            }
            kernel::SAMPLE => self.has_trace |= !self.discarding,
            kernel::MMAP2 => self.binaries.as_ref()?.notice(&self.record),
            kernel::AUX_OUTPUT_HW_ID => {
                let record = Records::new([&self.record, &[]]).next()?.ok()?;
                let (cpu, id) = (
                    record.trailer(&self.attr, SampleType::CPU)?,
                    record.read(HEADER)?,
                );
                self.hardware_ids.retain(|(known, _)| *known != cpu);
                self.hardware_ids.push((cpu, id));
            }
            _ => {}
        }
        Some(())
    }

    fn end_record(&mut self) {
        let chunk = self.chunk.take();
        if self.discarding {
            if let Some((_, chunk)) = chunk {
                self.discarded.get_or_insert((chunk, 0)).1 += chunk.size;
            }
            return;
        }
        self.boundary = self.offset;
        if let Some((offset, chunk)) = chunk {
            self.index.iter_mut().for_each(|index| index.push(offset));
            self.chunks += 1;
            self.trace_bytes += chunk.size;
            self.has_trace |= self.flow == FlowSearch::Ended;
        }
    }
}
