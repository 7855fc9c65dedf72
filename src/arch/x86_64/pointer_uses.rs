//! What code does with a function's address once it has taken it.
//!
//! We follow the address through registers and stack slots, and into direct callees, until it is overwritten. Only the
//! uses listed here leave it a plain pointer, which may have any value.

use iced_x86::{
    FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register, RflagsBits,
};
use rustc_hash::FxHashSet;

use super::dispatch::writes;
use super::liveness::{instruction_at, overwritten_flags};
use crate::arch::{Handling, PointerTracer, Trace, TraceSetting};
use crate::elf::Binary;

/// A trace that goes further assumes the worst. The verifier's is shorter.
const WORK_LIMIT: usize = 1 << 16;
/// How many instructions are searched for a load of an address that only the stack holds.
const SLOT_REACH: usize = 512;
/// How many instructions after a comparison may ask about it.
const FLAG_REACH: usize = 8;

/// Sets of registers, as bits by their numbers.
const RESULT: u16 = 1;
const RESULTS: u16 = 0b101;
const CALLEE_SAVED: u16 = 0xf028;
/// `rdi` and `rsi`.
const ARGUMENTS: [u16; 2] = [1 << 7, 1 << 6];

/// A base register and a displacement.
type Slot = (Register, i64);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Path {
    address: u64,
    held: u16,
    /// Those of `held` that a callee has likely overwritten.
    clobbered: u16,
    slots: [Option<Slot>; 2],
    /// Whether an address in the frame was taken, so that a callee may overwrite the slots.
    is_frame_shared: bool,
    is_in_callee: bool,
}

pub struct Tracer<'t> {
    setting: TraceSetting<'t>,
    /// Where earlier traces went and found nothing.
    harmless: FxHashSet<Path>,
}

fn bit(register: Register) -> u16 {
    match register.is_gpr() {
        true => 1 << register.full_register().number(),
        false => 0,
    }
}

impl PointerTracer for Tracer<'_> {
    fn operand(&mut self, taker: u64) -> Trace {
        let raw = instruction_at(self.setting.binary, taker);
        let (handling, held) = match raw.mnemonic() {
            Mnemonic::Lea if bit(raw.memory_base()) | bit(raw.memory_index()) == 0 => {
                (Handling::Plain, bit(raw.op0_register()))
            }
            Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1 => (Handling::Plain, 0),
            _ => as_operand(self.setting.binary, &raw),
        };
        let mut trace = Trace {
            handling,
            ..Trace::default()
        };
        let mut start = Path {
            address: raw.next_ip(),
            held,
            ..Path::default()
        };
        if raw.try_immediate(1).is_ok() {
            note_store(&raw, &mut start, &mut trace);
        }
        self.follow(start, trace)
    }

    fn result(&mut self, address: u64) -> Trace {
        let start = Path {
            address,
            held: RESULT,
            ..Path::default()
        };
        self.follow(start, Trace::default())
    }
}

impl<'t> Tracer<'t> {
    pub fn new(setting: TraceSetting<'t>) -> Self {
        Self {
            setting,
            harmless: FxHashSet::default(),
        }
    }

    fn follow(&mut self, start: Path, mut trace: Trace) -> Trace {
        let (mut paths, mut seen) = (vec![start], FxHashSet::default());
        let (mut factory, mut slot_steps) = (InstructionInfoFactory::new(), 0);
        for _ in 0..WORK_LIMIT {
            let Some(mut path) = paths.pop() else {
                if trace == Trace::default() && slot_steps <= SLOT_REACH {
                    self.harmless.extend(seen);
                }
                return trace;
            };
            if path.held == 0 {
                slot_steps += usize::from(path.slots != [None; 2]);
                if path.slots == [None; 2] || slot_steps > SLOT_REACH {
                    continue;
                }
            }
            let raw = instruction_at(self.setting.binary, path.address);
            self.step(&raw, factory.info(&raw), &mut path, &mut trace);
            path.address = raw.next_ip();
            let at_target = Path {
                address: raw.near_branch_target(),
                ..path
            };
            let mut branch = |to: Path| {
                paths.extend((!self.harmless.contains(&to) && seen.insert(to)).then_some(to));
            };
            let sure = path.held & !path.clobbered;
            match raw.flow_control() {
                FlowControl::Next => paths.push(path),
                FlowControl::UnconditionalBranch => branch(at_target),
                FlowControl::ConditionalBranch => [at_target, path].into_iter().for_each(branch),
                FlowControl::Call | FlowControl::IndirectCall => {
                    if raw.is_call_near() && !path.is_in_callee {
                        branch(Path {
                            address: at_target.address,
                            held: sure & !CALLEE_SAVED,
                            is_in_callee: true,
                            ..Path::default()
                        });
                    }
                    branch(Path {
                        held: sure & !RESULTS,
                        clobbered: sure & !RESULTS & !CALLEE_SAVED,
                        slots: path.slots.map(|it| it.filter(|_| !path.is_frame_shared)),
                        ..path
                    });
                }
                FlowControl::IndirectBranch
                    if (sure != 0 || path.slots != [None; 2]) && !path.is_in_callee =>
                {
                    // All jumps lead to the same labels, so they meet in a path without an address.
                    let meeting = Path {
                        held: sure,
                        slots: path.slots,
                        is_frame_shared: path.is_frame_shared,
                        ..Path::default()
                    };
                    if !self.harmless.contains(&meeting) && seen.insert(meeting) {
                        let labels = (self.setting.labels_for)(raw.ip()).into_iter();
                        paths.extend(labels.map(|address| Path { address, ..meeting }));
                    }
                }
                FlowControl::Return => {
                    trace.is_returned |= sure & RESULT != 0 && !path.is_in_callee
                }
                _ => {}
            }
        }
        trace.handling = trace.handling.max(Handling::Measured);
        trace
    }

