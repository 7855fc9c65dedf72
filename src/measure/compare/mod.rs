//! Races two programs in interleaved pairs, and checks that they print the same.
//!
//! The number of pairs is fixed before the first one is timed: stopping when the result looks clear
//! would make the interval too narrow.

mod metric;
mod run;
mod statistics;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub use metric::Metric;
pub use run::Work;
use run::{Input, Output, Program};
pub use statistics::{Estimate, FEWEST_PAIRS, median};

/// Unless the number of pairs is given, it is what fits in this time, within these bounds.
const TIME_BUDGET: Duration = Duration::from_secs(20);
const AUTOMATIC_PAIRS: (u32, u32) = (10, 200);

pub struct Race<'a> {
    pub programs: [&'a Path; 2],
    pub work: Work<'a>,
    pub metric: Option<Metric>,
    pub stdin: Option<&'a Path>,
    pub pairs: Option<u32>,
}

/// What is known of the programs' standard output, given that nothing showed them to differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    Same {
        size: u64,
    },
    /// The first program's own output changes from run to run.
    Unchecked,
}

pub struct Outcome {
    /// For each program, the time of each run in seconds, or else its metric.
    pub values: [Vec<f64>; 2],
    /// Above 1 if the second is better.
    pub speed_up: Estimate,
    pub agreement: Agreement,
    pub has_failed: bool,
    pub warnings: Vec<String>,
}

impl Race<'_> {
    /// It is an error if the programs behave differently. `progress` gets the number of pairs done
    /// and planned.
    pub fn run(&self, mut progress: impl FnMut(u32, u32)) -> Result<Outcome> {
        let input = Input::open(self.stdin)?;
        let [a, b] = self.programs.map(|path| Program::new(path, self.work));
        let programs = [a?, b?];
        let [a, b] = &programs;

        // These runs also warm the caches.
        let reference = a.run(&input)?;
        let mut check = Check::new(a, &reference)?;
        let value = |program, output: &Output| match &self.metric {
            Some(metric) => metric.of(program, output),
            None => Ok(output.time.as_secs_f64()),
        };
        value(a, &reference)?;
        if self.metric.is_some() {
            // The figure is meant to differ.
            (check.agreement, check.other_errors[0]) = (Agreement::Unchecked, true);
        }
        let mut warnings = Vec::new();
        let first_of_b = b.run_apart_from(a, &input, &mut warnings)?;
        let second_of_a = a.run_apart_from(b, &input, &mut warnings)?;
        check.first_program(&second_of_a)?;
        check.second_program(b, &first_of_b)?;

        let pair_time = (first_of_b.time + second_of_a.time).as_secs_f64();
        let fitting = (TIME_BUDGET.as_secs_f64() / pair_time) as u32;
        let pairs = (self.pairs).unwrap_or(fitting.clamp(AUTOMATIC_PAIRS.0, AUTOMATIC_PAIRS.1));
        let mut values = [Vec::new(), Vec::new()];
        let (mut random, mut order) = (Xoshiro256PlusPlus::seed_from_u64(0), [0, 1]);
        for pair in 0..pairs {
            progress(pair, pairs);
            // Of every two pairs each program starts one, in an order that no rhythm can follow.
            if pair % 2 == 1 || random.random() {
                order.reverse();
            }
            for side in order {
                let output = programs[side].run(&input)?;
                match side {
                    0 => check.first_program(&output)?,
                    _ => check.second_program(b, &output)?,
                }
                values[side].push(value(&programs[side], &output)?);
            }
        }
        let worse = usize::from(self.metric.as_ref().is_some_and(|it| !it.is_lower_better));
        Ok(Outcome {
            speed_up: Estimate::of_ratio(&values[worse], &values[1 - worse]),
            values,
            has_failed: !reference.status.success(),
            agreement: check.agreement,
            warnings: [warnings, check.warnings()].concat(),
        })
    }
}

/// Holds each run against the first program's first.
struct Check<'a> {
    first: &'a Program<'a>,
    reference: &'a Output,
    agreement: Agreement,
    /// For each program, whether its standard error was ever unlike the reference.
    other_errors: [bool; 2],
}

impl<'a> Check<'a> {
    fn new(first: &'a Program, reference: &'a Output) -> Result<Self> {
        if reference.status.code().is_none() {
            bail!("{first} {}", reference.ending());
        }
        let size = reference.stdout.len() as u64;
        Ok(Self {
            first,
            reference,
            agreement: Agreement::Same { size },
            other_errors: [false; 2],
        })
    }

    fn first_program(&mut self, output: &Output) -> Result<()> {
        if output.status != self.reference.status {
            let (before, now) = (self.reference.ending(), output.ending());
            bail!("{} {before} at first, but later {now}", self.first);
        }
        if output.stdout[..] != self.reference.stdout[..] {
            self.agreement = Agreement::Unchecked;
        }
        self.other_errors[0] |= output.stderr[..] != self.reference.stderr[..];
        Ok(())
    }

    fn second_program(&mut self, second: &Program, output: &Output) -> Result<()> {
        let (first, reference) = (self.first, self.reference);
        if output.status != reference.status {
            let (expected, found) = (reference.ending(), output.ending());
            bail!("the programs differ: {first} {expected}, but {second} {found}");
        }
        let difference =
            |expected, found| run::first_difference([first, second], [expected, found]);
        if self.agreement != Agreement::Unchecked
            && let Some(line) = difference(&reference.stdout, &output.stdout)
        {
            bail!("the outputs of {first} and {second} differ, first in line {line}");
        }
        self.other_errors[1] |= difference(&reference.stderr, &output.stderr).is_some();
        Ok(())
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.reference.status.success() {
            warnings.push(format!("each program {}", self.reference.ending()));
        }
        if self.other_errors == [false, true] {
            warnings.push("the programs print different things on standard error".to_owned());
        }
        warnings
    }
}
