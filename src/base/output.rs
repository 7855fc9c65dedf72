//! Output files, with errors that name them.

use std::path::Path;

use rbolt_common::files::Files;
use rbolt_common::output_file::OutputFile;

use super::error::{Error, ErrorKind, Result};

pub fn create_output(path: &Path) -> Result<OutputFile> {
    OutputFile::create(path).map_err(|error| Error::io("write it", path, error))
}

pub fn finish_output(file: OutputFile, path: &Path) -> Result<()> {
    file.finish()
        .map_err(|error| Error::io("write it", path, error))
}

pub fn check_files(files: &Files) -> Result<()> {
    (files.check()).map_err(|error| Error::new(ErrorKind::Options, error))
}
