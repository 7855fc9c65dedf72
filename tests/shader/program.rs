//! A graph as an unstructured compute shader, and the same program on the CPU.
//!
//! Each lane carries a hash and its fuel from block to block through phis. A block mixes in a value
//! from one of its dominators, branches on the hash, and heads for a return once the fuel is gone.
//! The results are stored through pointers that a dominator computed.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;

use rand::Rng;
use rbolt_passes::graph::{Adjacency, BlockId, Dominators, Graph, LoopForest};

use crate::generate::Random;

pub const LANES: usize = 64;
const FUEL: i32 = 150;
const MULTIPLIER: u32 = 0x9e37_79b1;

pub struct Program {
    graph: Adjacency,
    /// For each block, the dominator whose hash and pointer it uses.
    sources: Vec<BlockId>,
    /// For each block, an edge on a shortest path to a return.
    ways_out: Vec<usize>,
    /// Whether each block takes a ballot.
    votes: Vec<bool>,
}

impl Program {
    /// Endless loops get a way out. Ballots are only where the graph settles who takes part.
    /// Without `past_loops`, only phis carry values out of a loop.
    pub fn new(
        graph: &Adjacency,
        share_of_votes: f64,
        past_loops: bool,
        random: &mut Random,
    ) -> Self {
        let (exit, before) = (BlockId::new(graph.block_count()), ways_out(graph));
        let is_stuck = |block: BlockId| before[block].is_none();
        let edges = |block| {
            graph
                .successors(block)
                .chain(is_stuck(block).then_some(exit))
        };
        let mut graph: Adjacency = graph.blocks().map(edges).collect();
        graph.push([]);
        let dominators = Dominators::new(&graph);
        let forest = LoopForest::new(&graph);
        let mut source = |user| {
            let mut block = user;
            while let Some(above) = dominators
                .immediate(block)
                .filter(|_| random.random_bool(0.7))
            {
                block = above;
            }
            let is_past = forest
                .innermost(block)
                .is_some_and(|it| !forest.contains(it, user));
            if is_past && !past_loops { user } else { block }
        };
        let sources = graph.blocks().map(&mut source).collect();
        let is_reducible = forest.is_reducible();
        Self {
            sources,
            ways_out: ways_out(&graph).into_iter().flatten().collect(),
            votes: (graph
                .blocks()
                .map(|_| is_reducible && random.random_bool(share_of_votes)))
            .collect(),
            graph,
        }
    }

    /// The buffer after a run: each lane's hash, and then a hash of each lane's ballots.
    pub fn expected(&self, subgroup_size: usize) -> Vec<u32> {
        let walks: Vec<_> = (0..LANES as u32).map(|lane| self.walk(lane)).collect();
        let mut ballots = BTreeMap::new();
        for (lane, (_, votes)) in walks.iter().enumerate() {
            for vote in votes {
                *ballots.entry((lane / subgroup_size, vote)).or_insert(0) |=
                    1 << (lane % subgroup_size);
            }
        }
        let tallies = walks.iter().enumerate().map(|(lane, (_, votes))| {
            let seen = votes
                .iter()
                .map(|vote| ballots[&(lane / subgroup_size, vote)]);
            seen.fold(0, |tally: u32, ballot: u32| {
                tally.wrapping_mul(MULTIPLIER) ^ ballot
            })
        });
        walks.iter().map(|walk| walk.0).chain(tallies).collect()
    }

    /// A lane's hash, and its ballots, each as its block and the iteration of each loop around it.
    fn walk(&self, lane: u32) -> (u32, Vec<(BlockId, Vec<u32>)>) {
        let forest = LoopForest::new(&self.graph);
        let (mut block, mut hash, mut fuel) = (BlockId::ENTRY, lane, FUEL);
        let mut mixed = vec![0; self.graph.block_count()];
        let (mut iterations, mut votes) = (Vec::new(), Vec::new());
        iterations.resize(forest.depth(block) as usize, 0);
        loop {
            mixed[block] = hash.wrapping_mul(MULTIPLIER).wrapping_add(block.0 + 1);
            hash = mixed[block] ^ (mixed[self.sources[block]] >> 9);
            fuel -= 1;
            votes.extend(self.votes[block].then(|| (block, iterations.clone())));
            let targets = &self.graph[block];
            let next = match targets.len() {
                0 => return (hash, votes),
                _ if fuel < 0 => targets[self.ways_out[block]],
                degree => targets[(hash >> 9) as usize % degree],
            };
            let (depth, entered) = (forest.depth(next) as usize, forest.headed_by(next));
            let repeats = entered.is_some_and(|id| forest.contains(id, block));
            iterations.truncate(depth - usize::from(entered.is_some() && !repeats));
            iterations.resize(depth, 0);
            if repeats {
                iterations[depth - 1] += 1;
            }
            block = next;
        }
    }

