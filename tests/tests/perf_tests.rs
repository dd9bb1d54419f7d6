//! The newest perf's own shell tests, with `perf record` sent to us, and its attrs beside ours.

#[path = "cases/mod.rs"]
pub mod cases;

use std::collections::BTreeSet;
use std::time::Duration;

use aux_test_support::lab::{Cpus, Guest, Kernel, Machine};

use crate::cases::{CGROUP, TRACEFS, parity};

const X86: Machine = Machine(Kernel::X86Newest, Cpus::Two);
const ARM: Machine = Machine(Kernel::ArmNewest, Cpus::Two);

/// These wait for, or count, the lines that `perf record -vvv` prints.
const READ_DEBUG_TEXT: [&str; 3] = [
    "per-thread recording",
    "per-thread (incl. kernel) recording",
    "SPE hang test",
];

fn with_desk(machine: Machine, module: &str) -> Guest {
    let mut guest = machine.guest(module);
    guest.timeout = Duration::from_secs(3600);
    guest.install_larger_recorder();
    guest.root(TRACEFS).ok();
    guest.install_desk();
    // One test looks for the recorder's own name in the trace.
    guest
        .root("mkdir ours front; cp /desk/usr/bin/aux-linux ours/perf")
        .ok();
    guest
}

/// The sub-tests of `script` that pass when `recorder` is `perf record`. One with none counts as one.
fn passed(guest: &mut Guest, script: &str, recorder: &str) -> BTreeSet<String> {
    // The console then says what was running, should the kernel crash.
    let front = format!(
        "#!/bin/sh\necho \"<2>$$: perf $*\" >/dev/kmsg\n[ \"$1\" != record ] || exec {recorder} \"$@\"\nexec /usr/bin/perf \"$@\"\n"
    );
    guest.put("front/perf", front.as_bytes());
    let output = guest.root(&format!(
        "desk 'PATH=/case/front:$PATH bash /perf/tests/shell/{script} 2>&1'"
    ));
    println!(
        "{script} with {recorder} exits with {}:\n{}",
        output.status, output.stdout
    );
    let mut passed = BTreeSet::new();
    for section in output.stdout.split("--- Test ").skip(1) {
        let (name, text) = section.split_once("---").unwrap();
        let verdict = text
            .lines()
            .take_while(|line| !line.starts_with("---"))
            .last();
        passed.extend((verdict == Some("OK")).then(|| name.trim().to_owned()));
    }
    passed.extend(
        output
            .stdout
            .lines()
            .filter_map(|line| line.strip_suffix(": PASS"))
            .map(String::from),
    );
    if passed.is_empty() && output.status == 0 {
        passed.insert(script.into());
    }
    passed
}

fn pass_with_us(guest: &mut Guest, scripts: &[String]) {
    let (mut all, mut lacking) = (0, Vec::new());
    for script in scripts {
        let [ours, perfs] =
            ["/case/ours/perf", "/usr/bin/perf"].map(|it| passed(guest, script, it));
        println!(
            "{script}: {} pass with us, and {} with perf",
            ours.len(),
            perfs.len()
        );
        all += perfs.len();
        lacking.extend(
            perfs
                .difference(&ours)
                .filter(|name| !READ_DEBUG_TEXT.contains(&name.as_str()))
                .cloned(),
        );
    }
    assert!(all > 0, "nothing passes with perf itself");
    assert_eq!(lacking, [""; 0]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run perf-tests"]
fn those_of_intel_pt() {
    pass_with_us(
        &mut with_desk(X86, "turns=1 rate=200000"),
        &["test_intel_pt.sh".into()],
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run perf-tests"]
fn those_of_spe() {
    let scripts = ["test_arm_spe.sh", "test_arm_spe_fork.sh"].map(String::from);
    pass_with_us(&mut with_desk(ARM, "rate=200000"), &scripts);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run perf-tests"]
fn those_of_coresight() {
    // They look for `true`, which can come and go between two ticks.
    let mut guest = with_desk(ARM, "rate=250000 at_switches=1");
    let listed = guest
        .root("cd /desk/perf/tests/shell; ls coresight/*.sh")
        .ok()
        .stdout;
    pass_with_us(
        &mut guest,
        &Vec::from_iter(listed.lines().map(String::from)),
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run perf-tests"]
fn each_flag_and_group_opens_on_x86_what_the_newest_perf_opens() {
    let mut guest = Machine(Kernel::X86Newest, Cpus::Counted).guest("");
    guest.install_newest_perf();
    guest.root(&format!("{TRACEFS}; {CGROUP}")).ok();
    let lines = [
        "-e intel_pt//u --per-thread -T --switch-events --sample-cpu",
        "-e intel_pt//u --no-switch-events -d -W --phys-data --namespaces -s -z",
        // perf chooses whether to record patches before it applies these two, so the trace agrees with them.
        "-e intel_pt//u -e cs --all-user -B --buildid-mmap -P -R",
        "-e intel_pt//k,faults:u --all-kernel --no-buildid-mmap --data-page-size --code-page-size",
        "-e intel_pt//u,cpu-clock:uI -F 999 -g --user-callchains --sample-mem-info --data-mmap",
        "-e intel_pt//u -e '{task-clock,minor-faults/freq=7/}:kH' -c 50000 --call-graph dwarf,4096",
        "-e intel_pt//u -e sched:sched_switch -e mem:0x1000/8:w:u -e mem:0x2000:x -e software/config=2,period=3/",
        "--aux-sample=8192 -e '{intel_pt//,cpu-clock,cs/aux-sample-size=512/}:u'",
        "-e intel_pt/aux-action=start-paused/u -e cs/aux-action=pause/ -e faults/aux-action=resume,call-graph=fp/",
        "-a -e intel_pt//u -e cpu-clock -G a",
        "--kcore -e intel_pt//k",
        "--kcore -e intel_pt//k --per-thread",
    ];
    let found = lines.map(|line| parity::unexplained(&mut guest, line, str::to_owned));
    assert_eq!(found.concat(), [""; 0]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run perf-tests"]
fn each_flag_and_group_opens_on_arm_what_the_newest_perf_opens() {
    let mut guest = with_desk(ARM, "");
    // Or the kernel, finding the emulator slow, lowers the highest rate between the two recordings.
    guest
        .root("echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent")
        .ok();
    let lines = [
        "-W -d --phys-data --sample-cpu -e arm_spe_0/ts_enable=1,pa_enable=1,load_filter=1,store_filter=1,min_latency=30/",
        "-e arm_spe_0/branch_filter=1,load_filter=0,store_filter=0/ -a -c 500009 --no-switch-events",
        "-e arm_spe_0//u -k mono -T --per-thread",
        "-e arm_spe_0//u -e cycles:u -e r11:k -e armv8_pmuv3/event=0x11,period=100000/ -g",
        "-e cs_etm/timestamp=0/u -e cycles --call-graph dwarf -F 99 --per-thread -T",
        "-e cs_etm/@tmc_etr0/k --kcore --per-thread",
        "-e cs_etm/aux-action=start-paused/u -e cs/aux-action=pause/ -e cycles/aux-action=resume,period=10000000/ --per-thread",
    ];
    let found =
        lines.map(|line| parity::unexplained(&mut guest, line, |it| format!("desk '{it}'")));
    assert_eq!(found.concat(), [""; 0]);
}
