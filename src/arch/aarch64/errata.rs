//! The two errata of the Cortex-A53 that moving code can bring on, as Arm's errata notice describes them.
//!
//! 835769: a 64-bit multiply-accumulate may go wrong straight after a load or a store. A `nop` goes between.
//!
//! 843419: an access may use a wrong address if its base comes from an `adrp` in a page's last two words, and another
//! access follows that `adrp` at once. Fragments are placed so that no such sequence starts there.

use super::abi::ZERO;
use super::word::{PAGE_SIZE, SIZE, Word, words};

/// Each sequence rules out two of a page's 1,024 places. A function with this many gets a `nop` in each instead.
pub const SEQUENCE_LIMIT: usize = 256;

pub fn is_wide_accumulation(word: Word) -> bool {
    word.is(0xff00_0000, 0x9b00_0000) && matches!(word.bits(21, 3), 0 | 1 | 5) && word.ra() != ZERO
}

/// Whether `words` start with a sequence of erratum 843419.
pub fn starts_sequence(words: &[Word]) -> bool {
    let [page, access, rest @ ..] = words else {
        return false;
    };
    page.is_adrp()
        && access.is_memory()
        && rest
            .iter()
            .take(2)
            .any(|it| it.is_plain_access() && it.rn() == page.rd())
}

pub fn can_stand_at(code: &[u8], address: u64) -> bool {
    let is_hit = |offset: usize| starts_sequence(&Vec::from_iter(words(&code[offset..]).take(4)));
    [SIZE, 2 * SIZE].into_iter().all(|from_end| {
        let first = address.wrapping_add(from_end).wrapping_neg() % PAGE_SIZE;
        !(first as usize..code.len())
            .step_by(PAGE_SIZE as usize)
            .any(is_hit)
    })
}
