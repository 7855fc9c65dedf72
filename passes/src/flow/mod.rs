//! Counts on a graph: where to measure them, and how to recover the rest.
//!
//! Blocks are plain indexes. Control enters and leaves a function along edges like any other, whose
//! far end is `None`: the outside.

pub mod counters;
pub mod infer;
mod odds;
pub mod stale;
mod union_find;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    /// `None` for a way in: the entry, a side entry, a landing pad.
    pub from: Option<u32>,
    /// `None` for a way out: a return, a tail call, a call that may not return.
    pub to: Option<u32>,
    /// How likely it is beside its source's other edges, before loops are considered: 1 for an ordinary edge.
    pub odds: f64,
}

/// The odds of an edge to a landing pad, or to a call that doesn't return.
pub const UNLIKELY: f64 = 1.0 / 1024.0;

/// The algorithms number the outside 0, and block n as n + 1.
const OUTSIDE: usize = 0;

impl Edge {
    fn source(&self) -> usize {
        self.from.map_or(OUTSIDE, |block| block as usize + 1)
    }

    fn target(&self) -> usize {
        self.to.map_or(OUTSIDE, |block| block as usize + 1)
    }
}

/// For each node, the indexes of some of its edges.
struct Incidence(crate::graph::Adjacency);

impl Incidence {
    /// `ends` are pairs of a node and an edge.
    fn new(node_count: usize, ends: impl Iterator<Item = (usize, usize)> + Clone) -> Self {
        use crate::graph::{Adjacency, BlockId};
        let ends = ends.map(|(node, edge)| (BlockId::new(node), BlockId::new(edge)));
        Self(Adjacency::grouped(node_count, || ends.clone()))
    }

    fn by(node_count: usize, edges: &[Edge], end: impl Fn(&Edge) -> usize + Clone) -> Self {
        Self::new(node_count, edges.iter().map(end).zip(0..))
    }

    fn of(&self, node: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        let edges = &self.0[crate::graph::BlockId::new(node)];
        edges.iter().map(|edge| edge.index())
    }
}
