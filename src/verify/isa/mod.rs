//! The verifier's seam for instruction sets. All that knows an opcode, a register, a relocation's number or a page
//! size lies in a folder here, and the rest of the verifier reaches it only through [`Isa`].
//!
//! A new instruction set is a folder that implements [`Isa`], and an entry in [`ALL`]. It takes nothing from its
//! counterpart in `arch`, not even a constant, since a mistake that both sides share would pass unseen.

mod aarch64;
mod outline;
mod x86_64;

use std::ops::Range;

use goblin::elf::header::{EI_CLASS, ELFCLASS64, Header};

pub use outline::{Flow, Outline, Target};

use super::Checked;
use super::census::{Ending, Sweep};
use super::counterparts::Findings;
use super::frames::FrameIndex;
use super::huge_heap::{Hook, Means};
use super::image::Image;
use super::old_bytes::{Field, FieldKind, Region};
use super::pointers::AddressUse;
use super::relocations::RelocationKind;
use super::routines::Runtime;
use super::rows::Borrowed;
use super::walk::Files;

const ALL: [&dyn Isa; 2] = [&x86_64::X86_64, &aarch64::AArch64];

/// The facts of an instruction set that are plain data.
pub struct Abi {
    /// As messages write it.
    pub name: &'static str,
    pub machine: u16,
    /// The largest that a kernel may use, and the smallest.
    pub page_size: u64,
    pub least_page_size: u64,
    /// Whether [`Isa::sweep`] surely finds every address that code takes. If not, none may change.
    pub finds_all_addresses: bool,
    /// DWARF's number of the register in which a call leaves its return address, if it pushes none.
    pub link_register: Option<u16>,
    /// DWARF's number for it, below 32.
    pub stack_pointer: u16,
    /// Of the jump that is patched over old code. At most a word.
    pub jump_size: u64,
    /// The instructions that mark where an indirect branch may land. An entry patch follows one, and leaves it whole.
    pub branch_marks: &'static [&'static [u8]],
    /// Those that no jump may replace, though it would fit.
    pub kept_marks: &'static [&'static [u8]],
    /// The trap that linkers put between functions.
    pub filler: &'static [u8],
    pub relocation_kind: fn(u32) -> RelocationKind,
    /// How far past its place a [`RelocationKind::Distance`] in an instruction counts from.
    pub distance_bias: u64,
}

/// A patch that reaches further than a jump, by way of a register that it borrows.
pub struct FarPatch {
    /// Of what covers old code.
    pub end: u64,
    /// Its instructions there, and then those in the copy, which give the register back.
    pub steps: Vec<(u64, Borrowed)>,
    /// What follows the last.
    pub arrival: u64,
}

/// One instruction set. In each method, `code` stands at `address`.
///
/// The input may hold any bytes, and the output may be damaged in any way. Where a method is in doubt, it gives the
/// answer that makes verification fail. One for a feature that the rewriter lacks on this instruction set always does.
pub trait Isa: Sync {
    fn abi(&self) -> &'static Abi;

    /// The instruction that `code` starts with. An invalid one has [`Flow::Other`], and is empty only if `code` is.
    /// No hot loop calls this.
    fn outline(&self, code: &[u8], address: u64) -> Outline;

    /// Decodes all of `code` in a straight line, and tells `sweep` of every instruction, every direct branch and every
    /// address that an instruction names. The rules on pointers and on overwritten code are sound only if none is
    /// missed. All of the input's code passes through this, so it should be quick.
    fn sweep(&self, code: &[u8], address: u64, sweep: &mut Sweep) -> Ending;

    /// Whether the instruction with a [`RelocationKind::Distance`] at `place` may make a value of that address, rather
    /// than branch to it or access it.
    fn takes_address(&self, old: &Image, place: u64) -> bool;

    /// The worst that the program does with the function's address that the instruction at `address` takes, on any
    /// path, while that is in registers.
    fn address_use(&self, old: &Image, address: u64) -> AddressUse;

    /// If `code` starts with the jump that is patched over old code: where it leads. It must have
    /// [`Abi::jump_size`], and change no register and no flag.
    fn jump_target(&self, code: &[u8], address: u64) -> Option<u64>;

    /// The far patch that the output has at `address`, if there is one that lands and leaves no trace.
    fn far_patch(&self, _old: &Image, _new: &Image, _address: u64) -> Option<FarPatch> {
        None
    }

    /// If new code has a far jump to old code at `address`, which lands and changes nothing that is read: its target.
    fn far_exit(&self, _old: &Image, _new: &Image, _address: u64) -> Option<u64> {
        None
    }

    /// If an old instruction may have a field of this kind at `start` in `region`: the addresses that it holds in the
    /// two files. Within the field's size, nothing but the address may differ.
    fn field_at(&self, kind: FieldKind, region: &Region, start: usize) -> Option<Field>;

    /// Proves that the start-up code at the start of `code` goes on only to `next`, with general registers and stack as
    /// they were; and that it stores to, maps, unmaps and frees no memory but its own.
    fn check_start_up(
        &self,
        old: &Image,
        new: &Image,
        code: Range<u64>,
        next: u64,
        means: &Means,
    ) -> Checked;

    /// Proves the same of a hook in `code`, which goes on as its PLT entry did, or returns a mapping of its own.
    fn check_hook(
        &self,
        old: &Image,
        new: &Image,
        code: Range<u64>,
        hook: &Hook,
        means: &Means,
    ) -> Checked;

    /// Proves that each routine in `code`, which instrumenting adds, returns to its caller with registers and flags as
    /// they were; stores only to `counters` and to memory of its own; makes only the listed system calls; and can be
    /// unwound from every instruction.
    fn check_runtime(
        &self,
        frames: &FrameIndex,
        code: Range<u64>,
        counters: Range<u64>,
    ) -> Checked<Runtime>;

    /// If the code at `address` calls one of `runtime`'s routines, and has no other effect: what follows that.
    fn past_check(&self, new: &Image, runtime: &Runtime, address: u64) -> Option<u64>;

    /// Proves that each copy does what its old body does, by giving [`check_all`](super::walk::check_all) a
    /// [`Step`](super::walk::Step); and then whatever those steps took for granted of the whole file.
    fn check_copies(&self, files: &Files) -> Checked<Findings>;
}

/// That of the file with this header.
pub fn of(header: &Header) -> Checked<&'static dyn Isa> {
    let is_own = |isa: &&dyn Isa| {
        isa.abi().machine == header.e_machine && header.e_ident[EI_CLASS] == ELFCLASS64
    };
    ALL.into_iter().find(is_own).ok_or_else(|| {
        let names = ALL.map(|isa| isa.abi().name);
        format!("it is not for {}", names.join(" or "))
    })
}
