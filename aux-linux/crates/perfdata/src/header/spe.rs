//! SPE's part of AUXTRACE_INFO.

const CPU_MAGIC: u64 = u64::from_ne_bytes([0x10; 8]);
const HEADER_WORDS: usize = 4;
/// They follow a CPU's magic, its number and their count.
const PARAMETERS: usize = 4;
/// The CPUs that a record's 16-bit size has room for.
const MOST_CPUS: usize = (u16::MAX as usize / 8 - 2 - HEADER_WORDS) / (3 + PARAMETERS);

#[derive(Clone, Debug)]
pub struct Spe {
    /// `None` if the first word is the PMU's type, which is all that perf 6.1 reads.
    pub newer_version: Option<u64>,
    pub pmu_type: u32,
    /// From version 2 on.
    pub cpus: Vec<SpeCpu>,
}

#[derive(Clone, Copy, Debug)]
pub struct SpeCpu {
    pub cpu: u64,
    /// Its model, which tells perf what the data sources mean.
    pub midr: u64,
    pub pmu_type: u64,
    pub min_interval: u64,
    pub event_filter: u64,
}

impl Spe {
    pub(super) fn parse(words: &[u64]) -> Result<Self, String> {
        // Version 1 has no version word: its length tells it from the others.
        let (first, pmu_type, mut rest) = match *words {
            [pmu_type, _] => (pmu_type, pmu_type, &[][..]),
            [first @ (2..), header_words, pmu_type @ (2..), _, ..] => (
                first,
                pmu_type,
                words.get(header_words as usize..).unwrap_or_default(),
            ),
            _ => {
                let len = words.len();
                return Err(format!(
                    "the SPE header of {len} words is of no known version"
                ));
            }
        };
        let mut cpus = Vec::new();
        while let &[_, cpu, count @ (1..), ref after @ ..] = rest
            && let Some((parameters, next)) = after.split_at_checked(count as usize)
        {
            let [midr, pmu_type, min_interval, event_filter] =
                std::array::from_fn(|index| parameters.get(index).copied().unwrap_or(0));
            cpus.push(SpeCpu {
                cpu,
                midr,
                pmu_type,
                min_interval,
                event_filter,
            });
            rest = next;
        }
        Ok(Self {
            newer_version: (first != pmu_type).then_some(first),
            pmu_type: pmu_type as u32,
            cpus,
        })
    }

    /// perf's second layout, but with the PMU's type in place of the version. perf 6.1 looks
    /// for the type there, and later ones ask only that the version is not 1.
    pub(super) fn words(&self) -> Vec<u64> {
        let (pmu_type, count) = (self.pmu_type.into(), self.cpus.len());
        if count > MOST_CPUS {
            return vec![pmu_type, 0];
        }
        let mut words = vec![pmu_type, HEADER_WORDS as u64, pmu_type, count as u64];
        for cpu in &self.cpus {
            words.extend([CPU_MAGIC, cpu.cpu, PARAMETERS as u64]);
            words.extend([cpu.midr, cpu.pmu_type, cpu.min_interval, cpu.event_filter]);
        }
        words
    }
}
