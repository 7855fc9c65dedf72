//! Hashes by which a block is recognized in another build. They are stored in profiles, so they use only the
//! instruction set's own encodings, and never a decoder's numbering.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::plain::{plain, plain_branch};
use crate::arch::Fingerprint;
use crate::ir::Flow;

/// An instruction's size, and how many of its bytes count. None do of padding and of branches, which are widened and
/// inverted as the code around them changes.
type Parts = (usize, Option<usize>);

/// Those of the instruction that `code` starts with. `padded` starts with the same bytes.
#[inline]
fn parts(code: &[u8], padded: &[u8]) -> Parts {
    let found = padded.first_chunk().and_then(plain);
    if let Some(plain) = found.filter(|plain| plain.size <= code.len()) {
        return (plain.size, Some(plain.numbers));
    }
    match plain_branch(code, 0) {
        Some(branch) => (
            branch.size.into(),
            matches!(branch.flow, Flow::Call(_) | Flow::Return).then_some(1),
        ),
        None => decoded_parts(code),
    }
}

pub(super) fn decoded_parts(code: &[u8]) -> Parts {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let raw = decoder.decode();
    let is_branch = matches!(
        raw.flow_control(),
        FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
    );
    let offsets = decoder.get_constant_offsets(&raw);
    let constants = if raw.is_call_near() {
        4
    } else {
        offsets.displacement_size() + offsets.immediate_size() + offsets.immediate_size2()
    };
    let counts = !is_branch && raw.mnemonic() != Mnemonic::Nop;
    (
        raw.len(),
        counts.then_some(raw.len().saturating_sub(constants)),
    )
}

pub fn fingerprint(mut code: &[u8]) -> Fingerprint {
    let (mut print, mut strict, mut opcodes) = (Fingerprint::default(), 0, [0u8; 32]);
    // The last bytes, with room to read a whole instruction's length from any of them.
    let (mut tail, last) = ([0; 32], &code[code.len().saturating_sub(16)..]);
    tail[16 - last.len()..16].copy_from_slice(last);
    while !code.is_empty() {
        let padded = 16usize
            .checked_sub(code.len())
            .map_or(code, |start| &tail[start..]);
        let (size, counted) = parts(code, padded);
        let instruction;
        (instruction, code) = code.split_at(size.clamp(1, code.len()));
        print.instruction_count += 1;
        print.last_size = size as u8;
        let Some(bytes) = counted.and_then(|counted| instruction.get(..counted)) else {
            continue;
        };
        strict = xxh3_64_with_seed(bytes, strict);
        let is_prefix = |byte: u8| matches!(byte, 0x40..=0x4f | 0x0f | 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
        // These opcodes hold a register's number.
        let opcode = bytes
            .iter()
            .copied()
            .find(|&byte| !is_prefix(byte))
            .map_or(0, |byte| {
                if matches!(byte, 0x50..=0x5f | 0xb8..=0xbf) {
                    byte & !7
                } else {
                    byte
                }
            });
        opcodes[usize::from(opcode / 8)] |= 1 << (opcode % 8);
    }
    Fingerprint {
        strict: strict as u32,
        loose: xxh3_64_with_seed(&opcodes, 0) as u16,
        ..print
    }
}
