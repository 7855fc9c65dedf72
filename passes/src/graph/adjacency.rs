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
    /// An empty graph that can grow to this size without moving.
    pub fn with_capacity(block_count: usize, edge_count: usize) -> Self {
        let mut starts = Vec::with_capacity(block_count + 1);
        starts.push(0);
        Self {
            starts,
            targets: Vec::with_capacity(edge_count),
        }
    }

    /// Adds the next block. Its successors may be blocks that are still to come.
    pub fn push(&mut self, successors: impl IntoIterator<Item = BlockId>) -> BlockId {
        self.targets.extend(successors);
        let end = u32::try_from(self.targets.len()).expect("a graph has fewer than 2^32 edges");
        self.starts.push(end);
        BlockId::new(self.starts.len() - 2)
    }

    /// Builds a graph from (source, target) pairs. Each block's edges keep their order.
    pub fn from_edges(block_count: usize, edges: &[(BlockId, BlockId)]) -> Self {
        Self::grouped(block_count, || edges.iter().copied())
    }

    /// A counting sort, which goes over the edges twice.
    pub(crate) fn grouped<Edges>(block_count: usize, edges: impl Fn() -> Edges) -> Self
    where
        Edges: Iterator<Item = (BlockId, BlockId)>,
    {
        // Until a block's edges are placed, the slot for their end says where the next one goes.
        let mut starts = vec![0u32; block_count + 1];
        let ends = &mut starts[1..];
        edges().for_each(|(source, _)| ends[source] += 1);
        let mut total = 0;
        for slot in ends.iter_mut() {
            total += std::mem::replace(slot, total);
        }
        let mut targets = vec![BlockId::ENTRY; total as usize];
        edges().for_each(|(source, target)| {
            targets[ends[source] as usize] = target;
            ends[source] += 1;
        });
        Self { starts, targets }
    }

    /// Each block's predecessors in `graph`, in ascending order and once for each edge.
    pub fn predecessors(graph: &impl Graph) -> Self {
        Self::grouped(graph.block_count(), || {
            (graph.blocks()).flat_map(|source| graph.successors(source).map(move |it| (it, source)))
        })
    }

    /// The same graph with each block's edges sorted, and without repeats.
    pub fn simplified(mut self) -> Self {
        let (mut start, mut kept) = (0, 0);
        for end in &mut self.starts[1..] {
            let own = start..*end as usize;
            self.targets[own.clone()].sort_unstable();
            let mut previous = None;
            for index in own.clone() {
                let target = self.targets[index];
                self.targets[kept] = target;
                kept += usize::from(previous.replace(target) != Some(target));
            }
            (start, *end) = (own.end, kept as u32);
        }
        self.targets.truncate(kept);
        self
    }

    pub fn edge_count(&self) -> usize {
        self.targets.len()
    }

    /// The numbers of a block's edges, for side tables of `edge_count()` entries.
    #[inline]
    pub fn edge_range(&self, block: BlockId) -> Range<usize> {
        self.starts[block] as usize..self.starts[block.index() + 1] as usize
    }
}

impl Index<BlockId> for Adjacency {
    type Output = [BlockId];

    #[inline]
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

    #[inline]
    fn successors(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        self[block].iter().copied()
    }
}
