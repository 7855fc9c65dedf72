//! Strongly connected components, by Kosaraju and Sharir's two searches.

use super::{Adjacency, BlockId, DepthFirst, Graph};

/// The strongly connected components of all blocks, reachable or not.
///
/// They are numbered in topological order: no edge leads to a lower number.
#[derive(Clone, Debug)]
pub struct Components {
    component: Vec<u32>,
    members: Adjacency,
}

impl Components {
    pub fn new(graph: &impl Graph) -> Self {
        let forward = DepthFirst::from_roots(graph, graph.blocks());
        let roots = forward.postorder.into_iter().rev();
        let backward = DepthFirst::from_roots(&Adjacency::predecessors(graph), roots);
        let trees = backward
            .preorder
            .chunk_by(|_, &next| backward.parent[next].is_some());
        let mut component = vec![0; graph.block_count()];
        let mut members = Adjacency::default();
        for tree in trees {
            let number = members.push(tree.iter().copied());
            for &block in tree {
                component[block] = number.0;
            }
        }
        Self { component, members }
    }

    pub fn count(&self) -> usize {
        self.members.block_count()
    }

    pub fn component_of(&self, block: BlockId) -> usize {
        self.component[block] as usize
    }

    pub fn members(&self, component: usize) -> &[BlockId] {
        &self.members[BlockId::new(component)]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[BlockId]> {
        (0..self.count()).map(|component| self.members(component))
    }
}
