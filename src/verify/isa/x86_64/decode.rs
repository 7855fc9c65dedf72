//! Decoding, and the questions about one instruction that several proofs ask.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpAccess, OpKind, Register,
};

use crate::verify::image::Image;
use crate::verify::isa::{Flow, Outline, Target};

/// Decodes a file at any address. Making a decoder costs more than using it, so this keeps the last segment's.
pub struct Reader<'a> {
    pub image: &'a Image<'a>,
    is_for_code_only: bool,
    segment: Option<Segment<'a>>,
}

struct Segment<'a> {
    addresses: Range<u64>,
    bytes: &'a [u8],
    decoder: Decoder<'a>,
}

/// How a memory operand makes its address.
#[derive(Clone, Copy, PartialEq)]
pub struct Memory {
    pub segment: Register,
    pub base: Register,
    pub index: Register,
    pub scale: u32,
    /// With `rip` for a base, the whole address.
    pub displacement: u64,
}

impl<'a> Reader<'a> {
    /// Of all that is loaded.
    pub fn new(image: &'a Image<'a>) -> Self {
        Self {
            image,
            is_for_code_only: false,
            segment: None,
        }
    }

    /// Of the executable segments.
    pub fn of_code(image: &'a Image<'a>) -> Self {
        Self {
            is_for_code_only: true,
            ..Self::new(image)
        }
    }

    /// An invalid instruction outside what it reads.
    #[inline]
    pub fn decode(&mut self, address: u64) -> Instruction {
        let segment = match &mut self.segment {
            Some(segment) if segment.addresses.contains(&address) => segment,
            _ => match self.segment_at(address) {
                Some(segment) => self.segment.insert(segment),
                None => return Instruction::default(),
            },
        };
        let position = (address - segment.addresses.start) as usize;
        segment.decoder.set_ip(address);
        match segment.decoder.set_position(position) {
            Ok(()) => segment.decoder.decode(),
            Err(_) => Instruction::default(),
        }
    }

    /// `None` outside the segment that was last decoded.
    #[inline]
    pub fn bytes(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        let segment = self.segment.as_ref()?;
        let position = address.checked_sub(segment.addresses.start)? as usize;
        segment.bytes.get(position..)?.get(..size)
    }

    fn segment_at(&self, address: u64) -> Option<Segment<'a>> {
        let load = self.image.load_at(address)?;
        let bytes = self.image.from(load.p_vaddr);
        (!self.is_for_code_only || load.is_executable()).then(|| Segment {
            addresses: load.p_vaddr..load.p_vaddr + load.p_filesz,
            bytes,
            decoder: decoder(bytes, load.p_vaddr),
        })
    }
}

impl Memory {
    /// With whatever segment prefix the instruction has.
    pub fn written(instruction: &Instruction) -> Self {
        Self {
            segment: instruction.segment_prefix(),
            base: instruction.memory_base(),
            index: instruction.memory_index(),
            scale: instruction.memory_index_scale(),
            displacement: instruction.memory_displacement64(),
        }
    }

    /// Without a prefix that adds nothing to the address, such as `notrack`.
    pub fn effective(instruction: &Instruction) -> Self {
        let mut memory = Self::written(instruction);
        if !matches!(memory.segment, Register::FS | Register::GS) {
            memory.segment = Register::None;
        }
        memory
    }
}

pub fn decoder(code: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}

#[inline]
pub fn outline(instruction: &Instruction) -> Outline {
    let flow = match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Nop, _) => Flow::Padding,
        (Mnemonic::Hlt, _) => Flow::Halt,
        (Mnemonic::Call, _) => Flow::Call,
        (_, FlowControl::Next) => Flow::Next,
        (_, FlowControl::UnconditionalBranch | FlowControl::IndirectBranch) => Flow::Jump,
        (_, FlowControl::ConditionalBranch) => Flow::Branch,
        (_, FlowControl::Return) => Flow::Return,
        _ => Flow::Other,
    };
    let target = if instruction.op0_kind() == OpKind::NearBranch64 {
        Target::Direct(instruction.near_branch64())
    } else if is_indirect(instruction) && instruction.memory_base() == Register::RIP {
        Target::Slot(instruction.memory_displacement64())
    } else {
        Target::Unknown
    };
    Outline {
        address: instruction.ip(),
        end: instruction.next_ip(),
        flow,
        target,
    }
}

#[inline]
pub fn extent(instruction: &Instruction) -> Range<u64> {
    instruction.ip()..instruction.next_ip()
}

/// Whether it is a near call or jump through a register or memory.
#[inline]
pub fn is_indirect(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Call_rm64 | Code::Jmp_rm64)
}

/// The last operand, if it is an immediate that is wide enough for an address.
#[inline]
pub fn wide_immediate(instruction: &Instruction) -> Option<u64> {
    let last = instruction.op_count().saturating_sub(1);
    let is_wide = matches!(
        instruction.op_kind(last),
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
    );
    is_wide.then(|| instruction.immediate(last))
}

#[inline]
pub fn uses_gs(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == Register::GS
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Rdgsbase | Mnemonic::Wrgsbase
        )
}

/// How far `instruction` moves the stack pointer, if it is a `lea` that does just that.
#[inline]
pub fn stack_move(instruction: &Instruction) -> Option<i64> {
    let is_move = instruction.code() == Code::Lea_r64_m
        && instruction.op0_register() == Register::RSP
        && instruction.memory_base() == Register::RSP
        && instruction.memory_index() == Register::None;
    is_move.then(|| instruction.memory_displacement64() as i64)
}

pub fn is_write(access: OpAccess) -> bool {
    !matches!(
        access,
        OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
    )
}
