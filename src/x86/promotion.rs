//! The instructions that take a call more directly to its callee.

use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, Instruction, InstructionInfoFactory, MemoryOperand,
    OpAccess, OpKind, Register,
};

use super::decode::{Condition, Field};

/// `call *slot(%rip)`, with its displacement left blank.
pub const CALL_THROUGH_SLOT: [u8; 6] = [0xff, 0x15, 0, 0, 0, 0];
/// `lea function(%rip), %r11`, likewise.
const LOAD_POINTER: [u8; 7] = [0x4c, 0x8d, 0x1d, 0, 0, 0, 0];

impl Condition {
    pub const EQUAL: Self = Self(4);
}

/// Compares the target of the indirect call or jump in `bytes` with a function's address. Gives code that ends in a
/// blank field for that address, the kind of field, and the code that follows it.
pub fn compare_target(bytes: &[u8], has_fixed_address: bool) -> Option<(Vec<u8>, Field, Vec<u8>)> {
    let raw = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let uses = |register| {
        [raw.op0_register(), raw.memory_base(), raw.memory_index()]
            .iter()
            .any(|used| used.full_register() == register)
    };
    if uses(Register::R11) || raw.segment_prefix() != Register::None {
        return None;
    }
    let memory = MemoryOperand::with_base_index_scale_displ_size(
        raw.memory_base(),
        raw.memory_index(),
        raw.memory_index_scale(),
        raw.memory_displacement64() as i64,
        raw.memory_displ_size(),
    );
    let comparison = match (raw.op0_kind(), has_fixed_address) {
        (OpKind::Register, true) => Instruction::with2(Code::Cmp_rm64_imm32, raw.op0_register(), 0),
        (OpKind::Register, false) => {
            Instruction::with2(Code::Cmp_rm64_r64, raw.op0_register(), Register::R11)
        }
        (_, true) => Instruction::with2(Code::Cmp_rm64_imm32, memory, 0),
        (_, false) => Instruction::with2(Code::Cmp_rm64_r64, memory, Register::R11),
    };
    let mut encoder = Encoder::new(64);
    encoder.encode(&comparison.ok()?, 0).ok()?;
    Some(match has_fixed_address {
        true => (encoder.take_buffer(), Field::Absolute32, Vec::new()),
        false => (
            LOAD_POINTER.to_vec(),
            Field::Relative(0),
            encoder.take_buffer(),
        ),
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScratchUse {
    Read,
    Overwritten,
}

/// What `code` first does with `r11`.
pub fn first_scratch_use(code: &[u8]) -> Option<ScratchUse> {
    let mut factory = InstructionInfoFactory::new();
    Decoder::new(64, code, DecoderOptions::NONE)
        .into_iter()
        .find_map(|raw| {
            let mut uses = factory
                .info(&raw)
                .used_registers()
                .iter()
                .filter(|used| used.register().full_register() == Register::R11)
                .peekable();
            uses.peek()?;
            let is_overwritten =
                uses.all(|used| used.access() == OpAccess::Write && used.register().size() >= 4);
            Some(if is_overwritten {
                ScratchUse::Overwritten
            } else {
                ScratchUse::Read
            })
        })
}
