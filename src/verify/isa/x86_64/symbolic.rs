//! Runs x86-64 instructions on [abstract values](crate::verify::values). One that isn't listed here fails the proof.

use std::ops::Range;

use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use smallvec::SmallVec;

use super::abi::REGISTER_COUNT;
use crate::verify::values::{Stepped, Value, absorb};

/// Where `rax` and the flags are among [`State::values`].
pub const RAX: usize = 0;
const FLAGS: usize = REGISTER_COUNT;
/// Adding this to the 0 or 1 of `seto` overflows just if it is 1.
const RESTORES_OVERFLOW: u8 = i8::MAX as u8;

/// What the instructions need to do. Nothing here touches a vector register.
const KNOWN: &[Mnemonic] = {
    use Mnemonic::*;
    &[
        Add, And, Bts, Cmova, Cmovne, Cmp, Cmpsb, Cmpxchg, Dec, Div, Endbr64, Imul, Inc, Lahf, Lea,
        Lodsq, Mov, Movsb, Movzx, Neg, Or, Rdfsbase, Sahf, Scasb, Setb, Seto, Shl, Shr, Stosb, Sub,
        Test, Xadd, Xchg, Xor,
    ]
};

/// The flags of the start are being taken apart and put together: `rax` after `lahf`, or with `al` spent; `rax` after
/// `seto` too; and the flags with only the overflow flag right.
const LOW_FLAGS: Value = Value::Entry(FLAGS + 1);
const ALL_FLAGS: Value = Value::Entry(FLAGS + 2);
const OVERFLOW: Value = Value::Entry(FLAGS + 3);

#[derive(Clone, PartialEq)]
pub struct State {
    /// The registers by their numbers, and then the flags.
    values: [Value; REGISTER_COUNT + 1],
    /// The words below the first stack pointer, in the order that they were pushed.
    pub stack: SmallVec<[Value; 20]>,
    /// Only `popf` undoes `cld`.
    direction_changed: bool,
}

pub struct Executor {
    /// The memory that rbolt added for the code to write.
    pub own: Range<u64>,
    /// The counter base is that of `gs`.
    pub greatest_counter_base: u64,
    factory: InstructionInfoFactory,
}

impl State {
    pub fn at_entry() -> Self {
        Self {
            values: std::array::from_fn(Value::Entry),
            stack: SmallVec::new(),
            direction_changed: false,
        }
    }

    /// The registers that don't hold what they did at the start, by their numbers.
    pub fn changed_registers(&self) -> impl Iterator<Item = usize> {
        (0..FLAGS).filter(|&number| self.values[number] != Value::Entry(number))
    }

    /// As after a call: all that the callee may change is unknown.
    pub fn forget_caller_saved(&mut self) {
        use Register::{R8, R9, R10, R11, RCX, RDI, RDX, RSI};
        let numbers = [RCX, RDX, RSI, RDI, R8, R9, R10, R11].map(Register::number);
        for number in numbers.into_iter().chain([RAX, FLAGS]) {
            self.values[number] = Value::Unknown;
        }
    }

    pub fn keeps_flags(&self) -> bool {
        self.values[FLAGS] == Value::Entry(FLAGS) && !self.direction_changed
    }

    /// Whether the stack pointer, the registers and all but the status flags are as at the start.
    pub fn is_restored(&self) -> bool {
        self.stack.is_empty()
            && self.changed_registers().next().is_none()
            && !self.direction_changed
    }

    /// Makes this hold for `other` too. With `widens`, whatever changes becomes unknown.
    pub fn absorb(&mut self, other: &Self, widens: bool) -> Stepped {
        self.direction_changed |= other.direction_changed;
        absorb(&mut self.values, &other.values, widens)?;
        absorb(&mut self.stack, &other.stack, widens)?;
        Ok(())
    }

    /// In registers and on the stack.
    pub fn held(&mut self) -> impl Iterator<Item = &mut Value> {
        self.values.iter_mut().chain(&mut self.stack)
    }

    pub fn get(&self, register: Register) -> Value {
        match register {
            Register::RSP => (self.stack.len().checked_sub(1)).map_or(Value::Unknown, Value::Stack),
            _ if register.is_gpr64() => self.values[register.number()],
            _ => Value::Unknown,
        }
    }

    pub fn set(&mut self, register: Register, value: Value) -> Stepped {
        if !register.is_gpr() || register.full_register() == Register::RSP {
            return Err("changes a register that it may not");
        }
        self.values[register.full_register().number()] = match value {
            _ if register.is_gpr64() => value,
            Value::Number(_, most) if register.is_gpr32() && most >> 32 == 0 => value,
            _ => Value::Unknown,
        };
        Ok(())
    }

    /// What the memory operand addresses, apart from its segment.
    pub fn address(&self, instruction: &Instruction) -> Value {
        let displacement = instruction.memory_displacement64();
        let index = match instruction.memory_index() {
            Register::None => Value::exactly(0),
            index => self
                .get(index)
                .times(instruction.memory_index_scale().into()),
        };
        match instruction.memory_base() {
            Register::RIP => Value::Address(displacement, displacement),
            base => (self.get(base).plus(index)).plus(Value::exactly(displacement)),
        }
    }

    fn operand(&self, instruction: &Instruction, number: u32) -> Value {
        match instruction.op_kind(number) {
            OpKind::Register => self.get(instruction.op_register(number)),
            _ => (instruction.try_immediate(number)).map_or(Value::Unknown, Value::exactly),
        }
    }

