//! One function's instructions, as the decoder gave them.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::decode::decode_all;
use super::dispatch::{constant_of, writes};
use super::{clones, named, numbered};
use crate::arch::{
    Body, Bound, CloneRequest, Dispatch, Effect, Node, Replacement, TableLoad, Window,
};
use crate::ir::{self, Instruction};

#[derive(Default)]
pub struct Decoded {
    /// Each part's address and bytes.
    parts: Vec<(u64, Vec<u8>)>,
    count: usize,
    /// Few functions without an indirect jump need these.
    raw: OnceCell<Vec<iced_x86::Instruction>>,
    factory: OnceCell<RefCell<InstructionInfoFactory>>,
}

/// Both forms side by side, for the analyses.
pub struct Function<'f> {
    pub instructions: &'f [Instruction],
    pub raw: &'f [iced_x86::Instruction],
}

impl Decoded {
    fn raw(&self) -> &[iced_x86::Instruction] {
        self.raw.get_or_init(|| {
            let mut raw = Vec::with_capacity(self.count);
            for (address, code) in &self.parts {
                raw.extend(Decoder::with_ip(64, code, *address, DecoderOptions::NONE));
            }
            raw
        })
    }

    fn with<'f>(&'f self, instructions: &'f [Instruction]) -> Function<'f> {
        debug_assert_eq!(instructions.len(), self.raw().len());
        Function {
            instructions,
            raw: self.raw(),
        }
    }
}

impl Body for Decoded {
    fn append(
        &mut self,
        code: &[u8],
        address: u64,
        absolute: &Range<u64>,
        instructions: &mut Vec<Instruction>,
    ) {
        // Instructions average about four bytes.
        instructions.reserve(code.len() / 3);
        decode_all(code, address, absolute, |it| instructions.push(it));
        self.parts.push((address, code.to_vec()));
        (self.count, self.raw) = (instructions.len(), OnceCell::new());
    }

    /// No other callee takes its arguments in `r10` and `r11`.
    fn follows_call_for_more_stack(&self, index: usize) -> bool {
        let [.., first, second, call] = &self.raw()[..index] else {
            return false;
        };
        let written = [first, second].map(|raw| raw.op0_register().full_register());
        call.mnemonic() == Mnemonic::Call
            && [Register::R10, Register::R11]
                .iter()
                .all(|register| written.contains(register))
    }

    fn effect(&self, index: usize, register: ir::Register) -> Effect {
        let factory = self
            .factory
            .get_or_init(|| InstructionInfoFactory::new().into());
        let (raw, mut factory) = (&self.raw()[index], factory.borrow_mut());
        let mut used = factory.info(raw).used_registers().iter();
        if !used.any(|it| writes(it.access()) && it.register().full_register() == named(register)) {
            Effect::Keeps
        } else if matches!(raw.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
            && raw.op1_kind() == OpKind::Register
        {
            Effect::Copies(numbered(raw.op1_register()), 0)
        } else {
            constant_of(raw).map_or(Effect::Unknown, Effect::Sets)
        }
    }

    fn may_load_entry(&self) -> bool {
        self.raw().iter().any(|raw| {
            raw.code() == Code::Cdqe
                || (raw.code() == Code::Movsxd_r64_rm32 && raw.memory_index() != Register::None)
        })
    }

    fn dispatches(
        &self,
        instructions: &[Instruction],
        nodes: &[Node],
        order: &[u32],
        has_labels: bool,
    ) -> Vec<(usize, Dispatch)> {
        self.with(instructions).dispatches(nodes, order, has_labels)
    }

    fn bound(
        &self,
        instructions: &[Instruction],
        nodes: &[Node],
        load: &TableLoad,
        node: u32,
        only_predecessor: &dyn Fn(u32) -> Option<u32>,
    ) -> (Bound, Vec<usize>) {
        self.with(instructions)
            .bound(load, nodes, node, only_predecessor)
    }

    fn window(
        &self,
        instructions: &[Instruction],
        load: &TableLoad,
        base: Option<u64>,
        jump: usize,
    ) -> Option<Window> {
        self.with(instructions).window(load, base, jump)
    }

    fn adds_to_base(&self, load: &TableLoad) -> bool {
        clones::adds_to_base(&self.raw()[load.instruction], load)
    }

    fn cloned_load(&self, request: &CloneRequest) -> Option<Replacement> {
        clones::replacement(self.raw()[request.load.instruction], request)
    }
}
