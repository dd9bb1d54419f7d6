//! Stock perf decodes what `step//` records into exactly the instructions that ran.
#![cfg(target_arch = "x86_64")]

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use aux_test_support::host::{root, stdout};
use aux_test_support::lab::Perf;
use object::{Object, ObjectSymbol};

use crate::bench::{BARE, Bench, STATIC, summary};

impl Bench {
    /// The address of each decoded instruction. A decoder error fails the test.
    fn decoded(&self) -> Vec<u64> {
        addresses(&self.script(&["--itrace=i1ie", "-F", "ip"]))
    }

    /// The symbol of each decoded instruction.
    fn decoded_symbols(&self) -> Vec<String> {
        let script = self.script(&["--itrace=i1ie", "-F", "ip,sym"]);
        assert!(!script.contains("trace error"), "{script}");
        let symbol = |line: &str| line.split_whitespace().nth(1).unwrap().to_owned();
        script.lines().map(symbol).collect()
    }

    /// Compares the recording with a separate run of `program` under a plain single-stepper.
    #[track_caller]
    fn assert_matches_log(&self, program: &[&str], at_least: usize) {
        self.build("steplog.c", "steplog", &[]);
        stdout(self.command(&["./steplog", "log"]).args(program));
        let logged = addresses(&fs::read_to_string(self.path("log")).unwrap());
        assert!(logged.len() >= at_least, "only {} steps", logged.len());
        let decoded = self.decoded();
        let same = logged
            .iter()
            .zip(&decoded)
            .take_while(|(a, b)| a == b)
            .count();
        let around = |all: &[u64]| all[same.saturating_sub(4)..all.len().min(same + 4)].to_vec();
        let (ran, found) = (around(&logged), around(&decoded));
        assert!(
            logged == decoded,
            "at instruction {same}: ran {ran:x?}, decoded {found:x?}"
        );
    }

