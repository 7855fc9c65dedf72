//! Compares a copy with its old body, one instruction at a time. `verify/walk` explains the way.
//!
//! Most instructions equal their origins once operands that count from `rip` are resolved. The modules here each prove
//! one kind of exception.

mod calls;
mod cases;
mod changes;
mod dispatch;
mod graph;
mod inlined;
mod probes;
mod tables;

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register,
};

use self::tables::Tables;
use super::decode::{Reader, extent, outline};
use super::liveness::Liveness;
use super::symbolic::{Executor, State};
use crate::ir::address_map::MappedFunction;
use crate::verify::Checked;
use crate::verify::isa::Flow;
use crate::verify::walk::{Files, HOP_LIMIT, Pair, Position, Source, Step, Walk, difference};

pub struct Walker<'a> {
    walk: Walk<'a>,
    files: &'a Files<'a>,
    liveness: &'a Liveness<'a>,
    old: Reader<'a>,
    new: Reader<'a>,
    facts: InstructionInfoFactory,
    tables: Tables<'a>,
    /// For probes, if the output is instrumented.
    executor: Option<Executor>,
    at_entry: State,
}

fn differs(old: &Instruction, new: &Instruction, what: &str) -> String {
    difference(old.ip(), new.ip(), what)
}

/// Of two conditional branches, which must test the same.
fn is_inverted(old: &Instruction, new: &Instruction) -> Checked<bool> {
    // iced numbers the conditions from 1, each beside its inverse.
    let condition = |branch: &Instruction| branch.condition_code() as u8 - 1;
    match condition(old) ^ condition(new) {
        0 => Ok(false),
        1 => Ok(true),
        _ => Err(differs(old, new, "condition")),
    }
}

impl<'a> Step<'a> for Walker<'a> {
    fn walk(&mut self) -> &mut Walk<'a> {
        &mut self.walk
    }

    fn start(&mut self, function: &'a MappedFunction) {
        self.tables = Tables::new(&function.tables);
    }

    fn step(&mut self, mut pair: Pair) -> Checked<Option<Pair>> {
        let (mut hops, awaited) = (0, self.tables.awaited.take());
        if awaited.is_none() {
            (self.walk).pass_plain(&mut pair, |pair| self.tables.note_plain(pair))?;
        }
        let (new, position) = loop {
            let Some(position) = self.walk.position(pair.new) else {
                if awaited.is_some() {
                    return Err(format!(
                        "the jump through a table at {:#x} is lost",
                        pair.old
                    ));
                }
                return self.walk.leave(pair).map(|()| None);
            };
            let new = self.new.decode(pair.new);
            let Some(next) = self.pass_over(&pair, &new)? else {
                break (new, position);
            };
            pair.new = next;
            hops += 1;
            if hops == HOP_LIMIT {
                return self
                    .old_instruction(pair.old, &new)
                    .map_or(Ok(None), |old| Err(differs(&old, &new, "target")));
            }
        };
        if awaited.is_none()
            && (self.is_jump_of_stub(&pair, &new)?
                || self.is_promotion_of_stub(&pair, &new, position)?)
        {
            return Ok(None);
        }
        let old = self
            .old_instruction(pair.old, &new)
            .ok_or_else(|| format!("the code at {:#x} stands for an endless loop", pair.new))?;
        if let Some(register) = awaited {
            self.check_awaited_jump(&old, &new, position, register)?;
            return Ok(None);
        }
        if !self.walk.set_origin(position, old.ip())? {
            self.tables.note_arrival(&pair, &old, &new);
            return Ok(None);
        }
        self.compare(&pair, &old, &new)
    }

    fn finish(&mut self) -> Checked {
        self.finish_tables()
    }
}

impl<'a> Walker<'a> {
    pub fn new(walk: Walk<'a>, liveness: &'a Liveness<'a>) -> Self {
        let files = walk.files;
        Self {
            walk,
            files,
            liveness,
            old: Reader::of_code(files.old),
            new: Reader::of_code(files.new),
            facts: InstructionInfoFactory::new(),
            tables: Tables::default(),
            at_entry: State::at_entry(),
            executor: (files.runtime)
                .map(|it| Executor::new(it.counters.clone(), it.greatest_counter_base)),
        }
    }

    /// If `new` is padding, a jump or the start of a probe: checks it, and gives where control goes on.
    #[inline]
    fn pass_over(&mut self, pair: &Pair, new: &Instruction) -> Checked<Option<u64>> {
        let outline = outline(new);
        let Some(next) = outline.passes_to() else {
            return self.pass_probe(pair, new);
        };
        if outline.flow == Flow::Jump {
            self.walk.check_jump(pair)?;
        }
        Ok(Some(next))
    }

