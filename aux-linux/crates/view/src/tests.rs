//! The walk, on lines such as perf prints for hardware that `step//` does not imitate.

use std::io;

use aux_core::GapKind;
use aux_core::record::{Records, kind};
use aux_perfdata::read::RingId;
use aux_perfdata::read::story::Break;
use aux_perfdata::read::tasks::Tasks;
use proptest::prelude::*;

use crate::{Chart, Names, Observer, Outcome, Span, Walk};

#[derive(Default)]
struct Heard(Vec<(u32, String, Span)>);

impl Observer for Heard {
    fn span(&mut self, (_, tid): (u32, u32), span: Span, names: &Names) -> io::Result<()> {
        self.0.push((tid, names.text(span.name).into(), span));
        Ok(())
    }

    fn gap(&mut self, (_, tid): (u32, u32), span: Span, names: &Names) -> io::Result<()> {
        self.0
            .push((tid, format!("[{}]", names.text(span.name)), span));
        Ok(())
    }
}

/// `f4` is four bytes into the function `f`, and `-` is no address.
fn place(word: &str) -> String {
    match word.split_at(1) {
        ("-", _) => "0 [unknown]".into(),
        (name, offset) => {
            let offset: u64 = offset.parse().unwrap();
            format!(
                "{:x} {name}+{offset:#x}",
                (u64::from(name.as_bytes()[0]) << 20) + offset
            )
        }
    }
}

/// Each line is a thread, a CPU, flags and two places. Its time is its number, from 1.
fn walk(script: &str, breaks: &[Break], is_timed: bool, chart: &mut Chart) -> (Outcome, Heard) {
    walk_among(&Tasks::default(), script, breaks, is_timed, chart)
}

fn walk_among(
    tasks: &Tasks,
    script: &str,
    breaks: &[Break],
    is_timed: bool,
    chart: &mut Chart,
) -> (Outcome, Heard) {
    let mut heard = Heard::default();
    let mut walk = Walk::of(tasks, breaks, is_timed, vec![&mut heard, chart]);
    for (line, time) in script.split(';').zip(1..) {
        let words = Vec::from_iter(line.split_whitespace());
        let [tid, cpu, flags @ .., from, to] = &words[..] else {
            panic!("{line}")
        };
        let (flags, from, to) = (flags.join(" "), place(from), place(to));
        let line = format!("  1/{tid}  [00{cpu}]  0.{time:09}:  {flags}  {from} =>  {to}\n");
        walk.take(line.as_bytes()).unwrap();
    }
    walk.finish().unwrap();
    (walk.into_outcome(), heard)
}

/// Each thread's last stack, outermost first.
fn stacks(script: &str, breaks: &[Break], is_timed: bool) -> Vec<String> {
    let (Outcome { threads, names, .. }, _) = walk(script, breaks, is_timed, &mut Chart::default());
    let stack = |thread: &crate::Thread| {
        thread
            .frames()
            .iter()
            .map(|it| names.text(it.name))
            .collect()
    };
    threads.values().map(stack).collect()
}

fn truncation(cpu: u32, times: std::ops::RangeInclusive<u64>) -> [Break; 1] {
    let (kind, ring) = (GapKind::Truncated, RingId::Cpu(cpu));
    [Break { kind, ring, times }]
}

#[test]
fn a_gap_cuts_each_thread_that_could_have_run_in_it_and_no_other() {
    // 1 runs on the CPU with the gap, 2 sleeps through it, and 3 runs elsewhere all along.
    let script = "1 0 call a20 b0; 2 1 call a20 b0; 2 1 tr end syscall b20 -; 3 1 call a20 b0; \
                  1 0 call b20 c0; 3 1 call b20 c0; 3 1 tr end async c20 -; 2 1 tr strt - b22; 3 1 tr strt - c20";
    assert_eq!(stacks(script, &[], true), ["abc", "ab", "abc"]);
    assert_eq!(
        stacks(script, &truncation(0, 4..=4), true),
        ["bc", "b", "abc"]
    );
}

#[test]
fn a_gap_does_not_cut_a_thread_born_after_it_whatever_time_its_first_branch_has() {
    // A header, the pid and the tid with their parents', and a time.
    let fork = [kind::FORK, 32 << 16, 1, 1, 2, 1, 0, 0].map(u32::to_ne_bytes);
    let record = Records::new([fork.as_flattened(), &[]])
        .next()
        .unwrap()
        .unwrap();
    let script = "2 0 call a20 b0; 2 0 call b20 c0; 2 0 call c20 d0";
    for (birth, gaps) in [(0, 1), (2, 0)] {
        let (mut tasks, chart) = (Tasks::default(), &mut Chart::default());
        tasks.add(&record, birth);
        let (_, Heard(heard)) = walk_among(&tasks, script, &truncation(0, 0..=1), true, chart);
        let cuts = heard.iter().filter(|(_, name, _)| name == "[truncated]");
        assert_eq!(cuts.count(), gaps, "{birth}");
    }
}

