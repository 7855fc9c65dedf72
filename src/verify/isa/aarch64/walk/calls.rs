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
/// `cbz`, without its register and its distance.
const IF_ZERO: u32 = 0xb400_0000;
/// `ldr x17, [x16]`, `br x17` and `blr x17`.
const LOAD_TARGET: u32 = 0xf940_0211;
pub const JUMP_TO_TARGET: u32 = 0xd61f_0220;
const CALL_TARGET: u32 = 0xd63f_0220;

/// A register's comparison with an address, and the branch on that.
pub struct Comparison {
    pub register: usize,
    pub pointer: u64,
    pub equal: u64,
    pub different: u64,
    pub end: u64,
}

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
                return match self.check_far_call(old, new, in_line)? {
                    Some(next) => Ok(next),
                    None => self.check_skipped_stub(old, new, stub, in_line),
                };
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

    /// Whether the copy, from `first` on, leaves the slot's address in `x16` and its content in `x17`, as the PLT entry
    /// at `stub` does, and then has the instruction `last`.
    pub(super) fn does_as_stub(&self, stub: u64, first: Instruction, last: u32) -> bool {
        let Some(slot) = first.whole_address(self.files.new) else {
            return false;
        };
        let start = stub + SIZE * u64::from(self.old_at(stub).is_landing_mark());
        let [page, load, sum, jump] = [0, 1, 2, 3].map(|step| self.old_at(start + step * SIZE));
        let words = [2, 3].map(|step| self.new_at(first.address + step * SIZE).word);
        load.matches(0xffc0_03ff, LOAD_TARGET)
            && load.offset() == sum.addend()
            && [page.to(), sum.to(), sum.from(), first.to()] == [16; 4]
            && (page.page().zip(sum.addend())).map(|(page, offset)| page.wrapping_add(offset))
                == Some(slot)
            && jump.word == JUMP_TO_TARGET
            && words == [LOAD_TARGET, last]
    }

    fn check_skipped_stub(
        &mut self,
        old: Instruction,
        first: Instruction,
        stub: u64,
        in_line: Pair,
    ) -> Checked<Pair> {
        if !self.does_as_stub(stub, first, CALL_TARGET) {
            return Err(differs(old, first, "target"));
        }
        let [second, load, call] = [1, 2, 3].map(|step| self.new_at(first.address + step * SIZE));
        for new in [second, load, call] {
            self.walk
                .check_unwinding(old.extent(), new.extent(), true)?;
        }
        self.check_mark(old.end(), call.end())?;
        Ok(Pair {
            new: call.end(),
            ..in_line
        })
    }

    /// The one that starts with `first`, if that changes only `scratch`. It takes the difference from the address, or
    /// at a fixed place subtracts that in two steps.
    pub(super) fn comparison(&self, first: Instruction, scratch: usize) -> Option<Comparison> {
        let [second, third] = [1, 2].map(|step| self.new_at(first.address + step * SIZE));
        let (register, pointer, last) = match first.addend().zip(second.addend()) {
            Some((high, low)) if self.files.old.is_fixed() => {
                (first.from(), high.wrapping_add(low).wrapping_neg(), second)
            }
            _ if third.is_operation(XOR) => {
                (third.other(), first.whole_address(self.files.new)?, third)
            }
            _ => return None,
        };
        let is_right = [first.to(), last.to(), last.from()] == [scratch; 3]
            && scratch <= LINK
            && register <= LINK
            && register != scratch;
        let (branch, end) = (self.new_at(last.end()).branch()?, last.end() + SIZE);
        let (equal, different) = match branch.test ^ (IF_ZERO | scratch as u32) {
            0 => (branch.target, end),
            rest if rest == branch.inversion => (end, branch.target),
            _ => return None,
        };
        is_right.then_some(Comparison {
            register,
            pointer,
            equal,
            different,
            end,
        })
    }

    /// `first` starts a comparison. Gives the way on where it finds a difference.
    fn check_promotion(
        &mut self,
        old: Instruction,
        first: Instruction,
        in_line: Pair,
    ) -> Checked<Pair> {
        let found = (self.comparison(first, LINK))
            .filter(|it| old.matches(0xffff_fc1f, 0xd63f_0000) && it.register == old.from())
            .ok_or_else(|| differs(old, first, "operation"))?;
        let (before, borrowed) = (
            self.walk.old_unwinder.at(old.address)?,
            Borrowed {
                registers: 1 << LINK,
                ..Borrowed::default()
            },
        );
        for address in (first.end()..found.end).step_by(SIZE as usize) {
            self.check_added(&before, address, borrowed)?;
        }
        let call = self.past_jump(found.equal, &before, borrowed)?;
        self.check_callee(old, call, found.pointer)?;
        self.check_mark(old.end(), call.end())?;
        self.walk
            .check_unwinding(old.extent(), call.extent(), true)?;
        self.walk.follow(Pair {
            new: call.end(),
            ..in_line
        });
        Ok(Pair {
            new: found.different,
            old: old.address,
            ..in_line
        })
    }
}
