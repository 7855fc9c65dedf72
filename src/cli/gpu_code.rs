//! `rbolt structurize` and `rbolt gpu inspect`.

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

#[derive(clap::Subcommand)]
pub enum GpuCommand {}

impl GpuCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
