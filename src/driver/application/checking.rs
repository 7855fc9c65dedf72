//! `--check` for an application: on all its files together, and then to find the first file at fault.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rbolt_common::messages::{progress, warn};

use super::Job;
use super::site::{Purpose, Replacement, Site};
use crate::driver::check::bisect::{Search, search};
use crate::driver::check::command::{self, Ending, Printing};
use crate::driver::check::{Bench, Blame, Check, Test};
use crate::driver::optimize::rewrite;
use crate::measure::opened::Opened;

/// One member's place, with some others already replaced.
struct Slot<'s> {
    site: &'s mut dyn Site,
    member: usize,
    others: Vec<Replacement>,
}

impl Bench for Slot<'_> {
    fn put(&mut self, program: Option<&Path>) -> Result<PathBuf> {
        let file = self.site.scratch().join("tried");
        let _ = std::fs::remove_file(&file);
        program.map_or_else(
            || std::fs::write(&file, ""),
            |it| std::fs::copy(it, &file).map(drop),
        )?;
        let all = [&self.others[..], &[(self.member, file)]].concat();
        self.site.set_up(Purpose::Check, &all)
    }

    fn clear(&mut self) -> Result<()> {
        self.site.clear()
    }
}

impl Job<'_> {
    /// The replacements of these members, and of their escorts.
    fn replacements_of(&self, members: &[usize]) -> Vec<Replacement> {
        let (escorts, mut all) = (self.site.escorts(members), self.replacements());
        all.retain(|(member, _)| {
            !members.is_empty() && (members.contains(member) || escorts.contains(member))
        });
        all
    }

    /// With whether it opened any of them.
    fn try_with(
        &mut self,
        test: Test,
        members: &[usize],
        limit: Duration,
        printing: Printing,
    ) -> Result<(Ending, bool)> {
        let subject = self
            .site
            .set_up(Purpose::Check, &self.replacements_of(members))?;
        let opened = Opened::watch(members.iter().map(|&it| self.site.place(it)));
        let ending = command::run(test.command, &subject, limit, printing)
            .context("can't run the check with sh");
        let is_used = members.is_empty() || opened.finish().iter().any(|it| *it != Some(false));
        self.site.clear()?;
        Ok((ending?, is_used))
    }

    /// `None` if it passes. Otherwise the first file at fault, and its functions.
    pub fn check(&mut self, test: Test) -> Result<Option<(PathBuf, Blame)>> {
        let name = self.output.unwrap_or(self.input);
        let (shown, all) = (
            name.display(),
            Vec::from_iter(self.replacements().iter().map(|it| it.0)),
        );
        progress("check: the input");
        let start = Instant::now();
        let (before, _) = self.try_with(
            test,
            &[],
            test.time_limit.unwrap_or(Duration::MAX),
            Printing::Hidden,
        )?;
        let limit = test.limit_after(start.elapsed());
        progress("check: the output");
        let (after, is_used) = self.try_with(test, &all, limit, Printing::Shown)?;
        if after.has_passed() {
            ensure!(
                is_used,
                "{shown}: not written: the check uses none of the optimized files; name the output in it as {{}} or $RBOLT_APP"
            );
            return Ok(None);
        }
        ensure!(
            before.has_passed(),
            "{shown}: not written: the check fails on the input too ({before}), so it tells nothing"
        );
        warn(&format!(
            "the check passes on the input, but fails on the output ({after}); looking for the files at fault"
        ));
        let fails = |tried: &[usize]| {
            progress(&format!("check: {} of {} files", tried.len(), all.len()));
            anyhow::Ok(
                !self
                    .try_with(test, tried, limit, Printing::Hidden)?
                    .0
                    .has_passed(),
            )
        };
        let (Search::Found(groups) | Search::TooMany(groups)) = search(&all, fails)? else {
            bail!(
                "{shown}: not written: the check both passes and fails on the same files; make it repeatable"
            );
        };
        let group = groups.first().with_context(|| {
            format!("{shown}: not written: too many files are at fault together")
        })?;
        let member = group[group.len() - 1];
        let mut others = self.replacements_of(group);
        others.retain(|it| it.0 != member);

        let (options, output) = (self.options_for(member), self.site.scratch().join("again"));
        let (file, input) = (
            self.site.members()[member].name.clone(),
            self.site.members()[member].source.clone(),
        );
        let check = Check {
            test,
            input: &input,
            output: &output,
            name,
            options: &options,
        };
        let mut slot = Slot {
            site: &mut *self.site,
            member,
            others,
        };
        let blame = check.run_on(&mut slot, &rewrite(&input, Some(&output), &options, &[])?);
        let blame = blame.with_context(|| format!("at fault: {}", file.display()))?;
        Ok(Some((
            file,
            blame.with_context(|| {
                format!("{shown}: not written: the check is flaky; make it repeatable")
            })?,
        )))
    }
}
