//! One instruction, and its fields. The masks are those of the Arm Architecture Reference Manual, chapter C4.

use super::abi::ZERO;
use super::make::NOP;
use crate::elf::Binary;
use crate::ir::{Condition, Flow};

pub const SIZE: u64 = 4;
/// That of `adrp`.
pub const PAGE_SIZE: u64 = 0x1000;

/// The top two bits of a [`Condition`]. Below them is a register or a condition code, and then for `tbz` the bit.
pub const ON_FLAGS: u16 = 0;
pub const ON_ZERO: u16 = 1 << 14;
pub const ON_BIT: u16 = 2 << 14;
pub const KIND: u16 = 3 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word(pub u32);

/// A load or a store of one or two registers.
#[derive(Clone, Copy)]
pub struct Access {
    pub base: u8,
    /// `None` if a register is added.
    pub offset: Option<i64>,
    /// What is then added to the base register.
    pub writeback: Option<i64>,
    /// Of each register's data.
    pub size: u8,
    pub is_store: bool,
    /// These are the zero register where the data is not a general one's.
    pub first: u8,
    pub second: Option<u8>,
}

pub fn words(code: &[u8]) -> impl Iterator<Item = Word> + Clone {
    (code.as_chunks().0.iter()).map(|&bytes| Word(u32::from_le_bytes(bytes)))
}

impl Word {
    /// Where there is none, it is the undefined instruction.
    pub fn first_of(code: &[u8]) -> Self {
        words(code).next().unwrap_or(Self(0))
    }

    pub fn at(binary: &Binary, address: u64) -> Self {
        Self::first_of(binary.read(address, SIZE).unwrap_or_default())
    }

    pub fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    pub fn bits(self, first: u32, count: u32) -> u32 {
        self.0 >> first & !(u32::MAX << count)
    }

    pub fn has(self, bit: u32) -> bool {
        self.bits(bit, 1) != 0
    }

    fn signed(self, first: u32, count: u32) -> i64 {
        ((self.0 << (32 - first - count)) as i32 >> (32 - count)).into()
    }

    pub fn rd(self) -> u8 {
        self.bits(0, 5) as u8
    }

    pub fn rn(self) -> u8 {
        self.bits(5, 5) as u8
    }

    pub fn ra(self) -> u8 {
        self.bits(10, 5) as u8
    }

    pub fn rm(self) -> u8 {
        self.bits(16, 5) as u8
    }

    pub fn is_adr(self) -> bool {
        self.is(0x9f00_0000, 0x1000_0000)
    }

    pub fn is_adrp(self) -> bool {
        self.is(0x9f00_0000, 0x9000_0000)
    }

    /// A load or a prefetch at a distance from itself.
    pub fn is_literal(self) -> bool {
        self.is(0x3b00_0000, 0x1800_0000)
    }

    pub fn is_bti(self) -> bool {
        self.is(0xffff_ff3f, 0xd503_241f)
    }

    /// Of any kind.
    pub fn is_memory(self) -> bool {
        self.is(0x0a00_0000, 0x0800_0000)
    }

    /// With an unsigned offset, which is the form that takes an address's low bits.
    pub fn is_plain_access(self) -> bool {
        self.is(0x3b00_0000, 0x3900_0000)
    }

    pub fn is_indexed_access(self) -> bool {
        self.is(0x3b20_0c00, 0x3820_0800)
    }

    pub fn is_exclusive(self) -> bool {
        self.is(0x3fa0_0000, 0x0800_0000) || self.is(0xbfa0_0000, 0x8820_0000)
    }

    /// What `adr`, `adrp` or a literal load at `address` names.
    pub fn named_address(self, address: u64) -> Option<u64> {
        let distance = self.signed(5, 19) << 2;
        let exact = distance | i64::from(self.bits(29, 2));
        if self.is_adrp() {
            Some((address & !(PAGE_SIZE - 1)).wrapping_add_signed(exact << 12))
        } else if self.is_adr() {
            Some(address.wrapping_add_signed(exact))
        } else {
            (self.is_literal()).then(|| address.wrapping_add_signed(distance))
        }
    }

    /// If it sets all of `rd` to a register plus a constant: those two. Register 31 is the stack pointer.
    pub fn sum(self) -> Option<(u8, i64)> {
        if self.is(0xffe0_ffe0, 0xaa00_03e0) && self.rm() != ZERO && self.rd() != ZERO {
            return Some((self.rm(), 0));
        }
        let constant = self.constant() as i64;
        (self.is(0xbf80_0000, 0x9100_0000))
            .then(|| (self.rn(), if self.has(30) { -constant } else { constant }))
    }

