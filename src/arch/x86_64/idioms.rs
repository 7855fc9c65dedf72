//! Code that is known by its bytes.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::decode::decode_one;
use super::encode::{JUMP, TRAP};
use crate::arch::Idiom;
use crate::ir::Flow;

/// `nopl 0(%rax,%rax)`
pub const PATCH_SITE: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
/// `endbr64`
pub const BRANCH_MARK: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// `mov $15, %rax; syscall`
const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
/// `lfence`
const FENCE: &[u8] = &[0x0f, 0xae, 0xe8];
const NOP: u8 = 0x90;
const GS_PREFIX: u8 = 0x65;

pub fn starts_with(idiom: Idiom, code: &[u8]) -> bool {
    match idiom {
        Idiom::Padding => code.starts_with(&[TRAP]) || decode_one(code, 0).flow == Flow::Padding,
        Idiom::SignalReturn => code.starts_with(SIGNAL_RETURN),
        Idiom::JumpStub => matches!(
            code.strip_prefix(BRANCH_MARK).unwrap_or(code),
            [JUMP, _, _, _, _, TRAP, ..]
        ),
        Idiom::Thunk => is_thunk(code),
    }
}

fn is_thunk(code: &[u8]) -> bool {
    const LONGEST: u64 = 32;
    let first = decode_one(code, 0);
    match first.flow {
        Flow::Call(target) => target < LONGEST,
        Flow::IndirectJump => first.slot().is_none(),
        _ => {
            code.starts_with(FENCE)
                || decode_one(&code[usize::from(first.size).min(code.len())..], 0).flow
                    == Flow::Return
        }
    }
}

/// Whether `code` has the numbers that ask the kernel to set the base of `gs`, close together.
pub fn asks_for_gs(code: &[u8]) -> bool {
    const ARCH_PRCTL: [u8; 4] = 158u32.to_le_bytes();
    const ARCH_SET_GS: [u8; 4] = 0x1001u32.to_le_bytes();
    const REACH: usize = 48;
    let mut words = code.array_windows().enumerate();
    words.any(|(at, &word)| {
        let near = || &code[at.saturating_sub(REACH)..code.len().min(at + REACH)];
        word == ARCH_SET_GS && near().array_windows().any(|&word| word == ARCH_PRCTL)
    })
}

/// Whether the indirect call or jump that `code` starts with reads its target through `gs`.
pub fn has_gs_prefix(code: &[u8]) -> bool {
    // The segments, `notrack`, the two sizes and `bnd`.
    let is_prefix = |byte: &&u8| matches!(byte, 0x2e | 0x3e | 0x64..=0x67 | 0xf2);
    code.iter()
        .take_while(is_prefix)
        .any(|&byte| byte == GS_PREFIX)
}

/// Whether `code`, the rest of a function, starts with a `nop` of a jump's size that aligns nothing.
pub fn is_patch_site(code: &[u8], address: u64) -> bool {
    code.strip_prefix(&PATCH_SITE).is_some_and(|rest| {
        !(address + PATCH_SITE.len() as u64).is_multiple_of(8)
            && !rest.is_empty()
            && decode_one(rest, 0).flow != Flow::Padding
    })
}

pub fn is_padding(mut bytes: &[u8]) -> bool {
    loop {
        match bytes {
            [] => return true,
            [0 | TRAP | NOP, rest @ ..] => bytes = rest,
            _ => {
                let raw = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
                if raw.mnemonic() != Mnemonic::Nop {
                    return false;
                }
                bytes = &bytes[raw.len()..];
            }
        }
    }
}

pub fn is_code_padding(bytes: &[u8]) -> bool {
    let mut instructions = Decoder::new(64, bytes, DecoderOptions::NONE).into_iter();
    instructions.all(|raw| matches!(raw.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}
