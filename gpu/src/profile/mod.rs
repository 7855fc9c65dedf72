//! GPU profiles: tracing, conversion, reports and comparisons.

pub mod convert;
pub mod report;
pub mod selection;
pub mod trace;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

use rbolt_common::output_file::OutputFile;

/// The name's extension in lower case, which picks an output's format.
pub fn extension(path: &Path) -> String {
    let extension = path.extension().unwrap_or_default();
    extension.to_string_lossy().to_lowercase()
}

/// Writes a file that appears only if `write` succeeds.
pub fn write_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let attempt = || {
        let file = OutputFile::create(path)?;
        let mut output = BufWriter::with_capacity(1 << 20, file.file());
        write(&mut output)?;
        output.flush()?;
        drop(output);
        anyhow::Ok(file.finish()?)
    };
    attempt().with_context(|| format!("can't write {}", path.display()))
}
