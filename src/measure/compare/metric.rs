//! A figure that a benchmark prints, by which to judge it in place of its time.

use anyhow::{Context, Result};
use regex::bytes::Regex;

use super::run::{Output, Program};

pub struct Metric {
    pub pattern: Regex,
    pub is_lower_better: bool,
}

impl Metric {
    /// From the last match, on standard output or else on standard error: the number in its first group, if it has one.
    pub(super) fn of(&self, program: &Program, output: &Output) -> Result<f64> {
        let mut streams = [&output.stdout, &output.stderr].into_iter();
        let found = streams.find_map(|text| self.pattern.captures_iter(text).last());
        let found = found.with_context(|| {
            format!(
                "--metric matches nothing that {program} printed; it {}",
                output.ending()
            )
        })?;
        let text = found
            .iter()
            .skip(1)
            .flatten()
            .next()
            .unwrap_or(found.get_match());
        let text = String::from_utf8_lossy(text.as_bytes());
        number_in(&text).with_context(|| {
            format!("--metric found \"{text:.80}\" for {program}, which is not one number above 0; put a group around the number")
        })
    }
}

/// A comma before each three digits parts thousands, and any other is a decimal point.
fn number_in(text: &str) -> Option<f64> {
    let numbers = regex::Regex::new(
        r"(-?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+|\b))|-?(?:[0-9]+[.,])?[0-9]+(?:[eE][-+]?[0-9]+)?|-?\.[0-9]+",
    );
    let numbers = numbers.ok()?;
    let mut all = numbers.captures_iter(text);
    let found = all.next().filter(|_| all.next().is_none())?;
    let plain = found[0].replace(',', if found.get(1).is_some() { "" } else { "." });
    plain
        .parse()
        .ok()
        .filter(|&it: &f64| it > 0.0 && it.is_finite())
}

#[cfg(test)]
mod tests {
    use super::number_in;

    #[test]
    fn numbers_are_read_as_benchmarks_print_them() {
        for (text, number) in [
            ("tps = 812.5", 812.5),
            ("1,234,567.5 ops", 1_234_567.5),
            ("0,125", 0.125),
            ("12,5", 12.5),
            ("1,2345", 1.2345),
            ("2e3", 2000.0),
            (".5", 0.5),
        ] {
            assert_eq!(number_in(text), Some(number), "{text}");
        }
        for text in ["", "0", "-3", "p99 12", "1e999"] {
            assert_eq!(number_in(text), None, "{text}");
        }
    }
}
