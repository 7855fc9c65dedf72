//! Kernels ranked by time, with their counters.

use std::collections::BTreeMap;

use anyhow::Result;
use rbolt_profile::rocm::{Dispatch, Kernel, KernelId, Profile};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::samples::Tally;
use rbolt_common::text::demangle;

/// Everything under one name: a kernel has an id of its own on each agent and in each process.
#[derive(Default, Serialize)]
pub struct KernelSummary {
    pub name: String,
    pub dispatches: u64,
    pub total_ns: i128,
    pub min_ns: Option<i64>,
    /// Kernel statistics have none.
    pub median_ns: Option<i64>,
    pub max_ns: Option<i64>,
    pub vgprs: Option<u64>,
    pub sgprs: Option<u64>,
    /// The most of any dispatch, as is `scratch_bytes`.
    pub lds_bytes: u64,
    pub scratch_bytes: u64,
    pub counters: BTreeMap<String, CounterSummary>,
    pub samples: Tally,
    #[serde(skip)]
    pub ids: Vec<KernelId>,
}

#[derive(Clone, Default, Serialize)]
pub struct CounterSummary {
    /// Those that gave a finite value.
    pub dispatches: u64,
    pub sum: f64,
    pub mean: f64,
}

/// The name that a kernel has in every format. Some give its descriptor's, in several spellings.
pub fn name_of(kernel: &Kernel) -> String {
    let endings = [".kd", " [clone .kd]", " (.kd)"];
    let name = endings.iter().find_map(|it| kernel.name.strip_suffix(it));
    demangle(name.unwrap_or(&kernel.name))
}

/// `timed` are the dispatches whose times count. `samples` is indexed by kernel.
pub fn rank(
    profile: &Profile,
    timed: &[&Dispatch],
    samples: &[Tally],
) -> Result<Vec<KernelSummary>> {
    let mut kernels: Vec<KernelSummary> = Vec::new();
    let mut by_name = FxHashMap::default();
    let mut position_of = vec![None; profile.kernels.len()];
    let launched = profile.launches.iter().map(|launch| launch.kernel);
    for id in launched.chain(profile.statistics.iter().map(|row| row.kernel)) {
        position_of[id.index()].get_or_insert_with(|| {
            let position = *by_name
                .entry(name_of(&profile[id]))
                .or_insert_with_key(|name| {
                    kernels.push(KernelSummary {
                        name: name.clone(),
                        ..KernelSummary::default()
                    });
                    kernels.len() - 1
                });
            kernels[position].ids.push(id);
            kernels[position].samples += samples[id.index()];
            position
        });
    }
    let kernel_position = |id: KernelId| position_of[id.index()].unwrap_or(0);
    for launch in &profile.launches {
        let (kernel, summary) = (
            &profile[launch.kernel],
            &mut kernels[kernel_position(launch.kernel)],
        );
        summary.vgprs = summary.vgprs.max(kernel.vgprs);
        summary.sgprs = summary.sgprs.max(kernel.sgprs);
        summary.lds_bytes = summary.lds_bytes.max(launch.group_segment_size);
        summary.scratch_bytes = summary.scratch_bytes.max(launch.private_segment_size);
    }
    let position = |dispatch: &Dispatch| kernel_position(profile[dispatch.launch].kernel);

    let mut durations = vec![Vec::new(); kernels.len()];
    for dispatch in timed {
        kernels[position(dispatch)].dispatches += 1;
        durations[position(dispatch)].extend(dispatch.is_timed().then(|| dispatch.duration()));
    }
    for (kernel, mut durations) in kernels.iter_mut().zip(durations) {
        durations.sort_unstable();
        kernel.total_ns = durations.iter().copied().map(i128::from).sum();
        kernel.min_ns = durations.first().copied();
        kernel.max_ns = durations.last().copied();
        kernel.median_ns = durations
            .get(durations.len() / 2)
            .map(|&upper| upper.midpoint(durations[(durations.len() - 1) / 2]));
    }

    for row in &profile.statistics {
        let kernel = &mut kernels[kernel_position(row.kernel)];
        let is_first = kernel.dispatches == 0;
        // An extreme is known only if it is known for every part.
        let extreme = |known: Option<i64>, own: Option<u64>, pick: fn(i64, i64) -> i64| {
            let own = i64::try_from(own?).ok()?;
            if is_first {
                Some(own)
            } else {
                Some(pick(known?, own))
            }
        };
        kernel.min_ns = extreme(kernel.min_ns, row.min_ns, i64::min);
        kernel.max_ns = extreme(kernel.max_ns, row.max_ns, i64::max);
        kernel.median_ns = None;
        kernel.dispatches = kernel.dispatches.saturating_add(row.calls);
        kernel.total_ns += i128::from(row.total_ns);
    }

    for values in profile.counter_values() {
        let values = values?;
        let (sum, name) = (values.sum(), &profile[values.counter].name);
        if sum.is_finite() {
            let counters = &mut kernels[position(&profile[values.dispatch])].counters;
            let counter = match counters.get_mut(name) {
                Some(counter) => counter,
                None => counters.entry(name.clone()).or_default(),
            };
            counter.dispatches += 1;
            counter.sum += sum;
            counter.mean = counter.sum / counter.dispatches as f64;
        }
    }
    let weight =
        |kernel: &KernelSummary| (kernel.total_ns, kernel.samples.total, kernel.dispatches);
    kernels.sort_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.name.cmp(&b.name)));
    Ok(kernels)
}
