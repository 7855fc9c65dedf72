//! Making instructions. Everything else in a copy is the input's own bytes.

use std::ops::RangeInclusive;

use rbolt_passes::layout::cdsplit::BranchSizes;

use crate::elf::Binary;
use crate::ir::{Blank, Condition, Register, Snippet};

/// A branch without a `condition` is a jump. A long one reaches any code, and a short one only its own fragment.
pub trait Encode {
    /// The usual ones, for estimates.
    fn branch_sizes(&self) -> BranchSizes;

    /// If blocks are packed into cache lines even with exact counts: how much more a line then weighs, beside a taken
    /// branch, than with samples. Most branches go one way there, and Ext-TSP often leaves nothing to gain.
    fn packing_weight(&self) -> Option<f64> {
        None
    }

    fn branch_size(&self, condition: Option<Condition>, is_long: bool) -> u32;

    /// Displacements count from the branch's end.
    fn short_reach(&self, condition: Option<Condition>) -> RangeInclusive<i64>;

    fn put_branch(
        &self,
        out: &mut Vec<u8>,
        condition: Option<Condition>,
        is_long: bool,
        displacement: i32,
    );

    /// Where a direct call or a long branch holds its target.
    fn far_field(&self) -> Blank;

    /// Where a short branch holds its target, if it may well reach another fragment.
    fn branch_field(&self, _condition: Condition) -> Option<Blank> {
        None
    }

    /// How far such branches reach; 0 if there are none.
    fn reach_between_fragments(&self) -> u64 {
        0
    }

    /// If `code` is only a branch over the next instruction: when that is taken.
    fn skipping_condition(&self, _code: &[u8]) -> Option<Condition> {
        None
    }

    fn call(&self) -> Snippet;

    /// A long one, which is also what is patched into old code.
    fn jump(&self) -> Snippet;

    fn jump_size(&self) -> u64 {
        self.branch_size(None, true).into()
    }

    /// Repeated, it fills the space where nothing should ever run.
    fn trap_byte(&self) -> u8;

    /// Instructions start at multiples of this.
    fn instruction_alignment(&self) -> u32;

    /// Whether a jump replaces exactly one instruction, whichever that is. Then nothing can land inside it.
    fn is_jump_one_instruction(&self) -> bool {
        self.jump_size() == u64::from(self.instruction_alignment())
    }

    /// These two keep the flags.
    fn load_address(&self, register: Register) -> Snippet;
    fn load_number(&self, register: Register, value: i32) -> Snippet;

    /// Whether any code that rbolt adds changes the flags. If none does, nobody asks where they are dead.
    fn changes_flags(&self) -> bool;

    /// What a copy has for the instruction in `code`, whose operand is [near](crate::ir::Field::Near).
    fn widened(&self, _code: &[u8]) -> Option<Snippet> {
        None
    }

    /// Whether a fragment is safe from the errata that depend on its address.
    fn can_stand_at(&self, _code: &[u8], _address: u64) -> bool {
        true
    }
}

pub trait Promotion {
    /// A call of the address that the blank word holds, which does all that a call of the PLT entry in `stub` does.
    fn call_through_slot(&self, stub: &[u8]) -> Option<Snippet>;

    /// The same for a jump.
    fn jump_through_slot(&self, stub: &[u8]) -> Option<Snippet>;

    /// The bytes that the call takes.
    fn slot_call_size(&self) -> usize;

    /// Whether an instruction can compare with this address as a number, and so needs no register for it.
    fn fits_in_comparison(&self, address: u64) -> bool;

    /// Compares the target of the indirect call or jump in `code` with the blank address, and changes only the flags
    /// or the link register. `fixed` is that address, if the loader doesn't move it and it fits.
    fn compare_target(&self, code: &[u8], fixed: Option<u64>) -> Option<Vec<Snippet>>;

    /// The same for a call, or a jump, through a slot. The first blank is for the address, and the second for the slot.
    fn compare_slot(&self, _is_jump: bool) -> Option<Vec<Snippet>> {
        None
    }

    /// What holds after that if they are the same.
    fn equal(&self) -> Condition;

    /// Whether `code` ends with flags that were set on purpose, and that nothing has read yet.
    fn ends_with_unread_flags(&self, code: &[u8]) -> bool;
}

/// A tail call has no register to spare, unless two hold its target.
pub trait TailCalls {
    /// The register that the indirect jump which ends `code` goes by, and another that surely holds the same.
    fn twin_registers(&self, code: &[u8]) -> Option<(Register, Register)>;

    /// Compares a register with the blank address, and changes only `scratch`. The condition holds if they are the same.
    fn compare(
        &self,
        scratch: Register,
        with: Register,
        fixed: Option<u64>,
    ) -> (Snippet, Condition);

    fn copy(&self, to: Register, from: Register) -> Snippet;
}

/// For an instruction set whose branches reach less far than its addresses. An exit or a call goes through a
/// register that it proves dead, and that `is_free` allows. `None` if there is none.
pub trait FarJumps: Sync {
    /// How far a long branch goes.
    fn branch_reach(&self) -> u64;

    /// A jump from a copy to the blank `target`, in the old code.
    fn far_exit(
        &self,
        binary: &Binary,
        target: u64,
        is_free: &dyn Fn(Register) -> bool,
    ) -> Option<Snippet>;

    /// A call from a copy of the blank `callee`, in the old code.
    fn far_call(
        &self,
        binary: &Binary,
        callee: u64,
        is_free: &dyn Fn(Register) -> bool,
    ) -> Option<Snippet>;

    /// What a copy has for the instruction at `address`, which is part of a table's lookup, and the address in its blank.
    fn relocated(&self, binary: &Binary, address: u64) -> Option<(Snippet, u64)>;

    /// What is written over old code: a push of a borrowed register, and a jump through that to the blank address.
    fn far_patch(&self) -> [Snippet; 2];

    /// What the jump lands on, which gives the register back.
    fn far_landing(&self, binary: &Binary) -> Snippet;
}
