//! Finds the files to read, and tells their formats from their content.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::{Builder, Error, Problem, Profile, csv, json, rocpd};

const SQLITE_MAGIC: &[u8; 16] = b"SQLite format 3\0";

/// How the profilers' file names end, the richest format first. What comes before names the run.
const ENDINGS: [(&str, Format); 14] = [
    ("results.json", Format::Json),
    ("results.db", Format::Database),
    (".db", Format::Database),
    (KERNEL_TRACE, Format::Csv),
    ("spm_counter_collection_trace.csv", Format::Csv),
    ("counter_collection_trace.csv", Format::Csv),
    ("counter_collection.csv", Format::Csv),
    ("pc_sampling_host_trap.csv", Format::Csv),
    ("pc_sampling_stochastic.csv", Format::Csv),
    ("memory_copy_trace.csv", Format::Csv),
    ("marker_api_trace.csv", Format::Csv),
    (KERNEL_STATISTICS, Format::Csv),
    (AGENTS, Format::Csv),
    ("pmc_perf.csv", Format::Csv),
];
const KERNEL_TRACE: &str = "kernel_trace.csv";
const KERNEL_STATISTICS: &str = "kernel_stats.csv";
const AGENTS: &str = "agent_info.csv";

/// Only its name tells these statistics from those of kernels.
#[rustfmt::skip]
const OTHER_STATISTICS: [&str; 8] = [
    "api_stats.csv", "domain_stats.csv", "copy_stats.csv", "allocation_stats.csv",
    "memory_stats.csv", "marker_stats.csv", "hip_stats.csv", "hsa_stats.csv",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Json,
    Database,
    Csv,
}

/// Reads files, and folders of rocprofv3's output, into one profile.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Profile, Error> {
    let failed = |path: &Path, problem| Error {
        path: path.to_owned(),
        problem,
    };
    let (mut files, mut seen) = (Vec::new(), FxHashSet::default());
    for path in paths.iter().map(AsRef::as_ref) {
        for file in files_at(path).map_err(|problem| failed(path, problem))? {
            let identity = file.canonicalize().unwrap_or_else(|_| file.clone());
            if seen.insert(identity.clone()) {
                files.push((file, identity));
            }
        }
    }
    // The other files refer to agents.
    files.sort_by_key(|(_, identity)| !ends_in(identity, AGENTS));
    let runs_with_dispatches: FxHashSet<_> = (files.iter())
        .filter_map(|(_, identity)| {
            let (run, format) = run_and_format(identity)?;
            (format != Format::Csv || ends_in(identity, KERNEL_TRACE)).then_some(run)
        })
        .collect();
    let mut builder = Builder::default();
    let mut csv_processes = csv::Processes::default();
    for (file, identity) in files {
        let run = run_and_format(&identity).map_or(identity.clone(), |(run, _)| run);
        if OTHER_STATISTICS
            .iter()
            .any(|ending| ends_in(&identity, ending))
        {
            builder.skipped_files.push(file);
            continue;
        }
        // A run's statistics only repeat its dispatches.
        if !(ends_in(&identity, KERNEL_STATISTICS) && runs_with_dispatches.contains(&run)) {
            read_file(&file, run, &mut builder, &mut csv_processes)
                .map_err(|problem| failed(&file, problem))?;
        }
        builder.files.push(file);
    }
    Ok(builder.finish())
}

/// The part of the file's name before `ending`, and before any extension for compression.
fn name_before(path: &Path, ending: &str) -> Option<String> {
    let name = path.file_name()?.to_string_lossy();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    name.strip_suffix(ending).map(str::to_owned)
}

fn ends_in(path: &Path, ending: &str) -> bool {
    name_before(path, ending).is_some()
}

fn run_and_format(path: &Path) -> Option<(PathBuf, Format)> {
    ENDINGS.iter().find_map(|&(ending, format)| {
        let run = format!("{}_", name_before(path, ending)?.trim_end_matches('_'));
        Some((path.with_file_name(run), format))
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
    let has_records = |run: &Vec<(_, PathBuf)>| run.iter().any(|(_, file)| !ends_in(file, AGENTS));
    for mut run in runs.into_values().filter(has_records) {
        run.sort();
        let richest = run[0].0;
        let chosen = run.into_iter().filter(|(format, _)| *format == richest);
        files.extend(chosen.map(|(_, file)| file));
    }
    if files.is_empty() {
        return Err(Problem::Unrecognized(
            "the folder has no *.db, *_results.json, pmc_perf.csv, or kernel, counter or PC sampling CSV",
        ));
    }
    Ok(files)
}

fn read_file(
    path: &Path,
    run: PathBuf,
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
        _ => csv::read(input, run, csv_processes, builder),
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
