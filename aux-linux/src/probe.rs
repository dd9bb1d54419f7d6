//! What this machine offers for tracing, and what it refuses. A file that is absent or odd is no
//! reason to stop.

use aux_core::{Attr, AttrFlags, Driver};

pub use crate::capture::kernel_can_hold;
use crate::pmu::{self, Scope, cs_etm};
use crate::{Error, Notice};
use aux_host::{Platform, Privilege, Sysfs};
use aux_share::Favour;
use aux_sys::event::Event;

/// What kind of machine this is.
#[derive(Debug)]
#[non_exhaustive]
pub struct System {
    /// The CPU's name on x86, and the first CPU's MIDR on Arm.
    pub cpu: Option<String>,
    /// Whether it seems to be a guest.
    pub virtual_machine: bool,
    /// Whether it is the Windows Subsystem for Linux.
    pub wsl: bool,
    /// Whether the kernel reports page-table isolation.
    pub kpti: bool,
    /// What that keeps from working.
    pub kpti_obstacle: Option<&'static str>,
    /// What to say if the kernel is older than we support.
    pub old_kernel: Option<String>,
}

/// Reads the machine's description.
pub fn system() -> System {
    let (sysfs, cpuinfo) = (
        Sysfs::root(),
        Sysfs::proc().text("cpuinfo").unwrap_or_default(),
    );
    let model = cpuinfo.lines().find_map(|line| {
        let (_, name) = line.strip_prefix("model name")?.split_once(':')?;
        Some(name.trim().to_owned())
    });
    let platform = Platform::read(&sysfs, &Sysfs::proc());
    System {
        cpu: sysfs.midr(0).or(model),
        virtual_machine: platform.virtual_machine,
        wsl: platform.wsl,
        kpti: platform.kpti,
        kpti_obstacle: platform.kpti_obstacle(),
        old_kernel: aux_host::old_kernel(),
    }
}

/// What this process may trace.
#[derive(Debug)]
#[non_exhaustive]
pub struct Access {
    /// The sysctl of that name.
    pub perf_event_paranoid: i32,
    /// Whether it has that capability, or `CAP_SYS_ADMIN`.
    pub cap_perfmon: bool,
    /// Whether a seccomp filter watches it.
    pub seccomp: bool,
    /// What would give a recorder with no privilege a share of the CPU apart from a program's
    /// threads: `autogroup` or `systemd`.
    pub own_group: Option<&'static str>,
    /// Why it may not trace user space.
    pub user_space_refusal: Option<Notice>,
    /// Why it may not trace the kernel.
    pub kernel_refusal: Option<Notice>,
    /// Why it may not trace whole CPUs.
    pub whole_cpu_refusal: Option<Notice>,
}

/// Finds out, by opening events that need no hardware. Under systemd it also runs `busctl`, for at
/// most a second.
pub fn access() -> Access {
    let refusal = |with_kernel: bool, cpu: Option<u32>| {
        let (mut attr, tid) = (Attr::dummy(), cpu.is_none().then_some(0));
        attr.flags.set(AttrFlags::EXCLUDE_KERNEL, !with_kernel);
        let errno = Event::open(&mut attr, tid, cpu).err()?;
        Some(aux_host::why_not_opened(errno, &attr, tid).1.into())
    };
    let first_cpu = Sysfs::root().online_cpus().map_or(0, |cpus| cpus[0]);
    let Privilege { paranoid, capable } = Privilege::current();
    Access {
        perf_event_paranoid: paranoid,
        cap_perfmon: capable,
        seccomp: aux_host::under_seccomp(),
        own_group: match Favour::on_offer() {
            Favour::RankInSessions => Some("autogroup"),
            Favour::RankInScope => Some("systemd"),
            Favour::Rank | Favour::None => None,
        },
        user_space_refusal: refusal(false, None),
        kernel_refusal: refusal(true, None),
        whole_cpu_refusal: refusal(false, Some(first_cpu)),
    }
}

/// A trace PMU.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pmu {
    /// Its name in events.
    pub name: String,
    /// The list of its CPUs; `None` for all.
    pub cpus: Option<String>,
    /// How many address ranges it can filter by.
    pub address_filters: u64,
    /// Which of its tracers firmware has locked.
    pub firmware_lock: Option<String>,
    /// The terms that its events take.
    pub terms: Vec<String>,
    /// Its CoreSight sinks.
    pub sinks: Vec<String>,
    /// The files in which it describes itself, with their text.
    pub capabilities: Vec<(String, String)>,
}

/// The machine's trace PMUs, the default first.
///
/// # Errors
///
/// If there is none. The message says why that may be.
pub fn pmus() -> Result<Vec<Pmu>, Error> {
    let sysfs = Sysfs::root();
    let names = Some(pmu::discover(&sysfs)).filter(|names| !names.is_empty());
    let names = names.ok_or_else(|| aux_host::no_trace_pmu(&sysfs, None))?;
    Ok(names
        .into_iter()
        .map(|name| read_pmu(&sysfs, name))
        .collect())
}

fn read_pmu(sysfs: &Sysfs, name: String) -> Pmu {
    let files = sysfs.pmus().folder(&name);
    let mut capabilities = Vec::new();
    // CoreSight has no `caps`, and describes a tracer by its id registers.
    for folder in [files.folder("caps"), files.folder("cpu0/trcidr")] {
        for file in folder.entries() {
            capabilities.extend(folder.text(&file).map(|value| (file, value)));
        }
    }
    let listed = files.decimal("nr_addr_filters").ok().flatten().unwrap_or(0);
    let (slots, firmware_lock) =
        cs_etm::examine(&files, &sysfs.online_cpus().unwrap_or_default(), listed);
    Pmu {
        name,
        cpus: files.text("cpumask"),
        address_filters: slots.ranges,
        firmware_lock,
        terms: files.folder("format").entries(),
        sinks: files.folder("sinks").entries(),
        capabilities,
    }
}

/// The driver that a recording of the default event would use.
pub fn default_driver() -> Option<Driver> {
    let sysfs = Sysfs::root();
    let cpus = &sysfs.online_cpus().unwrap_or_default();
    let scope = Scope {
        cpus,
        per_cpu: true,
        ..Scope::default()
    };
    Some(pmu::configure(&sysfs, None, scope).ok()?.driver)
}
