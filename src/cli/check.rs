//! `--check` and the option that goes with it.

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use crate::driver::check::{Blame, Check, Outcome};
use crate::driver::options::Options;
use crate::report::Report;
use rbolt_common::messages::{error, progress, warn};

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
    /// Optimizes, under the check if there is one.
    pub fn optimize(
        &self,
        input: &Path,
        output: Option<&Path>,
        options: &Options,
    ) -> anyhow::Result<Report> {
        let (Some(command), Some(output)) = (&self.check, output) else {
            return Ok(crate::driver::optimize::run(input, output, options)?);
        };
        let check = Check {
            command,
            time_limit: (self.check_timeout).map(|limit| Duration::from_secs(limit.get().into())),
            input,
            output,
            options,
            progress,
            warn,
        };
        let Blame { groups, remedy } = match check.run()? {
            Outcome::Written(report) => {
                super::summarize(|out| writeln!(out, "the check passes on the output"))?;
                return Ok(*report);
            }
            Outcome::Blamed(blame) => blame,
        };
        for group in groups {
            error(&match &group[..] {
                [function] => format!("at fault: {function}"),
                _ => format!("at fault only together: {}", group.join(" and ")),
            });
        }
        anyhow::bail!(
            "{}: not written: the check passes with --skip-funcs '{}'",
            output.display(),
            remedy?.replace('\'', r"'\''")
        )
    }
}
