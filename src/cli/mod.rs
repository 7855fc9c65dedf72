//! The command line: arguments in, one library call, printing out.

mod bolt;
mod check;
mod compare;
mod gate;
mod info;
mod manual;
mod optimize;
mod profile;
mod record;
mod report;
mod restore;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use self::bolt::{Tool, pasted};
use rbolt_common::cleanup::Guardian;
use rbolt_common::messages::{self, Verbosity, is_verbose, note, print, progress, summarize, warn};

/// Makes a linked x86-64 or AArch64 program faster, from a profile of it.
#[derive(Parser)]
#[command(
    name = "rbolt",
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    optimize: optimize::Arguments,
    #[command(flatten)]
    verbosity: Verbosity,
}

#[derive(Subcommand)]
enum Command {
    /// Write a copy of a program that profiles itself as it runs
    Instrument(profile::Instrument),
    /// Convert, merge and inspect profiles
    #[command(subcommand)]
    Profile(profile::Command),
    /// Check that an optimized file does what its original does
    Verify(verify::Arguments),
    /// Sample a running program into a profile; perf is not needed
    Record(record::Arguments),
    /// Tell whether B is faster than A, and whether its output is the same
    Compare(compare::Arguments),
    /// Tell what made a file, from which input and profile
    Info(info::Arguments),
    /// Put back the originals that --backup kept
    Restore(restore::Arguments),
    #[cfg(feature = "gpu")]
    #[command(flatten)]
    Gpu(rbolt_gpu::cli::Command),
    /// Make the links llvm-bolt, perf2bolt and merge-fdata, under which rbolt takes those tools' arguments
    InstallLinks(bolt::links::Arguments),
    #[command(flatten)]
    Manual(manual::Command),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let _guardian = Guardian::start(crate::driver::rescue);
    env_logger::Builder::from_env("RBOLT_LOG").init();
    let mut words = std::env::args_os();
    let program = words.next().unwrap_or_default();
    let result = match Tool::called(&program) {
        Some(tool) => tool.run(words.collect()),
        None => run(words.collect()),
    };
    result.unwrap_or_else(|error| {
        messages::error(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// `rbolt info -o OUT` optimizes a program of that name, as it did before there was such a command.
fn names_program(words: &[OsString]) -> bool {
    let is_for_optimizing = |word: &OsString| {
        ["-o", "--output", "--dry-run"]
            .iter()
            .any(|it| word.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    (words[0] == "info" || words[0] == "restore") && words.iter().any(is_for_optimizing)
}

fn run(mut words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    #[cfg(not(feature = "gpu"))]
    if let [command, next, ..] = &words[..]
        && (command == "gpu" || command == "structurize")
        && !next.as_encoded_bytes().starts_with(b"-")
    {
        anyhow::bail!(
            "this rbolt was built without its GPU commands; install it with the default features"
        );
    }
    let mut own = Arguments::command();
    own.build();
    let is_quiet = |word: &OsString| word == "-q" || word == "--quiet";
    let first =
        (words.iter()).position(|word| !is_quiet(word) && word != "-v" && word != "--verbose");
    if let Some(first) = first.filter(|&first| names_program(&words[first..])) {
        words[first] = std::path::Path::new(".").join(&words[first]).into();
    }
    if let Some(first) = first.filter(|&first| own.find_subcommand(&words[first]).is_some()) {
        // After any option, clap would take the command's name for APP.
        words[..=first].rotate_right(1);
    } else {
        if words.iter().any(is_quiet) {
            Verbosity::quiet().set();
        }
        if pasted::needs_llvm_bolt(&words) {
            words.retain(|word| !is_quiet(word));
            return Tool::LlvmBolt.run(words);
        }
        words = pasted::translate(report::join_file(words), &own)?;
    }
    let arguments = Arguments::parse_from(["rbolt".into()].into_iter().chain(words));
    arguments.verbosity.set();
    if let Some(Command::Instrument(_) | Command::Profile(_) | Command::Verify(_)) =
        arguments.command
    {
        // Left to start by itself, the pool would panic for lack of memory.
        (rayon::ThreadPoolBuilder::new().build_global()).context("can't start threads")?;
    }
    match arguments.command {
        None => arguments.optimize.run(),
        Some(Command::Instrument(command)) => command.run(),
        Some(Command::Profile(command)) => command.run(),
        Some(Command::Verify(command)) => command.run(),
        Some(Command::Record(command)) => command.run(),
        Some(Command::Compare(command)) => command.run(),
        Some(Command::Info(command)) => command.run(),
        Some(Command::Restore(command)) => command.run(),
        #[cfg(feature = "gpu")]
        Some(Command::Gpu(command)) => command.run(),
        Some(Command::InstallLinks(command)) => command.run(),
        Some(Command::Manual(command)) => command.run(),
    }
}
