//! Compares a copy with its old body, one instruction at a time. `verify/walk` explains the way.
//!
//! Most instructions are the same words. Those that count from their own address must name the same thing, and the
//! modules here each prove one other kind of change.

mod calls;
mod far;
mod graph;
mod lookup;
mod probes;
mod tables;
mod tail_calls;

use self::tables::Tables;
use super::decode::{Instruction, NOP, SIZE};
use super::errata;
use crate::ir::address_map::MappedFunction;
use crate::verify::Checked;
use crate::verify::isa::Flow;
use crate::verify::rows::Borrowed;
use crate::verify::unwinder::Unwinding;
use crate::verify::walk::{Files, HOP_LIMIT, Pair, Source, Step, Walk, difference};

/// What follows the address in place of a literal load of 4 bytes, of 8, and of 4 with a sign.
const LOADS: [u32; 3] = [0xb940_0000, 0xf940_0000, 0xb980_0000];

pub struct Walker<'a> {
    walk: Walk<'a>,
    files: &'a Files<'a>,
    tables: Tables,
}

fn differs(old: Instruction, new: Instruction, what: &str) -> String {
    difference(old.address, new.address, what)
}

impl<'a> Step<'a> for Walker<'a> {
    fn walk(&mut self) -> &mut Walk<'a> {
        &mut self.walk
    }

    fn start(&mut self, function: &'a MappedFunction) {
        self.tables = Tables::new(&function.tables);
    }

    fn step(&mut self, mut pair: Pair) -> Checked<Option<Pair>> {
        // The unwinder jumps to a landing pad. No pointer leads to a copy's entry.
        if pair.source == Source::OUTSIDE && pair.old != self.walk.function.old_entry {
            self.check_mark(pair.old, pair.new)?;
        }
        let mut hops = 0;
        let (new, position) = loop {
            let Some(position) = self.walk.position(pair.new) else {
                return self.walk.leave(pair).map(|()| None);
            };
            let new = self.new_at(pair.new);
            let Some(next) = self.pass_over(&pair, new)? else {
                break (new, position);
            };
            (pair.new, hops) = (next, hops + 1);
            if hops == HOP_LIMIT {
                return (self.old_instruction(pair.old))
                    .map_or(Ok(None), |old| Err(differs(old, new, "target")));
            }
        };
        let old = self.old_instruction(pair.old);
        let old =
            old.ok_or_else(|| format!("the code at {:#x} stands for an endless loop", pair.new))?;
        if self.skips_stub(&pair, old.address, new)? {
            return Ok(None);
        }
        self.tables.note_arrival(old.address, pair.source);
        match self.walk.set_origin(position, old.address)? {
            true => self.compare(old, new),
            false => Ok(None),
        }
    }

    fn finish(&mut self) -> Checked {
        for fragment in &self.walk.function.fragments {
            errata::check(
                self.files.new,
                fragment.address..fragment.address + fragment.size(),
            )?;
        }
        self.tables.finish(self.files.old)
    }
}

impl<'a> Walker<'a> {
    pub fn new(walk: Walk<'a>) -> Self {
        Self {
            files: walk.files,
            walk,
            tables: Tables::default(),
        }
    }

    fn old_at(&self, address: u64) -> Instruction {
        Instruction::read(self.files.old, address)
    }

    fn new_at(&self, address: u64) -> Instruction {
        Instruction::read(self.files.new, address)
    }

    /// Control may come by an indirect jump, so the new code needs the mark that the old has.
    fn check_mark(&self, old: u64, new: u64) -> Checked {
        match self.old_at(old).takes_jumps() && !self.new_at(new).takes_jumps() {
            true => Err(format!(
                "a jump that landed on the bti at {old:#x} now finds none at {new:#x}"
            )),
            false => Ok(()),
        }
    }

    /// If `new` is a jump, a probe, or has no effect and no origin: checks it, and gives where control goes on.
    #[inline]
    fn pass_over(&mut self, pair: &Pair, new: Instruction) -> Checked<Option<u64>> {
        let outline = new.outline();
        let is_idle = new.word == NOP || new.is_landing_mark();
        if is_idle && self.walk.suggested_origin(new.address).is_some() {
            return self.walk.check_jump(pair).map(|()| Some(new.end()));
        }
        match outline.passes_to() {
            Some(next) if outline.flow == Flow::Jump => {
                self.walk.check_jump(pair).map(|()| Some(next))
            }
            Some(next) => Ok(Some(next)),
            None if new.page().is_some()
                && let Some(target) = self.far_exit(new.address)? =>
            {
                self.walk.check_jump(pair).map(|()| Some(target))
            }
            None => self.pass_probe(pair, new),
        }
    }

