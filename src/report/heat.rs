//! Where execution falls in the address space, before and after.
//!
//! A byte's heat is the count of its block. A function that was left alone has no blocks, so its share of the profile
//! is spread evenly over it.

use std::ops::Range;

use rayon::prelude::*;

use super::{Change, Extent, HeatMap, Hottest, Outcome, Region, Report};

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
        for code in outcome.left_alone_code() {
            before.push(code.clone());
            after.push(code);
        }
        let (old_code, new_code) = (before, after);
        let (before, after) = rayon::join(|| Heat::by_line(&old_code), || Heat::by_line(&new_code));

        let footprint = |unit| Change {
            before: before.merged(unit).footprint(),
            after: after.merged(unit).footprint(),
        };
        (self.summary.cache_lines, self.summary.pages) =
            rayon::join(|| footprint(CACHE_LINE), || footprint(self.page_bytes));

        let sections = outcome.input.program.binary.sections.iter();
        let old_sections = sections.filter(|section| section.is_code());
        let old = hull(old_sections.map(|section| section.addresses()));
        let fragments = self.functions.iter().flat_map(|moved| &moved.fragments);
        let new = hull(fragments.map(|part| part.address..part.address + part.size));
        let size = (old.end - old.start) + (new.end - new.start);
        let cell_bytes = (size.div_ceil(MOST_CELLS).next_power_of_two()).max(CACHE_LINE);
        let selection = outcome.selection;
        let entries: Vec<_> = (selection.cfgs.iter().map(|cfg| cfg.function))
            .chain(selection.left_alone.iter().map(|left| left.function))
            .map(|function| outcome.input.program.entry(function))
            .collect();
        let by_function = |code: &[Executed]| -> Vec<_> {
            let own = code.par_chunks(1).map(Heat::by_line);
            entries.par_iter().copied().zip(own).collect()
        };
        let (each_before, each_after) = (by_function(&old_code), by_function(&new_code));
        let region = |range: Range<u64>| {
            let grid = Grid { range, cell_bytes };
            Region {
                address: grid.address(),
                before: grid.shares(&before),
                after: grid.shares(&after),
                hottest_before: grid.hottest(&each_before, before.total()),
                hottest_after: grid.hottest(&each_after, after.total()),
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
        let places = self.new_places(index);
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for (id, old) in self.old_extents(cfg, executed()) {
            let with_heat = |extent| (extent, cfg[id].count as f64);
            before.extend(old.map(with_heat));
            after.extend(
                places[id.index()]
                    .map(|it| it.extent)
                    .or(old)
                    .map(with_heat),
            );
        }
        (before, after)
    }

    /// For each function that was left alone.
    fn left_alone_code(&self) -> impl Iterator<Item = Executed> {
        let (program, bytes_run_for) = (self.input.program, self.bytes_run_for());
        self.selection.left_alone.iter().map(move |left| {
            let heat =
                bytes_run_for(left.weight as f64) / program.size(left.function).max(1) as f64;
            let parts = self.parts(left.function).into_iter();
            let executed = parts.filter(|_| left.weight != 0);
            executed.map(|part| (part, heat)).collect()
        })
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
}

/// Aligned cells over a range of addresses.
struct Grid {
    range: Range<u64>,
    cell_bytes: u64,
}

impl Grid {
    fn address(&self) -> u64 {
        self.range.start - self.range.start % self.cell_bytes
    }

    fn len(&self) -> usize {
        (self.range.end - self.address()).div_ceil(self.cell_bytes) as usize
    }

    /// The index and the heat of each cell that has any.
    fn cells(&self, heat: &Heat) -> impl Iterator<Item = (usize, f64)> {
        let is_inside =
            |&(line, _): &(u64, f64)| self.range.start < line + CACHE_LINE && line < self.range.end;
        let inside = Heat(heat.0.iter().copied().filter(is_inside).collect());
        let index = |address| ((address - self.address()) / self.cell_bytes) as usize;
        let cells = inside.merged(self.cell_bytes).0.into_iter();
        cells.map(move |(address, heat)| (index(address), heat))
    }

    fn shares(&self, heat: &Heat) -> Vec<f32> {
        let (total, mut shares) = (heat.total(), vec![0.0; self.len()]);
        for (index, heat) in self.cells(heat) {
            shares[index] = (heat / total) as f32;
        }
        shares
    }

    /// `functions` are entries, each with its own part of the `total` heat.
    fn hottest(&self, functions: &[(u64, Heat)], total: f64) -> Vec<Option<Hottest>> {
        let mut best = vec![(0, 0.0); self.len()];
        for (entry, own) in functions {
            for (index, heat) in self.cells(own) {
                if heat > best[index].1 {
                    best[index] = (*entry, heat);
                }
            }
        }
        let hottest = |(function, heat): (u64, f64)| {
            let share = (heat / total) as f32;
            (heat > 0.0).then_some(Hottest { function, share })
        };
        best.into_iter().map(hottest).collect()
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
        let (range, cell_bytes) = (0x1020..0x5008, 0x4000);
        assert_eq!(Grid { range, cell_bytes }.shares(&heat), [0.992, 0.008]);
        assert_eq!(Heat::by_line(&[]).footprint(), 0);
    }
}
