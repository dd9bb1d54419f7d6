//! Stock perf on the host, as the judge of a recording.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use super::blocks::Format;
use super::{AuxRecord, Output, Recording, machine};
use crate::host;

/// A release of perf on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Perf {
    /// Debian 12's, which is 6.1.
    Old,
    /// Debian's newest.
    Newest,
}

impl Perf {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Old, Self::Newest];

    /// A command line for it.
    pub fn command(self) -> Command {
        let mut perf = match self {
            Self::Old => Command::new("perf"),
            Self::Newest => Command::new(machine::tools().join("perf")),
        };
        perf.env("DEBUGINFOD_URLS", "");
        perf
    }
}

/// One address that the decoder found.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The name of the thread.
    pub comm: String,
    /// Its id.
    pub tid: i32,
    /// The function that holds the address, or `[unknown]`.
    pub symbol: String,
}

impl Recording {
    /// Runs `perf ARGUMENTS` on this file, where the first is `script`, `report` or `buildid-list`.
    /// The newest perf's `report -D` exits 0 on a file that it refuses.
    pub fn run_perf(&self, perf: Perf, arguments: &str) -> Output {
        let mut command = perf.command();
        command.arg("--buildid-dir").arg(self.cache.path());
        command
            .args(arguments.split(' '))
            .arg("-i")
            .arg(self.path());
        if let Some(root) = self.root.as_ref().filter(|_| arguments != "buildid-list") {
            command.arg("--symfs").arg(root);
        }
        let output = command.output().expect("running perf");
        Output {
            command: format!("{perf:?} perf {arguments}"),
            status: output
                .status
                .code()
                .unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// What `aux-linux show FLAGS` prints for this file, with `perf` as its decoder.
    #[track_caller]
    pub fn show(&self, perf: Perf, flags: &str) -> String {
        let mut show = host::aux_linux();
        show.arg("show")
            .arg(self.path())
            .args(flags.split_whitespace());
        show.arg("--perf").arg(perf.command().get_program());
        match &self.root {
            Some(root) => show.arg("--symfs").arg(root),
            None => show.arg("--bundle").arg(self.cache.path()),
        };
        host::stdout(&mut show)
    }

    /// What the old perf prints for `arguments`, which must succeed.
    #[track_caller]
    pub fn perf(&self, arguments: &str) -> String {
        self.run_perf(Perf::Old, arguments).ok().stdout
    }

    #[track_caller]
    fn script(&self, perf: Perf) -> Output {
        // SPE's samples are of memory accesses, and the others' of branches.
        let kind = match self.format() {
            Format::Spe => 'M',
            _ => 'b',
        };
        let arguments = format!("script --itrace={kind}e -F comm,tid,ip,sym");
        self.run_perf(perf, &arguments).ok()
    }

    /// What `perf` says on standard error as it decodes the trace.
    #[track_caller]
    pub fn warnings(&self, perf: Perf) -> String {
        self.script(perf).stderr
    }

    /// The lines of perf's standard error that another way of writing the file could have spared.
    fn avoidable(&self, warnings: &str) -> Vec<String> {
        let mut unavoidable = vec![
            "Warning:",
            // These are of the host's build of perf, and of hardware that names no task.
            "unwind: target platform=arm64 is not supported",
            "Arm SPE CONTEXT packets not found",
            "Matching of TIDs to SPE events could be inaccurate",
            // The host has no image of the guests' kernel, vDSO or recorder.
            "CS ETM Trace: Missing DSO",
            "              Enable CONFIG_PROC_KCORE",
        ];
        if self.aux_records.iter().any(AuxRecord::collided) {
            // TRBE's driver flags each interrupt so, and we keep the kernel's records as they are.
            unavoidable.push("AUX data detected collision");
        }
        if self.was_killed {
            // Nothing but the features says how many CPUs the machine had.
            unavoidable.push("WARNING: perf.data is missing HEADER_NRCPUS");
        }
        let images = [
            " in [kernel.kallsyms]",
            " in /tmp/perf-vdso",
            " in /bin/aux-linux",
            // BusyBox's vDSO. perf reads untimed trace by a process's last mappings, so after
            // an exec it takes this page for the loader's, which has no code there.
            " address 0xfffff7ffe",
        ];
        let lacks_image = |line: &str| images.iter().any(|image| line.contains(image));
        let is_known = |line: &str| unavoidable.iter().any(|known| line.starts_with(known));
        let news = warnings
            .lines()
            .filter(|line| !line.is_empty() && !is_known(line) && !lacks_image(line));
        news.map(String::from).collect()
    }

    /// The decoded addresses in order, and the decoder's errors and warnings.
    #[track_caller]
    pub fn decode(&self, perf: Perf) -> (Vec<Sample>, Vec<String>) {
        let output = self.script(perf);
        let text = output.stdout;
        let (mut samples, mut errors) = (Vec::new(), self.avoidable(&output.stderr));
        for line in text.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let tid = words.get(1).and_then(|word| word.parse().ok());
            match (&words[..], tid) {
                // A branch from nowhere, where trace starts.
                ([_, _, "0", ..], Some(_)) => {}
                ([comm, _, _, symbol, ..], Some(tid)) => samples.push(Sample {
                    comm: comm.to_string(),
                    tid,
                    symbol: symbol.to_string(),
                }),
                _ => errors.push(line.to_string()),
            }
        }
        (samples, errors)
    }

    /// Where each block of PT or CoreSight says that its task was. A decoder then runs on to the
    /// next branch, which for CoreSight it shows only once another block has come.
    #[track_caller]
    pub fn block_starts(&self, perf: Perf) -> Vec<Sample> {
        let text = self
            .run_perf(perf, "script --itrace=b -F comm,tid,ip,addr,sym")
            .ok()
            .stdout;
        let start = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [comm, tid, "0", _, "=>", _, symbol] => Some(Sample {
                comm: comm.into(),
                tid: tid.parse().ok()?,
                symbol: symbol.into(),
            }),
            _ => None,
        };
        text.lines().filter_map(start).collect()
    }

