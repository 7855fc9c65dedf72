//! What a run did to a whole application: each file's share of the workload, and its own report if it has one.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rbolt_common::page::number::{count, counted, percent};
use rbolt_common::page::{Cell, Column, Page, Part, Section, Table};
use rbolt_common::text::printable;
use serde::Serialize;

use super::Report;
use super::wording::bytes;

const SCHEMA_VERSION: u32 = 1;
/// The summary lists no smaller share of a file that stays as it is, and no more files than this.
const NOTABLE_SHARE: f64 = 0.01;
const MOST_LINES: usize = 20;
/// A longer path doesn't widen its column.
const WIDEST_PATH: usize = 60;

/// What shares are shares of.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Samples of all the workload's processes.
    Time,
    /// The branches and calls in the files that were counted.
    Branches,
    /// The files were shuffled.
    None,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Optimized,
    /// It only looks for libraries elsewhere.
    Redirected,
    Cold,
    Refused,
    /// Its profile doesn't fit it.
    Unmatched,
    /// It is no part of the application.
    Outside,
}

#[derive(Serialize)]
pub struct FileReport {
    pub path: String,
    share: f64,
    action: Action,
    reason: Option<String>,
    pub report: Option<Report>,
}

#[derive(Serialize)]
pub struct ApplicationReport {
    schema_version: u32,
    input: String,
    /// `None` in a dry run.
    output: Option<String>,
    basis: Basis,
    /// Its programs and libraries, used or not.
    files_total: usize,
    /// Of the work in the application's files, the share that now runs from new code.
    covered: f64,
    pub warnings: Vec<String>,
    /// Those that the workload used, hottest first.
    pub files: Vec<FileReport>,
    #[serde(skip)]
    start: Instant,
}

impl FileReport {
    pub fn new(
        path: &Path,
        weight: f64,
        action: Action,
        reason: Option<String>,
        report: Option<Report>,
    ) -> Self {
        let is_idle = report
            .as_ref()
            .is_some_and(|it| it.summary.functions_optimized == 0);
        Self {
            path: path.display().to_string(),
            share: weight,
            action: if is_idle { Action::Redirected } else { action },
            reason,
            report,
        }
    }

    /// The share of its profile that fits it, if it was tried.
    pub fn matched(&self) -> Option<f64> {
        (self.report.as_ref().map(Report::matched))
            .or((self.action == Action::Unmatched).then_some(0.0))
    }

    fn outcome(&self) -> String {
        let reason = self.reason.as_deref().unwrap_or_default();
        match (self.action, &self.report) {
            (Action::Optimized, Some(report)) => {
                let summary = &report.summary;
                let guesses = report.notable_guesses().map_or(String::new(), |share| {
                    format!("; about {} of its execution from guesses", percent(share))
                });
                let [moved, all] = [summary.functions_optimized, summary.functions_total]
                    .map(|it| count(it as u64));
                match report.shuffle_seed {
                    Some(_) => format!("shuffled {moved} of {all} functions"),
                    None => format!(
                        "optimized {moved} of {all} functions, {} of its profile{guesses}",
                        percent(summary.profile_optimized)
                    ),
                }
            }
            (Action::Redirected, _) => "rewritten, but no function moved".to_owned(),
            (Action::Outside, _) => "not part of the application".to_owned(),
            _ => format!("kept as it is: {reason}"),
        }
    }
}

