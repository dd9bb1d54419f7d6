//! Rewrites a recording as a finished file that perf 6.1 and later read.
//!
//! Trace is copied unchanged, and repairing the result changes no byte of it.

use std::collections::BTreeMap;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use aux_core::monitor::Finding;
use aux_core::record::kind::AUX_OUTPUT_HW_ID;
use aux_core::{GapKind, Position};
use serde::Serialize;
use zerocopy::IntoBytes;

use super::container::Container;
use super::events::Origin;
use super::reader::{Item, Recording};
use super::{Flaw, Reader, RingId, features};
use crate::encode::{file_start, string, write_features};
use crate::header::STORED_VERSION;
use crate::header::{CoreSight, Model};
use crate::header::{TraceHeader, WORDS_OFFSET};
use crate::index::Index;
use crate::layout::{Auxtrace, FileHeader, STORED_ATTR_SIZE, feature, kind};
use crate::mark::Mark;
use crate::sideband::{Sideband, Trailer};
use aux_base::Bytes;
use aux_base::Context;
use aux_base::Result;

/// Gathers records, and lets larger pieces of trace go straight to the file.
const OUTPUT_BUFFER: usize = 64 << 10;

const WRITE: &str = "write the repaired file";

#[derive(Debug, Serialize)]
pub struct Repaired {
    pub pmu: &'static str,
    pub chunks: u64,
    /// In chunks and in samples.
    pub trace_bytes: u64,
    /// The result's length. The output may hold more, which the caller cuts off.
    pub file_bytes: u64,
    pub changes: Vec<Change>,
    pub flaws: Vec<Flaw>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    /// A stable name.
    pub kind: &'static str,
    pub detail: String,
}

/// Writes the repaired file to `output`, which is empty. A long index waits in `folder`.
/// `on_trace` is called once the output holds some.
pub fn repair(
    mut reader: Reader,
    output: impl Write + Seek,
    folder: &Path,
    on_trace: impl FnOnce(),
) -> Result<Repaired> {
    let mut rewrite = Rewrite {
        output: BufWriter::with_capacity(OUTPUT_BUFFER, output),
        len: 0,
        opening: Some(Vec::new()),
        header: FileHeader::default(),
        chunks: 0,
        trace_bytes: 0,
        last_chunk: None,
        info: (0, Vec::new()),
        dropped: BTreeMap::new(),
        renumbered_chunks: 0,
        cleared_cpus: 0,
        changes: Vec::new(),
    };
    let mut index = Index::new(folder);
    let mut on_trace = Some(on_trace);
    loop {
        let item = reader.next()?;
        if !reader.is_opening() {
            rewrite.begin(&reader)?;
        }
        let Some(item) = item else {
            return rewrite.finish(reader.finish()?, index);
        };
        rewrite.copy(item, &mut reader, &mut index)?;
        if let Some(call) = on_trace.take_if(|_| rewrite.trace_bytes > 0) {
            rewrite.output.flush().context(WRITE)?;
            call();
        }
    }
}

/// Repairs `bytes` in memory, read as a file or, unless `seekable`, as a stream.
pub fn repair_bytes(bytes: &[u8], seekable: bool) -> Result<(Vec<u8>, Repaired)> {
    let mut output = Vec::new();
    let reader = Reader::open(super::Input::from_bytes(bytes, seekable))?;
    let repaired = repair(
        reader,
        std::io::Cursor::new(&mut output),
        &std::env::temp_dir(),
        || {},
    )?;
    output.truncate(repaired.file_bytes as usize);
    Ok((output, repaired))
}

struct Rewrite<W: Write> {
    output: BufWriter<W>,
    len: u64,
    /// The records that come while more events may be described, which must go before them.
    opening: Option<Vec<u8>>,
    header: FileHeader,
    chunks: u64,
    trace_bytes: u64,
    last_chunk: Option<Auxtrace>,
    /// The AUXTRACE_INFO record as written, and its offset.
    info: (u64, Vec<u8>),
    /// The number of records left out, by kind.
    dropped: BTreeMap<u32, u64>,
    renumbered_chunks: u64,
    cleared_cpus: u64,
    changes: Vec<Change>,
}

/// Whether perf 6.1 accepts this kind among a file's records. It stops at one that it does not.
fn is_readable(record: u32) -> bool {
    matches!(record, 0..=AUX_OUTPUT_HW_ID | kind::FINISHED_ROUND..=kind::FINISHED_INIT)
        && record != kind::AUXTRACE_INFO
}

