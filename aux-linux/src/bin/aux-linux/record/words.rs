//! The summary of a recording: what was kept, what was lost, and what would have prevented it.

use std::fmt::Write;
use std::path::Path;

use aux_core::{Driver, GapKind};

use super::Args;
use crate::gaps::describe;
use crate::output::quoted;
use aux_base::Bytes;
use aux_base::counted;
use aux_linux::{Hardware, Reason, Snapshot, Summary, Target};

/// The newest of those that nobody asked for. The report has more.
const SNAPSHOTS_TOLD: usize = 5;

pub(super) fn summary(summary: &Summary, args: &Args) -> String {
    let hardware = summary.hardware();
    if summary.was_dropped() && args.awaits_trigger() {
        let text: String = match summary.snapshots_taken() {
            Some(1..) => "no snapshot held any trace, so no file was kept".into(),
            _ => "no snapshot was taken, so no file was kept".into(),
        };
        #[cfg(feature = "flight")]
        let text = super::flight::lines(summary).fold(text, |text, line| text + "\n  " + &line);
        return text;
    }
    // The path as it was typed, unless the file has another name.
    let asked = &args.output;
    let is_asked = |path: &&Path| {
        std::fs::canonicalize(asked)
            .is_ok_and(|asked| std::fs::canonicalize(path).is_ok_and(|path| path == asked))
    };
    let mut text = format!(
        "{}: {}, {}",
        match summary.path().filter(|path| !is_asked(path)) {
            _ if summary.was_dropped() => format!("{asked:?} is left as it was"),
            other => format!("{:?}", other.unwrap_or(asked)),
        },
        contents(summary),
        match summary.losses() {
            0 => "no ring loss".into(),
            losses => counted(losses, "loss"),
        }
    );
    let mut line = |line: &str| _ = write!(text, "\n  {line}");
    if let Some(snapshots) = summary.snapshots_taken() {
        line(&counted(snapshots, "snapshot"));
    }
    let told = (summary.snapshots().iter().rev())
        .filter(|snapshot| !matches!(snapshot.reason, Reason::Request | Reason::End));
    for snapshot in Vec::from_iter(told.take(SNAPSHOTS_TOLD)).into_iter().rev() {
        line(&crate::snapshots::describe(snapshot));
    }
    let is_told = |death: &&Snapshot| {
        let process = |snapshot: &Snapshot| snapshot.thread.map(|(pid, _)| pid);
        (summary.snapshots().iter())
            .any(|it| it.reason == Reason::Death && process(it) == process(death))
    };
    if let Some(death) = summary.death().filter(|death| !is_told(death)) {
        line(&crate::snapshots::describe(death));
    }
    #[cfg(feature = "flight")]
    super::flight::lines(summary).for_each(|text| line(&text));
    if let Some((held, _)) = hardware.and_then(|hardware| hardware.held) {
        line(&format!(
            "the command was held for {} of {} ms",
            held.as_millis(),
            summary.duration().as_millis()
        ));
    }
    for &kind in GapKind::ALL.iter().filter(|kind| summary.count(**kind) > 0) {
        line(&describe(kind, summary.count(kind), summary.amount(kind)));
    }
    for remedy in hardware
        .map(|hardware| remedies(summary, hardware, args))
        .unwrap_or_default()
    {
        line(&remedy);
    }
    if let Some(limit) = args.max_size.filter(|_| summary.size_limit_reached()) {
        line(&format!("stopped at the size limit of {}", Bytes(limit)));
    }
    text
}

fn contents(summary: &Summary) -> String {
    let (bytes, event) = (Bytes(summary.trace_bytes()), summary.event().escape_debug());
    let (chunks, samples) = (
        counted(summary.chunks(), "chunk"),
        counted(summary.samples(), "sample"),
    );
    match summary.hardware() {
        Some(hardware) if hardware.is_sampled => format!("{samples}, with {event} trace"),
        Some(Hardware {
            sample_bytes: Some(_),
            ..
        }) => format!("{bytes} of {event} trace in {chunks}, and {samples}"),
        _ => format!("{bytes} of {event} trace in {chunks}"),
    }
}

