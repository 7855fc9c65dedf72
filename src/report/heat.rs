//! Where execution falls in the address space, before and after.
//!
//! A byte's heat is the count of its block. A function that was left alone has no blocks, so its share of the profile
//! is spread evenly over it.

use std::ops::Range;

use rayon::prelude::*;

use super::{Change, Extent, HeatMap, Outcome, Region, Report};

pub(super) const CACHE_LINE: u64 = 64;
/// The share of execution that the footprint holds.
const COVERAGE: f64 = 0.99;
const MOST_CELLS: u64 = 2048;

/// The heat of each aligned unit of memory that has any, by address.
struct Heat(Vec<(u64, f64)>);

impl Report {
    pub(super) fn add_heat(&mut self, outcome: &Outcome) {
        let (mut before, mut after): (Vec<_>, Vec<_>) = (0..outcome.selection.cfgs.len())
            .into_par_iter()
            .map(|index| outcome.executed_code(index))
            .unzip();
        let left_alone = outcome.left_alone_code(&before);
        before.push(left_alone.clone());
        after.push(left_alone);
        let (before, after) = rayon::join(|| Heat::by_line(&before), || Heat::by_line(&after));

        let footprint = |unit| Change {
            before: before.merged(unit).footprint(),
            after: after.merged(unit).footprint(),
        };
        (self.summary.cache_lines, self.summary.pages) = rayon::join(
            || footprint(CACHE_LINE),
            || footprint(outcome.input.program.binary.abi.least_page_size),
        );

        let sections = outcome.input.program.binary.sections.iter();
        let old_sections = sections.filter(|section| section.is_code());
        let old = hull(old_sections.map(|section| section.addresses()));
        let fragments = self.functions.iter().flat_map(|moved| &moved.fragments);
        let new = hull(fragments.map(|part| part.address..part.address + part.size));
        let size = (old.end - old.start) + (new.end - new.start);
        let cell_bytes = (size.div_ceil(MOST_CELLS).next_power_of_two()).max(CACHE_LINE);
        let region = |range: Range<u64>| {
            let address = range.start - range.start % cell_bytes;
            let count = (range.end - address).div_ceil(cell_bytes) as usize;
            let cells = |heat: &Heat| heat.shares(&range, cell_bytes, count);
            Region {
                address,
                before: cells(&before),
                after: cells(&after),
            }
        };
        self.heat_map = HeatMap {
            cell_bytes,
            old_code: region(old),
            new_code: region(new),
        };
    }
}

/// Pieces of code, each with the heat of every byte in it.
type Executed = Vec<(Extent, f64)>;

impl Outcome<'_, '_> {
    /// Before and after.
    fn executed_code(&self, index: usize) -> (Executed, Executed) {
        let cfg = &self.selection.cfgs[index];
        let executed = || cfg.ids().filter(|&id| cfg[id].count != 0);
        if executed().next().is_none() {
            return Default::default();
        }
        let before = self
            .old_extents(cfg, executed())
            .filter_map(|(id, extent)| Some((extent?, cfg[id].count as f64)));
        let places = self.new_places(index);
        let after =
            executed().filter_map(|id| Some((places[id.index()]?.extent, cfg[id].count as f64)));
        (before.collect(), after.collect())
    }

    /// `moved` is the other functions' code, which sets the scale.
    fn left_alone_code(&self, moved: &[Executed]) -> Executed {
        let program = self.input.program;
        let moved_heat: f64 = (moved.iter().flatten())
            .map(|(extent, heat)| extent.size as f64 * heat)
            .sum();
        let scale = moved_heat.max(1.0) / self.optimized_weight().max(1.0);
        let executed = (self.selection.left_alone.iter()).filter(|left| left.weight != 0);
        executed
            .flat_map(|left| {
                let heat = scale * left.weight as f64 / program.size(left.function).max(1) as f64;
                program.ranges(left.function).map(move |range| {
                    let (address, size) = (range.start, range.end - range.start);
                    (Extent { address, size }, heat)
                })
            })
            .collect()
    }
}

impl Heat {
    fn by_line(code: &[Executed]) -> Self {
        let mut lines = Vec::new();
        for &(extent, heat) in code.iter().flatten() {
            let mut address = extent.address;
            while address < extent.end() {
                let end = (address + 1).next_multiple_of(CACHE_LINE).min(extent.end());
                lines.push((address, heat * (end - address) as f64));
                address = end;
            }
        }
        lines.sort_by_key(|&(address, _)| address);
        Self(lines).merged(CACHE_LINE)
    }

    fn merged(&self, unit: u64) -> Self {
        let groups = self.0.chunk_by(|a, b| a.0 / unit == b.0 / unit);
        let sum = |group: &[(u64, f64)]| {
            let heat = group.iter().map(|&(_, heat)| heat).sum();
            (group[0].0 - group[0].0 % unit, heat)
        };
        Self(groups.map(sum).collect())
    }

    fn total(&self) -> f64 {
        self.0.iter().map(|&(_, heat)| heat).sum()
    }

    /// The fewest units that hold [`COVERAGE`] of the heat.
    fn footprint(mut self) -> u64 {
        self.0.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        let mut wanted = COVERAGE * self.total();
        let is_needed = |&&(_, heat): &&(u64, f64)| {
            let is_needed = wanted > 0.0;
            wanted -= heat;
            is_needed
        };
        self.0.iter().take_while(is_needed).count() as u64
    }

    /// The shares of the lines in `range`, in `count` aligned cells.
    fn shares(&self, range: &Range<u64>, cell_bytes: u64, count: usize) -> Vec<f32> {
        let (total, mut cells) = (self.total(), vec![0.0; count]);
        for &(line, heat) in &self.0 {
            if range.start < line + CACHE_LINE && line < range.end {
                cells[(line / cell_bytes - range.start / cell_bytes) as usize] += heat / total;
            }
        }
        cells.into_iter().map(|share: f64| share as f32).collect()
    }
}

fn hull(ranges: impl Iterator<Item = Range<u64>>) -> Range<u64> {
    ranges
        .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        .unwrap_or(0..0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_the_fewest_lines_and_pages() {
        let code = |address, size, heat| (Extent { address, size }, heat);
        // Of 10,000 in all, the lines at 0x1000, 0x1040 and 0x5000 hold 4,000, 5,920 and 80.
        let heat = Heat::by_line(&[
            vec![code(0x5000, 8, 10.0), code(0x1038, 16, 500.0)],
            vec![code(0x1048, 4, 480.0)],
        ]);
        assert_eq!(heat.0, [(0x1000, 4000.0), (0x1040, 5920.0), (0x5000, 80.0)]);
        assert_eq!(heat.merged(CACHE_LINE).footprint(), 2);
        assert_eq!(heat.merged(0x1000).footprint(), 1);
        assert_eq!(heat.shares(&(0x1020..0x5008), 0x4000, 2), [0.992, 0.008]);
        assert_eq!(Heat::by_line(&[]).footprint(), 0);
    }
}
