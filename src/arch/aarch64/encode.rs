//! Branches, calls, and what stands in for an instruction that would be out of reach.

use std::ops::RangeInclusive;

use rbolt_passes::layout::cdsplit::BranchSizes;

use super::abi::LINK;
use super::word::{PAGE_SIZE, SIZE, Word, words};
use super::{AArch64, errata, make};
use crate::arch::{Encode, Promotion};
use crate::ir::{Blank, Condition, Field, Register, Snippet};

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

/// A call is about to overwrite the link register, so that can hold the comparison.
impl Promotion for AArch64 {
    /// The entry leaves the slot's address in `x16` for the lazy binder. One that authenticates the target is kept.
    fn call_through_slot(&self, stub: &[u8]) -> Option<Snippet> {
        const JUMP: u32 = 0xd61f_0220;
        const CALL: u32 = 0xd63f_0220;
        let mut words = words(stub).skip_while(|it| it.is_bti());
        let [page, load, sum, jump] = [words.next()?, words.next()?, words.next()?, words.next()?];
        let offset = u64::from(load.bits(10, 12)) * 8;
        let is_plain = page.is_adrp()
            && page.rd() == 16
            && offset < PAGE_SIZE
            && load.0 == make::access(make::LOAD, 17, 16, offset)
            && sum.0 == make::add(16, 16, offset as i32)
            && jump.0 == JUMP;
        is_plain.then(|| make::with_address(16, &[make::access(make::LOAD, 17, 16, 0), CALL]))
    }

    fn slot_call_size(&self) -> usize {
        4 * SIZE as usize
    }

    fn fits_in_comparison(&self, _: u64) -> bool {
        true
    }

    fn compare_target(&self, code: &[u8], _: bool) -> Option<Vec<Snippet>> {
        let call = Word::first_of(code);
        let difference = make::with(make::XOR, LINK, LINK, call.rn());
        (call.is(0xffff_fc1f, 0xd63f_0000) && call.rn() < LINK)
            .then(|| vec![make::with_address(LINK, &[difference])])
    }

    fn equal(&self) -> Condition {
        make::if_zero(LINK)
    }

    fn ends_with_unread_flags(&self, _: &[u8]) -> bool {
        false
    }
}
