//! Counts indirect calls and jumps by site and target, in a hash table with linear probing in the counter file.

use iced_x86::code_asm::*;

use super::file::{LOST, SLOT_SIZE, SPILL, TABLE};
use super::{Assembled, Runtime, STATE_SIZE, load_address};
use crate::x86::probe::{RED_ZONE, Sharing};

/// The golden ratio's fraction, which spreads nearby keys.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

impl Runtime {
    /// The key goes in `rcx` and the slot's place in `rdx`.
    pub(super) fn record(&self, a: &mut CodeAssembler, keeps_flags: bool) -> Assembled {
        let [mut inside, mut found, mut done, mut missed, mut search] =
            [(); 5].map(|()| a.create_label());
        let is_atomic = self.sharing == Sharing::Atomic;
        let word = |operand: AsmMemoryOperand| {
            if is_atomic {
                qword_ptr(operand)
            } else {
                qword_ptr(operand).gs()
            }
        };
        let increment = |a: &mut CodeAssembler, operand| {
            if is_atomic {
                a.lock().inc(word(operand))
            } else {
                a.inc(word(operand))
            }
        };
        let (key, count) = (rdx + TABLE as i32, rdx + (TABLE as i32 + 8));

        if keeps_flags {
            a.pushfq()?;
        }
        [rax, rcx, rdx]
            .into_iter()
            .try_for_each(|register| a.push(register))?;
        let site = if keeps_flags { 40 } else { 32 };
        a.mov(rcx, qword_ptr(rsp + (site + 8)))?;
        load_address(a, rax, self.image.start)?;
        a.sub(rcx, rax)?;
        a.cmp(rcx, (self.image.end - self.image.start) as i32)?;
        a.jb(inside)?;
        a.xor(ecx, ecx)?;
        a.set_label(&mut inside)?;
        a.mov(rax, qword_ptr(rsp + site))?;
        a.shl(rax, 32)?;
        a.or(rcx, rax)?;
        a.mov(rdx, MULTIPLIER)?;
        a.imul_2(rdx, rcx)?;
        a.shr(rdx, 64 - self.table_bits)?;
        a.shl(edx, SLOT_SIZE.ilog2())?;
        if is_atomic {
            load_address(a, rax, self.state + STATE_SIZE)?;
            a.add(rdx, rax)?;
        }
        a.cmp(rcx, word(key))?;
        a.jne(missed)?;
        a.set_label(&mut found)?;
        increment(a, count)?;
        a.set_label(&mut done)?;
        [rdx, rcx, rax]
            .into_iter()
            .try_for_each(|register| a.pop(register))?;
        if keeps_flags {
            a.popfq()?;
        }
        a.ret_1(16 + RED_ZONE)?;

        // The site's word on the stack now counts the slots left to try.
        a.set_label(&mut missed)?;
        a.mov(dword_ptr(rsp + site), SPILL as u32)?;
        a.set_label(&mut search)?;
        a.xor(eax, eax)?;
        if is_atomic {
            a.lock().cmpxchg(word(key), rcx)?
        } else {
            a.cmpxchg(word(key), rcx)?
        }
        a.je(found)?;
        a.cmp(rax, rcx)?;
        a.je(found)?;
        a.add(rdx, SLOT_SIZE as i32)?;
        a.dec(dword_ptr(rsp + site))?;
        a.jnz(search)?;
        if is_atomic {
            load_address(a, rdx, self.state + STATE_SIZE)?
        } else {
            a.xor(edx, edx)?
        }
        increment(a, rdx + LOST as i32)?;
        a.jmp(done)
    }
}
