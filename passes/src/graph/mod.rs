//! Control-flow graphs: orders, dominators, components and loops.
//!
//! Nothing here recurses, and everything takes near-linear time on any graph.

mod adjacency;
mod components;
mod dominators;
mod loops;
mod order;

use std::fmt;
use std::ops::{Index, IndexMut};

pub use adjacency::Adjacency;
pub use components::Components;
pub use dominators::Dominators;
pub use loops::{Loop, LoopForest, LoopId};
pub use order::{DepthFirst, postorder, reverse_postorder};

/// A block's number in its graph. It indexes vectors and slices, which serve as side tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

impl BlockId {
    pub const ENTRY: Self = Self(0);

    #[inline]
    pub fn new(index: usize) -> Self {
        Self(u32::try_from(index).expect("a graph has fewer than 2^32 blocks"))
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

macro_rules! index_by {
    ($id:ty, $table:ty) => {
        impl<T> Index<$id> for $table {
            type Output = T;

            fn index(&self, id: $id) -> &T {
                &self[id.0 as usize]
            }
        }

        impl<T> IndexMut<$id> for $table {
            fn index_mut(&mut self, id: $id) -> &mut T {
                &mut self[id.0 as usize]
            }
        }
    };
}

index_by!(BlockId, Vec<T>);
index_by!(BlockId, [T]);
index_by!(LoopId, Vec<T>);
index_by!(LoopId, [T]);

/// A directed graph on the blocks `0..block_count()`. An edge may repeat.
pub trait Graph {
    fn block_count(&self) -> usize;

    fn successors(&self, block: BlockId) -> impl Iterator<Item = BlockId>;

    fn entry(&self) -> BlockId {
        BlockId::ENTRY
    }

    fn blocks(&self) -> impl DoubleEndedIterator<Item = BlockId> + Clone {
        (0..self.block_count()).map(BlockId::new)
    }
}
