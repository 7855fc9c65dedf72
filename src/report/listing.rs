//! One function in full, on the terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::wording::{doubt, kind_name, shown_count, shown_name, signed};
use super::{BlockReport, Code, Extent, FunctionReport, Report};
use crate::ir::provenance::CountSource;
use rbolt_common::page::number::{count, counted, percent};
use rbolt_common::text::printable;

const WIDTH: usize = 100;
/// Of each half of a candidate's bar.
const BAR_WIDTH: usize = 12;

impl Report {
    /// The functions that `--report-function` names.
    pub(crate) fn write_requested(&self, out: &mut impl Write) -> io::Result<()> {
        for (function, code) in self.requested() {
            write_figures(out, function, self.counts_have_unit())?;
            for caveat in self.caveat().into_iter().chain(self.share_caveat()) {
                write_wrapped(out, "  ", caveat.split(' '))?;
            }
            writeln!(out)?;
            write_wrapped(out, "", function.explain_split().split(' '))?;
            write_candidates(out, function)?;
            write_orders(out, function, code)?;
            let blocks = (0..).zip(&code.blocks);
            let not_copied =
                blocks.filter_map(|(number, block)| block.new.is_none().then_some(number));
            for number in code.new_order.iter().copied().chain(not_copied) {
                let block = &code.blocks[number as usize];
                write!(out, "\n{}: ", function.block_title(number, block))?;
                write_block(out, code, block)?;
            }
            writeln!(out)?;
        }
        for left in self.left_alone.iter().filter(|left| left.is_requested) {
            let (name, share) = (shown_name(&left.name), percent(left.profile_share));
            writeln!(
                out,
                "{name}\n  {share} of the profile; left alone: {}\n",
                left.explanation
            )?;
        }
        Ok(())
    }
}

/// `has_unit` says that counts are numbers of runs.
fn write_figures(
    out: &mut impl Write,
    function: &FunctionReport,
    has_unit: bool,
) -> io::Result<()> {
    writeln!(out, "{}", shown_name(&function.name))?;
    if let Some(source) = function.calls_source {
        let share = match function.profile_share {
            0.0 => "not in the profile".to_owned(),
            share => format!("{} of the profile", percent(share)),
        };
        let calls = match has_unit || source == CountSource::Counted {
            true => counted(function.calls, "call", "calls") + &doubt(source),
            false => "calls unknown".to_owned(),
        };
        writeln!(out, "  {share}, {calls}")?;
    }
    if let Some(source) = function.count_source {
        let (taken, doubt) = (function.taken_branches, doubt(source));
        writeln!(
            out,
            "  {} of execution; taken branches: {} before, {} after{doubt}",
            percent(function.execution_share),
            count(taken.before),
            count(taken.after)
        )?;
    }
    let size = counted(function.size, "byte", "bytes");
    writeln!(out, "  old   {:#x}, {size}", function.address)?;
    for fragment in &function.fragments {
        writeln!(
            out,
            "  {:5} {:#x}, {}, {}",
            kind_name(Some(fragment.kind)),
            fragment.address,
            counted(fragment.size, "byte", "bytes"),
            counted(fragment.blocks as u64, "block", "blocks")
        )?;
    }
    Ok(())
}

