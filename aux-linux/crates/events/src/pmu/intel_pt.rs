//! Intel Processor Trace: perf's defaults and checks, and what its decoder needs.

use aux_core::Driver;
use zerocopy::IntoBytes;

use super::{
    Abilities, Advice, Configured, Device, EventSpec, FilterSlots, PmuEvent, Scope, Switches, Sysfs,
};
use aux_base::mention::PER_THREAD;
use aux_base::{Error, Result};
use aux_core::{Attr, AttrFlags};
use aux_perfdata::header::{IntelPt, TraceHeader};
use aux_sys::cpu::cpuid;

/// Terms whose values the hardware lists in a bitmap.
const PERIODS: [(&str, &str); 3] = [
    ("cyc_thresh", "caps/cycle_thresholds"),
    ("mtc_period", "caps/mtc_periods"),
    ("psb_period", "caps/psb_periods"),
];

/// Terms that the driver refuses, with a bare EINVAL, unless the hardware has a capability.
const CAPABILITIES: [(&str, &str); 6] = [
    ("cyc", "caps/psb_cyc"),
    ("mtc", "caps/mtc"),
    ("ptw", "caps/ptwrite"),
    ("pwr_evt", "caps/power_event_trace"),
    ("event", "caps/event_trace"),
    ("notnt", "caps/tnt_disable"),
];

const VMX: &str = "VMX is on, and this CPU cannot trace while it is; stop all virtual machines, \
                   then `modprobe -r kvm_intel`";

pub(super) fn configure(sysfs: &Sysfs, spec: &EventSpec, scope: Scope) -> Result<Configured> {
    super::refuse_sink(spec)?;
    let pmu = Device::open(sysfs, &spec.pmu)?;
    let mut attr = defaults(&pmu)?;
    // A decoder can start only at a sync packet, and a sample is short.
    if let Some(period) = pmu.field("psb_period")?.filter(|_| scope.is_sampled) {
        period.set(&mut attr, 0);
    }
    pmu.apply(&mut attr, spec)?;
    // As in perf: KVM keeps guests out of the host's trace only in its host-guest mode.
    if !spec.names_guests() {
        let mode = sysfs.text("module/kvm_intel/parameters/pt_mode");
        attr.flags
            .set(AttrFlags::EXCLUDE_GUEST, mode.as_deref() == Some("1"));
    }
    let mut notes = Vec::new();
    if spec.sets("pt") && pmu.get(&attr, "pt")? == 0 {
        notes.push("pt=0 makes no sense, so it is 1".into());
        pmu.set(&mut attr, "pt", 1)?;
    }
    check(&pmu, &attr)?;

    let has_clock = pmu.get(&attr, "tsc")? == 1;
    let timed = scope.per_cpu && has_clock;
    if scope.per_cpu && !timed {
        notes.push(format!(
            "without tsc, perf cannot tell which task ran on a CPU; consider {PER_THREAD}"
        ));
    }
    let [denominator, numerator, ..] = cpuid(0x15).unwrap_or_default();
    let header = IntelPt {
        pmu_type: pmu.kind,
        tsc_mask: pmu.mask("tsc")?,
        noretcomp_mask: pmu.mask("noretcomp")?,
        mtc_mask: pmu.mask("mtc")?,
        mtc_period_mask: pmu.mask("mtc_period")?,
        cyc_mask: pmu.mask("cyc")?,
        tsc_ctc_numerator: numerator.into(),
        tsc_ctc_denominator: denominator.into(),
        max_non_turbo_ratio: pmu.files.decimal("max_nonturbo_ratio")?.unwrap_or(0),
        event_trace: pmu.files.hex("caps/event_trace")?.unwrap_or(0),
        ..IntelPt::default()
    };
    Ok(Configured {
        driver: Driver::IntelPt,
        promises_flow: pmu.field("branch")?.is_none() || pmu.get(&attr, "branch")? != 0,
        switches: if timed { Switches::All } else { Switches::None },
        filter_slots: FilterSlots {
            ranges: pmu.filter_slots()?,
            addresses: 0,
        },
        obstacle: None,
        // A JIT then stamps its dump with the TSC, without which `perf inject --jit` refuses it.
        environment: Some("JITDUMP_USE_ARCH_TIMESTAMP=1"),
        events: vec![PmuEvent {
            pmu: pmu.name,
            name: spec.name.clone(),
            attr,
            cpus: scope.cpus.to_vec(),
        }],
        notes,
        abilities: Abilities {
            has_period: false,
            has_clock,
            serves_samples: true,
            pauses: true,
        },
        advice: Advice {
            if_partial: Some(VMX),
            ..Advice::default()
        },
        header: TraceHeader::IntelPt(header),
        cpuid: model(),
    })
}

fn defaults(pmu: &Device) -> Result<Attr> {
    let capability = |file, absent| Ok::<_, Error>(pmu.files.hex(file)?.unwrap_or(absent));
    let mut terms = vec![("tsc", 1)];
    let mtc_periods = capability("caps/mtc_periods", 0)?;
    if capability("caps/mtc", 1)? != 0 && mtc_periods != 0 {
        terms.extend([("mtc", 1), ("mtc_period", default_period(mtc_periods))]);
        let psb_periods = capability("caps/psb_periods", 0)?;
        if capability("caps/psb_cyc", 1)? != 0 && psb_periods != 0 {
            terms.push(("psb_period", default_period(psb_periods)));
        }
    }
    if pmu.field("pt")?.is_some() && pmu.field("branch")?.is_some() {
        terms.extend([("pt", 1), ("branch", 1)]);
    }
    let mut attr = Attr::new(pmu.kind);
    for (term, value) in terms {
        if let Some(field) = pmu.field(term)? {
            field.set(&mut attr, value);
        }
    }
    Ok(attr)
}

/// The largest supported value up to 3, or else the smallest.
fn default_period(supported: u64) -> u64 {
    (supported & 0b1111)
        .checked_ilog2()
        .unwrap_or(supported.trailing_zeros())
        .into()
}

fn check(pmu: &Device, attr: &Attr) -> Result<()> {
    for (term, file) in PERIODS {
        let supported = pmu.files.hex(file)?.unwrap_or(0) | 1;
        let is_supported = |value: &u64| *value < 64 && supported >> value & 1 == 1;
        let value = pmu.get(attr, term)?;
        if !is_supported(&value) {
            let choices: Vec<_> = (0..64)
                .filter(is_supported)
                .map(|value| value.to_string())
                .collect();
            return Err(Error::usage(format!(
                "intel_pt: this CPU does not support {term}={value}; the choices are {}",
                choices.join(", ")
            )));
        }
    }
    for (term, file) in CAPABILITIES {
        if pmu.get(attr, term)? != 0 && pmu.files.hex(file)? == Some(0) {
            return Err(Error::usage(format!(
                "intel_pt: this CPU does not support {term} ({file} is 0); remove the term"
            )));
        }
    }
    Ok(())
}

/// The CPU's model, as perf's CPUID feature holds it.
fn model() -> Option<String> {
    let [_, first, third, second] = cpuid(0)?;
    let vendor = [first, second, third];
    let [signature, ..] = cpuid(1)?;
    let (mut family, mut model) = (signature >> 8 & 0xf, signature >> 4 & 0xf);
    if family == 0xf {
        family += signature >> 20 & 0xff;
    }
    if family >= 6 {
        model += signature >> 12 & 0xf0;
    }
    let vendor = String::from_utf8_lossy(vendor.as_bytes());
    Some(format!("{vendor},{family},{model},{}", signature & 0xf))
}
