//! Decides which rows each process's tables get, and their ids.

use rustc_hash::FxHashMap;

use crate::rocm::Profile;

/// The `rocpd_info_pmc` rows that stand for SPM locations count up from here.
const FIRST_LOCATION_ID: u64 = 0x7100_0000_0000_0000;

/// The positions, in the profile's tables, of what belongs to one process.
#[derive(Clone, Default)]
pub struct Members {
    pub agents: Vec<usize>,
    pub code_objects: Vec<usize>,
    pub kernels: Vec<usize>,
    pub counters: Vec<usize>,
    pub series: Vec<usize>,
    pub launches: Vec<usize>,
    pub dispatches: Vec<usize>,
    pub copies: Vec<usize>,
    pub markers: Vec<usize>,
}

impl Members {
    pub fn of(profile: &Profile) -> Vec<Self> {
        let mut all = vec![Self::default(); profile.processes.len()];
        macro_rules! group {
            ($($table:ident: |$item:ident| $process:expr;)*) => {$(
                for (position, $item) in profile.$table.iter().enumerate() {
                    all[$process.index()].$table.push(position);
                }
            )*};
        }
        group! {
            agents: |agent| agent.process;
            code_objects: |object| object.process;
            kernels: |kernel| kernel.process;
            counters: |counter| counter.process;
            series: |series| profile[series.counter].process;
            launches: |launch| launch.process;
            dispatches: |dispatch| profile[dispatch.launch].process;
            copies: |copy| copy.process;
            markers: |marker| marker.process;
        }
        all
    }
}

/// The `id` of the row for each entry of the profile's tables.
pub struct RowIds {
    pub agents: Vec<u64>,
    pub code_objects: Vec<u64>,
    pub kernels: Vec<u64>,
    pub counters: Vec<u64>,
    /// Equal series share an id.
    pub series: Vec<u64>,
    pub dispatches: Vec<u64>,
    pub events: Vec<u32>,
}

/// Keeps the source's numbers, as rocprofv3 does, unless they can't be a key.
fn number_rows(ids: &mut [u64], positions: &[usize], source_id: impl Fn(usize) -> u64) {
    let mut sorted: Vec<u64> = positions
        .iter()
        .map(|&position| source_id(position))
        .collect();
    sorted.sort_unstable();
    let usable = sorted.is_sorted_by(|a, b| a < b) && sorted.last() < Some(&FIRST_LOCATION_ID);
    for (number, &position) in (1..).zip(positions) {
        ids[position] = if usable { source_id(position) } else { number };
    }
}

impl RowIds {
    pub fn assign(profile: &Profile, members: &[Members]) -> Self {
        let mut ids = Self {
            agents: vec![0; profile.agents.len()],
            code_objects: vec![0; profile.code_objects.len()],
            kernels: vec![0; profile.kernels.len()],
            counters: vec![0; profile.counters.len()],
            series: vec![0; profile.series.len()],
            dispatches: vec![0; profile.dispatches.len()],
            events: vec![0; profile.dispatches.len()],
        };
        for members in members {
            number_rows(&mut ids.agents, &members.agents, |i| profile.agents[i].node);
            number_rows(&mut ids.code_objects, &members.code_objects, |i| {
                profile.code_objects[i].id
            });
            number_rows(&mut ids.kernels, &members.kernels, |i| {
                profile.kernels[i].id
            });
            number_rows(&mut ids.counters, &members.counters, |i| {
                profile.counters[i].id
            });
            number_rows(&mut ids.dispatches, &members.dispatches, |i| {
                profile.dispatches[i].id
            });
            for (number, &dispatch) in (1..).zip(&members.dispatches) {
                ids.events[dispatch] = number;
            }
            let mut locations = FxHashMap::default();
            for &position in &members.series {
                let series = &profile.series[position];
                let next = FIRST_LOCATION_ID + locations.len() as u64;
                let key = (series.agent, &profile[series.counter].name, series.location);
                ids.series[position] = *locations.entry(key).or_insert(next);
            }
        }
        ids
    }
}
