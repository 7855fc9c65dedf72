//! Puts the routines' instructions together, with labels.

use super::make;
use super::word::SIZE;
use crate::ir::{Condition, Snippet};

/// The routines' comparisons overwrite this register.
pub const TEMPORARY: u8 = 17;

#[derive(Clone, Copy)]
pub struct Label(usize);

pub struct Assembler {
    address: u64,
    words: Vec<u32>,
    /// By label, the position of its instruction.
    labels: Vec<usize>,
    branches: Vec<(usize, Option<Condition>, Label)>,
    is_in_reach: bool,
}

/// Linux's numbers for AArch64, whatever rbolt itself runs on.
#[derive(Clone, Copy)]
pub enum Call {
    Lock = 32,
    MakeFolder = 34,
    Unlink = 35,
    Truncate = 46,
    Allocate = 47,
    Open = 56,
    Close = 57,
    Seek = 62,
    Read = 63,
    Write = 64,
    WriteAt = 68,
    Status = 80,
    Yield = 124,
    MaskSignals = 135,
    Limit = 163,
    Usage = 165,
    ProcessId = 172,
    UserId = 174,
    EffectiveUserId = 175,
    Break = 214,
    Unmap = 215,
    Remap = 216,
    Map = 222,
    Protect = 226,
    Advise = 233,
    ProcessLimit = 261,
}

#[derive(Clone, Copy)]
pub enum Value {
    Number(i64),
    Address(u64),
    /// What a register holds, plus a number. Register 31 is the stack pointer.
    Sum(u8, i32),
}

pub const fn held(register: u8) -> Value {
    Value::Sum(register, 0)
}

impl Assembler {
    pub fn new(address: u64) -> Self {
        Self {
            address,
            words: Vec::new(),
            labels: Vec::new(),
            branches: Vec::new(),
            is_in_reach: true,
        }
    }

    pub fn labels<const COUNT: usize>(&mut self) -> [Label; COUNT] {
        [(); COUNT].map(|()| {
            self.labels.push(usize::MAX);
            Label(self.labels.len() - 1)
        })
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = self.words.len();
    }

    pub fn put(&mut self, word: u32) {
        self.words.push(word);
    }

    pub fn put_all(&mut self, words: impl IntoIterator<Item = u32>) {
        self.words.extend(words);
    }

    /// The address of the next instruction.
    pub fn next(&self) -> u64 {
        self.address + SIZE * self.words.len() as u64
    }

    pub fn put_snippet(&mut self, snippet: Snippet, target: u64) {
        let code = snippet.placed(self.next(), target);
        self.is_in_reach &= code.is_some();
        self.put_all(super::word::words(&code.unwrap_or_default()).map(|word| word.0));
    }

    pub fn set(&mut self, to: u8, value: Value) {
        match value {
            Value::Number(number) => self.put_all(make::number(to, number as u64)),
            Value::Address(address) => self.put_snippet(make::with_address(to, &[]), address),
            Value::Sum(from, addend) => self.put(make::add(to, from, addend)),
        }
    }

    pub fn compute(&mut self, opcode: u32, to: u8, left: u8, right: u8) {
        self.put(make::with(opcode, to, left, right));
    }

    pub fn access(&mut self, opcode: u32, data: u8, base: u8, offset: u64) {
        self.put(make::access(opcode, data, base, offset));
    }

    pub fn jump(&mut self, to: Label) {
        self.branches.push((self.words.len(), None, to));
        self.put(0);
    }

    pub fn branch(&mut self, condition: Condition, to: Label) {
        self.branches.push((self.words.len(), Some(condition), to));
        self.put(0);
    }

    /// Gives the condition that `register` equals `value`.
    pub fn equals(&mut self, register: u8, value: Value) -> Condition {
        self.set(TEMPORARY, value);
        self.compute(make::SUB, TEMPORARY, register, TEMPORARY);
        make::if_zero(TEMPORARY)
    }

    pub fn branch_if_equal(&mut self, register: u8, value: Value, to: Label) {
        let condition = self.equals(register, value);
        self.branch(condition, to);
    }

    pub fn branch_unless_equal(&mut self, register: u8, value: Value, to: Label) {
        let condition = self.equals(register, value);
        self.branch(condition.inverse(), to);
    }

    /// Both are below 2^63.
    pub fn branch_if_below(&mut self, register: u8, value: Value, to: Label) {
        self.equals(register, value);
        self.branch(make::if_negative(TEMPORARY), to);
    }

    /// The arguments go in `x0` to `x5`, so none may come from a lower one of those. The result is in `x0`.
    pub fn system_call(&mut self, call: Call, arguments: &[Value]) {
        (0..)
            .zip(arguments)
            .for_each(|(register, &value)| self.set(register, value));
        self.set(8, Value::Number(call as i64));
        self.put(make::SVC);
    }

    /// Runs `body` with the registers up to `x17` saved.
    pub fn saving_registers(&mut self, body: impl FnOnce(&mut Self)) {
        let pairs: Vec<_> = (0..TEMPORARY)
            .step_by(2)
            .map(|low| (low, low + 1))
            .collect();
        self.put_all(pairs.iter().map(|&(low, high)| make::push(low, high)));
        body(self);
        self.put_all(pairs.iter().rev().map(|&(low, high)| make::pop(low, high)));
    }

    /// `None` if an address is out of reach.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        for (position, condition, label) in self.branches {
            assert!(self.labels[label.0] != usize::MAX, "a label has no place");
            let distance = (self.labels[label.0] as i32 - position as i32) * SIZE as i32;
            self.words[position] =
                condition.map_or(make::jump(distance), |it| make::branch(it, distance));
        }
        self.is_in_reach.then(|| make::bytes(&self.words))
    }
}
