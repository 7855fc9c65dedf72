//! Whether a function's start has room for a jump that reaches further than a branch.
//!
//! Such a jump covers several instructions, so it has the hazards that `overwrite` describes. It moves the stack
//! pointer too. To do without one costs only speed.

use rustc_hash::FxHashSet;

use super::listing::Listing;
use super::overwrite::gives_out_own_addresses;
use super::program::Program;
use crate::arch::FarJumps;
use crate::base::rules::Rule;
use crate::ir::{Block, Cfg, Exit, Flow, Instruction, Role, Target};

/// A patch follows at most a branch mark and an active one.
const MARK_LIMIT: usize = 2;

struct Survey<'l, 'a> {
    listing: &'l Listing<'a>,
    far: &'l dyn FarJumps,
    /// Where the function's own branches, tables and exceptions lead, and where its other patches start.
    landings: FxHashSet<u64>,
    /// The old instructions to which the copy leaves their work.
    fallbacks: FxHashSet<u64>,
    /// The instructions that may jump anywhere with the same unwind row.
    blind_jumps: Vec<usize>,
}

/// Keeps at most the one patch at the function's start, and has all of the function copied, as each way back would need one too.
pub fn fit_far_patches<'a>(program: &'a Program<'a>, far: &dyn FarJumps, cfg: &mut Cfg) {
    let listing = Listing::read(program, cfg.function).ok();
    let survey = listing.as_ref().map(|it| Survey::new(it, far, cfg));
    let fits = |start: u64, to: u64| {
        let obstacle = survey
            .as_ref()
            .map_or(Some("it can't be read"), |it| it.obstacle(start, to));
        let entry = program.entry(cfg.function);
        obstacle
            .inspect(|it| log::trace!("{entry:#x}: no far patch at {start:#x}: {it}"))
            .is_none()
    };
    cfg.entry_patch
        .take_if(|patch| !fits(patch.start, program.entry(cfg.function)));
    let blocks = &cfg.blocks;
    (cfg.trampolines).retain(|id| fits(blocks[id.index()].start(), blocks[id.index()].start()));
    cfg.past_mark.take_if(|id| !cfg.trampolines.contains(id));
    cfg.is_far = true;
}

/// The block's last instruction, if that jumps through a table of which every case is known.
fn proved_jump(block: &Block) -> Option<u64> {
    let mut targets = block.pieces.iter().filter_map(|piece| piece.fixup);
    let is_proved = matches!(block.exit, Exit::Indirect { .. })
        && targets.any(|it| matches!(it.target, Target::Table(_)))
        && block.pieces.iter().all(|piece| piece.role != Role::Guard);
    is_proved.then_some(block.exit_origin)
}

impl<'l, 'a> Survey<'l, 'a> {
    fn new(listing: &'l Listing<'a>, far: &'l dyn FarJumps, cfg: &Cfg) -> Self {
        let instructions = listing.instructions();
        let branches = instructions.iter().filter_map(Instruction::branch_target);
        let cases = (cfg.tables.iter()).flat_map(|it| it.entries.iter().map(|&(case, _)| case));
        let blocks = cfg.target_sets.iter().flatten().chain(&cfg.trampolines);
        let pads = listing.handlers.iter().filter_map(|&(pad, _)| pad);
        let pieces = cfg.blocks.iter().flat_map(|block| &block.pieces);
        let guards = pieces.filter(|piece| piece.role == Role::Guard);

        let proved: FxHashSet<_> = cfg.blocks.iter().filter_map(proved_jump).collect();
        let is_open = cfg.has_labels || gives_out_own_addresses(listing);
        let is_blind = |&index: &usize| match instructions[index].flow {
            Flow::IndirectJump => is_open || !proved.contains(&instructions[index].address),
            Flow::Jump(target) | Flow::Branch(_, target) => {
                is_open && !listing.parts[0].0.contains(&target)
            }
            _ => false,
        };
        Self {
            listing,
            far,
            landings: (branches.chain(cases).chain(pads))
                .chain(blocks.map(|&id| cfg[id].start()))
                .collect(),
            fallbacks: guards.map(|piece| piece.origin).collect(),
            blind_jumps: (0..instructions.len()).filter(is_blind).collect(),
        }
    }

    /// Why there may be no patch at `start`, which leads to the copy of `to`.
    fn obstacle(&self, start: u64, to: u64) -> Option<&'static str> {
        let (listing, program) = (self.listing, self.listing.program);
        let size: usize = self.far.far_patch().iter().map(|it| it.bytes.len()).sum();
        let (end, instructions) = (start + size as u64, listing.instructions());
        let (own_part, indexes) = &listing.parts[0];
        let mut leading = indexes.clone().take(MARK_LIMIT + 1);
        let Some(first) = leading.find(|&it| instructions[it].address == start) else {
            return Some("labels may lie anywhere after it");
        };
        let covered = || (first..indexes.end).take_while(|&it| instructions[it].address < end);
        let is_reached = |index: usize| {
            self.landings.contains(&instructions[index].address)
                || instructions[index].flow == Flow::BranchMark
        };
        let is_exposed = |index: usize| {
            (self.blind_jumps.iter()).any(|&jump| listing.row_of[jump] == listing.row_of[index])
        };
        let is_needed = |index: usize| {
            self.fallbacks.contains(&instructions[index].address) || listing.is_dead_end(index)
        };
        let is_entered = covered().skip(1).any(is_reached)
            || !program.landings(start + 1..end).is_empty()
            || !program.references(start + 1..end).is_empty();
        let can_push = listing.can_lower_stack_at(first)
            && (listing.arrival(to)).is_some_and(|it| listing.row_of[it] == listing.row_of[first])
            && covered().all(|it| listing.landing_pad(it).is_none())
            && (program.fde_at(start)).is_none_or(|it| program.frames.size_field(it).is_some())
            && (program.arch.probes()).is_none_or(|it| !it.is_barred(program.binary, start));
        if end > own_part.end {
            Some("the function is too short")
        } else if is_entered && Rule::Landings.is_on() {
            Some("control lands inside it")
        } else if covered().skip(1).any(is_exposed) || program.main_part(listing.function).is_base {
            Some("an indirect jump may land inside it")
        } else if covered().any(is_needed) || !program.probes(start..end).is_empty() {
            Some("the old instructions are needed")
        } else {
            (!can_push).then_some("it couldn't be unwound from")
        }
    }
}
