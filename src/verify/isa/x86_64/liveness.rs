//! Proves, on the input's code, that a value is overwritten on every path before anything can read it.
//!
//! Added code may change the flags before `add; je`, which sets them anew, but not before `mov; je`. The search goes
//! forward from that place along every path, with the flags that are still unwritten. A path ends well when there are
//! none left, and the search fails at an instruction that reads one. A register is searched for in the same way.
//!
//! Calls are followed into their callees, and no convention is believed. Where a path can't be followed, the value
//! counts as read. Since many paths end at a return or a call through a pointer, two facts about the whole file stand
//! in for those: that no function which a pointer may call reads the flags that it gets, and that no caller reads
//! those that it gets back. The first is proved here when it is first needed, and the second in `returned_flags`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::abi::STATUS_FLAGS;
use super::decode::Reader;
use crate::verify::census::Census;
use crate::verify::image::Image;
use crate::verify::walk::Files;

/// A search that goes further fails. It is made for each piece of added code, so it must be short.
const STEP_LIMIT: usize = 256;
/// The same for one that is made once for each entry or return address.
const LONG_STEP_LIMIT: usize = 1 << 18;

pub struct Liveness<'a> {
    old: &'a Image<'a>,
    census: &'a Census<'a>,
    constant_slots: &'a FxHashMap<u64, u64>,
    /// The functions that a pointer may call.
    pointed_at: &'a [u64],
    entries_ignore_flags: OnceLock<bool>,
    /// The callees of promoted calls that are known to ignore the flags.
    ignoring_entries: Mutex<FxHashSet<u64>>,
    /// The first address whose flags were taken for dead because no caller reads those that a call comes back with.
    counts_on_returns: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
enum Question {
    Register(Register),
    Flags,
    /// The same, if they are dead at every return and indirect call.
    FlagsInFunction,
    /// And also at every label between these addresses, and so at the jumps there that lead to one.
    FlagsBetweenLabels(u64, u64),
    /// Whether the function itself reads the flags that it was called with. What follows its return is the caller's
    /// question.
    EntryFlags,
    /// The same from a return address, up to the next one, which is a question of its own.
    ReturnFlags,
}

/// A point of the search.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Visit {
    address: u64,
    /// The flags that are still unwritten there. For a register, only whether it is zero counts.
    unwritten: u32,
    returns: Returns,
}

/// The two innermost return addresses, if they are sure.
type Returns = [Option<u64>; 2];

impl<'a> Liveness<'a> {
    pub fn new(files: &Files<'a>) -> Self {
        Self {
            old: files.old,
            census: files.census,
            constant_slots: files.constant_slots,
            pointed_at: &files.census.pointed_at,
            entries_ignore_flags: OnceLock::new(),
            ignoring_entries: Mutex::default(),
            counts_on_returns: u64::MAX.into(),
        }
    }

    /// Just before the instruction at `address`.
    pub fn are_flags_dead(&self, address: u64) -> bool {
        self.are_flags_dead_by(&mut Reader::new(self.old), address)
    }

    /// The same for a caller that asks often, and so keeps a reader of the input.
    pub fn are_flags_dead_by(&self, reader: &mut Reader, address: u64) -> bool {
        let mut search =
            |question| self.search_beyond(reader, question, address, &mut FxHashSet::default());
        search(Question::Flags)
            || (search(Question::FlagsInFunction) && self.are_flags_dead_at_calls(address))
    }

    /// The same at a label of the function in `code`. It holds only if it does for all of those.
    pub fn are_flags_dead_at_label(&self, address: u64, code: &Range<u64>) -> bool {
        self.are_flags_dead(address)
            || (self.search(Question::FlagsBetweenLabels(code.start, code.end), address)
                && self.are_flags_dead_at_calls(address))
    }

    /// Whether the flags at `address` are dead if they reach only returns and calls through pointers. For the returns,
    /// that is left to prove.
    pub fn are_flags_dead_at_calls(&self, address: u64) -> bool {
        if address < self.counts_on_returns.load(Relaxed) {
            self.counts_on_returns.fetch_min(address, Relaxed);
        }
        self.do_entries_ignore_flags()
    }

    /// An address whose answer holds only if no code reads the flags that a call comes back with.
    pub fn counts_on_returns(&self) -> Option<u64> {
        Some(self.counts_on_returns.load(Relaxed)).filter(|&address| address != u64::MAX)
    }

    pub fn is_register_dead(&self, register: Register, address: u64) -> bool {
        debug_assert!(register.is_gpr64());
        self.search(Question::Register(register), address)
    }

