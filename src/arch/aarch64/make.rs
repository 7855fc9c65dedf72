//! The encodings of the instructions that rbolt makes. All work on whole registers, and none changes the flags.

use super::abi::{SP, ZERO};
use super::word::{KIND, ON_BIT, ON_ZERO, Word};
use crate::ir::{Blank, Condition, Field, Snippet};

pub const NOP: u32 = 0xd503_201f;
pub const BTI_C: u32 = 0xd503_245f;
pub const B: u32 = 0x1400_0000;
pub const BL: u32 = 0x9400_0000;
pub const RET: u32 = 0xd65f_03c0;
pub const SVC: u32 = 0xd400_0001;
/// What the stack pointer must stay a multiple of.
pub const PUSHED: i32 = 16;

/// Operations on two registers.
pub const ADD: u32 = 0x8b00_0000;
pub const SUB: u32 = 0xcb00_0000;
pub const AND_NOT: u32 = 0x8a20_0000;
pub const OR: u32 = 0xaa00_0000;
pub const XOR: u32 = 0xca00_0000;
pub const MULTIPLY: u32 = 0x9b00_7c00;
pub const DIVIDE: u32 = 0x9ac0_0800;

/// Accesses with an unsigned offset.
pub const LOAD: u32 = 0xf940_0000;
pub const STORE: u32 = 0xf900_0000;
pub const LOAD_BYTE: u32 = 0x3940_0000;
pub const STORE_BYTE: u32 = 0x3900_0000;
/// And with none.
pub const LOAD_EXCLUSIVE: u32 = 0xc85f_7c00;
pub const LOAD_ACQUIRE_EXCLUSIVE: u32 = 0xc85f_fc00;
pub const STORE_RELEASE: u32 = 0xc89f_fc00;

pub fn with(opcode: u32, rd: u8, rn: u8, rm: u8) -> u32 {
    opcode | u32::from(rd) | u32::from(rn) << 5 | u32::from(rm) << 16
}

pub fn copy(to: u8, from: u8) -> u32 {
    with(OR, to, ZERO, from)
}

/// `value` has 12 bits, or is such a number shifted by 12.
pub fn add(to: u8, from: u8, value: i32) -> u32 {
    let size = value.unsigned_abs();
    let field = if size >> 12 == 0 {
        size
    } else {
        size >> 12 | 1 << 12
    };
    debug_assert_eq!(Word(field << 10).constant(), u64::from(size));
    with(
        0x9100_0000 | u32::from(value < 0) << 30 | field << 10,
        to,
        from,
        0,
    )
}

/// `count` bits from `first` on.
pub fn extract(to: u8, from: u8, first: u32, count: u32) -> u32 {
    with(
        0xd340_0000 | first << 16 | (first + count - 1) << 10,
        to,
        from,
        0,
    )
}

/// `opcode` is one of the logical ones or a sum, and `rm` is shifted left first.
pub fn with_shifted(opcode: u32, rd: u8, rn: u8, rm: u8, shift: u32) -> u32 {
    with(opcode | shift << 10, rd, rn, rm)
}

pub fn number(to: u8, value: u64) -> Vec<u32> {
    // A negative number starts from all ones.
    let background = if (value as i64) < 0 { 0xffff } else { 0 };
    let parts = (0..4).map(|position| (position, (value >> (16 * position)) as u32 & 0xffff));
    let mut parts = parts.filter(|&(_, part)| part != background);
    let first = parts.next().unwrap_or((0, background));
    let put = |opcode: u32, (position, part): (u32, u32)| {
        with(opcode | position << 21 | part << 5, to, 0, 0)
    };
    let start = put(
        if background == 0 {
            0xd280_0000
        } else {
            0x9280_0000
        },
        (first.0, first.1 ^ background),
    );
    [start]
        .into_iter()
        .chain(parts.map(|part| put(0xf280_0000, part)))
        .collect()
}

/// Its page is blank.
pub fn page(to: u8) -> u32 {
    with(0x9000_0000, to, 0, 0)
}

pub fn access(opcode: u32, data: u8, base: u8, offset: u64) -> u32 {
    let scaled = offset >> (opcode >> 30);
    debug_assert!(scaled << (opcode >> 30) == offset && scaled >> 12 == 0);
    with(opcode | (scaled as u32) << 10, data, base, 0)
}

/// `status` becomes 0 if it succeeds.
pub fn store_exclusive(status: u8, data: u8, base: u8) -> u32 {
    with(0xc800_7c00, data, base, status)
}

/// Adds one to the word at `base`, atomically on every processor.
pub fn increment(base: u8, value: u8, status: u8) -> [u32; 4] {
    [
        access(LOAD_EXCLUSIVE, value, base, 0),
        add(value, value, 1),
        store_exclusive(status, value, base),
        branch(if_zero(status).inverse(), -12),
    ]
}

