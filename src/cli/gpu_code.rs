//! `rbolt structurize` and `rbolt gpu inspect`.

mod input;
mod inspect;
mod output;
mod structurize;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn a shader's control flow into nested selections and loops
    Structurize(structurize::Arguments),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Structurize(arguments) = self;
        output::quiet_when_cut_short(arguments.run())
    }
}

#[derive(clap::Subcommand)]
pub enum GpuCommand {
    /// List the targets and kernels in AMDGPU code, with their registers, blocks and loops
    Inspect(inspect::Arguments),
}

impl GpuCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Inspect(arguments) = self;
        output::quiet_when_cut_short(arguments.run())
    }
}
