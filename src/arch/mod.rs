//! The seam for instruction sets. All that knows an opcode, a relocation's number or a page size lies in a folder
//! here, and the layers above reach it only through [`Arch`].
//!
//! A new instruction set is a folder that implements [`Arch`], an entry in [`ALL`], and a counterpart in
//! `verify/isa`. `docs/architecture.md` has the steps.

mod aarch64;
mod analyze;
mod decode;
mod encode;
mod huge_pages;
mod probes;
mod sampling;
mod shortcuts;
mod solve;
mod x86_64;

pub use analyze::*;
pub use decode::*;
pub use encode::*;
pub use huge_pages::*;
pub use probes::*;
pub use sampling::*;
pub use shortcuts::*;

use crate::base::error::Result;
use crate::elf::{Abi, Binary};

pub const ALL: [&dyn Arch; 2] = [&x86_64::X86_64, &aarch64::AArch64];

/// One instruction set. Each optional part that it lacks costs one feature, and nothing else.
pub trait Arch: Decode + Analyze + Encode + Sampling + Sync {
    /// Its page size, relocations and DWARF registers.
    fn abi(&self) -> &'static Abi;

    /// For calls that go more directly to their callees.
    fn promotion(&self) -> Option<&dyn Promotion> {
        None
    }

    /// For tail calls that do, where [`Promotion`] doesn't serve them.
    fn tail_calls(&self) -> Option<&dyn TailCalls> {
        None
    }

    /// For `rbolt instrument` and `--train`.
    fn probes(&self) -> Option<&dyn Probes> {
        None
    }

    /// For new code that a branch can't reach from the old.
    fn far_jumps(&self) -> Option<&dyn FarJumps> {
        None
    }

    /// For inlining, and for testing a jump table's usual cases.
    fn shortcuts(&self) -> Option<&dyn Shortcuts> {
        None
    }

    /// For `--hugify` and `--huge-heap`.
    fn huge_pages(&self) -> Option<&dyn HugePages> {
        None
    }
}

/// Reads the headers of a file for any of the instruction sets.
pub fn parse(data: &[u8]) -> Result<Binary<'_>> {
    Binary::parse(data, &ALL.map(Arch::abi))
}

pub fn of(binary: &Binary) -> &'static dyn Arch {
    let is_own = |arch: &&dyn Arch| arch.abi().machine == binary.abi.machine;
    ALL.into_iter()
        .find(is_own)
        .expect("every `Abi` comes from one of them")
}

/// That of the machine that rbolt runs on.
pub fn host() -> Option<&'static dyn Arch> {
    ALL.into_iter()
        .find(|arch| arch.abi().host_name == std::env::consts::ARCH)
}
