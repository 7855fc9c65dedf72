//! What ran in a few short stretches of a run. Counts alone don't say which code competes for the cache.

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::plan::Plan;
use crate::base::bytes::{Append, Cursor};
use crate::base::sorted::within;
use crate::ir::counter_file::snapshots::{KEPT, LANE_BITS, LANES, MADE, SLOTS};

/// More gain nothing, and take longer to place code by.
const MOST_PHASES: usize = 24;

/// The start of each block that ran, ascending, with how often.
#[derive(Clone, Debug, PartialEq)]
pub struct Phase(pub Vec<(u64, u64)>);

/// The counters that rose in a phase, by index, with how much.
pub type Increases = Vec<(u64, u64)>;

/// Those of a counter file. `None` if it is truncated.
pub fn increases(plan: &Plan, file: &[u8]) -> Option<Vec<Increases>> {
    let snapshots = plan.snapshots();
    let area = file.get(snapshots.start() as usize..snapshots.end() as usize)?;
    let words: &[[u8; 8]] = area.as_chunks().0;
    let slot = |number: u64| {
        let start = SLOTS + number % KEPT * snapshots.slot_size();
        let own = &words[start as usize / 8..][..snapshots.slot_size() as usize / 8];
        own.iter().map(|&word| u64::from_le_bytes(word))
    };
    let of_phase = |phase: u64| {
        let rises = slot(2 * phase + 1).zip(slot(2 * phase));
        let rises = rises.map(|(after, before)| after.wrapping_sub(before));
        let lanes = |(word, rise): (u64, u64)| {
            let lane = move |lane| (rise >> (LANE_BITS * lane as u32)) as u16;
            (0..LANES).map(move |number| (LANES * word + number, lane(number).into()))
        };
        let risen = (0..).zip(rises).filter(|&(_, rise)| rise != 0);
        risen.flat_map(lanes).filter(|it| it.1 != 0).collect()
    };
    // The slots of the phase before the first may be in use again.
    let finished = u64::from_le_bytes(words[MADE as usize / 8]) / 2;
    let first = finished.saturating_sub(KEPT / 2 - 1);
    Some((first..finished).into_par_iter().map(of_phase).collect())
}

impl Phase {
    pub fn of(plan: &Plan, increases: &[(u64, u64)]) -> Self {
        let mut blocks = Vec::new();
        for function in &plan.functions {
            let first = function.first_counter;
            let indexes = first..first + function.probes.len() as u64;
            let own = within(increases, indexes, |it| it.0);
            if own.is_empty() {
                continue;
            }
            let mut counters = vec![0; function.probes.len()];
            for &(index, rise) in own {
                counters[(index - first) as usize] = rise;
            }
            let runs = function.runs(&function.edge_counts(&counters));
            let starts = function.shape.blocks.iter().map(|block| block.start());
            blocks.extend(starts.zip(runs).filter(|&(_, runs)| runs != 0));
        }
        blocks.sort_unstable();
        Self(blocks)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uleb(self.0.len() as u64);
        let mut previous = 0;
        for &(start, runs) in &self.0 {
            out.put_uleb(start - std::mem::replace(&mut previous, start));
            out.put_uleb(runs);
        }
    }

    pub fn decode(cursor: &mut Cursor) -> Option<Self> {
        let mut start = 0u64;
        let blocks = cursor.list(|cursor| {
            start = start.checked_add(cursor.uleb()?)?;
            Some((start, cursor.uleb()?))
        });
        blocks.map(Self)
    }
}

/// Keeps those with the least hashes: a fair sample, and the same in whichever order profiles were merged.
pub fn thin(phases: &mut Vec<Phase>) {
    phases.sort_by_cached_key(|phase| {
        let mut bytes = Vec::new();
        phase.encode(&mut bytes);
        xxh3_64(&bytes)
    });
    phases.dedup();
    phases.truncate(MOST_PHASES);
}
