//! Instructions, reduced to what a rewriter must know: their size, where control goes, and the addresses in them.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::plain::{plain_branch, plain_size};

/// The `nop` that programs and tracers replace by a jump or a call.
pub const PATCH_SITE: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];

/// The low four bits of a conditional branch's opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition(pub(super) u8);

impl Condition {
    pub fn inverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Padding,
    /// `endbr64`, which must stay first wherever indirect branches land.
    BranchMark,
    Call(u64),
    IndirectCall,
    Jump(u64),
    Branch(Condition, u64),
    IndirectJump,
    Return,
    Trap,
    SystemCall,
    /// A branch that can't be inverted or widened (`loop`, `jrcxz`, `xbegin`), and its target.
    RareBranch(u64),
    /// Uses the `gs` segment.
    SpareSegment,
    /// The check of `-fsplit-stack`, whose run-time support jumps to one byte past a return address.
    StackLimitCheck,
    Invalid,
}

/// How an address is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// 32 bits, counted from this many bytes past the field's end.
    Relative(u8),
    Absolute32,
    Absolute64,
}

impl Field {
    pub fn size(self) -> u8 {
        if self == Self::Absolute64 { 8 } else { 4 }
    }

    /// The field's bytes when it stands at `place` and refers to `target`. `None` if that is out of reach.
    pub fn encode(self, place: u64, target: u64) -> Option<[u8; 8]> {
        let value = match self {
            Self::Relative(tail) => target.wrapping_sub(place + 4 + u64::from(tail)),
            Self::Absolute32 | Self::Absolute64 => target,
        };
        (self == Self::Absolute64 || i32::try_from(value as i64).is_ok())
            .then(|| value.to_le_bytes())
    }
}

/// An address in an instruction; or, in an absolute field, a number that could be one.
#[derive(Clone, Copy)]
pub struct Operand {
    pub target: u64,
    pub offset: u8,
    pub field: Field,
    /// Whether the memory there is read or written, as opposed to its address taken.
    pub is_access: bool,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub size: u8,
    pub flow: Flow,
    /// The memory operand, then the immediate.
    pub operands: [Option<Operand>; 2],
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.size)
    }

    pub fn branch_target(&self) -> Option<u64> {
        match self.flow {
            Flow::Call(target)
            | Flow::Jump(target)
            | Flow::Branch(_, target)
            | Flow::RareBranch(target) => Some(target),
            _ => None,
        }
    }

    /// The word that an indirect call or jump reads its target from, if its address is fixed.
    pub fn slot(&self) -> Option<u64> {
        let operand =
            self.operands[0].filter(|operand| matches!(operand.field, Field::Relative(_)))?;
        matches!(self.flow, Flow::IndirectCall | Flow::IndirectJump).then_some(operand.target)
    }

    /// Whether a direct branch ends in a 32-bit displacement. `code` starts at the instruction.
    pub fn has_long_displacement(&self, code: &[u8]) -> bool {
        let Some(before) = usize::from(self.size)
            .checked_sub(4)
            .and_then(|size| code.get(..size))
        else {
            return false;
        };
        matches!(before, [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f])
    }
}

