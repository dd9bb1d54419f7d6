//! Why tracing is impossible here, and the least change that would allow it.

use aux_core::Driver;
use rustix::io::Errno;

use crate::plan::{Bytes, Plan};
use crate::pmu::Sysfs;
use crate::privilege::{Privilege, under_seccomp};
use crate::sys::mapping::MapError;
use crate::{Error, ErrorKind, cpus};
use aux_core::{Attr, AttrFlags};

const SECCOMP: &str = "a seccomp filter, such as a container's, blocks perf_event_open; allow that call, or add CAP_PERFMON to the container";

const OLDEST_KERNEL: [u32; 2] = [5, 4];

/// What to say if this kernel is older than we support. Vendors backport, so we try all the same.
pub(crate) fn old_kernel() -> Option<String> {
    let names = rustix::system::uname();
    let release = names.release().to_str().ok()?;
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    let mut number = || numbers.next()?.parse::<u32>().ok();
    let [major, minor] = OLDEST_KERNEL;
    ([number()?, number()?] < OLDEST_KERNEL).then(|| {
        format!(
            "this kernel is {release}, and the oldest that aux-linux supports is {major}.{minor}"
        )
    })
}

/// A failure for which the kernel's age may be to blame.
pub(crate) fn kernel_failure(kind: ErrorKind, mut message: String) -> Error {
    if let Some(old) = old_kernel() {
        message += &format!("\n  {old}");
    }
    Error::new(kind, message)
}

/// The error for a machine with no trace PMU at all.
pub(crate) fn no_trace_pmu(sysfs: &Sysfs, wanted: Option<&str>) -> Error {
    let mut message = match wanted {
        Some(pmu) => format!("no trace PMU: this machine has no {pmu:?}, nor any other"),
        None => "no trace PMU: this machine has none of intel_pt, cs_etm and arm_spe".into(),
    };
    for reason in Platform::read(sysfs, &Sysfs::proc()).reasons_for_absence() {
        message += &format!("\n  {reason}");
    }
    if cfg!(all(feature = "step", target_arch = "x86_64")) {
        message += "\n  -e step// records a true trace in software instead, slowly";
    }
    kernel_failure(ErrorKind::Unsupported, message)
}

/// What decides whether a kernel can offer a trace PMU.
pub(crate) struct Platform {
    pub virtual_machine: bool,
    pub wsl: bool,
    pub kpti: bool,
    arm: bool,
    lists_pmus: bool,
    cpu_has_intel_pt: bool,
}

impl Platform {
    pub fn read(sysfs: &Sysfs, proc: &Sysfs) -> Self {
        let text =
            |folder: &Sysfs, file| folder.text(file).unwrap_or_default().to_ascii_lowercase();
        let cpuinfo = text(proc, "cpuinfo");
        let has_flag = |flag| cpuinfo.split_whitespace().any(|word| word == flag);
        // Arm has no flag for a guest, so the firmware's names must tell.
        let firmware = text(sysfs, "class/dmi/id/sys_vendor")
            + &text(sysfs, "class/dmi/id/product_name")
            + &text(sysfs, "firmware/devicetree/base/compatible");
        let hosts = [
            "qemu",
            "dummy-virt",
            "virtual",
            "vmware",
            "amazon ec2",
            "compute engine",
        ];
        Self {
            virtual_machine: has_flag("hypervisor")
                || sysfs.text("hypervisor/type").is_some()
                || hosts.iter().any(|name| firmware.contains(name)) && !firmware.contains("metal"),
            wsl: text(proc, "sys/kernel/osrelease").contains("microsoft"),
            kpti: text(sysfs, "devices/system/cpu/vulnerabilities/meltdown").contains("pti"),
            arm: cpuinfo.contains("cpu implementer"),
            lists_pmus: sysfs.pmus().path().exists(),
            cpu_has_intel_pt: has_flag("intel_pt"),
        }
    }

