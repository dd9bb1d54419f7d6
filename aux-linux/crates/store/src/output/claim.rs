//! The right to a name. It is the right to move aside the very file that had that name when we
//! began, and only while nobody is writing it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::{folder, is_same_file};

pub struct Claim {
    wanted: PathBuf,
    /// Held open, so that no other file can come to have its inode's number.
    earlier: Option<File>,
    /// Why it could not be moved aside.
    obstacle: Option<io::Error>,
}

/// A handle that needs no permission, and does not follow a link.
fn hold(path: &Path) -> Option<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).ok()
}

impl Claim {
    pub fn new(path: &Path) -> io::Result<Self> {
        // A link stays, and the file that it leads to is replaced.
        let wanted = match fs::canonicalize(path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound || path.is_symlink() => {
                return Err(cause);
            }
            Err(_) => std::path::absolute(path)?,
            Ok(path) => path,
        };
        let earlier = File::open(&wanted)
            .ok()
            .or_else(|| hold(&wanted).map(File::from));
        Ok(Self {
            wanted,
            earlier,
            obstacle: None,
        })
    }

    /// A claim that leaves alone whatever is at `path`.
    pub(super) fn beside(path: &Path) -> Self {
        Self {
            wanted: path.to_owned(),
            earlier: None,
            obstacle: None,
        }
    }

    pub fn wanted(&self) -> &Path {
        &self.wanted
    }

    pub fn folder(&self) -> &Path {
        self.wanted.parent().unwrap_or(Path::new("/"))
    }

    pub fn draft_name(&self) -> tempfile::Builder<'static, 'static> {
        let mut name = tempfile::Builder::new();
        name.prefix(".aux-linux-draft-");
        name
    }

    /// Has `link`, which must not replace anything, give our output the wanted name, or failing
    /// that the first free one of `NAME.1`, `NAME.2`… Also gives a handle on what was `NAME.old`.
    pub fn place(
        &mut self,
        link: &mut dyn FnMut(&Path) -> io::Result<()>,
    ) -> io::Result<(PathBuf, Option<OwnedFd>)> {
        self.remove_placeholder();
        let old = self.wanted.with_added_extension("old");
        let displaced = hold(&old.join(folder::RECORDING)).or_else(|| hold(&old));
        // The lock is kept until we have the name.
        let earlier = self
            .earlier
            .take()
            .filter(|earlier| self.is_ours_to_move(earlier));
        if earlier.is_some() {
            self.obstacle = folder::replace(&self.wanted, &old).err();
        }
        let (mut path, mut number) = (self.wanted.clone(), 0);
        loop {
            match link(&path) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
                linked => return linked.map(|()| (path, displaced)),
            }
            path = self.wanted.with_added_extension(number.to_string());
        }
    }

    /// An empty file, as from `mktemp`, is not worth the place of `NAME.old`.
    pub(super) fn remove_placeholder(&mut self) {
        let is_empty = |file: &File| {
            file.metadata()
                .is_ok_and(|file| file.is_file() && file.len() == 0)
        };
        if (self.earlier.as_ref()).is_some_and(|file| is_empty(file) && self.is_ours_to_move(file))
        {
            let _ = fs::remove_file(&self.wanted);
            self.earlier = None;
        }
    }

    /// Its writer has it locked, and so has a run that is about to move it.
    fn is_ours_to_move(&self, earlier: &File) -> bool {
        let is_free = !matches!(earlier.try_lock(), Err(TryLockError::WouldBlock));
        let both = earlier
            .metadata()
            .and_then(|held| Ok((held, self.wanted.symlink_metadata()?)));
        is_free && both.is_ok_and(|(held, there)| is_same_file(&held, &there))
    }

    /// Why our output is at `path`, if that is not what was wanted.
    pub fn explain(&self, path: &Path) -> Option<String> {
        let wanted = &self.wanted;
        (path != wanted).then(|| match &self.obstacle {
            Some(cause) => {
                format!("cannot move {wanted:?} to its .old name: {cause}; this output is {path:?}")
            }
            None => format!("another run has taken {wanted:?}, so this output is {path:?}"),
        })
    }
}
