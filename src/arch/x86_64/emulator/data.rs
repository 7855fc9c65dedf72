//! The instructions that don't choose where control goes.

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpAccess, OpKind, Register};

use super::arithmetic::{Flags, calculate, calculate_wide};
use super::{FRAME_POINTER, Machine, STACK_POINTER, Value, extend};

/// Where the ABI keeps the stack protector's value, from `fs`.
const CANARY_OFFSET: u64 = 0x28;

fn operand_size(raw: &Instruction, operand: u32) -> usize {
    match raw.op_kind(operand) {
        OpKind::Register => raw.op_register(operand).size(),
        _ => raw.memory_size().size(),
    }
}

fn has_one_register_twice(raw: &Instruction) -> bool {
    [raw.op0_kind(), raw.op1_kind()] == [OpKind::Register; 2]
        && raw.op0_register() == raw.op1_register()
}

/// The first 16 are all that SSE has.
fn vector_number(register: Register) -> Option<usize> {
    (register.is_xmm().then(|| register.number())).filter(|&number| number < 16)
}

impl<M: Fn(u64, usize) -> Option<u64>> Machine<M> {
    pub(super) fn compute(&mut self, raw: &Instruction) {
        use Mnemonic::*;
        let mnemonic = raw.mnemonic();
        match mnemonic {
            Nop | Endbr64 => {}
            Mov | Movzx => self.write(raw, 0, self.read(raw, 1)),
            Movsx | Movsxd => {
                let value = self.read(raw, 1);
                self.write(
                    raw,
                    0,
                    value.map(|value| extend(value, operand_size(raw, 1))),
                );
            }
            Cdqe => self.set_whole(0, self.register(Register::EAX).map(|eax| extend(eax, 4))),
            Cdq => self.set_whole(
                2,
                self.register(Register::EAX).map(|eax| extend(eax, 4) >> 32),
            ),
            Cqo => self.set_whole(2, self.whole(0).map(|rax| (rax as i64 >> 63) as u64)),
            Lea => self.write(raw, 0, self.location(raw, 1)),
            Xchg => {
                let [first, second] = [0, 1].map(|operand| self.read(raw, operand));
                self.write(raw, 0, second);
                self.write(raw, 1, first);
            }
            Push => self.push(self.read(raw, 0)),
            Pop => {
                let value = self.pop();
                self.write(raw, 0, value);
            }
            Leave => {
                self.registers[STACK_POINTER] = self.registers[FRAME_POINTER];
                let saved = self.pop();
                self.set_whole(FRAME_POINTER, saved);
            }
            Mul | Imul | Div | Idiv if raw.op_count() == 1 && operand_size(raw, 0) >= 4 => {
                self.compute_wide(raw)
            }
            // A bit's number in a register may lead beyond the operand.
            Bt | Bts | Btr | Btc
                if [raw.op0_kind(), raw.op1_kind()] == [OpKind::Memory, OpKind::Register] =>
            {
                self.forget_what_is_written(raw)
            }
            Imul if raw.op_count() == 1 => self.forget_what_is_written(raw),
            Add | Adc | Sub | Sbb | Cmp | And | Test | Or | Xor | Inc | Dec | Neg | Not | Imul
            | Shl | Shr | Sar | Rol | Ror | Bt | Bts | Btr | Btc | Bsf | Bsr | Tzcnt | Lzcnt
            | Popcnt | Bswap => self.compute_integer(raw),
            Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu | Movd | Movq | Movhps
            | Movlhps | Punpcklqdq | Pxor | Xorps => self.compute_vector(raw),
            // What is left with a condition is `setcc`, which has one operand, and `cmovcc`.
            _ if raw.condition_code() != ConditionCode::None => {
                let value = self.holds(raw).and_then(|holds| match raw.op_count() {
                    1 => Some(holds.into()),
                    _ => self.read(raw, holds.into()),
                });
                self.write(raw, 0, value);
            }
            _ => self.forget_what_is_written(raw),
        }
    }

