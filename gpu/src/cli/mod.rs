//! `rbolt structurize` and `rbolt gpu`.

mod input;
mod inspect;
mod output;
mod profile;
mod protect;
mod structurize;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn a shader's control flow into nested selections and loops
    Structurize(structurize::Arguments),
    /// Inspect GPU code objects and GPU profiles
    #[command(subcommand)]
    Gpu(GpuCommand),
}

#[derive(clap::Subcommand)]
pub enum GpuCommand {
    /// List the targets and kernels in AMDGPU code, with their registers, blocks and loops
    Inspect(inspect::Arguments),
    #[command(flatten)]
    Profile(profile::Command),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Structurize(arguments) => output::quiet_when_cut_short(arguments.run()),
            Self::Gpu(GpuCommand::Inspect(arguments)) => {
                output::quiet_when_cut_short(arguments.run())
            }
            Self::Gpu(GpuCommand::Profile(command)) => command.run(),
        }
    }
}
