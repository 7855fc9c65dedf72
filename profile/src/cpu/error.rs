//! Why a profile could not be read.

use std::io;
use std::path::{Path, PathBuf};

/// A profile file that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

/// What is wrong with a profile, wherever its bytes came from.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(io::Error),
    /// In a text format. Lines count from 1.
    #[error("line {line}: {message}")]
    Line { line: u64, message: String },
    /// In a binary format.
    #[error("at offset {offset:#x}: {message}")]
    Offset { offset: u64, message: String },
    /// In the file as a whole.
    #[error("{0}")]
    Content(String),
}

// Not `#[from]`: that would make it the source too, and a chain of causes would print it twice.
impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Problem {
    pub fn in_file(self, path: &Path) -> Error {
        Error {
            path: path.to_owned(),
            problem: self,
        }
    }
}
