//! Shortens the way from a call to its callee.

use super::scratch_register::free_sites;
use crate::cfg::{Block, BlockId, Cfg, Edge, Exit, Fixup, IndirectCall, Piece, Role, Target};
use crate::lift::Program;
use crate::x86::{Condition, encode, promotion};

/// A call compares with at most this many targets, and each must get one in `LEAST_SHARE` of what is left.
const TARGET_LIMIT: u32 = 6;
const LEAST_SHARE: u64 = 8;

/// A call that ran reads the GOT slot itself, which is all that its PLT entry does. Binding stays as it was.
pub fn skip_linkage_table(program: &Program, cfg: &mut Cfg, is_wanted: impl Fn(&Block) -> bool) {
    for id in cfg.ids() {
        for number in (0..cfg[id].pieces.len())
            .filter(|_| is_wanted(&cfg[id]))
            .collect::<Vec<_>>()
        {
            let piece = cfg[id].pieces[number];
            let Some((stub, slot)) = piece
                .callee()
                .and_then(|stub| Some((stub, program.imports.slot_of_stub(stub)?)))
            else {
                continue;
            };
            let call = cfg.add_code(&promotion::CALL_THROUGH_SLOT, &piece);
            cfg[id].pieces[number] = Piece {
                role: Role::IndirectCall,
                fixup: Some(Fixup::branch(Target::Old(slot))),
                ..call
            };
            cfg.indirect_calls.push(IndirectCall {
                block: id,
                site: piece.origin,
                callee: stub,
                count: cfg[id].count,
            });
        }
    }
}

/// Where function pointers keep their old values, a call through one goes to the old entry and on from there, which
/// costs a jump and a cache line. So the call first compares the pointer with its usual targets, and calls their copies.
pub fn promote(program: &Program, cfg: &mut Cfg, has_copy: impl Fn(u64) -> bool, least_count: u64) {
    let needs_register = program.binary.is_position_independent()
        && cfg
            .indirect_calls
            .iter()
            .any(|call| call.count >= least_count);
    let free_sites = needs_register.then(|| free_sites(program.binary, cfg));
    let mut calls = std::mem::take(&mut cfg.indirect_calls);
    // Later sites first, so that cutting a block leaves the earlier ones in it.
    calls.sort_by_key(|call| {
        (
            std::cmp::Reverse(call.site),
            std::cmp::Reverse(call.count),
            call.callee,
        )
    });
    for site in calls.chunk_by(|a, b| a.site == b.site) {
        let mut left = site
            .iter()
            .map(|call| call.count)
            .fold(0, u64::saturating_add);
        let mut block = site[0].block;
        let mut compared = 0;
        let is_free = free_sites
            .as_ref()
            .is_none_or(|free| free.binary_search(&site[0].site).is_ok());
        for &call in site {
            let is_worthwhile = is_free
                && compared < TARGET_LIMIT
                && call.count >= least_count.max(left / LEAST_SHARE)
                && has_copy(call.callee);
            match is_worthwhile
                .then(|| add_comparison(program, cfg, block, &call, left))
                .flatten()
            {
                Some(fallback) => {
                    (block, left, compared) =
                        (fallback, left.saturating_sub(call.count), compared + 1)
                }
                None => cfg.indirect_calls.push(IndirectCall { block, ..call }),
            }
        }
    }
}

/// Ends `id` with a comparison in place of `call`, which runs `total` times, and gives the block that now makes it.
fn add_comparison(
    program: &Program,
    cfg: &mut Cfg,
    id: BlockId,
    call: &IndirectCall,
    total: u64,
) -> Option<BlockId> {
    let position = cfg[id].pieces.iter().position(|piece| {
        piece.origin == call.site && matches!(piece.role, Role::IndirectCall | Role::IndirectJump)
    })?;
    let piece = cfg[id].pieces[position];
    // The ABI leaves the flags and r11 free at a call, but a jump that stays in the function may need them.
    let is_tail_call = cfg.target_sets.is_empty()
        && !cfg.needs_old_address
        && cfg
            .rows
            .as_ref()
            .is_some_and(|rows| rows[piece.row].is_frameless());
    if piece.fixup.is_some() || (piece.role == Role::IndirectJump && !is_tail_call) {
        return None;
    }
    let (with_pointer, field, rest) = promotion::compare_target(
        cfg.bytes_of(program.binary, &piece),
        !program.binary.is_position_independent(),
    )?;
    let comparison = [
        Piece {
            fixup: Some(Fixup {
                target: Target::Value(call.callee),
                field,
                from_end: 4,
            }),
            ..cfg.add_code(&with_pointer, &piece)
        },
        cfg.add_code(&rest, &piece),
    ];
    let direct = Piece {
        role: Role::Call,
        fixup: Some(Fixup::branch(Target::Code(call.callee))),
        ..cfg.add_code(&encode::CALL, &piece)
    };

    let (hits, misses) = (call.count, total.saturating_sub(call.count));
    let after = cfg[id].pieces.split_off(position + 1);
    cfg[id].pieces.pop();
    let template = Block {
        origin: call.site..call.site,
        pieces: Vec::new(),
        exit: Exit::Stop,
        exit_origin: call.site,
        exit_row: piece.row,
        has_room_for_jump: false,
        ..cfg[id]
    };
    let old_exit = std::mem::replace(&mut cfg[id].exit, Exit::Stop);
    let add = |cfg: &mut Cfg, block: Block| {
        cfg.blocks.push(block);
        BlockId::new(cfg.blocks.len() - 1)
    };
    let (hit, fallback) = if piece.role == Role::IndirectJump {
        (
            Target::Code(call.callee),
            add(
                cfg,
                Block {
                    pieces: vec![piece],
                    exit: old_exit,
                    count: misses,
                    ..template
                },
            ),
        )
    } else {
        let onward = match old_exit {
            Exit::Goto(edge) if after.is_empty() => edge.to,
            exit => {
                let rest = Block {
                    pieces: after,
                    exit,
                    exit_origin: cfg[id].exit_origin,
                    exit_row: cfg[id].exit_row,
                    ..template.clone()
                };
                let rest = add(cfg, rest);
                cfg.indirect_calls
                    .iter_mut()
                    .filter(|later| later.block == id && later.site > call.site)
                    .for_each(|later| later.block = rest);
                Target::Block(rest)
            }
        };
        let calling = |piece, count| Block {
            pieces: vec![piece],
            exit: Exit::Goto(Edge { to: onward, count }),
            count,
            ..template.clone()
        };
        (
            Target::Block(add(cfg, calling(direct, hits))),
            add(cfg, calling(piece, misses)),
        )
    };
    let block = &mut cfg[id];
    block
        .pieces
        .extend(comparison.into_iter().filter(|piece| piece.size != 0));
    block.exit = Exit::Branch {
        condition: Condition::EQUAL,
        taken: Edge {
            to: hit,
            count: hits,
        },
        not_taken: Edge {
            to: Target::Block(fallback),
            count: misses,
        },
    };
    (block.exit_origin, block.exit_row) = (call.site, piece.row);
    Some(fallback)
}
