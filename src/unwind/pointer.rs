//! The `DW_EH_PE` pointer encodings.

use crate::base::bytes::Cursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Encoding(pub u8);

impl Encoding {
    pub const ABSOLUTE: Self = Self(0x00);
    pub const ULEB128: Self = Self(0x01);
    pub const RELATIVE_32: Self = Self(0x1b);
    pub const OMITTED: Self = Self(0xff);

    pub fn is_relative(self) -> bool {
        self.0 & 0x70 == 0x10
    }

    pub fn is_indirect(self) -> bool {
        self.0 & 0x80 != 0
    }

    /// That of the same size which counts from nothing.
    pub fn of_number(self) -> Self {
        Self(self.0 & 0x0f)
    }

    /// `None` for the LEB128 forms, and for unknown ones.
    pub fn size(self) -> Option<usize> {
        match self.0 & 0x0f {
            0x2 | 0xa => Some(2),
            0x3 | 0xb => Some(4),
            0x0 | 0x4 | 0xc => Some(8),
            _ => None,
        }
    }

    /// Reads the number alone, relative to nothing.
    pub fn read_number(self, cursor: &mut Cursor) -> Option<u64> {
        Some(match self.0 & 0x0f {
            0x0 | 0x4 | 0xc => cursor.u64()?,
            0x1 => cursor.uleb()?,
            0x2 => cursor.u16()?.into(),
            0x3 => cursor.u32()?.into(),
            0x9 => cursor.sleb()? as u64,
            0xa => cursor.u16()? as i16 as u64,
            0xb => cursor.u32()? as i32 as u64,
            _ => return None,
        })
    }

    /// Reads an address, without following an indirection. Zero is null in every encoding.
    pub fn read(self, cursor: &mut Cursor) -> Option<u64> {
        let place = cursor.address();
        match (self.read_number(cursor)?, self.0 & 0x70) {
            (0, _) => Some(0),
            (value, 0x00) => Some(value),
            (value, 0x10) => Some(place.wrapping_add(value)),
            _ => None,
        }
    }

    /// Writes `target` at the start of `field`, which is loaded at `place`. `None` if it is out of reach.
    pub fn write(self, field: &mut [u8], place: u64, target: u64) -> Option<()> {
        let size = self.size()?;
        let value = if self.is_relative() && target != 0 {
            target.wrapping_sub(place)
        } else {
            target
        };
        field[..size].copy_from_slice(&value.to_le_bytes()[..size]);
        (self.read(&mut Cursor::new(field, place)) == Some(target)).then_some(())
    }

    /// Appends `target` to `bytes`, which are loaded at `base`.
    pub fn append(self, bytes: &mut Vec<u8>, base: u64, target: u64) -> Option<()> {
        let start = bytes.len();
        bytes.resize(start + self.size()?, 0);
        self.write(&mut bytes[start..], base + start as u64, target)
    }
}
