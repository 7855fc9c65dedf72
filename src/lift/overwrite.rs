//! Where a jump to the copy may overwrite the old body.
//!
//! Control still comes to the old body: through a function pointer, a label, or a block that has no copy. A jump at
//! the old entry (the entry patch) or further in (a trampoline) sends it on to the copy. But a jump may be longer than
//! the instruction that it replaces. If a loop starts two bytes into the function, and the old body ever runs it, it
//! would land in the middle of our jump.
//!
//! So a jump that replaces a single instruction is always safe, and one that covers several is safe only if every
//! place that control can come to is known.

use std::cell::LazyCell;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::clones::Clones;
use super::labels::{inner_references, is_marked_call};
use super::listing::Listing;
use super::parts::SymbolKind;
use super::references::Reference;
use super::tables::Resolution;
use crate::base::rules::Rule;
use crate::ir::Cfg;
use crate::ir::{Flow, Instruction};

pub struct Overwriter<'o, 'a> {
    listing: &'o Listing<'a>,
    resolution: &'o Resolution,
    clones: &'o Clones,
    /// Whether the function has labels that are values, to which a program may add anything.
    is_open: bool,
    jump_size: u64,
}

impl<'o, 'a> Overwriter<'o, 'a> {
    pub fn new(
        listing: &'o Listing<'a>,
        resolution: &'o Resolution,
        clones: &'o Clones,
        is_open: bool,
    ) -> Self {
        Self {
            listing,
            resolution,
            clones,
            is_open: is_open && Rule::OpenFunctions.is_on(),
            jump_size: listing.program.arch.jump_size(),
        }
    }

    /// Whether a jump at `start` covers no probe, and nothing that other code or data leads to.
    fn is_clear(&self, start: u64) -> bool {
        let (program, inside) = (self.listing.program, start + 1..start + self.jump_size);
        let is_entered = !program.landings(inside.clone()).is_empty()
            || !program.references(inside.clone()).is_empty();
        (!is_entered || Rule::Landings.is_off()) && program.probes(start..inside.end).is_empty()
    }

    /// Whether the old instruction must stay as it is, or must not lead to its copy.
    fn is_barred(&self, index: usize) -> bool {
        (self.clones.barred.contains(index) && Rule::ProvedStretch.is_on())
            || is_marked_call(self.listing, index)
            || self.is_mark(index)
    }

    /// Whether an indirect branch may need the instruction to land on.
    fn is_mark(&self, index: usize) -> bool {
        let instruction = self.listing.instructions().get(index);
        instruction.is_some_and(|it| matches!(it.flow, Flow::BranchMark | Flow::ActiveMark))
    }

    /// Whether an entry patch would replace a mark. A trampoline past it then takes its place.
    fn is_entry_marked(&self) -> bool {
        let first = self.listing.instructions()[0].flow;
        self.listing.program.arch.is_jump_one_instruction()
            && self.is_mark((first == Flow::BranchMark).into())
    }

    /// Whether the copy leaves for the instruction, and would come straight back by a jump over it.
    fn is_fallback(&self, index: usize) -> bool {
        let load = self.clones.loads.get(&index);
        load.is_some_and(|load| load.needs_range_guard || !load.guards.is_empty())
            || is_marked_call(self.listing, index)
    }

    /// Whether the function's start is surely the entry of one, or that doesn't matter.
    fn is_entered_as_function(&self) -> bool {
        let (listing, program) = (self.listing, self.listing.program);
        let part = program.main_part(listing.function);
        if program.arch.is_jump_one_instruction() {
            return true;
        }
        // Only a table that we can't see might lead into a fragment that was taken for a function.
        let is_function = part.is_called
            || part.symbol == SymbolKind::Function
            || !program.references(part.start..part.start + 1).is_empty();
        is_function && !listing.has_frame(0)
    }

