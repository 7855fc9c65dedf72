//! `rbolt gpu report`, `compare`, `convert` and `trace`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use rbolt_profile::rocm;

use crate::profile::convert::{self, Format, TABLES};
use crate::profile::report::Report;
use crate::profile::report::compare::{Comparison, Side};
use crate::profile::selection::Selection;
use crate::profile::{extension, trace, write_file};
use rbolt_common::files::Files;
use rbolt_common::messages;
use rbolt_common::page::{Page, terminal_width};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Rank a ROCm profile's kernels, check its health, and find its hot code
    Report(ReportArguments),
    /// Say which kernels got faster or slower from one ROCm profile to another
    Compare(CompareArguments),
    /// Write a ROCm profile as a rocpd database, as CSV, or as a trace for Perfetto
    Convert(ConvertArguments),
    /// Run a command, and record its AMD GPU kernel dispatches in a rocpd database
    Trace(TraceArguments),
}

#[derive(clap::Args)]
pub struct ReportArguments {
    /// rocpd databases, rocprofv3's JSON or CSV files, rocprof-compute's CSV, or folders of them
    #[arg(required = true, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,
    /// Place kernels and PC samples in these code objects, bundles or HIP programs; with no FILE,
    /// in those that the profile names
    #[arg(long, value_name = "FILE", num_args = 0..)]
    code: Option<Vec<PathBuf>>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    display: Display,
}

#[derive(clap::Args)]
pub struct CompareArguments {
    /// The profile from before: a file or a folder, as for `gpu report`
    a: PathBuf,
    /// The profile from after
    b: PathBuf,
    /// How far beyond its spread a kernel's time must change; a GPU's clock alone moves it a little
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = fraction)]
    min_change: f64,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    display: Display,
}

fn fraction(percent: &str) -> Result<f64> {
    let percent: f64 = percent.trim_end_matches('%').parse()?;
    ensure!(
        (0.0..100.0).contains(&percent),
        "it must be from 0 to under 100"
    );
    Ok(percent / 100.0)
}

#[derive(clap::Args)]
struct Display {
    /// Write the report to a .html, .json or .txt file
    #[arg(short, long, value_name = "FILE", value_parser = ending_in(&["html", "json", "txt"]))]
    output: Option<PathBuf>,
    /// How many rows of each ranking the text shows
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
}

#[derive(clap::Args)]
pub struct ConvertArguments {
    /// rocpd databases, rocprofv3's JSON or CSV files, rocprof-compute's CSV, or folders of them
    #[arg(required = true, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,
    /// The file to write: .db (rocpd 3.0.5), .csv (one table) or .json (Perfetto); or FOLDER/, for
    /// every table as CSV
    #[arg(short, long, value_name = "FILE", value_parser = ending_in(&["db", "csv", "json", "/"]))]
    output: PathBuf,
    /// What a CSV lists [default: the first of these that the profile has]
    #[arg(long, value_parser = PossibleValuesParser::new(TABLES.map(|(_, name)| name)))]
    table: Option<String>,
}

#[derive(clap::Args)]
pub struct TraceArguments {
    /// The database to write; code objects that exist only in memory are kept in FILE.db.code/
    #[arg(short, long, value_name = "FILE.db", value_parser = ending_in(&["db"]))]
    output: PathBuf,
    /// Put completion signals in device memory where the runtime can (untested on hardware)
    #[arg(long)]
    device_signals: bool,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// `/` for a folder, and otherwise the extension.
fn ending(path: &Path) -> String {
    match path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        true => "/".to_owned(),
        false => extension(path),
    }
}

fn ending_in(endings: &'static [&str]) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(
        move |path| match endings.contains(&ending(&path).as_str()) {
            true => Ok(path),
            false => {
                Err(format!("the name must end in .{}", endings.join(" or .")).replace("./", "/"))
            }
        },
    )
}

/// Every output holds less than its inputs, so it may not replace one.
fn read_profiles(
    paths: &[PathBuf],
    code: &[PathBuf],
    output: Option<&Path>,
) -> Result<rocm::Profile> {
    let (profile, mut files) = (rocm::read(paths)?, Files::default());
    for path in profile.files.iter().chain(code) {
        files.reads(path, "the input");
    }
    if let Some(output) = output {
        files.writes(output, "the output").check()?;
    }
    for file in &profile.skipped_files {
        messages::note(&format!(
            "{} is left out: its statistics are not of kernels",
            file.display()
        ));
    }
    if !profile.unread_columns.is_empty() {
        let columns = profile.unread_columns.join(", ");
        messages::note(&format!("these CSV columns are not read: {columns}"));
    }
    Ok(profile)
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Report(arguments) => arguments.run(),
            Self::Compare(arguments) => arguments.run(),
            Self::Convert(arguments) => arguments.run(),
            Self::Trace(arguments) => arguments.run(),
        }
    }
}

impl ReportArguments {
    fn run(self) -> Result<ExitCode> {
        let code = self.code.as_deref().unwrap_or_default();
        let profile = read_profiles(&self.profiles, code, self.display.output.as_deref())?;
        let report = Report::of(profile, self.selection, self.code.as_deref())?;
        self.display.show(&report, Report::page)
    }
}

impl CompareArguments {
    fn run(self) -> Result<ExitCode> {
        let side = |path: &PathBuf| {
            let profile = read_profiles(
                std::slice::from_ref(path),
                &[],
                self.display.output.as_deref(),
            )?;
            Side::of(profile, self.selection).with_context(|| path.display().to_string())
        };
        let comparison = Comparison::of(
            &side(&self.a)?,
            &side(&self.b)?,
            self.selection,
            self.min_change,
        );
        self.display.show(&comparison, Comparison::page)
    }
}

impl Display {
    fn show<T: serde::Serialize>(&self, report: &T, page: fn(&T) -> Page) -> Result<ExitCode> {
        let text = || page(report).to_text(terminal_width(), self.top);
        match &self.output {
            Some(path) => write_file(path, |output| {
                let content = match extension(path).as_str() {
                    "json" => serde_json::to_string_pretty(report)? + "\n",
                    "html" => page(report).to_html(),
                    _ => text(),
                };
                Ok(output.write_all(content.as_bytes())?)
            })?,
            None => match io::stdout().write_all(text().as_bytes()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                result => result?,
            },
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl ConvertArguments {
    fn run(self) -> Result<ExitCode> {
        let table = TABLES
            .into_iter()
            .find(|(_, name)| self.table.as_deref() == Some(name));
        let format = match ending(&self.output).as_str() {
            "/" => Format::CsvFolder,
            "db" => Format::Database,
            "json" => Format::Perfetto,
            _ => Format::Csv(table.map(|(table, _)| table)),
        };
        ensure!(
            table.is_none() || matches!(format, Format::Csv(_)),
            "--table is only for .csv output"
        );
        let profile = read_profiles(&self.profiles, &[], Some(&self.output))?;
        for note in convert::convert(&profile, format, &self.output)? {
            messages::note(&note);
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl TraceArguments {
    /// Exits as the command did, unless that would hide a failure to trace it.
    fn run(self) -> Result<ExitCode> {
        let traced = trace::trace(&self.command, &self.output, self.device_signals)?;
        for warning in &traced.warnings {
            messages::warn(warning);
        }
        let signal = traced.status.signal().map(|signal| 128 + signal);
        let status = traced.status.code().or(signal).unwrap_or(1) as u8;
        match traced.outcome {
            Ok(summary) => messages::note(&summary),
            Err(error) if status == 0 => return Err(error),
            Err(error) => messages::error(&format!("{error:#}")),
        }
        Ok(ExitCode::from(status))
    }
}
