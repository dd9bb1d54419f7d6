//! The planner against real kernels.

use aux_test_support::host;
use aux_test_support::lab::{Cpus, Guest, Kernel, Machine, Output};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::Value;

const PAGE: u64 = 4096;
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const UNLIMITED: u64 = u64::MAX;

fn on_each_kernel(parameters: &str, mut test: impl FnMut(&mut Guest)) {
    for kernel in [Kernel::X86_6_1, Kernel::X86_6_12, Kernel::X86Newest] {
        test(&mut Machine(kernel, Cpus::Two).guest(parameters));
    }
}

/// Runs `command` without privilege, with `ulimit -l` at `kib`.
fn limited(guest: &mut Guest, kib: u64, command: &str) -> Output {
    guest.put("limited", command.as_bytes());
    guest.root(&format!(
        "ulimit -l {kib} && su user -c 'PATH=/case/bin:/bin; . ./limited'"
    ))
}

#[derive(Clone, Copy, Debug)]
struct Case {
    cpus: u32,
    mlock_kb: u64,
    memlock: u64,
    rings: u64,
    data_pages: u64,
    aux_pages: u64,
}

impl Case {
    fn plan(self) -> Value {
        let Self {
            cpus,
            mlock_kb,
            memlock,
            rings,
            data_pages,
            aux_pages,
        } = self;
        let machine =
            format!("--page-size 4K --cpus {cpus} --mlock-kb {mlock_kb} --memlock {memlock}");
        let args = format!(
            "plan --json --pmu intel_pt {machine} --rings {rings} -m {data_pages},{aux_pages}"
        );
        let output = host::aux_linux().args(args.split(' ')).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The errno that the planner expects of `mmap`.
    fn predicted_errno(self) -> i32 {
        match self.plan()["limit"].as_str() {
            None => 0,
            Some("memlock") => libc::EPERM,
            Some(_) => libc::ENOMEM,
        }
    }

    /// This case, and if it is refused, both sides of each remedy and of the largest ring.
    fn with_its_boundaries(self) -> Vec<Self> {
        let plan = self.plan();
        let mut cases = vec![self];
        if let Some(needed) = plan["needed_memlock_bytes"].as_u64() {
            cases.extend([needed, needed - 1].map(|memlock| Self { memlock, ..self }));
            let needed = plan["needed_mlock_kb"].as_u64().unwrap();
            cases.extend([needed, needed - 1].map(|mlock_kb| Self { mlock_kb, ..self }));
            let largest = plan["max_aux_bytes"].as_u64().unwrap() / PAGE;
            if largest > 0 {
                cases.extend([largest, 2 * largest].map(|aux_pages| Self { aux_pages, ..self }));
            }
        }
        cases
    }
}

fn generated_cases(cpus: u32, runner: &mut TestRunner) -> Vec<Case> {
    let sysctl = prop_oneof![select(&[0, 3, 516][..]), 0..1200u64];
    let limit = prop_oneof![select(&[0, 64 * KIB][..]), 0..MIB];
    let any_case = (sysctl, limit, 1..=8u64, 0..8u32, 1..9u32).prop_map(
        |(mlock_kb, memlock, rings, data, aux)| Case {
            cpus,
            mlock_kb,
            memlock,
            rings,
            data_pages: 1 << data,
            aux_pages: 1 << aux,
        },
    );
    let mut cases = Vec::new();
    while cases.len() < 260 {
        cases.extend(
            any_case
                .new_tree(runner)
                .unwrap()
                .current()
                .with_its_boundaries(),
        );
    }

    // `-m 4M,8M` under the kernel's default limits, then sizes past the allocator's.
    let reported = Case {
        cpus,
        mlock_kb: 516,
        memlock: 8 * MIB,
        rings: 1,
        data_pages: 1024,
        aux_pages: 2048,
    };
    cases.extend(reported.with_its_boundaries());
    for (data_pages, aux_pages) in [(1 << 19, 2), (1, 1 << 21)] {
        cases.push(Case {
            memlock: UNLIMITED,
            data_pages,
            aux_pages,
            ..reported
        });
    }
    cases
}

fn kernel_errnos(guest: &mut Guest, cases: &[Case]) -> Vec<i32> {
    let line = |case: &Case| {
        let Case {
            mlock_kb,
            memlock,
            rings,
            data_pages,
            aux_pages,
            ..
        } = case;
        format!("{mlock_kb} {memlock} {rings} {data_pages} {aux_pages}\n")
    };
    guest.put(
        "cases",
        cases.iter().map(line).collect::<String>().as_bytes(),
    );
    let online = cases[0].cpus - 1;
    let output = guest.root(&format!(
        "echo {online} >/sys/devices/system/cpu/cpu1/online && map-rings <cases"
    ));
    output
        .ok()
        .stdout
        .lines()
        .map(|errno| errno.parse().unwrap())
        .collect()
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_planner_and_the_kernel_agree_on_both_sides_of_every_limit() {
    let mut runner = TestRunner::deterministic();
    let batches = [2, 1].map(|cpus| {
        let cases = generated_cases(cpus, &mut runner);
        let predicted: Vec<i32> = cases.iter().map(|case| case.predicted_errno()).collect();
        (cases, predicted)
    });
    on_each_kernel("", |guest| {
        let mut errnos = Vec::new();
        for (cases, predicted) in &batches {
            let actual = kernel_errnos(guest, cases);
            assert_eq!(actual.len(), cases.len());
            for ((case, predicted), actual) in cases.iter().zip(predicted).zip(&actual) {
                assert_eq!(predicted, actual, "{case:?}");
            }
            errnos.extend(actual);
        }
        let [mapped, over_budget, too_large] = [0, libc::EPERM, libc::ENOMEM]
            .map(|kind| errnos.iter().filter(|&&errno| errno == kind).count());
        println!(
            "{:?}: {mapped} mapped, {over_budget} EPERM, {too_large} ENOMEM",
            guest.machine
        );
        assert!(errnos.len() >= 500 && mapped >= 200 && over_budget >= 200 && too_large == 4);
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn plan_and_record_see_the_same_limits_as_the_kernel() {
    const SYSCTL: &str = "/proc/sys/kernel/perf_event";
    // Two rings of 1 + 16 + 128 pages are 32 pages over two CPUs' allowance.
    let situations = [
        ("true".into(), 128, "", true),
        ("true".into(), 124, "", false),
        ("true".into(), 124, "unshare -Ur", false),
        (format!("echo 580 >{SYSCTL}_mlock_kb"), 0, "", true),
        (format!("echo 579 >{SYSCTL}_mlock_kb"), 0, "", false),
        (format!("echo -1 >{SYSCTL}_paranoid"), 0, "", true),
    ];
    on_each_kernel("", |guest| {
        for (setting, kib, wrapper, fits) in &situations {
            let setting: &String = setting;
            guest.root(setting).ok();
            let plan = limited(guest, *kib, &format!("{wrapper} aux-linux plan -m 16,128"));
            plan.exits(if *fits { 0 } else { 1 });
            let record = limited(
                guest,
                *kib,
                &format!("{wrapper} aux-linux record -m 16,128 -- true"),
            );
            record.exits(if *fits { 0 } else { 125 });
        }
        guest
            .root(&format!(
                "echo 2 >{SYSCTL}_paranoid; ulimit -l 0; aux-linux record -m 16,128 -- true"
            ))
            .ok();
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn record_refuses_4m_8m_and_both_of_its_remedies_work() {
    on_each_kernel("", |guest| {
        let mut record = |kib, sizes| {
            limited(
                guest,
                kib,
                &format!("aux-linux record -m {sizes} -- spin 1"),
            )
        };
        let remedies = [
            "RLIMIT_MEMLOCK of 16 MiB",
            "ulimit -l 23552",
            "the largest that fits is -m 4M,4M",
        ];
        record(16 << 10, "4M,8M").exits(125).says(&remedies);
        record(16 << 10, "4M,4M").ok();
        record(23552, "4M,8M").ok();
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn record_rounds_a_size_up_and_says_so() {
    on_each_kernel("", |guest| {
        let output =
            guest.user("aux-linux record -m ,100K -- sh -c 'grep perf_event /proc/$PPID/maps'");
        let output = output.ok().says(&["AUX ring up from 100 KiB to 128 KiB"]);
        let length = |line: &str| {
            let mut bounds = line
                .split(['-', ' '])
                .map(|hex| u64::from_str_radix(hex, 16).unwrap());
            bounds
                .next()
                .zip(bounds.next())
                .map(|(start, end)| end - start)
        };
        assert_eq!(
            output
                .stdout
                .lines()
                .filter(|line| length(line) == Some(128 * KIB))
                .count(),
            2
        );
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn when_another_recording_holds_the_allowance_defaults_shrink_and_given_sizes_are_refused() {
    // It takes 1 + 64 + 128 of the 258 pages, which leaves 32 for each of two rings.
    let holder = "aux-linux record -q --per-thread -m 64,128 -o holder.data --";
    on_each_kernel("", |guest| {
        let mut record = |sizes| {
            let inner = format!("aux-linux record {sizes} -- spin 5; exit $?");
            limited(guest, 0, &format!("{holder} sh -c '{inner}'"))
        };
        let refusal = [
            "other perf rings of this user",
            "the largest that fits now is -m 16K,64K",
        ];
        record("-m 16K,256K").exits(125).says(&refusal);
        record("")
            .ok()
            .says(&["other perf rings of this user", "-m 32K,64K"]);
        let recording = guest.recording("perf.data");
        assert_eq!(recording.attrs[0]["aux_watermark"], 16 * KIB);
        recording.assert_shows(&["spinning"]);
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn many_tracers_leak_no_descriptor_mapping_or_locked_page() {
    on_each_kernel("", |guest| {
        guest.install_program("reopen");
        // 1 + 2 + 4 pages are the whole budget, so one page left charged, or charged twice, fails the next.
        guest
            .root("echo 8 >/proc/sys/kernel/perf_event_mlock_kb")
            .ok();
        let stdout = limited(
            guest,
            12,
            &format!("reopen {} 2,4", crate::extent(100, 1000)),
        )
        .ok()
        .stdout;
        let numbers: Vec<u64> = stdout
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        let &[before, during, after] = numbers.as_chunks::<3>().0 else {
            panic!("{stdout}");
        };
        assert_eq!([during[0], during[2]], [before[0] + 1, 12]);
        // The two rings, perhaps a mirror, and plain memory that the kernel may list with its neighbour.
        assert!(matches!(during[1] - before[1], 2..=5), "{stdout}");
        assert_eq!(after, before);
    });
}
