//! A function's graph over its instructions, for a given idea of where its indirect jumps go.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use rbolt_passes::graph::{Adjacency, BlockId, reverse_postorder};

use super::listing::Listing;
use crate::arch::Node;
use crate::ir::Flow;
use crate::unwind::Cfa;

/// Where indirect jumps go, as instructions.
#[derive(Clone, Default, PartialEq)]
pub struct Destinations {
    pub sets: Vec<Vec<usize>>,
    /// For each jump whose targets are known, their set.
    pub jumps: BTreeMap<usize, u32>,
    /// The set of the labels, to which any other jump may lead.
    pub labels: Option<u32>,
}

pub struct Skeleton {
    /// The blocks in instruction order, then one node for each set of destinations.
    pub nodes: Vec<Node>,
    pub block_count: usize,
    /// The nodes that control can reach, in reverse postorder if there is an indirect jump to follow values to.
    pub order: Vec<u32>,
    /// By instruction, other than padding.
    pub node_of: Vec<u32>,
    only_predecessor: Vec<Option<u32>>,
}

impl Listing<'_> {
    /// Whether control is believed to stop at this instruction, though the processor might go on.
    pub fn is_dead_end(&self, index: usize) -> bool {
        self.dead_ends.contains(index)
    }

    pub(super) fn find_dead_ends(&self) -> FixedBitSet {
        let mut dead_ends = FixedBitSet::with_capacity(self.instructions().len());
        let is_dead_end = |&index: &usize| {
            let instruction = &self.instructions()[index];
            match instruction.flow {
                Flow::Trap => true,
                Flow::Call(_) | Flow::IndirectCall => {
                    self.program.never_returns(instruction) || self.frame_changes_after(index)
                }
                _ => false,
            }
        };
        dead_ends.extend((0..self.instructions().len()).filter(is_dead_end));
        dead_ends
    }

    /// A call leaves the frame as it was, so code with another frame can't be what it returns to.
    fn frame_changes_after(&self, call: usize) -> bool {
        let (Some(rows), Some(&after)) = (&self.rows, self.row_of.get(call + 1)) else {
            return false;
        };
        let frames = &self.program.binary.abi.frames;
        match (rows[self.row_of[call]].cfa, rows[after].cfa) {
            // Clang may find the same frame from the stack pointer as soon as an epilogue starts.
            (Cfa::Register(old, _), Cfa::Register(new, size))
                if old != new && new == frames.stack_pointer =>
            {
                size == i32::from(frames.pushed_by_call)
            }
            (old, new) => old != new,
        }
    }

    /// The landing pad for exceptions thrown at an instruction.
    pub fn landing_pad(&self, index: usize) -> Option<usize> {
        self.arrival(self.handlers[self.handler_of(index)? as usize].0?)
    }

    fn landing_pads(&self) -> impl Iterator<Item = usize> {
        let handlers = self.handlers.iter();
        handlers.filter_map(|&(pad, _)| self.arrival(pad?))
    }

    /// The instructions that start blocks whatever the indirect jumps do.
    pub fn direct_leaders(&self) -> FixedBitSet {
        let mut leaders = FixedBitSet::with_capacity(self.instructions().len());
        leaders.extend(
            self.parts
                .iter()
                .filter_map(|(addresses, _)| self.arrival(addresses.start)),
        );
        leaders.extend(self.landing_pads());
        for (index, instruction) in self.instructions().iter().enumerate() {
            let ends_block = match instruction.flow {
                Flow::Jump(target) | Flow::Branch(_, target) => {
                    leaders.extend(self.arrival(target));
                    true
                }
                Flow::IndirectJump | Flow::Return => true,
                _ => self.is_dead_end(index),
            };
            if ends_block {
                leaders.extend(self.following(index));
            }
        }
        leaders
    }

    /// The next instruction of the same part that isn't padding.
    pub fn following(&self, index: usize) -> Option<usize> {
        let later = &self.instructions()[index + 1..self.part_around(index).end];
        match later.first()?.flow {
            Flow::Padding => self.arrival(later[0].address),
            _ => Some(index + 1),
        }
    }
}

fn ways_on(node: &Node) -> impl Iterator<Item = u32> {
    let pads = node.landing_pads.iter().map(|&(_, pad)| pad);
    node.successors.iter().copied().chain(pads)
}

fn reachable(nodes: &[Node]) -> Vec<u32> {
    let (mut found, mut is_found) = (Vec::with_capacity(nodes.len()), vec![false; nodes.len()]);
    found.push(0);
    is_found[0] = true;
    let mut next = 0;
    while let Some(&node) = found.get(next) {
        for to in ways_on(&nodes[node as usize]) {
            if !std::mem::replace(&mut is_found[to as usize], true) {
                found.push(to);
            }
        }
        next += 1;
    }
    found
}

/// The entry is taken to lead to `labels` too.
fn in_reverse_postorder(nodes: &[Node], mut labels: Option<u32>) -> Vec<u32> {
    let mut graph = Adjacency::with_capacity(nodes.len(), 2 * nodes.len());
    for node in nodes {
        graph.push(ways_on(node).chain(labels.take()).map(BlockId));
    }
    (reverse_postorder(&graph).into_iter().map(|node| node.0)).collect()
}