    fn compute_integer(&mut self, raw: &Instruction) {
        use Mnemonic::*;
        let (mnemonic, last) = (raw.mnemonic(), raw.op_count() - 1);
        let checks_canary =
            raw.segment_prefix() == Register::FS && raw.memory_displacement64() == CANARY_OFFSET;
        let operands = match mnemonic {
            Xor | Sub | Sbb | Cmp if has_one_register_twice(raw) || checks_canary => [Some(0); 2],
            Inc | Dec => [self.read(raw, 0), Some(1)],
            Bsf | Bsr => [self.read(raw, 0).or(Some(0)), self.read(raw, 1)],
            Neg | Not | Bswap | Tzcnt | Lzcnt | Popcnt => [Some(0), self.read(raw, last)],
            _ => [last - 1, last].map(|operand| self.read(raw, operand)),
        };
        let outcome = || {
            let carry = matches!(mnemonic, Adc | Sbb) && self.flags?.carry;
            let [left, right] = operands;
            Some(calculate(
                mnemonic,
                [left?, right?],
                carry,
                operand_size(raw, 0),
            ))
        };
        let outcome: Option<(u64, Flags)> = outcome();
        if !matches!(mnemonic, Not | Bswap) {
            self.flags = outcome.map(|(_, flags)| flags);
        }
        if !matches!(mnemonic, Cmp | Test | Bt) {
            self.write(raw, 0, outcome.map(|(result, _)| result));
        }
    }

    fn compute_wide(&mut self, raw: &Instruction) {
        let size = operand_size(raw, 0);
        let [low, high] = match size {
            4 => [Register::EAX, Register::EDX],
            _ => [Register::RAX, Register::RDX],
        };
        let results = (self.register(low).zip(self.read(raw, 0))).and_then(|(low, operand)| {
            calculate_wide(raw.mnemonic(), low, self.register(high), operand, size)
        });
        self.set_register(low, results.map(|[low, _]| low));
        self.set_register(high, results.map(|[_, high]| high));
        self.flags = None;
    }

    /// Compilers copy and clear small objects with these.
    fn compute_vector(&mut self, raw: &Instruction) {
        use Mnemonic::*;
        let halves = |operand| match vector_number(raw.op_register(operand)) {
            Some(number) => self.vectors[number],
            None if operand_size(raw, operand) < 16 => [self.read(raw, operand), Some(0)],
            None => [0, 8].map(|at| self.load(self.location(raw, operand)?.wrapping_add(at), 8)),
        };
        let (target, source) = (vector_number(raw.op0_register()), halves(1));
        let result = match raw.mnemonic() {
            Pxor | Xorps => [has_one_register_twice(raw).then_some(0); 2],
            Movd | Movq => [source[0], Some(0)],
            Movhps if target.is_none() => [source[1], None],
            Movhps | Movlhps | Punpcklqdq => [halves(0)[0], source[0]],
            _ => source,
        };
        if let Some(number) = target {
            self.vectors[number] = result;
        } else if operand_size(raw, 0) < 16 {
            self.write(raw, 0, result[0]);
        } else if let Some(address) = self.location(raw, 0) {
            self.stores.store(address, 8, result[0]);
            self.stores.store(address.wrapping_add(8), 8, result[1]);
        }
    }

    fn forget_what_is_written(&mut self, raw: &Instruction) {
        self.flags = self.flags.filter(|_| raw.rflags_modified() == 0);
        if raw.op0_kind() == OpKind::Memory {
            self.write(raw, 0, None);
        }
        for used in self.info.info(raw).used_registers() {
            let register = used.register().full_register();
            if matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                continue;
            } else if register.is_gpr() {
                self.registers[register.number()] = Value::default();
            } else if register.is_zmm() && register.number() < self.vectors.len() {
                self.vectors[register.number()] = [None; 2];
            }
        }
    }
}
