//! Whether the scheduler shares the CPU among sessions first, and only then among their threads.

use std::fs;
use std::path::Path;

use crate::cgroup::{MOUNT, has_cpu_controller};

/// Whether a new session would get a share of its own.
pub(crate) fn has_autogroup() -> bool {
    let cgroups = || fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    fs::read("/proc/sys/kernel/sched_autogroup_enabled").is_ok_and(|on| on == b"1\n")
        && !is_under_cpu_controller(&cgroups(), Path::new(MOUNT))
}

/// There sessions count for nothing. `cgroups` lists ours, a line for each hierarchy.
fn is_under_cpu_controller(cgroups: &str, mount: &Path) -> bool {
    cgroups.lines().any(|line| {
        let mut fields = line.splitn(3, ':').skip(1);
        let (controllers, path) = (fields.next().unwrap_or(""), fields.next().unwrap_or("/"));
        if !controllers.is_empty() {
            return path != "/" && controllers.split(',').any(|name| name == "cpu");
        }
        // The true root has no weight, but a container's does. What a cgroup has, so have those above it.
        let topmost = path.split('/').nth(1).unwrap_or("");
        ["", topmost]
            .iter()
            .any(|name| has_cpu_controller(&mount.join(name)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_controlled(cgroups: &str, weighted: Option<&str>) -> bool {
        let mount = tempfile::tempdir().unwrap();
        for folder in weighted.map(|name| mount.path().join(name)).iter() {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join("cpu.weight"), "100\n").unwrap();
        }
        is_under_cpu_controller(cgroups, mount.path())
    }

    #[test]
    fn only_the_cpu_controller_takes_the_place_of_sessions() {
        let login = "0::/user.slice/user-1000.slice/session-3.scope\n";
        assert!(is_controlled(login, Some("user.slice")));
        assert!(!is_controlled(login, None));
        assert!(is_controlled("0::/\n", Some("")), "a container");
        assert!(!is_controlled("0::/\n", Some("user.slice")));
        assert!(!is_controlled("", None));

        assert!(is_controlled(
            "3:cpuset:/\n2:cpu,cpuacct:/a:b\n0::/\n",
            None
        ));
        assert!(!is_controlled("3:cpuset:/a\n2:cpuacct:/a\n1:cpu:/\n", None));
    }
}
