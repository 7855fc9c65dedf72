//! Cuts a profile down to some of its dispatches or processes.

use rustc_hash::FxHashSet;

use super::measurements::Measurements;
use super::*;

/// Keeps the entries that are used, and returns each one's new position.
fn compact<T>(table: &mut Vec<T>, is_used: &[bool]) -> Vec<Option<usize>> {
    let mut flags = is_used.iter();
    table.retain(|_| flags.next() == Some(&true));
    let mut positions = 0..;
    (is_used
        .iter()
        .map(|&used| used.then(|| positions.next()).flatten()))
    .collect()
}

/// As [`compact`], for the entries that pass.
fn compact_by<T>(table: &mut Vec<T>, keeps: impl Fn(&T) -> bool) -> Vec<Option<usize>> {
    let is_used: Vec<_> = table.iter().map(keeps).collect();
    compact(table, &is_used)
}

impl Profile {
    /// Keeps the processes that pass, each with all its records.
    pub fn retain_processes(&mut self, keeps: impl Fn(ProcessId) -> bool) -> Result<(), Problem> {
        let is_kept = Vec::from_iter((0..self.processes.len()).map(|it| keeps(ProcessId::new(it))));
        let processes = compact(&mut self.processes, &is_kept);
        let agents = compact_by(&mut self.agents, |it| keeps(it.process));
        let objects = compact_by(&mut self.code_objects, |it| keeps(it.process));
        let kernels = compact_by(&mut self.kernels, |it| keeps(it.process));
        let counters = compact_by(&mut self.counters, |it| keeps(it.process));
        let series = compact_by(&mut self.series, |it| {
            counters[it.counter.index()].is_some()
        });
        let launches = compact_by(&mut self.launches, |it| keeps(it.process));
        let dispatches = compact_by(&mut self.dispatches, |it| {
            launches[it.launch.index()].is_some()
        });
        self.copies.retain(|it| keeps(it.process));
        self.markers.retain(|it| keeps(it.process));
        self.statistics
            .retain(|it| kernels[it.kernel.index()].is_some());

        let renumber = |positions: &[Option<usize>], id: &mut u32| {
            *id = positions[*id as usize].expect("records refer only to their own process") as u32;
        };
        let owners = (self.agents.iter_mut().map(|it| &mut it.process))
            .chain(self.code_objects.iter_mut().map(|it| &mut it.process))
            .chain(self.kernels.iter_mut().map(|it| &mut it.process))
            .chain(self.counters.iter_mut().map(|it| &mut it.process))
            .chain(self.launches.iter_mut().map(|it| &mut it.process))
            .chain(self.copies.iter_mut().map(|it| &mut it.process))
            .chain(self.markers.iter_mut().map(|it| &mut it.process));
        owners.for_each(|id| renumber(&processes, &mut id.0));
        let places = (self.code_objects.iter_mut().flat_map(|it| &mut it.agent))
            .chain(self.counters.iter_mut().flat_map(|it| &mut it.agent))
            .chain(self.series.iter_mut().map(|it| &mut it.agent))
            .chain(self.launches.iter_mut().map(|it| &mut it.agent))
            .chain(
                self.copies
                    .iter_mut()
                    .flat_map(|it| it.source.iter_mut().chain(&mut it.destination)),
            );
        places.for_each(|id| renumber(&agents, &mut id.0));
        (self.kernels.iter_mut().flat_map(|it| &mut it.code_object))
            .for_each(|id| renumber(&objects, &mut id.0));
        (self.launches.iter_mut().map(|it| &mut it.kernel))
            .chain(self.statistics.iter_mut().map(|it| &mut it.kernel))
            .for_each(|id| renumber(&kernels, &mut id.0));
        (self.series.iter_mut()).for_each(|it| renumber(&counters, &mut it.counter.0));
        (self.dispatches.iter_mut()).for_each(|it| renumber(&launches, &mut it.launch.0));

        let mut kept = Measurements::default();
        for values in self.counter_values() {
            let mut values = values?;
            if let Some(dispatch) = dispatches[values.dispatch.index()].map(DispatchId::new) {
                renumber(&counters, &mut values.counter.0);
                for value in values.values {
                    kept.add_counter(dispatch, values.counter, 0, value)?;
                }
            }
        }
        for value in self.spm_values() {
            let mut value = value?;
            if keeps(value.process) {
                renumber(&processes, &mut value.process.0);
                renumber(&series, &mut value.series.0);
                (value.dispatch.iter_mut()).for_each(|id| renumber(&dispatches, &mut id.0));
                kept.add_spm(value)?;
            }
        }
        for sample in self.pc_samples() {
            let mut sample = sample?;
            if keeps(sample.process) {
                renumber(&processes, &mut sample.process.0);
                (sample.code_object.iter_mut()).for_each(|id| renumber(&objects, &mut id.0));
                kept.add_sample(sample)?;
            }
        }
        kept.finish();
        self.measurements = kept;
        Ok(())
    }

    /// Keeps the dispatches that pass, with their counter values and samples. SPM values that
    /// belong to no dispatch stay if their agent passes.
    pub fn retain_dispatches(
        &mut self,
        keeps: impl Fn(&Self, &Dispatch) -> bool,
        keeps_agent: impl Fn(&Agent) -> bool,
    ) -> Result<(), Problem> {
        let is_kept: Vec<_> = self.dispatches.iter().map(|it| keeps(self, it)).collect();
        let positions = compact(&mut self.dispatches, &is_kept);
        let renumbered = |id: DispatchId| positions[id.index()].map(DispatchId::new);
        let mut kept = Measurements::default();
        for values in self.counter_values() {
            let values = values?;
            if let Some(dispatch) = renumbered(values.dispatch) {
                kept.add_counter(dispatch, values.counter, 0, values.sum())?;
            }
        }
        let (mut series, mut new_series) = (Vec::new(), vec![None; self.series.len()]);
        for value in self.spm_values() {
            let mut value = value?;
            let dispatch = value.dispatch.map(renumbered);
            if dispatch.map_or_else(
                || keeps_agent(&self[self[value.series].agent]),
                |it| it.is_some(),
            ) {
                value.dispatch = dispatch.flatten();
                value.series = *new_series[value.series.index()].get_or_insert_with(|| {
                    series.push(self[value.series]);
                    SeriesId::new(series.len() - 1)
                });
                kept.add_spm(value)?;
            }
        }
        let sampled = self
            .dispatches
            .iter()
            .filter(|_| self.pc_sample_count() > 0);
        let ids: FxHashSet<_> = sampled.map(|it| (self[it.launch].process, it.id)).collect();
        for sample in self.pc_samples() {
            let sample = sample?;
            if ids.contains(&(sample.process, sample.dispatch_id)) {
                kept.add_sample(sample)?;
            }
        }
        kept.finish();
        (self.measurements, self.series) = (kept, series);
        self.drop_unused_launches();
        Ok(())
    }

    pub(super) fn drop_unused_launches(&mut self) {
        let mut is_used = vec![false; self.launches.len()];
        for dispatch in &self.dispatches {
            is_used[dispatch.launch.index()] = true;
        }
        let positions = compact(&mut self.launches, &is_used);
        for dispatch in &mut self.dispatches {
            dispatch.launch =
                LaunchId::new(positions[dispatch.launch.index()].expect("it is used"));
        }
    }
}
