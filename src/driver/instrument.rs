//! The pipeline that writes an instrumented program.

use std::path::Path;

use rbolt_common::output_file::OutputFile;

use crate::base::error::Result;
use crate::base::output::{check_files, create_output, finish_output};
use crate::improve::Reach;
use crate::instrument::{Instrumented, Settings, add_probes};
use crate::lift::with_input;
use crate::verify::verify_as;

pub fn instrument(input: &Path, output: &Path, settings: &Settings) -> Result<Instrumented> {
    let (file, summary) = write_instrumented(input, output, settings)?;
    finish_output(file, output)?;
    Ok(summary)
}

/// The file has yet to take its name.
pub fn write_instrumented(
    input: &Path,
    output: &Path,
    settings: &Settings,
) -> Result<(OutputFile, Instrumented)> {
    let mut files = super::files::of_program(input);
    check_files(
        files
            .writes(output, "the program")
            .writes(settings.place, "its counts"),
    )?;
    let file = create_output(output)?;
    let summary = with_input(input, |input| {
        let plan = || Reach::settle(|reach| add_probes(input, settings, reach));
        let (planned, summary) = file.reserving(input.loaded_size() + input.code_size(), plan)?;
        planned.write(input, &file, output)?;
        Ok(summary)
    })?;
    if settings.verifies {
        verify_as(input, file.temporary_path(), output)?;
    }
    Ok((file, summary))
}
