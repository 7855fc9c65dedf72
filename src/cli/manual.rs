//! `rbolt completions` and `rbolt man`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

use super::{Arguments, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the script that completes rbolt's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Print rbolt's man page, or write one for every command to DIR
    Man {
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut command = Arguments::command();
        match self {
            Self::Completions { shell } => {
                // The generator panics if a write fails.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command, "rbolt", &mut script);
                print(|out| out.write_all(&script))?;
            }
            Self::Man { folder: None } => print(|out| clap_mangen::Man::new(command).render(out))?,
            Self::Man {
                folder: Some(folder),
            } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(command, &folder))
                .with_context(|| format!("{}: can't write there", folder.display()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
