//! `--report`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::input::{create_output, finish_output};
use crate::output_file::OutputFile;
use crate::report::{Detail, Report};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Explain the splits: on the terminal, or in FILE (.json)
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, value_parser = report_path)]
    report: Option<Option<PathBuf>>,
}

fn report_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_known = Path::new(text)
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    is_known
        .then(|| text.into())
        .ok_or("its name must end in .json")
}

/// Where the reports go.
pub struct Destinations {
    file: Option<(OutputFile, PathBuf)>,
    is_on_terminal: bool,
}

impl Arguments {
    /// Called before the run, so that a bad path fails before there is an output.
    pub fn open(self) -> anyhow::Result<(Destinations, Detail)> {
        let is_on_terminal = self.report == Some(None);
        let file = self
            .report
            .flatten()
            .map(|path| create_output(&path).map(|file| (file, path)))
            .transpose()?;
        Ok((
            Destinations {
                file,
                is_on_terminal,
            },
            Detail::default(),
        ))
    }
}

impl Destinations {
    pub fn write(self, report: &Report) -> anyhow::Result<()> {
        if let Some((file, path)) = self.file {
            let mut out = BufWriter::new(file.file());
            report
                .write_json(&mut out)
                .and_then(|()| out.flush())
                .with_context(|| format!("{}: can't write it", path.display()))?;
            drop(out);
            finish_output(file, &path)?;
        }
        if self.is_on_terminal {
            super::print(|out| report.write_splits(out).and_then(|()| writeln!(out)))?;
        }
        Ok(())
    }
}
