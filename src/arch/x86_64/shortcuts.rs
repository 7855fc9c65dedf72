//! The instructions that inlining and the tests of a table's index need.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Register,
};

use super::X86_64;
use super::encode::{EQUAL, encoded};
use crate::arch::{IndexTest, Shortcuts};
use crate::base::rules::Rule;
use crate::ir::Snippet;

/// An indirect jump and call share this opcode, and differ in these bits of the next byte.
const INDIRECT: u8 = 0xff;
const JUMP_TO_CALL: u8 = 0x30;
/// `mov %rax, %rax`
const MOVE_TO_ITSELF: &[u8] = &[0x48, 0x89, 0xc0];

fn decoder(code: &[u8]) -> Decoder<'_> {
    Decoder::new(64, code, DecoderOptions::NONE)
}

fn uses_stack(raw: &Instruction, factory: &mut InstructionInfoFactory) -> bool {
    let mut used = factory.info(raw).used_registers().iter();
    used.any(|it| it.register().full_register() == Register::RSP) && Rule::InlinedStack.is_on()
}

impl Shortcuts for X86_64 {
    fn ignores_stack(&self, code: &[u8]) -> bool {
        let mut factory = InstructionInfoFactory::new();
        (decoder(code).into_iter())
            .all(|raw| raw.flow_control() == FlowControl::Next && !uses_stack(&raw, &mut factory))
    }

    fn is_plain_return(&self, code: &[u8]) -> bool {
        decoder(code).decode().code() == Code::Retnq
    }

    fn placeholder(&self) -> &'static [u8] {
        MOVE_TO_ITSELF
    }

    fn call_for_jump(&self, code: &[u8]) -> Option<Vec<u8>> {
        let raw = decoder(code).decode();
        if raw.code() != Code::Jmp_rm64 || uses_stack(&raw, &mut InstructionInfoFactory::new()) {
            return None;
        }
        let mut call = code.to_vec();
        // No prefix has the opcode's value.
        *call.get_mut(code.iter().position(|&byte| byte == INDIRECT)? + 1)? ^= JUMP_TO_CALL;
        Some(call)
    }

    fn test_index(&self, code: &[u8], entry_size: u64, number: usize) -> Option<IndexTest> {
        let all: Vec<_> = decoder(code).into_iter().collect();
        let (load, jump) = (all.first()?, all.last()?);
        let entry = load.op0_register().full_register();
        let between = all.get(1..all.len() - 1).unwrap_or_default();
        let is_addition =
            |raw: &Instruction| matches!(raw.code(), Code::Add_r64_rm64 | Code::Add_rm64_r64);
        // A window lets no other instruction read the entry.
        let adds_base = |raw: &Instruction| {
            let terms = match raw.code() {
                Code::Lea_r64_m => [raw.memory_base(), raw.memory_index()],
                _ if is_addition(raw) => [raw.op0_register(), raw.op1_register()],
                _ => return false,
            };
            terms.contains(&entry) && raw.op0_register() == jump.op0_register()
        };
        let is_bare = between.iter().all(adds_base) || Rule::SkippedDispatch.is_off();
        if !is_bare || u64::from(load.memory_index_scale()) != entry_size {
            return None;
        }
        let form = match i8::try_from(number) {
            Ok(_) => Code::Cmp_rm64_imm8,
            Err(_) => Code::Cmp_rm64_imm32,
        };
        let raw = Instruction::with2(form, load.memory_index(), i32::try_from(number).ok()?);
        Some(IndexTest {
            comparison: Snippet::plain(&encoded(raw.ok()?)?),
            equal: EQUAL,
            changes_flags: !between.iter().any(is_addition),
        })
    }
}
