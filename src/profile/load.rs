//! Reads any number of profiles, of any kinds, into one.

use std::path::PathBuf;

use rbolt_profile::cpu::fdata as fdata_file;

use super::fdata;
use super::fit::Fit;
use super::records::Profile;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;

#[derive(Default)]
pub struct Loaded {
    pub profile: Profile,
    /// So far, only what found no place in the program.
    pub fit: Fit,
    pub warnings: Vec<String>,
}

pub fn load(paths: &[PathBuf], input: &Input) -> Result<Loaded> {
    if paths.is_empty() {
        return Err(Error::new(ErrorKind::Options, "no profile was given"));
    }
    let mut loaded = Loaded::default();
    for path in paths {
        let data =
            fdata_file::read(path).map_err(|error| Error::profile(error.problem).in_file(path))?;
        if data.branches.is_empty() && data.samples.is_empty() {
            return Err(Error::profile(
                "the profile is empty; run the program under the profiler again",
            )
            .in_file(path));
        }
        fdata::import(&data, input, &mut loaded);
    }
    loaded.profile.normalize();
    Ok(loaded)
}
