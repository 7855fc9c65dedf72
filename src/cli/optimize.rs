//! `rbolt APP -o OUT`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use rbolt_common::files::is_same_name;
use rbolt_common::output_file::folder_of;
use rbolt_common::text::printable;

use super::check::conclude;
use super::report::Destinations;
use super::{progress, summarize, warn};
use crate::base::output::create_output;
use crate::counts::Leniency;
use crate::driver::application::{Folder, Job, Libraries, Site};
use crate::driver::backup::Backup;
use crate::driver::check::Check;
use crate::driver::files;
use crate::driver::optimize::rewrite;
use crate::driver::options::Options;
use crate::driver::train::train;
use crate::driver::training::Training;
use crate::lift::regex_problem;
use crate::order::SplitStrategy;
use crate::report::coverage::quoted;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("source").required(true).args(["data", "train", "shuffle"])))]
pub struct Arguments {
    /// The executable or shared library to optimize, or a folder with a whole application
    #[arg(value_name = "APP", required = true)]
    input: Option<PathBuf>,
    /// Where to write the result; it may be APP itself
    #[arg(short, long, value_name = "OUT", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// A profile, or a folder of them; repeat it to add more
    #[arg(long, value_name = "PROFILE")]
    data: Vec<PathBuf>,
    /// Make the profile too: run COMMAND in a shell, where {} and $RBOLT_APP name an instrumented copy of APP
    #[arg(long, value_name = "COMMAND")]
    train: Option<OsString>,
    /// Where --train puts the instrumented file while COMMAND runs [default: in a temporary folder]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["data", "shuffle"])]
    train_as: Option<PathBuf>,
    /// Also optimize APP's hot libraries, as private copies in OUT.libs, which OUT loads
    #[arg(long, conflicts_with_all = ["train_as", "backup", "debug_file"])]
    with_libraries: bool,
    /// When OUT is APP: keep the originals in DIR, for `rbolt restore`
    #[arg(long, value_name = "DIR", conflicts_with_all = ["dry_run", "debug_file"])]
    backup: Option<PathBuf>,
    #[command(flatten)]
    gate: super::gate::Gate,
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
    /// Have the program ask for 2 MiB pages for its heap
    #[arg(long)]
    huge_heap: bool,
    /// Make the smallest file that keeps the gain
    #[arg(long)]
    compact: bool,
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

/// The command as the user gave it, if `--with-libraries` can be added to that.
fn command_line() -> Option<String> {
    let words = Vec::from_iter(
        std::env::args_os()
            .skip(1)
            .map(|it| quoted(&it.to_string_lossy())),
    );
    let conflicts = |word: &String| {
        ["--train-as", "--backup", "--debug-file"]
            .iter()
            .any(|it| word.contains(it))
    };
    (!words.iter().any(conflicts)).then(|| format!("rbolt {}", words.join(" ")))
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        let input = self.input.as_deref().context("APP is needed")?;
        let output = self.output.as_deref().filter(|_| !self.dry_run);
        rbolt_common::cleanup::on_signals()?;
        let (destinations, detail) = self.report.open()?;
        let options = Options {
            profiles: self.data.clone(),
            sampled_binaries: self.sampled_binary.clone(),
            shuffle: self.shuffle,
            split_strategy: self.split_strategy,
            skip_functions: self.skip_funcs.clone(),
            skip_verification: self.no_verify,
            hugify: self.hugify,
            huge_heap: self.huge_heap,
            compact: self.compact,
            scoring: self.scoring.clone(),
            debug: self.debug.clone(),
            detail,
            leniency: Leniency {
                ignores_build_id: self.ignore_build_id,
                most_samples: self.max_samples,
                allows_other_files: false,
            },
            command_line: command_line(),
            progress: Some(progress),
            ..Options::default()
        };
        ensure!(
            self.backup.is_none() || output.is_some_and(|output| is_same_name(input, output)),
            "--backup is for optimizing in place; give {} as the output too",
            input.display()
        );
        // Before a training run is spent on it.
        let mut files = files::of_rewriting(input, output, &options);
        destinations.add_to(&mut files);
        files.check()?;
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads.map_or(0, NonZeroUsize::get))
            .build()
            .context("can't start threads")?;
        pool.install(|| match input.is_dir() || self.with_libraries {
            true => self.optimize_application(input, output, &options, destinations),
            false => self.optimize_file(input, output, options, destinations),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn optimize_file(
        &self,
        input: &Path,
        output: Option<&Path>,
        mut options: Options,
        destinations: Destinations,
    ) -> Result<()> {
        // A bad path should not cost the user a whole training run.
        output.map(create_output).transpose()?;
        let start_backup = |folder: &Path| {
            let real = input.canonicalize()?;
            let backup = Backup::start(folder, folder_of(&real), false)?;
            anyhow::Ok((backup, PathBuf::from(real.file_name().unwrap_or_default())))
        };
        let mut backup = self.backup.as_deref().map(start_backup).transpose()?;
        let mut training = self.train.as_deref().map(Training::new).transpose()?;
        if let Some(training) = &mut training {
            train(input, training, self.train_as.as_deref(), &mut options)?;
        }
        let (rewritten, name) = (
            rewrite(input, output, &options, &[])?,
            input.to_string_lossy(),
        );
        let admit = || {
            self.gate.admit(
                [(&*name, rewritten.report.matched())],
                rewritten.report.warnings(),
            )
        };
        admit()?;
        if let (Some(test), Some(output)) = (self.check.test(), output) {
            let check = Check {
                test,
                input,
                output,
                name: output,
                options: &options,
            };
            conclude(check.run(&rewritten)?, None, output)?;
            admit()?;
        }
        if let (Some((backup, name)), Some(content)) = (&mut backup, rewritten.path()) {
            backup.keep(&[(std::slice::from_ref(name), content)])?;
        }
        let report = rewritten.finish()?;
        backup.map(|(backup, _)| backup.complete()).transpose()?;
        report.warnings().iter().for_each(|warning| warn(warning));
        destinations.write(&report)?;
        summarize(|out| write!(out, "{report}"))?;
        if self.time || super::is_verbose() {
            report.write_phases(&mut io::stderr())?;
        }
        Ok(())
    }

    fn optimize_application(
        &self,
        input: &Path,
        output: Option<&Path>,
        options: &Options,
        destinations: Destinations,
    ) -> Result<()> {
        let site: Box<dyn Site> = if input.is_dir() {
            let for_one_file = [
                ("--train-as", self.train_as.is_some()),
                ("--debug-file", self.debug.debug_file.is_some()),
                ("--with-libraries", self.with_libraries),
            ];
            for (option, is_given) in for_one_file {
                ensure!(
                    !is_given,
                    "{}: it is a folder, and {option} is for one file",
                    input.display()
                );
            }
            destinations.check_outside([Some(input), output].into_iter().flatten())?;
            Box::new(Folder::open(input, output, self.backup.as_deref())?)
        } else {
            Box::new(Libraries::open(input, output)?)
        };
        let mut training = self.train.as_deref().map(Training::new).transpose()?;
        let mut job = Job::new(site, input, output, options);
        let members = match &mut training {
            Some(training) => job.train(training)?,
            None if self.shuffle.is_some() => job.everything()?,
            None => job.read_profiles()?,
        };
        job.optimize(&members)?;
        if let (Some(test), Some(output)) = (self.check.test(), output) {
            let (file, blame) = job.check(test)?.unzip();
            conclude(blame, file.as_deref(), output)?;
        }
        let (report, finish) = job.assemble()?;
        let matches = report
            .files
            .iter()
            .filter_map(|it| Some((&*it.path, it.matched()?)));
        self.gate.admit(matches, &report.warnings)?;
        finish()?;
        report.warnings.iter().for_each(|warning| warn(warning));
        destinations.write_application(&report)?;
        summarize(|out| write!(out, "{report}"))?;
        for file in report.files.iter().filter(|_| self.time) {
            if let Some(own) = &file.report {
                writeln!(io::stderr(), "{}", printable(&file.path))?;
                own.write_phases(&mut io::stderr())?;
            }
        }
        Ok(())
    }
}
