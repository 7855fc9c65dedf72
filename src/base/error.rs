//! Why a run failed.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The input is damaged.
    Malformed,
    /// The input is sound, but rbolt can't rewrite it safely.
    Unsupported,
    /// A profile is empty, damaged, or of another program.
    Profile,
    /// The output does not do what the input does.
    Verification,
    /// An option has a value that can't be used.
    Options,
}

/// A failure, which displays as one line with the file, the cause and any way out.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    path: Option<PathBuf>,
    cause: String,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self {
            kind,
            path: None,
            cause: cause.to_string(),
        }
    }

    pub(crate) fn malformed(cause: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Malformed,
            format_args!("damaged ELF file: {cause}"),
        )
    }

    pub(crate) fn unsupported(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    pub(crate) fn profile(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Profile, cause)
    }

    /// `action` completes "can't ...".
    pub(crate) fn io(action: &str, path: &Path, error: io::Error) -> Self {
        Self::new(ErrorKind::Io, format_args!("can't {action}: {error}")).in_file(path)
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }

    /// Names the file, unless a deeper step already has.
    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.to_owned());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(out, "{}: ", path.display())?;
        }
        out.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}
