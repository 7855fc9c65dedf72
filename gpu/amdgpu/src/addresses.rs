//! Follows addresses through scalar registers.
//!
//! A branch reaches only 128 KiB. Farther jumps, and calls, read the program counter into a pair
//! of registers, add a constant to it in one or two steps, and jump through the pair.

use super::decode::{Effect, Operand, Width};

const REGISTER_COUNT: usize = 128;

/// The scalar registers whose values are known, within one run of straight code.
pub struct Registers {
    values: [u32; REGISTER_COUNT],
    is_known: u128,
    carry: Option<bool>,
}

impl Default for Registers {
    fn default() -> Self {
        Self {
            values: [0; REGISTER_COUNT],
            is_known: 0,
            carry: None,
        }
    }
}

impl Registers {
    pub fn forget_all(&mut self) {
        self.is_known = 0;
    }

    /// `next` is the address of the following instruction.
    pub fn apply(&mut self, effect: Effect, next: u64) {
        match effect {
            Effect::GetAddress(register) => self.set_pair(register, Some(next)),
            Effect::Write(register) => self.set_pair(register, None),
            Effect::Add {
                width,
                result,
                sources,
            } => self.add(width, result, sources),
            _ => {}
        }
    }

    pub fn pair(&self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Register(low) => {
                let high = self.word(Operand::Register(low + 1))?;
                Some(u64::from(high) << 32 | u64::from(self.word(operand)?))
            }
            Operand::Constant(value) => Some(value),
            Operand::Other => None,
        }
    }

    fn word(&self, operand: Operand) -> Option<u32> {
        match operand {
            Operand::Register(register) => {
                let value = self.values.get(usize::from(register))?;
                (self.is_known >> register & 1 == 1).then_some(*value)
            }
            Operand::Constant(value) => Some(value as u32),
            Operand::Other => None,
        }
    }

    fn set(&mut self, register: u8, value: Option<u32>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.is_known &= !(1 << register);
            self.is_known |= u128::from(value.is_some()) << register;
        }
    }

    fn set_pair(&mut self, low: u8, value: Option<u64>) {
        self.set(low, value.map(|value| value as u32));
        self.set(low + 1, value.map(|value| (value >> 32) as u32));
    }

    fn add(&mut self, width: Width, result: u8, [left, right]: [Operand; 2]) {
        let (subtracts, carry) = match width {
            Width::Low { subtracts } => (subtracts, Some(false)),
            Width::WithCarry { subtracts } => (subtracts, self.carry),
            Width::Pair => {
                let sum = self.pair(left).zip(self.pair(right));
                return self.set_pair(result, sum.map(|(left, right)| left.wrapping_add(right)));
            }
        };
        let known = self.word(left).zip(self.word(right)).zip(carry);
        let outcome = known.map(|((left, right), carry)| match subtracts {
            true => left.borrowing_sub(right, carry),
            false => left.carrying_add(right, carry),
        });
        self.set(result, outcome.map(|(value, _)| value));
        self.carry = outcome.map(|(_, carry)| carry);
    }
}
