//! One test's turn in a shared guest.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use tempfile::{NamedTempFile, TempDir};

use super::machine::{printed_path, tools};
use super::qemu::{PATIENCE, Qemu, Reply};
use super::{Cpus, Machine, Recording};
use crate::host;

/// Who runs a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// The superuser.
    Root = 0,
    /// A user with no capabilities, at `perf_event_paranoid` 2.
    Unprivileged = 1000,
}

impl User {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Root, Self::Unprivileged];
}

/// How a shell command ended.
#[derive(Debug)]
pub struct Output {
    /// The command itself.
    pub command: String,
    /// Its exit status, or 128 plus the signal that killed it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts that the command succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts the command's exit status.
    #[track_caller]
    pub fn exits(self, expected: i32) -> Self {
        let (command, stdout, stderr) = (&self.command, &self.stdout, &self.stderr);
        assert_eq!(self.status, expected, "`{command}`:\n{stdout}{stderr}");
        self
    }

    /// Asserts that standard error holds each of `phrases`.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            let (command, stderr) = (&self.command, &self.stderr);
            assert!(
                stderr.contains(phrase),
                "`{command}` did not say {phrase:?}:\n{stderr}"
            );
        }
        self
    }
}

/// The hardware's own account since it was loaded.
#[derive(Clone, Debug)]
pub struct Counters {
    /// Bytes that the trace units put out, which a sink may have overwritten since.
    pub written: u64,
    /// Segments that a driver ended with the TRUNCATED flag.
    pub truncations: u64,
    /// Interrupts that the hardware raised.
    pub interrupts: u64,
    /// Times that a driver programmed the hardware in a way that its manual forbids.
    pub errors: u64,
    /// Bytes of the replayed file that are still to come.
    pub replay_left: u64,
    /// By CPU number.
    pub cpus: Vec<CpuCounters>,
}

/// What one CPU has counted. Its ticks are those that found a workload in user space.
#[derive(Clone, Copy, Debug)]
pub struct CpuCounters {
    /// Whole blocks written, which is the serial number of the next.
    pub blocks: u64,
    /// Ticks on which a trace unit was running.
    pub traced: u64,
    /// Ticks on which none was.
    pub untraced: u64,
}

impl Counters {
    /// From the text of the module's `counters` file.
    pub fn parse(text: &str) -> Self {
        let rows = |name: &'static str| {
            let lines = text.lines().filter_map(move |line| line.strip_prefix(name));
            lines.map(|line| {
                line.split_whitespace()
                    .map(|word| word.parse().unwrap())
                    .collect::<Vec<u64>>()
            })
        };
        let counter = |name| rows(name).next().expect("the module is not loaded")[0];
        let cpu = |row: Vec<u64>| CpuCounters {
            blocks: row[0],
            traced: row[1],
            untraced: row[2],
        };
        Self {
            written: counter("written"),
            truncations: counter("truncations"),
            interrupts: counter("interrupts"),
            errors: counter("errors"),
            replay_left: counter("replay_left"),
            cpus: rows("cpu").map(cpu).collect(),
        }
    }

    /// Whole blocks, on all CPUs.
    pub fn blocks(&self) -> u64 {
        self.cpus.iter().map(|cpu| cpu.blocks).sum()
    }

    /// Traced ticks, on all CPUs.
    pub fn traced(&self) -> u64 {
        self.cpus.iter().map(|cpu| cpu.traced).sum()
    }

    /// Untraced ticks, on all CPUs.
    pub fn untraced(&self) -> u64 {
        self.cpus.iter().map(|cpu| cpu.untraced).sum()
    }
}

/// Sole use of a guest, until dropped. Hold one at a time, or two tests may deadlock.
///
/// Commands start in `/case`, where relative paths lead too.
pub struct Guest {
    /// What it is.
    pub machine: Machine,
    /// How long a command may take, by the host's clock, before the test fails.
    pub timeout: Duration,
    last_command: String,
    may_warn: bool,
    spoiled: bool,
    qemu: MutexGuard<'static, Option<Qemu>>,
}

impl Machine {
    /// A clean guest, with the module loaded with `parameters`.
    pub fn guest(self, parameters: &str) -> Guest {
        let mut guest = self.bare_guest();
        guest.load(parameters);
        guest
    }

