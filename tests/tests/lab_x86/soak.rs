//! Recordings under random signals, hotplug, stalls and exits: no hang, no leak, no unreported gap.

use aux_tests::lab::{Guest, User};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::cases::{Recorded, until};
use crate::{OLD_TWO_CPUS, TWO_CPUS};

const CPU: &str = "/sys/devices/system/cpu/cpu1/online";

fn pick<T: Copy>(random: &mut TestRng, choices: &[T]) -> T {
    choices[random.next_u32() as usize % choices.len()]
}

/// One recording, with `$recorder` and `$command` for the disturbances to aim at.
fn script(random: &mut TestRng) -> String {
    let flags = [
        pick(random, &["-m,16K", "-m,64K", "-m 2,256K"]),
        pick(
            random,
            &[
                "",
                "--lossless",
                "--staging 256K",
                "--lossless --staging 256K",
                "--sync",
            ],
        ),
    ]
    .join(" ");
    let output = pick(random, &["", "-o pipe"]);
    let work = pick(random, &["threads 3 10", "parent 4", "crash 5 2>&-"]);
    let mut lines = vec![
        "rm -f pipe pid enough; mkfifo pipe".into(),
        format!(
            "[ -z '{output}' ] || stall 64 {} <pipe >stream &",
            pick(random, &[1, 60])
        ),
        format!(
            "RECORD {flags} {output} -- sh -c 'spin 1; echo $$ >pid; until [ -e enough ]; do {work}; done' &"
        ),
        format!("recorder=$!; {}; command=$(cat pid)", until("test -s pid")),
    ];
    for _ in 0..5 {
        let pause = format!("usleep {}", pick(random, &[1000, 20_000, 120_000]));
        let disturbance = [
            format!("kill -STOP $recorder; {pause}; kill -CONT $recorder"),
            format!("kill -STOP $command; {pause}; kill -CONT $command"),
            format!("echo 0 >{CPU}; {pause}; echo 1 >{CPU}"),
            "kill -CHLD $recorder; kill -WINCH $recorder; kill -CONT $command".into(),
            "spin 20".into(),
        ];
        lines.extend([pick(random, &disturbance.each_ref()).clone(), pause]);
    }
    let ending = [
        "touch enough",
        "kill -TERM $recorder",
        "kill -HUP $recorder",
        "kill -KILL $command",
    ];
    lines.extend([pick(random, &ending).into(), "wait".into()]);
    lines.join("\n")
}

/// Rounds for each kernel; `AUX_SOAK_ROUNDS` asks for a longer soak.
fn rounds() -> u8 {
    std::env::var("AUX_SOAK_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap())
}

fn assert_nothing_is_left(guest: &mut Guest) {
    guest
        .root("! ps -o stat,comm | grep -E '^T|^[^Z].*aux-linux'")
        .ok();
    // Each open event holds a reference to the module.
    guest
        .root(&until("grep -qx 0 /sys/module/aux_lab/refcnt"))
        .ok();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn disturbed_recordings_end_and_account_for_their_gaps() {
    for round in 0..rounds() {
        for (index, machine) in [TWO_CPUS, OLD_TWO_CPUS].into_iter().enumerate() {
            let seed = [[round, index as u8]; 16];
            let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, seed.as_flattened());
            let mut guest = machine.guest("rate=3000000");
            let recorded = Recorded::by(&mut guest, User::Root, &script(&mut random));
            assert!(recorded.report["failure"].is_null(), "{}", recorded.report);
            let serials = recorded.file.serials();
            serials.assert_intact();
            assert!(
                serials.pauses <= recorded.pauses_for(recorded.number("losses")),
                "{} pauses: {}",
                serials.pauses,
                recorded.report
            );
            assert_eq!(recorded.file.trace_bytes(), guest.counters().written);
            assert_nothing_is_left(&mut guest);
        }
    }
}
