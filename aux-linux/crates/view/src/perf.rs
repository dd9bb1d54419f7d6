//! The perf that is installed, as our decoder.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{Child, Command, Stdio};

use aux_base::{Context, Error, ErrorKind, Result};
use aux_perfdata::read::story::{Clock, Story};

use crate::{Binaries, Source, Walk, printable};

const PIPE_BYTES: usize = 1 << 20;
/// How many lines come between two reports of progress.
const REPORT_PERIOD: u64 = 1 << 14;
/// How much of perf's own complaint is passed on.
const MOST_COMPLAINT: u64 = 2048;

const INSTALL: &str = "install it with `apt install linux-perf` on Debian, \
                       `apt install linux-tools-$(uname -r)` on Ubuntu, or `dnf install perf`";

pub struct Perf {
    program: OsString,
    version: [u32; 2],
}

/// Ends it, if we stop reading early.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Perf {
    pub fn find(program: OsString) -> Result<Self> {
        let said = Command::new(&program)
            .arg("version")
            .stdin(Stdio::null())
            .output();
        let why = match said {
            Ok(said) if said.status.success() => {
                let text = String::from_utf8_lossy(&said.stdout);
                let mut numbers = text
                    .split(|letter: char| !letter.is_ascii_digit())
                    .flat_map(str::parse);
                let version = [(); 2].map(|()| numbers.next().unwrap_or(0));
                return Ok(Self { program, version });
            }
            // Ubuntu's is a script, which looks for the running kernel's.
            Ok(_) => "does not run".into(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => "was not found".into(),
            Err(error) => format!("cannot be run: {error}"),
        };
        let message = format!("perf decodes the trace, and {program:?} {why}; {INSTALL}");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub fn gives_time(&self, story: &Story) -> bool {
        matches!(story.clock, Clock::Time(oldest) if self.version >= oldest)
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
        source.give_to(&mut command)?;
        let mut complaints = tempfile::tempfile().context("make a temporary file")?;
        command.stderr(complaints.try_clone().context("make a temporary file")?);
        let (pipe, writer) = io::pipe().context("make a pipe")?;
        // With the default size, the two of us would wake each other all the time.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        let mut perf = Running(command.stdout(writer).spawn().context("run perf")?);
        drop(command);

        let (mut lines, mut line) = (BufReader::with_capacity(PIPE_BYTES / 4, pipe), Vec::new());
        for count in 0.. {
            line.clear();
            if lines
                .read_until(b'\n', &mut line)
                .context("read from perf")?
                == 0
            {
                break;
            }
            walk.take(&line).context("write the timeline")?;
            if count % REPORT_PERIOD == 0 {
                progress(walk);
            }
        }
        let status = perf.0.wait().context("wait for perf")?;
        if status.success() {
            return walk.finish().context("write the timeline");
        }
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
