//! Whether the work was done in what rbolt was given, and if not, where, and what to run instead.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rbolt_common::page::number::{counted, percent};

use super::Outcome;
use crate::arch;
use crate::elf::MappedFile;

/// With fewer samples, shares are mostly chance, and the time goes to starting processes.
pub const ENOUGH_SAMPLES: u64 = 50;
/// Below the first share a file did little, whatever did the rest. Below the second, if a library did more.
const TINY_SHARE: f64 = 0.1;
const SMALL_SHARE: f64 = 0.5;
/// Hardly any code takes this many seconds for each branch.
const SLOWEST_BRANCH: f64 = 100e-9;
/// A run with fewer branches than this did no more than start.
const START_UP_BRANCHES: u64 = 10_000;
/// Every program has some of these, so they are no sign of work elsewhere.
const RUN_TIME_LIBRARIES: [&str; 12] = [
    "ld-",
    "libc.",
    "libc++",
    "libdl.",
    "libgcc_s.",
    "libm.",
    "libpthread.",
    "librt.",
    "libstdc++.",
    "libunwind.",
    "libutil.",
    "libatomic.",
];

/// What a training run showed of all its processes.
#[derive(Clone, Debug)]
pub struct Workload {
    /// `None` if the trained file's process was not sampled.
    pub own_samples: Option<u64>,
    pub elsewhere: Vec<(PathBuf, u64)>,
    pub user_time: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// One that `--with-libraries` can copy.
    Library,
    CLibrary,
    /// A program, or a module that one loads by its path.
    Other,
    /// The kernel, the vDSO or generated code.
    NoFile,
}

impl Kind {
    fn of(path: &Path) -> Self {
        let bytes = path.as_os_str().as_encoded_bytes();
        let file = MappedFile::open(path).ok();
        let is_named_so = path
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"lib"));
        match file.as_ref().and_then(|file| arch::parse(&file.bytes).ok()) {
            _ if !path.is_absolute() || bytes.starts_with(b"//") => Self::NoFile,
            Some(binary) if binary.is_part_of_c_library() && !binary.is_executable() => {
                Self::CLibrary
            }
            _ if is_named_so => Self::Library,
            _ => Self::Other,
        }
    }
}

/// The file that did more of the work.
pub struct Rival {
    pub own_share: f64,
    pub path: PathBuf,
    pub share: f64,
    pub kind: Kind,
}

impl Rival {
    /// `None` unless `own` is a small part of the whole.
    pub fn find(own: f64, elsewhere: &[(PathBuf, f64)]) -> Option<Self> {
        let total = own + elsewhere.iter().map(|it| it.1).sum::<f64>();
        let greater = elsewhere
            .iter()
            .filter(|it| it.1 > own && own < SMALL_SHARE * total);
        let rivals = greater.map(|(path, weight)| Self {
            own_share: own / total,
            path: path.clone(),
            share: weight / total,
            kind: Kind::of(path),
        });
        // Of those that matter, one that rbolt can take comes first.
        let rank = |it: &Self| {
            (
                matches!(it.kind, Kind::Library | Kind::Other) && it.share >= TINY_SHARE,
                it.share,
            )
        };
        rivals
            .filter(|it| it.kind == Kind::Library || it.own_share < TINY_SHARE)
            .max_by(|a, b| {
                rank(a)
                    .partial_cmp(&rank(b))
                    .unwrap_or(std::cmp::Ordering::Equal)
            })
    }

    /// `remedy` is for a file that rbolt can take.
    pub fn warning(&self, subject: &Path, remedy: &str) -> String {
        let remedy = match self.kind {
            Kind::Library | Kind::Other => remedy,
            Kind::CLibrary => "that is the C library, so expect a small gain",
            Kind::NoFile => "that code is in no file, so expect a small gain",
        };
        format!(
            "{} did only {} of the workload's work, and {} did {}; {remedy}",
            subject.display(),
            percent(self.own_share),
            self.path.display(),
            percent(self.share)
        )
    }
}

pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into)
}

/// The program's installation, if that holds `other` too. `/usr` and its like are no application's own.
fn shared_folder(program: &Path, other: &Path) -> Option<String> {
    let program = program.canonicalize().ok()?;
    let mut folders = program.ancestors().skip(1).take(2);
    let folder = folders.find(|it| other.starts_with(it) && it.iter().count() > 2)?;
    Some(quoted(&folder.to_string_lossy()))
}

/// A recording suits any file, however it gets loaded.
pub fn remedy_for(file: &Path) -> String {
    let output = quoted(&format!(
        "{}.bolt",
        file.file_name().unwrap_or_default().display()
    ));
    let file = quoted(&file.to_string_lossy());
    format!(
        "to optimize that, sample the workload with `rbolt record`, and run: rbolt {file} -o {output} --data perf.data"
    )
}

impl Outcome<'_, '_> {
    /// A warning if the file did a small part of the work, and that part if it is known.
    pub(super) fn coverage(&self) -> Option<(String, Option<f64>)> {
        let (selection, binary, path) =
            (self.selection, self.input.program.binary, self.input.path);
        if self.is_member || self.shuffle_seed.is_some() {
            return None;
        }
        let with_libraries = match self.command_line {
            Some(line) => format!("to optimize its libraries too, run: {line} --with-libraries"),
            None => "`rbolt --with-libraries` optimizes its libraries too".to_owned(),
        };
        let total = (selection.elsewhere.iter())
            .fold(selection.own_samples.unwrap_or(0), |sum, it| {
                sum.saturating_add(it.1)
            });
        if let Some(own) = selection.own_samples.filter(|_| total >= ENOUGH_SAMPLES) {
            let elsewhere = Vec::from_iter(
                selection
                    .elsewhere
                    .iter()
                    .map(|(path, it)| (path.clone(), *it as f64)),
            );
            let rival = Rival::find(own as f64, &elsewhere)?;
            let is_loaded = rival.kind == Kind::Library && binary.is_executable();
            let remedy = match (shared_folder(path, &rival.path), is_loaded) {
                (Some(folder), true) => {
                    format!("give the folder {folder} as the input, or {with_libraries}")
                }
                (Some(folder), false) => format!(
                    "optimize the folder that holds both: rbolt {folder} -o OUT --train COMMAND"
                ),
                (None, true) => with_libraries,
                (None, false) => remedy_for(&rival.path),
            };
            return Some((rival.warning(path, &remedy), Some(rival.own_share)));
        }

        // Without samples, only the program's own counts tell.
        let (count, time) = (
            selection.facts.transfers,
            self.workload.map(|it| it.user_time.as_secs_f64()),
        );
        let is_idle = count < START_UP_BRANCHES
            || time.is_some_and(|time| count as f64 * SLOWEST_BRANCH < TINY_SHARE * time);
        let mut libraries = Vec::from_iter(binary.needed_libraries().map(String::from_utf8_lossy));
        libraries.retain(|name| !RUN_TIME_LIBRARIES.iter().any(|it| name.starts_with(it)));
        if !is_idle
            || selection.sample_count != 0
            || libraries.is_empty()
            || !binary.is_executable()
        {
            return None;
        }
        let warning = format!(
            "{} ran only {}, so any real work was done elsewhere, perhaps in {}; {with_libraries}",
            path.display(),
            counted(count, "branch or call", "branches and calls"),
            libraries.join(" or ")
        );
        Some((warning, None))
    }
}
