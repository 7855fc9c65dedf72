//! How well the profiles fit the program.

use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};

/// With fewer timer samples than this, most of what runs is never seen.
pub const FEW_SAMPLES: u64 = 10_000;

/// Start-up code is the same in every program, so even a stranger's profile fits a little.
const LEAST_SHARE: f64 = 0.01;
/// Below this, misfits are the noise of two tools' ideas of a block.
const NOTABLE_SHARE: f64 = 0.005;

/// Weights, which may be far beyond 64 bits in sum.
#[derive(Clone, Copy, Default)]
pub struct Fit {
    pub matched: f64,
    /// In functions that the program lacks, or at places that don't fit its code.
    pub stale: f64,
    /// Whether any of it was matched by names and hashes.
    pub is_from_other_build: bool,
    /// Whether even a tiny share that fits is this file's own profile.
    pub allows_other_files: bool,
}

impl Fit {
    pub fn total(&self) -> f64 {
        self.matched + self.stale
    }

    /// A warning if the profiles are partly stale, or an error if they are wholly so.
    pub fn check(&self, profiles: &[PathBuf], program: &Path) -> Result<Option<String>> {
        let least_share = if self.allows_other_files {
            0.0
        } else {
            LEAST_SHARE
        };
        if self.matched <= self.total() * least_share {
            let cause = format!(
                "the profile matches nothing in {}; record one from this build of it",
                program.display()
            );
            return Err(profiles
                .iter()
                .take(1)
                .fold(Error::profile(cause), |error, path| error.in_file(path)));
        }
        let share = self.stale / self.total();
        if self.is_from_other_build {
            return Ok(Some(format!(
                "the profile is from another build: {:.1}% of it matched, and {:.1}% is stale",
                100.0 * (1.0 - share),
                100.0 * share
            )));
        }
        let or = if self.allows_other_files {
            " or of other files"
        } else {
            ""
        };
        Ok((share >= NOTABLE_SHARE).then(|| {
            format!(
                "{:.1}% of the profile is stale{or}: it doesn't fit this build, and is left out",
                100.0 * share
            )
        }))
    }
}
