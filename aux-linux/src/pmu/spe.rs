//! Arm's Statistical Profiling Extension: one PMU for each kind of core.

use aux_core::Driver;

use super::{
    Configured, Device, EventSpec, Facts, FilterSlots, Metadata, Scope, Switches, Sysfs, Unit,
};
use crate::perfdata::layout::auxtrace_type;
use crate::{Error, Result, cpus};
use aux_core::{Attr, SampleType};

/// perf's period where the driver does not name its shortest.
const FALLBACK_PERIOD: u64 = 4096;

/// The shortest period that the hardware's register holds.
const LEAST_PERIOD: u64 = 256;

const CPU_MAGIC: u64 = u64::from_ne_bytes([0x10; 8]);
const HEADER_WORDS: usize = 4;
const CPU_WORDS: usize = 7;
/// The CPUs that a record's 16-bit size has room for.
const MOST_CPUS: usize = (u16::MAX as usize / 8 - 2 - HEADER_WORDS) / CPU_WORDS;

struct Spe {
    pmu_type: u32,
    /// What the header says of each traced CPU.
    cpus: Vec<[u64; CPU_WORDS]>,
    midr: Option<String>,
}

pub(super) fn configure(sysfs: &Sysfs, spec: &EventSpec, scope: Scope) -> Result<Configured> {
    super::refuse_sink(spec)?;
    let (mut units, mut described, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for name in sysfs.pmus().entries() {
        // A thread's ring can serve only one PMU.
        if spec.selects(&name) && (scope.per_cpu || units.is_empty()) {
            let pmu = Device::open(sysfs, &name)?;
            if let Some(unit) = unit(&pmu, spec, scope, &mut notes)? {
                for &cpu in &unit.cpus {
                    described.push(describe(sysfs, &pmu, cpu)?);
                }
                units.push(unit);
            }
        }
    }
    let Some(first) = units.first() else {
        return Err(Error::usage(format!(
            "{} does not serve CPU {}; choose other CPUs, or arm_spe// for every SPE PMU",
            spec.pmu,
            cpus::List(scope.cpus)
        )));
    };
    let covered: Vec<u32> = units.iter().flat_map(|unit| unit.cpus.clone()).collect();
    let why = match (scope.per_cpu, first.pmu == spec.pmu) {
        (true, false) => "no SPE".into(),
        _ => format!(
            "outside {}; arm_spe//, recorded per CPU, uses every SPE PMU",
            first.pmu
        ),
    };
    notes.extend(super::uncovered(scope.cpus, &covered, &why));
    Ok(Configured {
        driver: Driver::Spe,
        switches: if scope.per_cpu {
            Switches::Traced
        } else {
            Switches::None
        },
        filter_slots: FilterSlots::default(),
        obstacle: None,
        environment: None,
        notes,
        metadata: Box::new(Spe {
            pmu_type: first.attr.kind,
            cpus: described,
            midr: sysfs.midr(covered[0]),
        }),
        units,
    })
}

/// A CPU's words in the header. Its model tells perf what the data sources mean.
fn describe(sysfs: &Sysfs, pmu: &Device, cpu: u32) -> Result<[u64; CPU_WORDS]> {
    let midr = sysfs.midr(cpu).and_then(|text| super::number(&text));
    let parameters = 4;
    Ok([
        CPU_MAGIC,
        cpu.into(),
        parameters,
        midr.unwrap_or(0),
        pmu.kind.into(),
        pmu.files.decimal("caps/min_interval")?.unwrap_or(0),
        pmu.files.hex("caps/event_filter")?.unwrap_or(0),
    ])
}

/// `None` if the PMU serves none of the scope's CPUs.
fn unit(
    pmu: &Device,
    spec: &EventSpec,
    scope: Scope,
    notes: &mut Vec<String>,
) -> Result<Option<Unit>> {
    let mut cpus = scope.cpus.to_vec();
    if let Some(served) = pmu.files.cpu_list("cpumask")? {
        cpus.retain(|cpu| served.contains(cpu));
    }
    if cpus.is_empty() {
        return Ok(None);
    }
    let shortest = pmu.files.decimal("caps/min_interval")?;
    let mut attr = Attr::new(pmu.kind);
    attr.sample_period = shortest.unwrap_or(FALLBACK_PERIOD);
    // These bits tell perf which fields its made-up samples should have.
    attr.sample_type |= SampleType::DATA_SRC;
    if scope.per_cpu {
        pmu.set(&mut attr, "ts_enable", 1)?;
    }
    pmu.apply(&mut attr, spec)?;
    // Older drivers raise a period to `min_interval` without a word. Those that
    // have `event_filter` are new enough to take it as advice.
    let least = match pmu.files.text("caps/event_filter") {
        Some(_) => Some(LEAST_PERIOD),
        None => shortest,
    };
    if let Some(least) = least.filter(|least| attr.sample_period < *least) {
        notes.push(format!(
            "{} samples no more often than once in {least} operations, so that is the period",
            pmu.name
        ));
        attr.sample_period = least;
    }
    if pmu.get(&attr, "pa_enable")? != 0 {
        attr.sample_type |= SampleType::PHYS_ADDR;
    }
    let name = match spec.name.strip_prefix(&spec.pmu) {
        Some(terms) if terms.starts_with(['/', ':']) => format!("{}{terms}", pmu.name),
        _ => spec.name.clone(),
    };
    Ok(Some(Unit {
        pmu: pmu.name.clone(),
        name,
        attr,
        cpus,
    }))
}

impl Metadata for Spe {
    /// perf's second layout, but with the PMU's type in place of the version. perf 6.1 looks
    /// for the type there, and later ones ask only that the version is not 1.
    fn auxtrace_info(&self, _: &Facts) -> (u32, Vec<u64>) {
        let pmu_type = self.pmu_type.into();
        let words = match self.cpus.len() {
            count @ ..=MOST_CPUS => {
                let header = [pmu_type, HEADER_WORDS as u64, pmu_type, count as u64];
                [&header, self.cpus.as_flattened()].concat()
            }
            _ => vec![pmu_type, 0],
        };
        (auxtrace_type::ARM_SPE, words)
    }

    fn cpuid(&self) -> Option<String> {
        self.midr.clone()
    }
}
