//! Instruction lengths and branches, which is all that a control-flow graph needs.
//!
//! The first bits of an instruction give its format and the format gives its length. To that come
//! a literal constant (source operand 255), a DPP or SDWA word, and extra image address words.

use super::target::Generation::{self, Gfx8, Gfx9, Gfx10, Gfx11, Gfx12};
use super::target::Target;

/// When a conditional branch is taken. Each is the same for all lanes of a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    SccClear,
    SccSet,
    VccZero,
    VccNonzero,
    ExecZero,
    ExecNonzero,
    /// One of the `s_cbranch_cdbg` instructions.
    Debugger,
    /// `s_subvector_loop_begin` or `s_subvector_loop_end`.
    Subvector,
}

impl Condition {
    /// The test under which the branch takes this edge: 0 jumps, and 1 falls through.
    pub fn text(self, edge: usize) -> &'static str {
        let [taken, not_taken] = match self {
            Self::SccClear => ["scc == 0", "scc == 1"],
            Self::SccSet => ["scc == 1", "scc == 0"],
            Self::VccZero => ["vcc == 0", "vcc != 0"],
            Self::VccNonzero => ["vcc != 0", "vcc == 0"],
            Self::ExecZero => ["exec == 0", "exec != 0"],
            Self::ExecNonzero => ["exec != 0", "exec == 0"],
            Self::Debugger => ["debugger", "!debugger"],
            Self::Subvector => ["subvector", "!subvector"],
        };
        if edge == 0 { taken } else { not_taken }
    }
}

/// A scalar operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8),
    Constant(u64),
    Other,
}

/// What an instruction does to control flow. Offsets count from the next instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// `s_nop`, `s_code_end` or a zero word, which fill the gaps between functions.
    Padding,
    /// `s_trap`, which may be the last instruction of a path.
    Trap,
    End,
    Branch(i64),
    BranchIf(Condition, i64),
    Call(i64),
    /// Writes the next instruction's address to a pair of registers.
    GetAddress(u8),
    JumpTo(Operand),
    CallTo(Operand),
    /// A jump that depends on a stack in registers, or on a register's value.
    Unresolvable,
    Add {
        width: Width,
        result: u8,
        sources: [Operand; 2],
    },
    /// Sign-extends the high half of an address in place, as gfx12 must after `s_getpc_b64`.
    Extend,
    /// May write this scalar register and the next.
    Write(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Low { subtracts: bool },
    WithCarry { subtracts: bool },
    Pair,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub length: u8,
    pub effect: Effect,
}

const LITERAL: u32 = 255;
const WIDE_LITERAL: u32 = 254;

#[derive(Clone, Copy)]
pub struct Decoder {
    generation: Generation,
    is_gfx125: bool,
    is_gfx950: bool,
}

impl Decoder {
    pub fn new(target: Target) -> Option<Self> {
        Some(Self {
            generation: target.generation()?,
            is_gfx125: target.is_gfx125(),
            is_gfx950: target.is_gfx950(),
        })
    }

    /// Decodes the instruction at the start of `code`; none if its format is unknown or it is cut off.
    pub fn decode(self, code: &[u8]) -> Option<Instruction> {
        let words = code.as_chunks::<4>().0;
        let word = |index: usize| words.get(index).map_or(0, |&it| u32::from_le_bytes(it));
        let first = word(0);
        let (count, effect) = match first >> 30 {
            0 | 1 if first == 0 => (1, Effect::Padding),
            0 | 1 => (self.short_vector_words(first), Effect::None),
            2 => self.scalar(first, u64::from(word(1)) | u64::from(word(2)) << 32),
            _ => (self.long_words([first, word(1), word(2)])?, Effect::None),
        };
        let length = 4 * count as u8;
        (count as usize <= words.len()).then_some(Instruction { length, effect })
    }

    fn literal_words(self, sources: &[u32]) -> u32 {
        match self.is_gfx125 && sources.contains(&WIDE_LITERAL) {
            true => 2,
            false => u32::from(sources.contains(&LITERAL)),
        }
    }

    /// Whether a vector instruction's first source announces a DPP or SDWA word.
    fn has_modifier_word(self, source: u32) -> bool {
        match source {
            0xfa => true,
            0xf9 => self.generation <= Gfx10,
            0xe9 | 0xea => self.generation >= Gfx10,
            _ => false,
        }
    }

