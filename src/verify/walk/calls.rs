//! The ways in which a new call may take a shorter way to its callee.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::probes::stack_move;
use super::{Pair, Walker, differs};
use crate::verify::Checked;
use crate::verify::census::Reference;
use crate::verify::instruction::Handling;
use crate::verify::returns::may_return;

const RED_ZONE: i64 = 128;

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

/// Added code that compares something with an address, and changes nothing but the flags.
pub(super) struct Comparison {
    /// Its first operand is what is compared.
    pub comparison: Instruction,
    pub address: u64,
    /// How far the stack pointer is lowered there.
    depth: u64,
    pub end: u64,
}

fn is_indirect(instruction: &Instruction) -> bool {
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

    /// The program may compare a return address with any address that the file references.
    pub(super) fn check_return_address(&self, call: &Instruction) -> Checked {
        let (census, end) = (self.files.census, call.next_ip());
        // A case of a switch often follows a call that never returns.
        let is_case = |it: &Reference| !self.old.image.is_in_code_section(it.place);
        let references = census.references(end..end + 1);
        let is_referenced = !references.is_empty()
            && census
                .function_at(call.ip())
                .is_some_and(|code| end < code.end)
            && (!references.iter().all(is_case) || may_return(self.old.image, census, call));
        match is_referenced {
            true => Err(format!(
                "the return address {end:#x} is used as a value, and its call moved"
            )),
            false => Ok(()),
        }
    }

    /// Reads `push; lea address(%rip); cmp; pop` before `old`, if `first` starts that. With `keeps_red_zone`, it must
    /// lie between two `lea` that step over the red zone.
    pub(super) fn read_comparison(
        &mut self,
        old: &Instruction,
        first: &Instruction,
        keeps_red_zone: bool,
    ) -> Checked<Option<Comparison>> {
        let skipped = if keeps_red_zone { RED_ZONE } else { 0 };
        let push = match keeps_red_zone {
            true if stack_move(first) == Some(-RED_ZONE) => self.new.decode(first.next_ip()),
            true => return Ok(None),
            false => *first,
        };
        if push.code() != Code::Push_r64 {
            return Ok(None);
        }
        let load = self.new.decode(push.next_ip());
        let comparison = self.new.decode(load.next_ip());
        let pop = self.new.decode(comparison.next_ip());
        let last = if keeps_red_zone {
            self.new.decode(pop.next_ip())
        } else {
            pop
        };
        let register = push.op0_register();
        let Some(number) = [Register::RAX, Register::RDX, Register::RCX]
            .iter()
            .position(|&it| it == register)
        else {
            return Ok(None);
        };
        if (load.code(), load.op0_register(), load.memory_base())
            != (Code::Lea_r64_m, register, Register::RIP)
            || (comparison.code(), comparison.op1_register()) != (Code::Cmp_rm64_r64, register)
            || operand(&comparison)
                .1
                .iter()
                .any(|it| it.full_register() == register)
            || comparison.op0_register() == Register::RSP
            || (keeps_red_zone && stack_move(&last) != Some(RED_ZONE))
        {
            return Err(differs(old, first, "operation"));
        }
        if (pop.code(), pop.op0_register()) != (Code::Pop_r64, register) {
            return Err(format!(
                "the code at {:#x} doesn't give back the register that it borrows",
                first.ip()
            ));
        }
        let is_call = old.mnemonic() == Mnemonic::Call;
        let before = self
            .old
            .unwinding(if is_call { old.next_ip() - 1 } else { old.ip() })?;
        let has_pad = matches!(
            before.handling,
            Handling::Unwind {
                landing_pad: Some(_),
                ..
            }
        );
        let depth = skipped as u64 + 8;
        let steps = [
            (push, depth - 8),
            (load, depth),
            (comparison, depth),
            (pop, depth),
            (last, depth - 8),
        ];
        for (step, depth) in &steps[..if keeps_red_zone { 5 } else { 4 }] {
            let after = self.new.unwinding(step.ip())?;
            let expected = before
                .row
                .map(|row| before.basis.moved(row, *depth, has_pad, 1 << number));
            if expected != after.row.map(Some) {
                return Err(differs(old, step, "unwind row"));
            }
            (self.check_handling(&before, &after)).map_err(|what| differs(old, step, what))?;
        }
        Ok(Some(Comparison {
            comparison,
            address: load.memory_displacement64(),
            depth,
            end: last.next_ip(),
        }))
    }

    /// If `first` starts a comparison of the indirect `old`'s target with a function's address: checks it, and gives
    /// the way on where they differ. `in_line` is what follows `old`.
    pub(super) fn check_promotion(
        &mut self,
        old: &Instruction,
        first: &Instruction,
        in_line: Pair,
    ) -> Checked<Option<Pair>> {
        if !is_indirect(old) {
            return Ok(None);
        }
        // A call overwrites the word below the stack pointer anyway.
        let found = match self.read_comparison(old, first, old.code() != Code::Call_rm64)? {
            Some(found) => found,
            None if first.code() == Code::Cmp_rm64_imm32 && self.old.image.is_fixed() => {
                Comparison {
                    comparison: *first,
                    address: first.immediate(1),
                    depth: 0,
                    end: first.next_ip(),
                }
            }
            None => return Ok(None),
        };
        let branch = self.new.decode(found.end);
        let (equal, different) = match branch.condition_code() {
            ConditionCode::e => (branch.near_branch_target(), branch.next_ip()),
            ConditionCode::ne => (branch.next_ip(), branch.near_branch_target()),
            _ => return Err(differs(old, first, "operation")),
        };
        let mut target = operand(old);
        if old.memory_base() == Register::RSP && target.3 as i64 >= 0 {
            target.3 += found.depth;
        }
        let may_be_overwritten = found.depth != 0 && (target.3 as i64) < 0;
        if !branch.is_jcc_short_or_near()
            || operand(&found.comparison) != target
            || may_be_overwritten
        {
            return Err(differs(old, first, "operation"));
        }
        self.check_unwinding(old, &branch)?;
        let (liveness, callee) = (
            self.files.liveness,
            self.files.counterparts.origin(found.address),
        );
        let is_tail_call = old.code() == Code::Jmp_rm64 && !self.files.census.has_labels(old.ip());
        let is_dead = match is_tail_call {
            true => liveness.are_flags_dead_at_calls(old.ip()),
            false => liveness.are_flags_dead(old.ip()),
        };
        if !is_dead || !liveness.ignores_flags(callee) {
            return Err(format!(
                "the comparison at {:#x} changes flags that may be live",
                first.ip()
            ));
        }
        self.check_promoted(old, found.address, equal, in_line)?;
        Ok(Some(Pair {
            new: different,
            old: old.ip(),
            ..in_line
        }))
    }

    /// Checks that the code at `address` does what `old` does when its target is `pointer`.
    fn check_promoted(
        &mut self,
        old: &Instruction,
        pointer: u64,
        mut address: u64,
        in_line: Pair,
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
                    ..in_line
                });
                Ok(())
            }
            _ => Err(differs(old, &new, "target")),
        }
    }
}
