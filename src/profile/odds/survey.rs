//! The facts about a function's graph and instructions that clues are drawn from.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rbolt_passes::graph::{Adjacency, Dominators, LoopForest};

use crate::cfg::{BlockId, Cfg, Edge, Exit, Target};
use crate::lift::Program;
use crate::x86::sketch::{Sketch, sketch};

/// How many instructions and blocks are searched for what set a flag or a register.
const LOOK_BACK: usize = 24;
const BLOCKS_BACK: usize = 4;
/// What a call adds to the length of a path, in instructions.
const CALL_LENGTH: u32 = 15;
/// How many of a block's predecessors are looked at.
const PREDECESSOR_LIMIT: usize = 8;

/// Where a register's value comes from.
#[derive(Clone, Copy)]
pub enum Source<'s> {
    Instruction(&'s Sketch, BlockId),
    Argument(u8),
    /// It was set further back, and may have been kept across calls.
    Earlier(bool),
}

/// Its graph has the blocks, and then a node for each set of indirect targets.
pub struct Survey<'s> {
    pub program: &'s Program<'s>,
    pub cfg: &'s Cfg<'s>,
    pub predecessors: Adjacency,
    pub dominators: Dominators,
    /// Paths that never return are left out.
    pub post_dominators: Dominators,
    pub loops: LoopForest,
    /// By node: the shortest way to a return, if there is any.
    pub distances: Vec<Option<u32>>,
    /// The address of the first return. Compilers put what they think rare after it.
    pub first_return: u64,
    sketches: Vec<Sketch>,
    /// By node.
    spans: Vec<Range<usize>>,
    /// Running sums of instructions and of calls, in the dominators' preorder.
    sums: Vec<[u32; 2]>,
}

/// By node, the shortest way to the end of any of the `returns`.
fn distances(
    predecessors: &Adjacency,
    returns: &[BlockId],
    measures: &[[u32; 2]],
) -> Vec<Option<u32>> {
    let mut distances = vec![None; measures.len()];
    let mut queue: BinaryHeap<_> = returns.iter().map(|&id| Reverse((0u32, id))).collect();
    while let Some(Reverse((rest, id))) = queue.pop() {
        if distances[id.index()].is_none() {
            let [length, calls] = measures[id.index()];
            let distance =
                rest.saturating_add(length.saturating_add(calls.saturating_mul(CALL_LENGTH)));
            distances[id.index()] = Some(distance);
            queue.extend(
                predecessors[id]
                    .iter()
                    .map(|&from| Reverse((distance, from))),
            );
        }
    }
    distances
}

impl<'s> Survey<'s> {
    pub fn new(program: &'s Program, cfg: &'s Cfg) -> Self {
        let (mut sketches, mut spans, mut graph) = (Vec::new(), Vec::new(), Adjacency::default());
        let mut returns = Vec::new();
        for (id, block) in cfg.ids().zip(&cfg.blocks) {
            let first = sketches.len();
            let size = block.exit_origin.saturating_sub(block.start());
            let code = program.binary.read(block.start(), size).unwrap_or_default();
            sketch(code, block.start(), |sketch| sketches.push(sketch));
            spans.push(first..sketches.len());
            let leaves = match &block.exit {
                Exit::Stop => true,
                Exit::Indirect { targets, .. } => targets.is_none(),
                exit => exit.edges().any(|edge| matches!(edge.to, Target::Code(_))),
            };
            returns.extend(leaves.then_some(id));
            match block.exit {
                Exit::Indirect { targets, .. } => {
                    graph.push(targets.map(|set| BlockId(cfg.blocks.len() as u32 + set)))
                }
                ref exit => graph.push(exit.edges().filter_map(Edge::block)),
            };
        }
        for targets in &cfg.target_sets {
            graph.push(targets.iter().copied());
            spans.push(0..0);
        }
        let measure = |span: &Range<usize>| {
            let calls = sketches[span.clone()].iter().filter(|own| own.is_call);
            [span.len() as u32 + 1, calls.count() as u32]
        };
        let measures: Vec<_> = spans.iter().map(measure).collect();
        let predecessors = Adjacency::predecessors(&graph);
        let distances = distances(&predecessors, &returns, &measures);
        let mut returning = Adjacency::default();
        for id in (0..spans.len()).map(BlockId::new) {
            returning
                .push((graph[id].iter().copied()).filter(|to| distances[to.index()].is_some()));
        }
        let dominators = Dominators::new(&graph);
        let mut sums = vec![[0; 2]];
        for &id in dominators.preorder() {
            let (sum, own) = (sums[sums.len() - 1], measures[id.index()]);
            sums.push([sum[0] + own[0], sum[1] + own[1]]);
        }
        Self {
            program,
            cfg,
            predecessors,
            dominators,
            post_dominators: Dominators::post(&returning),
            loops: LoopForest::new(&graph),
            distances,
            first_return: returns.first().map_or(u64::MAX, |&id| cfg[id].exit_origin),
            sketches,
            spans,
            sums,
        }
    }

    /// Without its branch.
    pub fn code(&self, id: BlockId) -> &[Sketch] {
        &self.sketches[self.spans[id.index()].clone()]
    }

    /// The instructions and the calls in all that a block dominates.
    pub fn dominated(&self, id: BlockId) -> [u32; 2] {
        let span = self.dominators.span(id);
        [0, 1].map(|which| self.sums[span.end][which] - self.sums[span.start][which])
    }

    /// Whether `to` runs only after the edge to it.
    pub fn is_own(&self, from: BlockId, to: BlockId) -> bool {
        self.dominators.immediate(to) == Some(from)
            && (self.predecessors[to].iter().take(PREDECESSOR_LIMIT))
                .all(|&before| before == from || self.dominators.dominates(to, before))
    }

    pub fn only_predecessor(&self, id: BlockId) -> Option<BlockId> {
        match self.predecessors[id] {
            [from] if id != BlockId::ENTRY && from.index() < self.cfg.blocks.len() => Some(from),
            _ => None,
        }
    }

    /// The instructions before the end of a block, last first, for as long as there is only one way to it.
    pub fn history(&self, id: BlockId) -> impl Iterator<Item = (&Sketch, BlockId)> {
        std::iter::successors(Some(id), |&id| self.only_predecessor(id))
            .take(BLOCKS_BACK)
            .flat_map(|id| self.code(id).iter().rev().map(move |sketch| (sketch, id)))
            .take(LOOK_BACK)
    }

    /// What gave `register` the value that it has before the last `skipped` instructions of a block.
    pub fn source(&self, id: BlockId, skipped: usize, mut register: u8) -> Source<'_> {
        let (mut last, mut has_call) = (id, false);
        for (sketch, block) in self.history(id).skip(skipped) {
            (last, has_call) = (block, has_call || sketch.is_call);
            match sketch.registers[1] {
                _ if !sketch.writes(register) => {}
                Some(copied) if sketch.is_copy => register = copied,
                _ => return Source::Instruction(sketch, block),
            }
        }
        match last {
            BlockId::ENTRY => Source::Argument(register),
            _ => Source::Earlier(has_call),
        }
    }
}
