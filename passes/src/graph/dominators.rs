//! Dominator and post-dominator trees.
//!
//! This is Lengauer and Tarjan's algorithm with path compression. The iterative one of Cooper,
//! Harvey and Kennedy is shorter, but quadratic on a long run of early exits to one block.

use std::ops::Range;

use super::{Adjacency, BlockId, Components, DepthFirst, Graph};

/// A dominator tree, or a forest of post-dominators.
#[derive(Clone, Debug)]
pub struct Dominators {
    immediate: Vec<Option<BlockId>>,
    preorder: Vec<BlockId>,
    /// Each block's subtree in `preorder`; empty for an unreachable block.
    spans: Vec<Range<u32>>,
}

impl Dominators {
    /// Dominators from the entry. An unreachable block neither dominates nor is dominated.
    pub fn new(graph: &impl Graph) -> Self {
        let search = DepthFirst::new(graph);
        let immediate = immediate_dominators(graph, &search);
        Self::from_parents(immediate, &search.preorder)
    }

    /// Post-dominators, with a virtual exit that follows every block without successors.
    ///
    /// An endless loop (a component that no edge leaves) exits from its highest-numbered block, so
    /// every block is in the forest. A root is a block that only the virtual exit post-dominates.
    pub fn post(graph: &impl Graph) -> Self {
        let components = Components::new(graph);
        let is_final = |members: &&[BlockId]| {
            let own = components.component_of(members[0]);
            let mut targets = members.iter().flat_map(|&block| graph.successors(block));
            targets.all(|target| components.component_of(target) == own)
        };
        let finals = components.iter().filter(is_final);
        let mut reversed = Adjacency::predecessors(graph);
        let exit = reversed.push(finals.filter_map(|members| members.iter().copied().max()));

        let search = DepthFirst::from_roots(&reversed, [exit]);
        let mut immediate = immediate_dominators(&reversed, &search);
        immediate.pop();
        for parent in &mut immediate {
            parent.take_if(|parent| *parent == exit);
        }
        Self::from_parents(immediate, &search.preorder[1..])
    }

    /// `order` has each block of the forest after its parent.
    fn from_parents(immediate: Vec<Option<BlockId>>, order: &[BlockId]) -> Self {
        let mut sizes = vec![1u32; immediate.len()];
        for &block in order.iter().rev() {
            if let Some(parent) = immediate[block] {
                sizes[parent] += sizes[block];
            }
        }
        let mut spans = vec![0..0; immediate.len()];
        let mut preorder = order.to_vec();
        let mut roots_end = 0;
        for &block in order {
            // A span grows as its children take their places.
            let end = immediate[block].map_or(&mut roots_end, |parent| &mut spans[parent].end);
            let start = *end;
            *end += sizes[block];
            spans[block] = start..start + 1;
            preorder[start as usize] = block;
        }
        Self {
            immediate,
            preorder,
            spans,
        }
    }

    /// The block's parent in the tree: none for a root or an unreachable block.
    pub fn immediate(&self, block: BlockId) -> Option<BlockId> {
        self.immediate[block]
    }

    pub fn is_reachable(&self, block: BlockId) -> bool {
        !self.spans[block].is_empty()
    }

    /// Takes constant time. A reachable block dominates itself.
    #[inline]
    pub fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        self.is_reachable(below) && self.spans[above].contains(&self.spans[below].start)
    }

    /// The reachable blocks, each followed at once by all that it dominates.
    pub fn preorder(&self) -> &[BlockId] {
        &self.preorder
    }

    /// Where [`Self::subtree`] lies in [`Self::preorder`].
    pub fn span(&self, block: BlockId) -> Range<usize> {
        self.spans[block].start as usize..self.spans[block].end as usize
    }

    /// The blocks that `block` dominates, itself first.
    pub fn subtree(&self, block: BlockId) -> &[BlockId] {
        &self.preorder[self.span(block)]
    }

    pub fn children(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        let mut rest = self.subtree(block).get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let child = *rest.first()?;
            rest = &rest[self.span(child).len()..];
            Some(child)
        })
    }
}

fn immediate_dominators(graph: &impl Graph, search: &DepthFirst) -> Vec<Option<BlockId>> {
    // Within this function a block goes by its preorder number.
    let count = search.preorder.len();
    let number = |block: BlockId| search.number[block].map(|number| number as usize);
    let predecessors = Adjacency::predecessors(graph);
    let parents = search.preorder.iter();
    let parents: Vec<usize> = parents
        .map(|&block| search.parent[block].and_then(number).unwrap_or(0))
        .collect();
    let mut forest = SemidominatorForest {
        ancestor: parents.clone(),
        best: (0..count).collect(),
        semi: (0..count).collect(),
        path: Vec::new(),
    };
    let mut dominator = vec![0; count];
    // For each block, a linked list of those whose semidominator it is.
    let mut bucket: Vec<Option<u32>> = vec![None; count];
    let mut next_in_bucket = bucket.clone();

    for block in (0..count).rev() {
        let mut waiting = bucket[block];
        while let Some(below) = waiting.map(|below| below as usize) {
            let best = forest.lowest_on_path(below, block);
            let is_relative = forest.semi[best] < block;
            dominator[below] = if is_relative { best } else { block };
            waiting = next_in_bucket[below];
        }
        let sources = predecessors.successors(search.preorder[block]);
        for source in sources.filter_map(number) {
            let best = forest.lowest_on_path(source, block);
            forest.semi[block] = forest.semi[block].min(forest.semi[best]);
        }
        next_in_bucket[block] = bucket[forest.semi[block]].replace(block as u32);
    }

    let mut immediate = vec![None; graph.block_count()];
    for block in 1..count {
        if dominator[block] != forest.semi[block] {
            dominator[block] = dominator[dominator[block]];
        }
        immediate[search.preorder[block]] = Some(search.preorder[dominator[block]]);
    }
    immediate
}

/// The part of the search tree that has been processed, with compressed paths.
struct SemidominatorForest {
    ancestor: Vec<usize>,
    best: Vec<usize>,
    semi: Vec<usize>,
    path: Vec<usize>,
}

impl SemidominatorForest {
    /// Of `start` and its ancestors numbered above `current`, the one of least semidominator.
    #[inline]
    fn lowest_on_path(&mut self, start: usize, current: usize) -> usize {
        let mut top = start;
        while self.ancestor[top] > current {
            self.path.push(top);
            top = self.ancestor[top];
        }
        while let Some(below) = self.path.pop() {
            if self.semi[self.best[top]] < self.semi[self.best[below]] {
                self.best[below] = self.best[top];
            }
            self.ancestor[below] = self.ancestor[top];
            top = below;
        }
        self.best[start]
    }
}
