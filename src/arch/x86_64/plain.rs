//! The commonest instructions, read without the decoder: those that neither branch nor hold an address, of which the
//! search for references wants only the size; and branches without a prefix.
//!
//! This is faster than the decoder, with which the tests compare every form.

use std::ops::Range;

use super::encode::{CALL, ESCAPE, JUMP, LONG_BRANCH, RETURN, SHORT_BRANCH, SHORT_JUMP};
use crate::ir::{Condition, Flow, Instruction};

/// The low bits of a form are the size of its immediate.
const IMMEDIATE: u8 = 0x07;
const HAS_OPERANDS: u8 = 0x10;

/// An opcode's form; and as bits, the values of its operand byte's middle field for which that holds.
type Form = (u8, u8);

const fn one_byte_form(opcode: u8) -> Form {
    match opcode {
        0x00..=0x3f if opcode & 7 < 4 => (HAS_OPERANDS, 0xff),
        0x00..=0x3f if opcode & 7 == 4 => (1, 0xff),
        0x00..=0x3f if opcode & 7 == 5 => (4, 0xff),
        0x50..=0x5f | 0x98 | 0x99 | 0xc9 => (0, 0xff),
        0x63 | 0x84..=0x8b | 0x8d | 0xd0..=0xd3 => (HAS_OPERANDS, 0xff),
        0x6a | 0xa8 | 0xb0..=0xb7 => (1, 0xff),
        0xa9 | 0xb8..=0xbf => (4, 0xff),
        0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 => (HAS_OPERANDS | 1, 0xff),
        0x69 | 0x81 => (HAS_OPERANDS | 4, 0xff),
        0xc6 | 0xf6 => (HAS_OPERANDS | 1, 0x01),
        0xc7 | 0xf7 => (HAS_OPERANDS | 4, 0x01),
        0xfe | 0xff => (HAS_OPERANDS, 0x03),
        _ => (0, 0),
    }
}

/// Of the opcode that follows `0x0f`.
const fn two_byte_form(opcode: u8) -> Form {
    match opcode {
        0x10 | 0x11 | 0x28 | 0x29 | 0x40..=0x4f | 0x57 | 0x90..=0x9f => (HAS_OPERANDS, 0xff),
        0xa3 | 0xaf | 0xb6 | 0xb7 | 0xbe | 0xbf => (HAS_OPERANDS, 0xff),
        _ => (0, 0),
    }
}

const FORMS: [[Form; 256]; 2] = {
    let mut forms = [[(0, 0); 256]; 2];
    let mut opcode = 0;
    while opcode < 256 {
        forms[0][opcode] = one_byte_form(opcode as u8);
        forms[1][opcode] = two_byte_form(opcode as u8);
        opcode += 1;
    }
    forms
};

/// An instruction that does no more than go on to the next.
pub struct Plain {
    pub size: usize,
    /// Where its opcode is, past any prefix and escape.
    opcode: usize,
    /// Where its displacement and its immediate start, which are its last bytes.
    pub numbers: usize,
    displacement: usize,
}

/// The size of the instruction that `code` starts with, if it is known to be [`Plain`], and to hold no number within
/// `absolute`.
#[inline(always)]
pub fn plain_size(code: &[u8], absolute: &Range<u64>) -> Option<usize> {
    let code: &[u8; 16] = code.first_chunk()?;
    let Plain {
        size,
        numbers,
        displacement,
        ..
    } = plain(code)?;
    let is_address = |start: usize, end: usize| {
        let number = i32::from_le_bytes(std::array::from_fn(|byte| code[start + byte]));
        end - start == 4
            && (absolute.contains(&(number as u64)) || absolute.contains(&(number as u32).into()))
    };
    let immediate = numbers + displacement;
    (absolute.is_empty() || !(is_address(numbers, immediate) || is_address(immediate, size)))
        .then_some(size)
}

/// The instruction that `code` starts with, if it is known to be that.
#[inline(always)]
pub fn plain(code: &[u8; 16]) -> Option<Plain> {
    // Shifts are quicker than loads that wait for one another.
    let word = u64::from_le_bytes(std::array::from_fn(|byte| code[byte]));
    let has_prefix = word & 0xf0 == 0x40;
    let is_wide = has_prefix & (word & 0x08 != 0);
    let rest = word >> (8 * u32::from(has_prefix));
    let is_escaped = rest as u8 == ESCAPE;
    let at = usize::from(has_prefix) + usize::from(is_escaped);
    let [opcode, operands, scaled, ..] = (rest >> (8 * u32::from(is_escaped))).to_le_bytes();
    let (form, fields) = FORMS[usize::from(is_escaped)][usize::from(opcode)];

    // Without branches, which would be mispredicted at every other instruction.
    let has_operands = form & HAS_OPERANDS != 0;
    let (mode, base) = (operands >> 6, operands & 7);
    let has_scale = (mode != 3) & (base == 4);
    let lacks_base = (mode == 0) & ((base == 5) | (has_scale & (scaled & 7 == 5)));
    let is_load_of_register = !is_escaped & (opcode == 0x8d) & (mode == 3);
    let is_wide_constant = !is_escaped & (opcode & 0xf8 == 0xb8) & is_wide;
    if (fields >> (operands >> 3 & 7) & 1 == 0)
        | (has_operands & lacks_base)
        | is_load_of_register
        | is_wide_constant
    {
        return None;
    }
    let displacement = usize::from(has_operands) * [0, 1, 4, 0][usize::from(mode)];
    let numbers = at + 1 + usize::from(has_operands) * (1 + usize::from(has_scale));
    Some(Plain {
        size: numbers + displacement + usize::from(form & IMMEDIATE),
        opcode: at,
        numbers,
        displacement,
    })
}

