//! Branches, calls, and what stands in for an instruction that would be out of reach.

use std::ops::RangeInclusive;

use rbolt_passes::layout::cdsplit::BranchSizes;

use super::word::{SIZE, Word};
use super::{AArch64, errata, make};
use crate::arch::Encode;
use crate::ir::{Blank, Condition, Field, Flow, Register, Snippet};

const WORD: u32 = SIZE as u32;
/// A long conditional branch is the inverse one over a jump, or a short one to a veneer.
const SIZES: BranchSizes = BranchSizes {
    short_jump: WORD,
    long_jump: WORD,
    short_branch: WORD,
    long_branch: 2 * WORD,
    short_reach: 32 << 10,
};
/// What takes the place of a literal load of 4 bytes, of 8, and of 4 with a sign.
const LOADS: [u32; 3] = [0xb940_0000, make::LOAD, 0xb980_0000];

impl Encode for AArch64 {
    fn branch_sizes(&self) -> BranchSizes {
        SIZES
    }

    /// It pays where the working set only just overflows the cache. Any weight from 4 to 40 does about as well.
    fn packing_weight(&self) -> Option<f64> {
        Some(12.0)
    }

    fn branch_size(&self, condition: Option<Condition>, is_long: bool) -> u32 {
        if condition.is_some() && is_long {
            SIZES.long_branch
        } else {
            WORD
        }
    }

    fn short_reach(&self, condition: Option<Condition>) -> RangeInclusive<i64> {
        let reach = 2 << condition.map_or(26, make::distance_bits);
        -reach - SIZE as i64..=reach - 2 * SIZE as i64
    }

    fn put_branch(
        &self,
        out: &mut Vec<u8>,
        condition: Option<Condition>,
        is_long: bool,
        displacement: i32,
    ) {
        let distance = displacement + WORD as i32;
        let words: &[u32] = match condition {
            None => &[make::jump(distance)],
            Some(it) if is_long => &[
                make::branch(it.inverse(), 2 * WORD as i32),
                make::jump(distance),
            ],
            Some(it) => &[make::branch(it, distance)],
        };
        out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }

    fn far_field(&self) -> Blank {
        Blank {
            field: Field::Branch26,
            from_end: SIZE as u8,
        }
    }

    fn branch_field(&self, condition: Condition) -> Option<Blank> {
        (make::distance_bits(condition) == 19).then_some(Blank {
            field: Field::Branch19,
            from_end: SIZE as u8,
        })
    }

    fn reach_between_fragments(&self) -> u64 {
        1 << 20
    }

    fn skipping_condition(&self, code: &[u8]) -> Option<Condition> {
        match Word::first_of(code).flow(0) {
            Flow::Branch(it, to) if to == 2 * SIZE && code.len() == SIZE as usize => Some(it),
            _ => None,
        }
    }

    fn call(&self) -> Snippet {
        make::starting_with(Field::Branch26, &[make::BL])
    }

    fn jump(&self) -> Snippet {
        make::starting_with(Field::Branch26, &[make::B])
    }

    /// A word of these is `udf`.
    fn trap_byte(&self) -> u8 {
        0
    }

    fn instruction_alignment(&self) -> u32 {
        WORD
    }

    fn load_address(&self, register: Register) -> Snippet {
        make::with_address(register.0, &[])
    }

    fn load_number(&self, register: Register, value: i32) -> Snippet {
        make::plain(&make::number(register.0, i64::from(value) as u64))
    }

    fn changes_flags(&self) -> bool {
        false
    }

    fn widened(&self, code: &[u8]) -> Option<Snippet> {
        let (word, to) = (Word::first_of(code), Word::first_of(code).rd());
        Some(match word.is_adr() {
            true => make::with_address(to, &[]),
            false => make::with_address(
                to,
                &[make::access(
                    *LOADS.get(word.bits(30, 2) as usize)?,
                    to,
                    to,
                    0,
                )],
            ),
        })
    }

    fn can_stand_at(&self, code: &[u8], address: u64) -> bool {
        errata::can_stand_at(code, address)
    }
}