/// The command that reads what was recorded, if that is in a file.
pub(super) fn next_command(summary: &Summary) -> Option<String> {
    let path = summary
        .path()
        .filter(|_| summary.chunks() + summary.samples() > 0)?;
    let here = std::env::current_dir().unwrap_or_default();
    let path = path.strip_prefix(here).unwrap_or(path).to_string_lossy();
    let is_sampled = summary
        .hardware()
        .is_some_and(|hardware| hardware.driver == Driver::Spe || summary.chunks() == 0);
    let (command, flag) = match (is_sampled, cfg!(feature = "show")) {
        (true, _) => ("perf report", "-i "),
        (false, true) => ("aux-linux show", ""),
        (false, false) => ("perf script", "-i "),
    };
    let file = match &*path {
        "perf.data" => String::new(),
        path if path.starts_with('-') => format!(" {flag}{}", quoted(&format!("./{path}"))),
        path => format!(" {flag}{}", quoted(path)),
    };
    let crashes = summary
        .death()
        .into_iter()
        .chain(summary.snapshots().last());
    Some(match crashes.into_iter().any(Snapshot::is_crash) {
        true => format!("the program crashed; to see where, run: {command}{file}"),
        false => format!("to see the trace, run: {command}{file}"),
    })
}

fn remedies(summary: &Summary, hardware: &Hardware, args: &Args) -> Vec<String> {
    /// A container's root seldom has it.
    const AS_ROOT: &str = "root with CAP_SYS_NICE";
    let larger = |bytes: usize| format!("{}K", bytes as u64 * 4 / 1024);
    let mut flags = Vec::new();
    let overflowed = summary.count(GapKind::Truncated) + summary.count(GapKind::RingFull) > 0
        && summary.chunks() > 0;
    if overflowed && hardware.staging_filled {
        flags.push(format!(
            "--staging {} or faster storage",
            larger(args.staging as usize)
        ));
        if !hardware.real_time && !hardware.own_group {
            flags.push(format!(
                "beside many busy threads, a larger share of the CPU ({AS_ROOT}, or `ulimit -e 35`)"
            ));
        }
    } else if let Some(sink) = hardware.small_sink.filter(|_| overflowed) {
        flags.push(format!(
            "a sink larger than this one's {}, as with cs_etm/@tmc_etr0/, or an address filter",
            Bytes(sink)
        ));
    } else if overflowed {
        flags.push(format!("a larger ring, -m,{}", larger(hardware.aux_bytes)));
        if hardware.driver.needs_flush() && args.flush_interval.is_some() {
            flags.push("a shorter --flush-interval".into());
        } else if hardware.watermark_bytes as usize > hardware.aux_bytes / 4 {
            flags.push("--watermark 1/4".into());
        } else if !hardware.real_time {
            flags.push(format!("real-time priority ({AS_ROOT}, or `ulimit -r 1`)"));
        }
    }
    if summary.count(GapKind::LostRecords) > 0 {
        flags.push(format!(
            "a larger data ring, -m {}",
            larger(hardware.data_bytes)
        ));
    }
    if let Some(ring) = hardware
        .sample_bytes
        .filter(|_| summary.count(GapKind::LostSamples) > 0)
    {
        flags.push(format!(
            "fewer samples, with -F or -c, or a larger ring for them, -m {}",
            larger(ring)
        ));
    }
    if summary.count(GapKind::Forgotten) > 0 {
        let staging = args.staging as usize;
        flags.push(format!("a longer history, --staging {}", larger(staging)));
    }
    if (overflowed || summary.count(GapKind::FlushPause) + summary.count(GapKind::SinkRace) > 0)
        && !args.lossless
        && matches!(args.target(), Ok(Target::Command))
    {
        flags.push("--lossless".into());
    }
    flags
        .into_iter()
        .map(|flag| format!("to lose less: {flag}"))
        .collect()
}
