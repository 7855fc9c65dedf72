//! Control-flow graphs in Graphviz's DOT language.

use std::io::{self, Write};

use super::wording::{clipped, shown_count, shown_name};
use super::{BlockReport, Code, Destination, FunctionReport, Report};
use crate::ir::address_map::Temperature;

/// Graphviz can't read a string of over 16 KB, and nobody can read such a node.
const MOST_INSTRUCTIONS: usize = 24;
const LONGEST_LINE: usize = 56;

impl Report {
    pub(crate) fn has_graphs(&self) -> bool {
        self.requested().next().is_some()
    }

    /// One graph for each function that `--report-function` names.
    pub(crate) fn write_dot(&self, out: &mut impl Write) -> io::Result<()> {
        self.requested()
            .try_for_each(|(function, code)| write_graph(out, function, code))
    }
}

fn write_graph(out: &mut impl Write, function: &FunctionReport, code: &Code) -> io::Result<()> {
    writeln!(out, "digraph function_{:x} {{", function.address)?;
    let name = escaped(&shown_name(&function.name));
    writeln!(
        out,
        "  graph [label=\"{name}\", labelloc=t, fontname=monospace];"
    )?;
    writeln!(
        out,
        "  node [shape=box, style=filled, fontname=monospace, fontsize=10];"
    )?;
    writeln!(out, "  edge [fontname=monospace, fontsize=9];")?;
    let hottest = code.blocks.iter().map(|block| block.count).max();
    let hottest = hottest.unwrap_or(0).max(1) as f64;
    for (number, block) in (0..).zip(&code.blocks) {
        let color = match function.kind_of(block) {
            Some(Temperature::Hot) => "#f9cdc4",
            Some(Temperature::Warm) => "#fce8b4",
            Some(Temperature::Cold) => "#d6e5f5",
            None => "#eeeeee",
        };
        let label = label(function.block_title(number, block), block);
        writeln!(
            out,
            "  b{number} [label=\"{label}\", fillcolor=\"{color}\"];"
        )?;
        for (position, jump) in block.jumps.iter().enumerate() {
            let to = match jump.to {
                Destination::Block(to) => format!("b{to}"),
                Destination::Elsewhere(_) => {
                    let node = format!("exit{number}_{position}");
                    let name = escaped(&clipped(&jump.to.shown(), LONGEST_LINE));
                    writeln!(out, "  {node} [label=\"{name}\", style=rounded];")?;
                    node
                }
            };
            writeln!(
                out,
                "  b{number} -> {to} [label=\" {} {}\", penwidth={:.1}, style={}];",
                jump.after.unwrap_or("falls"),
                shown_count(jump.count, jump.count_source).unwrap_or_default(),
                1.0 + 3.0 * (jump.count as f64 / hottest).min(1.0).sqrt(),
                if jump.count == 0 && jump.count_source.is_some() {
                    "dashed"
                } else {
                    "solid"
                }
            )?;
        }
    }
    writeln!(out, "}}")
}

fn label(title: String, block: &BlockReport) -> String {
    let shown = block.instructions.iter().take(MOST_INSTRUCTIONS);
    let lines = shown.map(|instruction| match &instruction.symbol {
        Some(symbol) => format!("{} <{}>", instruction.text, shown_name(symbol)),
        None => instruction.text.clone(),
    });
    let more = block.instructions.len().saturating_sub(MOST_INSTRUCTIONS);
    std::iter::once(title)
        .chain(lines)
        .chain((more != 0).then(|| format!("and {more} more")))
        .map(|line| escaped(&clipped(&line, LONGEST_LINE)) + "\\l")
        .collect()
}

/// Labels give a meaning to backslashes and to HTML's entities.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}
