//! `rbolt info`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use walkdir::WalkDir;

use crate::report::info::Info;

#[derive(clap::Args)]
pub struct Arguments {
    /// An output of rbolt, or a folder with some
    file: PathBuf,
    /// Print it as JSON; for a folder, a line for each file
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let all = if self.file.is_dir() {
            let files = WalkDir::new(&self.file)
                .sort_by_file_name()
                .into_iter()
                .flatten();
            let files = files.filter(|it| it.file_type().is_file());
            files.filter_map(|it| Info::read(it.path()).ok()).collect()
        } else {
            vec![Info::read(&self.file)?]
        };
        ensure!(
            !all.is_empty(),
            "{}: rbolt made none of its files",
            self.file.display()
        );
        super::print(|out| {
            all.iter().try_for_each(|info| match self.json {
                true => writeln!(out, "{}", serde_json::to_string(info)?),
                false => write!(out, "{info}"),
            })
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
