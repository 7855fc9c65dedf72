//! Which edges to count, and how to get the others from them.
//!
//! What enters a block leaves it, so the counts on a spanning tree follow from those off it
//! (Knuth). The tree takes the edges that would cost most to count (Ball and Larus, "Optimally
//! Profiling and Tracing Programs").
//!
//! The caller must give an edge for every other way in which control enters or leaves a block,
//! such as `longjmp` or a call to `exit`. Only a block with no edge in, or none out, is taken to be
//! open to the outside without one.

use super::odds::Shape;
use super::union_find::UnionFind;
use super::{Edge, Incidence, OUTSIDE};

/// Each edge's two nodes, with the blocks that are open to the outside merged into it.
fn ends(block_count: usize, edges: &[Edge]) -> Vec<[usize; 2]> {
    let mut has_edge = vec![[false; 2]; block_count + 1];
    for edge in edges {
        has_edge[edge.source()][0] = true;
        has_edge[edge.target()][1] = true;
    }
    let merged = |node: usize| match has_edge[node] {
        [true, true] => node,
        _ => OUTSIDE,
    };
    (edges.iter())
        .map(|edge| [edge.source(), edge.target()].map(merged))
        .collect()
}

/// The indexes of the edges to count, in ascending order. `costs` has the price of running a
/// probe once on each edge, or `None` where there can't be one.
pub fn choose_probes(block_count: usize, edges: &[Edge], costs: &[Option<u32>]) -> Vec<u32> {
    assert_eq!(edges.len(), costs.len());
    let shape = Shape::new(block_count, edges);
    let chances = shape.static_chances();
    let frequencies = shape.frequencies(&chances).nodes;
    let ends = ends(block_count, edges);
    // A loop on one node is off every tree. For the others, the dearest first: positive floats order as their bits do.
    let mut by_price = Vec::with_capacity(edges.len());
    for index in (0..edges.len()).filter(|&index| ends[index][0] != ends[index][1]) {
        // The floor lets cost decide among edges that seem never to run.
        let frequency = (frequencies[edges[index].source()] * chances[index]).clamp(1e-30, 1e30);
        let price = costs[index].map_or(f64::INFINITY, |cost| frequency * f64::from(cost));
        by_price.push(u128::from(!price.to_bits()) << 64 | index as u128);
    }
    by_price.sort_unstable();

    let mut is_counted: Vec<_> = costs.iter().map(Option::is_some).collect();
    let mut tree = UnionFind::new(block_count + 1);
    for index in by_price.into_iter().map(|key| key as usize) {
        is_counted[index] &= !tree.join(ends[index][0], ends[index][1]);
    }
    let mut probes = Vec::with_capacity(edges.len());
    probes.extend((0..edges.len() as u32).filter(|&index| is_counted[index as usize]));
    probes
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Solution {
    /// Each edge's count. It is `None` only on a cycle of edges without probes, in either direction.
    pub counts: Vec<Option<u64>>,
    /// By how much the values miss every possible flow. It is zero unless counts were lost, or
    /// control took a way that has no edge. A count that came out negative is given as zero.
    pub inconsistency: u64,
}

/// All the counts, from pairs of an edge's index and its probe's value.
pub fn solve(block_count: usize, edges: &[Edge], probes: &[(u32, u64)]) -> Solution {
    let ends = ends(block_count, edges);
    let mut counts = vec![None; edges.len()];
    // What the probes saw entering each node's subtree, less what they saw leaving it.
    let mut surplus = vec![0i128; block_count + 1];
    for &(edge, value) in probes {
        counts[edge as usize] = Some(value);
        surplus[ends[edge as usize][0]] -= i128::from(value);
        surplus[ends[edge as usize][1]] += i128::from(value);
    }
    let unknown: Vec<usize> = (0..edges.len()).filter(|&e| counts[e].is_none()).collect();
    let forest = Forest::new(block_count + 1, &ends, &unknown);

    // How many edges off the forest lead from each subtree to above it.
    let mut bypasses = vec![0i64; block_count + 1];
    for edge in unknown {
        let mut pair = ends[edge];
        pair.sort_by_key(|&node| forest.ranks[node]);
        let [above, below] = pair;
        if forest.parent_edges[below] != Some(edge) {
            bypasses[below] += 1;
            bypasses[above] -= 1;
        }
    }
    let mut inconsistency = 0;
    for &node in forest.preorder.iter().rev() {
        let Some(edge) = forest.parent_edges[node] else {
            inconsistency += surplus[node].max(0);
            continue;
        };
        let (parent, count) = match ends[edge] {
            [from, to] if from == node => (to, surplus[node]),
            [from, _] => (from, -surplus[node]),
        };
        if bypasses[node] == 0 {
            let fitting = count.clamp(0, u64::MAX.into());
            inconsistency += (count - fitting).abs();
            counts[edge] = Some(fitting as u64);
        }
        surplus[parent] += surplus[node];
        bypasses[parent] += bypasses[node];
    }
    Solution {
        counts,
        inconsistency: inconsistency.try_into().unwrap_or(u64::MAX),
    }
}

/// A depth-first forest that ignores the direction of edges.
struct Forest {
    preorder: Vec<usize>,
    ranks: Vec<Option<usize>>,
    parent_edges: Vec<Option<usize>>,
}

impl Forest {
    fn new(node_count: usize, ends: &[[usize; 2]], edges: &[usize]) -> Self {
        let both_ends = |&edge: &usize| ends[edge].map(|node| (node, edge));
        let touching = Incidence::new(node_count, edges.iter().flat_map(both_ends));
        let mut forest = Self {
            preorder: Vec::new(),
            ranks: vec![None; node_count],
            parent_edges: vec![None; node_count],
        };
        let mut stack: Vec<_> = (0..node_count).rev().map(|root| (root, None)).collect();
        while let Some((node, parent_edge)) = stack.pop() {
            if forest.ranks[node].is_none() {
                forest.ranks[node] = Some(forest.preorder.len());
                forest.preorder.push(node);
                forest.parent_edges[node] = parent_edge;
                let far_end = |edge: usize| (ends[edge][0] + ends[edge][1] - node, Some(edge));
                stack.extend(touching.of(node).map(far_end));
            }
        }
        forest
    }
}
