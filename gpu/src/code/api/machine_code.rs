//! The interface for recompilers, which hold a shader's bytes and no file.

use std::ops::Range;

use rbolt_amdgpu::{Code, Target};
use rbolt_passes::graph::Graph;
use rbolt_passes::structurize::{self as passes, Test};

use super::{Error, Node, Options, node, structure};

/// A shader's blocks, and their structure in two forms. Use either.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shader {
    /// In the order of their bytes. Block 0 is the entry, and code that it does not reach has none.
    pub blocks: Vec<Block>,
    /// As a graph with merge blocks, for SPIR-V.
    pub nodes: Vec<Node>,
    /// As nested statements in preorder, for a language such as GLSL.
    pub tree: Vec<Statement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Its place in the code, with any branch that ends it.
    pub bytes: Range<usize>,
    /// None if the shader ends here. Of two, the first is taken if `condition` holds.
    pub successors: Vec<u32>,
    pub condition: Option<Condition>,
}

/// What a conditional branch tests. It is the same for all lanes of a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    SccClear,
    SccSet,
    VccZero,
    VccNonzero,
    ExecZero,
    ExecNonzero,
    /// A debugger's flag or a subvector loop; the block's last instruction says which.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statement {
    pub kind: StatementKind,
    /// The index of the statement that this one is directly inside.
    pub parent: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatementKind {
    /// Runs a block's instructions, less its branch.
    Block(u32),
    /// Runs its content if the condition of the block, which has just run, is `holds`.
    If {
        block: u32,
        holds: bool,
    },
    /// Runs its content if the selector, an integer that starts at 0, is below this value.
    IfSelectorBelow(u32),
    IfSelectorAtLeast(u32),
    /// Follows one of the three above, as its sibling.
    Else,
    /// Repeats until a `Break`.
    Loop,
    /// The last part of a `Loop`, where a `Continue` goes.
    Continuing,
    Break,
    Continue,
    /// Runs once. `Leave` ends the innermost one, and `Break` and `Continue` pass through it.
    Scope,
    Leave,
    /// Writes the selector.
    Select(u32),
    Return,
}

/// Structures raw AMDGPU machine code for a target from gfx8 to gfx12, such as `gfx1030`.
///
/// The entry is the first byte, or follows a kernel's 256-byte header. Data may follow the code. A
/// jump through registers to an unknown address ends the shader, as a return does.
///
/// ```
/// # use rbolt_gpu::structurize::{self, Condition, Options};
/// // s_cbranch_scc0 1; v_mov_b32 v0, 0; s_endpgm
/// let code = [0xbf84_0001u32, 0x7e00_0280, 0xbf81_0000].map(u32::to_le_bytes).concat();
/// let shader = structurize::amdgpu(&code, "gfx1030", &Options::default())?;
/// assert_eq!(shader.blocks[0].condition, Some(Condition::SccClear));
/// assert_eq!(shader.blocks[1].bytes, 4..8);
/// # Ok::<(), structurize::Error>(())
/// ```
pub fn amdgpu(code: &[u8], target: &str, options: &Options) -> Result<Shader, Error> {
    let cfg = Target::named(target).and_then(|target| Code::raw(code, target).cfg());
    let cfg = cfg.map_err(|error| Error(error.to_string()))?;
    let blocks = cfg.graph.blocks().map(|id| {
        let Range { start, end } = cfg.blocks[id].addresses;
        Block {
            bytes: start as usize..end as usize,
            successors: cfg.graph.successors(id).map(|it| it.0).collect(),
            condition: cfg.blocks[id].condition.map(condition),
        }
    });
    let blocks: Vec<Block> = blocks.collect();
    let successors: Vec<_> = blocks.iter().map(|block| &block.successors).collect();
    let structured = structure(&successors, options)?;
    Ok(Shader {
        nodes: structured.structure.nodes.iter().map(node).collect(),
        tree: structured.statements().iter().map(statement).collect(),
        blocks,
    })
}

fn condition(condition: rbolt_amdgpu::Condition) -> Condition {
    use rbolt_amdgpu::Condition::*;
    match condition {
        SccClear => Condition::SccClear,
        SccSet => Condition::SccSet,
        VccZero => Condition::VccZero,
        VccNonzero => Condition::VccNonzero,
        ExecZero => Condition::ExecZero,
        ExecNonzero => Condition::ExecNonzero,
        Debugger | Subvector => Condition::Other,
    }
}

fn statement(statement: &passes::Statement) -> Statement {
    use passes::StatementKind::*;
    let kind = match statement.kind {
        Block(block) => StatementKind::Block(block.0),
        If(Test::Branch { block, edge }) => StatementKind::If {
            block: block.0,
            holds: edge == 0,
        },
        If(Test::SelectorBelow(bound)) => StatementKind::IfSelectorBelow(bound),
        If(Test::SelectorAtLeast(bound)) => StatementKind::IfSelectorAtLeast(bound),
        Else => StatementKind::Else,
        Loop { .. } => StatementKind::Loop,
        Continuing => StatementKind::Continuing,
        Break => StatementKind::Break,
        Continue => StatementKind::Continue,
        Scope => StatementKind::Scope,
        Leave => StatementKind::Leave,
        Select(value) => StatementKind::Select(value),
        Return => StatementKind::Return,
        Switch(_) | Case(_) | Fallthrough => unreachable!("no block has more than two edges"),
    };
    let parent = statement.parent;
    Statement { kind, parent }
}
