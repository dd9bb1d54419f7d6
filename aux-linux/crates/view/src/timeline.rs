//! Every call as a Chrome trace event, for Perfetto and speedscope.

use std::io::{self, BufWriter, Write};

use aux_perfdata::read::tasks::Tasks;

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

    fn begin_event(&mut self, phase: char, (pid, tid): (u32, u32), name: &str) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        write!(
            self.out,
            r#"{separator}{{"ph":"{phase}","pid":{pid},"tid":{tid},"name":"#
        )?;
        Ok(serde_json::to_writer(&mut self.out, name)?)
    }

    fn event(
        &mut self,
        task: (u32, u32),
        name: &str,
        category: &str,
        span: Span,
    ) -> io::Result<()> {
        self.begin_event('X', task, name)?;
        let [start, length] =
            [span.start, span.end - span.start].map(|nanos| (nanos / 1000, nanos % 1000));
        write!(
            self.out,
            r#","cat":"{category}","ts":{}.{:03},"dur":{}.{:03}}}"#,
            start.0, start.1, length.0, length.1
        )
    }

    /// Names the tracks of `threads`, of which there is at least one, and ends the file.
    pub fn finish(
        mut self,
        threads: impl Iterator<Item = (u32, u32)>,
        tasks: &Tasks,
    ) -> io::Result<()> {
        for (pid, tid) in threads {
            for (key, id) in [("process_name", pid), ("thread_name", tid)] {
                self.begin_event('M', (pid, tid), key)?;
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
