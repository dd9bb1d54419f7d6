//! The cgroups to which events are confined.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use aux_base::mention::{ALL_CPUS, CGROUPS, CPUS};
use aux_base::{Error, Result, counted};
use aux_host::Sysfs;
use rustix::fs::{Mode, OFlags};

/// By the places of their events.
pub(super) struct Cgroups(Vec<Option<Arc<OwnedFd>>>);

impl Cgroups {
    pub fn open(names: &[String], events: usize, cpu_wide: bool) -> Result<Self> {
        if !names.is_empty() && !cpu_wide {
            return Err(Error::usage(format!(
                "the kernel follows a cgroup only on whole CPUs; give {CGROUPS} with {ALL_CPUS} or {CPUS}"
            )));
        } else if names.len() > events.max(1) {
            let (names, events) = (names.len(), counted(events as u64, "event"));
            return Err(Error::usage(format!(
                "{CGROUPS} has {names} names for {events}; give one for each, or one for all, such as their parent"
            )));
        }
        let open = |name: &str| {
            (!name.is_empty())
                .then(|| folder(name).map(Arc::new))
                .transpose()
        };
        names
            .iter()
            .map(|name| open(name.trim()))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// An event that was not in the list has the first.
    pub fn of(&self, place: Option<usize>) -> Option<Arc<OwnedFd>> {
        let place = place.filter(|_| self.0.len() > 1);
        self.0.get(place.unwrap_or(0))?.clone()
    }
}

fn folder(name: &str) -> Result<OwnedFd> {
    let mounts = Sysfs::proc().text("self/mounts").unwrap_or_default();
    let mount = |is_it: fn(&str, &str) -> bool| {
        mounts
            .lines()
            .find_map(|line| match Vec::from_iter(line.split(' '))[..] {
                [_, path, kind, options, ..] if is_it(kind, options) => Some(path),
                _ => None,
            })
    };
    // The controller is in the unified hierarchy unless an older one has it.
    let root =
        mount(|kind, options| kind == "cgroup" && options.split(',').any(|it| it == "perf_event"))
            .or_else(|| mount(|kind, _| kind == "cgroup2"))
            .ok_or_else(|| {
                Error::usage(format!(
                    "{CGROUPS}: no cgroups are mounted; `mount -t cgroup2 none /sys/fs/cgroup`"
                ))
            })?;
    let path = format!(
        "{root}/{}",
        name.strip_prefix(root)
            .unwrap_or(name)
            .trim_start_matches('/')
    );
    rustix::fs::open(&path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map_err(|errno| {
        Error::usage(format!(
            "{CGROUPS}: cannot open {path:?}: {errno}; /proc/PID/cgroup names a process's"
        ))
    })
}
