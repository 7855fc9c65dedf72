//! Runs code from a known state for as long as that state decides where control goes.
//!
//! It knows the common integer instructions. Any other makes what it writes unknown. The results are evidence for a
//! profile and nothing rests on them, so a store to an unknown address is taken to hit nothing that is known.

use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};

const STACK_POINTER: usize = 4;
const FRAME_POINTER: usize = 5;
/// The registers that a call may change.
const VOLATILE: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];
/// The processor's number for each of DWARF's.
const FROM_DWARF: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

/// What one instruction did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Next,
    /// A direct jump.
    Jump,
    /// A conditional branch or an indirect jump, whose way was known.
    Choice,
    /// A call, and its target if that is known. Control is now at the return address; see [`Machine::enter`].
    Call(Option<u64>),
    /// A return, or an instruction after which the way is unknown. Control has not moved.
    Stop,
}

/// A register's value, of which the low `known` bytes are right.
#[derive(Clone, Copy, Default)]
struct Value {
    bits: u64,
    known: usize,
}

#[derive(Clone, Copy)]
struct Flags {
    carry: bool,
    zero: bool,
    sign: bool,
    overflow: bool,
}

pub struct Machine<M> {
    pub address: u64,
    registers: [Value; 16],
    flags: Option<Flags>,
    /// Addresses, sizes and values, the latest last.
    stores: Vec<(u64, usize, Option<u64>)>,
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

fn operand_size(raw: &Instruction, operand: u32) -> usize {
    match raw.op_kind(operand) {
        OpKind::Register => raw.op_register(operand).size(),
        _ => raw.memory_size().size(),
    }
}

impl Flags {
    fn holds(self, condition: ConditionCode) -> Option<bool> {
        let is_less = self.sign != self.overflow;
        // iced numbers the conditions in opcode order, from 1; every second is the opposite of the one before.
        let number = (condition as u8).checked_sub(1)?;
        let value = match number / 2 {
            0 => self.overflow,
            1 => self.carry,
            2 => self.zero,
            3 => self.carry || self.zero,
            4 => self.sign,
            5 => return None,
            6 => is_less,
            _ => is_less || self.zero,
        };
        Some(value != (number % 2 == 1))
    }
}

/// The result and the flags of an operation on two values of `size` bytes.
fn calculate(mnemonic: Mnemonic, left: u64, right: u64, size: usize) -> (u64, Flags) {
    let (left, right) = (cut(left, size), cut(right, size));
    let is_negative = |value| (extend(value, size) as i64) < 0;
    let distance = right & if size == 8 { 63 } else { 31 };
    let (mut carry, mut overflow) = (false, false);
    let result = match mnemonic {
        Mnemonic::Add | Mnemonic::Inc => {
            let sum = cut(left.wrapping_add(right), size);
            (carry, overflow) = (sum < left, is_negative((left ^ sum) & (right ^ sum)));
            sum
        }
        Mnemonic::Sub | Mnemonic::Cmp | Mnemonic::Dec => {
            let rest = left.wrapping_sub(right);
            (carry, overflow) = (left < right, is_negative((left ^ right) & (left ^ rest)));
            rest
        }
        Mnemonic::Or => left | right,
        Mnemonic::Xor => left ^ right,
        Mnemonic::Shl => left << distance,
        Mnemonic::Shr => left >> distance,
        Mnemonic::Sar => (extend(left, size) as i64 >> distance) as u64,
        Mnemonic::Bt => {
            carry = left >> distance & 1 == 1;
            left
        }
        _ => left & right,
    };
    let flags = Flags {
        carry,
        zero: cut(result, size) == 0,
        sign: is_negative(result),
        overflow,
    };
    (result, flags)
}

impl<M: Fn(u64, usize) -> Option<u64>> Machine<M> {
    /// `registers` are in the processor's order.
    pub fn new(address: u64, registers: [u64; 16], flags: u64, memory: M) -> Self {
        let [carry, zero, sign, overflow] = [0, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
        Self {
            address,
            registers: registers.map(|bits| Value { bits, known: 8 }),
            flags: Some(Flags {
                carry,
                zero,
                sign,
                overflow,
            }),
            stores: Vec::new(),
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
        let overlaps = |&&(start, length, _): &&(u64, usize, _)| {
            address.wrapping_sub(start) < length as u64 || start.wrapping_sub(address) < size as u64
        };
        match self.stores.iter().rfind(overlaps) {
            Some(&(start, length, value)) => value.filter(|_| start == address && size <= length),
            None => (self.memory)(address, size),
        }
        .map(|value| cut(value, size))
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

    /// To the first operand.
    fn write(&mut self, raw: &Instruction, value: Option<u64>) {
        if raw.op0_kind() == OpKind::Register {
            self.set_register(raw.op0_register(), value);
        } else if let Some(address) = self.location(raw, 0) {
            self.stores.push((address, raw.memory_size().size(), value));
        }
    }

    fn push(&mut self, value: Option<u64>) {
        let top = self.whole(STACK_POINTER).map(|top| top.wrapping_sub(8));
        self.stores.extend(top.map(|top| (top, 8, value)));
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

    /// Runs the instruction that `code` starts with.
    pub fn step(&mut self, code: &[u8]) -> Step {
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
            _ => (Step::Stop, None),
        };
        self.address = next.unwrap_or(self.address);
        next.map_or(Step::Stop, |_| step)
    }

    fn compute(&mut self, raw: &Instruction) {
        use Mnemonic::*;
        let mnemonic = raw.mnemonic();
        match mnemonic {
            Nop | Endbr64 => {}
            Mov | Movzx => self.write(raw, self.read(raw, 1)),
            Movsx | Movsxd => {
                let value = self.read(raw, 1);
                self.write(raw, value.map(|value| extend(value, operand_size(raw, 1))));
            }
            Cdqe => self.set_whole(0, self.register(Register::EAX).map(|eax| extend(eax, 4))),
            Lea => self.write(raw, self.location(raw, 1)),
            Push => self.push(self.read(raw, 0)),
            Pop => {
                let value = self.pop();
                self.write(raw, value);
            }
            Leave => {
                self.registers[STACK_POINTER] = self.registers[FRAME_POINTER];
                let saved = self.pop();
                self.set_whole(FRAME_POINTER, saved);
            }
            Add | Sub | Cmp | And | Test | Or | Xor | Inc | Dec | Shl | Shr | Sar | Bt => {
                let is_clearing = mnemonic == Xor
                    && [raw.op0_kind(), raw.op1_kind()] == [OpKind::Register; 2]
                    && raw.op0_register() == raw.op1_register();
                let operands = match mnemonic {
                    _ if is_clearing => Some((0, 0)),
                    Inc | Dec => self.read(raw, 0).zip(Some(1)),
                    _ => self.read(raw, 0).zip(self.read(raw, 1)),
                };
                let size = operand_size(raw, 0);
                let outcome = operands.map(|(left, right)| calculate(mnemonic, left, right, size));
                self.flags = outcome.map(|(_, flags)| flags);
                if !matches!(mnemonic, Cmp | Test | Bt) {
                    self.write(raw, outcome.map(|(result, _)| result));
                }
            }
            // What is left with a condition is `setcc`, which has one operand, and `cmovcc`.
            _ if raw.condition_code() != ConditionCode::None => {
                let value = self.holds(raw).and_then(|holds| match raw.op_count() {
                    1 => Some(holds.into()),
                    _ => self.read(raw, holds.into()),
                });
                self.write(raw, value);
            }
            _ => self.forget_what_is_written(raw),
        }
    }

    fn forget_what_is_written(&mut self, raw: &Instruction) {
        self.flags = self.flags.filter(|_| raw.rflags_modified() == 0);
        if raw.op0_kind() == OpKind::Memory {
            self.write(raw, None);
        }
        for used in self.info.info(raw).used_registers() {
            let is_read = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            if !is_read && used.register().is_gpr() {
                self.registers[used.register().full_register().number()] = Value::default();
            }
        }
    }

    /// Follows the call that was just stepped.
    pub fn enter(&mut self, callee: u64) {
        self.push(Some(self.address));
        self.address = callee;
    }

    /// Forgets what a call that isn't followed may have changed.
    pub fn skip_call(&mut self) {
        VOLATILE
            .into_iter()
            .for_each(|number| self.set_whole(number, None));
        self.flags = None;
    }

    /// Runs a return instruction. `None` if the return address is unknown.
    pub fn return_now(&mut self) -> Option<()> {
        self.address = self.pop()?;
        Some(())
    }

    /// Skips the rest of the function, by its unwind row: the frame's address as a register and an offset, and the
    /// offset from that of each saved register. Registers have DWARF's numbers. `None` if the return address is unknown.
    pub fn unwind(&mut self, frame: (u8, i32), saved: &[(u8, i32)]) -> Option<()> {
        let base = self.whole(*FROM_DWARF.get(usize::from(frame.0))?)?;
        let slot = |offset: i32| base.wrapping_add_signed(i64::from(frame.1) + i64::from(offset));
        for &(register, offset) in saved {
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
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    const STACK: u64 = 0x7000;

    /// At address 0, with `rdi` and `rsi` given. Each word of the stack holds its own address.
    fn start(rdi: u64, rsi: u64) -> Machine<impl Fn(u64, usize) -> Option<u64>> {
        let mut registers = [0; 16];
        (registers[STACK_POINTER], registers[7], registers[6]) = (STACK, rdi, rsi);
        Machine::new(0, registers, 0, |address, _| {
            (STACK..STACK + 64).contains(&address).then_some(address)
        })
    }

    /// Whether the first branch in `code` is taken, if that is known.
    fn is_taken(code: &[u8], rdi: u64, rsi: u64) -> Option<bool> {
        let mut machine = start(rdi, rsi);
        loop {
            match machine.step(&code[machine.address as usize..]) {
                Step::Next => {}
                Step::Call(_) => machine.skip_call(),
                Step::Choice => return Some(machine.address as usize != code.len()),
                Step::Jump | Step::Stop => return None,
            }
        }
    }

    #[test]
    fn comparisons_of_each_size_agree_with_the_processor() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..2000 {
            let mut value = || {
                [0, 0x7f, 0x8000, 1 << 31, 1 << 63, !0, random.random()][random.random_range(0..7)]
            };
            let (a, b): (u64, u64) = (value(), value());
            macro_rules! check {
                ($compare:expr, $unsigned:ty, $signed:ty) => {
                    let (left, right) = (a as $signed, b as $signed);
                    let (rest, overflows) = left.overflowing_sub(right);
                    let expected = [
                        (0x70, overflows),
                        (0x72, (a as $unsigned) < b as $unsigned),
                        (0x74, left == right),
                        (0x76, a as $unsigned <= b as $unsigned),
                        (0x78, rest < 0),
                        (0x7c, left < right),
                        (0x7e, left <= right),
                    ];
                    for (opcode, holds) in expected {
                        let run = |opcode| is_taken(&[&$compare[..], &[opcode, 9]].concat(), a, b);
                        assert_eq!([run(opcode), run(opcode + 1)], [Some(holds), Some(!holds)]);
                    }
                };
            }
            check!([0x40, 0x38, 0xf7], u8, i8);
            check!([0x66, 0x39, 0xf7], u16, i16);
            check!([0x39, 0xf7], u32, i32);
            check!([0x48, 0x39, 0xf7], u64, i64);
        }
    }

    #[test]
    fn only_what_the_state_decides_is_known() {
        // Each is followed by `test eax, eax` and `jne`.
        let cases: [(&str, &[u8], _); 7] = [
            ("push rdi; pop rax", &[0x57, 0x58], Some(true)),
            ("mov eax, [rsp+8]", &[0x8b, 0x44, 0x24, 8], Some(true)),
            ("mov eax, [rsp+64]", &[0x8b, 0x44, 0x24, 64], None),
            (
                "mov eax, [rdi]; xor eax, eax",
                &[0x8b, 7, 0x31, 0xc0],
                Some(false),
            ),
            (
                "cmp edi, esi; setb al",
                &[0x39, 0xf7, 0x0f, 0x92, 0xc0],
                Some(true),
            ),
            ("mul esi", &[0xf7, 0xe6], None),
            ("call rsi", &[0xff, 0xd6], None),
        ];
        for (text, code, expected) in cases {
            assert_eq!(
                is_taken(&[code, &[0x85, 0xc0, 0x75, 9]].concat(), 1, 2),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn unwinding_restores_saved_registers_and_forgets_volatile_ones() {
        let mut machine = start(1, 2);
        assert_eq!(machine.unwind((7, 24), &[(3, -16)]), Some(()));
        assert_eq!(machine.address, STACK + 16);
        let found =
            [Register::RBX, Register::RSP, Register::RDI].map(|name| machine.register(name));
        assert_eq!(found, [Some(STACK + 8), Some(STACK + 24), None]);
        assert_eq!(machine.unwind((7, 48), &[]), None);
    }
}
