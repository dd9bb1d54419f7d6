//! Arm's Statistical Profiling Extension: one PMU for each kind of core.

use aux_core::Driver;

use super::{
    Abilities, Advice, Configured, Device, EventSpec, FilterSlots, PmuEvent, Scope, Switches, Sysfs,
};
use aux_base::quantity::number;
use aux_base::{Error, Result, cpus};
use aux_core::{Attr, SampleType};
use aux_perfdata::header::{Spe, SpeCpu, TraceHeader};

/// perf's period where the driver does not name its shortest.
const FALLBACK_PERIOD: u64 = 4096;

/// The shortest period that the hardware's register holds.
const LEAST_PERIOD: u64 = 256;

pub(super) fn configure(sysfs: &Sysfs, spec: &EventSpec, scope: Scope) -> Result<Configured> {
    super::refuse_sink(spec)?;
    let (mut events, mut described, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for name in sysfs.pmus().entries() {
        // A thread's ring can serve only one PMU.
        if spec.selects(&name) && (scope.per_cpu || events.is_empty()) {
            let pmu = Device::open(sysfs, &name)?;
            if let Some(event) = event(&pmu, spec, scope, &mut notes)? {
                for &cpu in &event.cpus {
                    described.push(describe(sysfs, &pmu, cpu)?);
                }
                events.push(event);
            }
        }
    }
    let Some(first) = events.first() else {
        return Err(Error::usage(format!(
            "{} does not serve CPU {}; choose other CPUs, or arm_spe// for every SPE PMU",
            spec.pmu,
            cpus::List(scope.cpus)
        )));
    };
    let covered: Vec<u32> = events.iter().flat_map(|event| event.cpus.clone()).collect();
    let why = match (scope.per_cpu, first.pmu == spec.pmu) {
        (true, false) => "no SPE".into(),
        _ => format!(
            "outside {}; arm_spe//, recorded per CPU, uses every SPE PMU",
            first.pmu
        ),
    };
    notes.extend(super::uncovered(scope.cpus, &covered, &why));
    let discards = Device::open(sysfs, &first.pmu)?.get(&first.attr, "discard")? != 0;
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
        abilities: Abilities {
            has_period: true,
            ..Abilities::default()
        },
        advice: Advice {
            discards,
            if_empty: Some(match discards {
                true => "the term discard throws it away",
                false => "the command may have been shorter than the sampling period",
            }),
            ..Advice::default()
        },
        header: TraceHeader::Spe(Spe {
            newer_version: None,
            pmu_type: first.attr.kind,
            cpus: described,
        }),
        cpuid: sysfs.midr(covered[0]),
        promises_flow: false,
        events,
    })
}

fn describe(sysfs: &Sysfs, pmu: &Device, cpu: u32) -> Result<SpeCpu> {
    Ok(SpeCpu {
        cpu: cpu.into(),
        midr: sysfs.midr(cpu).and_then(|text| number(&text)).unwrap_or(0),
        pmu_type: pmu.kind.into(),
        min_interval: pmu.files.decimal("caps/min_interval")?.unwrap_or(0),
        event_filter: pmu.files.hex("caps/event_filter")?.unwrap_or(0),
    })
}

/// `None` if the PMU serves none of the scope's CPUs.
fn event(
    pmu: &Device,
    spec: &EventSpec,
    scope: Scope,
    notes: &mut Vec<String>,
) -> Result<Option<PmuEvent>> {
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
    Ok(Some(PmuEvent {
        pmu: pmu.name.clone(),
        name,
        attr,
        cpus,
    }))
}