    /// What `instruction` leaves in its first operand, as far as a proof needs it.
    fn result(&self, instruction: &Instruction) -> Value {
        use Value::{Mapped, Number};
        let count = instruction.op_count();
        let [first, second, third] = [0, 1, 2].map(|number| match number < count {
            true => self.operand(instruction, number),
            false => Value::Unknown,
        });
        match (instruction.mnemonic(), first, second, third) {
            (Mnemonic::Mov, ..) => second,
            (Mnemonic::Lea, ..) => self.address(instruction),
            (Mnemonic::Xor, ..) if instruction.op0_register() == instruction.op1_register() => {
                Value::exactly(0)
            }
            (Mnemonic::Add, ..) => first.plus(second),
            (Mnemonic::Sub | Mnemonic::And | Mnemonic::Dec, Mapped, ..) => Mapped,
            (Mnemonic::And, _, Number(_, most), _) => Number(0, most),
            (Mnemonic::Shr, _, Number(bits @ ..64, _), _)
                if instruction.code() == Code::Shr_rm64_imm8 =>
            {
                Number(0, u64::MAX >> bits)
            }
            (Mnemonic::Shr, _, Number(bits @ ..32, _), _)
                if instruction.code() == Code::Shr_rm32_imm8 =>
            {
                Number(0, (u32::MAX >> bits).into())
            }
            (Mnemonic::Shl, _, Number(bits @ ..64, same), _) if bits == same => {
                first.times(1 << bits)
            }
            (Mnemonic::Imul, _, _, Number(factor, _)) => second.times(factor),
            _ => Value::Unknown,
        }
    }
}

impl Executor {
    pub fn new(own: Range<u64>, greatest_counter_base: u64) -> Self {
        Self {
            own,
            greatest_counter_base,
            factory: InstructionInfoFactory::new(),
        }
    }

    pub fn owns_operand(&self, state: &State, instruction: &Instruction) -> bool {
        let segment = match instruction.memory_segment() {
            Register::FS => return false,
            Register::GS => Value::Number(0, self.greatest_counter_base),
            _ => Value::exactly(0),
        };
        let size = instruction.memory_size().size() as u64;
        state
            .address(instruction)
            .plus(segment)
            .is_own(size, &self.own)
    }

    /// Runs an instruction that passes control to the next.
    pub fn step(&mut self, state: &mut State, instruction: &Instruction) -> Stepped {
        let register = instruction.op0_register();
        let mut pop = || state.stack.pop().ok_or("pops what it did not push");
        match instruction.code() {
            Code::Pop_r64 => return pop().and_then(|value| state.set(register, value)),
            Code::Popfq if pop()? == Value::Entry(FLAGS) => {
                (state.values[FLAGS], state.direction_changed) = (Value::Entry(FLAGS), false)
            }
            Code::Pushfq if state.keeps_flags() => state.stack.push(Value::Entry(FLAGS)),
            Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => {
                state.stack.push(state.operand(instruction, 0))
            }
            Code::Cld => state.direction_changed = true,
            Code::Wrgsbase_r64 => match state.get(register) {
                Value::Number(_, most) => {
                    self.greatest_counter_base = self.greatest_counter_base.max(most)
                }
                _ => return Err("gives gs a base that has no bound"),
            },
            _ if KNOWN.contains(&instruction.mnemonic()) => self.compute(state, instruction)?,
            _ => return Err("does what the verifier can't follow"),
        }
        Ok(())
    }

    fn compute(&mut self, state: &mut State, instruction: &Instruction) -> Stepped {
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead);
        let (before, flags) = (state.values, state.values[FLAGS]);
        let info = self.factory.info(instruction);
        let stores = info.used_memory().iter().any(|used| writes(used.access()));
        let changes_first = instruction.op_count() != 0
            && instruction.op0_kind() == OpKind::Register
            && writes(info.op0_access());
        let written = info
            .used_registers()
            .iter()
            .filter(|used| writes(used.access()));
        let written: SmallVec<[_; 4]> = written.map(|used| used.register()).collect();
        let fills = stores && instruction.is_string_instruction();
        let is_own = match fills {
            true => {
                instruction.op0_kind() == OpKind::MemoryESRDI
                    && state.get(Register::RDI) == Value::Mapped
            }
            // With a register for its number, `bts` may reach any bit.
            false
                if instruction.mnemonic() == Mnemonic::Bts
                    && instruction.op1_kind() == OpKind::Register =>
            {
                false
            }
            false => self.owns_operand(state, instruction),
        };
        if stores && !is_own {
            return Err("may store to the program's memory");
        }

        let result = state.result(instruction);
        for register in written {
            state.set(register, Value::Unknown)?;
        }
        if changes_first {
            state.set(instruction.op0_register(), result)?;
        }
        if fills {
            state.set(Register::RDI, Value::Mapped)?;
        }
        if instruction.rflags_modified() != 0 {
            state.values[FLAGS] = Value::Unknown;
        }
        let is_on_al = instruction.op0_register() == Register::AL;
        match (instruction.code(), before[RAX], flags) {
            (Code::Lahf, _, Value::Entry(FLAGS)) => state.values[RAX] = LOW_FLAGS,
            (Code::Seto_rm8, LOW_FLAGS, Value::Entry(FLAGS)) if is_on_al => {
                state.values[RAX] = ALL_FLAGS
            }
            (Code::Add_AL_imm8, ALL_FLAGS, _) if instruction.immediate8() == RESTORES_OVERFLOW => {
                (state.values[RAX], state.values[FLAGS]) = (LOW_FLAGS, OVERFLOW)
            }
            (Code::Sahf, LOW_FLAGS, OVERFLOW) => state.values[FLAGS] = Value::Entry(FLAGS),
            _ => {}
        }
        Ok(())
    }
}
