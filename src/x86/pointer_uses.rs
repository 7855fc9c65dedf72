//! What code does with a function's address once it has taken it.
//!
//! We follow the address through registers, and into direct callees, until it is stored or overwritten. Only the uses
//! listed here leave it a plain pointer, which may have any value.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
    RflagsBits,
};
use rustc_hash::FxHashSet;

use super::dispatch::writes;
use super::liveness::{instruction_at, overwritten_flags};
use crate::elf::Binary;

const WORK_LIMIT: usize = 4096;
/// How many instructions after a comparison may ask about it.
const FLAG_REACH: usize = 8;

/// Sets of registers, as bits by their numbers.
const RESULTS: u16 = 0b101;
const CALLEE_SAVED: u16 = 0xf028;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    /// It is copied, stored, called, or compared for equality.
    Plain,
    /// Another value is made from it.
    Computed,
    /// Its order or its distance is asked for, as of the bound of a range.
    Measured,
    /// The bytes there are read or written.
    Read,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    address: u64,
    held: u16,
    /// Those of `held` that a callee has likely overwritten.
    doubted: u16,
    is_in_callee: bool,
}

fn bit(register: Register) -> u16 {
    match register.is_gpr() {
        true => 1 << register.full_register().number(),
        false => 0,
    }
}

/// The instruction at `taker` has the address as its operand, or loads it from a word at a fixed place.
pub fn handling(binary: &Binary, taker: u64) -> Handling {
    let raw = instruction_at(binary, taker);
    let (mut worst, held) = match raw.mnemonic() {
        Mnemonic::Lea if bit(raw.memory_base()) | bit(raw.memory_index()) == 0 => {
            (Handling::Plain, bit(raw.op0_register()))
        }
        Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1 => (Handling::Plain, 0),
        _ => as_operand(binary, &raw),
    };
    let mut paths = vec![Path {
        address: raw.next_ip(),
        held,
        doubted: 0,
        is_in_callee: false,
    }];
    let (mut seen, mut factory) = (FxHashSet::default(), InstructionInfoFactory::new());
    for _ in 0..WORK_LIMIT {
        let Some(mut path) = paths.pop() else {
            return worst;
        };
        if path.held == 0 {
            continue;
        }
        let raw = instruction_at(binary, path.address);
        let (mut read, mut written) = (0, 0);
        for used in factory.info(&raw).used_registers() {
            let is_read = !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite);
            read |= if is_read { bit(used.register()) } else { 0 };
            // After a conditional move the register may still hold the address.
            let is_written = writes(used.access()) && !is_conditional_move(&raw);
            written |= if is_written { bit(used.register()) } else { 0 };
        }
        read &= path.held;
        let locates = read & (bit(raw.memory_base()) | bit(raw.memory_index())) != 0;
        let (found, copy) = match raw.mnemonic() {
            _ if read == 0 => (Handling::Plain, 0),
            Mnemonic::Lea => (Handling::Computed, 0),
            _ if locates && (raw.memory_displacement64() as i64) < 0 => (Handling::Computed, 0),
            _ if locates => (Handling::Read, 0),
            _ if is_conditional_move(&raw) && read & bit(raw.op1_register()) == 0 => {
                (Handling::Plain, 0)
            }
            // This tells a pointer from small numbers that stand in for one.
            Mnemonic::Cmp if raw.try_immediate(1).is_ok() => (Handling::Plain, 0),
            Mnemonic::Sub if raw.try_immediate(1).is_ok() => (Handling::Computed, 0),
            _ => as_operand(binary, &raw),
        };
        let is_sure = read & !path.doubted != 0;
        worst = worst.max(if is_sure {
            found
        } else {
            found.min(Handling::Computed)
        });
        path.held = path.held & !written | copy;
        path.doubted = path.doubted & !written & !copy | if is_sure { 0 } else { copy };
        path.address = raw.next_ip();
        let at_target = Path {
            address: raw.near_branch_target(),
            ..path
        };
        let mut branch = |to: Path| paths.extend(seen.insert(to).then_some(to));
        match raw.flow_control() {
            FlowControl::Next => paths.push(path),
            FlowControl::UnconditionalBranch => branch(at_target),
            FlowControl::ConditionalBranch => [at_target, path].into_iter().for_each(branch),
            FlowControl::Call | FlowControl::IndirectCall => {
                let held = path.held & !path.doubted;
                if raw.is_call_near() && !path.is_in_callee {
                    branch(Path {
                        held: held & !CALLEE_SAVED,
                        doubted: 0,
                        is_in_callee: true,
                        ..at_target
                    });
                }
                branch(Path {
                    held: held & !RESULTS,
                    doubted: held & !RESULTS & !CALLEE_SAVED,
                    ..path
                });
            }
            _ => {}
        }
    }
    worst.max(Handling::Computed)
}

fn is_conditional_move(raw: &Instruction) -> bool {
    raw.condition_code() != iced_x86::ConditionCode::None && raw.op_count() == 2
}

/// What `raw` does with the address as one of its operands, and the registers that it copies it to.
fn as_operand(binary: &Binary, raw: &Instruction) -> (Handling, u16) {
    use Mnemonic::{Call, Cmp, Cmpxchg, Jmp, Mov, Neg, Push, Stosq, Sub, Test, Xchg};
    let to = raw.op0_register();
    let is_vector = |operand| raw.op_register(operand).is_vector_register();
    match raw.mnemonic() {
        _ if is_conditional_move(raw) => (Handling::Plain, bit(to)),
        Mov if raw.op0_kind() == OpKind::Memory || to.size() >= 4 => (Handling::Plain, bit(to)),
        Xchg => (Handling::Plain, bit(to) | bit(raw.op1_register())),
        Cmp if is_order_asked(binary, raw.next_ip()) => (Handling::Measured, 0),
        Sub | Neg => (Handling::Measured, 0),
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
