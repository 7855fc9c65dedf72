//! The ways in which a new call may take a shorter way to its callee.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::{Pair, Walker, differs};
use crate::verify::Checked;

fn operand(instruction: &Instruction) -> (OpKind, [Register; 4], u32, u64) {
    let registers = [
        instruction.op0_register(),
        instruction.segment_prefix(),
        instruction.memory_base(),
        instruction.memory_index(),
    ];
    (
        instruction.op0_kind(),
        registers,
        instruction.memory_index_scale(),
        instruction.memory_displacement64(),
    )
}

pub(super) fn is_indirect(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Call_rm64 | Code::Jmp_rm64)
}

impl Walker<'_> {
    /// Whether `old` calls code that only jumps through the slot that `new` calls through.
    pub(super) fn skips_stub(&mut self, old: &Instruction, new: &Instruction) -> bool {
        let mut jump = self.old.decode(old.near_branch_target());
        if jump.mnemonic() == Mnemonic::Endbr64 {
            jump = self.old.decode(jump.next_ip());
        }
        jump.code() == Code::Jmp_rm64
            && jump.memory_base() == Register::RIP
            && operand(&jump) == operand(new)
    }

    /// A range check also starts with a comparison, but of the index.
    pub(super) fn starts_promotion(&self, old: &Instruction, new: &Instruction) -> bool {
        new.mnemonic() == Mnemonic::Lea
            || (new.mnemonic() == Mnemonic::Cmp && operand(new) == operand(old))
    }

    /// Checks a comparison of the indirect `old`'s target with a function's address, which starts with `first`.
    /// Gives the way on where they differ.
    pub(super) fn check_promotion(
        &mut self,
        old: &Instruction,
        first: &Instruction,
        row: Option<u64>,
    ) -> Checked<Pair> {
        let loads_pointer = first.code() == Code::Lea_r64_m
            && first.op0_register() == Register::R11
            && first.memory_base() == Register::RIP;
        let comparison = if loads_pointer {
            self.new.decode(first.next_ip())
        } else {
            *first
        };
        let (pointer, is_comparison) = match loads_pointer {
            true => (
                first.memory_displacement64(),
                comparison.code() == Code::Cmp_rm64_r64
                    && comparison.op1_register() == Register::R11
                    && !operand(old).1.contains(&Register::R11),
            ),
            false => (
                comparison.immediate32to64() as u64,
                comparison.code() == Code::Cmp_rm64_imm32 && self.old.image.is_fixed(),
            ),
        };
        let branch = self.new.decode(comparison.next_ip());
        let (equal, different) = match branch.condition_code() {
            ConditionCode::e => (branch.near_branch_target(), branch.next_ip()),
            ConditionCode::ne => (branch.next_ip(), branch.near_branch_target()),
            _ => return Err(differs(old, first, "operation")),
        };
        if !is_comparison || !branch.is_jcc_short_or_near() || operand(&comparison) != operand(old)
        {
            return Err(differs(old, first, "operation"));
        }
        for new in [&comparison, &branch] {
            if self.new.unwinding(new.ip())?.row != row {
                return Err(differs(old, new, "unwind row"));
            }
        }
        self.check_promoted(old, pointer, equal, row)?;
        Ok(Pair {
            new: different,
            old: old.ip(),
            row,
        })
    }

    /// Checks that the code at `address` does what `old` does when its target is `pointer`.
    fn check_promoted(
        &mut self,
        old: &Instruction,
        pointer: u64,
        mut address: u64,
        row: Option<u64>,
    ) -> Checked {
        let mut new = self.new.decode(address);
        if self.origin_slot(address).is_some() && super::is_jump(&new) {
            address = new.near_branch_target();
            new = self.new.decode(address);
        }
        let counterparts = self.files.counterparts;
        match old.code() {
            Code::Jmp_rm64 if counterparts.is_same_code(address, pointer) => Ok(()),
            Code::Call_rm64
                if new.is_call_near()
                    && self.origin_slot(address).is_some()
                    && counterparts.is_same_code(new.near_branch_target(), pointer) =>
            {
                self.check_unwinding(old, &new)?;
                self.pending.push(Pair {
                    new: new.next_ip(),
                    old: old.next_ip(),
                    row,
                });
                Ok(())
            }
            _ => Err(differs(old, &new, "target")),
        }
    }
}
