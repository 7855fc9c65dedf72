//! Instructions without what differs from program to program, for guessing at branches. The guesses' weights are
//! stored, so these use the instruction set's own encodings, and never a decoder's numbering.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// What an instruction's memory operand is relative to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    None,
    Global,
    Stack,
    Frame,
    Thread,
    Array,
    Pointer,
}

#[derive(Clone, Copy)]
pub struct Sketch {
    /// The opcode, with its extension but without any register.
    pub operation: u16,
    /// Of the first operand, in bytes.
    pub size: u8,
    pub base: Base,
    pub displacement: u64,
    pub immediate: Option<i64>,
    /// The general registers in the first two operands: the value's, or the address's base.
    pub registers: [Option<u8>; 2],
    pub writes_register: bool,
    pub writes_memory: bool,
    pub sets_flags: bool,
    pub is_copy: bool,
    pub is_call: bool,
}

fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x40..=0x4f | 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

fn operation(bytes: &[u8]) -> u16 {
    let start = bytes.iter().take_while(|&&byte| is_prefix(byte)).count();
    let extension = |form: u8| u16::from(form >> 3 & 7) << 9;
    match bytes[start..] {
        [0x0f, opcode, ..] | [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] => {
            0x100 | u16::from(opcode)
        }
        [opcode @ (0x50..=0x5f | 0xb0..=0xbf), ..] => u16::from(opcode & !7),
        // Short forms are taken as the long ones.
        [0x80 | 0x81 | 0x83, form, ..] => 0x81 | extension(form),
        [opcode @ ..0x40, ..] if opcode & 6 == 4 => 0x81 | extension(opcode),
        [0xa8 | 0xa9, ..] => 0xf7,
        [
            opcode @ (0xc0 | 0xc1 | 0xd0..=0xd3 | 0xf6 | 0xf7 | 0xfe | 0xff),
            form,
            ..,
        ] => u16::from(opcode | 1) | extension(form),
        [opcode, ..] => opcode.into(),
        [] => 0,
    }
}

fn base(raw: &Instruction) -> Base {
    match raw.memory_base() {
        _ if !raw.op_kinds().any(|kind| kind == OpKind::Memory) => Base::None,
        _ if raw.segment_prefix() == Register::FS => Base::Thread,
        _ if raw.memory_index() != Register::None => Base::Array,
        Register::RIP | Register::None => Base::Global,
        Register::RSP => Base::Stack,
        Register::RBP if (raw.memory_displacement64() as i64) < -8 => Base::Frame,
        _ => Base::Pointer,
    }
}

impl Sketch {
    fn new(raw: &Instruction, bytes: &[u8]) -> Self {
        use Mnemonic::*;
        let register = |operand| {
            let register = match raw.op_kind(operand) {
                _ if operand >= raw.op_count() => Register::None,
                OpKind::Memory => raw.memory_base(),
                _ => raw.op_register(operand),
            };
            (register.is_gpr()).then(|| register.full_register().number() as u8)
        };
        let is_call = matches!(
            raw.flow_control(),
            FlowControl::Call | FlowControl::IndirectCall
        );
        let writes = !is_call && !matches!(raw.mnemonic(), Cmp | Test | Bt | Push | Jmp);
        let last = raw.op_count().saturating_sub(1);
        Self {
            operation: operation(bytes),
            size: match raw.op0_kind() {
                OpKind::Register => raw.op0_register().size(),
                _ => raw.memory_size().size(),
            } as u8,
            base: base(raw),
            displacement: raw.memory_displacement64(),
            immediate: raw
                .try_immediate(last)
                .ok()
                .map(|value| match raw.op_kind(last) {
                    OpKind::Immediate8 => (value as i8).into(),
                    OpKind::Immediate32 => (value as i32).into(),
                    _ => value as i64,
                }),
            registers: [0, 1].map(register),
            writes_register: writes && raw.op0_kind() == OpKind::Register,
            writes_memory: writes && raw.op0_kind() == OpKind::Memory,
            sets_flags: raw.rflags_modified() != 0,
            is_copy: matches!(raw.mnemonic(), Mov | Movzx | Movsx | Movsxd)
                && [raw.op0_kind(), raw.op1_kind()] == [OpKind::Register; 2],
            is_call,
        }
    }

    pub fn writes(&self, register: u8) -> bool {
        /// A bit for each register that a call may change.
        const VOLATILE: u16 = 0b1111_1100_0111;
        self.writes_register && self.registers[0] == Some(register)
            || self.is_call && VOLATILE >> register & 1 == 1
    }
}

/// Calls `visit` for each instruction but no-ops.
pub fn sketch(code: &[u8], address: u64, mut visit: impl FnMut(Sketch)) {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let mut raw = Instruction::default();
    while decoder.can_decode() {
        let start = decoder.position();
        decoder.decode_out(&mut raw);
        if !matches!(raw.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) {
            visit(Sketch::new(&raw, &code[start..]));
        }
    }
}
