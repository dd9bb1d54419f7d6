//! A walk through a `perf.data` file that shares no code with the recorder.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use super::blocks::Format;

/// One AUXTRACE record.
#[derive(Debug)]
pub struct Chunk {
    /// The decoder queue, which is one per ring.
    pub queue: u32,
    /// Its CPU, or -1.
    pub cpu: i32,
    /// The ring position of its first byte.
    pub position: u64,
    /// Its trace, with the padding to 8 bytes.
    pub bytes: Vec<u8>,
}

/// One PERF_RECORD_AUX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AuxRecord {
    /// The ring position of the segment.
    pub position: u64,
    /// Its length.
    pub size: u64,
    /// The kernel's flags.
    pub flags: u64,
    /// Its CPU, or -1.
    pub cpu: i32,
    /// When it ended, or 0.
    pub time: u64,
}

impl AuxRecord {
    /// Whether the kernel said that trace was lost after this segment.
    pub fn truncated(&self) -> bool {
        self.flags & 1 != 0
    }

    /// Whether the kernel flagged a collision, as TRBE does on every interrupt.
    pub fn collided(&self) -> bool {
        self.flags & 8 != 0
    }
}

/// An event's attributes by name, leaving out those that are zero.
pub type Attr = BTreeMap<&'static str, u64>;

/// A `perf.data` file on the host.
pub struct Recording {
    pub(super) was_killed: bool,
    /// The events, in order.
    pub attrs: Vec<Attr>,
    /// The words of AUXTRACE_INFO, its type first.
    pub auxtrace_info: Vec<u64>,
    /// The AUXTRACE records, in order.
    pub chunks: Vec<Chunk>,
    /// The kernel's AUX records, in order.
    pub aux_records: Vec<AuxRecord>,
    /// The recorder's own, which have the top flag set.
    pub marks: Vec<AuxRecord>,
    /// How many records there are of each type.
    pub record_counts: BTreeMap<u32, usize>,
    /// Where perf looks for the traced programs, unless it has a bundle.
    pub(super) root: Option<PathBuf>,
    /// perf's build-id cache: empty, or a bundle.
    pub(super) cache: TempDir,
    file: NamedTempFile,
}

/// The little-endian number of `len` bytes at `at`.
pub(super) fn number(bytes: &[u8], at: usize, len: usize) -> u64 {
    let mut word = [0; 8];
    word[..len].copy_from_slice(&bytes[at..at + len]);
    u64::from_le_bytes(word)
}

fn parse_attr(bytes: &[u8]) -> Attr {
    const FIELDS: [(&str, usize, usize); 18] = [
        ("type", 0, 4),
        ("config", 8, 8),
        ("sample_period", 16, 8),
        ("sample_type", 24, 8),
        ("read_format", 32, 8),
        ("wakeup", 48, 4),
        ("bp_type", 52, 4),
        ("config1", 56, 8),
        ("config2", 64, 8),
        ("branch_sample_type", 72, 8),
        ("sample_regs_user", 80, 8),
        ("sample_stack_user", 88, 4),
        ("clockid", 92, 4),
        ("sample_regs_intr", 96, 8),
        ("aux_watermark", 104, 4),
        ("sample_max_stack", 108, 2),
        ("aux_sample_size", 112, 4),
        ("aux_action", 116, 4),
    ];
    const FLAGS: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv \
        exclude_idle mmap comm freq inherit_stat enable_on_exec task watermark precise_ip_low \
        precise_ip_high mmap_data sample_id_all exclude_host exclude_guest \
        exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec use_clockid \
        context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup text_poke \
        build_id inherit_thread remove_on_exec sigtrap";
    let fields = FIELDS.iter().filter(|(_, at, _)| *at < bytes.len());
    let fields = fields.map(|&(name, at, len)| (name, number(bytes, at, len)));
    let flags = FLAGS.split(' ').zip(0..);
    let flags = flags.map(|(name, bit)| (name, number(bytes, 40, 8) >> bit & 1));
    fields.chain(flags).filter(|field| field.1 != 0).collect()
}

