//! A graph's edges in two flat arrays.

use std::ops::{Index, Range};

use super::{BlockId, Graph};

/// A compact graph whose entry is block 0. `graph[block]` is the block's successors, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adjacency {
    starts: Vec<u32>,
    targets: Vec<BlockId>,
}

impl Default for Adjacency {
    fn default() -> Self {
        Self {
            starts: vec![0],
            targets: Vec::new(),
        }
    }
}

impl Adjacency {
    /// Adds the next block. Its successors may be blocks that are still to come.
    pub fn push(&mut self, successors: impl IntoIterator<Item = BlockId>) -> BlockId {
        self.targets.extend(successors);
        let end = u32::try_from(self.targets.len()).expect("a graph has fewer than 2^32 edges");
        self.starts.push(end);
        BlockId::new(self.starts.len() - 2)
    }

    /// Builds a graph from (source, target) pairs. Each block's edges keep their order.
    pub fn from_edges(block_count: usize, edges: &[(BlockId, BlockId)]) -> Self {
        let mut starts = vec![0u32; block_count + 1];
        for &(source, _) in edges {
            starts[source] += 1;
        }
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut targets = vec![BlockId::ENTRY; edges.len()];
        for &(source, target) in edges.iter().rev() {
            starts[source] -= 1;
            targets[starts[source] as usize] = target;
        }
        Self { starts, targets }
    }

    /// Each block's predecessors in `graph`, in ascending order and once for each edge.
    pub fn predecessors(graph: &impl Graph) -> Self {
        let mut edges = Vec::new();
        for source in graph.blocks() {
            edges.extend(graph.successors(source).map(|target| (target, source)));
        }
        Self::from_edges(graph.block_count(), &edges)
    }

    pub fn edge_count(&self) -> usize {
        self.targets.len()
    }

    /// The numbers of a block's edges, for side tables of `edge_count()` entries.
    pub fn edge_range(&self, block: BlockId) -> Range<usize> {
        self.starts[block] as usize..self.starts[block.index() + 1] as usize
    }
}

impl Index<BlockId> for Adjacency {
    type Output = [BlockId];

    fn index(&self, block: BlockId) -> &[BlockId] {
        &self.targets[self.edge_range(block)]
    }
}

/// Collects one list of successors for each block.
impl<List: IntoIterator<Item = BlockId>> FromIterator<List> for Adjacency {
    fn from_iter<Lists: IntoIterator<Item = List>>(lists: Lists) -> Self {
        let mut graph = Self::default();
        for successors in lists {
            graph.push(successors);
        }
        graph
    }
}

impl Graph for Adjacency {
    fn block_count(&self) -> usize {
        self.starts.len() - 1
    }

    fn successors(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        self[block].iter().copied()
    }
}
