//! How the recording describes itself: as Intel PT from a PMU named `step`.

use aux_core::{Attr, AttrFlags, SampleType, TimeConv};
use rustix::time::{ClockId, clock_gettime};

use aux_perfdata::description::Description;
use aux_perfdata::encode::EventDesc;
use aux_perfdata::header::{Circumstances, IntelPt, TraceHeader};
use aux_perfdata::layout::STEP_PMU_TYPE;

pub(super) const EVENT_ID: u64 = 1;

// The `config` bits of Intel PT's terms.
const PT: u64 = 1 << 0;
const TSC: u64 = 1 << 10;
const NORETCOMP: u64 = 1 << 11;
const BRANCH: u64 = 1 << 13;

pub(super) fn attr() -> Attr {
    let mut attr = Attr::new(STEP_PMU_TYPE);
    attr.config = PT | TSC | NORETCOMP | BRANCH;
    attr.sample_type |= SampleType::TIME | SampleType::CPU;
    attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::TASK;
    attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::COMM | AttrFlags::COMM_EXEC;
    attr
}

pub(super) fn description(name: String, online_cpus: Vec<u32>, time: TimeConv) -> Description {
    let mut header = TraceHeader::IntelPt(IntelPt {
        pmu_type: STEP_PMU_TYPE,
        tsc_mask: TSC,
        noretcomp_mask: NORETCOMP,
        ..IntelPt::default()
    });
    let time = Some(time);
    header.set_circumstances(Circumstances {
        time,
        ..Circumstances::default()
    });
    Description {
        events: vec![EventDesc {
            attr: attr(),
            name,
            ids: vec![EVENT_ID],
        }],
        pmus: vec![(STEP_PMU_TYPE, "step".into())],
        online_cpus,
        header,
        cpuid: None,
        time,
        promises_flow: false,
    }
}

/// A counter for TSC packets, and its conversion to `CLOCK_MONOTONIC`.
///
/// It counts nanoseconds, so it needs no calibration. It starts from the real TSC, because a
/// decoder takes the byte that the packets lack from the real TSC in each chunk's header. No
/// two readings are equal, so trace and records have one order even on a coarse clock.
pub(super) fn clock(tsc: u64) -> (impl FnMut() -> u64, TimeConv) {
    let monotonic = || {
        let now = clock_gettime(ClockId::Monotonic);
        now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
    };
    let mut last = tsc;
    let zero = monotonic().wrapping_sub(last);
    let counter = move || {
        last = monotonic().wrapping_sub(zero).max(last + 1);
        last
    };
    (
        counter,
        TimeConv {
            shift: 0,
            mult: 1,
            zero,
            cycles: 0,
            mask: u64::MAX,
        },
    )
}
