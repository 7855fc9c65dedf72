//! Code that is known by its bytes.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use memchr::memmem;

use super::decode::decode_one;
use super::encode::{ESCAPE, LONG_BRANCH};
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
    // The commonest source of such bytes by far is a conditional branch's distance.
    let is_number =
        |&at: &usize| !matches!(code[..at], [.., ESCAPE, opcode] if opcode & 0xf0 == LONG_BRANCH);
    let has_call_near = |at: usize| {
        let start = at.saturating_sub(REACH);
        let near = &code[start..code.len().min(at + REACH)];
        memmem::find_iter(near, &ARCH_PRCTL).any(|offset| is_number(&(start + offset)))
    };
    (memmem::find_iter(code, &ARCH_SET_GS).filter(is_number)).any(has_call_near)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_s_distance_is_not_the_number_of_a_system_call() {
        // mov $0x1001, %edi; and then mov $158, %eax, or jne .+158
        assert!(asks_for_gs(&[0xbf, 1, 0x10, 0, 0, 0xb8, 158, 0, 0, 0]));
        assert!(!asks_for_gs(&[
            0xbf, 1, 0x10, 0, 0, 0x0f, 0x85, 158, 0, 0, 0
        ]));
    }
}
