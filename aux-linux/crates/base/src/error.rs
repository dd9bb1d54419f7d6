//! The one error: a kind to branch on, and words for a person.

use std::{fmt, io};

use rustix::io::Errno;

use crate::{Notice, Setting};

/// The result of an operation that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause, its numbers and, where there is one, its remedy.
#[derive(Debug)]
pub struct Error(Box<Failure>);

#[derive(Debug)]
struct Failure {
    kind: ErrorKind,
    message: Notice,
    cause: Option<io::Error>,
    remedy: Option<Setting>,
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
    /// An error of `kind`, which says `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::with(kind, message.into(), None)
    }

    /// An error of the kind [`ErrorKind::Usage`].
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    #[cold]
    fn with(kind: ErrorKind, message: String, cause: Option<io::Error>) -> Self {
        Self(Box::new(Failure {
            kind,
            message: message.into(),
            cause,
            remedy: None,
        }))
    }

    /// The same error, with the system's own as its [`source`](std::error::Error::source).
    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<io::Error>) -> Self {
        self.0.cause = Some(cause.into());
        self
    }

    /// The same error, with a [`remedy`](Self::remedy).
    #[must_use]
    pub fn remedied_by(mut self, setting: Setting) -> Self {
        self.0.remedy = Some(setting);
        self
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What it says, for a program that has names of its own for the settings.
    pub fn message(&self) -> &Notice {
        &self.0.message
    }

    /// A setting with which the same request would work, where one is known.
    pub fn remedy(&self) -> Option<Setting> {
        self.0.remedy
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.message.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.cause.as_ref()?)
    }
}

/// The result of a libc call that returns -1 and sets `errno`.
pub fn checked<T: PartialEq + From<i8>>(result: T) -> rustix::io::Result<T> {
    if result == T::from(-1) {
        Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}

/// Names the operation that a system call's error interrupted.
pub trait Context<T> {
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
    Error::with(kind, format!("cannot {action}: {cause}"), Some(cause))
}