    /// The addresses of `labels`, which spaces separate, in `program`.
    fn labelled(&self, program: &str, labels: &str) -> Vec<u64> {
        let bytes = fs::read(self.path(program)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let symbols: HashMap<_, _> = file
            .symbols()
            .map(|s| (s.name().unwrap(), s.address()))
            .collect();
        labels.split(' ').map(|label| symbols[label]).collect()
    }
}

fn addresses(lines: &str) -> Vec<u64> {
    let parse =
        |line: &str| u64::from_str_radix(line.trim(), 16).unwrap_or_else(|_| panic!("{line}"));
    lines.lines().map(parse).collect()
}

const KNOWN_PATH: &str =
    "_start again work done count test again work done count test number status leave";

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_known_path_decodes_label_for_label() {
    let bench = Bench::with("known_path.S", BARE);
    let output = bench.record(&["./known_path"], 0);
    assert_eq!(bench.decoded(), bench.labelled("known_path", KNOWN_PATH));
    assert!(
        summary(&output).contains("14 instructions"),
        "{}",
        summary(&output)
    );
    assert!(bench.script(&["--header-only"]).contains("name = step//"));
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn uname_decodes_as_it_ran() {
    let bench = Bench::new();
    assert_eq!(bench.record(&["uname"], 0).stdout, b"Linux\n");
    bench.assert_matches_log(&["uname"], 50_000);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn ls_decodes_as_it_ran() {
    let bench = Bench::new();
    let programs = root().join("tests/programs/step");
    let ls = ["ls", programs.to_str().unwrap()];
    bench.record(&ls, 0);
    bench.assert_matches_log(&ls, 50_000);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn every_kind_of_branch_decodes_through_a_ring_that_wraps() {
    let bench = Bench::with("branches.S", BARE);
    let output = bench.run_recorder(&[], &["-m", ",1"], &["./branches"]);
    assert_eq!(output.status.code(), Some(7), "{}", summary(&output));
    assert!(fs::metadata(bench.path("perf.data")).unwrap().len() > 3 * 4096);
    bench.assert_matches_log(&["./branches"], 13_000);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn without_debug_registers_the_trace_is_the_same() {
    let bench = Bench::with("signals.c", STATIC);
    bench.build("deny.c", "deny", &[]);
    let poke_user = libc::PTRACE_POKEUSER.to_string();
    let output = bench.run_recorder(&["./deny", &poke_user], &[], &["./signals"]);
    assert_eq!(output.status.code(), Some(128 + libc::SIGSEGV));
    assert!(
        summary(&output).contains("no hardware breakpoint"),
        "{}",
        summary(&output)
    );
    bench.assert_matches_log(&["./signals"], 1000);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_static_program_that_handles_signals_and_dies_of_one_decodes_as_it_ran() {
    let bench = Bench::with("signals.c", STATIC);
    bench.record(&["./signals"], 128 + libc::SIGSEGV);
    bench.assert_matches_log(&["./signals"], 1000);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn sigtrap_is_ignored_blocked_and_handled_as_it_is_without_us() {
    let bench = Bench::with("trapper.c", STATIC);
    for (launcher, ignored) in [(&[][..], 0), (&["env", "--ignore-signal=TRAP"], 1)] {
        let expected = format!("ignored at first {ignored}, handled 2 and then 3\n");
        assert_eq!(
            stdout(&mut bench.command(&[launcher, &["./trapper"]].concat())),
            expected
        );
        let output = bench.run_recorder(launcher, &["--strict"], &["./trapper"]);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout, expected.as_bytes());
        assert!(bench.decoded_symbols().contains(&"count".into()));
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn timer_signals_neither_add_nor_drop_a_round() {
    let bench = Bench::with("timer.S", BARE);
    let printed = bench.record(&["./timer"], 0).stdout;
    let [rounds, ticks] =
        [0, 8].map(|at| usize::from_le_bytes(printed[at..at + 8].try_into().unwrap()));
    let decoded = bench.decoded();
    let runs = |label| {
        let address = bench.labelled("timer", label)[0];
        decoded
            .iter()
            .filter(|&&decoded| decoded == address)
            .count()
    };
    assert_eq!(["round", "middle", "again"].map(runs), [rounds; 3]);
    assert_eq!(["handler", "restorer"].map(runs), [ticks; 2]);
    // Once, and again for each of the last ten signals that found it waiting.
    assert!((1..=11).contains(&runs("read")));
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn an_exec_at_the_same_addresses_decodes_against_each_program() {
    let bench = Bench::with("exec.S", BARE);
    bench.build("known_path.S", "known_path", BARE);
    assert_eq!(
        bench.labelled("exec", "_start"),
        bench.labelled("known_path", "_start")
    );
    let program = ["./exec", "./exec", "./known_path"];
    bench.record(&program, 0);
    bench.assert_matches_log(&program, 40);
    let mut names: Vec<_> = bench
        .script(&["--itrace=i1i", "-F", "comm"])
        .split_whitespace()
        .map(String::from)
        .collect();
    names.dedup();
    assert_eq!(names, ["exec", "known_path"]);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_library_loaded_in_place_of_another_decodes_against_its_own_code() {
    let bench = Bench::with("reload.c", &["-ldl"]);
    bench.build("library.S", "one.so", &["-shared", "-nostdlib"]);
    bench.build("library.S", "two.so", &["-shared", "-nostdlib", "-DLOOPS"]);
    let program = ["./reload", "./one.so", "./two.so", "./one.so"];
    bench.record(&program, 0);
    bench.assert_matches_log(&program, 50_000);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn the_call_trace_shows_the_real_calls() {
    let bench = Bench::with("calls.c", STATIC);
    bench.record(&["./calls"], 0);
    let trace = bench.script(&["--call-trace"]);
    assert!(!trace.contains("trace error"), "{trace}");
    // A line ends with the caller's file in brackets, four spaces a level, and the callee.
    let calls = trace.lines().filter_map(|line| {
        let indented = line.rsplit_once(')')?.1.trim_end();
        Some((
            indented.len() - indented.trim_start().len(),
            indented.trim_start(),
        ))
    });
    let calls: Vec<_> = calls
        .skip_while(|&(_, callee)| callee != "main")
        .take(5)
        .collect();
    let levels: Vec<_> = calls
        .iter()
        .map(|&(indent, callee)| ((indent - calls[0].0) / 4, callee))
        .collect();
    assert_eq!(
        levels,
        [
            (0, "main"),
            (1, "branch"),
            (2, "leaf"),
            (2, "leaf"),
            (1, "tell_time")
        ]
    );
    assert!(
        bench
            .script(&["--itrace=i1i", "-F", "ip,dso"])
            .contains("[vdso]")
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn code_that_no_file_holds_is_left_out_and_counted() {
    let bench = Bench::with("generated.c", STATIC);
    let output = bench.record(&["./generated"], 0);
    // Four generated instructions and one patched.
    assert!(
        summary(&output).contains("as with JIT code: 5"),
        "{}",
        summary(&output)
    );
    let symbols = bench.decoded_symbols();
    let runs = |name| symbols.iter().filter(|symbol| *symbol == name).count();
    assert_eq!(runs("patches_itself"), 3);
    assert!(runs("afterwards") > 0);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn every_thread_and_child_has_its_own_trace() {
    let bench = Bench::with("family.c", &["-static", "-pthread"]);
    bench.record_with("--strict", &["./family"], 0);
    let tick = format!("{:x}", bench.labelled("family", "tick")[0]);
    let ticks = |perf: Perf| {
        let mut script = perf.command();
        script.args(["script", "--itrace=i1ie", "-F", "tid,ip", "-i"]);
        let mut counts = HashMap::<_, usize>::new();
        for line in stdout(script.arg(bench.path("perf.data"))).lines() {
            let [tid, address] = Vec::from_iter(line.split_whitespace())[..] else {
                panic!("{line}")
            };
            *counts.entry(tid.to_owned()).or_default() += usize::from(address == tick);
        }
        let mut counts = Vec::from_iter(counts.into_values());
        counts.sort();
        counts
    };
    for perf in Perf::ALL {
        assert_eq!(ticks(perf), [7, 7, 40, 60, 90, 100, 200, 300]);
    }

    for flag in ["-i", "--per-thread"] {
        bench.record_with(flag, &["./family"], 0);
        assert_eq!(ticks(Perf::Old), [100]);
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn perfs_default_report_gives_each_function_its_share_of_instructions() {
    let bench = Bench::with("shares.c", STATIC);
    bench.record(&["./shares"], 0);
    let symbols = bench.decoded_symbols();
    for perf in Perf::ALL {
        let mut report = perf.command();
        report.args([
            "report",
            "--stdio",
            "-q",
            "--no-children",
            "-g",
            "none",
            "--sort",
            "sym",
            "-i",
        ]);
        let report = stdout(report.arg(bench.path("perf.data")));
        for function in ["often", "seldom", "briefly", "main", "waits"] {
            let row = report
                .lines()
                .find(|row| row.split_whitespace().nth(2) == Some(function));
            let share = row.map_or(0.0, |row| {
                row.split('%').next().unwrap().trim().parse().unwrap()
            });
            let count = symbols.iter().filter(|symbol| *symbol == function).count();
            let exact = 100.0 * count as f64 / symbols.len() as f64;
            println!("{perf:?} {function}: {share}%, of {exact:.2}%");
            assert!(count > 0 && (share - exact).abs() < 5.0, "{report}");
        }
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_thread_that_slips_past_the_stepper_leaves_a_reported_gap() {
    let bench = Bench::with("astray.S", BARE);
    let output = bench.run_recorder(&[], &["--strict"], &["./astray"]);
    assert_eq!(output.status.code(), Some(123), "{}", summary(&output));
    assert!(bench.script(&["--itrace=e"]).contains("Overflow"));
    let decoded = addresses(&bench.script(&["--itrace=i1i", "-F", "ip"]));
    assert_eq!(
        decoded,
        bench.labelled("astray", "_start number status leave")
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn an_interrupted_recording_decodes() {
    let bench = Bench::new();
    let program = ["sh", "-c", "kill -INT $PPID; while :; do :; done"];
    bench.run_recorder(&[], &[], &program);
    assert!(
        bench
            .decoded_symbols()
            .iter()
            .any(|symbol| symbol.ends_with("kill"))
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_refusal_of_ptrace_is_explained_and_the_command_does_not_run() {
    let bench = Bench::with("deny.c", &[]);
    let seize = libc::PTRACE_SEIZE.to_string();
    let output = bench.run_recorder(&["./deny", &seize], &[], &["touch", "ran"]);
    assert_eq!(output.status.code(), Some(125));
    assert!(
        summary(&output).contains("seccomp filter"),
        "{}",
        summary(&output)
    );
    assert!(!bench.path("ran").exists() && !bench.path("perf.data").exists());
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_32_bit_program_is_refused_in_words() {
    let bench = Bench::with("known_path.S", &["-m32", "-nostdlib", "-static"]);
    if Command::new(bench.path("known_path")).output().is_err() {
        return aux_test_support::host::skip("a kernel that runs 32-bit programs");
    }
    let output = bench.record(&["./known_path"], 125);
    assert!(
        summary(&output).contains("only 64-bit code"),
        "{}",
        summary(&output)
    );
}
