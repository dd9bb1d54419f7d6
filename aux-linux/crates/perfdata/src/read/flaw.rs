//! What is wrong with a file that can still be read.

use std::fmt;

use serde::Serialize;

use aux_base::Bytes;

/// Later flaws add their bytes to the last one listed.
const MAX_LISTED: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Flaw {
    pub kind: FlawKind,
    /// Where in the file.
    pub offset: u64,
    /// The bytes from there on that could not be used.
    pub dropped_bytes: u64,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FlawKind {
    /// The recorder never wrote the trailer.
    Unfinished,
    /// The file ends early.
    Cut,
    /// The bytes are not what the format calls for.
    Damaged,
}

#[derive(Debug, Default)]
pub(super) struct Flaws(pub Vec<Flaw>);

impl Flaws {
    pub fn add(&mut self, kind: FlawKind, offset: u64, dropped: u64, detail: impl Into<String>) {
        match self.0.get_mut(MAX_LISTED - 1) {
            Some(last) => last.dropped_bytes = last.dropped_bytes.saturating_add(dropped),
            None => self.0.push(Flaw {
                kind,
                offset,
                dropped_bytes: dropped,
                detail: detail.into(),
            }),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            FlawKind::Unfinished => "unfinished",
            FlawKind::Cut => "cut",
            FlawKind::Damaged => "damaged",
        };
        write!(f, "{kind} at byte {}: {}", self.offset, self.detail)?;
        if self.dropped_bytes > 0 {
            write!(f, " ({} dropped)", Bytes(self.dropped_bytes))?;
        }
        Ok(())
    }
}
