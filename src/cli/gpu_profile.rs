//! `rbolt gpu report`, `convert` and `trace`.

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum GpuCommand {}

impl GpuCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
