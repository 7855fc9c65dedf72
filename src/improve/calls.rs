//! Shortens the way from a call to its callee.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use super::own_calls::OwnCallee;
use crate::base::rules::Rule;
use crate::ir::{Block, BlockId, Cfg, Edge, Exit, IndirectCall, Piece, Role, Target};
use crate::lift::Program;

/// A call compares with at most this many targets, and each must get one in `LEAST_SHARE` of what is left.
const TARGET_LIMIT: u32 = 6;
const LEAST_SHARE: u64 = 8;

/// The choice of one site's usual targets, which are offered most frequent first.
pub struct UsualTargets {
    /// The runs that no chosen target takes.
    pub left: u64,
    chosen: u32,
    least_count: u64,
}

impl UsualTargets {
    pub fn of(site: &[IndirectCall], least_count: u64) -> Self {
        Self {
            left: site.iter().map(|it| it.count).fold(0, u64::saturating_add),
            chosen: 0,
            least_count,
        }
    }

    pub fn admits(&self, call: &IndirectCall) -> bool {
        self.chosen < TARGET_LIMIT && call.count >= self.least_count.max(self.left / LEAST_SHARE)
    }

    pub fn choose(&mut self, call: &IndirectCall) {
        self.left = self.left.saturating_sub(call.count);
        self.chosen += 1;
    }
}

/// A call that ran reads the GOT slot itself, which is all that its PLT entry does. Binding stays as it was.
pub fn skip_linkage_table(program: &Program, cfg: &mut Cfg, is_wanted: impl Fn(&Block) -> bool) {
    let Some(promotion) = program.arch.promotion() else {
        return;
    };
    for id in cfg.ids() {
        for number in (0..cfg[id].pieces.len())
            .filter(|_| is_wanted(&cfg[id]))
            .collect::<Vec<_>>()
        {
            let piece = cfg[id].pieces[number];
            let Some((stub, slot)) = piece
                .callee()
                .and_then(|stub| Some((stub, program.imports.slot_past_stub(stub)?)))
            else {
                continue;
            };
            let code = program.binary.cursor(stub);
            let Some(through_slot) = code.and_then(|it| promotion.call_through_slot(it.rest()))
            else {
                continue;
            };
            let call = cfg.add_snippet(&through_slot, Target::Old(slot), &piece);
            cfg[id].pieces[number] = Piece {
                role: Role::IndirectCall,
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
/// `are_flags_free` says that the flags are dead at all calls of this file.
pub fn promote(
    program: &Program,
    cfg: &mut Cfg,
    has_copy: impl Fn(u64) -> bool,
    least_count: u64,
    are_flags_free: bool,
) {
    let mut calls = std::mem::take(&mut cfg.indirect_calls);
    // Later sites first, so that cutting a block leaves the earlier ones in it.
    calls.sort_by_key(|call| {
        (
            std::cmp::Reverse(call.site),
            std::cmp::Reverse(call.count),
            call.callee,
        )
    });
    let mut ignores_flags = FxHashMap::default();
    // The calls from here on are those of the sites passed since a block was last cut.
    let mut uncut = 0;
    for site in calls.chunk_by(|a, b| a.site == b.site) {
        let (mut usual, mut block) = (UsualTargets::of(site, least_count), site[0].block);
        let is_free = LazyCell::new(|| are_flags_free || program.are_flags_dead(site[0].site));
        for &call in site {
            let is_worthwhile = usual.admits(&call)
                && has_copy(call.callee)
                && *is_free
                && *ignores_flags.entry(call.callee).or_insert_with(|| {
                    program.ignores_flags(call.callee) || Rule::FlagsAtEntries.is_off()
                });
            match is_worthwhile
                .then(|| add_comparison(program, cfg, block, &call, usual.left, &mut uncut))
                .flatten()
            {
                Some(fallback) => {
                    block = fallback;
                    usual.choose(&call);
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
    uncut: &mut usize,
) -> Option<BlockId> {
    let (promotion, pieces) = (program.arch.promotion()?, &cfg[id].pieces);
    let position = (pieces.partition_point(|piece| piece.origin <= call.site)).checked_sub(1)?;
    let piece = cfg[id].pieces[position];
    let is_tail_call = cfg.target_sets.is_empty()
        && !cfg.needs_old_address
        && !cfg.has_labels
        && (cfg.rows.as_ref()).is_some_and(|rows| rows.is_frameless(piece.row));
    let own = OwnCallee::of(program, &piece).filter(|own| own.entry == call.callee);
    let is_call = piece.role == Role::IndirectCall
        || (piece.role == Role::Call && own.is_some())
        || (piece.role == Role::IndirectJump && is_tail_call);
    let has_fixed_address = !program.binary.is_position_independent()
        && own.is_none()
        && promotion.fits_in_comparison(call.callee);
    let can_borrow = || (cfg.rows.as_ref()).is_none_or(|rows| rows.allows_borrowing(piece.row));
    let link_register = program.binary.abi.frames.return_column;
    let after = program.binary.cursor(call.site + u64::from(piece.size))?;
    if piece.origin != call.site
        || (cfg.rows.as_ref()).is_some_and(|rows| rows.reads(&rows[piece.row], link_register))
        || program.arch.return_mark(after.rest()).is_some()
        || !is_call
        || piece.fixup.is_some() != own.is_some()
        || !(has_fixed_address || can_borrow())
        // Flags that are set for nothing but the callee may be read in another file.
        || promotion.ends_with_unread_flags(&plain_code(program, cfg, &cfg[id].pieces[..position]))
    {
        return None;
    }
    let comparison = match own {
        Some(own) => own.comparison(program, cfg, &piece, piece.role == Role::IndirectJump)?,
        None => {
            let snippets = promotion.compare_target(
                cfg.bytes_of(program.binary, &piece),
                has_fixed_address.then_some(call.callee),
            )?;
            cfg.add_snippets(&snippets, Target::Value(call.callee), &piece)
        }
    };
    let direct = Piece {
        role: Role::Call,
        ..cfg.add_snippet(&program.arch.call(), Target::Code(call.callee), &piece)
    };

    log::trace!(
        "{:#x}: the call at {:#x} is promoted for {:#x}",
        program.entry(cfg.function),
        call.site,
        call.callee
    );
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
                let all = cfg.indirect_calls.len();
                cfg.indirect_calls[std::mem::replace(uncut, all)..]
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
    block.pieces.extend(comparison);
    block.exit = Exit::Branch {
        condition: promotion.equal(),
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

/// The bytes of the plain pieces that end `before`.
pub fn plain_code(program: &Program, cfg: &Cfg, before: &[Piece]) -> Vec<u8> {
    let plain = before
        .iter()
        .rev()
        .take_while(|piece| piece.role == Role::Plain);
    let mut pieces: Vec<_> = plain
        .map(|piece| cfg.bytes_of(program.binary, piece))
        .collect();
    pieces.reverse();
    pieces.concat()
}
