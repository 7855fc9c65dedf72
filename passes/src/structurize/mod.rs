//! Structured control flow for shaders.
//!
//! [`structurize`] turns any graph into nested selections, switches and loops, as SPIR-V demands,
//! and clones no block. It lays the blocks out along the dominator tree so that every edge, other
//! than a loop's way back, goes forward. An edge that a fall-through, `break` or `continue` can
//! express stays as it is. Any other writes its target's position to the *selector*, and *guards*
//! skip the code before that position. A value left in the selector always lies behind the
//! running block, so it passes every later guard; only a loop's way back must clear it.
//!
//! The steps: `reducible` gives each loop one header; `exits` decides which code leaves a loop;
//! `plan` orders the blocks and finds where a scope saves the selector; `emit` builds the result.

mod check;
mod emit;
mod exits;
mod flow;
mod outline;
mod plan;
mod reducible;
mod routes;

use smallvec::SmallVec;

use crate::graph::{Adjacency, BlockId, Graph};

pub use check::{Fallthrough, Nesting, Violation, check, check_constructs, check_paths};
pub use outline::{Statement, StatementKind, Test, outline};

/// How deep SPIR-V lets constructs nest.
pub const NESTING_LIMIT: u32 = 1023;

/// The depth past which blocks follow each other under guards, unless the caller asks for less.
pub const DEFAULT_MAX_DEPTH: u32 = 1000;

/// A node's number in a [`Structure`], which is a [`Graph`] of its own.
pub type NodeId = BlockId;

/// What the edges don't say about a graph.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// Blocks that end in a switch although they have fewer than three edges.
    pub switches: Vec<BlockId>,
    /// Blocks whose lanes must run together. Each stays outside every loop whose cycles it is not
    /// on, and is never reached by falling from one case into another.
    pub convergent: Vec<BlockId>,
    /// (block, header): the block belongs to the header's loop although it is on no cycle of it.
    pub kept_in_loop: Vec<(BlockId, BlockId)>,
}

/// A structured graph. Node 0 is the entry, and every edge but a loop's way back goes forward.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Structure {
    pub nodes: Vec<Node>,
    /// The blocks of loops nested too deep to keep. Their iterations become those of an outer loop.
    pub flattened: Vec<BlockId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: NodeKind,
    /// The construct that this node heads.
    pub construct: Option<Construct>,
    pub edges: SmallVec<[Edge; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// A block of the input, with one edge for each of its own, in their order.
    Block(BlockId),
    /// An empty block with one edge. As a switch's header it opens a scope to break out of.
    Jump,
    /// Takes its first edge if the selector is below this value, and otherwise its second.
    Guard(u32),
    /// A merge block that nothing reaches.
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Construct {
    Selection { merge: NodeId },
    Switch { merge: NodeId },
    Loop { merge: NodeId, continuing: NodeId },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub target: NodeId,
    /// What taking the edge writes to the selector, which starts at 0. On an edge of an input
    /// block, writing 0 is as good as writing nothing.
    pub selector: Option<u32>,
}

impl Construct {
    pub fn merge(self) -> NodeId {
        let (Self::Selection { merge } | Self::Switch { merge } | Self::Loop { merge, .. }) = self;
        merge
    }
}

impl Structure {
    pub fn guard_count(&self) -> usize {
        let is_guard = |node: &&Node| matches!(node.kind, NodeKind::Guard(_));
        self.nodes.iter().filter(is_guard).count()
    }

    pub fn uses_selector(&self) -> bool {
        self.guard_count() > 0
    }
}

impl Graph for Structure {
    fn block_count(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    fn successors(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes[node].edges.iter().map(|edge| edge.target)
    }
}

/// Structures the blocks that the entry reaches; the others are left out.
///
/// A block with two edges is a conditional branch, and one with more is a switch. At `max_depth`
/// selections stop nesting, so 0 gives the flat form with a guard for each block. Loops nest
/// beyond it, up to [`NESTING_LIMIT`].
pub fn structurize(graph: &Adjacency, hints: &Hints, max_depth: u32) -> Structure {
    if graph.block_count() == 0 {
        return Structure::default();
    }
    let reducible = reducible::Reducible::new(graph, hints);
    let plan = plan::Plan::new(&reducible, &exits::hoist(&reducible));
    emit::emit(graph, &reducible, &plan, max_depth.min(DEFAULT_MAX_DEPTH))
}
