//! Opens the files and folders that the user names, each by its content.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use rbolt_common::files::Files;
use rbolt_profile::cpu::fdata::Fdata;
use rbolt_profile::cpu::yaml::OpenBlock;
use rbolt_profile::cpu::{self, Content, perf, pre_aggregated};

use super::convert::Format;
use super::counters;
use super::native::{Native, later_version};
use super::plan::{self, Header};
use super::standalone::holds_plan;
use crate::base::error::{Error, Result};
use crate::ir::counter_file;

/// The profiles that the user names, and how to read them.
#[derive(Clone, Copy)]
pub struct Sources<'s> {
    /// Files and folders.
    pub paths: &'s [PathBuf],
    /// Optimized files on which a recording may have been made.
    pub copies: &'s [PathBuf],
    pub leniency: Leniency,
}

/// What llvm-bolt's callers may ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leniency {
    /// Whether a recording's file is known by its name alone.
    pub ignores_build_id: bool,
    /// How many samples to read of each recording.
    pub most_samples: Option<u64>,
    /// Whether most of the profile may be of other files, as when a program's and its libraries' are merged.
    pub allows_other_files: bool,
}

impl<'s> Sources<'s> {
    pub fn of(paths: &'s [PathBuf], copies: &'s [PathBuf]) -> Self {
        Self {
            paths,
            copies,
            leniency: Leniency::default(),
        }
    }

    /// Notes them as the inputs of a command that writes a profile in `format`. That may replace only one of the same
    /// format, all of which it then holds.
    pub fn add_to(&self, files: &mut Files, format: Format) {
        for path in self.paths {
            // Reading from a pipe would use up its start.
            let found = path.is_file().then(|| cpu::detect(path).ok()).flatten();
            let is_alike = matches!(
                (found, format),
                (Some(cpu::Format::Empty), _)
                    | (Some(cpu::Format::Fdata), Format::Fdata)
                    | (Some(cpu::Format::Native), Format::Rbolt)
            );
            files.reads(
                path,
                if is_alike {
                    format.role()
                } else {
                    "the profile"
                },
            );
        }
        for copy in self.copies {
            files.reads(copy, "the program");
        }
    }
}

/// A profile as its file has it.
pub enum ProfileFile {
    /// With the blocks whose edges it lacks, if it was YAML.
    Fdata(Fdata, Vec<OpenBlock>),
    PreAggregated(Vec<pre_aggregated::Object>),
    Recording(perf::Recording),
    Native(Native),
}

/// The profiles of a folder of counters, which can be read before the program is known.
pub struct ReadAhead {
    profiles: Vec<(ProfileFile, Option<PathBuf>)>,
    warnings: Vec<String>,
}

impl ReadAhead {
    /// `None` unless `sources` are just such a folder, and it can be read.
    pub fn of(sources: &Sources) -> Option<Self> {
        let [folder] = sources.paths else {
            return None;
        };
        let is_of_counters = |path: &PathBuf| counter_header(path).is_some();
        list(folder)
            .ok()?
            .iter()
            .all(is_of_counters)
            .then_some(())?;
        let (mut profiles, mut warnings) = (Vec::new(), Vec::new());
        let keep = |profile, name| {
            profiles.push((profile, name));
            Ok(())
        };
        read_all(folder, None, &mut warnings, keep).ok()?;
        Some(Self { profiles, warnings })
    }

    /// In place of [`read_all`].
    pub fn hand_over(
        mut self,
        warnings: &mut Vec<String>,
        mut take: impl FnMut(ProfileFile, Option<PathBuf>) -> Result<()>,
    ) -> Result<()> {
        warnings.append(&mut self.warnings);
        (self.profiles.into_iter()).try_for_each(|(profile, name)| take(profile, name))
    }
}

