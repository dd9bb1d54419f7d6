//! Why a plan does not fit, and what to change.

use std::fmt;

use aux_core::sizing::{RingSize, Rings, Shortfall};

use aux_base::mention::RING_SIZES;
use aux_base::{Bytes, counted};

use super::{Memlock, Plan};
use crate::{Error, ErrorKind};

const POOL_IS_HELD: &str =
    "other perf rings of this user hold part of the kernel.perf_event_mlock_kb allowance";

/// The limit that a plan runs into.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Limit {
    /// The driver needs a larger AUX ring.
    AuxTooSmall,
    /// The kernel cannot allocate so large an AUX ring.
    AuxTooLarge,
    /// Nor so large a data ring.
    DataTooLarge,
    /// The rings exceed the memory that may be locked.
    LockedMemory(Shortfall),
    /// They exceed all the machine's memory.
    Memory,
}

impl Plan {
    /// Why a [draft](super::Machine::draft) does not fit, and what to change. `None` if it fits.
    pub fn refusal(&self) -> Option<(Limit, Error)> {
        let limit = self.limit()?;
        Some((
            limit,
            Error::new(ErrorKind::DoesNotFit, self.explain(limit)),
        ))
    }

    /// Limits that no setting lifts come first.
    fn limit(&self) -> Option<Limit> {
        let (rings, machine) = (self.rings, &self.request.machine);
        if rings.aux < self.request.least_aux() {
            Some(Limit::AuxTooSmall)
        } else if rings.aux > RingSize::max_aux(machine.page) {
            Some(Limit::AuxTooLarge)
        } else if rings.data > RingSize::max_data(machine.page) {
            Some(Limit::DataTooLarge)
        } else if rings.locked_bytes() > machine.memory_bytes {
            Some(Limit::Memory)
        } else {
            machine.budget().check(rings).err().map(Limit::LockedMemory)
        }
    }

    /// The cause on the first line, then one remedy on each.
    fn explain(&self, limit: Limit) -> String {
        let (rings, request) = (self.rings, &self.request);
        let (machine, page) = (&request.machine, request.machine.page);
        let [data, aux, page_bytes] =
            [rings.data.bytes(), rings.aux.bytes(), page.bytes()].map(Bytes);
        let mut text = match limit {
            Limit::AuxTooSmall => {
                let least = request.least_aux();
                format!(
                    "an AUX ring of {aux} is too small: this PMU needs {} pages, {}",
                    least.pages(),
                    Bytes(least.bytes())
                )
            }
            Limit::AuxTooLarge => {
                let most = Bytes(RingSize::max_aux(page).bytes());
                format!(
                    "an AUX ring of {aux} is too large: with pages of {page_bytes} the kernel's allocator stops at {most}"
                )
            }
            Limit::DataTooLarge => {
                let most = Bytes(RingSize::max_data(page).bytes());
                format!("a data ring of {data} is too large: the kernel's limit is {most}")
            }
            Limit::Memory => format!(
                "{}, more than this machine's memory of {}",
                Demand(rings),
                Bytes(machine.memory_bytes)
            ),
            Limit::LockedMemory(shortfall) => self.explain_shortfall(shortfall),
        };
        if let Some((data, aux)) = request.nearest(request.room()) {
            let which = if matches!(limit, Limit::AuxTooSmall) {
                "smallest"
            } else {
                "largest"
            };
            text += &format!("\n  the {which} that fits is {}", Sizes(data, aux));
        }
        text
    }

    fn explain_shortfall(&self, shortfall: Shortfall) -> String {
        let machine = &self.request.machine;
        let mut text = format!(
            "{}, but the limit is {}: RLIMIT_MEMLOCK of {} and kernel.perf_event_mlock_kb of {} for each of {}",
            Demand(self.rings),
            Bytes(shortfall.available_bytes),
            match machine.memlock {
                Memlock::Bytes(bytes) => Bytes(bytes).to_string(),
                Memlock::Lifted(reason) => reason.into(),
            },
            machine.mlock_kb,
            counted(machine.cpus.into(), "CPU"),
        );
        if machine.pinned_bytes > 0 {
            text += &format!(", with {} already pinned", Bytes(machine.pinned_bytes));
        }
        text += &format!("\n  {}", RaiseMemlock(shortfall.memlock_bytes));
        if let Some(kb) = shortfall.mlock_kb {
            text += &format!("\n  or set `sysctl kernel.perf_event_mlock_kb={kb}`");
        }
        text + "\n  or run with CAP_IPC_LOCK"
    }

    pub(super) fn shrunk_note(&self) -> String {
        format!(
            "{POOL_IS_HELD}: using the smaller rings {}",
            Sizes(self.rings.data, self.rings.aux)
        )
    }

    /// The kernel refused rings that fitted the budget, and mapped at most `largest`.
    pub(super) fn pool_refusal(&self, largest: Option<Rings>) -> Error {
        // Enough even if none of the allowance is free.
        let enough = self.rings.locked_bytes() + self.request.machine.pinned_bytes;
        let smaller = match largest {
            Some(rings) => format!(
                "the largest that fits now is {}",
                Sizes(rings.data, rings.aux)
            ),
            None => "no smaller rings fit now either".into(),
        };
        let text = format!(
            "{}, and the kernel refused: {POOL_IS_HELD}\n  {}\n  or end the other recording\n  {smaller}",
            Demand(self.rings),
            RaiseMemlock(enough)
        );
        Error::new(ErrorKind::DoesNotFit, text)
    }
}

struct Demand(Rings);

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rings = self.0;
        let [data, aux, all] =
            [rings.data.bytes(), rings.aux.bytes(), rings.locked_bytes()].map(Bytes);
        write!(
            f,
            "{} of {data} data and {aux} AUX would lock {all}",
            counted(rings.count.into(), "ring")
        )
    }
}

struct RaiseMemlock(u64);

impl fmt::Display for RaiseMemlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "raise RLIMIT_MEMLOCK to {} with `ulimit -l {}`",
            Bytes(self.0),
            self.0 / 1024
        )
    }
}

/// Data and AUX sizes as a setting to paste: `256K,4M`.
struct Sizes(RingSize, RingSize);

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{RING_SIZES}")?;
        for (before, size) in [(" ", self.0), (",", self.1)] {
            // perf knows no unit above G.
            let step = (size.bytes().ilog2() / 10).min(3);
            let unit = ["B", "K", "M", "G"][step as usize];
            write!(f, "{before}{}{unit}", size.bytes() >> (10 * step))?;
        }
        Ok(())
    }
}
