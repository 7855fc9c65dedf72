//! The [far jumps and calls](crate::verify::isa::aarch64::far) by which a copy reaches old code.

use std::ops::Range;

use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::isa::aarch64::decode::{Instruction, LINK, SIZE};
use crate::verify::isa::aarch64::far::Far;
use crate::verify::rows::Borrowed;
use crate::verify::walk::Pair;

impl Walker<'_> {
    /// Proves that all of `code` unwinds alike, and without reading any of the set `registers`.
    fn check_steady(&mut self, code: Range<u64>, registers: u32) -> Checked {
        let borrowed = Borrowed {
            registers,
            ..Borrowed::default()
        };
        let mut first = None;
        for address in code.step_by(SIZE as usize) {
            let it = self.walk.new_unwinder.at(address)?;
            let state = (it.row, it.personality, it.handling);
            if *first.get_or_insert(state) != state
                || (it.row).is_some_and(|row| it.basis.adjusted(row, borrowed, false) != Some(row))
            {
                return Err(format!(
                    "the code at {address:#x} has a wrong unwind row or handler"
                ));
            }
        }
        Ok(())
    }

    /// If the code at `address` is a far jump: checks it, and gives its target.
    pub(super) fn far_exit(&mut self, address: u64) -> Checked<Option<u64>> {
        // A widened `adr` before the input's own `br` looks the same.
        let is_added = |it: &Far| {
            self.walk.is_in_copy(it.end() - SIZE)
                && self.walk.suggested_origin(it.end() - SIZE).is_some()
        };
        let Some(jump) = Far::read_jump(self.files.new, address).filter(is_added) else {
            return Ok(None);
        };
        jump.check(self.files.old, self.files.new)?;
        self.check_steady(address..jump.end(), 1 << jump.register)?;
        Ok(Some(jump.target))
    }

    /// If `first` starts a far call, which must stand for `old`: checks it, and gives the way on.
    pub(super) fn check_far_call(
        &mut self,
        old: Instruction,
        first: Instruction,
        in_line: Pair,
    ) -> Checked<Option<Pair>> {
        let sets_link =
            first.to() == LINK && first.near_address() == Some(first.address + 4 * SIZE);
        let start = first.address + SIZE * u64::from(sets_link);
        let Some(call) = Far::read(self.files.new, start) else {
            return Ok(None);
        };
        let is_jump = Far::read_jump(self.files.new, start).is_some();
        if Some(call.target) != old.far_target() || is_jump != sets_link {
            return Err(differs(old, first, "target"));
        }
        call.check_call(self.files.old, self.files.new)?;
        self.walk.note_exit(call.target);
        self.check_steady(first.address..call.end(), 1 << LINK | 1 << call.register)?;
        (self.walk).check_unwinding(old.extent(), call.end() - SIZE..call.end(), true)?;
        self.check_mark(old.end(), call.end())?;
        Ok(Some(Pair {
            new: call.end(),
            ..in_line
        }))
    }
}
