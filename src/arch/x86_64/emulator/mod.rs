//! Runs code from a known state for as long as that state decides where control goes.
//!
//! It knows the common integer instructions. Any other makes what it writes unknown. The results are evidence for a
//! profile and nothing rests on them, so a store to an unknown address is taken to hit nothing that is known.

mod arithmetic;
mod data;
mod stores;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpKind, Register,
};

use arithmetic::Flags;
use stores::Stores;

use crate::arch::{Emulator, Step};
use crate::unwind::Frame;

const STACK_POINTER: usize = 4;
const FRAME_POINTER: usize = 5;
/// Only saving the processor's state writes more bytes at once.
const WIDEST_STORE: usize = 64;
/// The registers that a call may change.
const VOLATILE: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];
/// The processor's number for each of DWARF's.
const FROM_DWARF: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

/// A register's value, of which the low `known` bytes are right.
#[derive(Clone, Copy, Default)]
struct Value {
    bits: u64,
    known: usize,
}

/// Where a call will return to, with the registers that it has to keep.
struct Caller {
    address: u64,
    registers: [Value; 16],
}

pub struct Machine<M> {
    address: u64,
    /// The calls that were followed and have not returned.
    callers: Vec<Caller>,
    registers: [Value; 16],
    flags: Option<Flags>,
    /// The halves of each SSE register.
    vectors: [[Option<u64>; 2]; 16],
    stores: Stores,
    /// Gives what a number of bytes at an address held at the start.
    memory: M,
    info: InstructionInfoFactory,
}

fn cut(value: u64, size: usize) -> u64 {
    value & u64::MAX >> (64 - 8 * size)
}

fn extend(value: u64, size: usize) -> u64 {
    ((value << (64 - 8 * size)) as i64 >> (64 - 8 * size)) as u64
}

fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

impl<M: Fn(u64, usize) -> Option<u64>> Machine<M> {
    /// `registers` are in the processor's order.
    pub fn new(address: u64, registers: [u64; 16], flags: u64, memory: M) -> Self {
        Self {
            address,
            callers: Vec::new(),
            registers: registers.map(|bits| Value { bits, known: 8 }),
            flags: Some(Flags::from_register(flags)),
            vectors: Default::default(),
            stores: Stores::default(),
            memory,
            info: InstructionInfoFactory::new(),
        }
    }

    fn whole(&self, number: usize) -> Option<u64> {
        let value = self.registers[number];
        (value.known == 8).then_some(value.bits)
    }

    fn set_whole(&mut self, number: usize, value: Option<u64>) {
        self.registers[number] = value.map_or_else(Value::default, |bits| Value { bits, known: 8 });
    }

    fn register(&self, register: Register) -> Option<u64> {
        let value = self.registers[register
            .is_gpr()
            .then(|| register.full_register().number())?];
        let skipped = usize::from(is_high_byte(register));
        (value.known >= skipped + register.size())
            .then(|| cut(value.bits >> (8 * skipped), register.size()))
    }

    fn set_register(&mut self, register: Register, value: Option<u64>) {
        if !register.is_gpr() {
            return;
        }
        let (number, size) = (register.full_register().number(), register.size());
        match value.filter(|_| !is_high_byte(register)) {
            Some(value) if size < 4 => {
                let old = &mut self.registers[number];
                old.bits ^= cut(old.bits ^ value, size);
                old.known = old.known.max(size);
            }
            value => self.set_whole(number, value.map(|value| cut(value, size))),
        }
    }

    fn load(&self, address: u64, size: usize) -> Option<u64> {
        (self.stores).load(address, size, || (self.memory)(address, size))
    }

    fn address_part(&self, register: Register) -> Option<u64> {
        match register {
            Register::ES | Register::CS | Register::SS | Register::DS => Some(0),
            _ => self.register(register),
        }
    }

    fn location(&self, raw: &Instruction, operand: u32) -> Option<u64> {
        raw.virtual_address(operand, 0, |register, _, _| self.address_part(register))
    }

