//! Recordings under seeded random schedules of stalls, preemption, threads, forks, migration,
//! hotplug, pauses and snapshots, each put to the oracle.

use aux_test_support::lab::{Counters, Cpus, Evidence, Guest, Machine, User};

use super::dice::Dice;
use super::{Recorded, save_counters, saved_counters, until};

const CPU_1: &str = "/sys/devices/system/cpu/cpu1/online";
/// Loading the drivers takes longer than a schedule.
const SCHEDULES_PER_LOAD: u64 = 10;

/// One kind of hardware.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub parameters: &'static str,
    pub event: &'static str,
    /// AUX rings from too small to ample.
    pub rings: [&'static str; 3],
    /// False where the kernel cannot keep a ring circling.
    pub snapshots: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Command,
    Attached,
    AllCpus,
    OneThread,
}

/// A shell script, and whether its workload outlives the tracing.
fn schedule(dice: &mut Dice, subject: Subject, cpus: Cpus) -> (String, bool) {
    use Target::*;
    let target = dice.pick(&[
        Command, Command, Command, Command, Attached, AllCpus, AllCpus, OneThread,
    ]);
    let snapshots = subject.snapshots && dice.between(0, 4) == 0;
    let lossless = !snapshots && matches!(target, Command | OneThread) && dice.between(0, 3) == 0;
    let piped = dice.between(0, 4) == 0;
    let flags: [&str; _] = [
        &format!(
            "-e {} -m {},{}",
            subject.event,
            dice.pick(&["1", "16", "16"]),
            dice.pick(&subject.rings)
        ),
        if snapshots { "-Se" } else { "" },
        if lossless { "--lossless" } else { "" },
        if piped { "-o pipe" } else { "" },
        dice.pick(&["", "-r 0"]),
        dice.pick(&["", "--staging 256K"]),
        "--control fifo:ctl,ack",
    ];
    let flags = flags.join(" ");
    let work = dice.pick(&[
        "threads 3 2",
        "parent 1",
        "naps 2 6",
        "naps 4 3",
        "pair 5",
        "spin 8",
        "crash 2 2>&-",
    ]);
    let looped = format!("echo $$ >pid; until [ -e enough ]; do {work}; done; epilogue 500");
    let record = format!("RECORD {flags}");
    let rate = match (cpus, target) {
        (_, AllCpus) => dice.pick(&[1, 3]),
        (Cpus::Counted, _) => dice.pick(&[5, 20, 60]),
        _ => dice.pick(&[2, 6, 12]),
    };
    let mut lines = vec![
        "rm -f pipe ctl ack pid enough; mkfifo pipe ctl ack".into(),
        format!("echo {rate}000000 >/sys/module/aux_lab/parameters/rate"),
    ];
    lines.extend(piped.then(|| format!("stall 64 {} <pipe >stream &", dice.pick(&[1, 30]))));
    lines.push(match target {
        Command => format!("{record} -- sh -c '{looped}' &"),
        AllCpus => format!("{record} -a -- sh -c '{looped}' &"),
        OneThread => format!("{record} --per-thread -- sh -c 'echo $$ >pid; exec spin' &"),
        Attached => format!(
            "mkfifo go; sh -c 'read x <go; {looped}' &\n{record} -p $! -- sh -c 'echo >go; exec sleep 999' &"
        ),
    });
    lines.push(format!(
        "recorder=$!; {}; command=$(cat pid); exec 3>ctl 4<ack",
        until("test -s pid")
    ));
    let scale = if cpus == Cpus::Counted { 1 } else { 4 };
    for _ in 0..dice.between(2, 5) {
        let pause = format!("usleep {}", scale * dice.pick(&[300, 2000, 8000]));
        let (late, run) = (
            scale * dice.between(200, 6000),
            scale * dice.between(10, 400),
        );
        let order = |command| format!("echo {command} >&3; read x <&4");
        let mut choices = vec![
            format!("kill -STOP $recorder; {pause}; kill -CONT $recorder"),
            format!("hinder $recorder {late} {run} {}", scale * 4000),
            format!("hinder $recorder {late} {run} {}", scale * 1000),
            format!("kill -STOP $command; {pause}; kill -CONT $command"),
            format!("{}; {pause}; {}", order("disable"), order("enable")),
            "neighbour 3".into(),
        ];
        if cpus == Cpus::Two {
            choices.push(format!("echo 0 >{CPU_1}; {pause}; echo 1 >{CPU_1}"));
            let to = dice.pick(&[1, 2]);
            let moving = format!(
                "for pid in $command $(pidof {}); do taskset -p {to} $pid; done",
                &work[..work.find(' ').unwrap()]
            );
            choices.extend((!lossless).then(|| format!("{moving} >/dev/null 2>&1")));
        }
        if snapshots {
            choices.extend([
                order("snapshot"),
                order("snapshot"),
                "kill -USR2 $recorder".into(),
            ]);
        }
        lines.extend([dice.pick(&choices), pause]);
    }
    let interrupted = dice.between(0, 5) == 0;
    lines.push(match (interrupted, target) {
        (true, _) => format!(
            "{}; kill -{} $recorder; wait $recorder; touch enough",
            save_counters("told"),
            dice.pick(&["TERM", "HUP"])
        ),
        (_, OneThread) => "kill -KILL $command".into(),
        _ => "touch enough".into(),
    });
    // An interrupted shell leaves its child running.
    lines.push(format!(
        "wait; {}",
        until("! pidof threads parent functions naps pair spin crash epilogue >/dev/null")
    ));
    (lines.join("\n"), interrupted)
}

