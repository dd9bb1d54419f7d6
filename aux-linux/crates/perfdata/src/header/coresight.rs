//! CoreSight's part of AUXTRACE_INFO: each CPU's tracer, its registers and its trace id.

use std::collections::{BTreeMap, BTreeSet};

/// The newest header version that perf 6.1 reads. Later ones keep its layout.
pub const STORED_VERSION: u64 = 1;

/// The ids that the formatter's protocol leaves to tracers.
const VALID_IDS: std::ops::Range<u8> = 1..0x70;

/// Every model's second register is its trace id.
const TRACE_ID_REGISTER: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    Etm3,
    Etm4,
    Ete,
}

impl Model {
    fn magic(self) -> u64 {
        u64::from_ne_bytes(match self {
            Self::Etm3 => [0x30; 8],
            Self::Etm4 => [0x40; 8],
            Self::Ete => [0x50; 8],
        })
    }

    /// Arm's names for the registers that perf stores, in perf's order.
    pub fn registers(self) -> &'static [&'static str] {
        const ETE: [&str; 8] = [
            "TRCCONFIGR",
            "TRCTRACEIDR",
            "TRCIDR0",
            "TRCIDR1",
            "TRCIDR2",
            "TRCIDR8",
            "TRCAUTHSTATUS",
            "TRCDEVARCH",
        ];
        match self {
            Self::Etm3 => &["ETMCR", "ETMTRACEIDR", "ETMCCER", "ETMIDR"],
            Self::Etm4 => &ETE[..7],
            Self::Ete => &ETE,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Tracer {
    pub model: Model,
    /// The values of [`Model::registers`]. A header that we write has one more, where sysfs does.
    pub registers: Vec<u64>,
    /// The sink that the kernel reported with the id; `None` while the id is the header's guess.
    pub sink: Option<u32>,
    /// The index of the trace id among the words of a header that was read.
    pub id_word: usize,
    /// Whether a header that was read says that its timestamps are on the kernel's clock.
    pub has_kernel_time: bool,
}

impl Tracer {
    /// With the id that it has under kernels which report none. `identity` follows that id.
    pub fn new(model: Model, cpu: u32, configuration: u64, identity: &[u64]) -> Self {
        let customary_id = 0x10 + 2 * u64::from(cpu % 48);
        Self {
            model,
            registers: [&[configuration, customary_id], identity].concat(),
            sink: None,
            id_word: 0,
            has_kernel_time: false,
        }
    }

    pub fn id(&self) -> u8 {
        self.registers[TRACE_ID_REGISTER] as u8
    }

    fn set_id(&mut self, id: u8) {
        self.registers[TRACE_ID_REGISTER] = id.into();
    }
}

#[derive(Clone, Debug)]
pub struct CoreSight {
    pub version: u64,
    pub pmu_type: u32,
    pub snapshot: bool,
    /// By CPU.
    pub tracers: BTreeMap<u32, Tracer>,
}

impl CoreSight {
    pub(super) fn parse(words: &[u64]) -> Result<Self, String> {
        let short = || format!("the CoreSight header ends after {} words", words.len());
        let &[version, type_and_count, snapshot] = words.first_chunk().ok_or_else(short)?;
        let mut tracers = BTreeMap::new();
        let mut at = 3;
        for _ in 0..type_and_count as u32 {
            let &[magic, cpu, count] = words[at..].first_chunk().ok_or_else(short)?;
            let model = ([Model::Etm3, Model::Etm4, Model::Ete].into_iter())
                .find(|model| model.magic() == magic)
                .ok_or_else(|| format!("CPU {cpu} has a tracer of unknown type {magic:#x}"))?;
            let known = model.registers().len();
            let (start, count) = match version {
                0 => (at + 2, known),
                _ => (at + 3, usize::try_from(count).map_err(|_| short())?),
            };
            let stored = words[start..].get(..count).ok_or_else(short)?;
            let registers = stored.get(..known).ok_or_else(short)?.to_vec();
            let mut tracer = Tracer {
                model,
                registers,
                sink: None,
                id_word: start + TRACE_ID_REGISTER,
                has_kernel_time: stored.get(known) == Some(&1),
            };
            // Some releases of perf keep a flag above the id.
            tracer.set_id(tracer.id());
            tracers.insert(cpu as u32, tracer);
            at = start + count;
        }
        Ok(Self {
            version,
            pmu_type: (type_and_count >> 32) as u32,
            snapshot: snapshot != 0,
            tracers,
        })
    }

    pub(super) fn words(&self) -> Vec<u64> {
        let type_and_count = u64::from(self.pmu_type) << 32 | self.tracers.len() as u64;
        let mut words = vec![STORED_VERSION, type_and_count, self.snapshot.into()];
        for (&cpu, tracer) in &self.tracers {
            words.extend([
                tracer.model.magic(),
                cpu.into(),
                tracer.registers.len() as u64,
            ]);
            words.extend(&tracer.registers);
        }
        words
    }

    /// Takes in an AUX_OUTPUT_HW_ID record, which overrides the header.
    pub fn report_id(&mut self, cpu: u32, hw_id: u64) {
        if let Some(tracer) = self.tracers.get_mut(&cpu) {
            tracer.set_id(hw_id as u8);
            tracer.sink = Some((hw_id >> 8) as u32);
        }
    }

    /// Gives each tracer an id of its own, as perf 6.1 demands. Reported ids come
    /// first. Returns the CPUs that reported an id and could not keep it.
    pub fn separate_ids(&mut self) -> Vec<u32> {
        let (mut taken, mut clashing) = ([false; 256], Vec::new());
        for reported in [true, false] {
            for (&cpu, tracer) in &self.tracers {
                if tracer.sink.is_some() == reported
                    && std::mem::replace(&mut taken[usize::from(tracer.id())], true)
                {
                    clashing.push(cpu);
                }
            }
        }
        let mut free = VALID_IDS.filter(|id| !taken[usize::from(*id)]);
        let mut displaced = Vec::new();
        for cpu in clashing {
            if let Some(tracer) = self.tracers.get_mut(&cpu) {
                displaced.extend(tracer.sink.map(|_| cpu));
                tracer.set_id(free.next().unwrap_or(tracer.id()));
            }
        }
        displaced
    }

    /// The tracers whose trace may be in the ring of `cpu`, one for each id. A
    /// shared sink puts all of its CPUs' frames in the ring of the last one to stop.
    pub fn sources(&self, cpu: Option<u32>, framed: bool) -> Vec<u32> {
        let sink = cpu.and_then(|cpu| self.tracers.get(&cpu)?.sink);
        let mut tracers: Vec<_> = self.tracers.iter().collect();
        tracers.sort_by_key(|&(&other, tracer)| {
            (
                Some(other) != cpu,
                tracer.sink.is_none(),
                tracer.sink != sink,
            )
        });
        let mut taken = BTreeSet::new();
        tracers.retain(|(_, tracer)| taken.insert(tracer.id()));
        if !framed {
            tracers.truncate(1);
        }
        tracers.into_iter().map(|(&cpu, _)| cpu).collect()
    }
}
