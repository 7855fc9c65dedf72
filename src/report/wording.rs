//! The phrases that the page, the terminal and the graphs share.

use super::{BlockReport, Change, Destination, FunctionReport, ProfileKind, Report, SourceLine};
use crate::ir::address_map::Temperature;
use crate::ir::provenance::CountSource;
use rbolt_common::page::number::{count, quantity};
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

pub(super) fn source_name(source: CountSource) -> &'static str {
    match source {
        CountSource::Counted => "counted",
        CountSource::Inferred => "inferred",
        CountSource::Guessed => "guessed",
    }
}

/// `12`, `12 (guessed)`, or `None` where there is no count.
pub(super) fn shown_count(number: u64, source: Option<CountSource>) -> Option<String> {
    Some(count(number) + &doubt(source?))
}

/// What follows a figure that was not counted.
pub(super) fn doubt(source: CountSource) -> String {
    match source {
        CountSource::Counted => String::new(),
        source => format!(" ({})", source_name(source)),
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
        match shown_count(block.count, block.count_source) {
            Some(count) => format!("block {number}, {kind}, count {count}"),
            None => format!("block {number}, {kind}"),
        }
    }
}

impl Report {
    /// What a reader must know of every share of execution, if anything.
    pub(super) fn share_caveat(&self) -> Option<&'static str> {
        self.notable_guesses().map(|_| {
            "Every share of execution is approximate, even a counted function's, as the total includes guesses."
        })
    }

    /// What a reader must know of every count, if anything.
    pub(super) fn caveat(&self) -> Option<&'static str> {
        let profile = self.profile?;
        match profile.kind {
            ProfileKind::TimerSamples => Some(
                "Counts are inferred from timer samples. Only their ratios mean anything, and they overstate the gain.",
            ),
            ProfileKind::BranchSamples => {
                Some("Counts are inferred from sampled branches. Only their ratios mean anything.")
            }
            ProfileKind::Counts => (profile.from_other_build).then_some(
                "Counts were taken on another build, so code that has none may run in this one.",
            ),
        }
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
