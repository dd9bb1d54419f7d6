//! Ring sizes that fit.

use core::mem::MaybeUninit;

use aux_core::sizing::{Budget, PageSize, RingSize, Rings, Watermark};

use crate::{AuxStatus, driver_of, status};

/// What bounds the rings of one process.
#[repr(C)]
pub struct AuxMachine {
    /// The base page size.
    pub page_bytes: u64,
    /// How many CPUs are online.
    pub cpus: u32,
    /// The sysctl kernel.perf_event_mlock_kb.
    pub mlock_kb: u32,
    /// The soft RLIMIT_MEMLOCK, or UINT64_MAX where none applies, as with CAP_IPC_LOCK.
    pub memlock_bytes: u64,
    /// VmPin in /proc/self/status.
    pub pinned_bytes: u64,
}

/// The sizes to map.
#[repr(C)]
pub struct AuxPlan {
    /// Each data ring, without its control page.
    pub data_bytes: u64,
    /// Each AUX ring.
    pub aux_bytes: u64,
    /// For attr.aux_watermark.
    pub watermark_bytes: u32,
    /// The largest AUX ring that would fit; 0 if none would.
    pub largest_aux_bytes: u64,
    /// The lowest RLIMIT_MEMLOCK that admits these rings, if the machine's does not; else 0.
    pub needed_memlock_bytes: u64,
}

/// Rounds the sizes up to what the kernel and the driver take, and says whether so many `rings`
/// of them fit. `plan` is filled in even if they do not.
#[unsafe(no_mangle)]
pub extern "C" fn aux_plan(
    machine: Option<&AuxMachine>,
    driver: u32,
    rings: u32,
    data_bytes: u64,
    aux_bytes: u64,
    plan: Option<&mut MaybeUninit<AuxPlan>>,
) -> AuxStatus {
    status(|| {
        let (machine, driver) = (machine.filter(|_| rings > 0)?, driver_of(driver)?);
        let page = PageSize::from_bytes(machine.page_bytes)?;
        // A smaller ring fills before its reader has been woken.
        let least = 4 * u64::from(Watermark::floor(driver, page).bytes()).max(page.bytes());
        let data = RingSize::at_least(data_bytes, page)?;
        let aux = RingSize::at_least(aux_bytes.max(least), page)?;

        let mut budget =
            Budget::new(page, machine.cpus, machine.mlock_kb).pinned(machine.pinned_bytes);
        if machine.memlock_bytes != u64::MAX {
            budget = budget.memlock(machine.memlock_bytes);
        }
        let shortfall = budget.check(Rings::new(rings, data, aux)).err();
        let allocates = data <= RingSize::max_data(page);
        let largest = budget.largest_aux(rings, data).map_or(0, RingSize::bytes);
        plan?.write(AuxPlan {
            data_bytes: data.bytes(),
            aux_bytes: aux.bytes(),
            watermark_bytes: Watermark::recommended(driver, aux).bytes(),
            largest_aux_bytes: if allocates && largest >= least {
                largest
            } else {
                0
            },
            needed_memlock_bytes: shortfall.map_or(0, |shortfall| shortfall.memlock_bytes),
        });
        Some(match allocates && aux.bytes() <= largest {
            true => AuxStatus::Ok,
            false => AuxStatus::DoesNotFit,
        })
    })
}
