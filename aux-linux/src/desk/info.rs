//! The AUXTRACE_INFO record: which PMU made the trace, and what its decoder needs.

use aux_core::record::Header;
use zerocopy::{FromBytes, IntoBytes};

use super::coresight::CoreSight;
use super::{c_text, words};
use crate::perfdata::layout::auxtrace_type;

/// Where the PMU's own words begin in the record.
pub(super) const WORDS_OFFSET: usize = size_of::<Header>() + 8;

#[derive(Clone, Debug)]
pub(super) enum Info {
    IntelPt(IntelPt),
    CoreSight(CoreSight),
    Spe(Spe),
    /// A PMU whose bytes we can carry but know nothing about.
    Other(u32),
}

/// Fields that an older perf did not write are 0.
#[derive(Clone, Debug)]
pub(super) struct IntelPt {
    pub pmu_type: u32,
    pub time_shift: u64,
    pub time_mult: u64,
    pub time_zero: u64,
    pub snapshot: bool,
    /// The bits of `config` that hold the MTC period.
    pub mtc_period_mask: u64,
    pub tsc_ctc_numerator: u64,
    pub tsc_ctc_denominator: u64,
    pub max_non_turbo_ratio: u64,
    pub filter: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Spe {
    /// `None` if the first word is the PMU's type, which is all that perf 6.1 reads.
    pub newer_version: Option<u64>,
    pub pmu_type: u32,
    /// The first CPU's MIDR, from version 2 on.
    pub midr: Option<u64>,
}

impl Info {
    /// Parses a whole record, or says what is wrong with it.
    pub fn parse(record: &[u8]) -> Result<Self, String> {
        let Ok(([_, _, kind, _], rest)) = <[u32; 4]>::read_from_prefix(record) else {
            return Err("the AUXTRACE_INFO record is too short".into());
        };
        let words: Vec<u64> = words(rest).collect();
        Ok(match kind {
            auxtrace_type::INTEL_PT => Self::IntelPt(IntelPt::parse(&words)?),
            auxtrace_type::CS_ETM => Self::CoreSight(CoreSight::parse(&words)?),
            auxtrace_type::ARM_SPE => Self::Spe(Spe::parse(&words)?),
            other => Self::Other(other),
        })
    }

    pub fn pmu_name(&self) -> &'static str {
        match self {
            Self::IntelPt(_) => "intel_pt",
            Self::CoreSight(_) => "cs_etm",
            Self::Spe(_) => "arm_spe",
            Self::Other(2) => "intel_bts",
            Self::Other(5) => "s390_cpumsf",
            Self::Other(6) => "hisi_ptt",
            Self::Other(_) => "unknown",
        }
    }

    /// The `type` of the attr that was traced.
    pub fn pmu_type(&self) -> Option<u32> {
        match self {
            Self::IntelPt(pt) => Some(pt.pmu_type),
            Self::CoreSight(etm) => Some(etm.pmu_type),
            Self::Spe(spe) => Some(spe.pmu_type),
            Self::Other(_) => None,
        }
    }

    /// Whether the header says that the rings overwrote themselves. SPE's cannot.
    pub fn is_snapshot(&self) -> bool {
        match self {
            Self::IntelPt(pt) => pt.snapshot,
            Self::CoreSight(etm) => etm.snapshot,
            Self::Spe(_) | Self::Other(_) => false,
        }
    }

    /// The terms that `config` sets, as they would be typed. A file does not hold
    /// the PMU's sysfs formats, so these are the positions of Linux 6.12.
    pub fn terms(&self, config: u64) -> Vec<String> {
        #[rustfmt::skip]
        let formats: &[(&str, u32, u32)] = match self {
            Self::IntelPt(_) => &[
                ("cyc", 1, 1), ("pwr_evt", 4, 1), ("fup_on_ptw", 5, 1), ("mtc", 9, 1),
                ("tsc", 10, 1), ("noretcomp", 11, 1), ("ptw", 12, 1), ("branch", 13, 1),
                ("mtc_period", 14, 4), ("cyc_thresh", 19, 4), ("psb_period", 24, 4),
                ("event", 31, 1), ("notnt", 55, 1),
            ],
            Self::CoreSight(_) => &[
                ("preset", 0, 4), ("branch_broadcast", 8, 1), ("cycacc", 12, 1),
                ("contextid1", 14, 1), ("contextid2", 15, 1), ("timestamp", 28, 1),
                ("retstack", 29, 1),
            ],
            Self::Spe(_) => &[
                ("ts_enable", 0, 1), ("pa_enable", 1, 1), ("pct_enable", 2, 1), ("jitter", 16, 1),
                ("branch_filter", 32, 1), ("load_filter", 33, 1), ("store_filter", 34, 1),
            ],
            Self::Other(_) => &[],
        };
        let term =
            |&(name, shift, width): &(&str, u32, u32)| match config >> shift & ((1 << width) - 1) {
                0 => None,
                _ if width == 1 => Some(name.to_owned()),
                value => Some(format!("{name}={value}")),
            };
        formats.iter().filter_map(term).collect()
    }
}

impl IntelPt {
    fn parse(words: &[u64]) -> Result<Self, String> {
        const OLDEST_LEN: usize = 10;
        const FILTER: usize = 17;
        if words.len() < OLDEST_LEN {
            return Err(format!(
                "the Intel PT header has only {} words",
                words.len()
            ));
        }
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        let filter = words.get(FILTER..).filter(|_| word(FILTER - 1) > 0);
        Ok(Self {
            pmu_type: word(0) as u32,
            time_shift: word(1),
            time_mult: word(2),
            time_zero: word(3),
            snapshot: word(8) != 0,
            mtc_period_mask: word(11),
            tsc_ctc_numerator: word(12),
            tsc_ctc_denominator: word(13),
            max_non_turbo_ratio: word(15),
            filter: filter.map(|words| c_text(words.as_bytes())),
        })
    }
}

impl Spe {
    fn parse(words: &[u64]) -> Result<Self, String> {
        /// After a CPU's magic, number and parameter count.
        const MIDR: usize = 3;
        // Version 1 has no version word: its length tells it from the others.
        let (first, pmu_type, midr) = match *words {
            [pmu_type, _] => (pmu_type, pmu_type, None),
            [first @ (2..), header_words, pmu_type @ (2..), _, ..] => {
                let first_cpu = words.get(header_words as usize..).unwrap_or_default();
                (first, pmu_type, first_cpu.get(MIDR).copied())
            }
            _ => {
                return Err(format!(
                    "the SPE header of {} words is of no known version",
                    words.len()
                ));
            }
        };
        Ok(Self {
            newer_version: (first != pmu_type).then_some(first),
            pmu_type: pmu_type as u32,
            midr,
        })
    }
}
