//! `rbolt install-links`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::Tool;
use crate::cli::summarize;
use rbolt_common::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put them; it is made if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Replace files of these names that aren't links to rbolt
    #[arg(long)]
    force: bool,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let program = std::env::current_exe().context("can't find rbolt's own file")?;
        let links = Tool::ALL.map(|tool| self.folder.join(tool.name()));
        for link in &links {
            let is_ours = fs::read_link(link)
                .is_ok_and(|target| target == program || target.ends_with("rbolt"));
            ensure!(
                is_ours || self.force || link.symlink_metadata().is_err(),
                "{}: it exists and is no link to rbolt; choose another folder, or give --force",
                link.display()
            );
        }
        let shown = self.folder.display();
        fs::create_dir_all(&self.folder).with_context(|| format!("{shown}: can't make it"))?;
        for link in &links {
            replace(link, &program)
                .with_context(|| format!("{}: can't make it", link.display()))?;
        }
        summarize(|out| {
            let folder = printable(&self.folder.to_string_lossy()).into_owned();
            writeln!(
                out,
                "made llvm-bolt, perf2bolt and merge-fdata in {folder}; put it first on PATH"
            )
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// By a rename, so that a build that runs meanwhile always finds the tool.
fn replace(link: &Path, program: &Path) -> std::io::Result<()> {
    let temporary = link.with_added_extension(format!("rbolt-{}", std::process::id()));
    symlink(program, &temporary)?;
    fs::rename(&temporary, link).inspect_err(|_| drop(fs::remove_file(&temporary)))
}
