//! AArch64. Every instruction is one word, so masks tell all that a copy needs; disarm64 tells code from data.
//!
//! Three things set it apart. A patch replaces one whole instruction, so nothing can land inside it. No added code
//! changes the flags. And an address is made by two instructions that may lie far apart, so function pointers keep
//! their values.

mod abi;
mod assembler;
mod body;
mod bounds;
mod clones;
mod decode;
mod dispatch;
mod encode;
mod errata;
mod far;
mod liveness;
mod make;
mod pages;
mod pointer_uses;
mod probe;
mod promotion;
mod registers;
mod runtime;
mod sampling;
mod text;
mod word;

use self::word::Word;
use super::{
    Analyze, Arch, Body, FarJumps, HugePages, PointerTracer, Probes, Promotion, Subject, TailCalls,
    TraceSetting,
};
use crate::elf::{Abi, Binary};

pub struct AArch64;

impl Arch for AArch64 {
    fn abi(&self) -> &'static Abi {
        &abi::ABI
    }

    fn promotion(&self) -> Option<&dyn Promotion> {
        Some(self)
    }

    fn tail_calls(&self) -> Option<&dyn TailCalls> {
        Some(self)
    }

    fn probes(&self) -> Option<&dyn Probes> {
        Some(self)
    }

    fn far_jumps(&self) -> Option<&dyn FarJumps> {
        Some(self)
    }

    fn huge_pages(&self) -> Option<&dyn HugePages> {
        Some(self)
    }
}

impl Analyze for AArch64 {
    fn new_body(&self) -> Box<dyn Body> {
        Box::<body::Words>::default()
    }

    fn is_dead(&self, binary: &Binary, subject: Subject, address: u64) -> bool {
        matches!(subject, Subject::Register(it) if liveness::dead(binary, registers::bit(it.0), address) != 0)
    }

    fn dead_finder<'b>(
        &self,
        binary: &'b Binary<'b>,
        subject: Subject,
    ) -> Box<dyn FnMut(u64) -> bool + 'b> {
        Box::new(move |address| Self.is_dead(binary, subject, address))
    }

    fn pointer_tracer<'t>(&self, setting: TraceSetting<'t>) -> Box<dyn PointerTracer + 't> {
        Box::new(pointer_uses::Tracer::new(setting))
    }

    /// A return to any other place lands in the old body, which is whole.
    fn starts_jump_by_return(&self, _: &Binary, _: u64) -> bool {
        false
    }

    fn is_of_one_word(&self, binary: &Binary, address: u64) -> bool {
        (Word::at(binary, address).access()).is_some_and(|it| it.size == 8 && it.second.is_none())
    }

    fn is_store(&self, binary: &Binary, address: u64) -> bool {
        (Word::at(binary, address).access()).is_some_and(|it| it.is_store && it.base != abi::SP)
    }
}
