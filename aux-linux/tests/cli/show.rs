//! `show`, on programs whose calls are known. Each result must be the same with both perfs.
#![cfg(target_arch = "x86_64")]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use aux_test_support::host::{root, stdout};
use aux_test_support::lab::Perf;
use aux_test_support::synthetic::Synthetic;
use aux_test_support::timeline::stack_on;

use crate::bench::{BARE, Bench, STATIC, summary};
use crate::{folder_with, folder_with_capture};

const SEGV: i32 = 128 + libc::SIGSEGV;

/// Up to the program's own outermost function, outermost first.
fn own_stack(screen: &str) -> String {
    let mut stack = stack_on(screen);
    let outermost = stack
        .iter()
        .position(|name| ["main", "start_thread"].contains(name));
    stack.truncate(outermost.expect(screen) + 1);
    stack.reverse();
    stack.join(" ")
}

fn counts<const N: usize>(stacks: [(&str, usize); N]) -> BTreeMap<String, usize> {
    stacks.map(|(stack, count)| (stack.into(), count)).into()
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn stacks_and_counts_are_exact() {
    let bench = Bench::known();
    let deep = format!("main recursion {}boom", "descend ".repeat(41));
    for (scene, stack, probes, calls) in [
        (
            "threads",
            "start_thread worker boom",
            counts([("start_thread worker", 1203)]),
            ("worker", 3),
        ),
        (
            "recursion",
            &deep,
            counts([("main recursion descend descend descend descend", 1)]),
            ("descend", 45),
        ),
        (
            "tail",
            "main tail third boom",
            counts([("main tail third", 1), ("main tail", 1)]),
            ("second", 2),
        ),
        (
            "signals",
            "main signals send handler boom",
            counts([
                ("main signals send handler", 3),
                ("main signals send", 1),
                ("main signals", 1),
            ]),
            ("handler", 3),
        ),
        (
            "jumps",
            "main jumps boom",
            counts([("main jumps leap", 1), ("main jumps", 1)]),
            ("leap", 4),
        ),
    ] {
        let said = bench.record_with("--strict", &["./known", scene], SEGV);
        assert!(
            said.ends_with("crashed; to see where, run: aux-linux show\n"),
            "{said}"
        );
        let screen = bench.show("");
        assert!(
            screen.contains("died of SIGSEGV") && !screen.contains('!'),
            "{screen}"
        );
        assert!(screen.lines().count() <= 24, "{screen}");
        assert_eq!(own_stack(&screen), stack, "{screen}");
        assert_eq!(
            bench.probes("", &["main", "start_thread"]),
            probes,
            "{scene}"
        );
        assert_eq!(bench.timeline("").calls_of(calls.0).count(), calls.1);
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_return_or_a_call_to_nowhere_is_pointed_out() {
    let bench = Bench::known();
    for (scene, stack, verdict) in [
        (
            "smash",
            "overwrite",
            "overwrite returned to 0x41414141, where",
        ),
        (
            "smash_high",
            "overwrite",
            "the return from overwrite itself faulted",
        ),
        (
            "null_call",
            "third 0x0",
            "A call to nowhere: third went to 0x0",
        ),
    ] {
        bench.record(&["./known", scene], SEGV);
        let screen = bench.show("");
        assert!(screen.contains(verdict), "{screen}");
        assert_eq!(own_stack(&screen), format!("main {scene} {stack}"));
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_recursion_with_no_condition_has_every_call() {
    let bench = Bench::known();
    let said = bench.record_with("", &["./known", "stack_overflow"], SEGV);
    let decoded = bench.script(&["--itrace=i1ie", "-F", "ip"]).lines().count();
    assert!(
        said.contains(&format!(": {decoded} instructions")),
        "{decoded} {said}"
    );
    assert!(own_stack(&bench.show("")).matches("bottomless").count() > 100);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_threads_exec_ends_the_stack_of_the_one_whose_id_it_takes() {
    let bench = Bench::known();
    bench.record(&["./known", "thread_exec"], SEGV);
    let screen = bench.show("--frames 99");
    assert_eq!(stack_on(&screen).len(), 7, "{screen}");
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_crash_that_was_not_traced_is_not_put_down_to_what_was() {
    let bench = Bench::known();
    bench.record_with("-i", &["./known", "threads"], SEGV);
    assert!(bench.show("").contains("! new threads were not followed"));
    bench.run_recorder(
        &[],
        &["--filter", "tracestop second @ known"],
        &["./known", "tail"],
    );
    assert!(bench.show("").ends_with("[gap: pause]\n"));
    // `third` and then `tail` call it, and neither is traced.
    bench.run_recorder(
        &[],
        &["--filter", "filter probe @ known"],
        &["./known", "tail"],
    );
    let screen = bench.show("");
    assert!(
        screen.contains("! an address filter") && stack_on(&screen) == ["tail"],
        "{screen}"
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn the_crash_in_a_pipeline_is_shown_and_not_the_shell() {
    let bench = Bench::known();
    let said = bench.record_with(
        "",
        &["sh", "-c", "./known producer | ./known consumer; true"],
        0,
    );
    assert!(
        said.contains("(\"known\") died of SIGSEGV") && said.contains("crashed"),
        "{said}"
    );
    let screen = bench.show("");
    assert_eq!(own_stack(&screen), "main consumer boom");
    let expected = counts([("main consumer", 5), ("main producer", 5)]);
    assert_eq!(bench.probes("", &["main"]), expected);
    // Nothing is left of the shell's stack after its exec.
    assert!(
        (bench.timeline("").stacks_of("probe"))
            .all(|stack| stack[0] == "_start" && stack.len() == 5)
    );

    let others = screen.lines().last().unwrap();
    let shell = others
        .split([':', ','])
        .find_map(|other| other.strip_suffix(" (\"sh\")"))
        .unwrap();
    assert_eq!(
        stack_on(&bench.show(&format!("--thread {shell} --frames 1")))[0],
        "_exit"
    );
    let refused = bench.aux_linux("show --thread 1").output().unwrap();
    assert!(
        summary(&refused).contains("thread 1 has no trace") && refused.status.code() == Some(2)
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn an_exception_unwinds_and_names_are_demangled() {
    let bench = Bench::with("throws.cpp", &["-static", "-O2", "-g"]);
    bench.record(&["./throws"], SEGV);
    let screen = bench.show("");
    assert_eq!(
        own_stack(&screen),
        "main void demo::crash<int>(int volatile*)"
    );
    assert!(screen.contains("throws.cpp:18"), "{screen}");
    let guards = [1, 2, 3].map(|depth| {
        format!(
            "main {}demo::Guard::~Guard()",
            "demo::dive(int) ".repeat(depth)
        )
    });
    let [one, two, three] = guards.each_ref().map(|stack| (stack.as_str(), 1));
    assert_eq!(
        bench.probes("", &["main"]),
        counts([("main", 1), one, two, three])
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn stubs_are_no_calls_and_a_stripped_program_keeps_its_depth() {
    let bench = Bench::with("known.c", &["-pthread", "-O2", "-w"]);
    bench.record(&["./known", "jumps"], SEGV);
    assert_eq!(
        bench.probes("", &["main"]),
        counts([("main jumps leap", 1), ("main jumps", 1)])
    );
    let timeline = bench.timeline("");
    let of_leap = timeline
        .0
        .iter()
        .filter(|event| event.parent.is_some_and(|at| timeline.0[at].name == "leap"));
    assert!(
        of_leap.clone().count() > 5
            && of_leap
                .clone()
                .all(|event| !event.name.contains(['+', '@']))
    );

    bench.build(
        "known.c",
        "known",
        &["-static", "-pthread", "-O2", "-w", "-s"],
    );
    bench.record(&["./known", "recursion"], SEGV);
    let screen = bench.show("");
    let stack = stack_on(&screen);
    assert!(
        stack.iter().all(|name| name.starts_with("known+0x")),
        "{screen}"
    );
    assert_eq!(
        stack.iter().filter(|name| **name == stack[1]).count(),
        41,
        "{screen}"
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_trace_that_starts_mid_stack_learns_the_callers_from_returns() {
    let bench = Bench::known();
    bench.record_with(
        "-S32K --snapshot-on rare --snapshot-interval 1h",
        &["./known", "server"],
        0,
    );
    assert_eq!(stack_on(&bench.show("")), ["rare", "serve"]);
    let stacks = bench.probes("", &[]);
    let expected = ["serve handle slow_path worker", "serve handle worker"];
    assert!(
        stacks.keys().eq(expected) && stacks[expected[0]] < 8000,
        "{stacks:?}"
    );
    assert_eq!(stacks[expected[1]], 13 * 50);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_gap_is_marked_everywhere_and_no_stack_crosses_it() {
    let bench = Bench::with("generated.c", STATIC);
    bench.record(&["./generated"], 0);
    let screen = bench.show("-n 100000");
    assert!(screen.contains("! 2 partial segments"), "{screen}");
    assert_eq!(screen.matches("[gap: partial]").count(), 2, "{screen}");
    let timeline = bench.timeline("");
    assert_eq!(timeline.calls_of("[gap: partial]").count(), 2);
    // Its call came before the gaps, so afterwards it is only inferred.
    let mains = timeline.0.iter().filter(|event| event.name == "main");
    assert_eq!(
        Vec::from_iter(mains.map(|event| &event.cat)),
        ["call", "inferred", "inferred"]
    );
    assert_eq!(
        bench
            .show("--flamechart -")
            .matches("<title>[gap: partial]")
            .count(),
        2
    );

    // perf's own word for it, in a file that has no ledger.
    bench.build("astray.S", "astray", BARE);
    bench.record(&["./astray"], 0);
    let mut file = fs::read(bench.path("perf.data")).unwrap();
    let partial_mark = (1_u64 << 63 | 19 << 16).to_le_bytes();
    let at = file
        .windows(8)
        .position(|word| word == partial_mark)
        .unwrap();
    file[at..at + 8].fill(0);
    fs::write(bench.path("perf.data"), file).unwrap();
    for flags in ["", "--timeline -", "--flamechart -"] {
        let shown = bench.show(flags);
        assert!(shown.contains("[gap: Overflow packet]"), "{shown}");
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn gaps_that_come_close_together_each_keep_their_place() {
    let bench = Bench::with("holes.c", STATIC);
    for flags in ["", "-Se"] {
        bench.record_with(flags, &["./holes"], 0);
        let timeline = bench.timeline("");
        let names = timeline.0.iter().map(|event| event.name.as_str());
        let names = names.filter(|name| ["[gap: partial]", "between"].contains(name));
        assert_eq!(
            Vec::from_iter(names),
            ["[gap: partial]", "between"].repeat(20),
            "{flags}"
        );
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_rebuilt_program_is_named_as_the_cause_unless_a_bundle_is_found() {
    let bench = Bench::known();
    bench.record_with("--bundle saved", &["./known", "tail"], SEGV);
    let before = bench.show("");
    bench.build("calls.c", "known", STATIC);
    fs::rename(bench.path("saved"), bench.path("renamed")).unwrap();
    assert_eq!(bench.show(""), before);
    fs::create_dir(bench.path("away")).unwrap();
    fs::rename(bench.path("renamed"), bench.path("away/saved")).unwrap();
    assert_eq!(bench.show("--bundle away/saved"), before);
    let output = bench.aux_linux("show").output().unwrap();
    let said = summary(&output) + str::from_utf8(&output.stdout).unwrap();
    assert!(
        said.contains("/known\" has changed since it was traced"),
        "{said}"
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_stream_and_a_cut_file_are_repaired_on_the_fly() {
    let bench = Bench::known();
    let stream = bench
        .run_recorder(&[], &["-o", "-"], &["./known", "tail"])
        .stdout;
    fs::write(bench.path("stream"), &stream).unwrap();
    assert_eq!(own_stack(&bench.show("stream")), "main tail third boom");
    assert_eq!(
        own_stack(&folder_with(&stream).text("show -")),
        "main tail third boom"
    );

    bench.record_with("-m ,1", &["./known", "server"], 0);
    let file = fs::read(bench.path("perf.data")).unwrap();
    fs::write(bench.path("cut"), &file[..file.len() / 2]).unwrap();
    let screen = bench.show("cut");
    assert!(
        screen.contains("was cut short") && stack_on(&screen).contains(&"serve"),
        "{screen}"
    );
    assert_eq!(fs::read(bench.path("cut")).unwrap(), file[..file.len() / 2]);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn names_stay_text() {
    let (bench, symbol) = (Bench::known(), "<b>&\"a;\x1b[2J => 7 x_[k] 12");
    let rename = format!("third={symbol}");
    stdout(&mut bench.command(&["objcopy", "--redefine-sym", &rename, "known", "a\x1b\"<"]));
    bench.record(&["./a\x1b\"<", "tail"], SEGV);
    let [screen, timeline, chart] =
        ["", "--timeline -", "--flamechart -"].map(|flags| bench.show(flags));
    assert!(
        [&screen, &timeline, &chart]
            .iter()
            .all(|text| !text.contains('\x1b'))
    );
    assert!(!chart.contains("<b>") && chart.contains("a?&quot;&lt;"));
    let shown = symbol.replace('\x1b', "?");
    assert_eq!(own_stack(&screen), format!("main tail {shown} boom"));
    assert_eq!(bench.timeline("").calls_of(&shown).count(), 2);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn its_files_are_private_and_never_replace_a_recording() {
    let bench = Bench::known();
    bench.record(&["./known", "tail"], SEGV);
    stdout(&mut bench.aux_linux("show --timeline a.json --flamechart a.svg"));
    for name in ["a.json", "a.svg"] {
        assert_eq!(
            fs::metadata(bench.path(name)).unwrap().permissions().mode() & 0o77,
            0
        );
    }
    let before = ["perf.data", "a.json"].map(|name| fs::read(bench.path(name)).unwrap());
    for (flags, phrase) in [
        ("--timeline perf.data", "is a recording"),
        (
            "--timeline a.json --flamechart ./a.json",
            "give each its own",
        ),
        ("--timeline a.json --thread 1", "no trace"),
        ("--snapshot 1", "lists no snapshots"),
    ] {
        let output = bench.aux_linux(&format!("show {flags}")).output().unwrap();
        assert!(
            output.status.code() == Some(2) && summary(&output).contains(phrase),
            "{output:?}"
        );
    }
    assert!(["perf.data", "a.json"].map(|name| fs::read(bench.path(name)).unwrap()) == before);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn the_readme_shows_what_its_commands_print() {
    let (readme, bench) = (include_str!("../../../README.md"), Bench::new());
    let line = |start| readme.lines().find(|line| line.starts_with(start)).unwrap();
    let build = line("cc ").replace(
        "aux-linux/examples",
        root().join("aux-linux/examples").to_str().unwrap(),
    );
    stdout(&mut bench.command(&["sh", "-c", &build]));
    let record = line("aux-linux record -e step//")
        .split('#')
        .next()
        .unwrap();
    let recorded = bench
        .aux_linux(&record["aux-linux".len()..])
        .output()
        .unwrap();
    assert_eq!(recorded.status.code(), Some(SEGV));
    // The C library's lines depend on its debug files, and the ids on the run.
    let own = |text: &str| {
        let lines = text
            .lines()
            .filter(|line| line.contains("crash.c:") || line.contains("nowhere:"));
        Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    };
    let screen = bench.show("");
    assert!(
        own(readme).len() > 10 && own(readme) == own(&screen),
        "{screen}"
    );
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn real_captures_are_shown_as_far_as_their_missing_binaries_allow() {
    for perf in Perf::ALL.map(|perf| perf.command().get_program().display().to_string()) {
        if let Some(folder) = folder_with_capture("intel_pt/skylake.data") {
            let screen = folder.text(&format!("show in --perf {perf}"));
            for phrase in [
                "libc-2.23.so\" is missing",
                "thread 3174 (\"echo\")",
                "[gap: Failed to get",
            ] {
                assert!(screen.contains(phrase), "{screen}");
            }
            let timeline = folder.text(&format!("show in --perf {perf} --timeline -"));
            assert!(
                aux_test_support::timeline::Timeline::parse(&timeline)
                    .0
                    .len()
                    > 100
            );
        }
        if let Some(folder) = folder_with_capture("cs_etm/pixel5-truncated.data") {
            for phrase in [
                "2 truncations",
                "bionic/libc.so\" is missing",
                "found no branch",
            ] {
                folder.assert_fails(&format!("show in --perf {perf}"), 125, phrase);
            }
        }
    }
}

#[test]
fn a_stored_ending_is_read() {
    let folder = folder_with(include_bytes!(
        "../../../tests/fixtures/format-2-crash.data"
    ));
    // The program is not at hand, so a script stands in for the decoder.
    let script = "#!/bin/sh\necho '7/7 [000] 1.000000000: call 10 main+0x1 => 20 doomed+0x0'";
    let write = "printf %s \"$0\" >perf; chmod +x perf";
    stdout(folder.command("sh", "-c").args([write, script]));
    assert!(
        folder
            .text("show in --perf ./perf")
            .contains("(\"crash\") died of SIGSEGV")
    );
}

#[test]
fn what_cannot_be_shown_gets_a_way_on() {
    let folder = folder_with(&Synthetic::pt().trace(0, &[1; 8], 0).file());
    folder.assert_fails("show in --perf absent", 125, "apt install linux-perf");
    folder.assert_fails("show in --perf false", 125, "does not run");
    folder.assert_fails("show in --bundle absent", 2, "not a folder");
    folder_with(&Synthetic::pt().file()).assert_fails("show in", 125, "holds no trace");
    let spe = Synthetic::spe_v2(0).trace(0, &[1; 8], 0).file();
    folder_with(&spe).assert_fails("show in", 125, "perf report -i in");
}
