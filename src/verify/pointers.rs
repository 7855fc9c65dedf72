//! Proves that a function's address changed only where it is a plain pointer, and then everywhere.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Checked;
use super::census::{Census, Kind};
use super::counterparts::{Counterparts, Findings, PATCH_SIZE};
use super::image::Image;

const STEP_LIMIT: usize = 4096;
/// CF, SF and OF, in iced's numbering.
const ORDER_FLAGS: u32 = 0x13;
/// `rbx`, `rbp` and `r12` to `r15`, as bits by their numbers.
const KEPT_BY_CALLS: u16 = 0xf028;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Pointer,
    /// Another value is made from it, so it must not change.
    Number,
    /// The code there is read, or its place is measured, so it must run where it is.
    Place,
}

/// `findings`' lists are sorted.
pub fn check(
    old: &Image,
    census: &Census,
    counterparts: &Counterparts,
    findings: &Findings,
) -> Checked {
    let two_addresses = |address: u64| {
        format!("the code at {address:#x} now has two addresses: some uses moved and some did not")
    };
    if let Some(&address) = findings.moved.intersection(&findings.kept).min() {
        return Err(two_addresses(address));
    }
    for &(place, value) in &findings.changed_values {
        if !census.is_address(value, place..place + 1) {
            return Err(format!(
                "the number at {place:#x} changed, and nothing shows it to be an address"
            ));
        }
    }
    let is_overwritten = |place: u64| {
        let patches = &findings.entry_patches;
        let earlier = &patches[..patches.partition_point(|&patch| patch <= place)];
        earlier
            .last()
            .is_some_and(|patch| place - patch < PATCH_SIZE)
    };
    let mut moved: Vec<_> = findings.moved.iter().copied().collect();
    moved.sort_unstable();
    for entry in moved {
        if census.has_prefix(entry) {
            return Err(format!(
                "the address of the function at {entry:#x} moved, and what lies before it did not"
            ));
        }
        for reference in census.references(entry..entry + 1) {
            if reference.kind == Kind::Pinned {
                return Err(format!(
                    "the address of the function at {entry:#x} moved, though {:#x} holds it with an addend or in a fixed form",
                    reference.place
                ));
            }
            let is_changed = findings
                .changed_values
                .binary_search(&(reference.place, entry))
                .is_ok();
            if !is_changed && !is_overwritten(reference.place) {
                return Err(two_addresses(entry));
            }
        }
    }
    let misuse = |&(taker, entry): &(u64, u64)| {
        counterparts.entry(entry)?;
        let what = match trace(old, taker) {
            Use::Place => "reads or measures",
            Use::Number if findings.moved.contains(&entry) => "computes with the address of",
            _ => return None,
        };
        Some(format!(
            "the code at {taker:#x} {what} the function at {entry:#x}, which moved"
        ))
    };
    census
        .takers
        .par_iter()
        .find_map_first(misuse)
        .map_or(Ok(()), Err)
}

fn mask(register: Register) -> u16 {
    u16::from(register.is_gpr()) << (register.full_register().number() % 16)
}

/// The worst that is done with the address which the instruction at `taker` comes by, until it is stored or lost.
fn trace(old: &Image, taker: u64) -> Use {
    let first = old.decode(taker);
    let (mut worst, holders) = match first.mnemonic() {
        Mnemonic::Lea if mask(first.memory_base()) | mask(first.memory_index()) == 0 => {
            (Use::Pointer, mask(first.op0_register()))
        }
        Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1 => return Use::Pointer,
        _ => use_by(old, &first),
    };
    // With each state: whether it is in a callee.
    let mut open = vec![(first.next_ip(), holders, false)];
    let (mut visited, mut facts) = (FxHashSet::default(), InstructionInfoFactory::new());
    while let Some(state @ (address, holders, is_in_callee)) = open.pop() {
        if holders == 0 || visited.len() == STEP_LIMIT || !visited.insert(state) {
            continue;
        }
        let instruction = old.decode(address);
        let (mut reads, mut after) = (0, holders);
        for used in facts.info(&instruction).used_registers() {
            let holder = mask(used.register()) & holders;
            match used.access() {
                OpAccess::Write | OpAccess::CondWrite => after &= !holder,
                OpAccess::ReadWrite | OpAccess::ReadCondWrite => {
                    (reads, after) = (reads | holder, after & !holder)
                }
                _ => reads |= holder,
            }
        }
        let in_address =
            reads & (mask(instruction.memory_base()) | mask(instruction.memory_index()));
        let is_before = (instruction.memory_displacement64() as i64) < 0;
        let (found, copies) = match instruction.mnemonic() {
            _ if reads == 0 => (Use::Pointer, 0),
            Mnemonic::Lea => (Use::Number, 0),
            _ if in_address != 0 => (if is_before { Use::Number } else { Use::Place }, 0),
            Mnemonic::Cmp if instruction.try_immediate(1).is_ok() => (Use::Pointer, 0),
            Mnemonic::Sub if instruction.try_immediate(1).is_ok() => (Use::Number, 0),
            _ => use_by(old, &instruction),
        };
        (worst, after) = (worst.max(found), after | copies);
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Next => open.push((next, after, is_in_callee)),
            FlowControl::UnconditionalBranch => open.push((target, after, is_in_callee)),
            FlowControl::ConditionalBranch => {
                open.extend([next, target].map(|to| (to, after, is_in_callee)))
            }
            FlowControl::Call | FlowControl::IndirectCall => {
                open.push((next, after & KEPT_BY_CALLS, is_in_callee));
                if instruction.is_call_near() && !is_in_callee {
                    open.push((target, after & !KEPT_BY_CALLS, true));
                }
            }
            _ => {}
        }
    }
    worst
}

/// For an instruction that has the address as an operand. Also gives the registers that it copies it to.
fn use_by(old: &Image, instruction: &Instruction) -> (Use, u16) {
    let registers = || (0..instruction.op_count()).map(|number| instruction.op_register(number));
    let to = instruction.op0_register();
    let is_choice =
        instruction.op_count() == 2 && instruction.condition_code() != Default::default();
    match instruction.mnemonic() {
        Mnemonic::Mov if to.is_gpr() && to.size() < 4 => (Use::Number, 0),
        Mnemonic::Mov => (Use::Pointer, mask(to)),
        _ if is_choice => (Use::Pointer, mask(to)),
        Mnemonic::Xchg => (
            Use::Pointer,
            registers().map(mask).fold(0, |all, one| all | one),
        ),
        Mnemonic::Sub | Mnemonic::Neg | Mnemonic::Not => (Use::Place, 0),
        Mnemonic::Cmp => {
            let onward = std::iter::successors(Some(old.decode(instruction.next_ip())), |last| {
                let goes_on = matches!(
                    last.flow_control(),
                    FlowControl::Next | FlowControl::ConditionalBranch
                );
                (goes_on && last.rflags_modified() == 0).then(|| old.decode(last.next_ip()))
            });
            let asks_order = onward.take(8).any(|it| it.rflags_read() & ORDER_FLAGS != 0);
            (if asks_order { Use::Place } else { Use::Pointer }, 0)
        }
        Mnemonic::Call
        | Mnemonic::Jmp
        | Mnemonic::Push
        | Mnemonic::Test
        | Mnemonic::Cmpxchg
        | Mnemonic::Stosq => (Use::Pointer, 0),
        _ if registers().any(Register::is_vector_register) => (Use::Pointer, 0),
        _ => (Use::Number, 0),
    }
}