    /// How many blocks the newest perf meets after it has synchronised. CoreSight's samples will not
    /// do: perf leaves out some at the start of a file, and repeats some later.
    #[track_caller]
    pub fn blocks_in_sync(&self) -> usize {
        if self.format() == Format::Pt {
            return self.block_starts(Perf::Newest).len();
        }
        let dump = self.run_perf(Perf::Newest, "report -D").ok().stdout;
        dump.matches("I_ADDR_CTXT_L_64IS0").count()
    }

    /// Asserts that both perfs find each of `functions` and no error, and returns what the old one found.
    #[track_caller]
    pub fn assert_shows(&self, functions: &[&str]) -> Vec<Sample> {
        let samples = self.assert_shows_in(Perf::Old, functions);
        self.assert_shows_in(Perf::Newest, functions);
        samples
    }

    /// The same for one perf.
    #[track_caller]
    pub fn assert_shows_in(&self, perf: Perf, functions: &[&str]) -> Vec<Sample> {
        let (samples, errors) = self.decode(perf);
        let first_errors = &errors[..errors.len().min(5)];
        assert!(
            errors.is_empty(),
            "{perf:?} perf's errors: {first_errors:#?}"
        );
        assert_found(perf, &samples, functions);
        samples
    }

    /// Asserts that both perfs find each of `functions` in a trace whose gaps they may complain of.
    #[track_caller]
    pub fn assert_shows_despite_gaps(&self, functions: &[&str]) {
        for perf in Perf::ALL {
            assert_found(perf, &self.decode(perf).0, functions);
        }
    }
}

#[track_caller]
fn assert_found(perf: Perf, samples: &[Sample], functions: &[&str]) {
    let found: BTreeSet<&str> = samples.iter().map(|s| s.symbol.as_str()).collect();
    for function in functions {
        assert!(
            found.contains(function),
            "{perf:?} perf has no {function} among {found:?}"
        );
    }
}