impl<W: Write + Seek> Rewrite<W> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        match &mut self.opening {
            Some(opening) => opening.extend(bytes),
            None => self.output.write_all(bytes).context(WRITE)?,
        }
        Ok(())
    }

    /// Writes the events and the records that waited for them, unless that is done.
    fn begin(&mut self, reader: &Reader) -> Result<()> {
        let Some(opening) = self.opening.take() else {
            return Ok(());
        };
        let start;
        (self.header, start) = file_start(&reader.events().list, &[]);
        (self.len, self.info.0) = (0, self.info.0 + start.len() as u64);
        self.append(&start)?;
        self.append(&opening)
    }

    fn seek(&mut self, offset: u64) -> Result<()> {
        self.len = self.output.seek(SeekFrom::Start(offset)).context(WRITE)?;
        Ok(())
    }

    fn changed(&mut self, kind: &'static str, detail: impl Into<String>) {
        let detail = detail.into();
        self.changes.push(Change { kind, detail });
    }

    fn copy(&mut self, item: Item, reader: &mut Reader, index: &mut Index) -> Result<()> {
        let is_coresight = matches!(reader.info(), Some(TraceHeader::CoreSight(_)));
        match item {
            Item::Chunk(mut chunk) => {
                // `perf report -D` finds a chunk's CoreSight trace by this number.
                let renumber = is_coresight && chunk.reference == 0;
                if renumber {
                    chunk.reference = self.chunks + 1;
                }
                let whole = self.copy_chunk(&chunk, reader, index)?;
                self.renumbered_chunks += u64::from(renumber && whole);
                Ok(())
            }
            // perf 6.1 pairs a record with a thread's chunk only if it names no CPU.
            Item::Segment(
                RingId::Tid(_),
                _,
                Origin {
                    cpu: Some(_),
                    cpu_at: Some(at),
                    ..
                },
            ) if is_coresight => {
                let mut record = reader.record().to_vec();
                record[at..][..size_of::<u32>()].fill(0xff);
                self.cleared_cpus += 1;
                self.append(&record)
            }
            Item::Sample(_, trace, _) => {
                self.trace_bytes += trace.len() as u64;
                self.append(reader.record())
            }
            Item::Info => self.copy_info(reader),
            Item::Other(kind) if !is_readable(kind) => {
                *self.dropped.entry(kind).or_default() += 1;
                Ok(())
            }
            _ => self.append(reader.record()),
        }
    }

    fn copy_chunk(
        &mut self,
        chunk: &Auxtrace,
        reader: &mut Reader,
        index: &mut Index,
    ) -> Result<bool> {
        let offset = self.len;
        self.append(chunk.as_bytes())?;
        if !reader.payload(|piece| self.append(piece))? {
            self.seek(offset)?;
            return Ok(false);
        }
        self.last_chunk = Some(*chunk);
        self.chunks += 1;
        self.trace_bytes += chunk.size;
        index.push(offset);
        Ok(true)
    }

    fn copy_info(&mut self, reader: &Reader) -> Result<()> {
        let mut record = reader.record().to_vec();
        let newer = match reader.info() {
            Some(TraceHeader::CoreSight(etm)) if etm.version > STORED_VERSION => {
                set_word(&mut record, 0, STORED_VERSION);
                Some(("CoreSight", etm.version))
            }
            Some(TraceHeader::Spe(spe)) => spe.newer_version.map(|version| {
                set_word(&mut record, 0, spe.pmu_type.into());
                ("SPE", version)
            }),
            _ => None,
        };
        if let Some((pmu, version)) = newer {
            let detail = format!("rewrote the {pmu} header of version {version} for perf 6.1");
            self.changed("header_version", detail);
        }
        let offset = self.len;
        self.append(&record)?;
        self.info = (offset, record);
        Ok(())
    }

    fn finish(mut self, mut recording: Recording, index: Index) -> Result<Repaired> {
        let mut header = self.header;
        let says_compressed = recording
            .features
            .bodies
            .remove(&feature::COMPRESSED)
            .is_some();
        if says_compressed || recording.was_compressed {
            self.changed("compression", "unpacked the compressed records");
        }
        self.describe_changes(&recording);
        self.remember_flaws(&recording)?;
        self.complete_features(&mut recording);
        header.data.size = self.len - header.data.offset;
        let features = Vec::from_iter(recording.features.bodies);
        let file_bytes =
            write_features(&mut self.output, &mut header, &features, index).context(WRITE)?;

        if let TraceHeader::CoreSight(etm) = &mut recording.info {
            self.store_trace_ids(etm)?;
        }
        // Until this is written the output is itself an unfinished file, which can be repaired.
        self.seek(0)?;
        self.append(header.as_bytes())?;
        self.output.flush().context(WRITE)?;
        Ok(Repaired {
            pmu: recording.info.pmu_name(),
            chunks: self.chunks,
            trace_bytes: self.trace_bytes,
            file_bytes,
            changes: self.changes,
            flaws: recording.flaws.0,
        })
    }

    /// Marks a gap after the last chunk, so that the sound file is not taken for a whole trace.
    fn remember_flaws(&mut self, recording: &Recording) -> Result<()> {
        if !recording.lacks_data {
            return Ok(());
        }
        let last = self
            .last_chunk
            .map(|chunk| (chunk.cpu, chunk.tid, chunk.offset.wrapping_add(chunk.size)));
        let (cpu, tid, end) = last.unwrap_or_default();
        let mut records = Sideband {
            out: &mut Vec::new(),
            attr: &recording.events.list[0].attr,
            trailer: Trailer {
                pid: tid.cast_unsigned(),
                tid: tid.cast_unsigned(),
                cpu: cpu.cast_unsigned(),
                ..Trailer::default()
            },
        };
        let dropped = recording.flaws.0.iter().map(|flaw| flaw.dropped_bytes);
        let dropped = dropped.fold(0, u64::saturating_add);
        Mark::Found(Finding::Gap(GapKind::Cut, Position(end), dropped)).write(&mut records);
        if recording.awaits_end_mark {
            Mark::End.write(&mut records);
        }
        self.changed("cut", "marked a gap where the input was cut or damaged");
        self.append(records.out)
    }

    fn describe_changes(&mut self, recording: &Recording) {
        match recording.container {
            Container::Pipe => self.changed("pipe", "turned the pipe stream into a file"),
            Container::Unfinished => self.changed("data_size", "set the size of the data"),
            Container::Finished { .. } => {}
        }
        let attr_size = recording.events.attr_size;
        if attr_size != STORED_ATTR_SIZE {
            let detail = format!("resized attrs from {attr_size} to {STORED_ATTR_SIZE} bytes");
            self.changed("attr_size", detail);
        }
        match recording.features.index_size {
            None => self.changed("index", "built the index of chunks"),
            Some(size) if size == Index::len_for(self.chunks) => {}
            Some(_) => self.changed("index", "replaced an index of chunks that perf rejects"),
        }
        if let count @ 1.. = self.renumbered_chunks {
            let detail = format!("numbered the chunks that had no reference: {count}");
            self.changed("references", detail);
        }
        if let count @ 1.. = self.cleared_cpus {
            let detail = format!("cleared the CPU in per-thread AUX records: {count}");
            self.changed("record_cpus", detail);
        }
        for (kind, count) in std::mem::take(&mut self.dropped) {
            let detail = format!("dropped records of type {kind}, which perf 6.1 refuses: {count}");
            self.changed("dropped_records", detail);
        }
        for bit in &recording.features.oversized {
            let limit = Bytes(features::MAX_BYTES);
            let detail = format!("dropped data of feature {bit}: features may total {limit}");
            self.changed("dropped_feature", detail);
        }
    }

    /// Supplies what perf would otherwise take from the machine that it runs on.
    fn complete_features(&mut self, recording: &mut Recording) {
        let is_etm3 = |etm: &CoreSight| etm.tracers.values().any(|t| t.model == Model::Etm3);
        let (arch, midr) = match &recording.info {
            TraceHeader::IntelPt(_) => ("x86_64", None),
            TraceHeader::CoreSight(etm) if is_etm3(etm) => ("arm", None),
            TraceHeader::CoreSight(_) => ("aarch64", None),
            TraceHeader::Spe(spe) => ("aarch64", spe.cpus.first().map(|cpu| cpu.midr)),
            TraceHeader::Other(_) => return,
        };
        let cpuid = midr.map(|midr| (feature::CPUID, "cpuid", format!("{midr:#018x}")));
        for (bit, name, text) in [(feature::ARCH, "arch", arch.into())]
            .into_iter()
            .chain(cpuid)
        {
            recording.features.bodies.entry(bit).or_insert_with(|| {
                self.changed(name, format!("set the missing {name} to {text}"));
                string(text.as_bytes())
            });
        }
    }

    /// perf 6.1 takes trace ids from the header alone, but a newer kernel reports them in records.
    fn store_trace_ids(&mut self, etm: &mut CoreSight) -> Result<()> {
        let displaced = etm.separate_ids();
        let (offset, written) = std::mem::take(&mut self.info);
        let mut record = written.clone();
        for tracer in etm.tracers.values() {
            set_word(&mut record, tracer.id_word, tracer.id().into());
        }
        if record == written {
            return Ok(());
        }
        let mut detail = String::from("put the trace ids that the kernel used in the header");
        if !displaced.is_empty() {
            detail += &format!(
                "; CPUs {displaced:?} share theirs with others, so if their trace is framed, \
                 it takes perf 6.12 or `extract` to decode it"
            );
        }
        self.changed("trace_ids", detail);
        self.seek(offset)?;
        self.append(&record)
    }
}

/// Sets one of the PMU's words in an AUXTRACE_INFO record.
fn set_word(record: &mut [u8], index: usize, value: u64) {
    record[WORDS_OFFSET + 8 * index..][..8].copy_from_slice(value.as_bytes());
}