/// What an instruction that reads none of the status flags does to them all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlagUse {
    Keeps,
    Overwrites,
}

/// The size of the instruction that `code` starts with, if it is known to be [`Plain`] and to have a [`FlagUse`].
#[inline]
pub fn plain_flag_use(code: &[u8]) -> Option<(usize, FlagUse)> {
    let code = code.first_chunk()?;
    let Plain { size, opcode, .. } = plain(code)?;
    let is_escaped = code[..opcode].last() == Some(&ESCAPE);
    let adds_carry = matches!(code[opcode + 1] >> 3 & 7, 2 | 3);
    let usage = match (is_escaped, code[opcode]) {
        (true, 0x10 | 0x11 | 0x28 | 0x29 | 0x57 | 0xb6 | 0xb7 | 0xbe | 0xbf)
        | (false, 0x50..=0x5f | 0x63 | 0x88..=0x8d | 0xb0..=0xbf | 0xc6 | 0xc7) => FlagUse::Keeps,
        (false, 0x00..=0x0d | 0x20..=0x3d | 0x84 | 0x85 | 0xa8 | 0xa9 | 0xf6 | 0xf7) => {
            FlagUse::Overwrites
        }
        (false, 0x80..=0x83) if !adds_carry => FlagUse::Overwrites,
        _ => return None,
    };
    Some((size, usage))
}

/// The direct branch, call or return that `code` starts with, if it has no prefix.
#[inline]
pub fn plain_branch(code: &[u8], address: u64) -> Option<Instruction> {
    let short = |distance: u8| {
        address
            .wrapping_add(2)
            .wrapping_add_signed((distance as i8).into())
    };
    let long = |size: u64, distance| {
        address
            .wrapping_add(size)
            .wrapping_add_signed(i32::from_le_bytes(distance).into())
    };
    let (size, flow) = match *code {
        [CALL, a, b, c, d, ..] => (5, Flow::Call(long(5, [a, b, c, d]))),
        [JUMP, a, b, c, d, ..] => (5, Flow::Jump(long(5, [a, b, c, d]))),
        [SHORT_JUMP, distance, ..] => (2, Flow::Jump(short(distance))),
        [opcode, distance, ..] if opcode & 0xf0 == SHORT_BRANCH => (
            2,
            Flow::Branch(Condition((opcode & 0xf).into()), short(distance)),
        ),
        [ESCAPE, opcode, a, b, c, d, ..] if opcode & 0xf0 == LONG_BRANCH => (
            6,
            Flow::Branch(Condition((opcode & 0xf).into()), long(6, [a, b, c, d])),
        ),
        [RETURN, ..] => (1, Flow::Return),
        _ => return None,
    };
    Some(Instruction {
        address,
        size,
        flow,
        operands: [None; 2],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::x86_64::decode::{decode_one, decode_raw};
    use crate::arch::x86_64::fingerprint::decoded_parts;
    use crate::arch::x86_64::liveness::{STATUS_FLAGS, overwritten_flags};

    #[test]
    fn every_branch_agrees_with_the_decoder() {
        let mut branches = 0;
        for start in (0..=u16::MAX).map(u16::to_be_bytes) {
            for rest in [[0x11; 4], [0xf3; 4]] {
                let code = [&start[..], &rest].concat();
                if let Some(ours) = plain_branch(&code, 0x1000) {
                    let theirs = decode_one(&code, 0x1000);
                    assert_eq!(
                        (ours.size, ours.flow),
                        (theirs.size, theirs.flow),
                        "{code:02x?}"
                    );
                    branches += 1;
                }
            }
        }
        assert_eq!(branches, 2 * (20 * 256 + 16));
    }

    #[test]
    fn every_form_agrees_with_the_decoder() {
        let mut plain = 0;
        let prefixes: [&[u8]; 5] = [&[], &[0x40], &[0x43], &[0x48], &[0x4f]];
        let escapes: [&[u8]; 2] = [&[], &[0x0f]];
        for start in prefixes
            .iter()
            .flat_map(|prefix| escapes.map(|escape| [prefix, escape].concat()))
        {
            for ([opcode, operands], scaled) in (0..=u16::MAX)
                .map(u16::to_be_bytes)
                .flat_map(|pair| [0x24, 0xc5].map(|scaled| (pair, scaled)))
            {
                let code = [&start[..], &[opcode, operands, scaled], &[0x11; 16]].concat();
                for absolute in [0..0, 0x1100_0000..0x1200_0000] {
                    let Some(size) = plain_size(&code, &absolute) else {
                        continue;
                    };
                    let mut found = Vec::new();
                    decode_raw(&code[..size], 0, &absolute, |one, _| {
                        found.push((
                            one.size.into(),
                            one.flow,
                            one.operands.iter().flatten().count(),
                        ))
                    });
                    assert_eq!(found, [(size, Flow::Next, 0)], "{code:02x?}");
                    let numbers = super::plain(code.first_chunk().unwrap()).unwrap().numbers;
                    assert_eq!(
                        decoded_parts(&code[..size]),
                        (size, Some(numbers)),
                        "{code:02x?}"
                    );
                    if let Some((_, usage)) = plain_flag_use(&code) {
                        let raw = iced_x86::Decoder::new(64, &code, 0).decode();
                        let written = u32::from(usage == FlagUse::Overwrites) * STATUS_FLAGS;
                        let found = (raw.rflags_read(), overwritten_flags(&raw));
                        assert_eq!(found, (0, written), "{code:02x?}");
                    }
                    plain += 1;
                }
            }
        }
        assert!(plain > 500_000, "{plain}");
    }
}
