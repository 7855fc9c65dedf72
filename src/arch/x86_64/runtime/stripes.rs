//! Counts in a library, which has no register to tell threads apart by. Their stacks do, well enough: the additions are
//! atomic, so any set is right, and threads that pick the same one only slow each other.

use iced_x86::code_asm::*;

use super::transfers::MULTIPLIER;
use super::{Assembled, Routines, STATE_SIZE, load_address};
use crate::arch::Sharing;
use crate::arch::x86_64::abi::RED_ZONE;

/// Stacks lie at least this many bits apart.
const STACK_BITS: u32 = 16;
const CALL_SIZE: u64 = 5;

impl Routines<'_> {
    /// Adds the offset of the thread's set to `place`. It changes `rsi` and the flags.
    pub(super) fn add_stripe(&self, a: &mut CodeAssembler, place: AsmRegister64) -> Assembled {
        a.mov(rsi, rsp)?;
        a.shr(rsi, STACK_BITS)?;
        a.imul_3(esi, esi, (MULTIPLIER >> 32) as i32)?;
        a.shr(esi, 32 - self.set_count.ilog2())?;
        a.imul_3(rsi, rsi, self.set_size as i32)?;
        a.add(place, rsi)
    }

    /// The probe has pushed the counter's distance from its call. The flags wait in `rax`.
    pub(super) fn count(&self, a: &mut CodeAssembler) -> Assembled {
        if self.sharing != Sharing::Striped {
            return Ok(());
        }
        [rax, rcx, rsi]
            .into_iter()
            .try_for_each(|register| a.push(register))?;
        a.lahf()?;
        a.seto(al)?;
        let (counters, return_address, distance) = (self.state + STATE_SIZE, rsp + 24, rsp + 32);
        a.mov(rcx, qword_ptr(return_address))?;
        a.add(rcx, qword_ptr(distance))?;
        load_address(a, rsi, counters + CALL_SIZE)?;
        a.sub(rcx, rsi)?;
        // This changes no offset, but bounds it for the verifier.
        a.and(ecx, (self.set_size.next_power_of_two() - 8) as i32)?;
        self.add_stripe(a, rcx)?;
        load_address(a, rsi, counters)?;
        a.lock().inc(qword_ptr(rsi + rcx))?;
        // This overflows if `seto` gave 1.
        a.add(al, 0x7f)?;
        a.sahf()?;
        [rsi, rcx, rax]
            .into_iter()
            .try_for_each(|register| a.pop(register))?;
        a.ret_1(8 + RED_ZONE)
    }
}
