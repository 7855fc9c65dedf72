//! The ways in which a new call may take a shorter way to its callee.
//!
//! A promoted `call *%rbx` becomes "if `rbx` is `f`, call the copy of `f`; else `call *%rbx`". That is the same if the
//! comparison is of the call's own operand, the direct call is to the copy of what it was compared with, and the
//! comparison leaves no trace: in a register that it borrows, in the red zone, or in flags that anything reads. Both
//! calls then go on to what followed the old one. A call of a PLT entry counts as one through that entry's slot.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::isa::x86_64::abi::{RED_ZONE, dwarf_bit};
use crate::verify::isa::x86_64::decode::{Memory, is_indirect, outline, stack_move};
use crate::verify::rows::Borrowed;
use crate::verify::walk::{Pair, Position};

/// The registers that a comparison may borrow.
const SCRATCH: [Register; 3] = [Register::RAX, Register::RDX, Register::RCX];

/// An instruction's first operand.
#[derive(PartialEq)]
struct Subject {
    kind: OpKind,
    register: Register,
    memory: Memory,
}

impl Subject {
    fn of(instruction: &Instruction) -> Self {
        Self {
            kind: instruction.op0_kind(),
            register: instruction.op0_register(),
            memory: Memory::written(instruction),
        }
    }

    fn uses(&self, register: Register) -> bool {
        let used = [self.register, self.memory.base, self.memory.index];
        used.iter().any(|it| it.full_register() == register)
    }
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

/// Where a branch goes if what was compared is equal, and where if it is not.
fn ways_of(branch: &Instruction) -> Option<(u64, u64)> {
    match branch.condition_code() {
        _ if !branch.is_jcc_short_or_near() => None,
        ConditionCode::e => Some((branch.near_branch_target(), branch.next_ip())),
        ConditionCode::ne => Some((branch.next_ip(), branch.near_branch_target())),
        _ => None,
    }
}

fn changes_live_flags(first: &Instruction) -> String {
    format!(
        "the comparison at {:#x} changes flags that may be live",
        first.ip()
    )
}

impl Walker<'_> {
    /// What the call `old` always reaches, unless `new` is that same indirect call, or starts a comparison.
    #[inline]
    pub(super) fn known_callee(&self, old: &Instruction, new: &Instruction) -> Option<u64> {
        match old.code() {
            Code::Call_rm64 if old != new => self.walk.constant_callee(&outline(old)),
            _ if new.code() == Code::Push_r64 => None,
            _ => old.is_call_near().then(|| old.near_branch_target()),
        }
    }

    /// Checks that the code from `new` on does what `old` does when its target is `callee`, and gives what follows in
    /// line. `has_origin` says that the walk has noted `old` as the origin of `new`.
    #[inline]
    pub(super) fn check_call(
        &mut self,
        old: &Instruction,
        callee: u64,
        new: &Instruction,
        has_origin: bool,
        in_line: Pair,
    ) -> Checked<Option<Pair>> {
        let target = new.near_branch_target();
        if new.is_call_near() && self.files.counterparts.is_same_code(target, callee) {
            self.walk.note_exit(target);
        } else if !self.skips_stub(callee, new) {
            let checked = self.check_inlined(old, callee, new.ip(), has_origin, in_line);
            return checked.map(|()| None);
        }
        self.check_unwinding(old, new)?;
        Ok(Some(Pair {
            new: new.next_ip(),
            ..in_line
        }))
    }

    /// Whether the code at `stub` only jumps through the slot that `new` calls through.
    fn skips_stub(&mut self, stub: u64, new: &Instruction) -> bool {
        new.code() == Code::Call_rm64 && self.slot_of_stub(stub) == Some(Subject::of(new))
    }

    fn slot_of_stub(&mut self, stub: u64) -> Option<Subject> {
        let mut jump = self.old.decode(stub);
        if jump.mnemonic() == Mnemonic::Endbr64 {
            jump = self.old.decode(jump.next_ip());
        }
        ((jump.code(), jump.memory_base()) == (Code::Jmp_rm64, Register::RIP))
            .then(|| Subject::of(&jump))
    }

    /// Whether `new` is an added jump through the same slot as the PLT entry that `pair` leads to.
    #[inline]
    pub(super) fn is_jump_of_stub(&mut self, pair: &Pair, new: &Instruction) -> Checked<bool> {
        if (new.code(), new.memory_base()) != (Code::Jmp_rm64, Register::RIP)
            || self.walk.suggested_origin(new.ip()).is_none()
        {
            return Ok(false);
        }
        let is_same =
            |old: &Instruction| old.code() == new.code() && Subject::of(old) == Subject::of(new);
        if !self.way_from(pair.old).iter().any(is_same) {
            return Ok(false);
        }
        let before = self.walk.state_for_added(pair)?;
        let after = self.walk.new_unwinder.at(new.ip())?;
        (self.walk.check_state(&before, &after, Borrowed::default()))
            .map_err(|what| format!("the jump at {:#x} has a wrong {what}", new.ip()))?;
        Ok(true)
    }

