//! A survey, for people.

use std::io::{self, Write};
use std::time::Duration;

use aux_core::GapKind;

use crate::gaps::describe;
use aux_base::Bytes;
use aux_base::counted;
use aux_perfdata::read::survey::{READER_DELAY, Ring, Survey};
use aux_perfdata::read::timeline::{Cell, Timeline};

/// How the timeline shows a gap.
fn letter(kind: GapKind) -> char {
    match kind {
        GapKind::Truncated | GapKind::RingFull => 'T',
        GapKind::Partial => 'P',
        GapKind::LostRecords => 'L',
        GapKind::Collision => 'c',
        GapKind::Pause => 'p',
        _ => 'G',
    }
}

/// Marks for ever more trace.
const LEVELS: [char; 5] = ['.', ':', '=', '*', '#'];

/// The gaps, or the snapshots, that a person is shown. JSON has the rest.
const SHOWN: usize = 20;

pub(super) fn write_text(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    let config = survey.attr.map_or(0, |attr| attr.config);
    let mode = match (survey.snapshot, survey.software) {
        (true, _) => ", snapshots",
        (_, true) => ", made in software by step//",
        _ => "",
    };
    writeln!(out, "event    {} (config {config:#x}){mode}", survey.event)?;
    for (label, text) in [
        ("filter", &survey.filter),
        ("arch", &survey.arch),
        ("cpuid", &survey.cpuid),
    ] {
        if let Some(text) = text {
            writeln!(out, "{label:8} {}", text.escape_debug())?;
        }
    }
    writeln!(
        out,
        "trace    {} in {}, {}",
        Bytes(survey.total(|ring| ring.trace_bytes)),
        match (
            survey.total(|ring| ring.chunks),
            survey.total(|ring| ring.samples)
        ) {
            (chunks, 0) => counted(chunks, "chunk"),
            (0, samples) => counted(samples, "sample"),
            (chunks, samples) => counted(chunks, "chunk") + " and " + &counted(samples, "sample"),
        },
        counted(survey.total(|ring| ring.aux_records), "AUX record"),
    )?;
    write_snapshots(out, survey)?;
    write_rings(out, survey)?;
    write_timelines(out, survey)?;
    write_gaps(out, survey)?;
    writeln!(out)?;
    write_verdict(out, survey)
}

fn write_snapshots(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    for snapshot in survey.snapshots.iter().take(SHOWN) {
        let time = chrono::DateTime::<chrono::Local>::from(snapshot.time).format("%F %T%.3f %:z");
        writeln!(
            out,
            "snapshot {time}: {}",
            crate::snapshots::describe(snapshot)
        )?;
    }
    match survey.snapshots.len().saturating_sub(SHOWN) as u64 + survey.unlisted_snapshots {
        0 => Ok(()),
        more => writeln!(out, "and {more} more: see --json"),
    }
}

fn write_rings(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    if survey.rings.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "\nring              trace    chunks   records    losses   not stored"
    )?;
    for (id, ring) in &survey.rings {
        writeln!(
            out,
            "{id:10} {:>12} {:>9} {:>9} {:>9} {:>12}",
            Bytes(ring.trace_bytes),
            ring.chunks,
            ring.aux_records,
            ring.totals.losses(),
            Bytes(ring.missing_bytes),
        )?;
    }
    Ok(())
}

fn span(survey: &Survey) -> Option<std::ops::RangeInclusive<u64>> {
    Timeline::common_span(survey.rings.values().map(|ring| &ring.timeline))
}

fn write_timelines(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    let Some(span) = span(survey) else {
        return Ok(());
    };
    let length = span.end() - span.start();
    match survey.timed {
        true => writeln!(out, "\ntimeline over {:.1?}", Duration::from_nanos(length))?,
        false => writeln!(out, "\ntimeline over {} of ring positions", Bytes(length))?,
    }
    let columns = |ring: &Ring| ring.timeline.columns(&span);
    let cells = survey.rings.values().flat_map(columns);
    let fullest = cells.map(|cell| cell.bytes).max().unwrap_or(0);
    for (id, ring) in &survey.rings {
        let marks: String = columns(ring)
            .iter()
            .map(|cell| mark(cell, fullest))
            .collect();
        writeln!(out, "{id:10} |{marks}|")?;
    }
    write!(out, "{:10} {} more trace", "", String::from_iter(LEVELS))?;
    for &kind in GapKind::ALL {
        if survey.totals.count(kind) > 0 {
            write!(out, ", {} {}", letter(kind), kind.name())?;
        }
    }
    writeln!(out)
}

