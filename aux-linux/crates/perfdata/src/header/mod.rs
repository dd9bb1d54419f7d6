//! The AUXTRACE_INFO record: which PMU made the trace, and what its decoder needs.

mod coresight;
mod intel_pt;
mod spe;

use aux_core::TimeConv;
use aux_core::record::Header;
use zerocopy::{FromBytes, IntoBytes};

pub use self::coresight::{CoreSight, Model, STORED_VERSION, Tracer};
pub use self::intel_pt::{IntelPt, intel_model};
pub use self::spe::{Spe, SpeCpu};
use crate::encode::{push_record, words};
use crate::layout::{auxtrace_type, kind};

/// What a header says that is known only once the events are open.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    pub time: Option<TimeConv>,
    pub per_cpu: bool,
    pub snapshot: bool,
    /// `None` without switch records; else whether they cover every task.
    pub cpu_wide_switches: Option<bool>,
    /// The address filter, as the kernel got it.
    pub filter: Vec<u8>,
}

/// Where the PMU's own words begin in the record.
pub const WORDS_OFFSET: usize = size_of::<Header>() + 8;

#[derive(Clone, Debug)]
pub enum TraceHeader {
    IntelPt(IntelPt),
    CoreSight(CoreSight),
    Spe(Spe),
    /// A PMU whose bytes we can carry but know nothing about.
    Other(u32),
}

impl TraceHeader {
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

    /// Appends the whole record.
    pub fn write(&self, out: &mut Vec<u8>) {
        let (trace_type, words) = match self {
            Self::IntelPt(pt) => (auxtrace_type::INTEL_PT, pt.words()),
            Self::CoreSight(etm) => (auxtrace_type::CS_ETM, etm.words()),
            Self::Spe(spe) => (auxtrace_type::ARM_SPE, spe.words()),
            Self::Other(trace_type) => (*trace_type, Vec::new()),
        };
        push_record(
            out,
            kind::AUXTRACE_INFO,
            0,
            &[[trace_type, 0].as_bytes(), words.as_bytes()],
        );
    }

    pub fn set_circumstances(&mut self, circumstances: Circumstances) {
        match self {
            Self::IntelPt(pt) => pt.set_circumstances(circumstances),
            Self::CoreSight(etm) => etm.snapshot = circumstances.snapshot,
            Self::Spe(_) | Self::Other(_) => {}
        }
    }

    /// Takes in the latest AUX_OUTPUT_HW_ID record of each CPU. The record's length stays the same.
    pub fn set_trace_ids(&mut self, reported: &[(u32, u64)]) {
        if let Self::CoreSight(etm) = self {
            reported
                .iter()
                .for_each(|&(cpu, id)| etm.report_id(cpu, id));
            etm.separate_ids();
        }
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
