//! Merges profiles into one file, in rbolt's format or in BOLT's.

use std::io::{BufWriter, Write};
use std::path::Path;

use rayon::prelude::*;

use super::fdata;
use super::load::load;
use super::native::Native;
use super::records::Profile;
use super::shape::Shape;
use super::sources::Sources;
use crate::base::error::{Error, Result};
use crate::base::output::{create_output, finish_output};
use crate::lift::lift_function;
use crate::lift::{Input, with_input};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// rbolt's own, which also applies to later builds
    Rbolt,
    /// BOLT's, which llvm-bolt reads
    Fdata,
}

impl Format {
    /// What a file of it is to a command that writes one.
    pub fn role(self) -> &'static str {
        match self {
            Self::Rbolt => "the new profile",
            Self::Fdata => "the fdata profile",
        }
    }
}

/// Gives the warnings.
pub fn convert(
    sources: &Sources,
    binary: &Path,
    output: &Path,
    format: Format,
) -> Result<Vec<String>> {
    let file = create_output(output)?;
    let warnings = with_input(binary, |input| {
        let mut loaded = load(sources, input)?;
        let functions = loaded.profile.by_function(input.program);
        loaded.fit.matched = functions
            .iter()
            .map(|records| records.weight() as f64)
            .sum();
        loaded
            .warnings
            .extend(loaded.fit.check(sources.paths, binary)?);
        let mut out = BufWriter::new(file.file());
        let written = match format {
            Format::Fdata => {
                rbolt_profile::cpu::fdata::write(&fdata::export(&loaded.profile, input)?, &mut out)
            }
            Format::Rbolt => out.write_all(&native(loaded.profile, input).encode()),
        };
        written
            .and_then(|()| out.flush())
            .map_err(|error| Error::io("write it", output, error))?;
        Ok(loaded.warnings)
    })?;
    finish_output(file, output)?;
    Ok(warnings)
}

fn native(profile: Profile, input: &Input) -> Native {
    let program = input.program;
    let shapes = profile
        .by_function(program)
        .into_par_iter()
        .filter_map(|records| {
            Some(Shape::of(
                program,
                &lift_function(program, records.function).ok()?,
                &input.names,
            ))
        })
        .collect();
    Native {
        identity: program.binary.identity(),
        machine: program.binary.abi.machine,
        shapes,
        profile,
    }
}
