use rand::Rng;
use rbolt_passes::flow::Edge;
use rbolt_passes::flow::infer::Weight::{Counted, Sampled};
use rbolt_passes::flow::infer::{Counts, Evidence, Weight, infer, infer_with};

use crate::{OUT, Random, Run, edges, seeded};

const DIAMOND: [(u32, u32); 5] = [(OUT, 0), (0, 1), (0, 2), (1, 3), (2, 3)];

fn sampled(samples: u64) -> Option<Weight> {
    every(1000, samples)
}

fn every(period: u64, samples: u64) -> Option<Weight> {
    let samples = samples as f64;
    Some(Sampled { samples, period })
}

fn counted(counts: &[u64]) -> Vec<Option<Weight>> {
    counts.iter().map(|&count| Some(Counted(count))).collect()
}

/// The blocks that `is_open` edges lead to from the outside.
fn reachable(length: usize, graph: &[Edge], is_open: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut reached = vec![false; length];
    loop {
        let before = reached.clone();
        for (index, edge) in graph.iter().enumerate() {
            let is_live = is_open(index) && edge.from.is_none_or(|from| reached[from as usize]);
            if let Some(to) = edge.to {
                reached[to as usize] |= is_live;
            }
        }
        if reached == before {
            return reached;
        }
    }
}

fn assert_flow(graph: &[Edge], counts: &Counts, has_dead_ends: bool) {
    let mut sums = vec![[0; 2]; counts.blocks.len()];
    for (edge, count) in graph.iter().zip(&counts.edges) {
        for (side, end) in [edge.to, edge.from].into_iter().enumerate() {
            end.inspect(|&block| sums[block as usize][side] += count);
        }
    }
    let reached = reachable(sums.len(), graph, |edge| counts.edges[edge] > 0);
    for (([into, out], &count), reached) in sums.into_iter().zip(&counts.blocks).zip(reached) {
        assert_eq!(into, count);
        assert!(out == count || has_dead_ends && out < count);
        assert_eq!(reached, count > 0);
    }
}

/// The share that two distributions have in common.
fn overlap(a: &[u64], b: &[u64]) -> f64 {
    let [total_a, total_b] = [a, b].map(|counts| counts.iter().sum::<u64>().max(1) as f64);
    let common = |(&a, &b): (&u64, &u64)| (a as f64 / total_a).min(b as f64 / total_b);
    a.iter().zip(b).map(common).sum()
}

/// About `total` timer samples of a run, and each block's count by its samples alone.
fn sample(random: &mut Random, run: &Run, total: u64) -> (Vec<Option<Weight>>, Vec<u64>) {
    let sizes = Vec::from_iter((run.block_counts.iter()).map(|_| 1 << random.random_range(0..5)));
    let mut ends = vec![0];
    for (size, count) in sizes.iter().zip(&run.block_counts) {
        ends.push(ends[ends.len() - 1] + size * count);
    }
    let mut hits = vec![0; sizes.len()];
    for _ in 0..total {
        let time = random.random_range(0..ends[sizes.len()]);
        hits[ends.partition_point(|&end| end <= time) - 1] += 1;
    }
    (hits.into_iter().zip(sizes))
        .map(|(samples, size)| (samples, 65_536 / size))
        .map(|(samples, period)| (every(period, samples), samples * period))
        .unzip()
}

#[test]
fn exact_counts_stay_as_they_are() {
    let (mut random, mut changed) = (seeded(1), 0);
    for _ in 0..500 {
        let (length, calls) = (random.random_range(1..40), random.random_range(1..100));
        let run = Run::new(&mut random, length, calls);
        let counts = infer(&counted(&run.block_counts), &run.edges, &[]);
        // Block counts may leave it open whether a loop is entered, and then a unit is added.
        let mut pairs = counts.blocks.iter().zip(&run.block_counts);
        assert!(pairs.all(|(found, &real)| (real..=real + 1).contains(found)));
        changed += usize::from(counts.blocks != run.block_counts);
        assert_flow(&run.edges, &counts, false);
        let unknown = vec![None; length as usize];
        let counts = infer(&unknown, &run.edges, &counted(&run.edge_counts));
        assert_eq!(counts.edges, run.edge_counts);
    }
    assert!(changed < 10, "{changed}");
}

#[test]
fn unknown_blocks_share_the_flow_by_the_static_odds() {
    let blocks = [Some(Counted(10_250)), None, None, None];
    let mut graph = edges(&DIAMOND);
    let even = [10_250, 5125, 5125, 10_250];
    assert_eq!(infer(&blocks, &graph, &[]).blocks, even);
    graph[1].odds = rbolt_passes::flow::UNLIKELY;
    assert_eq!(infer(&blocks, &graph, &[]).blocks[1..3], [10, 10_240]);
    let looping = edges(&[(OUT, 0), (0, 1), (1, 1), (1, 2)]);
    let counts = infer(&[Some(Counted(100)), None, None], &looping, &[]);
    assert_eq!(counts.blocks, [100, 900, 100]);
}

#[test]
fn a_block_without_samples_is_cool_but_not_dead() {
    let blocks = [100, 100, 0, 100].map(sampled);
    let counts = infer(&blocks, &edges(&DIAMOND), &[]).blocks;
    assert!((1..2000).contains(&counts[2]), "{counts:?}");
}

#[test]
fn a_short_block_between_hot_ones_is_hot() {
    let blocks = [sampled(20), every(50_000, 0), sampled(20)];
    let counts = infer(&blocks, &edges(&[(OUT, 0), (0, 1), (1, 2)]), &[]);
    // All 40 samples, over the time of the three blocks.
    assert_eq!(counts.blocks, [19_802; 3]);
}

