//! The guests that the lab offers, and what each is made from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::host;

/// One of Debian's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// Linux 6.1 on x86-64.
    X86_6_1,
    /// Linux 6.12 on x86-64.
    X86_6_12,
    /// Debian's newest Linux on x86-64.
    X86Newest,
    /// Linux 6.12 on arm64, with 4 KiB pages.
    Arm4K,
    /// Linux 6.12 on arm64, with 16 KiB pages.
    Arm16K,
    /// Debian's newest Linux on arm64, with 4 KiB pages.
    ArmNewest,
}

/// How many CPUs a guest has, and how its time passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cpus {
    /// One CPU on which an instruction takes a nanosecond, whatever the host is doing.
    Counted,
    /// One CPU in real time.
    One,
    /// Two CPUs in real time. Volumes vary from run to run.
    Two,
}

/// A kind of guest. A process boots at most two of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine(pub Kernel, pub Cpus);

/// Runs one of the repository's scripts, which makes something and says where.
pub(super) fn printed_path(script: &str, arguments: &str) -> PathBuf {
    let printed = host::stdout(Command::new(host::root().join(script)).args(arguments.split(' ')));
    host::root().join(printed.trim_end())
}

/// The static `aux-linux` for `aarch64` or `armv7` boards.
pub fn board_binary(architecture: &str) -> PathBuf {
    printed_path("tests/cross/build", architecture)
}

/// The folder with Debian 13's QEMU and its newest perf.
pub(super) fn tools() -> &'static Path {
    static TOOLS: OnceLock<PathBuf> = OnceLock::new();
    TOOLS.get_or_init(|| printed_path("tests/lab/setup", "tools"))
}

impl Kernel {
    /// Every kernel.
    pub const ALL: [Self; 6] = [
        Self::X86_6_1,
        Self::X86_6_12,
        Self::X86Newest,
        Self::Arm4K,
        Self::Arm16K,
        Self::ArmNewest,
    ];

    /// Its name in `tests/lab/setup` and `tests/lab/sh`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_6_1 => "6.1",
            Self::X86_6_12 => "6.12",
            Self::Arm4K => "arm-4k",
            Self::Arm16K => "arm-16k",
            Self::X86Newest => "newest",
            Self::ArmNewest => "arm-newest",
        }
    }

    /// Whether it is for arm64.
    pub fn is_arm(self) -> bool {
        matches!(self, Self::Arm4K | Self::Arm16K | Self::ArmNewest)
    }

    /// The host's copy of the files that its guests boot with.
    pub fn root(self) -> PathBuf {
        self.folder().join("root")
    }

    fn folder(self) -> &'static Path {
        static FOLDERS: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
        let arm = usize::from(self.is_arm());
        FOLDERS[arm].get_or_init(|| printed_path("tests/lab/setup", ["x86", "arm"][arm]))
    }

    /// The guests' `aux-linux`. On Arm it is the static binary that boards get.
    pub(super) fn recorder(self) -> &'static Path {
        static RECORDERS: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
        RECORDERS[usize::from(self.is_arm())].get_or_init(|| {
            match std::env::var_os("AUX_LAB_RECORDER") {
                Some(path) => path.into(),
                None if self.is_arm() => board_binary("aarch64"),
                None => host::binary().into(),
            }
        })
    }
}

impl Machine {
    /// Linux 6.12 on one counted CPU and on two, and each other x86 kernel on one of those.
    pub const X86: [Self; 4] = [
        Self(Kernel::X86_6_12, Cpus::Counted),
        Self(Kernel::X86_6_12, Cpus::Two),
        Self(Kernel::X86Newest, Cpus::Counted),
        Self(Kernel::X86_6_1, Cpus::Two),
    ];

    /// Each page size once: 4 KiB on two CPUs and 16 KiB on a counted one.
    pub const ARM: [Self; 2] = [
        Self(Kernel::Arm4K, Cpus::Two),
        Self(Kernel::Arm16K, Cpus::Counted),
    ];

    /// QEMU and its arguments, without the console and the channel.
    pub(super) fn qemu(self) -> Vec<String> {
        let Self(kernel, cpus) = self;
        let (program, board, boot) = if kernel.is_arm() {
            let board = "-M virt,gic-version=3 -cpu neoverse-n1";
            // SPE's driver refuses to load where the kernel is unmapped from user space.
            ("qemu-system-aarch64", board, "console=ttyAMA0 kpti=off")
        } else {
            let board = "-cpu max,vendor=GenuineIntel,family=6,model=85,la57=off";
            ("qemu-system-x86_64", board, "console=ttyS0 tsc=reliable")
        };
        let (time, tree) = match cpus {
            Cpus::Counted => ("-icount shift=0,sleep=off", "board-1.dtb"),
            Cpus::One => ("-smp 1", "board-1.dtb"),
            Cpus::Two => ("-smp 2", "board-2.dtb"),
        };
        let path = |file: &str| kernel.folder().join(file).display().to_string();
        let options =
            format!("{board} {time} -accel tcg -m 1G -nodefaults -display none -no-reboot");
        let mut words = vec![path(&format!("bin/{program}"))];
        words.extend(options.split(' ').map(String::from));
        for (flag, file) in [
            ("-L", "bin/qemu"),
            ("-L", "bin/seabios"),
            ("-kernel", &format!("{}/vmlinuz", kernel.name())),
            ("-initrd", &format!("{}/initrd", kernel.name())),
        ] {
            words.extend([flag.into(), path(file)]);
        }
        if kernel.is_arm() {
            words.extend(["-dtb".into(), path(tree)]);
        }
        // A loaded host trips the kernel's watchdogs, and the self-tests only cost time.
        // So do random addresses: QEMU translates a program again for each.
        let common = "loglevel=5 panic=-1 mitigations=off cryptomgr.notests nowatchdog \
                      rcupdate.rcu_cpu_stall_suppress=1 no_timer_check norandmaps";
        words.extend(["-append".into(), format!("{boot} {common}")]);
        words
    }
}
