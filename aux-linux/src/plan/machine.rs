//! The facts about a machine and a process that bound their rings.

use aux_core::sizing::{Budget, PageSize};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use crate::{Error, ErrorKind, Result, cpus};
use aux_host::{Sysfs, has_capability};

/// A machine's limits on perf rings, as they apply to one process. Change the fields of
/// [`Machine::current`] to describe another.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Machine {
    /// The base page size.
    pub page: PageSize,
    /// How many CPUs are online.
    pub cpus: u32,
    /// The sysctl `kernel.perf_event_mlock_kb`.
    pub mlock_kb: u32,
    /// `RLIMIT_MEMLOCK`.
    pub memlock: Memlock,
    /// What the process has pinned already.
    pub pinned_bytes: u64,
    /// RAM, or the address space if that is smaller. `u64::MAX` when unknown.
    pub memory_bytes: u64,
}

/// Whether `RLIMIT_MEMLOCK` applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memlock {
    /// It does, and is this.
    Bytes(u64),
    /// It does not, for this reason.
    Lifted(&'static str),
}

impl Machine {
    /// Reads this machine's limits for the calling process. It needs no PMU, and
    /// takes the kernel's default for a setting that `/proc` or `/sys` does not show.
    ///
    /// # Errors
    ///
    /// If the page size is not 4, 16 or 64 KiB, or a setting is not a number.
    pub fn current() -> Result<Self> {
        let page_bytes = rustix::param::page_size();
        let page = PageSize::from_bytes(page_bytes as u64).ok_or_else(|| {
            let message =
                format!("pages of {page_bytes} bytes are not supported: only 4, 16 and 64 KiB are");
            Error::new(ErrorKind::Unsupported, message)
        })?;
        let mlock_kb = Sysfs::proc().parsed("sys/kernel/perf_event_mlock_kb", |text| {
            text.parse::<i32>().ok()
        })?;
        // The kernel counts its own CPUs, whatever `SYSFS_PATH` says.
        let online = Sysfs::at("/sys").parsed("devices/system/cpu/online", |text| {
            cpus::parse(text).ok().filter(|cpus| !cpus.is_empty())
        })?;
        let system = rustix::system::sysinfo();
        let ram = u128::from(system.totalram) * u128::from(system.mem_unit);
        Ok(Self {
            page,
            cpus: match online {
                Some(cpus) => cpus.len() as u32,
                None => rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count()),
            },
            // The kernel widens a negative value to a huge unsigned one.
            mlock_kb: mlock_kb.map_or(Budget::default_mlock_kb(page), i32::cast_unsigned),
            memlock: current_memlock()?,
            pinned_bytes: Sysfs::proc()
                .parsed("self/status", pinned_bytes)?
                .unwrap_or(0),
            memory_bytes: ram.min(isize::MAX as u128) as u64,
        })
    }

    /// The rings of `step//`, which are ordinary memory.
    #[cfg(all(feature = "step", target_arch = "x86_64"))]
    pub(crate) fn plan_in_memory(sizes: super::RingSizes, overwrite: bool) -> Result<super::Plan> {
        let mut machine = Self::current()?;
        machine.memlock = Memlock::Lifted("the rings are ordinary memory");
        machine.draft(aux_core::Driver::IntelPt, 1, sizes, overwrite)
    }

    /// How much memory its rings may lock.
    pub fn budget(&self) -> Budget {
        let budget = Budget::new(self.page, self.cpus, self.mlock_kb).pinned(self.pinned_bytes);
        match self.memlock {
            Memlock::Bytes(bytes) => budget.memlock(bytes),
            Memlock::Lifted(_) => budget,
        }
    }
}

fn current_memlock() -> Result<Memlock> {
    let paranoid = Sysfs::proc().parsed("sys/kernel/perf_event_paranoid", |text| {
        text.parse::<i32>().ok()
    })?;
    Ok(match getrlimit(Resource::Memlock).current {
        _ if has_capability(CapabilitySet::IPC_LOCK) => Memlock::Lifted("CAP_IPC_LOCK"),
        _ if paranoid.is_some_and(|level| level < 0) => {
            Memlock::Lifted("perf_event_paranoid is -1")
        }
        None => Memlock::Lifted("unlimited"),
        Some(bytes) => Memlock::Bytes(bytes),
    })
}

fn pinned_bytes(status: &str) -> Option<u64> {
    match status.lines().find_map(|line| line.strip_prefix("VmPin:")) {
        Some(size) => aux_base::quantity::parse_bytes(size).ok(),
        None => Some(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pinned_memory_is_read_from_the_status_file() {
        assert_eq!(
            pinned_bytes("VmLck:\t 8 kB\nVmPin:\t      12 kB\n"),
            Some(12 << 10)
        );
        assert_eq!(pinned_bytes("Name:\tsh\n"), Some(0));
        assert_eq!(pinned_bytes("VmPin:\tlots\n"), None);
    }
}
