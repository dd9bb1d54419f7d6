//! Builds perf.data files from the format's description, sharing no code with the product.

use std::collections::HashMap;
use std::io::Write;

use zerocopy::IntoBytes;

const PMU_TYPE: u64 = 8;
const EVENT_ID: u64 = 77;

/// The thread that every record names.
pub const TID: u64 = 4242;

/// A recording of one event, put together record by record.
#[derive(Clone, Default)]
pub struct Synthetic {
    /// The size of the stored attr.
    pub attr_size: usize,
    /// The event's `config`.
    pub config: u64,
    /// Whether chunks name the thread instead of a CPU, as its records still do.
    pub per_thread: bool,
    /// The time of the next record, which then advances by a millisecond.
    pub time: u64,
    /// The data section.
    pub records: Vec<u8>,
    /// Feature bodies, in ascending order of their bits.
    pub features: Vec<(u8, Vec<u8>)>,
    heads: HashMap<u32, u64>,
}

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    let size = u16::try_from(8 + body.len()).unwrap();
    [kind.as_bytes(), &[0, 0], size.as_bytes(), body].concat()
}

impl Synthetic {
    /// A recording whose AUXTRACE_INFO has these words, its type first; none if empty.
    pub fn new(info: &[u64]) -> Self {
        let mut recording = Self {
            attr_size: 128,
            time: 1_000_000_000,
            ..Self::default()
        };
        recording.text_feature(4, "6.12.0");
        if !info.is_empty() {
            // TIME_CONV, then the description.
            recording.record(79, &[0, 1, 0, 0, 0, 1]).record(70, info);
        }
        recording
    }

    /// Intel PT, per CPU and without timestamps.
    pub fn pt() -> Self {
        Self::new(&[1, PMU_TYPE, 0, 1, 0, 0, 0x400, 0x800, 0, 0, 1])
    }

    /// CoreSight with a header of `version`, and an ETMv4 for each trace id.
    pub fn etm4(version: u64, trace_ids: &[u64]) -> Self {
        let mut info = vec![3, version, PMU_TYPE << 32 | trace_ids.len() as u64, 0];
        for (cpu, &id) in (0..).zip(trace_ids) {
            info.extend([0x4040_4040_4040_4040, cpu, 8, 0, id]);
            info.extend([0x2800_0ea1, 0x4100_f403, 0x488, 0, 0xcc, 1]);
        }
        Self::new(&info)
    }

    /// SPE with a header of version 2, which lists one CPU.
    pub fn spe_v2(midr: u64) -> Self {
        let cpu = [0x1010_1010_1010_1010, 0, 3, midr, PMU_TYPE, 1024];
        Self::new(&[&[4, 2, 4, PMU_TYPE, 1], &cpu[..]].concat())
    }

    /// Adds a feature whose body is a string. Its bit must be the highest so far.
    pub fn text_feature(&mut self, bit: u8, text: &str) -> &mut Self {
        let mut padded = text.as_bytes().to_vec();
        padded.resize((text.len() + 1).next_multiple_of(64), 0);
        let body = [(padded.len() as u32).as_bytes(), &padded].concat();
        self.features.push((bit, body));
        self
    }

    /// Adds a record with no trailer.
    pub fn record(&mut self, kind: u32, body: &[u64]) -> &mut Self {
        self.records.extend(record(kind, body.as_bytes()));
        self
    }

    /// Adds a record as the kernel would write it on `cpu`.
    pub fn kernel_record(&mut self, kind: u32, cpu: u32, body: &[u64]) -> &mut Self {
        let trailer = [TID << 32 | TID, self.time, cpu.into(), EVENT_ID];
        self.time += 1_000_000;
        self.record(kind, &[body, &trailer].concat())
    }

    /// Adds the ID_INDEX record by which perf says that a ring follows a thread.
    pub fn follow_thread(&mut self) -> &mut Self {
        self.per_thread = true;
        self.record(69, &[1, EVENT_ID, 0, u64::MAX, TID])
    }

