//! Counts indirect calls and jumps by site and target, in a hash table with linear probing in the counter file.

use iced_x86::code_asm::*;

use super::{Assembled, Routines, STATE_SIZE, load_address};
use crate::arch::Sharing;
use crate::arch::x86_64::abi::RED_ZONE;
use crate::ir::counter_file::{LOST, SLOT_SIZE, SPILL, TABLE};

/// The golden ratio's fraction, which spreads nearby keys.
pub(super) const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

impl Routines<'_> {
    /// The key goes in `rcx` and the slot's place in `rdx`. The flags wait in `rax`, which is quicker than `popf`.
    pub(super) fn record(&self, a: &mut CodeAssembler) -> Assembled {
        let [
            mut inside,
            mut found,
            mut done,
            mut missed,
            mut search,
            mut settled,
        ] = [(); 6].map(|()| a.create_label());
        let is_atomic = self.sharing != Sharing::PerThread;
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
        let counters = self.state + STATE_SIZE;

        [rax, rcx, rdx, rsi]
            .into_iter()
            .try_for_each(|register| a.push(register))?;
        a.lahf()?;
        a.seto(al)?;
        let (site, target) = (rsp + 40, rsp + 48);
        a.mov(rcx, qword_ptr(target))?;
        load_address(a, rsi, self.image.start)?;
        a.sub(rcx, rsi)?;
        a.cmp(rcx, (self.image.end - self.image.start) as i32)?;
        a.jb(inside)?;
        a.xor(ecx, ecx)?;
        a.set_label(&mut inside)?;
        a.mov(rsi, qword_ptr(site))?;
        a.shl(rsi, 32)?;
        a.or(rcx, rsi)?;
        a.mov(rdx, MULTIPLIER)?;
        a.imul_2(rdx, rcx)?;
        a.shr(rdx, 64 - self.table_bits)?;
        a.shl(rdx, SLOT_SIZE.ilog2())?;
        if self.sharing == Sharing::Striped {
            self.add_stripe(a, rdx)?;
        }
        load_address(a, rsi, counters)?;
        a.add(rdx, rsi)?;
        a.cmp(rcx, word(key))?;
        a.jne(missed)?;
        a.set_label(&mut found)?;
        increment(a, count)?;
        a.set_label(&mut done)?;
        // This overflows if `seto` gave 1.
        a.add(al, 0x7f)?;
        a.sahf()?;
        [rsi, rdx, rcx, rax]
            .into_iter()
            .try_for_each(|register| a.pop(register))?;
        a.ret_1(16 + RED_ZONE)?;

        // `rsi` is how far the search has gone, and comes back to 0 when it has tried every slot.
        a.set_label(&mut missed)?;
        a.push(rax)?;
        a.xor(esi, esi)?;
        a.set_label(&mut search)?;
        a.xor(eax, eax)?;
        let tried = word(rdx + rsi + TABLE as i32);
        if is_atomic {
            a.lock().cmpxchg(tried, rcx)?
        } else {
            a.cmpxchg(tried, rcx)?
        }
        a.je(settled)?;
        a.cmp(rax, rcx)?;
        a.je(settled)?;
        a.add(rsi, SLOT_SIZE as i32)?;
        a.and(rsi, (SPILL * SLOT_SIZE - 1) as i32)?;
        a.jnz(search)?;
        load_address(a, rdx, counters)?;
        increment(a, rdx + LOST as i32)?;
        a.pop(rax)?;
        a.jmp(done)?;
        a.set_label(&mut settled)?;
        a.add(rdx, rsi)?;
        a.pop(rax)?;
        a.jmp(found)
    }
}