impl Recording {
    /// Parses `bytes`. perf will look for the traced programs under `root`.
    pub fn new(bytes: Vec<u8>, root: PathBuf) -> Self {
        assert!(bytes.starts_with(b"PERFILE2"), "not a perf.data file");
        let section = |at| {
            let start = number(&bytes, at, 8) as usize;
            &bytes[start..start + number(&bytes, at + 8, 8) as usize]
        };
        let entries = section(24).chunks(number(&bytes, 16, 8) as usize);
        let mut recording = Self {
            attrs: entries.map(|e| parse_attr(&e[..e.len() - 16])).collect(),
            auxtrace_info: Vec::new(),
            chunks: Vec::new(),
            aux_records: Vec::new(),
            marks: Vec::new(),
            record_counts: BTreeMap::new(),
            was_killed: false,
            root: Some(root),
            cache: TempDir::new().unwrap(),
            file: NamedTempFile::new().unwrap(),
        };
        recording.file.write_all(&bytes).unwrap();
        let mut rest = section(40);
        while !rest.is_empty() {
            rest = recording.take_record(rest);
        }
        recording
    }

    /// The same for a pipe stream, which is first laid out as a file.
    pub fn from_stream(stream: &[u8], root: PathBuf) -> Self {
        let (mut ids, mut attrs, mut data) = (Vec::new(), Vec::new(), Vec::new());
        let (mut features, mut chunks, mut rest) = (BTreeMap::new(), Vec::new(), &stream[16..]);
        let words = |words: &[usize]| {
            Vec::from_iter(words.iter().flat_map(|&word| (word as u64).to_le_bytes()))
        };
        const HEADER: usize = 104;
        const ATTR: usize = 128;
        while !rest.is_empty() {
            let (kind, record) = (number(rest, 0, 4), number(rest, 6, 2) as usize);
            let payload = match kind {
                66 => number(rest, 8, 4) as usize,
                71 => number(rest, 8, 8) as usize,
                _ => 0,
            };
            let whole;
            (whole, rest) = rest.split_at(record + payload);
            match kind {
                64 => {
                    let (attr, its_ids) = whole[8..].split_at(ATTR);
                    attrs.extend([attr, &words(&[HEADER + ids.len(), its_ids.len()])].concat());
                    ids.extend(its_ids);
                }
                66 => drop(features.insert(1, whole[record..].to_vec())),
                80 => drop(features.insert(number(whole, 8, 8), whole[16..].to_vec())),
                _ => {
                    chunks.extend((kind == 71).then_some(data.len()));
                    data.extend(whole);
                }
            }
        }
        let start = HEADER + ids.len() + attrs.len();
        let index = chunks.iter().flat_map(|at| words(&[start + at, 48]));
        features.insert(
            18,
            words(&[chunks.len()]).into_iter().chain(index).collect(),
        );
        let bits = features.keys().map(|bit| 1 << bit).sum();
        let sections = [HEADER + ids.len(), attrs.len(), start, data.len(), 0, 0];
        let mut file = [
            b"PERFILE2".into(),
            words(&[HEADER, ATTR + 16]),
            words(&sections),
            words(&[bits, 0, 0, 0]),
            ids,
            attrs,
            data,
        ]
        .concat();
        let mut at = file.len() + 16 * features.len();
        for body in features.values() {
            file.extend(words(&[at, body.len()]));
            at += body.len();
        }
        file.extend(features.into_values().flatten());
        Self::new(file, root)
    }

    /// The same recording, whose recorder was killed before it could write its features.
    pub fn killed(mut self) -> Self {
        self.was_killed = true;
        self
    }

