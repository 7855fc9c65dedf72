//! Carries a profile's phases over to the hot fragments, and has those spread over the cache's sets.

use std::ops::Range;

use rayon::prelude::*;

use super::assemble::Object;
use super::padding::CACHE_LINE;
use super::place::Placement;
use crate::base::sorted::within;
use crate::counts::Phase;
use crate::ir::Cfg;
use crate::ir::address_map::Temperature;
use crate::order::cache_sets::{Fetches, spread};

/// How often a phase ran some bytes of a hot fragment.
pub struct PhaseRuns {
    phase: usize,
    bytes: Range<u32>,
    runs: u64,
}

/// A block that a pass added has its share of the runs of the block that it came from.
pub(super) fn runs_of_hot_blocks(cfg: &Cfg, object: &Object, phases: &[Phase]) -> Vec<PhaseRuns> {
    if phases.is_empty() || object.shares_copy_of.is_some() {
        return Vec::new();
    }
    let mut originals = Vec::from_iter(cfg.blocks.iter().filter(|it| !it.origin.is_empty()));
    originals.sort_by_key(|block| block.origin.start);
    let extent = originals.first().zip(originals.last());
    let extent = extent.map_or(0..0, |(first, last)| first.origin.start..last.origin.end);
    let own = phases
        .iter()
        .map(|it| within(&it.0, extent.clone(), |it| it.0));
    let own = Vec::from_iter(own.enumerate().filter(|(_, blocks)| !blocks.is_empty()));
    let mut all = Vec::new();
    for (block, place) in cfg.blocks.iter().zip(&object.places) {
        let before = originals.partition_point(|it| it.origin.start <= block.origin.start);
        let Some(original) = originals[..before].last().filter(|_| place.fragment == 0) else {
            continue;
        };
        let share = (block.count as f64 / original.count.max(1) as f64).min(1.0);
        for &(phase, blocks) in &own {
            let found = within(blocks, original.origin.clone(), |it| it.0).first();
            let runs = found.map_or(0, |it| (share * it.1 as f64).round() as u64);
            let bytes = place.offset..place.offset + place.size;
            all.extend((runs != 0 && !bytes.is_empty()).then_some(PhaseRuns {
                phase,
                bytes,
                runs,
            }));
        }
    }
    all
}

impl Placement<'_, '_> {
    /// Moves whole lines only, so fragments that share one stay together, and padding keeps its use.
    pub(super) fn spread_hot_code(&mut self) {
        if self.objects.iter().all(|it| it.phase_runs.is_empty()) {
            return;
        }
        let line_size = u64::from(CACHE_LINE);
        let base = self.text[Temperature::Hot as usize].start;
        let line = |address: u64| ((address - base) / line_size) as u32;
        let firsts = self.setting.order.iter().filter(|it| it.1 == 0);
        let hot = Vec::from_iter(
            firsts
                .map(|it| it.0 as usize)
                .filter(|&index| self.objects[index].fragments[0].temperature == Temperature::Hot),
        );
        let start = |index: usize| self.fragments[index][0];
        let last_byte =
            |index| start(index) + self.objects[index].fragments[0].code.len() as u64 - 1;
        let stretches = Vec::from_iter(hot.chunk_by(|&a, &b| line(last_byte(a)) == line(start(b))));
        // The last one stays, as it ends within a line.
        let bounds = Vec::from_iter(stretches.iter().map(|it| line(start(it[0]))));
        let moved = |number: usize, to: u32, index: usize| {
            start(index) - line_size * u64::from(bounds[number]) + line_size * u64::from(to)
        };
        let fits = |number: usize, to: u32| {
            let can_stand = |&index: &usize| self.can_stand_at(index, moved(number, to, index));
            stretches[number].iter().all(can_stand)
        };
        let starts = spread(&bounds, self.lines_by_phase(line), fits);
        let mut moves = Vec::new();
        for (number, to) in starts.into_iter().enumerate() {
            let own = stretches[number].iter();
            moves.extend(own.map(|&index| (index, moved(number, to, index))));
        }
        for (index, address) in moves {
            self.fragments[index][0] = address;
        }
    }

    /// A line counts as often as its busiest block.
    fn lines_by_phase(&self, line: impl Fn(u64) -> u32) -> Vec<Vec<Fetches>> {
        let mut phases: Vec<Vec<Fetches>> = Vec::new();
        for (object, addresses) in self.objects.iter().zip(&self.fragments) {
            for PhaseRuns { phase, bytes, runs } in &object.phase_runs {
                let [first, last] =
                    [bytes.start, bytes.end - 1].map(|it| line(addresses[0] + u64::from(it)));
                phases.resize(phases.len().max(phase + 1), Vec::new());
                phases[*phase].extend((first..=last).map(|line| (line, *runs)));
            }
        }
        phases.par_iter_mut().for_each(|lines| {
            lines.sort_unstable_by_key(|&(line, runs)| (line, std::cmp::Reverse(runs)));
            lines.dedup_by_key(|&mut (line, _)| line);
        });
        phases
    }
}
