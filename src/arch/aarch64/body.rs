//! One function's instructions, as words.

use std::cell::OnceCell;
use std::ops::Range;

use super::abi::SP;
use super::clones::{replacement, window};
use super::decode::{instruction, misaligned};
use super::dispatch::{Lookup, dispatches};
use super::registers::bit;
use super::word::{SIZE, Word, words};
use super::{bounds, errata, make};
use crate::arch::{
    Body, Bound, CloneRequest, Dispatch, Effect, Node, Replacement, TableLoad, Window,
};
use crate::ir::{Instruction, Register, Snippet};

#[derive(Default)]
pub struct Words {
    pub words: Vec<Word>,
    addresses: Vec<u64>,
    /// Whether it has too many sequences of erratum 843419 to find a place for.
    is_crowded: OnceCell<bool>,
}

impl Words {
    /// What the `adr` or `adrp` at `index` gives.
    pub fn taken_address(&self, index: usize) -> Option<u64> {
        let word = self.words[index];
        word.named_address(self.addresses[index])
            .filter(|_| !word.is_literal())
    }

    fn starts_sequence(&self, index: usize) -> bool {
        errata::starts_sequence(&self.words[index..])
    }
}

impl Body for Words {
    fn append(
        &mut self,
        code: &[u8],
        start: u64,
        _: &Range<u64>,
        instructions: &mut Vec<Instruction>,
    ) {
        for (address, bytes) in (start..)
            .step_by(SIZE as usize)
            .zip(code.chunks(SIZE as usize))
        {
            let word = words(bytes).next().unwrap_or(Word(0));
            instructions
                .push(misaligned(bytes, address).unwrap_or_else(|| instruction(word, address)));
            self.words.push(word);
            self.addresses.push(address);
        }
    }

    fn follows_call_for_more_stack(&self, _: usize) -> bool {
        false
    }

    fn spacer(&self, index: usize, is_in_line: bool) -> Option<Snippet> {
        let is_crowded = || {
            let sequences = (0..self.words.len()).filter(|&it| self.starts_sequence(it));
            sequences.count() >= errata::SEQUENCE_LIMIT
        };
        let may_follow_access = || !is_in_line || self.words[index - 1].is_memory();
        let is_needed = (errata::is_wide_accumulation(self.words[index]) && may_follow_access())
            || (is_in_line
                && self.starts_sequence(index - 1)
                && *self.is_crowded.get_or_init(is_crowded));
        is_needed.then(|| make::plain(&[make::NOP]))
    }

    fn effect(&self, index: usize, register: Register) -> Effect {
        let word = self.words[index];
        match word.sum() {
            _ if word.uses().writes & bit(register.0) == 0 => Effect::Keeps,
            Some((from, addend)) if from != SP => Effect::Copies(Register(from), addend as u64),
            _ => self
                .taken_address(index)
                .map_or(Effect::Unknown, Effect::Sets),
        }
    }

    fn may_load_entry(&self) -> bool {
        false
    }

    fn dispatches(
        &self,
        instructions: &[Instruction],
        nodes: &[Node],
        order: &[u32],
        _: bool,
    ) -> Vec<(usize, Dispatch)> {
        dispatches(self, instructions, nodes, order)
    }

    fn bound(
        &self,
        instructions: &[Instruction],
        nodes: &[Node],
        load: &TableLoad,
        node: u32,
        only_predecessor: &dyn Fn(u32) -> Option<u32>,
    ) -> (Bound, Vec<usize>) {
        bounds::bound(
            &self.words,
            instructions,
            nodes,
            load,
            node,
            only_predecessor,
        )
    }

    fn window(
        &self,
        instructions: &[Instruction],
        load: &TableLoad,
        base: Option<u64>,
        jump: usize,
    ) -> Option<Window> {
        let lookup = Lookup::at(&self.words, load.instruction)?;
        window(&self.words, instructions, &lookup, load, base, jump)
    }

    fn adds_to_base(&self, _: &TableLoad) -> bool {
        false
    }

    fn cloned_load(&self, request: &CloneRequest) -> Option<Replacement> {
        Some(replacement(
            &Lookup::at(&self.words, request.load.instruction)?,
            request,
        ))
    }
}
