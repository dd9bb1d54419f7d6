//! CoreSight ETM and ETE: perf's defaults and checks, and what its decoder needs.

use aux_core::Driver;

use super::sink::{self, Probe};
use super::{
    Abilities, Advice, Configured, Device, EventSpec, FilterSlots, PmuEvent, Scope, Switches, Sysfs,
};
use aux_base::mention::PER_THREAD;
use aux_base::{Error, ErrorKind, Result, cpus};
use aux_core::{Attr, SampleType};
use aux_perfdata::header::{self, CoreSight, Model, STORED_VERSION, TraceHeader};

/// Where perf's decoder looks for `timestamp`, even if the kernel has moved the term.
const DECODER_TIMESTAMP: u64 = 1 << 28;

/// The bits of TRCCONFIGR that each term sets.
const TRCCONFIGR: [(&str, u64); 6] = [
    ("branch_broadcast", 1 << 3),
    ("cycacc", 1 << 4),
    ("contextid1", 1 << 6),
    ("contextid2", 1 << 7 | 1 << 15),
    ("timestamp", 1 << 11),
    ("retstack", 1 << 12),
];

const ETM3_FILES: [&str; 2] = ["mgmt/etmccer", "mgmt/etmidr"];
const ETM4_FILES: [&str; 5] = [
    "trcidr/trcidr0",
    "trcidr/trcidr1",
    "trcidr/trcidr2",
    "trcidr/trcidr8",
    "mgmt/trcauthstatus",
];
/// Where TRCAUTHSTATUS is among them.
const AUTHSTATUS: usize = 4;
/// Its value for "non-secure, non-invasive debug is enabled".
const MAY_TRACE: u64 = 0b1100;
/// The low half of an ETE's TRCDEVARCH.
const ETE_ARCHITECTURE: u64 = 0x5a13;

/// One CPU's trace unit.
struct Tracer {
    cpu: u32,
    model: Model,
    /// What the header holds after the configuration and the trace id.
    registers: Vec<u64>,
    /// `None` if sysfs does not say.
    comparator_pairs: Option<u64>,
}

pub(super) fn configure(sysfs: &Sysfs, spec: &EventSpec, scope: Scope) -> Result<Configured> {
    configure_with(sysfs, spec, scope, sink::kernel_finds_path)
}

