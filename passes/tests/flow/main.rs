//! Counter placement, count inference and stale matching, against simulated runs.

mod counters;
mod infer;
mod stale;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use rbolt_passes::flow::Edge;

/// Stands for the outside in a list of edges.
const OUT: u32 = u32::MAX;

fn seeded(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

fn edges(pairs: &[(u32, u32)]) -> Vec<Edge> {
    let end = |block: u32| (block != OUT).then_some(block);
    (pairs.iter())
        .map(|&(from, to)| Edge {
            from: end(from),
            to: end(to),
            odds: 1.0,
        })
        .collect()
}

/// A random function, and the counts of random runs of it.
struct Run {
    edges: Vec<Edge>,
    block_counts: Vec<u64>,
    edge_counts: Vec<u64>,
}

impl Run {
    fn new(random: &mut Random, length: u32, calls: u32) -> Self {
        let mut pairs = vec![(OUT, 0), (OUT, random.random_range(0..length))];
        // Each block's first edge, and the chance of taking its second instead.
        let mut branches = Vec::new();
        for from in 0..length {
            let within = |to: u32| if to < length { to } else { OUT };
            let first = pairs.len();
            pairs.push((from, within(from + random.random_range(1..3))));
            let other = match random.random_range(0..20) {
                0..6 => None,
                6..9 => Some(from.saturating_sub(random.random_range(0..8))),
                9 => Some(within(random.random_range(from..=length))),
                _ => Some(within(from + random.random_range(1..7))),
            };
            pairs.extend(other.map(|to| (from, to)));
            let chance = [0.0, 0.02, 0.3, 0.7][random.random_range(0..4)];
            branches.push((first, other.map_or(0.0, |_| chance)));
        }
        let mut run = Self {
            edges: edges(&pairs),
            block_counts: vec![0; length as usize],
            edge_counts: vec![0; pairs.len()],
        };
        for _ in 0..calls {
            let mut edge = usize::from(random.random_bool(0.05));
            run.edge_counts[edge] += 1;
            while let Some(block) = run.edges[edge].to {
                let (first, chance) = branches[block as usize];
                edge = first + usize::from(random.random_bool(chance));
                run.block_counts[block as usize] += 1;
                run.edge_counts[edge] += 1;
            }
        }
        run
    }
}
