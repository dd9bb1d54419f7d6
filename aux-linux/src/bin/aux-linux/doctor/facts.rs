//! What the library finds out about the machine. The field names are the keys of `--json`.

use aux_linux::plan::Machine;
use aux_linux::probe;
use serde::{Serialize, Serializer};

use crate::flags::worded;

#[derive(Serialize)]
pub(super) struct System {
    pub program_version: &'static str,
    pub kernel: String,
    pub arch: String,
    pub cpu: Option<String>,
    pub cpus: u32,
    pub page_bytes: u64,
    pub virtual_machine: bool,
    pub wsl: bool,
    pub kpti: bool,
    #[serde(skip)]
    pub kpti_obstacle: Option<&'static str>,
    #[serde(skip)]
    pub old_kernel: Option<String>,
}

impl System {
    pub fn read(machine: &Machine) -> Self {
        let (names, found) = (rustix::system::uname(), probe::system());
        Self {
            program_version: env!("CARGO_PKG_VERSION"),
            kernel: names.release().to_string_lossy().into(),
            arch: names.machine().to_string_lossy().into(),
            cpu: found.cpu,
            cpus: machine.cpus,
            page_bytes: machine.page.bytes(),
            virtual_machine: found.virtual_machine,
            wsl: found.wsl,
            kpti: found.kpti,
            kpti_obstacle: found.kpti_obstacle,
            old_kernel: found.old_kernel,
        }
    }
}

#[derive(Serialize)]
pub(super) struct Access {
    pub perf_event_paranoid: i32,
    pub cap_perfmon: bool,
    pub seccomp: bool,
    pub own_group: Option<&'static str>,
    pub user_space_refusal: Option<String>,
    pub kernel_refusal: Option<String>,
    pub whole_cpu_refusal: Option<String>,
}

impl Access {
    pub fn probe() -> Self {
        let found = probe::access();
        Self {
            perf_event_paranoid: found.perf_event_paranoid,
            cap_perfmon: found.cap_perfmon,
            seccomp: found.seccomp,
            own_group: found.own_group,
            user_space_refusal: found.user_space_refusal.as_ref().map(worded),
            kernel_refusal: found.kernel_refusal.as_ref().map(worded),
            whole_cpu_refusal: found.whole_cpu_refusal.as_ref().map(worded),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Pmu {
    pub name: String,
    pub cpu_list: Option<String>,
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

impl From<probe::Pmu> for Pmu {
    fn from(found: probe::Pmu) -> Self {
        Self {
            name: found.name,
            cpu_list: found.cpus,
            address_filters: found.address_filters,
            firmware_lock: found.firmware_lock,
            terms: found.terms,
            sinks: found.sinks,
            capabilities: found.capabilities,
        }
    }
}
