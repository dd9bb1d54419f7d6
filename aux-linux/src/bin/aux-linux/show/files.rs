//! The files that `show` writes. Each is as private as a recording, and replaces another only once it is whole.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use aux_base::Context;
use aux_linux::{Error, Result};
use aux_store::output::is_standard_output;
use tempfile::NamedTempFile;

pub(super) struct Draft<'p> {
    asked: &'p Path,
    output: Output,
}

enum Output {
    Stream(File),
    /// With the path that it is to have.
    File(NamedTempFile, PathBuf),
}

pub(super) fn drafts(paths: [&Option<PathBuf>; 2]) -> Result<[Option<Draft<'_>>; 2]> {
    let [first, second] = paths.map(|path| path.as_deref().map(Draft::new).transpose());
    let drafts = [first?, second?];
    if let [Some(first), Some(second)] = &drafts
        && first.place() == second.place()
    {
        let path = first.asked;
        return Err(Error::usage(format!(
            "--timeline and --flamechart both name {path:?}; give each its own file"
        )));
    }
    Ok(drafts)
}

fn is_recording(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == *b"PERFILE2"
}

impl<'p> Draft<'p> {
    fn new(asked: &'p Path) -> Result<Self> {
        if is_recording(asked) {
            return Err(Error::usage(format!(
                "{asked:?} is a recording, which is never replaced; name the file to write, as in `--timeline calls.json`"
            )));
        }
        let create = || {
            if is_standard_output(asked) {
                return io::stdout()
                    .as_fd()
                    .try_clone_to_owned()
                    .map(|fd| Output::Stream(fd.into()));
            }
            if asked.exists() && !asked.is_file() {
                return File::options().write(true).open(asked).map(Output::Stream);
            }
            let path = fs::canonicalize(asked).or_else(|_| std::path::absolute(asked))?;
            let draft =
                NamedTempFile::with_prefix_in(".aux-linux-", path.parent().unwrap_or(&path))?;
            Ok(Output::File(draft, path))
        };
        let output = create().context(format_args!("create {asked:?}"))?;
        Ok(Self { asked, output })
    }

    fn place(&self) -> &Path {
        match &self.output {
            Output::Stream(_) => self.asked,
            Output::File(_, path) => path,
        }
    }

    pub fn file(&self) -> &File {
        match &self.output {
            Output::Stream(file) => file,
            Output::File(draft, _) => draft.as_file(),
        }
    }

    pub fn keep(self) -> Result<&'p Path> {
        if let Output::File(draft, path) = self.output {
            (draft.persist(path).map_err(io::Error::from))
                .context(format_args!("write {:?}", self.asked))?;
        }
        Ok(self.asked)
    }
}