    /// A clean guest with no trace PMU.
    pub fn bare_guest(self) -> Guest {
        // Most cases want the same kind, and one of it would leave a core idle.
        type Slots = &'static [Mutex<Option<Qemu>>; 2];
        static SLOTS: LazyLock<Mutex<HashMap<Machine, Slots>>> = LazyLock::new(Mutex::default);
        let new_slots = || &*Box::leak(Box::default());
        let slots = *SLOTS.lock().unwrap().entry(self).or_insert_with(new_slots);
        let free = slots.iter().find_map(|slot| match slot.try_lock() {
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(left)) => Some(left.into_inner()),
            Ok(slot) => Some(slot),
        });
        let mut guest = Guest {
            machine: self,
            timeout: PATIENCE,
            last_command: String::new(),
            may_warn: false,
            spoiled: false,
            qemu: free.unwrap_or_else(|| slots[0].lock().unwrap_or_else(PoisonError::into_inner)),
        };
        // A process may outlive its turn, so the reset comes first and not last.
        if guest.qemu.is_none() {
            let recorder = std::fs::read(self.0.recorder()).unwrap();
            *guest.qemu = Some(Qemu::boot(self));
            guest.put("/bin/aux-linux", &recorder);
        }
        guest.root("exec lab-reset").ok();
        guest
    }
}

impl Guest {
    /// Loads the hardware afresh with `parameters`, which zeroes its counters, and then its drivers.
    #[track_caller]
    pub fn load(&mut self, parameters: &str) {
        let clock = match self.machine.1 {
            Cpus::Counted => "tick_us=16",
            Cpus::One | Cpus::Two => "tick_us=256 own_calls=1",
        };
        self.root(&format!("lab-load {clock} {parameters}")).ok();
    }

    /// Has the next turn boot another guest, as this one is about to be changed for good.
    pub fn discard_afterwards(&mut self) {
        self.spoiled = true;
    }

    /// Lets the kernel WARN during this turn; `dmesg` shows whether it did. Many warnings
    /// come once in a boot, so the guest is discarded afterwards.
    pub fn allow_warnings(&mut self) {
        self.may_warn = true;
        self.discard_afterwards();
    }

    /// Runs a shell command in a session of its own, with no input.
    pub fn run(&mut self, user: User, command: &str) -> Output {
        self.last_command = format!("{user:?} ran `{command}`");
        let reply = self.request("run", &(user as u32).to_string(), command.as_bytes());
        Output {
            command: command.into(),
            status: reply.status,
            stdout: String::from_utf8_lossy(&reply.output).into(),
            stderr: String::from_utf8_lossy(&reply.errors).into(),
        }
    }

    /// Runs a shell command as root.
    pub fn root(&mut self, command: &str) -> Output {
        self.run(User::Root, command)
    }

    /// Runs a shell command without privilege.
    pub fn user(&mut self, command: &str) -> Output {
        self.run(User::Unprivileged, command)
    }

    /// Writes a file that anyone may read and run.
    #[track_caller]
    pub fn put(&mut self, path: &str, bytes: &[u8]) {
        self.transfer("put", path, bytes);
    }

    /// Puts a host's program on the guest's `PATH`, ahead of its own, for this turn.
    #[track_caller]
    pub fn install(&mut self, program: &Path) {
        let name = program.file_name().unwrap().to_str().unwrap();
        self.put(&format!("bin/{name}"), &std::fs::read(program).unwrap());
    }

    /// Gives this turn an `aux-linux` with the features `flight` and `events`, which the board build lacks.
    pub fn install_larger_recorder(&mut self) {
        static BUILT: LazyLock<PathBuf> =
            LazyLock::new(|| printed_path("tests/cross/build", "--flight --events aarch64"));
        if self.machine.0.is_arm() && std::env::var_os("AUX_LAB_RECORDER").is_none() {
            self.install(&BUILT);
        }
    }

    /// Installs one of the programs in `tests/guests`.
    #[track_caller]
    pub fn install_program(&mut self, name: &str) {
        if !self.machine.0.is_arm() {
            return self.install(&host::cargo_build(&["--workspace", "--bin", name]));
        }
        let target = "aarch64-unknown-linux-musl";
        let mut cargo = Command::new(host::root().join("tests/cross/cargo"));
        host::stdout(cargo.args([
            target,
            "build",
            "--profile",
            "board",
            "-p",
            "aux-guests",
            "--bin",
            name,
        ]));
        self.install(&host::root().join(format!("target/cross/{target}/board/{name}")));
    }

    /// Makes Debian's newest perf this turn's `perf`, in an x86-64 guest.
    pub fn install_newest_perf(&mut self) {
        if self.root("mkdir /newest").status == 0 {
            let perf = tools().join("perf");
            let libraries = host::stdout(Command::new("ldd").arg(&perf));
            let files = (libraries.lines())
                .filter_map(|line| line.split_whitespace().find(|word| word.starts_with('/')));
            for file in files.map(Path::new).chain([&*perf]) {
                let name = file.file_name().unwrap().to_str().unwrap();
                self.put(&format!("/newest/{name}"), &std::fs::read(file).unwrap());
            }
        }
        let run = "exec /newest/ld-linux-x86-64.so.2 --library-path /newest /newest/perf";
        self.put("bin/perf", format!("#!/bin/sh\n{run} \"$@\"\n").as_bytes());
    }

