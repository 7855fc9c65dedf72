//! Reads any number of profiles, of any kinds, into one for the program at hand.

use std::path::PathBuf;

use super::fit::Fit;
use super::native::Native;
use super::records::Profile;
use super::sources::{Source, read_all};
use super::{fdata, sampled, stale};
use crate::error::Result;
use crate::input::Input;

#[derive(Default)]
pub struct Loaded {
    pub profile: Profile,
    /// So far, only what found no place in the program.
    pub fit: Fit,
    /// The other modules that were sampled, with their samples.
    pub elsewhere: Vec<(PathBuf, u64)>,
    /// The samples of the program itself, if there was a recording.
    pub own_samples: Option<u64>,
    pub warnings: Vec<String>,
}

/// `copies` are optimized files on which a recording may have been made.
pub fn load(paths: &[PathBuf], copies: &[PathBuf], input: &Input) -> Result<Loaded> {
    let (mut loaded, mut warnings) = (Loaded::default(), Vec::new());
    let identity = input.program.binary.identity();
    let mut strangers: Vec<Native> = Vec::new();
    let mut has_own = false;
    read_all(paths, &mut warnings, |source, _, is_in_folder| {
        match source {
            Source::Fdata(data) => fdata::import(&data, input, &mut loaded),
            Source::PreAggregated(objects) => {
                sampled::import_pre_aggregated(&objects, input, &mut loaded)
            }
            Source::Recording(recording) => {
                sampled::import_recording(&recording, input, copies, &mut loaded)?
            }
            Source::Native(native) if native.identity == identity => {
                has_own |= is_in_folder;
                loaded.profile.append(native.profile);
            }
            Source::Native(native) if is_in_folder => strangers.push(native),
            Source::Native(native) => stale::import(&native, input, &mut loaded),
        }
        Ok(())
    })?;
    // A folder also collects the counts of a program's libraries and its earlier builds. The latter fit; the rest
    // are no fault of the profile.
    for native in &strangers {
        let mut other = Loaded::default();
        stale::import(native, input, &mut other);
        if other.fit.stale < 0.5 * native.profile.weight() as f64
            || (!has_own && strangers.len() == 1)
        {
            loaded.profile.append(other.profile);
            loaded.fit.stale += other.fit.stale;
            loaded.fit.is_from_other_build = true;
        }
    }
    loaded.warnings = warnings;
    loaded.profile.normalize();
    Ok(loaded)
}
