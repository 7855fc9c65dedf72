//! The pipeline for a whole application: a folder, or a program with its libraries.
//!
//! A first run of the workload shows which files it uses. Those are instrumented, and trained together in a second run.
//! Then each that is worth it goes through the pipeline for one file.

mod checking;
mod folder;
mod libraries;
mod shares;
mod site;
mod train;
mod tree;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rbolt_common::messages::progress;

pub use self::folder::Folder;
pub use self::libraries::Libraries;
use self::shares::Shares;
use self::site::Replacement;
pub use self::site::Site;
use super::optimize::rewrite;
use super::options::Options;
use crate::arch;
use crate::base::error::{Error, ErrorKind};
use crate::elf::{MappedFile, check_rewritable};
use crate::report::Report;
use crate::report::application::{Action, ApplicationReport, Basis, FileReport};
use crate::report::coverage::Rival;
use crate::report::wording::bytes;

/// What becomes of a member.
enum Fate {
    Unused,
    /// It was used, and this is why it stays as it is.
    Kept(Action, String),
    Rewritten(Box<Report>),
}

/// An application on its way. Dropped, it leaves nothing.
pub struct Job<'j> {
    site: Box<dyn Site>,
    input: &'j Path,
    /// `None` in a dry run.
    output: Option<&'j Path>,
    options: &'j Options,
    shares: Shares,
    /// These are by member.
    profiles: Vec<Vec<PathBuf>>,
    fates: Vec<Fate>,
    report: ApplicationReport,
}

impl<'j> Job<'j> {
    pub fn new(
        site: Box<dyn Site>,
        input: &'j Path,
        output: Option<&'j Path>,
        options: &'j Options,
    ) -> Self {
        let count = site.members().len();
        Self {
            site,
            input,
            output,
            options,
            shares: Shares::zero(Basis::None, count),
            profiles: vec![Vec::new(); count],
            fates: (0..count).map(|_| Fate::Unused).collect(),
            report: ApplicationReport::start(input, output, count),
        }
    }

    /// Gives the members to optimize.
    pub fn read_profiles(&mut self) -> Result<Vec<usize>> {
        progress("reading the profiles");
        (self.shares, self.profiles) =
            shares::from_profiles(self.site.members(), &self.options.sources())?;
        let used =
            Vec::from_iter((0..self.fates.len()).filter(|&it| !self.profiles[it].is_empty()));
        ensure!(
            !used.is_empty(),
            "{}: the profiles are of none of its files; `rbolt profile show` says what they hold, and an fdata file must have its file's name",
            self.input.display()
        );
        let usable = self.without_refused(used)?;
        Ok(self.shares.hottest(usable))
    }

    pub fn everything(&mut self) -> Result<Vec<usize>> {
        self.without_refused((0..self.fates.len()).collect())
    }

    /// Notes the reason for each that is refused. Until they are rewritten, the rest count as cold.
    fn without_refused(&mut self, mut members: Vec<usize>) -> Result<Vec<usize>> {
        for &member in &members {
            let file = MappedFile::open(&self.site.members()[member].source)?;
            self.fates[member] = match arch::parse(&file.bytes).and_then(|it| check_rewritable(&it))
            {
                Ok(()) => Fate::Kept(Action::Cold, "it does too little of the work".to_owned()),
                Err(error) => Fate::Kept(Action::Refused, error.cause().to_owned()),
            };
        }
        members.retain(|&it| !self.is_refused(it));
        Ok(members)
    }

    fn is_refused(&self, member: usize) -> bool {
        matches!(self.fates[member], Fate::Kept(Action::Refused, _))
    }

