//! The results and flags of integer operations.

use iced_x86::{ConditionCode, Mnemonic};

use super::{cut, extend};

#[derive(Clone, Copy)]
pub struct Flags {
    pub carry: bool,
    zero: bool,
    sign: bool,
    overflow: bool,
}

impl Flags {
    pub fn from_register(flags: u64) -> Self {
        let [carry, zero, sign, overflow] = [0, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
        Self {
            carry,
            zero,
            sign,
            overflow,
        }
    }

    pub fn holds(self, condition: ConditionCode) -> Option<bool> {
        let is_less = self.sign != self.overflow;
        // iced numbers the conditions in opcode order, from 1; every second is the opposite of the one before.
        let number = (condition as u8).checked_sub(1)?;
        let value = match number / 2 {
            0 => self.overflow,
            1 => self.carry,
            2 => self.zero,
            3 => self.carry || self.zero,
            4 => self.sign,
            5 => return None,
            6 => is_less,
            _ => is_less || self.zero,
        };
        Some(value != (number % 2 == 1))
    }
}

/// An operation on two values of `size` bytes, of which one with a single source reads `right`.
/// Flags that compilers don't read after it may be wrong.
pub fn calculate(
    mnemonic: Mnemonic,
    [left, right]: [u64; 2],
    carry_in: bool,
    size: usize,
) -> (u64, Flags) {
    use Mnemonic::*;
    let (left, right, width) = (cut(left, size), cut(right, size), 8 * size as u64);
    let signed = |value| i128::from(extend(value, size) as i64);
    let distance = right & if size == 8 { 63 } else { 31 };
    let rotated = |by: u64| ((u128::from(left) << width | u128::from(left)) >> by) as u64;
    let (mut carry, mut overflow) = (false, false);
    let mut exactly = |operation: &dyn Fn(i128, i128) -> i128| {
        let plain = operation(left.into(), right.into());
        carry = plain != cut(plain as u64, size).into();
        overflow = operation(signed(left), signed(right)) != signed(plain as u64);
        plain as u64
    };
    let result = match mnemonic {
        Add | Adc | Inc => exactly(&|left, right| left + right + i128::from(carry_in)),
        Sub | Sbb | Cmp | Dec => exactly(&|left, right| left - right - i128::from(carry_in)),
        Neg => exactly(&|_, right| -right),
        Imul => exactly(&i128::wrapping_mul),
        Or => left | right,
        Xor => left ^ right,
        Not => !right,
        Shl => left << distance,
        Shr => left >> distance,
        Sar => (signed(left) >> distance) as u64,
        Rol => rotated(width - distance % width),
        Ror => rotated(distance % width),
        Bt => left,
        Bts => left | 1 << distance,
        Btr => left & !(1 << distance),
        Btc => left ^ 1 << distance,
        Bsf | Bsr if right == 0 => left,
        Bsf | Tzcnt => width.min(right.trailing_zeros().into()),
        Bsr => right.ilog2().into(),
        Lzcnt => u64::from(right.leading_zeros()) + width - 64,
        Popcnt => right.count_ones().into(),
        Bswap => right.swap_bytes() >> (64 - width),
        _ => left & right,
    };
    let flags = Flags {
        carry: match mnemonic {
            Bt | Bts | Btr | Btc => left >> distance & 1 == 1,
            Shr | Sar => u128::from(left) << 1 >> distance & 1 == 1,
            Shl => u128::from(left) << distance >> width & 1 == 1,
            Tzcnt | Lzcnt => right == 0,
            Imul => overflow,
            _ => carry,
        },
        zero: match mnemonic {
            Bsf | Bsr => right == 0,
            _ => cut(result, size) == 0,
        },
        sign: signed(result) < 0,
        overflow,
    };
    (cut(result, size), flags)
}

/// The new `rax` and `rdx` after a multiplication or a division with one operand. `None` if it traps.
pub fn calculate_wide(
    mnemonic: Mnemonic,
    low: u64,
    high: Option<u64>,
    operand: u64,
    size: usize,
) -> Option<[u64; 2]> {
    let width = 8 * size;
    let is_signed = matches!(mnemonic, Mnemonic::Imul | Mnemonic::Idiv);
    let wide = |value| match is_signed {
        true => i128::from(extend(value, size) as i64),
        false => i128::from(cut(value, size)),
    };
    if matches!(mnemonic, Mnemonic::Mul | Mnemonic::Imul) {
        let product = wide(low).wrapping_mul(wide(operand));
        return Some([product as u64, (product >> width) as u64]);
    }
    let dividend = wide(high?) << width | i128::from(cut(low, size));
    let quotient = match is_signed {
        true => dividend.checked_div(wide(operand))? as u64,
        false => (dividend as u128).checked_div(wide(operand) as u128)? as u64,
    };
    Some([quotient, low.wrapping_sub(quotient.wrapping_mul(operand))])
}