#[test]
fn observed_branches_decide_a_branch_that_samples_leave_open_in_this_round_and_the_next() {
    let blocks = [
        sampled(20),
        every(500_000, 0),
        every(500_000, 0),
        sampled(20),
    ];
    let graph = edges(&DIAMOND);
    let earlier = infer(&blocks, &graph, &[]);
    // Costs are linear over a fifth of a count.
    let [first, second] = [1, 2].map(|block| earlier.blocks[block]);
    assert!(
        4 * first.abs_diff(second) < first.min(second),
        "{earlier:?}"
    );
    for earlier in [None, Some(&earlier)] {
        let evidence = Evidence {
            observed_branches: &[0.0, 0.0, 3.0, 0.0, 0.0],
            earlier,
            ..Evidence::default()
        };
        let counts = infer_with(&blocks, &graph, evidence);
        assert_flow(&graph, &counts, true);
        assert!(
            (1..counts.blocks[2] / 20).contains(&counts.blocks[1]),
            "{counts:?}"
        );
    }
}

#[test]
fn a_guess_decides_a_branch_only_where_samples_leave_it_open() {
    let evidence = Evidence {
        chances: &[None, Some(0.9), Some(0.1), None, None],
        ..Evidence::default()
    };
    let ways = |first, second| {
        let blocks = [sampled(20), first, second, sampled(20)];
        let counts = infer_with(&blocks, &edges(&DIAMOND), evidence);
        (counts.blocks[1], counts.blocks[2])
    };
    let (likely, unlikely) = ways(every(500_000, 0), every(500_000, 0));
    assert!(likely > 4 * unlikely, "{likely} {unlikely}");
    let (likely, unlikely) = ways(sampled(0), sampled(20));
    assert!(4 * likely < unlikely, "{likely} {unlikely}");
}

#[test]
fn a_hot_loop_is_entered_even_if_it_never_ends() {
    let graph = edges(&[(OUT, 0), (0, 1), (1, 2), (2, 1)]);
    let counts = infer(&counted(&[0, 500, 500]), &graph, &[]);
    assert_eq!(counts.edges, [1, 1, 501, 500]);
}

#[test]
fn any_weights_on_any_graph_give_a_connected_flow() {
    let mut random = seeded(2);
    for _ in 0..3000 {
        let length = random.random_range(0..16u32);
        let end =
            |random: &mut Random| Some(random.random_range(0..=length)).filter(|&b| b < length);
        let graph: Vec<Edge> = (0..random.random_range(0..=3 * length))
            .map(|_| Edge {
                from: end(&mut random),
                to: end(&mut random),
                odds: if random.random_bool(0.2) {
                    rbolt_passes::flow::UNLIKELY
                } else {
                    1.0
                },
            })
            .collect();
        let mut weight = |_| {
            let [samples, period] = [0; 2]
                .map(|_| [0, 0, 1, 3, 900, 70_000, 1 << 40, u64::MAX][random.random_range(0..8)]);
            [None, Some(Counted(samples)), every(period, samples)][random.random_range(0..3)]
        };
        let blocks: Vec<_> = (0..length as usize).map(&mut weight).collect();
        let hints: Vec<_> = (0..graph.len()).map(&mut weight).collect();
        let counts = infer(&blocks, &graph, &hints);
        assert_flow(&graph, &counts, true);
        let reached = reachable(blocks.len(), &graph, |_| true);
        for ((weight, count), reached) in blocks.iter().zip(counts.blocks).zip(reached) {
            let has_run = matches!(weight, Some(Counted(1..) | Sampled { samples: 1.0.., .. }));
            assert!(count > 0 || !(has_run && reached));
        }
    }
}

#[test]
fn sparse_samples_come_much_closer_to_the_truth() {
    let (mut random, mut sums) = (seeded(3), [0.0; 3]);
    for _ in 0..200 {
        let run = Run::new(&mut random, 60, 200);
        let (weights, raw) = sample(&mut random, &run, 60);
        let counts = infer(&weights, &run.edges, &[]);
        assert_flow(&run.edges, &counts, false);
        sums[0] += overlap(&raw, &run.block_counts) / 200.0;
        sums[1] += overlap(&counts.blocks, &run.block_counts) / 200.0;
        sums[2] += overlap(&counts.edges, &run.edge_counts) / 200.0;
    }
    let [raw, blocks, edges] = sums;
    assert!(blocks > raw + 0.1 && edges > 0.7, "{sums:?}");
}

#[test]
fn a_huge_function_keeps_most_of_its_counts() {
    let run = Run::new(&mut seeded(4), 50_000, 300);
    let counts = infer(&counted(&run.block_counts), &run.edges, &[]);
    assert_flow(&run.edges, &counts, false);
    let common = overlap(&counts.blocks, &run.block_counts);
    assert!(common > 0.8, "{common}");
}

#[test]
fn a_graph_of_long_cycles_falls_back_to_a_sane_flow() {
    // Every rung of a ladder leaves once, so each exit closes a cycle as long as the ladder.
    const RUNGS: u32 = 30_000;
    let mut pairs = vec![(OUT, 0)];
    for rung in 0..RUNGS {
        pairs.extend([(2 * rung, 2 * rung + 1), (2 * rung, 2 * rung + 2)]);
        pairs.push((2 * rung + 1, OUT));
    }
    pairs.push((2 * RUNGS, OUT));
    let truth: Vec<u64> = (0..=2 * u64::from(RUNGS))
        .map(|block| [u64::from(RUNGS) + 1 - block / 2, 1][block as usize % 2] * 10)
        .collect();
    let counts = infer(&counted(&truth), &edges(&pairs), &[]);
    assert_flow(&edges(&pairs), &counts, false);
    assert!(overlap(&counts.blocks, &truth) > 0.9);
}
