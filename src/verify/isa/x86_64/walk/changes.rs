//! The ways in which a new instruction may differ from its origin.

use iced_x86::{Code, Instruction, Mnemonic};

use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::isa::x86_64::decode::{extent, outline, wide_immediate};
use crate::verify::walk::Pair;

impl Walker<'_> {
    /// Gives the end of the new code that stands for `old`.
    pub(super) fn check_change(
        &mut self,
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
    ) -> Checked<u64> {
        let end_if = |holds: bool, otherwise| match holds {
            true => Ok(new.next_ip()),
            false => Err(differs(old, new, otherwise)),
        };
        if old.is_call_near() && new.code() == Code::Call_rm64 {
            return end_if(self.skips_stub(old, new), "target");
        }
        if new.is_call_near() && old.code() == Code::Call_rm64 {
            let (counterparts, target) = (self.files.counterparts, new.near_branch_target());
            let callee = self.walk.constant_callee(&outline(old));
            let is_same = callee.is_some_and(|callee| counterparts.is_same_code(target, callee));
            return end_if(is_same, "target");
        }
        if old.mnemonic() != Mnemonic::Lea
            && let Some(end) = self.check_table_load(pair, old, new)?
        {
            return Ok(end);
        }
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
        end_if(expected == *new, "operands")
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