/// Decodes `bytes` from first to last. Numbers count as addresses only within `absolute`.
pub fn decode(
    bytes: &[u8],
    address: u64,
    absolute: &Range<u64>,
    mut visit: impl FnMut(Instruction),
) {
    decode_raw(bytes, address, absolute, |instruction, _| {
        visit(instruction)
    });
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

#[inline]
fn decode_raw(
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

/// Like [`decode`], but faster, as it gives only the address of most instructions whose flow is [`Flow::Next`] and
/// that have no operands.
#[inline]
pub fn skim(
    bytes: &[u8],
    address: u64,
    absolute: &Range<u64>,
    mut visit: impl FnMut(u64, Option<&Instruction>),
) {
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let mut raw = iced_x86::Instruction::default();
    let mut offset = 0;
    while offset < bytes.len() {
        let here = address + offset as u64;
        if let Some(size) = plain_size(&bytes[offset..], absolute) {
            visit(here, None);
            offset += size;
            continue;
        }
        let decode = || {
            decoder.set_position(offset).ok()?;
            decoder.set_ip(here);
            Some(decode_next(&mut decoder, &mut raw, absolute))
        };
        let Some(instruction) = plain_branch(&bytes[offset..], here).or_else(decode) else {
            return;
        };
        visit(here, Some(&instruction));
        offset += usize::from(instruction.size.max(1));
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
            (Mnemonic::Rdgsbase | Mnemonic::Wrgsbase, _) | (_, Register::GS) => Flow::SpareSegment,
            (Mnemonic::Cmp, Register::FS)
                if raw.memory_displacement64() == 0x70 && raw.memory_base() == Register::None =>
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
            Condition(raw.condition_code() as u8 - 1),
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

/// Whether `code` is the `rt_sigreturn` call that signal handlers return to. Where it has no unwind entry, unwinders
/// know it by these very bytes.
pub fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05])
}

/// Whether a function's `code` is an entry of a table of jumps, as Clang's control-flow integrity makes them. The
/// program checks a pointer to one by its distance from the first.
pub fn is_jump_stub(code: &[u8]) -> bool {
    let code = code.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(code);
    matches!(code, [0xe9, _, _, _, _, 0xcc, ..])
}

/// Whether `code` starts as the thunks do that harden a jump through a register.
pub fn is_thunk(code: &[u8]) -> bool {
    const FENCE: &[u8] = &[0x0f, 0xae, 0xe8];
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
pub fn asks_for_spare_segment(code: &[u8]) -> bool {
    const ARCH_PRCTL: [u8; 4] = 158u32.to_le_bytes();
    const ARCH_SET_GS: [u8; 4] = 0x1001u32.to_le_bytes();
    const REACH: usize = 48;
    let mut words = code.array_windows().enumerate();
    words.any(|(at, &word)| {
        let near = || &code[at.saturating_sub(REACH)..code.len().min(at + REACH)];
        word == ARCH_SET_GS && near().array_windows().any(|&word| word == ARCH_PRCTL)
    })
}

/// Whether `code`, the rest of a function, starts with a `nop` of a jump's size that aligns nothing, and so is there
/// to be replaced by one.
pub fn is_patch_site(code: &[u8], address: u64) -> bool {
    code.strip_prefix(&PATCH_SITE).is_some_and(|rest| {
        !(address + PATCH_SITE.len() as u64).is_multiple_of(8)
            && !rest.is_empty()
            && decode_one(rest, 0).flow != Flow::Padding
    })
}

/// Whether the instruction that `code` starts with has the `gs` prefix.
pub fn has_spare_segment(code: &[u8]) -> bool {
    let is_prefix = |byte: &&u8| matches!(byte, 0x2e | 0x3e | 0x64..=0x67 | 0xf2);
    code.iter().take_while(is_prefix).any(|&byte| byte == 0x65)
}

pub fn starts_with_padding(code: &[u8]) -> bool {
    code.starts_with(&[0xcc]) || decode_one(code, 0).flow == Flow::Padding
}

/// Whether `bytes` are only what assemblers and linkers put between functions.
pub fn is_padding(mut bytes: &[u8]) -> bool {
    loop {
        match bytes {
            [] => return true,
            [0x00 | 0xcc | 0x90, rest @ ..] => bytes = rest,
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

/// The same without zeros, which may well be data.
pub fn is_code_padding(bytes: &[u8]) -> bool {
    let mut instructions = Decoder::new(64, bytes, DecoderOptions::NONE).into_iter();
    instructions.all(|raw| matches!(raw.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}

/// A whole function's instructions, kept only while it is being lifted.
#[derive(Default)]
pub struct Body {
    pub instructions: Vec<Instruction>,
    pub(super) raw: Vec<iced_x86::Instruction>,
}

impl Body {
    /// Whether the instruction follows a call with arguments in `r10` and `r11`, as `__morestack` takes them. Where
    /// a function calls ordinary code, linkers erase its [`Flow::StackLimitCheck`] and leave only this.
    pub fn follows_call_for_more_stack(&self, index: usize) -> bool {
        let [.., first, second, call] = &self.raw[..index] else {
            return false;
        };
        let written = [first, second].map(|raw| raw.op0_register().full_register());
        call.mnemonic() == Mnemonic::Call
            && [Register::R10, Register::R11]
                .iter()
                .all(|register| written.contains(register))
    }

    pub fn append(&mut self, bytes: &[u8], address: u64, absolute: &Range<u64>) {
        // Instructions average about four bytes.
        self.instructions.reserve(bytes.len() / 3);
        self.raw.reserve(bytes.len() / 3);
        decode_raw(bytes, address, absolute, |instruction, raw| {
            self.instructions.push(instruction);
            self.raw.push(*raw);
        });
    }
}
