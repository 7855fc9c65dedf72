//! The numbers of the processor, and of the System V ABI's supplement for it.

use gimli::X86_64 as Dwarf;
use goblin::elf::{header, reloc};
use iced_x86::RflagsBits;

use crate::verify::isa::Abi;
use crate::verify::relocations::RelocationKind;

/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: i64 = 128;
pub const RED_ZONE_WORDS: usize = RED_ZONE as usize / 8;

/// The flags that tell which of two numbers is the greater.
pub const ORDER_FLAGS: u32 = RflagsBits::CF | RflagsBits::SF | RflagsBits::OF;
/// All that arithmetic sets.
pub const STATUS_FLAGS: u32 = ORDER_FLAGS | RflagsBits::ZF | RflagsBits::AF | RflagsBits::PF;

/// Of a branch's displacement, or of one that counts from `rip`.
pub const DISPLACEMENT_SIZE: usize = 4;
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// The general registers. A register's number is its encoding, as in iced.
pub const REGISTER_COUNT: usize = 16;
/// By number.
pub const DWARF_REGISTERS: [gimli::Register; REGISTER_COUNT] = [
    Dwarf::RAX,
    Dwarf::RCX,
    Dwarf::RDX,
    Dwarf::RBX,
    Dwarf::RSP,
    Dwarf::RBP,
    Dwarf::RSI,
    Dwarf::RDI,
    Dwarf::R8,
    Dwarf::R9,
    Dwarf::R10,
    Dwarf::R11,
    Dwarf::R12,
    Dwarf::R13,
    Dwarf::R14,
    Dwarf::R15,
];

/// The registers that an unwinder doesn't give back to a caller.
pub const CALL_CHANGED: [iced_x86::Register; 9] = {
    use iced_x86::Register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
    [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11]
};

pub static ABI: Abi = Abi {
    name: "x86-64",
    machine: header::EM_X86_64,
    page_size: 0x1000,
    least_page_size: 0x1000,
    finds_all_addresses: true,
    link_register: None,
    stack_pointer: Dwarf::RSP.0,
    jump_size: 1 + DISPLACEMENT_SIZE as u64,
    branch_marks: &[ENDBR64],
    kept_marks: &[],
    filler: &[0xcc],
    relocation_kind,
    distance_bias: DISPLACEMENT_SIZE as u64,
};

/// The bit for a 64-bit register in a set by DWARF's numbers.
pub fn dwarf_bit(register: iced_x86::Register) -> u32 {
    debug_assert!(register.is_gpr64());
    1 << DWARF_REGISTERS[register.number()].0
}

fn relocation_kind(number: u32) -> RelocationKind {
    match number {
        reloc::R_X86_64_RELATIVE => RelocationKind::Relative,
        reloc::R_X86_64_IRELATIVE => RelocationKind::Resolved,
        reloc::R_X86_64_GLOB_DAT => RelocationKind::Slot,
        reloc::R_X86_64_64 => RelocationKind::Absolute64,
        reloc::R_X86_64_32 | reloc::R_X86_64_32S => RelocationKind::Absolute32,
        reloc::R_X86_64_PC32 => RelocationKind::Distance,
        reloc::R_X86_64_PLT32 => RelocationKind::Call,
        _ => RelocationKind::Other,
    }
}