fn write_candidates(out: &mut impl Write, function: &FunctionReport) -> io::Result<()> {
    let [_, .., whole] = function.candidates.as_slice() else {
        return Ok(());
    };
    let sums = (function.candidates.iter()).map(|candidate| candidate.gains(whole)[2]);
    let largest = sums.fold(f64::MIN_POSITIVE, |largest, sum| largest.max(sum.abs()));
    writeln!(
        out,
        "\nscores, against keeping hot every block with a count above 0:"
    )?;
    writeln!(
        out,
        "  hot blocks  hot bytes  LocalScore  CoverCallScore         sum"
    )?;
    for candidate in &function.candidates {
        let gains = candidate.gains(whole);
        let [local, cover, sum] = gains.map(signed);
        // Losses dwarf gains, so the root keeps the gains in sight.
        let length = ((gains[2].abs() / largest).sqrt() * BAR_WIDTH as f64).ceil() as usize;
        let (loss, gain) = match gains[2] < 0.0 {
            true => ("-".repeat(length), String::new()),
            false => (String::new(), "+".repeat(length)),
        };
        let mark = if candidate.index == function.split_index {
            " chosen"
        } else {
            ""
        };
        writeln!(
            out,
            "  {:>10} {:>10} {local:>11} {cover:>15} {sum:>11}  {loss:>BAR_WIDTH$}|{gain}{mark}",
            candidate.index + 1,
            candidate.hot_bytes
        )?;
    }
    writeln!(
        out,
        "The highest sum wins, and a tie goes to the candidate with more hot blocks."
    )?;
    match function.explain_hot_bytes() {
        Some(note) => write_wrapped(out, "", note.split(' ')),
        None => Ok(()),
    }
}

fn write_orders(out: &mut impl Write, function: &FunctionReport, code: &Code) -> io::Result<()> {
    writeln!(out)?;
    write_wrapped(out, "old order: ", runs(&code.old_order))?;
    let mut rest = code.new_order.as_slice();
    for fragment in &function.fragments {
        let blocks;
        (blocks, rest) = rest.split_at(fragment.blocks);
        let label = format!("new, {}:", kind_name(Some(fragment.kind)));
        write_wrapped(out, &format!("{label:11}"), runs(blocks))?;
    }
    Ok(())
}

/// `0-3`, `7`, `4-6`
fn runs(numbers: &[u32]) -> impl Iterator<Item = String> {
    numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    })
}

fn write_wrapped(
    out: &mut impl Write,
    label: &str,
    words: impl Iterator<Item = impl AsRef<str>>,
) -> io::Result<()> {
    let mut line = label.to_owned();
    for word in words {
        if line.len() + word.as_ref().len() > WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(label.len());
        }
        line.extend([word.as_ref(), " "]);
    }
    writeln!(out, "{}", line.trim_end())
}

fn write_block(out: &mut impl Write, code: &Code, block: &BlockReport) -> io::Result<()> {
    let address = |extent: Extent| format!("{:#x}", extent.address);
    match (block.old.map(address), block.new.map(address)) {
        (Some(old), Some(new)) => writeln!(out, "was at {old}, now at {new}")?,
        (Some(old), None) => writeln!(out, "was at {old}")?,
        (None, Some(new)) => writeln!(out, "added at {new}")?,
        (None, None) => writeln!(out, "unused")?,
    }
    let mut last_line = None;
    for instruction in &block.instructions {
        if let Some(line) = instruction.line.filter(|&line| Some(line) != last_line) {
            last_line = Some(line);
            let line = &code.lines[line as usize];
            let text = format!("  ; {}  {}", line.place(), line.shown_text());
            writeln!(out, "{}", text.trim_end())?;
        }
        write!(
            out,
            "  {:>8x}  {}",
            instruction.address,
            printable(&instruction.text)
        )?;
        match &instruction.symbol {
            Some(symbol) => writeln!(out, " <{}>", shown_name(symbol))?,
            None => writeln!(out)?,
        }
    }
    let mut jumps: Vec<_> = block.jumps.iter().collect();
    jumps.sort_by_key(|jump| {
        (
            jump.after.is_none(),
            jump.is_unconditional,
            Reverse(jump.count),
        )
    });
    for jump in jumps {
        let how = jump.after.unwrap_or("falls through");
        write!(out, "{:12}{how} to {}", "", jump.to.shown())?;
        if let Some(count) = shown_count(jump.count, jump.count_source) {
            write!(out, ", count {count}")?;
        }
        match (jump.before, jump.after) {
            (Some(before), None) => writeln!(out, " (was {before})")?,
            (None, Some(_)) => writeln!(out, " (fell through)")?,
            _ => writeln!(out)?,
        }
    }
    Ok(())
}
