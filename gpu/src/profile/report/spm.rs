//! Streamed (SPM) counters, summed over time for each place on the chip.

use std::collections::BTreeMap;

use anyhow::Result;
use rbolt_profile::rocm::{Location, Profile};
use serde::Serialize;

/// One counter on one agent.
#[derive(Serialize)]
pub struct SpmMap {
    pub counter: String,
    pub pid: u64,
    pub agent: u64,
    pub target: String,
    pub sum: f64,
    /// Values that the hardware failed to deliver, which no sum includes.
    pub invalid_values: u64,
    pub locations: Vec<Place>,
}

#[derive(Serialize)]
pub struct Place {
    #[serde(flatten)]
    pub location: Location,
    pub values: u64,
    pub sum: f64,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    values: u64,
    invalid: u64,
    sum: f64,
}

pub fn maps(profile: &Profile) -> Result<Vec<SpmMap>> {
    let mut by_series = vec![Totals::default(); profile.series.len()];
    for value in profile.spm_values() {
        let value = value?;
        let totals = &mut by_series[value.series.index()];
        if value.is_valid() {
            totals.values += 1;
            totals.sum += value.value;
        } else {
            totals.invalid += 1;
        }
    }
    let mut maps: BTreeMap<_, BTreeMap<Location, Totals>> = BTreeMap::new();
    for (series, found) in profile.series.iter().zip(by_series) {
        let agent = &profile[series.agent];
        let key = (
            &profile[series.counter].name,
            agent.process,
            agent.logical_index,
            series.agent,
        );
        let totals = maps
            .entry(key)
            .or_default()
            .entry(series.location)
            .or_default();
        totals.values += found.values;
        totals.invalid += found.invalid;
        totals.sum += found.sum;
    }
    let maps = maps
        .into_iter()
        .map(|((counter, process, index, agent), places)| SpmMap {
            counter: counter.clone(),
            pid: profile[process].pid,
            agent: index,
            target: profile[agent].name.clone(),
            sum: places.values().map(|totals| totals.sum).sum(),
            invalid_values: places.values().map(|totals| totals.invalid).sum(),
            locations: (places.into_iter())
                .map(|(location, Totals { values, sum, .. })| Place {
                    location,
                    values,
                    sum,
                })
                .collect(),
        });
    Ok(maps.collect())
}
