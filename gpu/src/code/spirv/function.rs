//! A function's blocks and edges, and whether the structure that it declares is valid.

use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};
use rbolt_passes::graph::{Adjacency, BlockId, DepthFirst, Dominators, Graph};
use rbolt_passes::structurize::{
    Construct, Edge, Fallthrough, Node, NodeKind, Structure, check_constructs,
};
use rspirv::grammar::reflect::is_block_terminator;
use rspirv::spirv::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::module::{Id, Instruction, Module};

pub struct Block<'a> {
    pub label: Id,
    /// Line and debug information between the previous block and this one's label.
    pub lead: Range<usize>,
    /// Between the label and the terminator; it includes any merge instruction.
    pub body: Range<usize>,
    pub merge: Option<Instruction<'a>>,
    pub terminator: Instruction<'a>,
}

/// A switch's first edge is its default, and the others are its cases in their order.
pub struct Function<'a> {
    pub id: Id,
    pub range: Range<usize>,
    pub blocks: Vec<Block<'a>>,
    pub graph: Adjacency,
    module: &'a Module<'a>,
}

impl<'a> Module<'a> {
    /// Each case of a switch: its literal's words, and then its label.
    pub fn cases(&self, switch: Instruction<'a>) -> std::slice::ChunksExact<'a, u32> {
        let cases = &switch.words[3..];
        let is_label = |&id: &Id| self.definition(id).is_some_and(|it| it.is(Op::Label));
        let is_wide = match self.type_of(switch.word(1)) {
            Some(integer) => integer.word(2) > 32,
            // The value comes from an instruction that rbolt doesn't know.
            None => {
                self.has_unknown_opcodes
                    && (cases.len() % 2 == 1 || !cases.iter().skip(1).step_by(2).all(is_label))
            }
        };
        cases.chunks_exact(if is_wide { 3 } else { 2 })
    }
}

impl<'a> Function<'a> {
    pub fn parse(module: &'a Module<'a>, range: Range<usize>) -> Result<Self> {
        let blocks = split_blocks(module, range.clone())?;
        let mut function = Self {
            id: module.at(range.start).word(2),
            range,
            module,
            blocks,
            graph: Adjacency::default(),
        };
        let (mut labels, mut targets) = (Vec::new(), Vec::new());
        for block in &function.blocks {
            let branch = block.terminator;
            match branch.op() {
                Op::Branch => labels.push(branch.word(1)),
                Op::BranchConditional => labels.extend([branch.word(2), branch.word(3)]),
                Op::Switch => {
                    let cases = module.cases(branch);
                    ensure!(
                        cases.remainder().is_empty(),
                        "{}: a case of OpSwitch has no label",
                        branch.place()
                    );
                    labels.push(branch.word(2));
                    labels.extend(cases.map(|case| case[case.len() - 1]));
                }
                _ => {}
            }
            for label in labels.drain(..) {
                let stray = || {
                    anyhow!(
                        "{}: the branch to %{label} leads to no block of this function",
                        branch.place()
                    )
                };
                targets.push(function.block(label).ok_or_else(stray)?);
            }
            function.graph.push(targets.drain(..));
        }
        Ok(function)
    }

    pub fn block(&self, label: Id) -> Option<BlockId> {
        self.block_defining(label)
            .filter(|&block| self.blocks[block].label == label)
    }

    pub fn block_defining(&self, id: Id) -> Option<BlockId> {
        self.module.block_defining(id, &self.range)
    }

    /// Whether the merge instructions that it has already make it valid.
    pub fn is_structured(&self) -> bool {
        if self.starts_with_bare_fork() {
            return false;
        }
        let Some(structure) = self.declared_structure() else {
            return false;
        };
        let Ok(nesting) = check_constructs(&structure) else {
            return false;
        };
        let dominators = Dominators::new(&self.graph);
        let is_in_order = |block: BlockId| {
            let Block {
                merge, terminator, ..
            } = self.blocks[block];
            dominators
                .immediate(block)
                .is_none_or(|above| above < block)
                && (merge.is_some()
                    || !terminator.is(Op::Switch)
                    || !dominators.is_reachable(block))
        };
        self.graph.blocks().all(is_in_order)
            && self.dead_code_is_tame(&structure)
            && self.cases_are_in_order(&nesting.fallthroughs)
    }

    /// Whether the first branch that goes several ways has no merge instruction at or before it.
    fn starts_with_bare_fork(&self) -> bool {
        let targets = |block: BlockId| match self.blocks.get(block.index()) {
            Some(Block { merge: None, .. }) => &self.graph[block],
            _ => &[],
        };
        let next = |&list: &&[BlockId]| list.first().map(|&block| targets(block));
        let path = std::iter::successors(Some(targets(BlockId::ENTRY)), next);
        (path.take(self.blocks.len())).any(|list| list.iter().any(|&it| it != list[0]))
    }

