//! Trains an application's files together.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use rbolt_common::messages::progress;

use super::shares::{Shares, Survey, counted_in};
use super::site::{Purpose, Replacement};
use super::{Fate, Job};
use crate::arch;
use crate::driver::instrument::instrument;
use crate::driver::training::{Training, has_counts};
use crate::elf::MappedFile;
use crate::instrument::Settings;
use crate::measure::opened::Opened;
use crate::report::application::{Action, Basis};
use crate::report::coverage::ENOUGH_SAMPLES;

const ADVICE: &str = "it passed before the files were instrumented. It runs twice, so it must start afresh each time; if it does, --shuffle 1 --check with the same command finds the functions to skip";
/// Unsampled files with less of the counts than this can't upset shares of time.
const NEGLIGIBLE_SHARE: f64 = 0.01;

pub(super) fn is_executable(path: &Path) -> bool {
    MappedFile::open(path).is_ok_and(|it| arch::parse(&it.bytes).is_ok_and(|it| it.is_executable()))
}

impl Job<'_> {
    /// Gives the members to optimize.
    pub fn train(&mut self, training: &mut Training) -> Result<Vec<usize>> {
        progress("running the workload, to see which files it uses");
        let survey = Survey::take(&mut *self.site, training)?;
        let outsiders = survey
            .samples
            .elsewhere
            .iter()
            .filter(|it| it.1 >= ENOUGH_SAMPLES as f64);
        let outsider = outsiders.max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| &it.0);
        if survey.used.is_empty() {
            let remedy = match outsider {
                Some(file) => format!("it spent most time in {}; {}", file.display(), self.site.remedy(file)),
                None => "name the folder in the command as {}, and run a file in it that is no link to elsewhere".to_owned(),
            };
            bail!(
                "the workload used no program or library in {}; {remedy}",
                self.input.display()
            );
        }
        self.site.note_bypassed(&survey.bypassed);
        let usable = self.without_refused(survey.used.clone())?;
        let (unseen, seen): (Vec<_>, Vec<_>) =
            usable.iter().partition(|it| survey.unseen.contains(it));
        let candidates = match survey.can_rank() {
            true => [survey.samples.hottest(seen), unseen.clone()].concat(),
            false => usable,
        };
        self.shares = survey.samples.clone();
        if candidates.is_empty() {
            return Ok(candidates);
        }

        let mut ran = self.count(&candidates, training, &survey)?;
        let (is_any_trained, mut counts) = (
            !ran.is_empty(),
            Shares::zero(Basis::Branches, self.fates.len()),
        );
        for &member in &ran {
            counts.members[member] = counted_in(&self.profiles[member][0]);
            if counts.members[member] == 0.0 {
                self.note_idle(member, &survey);
            }
        }
        ran.retain(|&member| counts.members[member] != 0.0);
        if ran.is_empty() && is_any_trained {
            return Err(self.no_counts(&survey));
        }
        let sum = |members: &[usize]| members.iter().map(|&it| counts.members[it]).sum::<f64>();
        if survey.can_rank() && sum(&unseen) <= NEGLIGIBLE_SHARE * sum(&ran) {
            return Ok(ran.into_iter().filter(|it| !unseen.contains(it)).collect());
        }
        // Samples that are too few to rank the members may well show that the work is elsewhere.
        if outsider.is_some() && sum(&unseen) == 0.0 {
            self.warn_of_coverage();
        }
        self.shares = counts;
        Ok(self.shares.hottest(ran))
    }

    fn no_counts(&self, survey: &Survey) -> anyhow::Error {
        match survey.bypassed.first() {
            Some(&member) => anyhow!(
                "the workload ran {}, and not its copy; name the folder in the command as {{}}, or if its files hold that path, optimize it in place",
                self.site.members()[member].source.display()
            ),
            None => anyhow!(
                "the workload left no counts: it ran none of the instrumented files, or none after its reset, or ran them where they can't write to {}",
                std::env::temp_dir().display()
            ),
        }
    }

    /// For a member that was used in the survey, and has no counts.
    fn note_idle(&mut self, member: usize, survey: &Survey) {
        self.profiles[member].clear();
        self.fates[member] = Fate::Kept(Action::Cold, "it left no counts".to_owned());
        if survey.bypassed.contains(&member) {
            let source = self.site.members()[member].source.display();
            self.report.warnings.push(format!("the workload ran {source}, and not its copy; if the folder's files hold that path, optimize it in place"));
            self.fates[member] = Fate::Kept(
                Action::Refused,
                "the workload ran the original, by its absolute path".to_owned(),
            );
        }
    }

    /// Runs the workload on instrumented copies of these members. Gives those that have a folder of counts.
    fn count(
        &mut self,
        members: &[usize],
        training: &mut Training,
        survey: &Survey,
    ) -> Result<Vec<usize>> {
        for member in [members, &self.site.escorts(members)].concat() {
            self.profiles[member] = vec![training.add_folder()?];
        }
        let add_probes = |job: &Self, member: usize| {
            let (output, search_path) = (
                job.site.scratch().join(format!("instrumented-{member}")),
                job.site.search_path(member),
            );
            let settings = Settings {
                expects_threads: survey.is_parallel,
                search_path: search_path.as_deref(),
                verifies: !job.options.skip_verification,
                ..Settings::new(&job.profiles[member][0], &job.options.skip_functions)
            };
            instrument(&job.site.members()[member].source, &output, &settings).map(|_| output)
        };
        let replacements: Vec<Replacement> = self.each(members, "instrumenting", add_probes)?;
        while !replacements.is_empty() {
            progress("running the workload, to count its branches");
            let subject = self.site.set_up(Purpose::Training, &replacements)?;
            let opened = Opened::watch(replacements.iter().map(|it| self.site.place(it.0)));
            training.run(&subject, false, ADVICE)?;
            let is_shut_out =
                replacements
                    .iter()
                    .zip(opened.finish())
                    .any(|((member, file), is_opened)| {
                        is_opened == Some(true)
                            && !has_counts(&self.profiles[*member][0])
                            && is_executable(file)
                    });
            self.site.clear()?;
            if !is_shut_out || !training.open_to_others() {
                break;
            }
        }
        // They are large.
        replacements
            .iter()
            .for_each(|(_, file)| drop(std::fs::remove_file(file)));
        Ok(replacements.into_iter().map(|it| it.0).collect())
    }
}
