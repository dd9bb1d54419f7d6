//! Arm's Statistical Profiling Extension: one PMU for each kind of core.

use aux_core::Driver;

use super::{Configured, Device, EventSpec, Facts, Metadata, Scope, Switches, Sysfs, Unit};
use crate::attr::Attr;
use crate::perfdata::layout::auxtrace_type;
use crate::{Error, Result, cpus};

/// Bits of the sample type that tell perf which fields its made-up samples should have.
const DATA_SRC: u64 = 1 << 15;
const PHYS_ADDR: u64 = 1 << 19;

/// perf's period where the driver does not name its shortest.
const FALLBACK_PERIOD: u64 = 4096;

struct Spe {
    pmu_type: u32,
    midr: Option<String>,
}

pub(super) fn configure(sysfs: &Sysfs, spec: &EventSpec, scope: Scope) -> Result<Configured> {
    super::refuse_sink(spec)?;
    let (mut units, mut notes) = (Vec::new(), Vec::new());
    for name in sysfs.pmus().entries() {
        // A thread's ring can serve only one PMU.
        if spec.selects(&name) && (scope.per_cpu || units.is_empty()) {
            units.extend(unit(Device::open(sysfs, &name)?, spec, scope, &mut notes)?);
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
        filter_slots: 0,
        notes,
        metadata: Box::new(Spe {
            pmu_type: first.attr.kind,
            midr: sysfs.midr(covered[0]),
        }),
        units,
    })
}

/// `None` if the PMU serves none of the scope's CPUs.
fn unit(
    pmu: Device,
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
    attr.sample_type |= DATA_SRC;
    if scope.per_cpu {
        pmu.set(&mut attr, "ts_enable", 1)?;
    }
    pmu.apply(&mut attr, spec)?;
    if let Some(shortest) = shortest.filter(|shortest| attr.sample_period < *shortest) {
        notes.push(format!(
            "{} samples no more often than once in {shortest} operations, so that is the period",
            pmu.name
        ));
        attr.sample_period = shortest;
    }
    if pmu.get(&attr, "pa_enable")? != 0 {
        attr.sample_type |= PHYS_ADDR;
    }
    let name = match spec.name.strip_prefix(&spec.pmu) {
        Some(terms) if terms.starts_with(['/', ':']) => format!("{}{terms}", pmu.name),
        _ => spec.name.clone(),
    };
    Ok(Some(Unit {
        pmu: pmu.name,
        name,
        attr,
        cpus,
    }))
}

impl Metadata for Spe {
    /// The first version, since perf 6.1 reads the second as an empty recording.
    fn auxtrace_info(&self, _: &Facts) -> (u32, Vec<u64>) {
        (auxtrace_type::ARM_SPE, vec![self.pmu_type.into(), 0])
    }

    fn cpuid(&self) -> Option<String> {
        self.midr.clone()
    }
}
