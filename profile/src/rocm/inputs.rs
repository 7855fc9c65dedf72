//! Finds the files to read, and tells their formats from their content.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::{Builder, Error, Problem, Profile, csv, json, rocpd};

const SQLITE_MAGIC: &[u8; 16] = b"SQLite format 3\0";

/// How rocprofv3's file names end, the richest format first. What comes before names the run.
const ENDINGS: [(&str, Format); 9] = [
    ("results.json", Format::Json),
    ("results.db", Format::Database),
    (".db", Format::Database),
    ("kernel_trace.csv", Format::Csv),
    ("spm_counter_collection_trace.csv", Format::Csv),
    ("counter_collection_trace.csv", Format::Csv),
    ("counter_collection.csv", Format::Csv),
    ("pc_sampling_host_trap.csv", Format::Csv),
    ("pc_sampling_stochastic.csv", Format::Csv),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Json,
    Database,
    Csv,
}

/// Reads files, and folders of rocprofv3's output, into one profile.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Profile, Error> {
    let mut builder = Builder::default();
    let mut csv_processes = csv::Processes::default();
    let mut seen = FxHashSet::default();
    for path in paths {
        let path = path.as_ref();
        let failed = |path: &Path, problem| Error {
            path: path.to_owned(),
            problem,
        };
        for file in files_at(path).map_err(|problem| failed(path, problem))? {
            let identity = file.canonicalize().unwrap_or_else(|_| file.clone());
            if seen.insert(identity.clone()) {
                read_file(&file, &identity, &mut builder, &mut csv_processes)
                    .map_err(|problem| failed(&file, problem))?;
                builder.files.push(file);
            }
        }
    }
    Ok(builder.finish())
}

fn run_and_format(path: &Path) -> Option<(PathBuf, Format)> {
    let name = path.file_name()?.to_string_lossy();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    ENDINGS.iter().find_map(|&(ending, format)| {
        let run = name.strip_suffix(ending)?.trim_end_matches('_');
        Some((path.with_file_name(format!("{run}_")), format))
    })
}

/// In a folder, a run that was written in several formats is read in one, so that it counts once.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut runs: BTreeMap<PathBuf, Vec<(Format, PathBuf)>> = BTreeMap::new();
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if let Some((run, format)) = run_and_format(&entry.path()) {
                runs.entry(run).or_default().push((format, entry.path()));
            }
        }
    }
    let mut files = Vec::new();
    for mut run in runs.into_values() {
        run.sort();
        let richest = run[0].0;
        let chosen = run.into_iter().filter(|(format, _)| *format == richest);
        files.extend(chosen.map(|(_, file)| file));
    }
    if files.is_empty() {
        return Err(Problem::Unrecognized(
            "the folder has no *.db, *_results.json, or kernel, counter or PC sampling CSV",
        ));
    }
    Ok(files)
}

fn read_file(
    path: &Path,
    identity: &Path,
    builder: &mut Builder,
    csv_processes: &mut csv::Processes,
) -> Result<(), Problem> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut input = crate::input::open(path)?;
    let mut start = Vec::new();
    input.by_ref().take(4096).read_to_end(&mut start)?;
    let is_database = start.starts_with(SQLITE_MAGIC);
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&start);
    let first = text.trim_ascii_start().first().copied();
    let mut input = text.chain(input);
    match first {
        None if start.is_empty() => Err(Problem::Unrecognized("the file is empty")),
        _ if is_database => read_database(path, &mut input, folder, builder),
        Some(b'{') => json::read(input, folder, builder),
        _ => {
            let run = run_and_format(identity).map_or(identity.to_owned(), |(run, _)| run);
            csv::read(input, run, csv_processes, builder)
        }
    }
}

/// SQLite needs a plain file, so a compressed or piped database is copied to one.
fn read_database(
    path: &Path,
    content: &mut impl BufRead,
    folder: &Path,
    builder: &mut Builder,
) -> Result<(), Problem> {
    let mut magic = [0; SQLITE_MAGIC.len()];
    if path.is_file() && File::open(path)?.read_exact(&mut magic).is_ok() && magic == *SQLITE_MAGIC
    {
        return rocpd::read(path, folder, builder);
    }
    let mut copy = tempfile::NamedTempFile::new().map_err(Problem::TemporaryFile)?;
    io::copy(content, &mut copy)?;
    rocpd::read(copy.path(), folder, builder)
}
