//! Finds where indirect jumps get their targets, by data flow over the function's graph.
//!
//! A switch in position-independent code is `lea table, base; movslq (base,index,4), entry; add base, entry;
//! jmp *entry`. Compilers hoist the `lea` out of loops, share it and spill it, so no window of instructions holds the
//! whole idiom. We follow constants and table entries through registers and stack slots instead.
//!
//! The result is a guess, as it trusts callees and memory. What the copy relies on is then proved, or guarded.

use std::ops::Range;

use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::body::Function;
use super::numbered;
use crate::arch::solve::solve;
use crate::arch::{Dispatch, EntryForm, Node, TableLoad};
use crate::ir::Flow;

const SLOT_LIMIT: usize = 32;
/// Linux maps nothing lower, so smaller numbers aren't worth a slot.
const LOWEST_ADDRESS: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unknown,
    Constant(u64),
    /// A 32-bit entry, not yet sign-extended.
    NarrowEntry(TableLoad),
    Entry(TableLoad),
    Destination(TableLoad, Option<u64>),
    Computed,
}

impl Value {
    fn join(self, other: Self) -> Self {
        let is_sum = |value| matches!(value, Self::Computed | Self::Destination(_, Some(_)));
        if self == other {
            self
        } else if is_sum(self) || is_sum(other) {
            Self::Computed
        } else {
            Self::Unknown
        }
    }

    fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Entry(load), Self::Constant(base))
            | (Self::Constant(base), Self::Entry(load)) => Self::Destination(load, Some(base)),
            _ => Self::Computed,
        }
    }
}

/// The frame register and offset of eight bytes of the stack.
type Slot = (Register, i64);

#[derive(Clone, PartialEq)]
struct State {
    registers: [Value; 16],
    slots: Vec<(Slot, Value)>,
}

impl State {
    const UNKNOWN: Self = Self {
        registers: [Value::Unknown; 16],
        slots: Vec::new(),
    };

    /// Returns whether anything changed.
    fn join(&mut self, other: &Self) -> bool {
        let slot_count = self.slots.len();
        self.slots.retain(|slot| other.slots.contains(slot));
        let mut has_changed = self.slots.len() != slot_count;
        for (ours, &theirs) in self.registers.iter_mut().zip(&other.registers) {
            let joined = ours.join(theirs);
            has_changed |= joined != *ours;
            *ours = joined;
        }
        has_changed
    }

    fn register(&self, register: Register) -> Value {
        if register.is_gpr64() {
            self.registers[register.number()]
        } else {
            Value::Unknown
        }
    }

    fn operand(&self, raw: &Instruction, operand: u32, index: usize) -> Value {
        match raw.op_kind(operand) {
            OpKind::Register => self.register(raw.op_register(operand)),
            OpKind::Memory if raw.memory_index_scale() == 8 => self
                .table_load(raw, index, 8)
                .map_or(Value::Unknown, |load| Value::Destination(load, None)),
            OpKind::Memory => self
                .slots
                .iter()
                .find(|(slot, _)| Some(*slot) == stack_slot(raw))
                .map_or(Value::Unknown, |&(_, value)| value),
            _ => Value::Unknown,
        }
    }

    fn table_load(
        &self,
        raw: &Instruction,
        instruction: usize,
        entry_size: u32,
    ) -> Option<TableLoad> {
        let (base, index, scale) = (
            raw.memory_base(),
            raw.memory_index(),
            raw.memory_index_scale(),
        );
        if !index.is_gpr64()
            || matches!(raw.segment_prefix(), Register::FS | Register::GS)
            || (scale != entry_size && scale != 1)
        {
            return None;
        }
        let (register_value, base, index) = match (self.register(base), self.register(index)) {
            _ if base == Register::None => (0, base, index),
            (Value::Constant(value), _) => (value, base, index),
            (_, Value::Constant(value)) if scale == 1 => (value, index, base),
            _ => return None,
        };
        let table = register_value.wrapping_add(raw.memory_displacement64());
        Some(TableLoad {
            instruction,
            table,
            register_value,
            base: (base != Register::None).then(|| numbered(base)),
            index: numbered(index),
            stride: (entry_size / scale) as u8,
            form: EntryForm::SIGNED_32,
        })
    }

