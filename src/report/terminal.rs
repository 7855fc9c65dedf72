//! The report as text.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

use super::Report;
use crate::address_map::Temperature;
use crate::text::{demangle, printable};

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let summary = &self.summary;
        let (count, total) = (summary.functions_optimized, summary.functions_total);
        match self.shuffle_seed {
            Some(_) => writeln!(out, "shuffled {count} of {total} functions")?,
            None => writeln!(
                out,
                "optimized {count} of {total} functions, {:.1}% of the profile",
                100.0 * summary.profile_optimized
            )?,
        }
        self.write_reasons(out)?;
        writeln!(
            out,
            "new code: {} bytes hot, {} warm, {} cold",
            summary.hot_bytes, summary.warm_bytes, summary.cold_bytes
        )?;
        let taken = summary.taken_branches;
        if taken.before != 0 {
            let change = 100.0 * (taken.after as f64 / taken.before as f64 - 1.0);
            writeln!(
                out,
                "taken branches: {} before, {} after ({change:+.1}%)",
                taken.before, taken.after
            )?;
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
        let mut reasons = BTreeMap::new();
        for left in &self.left_alone {
            let (share, count) = reasons.entry(left.reason).or_insert((0.0, 0));
            *share += left.profile_share;
            *count += 1;
        }
        let mut reasons: Vec<(_, (f64, usize))> = reasons.into_iter().collect();
        reasons.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        for (reason, (share, count)) in reasons {
            write!(out, "left alone: {count}")?;
            if self.shuffle_seed.is_none() {
                write!(out, ", {:.1}% of the profile", 100.0 * share)?;
            }
            writeln!(out, " ({})", reason.describe())?;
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
                printable(&demangle(&function.name))
            )?;
        }
        for left in &self.left_alone {
            writeln!(
                out,
                "{:>6.2}% {:>38}  {}: {}",
                100.0 * left.profile_share,
                "left alone",
                printable(&demangle(&left.name)),
                left.explanation
            )?;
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
