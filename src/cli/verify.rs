//! `rbolt verify`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The original program
    #[arg(value_name = "APP")]
    input: PathBuf,
    /// What rbolt made of it
    #[arg(value_name = "OUT")]
    output: PathBuf,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let verified = crate::verify(&self.input, &self.output)?;
        super::print(|out| writeln!(out, "{verified}"))?;
        Ok(ExitCode::SUCCESS)
    }
}
