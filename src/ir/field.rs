//! The ways in which code and data hold an address.

/// The page of [`Field::Page`], in bits. It is fixed by the instruction set, whatever pages the kernel uses.
const OFFSET_BITS: u32 = 12;

/// How an address is stored. Those in bit fields count from the start of their four-byte instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// 32 bits, counted from this many bytes past the field's end.
    Relative(u8),
    Absolute32,
    Absolute64,
    /// A distance in instructions, in the low 26 bits.
    Branch26,
    /// The same in the 19 bits from bit 5 on.
    Branch19,
    /// A distance in pages, as in `adrp`. The offset in the page is in another instruction, and never changes.
    Page,
    /// That, and the offset in the next instruction, as in `add`.
    PageAndOffset,
    /// The offset alone. The page may be taken anywhere before, so this is never written.
    Offset,
    /// A distance that reaches too little to be written for a copy, which gets other instructions.
    Near,
}

impl Field {
    pub fn size(self) -> u8 {
        match self {
            Self::Absolute64 | Self::PageAndOffset => 8,
            _ => 4,
        }
    }

    /// Whether it counts from the program counter, and so surely is an address.
    pub fn is_relative(self) -> bool {
        !matches!(self, Self::Absolute32 | Self::Absolute64)
    }

    /// Stores `target` in the field that starts `code`, which stands at `place`. `None` if that is out of reach.
    pub fn write(self, code: &mut [u8], place: u64, target: u64) -> Option<()> {
        match self {
            Self::Absolute64 => *code.first_chunk_mut()? = target.to_le_bytes(),
            Self::Absolute32 => put_bits(code, 0, 32, signed(target, 32)?)?,
            Self::Relative(tail) => {
                let distance = target.wrapping_sub(place + 4 + u64::from(tail));
                put_bits(code, 0, 32, signed(distance, 32)?)?
            }
            Self::Branch26 => {
                let distance = signed(target.wrapping_sub(place), 28).filter(|it| it % 4 == 0)?;
                put_bits(code, 0, 26, distance >> 2)?
            }
            Self::Branch19 => {
                let distance = signed(target.wrapping_sub(place), 21).filter(|it| it % 4 == 0)?;
                put_bits(code, 5, 19, distance >> 2)?
            }
            Self::Page => {
                let page = |address: u64| (address as i64 >> OFFSET_BITS) as u64;
                let pages = signed(page(target).wrapping_sub(page(place)), 21)?;
                put_bits(code, 29, 2, pages)?;
                put_bits(code, 5, 19, pages >> 2)?
            }
            Self::PageAndOffset => {
                Self::Page.write(code, place, target)?;
                put_bits(&mut code[4..], 10, OFFSET_BITS, target as u32)?
            }
            Self::Offset | Self::Near => return None,
        }
        Some(())
    }
}

/// The low half of `value`, if it is a signed number of so many bits.
fn signed(value: u64, bits: u32) -> Option<u32> {
    matches!(value as i64 >> (bits - 1), 0 | -1).then_some(value as u32)
}

fn put_bits(code: &mut [u8], first: u32, count: u32, value: u32) -> Option<()> {
    let (word, mask) = (code.first_chunk_mut()?, u32::MAX >> (32 - count) << first);
    *word = (u32::from_le_bytes(*word) & !mask | value << first & mask).to_le_bytes();
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(field: Field, place: u64, target: u64) -> bool {
        field.write(&mut [0; 8], place, target).is_some()
    }

    #[test]
    fn a_distance_counts_from_the_instruction_s_end_and_must_fit() {
        let mut code = [0; 5];
        assert_eq!(
            Field::Relative(1).write(&mut code, 0x1000, 0x1000),
            Some(())
        );
        assert_eq!(code, [0xfb, 0xff, 0xff, 0xff, 0]);
        assert!(fits(Field::Relative(0), 0, (1 << 31) + 3));
        assert!(!fits(Field::Relative(0), 0, (1 << 31) + 4));
        assert!(!fits(Field::Absolute32, 0, 1 << 31));
    }

    #[test]
    fn bit_fields_reach_as_far_as_their_bits() {
        assert!(fits(Field::Branch26, 0, (1 << 27) - 4) && fits(Field::Branch26, 1 << 27, 0));
        assert!(!fits(Field::Branch26, 0, 1 << 27) && !fits(Field::Branch26, 0, 2));
        assert!(fits(Field::Branch19, 1 << 20, 0) && !fits(Field::Branch19, 0, 1 << 20));
        assert!(fits(Field::Page, 0, (1 << 32) - 1) && !fits(Field::Page, 0xffc, 1 << 32));
    }
}