    /// Where the jump to the copy's entry goes.
    pub fn entry_patch(&self) -> Option<Range<u64>> {
        let (listing, instructions) = (self.listing, self.listing.instructions());
        let own_part = &listing.parts[0].0;
        let start = match instructions[0].flow {
            Flow::BranchMark => instructions[0].end(),
            _ => own_part.start,
        };
        let end = start + self.jump_size;
        if !self.is_entered_as_function()
            || self.is_entry_marked()
            || (end > own_part.end && !self.can_use_padding(end))
        {
            return None;
        }
        let inside = start + 1..end;
        let covered =
            || (listing.parts[0].1.clone()).take_while(|&index| instructions[index].address < end);
        let branches = instructions.iter().filter_map(Instruction::branch_target);
        let cases = (self.resolution.tables.iter()).flat_map(|table| table.targets.iter().copied());
        let pads = listing.handlers.iter().filter_map(|&(pad, _)| pad);
        let resumptions = covered()
            .filter(|&index| listing.is_dead_end(index))
            .map(|index| instructions[index].end());
        let mut targets = branches.chain(cases).chain(pads).chain(resumptions);
        if (targets.any(|target| inside.contains(&target)) && Rule::Landings.is_on())
            || covered().any(|index| self.is_fallback(index))
            || !self.is_clear(start)
        {
            return None;
        }

        // A jump that we can't follow lands only where the frame is as it is at the jump.
        let hidden = || covered().filter(|&index| inside.contains(&instructions[index].address));
        let may_land = |jump: usize| match listing.rows {
            Some(_) => hidden().any(|index| listing.row_of[index] == listing.row_of[jump]),
            None => hidden().next().is_some(),
        };
        // A retpoline makes a direct jump of an indirect one.
        let may_go_anywhere = |&index: &usize| match instructions[index].flow {
            Flow::IndirectJump => instructions[index].slot().is_none(),
            Flow::Jump(target) | Flow::Branch(_, target) => !own_part.contains(&target),
            _ => false,
        };
        let is_hit = match self.is_open {
            true if listing.program.main_part(listing.function).is_base => {
                hidden().next().is_some()
            }
            true => (0..instructions.len())
                .filter(may_go_anywhere)
                .any(may_land),
            false => {
                Rule::OpenFunctions.is_on()
                    && self.resolution.computed.iter().copied().any(may_land)
            }
        };
        (!is_hit).then_some(start..end)
    }

    /// Whether the padding after a very short function is dead up to `end`.
    fn can_use_padding(&self, end: u64) -> bool {
        let (listing, program) = (self.listing, self.listing.program);
        let (addresses, indexes) = &listing.parts[0];
        let last = listing.instructions()[indexes.clone()]
            .iter()
            .rfind(|instruction| instruction.flow != Flow::Padding);
        let Some(section) = program.binary.section_at(addresses.start) else {
            return false;
        };
        let later = (program.parts).partition_point(|part| part.start < addresses.end);
        let next_part = program.parts.get(later).map_or(u64::MAX, |part| part.start);
        let limit = next_part.min(section.addresses().end);
        last.is_some_and(|last| {
            matches!(last.flow, Flow::Return | Flow::Jump(_) | Flow::IndirectJump)
        }) && end <= limit
            && !program.has_anchor_in(addresses.end..limit)
            && (program.binary)
                .read(addresses.end, limit - addresses.end)
                .is_some_and(|gap| program.arch.is_code_padding(gap))
    }

    /// The old body runs in the normal course of things: from a label, and after a call that is made there. Gives the
    /// first instruction on each path from those that a jump can replace, ascending.
    pub fn trampolines(&self, entry_patch: Option<Range<u64>>) -> Vec<usize> {
        let (listing, instructions) = (self.listing, self.listing.instructions());
        let mut open = self.clones.old_targets.clone();
        if listing.has_inner_references {
            let calls = (0..instructions.len()).filter(|&index| is_marked_call(listing, index));
            open.extend(
                calls
                    .flat_map(|call| [Some(call), listing.landing_pad(call)])
                    .flatten(),
            );
        }
        if entry_patch.is_none()
            && (self.is_open || self.is_entry_marked())
            && self.is_entered_as_function()
        {
            open.extend(listing.arrival(listing.entry()));
        }
        if open.is_empty() {
            return open;
        }
        let skeleton = &self.resolution.skeleton;
        let is_reached = skeleton.reached();
        let mut is_passed = FixedBitSet::with_capacity(instructions.len() + skeleton.nodes.len());
        let mut found = Vec::new();
        while let Some(index) = open.pop() {
            let instruction = &instructions[index];
            let is_patched = entry_patch
                .as_ref()
                .is_some_and(|patch| patch.contains(&instruction.address));
            let node = skeleton.node_of[index] as usize;
            if is_passed.put(index) || is_patched || !is_reached.contains(node) {
                continue;
            }
            if u64::from(instruction.size) >= self.jump_size
                && !self.is_barred(index)
                && self.is_clear(instruction.address)
            {
                found.push(index);
            } else if index + 1 < skeleton.nodes[node].instructions.end {
                open.extend(listing.following(index));
            } else {
                let mut next = skeleton.nodes[node].successors.to_vec();
                while let Some(node) = next.pop() {
                    let number = instructions.len() + node as usize;
                    let node = &skeleton.nodes[node as usize];
                    match node.instructions.clone().next() {
                        Some(first) => open.push(first),
                        None if !is_passed.put(number) => next.extend(&node.successors),
                        None => {}
                    }
                }
            }
        }
        found.sort_unstable();
        found
    }