    /// Runs `work` on each member and on their escorts. One on which it fails stays as it is, unless all need it.
    fn each<T>(
        &mut self,
        members: &[usize],
        doing: &str,
        work: impl Fn(&Self, usize) -> Result<T, Error>,
    ) -> Result<Vec<(usize, T)>> {
        let (all, needed) = (
            [members, &self.site.escorts(members)].concat(),
            self.site.escorts(&[]),
        );
        let mut done = Vec::new();
        for (number, &member) in (1..).zip(&all) {
            let (name, source) = (
                self.site.members()[member].name.display(),
                &self.site.members()[member].source,
            );
            let size = bytes(source.metadata().map_or(0, |it| it.len()));
            progress(&format!(
                "{doing} {name} ({size}), file {number} of {}",
                all.len()
            ));
            match work(self, member) {
                Ok(result) => done.push((member, result)),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Io | ErrorKind::Options)
                        || needed.contains(&member) =>
                {
                    return Err(error.into());
                }
                Err(error) => {
                    if matches!(error.kind(), ErrorKind::Verification | ErrorKind::Profile) {
                        self.report
                            .warnings
                            .push(format!("{name} stays as it is: {}", error.cause()));
                    }
                    let action = if error.kind() == ErrorKind::Profile {
                        Action::Unmatched
                    } else {
                        Action::Refused
                    };
                    self.fates[member] = Fate::Kept(action, error.cause().to_owned());
                }
            }
        }
        Ok(done)
    }

    fn options_for(&self, member: usize) -> Options {
        let mut options = Options {
            profiles: self.profiles[member].clone(),
            search_path: self.site.search_path(member),
            is_member: true,
            progress: None,
            ..self.options.clone()
        };
        options.debug.is_output_temporary = true;
        options
    }

    fn rewritten_path(&self, member: usize) -> PathBuf {
        self.site.scratch().join(format!("optimized-{member}"))
    }

    fn replacements(&self) -> Vec<Replacement> {
        let rewritten =
            (0..self.fates.len()).filter(|&it| matches!(self.fates[it], Fate::Rewritten(_)));
        rewritten
            .map(|member| (member, self.rewritten_path(member)))
            .collect()
    }

    /// With `--huge-heap`, the executables that ran are rewritten even if their libraries do the work.
    fn launchers(&mut self, chosen: &[usize]) -> Vec<usize> {
        if !self.options.huge_heap {
            return Vec::new();
        }
        let taken = [chosen, &self.site.escorts(chosen)].concat();
        let is_program = |&it: &usize| train::is_executable(&self.site.members()[it].source);
        let is_cold = |&it: &usize| matches!(self.fates[it], Fate::Kept(Action::Cold, _));
        let cold = (0..self.fates.len()).filter(|it| is_cold(it) && !taken.contains(it));
        let launchers = Vec::from_iter(cold.filter(is_program));
        if launchers.is_empty() && !taken.iter().any(is_program) {
            let warning = "--huge-heap is ignored, as it works only for executables, and none of these is known to run";
            self.report.warnings.push(warning.to_owned());
        }
        launchers.iter().for_each(|&it| self.profiles[it].clear());
        launchers
    }

    pub fn optimize(&mut self, members: &[usize]) -> Result<()> {
        let members = &[members, &self.launchers(members)].concat();
        let optimize = |job: &Self, member: usize| {
            let (input, output) = (
                &job.site.members()[member].source,
                job.rewritten_path(member),
            );
            rewrite(input, Some(&output), &job.options_for(member), &[])?.finish()
        };
        for (member, report) in self.each(members, "optimizing", optimize)? {
            self.fates[member] = Fate::Rewritten(Box::new(report));
        }
        Ok(())
    }

    /// Prepares the output, which takes its name only when the last value is called.
    pub fn assemble(mut self) -> Result<(ApplicationReport, impl FnOnce() -> Result<()>)> {
        let replacements = self.replacements();
        self.warn_of_coverage();
        self.report
            .warnings
            .extend(self.site.assemble(&replacements)?);
        let used = self
            .fates
            .into_iter()
            .zip(self.site.members())
            .zip(&self.shares.members);
        let files = used.filter_map(|((fate, member), &weight)| {
            let (action, reason, report) = match fate {
                Fate::Unused => return None,
                Fate::Kept(action, reason) => (action, Some(reason), None),
                Fate::Rewritten(report) => (Action::Optimized, None, Some(*report)),
            };
            Some(FileReport::new(
                &member.name,
                weight,
                action,
                reason,
                report,
            ))
        });
        self.report
            .complete(self.shares.basis, files.collect(), &self.shares.elsewhere);
        let site = self.site;
        Ok((self.report, move || site.finish(&replacements)))
    }

    /// If the work is mostly outside the application.
    fn warn_of_coverage(&mut self) {
        if let Some(rival) = Rival::find(self.shares.members.iter().sum(), &self.shares.elsewhere) {
            let warning = rival.warning(self.input, &self.site.remedy(&rival.path));
            self.report.warnings.insert(0, warning);
        }
    }
}
