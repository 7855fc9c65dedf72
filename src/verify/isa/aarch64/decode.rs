//! The forms of instruction that the proofs ask about.

use std::ops::Range;

use crate::verify::image::Image;
use crate::verify::isa::{Flow, Outline, Target};

pub const SIZE: u64 = 4;
pub const LINK: usize = 30;
/// In some fields it is the zero register instead.
pub const SP: usize = 31;
pub const NOP: u32 = 0xd503_201f;
pub const RET: u32 = 0xd65f_03c0;

/// Where there is no code, it is `udf #0`.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub word: u32,
}

/// A conditional branch.
pub struct Branch {
    /// Its word without the distance, and the bit there that inverts it.
    pub test: u32,
    pub inversion: u32,
    pub target: u64,
}

impl Instruction {
    #[inline]
    pub fn new(code: &[u8], address: u64) -> Self {
        let word = code.first_chunk().filter(|_| address.is_multiple_of(SIZE));
        Self {
            address,
            word: word.map_or(0, |&bytes| u32::from_le_bytes(bytes)),
        }
    }

    #[inline]
    pub fn read(image: &Image, address: u64) -> Self {
        Self::new(image.code_from(address), address)
    }

    pub fn end(self) -> u64 {
        self.address.wrapping_add(SIZE)
    }

    pub fn extent(self) -> Range<u64> {
        self.address..self.end()
    }

    pub fn matches(self, mask: u32, value: u32) -> bool {
        self.word & mask == value
    }

    /// Bits `high` down to `low`, as the manual writes them.
    pub fn field(self, high: u32, low: u32) -> u32 {
        self.word << (31 - high) >> (31 - high + low)
    }

    fn distance(self, high: u32, low: u32) -> i64 {
        4 * i64::from((self.word << (31 - high)) as i32 >> (31 - high + low))
    }

    /// The registers in its lowest five bits, the next five, the five after those, and bits 20 to 16.
    pub fn registers(self) -> [usize; 4] {
        [0, 5, 10, 16].map(|low| self.field(low + 4, low) as usize)
    }

    pub fn to(self) -> usize {
        self.registers()[0]
    }

    pub fn from(self) -> usize {
        self.registers()[1]
    }

    pub fn other(self) -> usize {
        self.registers()[3]
    }

    /// Of `b` or `bl`.
    pub fn far_target(self) -> Option<u64> {
        (self.field(30, 26) == 0b00101)
            .then(|| self.address.wrapping_add_signed(self.distance(25, 0)))
    }

    pub fn is_call(self) -> bool {
        self.field(31, 26) == 0b100101 || self.matches(0xfeff_0000, 0xd63f_0000)
    }

    pub fn branch(self) -> Option<Branch> {
        let (high, inversion) = match (self.field(31, 24), self.field(30, 25)) {
            (0x54, _) => (23, 1),
            (_, 0b011010) => (23, 1 << 24),
            (_, 0b011011) => (18, 1 << 24),
            _ => return None,
        };
        Some(Branch {
            test: self.word ^ self.field(high, 5) << 5,
            inversion,
            target: self.address.wrapping_add_signed(self.distance(high, 5)),
        })
    }

    pub fn is_landing_mark(self) -> bool {
        self.word | 0xc0 == 0xd503_24df
    }

    /// Whether it is a `bti` that a jump may land on.
    pub fn takes_jumps(self) -> bool {
        self.is_landing_mark() && self.field(7, 7) == 1
    }

    /// Of `adrp`.
    pub fn page(self) -> Option<u64> {
        let pages = self.distance(23, 5) + i64::from(self.field(30, 29));
        (self.matches(0x9f00_0000, 0x9000_0000))
            .then(|| (self.address >> 12).wrapping_add_signed(pages) << 12)
    }

    /// Of `adr`.
    pub fn near_address(self) -> Option<u64> {
        let distance = self.distance(23, 5) + i64::from(self.field(30, 29));
        (self.matches(0x9f00_0000, 0x1000_0000)).then(|| self.address.wrapping_add_signed(distance))
    }

    /// What a literal load reads.
    pub fn literal(self) -> Option<u64> {
        (self.matches(0x3b00_0000, 0x1800_0000))
            .then(|| self.address.wrapping_add_signed(self.distance(23, 5)))
    }

