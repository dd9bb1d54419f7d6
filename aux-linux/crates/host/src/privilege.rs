//! What this process is allowed to do.

use std::os::unix::fs::MetadataExt;

use rustix::thread::{CapabilitySet, capabilities};

use super::Sysfs;

/// The kernel's fixed inode number for the initial user namespace.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

/// What `perf_event_open` lets this process do.
pub struct Privilege {
    pub paranoid: i32,
    pub capable: bool,
}

impl Privilege {
    pub fn current() -> Self {
        let paranoid = Sysfs::proc().text("sys/kernel/perf_event_paranoid");
        Self {
            paranoid: paranoid.and_then(|level| level.parse().ok()).unwrap_or(2),
            capable: has_capability(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
        }
    }

    pub fn may_trace_kernel(&self) -> bool {
        self.capable || self.paranoid <= 1
    }

    pub fn may_trace_cpu_wide(&self) -> bool {
        self.capable || self.paranoid <= 0
    }
}

/// Whether we hold any of `wanted`. Root in a container's own user namespace shows them, to no effect.
pub fn has_capability(wanted: CapabilitySet) -> bool {
    let namespace = std::fs::metadata("/proc/self/ns/user");
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(wanted))
        && namespace.map_or(true, |namespace| namespace.ino() == INITIAL_USER_NAMESPACE)
}

/// Whether a seccomp filter, as containers have, watches our system calls.
pub fn under_seccomp() -> bool {
    let status = Sysfs::proc().text("self/status").unwrap_or_default();
    status.lines().any(|line| {
        line.strip_prefix("Seccomp:")
            .is_some_and(|mode| mode.trim() == "2")
    })
}
