//! Writes each ring's trace as a plain file, with what its decoder needs.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use aux_core::monitor::Finding;
use aux_core::{AuxFlags, GapKind};
use serde::Serialize;

use super::breaks::Breaks;
use super::reader::{Item, PerRing, Recording, segment_end};
use super::{Flaw, Reader, RingId, opencsd};
use crate::header::{IntelPt, TraceHeader};
use crate::layout::feature;
use crate::privacy::PRIVATE;
use aux_base::Context;
use aux_base::Result;

/// The most padding that a chunk can end with.
const MAX_PADDING: u64 = 7;

/// Breaks beyond these, over all rings, are counted but not listed.
const MAX_BREAKS: usize = 100_000;

/// What was written. Paths are relative to the folder.
#[derive(Debug, Serialize)]
pub struct Extracted {
    pub pmu: &'static str,
    pub cpuid: Option<String>,
    pub streams: Vec<Stream>,
    /// The gaps that the records report.
    pub losses: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub libipt: Option<Libipt>,
    pub flaws: Vec<Flaw>,
}

#[derive(Debug, Serialize)]
pub struct Stream {
    #[serde(flatten)]
    pub ring: RingId,
    pub file: String,
    pub bytes: u64,
    /// Offsets in the file at which the trace does not continue what came before.
    pub breaks: Vec<u64>,
    pub unlisted_breaks: u64,
    /// The OpenCSD snapshot folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_dir: Option<String>,
}

/// The fields of libipt's `pt_config` and of its perf sideband, under libipt's names.
#[derive(Debug, Serialize)]
pub struct Libipt {
    /// Family, model and stepping.
    cpu: Option<[u32; 3]>,
    mtc_freq: u64,
    nom_freq: u64,
    cpuid_0x15_eax: u64,
    cpuid_0x15_ebx: u64,
    time_shift: u64,
    time_mult: u64,
    time_zero: u64,
}

/// The file that holds [`Libipt`] as options of `ptdump` and `ptxed`.
pub const LIBIPT_ARGS: &str = "libipt.args";

#[derive(Default)]
struct Output {
    created: bool,
    /// The bytes of whole chunks in the file, with the last one's padding.
    len: u64,
    /// The last chunk's size, and the ring position of its padded end.
    last_chunk: Option<(u64, u64)>,
    /// The position at which the last AUX record ended.
    announced_end: Option<u64>,
    raw: bool,
    breaks: Breaks,
}

impl Output {
    /// Takes in one of the ring's records, and says how many losses it reports.
    fn note(&mut self, item: &Item, reader: &Reader, room: &mut usize) -> u64 {
        let findings = reader.findings(item, self.announced_end.unwrap_or(0));
        if let Item::Segment(_, aux, _) = item {
            let (end, raw) = (
                segment_end(aux),
                aux.flags.contains(AuxFlags::CORESIGHT_RAW),
            );
            if aux.size > 0 {
                self.announced_end = Some(end);
                self.raw |= raw;
            }
            // A full TRBE stops in mid-packet, and a full ETR loses the start of its segment.
            let truncated = aux.flags.contains(AuxFlags::TRUNCATED);
            if truncated || raw && aux.flags.contains(AuxFlags::COLLISION) {
                self.breaks.add(end, room);
            }
            if truncated && !raw && matches!(reader.info(), Some(TraceHeader::CoreSight(_))) {
                self.breaks.add(end.wrapping_sub(aux.size), room);
            }
        }
        let mut losses = 0;
        for finding in findings {
            match finding {
                Finding::Gap(GapKind::Collision, ..) | Finding::Reaches(_) => {}
                Finding::Gap(GapKind::LostSamples, ..) => losses += 1,
                Finding::Gap(kind, at, _) => {
                    self.breaks.add(at.0, room);
                    losses += u64::from(kind.is_loss());
                }
            }
        }
        losses
    }

    /// How much of the stream's end a chunk at `position` holds again, padding included.
    fn overlap(&self, position: u64) -> Option<u64> {
        let (_, end) = self.last_chunk?;
        Some(end.wrapping_sub(position)).filter(|&len| len <= self.len - self.breaks.run_start())
    }

    /// The padding of the last chunk, if its trace ends at `position`.
    fn padding_before(&self, position: u64) -> Option<u64> {
        let (size, end) = self.last_chunk?;
        Some(end.wrapping_sub(position)).filter(|&padding| padding <= MAX_PADDING.min(size))
    }

    /// The file's length without the last chunk's padding. A chunk's size includes
    /// that, so only the `next` chunk's position or an AUX record can reveal it.
    fn unpadded_len(&self, next: Option<u64>) -> u64 {
        let mut ends = [next, self.announced_end].into_iter().flatten();
        self.len - ends.find_map(|end| self.padding_before(end)).unwrap_or(0)
    }
}

fn file_name(ring: RingId) -> String {
    format!("{ring}.bin")
}

/// Creates a file that must not exist, so that no earlier result or input is overwritten.
pub fn create_new(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .mode(PRIVATE)
        .create_new(true)
        .open(path)
}

pub(super) fn write_new(path: &Path, text: &str) -> Result<()> {
    let written = create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.context(format_args!("write {path:?}"))
}