    fn take_record<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (kind, size) = (number(bytes, 0, 4) as u32, number(bytes, 6, 2) as usize);
        assert!(size >= 8, "a record of type {kind} has size {size}");
        let (record, mut rest) = bytes.split_at(size);
        let word = |index: usize| number(record, 8 * index, 8);
        *self.record_counts.entry(kind).or_default() += 1;
        match kind {
            11 => {
                let aux = AuxRecord {
                    position: word(1),
                    size: word(2),
                    flags: word(3),
                    cpu: self.trailer(record, 7).map_or(-1, |cpu| cpu as i32),
                    time: self.trailer(record, 2).unwrap_or(0),
                };
                match aux.flags >> 63 {
                    0 => self.aux_records.push(aux),
                    _ => self.marks.push(aux),
                }
            }
            70 => self.auxtrace_info = (1..size / 8).map(word).collect(),
            71 => {
                let payload;
                (payload, rest) = rest.split_at(word(1) as usize);
                self.chunks.push(Chunk {
                    queue: word(4) as u32,
                    cpu: word(5) as i32,
                    position: word(2),
                    bytes: payload.to_vec(),
                });
            }
            _ => {}
        }
        rest
    }

    /// The kind of trace, as AUXTRACE_INFO and the AUX records' flags have it.
    pub(super) fn format(&self) -> Format {
        let raw = self.aux_records.iter().any(|r| r.flags & 0xff00 == 0x100);
        match self.auxtrace_info[0] {
            1 => Format::Pt,
            3 if raw => Format::RawEtm,
            3 => Format::FramedEtm,
            4 => Format::Spe,
            other => panic!("AUXTRACE_INFO has type {other}"),
        }
    }

    /// The word for one bit of `sample_type` in the trailer of one of the first event's records.
    fn trailer(&self, record: &[u8], bit: u32) -> Option<u64> {
        let has = |bit: &u32| self.attrs[0]["sample_type"] >> bit & 1 != 0;
        let mut from_end = [16, 7, 9, 6, 2, 1].into_iter().filter(has);
        let words = from_end.position(|present| present == bit)? + 1;
        Some(number(record, record.len() - 8 * words, 8))
    }

    /// The file, which lasts as long as this value.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// How many AUX records are truncated.
    pub fn truncations(&self) -> u64 {
        self.aux_records.iter().filter(|r| r.truncated()).count() as u64
    }

    /// Each unbroken run of a ring's bytes, with its chunks joined and their padding gone.
    pub fn runs(&self) -> Vec<Chunk> {
        let mut chunks: Vec<&Chunk> = self.chunks.iter().collect();
        chunks.sort_by_key(|chunk| chunk.queue);
        let mut runs: Vec<Chunk> = Vec::new();
        for chunk in chunks {
            match runs.last_mut() {
                Some(run) if run.queue == chunk.queue && run.is_continued_by(chunk) => {
                    run.bytes.truncate((chunk.position - run.position) as usize);
                    run.bytes.extend_from_slice(&chunk.bytes);
                }
                _ => runs.push(Chunk {
                    bytes: chunk.bytes.clone(),
                    ..*chunk
                }),
            }
        }
        // Only an AUX record tells the last chunk's trace from its padding.
        for run in &mut runs {
            let records = self.aux_records.iter().filter(|r| run.is_ring_of(r));
            let ends = records.map(|record| record.position + record.size);
            if let Some(end) = ends.filter(|&end| run.can_end_at(end)).max() {
                run.bytes.truncate((end - run.position) as usize);
            }
        }
        runs
    }

    /// The bytes of trace in the file, without padding.
    pub fn trace_bytes(&self) -> u64 {
        self.runs().iter().map(|run| run.bytes.len() as u64).sum()
    }
}

impl Chunk {
    /// Whether `next` follows on, or repeats our end as a snapshot may.
    fn is_continued_by(&self, next: &Self) -> bool {
        let len = next.position.wrapping_sub(self.position) as usize;
        let repeated = self.bytes.get(len..self.bytes.len().saturating_sub(7));
        self.can_end_at(next.position)
            || repeated.is_some_and(|bytes| next.bytes.starts_with(bytes))
    }

    /// Whether all that lies beyond `position` could be padding.
    fn can_end_at(&self, position: u64) -> bool {
        let len = position.wrapping_sub(self.position) as usize;
        let beyond = self.bytes.get(len..);
        beyond.is_some_and(|bytes| bytes.len() < 8 && bytes.iter().all(|&byte| byte == 0))
    }

    pub(super) fn is_ring_of(&self, record: &AuxRecord) -> bool {
        self.cpu < 0 || record.cpu < 0 || self.cpu == record.cpu
    }
}
