//! What an instruction does to the general registers and the flags, by the kinds of its operands.

use disarm64::InsnOpcode;
use disarm64_defn::{InsnClass, InsnOperandKind};

use super::decode::{Instruction, LINK, SP};

/// A set of registers has a bit for each number.
const ALL: u32 = !(1 << SP);
const FLAG_SETTERS: [&str; 16] = [
    "adcs", "adds", "ands", "bics", "ccmn", "ccmp", "fccmp", "fccmpe", "fcmp", "fcmpe", "fjcvtzs",
    "rmif", "sbcs", "setf", "subps", "subs",
];

#[derive(Clone, Copy, Default)]
pub struct Effects {
    pub reads: u32,
    /// It surely overwrites these, and may change the next too.
    pub overwrites: u32,
    pub may_change: u32,
    pub may_set_flags: bool,
}

pub fn set_of(register: usize) -> u32 {
    1 << register & ALL
}

impl Effects {
    pub fn changes(self, register: usize) -> bool {
        (self.overwrites | self.may_change) & set_of(register) != 0
    }
}

impl Instruction {
    /// Of the instruction alone, if it is a call.
    pub fn effects(self) -> Effects {
        let anything = Effects {
            reads: ALL,
            overwrites: 0,
            may_change: ALL,
            may_set_flags: true,
        };
        self.listed_effects().unwrap_or(anything)
    }

    fn listed_effects(self) -> Option<Effects> {
        use InsnClass::*;
        use InsnOperandKind as Kind;
        let definition = disarm64::decoder::decode(self.word)?.definition();
        let (name, class) = (definition.mnemonic, definition.class);
        let starts = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
        // These hints sign and authenticate.
        if self.matches(0xffff_f01f, 0xd503_201f)
            && self.field(11, 5) > 5
            && !self.is_landing_mark()
        {
            let used = set_of(16) | set_of(17) | set_of(LINK);
            return Some(Effects {
                reads: used,
                may_change: used,
                ..Effects::default()
            });
        }
        // In the others, the operands may not name all the registers.
        let is_plain = match self.field(28, 25) {
            0b1010 | 0b1011 => {
                matches!(class, BRANCH_IMM | CONDBRANCH | COMPBRANCH | TESTBRANCH)
                    || matches!(name, "br" | "blr" | "ret" | "mrs")
                    || self.matches(0xffff_e01f, 0xd503_201f)
            }
            0b1000 | 0b1001 | 0b0101 | 0b1101 => {
                !starts(&["pac", "aut", "xpac"]) || name == "pacga"
            }
            0b0111 | 0b1111 => true,
            group => {
                group & 0b0101 == 0b0100
                    && starts(&["ld", "st", "prf", "swp", "rprf"])
                    && !starts(&["ld64", "st64", "ldg", "stg", "stz", "st2g", "ldra"])
                    && !matches!(class, AARCH64_MISC | GCS | LSE128_ATOMIC | RCPC3 | THE)
            }
        };
        is_plain.then_some(())?;
        let [to, from, third, other] = self.registers().map(set_of);
        let (loads, stores_exclusively) = (starts(&["ld", "swp", "mrs"]), starts(&["stx", "stlx"]));
        let mut effects = Effects {
            overwrites: if self.is_call() { set_of(LINK) } else { 0 },
            may_set_flags: starts(&FLAG_SETTERS),
            ..Effects::default()
        };
        let moves_base = matches!(class, LDST_IMM9 | LDSTPAIR_INDEXED);
        for operand in definition.operands {
            let (read, written) = match operand.kind {
                Kind::Rd | Kind::Rd_SP if matches!(name, "movk" | "bfm") => (to, to),
                Kind::Rd | Kind::Rd_SP => (0, to),
                Kind::Rt if loads => (0, to),
                Kind::Rt2 if loads => (0, third),
                Kind::Rs if stores_exclusively => (0, other),
                Kind::Rt | Kind::Rt_SP => (to, 0),
                Kind::Rt2 | Kind::Ra => (third, 0),
                Kind::Rs | Kind::Rm | Kind::Rm_SP | Kind::Rm_EXT | Kind::Rm_SFT | Kind::Rm_LSL => {
                    (other, 0)
                }
                Kind::ADDR_SIMM7 | Kind::ADDR_SIMM9 if moves_base => (from, from),
                Kind::SIMD_ADDR_POST => (from | other, from),
                Kind::ADDR_REGOFF => (from | other, 0),
                Kind::Rn
                | Kind::Rn_SP
                | Kind::ADDR_SIMM7
                | Kind::ADDR_SIMM9
                | Kind::ADDR_SIMPLE
                | Kind::ADDR_OFFSET
                | Kind::ADDR_UIMM12
                | Kind::SIMD_ADDR_SIMPLE => (from, 0),
                Kind::PAIRREG | Kind::PAIRREG_OR_XZR => return None,
                _ => (0, 0),
            };
            effects.reads |= read;
            effects.overwrites |= written;
        }
        Some(effects)
    }
}
