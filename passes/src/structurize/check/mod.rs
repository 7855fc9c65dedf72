//! An independent check of a structured graph. It shares no logic with the structurizer.

mod constructs;
mod paths;

use super::{NodeId, Structure};
use crate::graph::{Adjacency, BlockId};

pub use constructs::{Fallthrough, Nesting, check_constructs};
pub use paths::check_paths;

/// A broken rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("node {0} names a node that does not exist, or has the wrong number of edges")]
    Malformed(NodeId),
    #[error("node {0} branches to the entry")]
    EntryIsTarget(NodeId),
    #[error("node {0} is the merge or continue block of more than one construct")]
    SharedMerge(NodeId),
    #[error("node {0} branches two ways with no merge, and neither way is a break or continue")]
    MissingMerge(NodeId),
    #[error("the edge from node {0} to {1} enters a construct from the side or leaves it too far")]
    CrossesConstruct(NodeId, NodeId),
    #[error("the edge from node {0} to {1} goes back, but not from a continue construct")]
    StrayBackEdge(NodeId, NodeId),
    #[error("the continue construct of node {0} does not end in one way back")]
    BadContinue(NodeId),
    #[error("the case at node {0} falls into two cases, or two fall into it")]
    BadFallthrough(NodeId),
    #[error("node {0} is nested too deep")]
    TooDeep(NodeId),
    #[error("block {0} is missing, repeated or unreachable in the input")]
    NotOnce(BlockId),
    #[error("the entry does not lead to block 0")]
    WrongEntry,
    #[error("edge {1} of block {0} does not lead to its target")]
    WrongPath(BlockId, usize),
    #[error("edge {1} of block {0} can be led astray by an old value in the selector")]
    StaleSelector(BlockId, usize),
}

/// Checks that `structure` keeps SPIR-V's rules, and that it runs `graph`'s blocks in their order.
pub fn check(graph: &Adjacency, structure: &Structure) -> Result<Nesting, Violation> {
    let nesting = check_constructs(structure)?;
    check_paths(graph, structure)?;
    Ok(nesting)
}
