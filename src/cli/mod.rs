//! The command line: arguments in, one library call, printing out.

mod gpu_code;
mod gpu_profile;
mod measure;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::text::printable;

/// Makes a linked x86-64 program faster, from a profile of it.
#[derive(Parser)]
#[command(name = "rbolt", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
    let result = match Arguments::parse().command {
        Command::Measure(command) => command.run(),
        Command::Structurize(command) => command.run(),
        Command::Gpu(GpuCommand::Code(command)) => command.run(),
        Command::Gpu(GpuCommand::Profile(command)) => command.run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("rbolt: error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
