//! Which kernels got faster or slower from one profile to another.

mod estimate;
mod page;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rbolt_profile::rocm::{KernelStatistics, Profile};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::kernels::name_of;
use crate::profile::selection::Selection;
use estimate::{Call, Estimate, Moments};

const JSON_VERSION: u32 = 1;
/// The chance that any of the intervals misses, so each kernel has only its share of it.
const RISK: f64 = 0.05;

#[derive(Serialize)]
pub struct Comparison {
    version: u32,
    a: Run,
    b: Run,
    selection: Selection,
    min_change: f64,
    warnings: Vec<String>,
    /// Those whose total time changed most come first.
    kernels: Vec<KernelChange>,
}

#[derive(Serialize)]
struct Run {
    files: Vec<String>,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Totals {
    dispatches: u128,
    total_ns: u128,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Slower,
    Faster,
    /// It may not have changed by as much as was asked for.
    NoClearChange,
    /// Too few calls, or statistics without a deviation.
    SpreadUnknown,
    OnlyInA,
    OnlyInB,
}

#[derive(Serialize)]
struct KernelChange {
    name: String,
    verdict: Verdict,
    a: Totals,
    b: Totals,
    /// In the time of a call; 0.05 is 5% slower.
    change: Option<f64>,
    change_low: Option<f64>,
    change_high: Option<f64>,
    /// Whether its calls had such different grids in the two runs that those were ignored.
    grids_differ: bool,
}

/// One kernel's times in one profile.
#[derive(Default)]
struct Times {
    /// In order of time.
    calls: Vec<Call>,
    statistics: Vec<KernelStatistics>,
    totals: Totals,
}

/// One of the two profiles.
pub struct Side {
    files: Vec<String>,
    kernels: BTreeMap<String, Times>,
    is_traced: bool,
    targets: BTreeSet<String>,
    damaged_times: usize,
}

impl Side {
    pub fn of(mut profile: Profile, selection: Selection) -> Result<Self> {
        selection.apply(&mut profile)?;
        let mut by_id: FxHashMap<_, Times> = FxHashMap::default();
        let mut dispatches = profile.timing_dispatches();
        dispatches.retain(|dispatch| dispatch.is_timed());
        for dispatch in dispatches.iter().filter(|dispatch| dispatch.duration() > 0) {
            let launch = &profile[dispatch.launch];
            let times = by_id.entry(launch.kernel).or_default();
            // Counter files have only each size's product.
            let products = [launch.grid, launch.workgroup]
                .map(|size| size.into_iter().fold(1, u64::saturating_mul));
            times.calls.push(Call {
                shape: products,
                start: dispatch.start,
                duration: dispatch.duration() as f64,
            });
            times.totals.add(1, dispatch.duration() as u128);
        }
        for row in profile
            .statistics
            .iter()
            .filter(|row| row.calls > 0 && row.total_ns > 0)
        {
            let times = by_id.entry(row.kernel).or_default();
            times.statistics.push(*row);
            times.totals.add(row.calls.into(), row.total_ns.into());
        }
        ensure!(
            !by_id.is_empty(),
            "the profile has no kernel times; rocprofv3 records them with --kernel-trace"
        );
        let mut kernels: BTreeMap<_, Times> = BTreeMap::new();
        for (id, times) in BTreeMap::from_iter(by_id) {
            let named = kernels.entry(name_of(&profile[id])).or_default();
            named.calls.extend(times.calls);
            named.statistics.extend(times.statistics);
            named
                .totals
                .add(times.totals.dispatches, times.totals.total_ns);
        }
        (kernels.values_mut()).for_each(|times| times.calls.sort_by_key(|call| call.start));
        let targets = profile
            .launches
            .iter()
            .map(|launch| &profile[launch.agent].name);
        Ok(Self {
            files: profile
                .files
                .iter()
                .map(|file| file.display().to_string())
                .collect(),
            kernels,
            is_traced: profile.has_trace(),
            targets: targets.filter(|name| !name.is_empty()).cloned().collect(),
            damaged_times: dispatches.iter().filter(|it| it.duration() <= 0).count(),
        })
    }

    fn run(&self) -> Run {
        let mut totals = Totals::default();
        for times in self.kernels.values() {
            totals.add(times.totals.dispatches, times.totals.total_ns);
        }
        Run {
            files: self.files.clone(),
            totals,
        }
    }
}

impl Totals {
    fn add(&mut self, dispatches: u128, total_ns: u128) {
        self.dispatches += dispatches;
        self.total_ns += total_ns;
    }

