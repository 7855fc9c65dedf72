//! Structured control flow for shaders: any graph, a SPIR-V module or AMDGPU machine code, with no
//! block cloned.

mod machine_code;

use rbolt_passes::graph::{Adjacency, BlockId};
use rbolt_passes::structurize::{self as passes, DEFAULT_MAX_DEPTH, Hints};

use super::Structured;

pub use machine_code::{Block, Condition, Shader, Statement, StatementKind, amdgpu};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Past this depth blocks follow each other under guards; 0 gives the flat form. Loops nest
    /// beyond it, up to SPIR-V's limit.
    pub max_depth: u32,
    /// For [`graph`] and [`amdgpu`]: the blocks with a barrier, a derivative or a subgroup operation. Each is run
    /// together by all lanes that reach it in the same iteration of the loops that it is on.
    pub convergent: Vec<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_depth: DEFAULT_MAX_DEPTH,
            convergent: Vec::new(),
        }
    }
}

/// A block of the result. Node 0 is the entry, and the nodes are in an order that SPIR-V accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    pub kind: NodeKind,
    /// The construct that this node heads.
    pub construct: Option<Construct>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// This block of the input, with one edge for each of its own, in their order.
    Block(u32),
    /// An empty block with one edge. If it heads a switch, that has only a default.
    Jump,
    /// Takes its first edge if the selector is below this value, and otherwise its second.
    Guard(u32),
    /// A merge block that nothing reaches.
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Construct {
    Selection { merge: u32 },
    Switch { merge: u32 },
    Loop { merge: u32, continuing: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    pub target: u32,
    /// What taking the edge writes to the selector, an integer that starts at 0. On an edge of an
    /// input block, writing 0 is as good as writing nothing.
    pub selector: Option<u32>,
}

/// A structured SPIR-V module.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Module {
    pub words: Vec<u32>,
    /// Where the input leaves open which lanes run an operation together, and what was chosen.
    pub warnings: Vec<String>,
}

/// Its message names the block, or the function and the offset.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Structures the graph in which block `n` leads to `successors[n]`.
///
/// Block 0 is the entry. A block with no successor returns, one with two is a conditional branch,
/// and one with more is a switch. Blocks that the entry does not reach are left out. The result
/// has passed an independent check.
pub fn graph(successors: &[impl AsRef<[u32]>], options: &Options) -> Result<Vec<Node>, Error> {
    let structured = structure(successors, options)?;
    Ok(structured.structure.nodes.iter().map(node).collect())
}

fn structure(successors: &[impl AsRef<[u32]>], options: &Options) -> Result<Structured, Error> {
    let named = successors.iter().flat_map(AsRef::as_ref);
    let mut named = named.chain(&options.convergent);
    if let Some(block) = named.find(|&&block| block as usize >= successors.len()) {
        let count = successors.len();
        return Err(Error(format!(
            "there is no block {block} in a graph of {count} blocks"
        )));
    }
    let ids = |blocks: &[u32]| blocks.iter().copied().map(BlockId).collect::<Vec<_>>();
    let graph: Adjacency = successors.iter().map(|it| ids(it.as_ref())).collect();
    let hints = Hints {
        convergent: ids(&options.convergent),
        ..Hints::default()
    };
    Structured::with(&graph, &hints, options.max_depth).map_err(|error| Error(error.to_string()))
}

/// Structures every function of a SPIR-V module. Those that are valid already stay as they are.
pub fn spirv(words: &[u32], options: &Options) -> Result<Module, Error> {
    let describe = |error: anyhow::Error| Error(format!("{error:#}"));
    let outcome = super::spirv::structurize(words, options.max_depth).map_err(describe)?;
    let mut warnings = Vec::new();
    for function in outcome.functions {
        warnings.extend(function.map_err(describe)?.warnings);
    }
    let words = outcome.words.expect("no function failed");
    Ok(Module { words, warnings })
}

fn node(node: &passes::Node) -> Node {
    let edges = node.edges.iter().map(|edge| Edge {
        target: edge.target.0,
        selector: edge.selector,
    });
    Node {
        kind: match node.kind {
            passes::NodeKind::Block(block) => NodeKind::Block(block.0),
            passes::NodeKind::Jump => NodeKind::Jump,
            passes::NodeKind::Guard(bound) => NodeKind::Guard(bound),
            passes::NodeKind::Unreachable => NodeKind::Unreachable,
        },
        construct: node.construct.map(|construct| {
            let merge = construct.merge().0;
            match construct {
                passes::Construct::Selection { .. } => Construct::Selection { merge },
                passes::Construct::Switch { .. } => Construct::Switch { merge },
                passes::Construct::Loop { continuing, .. } => Construct::Loop {
                    merge,
                    continuing: continuing.0,
                },
            }
        }),
        edges: edges.collect(),
    }
}
