//! Shortens the way from a tail call to its callee, where that takes other code than a call does.

use std::cmp::Reverse;

use super::calls::UsualTargets;
use crate::arch::TailCalls;
use crate::ir::{Block, BlockId, Cfg, Edge, Exit, IndirectCall, Piece, Role, Target};
use crate::lift::Program;

/// A tail call of a PLT entry that ran does what the entry does.
pub fn skip_linkage_table(program: &Program, cfg: &mut Cfg, is_wanted: impl Fn(&Edge) -> bool) {
    let Some(arch) = program.arch.promotion() else {
        return;
    };
    let replacement = |edge: &Edge| {
        let Target::Code(stub) = edge.to else {
            return None;
        };
        let slot = program.imports.slot_past_stub(stub)?;
        let jump = arch.jump_through_slot(program.binary.cursor(stub)?.rest())?;
        is_wanted(edge).then_some((stub, slot, jump))
    };
    for id in cfg.live_ids() {
        if matches!(cfg[id].exit, Exit::Indirect { .. }) {
            continue;
        }
        let (like, mut exit) = (cfg.at_exit(id), cfg[id].exit.clone());
        for edge in exit.edges_mut() {
            let Some((stub, slot, jump)) = replacement(edge) else {
                continue;
            };
            let jump = Piece {
                role: Role::IndirectJump,
                ..cfg.add_snippet(&jump, Target::Old(slot), &like)
            };
            let leaves = Exit::Indirect {
                targets: None,
                edges: Vec::new(),
            };
            let block = cfg.add_block(Block::added(&like, vec![jump], leaves, edge.count));
            edge.to = Target::Block(block);
            cfg.indirect_calls.push(IndirectCall {
                block,
                site: like.origin,
                callee: stub,
                count: edge.count,
            });
        }
        cfg[id].exit = exit;
    }
}

/// Has each tail call through a pointer compare that with its usual targets, as [`super::calls::promote`] explains.
pub fn promote(program: &Program, cfg: &mut Cfg, has_copy: impl Fn(u64) -> bool, least_count: u64) {
    let Some(arch) = program.arch.tail_calls() else {
        return;
    };
    let is_tail_call = |call: &IndirectCall| {
        let block = &cfg[call.block];
        matches!(block.exit, Exit::Indirect { targets: None, .. })
            && block.pieces.last().is_some_and(|it| it.origin == call.site)
    };
    let (mut calls, others): (Vec<_>, _) =
        cfg.indirect_calls.iter().copied().partition(is_tail_call);
    cfg.indirect_calls = others;
    calls.sort_by_key(|call| (call.block, Reverse(call.count), call.callee));
    for site in calls.chunk_by(|a, b| a.block == b.block) {
        let mut choice = UsualTargets::of(site, least_count);
        let (mut usual, mut rare) = (Vec::new(), Vec::new());
        for &call in site {
            if choice.admits(&call) && has_copy(call.callee) {
                choice.choose(&call);
                usual.push(call);
            } else {
                rare.push(call);
            }
        }
        match add_comparisons(program, arch, cfg, &usual, choice.left) {
            Some(block) => {
                (cfg.indirect_calls).extend(rare.into_iter().map(|it| IndirectCall { block, ..it }))
            }
            None => cfg.indirect_calls.extend(site),
        }
    }
}

/// Gives the block that now makes the jump, which is left with `misses` of its runs.
fn add_comparisons(
    program: &Program,
    arch: &dyn TailCalls,
    cfg: &mut Cfg,
    usual: &[IndirectCall],
    misses: u64,
) -> Option<BlockId> {
    let id = usual.first()?.block;
    let jump = *cfg[id].pieces.last()?;
    let code = cfg[id]
        .pieces
        .iter()
        .map(|it| cfg.bytes_of(program.binary, it));
    let (target, twin) = arch.twin_registers(&code.collect::<Vec<_>>().concat())?;
    if (cfg.rows.iter()).any(|rows| rows.reads(&rows[jump.row], target.0)) {
        return None;
    }
    cfg[id].pieces.pop();
    let restore = cfg.add_code(&arch.copy(target, twin).bytes, &jump);
    let exit = std::mem::replace(&mut cfg[id].exit, Exit::Stop);
    let fallback = cfg.add_block(Block::added(&jump, vec![restore, jump], exit, misses));
    let mut not_taken = Edge {
        to: Target::Block(fallback),
        count: misses,
    };
    for (number, &IndirectCall { callee, count, .. }) in usual.iter().enumerate().rev() {
        log::trace!(
            "{:#x}: the tail call at {:#x} is promoted for {callee:#x}",
            program.entry(cfg.function),
            jump.origin
        );
        let edge = |to| Edge { to, count };
        let leaves = Exit::Goto(edge(Target::Code(callee)));
        let hit = cfg.add_block(Block::added(&jump, vec![restore], leaves, count));
        let fixed = (!program.binary.is_position_independent()).then_some(callee);
        let (comparison, condition) = arch.compare(target, twin, fixed);
        let pieces = vec![cfg.add_snippet(&comparison, Target::Value(callee), &jump)];
        let exit = Exit::Branch {
            condition,
            taken: edge(Target::Block(hit)),
            not_taken,
        };
        not_taken.count = not_taken.count.saturating_add(count);
        if number == 0 {
            cfg[id].pieces.extend(pieces);
            (cfg[id].exit, cfg[id].exit_origin, cfg[id].exit_row) = (exit, jump.origin, jump.row);
        } else {
            let block = Block::added(&jump, pieces, exit, not_taken.count);
            not_taken.to = Target::Block(cfg.add_block(block));
        }
    }
    Some(fallback)
}