    /// The rules leave dead code alone, but spirv-val still wants sound merge instructions there, and
    /// a loop's header on each cycle. It searches from the blocks that nothing leads to, and then
    /// from the rest.
    fn dead_code_is_tame(&self, structure: &Structure) -> bool {
        let merge = |block: BlockId| structure.nodes[block].construct.map(Construct::merge);
        let continuing = |block: BlockId| match structure.nodes[block].construct {
            Some(Construct::Loop { continuing, .. }) => Some(continuing),
            _ => None,
        };
        let blocks = || self.graph.blocks();
        let onward = |block| merge(block).into_iter().chain(continuing(block));
        let structural: Adjacency = blocks()
            .map(|it| onward(it).chain(self.graph.successors(it)))
            .collect();
        let predecessors = Adjacency::predecessors(&structural);
        let roots = blocks()
            .filter(|&it| predecessors[it].is_empty())
            .chain(blocks());
        let mut finished = vec![0; self.blocks.len()];
        for (place, &block) in DepthFirst::from_roots(&structural, roots)
            .postorder
            .iter()
            .enumerate()
        {
            finished[block] = place;
        }
        let mut merges = FxHashSet::default();
        blocks().all(|block| {
            let is_sound =
                |merge| merge != block && Some(merge) != continuing(block) && merges.insert(merge);
            let goes_on =
                |target| finished[target] < finished[block] || continuing(target).is_some();
            merge(block).is_none_or(is_sound) && self.graph.successors(block).all(goes_on)
        })
    }

    fn declared_structure(&self) -> Option<Structure> {
        let node = |id: BlockId| {
            let Block {
                merge, terminator, ..
            } = self.blocks[id];
            let construct = match merge {
                None => None,
                Some(instruction) if instruction.end() != terminator.offset => return None,
                Some(instruction) => {
                    let merge = self.block(instruction.word(1))?;
                    Some(match (instruction.op(), terminator.op()) {
                        (Op::SelectionMerge, Op::Switch) => Construct::Switch { merge },
                        (Op::SelectionMerge, _) => Construct::Selection { merge },
                        (_, Op::Switch) => return None,
                        _ => Construct::Loop {
                            merge,
                            continuing: self.block(instruction.word(2))?,
                        },
                    })
                }
            };
            let selector = None;
            let edges = (self.graph.successors(id)).map(|target| Edge { target, selector });
            Some(Node {
                kind: NodeKind::Block(id),
                construct,
                edges: edges.collect(),
            })
        };
        Some(Structure {
            nodes: self.graph.blocks().map(node).collect::<Option<_>>()?,
            flattened: Vec::new(),
        })
    }

    /// A case that falls into another must be listed just before it. The default is not listed.
    fn cases_are_in_order(&self, fallthroughs: &[Fallthrough]) -> bool {
        let next: FxHashMap<_, _> = fallthroughs.iter().map(|it| (it.from, it.into)).collect();
        let mut headers: Vec<_> = fallthroughs.iter().map(|it| it.header).collect();
        headers.sort_unstable();
        headers.dedup();
        headers.into_iter().all(|header| {
            let (default, mut listed) = (self.graph[header][0], self.graph[header][1..].to_vec());
            listed.dedup();
            let hidden = Some(&default).filter(|default| !listed.contains(default));
            listed.iter().enumerate().all(|(index, case)| {
                let into = match next.get(case) {
                    into if into == hidden => next.get(&default).filter(|_| into.is_some()),
                    into => into,
                };
                into.is_none() || into == listed.get(index + 1)
            })
        })
    }
}

/// What may stand between blocks. Besides lines, spirv-opt puts the ends of debug scopes there.
fn is_debug_information(instruction: Instruction) -> bool {
    let kinds = [
        Op::Line,
        Op::NoLine,
        Op::ExtInst,
        Op::ExtInstWithForwardRefsKHR,
    ];
    kinds.into_iter().any(|op| instruction.is(op))
}

fn split_blocks<'a>(module: &Module<'a>, range: Range<usize>) -> Result<Vec<Block<'a>>> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut lead_start = range.start;
    let mut label: Option<Instruction> = None;
    let mut merge = None;
    for instruction in module.instructions(range.clone()) {
        let op = instruction.op();
        let Some(open) = label else {
            match op {
                Op::Label => label = Some(instruction),
                Op::Function | Op::FunctionParameter if blocks.is_empty() => {
                    lead_start = instruction.end()
                }
                Op::FunctionEnd => {}
                _ if is_debug_information(instruction) || instruction.grammar().is_none() => {}
                _ => bail!(
                    "{}: an instruction is outside any block",
                    instruction.place()
                ),
            }
            continue;
        };
        // An unknown instruction that ends its block is a newer way out, as `OpKill` is.
        let is_new_terminator = || {
            let mut rest = module.instructions(instruction.end()..range.end);
            let next = rest.find(|&it| !is_debug_information(it));
            next.is_some_and(|it| it.is(Op::Label) || it.is(Op::FunctionEnd))
        };
        let may_be_new = instruction.grammar().is_none();
        match op {
            Op::Label | Op::FunctionEnd => {
                bail!(
                    "{}: block %{} ends with no branch or return",
                    instruction.place(),
                    open.word(1)
                )
            }
            Op::SelectionMerge | Op::LoopMerge => merge = merge.or(Some(instruction)),
            _ if is_block_terminator(op) || (may_be_new && is_new_terminator()) => {
                blocks.push(Block {
                    label: open.word(1),
                    lead: lead_start..open.offset,
                    body: open.end()..instruction.offset,
                    merge: merge.take(),
                    terminator: instruction,
                });
                (lead_start, label) = (instruction.end(), None);
            }
            _ => {}
        }
    }
    blocks.shrink_to_fit();
    Ok(blocks)
}
