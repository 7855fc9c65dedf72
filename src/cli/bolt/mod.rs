//! rbolt under the names llvm-bolt, perf2bolt and merge-fdata.

mod dyno_stats;
pub mod links;
mod marks;
mod merge_fdata;
pub mod pasted;
mod settings;
mod table;
mod words;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::error::ErrorKind;
use rbolt_common::files::{Files, is_same_name};
use rbolt_common::output_file::OutputFile;

use self::settings::Settings;
use super::{print, summarize, warn};
use crate::arch::{self, NAME_LIMIT, Naming};
use crate::base::output::{create_output, finish_output};
use crate::counts::{Format, Sources, convert};
use crate::driver::files;
use crate::driver::instrument::write_instrumented;
use crate::driver::options::Options;
use crate::elf::MappedFile;
use crate::instrument;

const DEFAULT_COUNTER_FILE: &str = "/tmp/prof.fdata";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    LlvmBolt,
    Perf2Bolt,
    MergeFdata,
}

impl Tool {
    const ALL: [Self; 3] = [Self::LlvmBolt, Self::Perf2Bolt, Self::MergeFdata];

    fn name(self) -> &'static str {
        match self {
            Self::LlvmBolt => "llvm-bolt",
            Self::Perf2Bolt => "perf2bolt",
            Self::MergeFdata => "merge-fdata",
        }
    }

    /// Distributions add a version, as in `llvm-bolt-22`.
    pub fn called(program: &OsStr) -> Option<Self> {
        let name = Path::new(program).file_name()?.to_str()?;
        Self::ALL
            .into_iter()
            .find(|tool| name.starts_with(tool.name()))
    }

    pub fn run(self, words: Vec<OsString>) -> anyhow::Result<ExitCode> {
        let mut files = Files::default();
        let words = words::expand_files(words, &mut files)?;
        let words = match self {
            Self::MergeFdata => merge_fdata::normalize(words),
            _ => settings::normalize(words),
        };
        if let Some(text) = self.answer(&words) {
            print(|out| out.write_all(text.as_bytes()))?;
            return Ok(ExitCode::SUCCESS);
        }
        rbolt_common::cleanup::on_signals()?;
        match self {
            Self::MergeFdata => merge_fdata::run(words, files)?,
            _ => self.work(&Settings::parse(self.name(), words), files)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The help or the version, if one is asked for.
    fn answer(self, words: &[OsString]) -> Option<String> {
        let (name, version) = (self.name(), env!("CARGO_PKG_VERSION"));
        let title =
            format!("rbolt {version}, with the command line of {name} in LLVM version 22.1.8\n");
        let mut options = words.iter().take_while(|word| *word != "--");
        options.find_map(|word| match word.to_str()?.strip_prefix("--")? {
            "version" => Some(title.clone()),
            "h" | "help" | "help-hidden" | "help-list" | "help-list-hidden" => Some(match self {
                Self::MergeFdata => format!("{title}\n{}", merge_fdata::HELP),
                _ => format!(
                    "{title}\nUSAGE: {name} APP -o OUT [OPTIONS]\n\n{}",
                    settings::help()
                ),
            }),
            _ => None,
        })
    }

    /// Ends the process as for any wrong command line.
    fn lack(self, what: &str) -> ! {
        let message = format!("{what} is needed; see `{} --help`\n", self.name());
        clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit()
    }

    fn work(self, settings: &Settings, mut files: Files) -> anyhow::Result<()> {
        let input = settings.input().unwrap_or_else(|| self.lack("a program"));
        let output = settings.path("o").unwrap_or_else(|| self.lack("-o OUT"));
        let (profiles, copy) = (settings.profiles(), settings.path("w"));
        let only_converts = self == Self::Perf2Bolt || settings.is_on("aggregate-only");
        if profiles.is_empty() && (only_converts || copy.is_some()) {
            self.lack("a profile, -p FILE,");
        }
        settings.review()?;
        rayon::ThreadPoolBuilder::new()
            .num_threads(settings.threads().unwrap_or(0))
            .build_global()?;
        // Scripts that want only the file of -w send the other one here.
        let output = Some(output.as_path()).filter(|&path| path != "/dev/null");
        let sources = Sources {
            paths: &profiles,
            copies: &[],
            leniency: settings.leniency(),
        };
        files.append(files::of_program(&input));
        for list in settings.all("skip-funcs-file") {
            files.reads(list.as_ref(), "the list of functions");
        }
        sources.add_to(&mut files, Format::Fdata);
        let converted =
            Vec::from_iter((copy.as_deref().into_iter()).chain(output.filter(|_| only_converts)));
        for path in &converted {
            files.writes(path, Format::Fdata.role());
        }
        if let Some(output) = output.filter(|_| !only_converts) {
            files.writes(output, "the program");
        }
        files.check()?;
        for path in converted {
            let warnings = convert(&sources, &input, path, Format::Fdata)?;
            warnings.iter().for_each(|warning| warn(warning));
        }
        if only_converts {
            Ok(())
        } else if settings.is_on("instrument") {
            let output = output.context("-instrument needs a file to write")?;
            instrument(settings, &input, output)
        } else if profiles.is_empty() {
            copy_unchanged(&input, output)
        } else {
            optimize(settings, &input, output)
        }
    }
}

fn optimize(settings: &Settings, input: &Path, output: Option<&Path>) -> anyhow::Result<()> {
    let mut options = Options {
        profiles: settings.profiles(),
        split_strategy: settings.split_strategy().unwrap_or_default(),
        skip_functions: settings.skipped_functions()?,
        hugify: settings.is_on("hugify"),
        scoring: settings.scoring()?,
        leniency: settings.leniency(),
        ..Options::default()
    };
    options.debug.no_update = settings.is_off("update-debug-sections");
    options.detail.is_summary_only = !settings.is_on("dyno-stats");
    let mut rewritten = crate::driver::optimize::rewrite(input, output, &options, &[])?;
    if let (Some(file), Some(output)) = (rewritten.file_mut(), output) {
        mark(settings, file, output)?;
        reach_hard_links(file, input, output);
    }
    let report = rewritten.finish()?;
    report.warnings().iter().for_each(|warning| warn(warning));
    if settings.is_on("dyno-stats") {
        print(|out| dyno_stats::write(&report, out))?;
    }
    summarize(|out| write!(out, "{report}"))?;
    if settings.shows_times() {
        report.write_phases(&mut io::stderr())?;
    }
    Ok(())
}

fn instrument(settings: &Settings, input: &Path, output: &Path) -> anyhow::Result<()> {
    let place = settings.path("instrumentation-file");
    let place = place.unwrap_or_else(|| DEFAULT_COUNTER_FILE.into());
    ensure!(
        place.as_os_str().len() + ".4294967295.fdata".len() < NAME_LIMIT,
        "-instrumentation-file: the name is too long"
    );
    let naming = match settings.is_on("instrumentation-file-append-pid") {
        true => Naming::WithProcessId,
        false => Naming::Exact,
    };
    let skipped = settings.skipped_functions()?;
    let probes = instrument::Settings {
        naming,
        ..instrument::Settings::new(&place, &skipped)
    };
    let (mut file, done) = write_instrumented(input, output, &probes)?;
    mark(settings, &file, output)?;
    reach_hard_links(&mut file, input, output);
    finish_output(file, output)?;
    let (count, total) = (done.functions, done.functions + done.left_alone.len());
    summarize(|out| writeln!(out, "instrumented {count} of {total} functions"))?;
    Ok(())
}

fn mark(settings: &Settings, file: &OutputFile, output: &Path) -> anyhow::Result<()> {
    marks::add(file, !settings.is_off("bolt-info"))
        .with_context(|| format!("{}: can't write it", output.display()))
}

/// llvm-bolt writes into the existing file, and rustc's build ships another link of it. An input that is such a link
/// is the caller's backup, though.
fn reach_hard_links(file: &mut OutputFile, input: &Path, output: &Path) {
    let identity = |path: &Path| path.metadata().map(|it| (it.dev(), it.ino())).ok();
    if identity(input) != identity(output) || is_same_name(input, output) {
        file.reach_hard_links();
    }
}

/// llvm-bolt succeeds without a profile, and cargo-pgo counts on that for a target that never ran.
fn copy_unchanged(input: &Path, output: Option<&Path>) -> anyhow::Result<()> {
    let source = MappedFile::open(input)?;
    arch::parse(&source.bytes).map_err(|error| error.in_file(input))?;
    warn("no profile was given with -data, so the output is an unchanged copy");
    let Some(output) = output else {
        return Ok(());
    };
    let mut file = create_output(output)?;
    reach_hard_links(&mut file, input, output);
    let write = || {
        io::copy(&mut &source.file, &mut file.file())?;
        let mode = source.file.metadata()?.permissions().mode() & 0o777;
        file.file().set_permissions(PermissionsExt::from_mode(mode))
    };
    write().with_context(|| format!("{}: can't write it", output.display()))?;
    Ok(finish_output(file, output)?)
}
