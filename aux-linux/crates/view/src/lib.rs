//! What `show` knows. We decode nothing: stock perf lists the branches, and we follow them.
//!
//! ```text
//! source → perf → script → walk → each thread's stack ─┬→ what was left at the end
//!                            ↑                         ├→ timeline
//!                          breaks                      └→ chart
//! ```
//!
//! Memory grows with the threads, their depth and the program's functions, and not with the trace.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

mod binaries;
mod breaks;
mod chart;
mod names;
mod perf;
mod recent;
mod script;
mod source;
mod stack;
#[cfg(test)]
mod tests;
mod timeline;
mod walk;

pub use binaries::{Binaries, Change, Line};
pub use chart::Chart;
pub use names::{Name, Names};
pub use perf::Perf;
pub use recent::{Entry, Step};
pub use source::Source;
pub use stack::{Frame, Origin, Span};
pub use timeline::Timeline;
pub use walk::{Observer, Outcome, Thread, Walk};

/// An address, with its symbol and how far into that it lies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub address: u64,
    pub symbol: Option<(Name, u64)>,
}

/// `text` with nothing in it that could steer a terminal, or that XML forbids.
pub fn printable(text: &str) -> String {
    let reorders = |letter| matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_odd = |letter: char| {
        letter.is_control() || reorders(letter) || matches!(letter, '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_odd, "?")
}
