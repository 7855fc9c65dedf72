//! Instructions as text, and as the hashes by which a block is recognized in another build.

use disarm64::InsnDisplay;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::decode::instruction;
use super::word::{KIND, ON_BIT, ON_ZERO, SIZE, Word, words};
use crate::arch::{AssemblyLine, Fingerprint};
use crate::ir::{Condition, Flow};

pub fn disassemble(code: &[u8], address: u64) -> Vec<AssemblyLine> {
    let line = |(address, word): (u64, Word)| AssemblyLine {
        address,
        text: match disarm64::decoder::decode(word.0) {
            Some(opcode) => {
                Vec::from_iter(opcode.display_at(address).to_string().split_whitespace()).join(" ")
            }
            None => format!(".inst {:#010x}", word.0),
        },
        target: (instruction(word, address).branch_target())
            .or(word.named_address(address).filter(|_| !word.is_adrp())),
    };
    (address..)
        .step_by(SIZE as usize)
        .zip(words(code))
        .map(line)
        .collect()
}

pub fn mnemonic(condition: Option<Condition>) -> &'static str {
    const BRANCHES: [&str; 16] = [
        "b.eq", "b.ne", "b.hs", "b.lo", "b.mi", "b.pl", "b.vs", "b.vc", "b.hi", "b.ls", "b.ge",
        "b.lt", "b.gt", "b.le", "b", "b",
    ];
    condition.map_or("b", |Condition(code)| match code & KIND {
        ON_ZERO => ["cbz", "cbnz"][usize::from(code & 1)],
        ON_BIT => ["tbz", "tbnz"][usize::from(code & 1)],
        _ => BRANCHES[usize::from(code & 15)],
    })
}

/// Profiles store these, so they use only the instruction set's own encodings.
pub fn fingerprint(code: &[u8]) -> Fingerprint {
    let (mut strict, mut opcodes) = (0, [0u8; 32]);
    // Branches are inverted as the code around them changes.
    let is_stable = |word: &Word| {
        !matches!(
            word.flow(0),
            Flow::Padding | Flow::Jump(_) | Flow::Branch(..)
        )
    };
    for word in words(code).filter(is_stable) {
        // A relink changes distances, and offsets in pages.
        let constant = match word.flow(0) {
            Flow::Call(_) => 0x03ff_ffff,
            _ if word.is_adrp() || word.is_adr() => 0x60ff_ffe0,
            _ if word.is_literal() => 0x00ff_ffe0,
            _ if word.is_plain_access() || word.is(0x1f80_0000, 0x1100_0000) => 0x003f_fc00,
            _ => 0,
        };
        let stable = word.0 & !constant;
        strict = xxh3_64_with_seed(&stable.to_le_bytes(), strict);
        opcodes[stable as usize >> 27] |= 1 << (stable >> 24 & 7);
    }
    Fingerprint {
        strict: strict as u32,
        loose: xxh3_64_with_seed(&opcodes, 0) as u16,
        instruction_count: (code.len() as u64 / SIZE) as u32,
        last_size: code.len().min(SIZE as usize) as u8,
    }
}
