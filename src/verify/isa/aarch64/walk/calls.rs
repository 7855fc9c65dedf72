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
