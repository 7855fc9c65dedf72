//! Where in a run of code a timer is likely to find the program. The times are those of x86-64, as none were measured on Arm.

use super::AArch64;
use super::word::{KIND, ON_BIT, ON_ZERO, SIZE, words};
use crate::arch::Sampling;
use crate::arch::sampling::{CALL_TIME, EQUAL_CHANCE, LOAD_TIME, NEGATIVE_CHANCE, PLAIN_TIME};
use crate::ir::{Condition, Flow};

const EQUAL: u16 = 0;
const MINUS: u16 = 4;

impl Sampling for AArch64 {
    fn reported_times(
        &self,
        code: &[u8],
        address: u64,
        arrival: f64,
        visit: &mut dyn FnMut(u64, f64),
    ) {
        let mut time = arrival;
        for (address, word) in (address..).step_by(SIZE as usize).zip(words(code)) {
            visit(address, time);
            time = match word.flow(address) {
                Flow::Call(_) | Flow::IndirectCall => CALL_TIME,
                _ if word.is_memory() && word.access().is_none_or(|it| !it.is_store) => LOAD_TIME,
                _ => PLAIN_TIME,
            };
        }
    }

    fn chance(&self, Condition(code): Condition) -> f64 {
        let is_sign = code >> 7 & 31 == 31;
        // Of the condition with an even code.
        let chance = match (code & KIND, code & 14) {
            (ON_ZERO, _) => EQUAL_CHANCE,
            (ON_BIT, _) if is_sign => 1.0 - NEGATIVE_CHANCE,
            (ON_BIT, _) => EQUAL_CHANCE,
            (_, EQUAL) => EQUAL_CHANCE,
            (_, MINUS) => NEGATIVE_CHANCE,
            _ => 0.5,
        };
        if code & 1 == 0 { chance } else { 1.0 - chance }
    }
}
