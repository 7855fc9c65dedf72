//! Has a copy reach the old code from further off than a branch does. Copies still branch straight to each other.

use super::{calls, tail_calls};
use crate::arch::FarJumps;
use crate::ir::{Block, BlockId, Cfg, Edge, Exit, Flow, Piece, Register, Role, Snippet, Target};
use crate::lift::Program;

struct Bridger<'b, 'a> {
    program: &'b Program<'b>,
    far: &'b dyn FarJumps,
    cfg: &'b mut Cfg<'a>,
}

/// Replaces each call and jump to old code, in part by new blocks. `None` if one finds no register to go through; the
/// graph is then of no use. The entry patch, which leads to `entry`, becomes a trampoline.
pub fn bridge(
    program: &Program,
    far: &dyn FarJumps,
    cfg: &mut Cfg,
    has_copy: &dyn Fn(u64) -> bool,
    entry: BlockId,
) -> Option<()> {
    calls::skip_linkage_table(program, cfg, |_| true);
    tail_calls::skip_linkage_table(program, cfg, |_| true);
    let in_old_code = |target: Target| match target {
        Target::Code(address) => (!has_copy(address)).then_some(address),
        Target::Old(address) => Some(address),
        _ => None,
    };
    let mut bridger = Bridger { program, far, cfg };
    for id in bridger.cfg.live_ids() {
        bridger.bridge_exit(id, in_old_code)?;
        let mut lookup = None;
        for number in 0..bridger.cfg[id].pieces.len() {
            let piece = bridger.cfg[id].pieces[number];
            let target = piece.fixup.and_then(|it| in_old_code(it.target));
            bridger.cfg[id].pieces[number] = match (piece.role, target) {
                (Role::Call, Some(callee)) => bridger.call(&piece, callee)?,
                (Role::Guard, Some(target)) => {
                    let stub = match program.instruction_at(target)?.flow {
                        Flow::Call(_) | Flow::IndirectCall => {
                            bridger.add_stub(&piece, target, 0)?
                        }
                        _ if let Some(stub) = lookup => stub,
                        _ => *lookup.insert(bridger.add_old_lookup(id, number)?),
                    };
                    let fixup = Some(program.arch.far_field().with(stub));
                    Piece { fixup, ..piece }
                }
                _ => piece,
            };
        }
    }
    let trampoline = cfg.trampolines.pop().map(|id| (cfg[id].start(), id));
    let patch = cfg.entry_patch.take().map(|it| (it.start, entry));
    if let Some((start, to)) = patch.or(trampoline) {
        let landing = add_landing(program, far, cfg, start, to);
        cfg.trampolines.push(landing);
    }
    Some(())
}

/// Adds the block that a patch at `start` leads to, and that goes on to `to`.
fn add_landing(
    program: &Program,
    far: &dyn FarJumps,
    cfg: &mut Cfg,
    start: u64,
    to: BlockId,
) -> BlockId {
    let first = (cfg[to].pieces.first().copied()).unwrap_or_else(|| cfg.at_exit(to));
    let like = Piece {
        origin: start,
        handler: cfg.handler_at(start),
        ..first
    };
    let landing = cfg.add_snippet(&far.far_landing(program.binary), Target::Block(to), &like);
    let entry = program.entry(cfg.function);
    let is_called_from_afar =
        !program.references(entry..entry + 1).is_empty() || program.site_count(cfg.function) == 0;
    let count = u64::from(is_called_from_afar) * cfg.entry_count;
    let exit = Exit::Goto(Edge::new(Target::Block(to)));
    cfg.add_block(Block::added(&first, vec![landing], exit, count))
}

impl Bridger<'_, '_> {
    /// Whether the unwinder doesn't read a register where `piece` stands.
    fn is_free(&self, piece: &Piece) -> impl Fn(Register) -> bool {
        |register| (self.cfg.rows.iter()).all(|rows| !rows.reads(&rows[piece.row], register.0))
    }

