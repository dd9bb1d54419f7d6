//! What the machine says of itself. A file that is absent or odd is no reason to stop.

use aux_core::Driver;
use serde::{Serialize, Serializer};

use crate::diagnosis::{self, Platform};
use crate::plan::{Machine, Memlock, RingSizes};
use crate::pmu::{Sysfs, cs_etm};
use crate::privilege::{Privilege, under_seccomp};
use crate::sys::event::Event;
use aux_core::{Attr, AttrFlags};

#[derive(Serialize)]
pub(super) struct System {
    pub program_version: &'static str,
    pub kernel: String,
    #[serde(rename = "arch")]
    pub architecture: String,
    /// Its name on x86, and the first CPU's MIDR on Arm.
    pub cpu: Option<String>,
    pub cpus: u32,
    pub page_bytes: u64,
    pub virtual_machine: bool,
    pub wsl: bool,
    pub kpti: bool,
}

impl System {
    pub fn read(sysfs: &Sysfs, machine: &Machine, platform: &Platform) -> Self {
        let names = rustix::system::uname();
        let cpuinfo = Sysfs::proc().text("cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|line| {
            let (_, name) = line.strip_prefix("model name")?.split_once(':')?;
            Some(name.trim().to_owned())
        });
        Self {
            program_version: env!("CARGO_PKG_VERSION"),
            kernel: names.release().to_string_lossy().into(),
            architecture: names.machine().to_string_lossy().into(),
            cpu: sysfs.midr(0).or(model),
            cpus: machine.cpus,
            page_bytes: machine.page.bytes(),
            virtual_machine: platform.virtual_machine,
            wsl: platform.wsl,
            kpti: platform.kpti,
        }
    }
}

/// What we may trace, found by opening an event that needs no hardware.
#[derive(Serialize)]
pub(super) struct Access {
    pub perf_event_paranoid: i32,
    pub cap_perfmon: bool,
    pub seccomp: bool,
    pub user_space_refusal: Option<String>,
    pub kernel_refusal: Option<String>,
    pub whole_cpu_refusal: Option<String>,
}

impl Access {
    pub fn probe(sysfs: &Sysfs) -> Self {
        let refusal = |with_kernel: bool, cpu: Option<u32>| {
            let (mut attr, tid) = (Attr::dummy(), cpu.is_none().then_some(0));
            attr.flags.set(AttrFlags::EXCLUDE_KERNEL, !with_kernel);
            let errno = Event::open(&mut attr, tid, cpu).err()?;
            Some(diagnosis::why_not_opened(errno, &attr, tid).1)
        };
        let first_cpu = sysfs.online_cpus().map_or(0, |cpus| cpus[0]);
        let Privilege { paranoid, capable } = Privilege::current();
        Self {
            perf_event_paranoid: paranoid,
            cap_perfmon: capable,
            seccomp: under_seccomp(),
            user_space_refusal: refusal(false, None),
            kernel_refusal: refusal(true, None),
            whole_cpu_refusal: refusal(false, Some(first_cpu)),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Memory {
    /// What `perf_event_mlock_kb` gives all of this user's rings.
    pub allowance_bytes: u64,
    /// `None` where `RLIMIT_MEMLOCK` does not apply.
    pub memlock_bytes: Option<u64>,
    /// With a ring on each CPU; these three are 0 if none fits.
    pub data_bytes: u64,
    pub aux_bytes: u64,
    pub max_aux_bytes: u64,
}

impl Memory {
    pub fn plan(machine: &Machine) -> Self {
        // The drivers differ only in rings of a few pages.
        let plan = |sizes| machine.plan(Driver::IntelPt, machine.cpus as usize, sizes, false);
        let (data_bytes, aux_bytes) = plan(RingSizes::default()).map_or((0, 0), |plan| {
            (plan.data_bytes() as u64, plan.aux_bytes() as u64)
        });
        let sizes = RingSizes::default().data_bytes(data_bytes);
        let mut max_aux_bytes = aux_bytes;
        while max_aux_bytes > 0 && plan(sizes.aux_bytes(2 * max_aux_bytes)).is_ok() {
            max_aux_bytes *= 2;
        }
        Self {
            allowance_bytes: machine.budget().allowance_bytes(),
            memlock_bytes: match machine.memlock {
                Memlock::Bytes(bytes) => Some(bytes),
                Memlock::Lifted(_) => None,
            },
            data_bytes,
            aux_bytes,
            max_aux_bytes,
        }
    }
}

#[derive(Serialize)]
pub(super) struct Pmu {
    pub name: String,
    /// `None` for every CPU.
    #[serde(rename = "cpu_list")]
    pub cpus: Option<String>,
    /// Of ranges.
    pub address_filters: u64,
    pub firmware_lock: Option<String>,
    pub terms: Vec<String>,
    pub sinks: Vec<String>,
    #[serde(serialize_with = "as_object")]
    pub capabilities: Vec<(String, String)>,
}

fn as_object<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

impl Pmu {
    pub fn read(sysfs: &Sysfs, name: String) -> Self {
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
        Self {
            name,
            cpus: files.text("cpumask"),
            address_filters: slots.ranges,
            firmware_lock,
            terms: files.folder("format").entries(),
            sinks: files.folder("sinks").entries(),
            capabilities,
        }
    }
}
