//! `--check`: runs the user's tests on the output before it takes its name, and finds the functions that fail them.

pub mod bisect;
pub mod command;
mod naming;
mod stage;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use self::bisect::{MOST_AT_FAULT, Search};
use self::command::{Ending, Printing};
use self::stage::Stage;
use crate::driver::optimize::{Rewritten, rewrite};
use crate::driver::options::Options;
use crate::ir::FunctionId;
use crate::lift::with_input;
use rbolt_common::messages::{progress, warn};
use rbolt_common::page::number::counted;

/// A rewritten file is taken to hang after this many times the input's run, and [`SLACK`].
const SLOWDOWN: u32 = 5;
const SLACK: Duration = Duration::from_secs(10);

/// The user's command.
#[derive(Clone, Copy)]
pub struct Test<'a> {
    pub command: &'a OsStr,
    /// For each run. By default the input has none, and its time sets the others'.
    pub time_limit: Option<Duration>,
}

impl Test<'_> {
    /// For the rewritten files, once the input has taken this long.
    pub fn limit_after(&self, time: Duration) -> Duration {
        self.time_limit.unwrap_or(time * SLOWDOWN + SLACK)
    }
}

/// Where the command finds the file.
pub trait Bench {
    /// Puts a copy of `program` in place, or else an empty file, and gives what `{}` stands for. The command may do as
    /// it likes to that.
    fn put(&mut self, program: Option<&Path>) -> Result<PathBuf>;

    /// After each run.
    fn clear(&mut self) -> Result<()> {
        Ok(())
    }
}

pub struct Check<'a> {
    pub test: Test<'a>,
    pub input: &'a Path,
    pub output: &'a Path,
    /// What errors say was not written.
    pub name: &'a Path,
    pub options: &'a Options,
}

pub struct Blame {
    /// The check fails when all the functions of a group are rewritten.
    pub groups: Vec<Vec<String>>,
    /// The expression for `--skip-funcs` with which it passed, or why there is none.
    pub remedy: Result<String>,
}

impl Check<'_> {
    /// `None` if the output passes.
    pub fn run(&self, rewritten: &Rewritten) -> Result<Option<Blame>> {
        let mut stage =
            Stage::new(self.output).context("can't make temporary files for the check")?;
        self.run_on(&mut stage, rewritten)
    }

    pub fn run_on(&self, bench: &mut dyn Bench, rewritten: &Rewritten) -> Result<Option<Blame>> {
        let mut trials = Trials {
            check: self,
            bench,
            limit: self.test.time_limit.unwrap_or(Duration::MAX),
            count: 0,
        };
        // In the output's place, so that only the rewriting differs.
        let start = Instant::now();
        let before = trials.run("the input", Some(self.input), Printing::Hidden)?;
        trials.limit = self.test.limit_after(start.elapsed());
        let after = trials.run("the output", rewritten.path(), Printing::Shown)?;

        if after.has_passed() {
            if trials.passes("an empty file", None)? {
                return Err(self.error(
                    "the check never uses the program, as it passes on an empty file; run it as {} or $RBOLT_APP, and give a library the name that its programs load",
                ));
            }
            if !before.has_passed() {
                warn(&format!(
                    "the check passes on the output, but fails on the input ({before})"
                ));
            }
            return Ok(None);
        }
        if !before.has_passed() {
            let advice = match before {
                Ending::OutOfTime(_) => "raise --check-timeout".to_owned(),
                Ending::Status(_) => format!(
                    "it must pass when {{}} is a copy of {}",
                    self.input.display()
                ),
            };
            return Err(self.error(&format!(
                "the check fails on the input too ({before}), so it tells nothing; {advice}"
            )));
        }
        warn(&format!(
            "the check passes on the input, but fails on the output ({after}); looking for the functions at fault"
        ));
        trials.blame(rewritten).map(Some)
    }

    fn error(&self, cause: &str) -> anyhow::Error {
        anyhow!("{}: not written: {cause}", self.name.display())
    }

    fn unsteady(&self) -> anyhow::Error {
        self.error(
            "the check both passes and fails on the same file, so it is flaky or the fault shows only at times; make it repeatable",
        )
    }
}

