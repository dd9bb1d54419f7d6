//! An output's life, for `record` and `repair`.
//!
//! It starts as a draft with no name, and gets one when it has trace. Until then nothing is
//! displaced, and a draft that is dropped or killed leaves nothing behind.

mod claim;
pub mod folder;
mod stream;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use aux_base::mention::OUTPUT;
use aux_perfdata::privacy::{PRIVATE, PRIVATE_FOLDER};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use tempfile::{TempDir, TempPath};

pub use self::claim::Claim;
pub use self::stream::{Stream, await_reader, is_standard_output};
use aux_base::{Error, ErrorKind, Result};

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

pub fn refusal(path: &Path, cause: io::Error) -> Error {
    Error::usage(format!(
        "cannot write to {path:?}: {cause}; choose another file with {OUTPUT}"
    ))
}

/// A regular file that we are writing.
pub struct Output {
    file: File,
    claim: Claim,
    draft: Draft,
    published: Option<PathBuf>,
}

enum Draft {
    Nameless,
    /// On a file system that has no nameless files.
    Named(TempPath),
    /// It holds the file. The handle has the lock.
    Folder(TempDir, #[expect(unused, reason = "only held")] File),
}

/// Where an output ended up.
#[derive(Debug, Default)]
pub struct Kept {
    /// `None` if it had no trace and was dropped, or if someone has moved it.
    pub path: Option<PathBuf>,
    /// Why that is not the path that was asked for.
    pub note: Option<String>,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        Claim::new(path)
            .and_then(Self::under)
            .map_err(|cause| refusal(path, cause))
    }

    /// One that is a [folder], with the file in it.
    pub fn create_folder(path: &Path) -> Result<Self> {
        let create = |claim: Claim| {
            let private = Permissions::from_mode(PRIVATE_FOLDER);
            let draft = (claim.draft_name().permissions(private)).tempdir_in(claim.folder())?;
            let mut options = File::options();
            options
                .read(true)
                .write(true)
                .create_new(true)
                .mode(PRIVATE);
            let handle = File::open(&draft)?;
            let _ = handle.try_lock();
            Ok(Self {
                file: options.open(draft.path().join(folder::RECORDING))?,
                claim,
                draft: Draft::Folder(draft, handle),
                published: None,
            })
        };
        (Claim::new(path).and_then(create)).map_err(|cause| refusal(path, cause))
    }

    /// Where a folder is until it is published.
    pub fn draft_folder(&self) -> Option<&Path> {
        match &self.draft {
            Draft::Folder(draft, _) => Some(draft.path()),
            _ => None,
        }
    }

    /// One that leaves alone whatever is at `path`.
    pub(crate) fn beside(path: &Path) -> Result<Self> {
        Self::under(Claim::beside(path)).map_err(|cause| refusal(path, cause))
    }

    fn under(claim: Claim) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let nameless = rustix::fs::open(claim.folder(), flags, Mode::from(PRIVATE)).map(File::from);
        let (file, draft) = match nameless.ok().filter(|file| link_to(file).exists()) {
            Some(file) => (file, Draft::Nameless),
            None => {
                let (file, draft) = claim.draft_name().tempfile_in(claim.folder())?.into_parts();
                (file, Draft::Named(draft))
            }
        };
        // This tells other runs that the name, once we have one, is in use.
        let _ = file.try_lock();
        Ok(Self {
            file,
            claim,
            draft,
            published: None,
        })
    }

    /// Another handle on the file.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn folder(&self) -> &Path {
        self.claim.folder()
    }

    /// Gives the file its name, now that it has trace. A failure is left to [`Self::finish`].
    /// The recording before last is deleted when the result is dropped, which can take a while.
    pub fn publish(&mut self) -> Option<OwnedFd> {
        let (file, draft) = (&self.file, &mut self.draft);
        let placed = self.claim.place(&mut |path| link(file, draft, path));
        let (path, displaced) = placed.ok()?;
        self.published = Some(path);
        displaced
    }

    /// Gives a file with no trace its name, if that displaces nothing.
    pub fn finish_empty(mut self) -> Kept {
        let wanted = self.claim.wanted().to_owned();
        self.claim.remove_placeholder();
        match link(&self.file, &mut self.draft, &wanted) {
            Ok(()) => Kept {
                path: Some(wanted),
                note: None,
            },
            Err(_) => Kept::default(),
        }
    }

    /// Makes sure that a file with trace has a name, even if it has lost the one that it had.
    pub fn finish(mut self) -> Result<Kept> {
        if self.published.is_none() {
            self.publish();
        }
        let (wanted, ours) = (self.claim.wanted().to_owned(), self.file.metadata().ok());
        if let (Some(path), Some(ours)) = (self.published.take(), ours) {
            let file = folder::recording_in(&path).unwrap_or(path.clone());
            if fs::metadata(file).is_ok_and(|there| is_same_file(&there, &ours)) {
                let note = self.claim.explain(&path);
                return Ok(Kept {
                    path: Some(path),
                    note,
                });
            }
            if ours.nlink() > 0 && !is_kept_only_while_open(&self.file) {
                let note =
                    format!("{path:?} was moved during the run, and is complete in its new place");
                return Ok(Kept {
                    path: None,
                    note: Some(note),
                });
            }
        }
        let cause = match self.copy_to(&wanted) {
            Ok(path) => {
                let note = format!(
                    "the output was removed during the run, and is written again as {path:?}"
                );
                return Ok(Kept {
                    path: Some(path),
                    note: Some(note),
                });
            }
            Err(cause) => cause,
        };
        let refuge = std::env::temp_dir().join(wanted.file_name().unwrap_or_default());
        let outcome = match self.copy_to(&refuge) {
            Ok(path) => format!("the trace is saved as {path:?}"),
            Err(cause) => format!("the trace is lost, since {refuge:?} failed too: {cause}"),
        };
        let message = format!("cannot keep {wanted:?}: {cause}; {outcome}");
        Err(Error::new(ErrorKind::Io, message))
    }

    /// The kernel never gives a deleted file a name again. The copy displaces nothing.
    fn copy_to(&mut self, path: &Path) -> io::Result<PathBuf> {
        let mut copy = Self::under(Claim::beside(path))?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy.file)?;
        copy.file.sync_data()?;
        let placed = copy
            .claim
            .place(&mut |path| link(&copy.file, &mut copy.draft, path));
        Ok(placed?.0)
    }
}

fn link_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Names a draft, unless the name is taken.
fn link(file: &File, draft: &mut Draft, path: &Path) -> io::Result<()> {
    if let Draft::Folder(folder, _) = draft {
        // Renaming a folder can replace nothing but an empty one.
        if path.symlink_metadata().is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        return fs::rename(&folder, path).map(|()| folder.disable_cleanup(true));
    }
    match std::mem::replace(draft, Draft::Nameless) {
        Draft::Named(named) => named.persist_noclobber(path).map_err(|refused| {
            *draft = Draft::Named(refused.path);
            refused.error
        }),
        _ => Ok(linkat(
            CWD,
            link_to(file),
            CWD,
            path,
            AtFlags::SYMLINK_FOLLOW,
        )?),
    }
}

/// NFS and FUSE do not delete an open file, but rename it until it is closed.
fn is_kept_only_while_open(file: &File) -> bool {
    let path = fs::read_link(link_to(file)).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b".nfs") || name.starts_with(b".fuse_hidden")
}
