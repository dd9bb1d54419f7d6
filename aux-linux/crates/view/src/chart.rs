//! A flame chart: time runs to the right, with one thread after another.
//!
//! It keeps only what would be wide enough to see, so it stays small however long the trace is.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use aux_perfdata::read::tasks::Tasks;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::{Names, Observer, Span, printable};

/// A frame is kept if it has this part of its thread's time, which zooming makes worth having.
const FINEST: u64 = 4000;
/// A thread's gaps are widened until together they have this part of the chart.
const NARROWEST_GAP: u64 = 200;
const MOST_KEPT: usize = 1 << 16;
const DEEPEST: usize = 200;
const GAP_COLOUR: Color = Color {
    r: 120,
    g: 160,
    b: 255,
};

#[derive(Default)]
pub struct Chart {
    threads: BTreeMap<u32, Track>,
    kept: usize,
    /// Nothing shorter is kept, once there has been too much.
    shortest: u64,
}

#[derive(Default)]
struct Track {
    /// Each with whether it is a gap.
    spans: Vec<(Span, bool)>,
    times: Option<(u64, u64)>,
}

fn length(span: &Span) -> u64 {
    span.end - span.start
}

impl Track {
    fn length(&self) -> u64 {
        self.times.map_or(0, |(first, last)| last - first)
    }

    /// Says whether that took room. Gaps with nothing to see between them are one.
    fn keep(&mut self, (span, is_gap): (Span, bool), shortest: u64) -> bool {
        let shortest = shortest.max(self.length() / FINEST);
        match self.spans.last_mut() {
            Some((last, true)) if is_gap && span.start - last.end < shortest => last.end = span.end,
            _ if is_gap || length(&span) >= shortest => {
                self.spans.push((span, is_gap));
                return true;
            }
            _ => {}
        }
        false
    }
}

impl Chart {
    fn add(&mut self, tid: u32, span: Span, is_gap: bool) {
        let track = self.threads.entry(tid).or_default();
        let first = track
            .times
            .map_or(span.start, |(first, _)| first.min(span.start));
        track.times = Some((first, span.end));
        self.kept += usize::from(track.keep((span, is_gap), self.shortest));
        if self.kept > MOST_KEPT + self.threads.len() {
            self.thin();
            while self.kept > MOST_KEPT / 2 + self.threads.len() {
                self.shortest = self.shortest.saturating_mul(2).max(2);
                self.thin();
            }
        }
    }

    /// Drops what has become too narrow.
    fn thin(&mut self) {
        self.kept = 0;
        for track in self.threads.values_mut() {
            for span in std::mem::take(&mut track.spans) {
                self.kept += usize::from(track.keep(span, self.shortest));
            }
        }
    }

    /// Draws it. Widths are in `unit`s, each a microsecond of the walk's.
    pub fn draw(
        mut self,
        title: &str,
        unit: &str,
        (names, tasks): (&Names, &Tasks),
        out: impl Write,
    ) -> io::Result<()> {
        self.thin();
        let total: u64 = self.threads.values().map(Track::length).sum();
        let (mut lines, mut palette) = (Vec::new(), PaletteMap::default());
        for (tid, track) in &mut self.threads {
            let root = frame(&format!("{} ({tid})", tasks.name(*tid).unwrap_or("thread")));
            track
                .spans
                .sort_by_key(|(span, _)| (span.start, Reverse(span.end)));
            let gaps = track.spans.iter().filter(|(_, is_gap)| *is_gap).count();
            let narrowest_gap = total / NARROWEST_GAP / gaps.max(1) as u64;
            let (mut now, end) = track.times.unwrap_or_default();
            let mut open = vec![(root, end)];
            let mut fill = |open: &[(String, u64)], length: u64| {
                let stack = open.iter().take(DEEPEST).map(|(name, _)| name.as_str());
                lines.extend(
                    (length > 0).then(|| format!("{} {length}", Vec::from_iter(stack).join(";"))),
                );
            };
            for next in track.spans.iter().map(Some).chain([None]) {
                let start = next.map_or(end, |(span, _)| span.start);
                while let [_, .., (_, until)] = open[..]
                    && until <= start
                {
                    fill(&open, until.saturating_sub(now));
                    now = now.max(until);
                    open.pop();
                }
                fill(&open, start.saturating_sub(now));
                now = now.max(start);
                let Some(&(span, is_gap)) = next else { break };
                let name = names.text(span.name);
                open.push((
                    frame(&if is_gap {
                        format!("[gap: {name}]")
                    } else {
                        name.into()
                    }),
                    span.end,
                ));
                if is_gap {
                    palette.insert(&open[open.len() - 1].0, GAP_COLOUR);
                    fill(&open, narrowest_gap.saturating_sub(length(&span)));
                }
            }
        }
        let mut options = Options::default();
        (options.title, options.count_name) = (printable(title), unit.into());
        (options.flame_chart, options.no_sort, options.deterministic) = (true, true, true);
        (options.factor, options.min_width) = (1e-3, 0.01);
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.palette_map = Some(&mut palette);
        // It draws the last line first.
        flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
    }
}

/// `name` with none of the marks that the drawing's input has a meaning for.
fn frame(name: &str) -> String {
    let name = printable(name).replace(';', "\u{ff1b}");
    // It reads a leading # as a comment, a last word of digits as a count, and `_[k]` as a colour.
    let last = name.rsplit(' ').next().unwrap_or_default();
    let is_odd = name.starts_with('#')
        || last
            .chars()
            .all(|letter| letter.is_ascii_digit() || letter == '.')
        || last.contains("_[");
    if is_odd {
        format!("\u{200b}{name}\u{200b}")
    } else {
        name
    }
}

impl Observer for Chart {
    fn span(&mut self, (_, tid): (u32, u32), span: Span, _: &Names) -> io::Result<()> {
        self.add(tid, span, false);
        Ok(())
    }

    fn gap(&mut self, (_, tid): (u32, u32), span: Span, _: &Names) -> io::Result<()> {
        self.add(tid, span, true);
        Ok(())
    }
}
