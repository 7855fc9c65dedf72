//! Which general registers an instruction reads and writes. One of a class that isn't listed may read and write all.

use super::abi::LINK;
use super::word::Word;

/// Sets of registers are bits by their numbers, without the stack pointer.
pub const ALL: u32 = u32::MAX >> 1;

#[derive(Clone, Copy, Default)]
pub struct Uses {
    pub reads: u32,
    /// Those that it may change, and those that it surely replaces.
    pub writes: u32,
    pub replaces: u32,
}

const UNKNOWN: Uses = Uses {
    reads: ALL,
    writes: ALL,
    replaces: 0,
};

pub fn bit(register: u8) -> u32 {
    1 << register & ALL
}

/// The numbers in a set.
pub fn members(set: u32) -> impl Iterator<Item = u8> {
    (0..=LINK).filter(move |&register| set & bit(register) != 0)
}

fn uses(reads: u32, replaces: u32) -> Uses {
    Uses {
        reads,
        writes: replaces,
        replaces,
    }
}

impl Word {
    /// For a call, those of the instruction alone.
    pub fn uses(self) -> Uses {
        let [rd, rn, ra, rm] = [self.rd(), self.rn(), self.ra(), self.rm()].map(bit);
        match self.bits(25, 4) {
            0b1000 | 0b1001 => match self.bits(23, 3) {
                0 | 1 => uses(0, rd),
                2..=4 => uses(rn, rd),
                // `movk` and `bfm` keep some bits.
                5 => uses(if self.bits(29, 2) == 3 { rd } else { 0 }, rd),
                6 => uses(if self.bits(29, 2) == 1 { rd | rn } else { rn }, rd),
                _ if self.bits(29, 2) == 0 => uses(rn | rm, rd),
                _ => UNKNOWN,
            },
            0b0101 => uses(rn | rm, rd),
            0b1101 => match self.bits(21, 4) {
                8.. => uses(rn | rm | ra, rd),
                0 if self.bits(10, 6) == 0 => uses(rn | rm, rd),
                // A conditional comparison, with a number or a register.
                2 => uses(if self.has(11) { rn } else { rn | rm }, 0),
                4 => uses(rn | rm, rd),
                6 if !self.has(30) => uses(rn | rm, rd),
                6 if self.rm() == 0 => uses(rn, rd),
                _ => UNKNOWN,
            },
            0b1010 | 0b1011 => self.branch_uses(),
            0b0111 | 0b1111 => self.vector_uses(),
            _ if self.is_memory() => self.memory_uses(),
            _ => UNKNOWN,
        }
    }

    fn branch_uses(self) -> Uses {
        let (rt, rn) = (bit(self.rd()), bit(self.rn()));
        // The hints that sign and authenticate.
        let signing = bit(16) | bit(17) | bit(LINK);
        match self.0 >> 24 {
            0x14..=0x17 | 0x54 => Uses::default(),
            0x94..=0x97 => uses(0, bit(LINK)),
            0x34..=0x37 | 0xb4..=0xb7 => uses(rt, 0),
            _ if self.is(0xffff_fc1f, 0xd63f_0000) => uses(rn, bit(LINK)),
            _ if self.is(0xffbf_fc1f, 0xd61f_0000) => uses(rn, 0),
            // `nop` to `sevl`, `bti`, and the barriers.
            _ if self.is_bti() || self.is(0xffff_f01f, 0xd503_301f) => Uses::default(),
            _ if self.is(0xffff_f01f, 0xd503_201f) => match self.bits(5, 7) {
                0..=5 => Uses::default(),
                _ => Uses {
                    reads: signing,
                    writes: signing,
                    replaces: 0,
                },
            },
            _ if self.is(0xfff0_0000, 0xd530_0000) => uses(0, rt),
            _ => UNKNOWN,
        }
    }

