//! Reads any number of profiles, of any kinds, into one for the program at hand.

use std::path::{Path, PathBuf};

use super::fit::Fit;
use super::native::other_architecture;
use super::omitted::edges_to_omitted;
use super::records::Profile;
use super::sources::{ProfileFile, ReadAhead, Sources, read_all};
use super::{fdata, sampled, stale};
use crate::arch;
use crate::base::error::{Error, ErrorKind, Result};
use crate::lift::Input;

#[derive(Default)]
pub struct Loaded {
    pub profile: Profile,
    /// So far, only what found no place in the program.
    pub fit: Fit,
    /// The other modules that were sampled, with their samples.
    pub elsewhere: Vec<(PathBuf, u64)>,
    /// The samples of the program itself, if there was a recording.
    pub own_samples: Option<u64>,
    /// Whether jumps are known to come from a processor's branch stacks, which hold only a part of those that ran.
    pub has_branch_samples: bool,
    pub warnings: Vec<String>,
}

pub fn load(sources: &Sources, input: &Input) -> Result<Loaded> {
    load_with(sources, None, input)
}

/// The same, given what was read `ahead` of these sources.
pub fn load_with(sources: &Sources, mut ahead: Option<ReadAhead>, input: &Input) -> Result<Loaded> {
    if sources.paths.is_empty() {
        return Err(Error::new(ErrorKind::Options, "no profile was given"));
    }
    let mut loaded = Loaded::default();
    loaded.fit.allows_other_files = sources.leniency.allows_other_files;
    for path in sources.paths {
        load_one(path, ahead.take(), sources, input, &mut loaded)?;
    }
    loaded.profile.normalize();
    // fdata doesn't say how it was taken, but no instrumentation knows of mispredictions.
    loaded.has_branch_samples |= !loaded.profile.mispredictions.is_empty();
    Ok(loaded)
}

/// `path` is a file or a folder.
fn load_one(
    path: &Path,
    ahead: Option<ReadAhead>,
    sources: &Sources,
    input: &Input,
    loaded: &mut Loaded,
) -> Result<()> {
    let (binary, mut foreign) = (input.program.binary, None);
    let identity = binary.identity();
    let (mut warnings, mut strangers, mut own_names) = (Vec::new(), Vec::new(), Vec::new());
    let (mut count, mut unused) = (0, 0);
    let take = |source: ProfileFile, program_name: Option<PathBuf>| -> Result<()> {
        count += 1;
        let is_from_sampler = matches!(
            source,
            ProfileFile::PreAggregated(_) | ProfileFile::Recording(_)
        );
        let transfers = |profile: &Profile| profile.jumps.len() + profile.calls.len();
        let before = transfers(&loaded.profile);
        match source {
            ProfileFile::Fdata(data, open_blocks) => {
                fdata::import(&data, input, loaded);
                (loaded.profile.jumps).extend(edges_to_omitted(&open_blocks, input));
            }
            ProfileFile::PreAggregated(objects) => {
                sampled::import_pre_aggregated(&objects, input, loaded)
            }
            ProfileFile::Recording(recording) => {
                sampled::import_recording(&recording, input, sources, loaded)?
            }
            ProfileFile::Native(native) if native.machine != binary.abi.machine => {
                foreign = Some(native.machine);
                unused += 1;
            }
            ProfileFile::Native(native) if native.identity == identity => {
                own_names.extend(program_name);
                loaded.profile.append(native.profile);
            }
            ProfileFile::Native(native) => strangers.push((native, program_name)),
        }
        loaded.has_branch_samples |= is_from_sampler && transfers(&loaded.profile) != before;
        Ok(())
    };
    match ahead {
        Some(ahead) => ahead.hand_over(&mut warnings, take)?,
        None => read_all(path, sources.leniency.most_samples, &mut warnings, take)?,
    }
    loaded.warnings.append(&mut warnings);

    // A folder also collects the counts of a program's libraries, of other programs, and of its own earlier builds.
    // Those are known by the program's name, or where the folder has nothing of that name, by fitting.
    own_names.extend(
        input
            .path
            .file_name()
            .map(PathBuf::from)
            .filter(|own| strangers.iter().any(|(_, name)| name.as_ref() == Some(own))),
    );
    for (native, name) in &strangers {
        let is_namesake = name.as_ref().is_some_and(|name| own_names.contains(name));
        let may_fit = is_namesake || name.is_none() || own_names.is_empty();
        let is_used = |&(_, stale): &(Profile, f64)| {
            count == 1 || is_namesake || stale < 0.5 * native.profile.weight() as f64
        };
        match may_fit
            .then(|| stale::translate(native, input))
            .filter(is_used)
        {
            Some((profile, stale)) => {
                loaded.profile.append(profile);
                loaded.fit.stale += stale;
                loaded.fit.is_from_other_build = true;
            }
            None => unused += 1,
        }
    }
    if let Some(machine) = foreign.filter(|_| unused == count) {
        let mut known = arch::ALL.map(|it| it.abi()).into_iter();
        let name = known
            .find(|abi| abi.machine == machine)
            .map_or("another architecture", |abi| abi.name);
        return Err(other_architecture(name, binary).in_file(path));
    } else if unused == count {
        let cause = format!(
            "the folder holds profiles of other programs only; instrument {} and run that",
            input.path.display()
        );
        return Err(Error::profile(cause).in_file(path));
    }
    Ok(())
}