    fn mean(self) -> Option<f64> {
        (self.dispatches > 0).then(|| self.total_ns as f64 / self.dispatches as f64)
    }
}

impl Times {
    fn moments(&self) -> Option<Moments> {
        let (calls, mean) = (self.totals.dispatches as f64, self.totals.mean()?);
        let mut squares: f64 = self
            .calls
            .iter()
            .map(|it| (it.duration - mean).powi(2))
            .sum();
        for row in &self.statistics {
            let (count, own_mean) = (row.calls as f64, row.total_ns as f64 / row.calls as f64);
            squares +=
                (count - 1.0) * row.deviation_ns?.powi(2) + count * (own_mean - mean).powi(2);
        }
        let variance = squares / (calls - 1.0);
        Some(Moments {
            calls,
            mean,
            variance,
        })
    }
}

impl KernelChange {
    fn of(name: &str, a: &Times, b: &Times, risk: f64, min_change: f64) -> Self {
        let (estimate, has_same_shapes) = match a.statistics.is_empty() && b.statistics.is_empty() {
            true => Estimate::of_calls(&a.calls, &b.calls),
            false => (
                a.moments()
                    .zip(b.moments())
                    .and_then(|(a, b)| Estimate::of_moments(a, b)),
                true,
            ),
        };
        let interval = estimate.map(|it| it.interval(risk).map(f64::exp_m1));
        let means = [a, b].map(|times| times.totals.mean());
        let plain_change = means[0].zip(means[1]).map(|(a, b)| b / a - 1.0);
        Self {
            name: name.to_owned(),
            verdict: match (means, interval) {
                ([_, None], _) => Verdict::OnlyInA,
                ([None, _], _) => Verdict::OnlyInB,
                (_, None) => Verdict::SpreadUnknown,
                (_, Some([low, _])) if low > min_change => Verdict::Slower,
                (_, Some([_, high])) if high < -min_change => Verdict::Faster,
                _ => Verdict::NoClearChange,
            },
            a: a.totals,
            b: b.totals,
            change: estimate.map(|it| it.change.exp_m1()).or(plain_change),
            change_low: interval.map(|[low, _]| low),
            change_high: interval.map(|[_, high]| high),
            grids_differ: !has_same_shapes && plain_change.is_some(),
        }
    }
}

impl Comparison {
    /// A change counts if its whole interval lies beyond `min_change`, a fraction.
    pub fn of(a: &Side, b: &Side, selection: Selection, min_change: f64) -> Self {
        let names: BTreeSet<_> = a.kernels.keys().chain(b.kernels.keys()).collect();
        let shared = a.kernels.len() + b.kernels.len() - names.len();
        let absent = Times::default();
        let change = |name: &String| {
            let [a, b] = [a, b].map(|side| side.kernels.get(name).unwrap_or(&absent));
            KernelChange::of(name, a, b, RISK / shared.max(1) as f64, min_change)
        };
        let mut kernels: Vec<_> = names.into_iter().map(change).collect();
        kernels.sort_by_key(|it| std::cmp::Reverse(it.a.total_ns.abs_diff(it.b.total_ns)));
        Self {
            version: JSON_VERSION,
            a: a.run(),
            b: b.run(),
            selection,
            min_change,
            warnings: warnings(a, b, shared),
            kernels,
        }
    }
}

fn warnings(a: &Side, b: &Side, shared_kernels: usize) -> Vec<String> {
    let mut warnings = Vec::new();
    if shared_kernels == 0 {
        warnings.push("The two profiles have no kernel in common.".to_owned());
    }
    if a.targets.is_disjoint(&b.targets)
        && let (Some(a), Some(b)) = (a.targets.first(), b.targets.first())
    {
        warnings.push(format!("A ran on {a}, and B on {b}."));
    }
    for (name, side) in [("A", a), ("B", b)] {
        if !side.is_traced {
            warnings.push(format!(
                "{name}'s times were taken while collecting counters, which slows kernels down."
            ));
        }
        if side
            .kernels
            .values()
            .any(|times| !times.statistics.is_empty())
        {
            warnings.push(format!(
                "{name} has only statistics, which hide grids and drift, so the ranges may be too narrow or too wide."
            ));
        }
        if side.damaged_times > 0 {
            warnings.push(format!(
                "{name}'s dispatches that end before they start, or as they do, are left out: {}.",
                side.damaged_times
            ));
        }
    }
    warnings
}
