//! The pipeline that writes an instrumented program.

use std::path::Path;

use rbolt_common::output_file::OutputFile;

use crate::arch::Naming;
use crate::base::error::{Error, Result};
use crate::base::output::{check_files, create_output, finish_output};
use crate::instrument::{Instrumented, add_probes};
use crate::lift::with_input;
use crate::verify::verify_as;

/// The instrumented program writes its counts to `folder`.
pub fn instrument(
    input: &Path,
    output: &Path,
    folder: &Path,
    skip_functions: &[String],
    verifies: bool,
) -> Result<Instrumented> {
    let folder = std::path::absolute(folder).map_err(|error| Error::io("use it", folder, error))?;
    let (file, summary) = instrument_named(
        input,
        output,
        &folder,
        Naming::InFolder,
        skip_functions,
        verifies,
    )?;
    finish_output(file, output)?;
    Ok(summary)
}

/// The instrumented program makes the names of its files from `place`. It has yet to take its own.
pub fn instrument_named(
    input: &Path,
    output: &Path,
    place: &Path,
    naming: Naming,
    skip_functions: &[String],
    verifies: bool,
) -> Result<(OutputFile, Instrumented)> {
    let mut files = super::files::of_program(input);
    check_files(
        files
            .writes(output, "the program")
            .writes(place, "its counts"),
    )?;
    let file = create_output(output)?;
    let summary = with_input(input, |input| {
        let (planned, summary) = add_probes(input, place, naming, skip_functions)?;
        planned.write(input, &file, output)?;
        Ok(summary)
    })?;
    if verifies {
        verify_as(input, file.temporary_path(), output)?;
    }
    Ok((file, summary))
}
