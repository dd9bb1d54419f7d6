//! Whom to trace, and what perf must be told of those that are already running.

use std::collections::BTreeSet;

use aux_base::mention::USER;
use aux_perfdata::procfs;
use aux_perfdata::sideband::Sideband;
use aux_share::{DRAIN, WRITER};

use crate::{Error, Result, cpus};
use aux_host::Sysfs;

/// Whom to trace.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// The command that the recorder starts.
    #[default]
    Command,
    /// Running processes.
    Processes(Vec<i32>),
    /// Running threads.
    Threads(Vec<i32>),
    /// Everything on these CPUs, or on all.
    Cpus(Option<Vec<u32>>),
    /// The running processes of the user with this id, less any that have made themselves private.
    User(u32),
}

impl Target {
    pub(crate) fn is_cpu_wide(&self) -> bool {
        matches!(self, Self::Cpus(_))
    }

    pub(crate) fn is_attached(&self) -> bool {
        matches!(self, Self::Processes(_) | Self::Threads(_) | Self::User(_))
    }
}

/// The threads or CPUs of a recording, checked against the machine.
pub(crate) struct Subjects {
    target: Target,
    /// The processes that the traced threads belong to at the start.
    processes: BTreeSet<i32>,
    /// Whether there is a command, traced or not.
    pub has_command: bool,
    pub online: Vec<u32>,
    /// The [`Sysfs::online_epoch`] of each, from before any event was opened.
    pub epochs: Vec<Option<u64>>,
    /// The CPUs to trace on.
    pub cpus: Vec<u32>,
}

impl Subjects {
    /// One thread, by default the calling one, on one CPU or on all.
    pub fn thread(tid: Option<u32>, cpu: Option<u32>, sysfs: &Sysfs) -> Result<Self> {
        let cpus = Self::resolve(&Target::Cpus(cpu.map(|cpu| vec![cpu])), sysfs)?.cpus;
        if let Some(tid) = tid.filter(|tid| procfs::lineage(tid.cast_signed()).is_none()) {
            return Err(Error::usage(format!("there is no process or thread {tid}")));
        }
        Ok(Self {
            target: Target::Threads(vec![tid.map_or(0, u32::cast_signed)]),
            processes: BTreeSet::new(),
            has_command: false,
            epochs: vec![None; cpus.len()],
            online: cpus.clone(),
            cpus,
        })
    }

    pub fn resolve(target: &Target, sysfs: &Sysfs) -> Result<Self> {
        let online = sysfs.online_cpus()?;
        let (mut processes, mut cpus) = (BTreeSet::new(), online.clone());
        match target {
            Target::Processes(ids) | Target::Threads(ids) => {
                for &id in ids {
                    let absent = || Error::usage(format!("there is no process or thread {id}"));
                    processes.insert(procfs::lineage(id).ok_or_else(absent)?.0);
                }
            }
            Target::Cpus(Some(wanted)) => {
                if let Some(cpu) = wanted.iter().find(|cpu| !online.contains(cpu)) {
                    return Err(Error::usage(format!(
                        "CPU {cpu} is not online; the choices are {}",
                        cpus::List(&online)
                    )));
                }
                cpus.clone_from(wanted);
            }
            Target::User(uid) => {
                processes = processes_of(*uid);
                if processes.is_empty() {
                    return Err(Error::usage(format!(
                        "{USER}: user {uid} has no process that can be traced"
                    )));
                }
            }
            Target::Command | Target::Cpus(None) => {}
        }
        Ok(Self {
            target: target.clone(),
            processes,
            has_command: false,
            epochs: online.iter().map(|&cpu| sysfs.online_epoch(cpu)).collect(),
            online,
            cpus,
        })
    }

    pub fn set_command(&mut self, pid: i32) {
        self.has_command = true;
        if self.target == Target::Command {
            self.processes.insert(pid);
        }
    }

    /// The threads to open events on now; none for whole CPUs.
    pub fn threads(&self) -> BTreeSet<i32> {
        let mut threads = BTreeSet::new();
        match &self.target {
            Target::Threads(ids) => threads.extend(ids),
            Target::Processes(_) | Target::User(_) => {
                threads.extend(self.processes().into_iter().flat_map(procfs::threads))
            }
            Target::Command | Target::Cpus(_) => threads.extend(&self.processes),
        }
        threads
    }

    /// The processes that may be in the trace from the start.
    pub fn processes(&self) -> BTreeSet<i32> {
        match self.target {
            Target::Cpus(_) => procfs::processes(),
            Target::User(uid) => processes_of(uid),
            _ => self.processes.clone(),
        }
    }

    /// A note on the CPUs that are online now, and had no ring because they were not at the start.
    pub fn latecomers(&self, sysfs: &Sysfs) -> Option<String> {
        let mut late = sysfs.online_cpus().ok()?;
        late.retain(|cpu| !self.online.contains(cpu));
        let wanted = !late.is_empty() && !matches!(self.target, Target::Cpus(Some(_)));
        let late = cpus::List(&late);
        wanted.then(|| {
            format!("CPU {late} was offline at the start, so what ran there is not in the trace")
        })
    }

    /// Writes the records that the kernel would have, had we been there from the start.
    pub fn describe(&self, records: &mut Sideband) {
        for pid in self.processes() {
            if self.target == Target::Command {
                // Its exec will bring the rest.
                records.comm(pid as u32, pid as u32, b"aux-linux-exec", false);
                procfs::describe_namespaces(records, pid as u32, pid as u32);
            } else {
                procfs::describe_process(records, pid);
            }
        }
    }
}

/// Never our own, nor those in which we drain and write, whose trace would make work for itself.
fn processes_of(uid: u32) -> BTreeSet<i32> {
    let us = std::process::id().cast_signed();
    let is_twin = |pid| {
        procfs::name(pid).is_some_and(|name| name == DRAIN.as_bytes() || name == WRITER.as_bytes())
            && procfs::lineage(pid) == Some((pid, us))
    };
    let mut all = procfs::processes_of(uid);
    all.retain(|&pid| pid != us && !is_twin(pid));
    all
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use aux_share::Deputy;

    use super::*;

    #[test]
    fn a_users_processes_include_our_children_but_not_us_or_our_twins() {
        let mut deputy = Deputy::start(DRAIN).unwrap();
        let twin = Deputy::run(Some(&mut deputy), std::process::id);
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let found = processes_of(rustix::process::getuid().as_raw());
        child.wait().unwrap();
        let is_found = |pid: u32| found.contains(&pid.cast_signed());
        assert_eq!(
            [child.id(), std::process::id(), twin].map(is_found),
            [true, false, false]
        );
    }
}
