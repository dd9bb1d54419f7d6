//! Why this machine has no trace PMU, and the least change that would give it one.

use aux_base::mention::EVENT;

use super::Sysfs;
use aux_base::{Error, ErrorKind};

const OLDEST_KERNEL: [u32; 2] = [5, 4];

/// What to say if this kernel is older than we support. Vendors backport, so we try all the same.
pub fn old_kernel() -> Option<String> {
    kernel_is_before(OLDEST_KERNEL).then(|| {
        let (names, [major, minor]) = (rustix::system::uname(), OLDEST_KERNEL);
        let release = names.release().to_string_lossy();
        format!(
            "this kernel is {release}, and the oldest that aux-linux supports is {major}.{minor}"
        )
    })
}

pub fn kernel_is_before(version: [u32; 2]) -> bool {
    let names = rustix::system::uname();
    let release = names.release().to_str().unwrap_or_default();
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    let mut number = || numbers.next()?.parse::<u32>().ok();
    (number().zip(number())).is_some_and(|own| <[u32; 2]>::from(own) < version)
}

/// A failure for which the kernel's age may be to blame.
pub fn kernel_failure(kind: ErrorKind, mut message: String) -> Error {
    if let Some(old) = old_kernel() {
        message += &format!("\n  {old}");
    }
    Error::new(kind, message)
}

/// The error for a machine with no trace PMU at all.
pub fn no_trace_pmu(sysfs: &Sysfs, wanted: Option<&str>) -> Error {
    let mut message = match wanted {
        Some(pmu) => format!("no trace PMU: this machine has no {pmu:?}, nor any other"),
        None => "no trace PMU: this machine has none of intel_pt, cs_etm and arm_spe".into(),
    };
    for reason in Platform::read(sysfs, &Sysfs::proc()).reasons_for_absence() {
        message += &format!("\n  {reason}");
    }
    if cfg!(all(feature = "step", target_arch = "x86_64")) {
        message += &format!("\n  {EVENT} step// records a true trace in software instead, slowly");
    }
    kernel_failure(ErrorKind::Unsupported, message)
}

/// What decides whether a kernel can offer a trace PMU.
pub struct Platform {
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
