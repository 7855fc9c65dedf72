//! Proves that a register holds one address on every path to an instruction.
//!
//! We walk back along all paths to the instructions that set it. Only registers are followed: others can write to
//! memory, a stack slot included, and a callee keeps a register by storing it there.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::listing::Listing;
use crate::arch::{Effect, Node};
use crate::ir::{Flow, Register};

/// A proof that has looked at this many instructions fails, and the load gets a guard.
const WORK_LIMIT: usize = 4096;

pub struct Constants<'c> {
    listing: &'c Listing<'c>,
    nodes: &'c [Node],
    /// By node. It is empty where control may come from outside the graph.
    predecessors: &'c [Vec<u32>],
    /// What holds at the ends of nodes.
    proved: FxHashSet<(u32, Register, u64)>,
}

impl<'c> Constants<'c> {
    pub fn new(listing: &'c Listing, nodes: &'c [Node], predecessors: &'c [Vec<u32>]) -> Self {
        Self {
            listing,
            nodes,
            predecessors,
            proved: FxHashSet::default(),
        }
    }

    /// If `register` holds `value` before the instruction at `position` of `node`: the instructions at which no other
    /// path may join, less those that an earlier proof gave.
    pub fn prove(
        &mut self,
        (register, value): (Register, u64),
        node: u32,
        position: usize,
    ) -> Option<Vec<Range<usize>>> {
        let (mut crossed, mut assumed) = (Vec::new(), FxHashSet::default());
        let (mut open, mut work) = (vec![(node, position, register, value)], WORK_LIMIT);
        'paths: while let Some((node, end, mut register, mut value)) = open.pop() {
            let run = &self.nodes[node as usize].instructions;
            let limit = (end + 1).min(run.end);
            for index in (run.start..end).rev() {
                work = work.checked_sub(1)?;
                let flow = self.listing.instructions()[index].flow;
                if matches!(flow, Flow::Call(_) | Flow::IndirectCall | Flow::SystemCall) {
                    return None;
                }
                match self.listing.body.effect(index, register) {
                    Effect::Keeps => {}
                    Effect::Copies(source, addend) => {
                        (register, value) = (source, value.wrapping_sub(addend))
                    }
                    Effect::Sets(found) if found == value => {
                        crossed.push(index + 1..limit);
                        continue 'paths;
                    }
                    Effect::Sets(_) | Effect::Unknown => return None,
                }
            }
            crossed.push(run.start..limit);
            let predecessors = &self.predecessors[node as usize];
            work = work.checked_sub(predecessors.len())?;
            predecessors.first()?;
            for &from in predecessors {
                let claim = (from, register, value);
                if !self.proved.contains(&claim) && assumed.insert(claim) {
                    open.push((
                        from,
                        self.nodes[from as usize].instructions.end,
                        register,
                        value,
                    ));
                }
            }
        }
        self.proved.extend(assumed);
        Some(crossed)
    }
}