    /// VOP1, VOP2 and VOPC.
    fn short_vector_words(self, word: u32) -> u32 {
        let source = word & 0x1ff;
        // The multiply-add forms that always carry a constant.
        let constant = match (self.generation, word >> 25) {
            (Gfx8 | Gfx9, 0x17 | 0x18 | 0x24 | 0x25) | (Gfx10, 0x20 | 0x21) => 1,
            (Gfx10 | Gfx11 | Gfx12, 0x2c | 0x2d | 0x37 | 0x38) => 1,
            (Gfx12, 0x23 | 0x24) if self.is_gfx125 => 2,
            _ => 0,
        };
        let modifier = u32::from(self.has_modifier_word(source));
        1 + self.literal_words(&[source]).max(modifier).max(constant)
    }

    fn long_words(self, words: [u32; 3]) -> Option<u32> {
        let [first, second, _] = words;
        Some(match (self.generation, first >> 26) {
            (Gfx9, 0x34) if self.is_gfx950 && first >> 16 == 0xd3ac => 4,
            (Gfx8 | Gfx9, 0x30 | 0x31 | 0x34 | 0x36..=0x38 | 0x3a | 0x3c) => 2,
            (Gfx8 | Gfx9, 0x35) | (Gfx10, 0x32) => 1,
            (Gfx8 | Gfx9, _) => return None,
            (Gfx11 | Gfx12, 0x32) => self.dual_words(first, second),
            (Gfx11 | Gfx12, 0x33) => match first >> 24 & 3 {
                0 if self.is_gfx125 && matches!(first >> 16, 0xcc35 | 0xcc3a) => 4,
                0 => self.three_source_words(second),
                1 => 2,
                2 => 1,
                _ if self.is_gfx125 => 3,
                _ => return None,
            },
            (Gfx10, 0x33) | (_, 0x35) => self.three_source_words(second),
            (_, 0x36 | 0x3d | 0x3e) | (Gfx10 | Gfx11, 0x37 | 0x38 | 0x3a) => 2,
            (Gfx10, 0x3c) => 2 + (first >> 1 & 3),
            (Gfx11, 0x3c) => 2 + (first & 1),
            (Gfx12, 0x31 | 0x34 | 0x39 | 0x3b) => 3,
            _ => return None,
        })
    }

    /// VOP3 and VOP3P, from gfx10 on.
    fn three_source_words(self, second: u32) -> u32 {
        let sources = [0, 9, 18].map(|shift| second >> shift & 0x1ff);
        let has_modifier = self.generation >= Gfx11 && self.has_modifier_word(sources[0]);
        2 + u32::from(has_modifier || sources.contains(&LITERAL))
    }

    /// VOPD: two operations that share at most one literal.
    fn dual_words(self, first: u32, second: u32) -> u32 {
        let has_constant = [first >> 22 & 0xf, first >> 17 & 0x1f].map(|it| matches!(it, 1 | 2));
        let has_literal = [first, second].map(|word| word & 0x1ff == LITERAL);
        2 + u32::from(has_constant.contains(&true) || has_literal.contains(&true))
    }

    fn scalar(self, word: u32, following: u64) -> (u32, Effect) {
        let (source, other, result) = (word & 0xff, word >> 8 & 0xff, (word >> 16 & 0x7f) as u8);
        let offset = 4 * i64::from(word as i16);
        let operand = |field: u32| match field {
            0..=127 => Operand::Register(field as u8),
            128..=192 => Operand::Constant(u64::from(field) - 128),
            193..=208 => Operand::Constant(192u64.wrapping_sub(field.into())),
            LITERAL => Operand::Constant(following & 0xffff_ffff),
            WIDE_LITERAL if self.is_gfx125 => Operand::Constant(following),
            _ => Operand::Other,
        };
        match word >> 23 {
            0x17f => (1, self.program_control(result, offset)),
            0x17e => (1 + self.literal_words(&[source, other]), Effect::None),
            0x17d => {
                let effect = self.one_source(other, result, operand(source), source == LITERAL);
                // `s_sendmsg_rtn` has a message number where others have a source.
                let is_message = self.generation >= Gfx11 && matches!(other, 0x4c | 0x4d);
                let literal = if is_message {
                    0
                } else {
                    self.literal_words(&[source])
                };
                (1 + literal, effect)
            }
            0x160..=0x17c => self.with_immediate(word >> 23 & 0x1f, result, offset),
            _ => {
                let opcode = word >> 23 & 0x7f;
                let has_constant = self.generation >= Gfx11 && matches!(opcode, 0x45 | 0x46);
                let literal = self
                    .literal_words(&[source, other])
                    .max(has_constant.into());
                (
                    1 + literal,
                    self.two_sources(opcode, result, [source, other].map(operand)),
                )
            }
        }
    }

