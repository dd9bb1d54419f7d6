//! Short, real recordings of this program, made as `record` would make them and thrown away.

use std::cell::RefCell;
use std::hint::black_box;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::ClockId;
use serde::Serialize;

use super::facts::Pmu;
use crate::record::{Ending, Options, record};
use crate::sys::cpu::nanoseconds;

/// How long the traced command runs, shared out among the CPUs.
const EXERCISE_NS: u64 = 20_000_000;
const LEAST_NS_ON_A_CPU: u64 = 1_000_000;

thread_local! {
    /// What the recorder has told during the current trial.
    static NOTES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

#[derive(Serialize)]
pub(super) struct Trial {
    /// The same recording, of `ls`.
    pub command: String,
    pub trace_bytes: u64,
    /// `None` if it got trace.
    pub problem: Option<String>,
    pub notes: Vec<String>,
}

/// Tries each kind of PMU in ever less usual ways, until one works. The error is a signal that ended a trial.
pub(super) fn run_all(pmus: &[Pmu]) -> Result<Vec<Trial>, i32> {
    let (mut trials, mut last_family) = (Vec::new(), "");
    for pmu in pmus {
        // `arm_spe` stands for every `arm_spe_N`.
        let family = pmu
            .name
            .trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
        if std::mem::replace(&mut last_family, family) == family {
            continue;
        }
        let usual = format!("{family}//u");
        let mut ways = vec![(usual.clone(), false), (usual, true)];
        let shared = pmu.sinks.iter().filter(|sink| !sink.starts_with("trbe"));
        ways.extend(shared.map(|sink| (format!("{family}/@{sink}/u"), false)));
        for (event, per_thread) in ways {
            let trial = run(event, per_thread)?;
            let passed = trial.problem.is_none();
            trials.push(trial);
            if passed {
                break;
            }
        }
    }
    Ok(trials)
}

fn run(event: String, per_thread: bool) -> Result<Trial, i32> {
    let flag = if per_thread { " --per-thread" } else { "" };
    let command = format!("aux-linux record -e {event}{flag} -- ls");
    let mut options = Options {
        event: Some(event),
        per_thread,
        command: ["/proc/self/exe", "doctor", "--exercise"]
            .map(Into::into)
            .into(),
        tell: |note| NOTES.with_borrow_mut(|notes| notes.push(note.into())),
        ..Options::default()
    };
    options.output.output = "/dev/null".into();
    options.output.build_ids = false;
    let outcome = record(&options);
    let problem = match &outcome {
        Ok(summary) => match (summary.ending, summary.failure()) {
            (Ending::Signal(signal), _) => return Err(signal),
            (_, Some(failure)) => Some(failure.to_string()),
            _ => (summary.chunks() == 0).then(|| "the event opened, but no trace arrived".into()),
        },
        Err(error) => Some(error.to_string()),
    };
    Ok(Trial {
        command,
        trace_bytes: outcome.map_or(0, |summary| summary.trace_bytes()),
        problem,
        notes: NOTES.take(),
    })
}

/// Computes for a moment on each CPU that we may use, since only some may have a tracer.
pub(super) fn exercise() {
    let Ok(allowed) = sched_getaffinity(None) else {
        return compute(EXERCISE_NS);
    };
    let share = EXERCISE_NS / u64::from(allowed.count().max(1));
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let mut only = CpuSet::new();
        only.set(cpu);
        let _ = sched_setaffinity(None, &only);
        compute(share.max(LEAST_NS_ON_A_CPU));
    }
}

fn compute(duration_ns: u64) {
    let end = nanoseconds(ClockId::ThreadCPUTime) + duration_ns;
    while nanoseconds(ClockId::ThreadCPUTime) < end {
        (0..10_000).for_each(|turn| _ = black_box(turn));
    }
}
