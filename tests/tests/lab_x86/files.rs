//! A recording never costs a user another one, or a secret.

use std::collections::BTreeMap;

use aux_test_support::lab::Guest;

use crate::COUNTED;
use crate::cases::dice::Dice;
use crate::cases::until;

/// Each file here that has trace of a copy of `spin` named `runN`, by that number. A copy's path
/// is in the records of its recording.
fn recordings(guest: &mut Guest) -> BTreeMap<u32, String> {
    let list = "for file in $(ls -A | grep -v ^bin); do \
                aux-linux inspect $file --json 2>&- | grep -q '\"trace_bytes\": [0-9]\\{4\\}' && \
                echo $(grep -aom1 'bin/run[0-9]*' $file | head -n 1) $file; done; true";
    let listed = guest.user(list).ok().stdout;
    let entries = listed
        .lines()
        .filter_map(|line| line.strip_prefix("bin/run")?.split_once(' '));
    entries
        .map(|(number, file)| (number.parse().unwrap(), file.into()))
        .collect()
}

fn good(number: u32) -> String {
    format!("cp /bin/spin bin/run{number}; aux-linux record -q -- run{number} 2")
}

/// Runs that store no trace.
const FRUITLESS: [&str; 6] = [
    "aux-linux record -q -S -- spin 1",
    "aux-linux record -q --snapshot-on-failure -- spin 1",
    "aux-linux record -q --filter 'filter alpha @ /bin/functions' -- spin 1",
    "aux-linux record -q -S -- sh -c 'spin 1; kill -KILL $PPID'",
    "aux-linux record -q -- /absent",
    "(ulimit -f 8; aux-linux record -q -- spin 20)",
];

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_run_with_no_trace_displaces_nothing() {
    let mut guest = COUNTED.guest("");
    guest.user(&format!("{}; {}", good(1), good(2))).ok();
    let before = recordings(&mut guest);
    assert_eq!(
        before.values().collect::<Vec<_>>(),
        ["perf.data.old", "perf.data"]
    );
    for line in FRUITLESS {
        guest.user(&format!("{line}; {line}"));
        assert_eq!(recordings(&mut guest), before, "{line}");
        assert_eq!(
            guest.user("ls -A").stdout,
            "bin\nperf.data\nperf.data.old\n",
            "{line}"
        );
    }
    guest
        .user("aux-linux record -S -- spin 1")
        .ok()
        .says(&["\"perf.data\" is left as it was"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_run_that_passes_leaves_the_snapshot_of_one_that_failed_beside_it() {
    let mut guest = COUNTED.guest("");
    let record = "aux-linux record -q --snapshot-on-failure -- sh -c";
    let script = format!(
        "mkfifo go started; {record} 'echo >started; read x <go' & read x <started; \
         {record} 'exec crash 2'; echo >go; wait $!"
    );
    guest.user(&script).ok();
    guest.recording("perf.data").assert_shows(&["healthy"]);
}

/// What one recording of a sequence does, and whether it stores trace.
fn random_run(dice: &mut Dice, number: u32) -> (String, bool) {
    let (program, record) = (format!("run{number} 2"), "aux-linux record -q");
    let (line, has_trace) = match dice.between(0, 7) {
        0 | 1 => (format!("{record} -- sh -c 'WAIT; {program}'"), true),
        2 => (
            format!("{record} -- sh -c '{program}; usleep 450000; WAIT'"),
            true,
        ),
        3 => (
            format!("{record} --snapshot-on-failure -- sh -c '{program}; WAIT; false'"),
            true,
        ),
        4 => (
            format!("{record} -- sh -c '{program}; WAIT; usleep 450000; kill -KILL $PPID'"),
            true,
        ),
        5 => (
            format!("{record} --snapshot-on-failure -- sh -c '{program}; WAIT'"),
            false,
        ),
        6 => (
            format!("{record} -S -- sh -c '{program}; WAIT; kill -KILL $PPID'"),
            false,
        ),
        _ => (format!("{record} -S -- sh -c '{program}; WAIT'"), false),
    };
    let wait = format!("echo >/tmp/started{number}; read x </tmp/go{number}");
    (line.replace("WAIT", &wait), has_trace)
}

/// Runs start and end in any order. Whenever one has ended, the newest with trace is there, and so
/// is every one that it overlapped.
#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_newest_recording_with_trace_survives_any_sequence_of_runs() {
    for seed in 0..crate::extent(4, 12) {
        let (mut guest, dice) = (COUNTED.guest(""), &mut Dice::new(seed));
        let (mut running, mut story, mut must_survive) = (Vec::new(), Vec::new(), Vec::new());
        let mut numbers = 1..=7;
        while !(numbers.is_empty() && running.is_empty()) {
            let starts = running.is_empty() || running.len() < 3 && dice.between(0, 1) == 0;
            if let Some(number) = starts.then(|| numbers.next()).flatten() {
                let (line, has_trace) = random_run(dice, number);
                let prepare = format!(
                    "cp /bin/spin bin/run{number}; cd /tmp; mkfifo started{number} go{number}; cd /case"
                );
                let start = format!(
                    "({line}; touch /tmp/ended{number}) >/dev/null 2>&1 & read x </tmp/started{number}"
                );
                guest.user(&format!("{prepare}; {start}")).ok();
                running.push((number, has_trace, story.len()));
                story.push(line);
                continue;
            }
            let (number, has_trace, began) =
                running.remove(dice.between(0, running.len() as u32 - 1) as usize);
            let ended = until(&format!("test -e /tmp/ended{number}"));
            guest.user(&format!("echo >/tmp/go{number}; {ended}")).ok();
            if has_trace {
                must_survive.retain(|&(_, ended)| ended > began);
                must_survive.push((number, story.len()));
            }
            story.push(format!("run{number} ends"));
            let found = recordings(&mut guest);
            for (number, _) in &must_survive {
                let suffix = found
                    .get(number)
                    .and_then(|name| name.strip_prefix("perf.data"));
                let is_documented = |suffix: &str| {
                    matches!(suffix, "" | ".old") || suffix[1..].parse::<u8>().is_ok()
                };
                assert!(
                    suffix.is_some_and(is_documented),
                    "seed {seed}: run{number} is not in {found:?}: {story:#?}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn an_output_that_vanishes_is_saved_or_the_run_fails() {
    let mut guest = COUNTED.guest("");
    let mut record = |harm: &str| {
        let command = format!("sh -c 'functions 2; usleep 450000; {harm}; spin 2'");
        guest.user(&format!(
            "rm -rf out; mkdir out; aux-linux record -o out/trace -- {command}"
        ))
    };
    record("mv out/trace moved")
        .ok()
        .says(&["was moved during the run"]);
    record("rm -r out")
        .exits(125)
        .says(&["saved as \"/tmp/trace\""]);
    record("rm out/trace")
        .ok()
        .says(&["was removed during the run"]);
    for path in ["moved", "/tmp/trace", "out/trace"] {
        guest
            .user(&format!("aux-linux inspect --strict {path}"))
            .ok();
        guest.recording(path).assert_shows(&["alpha", "spinning"]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn nothing_that_comes_of_a_recording_is_readable_by_others() {
    let mut guest = COUNTED.guest("");
    let script = "cp /bin/spin bin/secret; chmod 700 bin/secret; umask 0; \
                  aux-linux record --bundle bundle -- secret 1 && aux-linux extract perf.data -o raw >&2 && \
                  aux-linux repair perf.data -o repaired >&2 && test -s bundle/case/bin/secret/*/elf && \
                  find perf.data bundle raw repaired ! -type l -perm +077";
    assert_eq!(guest.user(script).ok().stdout, "");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn standard_output_by_any_name_holds_only_the_stream() {
    let mut guest = COUNTED.guest("");
    for output in [
        "/dev/stdout | cat >stream",
        "/dev/fd/3 3>&1 | cat >stream",
        "/dev/stdout >stream",
    ] {
        let (name, plumbing) = output.split_once(' ').unwrap();
        let record =
            format!("aux-linux record -o {name} -- sh -c 'echo chatter; spin 2' {plumbing}");
        // Root, since the pipes and files are opened afresh by these names.
        guest.root(&record).ok().says(&["chatter"]);
        guest.root("aux-linux inspect --strict stream").ok();
    }
}
