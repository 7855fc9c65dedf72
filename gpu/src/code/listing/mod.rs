//! A structured function as text, JSON or DOT.

mod dot;
mod json;
mod tree;

use std::ops::AddAssign;

use rbolt_passes::graph::{Adjacency, BlockId, Graph, LoopForest};
use serde::Serialize;

use super::Structured;
use super::amdgpu::{Cfg, CodeObject};
use super::spirv::Branch;

pub use json::JSON_VERSION;

/// Where a graph came from, which gives its blocks their names.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    EdgeList(&'a [u64]),
    Spirv(&'a [Branch]),
    Amdgpu(&'a CodeObject<'a>, &'a Cfg),
}

pub struct Listing<'a> {
    pub name: &'a str,
    pub source: Source<'a>,
    pub graph: &'a Adjacency,
    pub structured: &'a Structured,
}

/// Counts for one function, or their sums.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Statistics {
    pub functions: usize,
    pub blocks: usize,
    pub unreachable_blocks: usize,
    pub loops: usize,
    pub irreducible_functions: usize,
    pub structured_blocks: usize,
    pub guards: usize,
    pub functions_with_selector: usize,
    pub depth: u32,
}

impl AddAssign for Statistics {
    fn add_assign(&mut self, other: Self) {
        self.functions += other.functions;
        self.blocks += other.blocks;
        self.unreachable_blocks += other.unreachable_blocks;
        self.loops += other.loops;
        self.irreducible_functions += other.irreducible_functions;
        self.structured_blocks += other.structured_blocks;
        self.guards += other.guards;
        self.functions_with_selector += other.functions_with_selector;
        self.depth = self.depth.max(other.depth);
    }
}

impl Listing<'_> {
    pub fn statistics(&self) -> Statistics {
        let (forest, structure) = (LoopForest::new(self.graph), &self.structured.structure);
        Statistics {
            functions: 1,
            blocks: self.graph.block_count(),
            unreachable_blocks: self.graph.block_count() - forest.order().len(),
            loops: forest.loops().len(),
            irreducible_functions: usize::from(!forest.is_reducible()),
            structured_blocks: structure.nodes.len(),
            guards: structure.guard_count(),
            functions_with_selector: usize::from(structure.uses_selector()),
            depth: self.structured.depth,
        }
    }

    fn title(&self) -> String {
        let name = rbolt_common::text::demangle(self.name);
        let name = rbolt_common::text::printable(&name);
        match self.source {
            Source::Amdgpu(object, _) => format!("{name} [{}]", object.target),
            _ => name.into_owned(),
        }
    }

    fn block_name(&self, block: BlockId) -> String {
        match self.source {
            Source::EdgeList(numbers) => numbers[block].to_string(),
            Source::Spirv(branches) => format!("%{}", branches[block].label),
            Source::Amdgpu(_, cfg) => format!("{:#x}", cfg.blocks[block].addresses.start),
        }
    }

    /// When the block takes this edge.
    fn condition(&self, block: BlockId, edge: usize) -> String {
        match self.source {
            Source::Amdgpu(_, cfg) => cfg.blocks[block]
                .condition
                .map_or("", |it| it.text(edge))
                .into(),
            Source::EdgeList(_) => {
                let target = self.graph[block][edge];
                format!("{} -> {}", self.block_name(block), self.block_name(target))
            }
            Source::Spirv(branches) => match (branches[block].tested, &branches[block].cases, edge)
            {
                (None, ..) => String::new(),
                (Some(tested), None, 0) => format!("%{tested}"),
                (Some(tested), None, _) => format!("!%{tested}"),
                (Some(tested), Some(_), 0) => format!("%{tested} is no case"),
                (Some(tested), Some(cases), _) => format!("%{tested} == {}", cases[edge - 1]),
            },
        }
    }
}