    fn vector_uses(self) -> Uses {
        let (reading, writing) = (uses(bit(self.rn()), 0), uses(0, bit(self.rd())));
        let is_conversion = self.is(0x5f20_fc00, 0x1e20_0000) || self.is(0x5f20_0000, 0x1e00_0000);
        match (is_conversion, self.is(0xbfe0_8400, 0x0e00_0400)) {
            // Armv9.6 converts between vector registers with these.
            (true, _)
                if matches!(
                    (self.bits(19, 2), self.bits(16, 3)),
                    (1, 2..=5) | (2.., 2..)
                ) =>
            {
                UNKNOWN
            }
            (true, _) if matches!(self.bits(16, 3), 2 | 3 | 7) => reading,
            (true, _) => writing,
            // `dup` and `ins`; `smov` and `umov`.
            (_, true) if matches!(self.bits(11, 4), 1 | 3) => reading,
            (_, true) if matches!(self.bits(11, 4), 5 | 7) => writing,
            _ => Uses::default(),
        }
    }

    fn memory_uses(self) -> Uses {
        let [rt, rn, second, rs] = [self.rd(), self.rn(), self.ra(), self.rm()].map(bit);
        if let Some(access) = self.access() {
            let data = bit(access.first) | access.second.map_or(0, bit);
            let address = rn | access.offset.map_or(rs, |_| 0);
            let base = access.writeback.map_or(0, |_| rn);
            return match access.is_store {
                true => uses(address | data, base),
                false => uses(address, base | data),
            };
        }
        let is_ordered = self.is(0x3fa0_0000, 0x0880_0000);
        match self.has(22) {
            _ if self.is_literal() => uses(
                0,
                if self.has(26) || self.bits(30, 2) == 3 {
                    0
                } else {
                    rt
                },
            ),
            true if self.is_exclusive() => uses(rn, rt | if self.has(21) { second } else { 0 }),
            false if self.is_exclusive() => uses(rn | rt | second, rs),
            true if is_ordered => uses(rn, rt),
            false if is_ordered => uses(rn | rt, 0),
            // Vectors of structures.
            _ if self.is(0xbe00_0000, 0x0c00_0000) => match self.has(23) {
                true => uses(rn | rs, rn),
                false => uses(rn, 0),
            },
            // Atomic operations and `swp`.
            _ if self.is(0x3f20_8c00, 0x3820_0000) || self.is(0x3f20_fc00, 0x3820_8000) => {
                uses(rn | rs, rt)
            }
            _ => UNKNOWN,
        }
    }

    /// Whether it surely leaves the flags as they are.
    pub fn keeps_flags(self) -> bool {
        let is_logical = self.is(0x1f80_0000, 0x1200_0000) || self.is(0x1f00_0000, 0x0a00_0000);
        let is_sum = self.is(0x1f80_0000, 0x1100_0000) || self.is(0x1f00_0000, 0x0b00_0000);
        (is_logical && self.bits(29, 2) != 3)
            || (is_sum && !self.has(29))
            || self.access().is_some()
            // `adr`, the moves of numbers and of bit fields, selections, multiplications, and branches.
            || [
                (0x1f00_0000, 0x1000_0000),
                (0x1f80_0000, 0x1280_0000),
                (0x1f80_0000, 0x1300_0000),
                (0x3fe0_0000, 0x1a80_0000),
                (0x1f00_0000, 0x1b00_0000),
                (0xfc00_0000, 0x1400_0000),
                (0xff00_0000, 0x5400_0000),
                (0x7c00_0000, 0x3400_0000),
                (0xffff_ffff, super::make::NOP),
            ]
            .into_iter()
            .any(|(mask, value)| self.is(mask, value))
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The disassembler's text is the other opinion.
    #[test]
    fn every_register_in_an_instruction_s_text_is_read_or_written() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let name = regex::Regex::new(r"\b[xw](\d+)\b").unwrap();
        let (mut known, mut wrong) = (0, Vec::new());
        for word in (0..300_000).map(|_| Word(random.random())) {
            let (Some(opcode), uses) = (disarm64::decoder::decode(word.0), word.uses()) else {
                continue;
            };
            let text = opcode.to_string();
            if text.contains("<undefined>") {
                continue;
            }
            let named = name
                .captures_iter(&text)
                .fold(0, |set, it| set | bit(it[1].parse().unwrap()));
            let is_call = text.starts_with("bl");
            if named & !(uses.reads | uses.writes) != 0 || (uses.replaces & !named != 0 && !is_call)
            {
                wrong.push(format!("{:08x} {text}", word.0));
            }
            known += usize::from(uses.reads != ALL);
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert!(known > 50_000, "{known}");
    }
}
