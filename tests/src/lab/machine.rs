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

/// A kind of guest. Each is booted once per process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine(pub Kernel, pub Cpus);

impl Kernel {
    /// Every kernel.
    pub const ALL: [Self; 2] = [Self::X86_6_1, Self::X86_6_12];

    /// Its name in `tests/lab/setup` and `tests/lab/sh`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_6_1 => "6.1",
            Self::X86_6_12 => "6.12",
        }
    }

    /// The host's copy of the files that its guests boot with.
    pub fn root(self) -> PathBuf {
        self.folder().join("root")
    }

    fn folder(self) -> &'static Path {
        static X86: OnceLock<PathBuf> = OnceLock::new();
        X86.get_or_init(|| {
            let mut setup = Command::new(host::root().join("tests/lab/setup"));
            host::stdout(setup.arg("x86")).trim_end().into()
        })
    }

    /// Builds a program for this kernel's guests; `what` is as for `cargo build`.
    /// The workspace's code is optimised and keeps its overflow checks.
    pub fn build(self, what: &[&str]) -> PathBuf {
        let profile = [
            "--profile=lab",
            "--config=profile.lab.inherits='dev'",
            "--config=profile.lab.opt-level=1",
            "--config=profile.lab.debug=false",
            "--config=profile.lab.strip='debuginfo'",
            "--config=profile.lab.package.'*'.opt-level=0",
        ];
        host::cargo_build(&[&profile, what].concat())
    }
}

impl Machine {
    /// Both x86 kernels, on one counted CPU and on two.
    pub const X86: [Self; 4] = [
        Self(Kernel::X86_6_12, Cpus::Counted),
        Self(Kernel::X86_6_12, Cpus::Two),
        Self(Kernel::X86_6_1, Cpus::Counted),
        Self(Kernel::X86_6_1, Cpus::Two),
    ];

    /// QEMU and its arguments, without the console and the channel.
    pub(super) fn qemu(self) -> Vec<String> {
        let Self(kernel, cpus) = self;
        let board = "qemu-system-x86_64 -cpu max,vendor=GenuineIntel,family=6,model=85,la57=off";
        let boot = "console=ttyS0 tsc=reliable";
        let cpus = match cpus {
            Cpus::Counted => "-icount shift=0,sleep=off",
            Cpus::One => "-smp 1",
            Cpus::Two => "-smp 2",
        };
        let words = format!("{board} {cpus} -accel tcg -m 1G -nodefaults -display none -no-reboot");
        let mut words: Vec<String> = words.split(' ').map(String::from).collect();
        for (flag, file) in [("-kernel", "vmlinuz"), ("-initrd", "initrd")] {
            let path = kernel.folder().join(kernel.name()).join(file);
            words.extend([flag.into(), path.display().to_string()]);
        }
        // A loaded host trips the kernel's watchdogs, and the self-tests only cost time.
        let common = "loglevel=5 panic=-1 mitigations=off cryptomgr.notests nowatchdog \
                      rcupdate.rcu_cpu_stall_suppress=1 no_timer_check";
        words.extend(["-append".into(), format!("{boot} {common}")]);
        words
    }
}
