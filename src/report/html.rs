//! The report as one HTML file. The verdict is markup; the script draws the rest from data that the page carries.

use askama::Template;

use super::heat::CACHE_LINE;
use super::wording::{bytes, shown_name};
use super::{Change, ProfileKind, Report};
use rbolt_common::page::number::{count, counted, percent, quantity};
use rbolt_common::text::printable;

#[derive(Template)]
#[template(path = "report.html")]
struct Html<'a> {
    report: &'a Report,
    measures: Vec<Measure>,
    /// How many of the functions come with their code, and their share of the profile.
    with_code: (u64, f64),
    data: String,
}

/// A figure before and after.
struct Measure {
    title: &'static str,
    note: String,
    change: Change,
    /// `None` if the figures have no unit, so that only their ratio is shown.
    show: Option<fn(u64) -> String>,
}

impl Report {
    pub(crate) fn write_html(&self, out: &mut impl std::io::Write) -> std::io::Result<()> {
        let with_code = self
            .functions
            .iter()
            .filter(|function| function.code.is_some());
        let page = Html {
            report: self,
            measures: self.measures(),
            with_code: with_code.fold((0, 0.0), |(number, share), function| {
                (number + 1, share + function.profile_share)
            }),
            data: self.page_data()?,
        };
        page.write_into(out)
    }

    fn measures(&self) -> Vec<Measure> {
        let summary = &self.summary;
        let (without_guesses, with_guesses) = match summary.functions_guessed {
            0 => ("", ""),
            _ => (
                ", without those whose counts are guessed",
                ", guesses included",
            ),
        };
        let taken = match self.profile_is(ProfileKind::TimerSamples) {
            true => "Inferred from samples, which overstate the gain:",
            false => "Estimate: from the profile,",
        };
        let brief: fn(u64) -> String = |number| quantity(number as f64);
        let measures = [
            Measure {
                title: "Taken branches",
                note: format!("{taken} in optimized functions{without_guesses}"),
                change: summary.taken_branches,
                show: self.counts_have_unit().then_some(brief),
            },
            Measure {
                title: "Cache lines",
                note: format!(
                    "Estimate: the {CACHE_LINE}-byte lines that hold 99% of execution{with_guesses}"
                ),
                change: summary.cache_lines,
                show: Some(count),
            },
            Measure {
                title: "Pages",
                note: format!(
                    "Estimate: the {} pages that hold 99% of execution{with_guesses}",
                    bytes(self.page_bytes)
                ),
                change: summary.pages,
                show: Some(count),
            },
            Measure {
                title: "File size",
                note: "Exact: the whole file, old code included".to_owned(),
                change: summary.file_bytes,
                show: Some(bytes),
            },
        ];
        let known = measures.into_iter().filter(|it| it.change.before != 0);
        known.collect()
    }
}

impl Html<'_> {
    fn program_name(&self) -> String {
        printable(self.report.input.rsplit('/').next().unwrap_or_default()).into_owned()
    }

    fn verdict(&self) -> String {
        let summary = &self.report.summary;
        let (moved, total) = (
            count(summary.functions_optimized as u64),
            counted(summary.functions_total as u64, "function", "functions"),
        );
        match self.report.shuffle_seed {
            Some(seed) => {
                format!("Shuffled {moved} of {total} with seed {seed}, and without a profile.")
            }
            None => format!(
                "Optimized {} of the profile, in {moved} of {total}.",
                percent(summary.profile_optimized)
            ),
        }
    }

    /// What became of each of the program's functions.
    fn function_account(&self) -> Vec<String> {
        let summary = &self.report.summary;
        let functions = |number: usize| counted(number as u64, "function", "functions");
        let mut items = vec![format!(
            "Optimized: {}, with new code of {} hot, {} warm and {} cold.",
            functions(summary.functions_optimized),
            bytes(summary.hot_bytes),
            bytes(summary.warm_bytes),
            bytes(summary.cold_bytes)
        )];
        let doubtful = [
            (
                "inferred",
                summary.functions_inferred,
                summary.execution_inferred,
            ),
            (
                "guessed",
                summary.functions_guessed,
                summary.execution_guessed,
            ),
        ];
        for (source, number, share) in doubtful.into_iter().filter(|it| it.1 != 0) {
            let (number, share) = (count(number as u64), percent(share));
            items[0] += &format!(
                " Counts are {source} for {number} of them, with about {share} of execution."
            );
        }
        if summary.functions_left_alone != 0 {
            items.push(format!(
                "Left alone: {}.",
                functions(summary.functions_left_alone)
            ));
        }
        if summary.functions_unseen != 0 {
            let is_complete = self.report.caveat().is_none()
                && summary.functions_guessed == 0
                && summary.profile_stale == 0.0;
            items.push(format!(
                "{}: {} in {}, which stay where they were and are not listed.",
                if is_complete {
                    "Never ran in the profile"
                } else {
                    "Not seen to run"
                },
                functions(summary.functions_unseen),
                bytes(summary.unseen_bytes)
            ));
        }
        items
    }

    /// What makes the output's size differ from the input's.
    fn size_account(&self) -> String {
        let summary = &self.report.summary;
        let (Change { before, after }, growth) = (summary.file_bytes, summary.file_growth);
        let causes = [
            (
                growth.static_relocations,
                "static relocations (which describe only the input)",
            ),
            (growth.code, "new code"),
            (growth.debug_information, "debug information"),
            (growth.other, "tables, symbols and padding"),
        ];
        let causes = causes.iter().filter(|(size, _)| *size != 0);
        let causes: Vec<_> = causes
            .map(|(size, cause)| {
                let sign = if *size < 0 { '−' } else { '+' };
                format!("{sign}{} of {cause}", bytes(size.unsigned_abs()))
            })
            .collect();
        format!(
            "The file {} by {}: {}.",
            if after < before { "shrank" } else { "grew" },
            bytes(after.abs_diff(before)),
            causes.join("; ")
        )
    }
}

impl Measure {
    fn headline(&self) -> String {
        match self.change.relative().unwrap_or(0.0) {
            0.0 => "No change".to_owned(),
            relative if relative.abs() < 0.0005 => "Under 0.1%".to_owned(),
            relative => format!("{:+.1}%", 100.0 * relative).replace('-', "−"),
        }
    }

    /// For before and after: a label, the figure, and its bar's length from 0 to 1.
    fn bars(&self) -> [(&'static str, String, f64); 2] {
        let Change { before, after } = self.change;
        [("Before", before), ("After", after)].map(|(label, value)| {
            (
                label,
                self.show
                    .map_or_else(|| percent(value as f64 / before as f64), |show| show(value)),
                value as f64 / before.max(after) as f64,
            )
        })
    }
}