impl Skeleton {
    pub fn build(
        listing: &Listing,
        direct_leaders: &FixedBitSet,
        destinations: &Destinations,
    ) -> Self {
        let instructions = listing.instructions();
        let mut leaders = direct_leaders.clone();
        leaders.extend(destinations.sets.iter().flatten().copied());
        let mut nodes: Vec<Node> =
            Vec::with_capacity(leaders.count_ones(..) + destinations.sets.len());
        let mut node_of = vec![0; instructions.len()];
        let is_real = |&index: &usize| instructions[index].flow != Flow::Padding;
        let first = (0..instructions.len()).find(is_real).unwrap_or(0);
        let later = leaders
            .ones()
            .filter(|&index| index > first)
            .filter(is_real);
        let mut starts = std::iter::once(first).chain(later).peekable();
        while let Some(start) = starts.next() {
            let next = starts.peek().copied().unwrap_or(instructions.len());
            let end = (start..next).rfind(is_real).unwrap_or(start) + 1;
            node_of[start..end].fill(nodes.len() as u32);
            nodes.push(Node {
                instructions: start..end,
                ..Node::default()
            });
        }
        let block_count = nodes.len();
        let set_node = |set: u32| block_count as u32 + set;
        for node in &mut nodes {
            let last = node.instructions.end - 1;
            let targets = match instructions[last].flow {
                Flow::Jump(target) => [listing.arrival(target), None],
                Flow::Branch(_, target) => [listing.arrival(target), listing.following(last)],
                Flow::IndirectJump => {
                    node.successors.extend(
                        destinations
                            .jumps
                            .get(&last)
                            .copied()
                            .or(destinations.labels)
                            .map(set_node),
                    );
                    [None; 2]
                }
                Flow::Return => [None; 2],
                _ => [
                    listing
                        .following(last)
                        .filter(|_| !listing.is_dead_end(last)),
                    None,
                ],
            };
            node.successors
                .extend(targets.into_iter().flatten().map(|target| node_of[target]));
            if listing.handlers.is_empty() {
                continue;
            }
            let calls = node.instructions.clone().filter(|&index| {
                matches!(instructions[index].flow, Flow::Call(_) | Flow::IndirectCall)
            });
            node.landing_pads = calls
                .filter_map(|call| Some((call, node_of[listing.landing_pad(call)?])))
                .collect();
        }
        nodes.extend(destinations.sets.iter().map(|set| Node {
            successors: set.iter().map(|&target| node_of[target]).collect(),
            ..Node::default()
        }));

        // A label gets a copy even if the jumps to it are reached only from labels.
        let order = match listing.indirect_jumps.is_empty() {
            true => reachable(&nodes),
            false => in_reverse_postorder(&nodes, destinations.labels.map(set_node)),
        };
        let mut skeleton = Self {
            only_predecessor: Vec::new(),
            nodes,
            block_count,
            order,
            node_of,
        };
        if !listing.indirect_jumps.is_empty() {
            skeleton.find_only_predecessors(listing);
        }
        skeleton
    }

    fn find_only_predecessors(&mut self, listing: &Listing) {
        let mut ways_in = vec![0u32; self.nodes.len()];
        ways_in[0] = 2;
        for pad in listing.landing_pads() {
            ways_in[self.node_of[pad] as usize] = 2;
        }
        self.only_predecessor = vec![None; self.nodes.len()];
        for &from in &self.order {
            let node = &self.nodes[from as usize];
            for &to in &node.successors {
                ways_in[to as usize] += 1;
                self.only_predecessor[to as usize] = Some(from);
            }
        }
        for (predecessor, _) in self
            .only_predecessor
            .iter_mut()
            .zip(ways_in)
            .filter(|&(_, ways)| ways != 1)
        {
            *predecessor = None;
        }
    }

    /// By node. One that control can also reach from outside the copy has none: the entry, a landing pad, or a member
    /// of a set that `is_uncloned`.
    pub fn predecessors(&self, listing: &Listing, is_uncloned: &[bool]) -> Vec<Vec<u32>> {
        let mut all = vec![Vec::new(); self.nodes.len()];
        for &from in &self.order {
            for &to in &self.nodes[from as usize].successors {
                all[to as usize].push(from);
            }
        }
        let sets = self.nodes[self.block_count..].iter().zip(is_uncloned);
        let members = sets.filter(|&(_, &is_uncloned)| is_uncloned);
        (members.flat_map(|(set, _)| set.successors.iter().copied()))
            .chain(listing.landing_pads().map(|pad| self.node_of[pad]))
            .chain([0])
            .for_each(|node| all[node as usize].clear());
        all
    }

    /// The nodes of `order`, as a set.
    pub fn reached(&self) -> FixedBitSet {
        let mut reached = FixedBitSet::with_capacity(self.nodes.len());
        reached.extend(self.order.iter().map(|&node| node as usize));
        reached
    }

    pub fn only_predecessor(&self, node: u32) -> Option<u32> {
        self.only_predecessor[node as usize]
    }
}