    /// What `raw` leaves in its first operand.
    fn result(&self, raw: &Instruction, index: usize) -> Value {
        let loads = raw.op1_kind() == OpKind::Memory;
        let widen = |register: Register| match self.register(register.full_register()) {
            Value::NarrowEntry(load) => Value::Entry(load),
            _ => Value::Unknown,
        };
        if let Some(value) = constant_of(raw)
            .filter(|&value| value >= LOWEST_ADDRESS || raw.op1_kind() == OpKind::Memory)
        {
            return Value::Constant(value);
        }
        match raw.code() {
            Code::Lea_r64_m
                if raw.memory_index_scale() == 1 && raw.memory_displacement64() == 0 =>
            {
                self.register(raw.memory_base())
                    .add(self.register(raw.memory_index()))
            }
            Code::Mov_r64_rm64 | Code::Mov_rm64_r64 => self.operand(raw, 1, index),
            Code::Movsxd_r64_rm32 if loads => self
                .table_load(raw, index, 4)
                .map_or(Value::Unknown, Value::Entry),
            Code::Mov_r32_rm32 if loads => self
                .table_load(raw, index, 4)
                .map_or(Value::Unknown, Value::NarrowEntry),
            Code::Movsxd_r64_rm32 => widen(raw.op1_register()),
            Code::Cdqe => widen(Register::EAX),
            Code::Add_r64_rm64 | Code::Add_rm64_r64 => {
                self.operand(raw, 0, index).add(self.operand(raw, 1, index))
            }
            _ if matches!(
                raw.mnemonic(),
                Mnemonic::Lea | Mnemonic::Add | Mnemonic::Sub
            ) =>
            {
                Value::Computed
            }
            _ => Value::Unknown,
        }
    }

