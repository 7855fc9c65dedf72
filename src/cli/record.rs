//! `rbolt record`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use rbolt_common::files::Files;
use rbolt_common::messages::{note, progress, warn};
use rbolt_common::page::number::{count, counted};
use rbolt_profile::cpu::perf::{Object, Trigger};

use crate::counts::FEW_SAMPLES;
use crate::measure::record::{Request, record};

#[derive(clap::Args)]
pub struct Arguments {
    /// The profile to write, in perf's format
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Samples a second for each running thread [default: 10000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    frequency: Option<u64>,
    /// Take only the address of each timer sample, and read none of the program's data
    #[arg(long)]
    addresses_only: bool,
    /// Sample this running process and its descendants, in place of COMMAND; repeatable
    #[arg(short, long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(i32).range(1..))]
    pid: Vec<i32>,
    /// End after this long, such as 60s or 5m; until then, go on while any of COMMAND's descendants runs
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// The program to run, and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|it| Duration::try_from_secs_f64(it).ok());
    (seconds.or(humantime::parse_duration(text).ok()))
        .filter(|it| !it.is_zero())
        .ok_or("give a time above 0, such as 500ms, 60s or 5m")
}

impl Arguments {
    /// Standard output is the command's, so the summary goes to standard error.
    pub fn run(self) -> Result<ExitCode> {
        (Files::default().runs(&self.command, b"PERFILE2"))
            .writes(&self.output, "the recording")
            .check()?;
        if self.command.is_empty() && self.duration.is_none() {
            progress("recording until Ctrl-C, or until those processes end");
        }
        let outcome = record(&Request {
            command: &self.command,
            processes: &self.pid,
            duration: self.duration,
            frequency: self.frequency,
            with_state: !self.addresses_only,
            output: &self.output,
        })?;
        let (total, objects) = (outcome.recording.sample_count, &outcome.recording.objects);
        let kind = match outcome.trigger {
            Trigger::CyclesWithBranches => "branch-stack",
            Trigger::Timer => "timer",
        };
        let samples = |object: &&Object| object.counts.samples.iter().map(|s| s.count).sum::<u64>();
        let hottest = objects.iter().max_by_key(samples).map(|object| {
            let percent = 100 * samples(&object) / total.max(1);
            format!("; {percent}% are in {}", object.path.display())
        });
        note(&format!(
            "wrote {} at {} Hz to {}{}",
            counted(total, &format!("{kind} sample"), &format!("{kind} samples")),
            count(outcome.frequency),
            self.output.display(),
            hottest.unwrap_or_default()
        ));
        outcome.recording.warnings.iter().for_each(|w| warn(w));
        if outcome.left_daemons {
            warn(
                "the command left processes running, which are no longer recorded; --duration follows them",
            );
        } else if total < FEW_SAMPLES {
            let total = counted(total, "sample", "samples");
            warn(&format!(
                "the recording has only {total}; run a longer workload"
            ));
        }
        let Some(status) = outcome.status.filter(|it| !it.success()) else {
            return Ok(ExitCode::SUCCESS);
        };
        warn(&format!("the command ended with {status}"));
        let by_signal = status.signal().map(|signal| 128 + signal);
        Ok(ExitCode::from(
            status.code().or(by_signal).unwrap_or(1) as u8
        ))
    }
}
