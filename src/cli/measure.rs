//! `rbolt record` and `rbolt compare`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::value_parser;
use rbolt_profile::cpu::perf::{Object, Trigger};

use crate::counts::FEW_SAMPLES;
use crate::measure::compare::{Agreement, Estimate, FEWEST_PAIRS, Race, median};
use crate::measure::record::record;
use rbolt_common::files::Files;
use rbolt_common::messages::warn;
use rbolt_common::page::number::counted;
use rbolt_common::text::printable;

/// The interval takes memory in the square of the number of pairs.
const MOST_PAIRS: i64 = 5000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sample a running program into a profile; perf is not needed
    Record(Record),
    /// Tell whether B is faster than A, and whether its output is the same
    Compare(Compare),
}

#[derive(clap::Args)]
pub struct Record {
    /// The profile to write, in perf's format
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Samples a second for each running thread [default: 10000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    frequency: Option<u64>,
    /// Take only the address of each timer sample, and read none of the program's data
    #[arg(long)]
    addresses_only: bool,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Compare {
    /// The original program
    a: PathBuf,
    /// The program to hold against it
    b: PathBuf,
    /// The standard input of every run [default: none]
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// How many pairs of runs to time [default: 10 to 200, to fill about 20 seconds]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(i64::from(FEWEST_PAIRS)..=MOST_PAIRS))]
    pairs: Option<u32>,
    /// The arguments of both programs
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Record(command) => command.run(),
            Self::Compare(command) => command.run(),
        }
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

impl Record {
    /// Standard output is the command's, so the summary goes to standard error.
    fn run(self) -> Result<ExitCode> {
        (Files::default().runs(&self.command, b"PERFILE2"))
            .writes(&self.output, "the recording")
            .check()?;
        let (program, arguments) = (&self.command[0], &self.command[1..]);
        let outcome = record(
            program,
            arguments,
            self.frequency,
            !self.addresses_only,
            &self.output,
        )?;
        let (count, objects) = (outcome.recording.sample_count, &outcome.recording.objects);
        let kind = match outcome.trigger {
            Trigger::CyclesWithBranches => "branch-stack",
            Trigger::Timer => "timer",
        };
        let samples = |object: &&Object| object.counts.samples.iter().map(|s| s.count).sum::<u64>();
        let hottest = objects.iter().max_by_key(samples).map(|object| {
            let percent = 100 * samples(&object) / count.max(1);
            format!("; {percent}% are in {}", shown(&object.path))
        });
        rbolt_common::messages::note(&format!(
            "wrote {count} {kind} samples at {} Hz to {}{}",
            outcome.frequency,
            shown(&self.output),
            hottest.unwrap_or_default()
        ));
        outcome.recording.warnings.iter().for_each(|w| warn(w));
        if count < FEW_SAMPLES {
            warn(&format!(
                "the recording has only {}; run a longer workload",
                counted(count, "sample", "samples")
            ));
        }
        if !outcome.status.success() {
            warn(&format!("the command ended with {}", outcome.status));
        }
        let by_signal = outcome.status.signal().map(|signal| 128 + signal);
        Ok(ExitCode::from(
            outcome.status.code().or(by_signal).unwrap_or(1) as u8,
        ))
    }
}

impl Compare {
    fn run(self) -> Result<ExitCode> {
        let race = Race {
            programs: [&self.a, &self.b],
            arguments: &self.arguments,
            stdin: self.stdin.as_deref(),
            pairs: self.pairs,
        };
        let is_watched = io::stderr().is_terminal();
        let show_progress = |text: &str| {
            if is_watched {
                eprint!("\r\x1b[K{text}");
            }
        };
        show_progress("warming up");
        let outcome = race.run(|done, all| show_progress(&format!("pair {} of {all}", done + 1)));
        show_progress("");
        let outcome = outcome?;
        outcome.warnings.iter().for_each(|warning| warn(warning));

        let names = race.programs.map(shown);
        let width = names.iter().map(|n| n.chars().count()).max().unwrap_or(0);
        let mut out = io::stdout().lock();
        for (name, times) in names.iter().zip(&outcome.times) {
            let best = duration(times.iter().copied().fold(f64::INFINITY, f64::min));
            let (median, runs) = (duration(median(times)), times.len());
            writeln!(
                out,
                "{name:width$}  median {median}, best {best}, {runs} runs"
            )?;
        }
        match outcome.agreement {
            Agreement::Same { size: 0 } => writeln!(out, "Neither prints anything to compare.")?,
            Agreement::Same { size } => writeln!(out, "The outputs are the same ({size} bytes).")?,
            Agreement::Unchecked => writeln!(
                out,
                "The outputs were not compared: that of {} changes from run to run.",
                names[0]
            )?,
        }
        writeln!(out, "{}", verdict(&names[1], outcome.speed_up))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.3} s"),
        _ => format!("{:.2} ms", 1000.0 * seconds),
    }
}

fn verdict(second: &str, Estimate { value, low, high }: Estimate) -> String {
    let figures = format!("speed-up {value:.3}x (95% confidence interval {low:.3}x to {high:.3}x)");
    if low > 1.0 {
        format!("{second} is faster: {figures}.")
    } else if high < 1.0 {
        format!("{second} is slower: {figures}.")
    } else {
        format!("Can't tell which is faster: {figures}. More --pairs would narrow it.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_a_winner_only_if_the_interval_leaves_out_one() {
        let say = |low, value, high| verdict("b", Estimate { value, low, high });
        assert!(say(1.01, 1.1, 1.2).starts_with("b is faster: speed-up 1.100x"));
        assert!(say(0.8, 0.9, 0.99).starts_with("b is slower"));
        assert!(say(0.99, 1.1, 1.2).starts_with("Can't tell"));
    }
}
