//! Which rings fit here.

use aux_core::Driver;
use aux_linux::plan::{Machine, Memlock, RingSizes};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Memory {
    /// What `perf_event_mlock_kb` gives all of this user's rings.
    pub allowance_bytes: u64,
    /// `None` where `RLIMIT_MEMLOCK` does not apply.
    pub memlock_bytes: Option<u64>,
    /// With a ring on each CPU; these three are 0 if none fits.
    pub data_bytes: u64,
    pub aux_bytes: u64,
    pub max_aux_bytes: u64,
}

impl Memory {
    pub fn plan(machine: &Machine) -> Self {
        // The drivers differ only in rings of a few pages.
        let plan = |sizes| machine.plan(Driver::IntelPt, machine.cpus as usize, sizes, false);
        let (data_bytes, aux_bytes) = plan(RingSizes::default()).map_or((0, 0), |plan| {
            (plan.data_bytes() as u64, plan.aux_bytes() as u64)
        });
        let sizes = RingSizes::default().data_bytes(data_bytes);
        let mut max_aux_bytes = aux_bytes;
        while max_aux_bytes > 0 && plan(sizes.aux_bytes(2 * max_aux_bytes)).is_ok() {
            max_aux_bytes *= 2;
        }
        Self {
            allowance_bytes: machine.budget().allowance_bytes(),
            memlock_bytes: match machine.memlock {
                Memlock::Bytes(bytes) => Some(bytes),
                Memlock::Lifted(_) => None,
            },
            data_bytes,
            aux_bytes,
            max_aux_bytes,
        }
    }
}
