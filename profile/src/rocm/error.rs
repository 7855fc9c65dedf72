use std::io;
use std::path::PathBuf;

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(io::Error),
    #[error("can't use a temporary file (TMPDIR sets the folder): {0}")]
    TemporaryFile(io::Error),
    #[error("{0}")]
    Database(rusqlite::Error),
    #[error("not valid rocprofv3 JSON: {0}")]
    Json(serde_json::Error),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("rocpd schema version {0} is not supported; rbolt reads major version 3")]
    Version(String),
    #[error("not a ROCm profile: {0}")]
    Unrecognized(&'static str),
    #[error("{0}")]
    Invalid(String),
}

// Written out because `#[from]` would also make each a source, and the message would repeat.
impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error)
    }
}
