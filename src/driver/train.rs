//! Makes one file's profile in one step: instruments it, and runs the user's workload on it.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rbolt_common::cleanup::Watch;
use rbolt_common::messages::progress;
use tempfile::TempPath;

use super::instrument::instrument;
use super::mirror::Mirror;
use super::options::Options;
use super::training::{Training, has_counts};
use crate::instrument::Settings;
use crate::measure::opened::Opened;
use crate::report::Workload;

const ADVICE: &str = "if it succeeds with the original program, --shuffle 1 --check with the same command finds the functions to skip";

/// Where the instrumented file lies while the workload runs.
enum Place {
    Mirrored(#[expect(dead_code)] Mirror),
    Chosen(#[expect(dead_code)] TempPath, #[expect(dead_code)] Watch),
}

impl Place {
    /// With the file's path, and the one by which the workload calls it.
    fn reserve(input: &Path, chosen: Option<&Path>) -> Result<(Self, PathBuf, PathBuf)> {
        if let Some(chosen) = chosen {
            let reserve = || File::create_new(chosen).and_then(|_| std::path::absolute(chosen));
            let path = reserve().with_context(|| {
                format!(
                    "{}: can't put the instrumented file there",
                    chosen.display()
                )
            })?;
            let place = Self::Chosen(TempPath::try_from_path(&path)?, Watch::path(&path));
            return Ok((place, path.clone(), path));
        }
        (input.canonicalize()).with_context(|| format!("{}: can't read it", input.display()))?;
        let mirror = Mirror::new("rbolt-train-", input).context("can't make a temporary folder")?;
        let (file, called) = mirror
            .vacate_program(input)
            .context("can't make a temporary file")?;
        Ok((Self::Mirrored(mirror), file, called))
    }
}

/// Adds the profile to `options`, and what was seen of the rest of the workload. `place` is where the instrumented file
/// goes, if the user has chosen.
pub fn train(
    input: &Path,
    training: &mut Training,
    place: Option<&Path>,
    options: &mut Options,
) -> Result<()> {
    let (_place, file, called) = Place::reserve(input, place)?;
    let counts = training.add_folder()?;
    progress(&format!("instrumenting {}", input.display()));
    let settings = Settings {
        verifies: !options.skip_verification,
        ..Settings::new(&counts, &options.skip_functions)
    };
    instrument(input, &file, &settings)?;
    let real = file.canonicalize()?;
    let run = loop {
        progress("running the workload");
        let opened = Opened::watch([&file]);
        let run = training.run(&called, true, ADVICE)?;
        if has_counts(&counts) {
            break run;
        } else if opened.finish() != [Some(true)] {
            bail!(
                "the workload never ran the instrumented program; name it in the command with {{}} or $RBOLT_APP"
            );
        } else if !training.open_to_others() {
            bail!(
                "the workload never ran the instrumented program, or ran it where it can't write to {}, as in a sandbox; set TMPDIR to a folder that it can reach",
                std::env::temp_dir().display()
            );
        }
    };
    let (own, elsewhere): (Vec<_>, Vec<_>) = run.samples.into_iter().partition(|it| it.0 == real);
    options.workload = Some(Workload {
        // A process that gains rights, as through sudo, is no longer sampled.
        own_samples: own.iter().map(|it| it.1).reduce(u64::saturating_add),
        elsewhere,
        user_time: run.user_time,
    });
    options.profiles.push(counts);
    progress("optimizing");
    Ok(())
}
