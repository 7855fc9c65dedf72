//! A table's load as the copy has it: with a displacement that leads to the clone, after any guards.

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::encode::{EQUAL, WIDE, encoded, relative, with_address};
use super::{X86_64, named};
use crate::arch::{CloneRequest, Encode, Filling, Replacement, TableLoad};
use crate::ir::{Condition, Field, Snippet};

/// The opcodes of a comparison with a number, and its operand byte.
const WITH_BYTE: u8 = 0x83;
const WITH_WORD: u8 = 0x81;
const COMPARED_REGISTER: u8 = 0xf8;
const ABOVE_OR_EQUAL: Condition = Condition(3);

/// `raw` is the load.
pub fn replacement(raw: Instruction, request: &CloneRequest) -> Option<Replacement> {
    let (load, mut code) = (request.load, Vec::new());
    for &(register, address) in request.guards {
        let by_entry = (request.first_entry)
            .and_then(|entry| entry_comparison(named(register), entry.wrapping_sub(address)));
        let (comparison, blank) = match by_entry {
            Some(comparison) => (comparison, load.table),
            None => {
                let compare = |it, _| Instruction::with2(Code::Cmp_rm64_r64, named(register), it);
                (with_address(&[named(register)], true, compare)?, address)
            }
        };
        code.extend((comparison.into_iter()).map(|it| (it, Filling::Address(blank))));
        code.push((leaving_if(Vec::new(), EQUAL.inverse()), Filling::OldLoad));
    }
    code.extend((request.count).map(|count| (range_guard(load, count), Filling::OldLoad)));
    let own = cloned_load(raw, load, request.is_relocated)?;
    code.extend(own.into_iter().map(|it| (it, Filling::Clone)));
    Some(Replacement {
        alignment: 1,
        code,
        length: 1,
        register_value: load.register_value,
        base: (request.base).or(request.is_relocated.then_some(load.register_value)),
        entry_size: if request.base.is_some() { 4 } else { 8 },
    })
}

/// Compares `register`, moved by `distance` for the moment, with the blank word. That needs no second register, and so
/// no stack. `None` for a register that an unwinder may take for the caller's.
fn entry_comparison(register: Register, distance: u64) -> Option<Vec<Snippet>> {
    use Register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
    matches!(register, RAX | RCX | RDX | RSI | RDI | R8 | R9 | R10 | R11).then_some(())?;
    let shift = |distance: u64| {
        let sum = MemoryOperand::with_base_displ(register, distance as i64);
        let raw = Instruction::with2(Code::Lea_r64_m, register, sum).ok()?;
        Some(Snippet::plain(&encoded(raw)?))
    };
    let word = MemoryOperand::with_base_displ(Register::RIP, 0);
    let comparison = encoded(Instruction::with2(Code::Cmp_r64_rm64, register, word).ok()?)?;
    let back = distance.wrapping_neg();
    Some(vec![shift(distance)?, relative(&comparison), shift(back)?])
}

fn leaving_if(mut bytes: Vec<u8>, condition: Condition) -> Snippet {
    X86_64.put_branch(&mut bytes, Some(condition), true, 0);
    relative(&bytes)
}

/// `cmp $limit, index; jae`
fn range_guard(load: &TableLoad, count: u32) -> Snippet {
    let (number, limit) = (load.index.0, count * u32::from(load.stride));
    let (opcode, size) = if limit <= i8::MAX as u32 {
        (WITH_BYTE, 1)
    } else {
        (WITH_WORD, 4)
    };
    let mut bytes = vec![WIDE | number >> 3, opcode, COMPARED_REGISTER | number & 7];
    bytes.extend(&limit.to_le_bytes()[..size]);
    leaving_if(bytes, ABOVE_OR_EQUAL)
}

/// Whether `raw`, the load, leaves no other register to hold a distance in.
pub fn adds_to_base(raw: &Instruction, load: &TableLoad) -> bool {
    raw.code() == Code::Jmp_rm64 || Some(raw.op0_register()) == load.base.map(named)
}

fn cloned_load(mut raw: Instruction, load: &TableLoad, is_relocated: bool) -> Option<Vec<Snippet>> {
    let indexed = |raw| Some(Snippet::ending_in(Field::Absolute32, &encoded(raw)?));
    let plain = |raw| Some(Snippet::plain(&encoded(raw)?));
    raw.set_memory_displacement64(0);
    raw.set_memory_displ_size(8);
    if !is_relocated {
        return Some(vec![indexed(raw)?]);
    }
    let base = named(load.base?);
    if !adds_to_base(&raw, load) {
        let sum = MemoryOperand::with_base_index(base, raw.op0_register());
        let sum = Instruction::with2(Code::Lea_r64_m, raw.op0_register(), sum).ok()?;
        return Some(vec![indexed(raw)?, plain(sum)?]);
    }
    let entry = MemoryOperand::with_base_index_scale_displ_size(base, named(load.index), 8, 0, 8);
    let sum = indexed(Instruction::with2(Code::Add_r64_rm64, base, entry).ok()?)?;
    if raw.code() != Code::Jmp_rm64 {
        return Some(vec![sum]);
    }
    let mut jump = Instruction::with1(Code::Jmp_rm64, base).ok()?;
    // This may be `notrack`.
    jump.set_segment_prefix(raw.segment_prefix());
    Some(vec![sum, plain(jump)?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::{Decode, EntryForm};
    use crate::ir::Register;

    #[test]
    fn a_range_guard_decodes_as_meant_for_every_register() {
        for (index, count) in (0..16).flat_map(|it| [(Register(it), 0x7f), (Register(it), 0x80)]) {
            let load = TableLoad {
                instruction: 0,
                table: 0,
                register_value: 0,
                base: None,
                index,
                stride: 1,
                form: EntryForm::SIGNED_32,
            };
            let code = range_guard(&load, count).placed(0x100, 0x200).unwrap();
            let lines = X86_64.disassemble(&code, 0x100).into_iter();
            let name = format!("{:?}", named(index)).to_lowercase();
            assert_eq!(
                Vec::from_iter(lines.map(|line| line.text)),
                [format!("cmp {name}, {count:#x}"), "jae 0x200".to_owned()]
            );
        }
    }
}
