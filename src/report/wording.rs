//! The phrases that the page, the terminal and the graphs share.

use super::{BlockReport, Change, Destination, FunctionReport, Report, SourceLine};
use crate::ir::address_map::Temperature;
use crate::order::SplitStrategy;
use rbolt_common::page::number::{count, counted, quantity};
use rbolt_common::text::{demangle, printable};

/// Templates can demangle to megabytes.
const LONGEST_NAME: usize = 400;

/// A symbol, demangled and safe to show.
pub(super) fn shown_name(symbol: &str) -> String {
    clipped(&demangle(symbol), LONGEST_NAME)
}

/// At most `length` characters of `text`, safe to show.
pub(super) fn clipped(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

/// `512 B`, `1.50 KiB`
pub(crate) fn bytes(size: u64) -> String {
    let power = (size.max(1).ilog2() / 10).min(3);
    let unit = ["B", "KiB", "MiB", "GiB"][power as usize];
    let number = size as f64 / f64::from(1 << (10 * power));
    let decimals = match number {
        _ if number.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{number:.decimals$} {unit}")
}

/// With a sign, unless it is zero.
pub(super) fn signed(number: f64) -> String {
    format!(
        "{}{}",
        if number > 0.0 { "+" } else { "" },
        quantity(number)
    )
}

pub(super) fn kind_name(kind: Option<Temperature>) -> &'static str {
    match kind {
        Some(Temperature::Hot) => "hot",
        Some(Temperature::Warm) => "warm",
        Some(Temperature::Cold) => "cold",
        None => "not copied",
    }
}

impl Change {
    /// From -1 up. `None` if there was nothing before.
    pub(super) fn relative(self) -> Option<f64> {
        (self.before != 0).then(|| self.after as f64 / self.before as f64 - 1.0)
    }
}

impl Destination {
    pub(super) fn shown(&self) -> String {
        match self {
            Self::Block(number) => format!("block {number}"),
            Self::Elsewhere(symbol) => shown_name(symbol),
        }
    }
}

impl SourceLine {
    /// `main.c:12`
    pub(super) fn place(&self) -> String {
        let name = self.file.rsplit('/').next().unwrap_or_default();
        format!("{}:{}", printable(name), self.line)
    }

    pub(super) fn shown_text(&self) -> String {
        let text = self.text.as_deref().unwrap_or_default();
        printable(&text.replace('\t', " ")).into_owned()
    }
}

impl FunctionReport {
    /// `block 3, hot, count 12`
    pub(super) fn block_title(&self, number: u32, block: &BlockReport) -> String {
        let kind = kind_name(self.kind_of(block));
        format!("block {number}, {kind}, count {}", count(block.count))
    }
}

impl Report {
    /// Why the function's hot part ends where it does.
    pub(super) fn explain_split(&self, function: &FunctionReport) -> String {
        if let Some(owner) = &function.shares_copy_of {
            return format!(
                "It is identical to {}, and shares that function's new code. Its counts are shown there.",
                shown_name(owner)
            );
        }
        let candidates = &function.candidates;
        let chosen = (candidates.iter()).find(|candidate| candidate.index == function.split_index);
        let (Some(chosen), Some(whole)) = (chosen, candidates.last()) else {
            return match self.split_strategy {
                _ if self.shuffle_seed.is_some() => "--shuffle chose the splits at random.",
                SplitStrategy::None => "--split-strategy none leaves every function whole.",
                SplitStrategy::Profile2 => {
                    "--split-strategy profile2 keeps hot every block that ran."
                }
                _ => "No split was weighed: under three of its blocks ran, or their counts are only guesses.",
            }
            .to_owned();
        };
        let others = counted(candidates.len() as u64 - 1, "split", "splits");
        if candidates.len() == 1 {
            return "Every block that ran stays hot: each split would part a block from its likeliest successor, \
                    or make the hot part no smaller."
                .to_owned();
        }
        if chosen.index == whole.index {
            return format!(
                "Every block that ran stays hot. Of {others} weighed, none gains more for the calls that pass over \
                 this function than it costs the function's own jumps and calls."
            );
        }
        let [local, cover, sum] = chosen.gains(whole).map(signed);
        format!(
            "The hot part keeps {} of the {} blocks that ran, and is {} smaller. That changes the score of the \
             function's own jumps and calls (LocalScore) by {local}, and of the calls that pass over it \
             (CoverCallScore) by {cover}. The sum, {sum}, is the best of {others} weighed.",
            count(u64::from(chosen.index) + 1),
            count(u64::from(whole.index) + 1),
            counted(
                whole.hot_bytes.saturating_sub(chosen.hot_bytes).into(),
                "byte",
                "bytes"
            ),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_long_names() {
        assert_eq!(
            [0, 1000, 1024, 1536, 10 << 20, 1 << 40].map(bytes),
            ["0 B", "1000 B", "1 KiB", "1.50 KiB", "10 MiB", "1024 GiB"]
        );
        assert_eq!(clipped("é\x1bxy", 2), "é\\u{1b}…");
    }
}
