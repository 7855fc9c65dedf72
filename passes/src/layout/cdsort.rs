//! Function order by cache-directed sort, the algorithm behind llvm-bolt's `cdsort`.
//!
//! Every function starts as a chain. Chains that call each other are concatenated greedily, for
//! shorter calls and for fewer misses in a small model cache, and are then sorted by density.

use super::greedy::{self, EPSILON, Model};
use super::{Call, Node};

/// The model cache has two to this power entries.
const CACHE_ENTRIES_LOG2: u32 = 4;
const CACHE_ENTRY_SIZE: f64 = 2048.0;
const LONGEST_CHAIN: usize = 128;
/// What a miss saved is worth beside the score of the calls.
const MISS_WEIGHT: f64 = 0.25;
const WORK_PER_CALL: u64 = 128;

/// The new order of `functions`. Those that never ran come last, in their original order.
pub fn order_functions(functions: &[Node], calls: &[Call]) -> Vec<u32> {
    let calls = without_duplicates(calls);
    let mut layout = Layout::new(functions, &calls);
    let edges = (0..).zip(calls.iter().map(|call| [call.caller, call.callee]));
    let budget = WORK_PER_CALL * (1024 + calls.len() as u64);
    greedy::merge_chains(&mut layout, functions.len(), edges, budget);

    let mut chains = layout.chains;
    chains.retain(|chain| !chain.functions.is_empty());
    chains.sort_by(|a, b| b.density().total_cmp(&a.density()));
    chains.into_iter().flat_map(|c| c.functions).collect()
}

/// Also drops the calls that no order can shorten.
fn without_duplicates(calls: &[Call]) -> Vec<Call> {
    let key = |call: &Call| (call.caller, call.callee, call.offset);
    let mut calls = calls.to_vec();
    calls.retain(|call| call.count > 0 && call.caller != call.callee);
    calls.sort_unstable_by_key(key);
    calls.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        if same {
            kept.count = kept.count.saturating_add(next.count);
        }
        same
    });
    calls
}

/// `distance` to the power of -1/4. Square roots round alike on every machine.
fn nearness(distance: u64) -> f64 {
    1.0 / (distance as f64).max(0.1).sqrt().sqrt()
}

#[derive(Default)]
struct Chain {
    functions: Vec<u32>,
    size: u64,
    samples: f64,
    misses: f64,
}

impl Chain {
    fn density(&self) -> f64 {
        self.samples / self.size as f64
    }
}

#[derive(Clone, Copy)]
struct Place {
    chain: u32,
    offset: u64,
}

struct Layout<'a> {
    calls: &'a [Call],
    places: Vec<Place>,
    chains: Vec<Chain>,
    total_samples: f64,
    /// Of a call between two chains that stay apart.
    far_nearness: f64,
}

impl<'a> Layout<'a> {
    fn new(functions: &[Node], calls: &'a [Call]) -> Self {
        let mut chains: Vec<Chain> = ((0..).zip(functions))
            .map(|(index, function)| Chain {
                functions: vec![index],
                size: function.size.max(1).into(),
                samples: function.count as f64,
                misses: 0.0,
            })
            .collect();
        // A function is entered at least as often as it is called, and as calls return to it.
        let mut traffic = vec![[0.0f64; 2]; functions.len()];
        for call in calls {
            traffic[call.caller as usize][0] += call.count as f64;
            traffic[call.callee as usize][1] += call.count as f64;
        }
        for (chain, [made, received]) in chains.iter_mut().zip(traffic) {
            chain.samples = chain.samples.max(made).max(received);
        }
        let executed = || chains.iter().filter(|chain| chain.samples > 0.0);
        let mut layout = Self {
            calls,
            places: (0..functions.len() as u32)
                .map(|chain| Place { chain, offset: 0 })
                .collect(),
            total_samples: executed().map(|chain| chain.samples).sum::<f64>().max(1.0),
            far_nearness: nearness(executed().map(|chain| chain.size).sum()),
            chains: Vec::new(),
        };
        for chain in &mut chains {
            chain.misses = layout.misses(chain.samples, chain.size);
        }
        layout.chains = chains;
        layout
    }

    /// A sample misses if none of the last accesses, one per cache entry, was to its own entry.
    fn misses(&self, samples: f64, size: u64) -> f64 {
        let share = samples * CACHE_ENTRY_SIZE / (size as f64 * self.total_samples);
        let elsewhere = (1.0 - share).max(0.0);
        samples * (0..CACHE_ENTRIES_LOG2).fold(elsewhere, |odds, _| odds * odds)
    }

    /// The gain per byte moved, and whether the second chain should go first.
    fn best_merge(&self, chains: [u32; 2], edges: &[u32]) -> Option<(f64, bool)> {
        let [a, b] = chains.map(|index| &self.chains[index as usize]);
        if a.functions.len() + b.functions.len() > LONGEST_CHAIN {
            return None;
        }
        let saved = a.misses + b.misses - self.misses(a.samples + b.samples, a.size + b.size);
        let mut gains = [MISS_WEIGHT * saved; 2];
        for call in edges.iter().map(|&edge| &self.calls[edge as usize]) {
            let caller = self.places[call.caller as usize];
            let site = caller.offset + u64::from(call.offset);
            let entry = self.places[call.callee as usize].offset;
            let (in_a, in_b) = match caller.chain == chains[0] {
                true => (site, entry),
                false => (entry, site),
            };
            let distances = [in_a.abs_diff(a.size + in_b), in_b.abs_diff(b.size + in_a)];
            for (gain, distance) in gains.iter_mut().zip(distances) {
                *gain += call.count as f64 * (nearness(distance) - self.far_nearness);
            }
        }
        let swapped = gains[1] > gains[0];
        let gain = gains[usize::from(swapped)] / a.size.min(b.size) as f64;
        (gain > EPSILON).then_some((gain, swapped))
    }
}

impl Model for Layout<'_> {
    type Plan = bool;

    fn bound(&self, chains: [u32; 2], edges: &[u32]) -> f64 {
        self.best_merge(chains, edges).map_or(0.0, |(gain, _)| gain)
    }

    fn evaluate(&mut self, chains: [u32; 2], edges: &[u32], work: &mut u64) -> Option<(f64, bool)> {
        *work += edges.len() as u64;
        self.best_merge(chains, edges)
    }

    fn merge(&mut self, chains: [u32; 2], _: &[u32], swapped: bool) {
        let mut parts = chains.map(|index| std::mem::take(&mut self.chains[index as usize]));
        if swapped {
            parts.reverse();
        }
        let [mut merged, second] = parts;
        for &function in &second.functions {
            self.places[function as usize].offset += merged.size;
        }
        merged.functions.extend(second.functions);
        for &function in &merged.functions {
            self.places[function as usize].chain = chains[0];
        }
        merged.size += second.size;
        merged.samples += second.samples;
        merged.misses = self.misses(merged.samples, merged.size);
        self.chains[chains[0] as usize] = merged;
    }
}
