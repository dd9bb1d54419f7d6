//! One recording of a fixed amount of work, as the lab's hardware saw it.

use std::path::PathBuf;
use std::sync::OnceLock;

use aux_test_support::host;
use aux_test_support::lab::{Cpus, Guest, Kernel, Machine, User};
use serde_json::Value;

/// Hardware, and how fast it traces.
#[derive(Clone, Copy)]
pub struct Bench {
    pub machine: Machine,
    pub megabytes_a_second: u32,
}

/// A recorder, with its flags.
#[derive(Clone, Copy)]
pub struct Rival<'a> {
    pub name: &'a str,
    pub user: User,
    pub record: &'a str,
}

/// What else the machine is doing.
#[derive(Clone, Copy)]
pub enum Setting {
    Quiet,
    Busy,
    Stall,
    /// As `Stall`, but the reader is not in the program's session.
    StallApart,
    /// In a login under systemd, as over ssh.
    Login,
    /// In a scope of the user's systemd, as in a desktop's terminal.
    Terminal,
    NoGroups,
}

pub struct Trial {
    /// The share of the workload's time, rounded down so that 100 means all.
    pub percent_traced: f64,
    /// How long the workload took, as a multiple of its own CPU time.
    pub stretch: f64,
}

impl Setting {
    pub fn name(self) -> &'static str {
        match self {
            Self::Quiet => "quiet",
            Self::Busy => "busy",
            Self::Stall => "stall",
            Self::StallApart => "stall, apart",
            Self::Login => "systemd, login",
            Self::Terminal => "systemd, terminal",
            Self::NoGroups => "no groups",
        }
    }

    /// `record` runs `sh work`, and takes `-o`.
    fn script(self, record: impl Fn(&str) -> String) -> String {
        let piped_to = |reader| {
            let record = record("-");
            format!("set -o pipefail; touch go; {record} | {reader} 4096 10 >/dev/null")
        };
        match self {
            Self::Quiet | Self::Login | Self::NoGroups => {
                format!("touch go; {}", record("perf.data"))
            }
            Self::Terminal => format!(
                "touch go; systemd-run --user --scope {}",
                record("perf.data")
            ),
            // The neighbours start with the workload, so that a slow start-up is not made slower still.
            Self::Busy => format!(
                "mkfifo go; for i in 1 2; do (: <go; exec neighbour) & done; {} && killall neighbour",
                record("perf.data")
            ),
            Self::Stall => piped_to("stall"),
            Self::StallApart => piped_to("setsid stall"),
        }
    }
}

/// A number that `meter` printed.
pub fn metered(text: &str, key: &str) -> f64 {
    let reading: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    reading[key].as_f64().unwrap()
}

impl Bench {
    pub const PT: Self = Self {
        machine: Machine(Kernel::X86Newest, Cpus::Counted),
        megabytes_a_second: 200,
    };

    pub fn guest(self) -> Guest {
        static RECORDER: OnceLock<PathBuf> = OnceLock::new();
        let rate = format!("rate={}000000 padded=1", self.megabytes_a_second);
        if self.machine.0.is_arm() {
            return self.machine.guest(&format!("{rate} sink=trbe"));
        }
        let mut guest = self.machine.guest(&rate);
        guest
            .install(RECORDER.get_or_init(|| host::cargo_build(&["--release", "-p", "aux-linux"])));
        guest.install_newest_perf();
        if self.machine.1 != Cpus::Counted {
            // In real time, the first write to a page of the guest costs whatever the host takes to supply it.
            let spare = "$(awk '/MemFree/ { print int($2 / 1024) - 96 }' /proc/meminfo)";
            let touch = format!("dd if=/dev/zero of=/dev/null bs={spare}M count=1");
            guest.root(&touch).ok();
        }
        guest
    }

    /// The megabytes that the hardware really makes for each second of work. It falls short of its
    /// setting if a tick's trace takes the emulator longer than a tick.
    pub fn measured_rate(self) -> f64 {
        let (mut guest, event) = (self.guest(), self.event());
        let script = format!("aux-linux record -e {event} -o /dev/null -- toil 1 100");
        guest.root(&script).ok();
        guest.counters().written as f64 / 1e5
    }

    #[track_caller]
    pub fn assert_rate(self) {
        let (measured, set) = (self.measured_rate(), f64::from(self.megabytes_a_second));
        assert!(
            (measured / set - 1.0).abs() < 0.05,
            "the lab makes {measured} MB/s, not {set}"
        );
    }

    pub fn event(self) -> &'static str {
        match self.machine.0.is_arm() {
            true => "cs_etm//u",
            false => "intel_pt//u",
        }
    }

    /// With no `rival`, nothing records.
    pub fn run(self, rival: Option<Rival>, setting: Setting, workload: &str) -> Trial {
        let mut guest = self.guest();
        guest.put(
            "work",
            format!(": >go; exec meter {workload} 2>took").as_bytes(),
        );
        let script = setting.script(|output| match rival {
            Some(Rival { record, .. }) => {
                format!("{record} -e {} -o {output} -- sh work", self.event())
            }
            None => "sh work".into(),
        });
        let user = rival.map_or(User::Unprivileged, |rival| rival.user);
        let output = match setting {
            Setting::Login | Setting::Terminal => {
                guest.start_systemd();
                let login = guest.login(user, &script);
                guest.root(&login).ok()
            }
            Setting::NoGroups => {
                let switch_off = "echo 0 >/proc/sys/kernel/sched_autogroup_enabled";
                guest.root(switch_off).ok();
                guest.run(user, &script).ok()
            }
            _ => guest.run(user, &script).ok(),
        };
        let counters = guest.counters();
        // What reached a ring must also have reached the file, where there is one.
        let size = guest.root("stat -c %s perf.data").stdout;
        let stored = counters
            .written
            .min(size.trim().parse().unwrap_or(u64::MAX));
        assert!(
            !output.stderr.contains("no ring loss")
                || counters.untraced() == 0 && stored == counters.written,
            "a broken trace was called whole: {counters:?}\n{}",
            output.stderr
        );
        let took = guest.root("cat took").stdout;
        let ticks = counters.traced() + counters.untraced();
        let permille = 1000 * counters.traced() * stored / (ticks * counters.written).max(1);
        Trial {
            percent_traced: permille as f64 / 10.0,
            stretch: metered(&took, "wall_us") / metered(&took, "cpu_us"),
        }
    }
}
