//! Jumps and calls between old and new code that lie more than a branch's 128 MiB apart.
//!
//! From a copy, each puts its target in a register that holds nothing there. A call has the link register for that:
//!
//! ```text
//! adrp x1, target; add x1, x1, :lo12:target; br x1        adrp x30, callee; add x30, x30, :lo12:callee; blr x30
//! ```
//!
//! Under branch target identification, old code that has no mark is reached by `ret x1`, which needs none, but is
//! mispredicted.
//!
//! At many entries no register is dead, as a path that returns at once keeps them all. So a patch pushes one, and
//! lands on code in the copy that pops it.

use super::abi::{BORROWED, LINK, ZERO, asks_for_bti, asks_for_guarded_stack};
use super::registers::{bit, members};
use super::word::{SIZE, Word};
use super::{AArch64, liveness, make};
use crate::arch::{Encode, FarJumps};
use crate::base::rules::Rule;
use crate::elf::Binary;
use crate::ir::{Blank, Field, Flow, Register, Snippet};

/// `x0` to `x17`. An unwinder restores the others.
const SCRATCH: u32 = !(u32::MAX << 18);
/// A jump through one of these may land where a call may.
const LIKE_A_CALL: u32 = 0b11 << 16;
const JUMP: u32 = 0xd61f_0000;
const CALL: u32 = 0xd63f_0000;
const RETURN: u32 = 0xd65f_0000;
const BTI_J: u32 = 0xd503_249f;
/// `adr x30, .+16`, which is the end of the jump after it.
const SET_LINK: u32 = 0x1000_009e;

fn through(opcode: u32, register: u8) -> Snippet {
    make::with_address(register, &[make::with(opcode, 0, register, 0)])
}

fn dead(binary: &Binary, wanted: u32, address: u64) -> u32 {
    match Rule::FarRegisters.is_on() {
        true => liveness::dead_in_any_bytes(binary, wanted, address),
        false => wanted,
    }
}

fn takes_calls(binary: &Binary, address: u64) -> bool {
    let word = Word::at(binary, address);
    (word.is_bti() && word.has(6))
        || word.flow(address) == Flow::ActiveMark
        || !asks_for_bti(binary)
}

/// Through one of the set `allowed`.
fn jump_with(binary: &Binary, target: u64, allowed: u32) -> Option<Snippet> {
    let (dead, word) = (dead(binary, allowed, target), Word::at(binary, target));
    let landing = match takes_calls(binary, target) {
        _ if (word.is_bti() && word.has(7)) || !asks_for_bti(binary) => dead,
        true => dead & LIKE_A_CALL,
        false => 0,
    };
    match members(landing).next() {
        Some(register) => Some(through(JUMP, register)),
        None if asks_for_guarded_stack(binary) => None,
        None => Some(through(RETURN, members(dead).next()?)),
    }
}

fn set_of(registers: u32, is_free: &dyn Fn(Register) -> bool) -> u32 {
    let free = members(registers).filter(|&it| is_free(Register(it)));
    free.fold(0, |set, it| set | bit(it))
}

/// The shortest jump that reaches old code from about `address`, where there is no unwind entry.
pub fn jump_from(binary: &Binary, address: u64, target: u64) -> Option<Snippet> {
    match AArch64.jump().placed(address, target) {
        Some(_) => Some(AArch64.jump()),
        None => jump_with(binary, target, SCRATCH),
    }
}

impl FarJumps for AArch64 {
    fn branch_reach(&self) -> u64 {
        128 << 20
    }

    fn far_exit(
        &self,
        binary: &Binary,
        target: u64,
        is_free: &dyn Fn(Register) -> bool,
    ) -> Option<Snippet> {
        jump_with(binary, target, set_of(SCRATCH | bit(LINK), is_free))
    }

    fn far_call(
        &self,
        binary: &Binary,
        callee: u64,
        is_free: &dyn Fn(Register) -> bool,
    ) -> Option<Snippet> {
        is_free(Register(LINK)).then_some(())?;
        if takes_calls(binary, callee) {
            return Some(through(CALL, LINK));
        }
        (!asks_for_guarded_stack(binary)).then_some(())?;
        let jump = jump_with(binary, callee, set_of(SCRATCH, is_free))?;
        Some(Snippet {
            blank: Some(Blank {
                field: Field::PageAndOffset,
                from_end: 3 * SIZE as u8,
            }),
            ..Snippet::plain(&[&SET_LINK.to_le_bytes(), &jump.bytes[..]].concat())
        })
    }

    fn relocated(&self, binary: &Binary, address: u64) -> Option<(Snippet, u64)> {
        let code = binary.read(address, SIZE)?;
        match Word::first_of(code).named_address(address) {
            Some(named) => Some((self.widened(code)?, named)),
            None => Some((Snippet::plain(code), 0)),
        }
    }

    fn far_patch(&self) -> [Snippet; 2] {
        [
            make::plain(&[make::push(BORROWED[0], ZERO)]),
            through(JUMP, BORROWED[0]).at_depth(make::PUSHED),
        ]
    }

    fn far_landing(&self, binary: &Binary) -> Snippet {
        let words = [BTI_J, make::pop(BORROWED[0], ZERO)];
        make::plain(&words[(!asks_for_bti(binary)).into()..]).at_depth(make::PUSHED)
    }
}
