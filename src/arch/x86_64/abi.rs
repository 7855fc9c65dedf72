//! The numbers in the System V ABI's supplement for x86-64.

use gimli::X86_64 as Dwarf;
use object::elf;

use crate::elf::{Abi, FrameAbi, RelocationKind};

/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: i32 = 128;

pub static ABI: Abi = Abi {
    name: "x86-64",
    host_name: "x86_64",
    machine: elf::EM_X86_64,
    page_size: 0x1000,
    least_page_size: 0x1000,
    reach: "2 GiB",
    moves_pointers: true,
    relocation_kind,
    frames: FrameAbi {
        stack_pointer: Dwarf::RSP.0 as u8,
        return_column: Dwarf::RA.0 as u8,
        pushed_by_call: 8,
        signs_return_address: false,
        borrowed: &[Dwarf::RAX.0 as u8, Dwarf::RDX.0 as u8, Dwarf::RCX.0 as u8],
    },
};

fn relocation_kind(kind: elf::RelocationType) -> RelocationKind {
    match kind {
        elf::R_X86_64_RELATIVE => RelocationKind::Relative,
        elf::R_X86_64_IRELATIVE => RelocationKind::Resolved,
        elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => RelocationKind::Slot,
        elf::R_X86_64_64 => RelocationKind::Absolute64,
        elf::R_X86_64_32 | elf::R_X86_64_32S => RelocationKind::Absolute32,
        elf::R_X86_64_PC32 => RelocationKind::Distance,
        elf::R_X86_64_PLT32 => RelocationKind::Call,
        // The linker may have made a call through such a slot direct.
        elf::R_X86_64_NONE
        | elf::R_X86_64_GOTPCREL
        | elf::R_X86_64_GOTPCRELX
        | elf::R_X86_64_REX_GOTPCRELX => RelocationKind::Opaque,
        _ => RelocationKind::Unknown,
    }
}