    /// Each reason that applies, of those for which a kernel offers no trace PMU.
    fn reasons_for_absence(&self) -> impl Iterator<Item = &'static str> {
        let likeliest = if !self.lists_pmus {
            "sysfs lists no PMUs: mount it, or use a kernel with CONFIG_PERF_EVENTS"
        } else if self.wsl {
            "this is WSL, which does not pass trace hardware through; boot Linux on the machine itself"
        } else if self.virtual_machine {
            "this is a virtual machine, and its hypervisor does not pass trace hardware through; use the host, or a bare-metal instance"
        } else if self.arm {
            "the drivers are missing (modprobe -a coresight-etm4x coresight-trbe coresight-tmc arm_spe_pmu), or the firmware does not describe the hardware"
        } else if self.cpu_has_intel_pt {
            "the CPU has Intel PT, but the kernel did not start its driver; look for \"Intel PT\" in dmesg"
        } else {
            "this CPU has no trace unit that Linux supports; Intel PT needs an Intel Core from Broadwell on, or an Atom from Goldmont on"
        };
        [likeliest].into_iter().chain(self.kpti_obstacle())
    }

    /// Why SPE and TRBE may be absent though the CPU has them.
    pub fn kpti_obstacle(&self) -> Option<&'static str> {
        (self.arm && self.kpti).then_some(
            "kernel page-table isolation (KPTI) is on, and the SPE and TRBE drivers refuse to run under it; boot with kpti=off",
        )
    }
}

/// Explains a failure of `perf_event_open`.
pub(crate) fn open_failed(
    errno: Errno,
    name: &str,
    attr: &Attr,
    tid: Option<i32>,
    cpu: Option<u32>,
) -> Error {
    let (kind, why) = why_not_opened(errno, attr, tid);
    let place = cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
    kernel_failure(
        kind,
        format!("cannot open {name:?}{place}: {errno}\n  {why}"),
    )
}

/// The cause of a failure of `perf_event_open`, with its remedy.
pub(crate) fn why_not_opened(errno: Errno, attr: &Attr, tid: Option<i32>) -> (ErrorKind, String) {
    match errno {
        Errno::ACCESS | Errno::PERM => (ErrorKind::Permission, refusal(errno, attr, tid)),
        Errno::BUSY => (
            ErrorKind::Busy,
            "another tracer holds this PMU, which serves one at a time; stop the other recording".into(),
        ),
        Errno::NOSYS if under_seccomp() => (ErrorKind::Permission, SECCOMP.into()),
        Errno::NOSYS => (
            ErrorKind::Unsupported,
            "perf_event_open does not exist here: the kernel lacks CONFIG_PERF_EVENTS, or a sandbox or emulator hides it".into(),
        ),
        Errno::INVAL | Errno::OPNOTSUPP | Errno::NOENT | Errno::NODEV | Errno::TOOBIG => (
            ErrorKind::Unsupported,
            "the driver does not accept these terms and modifiers here; try the event without terms".into(),
        ),
        Errno::MFILE => (ErrorKind::Io, "each traced thread takes two descriptors on each CPU; raise the hard limit (ulimit -Hn), or use -C".into()),
        _ => (ErrorKind::Io, "the kernel's log may say more".into()),
    }
}

fn refusal(errno: Errno, attr: &Attr, tid: Option<i32>) -> String {
    let Privilege { paranoid, capable } = Privilege::current();
    let (needed, what) = match tid {
        None => (0, "tracing whole CPUs"),
        Some(_) if !attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL) => {
            (1, "tracing the kernel (/u alone would not)")
        }
        Some(_) => (2, "tracing"),
    };
    // The paranoid checks answer EACCES; container runtimes' filters answer EPERM.
    if errno == Errno::PERM && under_seccomp() {
        SECCOMP.into()
    } else if paranoid > needed && !(capable && paranoid <= 2) {
        format!(
            "perf_event_paranoid is {paranoid}, and {what} needs {needed} or less: run as root, or `sysctl kernel.perf_event_paranoid={needed}`"
        )
    } else if capable {
        "a security module or kernel lockdown forbids it".into()
    } else {
        "the task is another user's or not dumpable, or a term such as pa_enable is privileged; either needs CAP_PERFMON".into()
    }
}