    /// Whether all of the old body is in the graph, and each of its indirect jumps leads where we think.
    pub fn has_known_flow(&self) -> bool {
        let (listing, resolution) = (self.listing, self.resolution);
        let Some(rows) = &listing.rows else {
            return false;
        };
        if listing.program.arch.is_jump_one_instruction() {
            return !self.is_open;
        }
        // A case's address may go through memory where we lose sight of it, and then looks like a function's.
        let may_load_entry = LazyCell::new(|| listing.body.may_load_entry());
        let is_tail_call =
            |jump: usize| rows.is_frameless(listing.row_of[jump]) && !*may_load_entry;
        // With a frame, a return may be a jump to an address that was pushed.
        let is_return = |(instruction, &row): (&Instruction, _)| {
            instruction.flow != Flow::Return || rows.is_frameless(row)
        };
        !self.is_open
            && listing
                .instructions()
                .iter()
                .zip(&listing.row_of)
                .all(is_return)
            && (resolution.reaches_all(listing) || Rule::Landings.is_off())
            && !(listing.jumps_to_thunk() && *may_load_entry)
            && resolution.computed.is_empty()
            && resolution.free_jumps(listing).all(is_tail_call)
            && !self
                .clones
                .loads
                .values()
                .any(|load| load.needs_range_guard)
    }

    /// Marks the blocks whose first bytes a jump may replace. Unless the flow is known, that is one instruction.
    pub fn mark_room_for_jumps(&self, cfg: &mut Cfg) {
        let listing = self.listing;
        let mut pads: Vec<_> = listing
            .handlers
            .iter()
            .filter_map(|&(pad, _)| pad)
            .collect();
        pads.sort_unstable();
        // Most functions have none, which saves three searches of the program's lists for each block.
        let has_obstacles = listing.parts.iter().any(|(code, _)| {
            let (program, inside) = (listing.program, code.start + 1..code.end);
            !program.landings(inside.clone()).is_empty()
                || !program.references(inside).is_empty()
                || !program.probes(code.clone()).is_empty()
        });
        for id in cfg.ids() {
            let (start, end) = (cfg[id].start(), cfg[id].start() + self.jump_size);
            let Some(first) = listing.arrival(start) else {
                continue;
            };
            let mut covered = (first..listing.instructions().len())
                .take_while(|&index| (start..end).contains(&listing.instructions()[index].address));
            let next_pad = pads.get(pads.partition_point(|&pad| pad <= start));
            cfg[id].has_room_for_jump = cfg.is_intact(id)
                && end <= cfg[id].origin.end
                && (cfg.has_known_flow || end <= listing.instructions()[first].end())
                && next_pad.is_none_or(|&pad| pad >= end)
                && !self.is_barred(first)
                && !covered.any(|index| self.is_fallback(index))
                && (!has_obstacles || self.is_clear(start));
        }
    }
}

/// Whether code or the loader gives out an address in the function or adds to its own, or the function takes that.
pub fn gives_out_own_addresses(listing: &Listing) -> bool {
    let (program, entry) = (listing.program, listing.entry());
    let is_in_code = |reference: &Reference| program.function_at(reference.place).is_some();
    let is_relocated = program.binary.is_position_independent();
    program.main_part(listing.function).is_base
        || inner_references(listing).any(|reference| is_relocated || is_in_code(reference))
        || (program.references(entry..entry + 1).iter()).any(|it| listing.holds(it.place))
}