    /// Notes what `raw` does with the address, and where that is afterwards.
    fn step(&self, raw: &Instruction, info: &InstructionInfo, path: &mut Path, trace: &mut Trace) {
        let (mut read, mut written) = (0, 0);
        for used in info.used_registers() {
            let is_read = !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite);
            read |= if is_read { bit(used.register()) } else { 0 };
            // After a conditional move the register may still hold the address.
            let is_written = writes(used.access()) && !is_conditional_move(raw);
            written |= if is_written { bit(used.register()) } else { 0 };
        }
        let is_copy = matches!(raw.mnemonic(), Mnemonic::Lea | Mnemonic::Mov) && written != 0;
        let frame = bit(Register::RSP) | bit(Register::RBP);
        path.is_frame_shared |=
            is_copy && info.used_memory().is_empty() && read & frame != 0 && written & frame == 0;
        read &= path.held;
        let loads = path.pass_slots(raw, info, written);
        let (found, copy) = match read != 0 || loads {
            true => judge(self.setting.binary, raw, read, loads),
            false => (Handling::Plain, 0),
        };
        let sure = path.held & !path.clobbered;
        let is_sure = read & sure != 0 || loads;
        let found = match is_sure {
            _ if sure & self.inspected_arguments(raw) != 0 => Handling::Read,
            true => found,
            false => found.min(Handling::Computed),
        };
        trace.handling = trace.handling.max(found);
        if sure & bit(raw.op1_register()) != 0 {
            note_store(raw, path, trace);
        }
        path.held = path.held & !written | copy;
        path.clobbered = path.clobbered & !written & !copy | if is_sure { 0 } else { copy };
    }

    fn inspected_arguments(&self, raw: &Instruction) -> u16 {
        let callee = match raw.flow_control() {
            FlowControl::Call | FlowControl::UnconditionalBranch => raw.near_branch_target(),
            FlowControl::IndirectCall | FlowControl::IndirectBranch => raw.memory_displacement64(),
            _ => return 0,
        };
        let count = self.setting.inspectors.get(&callee).copied().unwrap_or(0);
        ARGUMENTS.iter().take(count).sum()
    }
}

impl Path {
    /// Forgets the slots that `raw` overwrites, or whose base is among the `written`. Says whether it reads one.
    fn pass_slots(&mut self, raw: &Instruction, info: &InstructionInfo, written: u16) -> bool {
        let mut loads = false;
        let is_call = raw.mnemonic() == Mnemonic::Call;
        for slot in &mut self.slots {
            let Some((base, offset)) = *slot else {
                continue;
            };
            for used in info.used_memory() {
                if (used.base(), used.index()) != (base, Register::None) {
                    continue;
                }
                let distance = offset.wrapping_sub(used.displacement() as i64);
                loads |= distance == 0 && used.access() != OpAccess::Write;
                if writes(used.access())
                    && (-7..used.memory_size().size() as i64).contains(&distance)
                {
                    *slot = None;
                }
            }
            if written & bit(base) != 0 && !is_call {
                *slot = None;
            }
        }
        loads
    }
}

