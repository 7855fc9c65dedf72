//! `rbolt instrument`, and `rbolt profile`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::{optimize::pattern, print, warn};
use crate::counts::{FEW_SAMPLES, Format, Overview, Sources};
use crate::instrument::Settings;
use anyhow::Context;
use rbolt_common::page::number::{count, counted};
use rbolt_common::text::{demangle, printable};

#[derive(clap::Args)]
pub struct Instrument {
    /// The executable or shared library to instrument
    #[arg(value_name = "APP")]
    input: PathBuf,
    /// Where to write the instrumented file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Where its runs keep their counts, unless $RBOLT_PROFILE_DIR says otherwise [default: OUT.profile]
    #[arg(long, value_name = "DIR")]
    profile_dir: Option<PathBuf>,
    /// Leave alone the functions whose whole symbol matches; repeatable
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    skip_funcs: Vec<String>,
    /// Don't check the output against the input
    #[arg(long)]
    no_verify: bool,
}

#[derive(clap::Args)]
pub struct Profiles {
    /// Profiles of any kind, or folders of them; their counts add up
    #[arg(value_name = "PROFILE", required = true)]
    profiles: Vec<PathBuf>,
    /// An optimized file that a recording was made on, if it is no longer where it ran
    #[arg(long, value_name = "FILE")]
    sampled_binary: Vec<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Merge profiles into one file
    Convert {
        #[command(flatten)]
        profiles: Profiles,
        /// The program, as it was linked, that the result is for
        #[arg(long, value_name = "APP")]
        binary: PathBuf,
        /// Where to write the result
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// The result's format [default: fdata if FILE ends in .fdata, else rbolt]
        #[arg(long, value_enum)]
        format: Option<Format>,
    },
    /// List the hot functions and libraries, and judge the profile
    Show {
        #[command(flatten)]
        profiles: Profiles,
        /// The program, to name the functions of a recording and to check the fit
        #[arg(long, value_name = "APP")]
        binary: Option<PathBuf>,
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        top: usize,
    },
    /// Leave out all that instrumented programs have counted so far, such as a server's warm-up
    Reset {
        /// Their folder of counts [default: in a workload of --train, that run's]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
}

impl Instrument {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        rbolt_common::cleanup::on_signals()?;
        let given = self
            .profile_dir
            .unwrap_or_else(|| self.output.with_added_extension("profile"));
        let is_in_place = rbolt_common::files::is_same_name(&self.input, &self.output);
        let folder = std::path::absolute(&given)
            .with_context(|| format!("{}: can't use it", given.display()))?;
        let settings = Settings {
            verifies: !self.no_verify,
            ..Settings::new(&folder, &self.skip_funcs)
        };
        let done = crate::driver::instrument::instrument(&self.input, &self.output, &settings)?;
        if is_in_place {
            warn(
                "the instrumented file has replaced its input; optimizing takes the original, so link or install that again",
            );
        }
        super::summarize(|out| {
            writeln!(
                out,
                "instrumented {} of {} functions with {} probes",
                count(done.functions as u64),
                count((done.functions + done.left_alone.len()) as u64),
                count(done.probes)
            )?;
            let mut reasons = done.left_alone.clone();
            reasons.sort_unstable();
            reasons.chunk_by(|a, b| a == b).try_for_each(|same| {
                writeln!(out, "left alone: {} ({})", same.len(), same[0].describe())
            })?;
            writeln!(
                out,
                "run {}, then optimize with --data {}",
                printable(&self.output.to_string_lossy()),
                printable(&given.to_string_lossy())
            )
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Convert {
                profiles,
                binary,
                output,
                format,
            } => {
                rbolt_common::cleanup::on_signals()?;
                let is_fdata = output
                    .extension()
                    .is_some_and(|extension| extension.eq_ignore_ascii_case("fdata"));
                let format = format.unwrap_or(if is_fdata {
                    Format::Fdata
                } else {
                    Format::Rbolt
                });
                let sources = Sources::of(&profiles.profiles, &profiles.sampled_binary);
                let mut files = crate::driver::files::of_program(&binary);
                sources.add_to(&mut files, format);
                files.writes(&output, format.role()).check()?;
                crate::counts::convert(&sources, &binary, &output, format)?
                    .iter()
                    .for_each(|warning| warn(warning));
            }
            Self::Show {
                profiles,
                binary,
                top,
            } => {
                let overview = Overview::read(
                    &profiles.profiles,
                    &profiles.sampled_binary,
                    binary.as_deref(),
                )?;
                overview.warnings.iter().for_each(|warning| warn(warning));
                print(|out| show(&overview, top, out))?;
            }
            Self::Reset {
                folder: Some(folder),
            } => {
                let has_any = crate::counts::reset(&folder)? != 0;
                anyhow::ensure!(
                    has_any,
                    "{}: it holds no counter file; give the folder of --profile-dir, once the program runs",
                    folder.display()
                );
            }
            Self::Reset { folder: None } => crate::driver::training::reset()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(overview: &Overview, top: usize, out: &mut impl Write) -> io::Result<()> {
    ranking(
        out,
        "functions",
        overview
            .functions
            .iter()
            .map(|(name, &weight)| (name.clone(), weight))
            .collect(),
        top,
    )?;
    ranking(
        out,
        "programs and libraries",
        overview
            .modules
            .iter()
            .map(|(path, &samples)| (path.display().to_string(), samples as f64))
            .collect(),
        top,
    )?;
    writeln!(out, "quality")?;
    if overview.transfers != 0 {
        writeln!(
            out,
            "  {} branches and calls counted",
            count(overview.transfers)
        )?;
    }
    if overview.phases != 0 {
        let phases = counted(overview.phases as u64, "phase", "phases");
        writeln!(out, "  {phases} to spread code over the cache by")?;
    }
    if overview.samples != 0 {
        let advice = if overview.samples < FEW_SAMPLES {
            ", which is few: record for longer"
        } else {
            ""
        };
        writeln!(
            out,
            "  {} timer sample{}{advice}; branch counts are inferred",
            count(overview.samples),
            if overview.samples == 1 { "" } else { "s" }
        )?;
    }
    if let Some(facts) = &overview.facts {
        writeln!(
            out,
            "  fingerprint {}",
            crate::report::info::fingerprint(facts)
        )?;
    }
    match overview.fit {
        Some(fit) => writeln!(
            out,
            "  {:.1}% of it fits the program",
            100.0 * fit.matched / fit.total()
        ),
        None if overview.functions.is_empty() => writeln!(
            out,
            "  give --binary APP to list its functions and check the fit"
        ),
        None => writeln!(out, "  give --binary APP to check the fit"),
    }
}

fn ranking(
    out: &mut impl Write,
    title: &str,
    mut rows: Vec<(String, f64)>,
    top: usize,
) -> io::Result<()> {
    if rows.is_empty() || top == 0 {
        return Ok(());
    }
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    let total: f64 = rows.iter().map(|(_, weight)| weight).sum();
    writeln!(
        out,
        "hot {title} ({} of {})",
        rows.len().min(top),
        rows.len()
    )?;
    rows.iter().take(top).try_for_each(|(name, weight)| {
        writeln!(
            out,
            "{:>8.2}%  {}",
            100.0 * weight / total,
            printable(&demangle(name))
        )
    })?;
    writeln!(out)
}
