//! The report as text.

use std::fmt::{self, Write};
use std::time::Duration;

use super::wording::{shown_name, source_name};
use super::{ProfileKind, Report};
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
        if let Some(share) = self.notable_guesses() {
            writeln!(
                out,
                "guessed: {}, about {} of execution (the profile has no record of their branches, so that \
                 share is itself a guess, and may be far off)",
                count(summary.functions_guessed as u64),
                percent(share)
            )?;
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
            let scope = match summary.functions_guessed {
                0 => "",
                _ => "; functions with guessed counts are left out",
            };
            match self.profile_is(ProfileKind::TimerSamples) {
                true => writeln!(
                    out,
                    "taken branches: {change:+.1}% by the counts inferred from samples, which overstate the gain{scope}"
                )?,
                false => writeln!(
                    out,
                    "taken branches: {} before, {} after ({change:+.1}%){scope}",
                    count(taken.before),
                    count(taken.after)
                )?,
            }
        }
        self.write_size(out)?;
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

    fn write_size(&self, out: &mut impl Write) -> fmt::Result {
        if let Some((size, is_packed)) = self.packing {
            let fate = match is_packed {
                true => "packed",
                false => {
                    "not packed, as the file doesn't allow it; link with -Wl,-z,pack-relative-relocs"
                }
            };
            writeln!(out, "relative relocations: {} bytes, {fate}", count(size))?;
        }
        if self.shows_size {
            let [before, after] = [
                self.summary.file_bytes.before,
                self.summary.file_bytes.after,
            ]
            .map(count);
            writeln!(out, "file: {before} bytes before, {after} after")?;
        }
        Ok(())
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
            "{:>7} {:>9} {:>8} {:>8} {:>8} {:>8} {:>11}  function",
            "profile", "execution", "counts", "hot", "warm", "cold", "split at"
        )?;
        let mut functions: Vec<_> = self.functions.iter().collect();
        if self.ranks_by_execution() {
            functions.sort_by(|a, b| b.execution_share.total_cmp(&a.execution_share));
        }
        for function in functions {
            let [hot, warm, cold] = Temperature::ALL.map(|kind| function.bytes(kind));
            let blocks: usize = function
                .fragments
                .iter()
                .map(|fragment| fragment.blocks)
                .sum();
            let split = format!("{}/{blocks}", function.split_index + 1);
            let counts = match (function.count_source, &function.shares_copy_of) {
                (_, Some(_)) => "folded",
                (source, None) => source.map_or("-", source_name),
            };
            writeln!(
                out,
                "{:>7} {:>9} {counts:>8} {hot:>8} {warm:>8} {cold:>8} {split:>11}  {}",
                share(function.profile_share),
                share(function.execution_share),
                shown_name(&function.name)
            )?;
        }
        for left in &self.left_alone {
            writeln!(
                out,
                "{:>7} {:>9} {:>47}  {}: {}",
                share(left.profile_share),
                share(left.execution_share),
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
        if let Some(caveat) = self.share_caveat() {
            writeln!(out, "{caveat}")?;
        }
        for advice in &self.advice {
            let (title, text) = (printable(&advice.title), printable(&advice.text));
            writeln!(out, "advice: {title}. {text}")?;
            for function in &advice.functions {
                let name = shown_name(&function.name);
                writeln!(out, "{:>7}  {name}", percent(function.share))?;
            }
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

/// A function with no part in the whole may still run, so it gets no figure.
fn share(share: f64) -> String {
    match share {
        0.0 => "-".to_owned(),
        ..0.00005 => "<0.01%".to_owned(),
        _ => format!("{:.2}%", 100.0 * share),
    }
}
