//! Tail calls that skip a PLT entry, or are promoted.
//!
//! In `mov x16, x1; br x16`, two registers hold the target. So the copy may compare `x1` with some functions' addresses
//! in `x16`, if it copies `x1` again before it jumps: to the copy of the function that it found, or else as before.

use super::calls::JUMP_TO_TARGET;
use super::graph::Claim;
use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::isa::aarch64::decode::{Instruction, SIZE};
use crate::verify::rows::Borrowed;
use crate::verify::walk::Pair;

/// More than this can only be a loop of them.
const COMPARISON_LIMIT: usize = 64;

impl Walker<'_> {
    /// Whether the copy does from `first` on all that the PLT entry does which `pair` leads to, at `stub`.
    #[inline]
    pub(super) fn skips_stub(
        &mut self,
        pair: &Pair,
        stub: u64,
        first: Instruction,
    ) -> Checked<bool> {
        if first.to() != 16 || !self.does_as_stub(stub, first, JUMP_TO_TARGET) {
            return Ok(false);
        }
        let before = self.walk.state_for_added(pair)?;
        for step in 0..4 {
            self.check_added(&before, first.address + step * SIZE, Borrowed::default())?;
        }
        Ok(true)
    }

    /// `first` starts the comparisons that stand for the indirect jump `old`.
    pub(super) fn check_promoted_jump(&mut self, old: Instruction, first: Instruction) -> Checked {
        let (before, target) = (self.walk.old_unwinder.at(old.address)?, old.from());
        let borrowed = Borrowed {
            registers: 1 << target,
            ..Borrowed::default()
        };
        let twin = self.comparison(first, target).map(|it| it.register);
        let twin = twin.ok_or_else(|| differs(old, first, "operation"))?;
        self.tables.twins.push(Claim {
            node: old.address,
            register: target,
            value: twin as u64,
        });
        // Gives the instruction after the one at `address`, which must put the target back.
        let past_restoring = |this: &mut Self, address| {
            let copy = this.past_jump(address, &before, borrowed)?;
            if !(copy.is_move() && [copy.to(), copy.other()] == [target, twin]) {
                return Err(differs(old, copy, "operands"));
            }
            this.check_added(&before, copy.address, borrowed)?;
            this.check_added(&before, copy.end(), Borrowed::default())?;
            Ok(this.new_at(copy.end()))
        };
        let mut new = first;
        for _ in 0..COMPARISON_LIMIT {
            let Some(found) = self
                .comparison(new, target)
                .filter(|it| it.register == twin)
            else {
                break;
            };
            for address in (new.address..found.end).step_by(SIZE as usize) {
                self.check_added(&before, address, borrowed)?;
            }
            let jump = past_restoring(self, found.equal)?;
            let callee = (self.files.new.jump_target(jump.address))
                .filter(|&it| self.files.counterparts.is_same_code(it, found.pointer));
            self.walk
                .note_exit(callee.ok_or_else(|| differs(old, jump, "target"))?);
            new = self.past_jump(found.different, &before, borrowed)?;
        }
        match past_restoring(self, new.address)? {
            jump if jump.word == old.word => Ok(()),
            jump => Err(differs(old, jump, "operation")),
        }
    }
}