    /// The first old instruction from `address` on that does something. `None` in an endless loop.
    #[inline]
    fn old_instruction(&self, mut address: u64) -> Option<Instruction> {
        for _ in 0..HOP_LIMIT {
            let old = self.old_at(address);
            let Some(next) = old.outline().passes_to() else {
                return Some(old);
            };
            address = next;
        }
        None
    }

    /// Checks the state at an instruction of added code, which stands where `before` holds.
    fn check_added(&mut self, before: &Unwinding, address: u64, borrowed: Borrowed) -> Checked {
        let after = self.walk.new_unwinder.at(address)?;
        (self.walk.check_state(before, &after, borrowed))
            .map_err(|what| format!("the code at {address:#x} has a wrong {what}"))
    }

    /// The instruction that added code goes on with from `address`, which may be by a long branch or a veneer.
    fn past_jump(
        &mut self,
        mut address: u64,
        before: &Unwinding,
        borrowed: Borrowed,
    ) -> Checked<Instruction> {
        if let Some(next) =
            (self.files.new.jump_target(address)).filter(|_| self.walk.is_in_copy(address))
        {
            self.check_added(before, address, borrowed)?;
            address = next;
        }
        match self.walk.is_in_copy(address) {
            true => Ok(self.new_at(address)),
            false => Err(format!("added code leaves the copy for {address:#x}")),
        }
    }

    /// Checks `new` on the first path to it, and gives the pair that follows it in line.
    #[inline]
    fn compare(&mut self, old: Instruction, new: Instruction) -> Checked<Option<Pair>> {
        let in_line = Pair {
            new: new.end(),
            old: old.end(),
            row: self
                .walk
                .check_unwinding(old.extent(), new.extent(), old.is_call())?,
            source: Source::after(old.address),
        };
        if old.is_call() {
            return self.check_call(old, new, in_line).map(Some);
        } else if old.word == new.word && !old.is_position_dependent() {
            return Ok(
                (!matches!(old.outline().flow, Flow::Jump | Flow::Return)).then_some(in_line)
            );
        } else if let Some((before, after)) = old.branch().zip(new.branch()) {
            let is_inverted = before.test ^ after.test == before.inversion;
            if before.test != after.test && !is_inverted {
                return Err(differs(old, new, "condition"));
            }
            let way = |new, is_taken| Pair {
                new,
                old: if is_taken { before.target } else { old.end() },
                source: Source {
                    node: old.address,
                    is_taken,
                },
                ..in_line
            };
            self.walk.follow(way(after.target, !is_inverted));
            return Ok(Some(way(new.end(), is_inverted)));
        } else if old.matches(0xffff_fc1f, 0xd61f_0000) {
            return self.check_promoted_jump(old, new).map(|()| None);
        } else if !old.is_position_dependent() {
            return self.check_lookup(old, new, in_line).map(Some);
        }
        let length = self
            .widened_length(old, new)
            .ok_or_else(|| differs(old, new, "operands"))?;
        for address in (1..length).map(|step| new.address + step * SIZE) {
            self.walk
                .check_unwinding(old.extent(), address..address + SIZE, false)?;
        }
        Ok(Some(Pair {
            new: new.address + length * SIZE,
            ..in_line
        }))
    }

    /// How many instructions from `new` on give its register what the `adrp`, `adr` or literal load `old` does.
    fn widened_length(&self, old: Instruction, new: Instruction) -> Option<u64> {
        (old.to() == new.to()).then_some(())?;
        if old.page().is_some() {
            return (old.page() == new.page()).then_some(1);
        }
        let address = Some(new.whole_address(self.files.new)?);
        if old.near_address() == address {
            return Some(2);
        }
        let load = LOADS
            .get(old.field(31, 30) as usize)
            .filter(|_| old.field(26, 26) == 0)?
            | (old.to() << 5 | old.to()) as u32;
        (old.literal() == address && self.new_at(new.address + 2 * SIZE).word == load).then_some(3)
    }
}
