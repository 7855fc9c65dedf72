//! What reading and writing a file must know of its instruction set. It is plain data, which `Arch::abi` supplies, so
//! that the layers below `arch` need none of its code.

use object::elf;

/// The facts that a processor's supplement to the ELF ABI gives.
pub struct Abi {
    /// As messages write it.
    pub name: &'static str,
    /// As [`std::env::consts::ARCH`] does.
    pub host_name: &'static str,
    pub machine: elf::Machine,
    /// The largest that a kernel may use, and the smallest.
    pub page_size: u64,
    pub least_page_size: u64,
    /// How far a call reaches, as messages write it.
    pub reach: &'static str,
    /// Whether decoding finds every instruction that takes an address. If not, no function's address ever changes.
    pub moves_pointers: bool,
    pub relocation_kind: fn(elf::RelocationType) -> RelocationKind,
    pub frames: FrameAbi,
}

/// What a relocation does with its symbol and addend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelocationKind {
    /// The loader adds the file's base to the addend.
    Relative,
    /// It calls that address, an IFUNC's resolver, and stores the result.
    Resolved,
    /// It binds a slot of the GOT to the symbol.
    Slot,
    Absolute64,
    Absolute32,
    /// The target's distance from the place, in 32 bits.
    Distance,
    /// The same, to the PLT entry if the symbol has one.
    Call,
    /// It gives away no address: it names the symbol's slot in the GOT, or does nothing.
    Opaque,
    /// Any other, which keeps what it names from moving.
    Unknown,
}

/// How unwind tables describe a call. Registers have DWARF's numbers.
pub struct FrameAbi {
    pub stack_pointer: u8,
    pub return_column: u8,
    /// How many bytes a call pushes: the return address, or none if that goes in a register.
    pub pushed_by_call: u8,
    /// Whether a function may sign its return address, which its rows then tell.
    pub signs_return_address: bool,
    /// Those that added code may save on the stack and then change.
    pub borrowed: &'static [u8],
}
