//! The findings as a table, with the verdict last.

use super::Findings;
use super::facts::{Access, Pmu, System};
use super::memory::Memory;
use aux_base::Bytes;
use aux_base::counted;

const LABEL_WIDTH: usize = 13;

struct Table(String);

impl Table {
    /// Further lines of `text` stay in its column. The kernel's text cannot steer the terminal.
    fn row(&mut self, mut label: &str, text: &str) {
        for line in text.lines() {
            let line = format!("{label:LABEL_WIDTH$}{}", line.trim_start());
            let shown = |letter: char| if letter.is_control() { '?' } else { letter };
            self.0.extend(line.chars().map(shown).chain(['\n']));
            label = "";
        }
    }

    fn system(&mut self, system: &System) {
        let System {
            kernel, arch, cpus, ..
        } = system;
        self.row("aux-linux", system.program_version);
        let page = Bytes(system.page_bytes);
        self.row(
            "kernel",
            &format!("{kernel} on {arch}, with pages of {page}"),
        );
        self.row(
            "  too old",
            system.old_kernel.as_deref().unwrap_or_default(),
        );
        let model = system.cpu.as_deref().unwrap_or("of an unknown model");
        self.row("CPUs", &format!("{cpus}, {model}"));
        self.row(
            "machine",
            match system {
                System { wsl: true, .. } => "WSL",
                System {
                    virtual_machine: true,
                    ..
                } => "virtual",
                _ => "physical, as far as it shows",
            },
        );
        let kpti = if system.kpti { "on" } else { "not reported" };
        self.row("KPTI", system.kpti_obstacle.unwrap_or(kpti));
    }

    fn access(&mut self, access: &Access) {
        let with = |present| if present { "with" } else { "without" };
        self.row(
            "privilege",
            &format!(
                "perf_event_paranoid {}, {} CAP_PERFMON, {} a seccomp filter",
                access.perf_event_paranoid,
                with(access.cap_perfmon),
                with(access.seccomp)
            ),
        );
        for (scope, refusal) in [
            ("  user space", &access.user_space_refusal),
            ("  kernel", &access.kernel_refusal),
            ("  whole CPUs", &access.whole_cpu_refusal),
        ] {
            self.row(scope, refusal.as_deref().unwrap_or("allowed"));
        }
        let share = access.own_group.map_or_else(
            || {
                "none of its own: many busy threads can crowd out a recorder that has neither CAP_SYS_NICE nor `ulimit -e 35`"
                    .into()
            },
            |giver| format!("its own, through {giver}"),
        );
        self.row("CPU share", &share);
    }

    fn memory(&mut self, memory: &Memory) {
        let memlock = memory.memlock_bytes.map(|bytes| Bytes(bytes).to_string());
        self.row(
            "lockable",
            &format!(
                "{} from perf_event_mlock_kb, then {} from RLIMIT_MEMLOCK",
                Bytes(memory.allowance_bytes),
                memlock.as_deref().unwrap_or("any amount")
            ),
        );
        let [data, aux, most] =
            [memory.data_bytes, memory.aux_bytes, memory.max_aux_bytes].map(Bytes);
        self.row(
            "rings",
            &match memory.aux_bytes {
                0 => "one for each CPU does not fit; `aux-linux plan` says what to raise".into(),
                _ => {
                    format!("{data} of data and {aux} of AUX for each CPU; AUX may be up to {most}")
                }
            },
        );
    }

    fn pmu(&mut self, pmu: &Pmu) {
        let Pmu {
            name,
            address_filters,
            ..
        } = pmu;
        let cpus = pmu
            .cpu_list
            .as_ref()
            .map(|cpus| format!(" on CPU {cpus}"))
            .unwrap_or_default();
        let filters = counted(*address_filters, "address filter");
        self.row("PMU", &format!("{name}{cpus}, with {filters}"));
        self.row("  locked", pmu.firmware_lock.as_deref().unwrap_or_default());
        let capabilities = pmu.capabilities.iter();
        let capabilities: Vec<_> = capabilities
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        for (label, words) in [
            ("  sinks", &pmu.sinks),
            ("  terms", &pmu.terms),
            ("  caps", &capabilities),
        ] {
            let lines: Vec<_> = words.chunks(6).map(|line| line.join(" ")).collect();
            self.row(label, &lines.join("\n"));
        }
    }
}

pub(super) fn table(findings: &Findings) -> String {
    let mut table = Table(String::new());
    table.system(&findings.system);
    table.access(&findings.access);
    table.memory(&findings.memory);
    table.row(
        "--lossless",
        match findings.kernel_can_hold {
            Some(true) => "the kernel can hold the command",
            Some(false) => "weaker: this kernel cannot hold the command, so the recorder must",
            None => "unknown, as no event may be opened",
        },
    );
    findings.pmus.iter().for_each(|pmu| table.pmu(pmu));
    for trial in &findings.trials {
        table.row("trial", &trial.command);
        trial
            .notes
            .iter()
            .for_each(|note| table.row("  note", note));
        match &trial.problem {
            Some(problem) => table.row("  failed", problem),
            None => table.row("  got", &format!("{} of trace", Bytes(trial.trace_bytes))),
        }
    }
    table.0 += match findings.works {
        true => "\nHardware trace works here. Try:\n",
        false => "\nHardware trace does not work here:\n",
    };
    let advice = findings.command.as_ref().or(findings.problem.as_ref());
    table.row("", advice.map_or("", String::as_str));
    table.0
}
