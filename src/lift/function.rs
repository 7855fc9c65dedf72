//! Lifts one function.

use log::trace;

use super::blocks::build_cfg;
use super::clones;
use super::labels::{check_are_labels, loose_references, may_have_label_at_entry, possible_labels};
use super::listing::Listing;
use super::overwrite::{Overwriter, gives_out_own_addresses};
use super::program::Program;
use super::reason::Reason;
use super::skeleton::Skeleton;
use super::tables::{Resolution, resolve};
use crate::arch::Idiom;
use crate::ir::{Cfg, Flow, FunctionId};

/// What a graph is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Its copy may leave blocks in the old body, so it must know where that has room for jumps.
    Optimizing,
    /// Every block is copied, and most get a probe.
    Counting,
}

pub fn lift_function<'a>(
    program: &'a Program<'a>,
    function: FunctionId,
) -> Result<Cfg<'a>, Reason> {
    lift_for(Purpose::Optimizing, program, function)
}

pub fn lift_for<'a>(
    purpose: Purpose,
    program: &'a Program<'a>,
    function: FunctionId,
) -> Result<Cfg<'a>, Reason> {
    let (entry, lifted) = (program.entry(function), lift(purpose, program, function));
    match &lifted {
        Ok(cfg) => trace!(
            "{entry:#x}: blocks {}, entry patch {:x?}, trampolines {}, needs old address {}, has known flow {}",
            cfg.blocks.len(),
            cfg.entry_patch,
            cfg.trampolines.len(),
            cfg.needs_old_address,
            cfg.has_known_flow
        ),
        Err(reason) => trace!("{entry:#x}: left alone: {}", reason.describe()),
    }
    lifted
}

fn lift<'a>(
    purpose: Purpose,
    program: &'a Program<'a>,
    function: FunctionId,
) -> Result<Cfg<'a>, Reason> {
    if let Some(reason) = program.skip_reason(function) {
        return Err(reason);
    }
    let listing = Listing::read(program, function)?;
    let mut leaders = listing.direct_leaders();
    let resolution = resolve_jumps(&listing, &leaders);
    let loose = loose_references(&listing, &resolution);
    check_are_labels(&listing, &resolution, &loose)?;
    let has_labels = !loose.is_empty() || may_have_label_at_entry(&listing, &resolution);

    let clones = clones::choose(&listing, &resolution);
    let is_open = has_labels || gives_out_own_addresses(&listing);
    let overwriter = Overwriter::new(&listing, &resolution, &clones, is_open);
    let entry_patch = overwriter.entry_patch();
    let trampolines = overwriter.trampolines(entry_patch.clone());
    // A trampoline leads to the start of a block.
    let with_trampolines = (!trampolines.is_empty()).then(|| {
        leaders.extend(trampolines.iter().copied());
        Skeleton::build(&listing, &leaders, &resolution.destinations)
    });
    let skeleton = with_trampolines.as_ref().unwrap_or(&resolution.skeleton);
    let mut cfg = build_cfg(
        purpose,
        &listing,
        &resolution,
        skeleton,
        &clones,
        &trampolines,
    )
    .ok_or(Reason::UnknownInstruction)?;

    debug_assert!(
        cfg.blocks
            .is_sorted_by_key(|block| listing.arrival(block.origin.start)),
        "blocks keep their old order"
    );
    cfg.entry_patch = entry_patch;
    let is_past_mark = listing.instructions()[0].flow == Flow::ActiveMark
        && trampolines.first().copied() == listing.following(0);
    cfg.past_mark = cfg.trampolines.first().copied().filter(|_| is_past_mark);
    let code = &listing.parts[0].0;
    cfg.needs_old_address = has_labels
        || (program.binary)
            .read(code.start, code.end - code.start)
            .is_some_and(|code| program.arch.starts_with(Idiom::JumpStub, code))
        || !resolution.computed.is_empty()
        || (resolution.tables.iter()).any(|table| {
            table.base == Some(listing.entry()) || table.targets.contains(&listing.entry())
        });
    if purpose == Purpose::Optimizing {
        cfg.has_known_flow = !cfg.needs_old_address && overwriter.has_known_flow();
        overwriter.mark_room_for_jumps(&mut cfg);
    }
    cfg.rows = cfg.rows.or(listing.rows);
    Ok(cfg)
}

/// Any address of the function that the file references may be a label. That matters only if some jump reads no table
/// that we found, and is not plainly a tail call.
fn resolve_jumps(listing: &Listing, leaders: &fixedbitset::FixedBitSet) -> Resolution {
    let resolution = resolve(listing, leaders, Vec::new());
    if !listing.has_inner_references || resolution.free_jumps(listing).next().is_none() {
        return resolution;
    }
    let may_use_labels = resolution
        .free_jumps(listing)
        .any(|jump| listing.has_frame(jump))
        || !loose_references(listing, &resolution).is_empty();
    match may_use_labels {
        true => resolve(listing, leaders, possible_labels(listing)),
        false => resolution,
    }
}
