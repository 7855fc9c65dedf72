use rand::Rng;
use rand::seq::SliceRandom;
use rbolt_passes::layout::{Jump, Node, order_blocks, pack_lines};

use crate::{Random, assert_permutation, nodes, seeded};

fn jumps(edges: &[(u32, u32, u64)]) -> Vec<Jump> {
    (edges.iter())
        .map(|&(from, to, count)| Jump { from, to, count })
        .collect()
}

/// The ext-tsp score, from its definition. The jumps must be distinct.
fn score(order: &[u32], blocks: &[Node], jumps: &[Jump]) -> f64 {
    let mut starts = vec![0.0; blocks.len()];
    let mut end = 0.0;
    for &block in order {
        starts[block as usize] = end;
        end += f64::from(blocks[block as usize].size);
    }
    let score = |jump: &Jump| {
        let from = jump.from as usize;
        let distance = starts[jump.to as usize] - starts[from] - f64::from(blocks[from].size);
        let is_conditional = jumps.iter().filter(|j| j.from == jump.from).count() > 1;
        jump.count as f64
            * match distance {
                0.0 if is_conditional => 1.0,
                0.0 => 1.05,
                0.0.. => 0.1 * (1.0 - distance / 1024.0).max(0.0),
                _ => 0.1 * (1.0 + distance / 640.0).max(0.0),
            }
    };
    jumps.iter().filter(|j| j.from != j.to).map(score).sum()
}

/// A random graph, with the counts of random walks through it.
fn walked_graph(random: &mut Random, count: u32) -> (Vec<Node>, Vec<Jump>) {
    let mut blocks: Vec<Node> = (0..count)
        .map(|_| Node {
            size: random.random_range(2..80),
            count: 0,
        })
        .collect();
    let mut edges = Vec::new();
    let mut odds = Vec::new();
    for from in 0..count - 1 {
        let near = random.random_range(from + 1..count.min(from + 3));
        edges.extend([(from, near, 0), (from, random.random_range(0..count), 0)]);
        odds.push(random.random_range(0.1..1.2));
    }
    for _ in 0..200 {
        let mut block = 0;
        while block != count as usize - 1 {
            blocks[block].count += 1;
            let edge = &mut edges[2 * block + usize::from(random.random::<f64>() > odds[block])];
            edge.2 += 1;
            block = edge.1 as usize;
        }
    }
    edges.dedup_by_key(|edge| (edge.0, edge.1));
    (blocks, jumps(&edges))
}

fn best_score(order: &mut [u32], fixed: usize, blocks: &[Node], jumps: &[Jump]) -> f64 {
    if fixed == order.len() {
        return score(order, blocks, jumps);
    }
    let mut best = 0.0f64;
    for next in fixed..order.len() {
        order.swap(fixed, next);
        best = best.max(best_score(order, fixed + 1, blocks, jumps));
        order.swap(fixed, next);
    }
    best
}

#[test]
fn the_likely_side_of_a_diamond_falls_through() {
    let blocks = nodes(&[(10, 100), (10, 10), (10, 90), (10, 100)]);
    let edges = jumps(&[(0, 1, 10), (0, 2, 90), (1, 3, 10), (2, 3, 90)]);
    assert_eq!(order_blocks(&blocks, &edges), [0, 2, 3, 1]);
}

#[test]
fn cold_blocks_come_last_and_keep_their_fall_throughs() {
    let blocks = nodes(&[(8, 5), (8, 0), (8, 0), (8, 0), (8, 5)]);
    let edges = jumps(&[
        (0, 1, 0),
        (0, 4, 5),
        (1, 3, 0),
        (1, 2, 0),
        (2, 3, 0),
        (3, 4, 0),
    ]);
    assert_eq!(order_blocks(&blocks, &edges), [0, 4, 1, 2, 3]);
}

#[test]
fn duplicate_jumps_add_up() {
    let blocks = nodes(&[(8, 10), (8, 4), (8, 6)]);
    let edges = jumps(&[(0, 2, 3), (0, 1, 4), (0, 2, 3)]);
    assert_eq!(order_blocks(&blocks, &edges), [0, 2, 1]);
}

#[test]
fn small_graphs_come_close_to_the_best_order() {
    let (mut random, mut shares) = (seeded(1), 0.0);
    for _ in 0..300 {
        let (blocks, edges) = walked_graph(&mut random, 7);
        let mut order = order_blocks(&blocks, &edges);
        shares += score(&order, &blocks, &edges) / best_score(&mut order, 1, &blocks, &edges);
    }
    assert!(shares / 300.0 > 0.98, "{}", shares / 300.0);
}

#[test]
fn any_graph_gives_one_permutation_with_the_entry_first() {
    let mut random = seeded(2);
    for _ in 0..3000 {
        let length = random.random_range(1..30u32);
        let count = |random: &mut Random| match random.random_range(0..8) {
            0..3 => 0,
            3 => u64::MAX,
            _ => random.random_range(0..100),
        };
        let blocks: Vec<Node> = (0..length)
            .map(|_| Node {
                size: [0, 1, 20, 300, u32::MAX][random.random_range(0..5)],
                count: count(&mut random),
            })
            .collect();
        let mut edges: Vec<Jump> = (0..random.random_range(0..2 * length))
            .map(|_| Jump {
                from: random.random_range(0..length),
                to: random.random_range(0..length),
                count: count(&mut random),
            })
            .collect();
        let order = order_blocks(&blocks, &edges);
        assert_permutation(&order, blocks.len());
        assert_eq!(order[0], 0);
        edges.shuffle(&mut random);
        assert_eq!(order_blocks(&blocks, &edges), order);
    }
    assert!(order_blocks(&[], &[]).is_empty());
}