/// Hands `take` each profile in the file or folder `named` in turn, so that only one is in memory. With counters
/// comes the name of their program.
pub fn read_all(
    named: &Path,
    most_samples: Option<u64>,
    warnings: &mut Vec<String>,
    mut take: impl FnMut(ProfileFile, Option<PathBuf>) -> Result<()>,
) -> Result<()> {
    let is_folder = named.is_dir();
    let paths = if is_folder {
        list(named)?
    } else {
        vec![named.to_owned()]
    };
    let mut plans: BTreeMap<u64, Vec<PathBuf>> = BTreeMap::new();
    let mut found = 0;
    for path in paths {
        let mut read = || match counter_header(&path) {
            Some(header) if !header.is_known() => Err(later_version(header.version)),
            Some(header) if header.kind == plan::COUNTER_KIND => {
                plans.entry(header.plan_id).or_default().push(path.clone());
                Ok(())
            }
            Some(_) if is_folder => Ok(()),
            Some(_) => Err(Error::profile(
                "it is the plan or the baseline of an instrumented program, and holds no counts; give its folder",
            )),
            None => read_file(&path, most_samples, warnings)?.map_or(Ok(()), |source| {
                found += 1;
                take(source, None)
            }),
        };
        read().map_err(|error| error.in_file(&path))?;
    }
    let has_run = !plans.is_empty();
    for (id, files) in plans {
        let native = counters::read(id, &files, warnings)?;
        if native.profile.weight() != 0 {
            found += 1;
            take(
                ProfileFile::Native(native),
                counters::program_name(&files[0]),
            )
            .map_err(|error| error.in_file(named))?;
        }
    }
    if found == 0 {
        let cause = if has_run {
            "the instrumented file was loaded, but counted nothing, or nothing since a reset; run a workload that uses it"
        } else if is_folder {
            "the folder holds no profile; run the instrumented program first"
        } else {
            "the profile is empty; profile the program again"
        };
        return Err(Error::profile(cause).in_file(named));
    }
    Ok(())
}

/// Leaves out all that the counter files in `folder`, or in its own folders, hold by now. Gives how many programs have
/// any.
pub fn reset(folder: &Path) -> Result<usize> {
    let mut plans: BTreeMap<_, Vec<PathBuf>> = BTreeMap::new();
    for entry in walkdir::WalkDir::new(folder).max_depth(2) {
        let path = entry
            .map_err(|error| {
                Error::io("read it", folder, std::io::Error::from(error).kind().into())
            })?
            .into_path();
        let header = counter_header(&path).filter(|_| !holds_plan(&path));
        if let Some(header) = header.filter(|it| it.is_known() && it.kind == plan::COUNTER_KIND) {
            let key = (path.parent().map(Path::to_owned), header.plan_id);
            plans.entry(key).or_default().push(path);
        }
    }
    (plans.iter()).try_for_each(|((_, id), files)| counters::reset(*id, files))?;
    Ok(plans.len())
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| {
        entries
            .map(|entry| Ok(entry?.path()))
            .collect::<std::io::Result<Vec<_>>>()
    });
    let mut paths = entries.map_err(|error| Error::io("read it", folder, error))?;
    paths.retain(|path| {
        path.is_file()
            && !path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort();
    Ok(paths)
}

fn counter_header(path: &Path) -> Option<Header> {
    // Reading from a pipe would use up its start.
    let mut start = [0; counter_file::HEADER_SIZE as usize];
    fs::File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .read_exact(&mut start)
        .ok()?;
    Header::read(&start)
}

/// `None` if it is empty.
fn read_file(
    path: &Path,
    most_samples: Option<u64>,
    warnings: &mut Vec<String>,
) -> Result<Option<ProfileFile>> {
    let (content, cut) =
        cpu::read_usable(path, most_samples).map_err(|error| Error::profile(error.problem))?;
    warnings.extend(
        cut.map(|cut| format!("{cut}; the file was cut short, and the lines before are used")),
    );
    let source = match content {
        Content::Empty => return Ok(None),
        Content::Fdata(data) => ProfileFile::Fdata(data, Vec::new()),
        Content::Yaml(yaml) => ProfileFile::Fdata(yaml.to_fdata(), yaml.open_blocks()),
        Content::PreAggregated(objects) => ProfileFile::PreAggregated(objects),
        Content::Perf(recording) => {
            warnings.extend(
                recording
                    .warnings
                    .iter()
                    .map(|warning| format!("{}: {warning}", path.display())),
            );
            ProfileFile::Recording(recording)
        }
        Content::Native(bytes) => ProfileFile::Native(Native::decode(&bytes)?),
        Content::Counters(_) => {
            return Err(Error::profile(
                "a counter file must be whole and uncompressed, and lie beside its plan; give the folder",
            ));
        }
    };
    Ok(Some(source).filter(|source| !matches!(source, ProfileFile::Fdata(data, _) if data.branches.is_empty() && data.samples.is_empty())))
}
