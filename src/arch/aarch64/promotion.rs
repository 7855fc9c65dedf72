//! The instructions that take a call or a tail call more directly to its callee.

use super::abi::LINK;
use super::registers::bit;
use super::word::{PAGE_SIZE, SIZE, Word, words};
use super::{AArch64, make};
use crate::arch::{Promotion, TailCalls};
use crate::base::rules::Rule;
use crate::ir::{Condition, Flow, Register, Snippet};

/// `br x17` and `blr x17`.
const JUMP: u32 = 0xd61f_0220;
const CALL: u32 = 0xd63f_0220;
/// How far before a tail call its target may be copied. The verifier's search goes further.
const TWIN_REACH: usize = 16;

/// The entry leaves the slot's address in `x16` for the lazy binder. One that authenticates the target is kept.
fn through_slot(stub: &[u8], last: u32) -> Option<Snippet> {
    let mut words = words(stub).skip_while(|it| it.is_bti());
    let [page, load, sum, jump] = [words.next()?, words.next()?, words.next()?, words.next()?];
    let offset = u64::from(load.bits(10, 12)) * 8;
    let is_plain = page.is_adrp()
        && page.rd() == 16
        && offset < PAGE_SIZE
        && load.0 == make::access(make::LOAD, 17, 16, offset)
        && sum.0 == make::add(16, 16, offset as i32)
        && jump.0 == JUMP;
    is_plain.then(|| make::with_address(16, &[make::access(make::LOAD, 17, 16, 0), last]))
}

/// A call is about to overwrite the link register, so that can hold the comparison.
impl Promotion for AArch64 {
    fn call_through_slot(&self, stub: &[u8]) -> Option<Snippet> {
        through_slot(stub, CALL)
    }

    fn jump_through_slot(&self, stub: &[u8]) -> Option<Snippet> {
        through_slot(stub, JUMP)
    }

    fn slot_call_size(&self) -> usize {
        4 * SIZE as usize
    }

    fn fits_in_comparison(&self, _: u64) -> bool {
        true
    }

    fn compare_target(&self, code: &[u8], fixed: Option<u64>) -> Option<Vec<Snippet>> {
        let call = Word::first_of(code);
        (call.is(0xffff_fc1f, 0xd63f_0000) && call.rn() < LINK)
            .then(|| vec![make::difference(LINK, call.rn(), fixed)])
    }

    fn equal(&self) -> Condition {
        make::if_zero(LINK)
    }

    fn ends_with_unread_flags(&self, _: &[u8]) -> bool {
        false
    }
}

/// GCC copies the target to `x16`, as only that and `x17` may jump to a function's BTI mark.
impl TailCalls for AArch64 {
    fn twin_registers(&self, code: &[u8]) -> Option<(Register, Register)> {
        let mut words = Vec::from_iter(words(code));
        let target = words
            .pop()
            .filter(|it| it.is(0xffff_fc1f, 0xd61f_0000))?
            .rn();
        let mut changed = 0;
        for word in words.into_iter().rev().take(TWIN_REACH) {
            let twin = word.rm();
            if word.0 == make::copy(target, twin) && twin != target && twin.max(target) < LINK {
                let is_kept = changed & (bit(target) | bit(twin)) == 0;
                return (is_kept || Rule::TwinRegisters.is_off())
                    .then_some((Register(target), Register(twin)));
            }
            matches!(word.flow(0), Flow::Next | Flow::Padding | Flow::ActiveMark).then_some(())?;
            changed |= word.uses().writes;
        }
        None
    }

    fn compare(
        &self,
        scratch: Register,
        with: Register,
        fixed: Option<u64>,
    ) -> (Snippet, Condition) {
        let difference = make::difference(scratch.0, with.0, fixed);
        (difference, make::if_zero(scratch.0))
    }

    fn copy(&self, to: Register, from: Register) -> Snippet {
        make::plain(&[make::copy(to.0, from.0)])
    }
}