#[test]
fn a_huge_path_is_found_among_shuffled_blocks() {
    let mut path: Vec<u32> = (0..50_000).collect();
    path[1..].shuffle(&mut seeded(3));
    let edges: Vec<_> = (path.windows(3))
        .flat_map(|next| [(next[0], next[1], 100), (next[0], next[2], 1)])
        .chain([(path[49_998], path[49_999], 100)])
        .collect();
    let blocks = nodes(&vec![(12, 100); path.len()]);
    assert!(order_blocks(&blocks, &jumps(&edges)) == path);
}

#[test]
fn a_huge_switch_has_its_hottest_case_beside_it() {
    let mut blocks = nodes(&vec![(12, 1000); 50_000]);
    blocks[777].count = 9000;
    let edges: Vec<_> = (2..50_000)
        .map(|case| (case, blocks[case as usize].count))
        .flat_map(|(case, count)| [(1, case, count), (case, 1, count)])
        .chain([(0, 1, 1)])
        .collect();
    let order = order_blocks(&blocks, &jumps(&edges));
    assert_permutation(&order, blocks.len());
    assert!(order[..4].contains(&777) && order[..4].contains(&1));
}

#[test]
fn a_loop_is_rotated_for_the_fall_through_into_it() {
    let blocks = nodes(&[(87, 0), (16, 0), (37, 0), (7, 0), (5, 0), (24, 0)]);
    let around = [(4, 2, 846), (2, 3, 458), (3, 4, 458), (2, 4, 388)];
    let through = [(0, 1, 388), (1, 4, 388), (4, 5, 388)];
    let edges = jumps(&[&around[..], &through].concat());
    assert_eq!(order_blocks(&blocks, &edges), [0, 1, 4, 2, 3, 5]);
}

#[test]
fn a_long_chain_of_even_skips_is_no_worse_than_it_was() {
    let (mut random, mut blocks, mut edges) = (seeded(9), Vec::new(), Vec::new());
    for test in (0..1500).map(|number| 2 * number) {
        let side = random.random_range(40..60);
        blocks.extend(nodes(&[(16, 100), (6, side)]));
        edges.extend([(test, test + 1, side), (test + 1, test + 2, side)]);
        edges.push((test, test + 2, 100 - side));
    }
    blocks.extend(nodes(&[(1, 100)]));
    let (edges, given): (_, Vec<_>) = (jumps(&edges), (0..blocks.len() as u32).collect());
    let [before, after] =
        [given, order_blocks(&blocks, &edges)].map(|order| score(&order, &blocks, &edges));
    assert!(after > 0.98 * before, "{before} {after}");
}

#[test]
fn a_short_side_block_is_packed_beside_hot_code_unless_it_is_always_in_the_cache() {
    // The rare block 3 parts the side block 1 from the others, for the sake of a fall-through.
    let blocks = nodes(&[(100, 1000), (8, 250), (100, 1000), (100, 20)]);
    let jumps = jumps(&[(0, 1, 250), (0, 2, 750), (1, 2, 250), (2, 3, 20)]);
    let order = order_blocks(&blocks, &jumps);
    assert_eq!(order, [0, 2, 3, 1]);
    assert_eq!(pack_lines(&blocks, &jumps, order.clone(), 1e4)[3], 3);
    assert_eq!(pack_lines(&blocks, &jumps, order.clone(), 0.1), order);
}

/// How many lines a call touches, at a random address and with no jumps added.
fn lines_touched(order: &[u32], blocks: &[Node], jumps: &[Jump], random: &mut Random) -> usize {
    let (mut starts, mut end) = (vec![0; blocks.len()], random.random_range(0..64));
    for &block in order {
        starts[block as usize] = end;
        end += blocks[block as usize].size;
    }
    let (mut lines, mut at) = (std::collections::BTreeSet::new(), 0);
    loop {
        lines.extend(starts[at] / 64..=(starts[at] + blocks[at].size - 1) / 64);
        let mut draw = random.random_range(0..blocks[at].count.max(1));
        let is_drawn = |jump: &&Jump| {
            let is_drawn = draw < jump.count;
            draw = draw.saturating_sub(jump.count);
            is_drawn
        };
        match (jumps.iter().filter(|jump| jump.from as usize == at)).find(is_drawn) {
            Some(jump) => at = jump.to as usize,
            None => return lines.len(),
        }
    }
}

#[test]
fn packing_keeps_every_block_and_saves_lines() {
    let (mut random, mut lines) = (seeded(5), [0; 2]);
    for count in 3..60 {
        let (blocks, jumps) = walked_graph(&mut random, count);
        let plain = order_blocks(&blocks, &jumps);
        let packed = pack_lines(&blocks, &jumps, plain.clone(), 1e4);
        assert_permutation(&packed, blocks.len());
        assert_eq!(packed[0], 0);
        for (order, lines) in [plain, packed].iter().zip(&mut lines) {
            *lines += (0..20)
                .map(|_| lines_touched(order, &blocks, &jumps, &mut random))
                .sum::<usize>();
        }
    }
    assert!(lines[1] < lines[0] * 98 / 100, "{lines:?}");
}
