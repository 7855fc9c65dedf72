//! Writes a profile as a rocpd database, as CSV, or as a trace for Perfetto.

use std::path::Path;

use anyhow::{Context, Result, bail};
use rbolt_profile::rocm::csv::Table;
use rbolt_profile::rocm::{self, Profile};

use super::write_file;
use rbolt_common::output_file::OutputFile;
use rbolt_common::page::number;

#[derive(Clone, Copy)]
pub enum Format {
    Database,
    /// Without a table, the most detailed one that the profile has.
    Csv(Option<Table>),
    Perfetto,
}

/// The CSV tables in order of preference, each with its name on the command line.
pub const TABLES: [(Table, &str); 4] = [
    (Table::Spm, "spm"),
    (Table::Counters, "counters"),
    (Table::Kernels, "kernels"),
    (Table::PcSamples, "pc-samples"),
];

fn records(profile: &Profile, table: Table) -> (u64, &'static str) {
    match table {
        Table::Spm => (profile.spm_value_count(), "SPM values"),
        Table::Counters => (profile.counter_value_count(), "counter values"),
        Table::Kernels => (profile.dispatches.len() as u64, "dispatches"),
        Table::PcSamples => (profile.pc_sample_count(), "PC samples"),
    }
}

/// Returns a line for each thing that the output has no place for.
pub fn convert(profile: &Profile, format: Format, path: &Path) -> Result<Vec<String>> {
    let describe = |table| {
        let (count, what) = records(profile, table);
        (count > 0).then(|| format!("{what} ({})", number::count(count)))
    };
    let mut left_out = Vec::new();
    let mut leave_out_samples = |reason: &str| {
        left_out.extend(
            describe(Table::PcSamples).map(|samples| format!("{samples} are left out: {reason}")),
        );
    };
    match format {
        Format::Database => {
            leave_out_samples("rocpd 3.0.5 has no table for them");
            let context = || format!("can't write {}", path.display());
            write_database(
                profile,
                OutputFile::create(path).with_context(context)?,
                path,
            )?;
        }
        Format::Perfetto => {
            leave_out_samples("`rbolt gpu report` shows them");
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
            write_file(path, |output| {
                Ok(rocm::csv::write(profile, chosen, output)?)
            })?;
        }
    }
    for (kind, &count) in &profile.unread {
        left_out.push(format!(
            "{kind} records ({}) are left out: rbolt doesn't read them",
            number::count(count)
        ));
    }
    Ok(left_out)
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
