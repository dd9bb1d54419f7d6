//! Short, real recordings of this program, made as `record` would make them and thrown away.

use std::hint::black_box;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use super::facts::Pmu;
use crate::flags::worded;
use aux_linux::{Recorder, Summary};

/// How long the traced command runs, shared out among the CPUs.
const EXERCISE_NS: u64 = 20_000_000;
const LEAST_NS_ON_A_CPU: u64 = 1_000_000;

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
    let recorder = Recorder::new().event(&event).per_thread(per_thread);
    let outcome = (recorder.output("/dev/null").build_ids(false)).run([
        "/proc/self/exe",
        "doctor",
        "--exercise",
    ]);
    let summary = outcome.as_ref().ok();
    if let Some(signal) = summary.and_then(Summary::signal) {
        return Err(signal);
    }
    let problem = match outcome.as_ref().map_or_else(Some, Summary::failure) {
        Some(error) => Some(worded(error.message())),
        None => (summary.filter(|summary| summary.chunks() == 0))
            .map(|_| "the event opened, but no trace arrived".into()),
    };
    Ok(Trial {
        command,
        trace_bytes: summary.map_or(0, Summary::trace_bytes),
        problem,
        notes: summary
            .iter()
            .flat_map(|summary| summary.notices())
            .map(worded)
            .collect(),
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
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let end = used() + Duration::from_nanos(duration_ns);
    while used() < end {
        (0..10_000).for_each(|turn| _ = black_box(turn));
    }
}
