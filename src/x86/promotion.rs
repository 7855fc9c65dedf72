//! The instructions that take a call more directly to its callee.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, MemoryOperand, OpKind, Register};

use super::decode::{Condition, Field};
use super::encode::{Added, Step, encoded};

/// `call *slot(%rip)`, with its displacement left blank.
pub const CALL_THROUGH_SLOT: [u8; 6] = [0xff, 0x15, 0, 0, 0, 0];

impl Condition {
    pub const EQUAL: Self = Self(4);
}

/// Compares the target of the indirect call or jump in `bytes` with a function's address, and changes only the flags.
pub fn compare_target(bytes: &[u8], has_fixed_address: bool) -> Option<Added> {
    let raw = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let is_on_stack = raw.memory_base() == Register::RSP;
    let displacement = raw.memory_displacement64() as i64;
    // A borrowed register is saved just below the stack pointer, where `-8(%rbp)` too may lie.
    let may_be_overwritten = displacement < 0 && (is_on_stack || !has_fixed_address);
    if raw.segment_prefix() != Register::None || may_be_overwritten {
        return None;
    }
    let memory = |depth: i32| {
        MemoryOperand::with_base_index_scale_displ_size(
            raw.memory_base(),
            raw.memory_index(),
            raw.memory_index_scale(),
            displacement + if is_on_stack { depth.into() } else { 0 },
            raw.memory_displ_size().max(is_on_stack.into()),
        )
    };
    if has_fixed_address {
        let comparison = match raw.op0_kind() {
            OpKind::Register => Instruction::with2(Code::Cmp_rm64_imm32, raw.op0_register(), 0),
            _ => Instruction::with2(Code::Cmp_rm64_imm32, memory(0), 0),
        };
        return Some(Added {
            steps: vec![Step {
                bytes: encoded(comparison.ok()?)?,
                depth: 0,
                field: Some(Field::Absolute32),
            }],
        });
    }
    let used = [raw.op0_register(), raw.memory_base(), raw.memory_index()];
    // A call overwrites the word below the stack pointer anyway.
    let keeps_red_zone = raw.code() != Code::Call_rm64;
    Added::with_address(&used, keeps_red_zone, |address, depth| {
        match raw.op0_kind() {
            OpKind::Register => Instruction::with2(Code::Cmp_rm64_r64, raw.op0_register(), address),
            _ => Instruction::with2(Code::Cmp_rm64_r64, memory(depth), address),
        }
    })
}
