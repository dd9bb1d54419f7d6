//! The recording, as we know it and as perf is to read it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use aux_base::{Context, Error, Result};
use aux_perfdata::layout::folder::{IMAGE, RECORDING};
use aux_perfdata::read::extract::create_new;
use aux_perfdata::read::repair::repair;
use aux_perfdata::read::story::Story;
use aux_perfdata::read::survey::Survey;
use aux_perfdata::read::{Flaw, Input, Reader};
use tempfile::TempDir;

pub struct Source {
    /// These two are of the chosen snapshot alone.
    pub survey: Survey,
    pub story: Story,
    /// Which snapshot that is, counted from 1, and of how many.
    pub snapshot: Option<(u64, u64)>,
    pub flaws: Vec<Flaw>,
    /// When the file was last written.
    pub(crate) written: Option<SystemTime>,
    file: File,
    /// What perf can read in its place, with the kernel's image.
    folder: Option<PathBuf>,
}

impl Source {
    /// `file` is the recording in `folder`, if `record --kcore` made it. The default `snapshot` is the last.
    pub fn open(mut file: File, folder: Option<PathBuf>, snapshot: Option<u64>) -> Result<Self> {
        let metadata = file.metadata().context("examine the recording")?;
        let mut flaws = Vec::new();
        if !metadata.is_file() {
            let copy = temporary()?;
            flaws = rewrite(Reader::open(Input::from_file(file)?)?, &copy)?;
            file = copy;
        }
        let mut survey = Survey::take(read(&file, None)?)?;
        flaws.append(&mut survey.flaws);
        let count = survey.snapshots.len() as u64 + survey.unlisted_snapshots;
        if let Some(asked) = snapshot.filter(|asked| !(1..=count).contains(asked)) {
            return Err(Error::usage(match count {
                0 => "the recording lists no snapshots to choose from".into(),
                _ => format!("there is no snapshot {asked}; the recording has 1 to {count}"),
            }));
        }
        let snapshot = (count > 0).then(|| (snapshot.unwrap_or(count), count));
        if snapshot.is_some() {
            survey = Survey::take(read(&file, snapshot)?)?;
        }
        Ok(Self {
            story: Story::read(read(&file, snapshot)?, &survey)?,
            survey,
            snapshot,
            flaws,
            written: metadata.modified().ok(),
            file,
            folder,
        })
    }

    pub fn has_kernel_image(&self) -> bool {
        self.folder.is_some()
    }

    /// Makes it the input of a perf command. That gets a copy if it could not read the original, or
    /// would read too much. The result must outlast the command.
    pub(crate) fn give_to(&self, perf: &mut Command) -> Result<Option<TempDir>> {
        let needs_repair = || {
            let trial = repair(
                read(&self.file, None)?,
                Nowhere(0),
                &std::env::temp_dir(),
                || {},
            );
            trial.map(|trial| !trial.changes.is_empty() || !trial.flaws.is_empty())
        };
        let is_copied = self.snapshot.is_some_and(|(_, count)| count > 1) || needs_repair()?;
        let copy_to = |copy: File| rewrite(read(&self.file, self.snapshot)?, &copy).map(|_| copy);
        let Some(folder) = &self.folder else {
            let input = match is_copied {
                true => copy_to(temporary()?)?,
                false => self.file.try_clone().context("read the recording")?,
            };
            perf.args(["-i", "/proc/self/fd/0"]).stdin(input);
            return Ok(None);
        };
        let twin = is_copied.then(|| twin_of(folder)).transpose();
        let twin =
            match twin.context(format_args!("make a folder in {:?}", std::env::temp_dir()))? {
                Some((twin, file)) => copy_to(file).map(|_| Some(twin))?,
                None => None,
            };
        let path = twin.as_ref().map_or(&**folder, TempDir::path);
        perf.arg("-i").arg(path).stdin(Stdio::null());
        Ok(twin)
    }
}

/// A folder that has the kernel's image of `folder`, and an empty recording.
fn twin_of(folder: &Path) -> io::Result<(TempDir, File)> {
    let twin = tempfile::tempdir()?;
    symlink(
        std::path::absolute(folder)?.join(IMAGE),
        twin.path().join(IMAGE),
    )?;
    let file = create_new(&twin.path().join(RECORDING))?;
    Ok((twin, file))
}

fn temporary() -> Result<File> {
    tempfile::tempfile().context(format_args!("make a file in {:?}", std::env::temp_dir()))
}

fn read(mut file: &File, snapshot: Option<(u64, u64)>) -> Result<Reader<'static>> {
    let own = file.rewind().and_then(|()| file.try_clone());
    let reader = Reader::open(Input::from_file(own.context("read the recording")?)?)?;
    Ok(match snapshot {
        Some((number, _)) => reader.only_snapshot(number - 1),
        None => reader,
    })
}

fn rewrite(reader: Reader, copy: &File) -> Result<Vec<Flaw>> {
    let folder = std::env::temp_dir();
    let repaired = repair(reader, copy, &folder, || {}).map_err(|error| match error.kind() {
        aux_base::ErrorKind::Io => {
            let message = format!("{error}; perf needs that copy, so set TMPDIR to a folder with more room than {folder:?}");
            Error::new(error.kind(), message)
        }
        _ => error,
    })?;
    copy.set_len(repaired.file_bytes)
        .context("finish a copy for perf")?;
    Ok(repaired.flaws)
}

/// An output that keeps only its position.
struct Nowhere(u64);

impl Write for Nowhere {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Nowhere {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0 = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(by) | SeekFrom::End(by) => self.0.wrapping_add_signed(by),
        };
        Ok(self.0)
    }
}
