//! `--check` and the option that goes with it.

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::driver::check::{Blame, Test};
use rbolt_common::messages::error;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Write OUT only if COMMAND passes in a shell, where {} and $RBOLT_APP name it; else find the functions at fault
    #[arg(long, value_name = "COMMAND", conflicts_with = "dry_run")]
    check: Option<OsString>,
    /// How long each run of the check may take [default: 10 s more than five times its run on APP]
    #[arg(long, value_name = "SECONDS", requires = "check")]
    check_timeout: Option<NonZeroU32>,
}

impl Arguments {
    pub fn test(&self) -> Option<Test<'_>> {
        Some(Test {
            command: self.check.as_deref()?,
            time_limit: (self.check_timeout).map(|limit| Duration::from_secs(limit.get().into())),
        })
    }
}

/// Says how the check went, and fails if it did. `file` is the one at fault, if `output` has several.
pub fn conclude(blame: Option<Blame>, file: Option<&Path>, output: &Path) -> Result<()> {
    let Some(Blame { groups, remedy }) = blame else {
        return Ok(super::summarize(|out| {
            writeln!(out, "the check passes on the output")
        })?);
    };
    let place = file
        .map(|it| format!(", in {}", it.display()))
        .unwrap_or_default();
    for group in groups {
        error(&match &group[..] {
            [function] => format!("at fault: {function}{place}"),
            _ => format!("at fault only together: {}{place}", group.join(" and ")),
        });
    }
    let subject = file.map_or("the check".to_owned(), |it| it.display().to_string());
    anyhow::bail!(
        "{}: not written: {subject} passes with --skip-funcs '{}'",
        output.display(),
        remedy?.replace('\'', r"'\''")
    )
}
