//! The command line: arguments in, one library call, printing out.

mod gpu_code;
mod gpu_profile;
mod measure;
mod optimize;
mod profile;
mod report;
mod verify;

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::text::printable;

/// Makes a linked x86-64 program faster, from a profile of it.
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
    #[command(flatten)]
    Measure(measure::Command),
    #[command(flatten)]
    Structurize(gpu_code::Command),
    /// Inspect GPU code objects and GPU profiles
    #[command(subcommand)]
    Gpu(GpuCommand),
}

#[derive(Subcommand)]
enum GpuCommand {
    #[command(flatten)]
    Code(gpu_code::GpuCommand),
    #[command(flatten)]
    Profile(gpu_profile::GpuCommand),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.command {
        None => arguments.optimize.run(),
        Some(Command::Instrument(command)) => command.run(),
        Some(Command::Profile(command)) => command.run(),
        Some(Command::Verify(command)) => command.run(),
        Some(Command::Measure(command)) => command.run(),
        Some(Command::Structurize(command)) => command.run(),
        Some(Command::Gpu(GpuCommand::Code(command))) => command.run(),
        Some(Command::Gpu(GpuCommand::Profile(command))) => command.run(),
    };
    result.unwrap_or_else(|error| {
        tell("error", &format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn warn(message: &str) {
    tell("warning", message);
}

/// Says what a long command is doing, if someone is watching.
fn progress(message: &str) {
    if io::stderr().is_terminal() {
        tell("step", message);
    }
}

fn tell(level: &str, message: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "rbolt: {level}: {}", printable(message));
}

fn is_verbose() -> bool {
    false
}

/// Prints what a command that writes a file has done.
fn summarize(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> io::Result<()> {
    print(write)
}

/// Writes results to standard output. A reader that stops early, as `head` does, is no error.
fn print(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