    /// Gives this turn Debian 13's programs, its newest perf and that one's tests, in `/perf`. The
    /// command `desk` runs a line of bash among them, where `/case` and `aux-linux` are the same.
    pub fn install_desk(&mut self) {
        self.unpack("desk", "/desk");
        let install = "set -e; cp $(which aux-linux) /bin/spin /bin/functions /desk/usr/bin; \
            for folder in dev proc sys tmp case; do mount --rbind /$folder /desk/$folder; done";
        self.root(install).ok();
        let enter = "#!/bin/sh\nPATH=/usr/bin exec /bin/chroot /desk bash -c \"cd /case; $1\"\n";
        self.put("bin/desk", enter.as_bytes());
    }

    /// Starts Debian 12's systemd for this turn.
    pub fn start_systemd(&mut self) {
        self.unpack("systemd", "/");
        self.root("lab-systemd").ok();
    }

    /// The command with which root runs `script` in a new login of `user`, under that systemd.
    pub fn login(&mut self, user: User, script: &str) -> String {
        self.put("login", script.as_bytes());
        let name = if user == User::Root { "root" } else { "user" };
        format!("lab-systemd {name} '. ./login'")
    }

    /// Unpacks the archive that `tests/lab/setup` makes under that name.
    fn unpack(&mut self, name: &str, folder: &str) {
        self.discard_afterwards();
        let arch = ["x86", "arm"][usize::from(self.machine.0.is_arm())];
        let archive = printed_path("tests/lab/setup", &format!("{arch} {name}"));
        self.put("/tmp/extra.tar", &std::fs::read(archive).unwrap());
        let unpack = format!("mkdir -p {folder} && tar xf /tmp/extra.tar -C {folder}");
        self.root(&format!("{unpack} && rm /tmp/extra.tar")).ok();
    }

    /// Fetches a folder.
    #[track_caller]
    pub fn folder(&mut self, path: &str) -> TempDir {
        self.root(&format!("tar -C {path} -cf /tmp/folder.tar ."))
            .ok();
        let (folder, mut archive) = (TempDir::new().unwrap(), NamedTempFile::new().unwrap());
        archive.write_all(&self.get("/tmp/folder.tar")).unwrap();
        host::stdout(
            Command::new("tar")
                .arg("xf")
                .arg(archive.path())
                .current_dir(&folder),
        );
        folder
    }

    /// Reads a regular file.
    #[track_caller]
    pub fn get(&mut self, path: &str) -> Vec<u8> {
        self.transfer("get", path, &[])
    }

    /// Fetches a `perf.data` file.
    #[track_caller]
    pub fn recording(&mut self, path: &str) -> Recording {
        Recording::new(self.get(path), self.machine.0.root())
    }

    /// Fetches a `perf.data` file and a folder from `record --bundle`, which is then
    /// all that perf has to find the traced programs by.
    #[track_caller]
    pub fn bundled_recording(&mut self, path: &str, bundle: &str) -> Recording {
        let mut recording = self.recording(path);
        (recording.cache, recording.root) = (self.folder(bundle), None);
        recording
    }

    /// What the module has counted.
    pub fn counters(&mut self) -> Counters {
        let reply = self.request("run", "0", b"cat /sys/module/aux_lab/parameters/counters");
        Counters::parse(&String::from_utf8(reply.output).unwrap())
    }

    #[track_caller]
    fn transfer(&mut self, verb: &str, path: &str, bytes: &[u8]) -> Vec<u8> {
        let path = Path::new("/case").join(path);
        let reply = self.request(verb, path.to_str().unwrap(), bytes);
        let error = String::from_utf8_lossy(&reply.errors);
        assert!(reply.status == 0, "cannot {verb} {path:?}: {error}");
        reply.output
    }

    /// A guest that hangs, dies or warns is discarded, and the next turn boots another.
    fn request(&mut self, verb: &str, subject: &str, payload: &[u8]) -> Reply {
        let mut qemu = self.qemu.take().expect("the guest is gone");

        let counted = self.machine.1 == Cpus::Counted;
        qemu.set_frozen(false);
        let reply = qemu.request([verb.as_bytes(), subject.as_bytes(), payload], self.timeout);
        qemu.set_frozen(counted);
        let console = qemu.console();
        let crashed = console.contains("BUG:") || console.contains("Oops");
        let warned = console.contains("] WARNING: ") && !self.may_warn;
        let trouble = match reply {
            Ok(reply) if !crashed && !warned => {
                *self.qemu = Some(qemu);
                return reply;
            }
            Ok(_) => "the kernel warned".into(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                format!("no answer in {:?}", self.timeout)
            }
            Err(error) => format!("the guest died: {error}"),
        };
        panic!("{trouble}; the console:\n{console}");
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if self.spoiled {
            *self.qemu = None;
        }
        // Tests loop over machines, so a failure must say which it was on.
        if std::thread::panicking() {
            eprintln!("on {:?}, after {}", self.machine, self.last_command);
        }
    }
}