    pub fn assembly(&self) -> String {
        let mut text = include_str!("sources/program_start.spvasm").to_owned();
        let degrees = self.graph.blocks().map(|block| self.graph[block].len());
        for number in 0..=degrees
            .chain([self.graph.block_count(), LANES])
            .max()
            .unwrap()
        {
            writeln!(text, "%c{number} = OpConstant %uint {number}").unwrap();
        }
        write!(
            text,
            "%multiplier = OpConstant %uint {MULTIPLIER}
             %fuelstart = OpConstant %uint {FUEL}
             %main = OpFunction %void None %signature
             %bstart = OpLabel
             %hashstart = OpLoad %uint %lane
             %second = OpIAdd %uint %hashstart %c{LANES}
             OpBranch %b0\n"
        )
        .unwrap();
        let predecessors = Adjacency::predecessors(&self.graph);
        for block in self.graph.blocks() {
            let mut from: Vec<_> = predecessors[block].iter().map(BlockId::to_string).collect();
            from.dedup();
            from.extend((block == BlockId::ENTRY).then(|| "start".to_owned()));
            text += &self.block(block, &from);
            text += &self.branch(block);
        }
        text + "OpFunctionEnd\n"
    }

    fn block(&self, block: BlockId, from: &[String]) -> String {
        let phi = |name| match from {
            [] => "OpUndef %uint".to_owned(),
            _ => (from.iter()).fold("OpPhi %uint".into(), |text, it| {
                format!("{text} %{name}{it} %b{it}")
            }),
        };
        let (source, salt) = (self.sources[block], block.0 + 1);
        let mut text = format!(
            "%b{block} = OpLabel
             %old{block} = {}
             %left{block} = {}
             %product{block} = OpIMul %uint %old{block} %multiplier
             %mixed{block} = OpIAdd %uint %product{block} %c{salt}
             %high{block} = OpShiftRightLogical %uint %mixed{source} %c9
             %hash{block} = OpBitwiseXor %uint %mixed{block} %high{block}
             %fuel{block} = OpISub %uint %left{block} %c1
             %index{block} = OpCopyObject %uint %hashstart
             %slot{block} = OpAccessChain %word_pointer %buffer %c0 %index{block}\n",
            phi("hash"),
            phi("fuel"),
        );
        if self.votes[block] {
            text += &format!(
                "%ballot{block} = OpGroupNonUniformBallot %uint4 %c3 %true
                 %mask{block} = OpCompositeExtract %uint %ballot{block} 0
                 %tally_slot{block} = OpAccessChain %word_pointer %buffer %c0 %second
                 %tally{block} = OpLoad %uint %tally_slot{block}
                 %spread{block} = OpIMul %uint %tally{block} %multiplier
                 %new_tally{block} = OpBitwiseXor %uint %spread{block} %mask{block}
                 OpStore %tally_slot{block} %new_tally{block}\n"
            );
        }
        text
    }

    fn branch(&self, block: BlockId) -> String {
        let (degree, way_out) = (self.graph[block].len(), self.ways_out[block]);
        let choose = format!(
            "%bits{block} = OpShiftRightLogical %uint %hash{block} %c9
             %wish{block} = OpUMod %uint %bits{block} %c{degree}
             %spent{block} = OpSLessThan %bool %fuel{block} %c0
             %edge{block} = OpSelect %uint %spent{block} %c{way_out} %wish{block}\n"
        );
        match &self.graph[block] {
            [] => format!(
                "OpStore %slot{} %hash{block}\nOpReturn\n",
                self.sources[block]
            ),
            [only] => format!("OpBranch %b{only}\n"),
            [yes, no] if block.0 % 5 != 4 => format!(
                "{choose}%first{block} = OpIEqual %bool %edge{block} %c0
                 OpBranchConditional %first{block} %b{yes} %b{no}\n"
            ),
            [cases @ .., default] => {
                let cases: Vec<_> = (cases
                    .iter()
                    .enumerate()
                    .map(|(edge, it)| format!("{edge} %b{it}")))
                .collect();
                format!(
                    "{choose}OpSwitch %edge{block} %b{default} {}\n",
                    cases.join(" ")
                )
            }
        }
    }
}

fn ways_out(graph: &Adjacency) -> Vec<Option<usize>> {
    let predecessors = Adjacency::predecessors(graph);
    let mut ways: Vec<_> = graph
        .blocks()
        .map(|it| graph[it].is_empty().then_some(0))
        .collect();
    let mut queue: VecDeque<_> = graph.blocks().filter(|&it| graph[it].is_empty()).collect();
    while let Some(block) = queue.pop_front() {
        for &source in &predecessors[block] {
            if ways[source].is_none() {
                ways[source] = graph[source].iter().position(|&target| target == block);
                queue.push_back(source);
            }
        }
    }
    ways
}
