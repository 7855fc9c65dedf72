//! The ways in which a new instruction may differ from its origin.

use iced_x86::{Instruction, Mnemonic};

use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::isa::x86_64::decode::{extent, wide_immediate};
use crate::verify::walk::Pair;

impl Walker<'_> {
    /// Gives the end of the new code that stands for `old`.
    pub(super) fn check_change(
        &mut self,
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
    ) -> Checked<u64> {
        if old.mnemonic() != Mnemonic::Lea
            && let Some(end) = self.check_table_load(pair, old, new)?
        {
            return Ok(end);
        }
        self.check_operands(old, new).map(|()| new.next_ip())
    }

    /// Only the addresses of functions may have changed.
    pub(super) fn check_operands(&mut self, old: &Instruction, new: &Instruction) -> Checked {
        if old.code() != new.code() {
            return Err(differs(old, new, "operation"));
        }
        let mut expected = *old;
        let (before, after) = (old.memory_displacement64(), new.memory_displacement64());
        if before != after {
            if old.mnemonic() != Mnemonic::Lea
                || !self.walk.accept_moved(extent(old), before, after)
            {
                return Err(differs(old, new, "displacement"));
            }
            expected.set_memory_displacement64(after);
            expected.set_memory_displ_size(new.memory_displ_size());
        }
        if let Some((before, after)) = wide_immediate(old).zip(wide_immediate(new))
            && before != after
            && self.files.old.is_fixed()
            && self.walk.accept_moved(extent(old), before, after)
        {
            expected.set_immediate_u64(old.op_count() - 1, after);
        }
        match expected == *new {
            true => Ok(()),
            false => Err(differs(old, new, "operands")),
        }
    }

    /// Notes the addresses of functions that an unchanged instruction takes.
    #[inline]
    pub(super) fn note_kept_values(&mut self, old: &Instruction) {
        let value = match old.mnemonic() {
            Mnemonic::Lea => Some(old.memory_displacement64()),
            _ => wide_immediate(old),
        };
        if let Some(value) = value {
            self.walk.note_kept(extent(old), value);
        }
    }
}
