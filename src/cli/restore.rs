//! `rbolt restore`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use rbolt_common::page::number::counted;
use rbolt_common::text::printable;

use crate::driver::backup::restore;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that --backup named
    #[arg(value_name = "DIR")]
    backup: PathBuf,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let restored = restore(&self.backup)?;
        let root = restored.root.to_string_lossy();
        super::summarize(|out| match restored.count as u64 {
            0 => writeln!(out, "nothing to put back: no file is replaced"),
            count => writeln!(
                out,
                "put back {} in {}",
                counted(count, "file", "files"),
                printable(&root)
            ),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
