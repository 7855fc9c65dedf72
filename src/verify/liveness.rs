//! Proves, on the input's code, that a value is overwritten on every path before anything can read it.
//!
//! Calls are followed into their callees, and no convention is believed. Where a path can't be followed, the value
//! counts as read.

use std::sync::OnceLock;

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::image::Image;

const STEP_LIMIT: usize = 1 << 18;
/// OF, SF, ZF, AF, CF and PF, in iced's numbering.
const STATUS: u32 = 0x3f;

pub struct Liveness<'a> {
    old: &'a Image<'a>,
    constant_slots: &'a FxHashMap<u64, u64>,
    /// The functions that a pointer may call.
    pointed_at: &'a [u64],
    entries_ignore_flags: OnceLock<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Question {
    Register(Register),
    Flags,
    /// Whether the function itself reads the flags that it was called with. What follows its return is the caller's
    /// question.
    EntryFlags,
}

/// An address, the bits that are still unwritten there, and the two innermost return addresses if they are sure.
type State = (u64, u32, [Option<u64>; 2]);

impl<'a> Liveness<'a> {
    pub fn new(
        old: &'a Image<'a>,
        constant_slots: &'a FxHashMap<u64, u64>,
        pointed_at: &'a [u64],
    ) -> Self {
        Self {
            old,
            constant_slots,
            pointed_at,
            entries_ignore_flags: OnceLock::new(),
        }
    }

    /// Just before the instruction at `address`.
    pub fn are_flags_dead(&self, address: u64) -> bool {
        self.search(Question::Flags, address)
    }

    /// `register` has 64 bits.
    pub fn is_register_dead(&self, register: Register, address: u64) -> bool {
        self.search(Question::Register(register), address)
    }

    /// Whether the value can at most pass through a callee that we can't name.
    fn passes_unknown_callee(&self, question: Question) -> bool {
        let all_ignore = || {
            let mut entries = self.pointed_at.iter();
            entries.all(|&entry| self.search(Question::EntryFlags, entry))
        };
        match question {
            Question::Register(_) => false,
            Question::Flags => *self.entries_ignore_flags.get_or_init(all_ignore),
            Question::EntryFlags => true,
        }
    }

    fn search(&self, question: Question, start: u64) -> bool {
        let mut open: Vec<State> = vec![(start, STATUS, [None; 2])];
        let mut visited = FxHashSet::default();
        let mut factory = None;
        for _ in 0..STEP_LIMIT {
            let Some((address, unwritten, returns)) = open.pop() else {
                return true;
            };
            let instruction = self.old.decode(address);
            let left = match question {
                Question::Register(register) => {
                    let factory = factory.get_or_insert_with(InstructionInfoFactory::new);
                    register_left(&instruction, register, factory)
                }
                _ => flags_left(&instruction, unwritten),
            };
            let Some(left) = left else {
                return false;
            };
            if left == 0 {
                continue;
            }
            let Some(ways) = self.ways_on(&instruction, returns, question) else {
                if question == Question::EntryFlags {
                    continue;
                }
                return false;
            };
            for (to, returns) in ways.into_iter().flatten() {
                if to == instruction.next_ip() || visited.insert((to, left, returns)) {
                    open.push((to, left, returns));
                }
            }
        }
        false
    }

    /// `None` if control may go where we can't see.
    fn ways_on(
        &self,
        instruction: &Instruction,
        returns: [Option<u64>; 2],
        question: Question,
    ) -> Option<[Option<(u64, [Option<u64>; 2])>; 2]> {
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let back = || Some((returns[0]?, [returns[1], None]));
        let only = match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            FlowControl::Exception => return Some([None; 2]),
            FlowControl::ConditionalBranch => {
                return Some([Some((target, returns)), Some((next, returns))]);
            }
            FlowControl::Next if uses_stack(instruction) => (next, [None; 2]),
            FlowControl::Call if instruction.is_call_near() => (target, [Some(next), returns[0]]),
            FlowControl::Next | FlowControl::Call | FlowControl::Interrupt => (next, returns),
            FlowControl::UnconditionalBranch => (target, returns),
            FlowControl::IndirectCall if self.passes_unknown_callee(question) => (next, returns),
            FlowControl::Return if instruction.code() == Code::Retnq => back()?,
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                match back().filter(|_| self.passes_unknown_callee(question)) {
                    Some(way) => way,
                    None if question == Question::EntryFlags => return None,
                    None => {
                        let callee = self
                            .constant_slots
                            .get(&instruction.memory_displacement64());
                        (*callee?, returns)
                    }
                }
            }
            _ => return None,
        };
        Some([Some(only), None])
    }
}

fn uses_stack(instruction: &Instruction) -> bool {
    let named = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    instruction.is_stack_instruction()
        || (named.chain([instruction.memory_base()]))
            .any(|register| register.full_register() == Register::RSP)
}

/// `None` if it reads one of the `unwritten` flags.
fn flags_left(instruction: &Instruction, unwritten: u32) -> Option<u32> {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    // A count in a register may be zero, and then nothing is written.
    let has_count = match instruction.mnemonic() {
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd => {
            instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
        }
        _ => instruction.is_string_instruction(),
    };
    let written = match instruction.flow_control() {
        FlowControl::Next if !has_count => instruction.rflags_modified(),
        _ => 0,
    };
    (instruction.rflags_read() & unwritten == 0).then_some(unwritten & !written)
}

/// `None` if it may read `register`, and 0 if it replaces all of it.
fn register_left(
    instruction: &Instruction,
    register: Register,
    factory: &mut InstructionInfoFactory,
) -> Option<u32> {
    let enters_kernel = matches!(
        instruction.flow_control(),
        FlowControl::Interrupt | FlowControl::Call
    ) && !instruction.is_call_near();
    let mut left = (!enters_kernel).then_some(STATUS)?;
    for used in factory.info(instruction).used_registers() {
        match used.access() {
            _ if used.register().full_register() != register => {}
            OpAccess::Write if used.register().size() >= 4 => left = 0,
            OpAccess::Write | OpAccess::CondWrite => {}
            _ => return None,
        }
    }
    Some(left)
}