pub(super) fn configure_with(
    sysfs: &Sysfs,
    spec: &EventSpec,
    scope: Scope,
    probe: Probe,
) -> Result<Configured> {
    let pmu = Device::open(sysfs, &spec.pmu)?;
    let mut attr = Attr::new(pmu.kind);
    // The kernel's record of a trace id says whose it is only through this.
    attr.sample_type |= SampleType::CPU;
    if scope.timestamps && !scope.per_cpu {
        pmu.set(&mut attr, "timestamp", 1)?;
    }
    pmu.apply(&mut attr, spec)?;

    let mut tracers = Vec::new();
    for &cpu in scope.cpus {
        tracers.extend(Tracer::read(&pmu.files, cpu)?);
    }
    let equipped: Vec<u32> = tracers.iter().map(|tracer| tracer.cpu).collect();
    if equipped.is_empty() {
        let message = format!(
            "cs_etm: there is no tracer on CPU {}; choose other CPUs, or modprobe coresight-etm4x",
            cpus::List(scope.cpus)
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let mut notes = Vec::new();
    notes.extend(super::uncovered(scope.cpus, &equipped, "no tracer"));

    let mut sinks = sink::Sinks::choose(&pmu, spec, &mut attr)?;
    sinks.supply_default(&pmu, &mut attr, &equipped, probe)?;
    let covered = sinks.covered(&attr, &equipped, scope.per_cpu, probe, &mut notes);
    tracers.retain(|tracer| covered.contains(&tracer.cpu));
    check(&pmu, &attr, &tracers)?;
    if scope.per_cpu {
        add_defaults(&pmu, spec, &mut attr, &tracers, &mut notes)?;
    }
    if pmu.get(&attr, "timestamp")? != 0 {
        attr.config |= DECODER_TIMESTAMP;
        if !scope.per_cpu {
            notes.push("perf 6.1 cannot decode per-thread trace that has timestamps; leave out one or the other".into());
        }
    }

    let mut trcconfigr = 0;
    for (term, bits) in TRCCONFIGR {
        trcconfigr |= if is_on(&pmu, &attr, term)? { bits } else { 0 };
    }
    let header = header(&attr, trcconfigr, &tracers);
    let locked = firmware_lock(&tracers);
    let obstacle = locked
        .clone()
        .filter(|_| tracers.iter().all(Tracer::is_locked));
    notes.extend(locked.filter(|_| obstacle.is_none()));
    let shared = covered.iter().any(|&cpu| !sinks.is_trbe(cpu));
    Ok(Configured {
        driver: if shared { Driver::Etr } else { Driver::Trbe },
        switches: Switches::Traced,
        filter_slots: filter_slots(pmu.filter_slots()?, &tracers),
        obstacle,
        environment: None,
        notes,
        abilities: Abilities {
            pauses: true,
            ..Abilities::default()
        },
        advice: Advice {
            has_sinks: true,
            ..Advice::default()
        },
        header,
        cpuid: sysfs.midr(covered[0]),
        promises_flow: false,
        events: vec![PmuEvent {
            pmu: pmu.name,
            name: spec.name.clone(),
            attr,
            cpus: covered,
        }],
    })
}

/// ETMv3 takes its configuration from `attr` as it is.
fn header(attr: &Attr, trcconfigr: u64, tracers: &[Tracer]) -> TraceHeader {
    let mut header = CoreSight {
        version: STORED_VERSION,
        pmu_type: attr.kind,
        snapshot: false,
        tracers: Default::default(),
    };
    for Tracer {
        cpu,
        model,
        registers,
        ..
    } in tracers
    {
        let configuration = if *model == Model::Etm3 {
            attr.config
        } else {
            trcconfigr
        };
        (header.tracers).insert(
            *cpu,
            header::Tracer::new(*model, *cpu, configuration, registers),
        );
    }
    header.separate_ids();
    TraceHeader::CoreSight(header)
}

/// What the tracers of `cpus` allow of the `listed` filters, and whether firmware has locked any.
pub fn examine(pmu: &Sysfs, cpus: &[u32], listed: u64) -> (FilterSlots, Option<String>) {
    let read = |&cpu: &u32| Tracer::read(pmu, cpu).ok()?;
    let tracers: Vec<_> = cpus.iter().filter_map(read).collect();
    (filter_slots(listed, &tracers), firmware_lock(&tracers))
}

/// The driver lists 8 for any tracer, and given more than it has comparators for, fails at each start.
fn filter_slots(listed: u64, tracers: &[Tracer]) -> FilterSlots {
    let pairs = tracers.iter().filter_map(|tracer| tracer.comparator_pairs);
    let ranges = pairs.fold(listed, u64::min);
    FilterSlots {
        ranges,
        addresses: listed.min(ranges.saturating_mul(2)),
    }
}

fn firmware_lock(tracers: &[Tracer]) -> Option<String> {
    let locked = tracers.iter().filter(|tracer| tracer.is_locked());
    let status = locked.clone().next()?.registers[AUTHSTATUS];
    let locked: Vec<u32> = locked.map(|tracer| tracer.cpu).collect();
    Some(format!(
        "firmware has locked the tracer of CPU {} (TRCAUTHSTATUS is {status:#x}, and its bits 2 and 3 must be set); \
         only firmware or fuses that allow non-invasive debug can unlock it",
        cpus::List(&locked)
    ))
}

fn is_on(pmu: &Device, attr: &Attr, term: &str) -> Result<bool> {
    // Before Linux 5.12 there was one context id, which had no number.
    let unnumbered = term == "contextid1" && pmu.field(term)?.is_none();
    Ok(pmu.get(attr, if unnumbered { "contextid" } else { term })? != 0)
}

/// The first term of `attr` that some tracers lack, with their CPUs.
fn unsupported(pmu: &Device, attr: &Attr, tracers: &[Tracer]) -> Result<Option<(String, String)>> {
    for (term, _) in TRCCONFIGR {
        let lacking = tracers.iter().filter(|tracer| !tracer.supports(term));
        let lacking: Vec<u32> = lacking.map(|tracer| tracer.cpu).collect();
        if !lacking.is_empty() && is_on(pmu, attr, term)? {
            return Ok(Some((term.into(), cpus::List(&lacking).to_string())));
        }
    }
    Ok(None)
}

fn check(pmu: &Device, attr: &Attr, tracers: &[Tracer]) -> Result<()> {
    match unsupported(pmu, attr, tracers)? {
        Some((term, cpus)) => Err(Error::usage(format!(
            "cs_etm: the tracer of CPU {cpus} does not support {term}; remove the term, or choose other CPUs"
        ))),
        None => Ok(()),
    }
}

/// Turns on what tells a CPU's tasks apart. perf gives up where a tracer lacks one; we go on without.
fn add_defaults(
    pmu: &Device,
    spec: &EventSpec,
    attr: &mut Attr,
    tracers: &[Tracer],
    notes: &mut Vec<String>,
) -> Result<()> {
    for term in ["timestamp", "contextid"] {
        let named = spec.terms.iter().any(|(name, _)| name.starts_with(term));
        if named || pmu.field(term)?.is_none() || pmu.get(attr, term)? != 0 {
            continue;
        }
        let mut with_term = *attr;
        pmu.set(&mut with_term, term, 1)?;
        match unsupported(pmu, &with_term, tracers)? {
            None => *attr = with_term,
            Some((_, cpus)) => notes.push(format!(
                "recording without {term}, which the tracer of CPU {cpus} lacks, so perf may confuse tasks; consider {PER_THREAD}"
            )),
        }
    }
    Ok(())
}

impl Tracer {
    /// `None` if the CPU has none.
    fn read(pmu: &Sysfs, cpu: u32) -> Result<Option<Self>> {
        let folder = pmu.folder(&format!("cpu{cpu}"));
        if !folder.path().exists() {
            return Ok(None);
        }
        let architecture = folder.hex("mgmt/trcdevarch")?;
        let ete = architecture.filter(|value| value & 0xffff == ETE_ARCHITECTURE);
        let (model, files) = match ete {
            Some(_) => (Model::Ete, &ETM4_FILES[..]),
            None if folder.text(ETM4_FILES[0]).is_some() => (Model::Etm4, &ETM4_FILES[..]),
            None => (Model::Etm3, &ETM3_FILES[..]),
        };
        let mut registers = Vec::new();
        for file in files {
            registers.push(folder.hex(file)?.ok_or_else(|| folder.missing(file))?);
        }
        registers.extend(ete);
        if model != Model::Etm3 {
            let source = folder.parsed("ts_source", |text| text.parse::<i64>().ok())?;
            registers.push(source.unwrap_or(-1).cast_unsigned());
        }
        Ok(Some(Self {
            cpu,
            model,
            registers,
            comparator_pairs: folder.hex("trcidr/trcidr4")?.map(|idr4| idr4 & 0xf),
        }))
    }

    /// Self-hosted trace on an ETE does not depend on the external debug signals.
    fn is_locked(&self) -> bool {
        self.model == Model::Etm4 && self.registers[AUTHSTATUS] & MAY_TRACE != MAY_TRACE
    }

    fn supports(&self, term: &str) -> bool {
        // An ETMv3 has neither register, and perf decodes none of these terms for it.
        let (idr0, idr2) = match self.registers[..] {
            [idr0, _, idr2, ..] => (idr0, idr2),
            _ => (0, 0),
        };
        match term {
            "branch_broadcast" => idr0 >> 5 & 1 != 0,
            "timestamp" => idr0 >> 24 & 0x1f != 0,
            "contextid1" => idr2 >> 5 & 0x1f == 4,
            "contextid2" => idr2 >> 29 & 3 != 0 && idr2 >> 10 & 0x1f >= 4,
            _ => true,
        }
    }
}
