//! Standard output, or a file that appears only when it is complete.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::code::listing::JSON_VERSION;
use rbolt_common::output_file::OutputFile;

pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    file: Option<OutputFile>,
    name: PathBuf,
    has_items: bool,
}

impl Output {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let name = path.unwrap_or(Path::new("the standard output")).to_owned();
        let open = || -> io::Result<(Box<dyn Write>, _)> {
            let Some(path) = path else {
                return Ok((Box::new(io::stdout()), None));
            };
            // Such as /dev/null or a pipe, which can't be renamed into place.
            if path
                .metadata()
                .is_ok_and(|it| !it.is_file() && !it.is_dir())
            {
                return Ok((Box::new(std::fs::File::create(path)?), None));
            }
            let file = OutputFile::create(path)?;
            Ok((Box::new(file.file().try_clone()?), Some(file)))
        };
        let (writer, file) = open().with_context(|| cannot_write(&name))?;
        Ok(Self {
            writer: BufWriter::with_capacity(1 << 16, writer),
            file,
            name,
            has_items: false,
        })
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        (self.writer.write_all(bytes.as_ref())).with_context(|| cannot_write(&self.name))
    }

    /// Writes one of a list: after `opening` if it is the first, and otherwise after `separator`.
    pub fn item(&mut self, opening: &str, separator: &str, text: &str) -> Result<()> {
        let has_items = std::mem::replace(&mut self.has_items, true);
        self.write(if has_items { separator } else { opening })?;
        self.write(text)
    }

    /// Writes one element of the JSON document's list `key`.
    pub fn json_item(&mut self, key: &str, text: &str) -> Result<()> {
        self.item(
            &format!("{{\"version\":{JSON_VERSION},\"{key}\":[\n"),
            ",\n",
            text,
        )
    }

    pub fn end_json(&mut self, key: &str, errors: &[String]) -> Result<()> {
        if !self.has_items {
            self.json_item(key, "")?;
        }
        self.write(format!(
            "\n],\"errors\":{}}}\n",
            serde_json::to_string(errors)?
        ))
    }

    pub fn finish(mut self) -> Result<()> {
        let flushed = self.writer.flush();
        let renamed = flushed.and_then(|()| self.file.map_or(Ok(()), OutputFile::finish));
        renamed.with_context(|| cannot_write(&self.name))
    }
}

fn cannot_write(name: &Path) -> String {
    format!("cannot write {}", name.display())
}

/// A reader such as `head` that has seen enough is no error.
pub fn quiet_when_cut_short(result: Result<ExitCode>) -> Result<ExitCode> {
    let cause = result
        .as_ref()
        .err()
        .and_then(|it| it.downcast_ref::<io::Error>());
    match cause.map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => Ok(ExitCode::SUCCESS),
        _ => result,
    }
}
