//! How often each edge runs, guessed from the graph alone (after Wu and Larus, "Static Branch
//! Frequency and Program Profile Analysis").

use super::{Edge, Incidence, OUTSIDE};
use crate::graph::{Adjacency, BlockId, LoopForest, LoopId, reverse_postorder};

/// The odds of leaving a loop against an ordinary edge.
const LEAVING_LOOP: f64 = 1.0 / 8.0;
/// Each level of loops costs a pass over its blocks, so deeper ones count as running once.
const DEEPEST_LOOP: u32 = 16;
const MOST_TRIPS: f64 = 1e6;

pub struct Shape<'a> {
    pub edges: &'a [Edge],
    pub leaving: Incidence,
    /// The reachable nodes in reverse postorder, the outside first.
    pub order: Vec<usize>,
    /// Each node's place in `order`.
    pub ranks: Vec<Option<u32>>,
    /// `None` if the graph has no cycle, which is the rule and saves most of the work.
    loops: Option<LoopForest>,
}

/// Counts for one entry into the function.
pub struct Frequencies {
    pub nodes: Vec<f64>,
    /// How often a node runs each time that it is reached by a forward edge.
    pub trips: Vec<f64>,
}

impl<'a> Shape<'a> {
    pub fn new(block_count: usize, edges: &'a [Edge]) -> Self {
        let inner = || {
            (edges.iter().filter(|edge| edge.to.is_some()))
                .map(|edge| (BlockId::new(edge.source()), BlockId::new(edge.target())))
        };
        let graph = Adjacency::grouped(block_count + 1, inner);
        let order: Vec<usize> = (reverse_postorder(&graph).into_iter())
            .map(BlockId::index)
            .collect();
        let mut ranks = vec![None; block_count + 1];
        for (rank, &node) in (0..).zip(&order) {
            ranks[node] = Some(rank);
        }
        let leads_back = |(from, to): (BlockId, BlockId)| ranks[from.index()] >= ranks[to.index()];
        let loops = inner().any(leads_back).then(|| LoopForest::new(&graph));
        Self {
            edges,
            leaving: Incidence::by(block_count + 1, edges, Edge::source),
            order,
            ranks,
            loops,
        }
    }

    pub fn node_count(&self) -> usize {
        self.ranks.len()
    }

    pub fn is_forward(&self, edge: &Edge) -> bool {
        self.ranks[edge.source()] < self.ranks[edge.target()]
    }

    /// The chance that each edge is taken once its source has run.
    pub fn static_chances(&self) -> Vec<f64> {
        let odds = |edge: &Edge| {
            let leaves = |loops: &LoopForest| {
                (loops.innermost(BlockId::new(edge.source())))
                    .is_some_and(|id| !loops.contains(id, BlockId::new(edge.target())))
            };
            match self.loops.as_ref().is_some_and(leaves) {
                true => edge.odds * LEAVING_LOOP,
                false => edge.odds,
            }
        };
        self.normalized(self.edges.iter().map(odds).collect())
    }

    /// Scales positive `odds` so that those of each node's edges add up to 1.
    pub fn normalized(&self, mut odds: Vec<f64>) -> Vec<f64> {
        for node in 0..self.node_count() {
            let total: f64 = self.leaving.of(node).map(|edge| odds[edge]).sum();
            for edge in self.leaving.of(node) {
                odds[edge] /= total;
            }
        }
        odds
    }

    pub fn frequencies(&self, chances: &[f64]) -> Frequencies {
        let mut frequencies = Frequencies {
            nodes: vec![0.0; self.node_count()],
            trips: vec![1.0; self.node_count()],
        };
        if let Some(loops) = &self.loops {
            for (index, found) in loops.loops().iter().enumerate().rev() {
                if found.depth <= DEEPEST_LOOP {
                    let blocks = loops.blocks(LoopId(index as u32));
                    let mut body: Vec<usize> = blocks.iter().map(|block| block.index()).collect();
                    body.sort_unstable_by_key(|&node| self.ranks[node]);
                    let returning = self.propagate(&body, chances, &mut frequencies);
                    frequencies.trips[body[0]] = 1.0 / (1.0 - returning).max(1.0 / MOST_TRIPS);
                }
            }
        }
        self.propagate(&self.order, chances, &mut frequencies);
        frequencies
    }

    /// Sends one unit from the first of `nodes` through the rest. Returns how much comes back.
    fn propagate(&self, nodes: &[usize], chances: &[f64], frequencies: &mut Frequencies) -> f64 {
        for &node in nodes {
            frequencies.nodes[node] = 0.0;
        }
        frequencies.nodes[nodes[0]] = 1.0;
        let mut returning = 0.0;
        for &node in nodes {
            frequencies.nodes[node] *= frequencies.trips[node];
            for index in self.leaving.of(node) {
                let (edge, flow) = (&self.edges[index], frequencies.nodes[node] * chances[index]);
                if self.is_forward(edge) {
                    frequencies.nodes[edge.target()] += flow;
                } else if edge.target() == nodes[0] && nodes[0] != OUTSIDE {
                    returning += flow;
                }
            }
        }
        returning
    }
}
