//! The instructions that take a call more directly to its callee.

use iced_x86::{
    Code, Decoder, DecoderOptions, Instruction, MemoryOperand, Mnemonic, OpKind, Register,
};

use super::X86_64;
use super::encode::{EQUAL, encoded, relative, with_address};
use crate::arch::Promotion;
use crate::ir::{Condition, Field, Snippet};

/// `call *slot(%rip)`
const CALL_THROUGH_SLOT: &[u8] = &[0xff, 0x15, 0, 0, 0, 0];
/// `jmp *slot(%rip)`
const JUMP_THROUGH_SLOT: &[u8] = &[0xff, 0x25, 0, 0, 0, 0];

impl Promotion for X86_64 {
    fn call_through_slot(&self, _: &[u8]) -> Option<Snippet> {
        Some(relative(CALL_THROUGH_SLOT))
    }

    fn jump_through_slot(&self, _: &[u8]) -> Option<Snippet> {
        Some(relative(JUMP_THROUGH_SLOT))
    }

    fn slot_call_size(&self) -> usize {
        CALL_THROUGH_SLOT.len()
    }

    fn fits_in_comparison(&self, address: u64) -> bool {
        i32::try_from(address).is_ok()
    }

    fn compare_target(&self, code: &[u8], fixed: Option<u64>) -> Option<Vec<Snippet>> {
        let has_fixed_address = fixed.is_some();
        let raw = Decoder::new(64, code, DecoderOptions::NONE).decode();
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
            return Some(vec![Snippet::ending_in(
                Field::Absolute32,
                &encoded(comparison.ok()?)?,
            )]);
        }
        let used = [raw.op0_register(), raw.memory_base(), raw.memory_index()];
        // A call overwrites the word below the stack pointer anyway.
        let keeps_red_zone = raw.code() != Code::Call_rm64;
        with_address(&used, keeps_red_zone, |address, depth| {
            match raw.op0_kind() {
                OpKind::Register => {
                    Instruction::with2(Code::Cmp_rm64_r64, raw.op0_register(), address)
                }
                _ => Instruction::with2(Code::Cmp_rm64_r64, memory(depth), address),
            }
        })
    }

    fn compare_slot(&self, is_jump: bool) -> Option<Vec<Snippet>> {
        let slot = MemoryOperand::with_base_displ(Register::RIP, 0);
        let mut snippets = with_address(&[], is_jump, |address, _| {
            Instruction::with2(Code::Cmp_rm64_r64, slot, address)
        })?;
        let comparison = snippets.iter().position(|it| it.blank.is_some())? + 1;
        snippets[comparison].blank = relative(&snippets[comparison].bytes).blank;
        Some(snippets)
    }

    fn equal(&self) -> Condition {
        EQUAL
    }

    fn ends_with_unread_flags(&self, code: &[u8]) -> bool {
        use Mnemonic::{Bt, Clc, Cmc, Cmp, Popfq, Sahf, Stc, Test};
        let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
        instructions.fold(false, |is_unread, raw| {
            matches!(
                raw.mnemonic(),
                Bt | Clc | Cmc | Cmp | Popfq | Sahf | Stc | Test
            ) || (is_unread && raw.rflags_read() | raw.rflags_modified() == 0)
        })
    }
}