    /// That of `add`, `sub` or `cmp`.
    pub fn constant(self) -> u64 {
        u64::from(self.bits(10, 12)) << (12 * self.bits(22, 1))
    }

    /// A 64-bit `add` of a shifted or an extended register.
    pub fn is_register_sum(self) -> bool {
        self.is(0xffc0_0000, 0x8b00_0000)
    }

    pub fn access(self) -> Option<Access> {
        let is_vector = self.has(26);
        let general = |register| if is_vector { ZERO } else { register };
        let (size, opcode) = (self.bits(30, 2), self.bits(22, 2));
        let mut access = Access {
            base: self.rn(),
            offset: None,
            writeback: None,
            size: 0,
            is_store: !self.has(22),
            first: general(self.rd()),
            second: None,
        };
        let (offset, mode) = if self.is(0x3a00_0000, 0x2800_0000) {
            // These store a tag too, or are of later versions.
            if size == 3 || (size, is_vector, self.has(22)) == (1, false, false) {
                return None;
            }
            access.size = 4 << if is_vector { size } else { size >> 1 };
            access.second = Some(general(self.ra()));
            (
                self.signed(15, 7) * i64::from(access.size),
                self.bits(23, 2),
            )
        } else if self.is(0x3a00_0000, 0x3800_0000) {
            access.size = if is_vector && opcode >= 2 {
                16
            } else {
                1 << size
            };
            access.is_store &= is_vector || opcode == 0;
            // A prefetch has no data.
            if (size, opcode) == (3, 2) {
                access.first = ZERO;
            }
            match (self.has(24), self.has(21)) {
                (true, _) => (i64::from(self.bits(10, 12)) * i64::from(access.size), 0),
                (false, false) => (self.signed(12, 9), self.bits(10, 2)),
                (false, true) => return self.is_indexed_access().then_some(access),
            }
        } else {
            return None;
        };
        access.offset = Some(if mode == 1 { 0 } else { offset });
        access.writeback = (mode & 1 != 0).then_some(offset);
        Some(access)
    }

    /// It doesn't tell data from code.
    #[inline]
    pub fn flow(self, address: u64) -> Flow {
        if !self.is(0x1c00_0000, 0x1400_0000) {
            return if self.is(0xffff_0000, 0) {
                Flow::Trap
            } else {
                Flow::Next
            };
        }
        let target = |first, count| address.wrapping_add_signed(self.signed(first, count) << 2);
        let tested =
            self.bits(24, 1) as u16 | u16::from(self.rd()) << 1 | (self.bits(31, 1) as u16) << 6;
        match self.0 {
            word if word >> 26 == 0x05 => Flow::Jump(target(0, 26)),
            word if word >> 26 == 0x25 => Flow::Call(target(0, 26)),
            _ if self.is(0xff00_000e, 0x5400_000e) => Flow::Jump(target(5, 19)),
            _ if self.is(0xff00_0000, 0x5400_0000) => {
                Flow::Branch(Condition(ON_FLAGS | u16::from(self.rd())), target(5, 19))
            }
            _ if self.is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(Condition(ON_ZERO | tested), target(5, 19))
            }
            _ if self.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(
                Condition(ON_BIT | tested | (self.bits(19, 5) as u16) << 7),
                target(5, 14),
            ),
            _ if self.is(0x7e00_0000, 0x7400_0000) => Flow::RareBranch(target(5, 9)),
            NOP => Flow::Padding,
            _ if self.is_bti() => Flow::BranchMark,
            // `paciasp` and `pacibsp`.
            0xd503_233f | 0xd503_237f => Flow::ActiveMark,
            _ if self.is(0xfeff_0000, 0xd61f_0000) => Flow::IndirectJump,
            _ if self.is(0xfeff_0000, 0xd63f_0000) => Flow::IndirectCall,
            _ if self.is(0xffff_0000, 0xd65f_0000) => Flow::Return,
            _ if self.is(0xffe0_001f, 0xd400_0001) => Flow::SystemCall,
            _ if self.is(0xff00_0000, 0xd400_0000) => Flow::Trap,
            _ if self.is(0xff00_0000, 0xd500_0000) => Flow::Next,
            _ => Flow::Invalid,
        }
    }
}
