//! The locked-memory budget that `perf_mmap` charges.
//!
//! Pages come first from the user's allowance, `perf_event_mlock_kb` for each
//! online CPU. The rest spill to the process, where `RLIMIT_MEMLOCK` bounds them.

use core::fmt;

use super::{PageSize, RingSize};

/// A set of like mappings: each a control page, a data ring and an AUX ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Rings {
    /// How many: one for each CPU, or for each thread.
    pub count: u32,
    /// The size of each data ring.
    pub data: RingSize,
    /// The size of each AUX ring.
    pub aux: RingSize,
}

impl Rings {
    /// `count` mappings of these sizes.
    pub const fn new(count: u32, data: RingSize, aux: RingSize) -> Self {
        Self { count, data, aux }
    }

    /// The memory that all of them lock, saturating.
    pub const fn locked_bytes(self) -> u64 {
        control_and_data_bytes(self.data)
            .saturating_add(self.aux.bytes())
            .saturating_mul(self.count as u64)
    }
}

const fn control_and_data_bytes(data: RingSize) -> u64 {
    data.bytes().saturating_add(data.page_size().bytes())
}

/// What one process may lock for perf rings.
///
/// The user's other processes draw on the same allowance, and the kernel does
/// not say by how much. A budget assumes that they hold none of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Budget {
    page: PageSize,
    cpus: u32,
    mlock_kb: u32,
    memlock_pages: Option<u64>,
    pinned_pages: u64,
}

impl Budget {
    /// The budget of a privileged process on a machine with `cpus` online and
    /// `perf_event_mlock_kb` at `mlock_kb`. It has no limit until one is
    /// [given](Self::memlock).
    pub const fn new(page: PageSize, cpus: u32, mlock_kb: u32) -> Self {
        Self {
            page,
            cpus,
            mlock_kb,
            memlock_pages: None,
            pinned_pages: 0,
        }
    }

    /// The kernel's default for `perf_event_mlock_kb`: 512 KiB and a page.
    pub const fn default_mlock_kb(page: PageSize) -> u32 {
        ((page.bytes() / 1024) as u32).saturating_add(512)
    }

    /// Applies a soft `RLIMIT_MEMLOCK`. The kernel does so unless the process has
    /// `CAP_IPC_LOCK` or `perf_event_paranoid` is -1.
    #[must_use]
    pub const fn memlock(mut self, bytes: u64) -> Self {
        self.memlock_pages = Some(self.page.pages_in(bytes));
        self
    }

    /// Counts the memory that the process has already pinned: its `VmPin`.
    #[must_use]
    pub const fn pinned(mut self, bytes: u64) -> Self {
        self.pinned_pages = self.page.pages_in(bytes);
        self
    }

    /// The user's allowance over all CPUs.
    pub const fn allowance_bytes(self) -> u64 {
        self.page.bytes_in(self.allowance_pages())
    }

    /// The part of `rings` that exceeds the allowance and so counts against
    /// `RLIMIT_MEMLOCK`.
    pub const fn spill_bytes(self, rings: Rings) -> u64 {
        rings.locked_bytes().saturating_sub(self.allowance_bytes())
    }

    /// The most that can be locked, or `None` when there is no limit.
    pub const fn available_bytes(self) -> Option<u64> {
        let Some(limit) = self.memlock_pages else {
            return None;
        };
        // A process already over its limit is refused even the allowance.
        Some(match limit.checked_sub(self.pinned_pages) {
            Some(spare) => self
                .page
                .bytes_in(spare.saturating_add(self.allowance_pages())),
            None => 0,
        })
    }

    /// Whether the kernel lets `rings` be locked.
    ///
    /// # Errors
    ///
    /// Where `mmap` would fail with `EPERM`: the settings that would let it pass.
    pub const fn check(self, rings: Rings) -> Result<(), Shortfall> {
        let wanted_bytes = rings.locked_bytes();
        match self.available_bytes() {
            // No sum of whole pages is u64::MAX, unless it saturated.
            Some(available_bytes) if wanted_bytes > available_bytes || wanted_bytes == u64::MAX => {
                let pinned_bytes = self.page.bytes_in(self.pinned_pages);
                Err(Shortfall {
                    wanted_bytes,
                    available_bytes,
                    memlock_bytes: self.spill_bytes(rings).saturating_add(pinned_bytes),
                    mlock_kb: self.mlock_kb_for(wanted_bytes),
                })
            }
            _ => Ok(()),
        }
    }

    /// The largest AUX ring that can be locked and allocated `count` times,
    /// each beside a `data` ring; `None` when not even a page can.
    pub const fn largest_aux(self, count: u32, data: RingSize) -> Option<RingSize> {
        let ceiling = RingSize::max_aux(self.page);
        let Some(available) = self.available_bytes() else {
            return Some(ceiling);
        };
        let Some(each) = available.checked_div(count as u64) else {
            return Some(ceiling);
        };
        match each.saturating_sub(control_and_data_bytes(data)) {
            room if room >= ceiling.bytes() => Some(ceiling),
            room => RingSize::at_most(room, self.page),
        }
    }

    const fn allowance_pages(self) -> u64 {
        let per_cpu = self
            .page
            .pages_in((self.mlock_kb as u64).saturating_mul(1024));
        per_cpu.saturating_mul(self.cpus as u64)
    }

    const fn mlock_kb_for(self, wanted_bytes: u64) -> Option<u32> {
        let Some(limit) = self.memlock_pages else {
            return None;
        };
        let Some(spare) = limit.checked_sub(self.pinned_pages) else {
            return None;
        };
        if self.cpus == 0 || wanted_bytes == u64::MAX {
            return None;
        }
        let missing = self.page.pages_in(wanted_bytes).saturating_sub(spare);
        let kb = self.page.bytes_in(missing.div_ceil(self.cpus as u64)) / 1024;
        // The sysctl is an `int`.
        if kb <= i32::MAX as u64 {
            Some(kb as u32)
        } else {
            None
        }
    }
}

/// Rings that exceed a [`Budget`], and either setting that would admit them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Shortfall {
    /// What the rings would lock.
    pub wanted_bytes: u64,
    /// What the allowance and `RLIMIT_MEMLOCK` leave between them.
    pub available_bytes: u64,
    /// The lowest `RLIMIT_MEMLOCK` that admits the rings.
    pub memlock_bytes: u64,
    /// The lowest `perf_event_mlock_kb` that does. There is none when the
    /// process has already pinned more than its limit.
    pub mlock_kb: Option<u32>,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wanted, available) = (self.wanted_bytes, self.available_bytes);
        write!(
            f,
            "the rings would lock {wanted} bytes, and {available} are allowed"
        )
    }
}

impl core::error::Error for Shortfall {}
