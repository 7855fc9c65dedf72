//! The few instructions that rbolt makes itself. Everything else is copied.

use std::ops::RangeInclusive;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};
use rbolt_passes::layout::cdsplit::BranchSizes;

use super::abi::RED_ZONE;
use super::{X86_64, named, numbered};
use crate::arch::{Encode, TableLoad};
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
const WITH_BYTE: u8 = 0x83;
const WITH_WORD: u8 = 0x81;
/// The prefix for 64-bit operands. Its low bits extend the numbers of registers.
const WIDE: u8 = 0x48;
// Operand bytes, to which a register's number is added.
pub const RELATIVE_OPERAND: u8 = 0x05;
const REGISTER_OPERAND: u8 = 0xc0;
const COMPARED_REGISTER: u8 = 0xf8;

const ABOVE_OR_EQUAL: Condition = Condition(3);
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

    fn compare_address(&self, register: ir::Register) -> Option<Vec<Snippet>> {
        with_address(&[named(register)], true, |address, _| {
            Instruction::with2(Code::Cmp_rm64_r64, named(register), address)
        })
    }

    fn branch_if_different(&self) -> Snippet {
        relative(&[ESCAPE, LONG_BRANCH | EQUAL.inverse().0 as u8, 0, 0, 0, 0])
    }

    /// `cmp $limit, index; jae`
    fn range_guard(&self, load: &TableLoad, count: u32) -> Snippet {
        let (number, limit) = (load.index.0, count * u32::from(load.stride));
        let (opcode, size) = if limit <= i8::MAX as u32 {
            (WITH_BYTE, 1)
        } else {
            (WITH_WORD, 4)
        };
        let mut bytes = vec![WIDE | number >> 3, opcode, COMPARED_REGISTER | number & 7];
        bytes.extend(&limit.to_le_bytes()[..size]);
        self.put_branch(&mut bytes, Some(ABOVE_OR_EQUAL), true, 0);
        relative(&bytes)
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

/// Whether `raw`, the load, leaves no other register to hold a distance in.
pub fn adds_to_base(raw: &Instruction, load: &TableLoad) -> bool {
    raw.code() == Code::Jmp_rm64 || Some(raw.op0_register()) == load.base.map(named)
}

pub fn cloned_load(
    mut raw: Instruction,
    load: &TableLoad,
    is_relocated: bool,
) -> Option<Vec<Snippet>> {
    let indexed = |raw| Some(Snippet::ending_in(Field::Absolute32, &encoded(raw)?));
    let plain = |raw| Some(Snippet::plain(&encoded(raw)?));
    raw.set_memory_displacement64(0);
    raw.set_memory_displ_size(8);
    if !is_relocated {
        return Some(vec![indexed(raw)?]);
    }
    let base = named(load.base?);
    if !adds_to_base(&raw, load) {
        let sum = MemoryOperand::with_base_index(base, raw.op0_register());
        let sum = Instruction::with2(Code::Lea_r64_m, raw.op0_register(), sum).ok()?;
        return Some(vec![indexed(raw)?, plain(sum)?]);
    }
    let entry = MemoryOperand::with_base_index_scale_displ_size(base, named(load.index), 8, 0, 8);
    let sum = indexed(Instruction::with2(Code::Add_r64_rm64, base, entry).ok()?)?;
    if raw.code() != Code::Jmp_rm64 {
        return Some(vec![sum]);
    }
    let mut jump = Instruction::with1(Code::Jmp_rm64, base).ok()?;
    // This may be `notrack`.
    jump.set_segment_prefix(raw.segment_prefix());
    Some(vec![sum, plain(jump)?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Decode;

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
            let load = TableLoad {
                instruction: 0,
                table: 0,
                register_value: 0,
                base: None,
                index: register,
                stride: 1,
            };
            for count in [0x7f, 0x80] {
                assert_eq!(
                    text(X86_64.range_guard(&load, count)),
                    format!("cmp {name}, {count:#x}; jae 0x200")
                );
            }
        }
    }
}
