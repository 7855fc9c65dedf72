//! From the decoder's instructions to rbolt's.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::encode::{CALL, ESCAPE, JUMP, LONG_BRANCH, RELATIVE_OPERAND};
use super::plain::{plain_branch, plain_size};
use super::{X86_64, fingerprint, idioms, text};
use crate::arch::{
    AssemblyLine, Decode, FarBranch, Fingerprint, Idiom, PossibleReference, Skimmed,
};
use crate::elf::Binary;
use crate::ir::{Condition, Field, Flow, Instruction, Operand};

/// The bits of an operand byte that don't name a register.
const OPERAND_FORM: u8 = 0xc7;
/// Where a thread's control block has the limit that `-fsplit-stack` checks.
const STACK_LIMIT_OFFSET: u64 = 0x70;

impl Decode for X86_64 {
    fn longest_instruction(&self) -> u64 {
        15
    }

    fn decode_one(&self, code: &[u8], address: u64) -> Instruction {
        plain_branch(code, address).unwrap_or_else(|| decode_one(code, address))
    }

    fn decode(
        &self,
        code: &[u8],
        address: u64,
        absolute: &Range<u64>,
        visit: &mut dyn FnMut(Instruction),
    ) {
        decode_all(code, address, absolute, visit);
    }

    fn skim(&self, code: &[u8], address: u64, absolute: &Range<u64>, found: &mut Skimmed) {
        found.reset(code.len());
        decode_all(
            code,
            address,
            absolute,
            #[inline(always)]
            |instruction| {
                let offset = (instruction.address - address) as usize;
                found.starts.insert(offset);
                match instruction.flow {
                    Flow::Next if instruction.operands.iter().all(Option::is_none) => return,
                    Flow::Padding => {
                        found.has_patch_site |=
                            idioms::is_patch_site(&code[offset..], instruction.address)
                    }
                    Flow::CounterBase => found.uses_counter_base = true,
                    Flow::IndirectCall | Flow::IndirectJump => {
                        found.uses_counter_base |= idioms::has_gs_prefix(&code[offset..])
                    }
                    _ => {}
                }
                found.notable.push(instruction);
            },
        );
    }

    /// Any four bytes could be the end of a `lea` or a branch.
    fn possible_references(
        &self,
        code: &[u8],
        address: u64,
        visit: &mut dyn FnMut(PossibleReference),
    ) {
        for (&[before, a, b, c, d], place) in code.array_windows().zip(address + 1..) {
            let is_branch = matches!(before, CALL | JUMP) || is_long_branch(before);
            if is_branch || before & OPERAND_FORM == RELATIVE_OPERAND {
                let target =
                    (place + 4).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
                visit(PossibleReference {
                    place,
                    target,
                    is_branch,
                });
            }
        }
    }

    fn is_far(&self, branch: &Instruction, code: &[u8]) -> bool {
        let opcode = usize::from(branch.size)
            .checked_sub(4)
            .and_then(|size| code.get(..size));
        opcode.and_then(far_branch_ending).is_some()
    }

    fn far_branch_at(&self, binary: &Binary, place: u64) -> Option<FarBranch> {
        let before = |size: u64| binary.read(place.wrapping_sub(size), size);
        far_branch_ending(before(2).or_else(|| before(1))?)
    }

    fn is_padding(&self, bytes: &[u8]) -> bool {
        idioms::is_padding(bytes)
    }

    fn is_code_padding(&self, bytes: &[u8]) -> bool {
        idioms::is_code_padding(bytes)
    }

    fn starts_with(&self, idiom: Idiom, code: &[u8]) -> bool {
        idioms::starts_with(idiom, code)
    }

    fn patch_site(&self) -> &'static [u8] {
        &idioms::PATCH_SITE
    }

    fn branch_mark<'c>(&self, code: &'c [u8]) -> Option<&'c [u8]> {
        (code.starts_with(idioms::BRANCH_MARK)).then_some(idioms::BRANCH_MARK)
    }

    fn stubs(&self, code: &[u8], address: u64) -> Vec<(u64, u64)> {
        let (mut stubs, mut mark) = (Vec::new(), None);
        decode_all(code, address, &(0..0), |instruction| {
            if let (Flow::IndirectJump, Some(slot)) = (instruction.flow, instruction.slot()) {
                stubs.push((mark.unwrap_or(instruction.address), slot));
            }
            mark = (instruction.flow == Flow::BranchMark).then_some(instruction.address);
        });
        stubs
    }

    fn fingerprint(&self, code: &[u8]) -> Fingerprint {
        fingerprint::fingerprint(code)
    }

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<AssemblyLine> {
        text::disassemble(code, address)
    }

    fn mnemonic(&self, condition: Option<Condition>) -> &'static str {
        text::mnemonic(condition)
    }
}

fn is_long_branch(opcode: u8) -> bool {
    opcode & 0xf0 == LONG_BRANCH
}

/// The branch with a 32-bit displacement whose opcode ends `bytes`.
fn far_branch_ending(bytes: &[u8]) -> Option<FarBranch> {
    match *bytes {
        [.., CALL] => Some(FarBranch::Call),
        [.., JUMP] => Some(FarBranch::Jump),
        [.., ESCAPE, opcode] if is_long_branch(opcode) => Some(FarBranch::Jump),
        _ => None,
    }
}

/// The instruction that `bytes` start with, without its operands.
pub fn decode_one(bytes: &[u8], address: u64) -> Instruction {
    let raw = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    Instruction {
        address,
        size: raw.len() as u8,
        flow: flow_of(&raw),
        operands: [None; 2],
    }
}