    /// SOPP.
    fn program_control(self, opcode: u8, offset: i64) -> Effect {
        use Condition::*;
        const CONDITIONS: [Condition; 6] =
            [SccClear, SccSet, VccZero, VccNonzero, ExecZero, ExecNonzero];
        let branch = |index: u8| Effect::BranchIf(CONDITIONS[usize::from(index)], offset);
        match (self.generation >= Gfx11, opcode) {
            (_, 0 | 31) => Effect::Padding,
            (false, 1 | 27 | 30) | (true, 48..=50) => Effect::End,
            (false, 2) | (true, 32) => Effect::Branch(offset),
            (false, 4..=9) => branch(opcode - 4),
            (true, 33..=38) => branch(opcode - 33),
            (false, 23..=26) | (true, 39..=42) => Effect::BranchIf(Debugger, offset),
            (false, 18) | (true, 16) => Effect::Trap,
            _ => Effect::None,
        }
    }

    /// SOP1.
    fn one_source(self, opcode: u32, result: u8, source: Operand, is_short: bool) -> Effect {
        let (get_address, extend) = match self.generation {
            Gfx8 | Gfx9 => (0x1c, 0x17),
            Gfx10 => (0x1f, 0x1a),
            Gfx11 | Gfx12 => (0x47, 0x0f),
        };
        match (opcode.wrapping_sub(get_address), source) {
            (0, _) => Effect::GetAddress(result),
            (1, _) => Effect::JumpTo(source),
            (2, _) => Effect::CallTo(source),
            // `s_rfe_b64` leaves a trap handler.
            (3, _) => Effect::End,
            // `s_add_pc_i64`
            (4, Operand::Constant(offset)) if self.is_gfx125 => Effect::Branch(match is_short {
                true => (offset as i32).into(),
                false => offset as i64,
            }),
            (4, _) if self.is_gfx125 => Effect::Unresolvable,
            // `s_cbranch_join`
            _ if self.generation <= Gfx9 && opcode == 0x2e => Effect::Unresolvable,
            _ if opcode == extend && source == Operand::Register(result) => Effect::Extend,
            _ => Effect::Write(result),
        }
    }

    /// SOP2.
    fn two_sources(self, opcode: u32, result: u8, sources: [Operand; 2]) -> Effect {
        let subtracts = opcode & 1 == 1;
        let width = match (self.generation, opcode) {
            (_, 0 | 1) => Width::Low { subtracts },
            (_, 4 | 5) => Width::WithCarry { subtracts },
            (Gfx12, 0x53) => Width::Pair,
            // `s_cbranch_g_fork`
            (Gfx8 | Gfx9, 0x29) => return Effect::Unresolvable,
            _ => return Effect::Write(result),
        };
        Effect::Add {
            width,
            result,
            sources,
        }
    }

    /// SOPK.
    fn with_immediate(self, opcode: u32, result: u8, offset: i64) -> (u32, Effect) {
        match (self.generation, opcode) {
            // `s_setreg_imm32_b32`
            (Gfx8 | Gfx9, 0x14) | (Gfx10, 0x15) | (Gfx11 | Gfx12, 0x13) => (2, Effect::None),
            (Gfx9, 0x15) | (Gfx10, 0x16) | (Gfx11 | Gfx12, 0x14) => (1, Effect::Call(offset)),
            // `s_cbranch_i_fork`
            (Gfx8 | Gfx9, 0x10) => (1, Effect::Unresolvable),
            (Gfx10, 0x1b | 0x1c) | (Gfx11, 0x16 | 0x17) => {
                (1, Effect::BranchIf(Condition::Subvector, offset))
            }
            // `s_movk_i32`
            (_, 0) => (1, Effect::Write(result)),
            _ => (1, Effect::None),
        }
    }
}
