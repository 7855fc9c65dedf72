//! The report as text.

use std::fmt::{self, Write};
use std::time::Duration;

use super::Report;
use super::wording::shown_name;
use crate::ir::address_map::Temperature;
use rbolt_common::page::number::{count, percent};
use rbolt_common::text::printable;

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let summary = &self.summary;
        let [moved, total] =
            [summary.functions_optimized, summary.functions_total].map(|it| count(it as u64));
        let but = self
            .workload_share
            .map(|it| format!(", but {} of the workload", percent(it)));
        match self.shuffle_seed {
            Some(_) => writeln!(out, "shuffled {moved} of {total} functions")?,
            None => writeln!(
                out,
                "optimized {moved} of {total} functions, {:.1}% of the profile{}",
                100.0 * summary.profile_optimized,
                but.unwrap_or_default()
            )?,
        }
        self.write_reasons(out)?;
        writeln!(
            out,
            "new code: {} bytes hot, {} warm, {} cold",
            count(summary.hot_bytes),
            count(summary.warm_bytes),
            count(summary.cold_bytes)
        )?;
        let taken = summary.taken_branches;
        if taken.before != 0 {
            let change = 100.0 * (taken.after as f64 / taken.before as f64 - 1.0);
            match self.is_inferred {
                true => writeln!(
                    out,
                    "taken branches: {change:+.1}% by the counts inferred from samples, which overstate the gain"
                )?,
                false => writeln!(
                    out,
                    "taken branches: {} before, {} after ({change:+.1}%)",
                    count(taken.before),
                    count(taken.after)
                )?,
            }
        }
        let seconds = self.total_time().as_secs_f64();
        match &self.output {
            Some(output) => writeln!(out, "wrote {} in {seconds:.2} s", printable(output)),
            None => writeln!(out, "wrote no program; the dry run took {seconds:.2} s"),
        }
    }
}

impl Report {
    fn total_time(&self) -> Duration {
        self.phases.iter().map(|&(_, time)| time).sum()
    }

    fn write_reasons(&self, out: &mut impl Write) -> fmt::Result {
        for total in &self.reasons {
            write!(out, "left alone: {}", count(total.functions as u64))?;
            if self.shuffle_seed.is_none() {
                write!(out, ", {:.1}% of the profile", 100.0 * total.profile_share)?;
            }
            writeln!(out, " ({})", total.reason.describe())?;
        }
        Ok(())
    }

    pub(crate) fn write_splits(&self, out: &mut impl std::io::Write) -> std::io::Result<()> {
        writeln!(
            out,
            "{:>7} {:>8} {:>8} {:>8} {:>11}  function",
            "profile", "hot", "warm", "cold", "split at"
        )?;
        for function in &self.functions {
            let [hot, warm, cold] = Temperature::ALL.map(|kind| function.bytes(kind));
            let blocks: usize = function
                .fragments
                .iter()
                .map(|fragment| fragment.blocks)
                .sum();
            let split = format!("{}/{blocks}", function.split_index + 1);
            writeln!(
                out,
                "{:>6.2}% {hot:>8} {warm:>8} {cold:>8} {split:>11}  {}",
                100.0 * function.profile_share,
                shown_name(&function.name)
            )?;
        }
        for left in &self.left_alone {
            writeln!(
                out,
                "{:>6.2}% {:>38}  {}: {}",
                100.0 * left.profile_share,
                "left alone",
                shown_name(&left.name),
                left.explanation
            )?;
        }
        self.write_findings(out)
    }

    fn write_findings(&self, out: &mut impl std::io::Write) -> std::io::Result<()> {
        let (lines, pages) = (self.summary.cache_lines, self.summary.pages);
        if lines.before != 0 {
            writeln!(
                out,
                "\n99% of execution, estimated: {} cache lines before, {} after; {} pages before, {} after",
                count(lines.before),
                count(lines.after),
                count(pages.before),
                count(pages.after)
            )?;
        }
        for advice in &self.advice {
            let (title, text) = (printable(&advice.title), printable(&advice.text));
            writeln!(out, "advice: {title}. {text}")?;
        }
        Ok(())
    }

    pub(crate) fn write_phases(&self, out: &mut impl std::io::Write) -> std::io::Result<()> {
        let mut rows = self
            .phases
            .iter()
            .copied()
            .chain([("total", self.total_time())]);
        rows.try_for_each(|(name, time)| writeln!(out, "{:>8.3} s  {name}", time.as_secs_f64()))
    }
}