    /// Whether the same word would do something else at another address. The last three are `cb`, and the returns and
    /// authentications that name a label.
    pub fn is_position_dependent(self) -> bool {
        self.far_target().is_some()
            || self.branch().is_some()
            || self.matches(0x1f00_0000, 0x1000_0000)
            || self.literal().is_some()
            || self.field(30, 25) == 0b111010
            || self.field(31, 24) == 0x55
            || self.matches(0xffc0_001f, 0xf380_001f)
    }

    /// What a 64-bit `add` or `sub` of a number adds, without setting the flags.
    pub fn addend(self) -> Option<u64> {
        match self.field(31, 23) {
            0b100100010 => Some(self.number()),
            0b110100010 => Some(self.number().wrapping_neg()),
            _ => None,
        }
    }

    /// The number in an instruction of that class.
    pub fn number(self) -> u64 {
        u64::from(self.field(21, 10) << (12 * self.field(22, 22)))
    }

    /// Whether it is a 64-bit `mov` of [`Self::other`].
    pub fn is_move(self) -> bool {
        self.matches(0xffe0_ffe0, 0xaa00_03e0)
    }

    /// Whether it is the 64-bit operation with this top byte on two plain registers.
    pub fn is_operation(self, opcode: u32) -> bool {
        self.word & 0xffe0_fc00 == opcode
    }

    /// For a load or a store with an unsigned offset: that offset.
    pub fn offset(self) -> Option<u64> {
        let is_quad = self.field(26, 26) == 1 && self.field(23, 23) == 1;
        let scale = if is_quad { 4 } else { self.field(31, 30) };
        (self.matches(0x3b00_0000, 0x3900_0000)).then(|| u64::from(self.field(21, 10)) << scale)
    }

    /// For a push or a pop of two registers: the one at the lower address, and the other.
    pub fn pushed(self) -> Option<[usize; 2]> {
        (self.matches(0xffff_83e0, 0xa9bf_03e0)).then(|| [self.to(), self.registers()[2]])
    }

    pub fn popped(self) -> Option<[usize; 2]> {
        let pair = [self.to(), self.registers()[2]];
        (self.matches(0xffff_83e0, 0xa8c1_03e0) && pair[0] != pair[1]).then_some(pair)
    }

    /// If it is an `adrp`, and the next instruction adds to that register: what that then holds.
    pub fn whole_address(self, image: &Image) -> Option<u64> {
        let sum = Self::read(image, self.end());
        let is_pair = [sum.to(), sum.from()] == [self.to(); 2] && self.to() != SP;
        Some(self.page().filter(|_| is_pair)?.wrapping_add(sum.addend()?))
    }

    #[inline]
    pub fn outline(self) -> Outline {
        let (flow, target) = match (self.far_target(), self.branch()) {
            _ if self.word == NOP => (Flow::Padding, None),
            (target, _) if self.is_call() => (Flow::Call, target),
            (Some(target), _) => (Flow::Jump, Some(target)),
            // The condition "always".
            (_, Some(branch)) if branch.test & 0xff00_000e == 0x5400_000e => {
                (Flow::Jump, Some(branch.target))
            }
            (_, Some(branch)) => (Flow::Branch, Some(branch.target)),
            _ if self.matches(0xfeff_0000, 0xd61f_0000) => (Flow::Jump, None),
            _ if self.field(31, 16) == 0xd65f => (Flow::Return, None),
            _ if self.field(31, 16) == 0
                || (self.field(28, 26) == 0b101 && self.field(31, 24) != 0xd5) =>
            {
                (Flow::Other, None)
            }
            _ => (Flow::Next, None),
        };
        Outline {
            address: self.address,
            end: self.end(),
            flow,
            target: target.map_or(Target::Unknown, Target::Direct),
        }
    }

    /// Where control may go on within a function, other than by a call or a computed address.
    pub fn ways(self) -> [Option<u64>; 2] {
        let outline = self.outline();
        let target = match outline.target {
            Target::Direct(target) if outline.flow != Flow::Call => Some(target),
            _ => None,
        };
        [
            matches!(outline.flow, Flow::Next | Flow::Padding | Flow::Branch)
                .then_some(outline.end),
            target,
        ]
    }
}
