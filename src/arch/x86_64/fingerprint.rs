//! Hashes by which a block is recognized in another build. They are stored in profiles, so they use only the
//! instruction set's own encodings, and never a decoder's numbering.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::arch::Fingerprint;

pub fn fingerprint(code: &[u8]) -> Fingerprint {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut raw = iced_x86::Instruction::default();
    let (mut print, mut strict, mut opcodes) = (Fingerprint::default(), 0, [0u8; 32]);
    while decoder.can_decode() {
        decoder.decode_out(&mut raw);
        print.instruction_count += 1;
        print.last_size = raw.len() as u8;
        // Branches are widened and inverted as the code around them changes.
        if raw.mnemonic() == Mnemonic::Nop
            || matches!(
                raw.flow_control(),
                FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
            )
        {
            continue;
        }
        let offsets = decoder.get_constant_offsets(&raw);
        let constants = if raw.is_call_near() {
            4
        } else {
            offsets.displacement_size() + offsets.immediate_size() + offsets.immediate_size2()
        };
        let bytes = &code[raw.ip() as usize..][..raw.len().saturating_sub(constants)];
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