    fn add(&mut self, code: Option<Snippet>, target: u64, like: &Piece) -> Option<Piece> {
        if code.is_none() {
            log::trace!(
                "{:#x}: no register is free to go from {:#x} to {target:#x}",
                self.program.entry(self.cfg.function),
                like.origin
            );
        }
        Some(self.cfg.add_snippet(&code?, Target::Old(target), like))
    }

    fn call(&mut self, call: &Piece, callee: u64) -> Option<Piece> {
        let code = (self.far).far_call(self.program.binary, callee, &self.is_free(call));
        Some(Piece {
            role: Role::IndirectCall,
            ..self.add(code, callee, call)?
        })
    }

    /// Adds a block that jumps to `target`, runs `count` times, and stands where `like` does.
    fn add_stub(&mut self, like: &Piece, target: u64, count: u64) -> Option<Target> {
        let code = (self.far).far_exit(self.program.binary, target, &self.is_free(like));
        let jump = self.add(code, target, like)?;
        let stub = Block::added(like, vec![jump], Exit::Stop, count);
        Some(Target::Block(self.cfg.add_block(stub)))
    }

    /// A table's lookup often has no dead register, so a guard that fails doesn't leave for the old one. It goes to
    /// this block, which reads the old table, and then has the rest of the guard's block.
    fn add_old_lookup(&mut self, id: BlockId, guard: usize) -> Option<Target> {
        let (binary, mut block) = (self.program.binary, self.cfg[id].clone());
        let mut rest = block.pieces.split_off(guard);
        let like = rest[0];
        rest.retain(|piece| piece.origin != like.origin);
        let (mut address, end) = (
            like.origin,
            rest.first().map_or(block.origin.end, |it| it.origin),
        );
        block.pieces.clear();
        while address < end {
            let (code, named) = self.far.relocated(binary, address)?;
            (block.pieces).push(self.cfg.add_snippet(&code, Target::Old(named), &like));
            address = self.program.instruction_at(address)?.end();
        }
        for piece in rest {
            // The address map keeps one copy of each instruction.
            let code = self.cfg.bytes_of(binary, &piece).to_vec();
            let source = self.cfg.add_code(&code, &piece).source;
            block.pieces.push(Piece { source, ..piece });
        }
        block.exit.edges_mut().for_each(|edge| edge.count = 0);
        Some(Target::Block(self.cfg.add_block(Block {
            origin: like.origin..like.origin,
            count: 0,
            ..block
        })))
    }

    fn bridge_exit(
        &mut self,
        id: BlockId,
        in_old_code: impl Fn(Target) -> Option<u64>,
    ) -> Option<()> {
        if matches!(self.cfg[id].exit, Exit::Indirect { .. }) {
            return Some(());
        }
        let edges: Vec<Edge> = self.cfg[id].exit.edges().copied().collect();
        for (number, edge) in edges.into_iter().enumerate() {
            let Some(target) = in_old_code(edge.to) else {
                continue;
            };
            let stub = (self.add_stub(&self.cfg.at_exit(id), target, edge.count))
                .or_else(|| self.leave_at_call(id, edge))?;
            self.cfg[id].exit.edges_mut().nth(number)?.to = stub;
        }
        Some(())
    }

    /// Anything may follow a call that is believed not to return. If that has no dead register, the old call is made
    /// instead, before which the link register is dead.
    fn leave_at_call(&mut self, id: BlockId, edge: Edge) -> Option<Target> {
        let last = self.cfg[id].pieces.pop()?;
        let call = self.program.instruction_at(last.origin)?;
        let is_dead_end = matches!(last.role, Role::Call | Role::IndirectCall)
            && matches!(call.flow, Flow::Call(_))
            && edge.to == Target::Old(call.end());
        is_dead_end.then(|| self.add_stub(&last, call.address, self.cfg[id].count))?
    }
}
