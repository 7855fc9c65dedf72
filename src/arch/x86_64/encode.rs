//! The few instructions that rbolt makes itself. Everything else is copied.

use std::ops::RangeInclusive;

use iced_x86::{Encoder, IcedError, Instruction, Register};
use rbolt_passes::layout::cdsplit::BranchSizes;

use super::abi::RED_ZONE;
use super::{X86_64, numbered};
use crate::arch::Encode;
use crate::base::rules::Rule;
use crate::ir::{self, Blank, Condition, Field, Snippet};

// Opcodes. A branch's has its condition in the low four bits, and the long form follows `ESCAPE`.
pub const CALL: u8 = 0xe8;
pub const JUMP: u8 = 0xe9;
pub const SHORT_JUMP: u8 = 0xeb;
pub const SHORT_BRANCH: u8 = 0x70;
pub const LONG_BRANCH: u8 = 0x80;
pub const ESCAPE: u8 = 0x0f;
pub const RETURN: u8 = 0xc3;
pub const TRAP: u8 = 0xcc;
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
const LOAD_ADDRESS: u8 = 0x8d;
const LOAD_NUMBER: u8 = 0xc7;
/// The prefix for 64-bit operands. Its low bits extend the numbers of registers.
pub const WIDE: u8 = 0x48;
// Operand bytes, to which a register's number is added.
pub const RELATIVE_OPERAND: u8 = 0x05;
const REGISTER_OPERAND: u8 = 0xc0;

pub const EQUAL: Condition = Condition(4);
pub const NEGATIVE: Condition = Condition(8);

/// `lea -128(%rsp), %rsp`, which keeps the flags.
pub const SKIP_RED_ZONE: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0x80];
/// `lea 128(%rsp), %rsp`
pub const RETURN_OVER_RED_ZONE: &[u8] = &[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];

const SIZES: BranchSizes = BranchSizes {
    short_jump: 2,
    long_jump: 5,
    short_branch: 2,
    long_branch: 6,
    short_reach: 127,
};

/// For `bytes` that end in a distance from their own end.
pub fn relative(bytes: &[u8]) -> Snippet {
    Snippet::ending_in(Field::Relative(0), bytes)
}

impl Encode for X86_64 {
    fn branch_sizes(&self) -> BranchSizes {
        SIZES
    }

    fn branch_size(&self, condition: Option<Condition>, is_long: bool) -> u32 {
        match (condition, is_long) {
            (_, false) => SIZES.short_jump,
            (None, true) => SIZES.long_jump,
            (Some(_), true) => SIZES.long_branch,
        }
    }

    fn short_reach(&self, _: Option<Condition>) -> RangeInclusive<i64> {
        i8::MIN.into()..=i8::MAX.into()
    }

    fn put_branch(
        &self,
        out: &mut Vec<u8>,
        condition: Option<Condition>,
        is_long: bool,
        displacement: i32,
    ) {
        debug_assert!(is_long || i8::try_from(displacement).is_ok());
        match (condition, is_long) {
            (None, false) => out.push(SHORT_JUMP),
            (None, true) => out.push(JUMP),
            (Some(condition), false) => out.push(SHORT_BRANCH | condition.0 as u8),
            (Some(condition), true) => out.extend([ESCAPE, LONG_BRANCH | condition.0 as u8]),
        }
        out.extend(&displacement.to_le_bytes()[..if is_long { 4 } else { 1 }]);
    }

    fn far_field(&self) -> Blank {
        Blank {
            field: Field::Relative(0),
            from_end: 4,
        }
    }

    fn call(&self) -> Snippet {
        relative(&[CALL, 0, 0, 0, 0])
    }

    fn jump(&self) -> Snippet {
        relative(&[JUMP, 0, 0, 0, 0])
    }

    fn trap_byte(&self) -> u8 {
        TRAP
    }

    fn instruction_alignment(&self) -> u32 {
        1
    }

    fn load_address(&self, ir::Register(number): ir::Register) -> Snippet {
        relative(&[
            WIDE | number >> 3 << 2,
            LOAD_ADDRESS,
            (number & 7) << 3 | RELATIVE_OPERAND,
            0,
            0,
            0,
            0,
        ])
    }

    fn load_number(&self, ir::Register(number): ir::Register, value: i32) -> Snippet {
        let [a, b, c, d] = value.to_le_bytes();
        Snippet::plain(&[
            WIDE | number >> 3,
            LOAD_NUMBER,
            REGISTER_OPERAND | number & 7,
            a,
            b,
            c,
            d,
        ])
    }

    fn changes_flags(&self) -> bool {
        true
    }
}

pub fn encoded(raw: Instruction) -> Option<Vec<u8>> {
    let mut encoder = Encoder::new(64);
    encoder.encode(&raw, 0).ok()?;
    Some(encoder.take_buffer())
}

/// Borrows a register that is not `used` to hold the blank address for `comparison`, which is told the stack's depth.
pub fn with_address(
    used: &[Register],
    keeps_red_zone: bool,
    comparison: impl FnOnce(Register, i32) -> Result<Instruction, IcedError>,
) -> Option<Vec<Snippet>> {
    let is_free = |&free: &_| used.iter().all(|used| used.full_register() != free);
    let register = [Register::RAX, Register::RDX, Register::RCX]
        .into_iter()
        .find(is_free)?;
    let restored = if Rule::BorrowedRegister.is_on() {
        register
    } else {
        Register::RSI
    };
    let skipped = i32::from(keeps_red_zone) * RED_ZONE;
    let saved = skipped + 8;
    let mut snippets = vec![
        Snippet::plain(&[PUSH | numbered(register).0]).at_depth(skipped),
        X86_64.load_address(numbered(register)).at_depth(saved),
        Snippet::plain(&encoded(comparison(register, saved).ok()?)?).at_depth(saved),
        Snippet::plain(&[POP | numbered(restored).0]).at_depth(saved),
    ];
    if keeps_red_zone {
        snippets.insert(0, Snippet::plain(SKIP_RED_ZONE));
        snippets.push(Snippet::plain(RETURN_OVER_RED_ZONE).at_depth(RED_ZONE));
    }
    Some(snippets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Decode;
    use crate::arch::x86_64::named;

    /// At address 0x100, with the blank filled by 0x200.
    fn text(snippet: Snippet) -> String {
        let lines = X86_64.disassemble(&snippet.placed(0x100, 0x200).unwrap(), 0x100);
        Vec::from_iter(lines.into_iter().map(|line| line.text)).join("; ")
    }

    #[test]
    fn what_is_encoded_by_hand_decodes_as_meant_for_every_register() {
        for register in (0..16).map(ir::Register) {
            let name = format!("{:?}", named(register)).to_lowercase();
            assert_eq!(
                text(X86_64.load_address(register)),
                format!("lea {name}, [0x200]")
            );
            assert_eq!(
                text(X86_64.load_number(register, 7)),
                format!("mov {name}, 7")
            );
        }
    }
}
