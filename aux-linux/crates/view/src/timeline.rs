//! Every call as a Chrome trace event, for Perfetto and speedscope.

use std::io::{self, BufWriter, Write};

use aux_perfdata::read::tasks::Tasks;
use itoa::Buffer;

use crate::{Names, Observer, Span, printable};

pub struct Timeline<W: Write> {
    out: BufWriter<W>,
    /// What goes before the next event.
    separator: &'static str,
    pub calls: u64,
}

impl<W: Write> Timeline<W> {
    pub fn new(out: W) -> Self {
        Self {
            out: BufWriter::with_capacity(256 << 10, out),
            separator: "{\"version\":1,\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n",
            calls: 0,
        }
    }

    /// Formatting would take longer than all else that we do for a call.
    fn put(&mut self, parts: &[&str]) -> io::Result<()> {
        (parts.iter()).try_for_each(|part| self.out.write_all(part.as_bytes()))
    }

    fn begin_event(&mut self, phase: &str, (pid, tid): (u32, u32), name: &str) -> io::Result<()> {
        let (separator, mut digits) =
            (std::mem::replace(&mut self.separator, ",\n"), Buffer::new());
        self.put(&[
            separator,
            r#"{"ph":""#,
            phase,
            r#"","pid":"#,
            digits.format(pid),
        ])?;
        self.put(&[r#","tid":"#, digits.format(tid), r#","name":"#])?;
        Ok(serde_json::to_writer(&mut self.out, name)?)
    }

    fn event(
        &mut self,
        task: (u32, u32),
        name: &str,
        category: &str,
        span: Span,
    ) -> io::Result<()> {
        self.begin_event("X", task, name)?;
        self.put(&[r#","cat":""#, category, "\""])?;
        for (key, nanos) in [
            (r#","ts":"#, span.start),
            (r#","dur":"#, span.end - span.start),
        ] {
            let (mut micros, mut rest) = (Buffer::new(), Buffer::new());
            self.put(&[
                key,
                micros.format(nanos / 1000),
                ".",
                &rest.format(1000 + nanos % 1000)[1..],
            ])?;
        }
        self.put(&["}"])
    }

    /// Names the tracks of `threads`, of which there is at least one, and ends the file.
    pub fn finish(
        mut self,
        threads: impl Iterator<Item = (u32, u32)>,
        tasks: &Tasks,
    ) -> io::Result<()> {
        for (pid, tid) in threads {
            for (key, id) in [("process_name", pid), ("thread_name", tid)] {
                self.begin_event("M", (pid, tid), key)?;
                let name = printable(tasks.name(id).unwrap_or("?"));
                write!(
                    self.out,
                    r#","args":{{"name":{}}}}}"#,
                    serde_json::Value::from(name)
                )?;
            }
        }
        self.out.write_all(b"\n]}\n")?;
        self.out.flush()
    }
}

impl<W: Write> Observer for Timeline<W> {
    fn span(&mut self, task: (u32, u32), span: Span, names: &Names) -> io::Result<()> {
        self.calls += u64::from(!span.is_inferred);
        let category = if span.is_inferred { "inferred" } else { "call" };
        self.event(task, names.text(span.name), category, span)
    }

    fn gap(&mut self, task: (u32, u32), span: Span, names: &Names) -> io::Result<()> {
        self.event(
            task,
            &format!("[gap: {}]", names.text(span.name)),
            "gap",
            span,
        )
    }
}
