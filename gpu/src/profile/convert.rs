//! Writes a profile as a rocpd database, as CSV, or as a trace for Perfetto.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rbolt_profile::rocm::csv::Table;
use rbolt_profile::rocm::{self, PcSample, Profile};

use super::write_file;
use rbolt_common::cleanup::Watch;
use rbolt_common::output_file::OutputFile;
use rbolt_common::page::number;

#[derive(Clone, Copy)]
pub enum Format {
    Database,
    /// Without a table, the most detailed one that the profile has.
    Csv(Option<Table>),
    /// A file for each table.
    CsvFolder,
    Perfetto,
}

/// The CSV tables in order of preference, each with its name on the command line.
pub const TABLES: [(Table, &str); 7] = [
    (Table::Spm, "spm"),
    (Table::Counters, "counters"),
    (Table::Kernels, "kernels"),
    (Table::PcSamples, "pc-samples"),
    (Table::Statistics, "statistics"),
    (Table::Copies, "copies"),
    (Table::Markers, "markers"),
];

fn records(profile: &Profile, table: Table) -> (u64, &'static str) {
    match table {
        Table::Spm => (profile.spm_value_count(), "SPM values"),
        Table::Counters => (profile.counter_value_count(), "counter values"),
        Table::Kernels => (profile.dispatches.len() as u64, "dispatches"),
        Table::PcSamples => (profile.pc_sample_count(), "PC samples"),
        Table::Statistics => (profile.statistics.len() as u64, "kernel statistics"),
        Table::Copies => (profile.copies.len() as u64, "memory copies"),
        Table::Markers => (profile.markers.len() as u64, "markers"),
        Table::Agents => (profile.agents.len() as u64, "agents"),
    }
}

/// Returns a line for each thing that the output has no place for.
pub fn convert(profile: &Profile, format: Format, path: &Path) -> Result<Vec<String>> {
    let describe = |table| {
        let (count, what) = records(profile, table);
        (count > 0).then(|| format!("{what} ({})", number::count(count)))
    };
    let mut left_out = Vec::new();
    let mut leave_out = |reason: &str| {
        let found = [Table::PcSamples, Table::Statistics]
            .into_iter()
            .filter_map(describe);
        left_out.extend(found.map(|records| format!("{records} are left out: {reason}")));
    };
    match format {
        Format::Database => {
            ensure!(
                profile.statistics.is_empty() || !profile.dispatches.is_empty(),
                "the profile has only kernel statistics, and a database needs the single dispatches"
            );
            leave_out("rocpd 3.0.5 has no table for them");
            let context = || format!("can't write {}", path.display());
            write_database(
                profile,
                OutputFile::create(path).with_context(context)?,
                path,
            )?;
        }
        Format::Perfetto => {
            leave_out("`rbolt gpu report` shows them");
            let untimed = profile
                .dispatches
                .iter()
                .filter(|dispatch| !dispatch.is_timed())
                .count() as u64;
            if untimed == profile.dispatches.len() as u64 && profile.spm_value_count() == 0 {
                bail!("the profile has no timed dispatch and no SPM value to put on a timeline");
            }
            if untimed > 0 {
                left_out.push(format!(
                    "dispatches without times ({}) are left out",
                    number::count(untimed)
                ));
            }
            write_file(path, |output| Ok(rocm::perfetto::write(profile, output)?))?;
        }
        Format::Csv(asked) => {
            let mut present = TABLES
                .iter()
                .map(|(table, _)| *table)
                .filter(|table| describe(*table).is_some());
            let chosen = asked.or(present.next()).unwrap_or(Table::Kernels);
            if asked.is_some() && describe(chosen).is_none() {
                bail!("the profile has no {}", records(profile, chosen).1);
            }
            for (table, name) in TABLES
                .into_iter()
                .filter(|(table, _)| asked.is_none() && *table != chosen)
            {
                left_out.extend(describe(table).map(|other| {
                    let written = records(profile, chosen).1;
                    format!("the CSV lists {written}; --table {name} lists the {other}")
                }));
            }
            if !left_out.is_empty() {
                left_out.push("-o FOLDER/ writes every table".to_owned());
            }
            if chosen == Table::Kernels && profile.is_trace_under_counters() {
                left_out.push(
                    "the CSV doesn't say that its times were taken while collecting counters"
                        .to_owned(),
                );
            }
            write_file(path, |output| {
                Ok(rocm::csv::write(profile, chosen, output)?)
            })?;
        }
        Format::CsvFolder => {
            write_folder(profile, path)
                .with_context(|| format!("can't write {}", path.display()))?;
        }
    }
    if matches!(
        format,
        Format::CsvFolder | Format::Csv(None | Some(Table::PcSamples))
    ) && let Some(Ok(PcSample {
        code_object: Some(_),
        ..
    })) = profile.pc_samples().next()
    {
        left_out.push(
            "the addresses of PC samples are left out: CSV has no column for them".to_owned(),
        );
    }
    for (kind, &count) in &profile.unread {
        left_out.push(format!(
            "{kind} records ({}) are left out: rbolt doesn't read them",
            number::count(count)
        ));
    }
    Ok(left_out)
}

/// The folder appears only when it is complete.
fn write_folder(profile: &Profile, path: &Path) -> Result<()> {
    ensure!(
        !path
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_some()),
        "the folder is not empty, and its files would be read as part of the profile"
    );
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = (tempfile::Builder::new().prefix(".rbolt-"))
        .permissions(Permissions::from_mode(0o777))
        .tempdir_in(path.parent().unwrap_or(&path))?;
    let _watch = Watch::path(folder.path());
    for table in TABLES
        .map(|(table, _)| table)
        .into_iter()
        .chain([Table::Agents])
    {
        if records(profile, table).0 > 0 {
            let file = folder.path().join(table.file_name());
            write_file(&file, |output| {
                Ok(rocm::csv::write(profile, table, output)?)
            })?;
        }
    }
    Ok(std::fs::rename(folder.path(), path)?)
}

/// `file` is on its way to `path`.
pub fn write_database(profile: &Profile, file: OutputFile, path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let attempt = || {
        rocm::rocpd::write(profile, file.temporary_path(), folder)?;
        anyhow::Ok(file.finish()?)
    };
    attempt().with_context(|| format!("can't write {}", path.display()))
}
