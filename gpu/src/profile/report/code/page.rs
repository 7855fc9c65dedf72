//! Lays out the functions, their hottest loops, and their trees.

use std::cmp::Reverse;

use super::matching::MatchedBy;
use super::tree::{HOT_PERCENT, Heat, Node};
use super::{Code, FunctionSummary};
use crate::profile::report::page::{kernel_name, short_name, tally_cells, tally_columns};
use crate::profile::report::samples::Samples;
use rbolt_common::page::number::{counted, percent};
use rbolt_common::page::{Cell, Column, Part, Section, Table};

/// The JSON has the trees of the rest.
const MOST_TREES: usize = 20;
const DEEPEST_INDENT: u32 = 16;

impl Code {
    pub fn section(&self, samples: &Samples) -> Section {
        let (total, stochastic) = (samples.all.total, samples.stochastic > 0);
        let mut section = Section::new("Code");
        for warning in &self.warnings {
            section.add(Part::Warning(warning.clone()));
        }
        if let Some(first) = self.unmatched_kernels.first() {
            let kernels = counted(
                self.unmatched_kernels.len() as u64,
                "kernel is",
                "kernels are",
            );
            section.add(Part::Warning(format!(
                "{kernels} not in the code given; the first is {}.",
                short_name(first)
            )));
        }
        if total == 0 {
            section.add(Part::Text(
                "The profile has no PC samples, so no block can be called hot or cold.".to_owned(),
            ));
        } else if self.unattributed_samples > 0 {
            let share = percent(self.unattributed_samples as f64 / total as f64);
            section.add(Part::Warning(format!(
                "{share} of the samples are not placed in a block."
            )));
        }
        section.add(Part::Table(self.function_table(total)));
        section.add_table("Hottest loops", self.loop_table(total, stochastic));
        let sampled = self
            .functions
            .iter()
            .filter(|function| !function.tree.is_empty());
        for (position, function) in sampled.take(MOST_TREES).enumerate() {
            section.add(Part::HeadingOf("Inside", kernel_name(&function.name)));
            if position == 0 {
                section.add(Part::Text(format!(
                    "Hot blocks hold {HOT_PERCENT}% of the function's samples, warm ones the rest, and cold \
                     ones none. A loop or branch counts all that is inside it."
                )));
            }
            section.add(Part::Table(tree_table(function, stochastic)));
        }
        section
    }

    fn function_table(&self, total: u64) -> Table {
        let mut columns = vec![Column::name("Function")];
        columns.extend(["Bytes", "Blocks", "Loops"].map(Column::number));
        if total > 0 {
            columns.extend(["Share", "Hot bytes"].map(Column::number));
        }
        columns.extend([
            Column::text("Target"),
            Column::text("Found by"),
            Column::text("File").html_only(),
        ]);
        let mut table = Table::new("functions", columns).ranked();
        for function in &self.functions {
            let mut row = vec![kernel_name(&function.name), Cell::count(function.bytes)];
            row.extend(
                [function.blocks, function.loops]
                    .map(|found| found.map_or_else(Cell::absent, Cell::count)),
            );
            if total > 0 {
                let hot = function
                    .tree
                    .iter()
                    .filter(|node| node.heat == Some(Heat::Hot));
                row.push(Cell::share(function.samples.total as f64, total as f64));
                row.push(Cell::count(hot.map(|node| node.bytes).sum()));
            }
            let matched_by = if function.matched_by == MatchedBy::Uri {
                "URI"
            } else {
                "name"
            };
            row.extend([&function.target, matched_by, &function.file].map(Cell::text));
            table.rows.push(row);
        }
        table
    }

    fn loop_table(&self, total: u64, stochastic: bool) -> Table {
        let mut loops = Vec::new();
        for function in &self.functions {
            let sampled = function
                .tree
                .iter()
                .filter(|node| node.kind == "loop" && node.samples.total > 0);
            loops.extend(sampled.map(|node| (function, node)));
        }
        loops.sort_by_key(|(_, node)| Reverse(node.samples.total));
        let first = vec![
            Column::name("Function"),
            Column::number("Header"),
            Column::number("Bytes"),
        ];
        let mut table = Table::new("loops", [first, tally_columns(stochastic)].concat()).ranked();
        for (function, node) in loops {
            let first = vec![
                kernel_name(&function.name),
                node.address.map_or_else(Cell::absent, Cell::address),
                Cell::count(node.bytes),
            ];
            table
                .rows
                .push([first, tally_cells(node.samples, total, stochastic)].concat());
        }
        table
    }
}

/// A loop or branch that was never sampled takes one row.
fn tree_table(function: &FunctionSummary, stochastic: bool) -> Table {
    let first = vec![
        Column::name("Structure"),
        Column::text("Heat"),
        Column::number("Bytes"),
    ];
    let columns = [first, tally_columns(stochastic)].concat();
    let width = columns.len();
    let mut table = Table::new("blocks", columns);
    let mut nodes = function.tree.iter().peekable();
    while let Some(node) = nodes.next() {
        let is_folded = node.samples.total == 0 && node.blocks > 1;
        while is_folded && nodes.next_if(|inner| inner.depth > node.depth).is_some() {}
        let mut row = vec![Cell::text(label(node, is_folded))];
        if node.blocks > 0 {
            row.push(match node.heat.or(is_folded.then_some(Heat::Cold)) {
                Some(Heat::Hot) => Cell::text("hot").with_shade(1.0),
                Some(Heat::Warm) => Cell::text("warm").with_shade(0.35),
                Some(Heat::Cold) => Cell::text("cold"),
                None => Cell::default(),
            });
            row.push(Cell::count(node.bytes));
            row.extend(tally_cells(
                node.samples,
                function.samples.total,
                stochastic,
            ));
        }
        row.resize(width, Cell::default());
        table.rows.push(row);
    }
    table
}

fn label(node: &Node, is_folded: bool) -> String {
    let mut label = "  ".repeat(node.depth.min(DEEPEST_INDENT) as usize) + &node.text;
    if let Some(address) = node.address.filter(|_| node.kind != "if") {
        label += &format!(" {address:#x}");
    }
    if is_folded {
        label += &format!(" ({} blocks)", node.blocks);
    }
    label
}
