//! `rbolt compare`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::value_parser;
use rbolt_common::messages::{print, warn};
use rbolt_common::page::number::{count, quantity};
use rbolt_common::text::printable;
use regex::bytes::{Regex, RegexBuilder};
use serde_json::json;

use crate::lift::regex_problem;
use crate::measure::compare::{
    Agreement, Estimate, FEWEST_PAIRS, Metric, Outcome, Race, Work, median,
};

/// The interval takes memory in the square of the number of pairs.
const MOST_PAIRS: i64 = 5000;
const SCHEMA_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// The original program, or with --run any file or folder
    a: PathBuf,
    /// The one to hold against it
    b: PathBuf,
    /// Time COMMAND in a shell, where {} and $RBOLT_APP name A or B
    #[arg(long, value_name = "COMMAND", conflicts_with = "arguments")]
    run: Option<OsString>,
    /// Judge by the number that each run prints, not by its time: the first group of the last match
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    metric: Option<Regex>,
    /// The metric is a latency or a time, not a rate
    #[arg(long, requires = "metric")]
    lower_is_better: bool,
    /// Fail unless the whole interval of the speed-up is at X or above
    #[arg(long, value_name = "X", value_parser = ratio)]
    min_speedup: Option<f64>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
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

fn pattern(text: &str) -> Result<Regex, String> {
    let regex = RegexBuilder::new(text).multi_line(true).crlf(true).build();
    regex.map_err(|error| regex_problem(&error))
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    (text.trim_end_matches('x').parse().ok())
        .filter(|&it: &f64| it > 0.0 && it.is_finite())
        .ok_or("give a ratio above 0, such as 1.05")
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(command) = self.run.as_ref().map(|it| it.to_string_lossy())
            && !command.contains("{}")
            && !command.contains("RBOLT_APP")
        {
            warn("--run has no {}, so A and B differ only if a script reads $RBOLT_APP");
        }
        rbolt_common::cleanup::on_signals()?;
        let race = Race {
            programs: [&self.a, &self.b],
            work: (self.run.as_deref()).map_or(Work::Arguments(&self.arguments), Work::Command),
            metric: self.metric.clone().map(|pattern| Metric {
                pattern,
                is_lower_better: self.lower_is_better,
            }),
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
        match self.json {
            true => print(|out| writeln!(out, "{}", self.to_json(&outcome)))?,
            false => print(|out| self.write_text(&outcome, out))?,
        }
        if let Some(least) = self.min_speedup {
            let Estimate { value, low, .. } = outcome.speed_up;
            ensure!(
                !outcome.has_failed,
                "--min-speedup: the runs fail, so their speed says nothing"
            );
            ensure!(
                value >= least,
                "the speed-up, {value:.3}x, is below --min-speedup {least}"
            );
            ensure!(
                low >= least,
                "the speed-up may be as low as {low:.3}x, below --min-speedup {least}; more --pairs would narrow it"
            );
        }
        Ok(ExitCode::SUCCESS)
    }

    fn best(&self, values: &[f64]) -> f64 {
        let is_rate = self.metric.is_some() && !self.lower_is_better;
        let better = if is_rate { f64::max } else { f64::min };
        values.iter().copied().fold(f64::NAN, better)
    }

    fn to_json(&self, outcome: &Outcome) -> serde_json::Value {
        let side = |path: &PathBuf, values: &[f64]| json!({"path": path.to_string_lossy(), "median": median(values), "best": self.best(values), "values": values});
        json!({
            "schema_version": SCHEMA_VERSION,
            "measure": if self.metric.is_some() { "metric" } else { "seconds" },
            "lower_is_better": self.metric.is_none() || self.lower_is_better,
            "a": side(&self.a, &outcome.values[0]),
            "b": side(&self.b, &outcome.values[1]),
            "speedup": outcome.speed_up.value,
            "speedup_low": outcome.speed_up.low,
            "speedup_high": outcome.speed_up.high,
            "verdict": winner(outcome.speed_up).unwrap_or("unclear"),
            "outputs_compared": outcome.agreement != Agreement::Unchecked,
            "warnings": outcome.warnings,
        })
    }

    fn write_text(&self, outcome: &Outcome, out: &mut impl Write) -> io::Result<()> {
        let names = [&self.a, &self.b].map(|path| printable(&path.to_string_lossy()).into_owned());
        let width = names.iter().map(|n| n.chars().count()).max().unwrap_or(0);
        let shown = if self.metric.is_some() {
            quantity
        } else {
            duration
        };
        for (name, values) in names.iter().zip(&outcome.values) {
            let (median, best, runs) = (
                shown(median(values)),
                shown(self.best(values)),
                values.len(),
            );
            writeln!(
                out,
                "{name:width$}  median {median}, best {best}, {runs} runs"
            )?;
        }
        match outcome.agreement {
            Agreement::Same { size: 0 } => writeln!(out, "Neither prints anything to compare.")?,
            Agreement::Same { size } => {
                writeln!(out, "The outputs are the same ({} bytes).", count(size))?
            }
            Agreement::Unchecked if self.metric.is_some() => writeln!(
                out,
                "The outputs were not compared, as they hold the metric."
            )?,
            Agreement::Unchecked => writeln!(
                out,
                "The outputs were not compared: that of {} changes from run to run.",
                names[0]
            )?,
        }
        writeln!(out, "{}", verdict(&names[1], outcome.speed_up))
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.3} s"),
        _ => format!("{:.2} ms", 1000.0 * seconds),
    }
}

/// What the second is, if the interval leaves out 1.
fn winner(Estimate { low, high, .. }: Estimate) -> Option<&'static str> {
    (low > 1.0)
        .then_some("faster")
        .or((high < 1.0).then_some("slower"))
}

fn verdict(second: &str, estimate @ Estimate { value, low, high }: Estimate) -> String {
    let figures = format!("speed-up {value:.3}x (95% confidence interval {low:.3}x to {high:.3}x)");
    match winner(estimate) {
        Some(word) => format!("{second} is {word}: {figures}."),
        None => format!("Can't tell which is faster: {figures}. More --pairs would narrow it."),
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