/// `low` comes to lie at the stack pointer. Either may be the zero register.
pub fn push(low: u8, high: u8) -> u32 {
    with(0xa9bf_0000 | u32::from(high) << 10, low, SP, 0)
}

pub fn pop(low: u8, high: u8) -> u32 {
    with(0xa8c1_0000 | u32::from(high) << 10, low, SP, 0)
}

pub fn if_zero(register: u8) -> Condition {
    Condition(ON_ZERO | 1 << 6 | u16::from(register) << 1)
}

pub fn if_set(register: u8, bit: u16) -> Condition {
    Condition(ON_BIT | (bit & 31) << 7 | bit >> 5 << 6 | u16::from(register) << 1 | 1)
}

pub fn if_negative(register: u8) -> Condition {
    if_set(register, 63)
}

/// How many bits the distance of a branch has, in words.
pub fn distance_bits(condition: Condition) -> u32 {
    if condition.0 & KIND == ON_BIT { 14 } else { 19 }
}

/// `distance` counts from the branch's start.
pub fn branch(condition: Condition, distance: i32) -> u32 {
    let (code, bits) = (Word(condition.0.into()), distance_bits(condition));
    debug_assert!(matches!(distance >> (bits + 1), 0 | -1));
    let tested = code.bits(0, 1) << 24 | code.bits(1, 5) | code.bits(6, 1) << 31;
    let opcode = match condition.0 & KIND {
        ON_ZERO => 0x3400_0000 | tested,
        ON_BIT => 0x3600_0000 | tested | code.bits(7, 5) << 19,
        _ => 0x5400_0000 | code.bits(0, 5),
    };
    opcode | Word(distance as u32).bits(2, bits) << 5
}

pub fn jump(distance: i32) -> u32 {
    B | Word(distance as u32).bits(2, 26)
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn plain(words: &[u32]) -> Snippet {
    Snippet::plain(&bytes(words))
}

/// For `words` that start with the field.
pub fn starting_with(field: Field, words: &[u32]) -> Snippet {
    let from_end = size_of_val(words) as u8;
    Snippet {
        blank: Some(Blank { field, from_end }),
        ..plain(words)
    }
}

/// Loads the blank address, and goes on with `rest`.
pub fn with_address(to: u8, rest: &[u32]) -> Snippet {
    starting_with(
        Field::PageAndOffset,
        &[&[page(to), add(to, to, 0)], rest].concat(),
    )
}

/// Makes `to` zero just if `from` holds the blank address. If that is `fixed` and small, two subtractions do.
pub fn difference(to: u8, from: u8, fixed: Option<u64>) -> Snippet {
    match fixed.filter(|it| it >> 24 == 0).map(|it| it as i32) {
        Some(it) => plain(&[add(to, from, -(it & !0xfff)), add(to, to, -(it & 0xfff))]),
        None => with_address(to, &[with(XOR, to, to, from)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Decode;
    use crate::arch::aarch64::AArch64;
    use crate::ir::Flow;

    fn text(code: &[u8]) -> String {
        Vec::from_iter(
            AArch64
                .disassemble(code, 0x5000)
                .into_iter()
                .map(|it| it.text),
        )
        .join("; ")
    }

    #[test]
    fn what_is_encoded_by_hand_decodes_as_meant() {
        for (words, expected) in [
            (
                vec![push(16, 30), pop(1, ZERO)],
                "stp x16, x30, [sp, #-16]!; ldp x1, xzr, [sp], #16",
            ),
            (
                increment(1, 2, 3).to_vec(),
                "ldxr x2, [x1]; add x2, x2, #0x1; stxr w3, x2, [x1]; cbnz x3, 0x5000",
            ),
            (vec![add(1, SP, -0x2000)], "sub x1, sp, #0x2, lsl #12"),
            (number(4, -100i64 as u64), "movn x4, #0x63, lsl #0x0"),
            (
                number(4, 0x7_0000_0009),
                "movz x4, #0x9, lsl #0x0; movk x4, #0x7, lsl #0x20",
            ),
            (vec![branch(if_negative(5), 8)], "tbnz x5, #63, 0x5008"),
        ] {
            assert_eq!(text(&bytes(&words)), expected);
        }
        let address = with_address(7, &[]).placed(0x5000, 0x12_3456).unwrap();
        assert_eq!(text(&address), "adrp x7, 0x123000; add x7, x7, #0x456");
    }

    #[test]
    fn every_branch_is_written_as_it_was_read() {
        let mut count = 0;
        for word in (0..u32::MAX).step_by(9_973) {
            if let Flow::Branch(condition, target) = Word(word).flow(0) {
                assert_eq!(branch(condition, target as i32), word);
                count += 1;
            }
        }
        assert!(count > 10_000);
    }
}
