//! The part of a profile to look at: one GPU, a window of time, or both.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use rbolt_common::page::number::duration;
use rbolt_profile::rocm::{Agent, Dispatch, Profile};
use serde::Serialize;

#[derive(Clone, Copy, Default, PartialEq, Serialize, clap::Args)]
pub struct Selection {
    /// Only one GPU, by the N of "Agent N" in the report and in rocprofv3's files
    #[arg(long, value_name = "N")]
    agent: Option<u64>,
    /// Only what starts this long after the profile's first record, or later; such as 2.5s or 300ms
    #[arg(long = "from", value_name = "TIME", value_parser = nanoseconds)]
    from_ns: Option<u64>,
    /// Only what starts before this time, counted as for --from
    #[arg(long = "to", value_name = "TIME", value_parser = nanoseconds)]
    to_ns: Option<u64>,
}

fn nanoseconds(text: &str) -> Result<u64> {
    Ok(humantime::parse_duration(text)?.as_nanos().try_into()?)
}

/// From the start of the first record whose time counts to the end of the last.
fn extent(profile: &Profile) -> Option<Range<u64>> {
    let dispatches = profile.timing_dispatches();
    let processes: BTreeSet<_> = dispatches
        .iter()
        .map(|it| profile[it.launch].process)
        .collect();
    let copies = profile
        .copies
        .iter()
        .map(|it| (it.process, it.start..it.end));
    let markers = profile
        .markers
        .iter()
        .map(|it| (it.process, it.start..it.end));
    let others = copies.chain(markers).filter(|it| processes.contains(&it.0));
    let timed = dispatches.iter().filter(|it| it.is_timed());
    let all = timed
        .map(|it| it.start..it.end)
        .chain(others.map(|it| it.1));
    all.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
}

impl Selection {
    pub fn is_everything(self) -> bool {
        self == Self::default()
    }

    fn has_window(self) -> bool {
        self.from_ns.or(self.to_ns).is_some()
    }

    pub fn takes(self, agent: &Agent) -> bool {
        self.agent.is_none_or(|index| index == agent.logical_index)
    }

    /// On the profile's own clock.
    pub fn window(self, profile: &Profile) -> Range<u64> {
        let extent = self.has_window().then(|| extent(profile)).flatten();
        let origin = extent.map_or(0, |extent| extent.start);
        let absolute = |time: Option<u64>| time.map(|time| origin.saturating_add(time));
        absolute(self.from_ns).unwrap_or(origin)..absolute(self.to_ns).unwrap_or(u64::MAX)
    }

    /// Drops the other dispatches, with their counters and samples. Fails if none is left.
    pub fn apply(self, profile: &mut Profile) -> Result<()> {
        if self.is_everything() {
            return Ok(());
        }
        ensure!(
            profile.statistics.is_empty(),
            "kernel statistics name no GPU and no time; --agent, --from and --to need a kernel trace"
        );
        self.check_agent(profile)?;
        let (window, extent) = (self.window(profile), extent(profile));
        let is_in_window =
            |it: &Dispatch| !self.has_window() || (it.is_timed() && window.contains(&it.start));
        profile.retain_dispatches(
            |profile, it| self.takes(&profile[profile[it.launch].agent]) && is_in_window(it),
            |agent| self.takes(agent) && !self.has_window(),
        )?;
        match extent {
            _ if !profile.dispatches.is_empty() || profile.spm_value_count() > 0 => Ok(()),
            None => bail!("the profile has no dispatch times for --from and --to to go by"),
            Some(Range { start, end }) => bail!(
                "no dispatch is left for {self}; the profile lasts {}",
                duration(end.saturating_sub(start) as f64)
            ),
        }
    }

    fn check_agent(self, profile: &Profile) -> Result<()> {
        let agents = profile.launches.iter().map(|launch| launch.agent);
        let agents = agents.chain(profile.series.iter().map(|series| series.agent));
        let used: BTreeSet<_> = agents.map(|id| profile[id].logical_index).collect();
        if let Some(index) = self.agent.filter(|index| !used.contains(index)) {
            let used: Vec<_> = used.iter().map(u64::to_string).collect();
            bail!(match used.is_empty() {
                true => "the profile names no agent".to_owned(),
                false => format!(
                    "nothing ran on agent {index}, only on {}; ROCm numbers the CPUs first",
                    used.join(", ")
                ),
            });
        }
        Ok(())
    }
}

/// Empty for everything.
impl std::fmt::Display for Selection {
    fn fmt(&self, output: &mut std::fmt::Formatter) -> std::fmt::Result {
        let time =
            |word, time: Option<u64>| time.map(|it| format!("{word} {}", duration(it as f64)));
        let parts = [
            self.agent.map(|index| format!("agent {index}")),
            time("from", self.from_ns),
            time("to", self.to_ns),
        ];
        output.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" "))
    }
}