impl ApplicationReport {
    pub fn start(input: &Path, output: Option<&Path>, files_total: usize) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            input: input.display().to_string(),
            output: output.map(|it| it.display().to_string()),
            basis: Basis::None,
            files_total,
            covered: 0.0,
            warnings: Vec::new(),
            files: Vec::new(),
            start: Instant::now(),
        }
    }

    /// The shares of `files` and `elsewhere` may be in any one unit.
    pub fn complete(
        &mut self,
        basis: Basis,
        mut files: Vec<FileReport>,
        elsewhere: &[(PathBuf, f64)],
    ) {
        let sum = |files: &[FileReport]| {
            files
                .iter()
                .map(|it| it.share)
                .sum::<f64>()
                .max(f64::MIN_POSITIVE)
        };
        let rewritten = files
            .iter()
            .filter_map(|it| Some(it.share * it.report.as_ref()?.summary.profile_optimized));
        self.covered = rewritten.fold(0.0, |a, b| a + b) / sum(&files);
        let outsiders = elsewhere.iter().filter(|it| it.1 != 0.0);
        files.extend(
            outsiders
                .map(|(path, weight)| FileReport::new(path, *weight, Action::Outside, None, None)),
        );
        files.sort_by(|a, b| b.share.total_cmp(&a.share));
        // Most warnings hold for many files alike.
        let (total, mut files_of) = (sum(&files), BTreeMap::<String, Vec<String>>::new());
        for file in &mut files {
            file.share /= total;
            if let Some(report) = &mut file.report {
                report.output = self.output.as_ref().map(|_| file.path.clone());
                for warning in &report.warnings {
                    files_of
                        .entry(warning.clone())
                        .or_default()
                        .push(file.path.clone());
                }
            }
        }
        if files.iter().all(|it| it.action != Action::Optimized) {
            self.warnings.push(
                "no file could be optimized, so the output runs as the input does".to_owned(),
            );
        }
        self.warnings.extend(
            files_of
                .into_iter()
                .map(|(warning, files)| match files.len() - 1 {
                    0 => format!("{}: {warning}", files[0]),
                    more => format!(
                        "{} and {}: {warning}",
                        files[0],
                        counted(more as u64, "other file", "other files")
                    ),
                }),
        );
        (self.basis, self.files) = (basis, files);
    }

    fn headline(&self) -> String {
        let optimized = self
            .files
            .iter()
            .filter(|it| it.action == Action::Optimized)
            .count();
        let files = format!(
            "{} of {}",
            count(optimized as u64),
            counted(self.files_total as u64, "file", "files")
        );
        match self.basis {
            Basis::Time => format!(
                "optimized {files}, {} of the workload's time in the application",
                percent(self.covered)
            ),
            Basis::Branches => format!(
                "optimized {files}, {} of the branches counted in the application",
                percent(self.covered)
            ),
            Basis::None => format!("shuffled {files}"),
        }
    }

    /// `page_of` gives the path of a file's own page.
    pub fn to_html(&self, page_of: impl Fn(usize) -> String) -> String {
        let share = if self.basis == Basis::Time {
            "Share of time"
        } else {
            "Share of branches"
        };
        let columns = vec![
            Column::name("File"),
            Column::number(share),
            Column::text("What was done"),
            Column::number("Size"),
            Column::name("Its report"),
        ];
        let mut table = Table::new("files", columns).ranked();
        for (rank, file) in self.files.iter().enumerate() {
            let size = file.report.as_ref().map(|it| it.summary.file_bytes);
            table.rows.push(vec![
                Cell::text(&file.path),
                Cell::share(file.share, f64::from(self.basis != Basis::None)),
                Cell::text(file.outcome()),
                size.map_or(Cell::absent(), |it| {
                    Cell::number(
                        it.after as f64,
                        format!("{} to {}", bytes(it.before), bytes(it.after)),
                    )
                }),
                size.map_or(Cell::absent(), |_| Cell::link(page_of(rank))),
            ]);
        }
        let mut section = Section::new("Files");
        (self.warnings.iter()).for_each(|warning| section.add(Part::Warning(warning.clone())));
        section.add_table("Those that the workload used", table);
        let page = Page {
            title: "rbolt report".to_owned(),
            subject: self.input.clone(),
            facts: vec![("Result".to_owned(), self.headline())],
            sections: vec![section],
        };
        page.to_html()
    }
}

impl fmt::Display for ApplicationReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.headline())?;
        let is_notable = |it: &&FileReport| {
            it.share >= NOTABLE_SHARE || !matches!(it.action, Action::Cold | Action::Outside)
        };
        let mut lines = Vec::from_iter(self.files.iter().filter(is_notable));
        let mut hidden = lines.split_off(lines.len().min(MOST_LINES));
        lines.extend(hidden.extract_if(.., |it| it.action == Action::Refused));
        let width = lines
            .iter()
            .map(|it| it.path.chars().count())
            .filter(|&it| it <= WIDEST_PATH)
            .max()
            .unwrap_or(0);
        for file in &lines {
            let share = if self.basis == Basis::None {
                String::new()
            } else {
                percent(file.share)
            };
            writeln!(
                out,
                "{share:>7}  {:width$}  {}",
                printable(&file.path),
                printable(&file.outcome())
            )?;
        }
        if !hidden.is_empty() {
            writeln!(
                out,
                "{:>7}  and {} more, which --report=FILE lists",
                "",
                count(hidden.len() as u64)
            )?;
        }
        let seconds = self.start.elapsed().as_secs_f64();
        match &self.output {
            Some(output) => writeln!(out, "wrote {} in {seconds:.1} s", printable(output)),
            None => writeln!(out, "wrote nothing; the dry run took {seconds:.1} s"),
        }
    }
}
