//! The options that make a run fail where it would only warn, for CI.

use anyhow::{Result, bail};
use rbolt_common::messages::{has_warned, warn};

#[derive(clap::Args)]
#[group(skip)]
pub struct Gate {
    /// Fail unless at least this much of the profile fits the program
    #[arg(long, value_name = "PERCENT", value_parser = percentage, conflicts_with = "shuffle")]
    min_match: Option<f64>,
    /// Fail on any warning
    #[arg(long)]
    fatal_warnings: bool,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    (text.trim_end_matches('%').parse().ok())
        .filter(|it| (0.0..=100.0).contains(it))
        .ok_or("give a number from 0 to 100")
}

impl Gate {
    /// Called before the output takes its name, with each file's name and the share of its profile that fits. If it
    /// fails, it has printed the warnings.
    pub fn admit<'r>(
        &self,
        matches: impl IntoIterator<Item = (&'r str, f64)>,
        warnings: &[String],
    ) -> Result<()> {
        let worst = matches.into_iter().min_by(|a, b| a.1.total_cmp(&b.1));
        let cause = match worst.zip(self.min_match) {
            Some(((name, share), least)) if 100.0 * share < least => {
                // Rounded up, it might read as enough.
                let share = (share * 1000.0).floor() / 10.0;
                format!(
                    "only {share:.1}% of the profile fits {name}, less than --min-match {least}; profile this build"
                )
            }
            _ if self.fatal_warnings && (has_warned() || !warnings.is_empty()) => {
                "--fatal-warnings makes a warning an error".to_owned()
            }
            _ => return Ok(()),
        };
        warnings.iter().for_each(|warning| warn(warning));
        bail!("nothing was written: {cause}")
    }
}