fn mark(cell: &Cell, fullest: u64) -> char {
    match cell.gap {
        Some(kind) => letter(kind),
        None if cell.bytes == 0 => ' ',
        None => {
            let level = u128::from(cell.bytes - 1) * LEVELS.len() as u128 / u128::from(fullest);
            LEVELS[level as usize]
        }
    }
}

fn write_gaps(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    let breaks = survey.totals.losses() + survey.totals.count(GapKind::Pause);
    if breaks == 0 {
        return Ok(());
    }
    writeln!(out, "\ngap           ring              position  time")?;
    let listed = survey
        .gaps
        .iter()
        .filter(|(_, gap)| gap.kind != GapKind::Collision);
    for (id, gap) in listed.take(SHOWN) {
        // As `perf script --ns` prints it.
        let time = match Duration::from_nanos(gap.time) {
            Duration::ZERO => "-".into(),
            time => format!("{}.{:09}", time.as_secs(), time.subsec_nanos()),
        };
        writeln!(
            out,
            "{:13} {id:10} {:>#15x}  {time}",
            gap.kind.name(),
            gap.position.0
        )?;
    }
    match breaks.saturating_sub(SHOWN as u64) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more: see --json"),
    }
}

fn write_verdict(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    let totals = &survey.totals;
    let words = |kind| describe(kind, totals.count(kind), totals.amount(kind));
    let kinds = GapKind::ALL.iter().filter(|kind| totals.count(**kind) > 0);
    let (losses, others): (Vec<GapKind>, _) = kinds.partition(|kind| kind.is_loss());
    for kind in others {
        writeln!(out, "{}.", words(kind))?;
    }
    if survey.is_whole() {
        let verdict = match (
            survey.total(|ring| ring.trace_bytes),
            totals.count(GapKind::Pause),
        ) {
            (0, _) => return writeln!(out, "No ring loss, but the file holds no trace."),
            _ if survey.total(|ring| ring.samples) > 0 => {
                "No ring loss, and each sample has the moment before it"
            }
            (_, 0) if !survey.is_steered => "Whole: no ring loss",
            _ => "No ring loss between the pauses",
        };
        return writeln!(
            out,
            "{verdict}. Only a decoder shows overflows inside the CPU."
        );
    }
    writeln!(out, "Not whole:")?;
    for kind in losses {
        writeln!(out, "- {}.", words(kind))?;
        match kind {
            GapKind::Truncated => write_advice(out, survey)?,
            GapKind::RingFull if totals.count(GapKind::Truncated) == 0 => {
                write_advice(out, survey)?
            }
            GapKind::LostRecords => writeln!(out, "  Raise the data ring, the first size of -m.")?,
            _ => {}
        }
    }
    write_damage(out, survey)
}

fn write_advice(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    if let Some(advice) = survey.advice() {
        let size = match advice.aux_bytes {
            bytes if bytes >= 1 << 20 => format!("{}M", bytes >> 20),
            bytes => format!("{}K", bytes >> 10),
        };
        match advice.rate {
            Some(rate) => writeln!(
                out,
                "  At the {}/s seen, try -m ,{size}: it lets the reader be {READER_DELAY:?} late.",
                Bytes(rate.get())
            )?,
            None => writeln!(out, "  The records give no rate. Try -m ,{size} or more.")?,
        }
        writeln!(
            out,
            "  The file does not give the ring's size; go above the one that you used."
        )?;
    }
    Ok(())
}

fn write_damage(out: &mut dyn Write, survey: &Survey) -> io::Result<()> {
    if let bytes @ 1.. = survey.total(|ring| ring.missing_bytes) {
        writeln!(
            out,
            "- {bytes} bytes of trace were announced but not stored."
        )?;
    }
    for flaw in &survey.flaws {
        writeln!(out, "- The file is {flaw}.")?;
    }
    if !survey.flaws.is_empty() {
        writeln!(out, "  `aux-linux repair` makes a sound file of the rest.")?;
    }
    Ok(())
}