    fn read(&self, raw: &Instruction, operand: u32) -> Option<u64> {
        match raw.op_kind(operand) {
            OpKind::Register => self.register(raw.op_register(operand)),
            OpKind::Memory => {
                let size = Some(raw.memory_size().size()).filter(|size| (1..=8).contains(size))?;
                self.load(self.location(raw, operand)?, size)
            }
            OpKind::NearBranch64 => Some(raw.near_branch_target()),
            _ => raw.try_immediate(operand).ok(),
        }
    }

    fn write(&mut self, raw: &Instruction, operand: u32, value: Option<u64>) {
        if raw.op_kind(operand) == OpKind::Register {
            self.set_register(raw.op_register(operand), value);
        } else if let Some(address) = self.location(raw, operand) {
            let size = raw.memory_size().size().min(WIDEST_STORE);
            for at in (0..size).step_by(8) {
                (self.stores).store(address.wrapping_add(at as u64), (size - at).min(8), value);
            }
        }
    }

    fn push(&mut self, value: Option<u64>) {
        let top = self.whole(STACK_POINTER).map(|top| top.wrapping_sub(8));
        if let Some(top) = top {
            self.stores.store(top, 8, value);
        }
        self.set_whole(STACK_POINTER, top);
    }

    fn pop(&mut self) -> Option<u64> {
        let top = self.whole(STACK_POINTER)?;
        self.set_whole(STACK_POINTER, Some(top.wrapping_add(8)));
        self.load(top, 8)
    }

    fn holds(&self, raw: &Instruction) -> Option<bool> {
        self.flags?.holds(raw.condition_code())
    }
}

impl<M: Fn(u64, usize) -> Option<u64>> Emulator for Machine<M> {
    fn address(&self) -> u64 {
        self.address
    }

    fn step(&mut self, code: &[u8]) -> Step {
        let raw = Decoder::with_ip(64, code, self.address, DecoderOptions::NONE).decode();
        let (step, next) = match raw.flow_control() {
            FlowControl::Next => {
                self.compute(&raw);
                (Step::Next, Some(raw.next_ip()))
            }
            FlowControl::UnconditionalBranch => (Step::Jump, self.read(&raw, 0)),
            FlowControl::IndirectBranch => (Step::Choice, self.read(&raw, 0)),
            FlowControl::ConditionalBranch if raw.is_jcc_short_or_near() => {
                let ways = [raw.next_ip(), raw.near_branch_target()];
                let way = self.holds(&raw).map(|is_taken| ways[usize::from(is_taken)]);
                (Step::Choice, way)
            }
            _ if raw.is_call_near() || raw.is_call_near_indirect() => {
                (Step::Call(self.read(&raw, 0)), Some(raw.next_ip()))
            }
            FlowControl::Return => return Step::Return,
            _ => (Step::Stop, None),
        };
        self.address = next.unwrap_or(self.address);
        next.map_or(Step::Stop, |_| step)
    }

    fn enter(&mut self, callee: u64) {
        self.callers.push(Caller {
            address: self.address,
            registers: self.registers,
        });
        self.push(Some(self.address));
        self.address = callee;
    }

    fn abandon_call(&mut self) -> Option<()> {
        let caller = self.callers.pop()?;
        (self.address, self.registers) = (caller.address, caller.registers);
        self.skip_call();
        Some(())
    }

    fn skip_call(&mut self) {
        VOLATILE
            .into_iter()
            .for_each(|number| self.set_whole(number, None));
        (self.flags, self.vectors) = Default::default();
    }

    fn return_now(&mut self) -> Option<()> {
        self.address = self.pop()?;
        self.callers.pop();
        Some(())
    }

    fn unwind(&mut self, frame: &Frame) -> Option<()> {
        let (register, distance) = frame.address;
        let base = self.whole(*FROM_DWARF.get(usize::from(register))?)?;
        let slot = |offset: i32| base.wrapping_add_signed(i64::from(distance) + i64::from(offset));
        for &(register, offset) in &frame.saved {
            if let Some(&number) = FROM_DWARF.get(usize::from(register)) {
                self.set_whole(number, self.load(slot(offset), 8));
            }
        }
        self.skip_call();
        self.set_whole(STACK_POINTER, Some(slot(-8)));
        self.return_now()
    }
}

#[cfg(test)]
mod tests;
