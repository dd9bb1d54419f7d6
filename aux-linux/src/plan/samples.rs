//! Room for a ring of samples beside each pair of rings.

use aux_base::Bytes;
use aux_base::mention::RING_SIZES;
use aux_core::Driver;

use super::{Machine, Plan, RingSizes};
use crate::{Error, ErrorKind, Result};

/// What perf gives a privileged user.
const DEFAULT_BYTES: u64 = 512 << 10;

impl Machine {
    /// As [`plan`](Self::plan), with rings for samples of at least `least` bytes, a power of two.
    /// The trace comes first: samples get what it leaves, and it shrinks only if that is too little.
    pub(crate) fn plan_beside_samples(
        &self,
        (driver, rings, sizes, overwrite): (Driver, usize, RingSizes, bool),
        least: u64,
    ) -> Result<Plan> {
        let (mut plan, page) = (
            self.plan(driver, rings, sizes, overwrite)?,
            self.page.bytes(),
        );
        let least = least.max(page);
        while plan.spare_bytes() < least + page {
            plan = plan.with_less_room().ok_or_else(|| {
                let message = format!(
                    "each of {rings} rings needs another of {} for samples, and the locked memory has no room \
                     for that; lower {RING_SIZES}, or raise `ulimit -l` by {} KiB",
                    Bytes(least),
                    ((least + page) * rings as u64) >> 10
                );
                Error::new(ErrorKind::DoesNotFit, message)
            })?;
        }
        let given = sizes.data(self.page, &mut Vec::new())?;
        let wanted = given
            .map_or(DEFAULT_BYTES, |given| given.bytes())
            .max(least);
        plan.request.samples = (least, wanted.min(1 << (plan.spare_bytes() - page).ilog2()));
        Ok(plan)
    }
}

impl Plan {
    /// What each mapping could still lock.
    fn spare_bytes(&self) -> u64 {
        let each = self.rings.locked_bytes() / u64::from(self.rings.count);
        self.request.room().saturating_sub(each)
    }

    /// The size of each ring of samples, which shrinks with the others if the kernel refuses them.
    pub(crate) fn sample_bytes(&self) -> usize {
        let (least, most) = self.request.samples;
        (2 * self.rings.data.bytes()).clamp(least, most) as usize
    }
}

#[cfg(test)]
mod tests {
    use aux_core::sizing::PageSize;

    use super::*;
    use crate::plan::Memlock;

    #[test]
    fn samples_get_what_the_trace_leaves() {
        let kibibytes = |memlock: u64, sizes: &str| {
            let mut machine = Machine::current().unwrap();
            (machine.page, machine.cpus, machine.mlock_kb) = (PageSize::Kib4, 2, 516);
            (machine.memlock, machine.memory_bytes) = (Memlock::Bytes(memlock << 10), 1 << 40);
            let request = (Driver::IntelPt, 2, sizes.parse().unwrap_or_default(), false);
            let plan = machine.plan_beside_samples(request, 64 << 10).ok()?;
            Some([plan.aux_bytes(), plan.data_bytes(), plan.sample_bytes()].map(|it| it >> 10))
        };
        assert_eq!(kibibytes(65536, ""), Some([4096, 256, 512]));
        assert_eq!(kibibytes(8192, ""), Some([4096, 256, 128]));
        assert_eq!(kibibytes(0, ""), Some([256, 128, 64]));
        assert_eq!(kibibytes(65536, "2M"), Some([4096, 2048, 2048]));
        assert_eq!(kibibytes(0, "256K,256K"), None);
    }
}
