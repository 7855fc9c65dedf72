//! Cuts a profile down to some of its dispatches.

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

impl Profile {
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
