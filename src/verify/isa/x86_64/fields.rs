//! Finds the fields that hold addresses by the bytes just before them, without decoding.

use std::ops::RangeInclusive;

use super::abi::DISPLACEMENT_SIZE;
use crate::verify::image::Image;
use crate::verify::old_bytes::{Field, FieldKind, Region};

/// With a 32-bit displacement, as is `JMP`.
pub const CALL: u8 = 0xe8;
pub const JMP: u8 = 0xe9;
const LEA: u8 = 0x8d;
/// The first byte of a two-byte opcode.
const ESCAPE: u8 = 0x0f;
/// The second bytes of the conditional branches.
const JCC: RangeInclusive<u8> = 0x80..=0x8f;
/// The bits of a ModRM byte that describe its memory operand, and their value for one that counts from `rip`.
const MODRM_MEMORY: u8 = 0xc7;
const MODRM_RIP: u8 = 0x05;

pub fn field_at(kind: FieldKind, region: &Region, start: usize) -> Option<Field> {
    let is_there = match (kind, &region.old[..start]) {
        (FieldKind::Branch, [.., CALL | JMP]) | (FieldKind::AbsoluteAddress, _) => true,
        (FieldKind::Branch, [.., ESCAPE, opcode]) => JCC.contains(opcode),
        (FieldKind::RelativeAddress, [.., LEA, modrm]) => modrm & MODRM_MEMORY == MODRM_RIP,
        _ => false,
    };
    if !is_there {
        return None;
    }
    let read = |bytes: &[u8]| match kind {
        FieldKind::AbsoluteAddress => Some(u32::from_le_bytes(*bytes.first_chunk()?).into()),
        _ => displacement_target(bytes, region.address + start as u64),
    };
    Some(Field {
        size: DISPLACEMENT_SIZE,
        old: read(&region.old[start..])?,
        new: read(&region.new[start..])?,
    })
}

/// Whether a displacement at `place` would follow the opcode of `lea` and a ModRM byte.
pub fn may_be_in_lea(old: &Image, place: u64) -> bool {
    old.from(place.wrapping_sub(2)).first() == Some(&LEA)
}

/// If `code` starts with `opcodes` and a displacement: where that leads.
pub fn target_after(opcodes: &[u8], code: &[u8], address: u64) -> Option<u64> {
    displacement_target(code.strip_prefix(opcodes)?, address + opcodes.len() as u64)
}

/// A displacement counts from its own end.
fn displacement_target(field: &[u8], place: u64) -> Option<u64> {
    let distance = i32::from_le_bytes(*field.first_chunk()?);
    Some((place + DISPLACEMENT_SIZE as u64).wrapping_add_signed(distance.into()))
}