    /// The first old instruction from `address` on that does something, or is `new`. `None` in an endless loop.
    #[inline]
    fn old_instruction(&mut self, mut address: u64, new: &Instruction) -> Option<Instruction> {
        // The same bytes are the same instruction, unless their address matters.
        if new.flow_control() == FlowControl::Next
            && new.mnemonic() != Mnemonic::Nop
            && !new.is_ip_rel_memory_operand()
            && self
                .old
                .bytes(address, new.len())
                .is_some_and(|old| Some(old) == self.new.bytes(new.ip(), new.len()))
        {
            let mut old = *new;
            old.set_ip(address);
            return Some(old);
        }
        for _ in 0..HOP_LIMIT {
            let old = self.old.decode(address);
            let next = self.walk.old_passes_to(&outline(&old));
            let Some(next) = next.filter(|_| new.code() != Code::Jmp_rm64 || old != *new) else {
                return Some(old);
            };
            address = next;
        }
        None
    }

    /// The copy has just added a clone's entry to `register`, and must jump through that. No other path may come here,
    /// as this one has changed the register.
    fn check_awaited_jump(
        &mut self,
        old: &Instruction,
        new: &Instruction,
        position: Position,
        register: Register,
    ) -> Checked {
        let is_right = self.walk.reserve(position)
            && (new.code(), new.op0_register()) == (Code::Jmp_rm64, register)
            && new.segment_prefix() == old.segment_prefix();
        self.check_unwinding(old, new)?;
        match is_right {
            true => Ok(()),
            false => Err(differs(old, new, "operation")),
        }
    }

    /// Checks `new` on the first path to it, and gives the pair that follows it in line.
    #[inline]
    fn compare(
        &mut self,
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
    ) -> Checked<Option<Pair>> {
        if old.is_invalid() || new.is_invalid() {
            return Err(differs(old, new, "operation"));
        }
        let onward = match self.pass_case_test(old, new)? {
            None => self.pass_guard(old, new)?,
            onward => onward,
        };
        self.tables.note_arrival(pair, old, new);
        if onward.is_some() {
            return Ok(onward);
        }
        let in_line = Pair {
            new: new.next_ip(),
            old: old.next_ip(),
            row: self.check_unwinding(old, new)?,
            source: Source::after(old.ip()),
        };
        if old.mnemonic() == Mnemonic::Call {
            self.walk.check_return_address(&outline(old))?;
        }
        if let Some(callee) = self.known_callee(old, new) {
            return self.check_call(old, callee, new, true, in_line);
        }
        if let Some(otherwise) = self.check_promotion(old, new, in_line)? {
            return Ok(Some(otherwise));
        }
        if old.is_jcc_short_or_near() && new.is_jcc_short_or_near() {
            return self.check_branch(old, new, in_line).map(Some);
        }
        let new = self.check_instruction(pair, old, new)?;
        if self.tables.awaited.is_some() {
            return Ok(Some(Pair {
                new,
                old: old.ip(),
                ..in_line
            }));
        }
        let stops = matches!(
            old.flow_control(),
            FlowControl::Return | FlowControl::IndirectBranch
        );
        Ok((!stops).then_some(Pair { new, ..in_line }))
    }

    /// Gives the row that both have.
    #[inline]
    fn check_unwinding(&mut self, old: &Instruction, new: &Instruction) -> Checked<Option<u64>> {
        let is_call = old.mnemonic() == Mnemonic::Call;
        self.walk.check_unwinding(extent(old), extent(new), is_call)
    }

    /// Has the walk follow the way that the conditional branch `new` takes, and gives the one that it falls through to.
    fn check_branch(
        &mut self,
        old: &Instruction,
        new: &Instruction,
        in_line: Pair,
    ) -> Checked<Pair> {
        let is_inverted = is_inverted(old, new)?;
        let way = |new, is_taken| Pair {
            new,
            old: match is_taken {
                true => old.near_branch_target(),
                false => old.next_ip(),
            },
            row: in_line.row,
            source: Source {
                node: old.ip(),
                is_taken,
            },
        };
        self.walk
            .follow(way(new.near_branch_target(), !is_inverted));
        Ok(way(new.next_ip(), is_inverted))
    }

    /// Gives the end of the new code that stands for `old`.
    #[inline]
    fn check_instruction(
        &mut self,
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
    ) -> Checked<u64> {
        if old != new {
            return self.check_change(pair, old, new);
        }
        if old.op0_kind() == OpKind::NearBranch64 {
            return Err(differs(old, new, "target"));
        }
        self.note_kept_values(old);
        Ok(new.next_ip())
    }
}