    /// Whether `first` starts a comparison of the slot of the PLT entry that `pair` leads to. If so, it is checked, and
    /// the walk will follow the way on where the two differ.
    #[inline]
    pub(super) fn is_promotion_of_stub(
        &mut self,
        pair: &Pair,
        first: &Instruction,
        position: Position,
    ) -> Checked<bool> {
        let is_added = stack_move(first) == Some(-RED_ZONE);
        let Some(origin) = is_added
            .then(|| self.walk.suggested_origin(first.ip()))
            .flatten()
        else {
            return Ok(false);
        };
        let jump = self.way_from(pair.old).pop();
        let jump = jump.filter(|it| self.files.old.own_code().all(|own| !own.contains(&it.ip())));
        let Some((stub, slot)) = jump.and_then(|it| Some((it.ip(), self.slot_of_stub(it.ip())?)))
        else {
            return Ok(false);
        };
        // This shows that the origin's state is the right one.
        self.walk.state_for_added(pair)?;
        if !self.walk.set_origin(position, stub)? {
            return Ok(true);
        }
        let old = self.old.decode(origin);
        let wrong = |what| differs(&old, first, what);
        let found = self.read_comparison(&old, first, true)?;
        let found = found.filter(|it| Subject::of(&it.comparison) == slot);
        let found = found.ok_or_else(|| wrong("operation"))?;
        let branch = self.new.decode(found.end);
        let (equal, different) = ways_of(&branch).ok_or_else(|| wrong("operation"))?;
        let row = self.check_unwinding(&old, &branch)?;
        let callee = self.files.counterparts.origin(found.address);
        if !self.liveness.are_flags_dead_at_calls(origin) || !self.liveness.ignores_flags(callee) {
            return Err(changes_live_flags(first));
        }
        let arrival = self.past_jump(&old, equal)?;
        if !self.files.counterparts.is_same_code(arrival, found.address) {
            return Err(wrong("target"));
        }
        self.walk.note_exit(arrival);
        self.walk.follow(Pair {
            new: different,
            row,
            ..*pair
        });
        Ok(true)
    }

    /// Where the jump at `address` leads, if the copy has one there. It must have the state of `old`.
    fn past_jump(&mut self, old: &Instruction, address: u64) -> Checked<u64> {
        let new = self.new.decode(address);
        if !self.walk.is_in_copy(address) || !new.is_jmp_short_or_near() {
            return Ok(address);
        }
        self.check_unwinding(old, &new)?;
        Ok(new.near_branch_target())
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
        if !SCRATCH.contains(&register) {
            return Ok(None);
        }
        if (load.code(), load.op0_register(), load.memory_base())
            != (Code::Lea_r64_m, register, Register::RIP)
            || (comparison.code(), comparison.op1_register()) != (Code::Cmp_rm64_r64, register)
            || Subject::of(&comparison).uses(register)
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
        let before = self.walk.old_unwinder.at(outline(old).unwind_address())?;
        let depth = skipped as u64 + 8;
        let steps = [
            (push, depth - 8),
            (load, depth),
            (comparison, depth),
            (pop, depth),
            (last, depth - 8),
        ];
        for &(step, stack) in &steps[..steps.len() - usize::from(!keeps_red_zone)] {
            let after = self.walk.new_unwinder.at(step.ip())?;
            let registers = dwarf_bit(register);
            let borrowed = Borrowed {
                stack,
                registers,
                link_depth: None,
            };
            (self.walk.check_state(&before, &after, borrowed))
                .map_err(|what| differs(old, &step, what))?;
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
        let target = match old.is_call_near() {
            true => self.slot_of_stub(old.near_branch_target()),
            false => is_indirect(old).then(|| Subject::of(old)),
        };
        let Some(mut target) = target else {
            return Ok(None);
        };
        let is_call = old.is_call_near() || old.code() == Code::Call_rm64;
        // A call overwrites the word below the stack pointer anyway.
        let found = match self.read_comparison(old, first, !is_call)? {
            Some(found) => found,
            None if first.code() == Code::Cmp_rm64_imm32 && self.files.old.is_fixed() => {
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
        let (equal, different) =
            ways_of(&branch).ok_or_else(|| differs(old, first, "operation"))?;
        if old.memory_base() == Register::RSP && target.memory.displacement as i64 >= 0 {
            target.memory.displacement += found.depth;
        }
        let may_be_overwritten = found.depth != 0 && (target.memory.displacement as i64) < 0;
        if Subject::of(&found.comparison) != target || may_be_overwritten {
            return Err(differs(old, first, "operation"));
        }
        self.check_unwinding(old, &branch)?;
        let (liveness, callee) = (self.liveness, self.files.counterparts.origin(found.address));
        let is_tail_call = old.code() == Code::Jmp_rm64 && !self.files.census.has_labels(old.ip());
        let is_dead = match is_tail_call {
            true => liveness.are_flags_dead_at_calls(old.ip()),
            false => liveness.are_flags_dead(old.ip()),
        };
        if !is_dead || !liveness.ignores_flags(callee) {
            return Err(changes_live_flags(first));
        }
        self.check_promoted(old, found.address, equal, in_line)?;
        log::trace!(
            "{:#x}: verified the promotion of the call at {:#x} for {callee:#x}",
            self.walk.function.old_entry,
            old.ip()
        );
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
        if self.walk.is_in_copy(address) && new.is_jmp_short_or_near() {
            address = new.near_branch_target();
            new = self.new.decode(address);
        }
        let counterparts = self.files.counterparts;
        match old.code() {
            Code::Jmp_rm64 if counterparts.is_same_code(address, pointer) => Ok(()),
            Code::Call_rm64 | Code::Call_rel32_64 if self.walk.is_in_copy(address) => {
                let callee = counterparts.origin(pointer);
                let next = self.check_call(old, callee, &new, false, in_line)?;
                next.into_iter().for_each(|next| self.walk.follow(next));
                Ok(())
            }
            _ => Err(differs(old, &new, "target")),
        }
    }
}
