//! Passes that change the graphs before they are laid out. None changes a live register or a pointer's value.

mod calls;
mod cases;
mod crash_logs;
mod far;
mod fold;
mod guards;
mod inline;
mod own_calls;
mod reach;
mod restore;
mod tail_calls;
mod thread;

use rayon::prelude::*;

pub use self::far::bridge;
use self::own_calls::OwnCalls;
pub use self::reach::Reach;
pub use self::restore::add_restoring_stubs;
use crate::base::error::Result;
use crate::ir::{Cfg, Exit, IndirectCall, Role};
use crate::lift::Program;

/// A target is compared for only if it gets at least one in this many of all calls.
const RAREST_TARGET: u64 = 100_000;
/// A case is tested for only if its jump takes it once in this many of all calls.
const RAREST_CASE: u64 = 40_000;
/// A byte of inlined code must save one in this many of all calls.
const CALLS_PER_INLINED_BYTE: u64 = 500_000;
/// What ran less often than this saves microseconds at most, and tells little.
const LEAST_RUNS: u64 = 10_000;

/// `cfgs` are in the order of their functions. For a shuffle they have no counts, and each pass does all that it can.
/// `is_described` tells by its entry whether a debugger knows a function, which must then not be inlined.
pub fn improve(
    program: &Program,
    cfgs: &mut [Cfg],
    is_shuffle: bool,
    is_described: impl Fn(u64) -> bool + Sync,
    reach: &mut Reach,
) -> Result<()> {
    let entries: Vec<_> = cfgs.iter().map(|cfg| program.entry(cfg.function)).collect();
    debug_assert!(entries.is_sorted());
    let has_copy = |address| entries.binary_search(&address).is_ok();
    let entry_counts: Vec<_> = cfgs.iter().map(|cfg| cfg.entry_count).collect();
    let entry_count = |address| Some(entry_counts[entries.binary_search(&address).ok()?]);
    let all_calls = cfgs
        .iter()
        .map(|cfg| cfg.entry_count)
        .fold(0, u64::saturating_add);
    let own_calls = OwnCalls {
        program,
        entry_count: &entry_count,
        least_count: (all_calls / RAREST_TARGET).max(u64::from(!is_shuffle)),
    };
    let promotes = is_shuffle || !program.has_static_relocations;
    let are_flags_free = promotes && program.are_flags_dead_at_calls();
    cfgs.par_iter_mut().for_each(|cfg| {
        cfg.taken_before = taken_branches(cfg);
        add_restoring_stubs(program, cfg);
        thread::bypass_lone_jumps(cfg);
        if is_shuffle {
            guess_targets(program, cfg);
        }
        if promotes {
            own_calls.offer(cfg, |cfg| {
                calls::promote(
                    program,
                    cfg,
                    has_copy,
                    all_calls / RAREST_TARGET,
                    are_flags_free,
                )
            });
            tail_calls::promote(program, cfg, has_copy, all_calls / RAREST_TARGET);
        }
        let least_count = (all_calls / RAREST_CASE).max(LEAST_RUNS);
        cases::test_usual_cases(program, cfg, (!is_shuffle).then_some(least_count));
    });
    let price =
        (all_calls / CALLS_PER_INLINED_BYTE).max(LEAST_RUNS / u64::from(inline::LEAST_SIZE));
    let is_logged = crash_logs::needed_frames(program);
    let stays_whole = |entry| is_described(entry) || is_logged(entry);
    let inliner = inline::Inliner::new(program, cfgs, (!is_shuffle).then_some(price), stays_whole);
    cfgs.par_iter_mut().for_each(|cfg| {
        inliner.inline_calls(cfg);
        // No sooner, as a function that ends with such a jump could not be inlined.
        if are_flags_free {
            own_calls.promote_jumps(cfg);
        }
        calls::skip_linkage_table(program, cfg, |block| is_shuffle || block.count != 0);
        tail_calls::skip_linkage_table(program, cfg, |edge| is_shuffle || edge.count != 0);
    });
    reach.bridge_all(program, cfgs, has_copy)?;
    (cfgs.par_iter_mut())
        .for_each(|cfg| guards::make_exits(program, cfg, |block| is_shuffle || block.count != 0));
    fold::fold_identical(program, cfgs);
    Ok(())
}

/// In the input's layout.
fn taken_branches(cfg: &Cfg) -> u64 {
    let taken = cfg.blocks.iter().map(|block| match &block.exit {
        Exit::Stop => 0,
        Exit::Indirect { .. } => block.count,
        Exit::Branch { taken, .. } => taken.count,
        Exit::Goto(edge)
            if edge
                .block()
                .is_some_and(|to| cfg[to].origin.start == block.origin.end) =>
        {
            0
        }
        Exit::Goto(edge) => edge.count,
    });
    taken.fold(0, u64::saturating_add)
}

/// Any guess is safe, and that a function calls itself is sometimes right.
fn guess_targets(program: &Program, cfg: &mut Cfg) {
    let callee = program.entry(cfg.function);
    for block in cfg.ids() {
        let sites = cfg.blocks[block.index()]
            .pieces
            .iter()
            .filter(|piece| matches!(piece.role, Role::IndirectCall | Role::IndirectJump));
        cfg.indirect_calls.extend(sites.map(|piece| IndirectCall {
            block,
            site: piece.origin,
            callee,
            count: 0,
        }));
    }
}
