//! Results go to standard output, and everything else to standard error.

use std::io::{self, BufWriter, Write};

use serde::Serialize;

use aux_base::Context;
use aux_linux::Result;

/// Writes to standard output. A reader that has seen enough and left is no failure.
pub(super) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("write to standard output"),
    }
}

/// Writes `report` as a JSON object with a `version`.
pub(super) fn write_json(out: &mut dyn Write, report: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        report: T,
    }
    serde_json::to_writer_pretty(&mut *out, &Versioned { version: 1, report })?;
    writeln!(out)
}

/// Tells the user. It cannot fail: a closed terminal must not cost a recording.
pub(super) fn say(text: &str) {
    let _ = io::stderr().write_all(format!("aux-linux: {text}\n").as_bytes());
}

/// `word` as a shell would take it back. It cannot steer the terminal.
pub(super) fn quoted(word: &str) -> String {
    let text = word.replace(char::is_control, "?");
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}
