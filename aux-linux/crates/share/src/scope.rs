//! A cgroup of our own, from the user's systemd. Under the CPU controller only a cgroup has a share.

use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::geteuid;

use crate::cgroup::{MOUNT, has_cpu_controller};

/// Ten times the default.
const WEIGHT: &str = "1000";
/// The longest that systemd may delay a recording.
const PATIENCE: Duration = Duration::from_secs(1);
/// Each has only `max`, or nothing, unless someone has set a limit.
const LIMITS: [&str; 7] = [
    "cpu.max",
    "cpuset.cpus",
    "cpuset.mems",
    "io.max",
    "memory.high",
    "memory.max",
    "memory.swap.max",
];

/// Whether we could move, and systemd answers.
pub(crate) fn is_offered() -> bool {
    Place::ours().is_some() && ask(&["org.freedesktop.DBus.Peer", "Ping"], || true)
}

/// Moves this process, and none of its children. The recording lasts no longer than `anchors`.
pub(crate) fn enter(anchors: &[i32]) -> bool {
    let Some(place) = Place::ours() else {
        return false;
    };
    // A login ends with its last process, and then systemd stops all of the user's scopes.
    let is_here = |pid: &i32| cgroup_of(&pid.to_string()).as_ref() == Some(&place.cgroup);
    if place.is_login() && (anchors.is_empty() || !anchors.iter().all(is_here)) {
        return false;
    }
    // A scope that holds only us was made to control us.
    if read(&place.cgroup, "cgroup.procs").lines().count() < 2 {
        return false;
    }
    let pid = process::id().to_string();
    let origin = place
        .cgroup
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let name = format!("aux-linux-{pid}.scope");
    let request = [
        &["org.freedesktop.systemd1.Manager", "StartTransientUnit"][..],
        &["ssa(sv)a(sa(sv))", &name, "fail", "6"],
        &["PIDs", "au", "1", &pid],
        &["CPUWeight", "t", WEIGHT],
        // In the default slice, a weight would change how the user's other programs share the CPU.
        &["Slice", "s", "-.slice"],
        &["PartOf", "as", "1", &origin],
        &["Description", "s", "aux-linux record"],
        &["CollectMode", "s", "inactive-or-failed"],
        &["0"],
    ];
    ask(&request.concat(), || {
        cgroup_of("self").is_some_and(|cgroup| cgroup.ends_with(&name))
    })
}

/// Calls a method of the user's systemd. That answers before it acts, so this waits until `is_done`.
fn ask(call: &[&str], is_done: impl Fn() -> bool) -> bool {
    let Ok(mut busctl) = Command::new("busctl")
        .args(["--user", "call", "--", "org.freedesktop.systemd1"])
        .arg("/org/freedesktop/systemd1")
        .args(call)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
    else {
        return false;
    };
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        match busctl.try_wait() {
            Ok(Some(status)) if !status.success() => return false,
            Ok(Some(_)) if is_done() => return true,
            Ok(_) => thread::sleep(Duration::from_millis(1)),
            Err(_) => return false,
        }
    }
    let _ = busctl.kill().and_then(|()| busctl.wait());
    false
}

/// Its folder, below the mount.
fn cgroup_of(process: &str) -> Option<PathBuf> {
    let cgroups = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    Some(Path::new(MOUNT).join(path))
}

/// A cgroup that we may leave, and that of the systemd which can give us another.
struct Place {
    cgroup: PathBuf,
    manager: PathBuf,
}

impl Place {
    fn ours() -> Option<Self> {
        Self::new(cgroup_of("self")?, Path::new(MOUNT), geteuid().as_raw())
    }

    fn new(cgroup: PathBuf, mount: &Path, uid: u32) -> Option<Self> {
        let slice = mount.join(format!("user.slice/user-{uid}.slice"));
        let manager = slice.join(format!("user@{uid}.service"));
        // A service's processes must stay where systemd looks for them.
        let is_scope = cgroup.starts_with(&slice) && cgroup.extension()? == "scope";
        let may_leave = is_scope
            && has_cpu_controller(&manager)
            && shares_our_pids(&manager)
            && !(cgroup.ancestors())
                .take_while(|folder| !manager.starts_with(folder))
                .any(|folder| is_limited(folder) || yields(folder))
            && (cgroup.starts_with(&manager) || !is_limited(&manager));
        may_leave.then_some(Self { cgroup, manager })
    }

    fn is_login(&self) -> bool {
        !self.cgroup.starts_with(&self.manager)
    }
}

fn read(cgroup: &Path, file: &str) -> String {
    fs::read_to_string(cgroup.join(file)).unwrap_or_default()
}

/// From a container it is process 0, and our pid would mean another process to it.
fn shares_our_pids(manager: &Path) -> bool {
    let pids = read(manager, "init.scope/cgroup.procs");
    pids.lines().next().is_some_and(|pid| pid != "0")
}

fn is_limited(cgroup: &Path) -> bool {
    LIMITS.iter().any(|file| {
        let limit = read(cgroup, file);
        (limit.split_whitespace().next()).is_some_and(|first| first != "max")
    })
}

fn yields(cgroup: &Path) -> bool {
    (read(cgroup, "cpu.weight").trim().parse::<u32>()).is_ok_and(|weight| weight < 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOGIN: &str = "session-3.scope";
    const TERMINAL: &str = "user@7.service/app.slice/tab.scope";

    /// Whether it is a login, if we may leave it. Paths are from the user's slice.
    fn place(cgroup: &str, changes: &[(&str, &str)]) -> Option<bool> {
        let mount = tempfile::tempdir().unwrap();
        let slice = mount.path().join("user.slice/user-7.slice");
        let usual = [
            ("memory.max", "4096\n"),
            ("session-3.scope/cpu.max", "max 100000\n"),
            ("session-3.scope/cpuset.cpus", "\n"),
            ("session-3.scope/cpu.weight", "100\n"),
            ("user@7.service/cpu.weight", "50\n"),
            ("user@7.service/init.scope/cgroup.procs", "812\n813\n"),
        ];
        for (file, text) in usual.iter().chain(changes) {
            fs::create_dir_all(slice.join(file).parent().unwrap()).unwrap();
            fs::write(slice.join(file), text).unwrap();
        }
        let other_user = Place::new(slice.join(cgroup), mount.path(), 8);
        assert!(other_user.is_none());
        Place::new(slice.join(cgroup), mount.path(), 7).map(|place| place.is_login())
    }

    #[test]
    fn we_leave_a_login_or_a_terminal_but_not_a_service_or_a_container() {
        assert_eq!(place(LOGIN, &[]), Some(true));
        assert_eq!(place(TERMINAL, &[]), Some(false));
        assert_eq!(place("user@7.service/app.slice/job.service", &[]), None);
        let unseen = ("user@7.service/init.scope/cgroup.procs", "0\n0\n");
        assert_eq!(place(TERMINAL, &[unseen]), None);
    }

    #[test]
    fn we_escape_no_limit_and_come_under_none() {
        for (cgroup, limit) in [
            (LOGIN, ("session-3.scope/cpu.max", "20000 100000\n")),
            (LOGIN, ("session-3.scope/cpuset.cpus", "0-1\n")),
            (LOGIN, ("session-3.scope/io.max", "8:0 wbps=1048576\n")),
            (LOGIN, ("user@7.service/cpu.max", "20000 100000\n")),
            (TERMINAL, ("user@7.service/app.slice/memory.high", "8192\n")),
            (TERMINAL, ("user@7.service/app.slice/cpu.weight", "30\n")),
        ] {
            assert_eq!(place(cgroup, &[limit]), None, "{limit:?}");
        }
    }
}
