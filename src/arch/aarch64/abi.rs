//! The numbers in Arm's ELF and DWARF supplements. DWARF numbers the general registers as instructions do.

use object::elf;

use crate::elf::{Abi, Binary, FrameAbi, RelocationKind};

pub const FRAME_POINTER: u8 = 29;
pub const LINK: u8 = 30;
/// An instruction's field means one or the other.
pub const SP: u8 = 31;
pub const ZERO: u8 = 31;
/// Callees keep the registers from this one up to the frame pointer.
pub const FIRST_KEPT: u8 = 19;
pub const BORROWED: [u8; 3] = [16, 17, 15];

pub static ABI: Abi = Abi {
    name: "AArch64",
    host_name: "aarch64",
    machine: elf::EM_AARCH64,
    page_size: 0x1_0000,
    least_page_size: 0x1000,
    reach: "2 GiB",
    moves_pointers: false,
    relocation_kind,
    frames: FrameAbi {
        stack_pointer: SP,
        return_column: LINK,
        pushed_by_call: 0,
        signs_return_address: true,
        borrowed: &BORROWED,
    },
};

/// Only the loader's matter, as no function's address changes.
fn relocation_kind(kind: elf::RelocationType) -> RelocationKind {
    match kind {
        elf::R_AARCH64_RELATIVE => RelocationKind::Relative,
        elf::R_AARCH64_IRELATIVE => RelocationKind::Resolved,
        elf::R_AARCH64_JUMP_SLOT | elf::R_AARCH64_GLOB_DAT => RelocationKind::Slot,
        elf::R_AARCH64_ABS64 => RelocationKind::Absolute64,
        elf::R_AARCH64_NONE => RelocationKind::Opaque,
        _ => RelocationKind::Unknown,
    }
}

/// Whether the file has the loader turn on branch target identification for its code.
pub fn asks_for_bti(binary: &Binary) -> bool {
    has_feature(binary, 1)
}

/// Whether it allows a guarded control stack, under which `ret` goes only to a return address.
pub fn asks_for_guarded_stack(binary: &Binary) -> bool {
    has_feature(binary, 4)
}

fn has_feature(binary: &Binary, bit: u32) -> bool {
    const FEATURES: u32 = 0xc000_0000;
    let section = binary.section(".note.gnu.property");
    let words = section.map_or(&[][..], |it| it.data.as_chunks().0);
    (words.array_windows().map(|it| it.map(u32::from_le_bytes)))
        .any(|[kind, size, bits]| (kind, size) == (FEATURES, 4) && bits & bit != 0)
}