    /// Whether the code at `entry` reads none of the flags before it overwrites them or leaves its function.
    pub fn ignores_flags(&self, entry: u64) -> bool {
        let known = || {
            self.ignoring_entries
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if known().contains(&entry) {
            return true;
        }
        let ignores = self.search(Question::EntryFlags, entry);
        known().extend(ignores.then_some(entry));
        ignores
    }

    /// Whether the code at a return address reads none of the flags before the next one. `harmless` keeps what
    /// earlier answers have shown.
    pub fn ignores_returned_flags(
        &self,
        reader: &mut Reader,
        address: u64,
        harmless: &mut FxHashSet<Visit>,
    ) -> bool {
        let ignores = self.search_beyond(reader, Question::ReturnFlags, address, harmless);
        if !ignores {
            *harmless = FxHashSet::default();
        }
        ignores
    }

    /// Whether every function that a pointer may call ignores them.
    fn do_entries_ignore_flags(&self) -> bool {
        let all_ignore = || {
            let (mut reader, mut harmless) = (Reader::new(self.old), FxHashSet::default());
            (self.pointed_at.iter()).all(|&entry| {
                self.search_beyond(&mut reader, Question::EntryFlags, entry, &mut harmless)
            })
        };
        *self.entries_ignore_flags.get_or_init(all_ignore)
    }

    /// Whether the value can at most pass through a callee that we can't name.
    fn passes_unknown_callee(&self, question: Question) -> bool {
        match question {
            Question::Register(_) => false,
            Question::Flags => self.do_entries_ignore_flags(),
            _ => true,
        }
    }

    fn search(&self, question: Question, start: u64) -> bool {
        self.search_beyond(
            &mut Reader::new(self.old),
            question,
            start,
            &mut FxHashSet::default(),
        )
    }

    fn search_beyond(
        &self,
        reader: &mut Reader,
        question: Question,
        start: u64,
        visited: &mut FxHashSet<Visit>,
    ) -> bool {
        let mut open: SmallVec<[Visit; 8]> = smallvec![Visit {
            address: start,
            unwritten: STATUS_FLAGS,
            returns: [None; 2],
        }];
        let mut factory = None;
        let is_lenient = matches!(question, Question::EntryFlags | Question::ReturnFlags);
        let mut steps_left = if is_lenient {
            LONG_STEP_LIMIT
        } else {
            STEP_LIMIT
        };
        let mut has_started = false;
        while steps_left != 0 {
            let Some(visit) = open.pop() else {
                return true;
            };
            let instruction = self.next_relevant(reader, question, &visit);
            // The padding before a block may be of any length.
            has_started |= instruction.mnemonic() != Mnemonic::Nop;
            steps_left -= usize::from(has_started);
            let left = match question {
                Question::Register(register) => {
                    let factory = factory.get_or_insert_with(InstructionInfoFactory::new);
                    register_left(&instruction, register, factory)
                }
                _ => flags_left(&instruction, visit.unwritten),
            };
            let Some(left) = left else {
                return false;
            };
            if left == 0 {
                continue;
            }
            let Some(ways) = self.ways_on(reader, &instruction, visit.returns, question) else {
                if is_lenient {
                    continue;
                }
                return false;
            };
            for (address, returns) in ways.into_iter().flatten() {
                let next = Visit {
                    address,
                    unwritten: left,
                    returns,
                };
                // Only a branch can close a loop, so only its targets need remembering.
                if (address == instruction.next_ip() && !instruction.is_jmp_short_or_near())
                    || visited.insert(next)
                {
                    open.push(next);
                }
            }
        }
        false
    }

    /// The first instruction from `visit` on that may bear on the answer.
    #[inline]
    fn next_relevant(&self, reader: &mut Reader, question: Question, visit: &Visit) -> Instruction {
        let may_skip = visit.returns == [None; 2]
            && !matches!(
                question,
                Question::Register(_) | Question::FlagsBetweenLabels(..)
            );
        let skipped = may_skip.then(|| self.census.last_flagless(visit.address));
        let Some(last) = skipped.flatten() else {
            return reader.decode(visit.address);
        };
        let instruction = reader.decode(last.end);
        // What comes just before a return may give it its target.
        match (question, instruction.mnemonic()) {
            (Question::FlagsInFunction, Mnemonic::Ret) => reader.decode(last.start),
            _ => instruction,
        }
    }

    /// `None` if control may go where we can't see.
    fn ways_on(
        &self,
        reader: &mut Reader,
        instruction: &Instruction,
        returns: Returns,
        question: Question,
    ) -> Option<[Option<(u64, Returns)>; 2]> {
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let back = || Some((returns[0]?, [returns[1], None]));
        let (stays_in_function, labelled) = match question {
            Question::FlagsBetweenLabels(start, end) => (true, start..end),
            _ => (question == Question::FlagsInFunction, 0..0),
        };
        let sets_return_address = instruction.mnemonic() == Mnemonic::Push
            || (
                instruction.op0_kind(),
                instruction.memory_base(),
                instruction.memory_displacement64(),
            ) == (OpKind::Memory, Register::RSP, 0);
        let only = match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            FlowControl::Return | FlowControl::IndirectCall if stays_in_function => {
                return Some([None; 2]);
            }
            FlowControl::IndirectBranch
                if stays_in_function && instruction.is_ip_rel_memory_operand() =>
            {
                return Some([None; 2]);
            }
            FlowControl::IndirectBranch if labelled.contains(&instruction.ip()) => {
                return Some([None; 2]);
            }
            // The cases of a table of distances are no labels.
            FlowControl::Next
                if !labelled.is_empty()
                    && instruction.memory_index() != Register::None
                    && instruction.memory_size().size() == 4 =>
            {
                return None;
            }
            // A retpoline jumps by returning.
            FlowControl::Next
                if stays_in_function
                    && sets_return_address
                    && reader.decode(next).mnemonic() == Mnemonic::Ret =>
            {
                return None;
            }
            FlowControl::Exception => return Some([None; 2]),
            FlowControl::ConditionalBranch => {
                return Some([Some((target, returns)), Some((next, returns))]);
            }
            FlowControl::Next if returns != [None; 2] && uses_stack(instruction) => {
                (next, [None; 2])
            }
            FlowControl::IndirectCall | FlowControl::IndirectBranch
                if question == Question::ReturnFlags =>
            {
                return None;
            }
            FlowControl::Call
                if instruction.is_call_near() && question == Question::ReturnFlags =>
            {
                (target, [None; 2])
            }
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
    // A system call only saves them, to restore them.
    let is_read =
        instruction.rflags_read() & unwritten != 0 && instruction.mnemonic() != Mnemonic::Syscall;
    (!is_read).then_some(unwritten & !written)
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
    let mut left = (!enters_kernel).then_some(STATUS_FLAGS)?;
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
