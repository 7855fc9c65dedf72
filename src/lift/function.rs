//! Lifts one function.

use std::cell::LazyCell;

use super::blocks::build_cfg;
use super::evidence::Use;
use super::labels::{Labels, inner_mentions};
use super::listing::Listing;
use super::parts::Naming;
use super::program::{FunctionId, Program};
use super::reason::Reason;
use super::tables::{Resolution, resolve};
use crate::cfg::{Cfg, Role};
use crate::x86::{self, Flow, Instruction, encode};

pub fn lift_function<'a>(
    program: &'a Program<'a>,
    function: FunctionId,
) -> Result<Cfg<'a>, Reason> {
    if let Some(reason) = program.trouble(function) {
        return Err(reason);
    }
    let listing = Listing::read(program, function)?;
    let (labels, resolution) = resolve_jumps(&listing)?;
    let mut cfg = build_cfg(&listing, &labels, &resolution).ok_or(Reason::UnknownInstruction)?;
    cfg.entry_patch = entry_patch(&listing, &resolution, &cfg);
    let label_stays = inner_mentions(&listing).any(|mention| {
        mention.usage != Use::Suspect && labels.addresses.binary_search(&mention.target).is_err()
    });
    let code = &listing.parts[0].0;
    cfg.needs_old_address = label_stays
        || program
            .binary
            .read(code.start, code.end - code.start)
            .is_some_and(x86::is_jump_stub)
        || !resolution.computed.is_empty()
        || resolution
            .tables
            .iter()
            .any(|table| table.base == Some(listing.entry()));
    cfg.has_known_flow = has_known_flow(&listing, &resolution, &cfg);
    if cfg.has_known_flow {
        mark_room_for_jumps(&listing, &mut cfg);
    }
    cfg.rows = listing.rows;
    Ok(cfg)
}

fn resolve_jumps(listing: &Listing) -> Result<(Labels, Resolution), Reason> {
    let leaders = listing.direct_leaders();
    // A label's distance from another is a constant, so no label can move if code adds to one.
    let with_moving = |labels: Labels| {
        let resolution = (!labels.is_empty()).then(|| resolve(listing, &leaders, &labels))?;
        let adds_to_label = resolution
            .tables
            .iter()
            .any(|table| table.base.is_some_and(|base| listing.holds(base)));
        (resolution.computed.is_empty() && !adds_to_label).then_some((labels, resolution))
    };
    if let Some(resolved) = with_moving(Labels::proven(listing)?) {
        return Ok(resolved);
    }
    let resolution = resolve(listing, &leaders, &Labels::default());
    Ok(with_moving(Labels::in_bounded_tables(listing, &resolution))
        .unwrap_or((Labels::default(), resolution)))
}

/// A jump that we couldn't follow, or that a guard hands back, may land anywhere.
fn has_known_flow(listing: &Listing, resolution: &Resolution, cfg: &Cfg) -> bool {
    let Some(rows) = &listing.rows else {
        return false;
    };
    // A case's address may go through memory where we lose sight of it, and then looks like a function's.
    let may_load_entry = LazyCell::new(|| listing.body.may_load_entry());
    let is_understood = |(index, instruction): (usize, &Instruction)| {
        instruction.flow != Flow::IndirectJump
            || instruction.slot().is_some()
            || resolution.destinations.jumps.contains_key(&index)
            || (rows[listing.row_of[index]].is_frameless() && !*may_load_entry)
    };
    let mut pieces = cfg.blocks.iter().flat_map(|block| &block.pieces);
    !cfg.needs_old_address
        && cfg.labels.is_empty()
        && pieces.all(|piece| piece.role != Role::Guard)
        && listing.instructions().iter().enumerate().all(is_understood)
}