/// Fills `folder`, which exists.
pub fn extract(mut reader: Reader, folder: &Path) -> Result<Extracted> {
    let (outputs, losses) = copy_chunks(&mut reader, folder)?;
    let recording = reader.finish()?;
    let mut streams = Vec::new();
    for (ring, output) in outputs.0.into_iter().filter(|(_, output)| output.created) {
        let (file, bytes) = (file_name(ring), output.unpadded_len(None));
        let path = folder.join(&file);
        let trimmed = match bytes {
            0 => std::fs::remove_file(&path),
            _ => (File::options().write(true).open(&path)).and_then(|file| file.set_len(bytes)),
        };
        trimmed.context(format_args!("finish {path:?}"))?;
        if bytes == 0 {
            continue;
        }
        let snapshot_dir = match &recording.info {
            TraceHeader::CoreSight(etm) => {
                Some(opencsd::snapshot(folder, etm, ring, &file, output.raw)?)
            }
            _ => None,
        };
        streams.push(Stream {
            ring,
            file,
            bytes,
            breaks: output.breaks.offsets(bytes),
            unlisted_breaks: output.breaks.unlisted,
            snapshot_dir,
        });
    }

    let mut libipt = None;
    match &recording.info {
        TraceHeader::IntelPt(pt) => {
            let parameters = libipt.insert(Libipt::new(pt, &recording));
            write_new(&folder.join(LIBIPT_ARGS), &parameters.args())?;
        }
        TraceHeader::CoreSight(etm) => opencsd::devices(folder, etm)?,
        TraceHeader::Spe(_) | TraceHeader::Other(_) => {}
    }
    Ok(Extracted {
        pmu: recording.info.pmu_name(),
        cpuid: recording.features.text(feature::CPUID),
        streams,
        losses,
        libipt,
        flaws: recording.flaws.0,
    })
}

/// Also counts the losses.
fn copy_chunks(reader: &mut Reader, folder: &Path) -> Result<(PerRing<Output>, u64)> {
    let mut outputs = PerRing::<Output>::default();
    let (mut room, mut losses) = (MAX_BREAKS, 0);
    // One file is open at a time, because rings can outnumber descriptors.
    let mut open = None;
    while let Some(item) = reader.next()? {
        let ring = match item {
            Item::Chunk(chunk) => RingId::of(&chunk),
            Item::Sample(ring, ..) => ring,
            Item::Segment(ring, ..) | Item::Lost(ring, ..) | Item::Found(ring, ..) => {
                losses += outputs.entry(ring)?.note(&item, reader, &mut room);
                continue;
            }
            _ => continue,
        };
        let output = outputs.entry(ring)?;
        open.take_if(|(open_ring, _, _)| *open_ring != ring);
        let (_, file, path) = match &mut open {
            Some(open) => open,
            None => {
                let path = folder.join(file_name(ring));
                let file = match output.created {
                    true => File::options().write(true).open(&path),
                    false => create_new(&path),
                };
                output.created = true;
                open.insert((ring, file.context(format_args!("create {path:?}"))?, path))
            }
        };

        let chunk = match item {
            Item::Chunk(chunk) => chunk,
            Item::Sample(_, trace, _) => {
                let (start, trace) = (output.unpadded_len(None), &reader.record()[trace]);
                (file.write_all_at(trace, start)).context(format_args!("write {path:?}"))?;
                output.breaks.begin_run(start, start, &mut room);
                (output.len, output.last_chunk) = (start + trace.len() as u64, None);
                continue;
            }
            _ => continue,
        };
        // Our snapshots may begin inside the last, and those bytes are written over.
        let overlap = output.overlap(chunk.offset).filter(|_| reader.is_marked());
        let start = overlap.map_or(output.unpadded_len(Some(chunk.offset)), |len| {
            output.len - len
        });
        let mut end = start;
        let whole = reader.payload(|piece| {
            let written = file.write_all_at(piece, end);
            end += piece.len() as u64;
            written.context(format_args!("write {path:?}"))
        })?;
        if !whole {
            (output.len, output.last_chunk) = (start, None);
            continue;
        }
        if overlap.is_none() && output.padding_before(chunk.offset).is_none() {
            output.breaks.begin_run(chunk.offset, start, &mut room);
        }
        output.len = end;
        output.last_chunk = Some((chunk.size, chunk.offset.wrapping_add(chunk.size)));
    }
    Ok((outputs, losses))
}

impl Libipt {
    fn new(pt: &IntelPt, recording: &Recording) -> Self {
        let cpuid = recording.features.text(feature::CPUID);
        let config = recording.aux_attr().map_or(0, |attr| attr.config);
        Self {
            cpu: cpuid.and_then(|cpuid| crate::header::intel_model(&cpuid)),
            mtc_freq: pt.mtc_period(config),
            nom_freq: pt.max_non_turbo_ratio,
            cpuid_0x15_eax: pt.tsc_ctc_denominator,
            cpuid_0x15_ebx: pt.tsc_ctc_numerator,
            time_shift: pt.time_shift,
            time_mult: pt.time_mult,
            time_zero: pt.time_zero,
        }
    }

    fn args(&self) -> String {
        let cpu = (self.cpu).map_or("none".into(), |[family, model, stepping]| {
            format!("{family}/{model}/{stepping}")
        });
        format!(
            "--cpu {cpu} --mtc-freq {} --nom-freq {} --cpuid-0x15.eax {} --cpuid-0x15.ebx {}\n",
            self.mtc_freq, self.nom_freq, self.cpuid_0x15_eax, self.cpuid_0x15_ebx
        )
    }
}
