//! x86-64, by way of the iced-x86 decoder and assembler.

mod abi;
mod body;
mod bounds;
mod clones;
mod decode;
mod dispatch;
mod emulator;
mod encode;
mod fingerprint;
mod idioms;
mod liveness;
mod plain;
mod pointer_uses;
mod probe;
mod promotion;
mod runtime;
mod sampling;
mod shortcuts;
mod text;
mod window;

use iced_x86::Register;

use super::{
    Analyze, Arch, Body, HugePages, PointerTracer, Probes, Promotion, Shortcuts, Subject,
    TraceSetting,
};
use crate::elf::{Abi, Binary};
use crate::ir;

pub struct X86_64;

impl Arch for X86_64 {
    fn abi(&self) -> &'static Abi {
        &abi::ABI
    }

    fn promotion(&self) -> Option<&dyn Promotion> {
        Some(self)
    }

    fn probes(&self) -> Option<&dyn Probes> {
        Some(self)
    }

    fn shortcuts(&self) -> Option<&dyn Shortcuts> {
        Some(self)
    }

    fn huge_pages(&self) -> Option<&dyn HugePages> {
        Some(self)
    }
}

impl Analyze for X86_64 {
    fn new_body(&self) -> Box<dyn Body> {
        Box::new(body::Decoded::default())
    }

    fn is_dead(&self, binary: &Binary, subject: Subject, address: u64) -> bool {
        liveness::Search::new(binary, subject, address).is_dead(address)
    }

    fn dead_finder<'b>(
        &self,
        binary: &'b Binary<'b>,
        subject: Subject,
    ) -> Box<dyn FnMut(u64) -> bool + 'b> {
        let mut search = liveness::Search::new(binary, subject, binary.entry());
        Box::new(move |address| search.is_dead(address))
    }

    fn pointer_tracer<'t>(&self, setting: TraceSetting<'t>) -> Box<dyn PointerTracer + 't> {
        Box::new(pointer_uses::Tracer::new(setting))
    }

    fn starts_jump_by_return(&self, binary: &Binary, address: u64) -> bool {
        liveness::starts_jump_by_return(binary, address)
    }

    fn is_of_one_word(&self, binary: &Binary, address: u64) -> bool {
        pointer_uses::is_of_one_word(binary, address)
    }

    fn is_store(&self, binary: &Binary, address: u64) -> bool {
        pointer_uses::is_store(binary, address)
    }
}

/// The decoder's name for a whole general register.
fn named(register: ir::Register) -> Register {
    Register::RAX + u32::from(register.0)
}

fn numbered(register: Register) -> ir::Register {
    debug_assert!(register.is_gpr64(), "{register:?}");
    ir::Register(register.number() as u8)
}