fn assert_nothing_is_left(guest: &mut Guest) {
    guest
        .root("! ps -o stat,comm | grep -E '^T|^[^Z].*aux-linux'")
        .ok();
}

fn run(guest: &mut Guest, subject: Subject, seed: u64) -> Result<(), String> {
    let dice = &mut Dice::new(seed);
    let (script, interrupted) = schedule(dice, subject, guest.machine.1);
    let script = format!("# seed {seed}\n{script}");
    let (recorded, output) = Recorded::unjudged(guest, User::Root, &script, 0);
    let said = output.stderr;
    let calm = guest.root("cat calm");
    let calm = (calm.status == 0 && !interrupted).then(|| Counters::parse(&calm.stdout));
    let told = interrupted.then(|| saved_counters(guest, "told"));
    assert_nothing_is_left(guest);
    let evidence = Evidence {
        calm: calm.as_ref(),
        told_to_end: told.as_ref(),
        ran_outside: [false, interrupted],
        ..recorded.evidence()
    };
    let summary = match recorded.number("losses") {
        0 => "no ring loss".into(),
        losses => format!(", {losses} loss"),
    };
    let verdict = match &recorded.report["failure"] {
        failure if !failure.is_null() => Err(failure.to_string()),
        _ if !said.contains(&summary) => Err("the summary differs from the report".into()),
        _ => evidence.judge(),
    };
    verdict.map_err(|why| {
        let kept = format!("{}/schedule-{seed}.data", env!("CARGO_TARGET_TMPDIR"));
        std::fs::copy(recorded.file.path(), &kept).unwrap();
        format!(
            "seed {seed} on {:?}, {}: {why}\n{script}\n{said}{kept}\n",
            guest.machine, subject.parameters
        )
    })
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Runs `AUX_SCHEDULES` schedules, or a few, with seeds from `AUX_SEED` on. The seed decides
/// the machine and the subject too.
pub fn survive(machines: &[Machine], subjects: &[Subject]) {
    let first = setting("AUX_SEED").unwrap_or(0);
    let seeds = first..first + setting("AUX_SCHEDULES").unwrap_or(12);
    let places: Vec<_> = (subjects.iter())
        .flat_map(|subject| machines.iter().map(move |machine| (*machine, *subject)))
        .collect();
    let mut failures = Vec::new();
    for (place, &(machine, subject)) in (0..).zip(&places) {
        let seeds = Vec::from_iter(
            seeds
                .clone()
                .filter(|seed| seed % places.len() as u64 == place),
        );
        for batch in seeds.chunks(SCHEDULES_PER_LOAD as usize) {
            let mut guest = machine.guest(subject.parameters);
            for &seed in batch {
                failures.extend(
                    run(&mut guest, subject, seed)
                        .inspect_err(|why| eprintln!("{why}"))
                        .err()
                        .map(|_| seed),
                );
            }
        }
    }
    assert!(failures.is_empty(), "seeds {failures:?} failed");
    println!("{} schedules passed", seeds.count());
}
