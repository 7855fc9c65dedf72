//! Calls, and their promotion.
//!
//! A promoted `blr x1` becomes "if `x1` is `f`, call the copy of `f`; else `blr x1`". The comparison is made in the link
//! register, which either call then overwrites, so it leaves no trace.

use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::isa::aarch64::decode::{Instruction, LINK, SIZE};
use crate::verify::rows::Borrowed;
use crate::verify::walk::Pair;

const XOR: u32 = 0xca00_0000;
/// `cbz x30`, without its distance.
const IF_LINK_IS_ZERO: u32 = 0xb400_0000 | LINK as u32;
/// `ldr x17, [x16]`, `br x17` and `blr x17`.
const LOAD_TARGET: u32 = 0xf940_0211;
const JUMP_TO_TARGET: u32 = 0xd61f_0220;
const CALL_TARGET: u32 = 0xd63f_0220;

impl Walker<'_> {
    /// Gives the way on in line.
    pub(super) fn check_call(
        &mut self,
        old: Instruction,
        new: Instruction,
        in_line: Pair,
    ) -> Checked<Pair> {
        self.walk.check_return_address(&old.outline())?;
        match old.far_target() {
            Some(stub) if !new.is_call() => {
                return self.check_skipped_stub(old, new, stub, in_line);
            }
            Some(callee) => self.check_callee(old, new, callee)?,
            None if old.word != new.word => return self.check_promotion(old, new, in_line),
            None => {}
        }
        self.check_mark(old.end(), new.end()).map(|()| in_line)
    }

    fn check_callee(&mut self, old: Instruction, new: Instruction, callee: u64) -> Checked {
        let target = new
            .far_target()
            .filter(|&it| new.is_call() && self.files.counterparts.is_same_code(it, callee));
        self.walk
            .note_exit(target.ok_or_else(|| differs(old, new, "target"))?);
        Ok(())
    }

    /// From `first` on, the copy must leave the slot's address in `x16` and its content in `x17`, as the PLT entry at
    /// `stub` does, and call that.
    fn check_skipped_stub(
        &mut self,
        old: Instruction,
        first: Instruction,
        stub: u64,
        in_line: Pair,
    ) -> Checked<Pair> {
        let start = stub + SIZE * u64::from(self.old_at(stub).is_landing_mark());
        let [page, load, sum, jump] = [0, 1, 2, 3].map(|step| self.old_at(start + step * SIZE));
        let [second, new_load, call] =
            [1, 2, 3].map(|step| self.new_at(first.address + step * SIZE));
        let slot = (page.page().zip(sum.addend())).map(|(page, offset)| page.wrapping_add(offset));
        let is_same = load.matches(0xffc0_03ff, LOAD_TARGET)
            && load.offset() == sum.addend()
            && [page.to(), sum.to(), sum.from(), first.to()] == [16; 4]
            && slot.is_some()
            && first.whole_address(self.files.new) == slot
            && [jump.word, new_load.word, call.word] == [JUMP_TO_TARGET, LOAD_TARGET, CALL_TARGET];
        if !is_same {
            return Err(differs(old, first, "target"));
        }
        for new in [second, new_load, call] {
            self.walk
                .check_unwinding(old.extent(), new.extent(), true)?;
        }
        self.check_mark(old.end(), call.end())?;
        Ok(Pair {
            new: call.end(),
            ..in_line
        })
    }

    /// `first` starts a comparison. Gives the way on where it finds a difference.
    fn check_promotion(
        &mut self,
        old: Instruction,
        first: Instruction,
        in_line: Pair,
    ) -> Checked<Pair> {
        let [difference, branch] = [2, 3].map(|step| self.new_at(first.address + step * SIZE));
        let is_comparison = old.matches(0xffff_fc1f, 0xd63f_0000)
            && old.from() < LINK
            && difference.is_operation(XOR)
            && [
                first.to(),
                difference.to(),
                difference.from(),
                difference.other(),
            ] == [LINK, LINK, LINK, old.from()];
        let found = (first.whole_address(self.files.new))
            .zip(branch.branch())
            .filter(|_| is_comparison);
        let (pointer, mut equal, different) = match found {
            Some((pointer, it)) if it.test == IF_LINK_IS_ZERO => (pointer, it.target, branch.end()),
            Some((pointer, it)) if it.test ^ it.inversion == IF_LINK_IS_ZERO => {
                (pointer, branch.end(), it.target)
            }
            _ => return Err(differs(old, first, "operation")),
        };
        let (before, borrowed) = (
            self.walk.old_unwinder.at(old.address)?,
            Borrowed {
                registers: 1 << LINK,
                ..Borrowed::default()
            },
        );
        for address in (first.end()..branch.end()).step_by(SIZE as usize) {
            self.check_added(&before, address, borrowed)?;
        }
        // The way there may be a long branch, or go by a veneer.
        if let Some(next) = self
            .files
            .new
            .jump_target(equal)
            .filter(|_| self.walk.is_in_copy(equal))
        {
            self.check_added(&before, equal, borrowed)?;
            equal = next;
        }
        let call = self.new_at(equal);
        if !self.walk.is_in_copy(equal) {
            return Err(differs(old, call, "target"));
        }
        self.check_callee(old, call, pointer)?;
        self.check_mark(old.end(), call.end())?;
        self.walk
            .check_unwinding(old.extent(), call.extent(), true)?;
        self.walk.follow(Pair {
            new: call.end(),
            ..in_line
        });
        Ok(Pair {
            new: different,
            old: old.address,
            ..in_line
        })
    }
}