struct Trials<'a> {
    check: &'a Check<'a>,
    bench: &'a mut dyn Bench,
    limit: Duration,
    count: usize,
}

impl Trials<'_> {
    fn run(&mut self, what: &str, program: Option<&Path>, printing: Printing) -> Result<Ending> {
        self.count += 1;
        progress(&format!("check {}: {what}", self.count));
        let staged = self.bench.put(program)?;
        let ending = command::run(self.check.test.command, &staged, self.limit, printing);
        self.bench.clear()?;
        ending.context("can't run the check with sh")
    }

    fn passes(&mut self, what: &str, program: Option<&Path>) -> Result<bool> {
        Ok(self.run(what, program, Printing::Hidden)?.has_passed())
    }

    fn passes_with(&mut self, options: &Options, skipped: &[FunctionId]) -> Result<bool> {
        let rewritten = rewrite(self.check.input, Some(self.check.output), options, skipped)?;
        let count = counted(rewritten.functions.len() as u64, "function", "functions");
        self.passes(&format!("{count} rewritten"), rewritten.path())
    }

    fn blame(&mut self, failed: &Rewritten) -> Result<Blame> {
        let check = self.check;
        if self.passes("the output again", failed.path())? {
            return Err(check.unsteady());
        }
        let mut options = check.options.clone();
        options.detail = crate::report::Detail {
            is_summary_only: true,
            ..Default::default()
        };
        let suspects = self.suspects(failed, &options)?;
        let search = bisect::search(&suspects, |tried| {
            let mut tried = tried.to_vec();
            tried.sort_unstable();
            let mut skipped = suspects.clone();
            skipped.retain(|function| tried.binary_search(function).is_err());
            self.passes_with(&options, &skipped).map(|passes| !passes)
        })?;
        let (Search::Found(groups) | Search::TooMany(groups)) = &search else {
            return Err(check.unsteady());
        };
        let groups: Vec<Vec<_>> = with_input(check.input, |input| {
            let name = |&function| naming::name(function, input.program, &input.names);
            let names = groups.iter().map(|group| group.iter().map(name).collect());
            Ok(names.collect())
        })?;

        let remedy = if let Search::Found(_) = search {
            let pattern = naming::union(groups.iter().flatten(), &options.skip_functions);
            options.skip_functions = vec![pattern.clone()];
            if groups.is_empty() || !self.passes_with(&options, &[])? {
                return Err(check.unsteady());
            }
            Ok(pattern)
        } else {
            Err(check.error(&format!(
                "more than {MOST_AT_FAULT} functions are at fault, so the search stopped; skip whole families of them with --skip-funcs"
            )))
        };
        let shown = |group: Vec<naming::Named>| group.into_iter().map(|it| it.shown).collect();
        Ok(Blame {
            groups: groups.into_iter().map(shown).collect(),
            remedy,
        })
    }

    /// Functions whose skipping makes the check pass.
    fn suspects(&mut self, failed: &Rewritten, options: &Options) -> Result<Vec<FunctionId>> {
        if self.passes_with(options, &failed.functions)? {
            return Ok(failed.functions.clone());
        }
        // A function that stays may still be patched, unless it is skipped.
        let all: Vec<_> = (0..failed.function_count as u32).map(FunctionId).collect();
        if all.len() > failed.functions.len() && self.passes_with(options, &all)? {
            return Ok(all);
        }
        if !self.passes("the input again", Some(self.check.input))? {
            return Err(self.check.unsteady());
        }
        Err(self.check.error(
            "the check fails even with every function skipped, so --skip-funcs can't help; the program or the command may depend on the file's size, headers or checksum",
        ))
    }
}
