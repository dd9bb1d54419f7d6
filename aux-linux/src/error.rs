//! The library's one error: a kind to branch on, and words for a person.

use std::{fmt, io};

/// The result of an operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause, its numbers and, where there is one, its remedy.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong as written: an event, a size, a filter.
    Usage,
    /// This machine has no such PMU, or its kernel lacks a feature.
    Unsupported,
    /// A privilege or a kernel setting forbids it.
    Permission,
    /// The rings exceed the locked-memory budget or the allocator's limit.
    DoesNotFit,
    /// Another tracer holds the PMU or the sink.
    Busy,
    /// The command to trace does not exist.
    CommandNotFound,
    /// The command to trace exists but cannot be run.
    CommandNotRunnable,
    /// A file or the kernel gave a value that cannot be right.
    InvalidData,
    /// A system call failed for another reason.
    Io,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Names the operation that a system call's error interrupted.
pub(crate) trait Context<T> {
    /// Reads "cannot `action`: the system's reason".
    fn context(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| io_error(&action, cause.into()))
    }
}

#[cold]
fn io_error(action: &dyn fmt::Display, cause: io::Error) -> Error {
    let kind = match cause.kind() {
        io::ErrorKind::PermissionDenied => ErrorKind::Permission,
        _ => ErrorKind::Io,
    };
    Error::new(kind, format!("cannot {action}: {cause}"))
}
