//! The facts of the hardware that a decoder is configured with.

use std::collections::BTreeMap;

use aux_perfdata::header::{TraceHeader, intel_model};

use crate::pmu::Configured;

/// What a decoder must know of the hardware.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoding {
    /// The fields of libipt's `pt_config`, under its names.
    #[non_exhaustive]
    IntelPt {
        /// The family, the model and the stepping.
        cpu: [u32; 3],
        /// The event's `mtc_period`.
        mtc_freq: u64,
        /// The highest ratio of the core's clock to the bus's, without turbo.
        nom_freq: u64,
        /// The TSC runs at `ebx / eax` times the crystal's rate.
        cpuid_0x15_eax: u64,
        /// See `cpuid_0x15_eax`.
        cpuid_0x15_ebx: u64,
    },
    /// For OpenCSD.
    #[non_exhaustive]
    CoreSight {
        /// Whether the trace is in the formatter's frames, as an ETR's is and a TRBE's is not.
        framed: bool,
        /// By CPU, its tracer's registers under Arm's names, such as `TRCCONFIGR`.
        registers: BTreeMap<u32, BTreeMap<&'static str, u64>>,
    },
    /// Arm's Statistical Profiling Extension.
    #[non_exhaustive]
    Spe {
        /// By CPU, its model, which says what the data sources mean.
        midr: BTreeMap<u32, u64>,
    },
}

impl Decoding {
    pub(super) fn of(configured: &Configured, trace_ids: &[(u32, u64)]) -> Self {
        match configured.header.clone() {
            TraceHeader::IntelPt(pt) => Self::IntelPt {
                cpu: (configured.cpuid.as_deref().and_then(intel_model)).unwrap_or_default(),
                mtc_freq: pt.mtc_period(configured.events[0].attr.config),
                nom_freq: pt.max_non_turbo_ratio,
                cpuid_0x15_eax: pt.tsc_ctc_denominator,
                cpuid_0x15_ebx: pt.tsc_ctc_numerator,
            },
            TraceHeader::CoreSight(mut etm) => {
                (trace_ids.iter()).for_each(|&(cpu, id)| etm.report_id(cpu, id));
                let registers = etm.tracers.into_iter().map(|(cpu, tracer)| {
                    let names = tracer.model.registers().iter().copied();
                    (cpu, names.zip(tracer.registers).collect())
                });
                Self::CoreSight {
                    framed: !configured.driver.is_unframed(),
                    registers: registers.collect(),
                }
            }
            TraceHeader::Spe(spe) => Self::Spe {
                midr: (spe.cpus.iter().map(|cpu| (cpu.cpu as u32, cpu.midr))).collect(),
            },
            TraceHeader::Other(_) => {
                unreachable!("each PMU that we configure has a header of its own")
            }
        }
    }
}