/// Explains a failure of `mmap` on `cpu`, after it succeeded on `mapped`. `None` is for
/// the locked-memory budget, which the planner handles.
pub(crate) fn map_failed(
    error: MapError,
    plan: &Plan,
    driver: Driver,
    cpu: Option<u32>,
    mapped: &[u32],
) -> Option<Error> {
    let (ring, bytes, errno) = match error {
        MapError::Data(Errno::PERM) | MapError::Aux(Errno::PERM) => return None,
        MapError::Data(errno) => ("data", plan.data_bytes(), errno),
        MapError::Aux(errno) => ("AUX", plan.aux_bytes(), errno),
    };
    let place = cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
    let mut message = format!(
        "cannot map the {ring} ring of {}{place}: {errno}",
        Bytes(bytes as u64)
    );
    if !mapped.is_empty() {
        message += &format!("\n  the same size mapped on CPU {}", cpus::List(mapped));
    }
    message += match (error, driver) {
        (MapError::Aux(Errno::NOMEM), Driver::Trbe | Driver::Etr) => {
            "\n  CoreSight says this when a CPU has no path to the sink or no trace id is left, as well as \
             when memory is short; choose another sink with @, fewer CPUs with -C, or a smaller -m"
        }
        (MapError::Aux(Errno::NOMEM) | MapError::Data(Errno::NOMEM), _) => {
            "\n  the kernel is short of memory, or of contiguous memory; try a smaller -m"
        }
        _ => "",
    };
    Some(kernel_failure(ErrorKind::Io, message))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn reason(files: &[(&str, &str)]) -> String {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            &[("sys/bus/event_source/devices/software/type", "1")],
            files,
        ]
        .concat()
        {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let root = Sysfs::at(root.path());
        let platform = Platform::read(&root.folder("sys"), &root.folder("proc"));
        platform.reasons_for_absence().collect()
    }

    #[test]
    fn a_missing_pmu_is_put_down_to_what_applies() {
        let guest = ("proc/cpuinfo", "flags : fpu hypervisor");
        let arm = ("proc/cpuinfo", "CPU implementer : 0x41");
        let kpti = (
            "sys/devices/system/cpu/vulnerabilities/meltdown",
            "Mitigation: PTI",
        );
        let wsl = (
            "proc/sys/kernel/osrelease",
            "6.6.87.2-microsoft-standard-WSL2",
        );
        assert!(reason(&[guest]).contains("virtual machine"));
        assert!(reason(&[guest, wsl]).contains("WSL"));
        assert!(reason(&[arm, kpti]).contains("kpti=off"));
        assert!(reason(&[arm]).contains("modprobe") && !reason(&[arm]).contains("kpti"));
        let cloud = |size| {
            reason(&[
                arm,
                kpti,
                ("sys/class/dmi/id/sys_vendor", "Amazon EC2"),
                ("sys/class/dmi/id/product_name", size),
            ])
        };
        assert!(
            cloud("c7g.large").contains("virtual machine") && cloud("c7g.large").contains("kpti")
        );
        assert!(!cloud("c7g.metal").contains("virtual machine"));
        assert!(
            reason(&[
                arm,
                (
                    "sys/firmware/devicetree/base/compatible",
                    "linux,dummy-virt\0"
                )
            ])
            .contains("virtual machine")
        );
        assert!(reason(&[("proc/cpuinfo", "flags : intel_pt"), kpti]).contains("dmesg"));
        assert!(reason(&[("proc/cpuinfo", "flags : fpu")]).contains("no trace unit"));
    }
}
