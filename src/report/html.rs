//! The report as one HTML file. The verdict is markup; the script draws the rest from data that the page carries.

use askama::Template;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::heat::CACHE_LINE;
use super::wording::{bytes, clipped, shown_name};
use super::{Change, Code, Destination, FunctionReport, HeatMap, Report};
use crate::ir::address_map::Temperature;
use rbolt_common::page::number::{count, counted, percent, quantity};
use rbolt_common::text::printable;

const LONGEST_SYMBOL: usize = 400;
/// Of a function that comes without its code.
const LONGEST_LISTED_NAME: usize = 200;
/// Of a function that a listing refers to.
const LONGEST_REFERENCE: usize = 100;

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
    show: fn(u64) -> String,
}

/// Arrays stand in for objects wherever there are many. `templates/data.js` names their fields.
#[derive(Serialize)]
struct Data<'a> {
    heat_map: &'a HeatMap,
    functions: Vec<Row>,
}

#[derive(Serialize)]
struct Row(
    String,
    String,
    [u64; 5],
    f32,
    Vec<(Temperature, u64, u64, usize)>,
    Option<Listing>,
);

#[derive(Serialize)]
struct Listing {
    explanation: String,
    split_index: u32,
    candidates: Vec<(u32, u32, f32, f32)>,
    old_order: Vec<u32>,
    new_order: Vec<u32>,
    blocks: Vec<BlockRow>,
    lines: Vec<(String, String)>,
}

#[derive(Serialize)]
struct BlockRow(
    u64,
    Option<(u64, u64)>,
    Option<(u64, u64)>,
    Option<u32>,
    /// Each address counts from the one before, and the first from the function's.
    Vec<(i64, String, Option<u32>)>,
    Vec<(Destination, u64, Option<&'static str>, Option<&'static str>)>,
);

impl Report {
    pub(crate) fn write_html(&self, out: &mut impl std::io::Write) -> std::io::Result<()> {
        let data = Data {
            heat_map: &self.heat_map,
            functions: self
                .functions
                .par_iter()
                .map(|function| self.row(function))
                .collect(),
        };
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
            // Only these two can end a script element or change how it is read.
            data: serde_json::to_string(&data)?
                .replace("</", "<\\/")
                .replace("<!", "<\\u0021"),
        };
        page.write_into(out)
    }

    fn measures(&self) -> Vec<Measure> {
        let summary = &self.summary;
        let measure = |title, note: &str, change, show| Measure {
            title,
            note: note.to_owned(),
            change,
            show,
        };
        let lines = format!("Estimate: the {CACHE_LINE}-byte lines that hold 99% of execution");
        let mut measures = vec![
            measure(
                "Taken branches",
                "Estimate: from the profile, in optimized functions",
                summary.taken_branches,
                (|number| quantity(number as f64)) as fn(u64) -> String,
            ),
            measure("Cache lines", &lines, summary.cache_lines, count),
            measure(
                "Pages",
                "Estimate: the 4 KiB pages that hold 99% of execution",
                summary.pages,
                count,
            ),
            measure(
                "File size",
                "Exact: the whole file, old code included",
                summary.file_bytes,
                bytes,
            ),
        ];
        measures.retain(|measure| measure.change.before != 0);
        measures
    }

    fn row(&self, function: &FunctionReport) -> Row {
        let mut name = shown_name(&function.name);
        let mut symbol = String::new();
        // Names in full would be half of a large program's page.
        match function.code {
            Some(_) if name != printable(&function.name) => {
                symbol = clipped(&function.name, LONGEST_SYMBOL);
            }
            Some(_) => {}
            None => name = clipped(&name, LONGEST_LISTED_NAME),
        }
        let taken = function.taken_branches;
        Row(
            name,
            symbol,
            [
                function.address,
                function.size,
                function.calls,
                taken.before,
                taken.after,
            ],
            function.profile_share as f32,
            (function.fragments.iter())
                .map(|fragment| {
                    (
                        fragment.kind,
                        fragment.address,
                        fragment.size,
                        fragment.blocks,
                    )
                })
                .collect(),
            function
                .code
                .as_ref()
                .map(|code| self.listing(function, code)),
        )
    }

    fn listing(&self, function: &FunctionReport, code: &Code) -> Listing {
        let mut references = FxHashMap::default();
        let mut previous = function.address;
        let mut blocks = Vec::new();
        for block in &code.blocks {
            let instructions = block.instructions.iter().map(|instruction| {
                let mut text = instruction.text.clone();
                if let Some(symbol) = &instruction.symbol {
                    let reference = references
                        .entry(symbol)
                        .or_insert_with(|| clipped(&shown_name(symbol), LONGEST_REFERENCE));
                    text.extend([" <", reference, ">"]);
                }
                let step = instruction.address.wrapping_sub(previous) as i64;
                previous = instruction.address;
                (step, text, instruction.line)
            });
            let jumps = block.jumps.iter().map(|jump| {
                let to = match jump.to {
                    Destination::Block(number) => Destination::Block(number),
                    _ => Destination::Elsewhere(clipped(&jump.to.shown(), LONGEST_REFERENCE)),
                };
                (to, jump.count, jump.before, jump.after)
            });
            let [old, new] = [block.old, block.new]
                .map(|extent| extent.map(|extent| (extent.address, extent.size)));
            blocks.push(BlockRow(
                block.count,
                old,
                new,
                block.fragment,
                instructions.collect(),
                jumps.collect(),
            ));
        }
        let candidates = function.candidates.iter().filter_map(|candidate| {
            let [local, cover, _] = candidate.gains(function.candidates.last()?);
            Some((
                candidate.index,
                candidate.hot_bytes,
                local as f32,
                cover as f32,
            ))
        });
        Listing {
            explanation: self.explain_split(function),
            split_index: function.split_index,
            candidates: candidates.collect(),
            old_order: code.old_order.clone(),
            new_order: code.new_order.clone(),
            blocks,
            lines: code
                .lines
                .iter()
                .map(|line| (line.place(), line.shown_text()))
                .collect(),
        }
    }
}

impl Html<'_> {
    fn program_name(&self) -> String {
        printable(self.report.input.rsplit('/').next().unwrap_or_default()).into_owned()
    }

    fn warning_count(&self) -> String {
        counted(self.report.warnings.len() as u64, "warning", "warnings")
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
                (self.show)(value),
                value as f64 / before.max(after) as f64,
            )
        })
    }
}
