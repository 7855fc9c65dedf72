//! A library's calls of the functions that it exports.
//!
//! Another file may interpose one, so such a call goes through a GOT slot, to the old entry, and on to the copy. Mostly
//! none does. So the call is promoted: it compares the slot with the library's own function, and goes to that one's copy.

use rustc_hash::FxHashSet;

use super::calls::plain_code;
use crate::ir::{Block, Cfg, Edge, Exit, IndirectCall, Piece, Role, Target};
use crate::lift::Program;

/// A function that ran this many times less often than one call of its name was interposed.
const INTERPOSED_RATIO: u64 = 8;

/// A slot, and this file's own function of that slot's name.
#[derive(Clone, Copy)]
pub struct OwnCallee {
    slot: u64,
    pub entry: u64,
}

impl OwnCallee {
    fn of_slot(program: &Program, slot: u64) -> Option<Self> {
        let symbol = program.imports.symbol_of_slot(slot)?;
        (symbol.is_defined && symbol.is_function()).then_some(Self {
            slot,
            entry: symbol.address,
        })
    }

    fn of_stub(program: &Program, stub: u64) -> Option<Self> {
        Self::of_slot(program, program.imports.slot_past_stub(stub)?)
    }

    pub fn of(program: &Program, piece: &Piece) -> Option<Self> {
        match (piece.role, piece.fixup?.target) {
            (Role::Call, Target::Code(stub)) => Self::of_stub(program, stub),
            (Role::IndirectCall | Role::IndirectJump, Target::Old(slot) | Target::Value(slot)) => {
                Self::of_slot(program, slot)
            }
            _ => None,
        }
    }

    /// The code that compares the two, before a jump or else a call that stands where `like` does.
    pub fn comparison(
        self,
        program: &Program,
        cfg: &mut Cfg,
        like: &Piece,
        is_jump: bool,
    ) -> Option<Vec<Piece>> {
        let snippets = program.arch.promotion()?.compare_slot(is_jump)?;
        let mut pieces = cfg.add_snippets(&snippets, Target::Value(self.entry), like);
        let mut fixups = pieces.iter_mut().filter_map(|piece| piece.fixup.as_mut());
        fixups.next_back()?.target = Target::Old(self.slot);
        Some(pieces)
    }
}

pub struct OwnCalls<'o> {
    pub program: &'o Program<'o>,
    /// By its entry, that of a function with a copy.
    pub entry_count: &'o (dyn Fn(u64) -> Option<u64> + Sync),
    pub least_count: u64,
}

impl OwnCalls<'_> {
    fn is_worthwhile(&self, callee: OwnCallee, count: u64) -> bool {
        count >= self.least_count
            && (self.entry_count)(callee.entry).is_some_and(|it| it >= count / INTERPOSED_RATIO)
    }

    /// Runs `promote` with these calls among the indirect ones, as if the profile had seen where they go.
    pub fn offer(&self, cfg: &mut Cfg, promote: impl FnOnce(&mut Cfg)) {
        let mut offered = Vec::new();
        for id in cfg.ids().filter(|&id| cfg[id].count >= self.least_count) {
            let count = cfg[id].count;
            let call = |piece: &Piece| {
                let callee = OwnCallee::of(self.program, piece)?;
                self.is_worthwhile(callee, count).then_some(IndirectCall {
                    block: id,
                    site: piece.origin,
                    callee: callee.entry,
                    count,
                })
            };
            offered.extend(cfg[id].pieces.iter().filter_map(call));
        }
        if offered.is_empty() {
            return promote(cfg);
        }
        let sites = |calls: &[IndirectCall]| FxHashSet::from_iter(calls.iter().map(|it| it.site));
        let seen = sites(&cfg.indirect_calls);
        offered.retain(|call| !seen.contains(&call.site));
        let added = sites(&offered);
        cfg.indirect_calls.append(&mut offered);
        promote(cfg);
        (cfg.indirect_calls).retain(|call| !added.contains(&call.site));
    }

    /// Promotes the jumps to PLT entries. The flags must be dead at all calls of this file.
    pub fn promote_jumps(&self, cfg: &mut Cfg) {
        for id in cfg.live_ids() {
            let is_own = |edge: &Edge| self.own_target(edge).is_some();
            if matches!(cfg[id].exit, Exit::Indirect { .. }) || !cfg[id].exit.edges().any(is_own) {
                continue;
            }
            let (like, mut exit) = (cfg.at_exit(id), cfg[id].exit.clone());
            let before = match exit {
                Exit::Goto(_) => plain_code(self.program, cfg, &cfg[id].pieces),
                _ => Vec::new(),
            };
            for edge in exit.edges_mut() {
                if let Some(guard) = self.guard(cfg, &like, &before, edge) {
                    edge.to = Target::Block(cfg.add_block(guard));
                }
            }
            cfg[id].exit = exit;
        }
    }

    fn own_target(&self, edge: &Edge) -> Option<OwnCallee> {
        let Target::Code(stub) = edge.to else {
            return None;
        };
        OwnCallee::of_stub(self.program, stub).filter(|&it| self.is_worthwhile(it, edge.count))
    }

    /// The block for `edge` to lead to. `before` is the code that may have set flags for its target.
    fn guard(&self, cfg: &mut Cfg, like: &Piece, before: &[u8], edge: &Edge) -> Option<Block> {
        let (program, callee) = (self.program, self.own_target(edge)?);
        let promotion = program.arch.promotion()?;
        let is_safe = (cfg.rows.as_ref()).is_none_or(|rows| rows.allows_borrowing(like.row))
            && !promotion.ends_with_unread_flags(before)
            && program.ignores_flags(callee.entry);
        let pieces = is_safe.then(|| callee.comparison(program, cfg, like, true))??;
        let exit = Exit::Branch {
            condition: promotion.equal(),
            taken: Edge {
                to: Target::Code(callee.entry),
                ..*edge
            },
            not_taken: Edge::new(edge.to),
        };
        Some(Block::added(like, pieces, exit, edge.count))
    }
}