    fn step(
        &mut self,
        raw: &Instruction,
        index: usize,
        flow: Flow,
        factory: &mut InstructionInfoFactory,
    ) {
        if matches!(flow, Flow::Call(_) | Flow::IndirectCall) {
            // Code reads another register after a call only if its compiler knows that the callee keeps it.
            self.registers[Register::RAX.number()] = Value::Unknown;
            self.registers[Register::RDX.number()] = Value::Unknown;
            return;
        }
        if matches!(flow, Flow::Branch(..) | Flow::Jump(_) | Flow::Padding)
            || matches!(raw.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
        {
            return;
        }
        let result = self.result(raw, index);
        let info = factory.info(raw);
        if raw.op0_kind() == OpKind::Memory
            && writes(info.op0_access())
            && let Some((frame, offset)) = stack_slot(raw)
        {
            let size = raw.memory_size().size() as i64;
            self.slots.retain(|&((register, start), _)| {
                register != frame || start + 8 <= offset || offset + size <= start
            });
            if !matches!(result, Value::Unknown | Value::Computed) && self.slots.len() < SLOT_LIMIT
            {
                self.slots.push(((frame, offset), result));
            }
        }
        for used in info
            .used_registers()
            .iter()
            .filter(|used| writes(used.access()) && used.register().is_gpr())
        {
            let register = used.register().full_register();
            let is_result =
                raw.code() == Code::Cdqe || raw.op0_register().full_register() == register;
            self.registers[register.number()] = if is_result { result } else { Value::Unknown };
            let rise = stack_rise(raw).filter(|_| register == Register::RSP);
            self.slots.retain_mut(|((frame, offset), _)| {
                if *frame != register {
                    return true;
                }
                // A slot that a push or pop passes over may be written.
                rise.is_some_and(|rise| {
                    let is_kept = *offset >= 0.max(rise);
                    *offset -= rise;
                    is_kept
                })
            });
        }
    }
}

/// The address, or the number that may be one, that `raw` puts in a register.
pub(super) fn constant_of(raw: &Instruction) -> Option<u64> {
    match raw.code() {
        Code::Lea_r64_m if raw.memory_base() == Register::RIP => Some(raw.memory_displacement64()),
        Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64
            if raw.op0_kind() == OpKind::Register =>
        {
            Some(raw.immediate(1))
        }
        _ => None,
    }
}

pub(super) fn writes(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

fn stack_slot(raw: &Instruction) -> Option<Slot> {
    let is_slot = matches!(raw.memory_base(), Register::RSP | Register::RBP)
        && raw.memory_index() == Register::None;
    is_slot.then(|| (raw.memory_base(), raw.memory_displacement64() as i64))
}

/// How far `raw` raises the stack pointer, if by a constant.
fn stack_rise(raw: &Instruction) -> Option<i64> {
    match raw.code() {
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => Some(raw.immediate(1) as i64),
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => Some(-(raw.immediate(1) as i64)),
        _ => Some(raw.stack_pointer_increment().into()).filter(|&rise| rise != 0),
    }
}

impl Function<'_> {
    pub fn dispatches(
        &self,
        nodes: &[Node],
        order: &[u32],
        has_labels: bool,
    ) -> Vec<(usize, Dispatch)> {
        let jumps = || {
            let runs = order
                .iter()
                .map(|&node| nodes[node as usize].instructions.clone());
            runs.filter(|run| {
                !run.is_empty() && self.instructions[run.end - 1].flow == Flow::IndirectJump
            })
        };
        let mut factory = InstructionInfoFactory::new();
        let local: Option<Vec<_>> = jumps()
            .map(|run| Some((run.end - 1, self.local_dispatch(run, &mut factory)?)))
            // What looks like any pointer may come from a table of labels whose address an earlier block took.
            .map(|found| {
                found.filter(|&(_, dispatch)| !has_labels || dispatch != Dispatch::Pointer)
            })
            .collect();
        let mut found = local.unwrap_or_else(|| self.solve(nodes, order));
        found.sort_unstable_by_key(|&(jump, _)| jump);
        found
    }

    /// What the jump that ends `run` does, if that alone shows it, as it does for most tail calls and many switches.
    fn local_dispatch(
        &self,
        run: Range<usize>,
        factory: &mut InstructionInfoFactory,
    ) -> Option<Dispatch> {
        let (jump, mut state) = (run.end - 1, State::UNKNOWN);
        if self.raw[jump].op0_kind() != OpKind::Register {
            let is_spilled = stack_slot(&self.raw[jump]).is_some();
            return (!is_spilled).then(|| self.dispatch(&state, jump));
        }
        let target = self.raw[jump].op0_register();
        let is_writer = |raw: &&Instruction| {
            let mut used = factory.info(raw).used_registers().iter();
            used.any(|used| writes(used.access()) && used.register().full_register() == target)
        };
        let writer = self.raw[run.clone()].iter().rev().find(is_writer)?;
        if writer.code() == Code::Mov_r64_rm64
            && writer.op1_kind() == OpKind::Memory
            && !matches!(
                writer.memory_base(),
                Register::None | Register::RSP | Register::RBP
            )
        {
            return Some(Dispatch::Pointer);
        }
        for index in run.start..jump {
            state.step(
                &self.raw[index],
                index,
                self.instructions[index].flow,
                factory,
            );
        }
        Some(self.dispatch(&state, jump)).filter(|found| matches!(found, Dispatch::Table { .. }))
    }

    fn dispatch(&self, state: &State, jump: usize) -> Dispatch {
        match state.operand(&self.raw[jump], 0, jump) {
            Value::Destination(load, base) => Dispatch::Table { load, base },
            Value::Unknown | Value::Constant(_) => Dispatch::Pointer,
            _ => Dispatch::Computed,
        }
    }

    fn solve(&self, nodes: &[Node], order: &[u32]) -> Vec<(usize, Dispatch)> {
        let mut factory = InstructionInfoFactory::new();
        solve(
            nodes,
            order,
            &State::UNKNOWN,
            State::join,
            |state, index| {
                let flow = self.instructions[index].flow;
                let found =
                    (flow == Flow::IndirectJump).then(|| (index, self.dispatch(state, index)));
                state.step(&self.raw[index], index, flow, &mut factory);
                found
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::IcedError;
    use iced_x86::code_asm::*;

    use crate::arch::x86_64::X86_64;
    use crate::arch::{Analyze, Dispatch, Node};

    const TABLE: u64 = 0x40_0000;

    /// What the switch's jump is found to do, when `between` runs after its base is put in `rbx`.
    fn dispatch(between: impl Fn(&mut CodeAssembler) -> Result<(), IcedError>) -> Dispatch {
        let a = &mut CodeAssembler::new(64).unwrap();
        a.mov(ebx, TABLE as u32).and_then(|()| between(a)).unwrap();
        a.movsxd(rax, dword_ptr(rbx + rdi * 4)).unwrap();
        a.add(rax, rbx).and_then(|()| a.jmp(rax)).unwrap();
        let (mut body, mut instructions) = (X86_64.new_body(), Vec::new());
        body.append(&a.assemble(0).unwrap(), 0, &(0..0), &mut instructions);
        // The base is set in a block of its own, as when it is hoisted out of a loop.
        let nodes = [
            Node {
                instructions: 0..1,
                successors: [1][..].into(),
                ..Node::default()
            },
            Node {
                instructions: 1..instructions.len(),
                ..Node::default()
            },
        ];
        body.dispatches(&instructions, &nodes, &[0, 1], false)[0].1
    }

    fn reads_table(dispatch: Dispatch) -> bool {
        matches!(dispatch, Dispatch::Table { load, base } if (load.table, base) == (TABLE, Some(TABLE)))
    }

    #[test]
    fn a_base_is_followed_past_a_call_but_not_past_a_change() {
        assert!(reads_table(dispatch(|a| a.call(rcx))));
        assert_eq!(dispatch(|a| a.mov(bl, 1)), Dispatch::Computed);
    }

    #[test]
    fn a_spilled_base_is_followed_as_the_stack_pointer_moves() {
        let spill = |a: &mut CodeAssembler, overwritten: i32| {
            a.mov(ptr(rsp + 8), rbx)?;
            a.xor(ebx, ebx)?;
            a.push(rcx)?;
            a.mov(dword_ptr(rsp + overwritten), ecx)?;
            a.mov(rbx, ptr(rsp + 16))
        };
        assert!(reads_table(dispatch(|a| spill(a, 12))));
        assert_eq!(dispatch(|a| spill(a, 20)), Dispatch::Computed);
    }
}
