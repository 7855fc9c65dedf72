//! `rbolt APP -o OUT`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::ArgGroup;

use super::{progress, warn};
use crate::base::output::create_output;
use crate::counts::Leniency;
use crate::driver::files;
use crate::driver::options::Options;
use crate::driver::train::Training;
use crate::lift::regex_problem;
use crate::order::SplitStrategy;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("source").required(true).args(["data", "train", "shuffle"])))]
pub struct Arguments {
    /// The executable or shared library to optimize
    #[arg(value_name = "APP", required = true)]
    input: Option<PathBuf>,
    /// Where to write the result; it may be APP itself
    #[arg(short, long, value_name = "OUT", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// A profile, or a folder of them; repeat it to add more
    #[arg(long, value_name = "PROFILE")]
    data: Vec<PathBuf>,
    /// Make the profile too: instrument APP, and run COMMAND in a shell, where {} and $RBOLT_APP name the result
    #[arg(long, value_name = "COMMAND")]
    train: Option<OsString>,
    /// Where --train puts the instrumented file while COMMAND runs [default: beside APP]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["data", "shuffle"])]
    train_as: Option<PathBuf>,
    #[command(flatten)]
    check: super::check::Arguments,
    /// An optimized file that a recording was made on, if it is no longer where it ran
    #[arg(long, value_name = "FILE", conflicts_with_all = ["train", "shuffle"])]
    sampled_binary: Vec<PathBuf>,
    /// Take a recording's file of APP's name, whatever its build id; the code must be the same
    #[arg(long, overrides_with = "ignore_build_id")]
    ignore_build_id: bool,
    /// Read no more than N samples of each recording
    #[arg(long, value_name = "N", overrides_with = "max_samples")]
    max_samples: Option<u64>,
    /// For testing: use no profile, and rewrite every function in random order with random splits
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,
    #[command(flatten)]
    report: super::report::Arguments,
    /// Do all but write the program
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    debug: crate::dwarf::DebugOptions,
    /// How to split functions
    #[arg(long, value_enum, value_name = "STRATEGY", default_value_t)]
    split_strategy: SplitStrategy,
    /// Leave alone the functions whose whole symbol matches; repeatable
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    skip_funcs: Vec<String>,
    /// Have the program move its hot code onto 2 MiB pages as it starts
    #[arg(long)]
    hugify: bool,
    /// Don't check that the output does what the input does
    #[arg(long)]
    no_verify: bool,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print how long each phase took
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    scoring: crate::order::Scoring,
}

pub fn pattern(text: &str) -> Result<String, String> {
    regex::bytes::Regex::new(text)
        .map(|_| text.to_owned())
        .map_err(|error| regex_problem(&error))
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (input, output) = (
            self.input.context("APP is needed")?,
            self.output.filter(|_| !self.dry_run),
        );
        rbolt_common::cleanup::on_signals()?;
        let (destinations, detail) = self.report.open()?;
        let mut options = Options {
            profiles: self.data,
            sampled_binaries: self.sampled_binary,
            shuffle: self.shuffle,
            split_strategy: self.split_strategy,
            skip_functions: self.skip_funcs,
            skip_verification: self.no_verify,
            hugify: self.hugify,
            scoring: self.scoring,
            debug: self.debug,
            detail,
            leniency: Leniency {
                ignores_build_id: self.ignore_build_id,
                most_samples: self.max_samples,
                allows_other_files: false,
            },
        };
        // Before a training run is spent on it.
        let mut files = files::of_rewriting(&input, output.as_deref(), &options);
        destinations.add_to(&mut files);
        files.check()?;
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads.map_or(0, NonZeroUsize::get))
            .build()
            .context("can't start threads")?;
        let train = |command: OsString| {
            // A bad path should not cost the user a whole training run.
            output.as_deref().map(create_output).transpose()?;
            pool.install(|| {
                Training::run(
                    &input,
                    &command,
                    self.train_as.as_deref(),
                    &options,
                    progress,
                )
            })
        };
        let training = self.train.map(train).transpose()?;
        options
            .profiles
            .extend(training.as_ref().map(Training::profile));
        let report = pool.install(|| self.check.optimize(&input, output.as_deref(), &options))?;
        report.warnings().iter().for_each(|warning| warn(warning));
        destinations.write(&report)?;
        super::summarize(|out| write!(out, "{report}"))?;
        if self.time || super::is_verbose() {
            report.write_phases(&mut io::stderr())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