/// A jump must fit in the block, and cover no mark for indirect branches, no probe and no way in from outside.
fn mark_room_for_jumps(listing: &Listing, cfg: &mut Cfg) {
    let program = listing.program;
    let mut obstacles: Vec<_> = inner_mentions(listing)
        .map(|mention| mention.target)
        .collect();
    for (addresses, _) in &listing.parts {
        obstacles.extend(program.landings(addresses.clone()));
        // A probe is in the way even at the jump's first byte.
        obstacles.extend(
            program
                .probes(addresses.clone())
                .iter()
                .flat_map(|&probe| [probe, probe + 1]),
        );
    }
    obstacles.sort_unstable();
    for id in cfg.ids() {
        let (start, end) = (cfg[id].start(), cfg[id].start() + encode::JUMP.len() as u64);
        let is_marked = |first: usize| listing.instructions()[first].flow == Flow::BranchMark;
        let obstacle = obstacles.get(obstacles.partition_point(|&found| found <= start));
        cfg[id].has_room_for_jump = cfg.is_intact(id)
            && end <= cfg[id].origin.end
            && obstacle.is_none_or(|&found| found >= end)
            && !listing.arrival(start).is_some_and(is_marked);
    }
}

/// Where a jump to the copy can overwrite the old body: nothing may land inside it.
fn entry_patch(listing: &Listing, resolution: &Resolution, cfg: &Cfg) -> Option<u64> {
    let (program, instructions) = (listing.program, listing.instructions());
    let part = program.main_part(listing.function);
    // Only a table that we can't see might lead into a fragment that was taken for a function.
    let is_function = part.is_called
        || part.symbol == Naming::Function
        || !program.mentions(part.start..part.start + 1).is_empty();
    let is_frameless = listing
        .rows
        .as_ref()
        .is_none_or(|rows| rows[listing.row_of[0]].is_frameless());
    if !is_function || !is_frameless {
        return None;
    }
    let start = if instructions[0].flow == Flow::BranchMark {
        instructions[0].end()
    } else {
        part.start
    };
    let end = start + encode::JUMP.len() as u64;
    if end > part.end && !can_use_padding(listing, end) {
        return None;
    }
    let inside = start + 1..end;

    let branches = instructions
        .iter()
        .filter_map(|instruction| instruction.branch_target());
    let cases = resolution
        .tables
        .iter()
        .flat_map(|table| table.targets.iter().copied());
    let pads = listing.handlers.iter().filter_map(|&(pad, _)| pad);
    let resumptions = instructions
        .iter()
        .enumerate()
        .take(5)
        .filter(|&(index, _)| listing.is_dead_end(index))
        .map(|(_, instruction)| instruction.end());
    let is_entered = branches
        .chain(cases)
        .chain(pads)
        .chain(resumptions)
        .any(|target| inside.contains(&target));
    // A guard that left for the patch itself would come straight back.
    let has_guard = cfg
        .blocks
        .iter()
        .flat_map(|block| &block.pieces)
        .any(|piece| piece.role == Role::Guard && piece.origin < end && piece.origin >= part.start);
    let is_known_outside = !program.landings(inside.clone()).is_empty()
        || !program.mentions(inside.clone()).is_empty()
        || !program.probes(start..end).is_empty();
    // A jump that we couldn't follow can land only where the frame is as it is at the jump.
    let frame = |index: usize| {
        listing
            .rows
            .as_ref()
            .map(|rows| rows[listing.row_of[index]].cfa)
    };
    let overwritten = || {
        (0..instructions.len().min(6))
            .filter(|&index| inside.contains(&instructions[index].address))
    };
    let may_be_entered = resolution
        .computed
        .iter()
        .any(|&jump| overwritten().any(|index| frame(index) == frame(jump)));
    (!is_entered && !has_guard && !is_known_outside && !may_be_entered).then_some(start)
}

/// Whether the padding after a very short function is dead up to `end`.
fn can_use_padding(listing: &Listing, end: u64) -> bool {
    let program = listing.program;
    let (addresses, indexes) = &listing.parts[0];
    let last = listing.instructions()[indexes.clone()]
        .iter()
        .rfind(|instruction| instruction.flow != Flow::Padding);
    let Some(section) = program.binary.section_at(addresses.start) else {
        return false;
    };
    let next_part = program.parts.get(
        program
            .parts
            .partition_point(|part| part.start < addresses.end),
    );
    let limit = next_part
        .map_or(u64::MAX, |part| part.start)
        .min(section.addresses().end);
    last.is_some_and(|last| matches!(last.flow, Flow::Return | Flow::Jump(_) | Flow::IndirectJump))
        && end <= limit
        && program
            .next_anchor(addresses.end - 1)
            .is_none_or(|anchor| anchor >= end)
        && program
            .binary
            .read(addresses.end, limit - addresses.end)
            .is_some_and(x86::is_padding)
}