    /// Adds an AUX record for the next `size` bytes of the ring, and stores none of them.
    pub fn announce(&mut self, cpu: u32, size: u64, flags: u64) -> &mut Self {
        let head = self.heads.entry(cpu).or_default();
        let position = std::mem::replace(head, *head + size);
        self.kernel_record(11, cpu, &[position, size, flags])
    }

    /// Adds a chunk at `position`, with no AUX record.
    pub fn chunk(&mut self, cpu: u32, position: u64, trace: &[u8]) -> &mut Self {
        let padded = trace.len().next_multiple_of(8);
        let (queue, cpu) = if self.per_thread {
            (0, u32::MAX)
        } else {
            (cpu, cpu)
        };
        let owner = TID << 32 | u64::from(queue);
        self.record(71, &[padded as u64, position, self.time, owner, cpu.into()]);
        self.records.extend(trace);
        self.records.extend(&[0; 8][..padded - trace.len()]);
        self
    }

    /// Adds the ring's next trace: an AUX record with `flags`, then its chunk.
    pub fn trace(&mut self, cpu: u32, trace: &[u8], flags: u64) -> &mut Self {
        let position = self.heads.get(&cpu).copied().unwrap_or(0);
        self.announce(cpu, trace.len() as u64, flags)
            .chunk(cpu, position, trace)
    }

    /// Adds `records` as `perf record -z` would, in records of `kind` that hold up to `piece` bytes.
    pub fn compressed(&mut self, kind: u32, piece: usize, records: &[u8]) -> &mut Self {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder
            .write_all(records)
            .and_then(|()| encoder.flush())
            .unwrap();
        // perf never ends the frame.
        for piece in encoder.get_ref().chunks(piece) {
            let mut body = piece.to_vec();
            if kind == 83 {
                body = [(piece.len() as u64).as_bytes(), piece].concat();
                body.resize(body.len().next_multiple_of(8), 0);
            }
            self.records.extend(record(kind, &body));
        }
        self
    }

    fn attr(&self) -> Vec<u8> {
        const IP_TID_TIME_CPU_IDENTIFIER: u64 = 0x10087;
        const SAMPLE_ID_ALL_EXCLUDE_KERNEL: u64 = 1 << 18 | 1 << 5;
        let words = [
            (self.attr_size as u64) << 32 | PMU_TYPE,
            self.config,
            1,
            IP_TID_TIME_CPU_IDENTIFIER,
            4,
            SAMPLE_ID_ALL_EXCLUDE_KERNEL,
        ];
        let mut attr = words.as_bytes().to_vec();
        attr.resize(self.attr_size, 0);
        attr
    }

    /// The file as a killed perf leaves it: a data size of 0, and no features.
    pub fn killed(&self) -> Vec<u8> {
        let entry = self.attr_size as u64 + 16;
        let mut header = [0; 14];
        header[0] = u64::from_le_bytes(*b"PERFILE2");
        header[1..6].copy_from_slice(&[104, entry, 112, entry, 112 + entry]);
        header[13] = EVENT_ID;
        [
            header.as_bytes(),
            &self.attr(),
            [104u64, 8].as_bytes(),
            &self.records,
        ]
        .concat()
    }

    /// The finished file, which has no index of its chunks.
    pub fn file(&self) -> Vec<u8> {
        let mut file = self.killed();
        file[48..56].copy_from_slice((self.records.len() as u64).as_bytes());
        let mut offset = file.len() + 16 * self.features.len();
        for (bit, body) in &self.features {
            file[72 + usize::from(bit / 8)] |= 1 << (bit % 8);
            file.extend([offset as u64, body.len() as u64].as_bytes());
            offset += body.len();
        }
        file.extend(self.features.iter().flat_map(|(_, body)| body));
        file
    }

    /// The same as a pipe stream.
    pub fn pipe(&self) -> Vec<u8> {
        let mut stream = [b"PERFILE2", 16u64.as_bytes()].concat();
        stream.extend(record(64, &[&self.attr(), EVENT_ID.as_bytes()].concat()));
        for (bit, body) in &self.features {
            stream.extend(record(80, &[u64::from(*bit).as_bytes(), body].concat()));
        }
        stream.extend(record(80, 32u64.as_bytes()));
        stream.extend(&self.records);
        stream
    }
}
