//! Follows a function's address from the instruction that takes it, to see what the program does with it.
//!
//! After `lea f(%rip), %rax; mov %rax, %rdi`, a `call *%rdi` is harmless, but `mov 4(%rdi), %ecx` reads the function's
//! code. The search keeps the set of registers that hold the address, along every path and one call deep, until the set
//! is empty. Once the address is stored to memory it counts as a plain pointer.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use rustc_hash::FxHashSet;

use super::abi::{ORDER_FLAGS, REGISTER_COUNT};
use super::decode::Reader;
use crate::verify::image::Image;
use crate::verify::pointers::AddressUse;

const STEP_LIMIT: usize = 4096;
/// How many instructions after a comparison are searched for one that reads its result.
const FLAG_REACH: usize = 8;
/// `rbx`, `rbp` and `r12` to `r15`, as bits by their numbers.
const KEPT_BY_CALLS: u16 = 0xf028;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Visit {
    address: u64,
    /// The registers that hold the function's address there, as bits by their numbers.
    holders: u16,
    is_in_callee: bool,
}

fn mask(register: Register) -> u16 {
    u16::from(register.is_gpr()) << (register.full_register().number() % REGISTER_COUNT)
}

/// The worst that is done with the address which the instruction at `start` takes, until it is stored or lost.
pub fn worst(old: &Image, start: u64) -> AddressUse {
    let mut reader = Reader::new(old);
    let first = reader.decode(start);
    let (mut worst, holders) = match first.mnemonic() {
        Mnemonic::Lea if mask(first.memory_base()) | mask(first.memory_index()) == 0 => {
            (AddressUse::Pointer, mask(first.op0_register()))
        }
        Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1 => return AddressUse::Pointer,
        _ => use_by(&mut reader, &first),
    };
    let mut open = vec![Visit {
        address: first.next_ip(),
        holders,
        is_in_callee: false,
    }];
    let (mut visited, mut facts) = (FxHashSet::default(), InstructionInfoFactory::new());
    while let Some(
        visit @ Visit {
            address,
            holders,
            is_in_callee,
        },
    ) = open.pop()
    {
        if holders == 0 || visited.len() == STEP_LIMIT || !visited.insert(visit) {
            continue;
        }
        let instruction = reader.decode(address);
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
            _ if reads == 0 => (AddressUse::Pointer, 0),
            Mnemonic::Lea => (AddressUse::Number, 0),
            _ if in_address != 0 => (
                if is_before {
                    AddressUse::Number
                } else {
                    AddressUse::Place
                },
                0,
            ),
            Mnemonic::Cmp if instruction.try_immediate(1).is_ok() => (AddressUse::Pointer, 0),
            Mnemonic::Sub if instruction.try_immediate(1).is_ok() => (AddressUse::Number, 0),
            _ => use_by(&mut reader, &instruction),
        };
        (worst, after) = (worst.max(found), after | copies);
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let at = |address, holders| Visit {
            address,
            holders,
            is_in_callee,
        };
        match instruction.flow_control() {
            FlowControl::Next => open.push(at(next, after)),
            FlowControl::UnconditionalBranch => open.push(at(target, after)),
            FlowControl::ConditionalBranch => open.extend([at(next, after), at(target, after)]),
            FlowControl::Call | FlowControl::IndirectCall => {
                open.push(at(next, after & KEPT_BY_CALLS));
                if instruction.is_call_near() && !is_in_callee {
                    open.push(Visit {
                        is_in_callee: true,
                        ..at(target, after & !KEPT_BY_CALLS)
                    });
                }
            }
            _ => {}
        }
    }
    worst
}

/// For an instruction that has the address as an operand. Also gives the registers that it copies it to.
fn use_by(reader: &mut Reader, instruction: &Instruction) -> (AddressUse, u16) {
    let registers = || (0..instruction.op_count()).map(|number| instruction.op_register(number));
    let to = instruction.op0_register();
    let is_choice =
        instruction.op_count() == 2 && instruction.condition_code() != Default::default();
    match instruction.mnemonic() {
        Mnemonic::Mov if to.is_gpr() && to.size() < 4 => (AddressUse::Number, 0),
        Mnemonic::Mov => (AddressUse::Pointer, mask(to)),
        _ if is_choice => (AddressUse::Pointer, mask(to)),
        Mnemonic::Xchg => (
            AddressUse::Pointer,
            registers().map(mask).fold(0, |all, one| all | one),
        ),
        Mnemonic::Sub | Mnemonic::Neg | Mnemonic::Not => (AddressUse::Place, 0),
        Mnemonic::Cmp => {
            let onward =
                std::iter::successors(Some(reader.decode(instruction.next_ip())), |last| {
                    let goes_on = matches!(
                        last.flow_control(),
                        FlowControl::Next | FlowControl::ConditionalBranch
                    );
                    (goes_on && last.rflags_modified() == 0).then(|| reader.decode(last.next_ip()))
                });
            let asks_order = onward
                .take(FLAG_REACH)
                .any(|it| it.rflags_read() & ORDER_FLAGS != 0);
            (
                if asks_order {
                    AddressUse::Place
                } else {
                    AddressUse::Pointer
                },
                0,
            )
        }
        Mnemonic::Call
        | Mnemonic::Jmp
        | Mnemonic::Push
        | Mnemonic::Test
        | Mnemonic::Cmpxchg
        | Mnemonic::Stosq => (AddressUse::Pointer, 0),
        _ if registers().any(Register::is_vector_register) => (AddressUse::Pointer, 0),
        _ => (AddressUse::Number, 0),
    }
}
