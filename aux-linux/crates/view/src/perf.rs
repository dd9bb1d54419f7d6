//! The perf that is installed, as our decoder.

use std::ffi::OsString;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use aux_base::{Context, Error, ErrorKind, Result};
use aux_perfdata::read::story::{Clock, Story};

use rustix::io::retry_on_intr;

use crate::{Binaries, Source, Walk, printable};

const PIPE_BYTES: usize = 1 << 20;
/// In which perf cannot fill the pipe.
const NAP: Duration = Duration::from_millis(2);
/// How much of perf's own complaint is passed on.
const MOST_COMPLAINT: u64 = 2048;

const INSTALL: &str = "install it with `apt install linux-perf` on Debian, \
                       `apt install linux-tools-$(uname -r)` on Ubuntu, or `dnf install perf`";

pub struct Perf {
    program: OsString,
}

/// Ends it, if we stop reading early.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Gives `walk` each line, until the pipe ends.
fn feed(pipe: io::PipeReader, walk: &mut Walk, progress: &mut dyn FnMut(&Walk)) -> Result<()> {
    let (mut buffer, mut kept) = (vec![0; PIPE_BYTES / 4], 0);
    loop {
        let read = retry_on_intr(|| rustix::io::read(&pipe, &mut buffer[kept..]));
        let (end, mut start) = (kept + read.context("read from perf")?, 0);
        if end == kept {
            return Ok(());
        }
        for newline in memchr::memchr_iter(b'\n', &buffer[..end]) {
            (walk.take(&buffer[start..newline])).context("write the timeline")?;
            start = newline + 1;
        }
        progress(walk);
        // If we waited at the empty pipe, perf would pay to wake us for every page.
        if end < buffer.len() {
            std::thread::sleep(NAP);
        } else if start == 0 {
            buffer.resize(2 * end, 0);
        }
        buffer.copy_within(start..end, 0);
        kept = end - start;
    }
}

impl Perf {
    pub fn new(program: OsString) -> Self {
        Self { program }
    }

    /// It takes as long as a small trace's decoding, so it is asked only where that matters.
    fn version(&self) -> Result<[u32; 2]> {
        let program = &self.program;
        let said = Command::new(program)
            .arg("version")
            .stdin(Stdio::null())
            .output();
        let why = match said {
            Ok(said) if said.status.success() => {
                let text = String::from_utf8_lossy(&said.stdout);
                let mut numbers = text
                    .split(|letter: char| !letter.is_ascii_digit())
                    .flat_map(str::parse);
                return Ok([(); 2].map(|()| numbers.next().unwrap_or(0)));
            }
            // Ubuntu's is a script, which looks for the running kernel's.
            Ok(_) => "does not run".into(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => "was not found".into(),
            Err(error) => format!("cannot be run: {error}"),
        };
        let message = format!("perf decodes the trace, and {program:?} {why}; {INSTALL}");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub fn gives_time(&self, story: &Story) -> Result<bool> {
        Ok(match story.clock {
            Clock::Time(oldest) => oldest == [0, 0] || self.version()? >= oldest,
            Clock::None | Clock::Order => false,
        })
    }

    /// Has `walk` take every branch of `source`, and now and then calls `progress`.
    pub fn decode(
        &self,
        source: &Source,
        binaries: &Binaries,
        walk: &mut Walk,
        progress: &mut dyn FnMut(&Walk),
    ) -> Result<()> {
        let mut fields = String::from("pid,tid,flags,ip,addr,sym,symoff");
        fields += if source.story.names_cpus { ",cpu" } else { "" };
        fields += if walk.is_timed { ",time" } else { "" };
        let mut command = Command::new(&self.program);
        command.args(
            binaries
                .cache
                .iter()
                .flat_map(|cache| ["--buildid-dir".as_ref(), cache.as_os_str()]),
        );
        command.args([
            "--no-pager",
            "script",
            "--itrace=be",
            "--ns",
            "--no-demangle",
            "--hide-call-graph",
        ]);
        command.args(["-F", &fields]);
        command.args(
            binaries
                .root
                .iter()
                .flat_map(|root| ["--symfs".as_ref(), root.as_os_str()]),
        );
        let _copy = source.give_to(&mut command)?;
        let mut complaints = tempfile::tempfile().context("make a temporary file")?;
        command.stderr(complaints.try_clone().context("make a temporary file")?);
        let (pipe, writer) = io::pipe().context("make a pipe")?;
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        let spawned = command.stdout(writer).spawn().context("run perf");
        let mut perf = Running(spawned.or_else(|error| self.version().and(Err(error)))?);
        drop(command);

        feed(pipe, walk, progress)?;
        let status = perf.0.wait().context("wait for perf")?;
        if status.success() {
            return walk.finish().context("write the timeline");
        }
        self.version()?;
        let mut said = Vec::new();
        let end = complaints.stream_position().unwrap_or(0);
        let _ = complaints.seek(io::SeekFrom::Start(end.saturating_sub(MOST_COMPLAINT)));
        let _ = complaints.read_to_end(&mut said);
        let mut message = format!("perf could not decode the trace ({status})");
        for line in String::from_utf8_lossy(&said)
            .lines()
            .filter(|line| !line.is_empty())
        {
            message += &format!("\n  {}", printable(line));
        }
        Err(Error::new(ErrorKind::InvalidData, message))
    }
}
