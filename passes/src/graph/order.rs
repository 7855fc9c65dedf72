//! Depth-first search and its orders.

use super::{BlockId, Graph};

/// Few searches go deeper.
const USUAL_DEPTH: usize = 64;

/// A depth-first search that takes each block's successors in order.
#[derive(Clone, Debug)]
pub struct DepthFirst {
    pub preorder: Vec<BlockId>,
    pub postorder: Vec<BlockId>,
    /// The block from which each was found.
    pub parent: Vec<Option<BlockId>>,
    /// Each block's place in `preorder`, if it was reached.
    pub number: Vec<Option<u32>>,
}

impl DepthFirst {
    /// Searches from the entry.
    pub fn new(graph: &impl Graph) -> Self {
        Self::from_roots(graph, (graph.block_count() > 0).then(|| graph.entry()))
    }

    /// Searches from each root in turn that has not been reached yet.
    pub fn from_roots(graph: &impl Graph, roots: impl IntoIterator<Item = BlockId>) -> Self {
        let count = graph.block_count();
        let mut search = Self {
            preorder: Vec::with_capacity(count),
            postorder: Vec::with_capacity(count),
            parent: vec![None; count],
            number: vec![None; count],
        };
        let mut stack = Vec::with_capacity(count.min(USUAL_DEPTH));
        for root in roots {
            if search.discover(root, None) {
                stack.push((root, graph.successors(root)));
            }
            while let Some((block, successors)) = stack.last_mut() {
                let block = *block;
                match successors.find(|&next| search.discover(next, Some(block))) {
                    Some(next) => stack.push((next, graph.successors(next))),
                    None => {
                        search.postorder.push(block);
                        stack.pop();
                    }
                }
            }
        }
        search
    }

    pub fn is_reachable(&self, block: BlockId) -> bool {
        self.number[block].is_some()
    }

    #[inline]
    fn discover(&mut self, block: BlockId, parent: Option<BlockId>) -> bool {
        if self.is_reachable(block) {
            return false;
        }
        self.number[block] = Some(self.preorder.len() as u32);
        self.parent[block] = parent;
        self.preorder.push(block);
        true
    }
}

/// The reachable blocks, each after its successors except along cycles.
pub fn postorder(graph: &impl Graph) -> Vec<BlockId> {
    DepthFirst::new(graph).postorder
}

/// The reachable blocks, each before its successors except along cycles.
pub fn reverse_postorder(graph: &impl Graph) -> Vec<BlockId> {
    let mut order = postorder(graph);
    order.reverse();
    order
}
