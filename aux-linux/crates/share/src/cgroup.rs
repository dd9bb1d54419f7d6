//! What autogroup and systemd's scopes both need to know of cgroups.

use std::path::Path;

pub(crate) const MOUNT: &str = "/sys/fs/cgroup";

pub(crate) fn has_cpu_controller(cgroup: &Path) -> bool {
    cgroup.join("cpu.weight").exists()
}