#[test]
fn a_gap_with_no_time_may_be_at_any_start_of_trace() {
    let script = "1 0 call a20 b0; 1 0 tr end async b20 -; 1 0 tr strt jmp - b20; 1 0 call b40 c0";
    assert_eq!(stacks(script, &[], false), ["abc"]);
    assert_eq!(stacks(script, &truncation(0, 99..=99), false), ["bc"]);
    assert_eq!(stacks(script, &truncation(0, 99..=99), true), ["abc"]);
}

#[test]
fn the_kernel_a_filter_and_a_retpoline_leave_the_stack_as_it_was() {
    for middle in [
        "1 0 syscall b20 k0; 1 0 call k20 l0; 1 0 return l20 k25; 1 0 sysret k40 b22",
        "1 0 hw int b20 k0; 1 0 iret k40 b20",
        "1 0 tr end call b20 x0; 1 0 tr strt - b25",
        "1 0 tr end call b20 -; 1 0 tr strt - b25",
        "1 0 tr end hw int b20 -; 1 0 tr strt - x0; 1 0 return x20 b24",
        "1 0 call b20 r0; 1 0 call r0 r12; 1 0 return r16 x0; 1 0 return x20 b25",
    ] {
        let script = format!("1 0 call a20 b0; {middle}; 1 0 call b60 c0");
        let (Outcome { threads, names, .. }, _) = walk(&script, &[], true, &mut Chart::default());
        let stack = String::from_iter(threads[&1].frames().iter().map(|it| names.text(it.name)));
        assert_eq!(stack, "abc", "{middle}");
    }
}

#[test]
fn a_chart_stays_small_and_keeps_its_widest_frames_and_its_gap() {
    let calls = "1 0 call b20 c0; 1 0 return c20 b25;".repeat(100_000);
    let script = format!("1 0 call a20 b0; {calls} 1 0 tr strt - d20; 1 0 call d40 e0");
    let mut chart = Chart::default();
    let (outcome, _) = walk(&script, &truncation(0, 200_001..=200_001), true, &mut chart);
    let mut drawn = Vec::new();
    (chart.draw("", "ns", (&outcome.names, &Tasks::default()), &mut drawn)).unwrap();
    let drawn = String::from_utf8(drawn).unwrap();
    assert!(
        drawn.len() < 30_000
            && drawn.contains("<title>b (")
            && drawn.contains("<title>[gap: truncated]")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_the_branches_spans_nest_and_none_holds_a_gap(
        lines in prop::collection::vec("[12] [01] (call|return|jmp|jcc|tr strt|tr end|tr end syscall|tr end call|hw int) ([a-c](0|4|20)|-) ([a-c](0|4|22)|-)", 1..60),
        gap in 0..60_u64,
        is_timed: bool,
    ) {
        let mut chart = Chart::default();
        let (outcome, Heard(heard)) = walk(&lines.join(";"), &truncation(0, gap..=gap + 3), is_timed, &mut chart);
        for (index, (tid, name, span)) in heard.iter().enumerate() {
            prop_assert!(span.start < span.end);
            for (_, _, earlier) in heard[..index].iter().filter(|(other, ..)| other == tid) {
                let holds_it = span.start <= earlier.start && earlier.end < span.end && !name.starts_with('[');
                prop_assert!(holds_it || earlier.end <= span.start);
            }
            let holds_gap = |(other, name, gap): &(u32, String, Span)| other == tid && name.starts_with('[') && span.start < gap.start && gap.start < span.end;
            prop_assert!(!heard.iter().any(holds_gap));
        }
        chart.draw("", "ns", (&outcome.names, &Tasks::default()), io::sink()).unwrap();
    }

    #[test]
    fn no_line_is_too_odd(line in "( |[0-9a-f]{1,17}|/|\\[|\\]|:|\\.|call|tr strt|instruction|time|tid| => |\\+0x|.){0,24}") {
        let tasks = Tasks::default();
        let mut walk = Walk::of(&tasks, &[], true, Vec::new());
        for line in [format!("1/1 call {line}"), line] {
            walk.take(line.as_bytes()).unwrap();
        }
        walk.finish().unwrap();
    }
}