/// `raw`'s second operand is the address.
fn note_store(raw: &Instruction, path: &mut Path, trace: &mut Trace) {
    if (raw.mnemonic(), raw.op0_kind(), raw.memory_index())
        != (Mnemonic::Mov, OpKind::Memory, Register::None)
    {
        return;
    }
    let slot @ (base, offset) = (raw.memory_base(), raw.memory_displacement64() as i64);
    if matches!(base, Register::RIP | Register::None) {
        trace.words.push(raw.memory_displacement64());
    } else if (base == Register::RSP || (base == Register::RBP && offset < 0))
        && let Some(free) = path.slots.iter_mut().find(|it| it.is_none())
    {
        *free = Some(slot);
    }
}

/// What `raw` does with the address, which is in the registers `read` or else in the slot that it `loads`; and the
/// registers that then hold it, or a value near it.
fn judge(binary: &Binary, raw: &Instruction, read: u16, loads: bool) -> (Handling, u16) {
    use Mnemonic::{Add, And, Cmp, Dec, Inc, Lea, Sub};
    let to = bit(raw.op0_register());
    let locates = read & (bit(raw.memory_base()) | bit(raw.memory_index())) != 0;
    let is_before = (raw.memory_displacement64() as i64) < 0;
    let constant = raw.try_immediate(1).ok().map(|it| it as i64);
    let is_negative = constant.is_some_and(|it| it < 0);
    match raw.mnemonic() {
        Lea if raw.memory_index_scale() != 1 && read & bit(raw.memory_base()) == 0 => {
            (Handling::Computed, 0)
        }
        Lea if is_before => (Handling::Computed, to),
        Lea => (Handling::Offset, to),
        _ if locates && is_before => (Handling::Computed, 0),
        _ if locates => (Handling::Read, 0),
        _ if is_conditional_move(raw) && read & bit(raw.op1_register()) == 0 && !loads => {
            (Handling::Plain, 0)
        }
        // This tells a pointer from small numbers that stand in for one.
        Cmp if constant.is_some() => (Handling::Plain, 0),
        Add | And if is_negative => (Handling::Computed, to),
        Add | Inc => (Handling::Offset, to),
        Sub if is_negative => (Handling::Offset, to),
        Sub if constant.is_some() => (Handling::Computed, to),
        Dec => (Handling::Computed, to),
        _ => as_operand(binary, raw),
    }
}

pub fn is_of_one_word(binary: &Binary, address: u64) -> bool {
    let raw = instruction_at(binary, address);
    bit(raw.memory_base()) | bit(raw.memory_index()) == 0 && raw.memory_size().size() == 8
}

pub fn is_store(binary: &Binary, address: u64) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(&instruction_at(binary, address)).used_memory();
    used.iter()
        .any(|it| it.base() != Register::RSP && writes(it.access()))
}

fn is_conditional_move(raw: &Instruction) -> bool {
    raw.condition_code() != iced_x86::ConditionCode::None && raw.op_count() == 2
}

/// What `raw` does with the address as one of its operands, and the registers that it copies it to.
fn as_operand(binary: &Binary, raw: &Instruction) -> (Handling, u16) {
    use Mnemonic::{
        Add, And, Call, Cmp, Cmpxchg, Jmp, Lea, Mov, Neg, Not, Or, Push, Stosq, Sub, Test, Xchg,
    };
    let to = raw.op0_register();
    let is_vector = |operand| raw.op_register(operand).is_vector_register();
    match raw.mnemonic() {
        _ if is_conditional_move(raw) => (Handling::Plain, bit(to)),
        Mov if raw.op0_kind() == OpKind::Memory || to.size() >= 4 => (Handling::Plain, bit(to)),
        Xchg => (Handling::Plain, bit(to) | bit(raw.op1_register())),
        Cmp if is_order_asked(binary, raw.next_ip()) => (Handling::Measured, 0),
        Sub | Neg | Not => (Handling::Measured, 0),
        Add | Lea => (Handling::Offset, bit(to)),
        // A mask may leave it as it is, as those of speculative load hardening do.
        And | Or => (Handling::Computed, bit(to)),
        Call | Cmp | Cmpxchg | Jmp | Push | Stosq | Test => (Handling::Plain, 0),
        // Compilers gather pointers in vector registers to store several at once.
        _ if (0..raw.op_count()).any(is_vector) => (Handling::Plain, 0),
        _ => (Handling::Computed, 0),
    }
}

/// Whether the code at `address` asks more of a comparison than whether it found equality.
fn is_order_asked(binary: &Binary, mut address: u64) -> bool {
    for _ in 0..FLAG_REACH {
        let raw = instruction_at(binary, address);
        if raw.rflags_read() & (RflagsBits::CF | RflagsBits::SF | RflagsBits::OF) != 0 {
            return true;
        }
        let goes_on = matches!(
            raw.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch
        );
        if !goes_on || overwritten_flags(&raw) != 0 {
            break;
        }
        address = raw.next_ip();
    }
    false
}