/// Leaves to the decoder only what is not plain.
#[inline(always)]
pub fn decode_all(
    code: &[u8],
    address: u64,
    absolute: &Range<u64>,
    mut visit: impl FnMut(Instruction),
) {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut raw = iced_x86::Instruction::default();
    let mut offset = 0;
    while offset < code.len() {
        let (here, rest) = (address + offset as u64, &code[offset..]);
        if let Some(size) = plain_size(rest, absolute) {
            visit(Instruction {
                address: here,
                size: size as u8,
                flow: Flow::Next,
                operands: [None; 2],
            });
            offset += size;
            continue;
        }
        let decode = || {
            decoder.set_position(offset).ok()?;
            decoder.set_ip(here);
            Some(decode_next(&mut decoder, &mut raw, absolute))
        };
        let Some(instruction) = plain_branch(rest, here).or_else(decode) else {
            return;
        };
        visit(instruction);
        offset += usize::from(instruction.size.max(1));
    }
}

#[cfg(test)]
pub fn decode_raw(
    bytes: &[u8],
    address: u64,
    absolute: &Range<u64>,
    mut visit: impl FnMut(Instruction, &iced_x86::Instruction),
) {
    let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    let mut raw = iced_x86::Instruction::default();
    while decoder.can_decode() {
        let instruction = decode_next(&mut decoder, &mut raw, absolute);
        visit(instruction, &raw);
    }
}

#[inline(always)]
fn decode_next(
    decoder: &mut Decoder,
    raw: &mut iced_x86::Instruction,
    absolute: &Range<u64>,
) -> Instruction {
    decoder.decode_out(raw);
    let flow = flow_of(raw);
    let mut operands = [None; 2];
    if flow != Flow::Padding {
        operands[0] = memory_operand(decoder, raw, absolute);
        if !absolute.is_empty() {
            operands[1] = immediate_operand(decoder, raw, absolute);
        }
    }
    Instruction {
        address: raw.ip(),
        size: raw.len() as u8,
        flow,
        operands,
    }
}

#[inline(always)]
fn flow_of(raw: &iced_x86::Instruction) -> Flow {
    if raw.memory_base() == Register::EIP {
        return Flow::Invalid;
    }
    match raw.flow_control() {
        FlowControl::Next => match (raw.mnemonic(), raw.segment_prefix()) {
            (Mnemonic::Nop, _) => Flow::Padding,
            (Mnemonic::Endbr64, _) => Flow::BranchMark,
            (Mnemonic::Rdgsbase | Mnemonic::Wrgsbase, _) | (_, Register::GS) => Flow::CounterBase,
            (Mnemonic::Cmp, Register::FS)
                if raw.memory_displacement64() == STACK_LIMIT_OFFSET
                    && raw.memory_base() == Register::None =>
            {
                Flow::StackLimitCheck
            }
            _ => Flow::Next,
        },
        FlowControl::Call if raw.is_call_near() => Flow::Call(raw.near_branch_target()),
        FlowControl::Call => Flow::SystemCall,
        FlowControl::UnconditionalBranch => Flow::Jump(raw.near_branch_target()),
        // iced numbers the conditions in opcode order, from 1.
        FlowControl::ConditionalBranch if raw.is_jcc_short_or_near() => Flow::Branch(
            Condition(raw.condition_code() as u16 - 1),
            raw.near_branch_target(),
        ),
        FlowControl::XbeginXabortXend if raw.mnemonic() != Mnemonic::Xbegin => Flow::Next,
        FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => {
            Flow::RareBranch(raw.near_branch_target())
        }
        FlowControl::IndirectCall if raw.code() == Code::Call_rm64 => Flow::IndirectCall,
        FlowControl::IndirectBranch if raw.code() == Code::Jmp_rm64 => Flow::IndirectJump,
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt => Flow::SystemCall,
        FlowControl::Exception if !raw.is_invalid() => Flow::Trap,
        _ => Flow::Invalid,
    }
}

#[inline]
fn memory_operand(
    decoder: &Decoder,
    raw: &iced_x86::Instruction,
    absolute: &Range<u64>,
) -> Option<Operand> {
    let target = raw.memory_displacement64();
    let is_relative = raw.memory_base() == Register::RIP;
    let is_absolute = absolute.contains(&target) && raw.memory_displ_size() >= 4;
    if !is_relative && !is_absolute {
        return None;
    }
    let offsets = decoder.get_constant_offsets(raw);
    let offset = offsets.displacement_offset();
    let field = match offsets.displacement_size() {
        4 if is_relative => Field::Relative((raw.len() - offset - 4) as u8),
        4 => Field::Absolute32,
        8 => Field::Absolute64,
        _ => return None,
    };
    // An instruction prefetch names code without reading it.
    let is_access = !matches!(
        raw.mnemonic(),
        Mnemonic::Lea | Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1
    );
    Some(Operand {
        target,
        offset: offset as u8,
        field,
        is_access,
    })
}

fn immediate_operand(
    decoder: &Decoder,
    raw: &iced_x86::Instruction,
    absolute: &Range<u64>,
) -> Option<Operand> {
    let last = raw.op_count().checked_sub(1)?;
    let field = match raw.op_kind(last) {
        OpKind::Immediate32 | OpKind::Immediate32to64 => Field::Absolute32,
        OpKind::Immediate64 => Field::Absolute64,
        _ => return None,
    };
    let target = Some(raw.immediate(last)).filter(|target| absolute.contains(target))?;
    Some(Operand {
        target,
        offset: decoder.get_constant_offsets(raw).immediate_offset() as u8,
        field,
        is_access: false,
    })
}
