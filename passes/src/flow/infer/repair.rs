//! Mends a flow by adding to it, along the likeliest paths from and to the outside.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::simplex::Cost;
use crate::flow::odds::Shape;
use crate::flow::union_find::UnionFind;
use crate::flow::{Edge, Incidence, OUTSIDE};

/// What a path counts for using something that was seen not to run: as much as a chance of 2^-n.
const SILENCE_BITS: f64 = 16.0;

type End = fn(&Edge) -> usize;

/// A tree of shortest paths between the outside and each node.
struct Paths {
    /// Each node's edge on the side of the outside.
    edges: Vec<Option<usize>>,
    /// The nodes that have a path, each before the next one on its way to the outside.
    inward: Vec<usize>,
    outer_end: End,
}

impl Paths {
    fn new(shape: &Shape, lengths: &[u64], outer_end: End, inner_end: End) -> Self {
        let onward = Incidence::by(shape.node_count(), shape.edges, outer_end);
        let mut paths = Self {
            edges: vec![None; shape.node_count()],
            inward: Vec::with_capacity(shape.node_count()),
            outer_end,
        };
        // The shortest distance so far. A way that is no shorter needn't wait in the heap.
        let mut known = vec![u64::MAX; shape.node_count()];
        // One number for a distance and a node, so that comparing takes no branch.
        let key = |distance: u64, node: usize| Reverse(u128::from(distance) << 64 | node as u128);
        let mut heap = BinaryHeap::with_capacity(shape.node_count());
        known[OUTSIDE] = 0;
        heap.push(key(0, OUTSIDE));
        while let Some(Reverse(nearest)) = heap.pop() {
            let (distance, node) = ((nearest >> 64) as u64, nearest as usize);
            if distance != known[node] {
                continue;
            }
            paths.inward.push(node);
            for edge in onward.of(node) {
                let (next, distance) = (inner_end(&shape.edges[edge]), distance + lengths[edge]);
                if distance < known[next] {
                    (known[next], paths.edges[next]) = (distance, Some(edge));
                    heap.push(key(distance, next));
                } else if distance == known[next] {
                    paths.edges[next] = paths.edges[next].min(Some(edge));
                }
            }
        }
        paths.inward.reverse();
        paths
    }

    /// Adds each node's amount to the flow along its path.
    fn carry(&self, edges: &[Edge], mut amounts: Vec<u64>, flows: &mut [u64]) {
        for &node in &self.inward {
            if let Some(edge) = self.edges[node] {
                let next = (self.outer_end)(&edges[edge]);
                flows[edge] = flows[edge].saturating_add(amounts[node]);
                amounts[next] = amounts[next].saturating_add(amounts[node]);
            }
        }
    }
}

pub struct Routes<'a> {
    shape: &'a Shape<'a>,
    edges: &'a [Edge],
    lengths: Vec<u64>,
    /// Few flows need these.
    from_outside: OnceCell<Paths>,
    to_outside: Paths,
}

impl<'a> Routes<'a> {
    /// `unlikeliness` is each edge's, in bits.
    pub fn new(
        shape: &'a Shape<'a>,
        unlikeliness: &[f64],
        node_costs: &[Option<Cost>],
        edge_costs: &[Option<Cost>],
    ) -> Self {
        let length = |(index, edge): (usize, &Edge)| {
            let by_odds = unlikeliness[index];
            let bits = match edge_costs[index].or(node_costs[edge.target()]) {
                Some(Cost { expected: 0.0, .. }) => by_odds + SILENCE_BITS,
                Some(_) => by_odds / SILENCE_BITS,
                None => by_odds,
            };
            (bits * 256.0) as u64 + 1
        };
        let lengths: Vec<u64> = shape.edges.iter().enumerate().map(length).collect();
        Self {
            shape,
            edges: shape.edges,
            from_outside: OnceCell::new(),
            to_outside: Paths::new(shape, &lengths, Edge::target, Edge::source),
            lengths,
        }
    }

    fn ways_in(&self) -> &Paths {
        let find = || Paths::new(self.shape, &self.lengths, Edge::source, Edge::target);
        self.from_outside.get_or_init(find)
    }

    /// The first edge of the node's path to the outside.
    pub fn way_out(&self, node: usize) -> Option<usize> {
        self.to_outside.edges[node]
    }

    /// Makes as much leave each node as enters it.
    pub fn balance(&self, flows: &mut [u64]) {
        let mut sums = vec![[0u64; 2]; self.to_outside.edges.len()];
        for (edge, &flow) in self.edges.iter().zip(&*flows) {
            for (side, node) in [edge.target(), edge.source()].into_iter().enumerate() {
                sums[node][side] = sums[node][side].saturating_add(flow);
            }
        }
        if sums.iter().all(|[into, out]| into == out) {
            return;
        }
        let lacking = sums.iter().map(|[into, out]| out.saturating_sub(*into));
        let spare = sums.iter().map(|[into, out]| into.saturating_sub(*out));
        self.ways_in().carry(self.edges, lacking.collect(), flows);
        self.to_outside.carry(self.edges, spare.collect(), flows);
    }

    /// Sends a unit through each loop that nothing enters, and each node that `has_run` but has
    /// no flow.
    pub fn connect(&self, flows: &mut [u64], has_run: impl Fn(usize) -> bool) {
        let node_count = self.to_outside.edges.len();
        let mut islands = UnionFind::new(node_count);
        let mut has_flow = vec![false; node_count];
        for (edge, _) in self.edges.iter().zip(&*flows).filter(|(_, f)| **f > 0) {
            islands.join(edge.source(), edge.target());
            has_flow[edge.source()] = true;
        }
        let is_cut_off = |islands: &mut UnionFind, node: usize| {
            (has_flow[node] || has_run(node)) && islands.find(node) != OUTSIDE
        };
        if !(0..node_count).any(|node| is_cut_off(&mut islands, node)) {
            return;
        }
        let ways_in = self.ways_in();
        // The furthest go first, as their paths may serve others.
        let mut amounts = vec![0; node_count];
        let mut is_on_path = vec![false; node_count];
        for &node in &ways_in.inward {
            if is_cut_off(&mut islands, node) {
                amounts[node] = 1;
                let mut at = node;
                while let Some(edge) = ways_in.edges[at].filter(|_| !is_on_path[at]) {
                    is_on_path[at] = true;
                    islands.join(at, OUTSIDE);
                    at = self.edges[edge].source();
                }
            }
        }
        ways_in.carry(self.edges, amounts.clone(), flows);
        self.to_outside.carry(self.edges, amounts, flows);
    }
}
