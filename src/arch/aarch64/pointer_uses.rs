//! What code does with a function's address once it has taken it.
//!
//! No address changes, so all that matters is whether the program reads the code there, or measures it. We follow the
//! address through registers and stack slots, and into direct callees, until it is overwritten.

use rustc_hash::FxHashSet;

use super::abi::{FIRST_KEPT, FRAME_POINTER, SP};
use super::registers::{ALL, bit};
use super::word::{KIND, ON_FLAGS, SIZE, Word};
use crate::arch::{Handling, PointerTracer, Trace, TraceSetting};
use crate::elf::Binary;
use crate::ir::Flow;

/// A trace that goes further assumes the worst. The verifier's is shorter.
const WORK_LIMIT: usize = 1 << 16;
/// How many instructions are searched for a load of an address that only the stack holds.
const SLOT_REACH: usize = 512;
/// How far the reader of a comparison, or the `adrp` of a store, may be from it.
const NEARBY: u64 = 16;
const KEPT_BY_CALLS: u32 = ALL >> FIRST_KEPT << FIRST_KEPT;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Path {
    address: u64,
    held: u32,
    /// Each a base register and an offset.
    slots: [Option<(u8, i64)>; 2],
    is_in_callee: bool,
}

pub struct Tracer<'t> {
    setting: TraceSetting<'t>,
    /// Where earlier traces went and found nothing.
    harmless: FxHashSet<Path>,
}

impl PointerTracer for Tracer<'_> {
    fn operand(&mut self, taker: u64) -> Trace {
        let word = Word::at(self.setting.binary, taker);
        self.follow(taker + SIZE, word.uses().replaces & bit(word.rd()))
    }

    fn result(&mut self, address: u64) -> Trace {
        self.follow(address, bit(0))
    }
}

impl<'t> Tracer<'t> {
    pub fn new(setting: TraceSetting<'t>) -> Self {
        Self {
            setting,
            harmless: FxHashSet::default(),
        }
    }

    fn follow(&mut self, address: u64, held: u32) -> Trace {
        let (mut paths, mut seen) = (
            vec![Path {
                address,
                held,
                ..Path::default()
            }],
            FxHashSet::default(),
        );
        let (mut trace, mut slot_steps) = (Trace::default(), 0);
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
            let (here, word) = (path.address, Word::at(self.setting.binary, path.address));
            self.step(word, &mut path, &mut trace);
            path.address += SIZE;
            let (flow, at) = (word.flow(here), |address| Path { address, ..path });
            if let Flow::Call(callee) | Flow::Jump(callee) = flow
                && path.held & !(u32::MAX << self.setting.inspectors.get(&callee).unwrap_or(&0))
                    != 0
            {
                trace.handling = Handling::Read;
            }
            let after_call = Path {
                held: path.held & KEPT_BY_CALLS,
                ..path
            };
            let ways = match flow {
                Flow::Jump(target) => vec![at(target)],
                Flow::Branch(_, target) => vec![at(target), path],
                Flow::Call(address) if !path.is_in_callee => {
                    vec![
                        Path {
                            address,
                            held: path.held & !KEPT_BY_CALLS,
                            is_in_callee: true,
                            ..Path::default()
                        },
                        after_call,
                    ]
                }
                Flow::Call(_) | Flow::IndirectCall | Flow::SystemCall => vec![after_call],
                // All jumps lead to the same labels, so they meet in a path without an address.
                Flow::IndirectJump
                    if !path.is_in_callee
                        && (after_call.held != 0 || path.slots != [None; 2])
                        && seen.insert(Path {
                            address: 0,
                            ..after_call
                        }) =>
                {
                    let labels = (self.setting.labels_for)(here).into_iter();
                    labels
                        .map(|address| Path {
                            address,
                            ..after_call
                        })
                        .collect()
                }
                Flow::Next | Flow::Padding | Flow::BranchMark | Flow::ActiveMark => {
                    paths.push(path);
                    continue;
                }
                _ => {
                    trace.is_returned |=
                        flow == Flow::Return && path.held & bit(0) != 0 && !path.is_in_callee;
                    continue;
                }
            };
            paths.extend(
                ways.into_iter()
                    .filter(|way| !self.harmless.contains(way) && seen.insert(*way)),
            );
        }
        trace.handling = trace.handling.max(Handling::Measured);
        trace
    }

    /// Notes what `word` does with the address, and where that is afterwards.
    fn step(&self, word: Word, path: &mut Path, trace: &mut Trace) {
        let (binary, uses, held) = (self.setting.binary, word.uses(), path.held);
        path.held &= !uses.replaces;
        let Some(access) = word.access() else {
            if uses.reads & held != 0 && uses.reads != ALL {
                let (handling, is_copied) = judge(binary, word, path.address, held);
                trace.handling = trace.handling.max(handling);
                path.held |= if is_copied { uses.replaces } else { 0 };
            }
            return;
        };
        if (bit(access.base) | access.offset.map_or(bit(word.rm()), |_| 0)) & held != 0 {
            // What lies before an entry, such as a type's hash, is not the function's code.
            let is_before = access.offset.is_some_and(|it| it < 0);
            trace.handling = trace.handling.max(if is_before {
                Handling::Computed
            } else {
                Handling::Read
            });
        }
        let Some(offset) = access.offset.filter(|_| access.writeback.is_none()) else {
            return;
        };
        for (register, offset) in [access.first]
            .into_iter()
            .chain(access.second)
            .zip([offset, offset + 8])
        {
            let slot = Some((access.base, offset));
            let known = path.slots.iter().position(|&it| it == slot);
            match (access.is_store, known) {
                (false, Some(_)) => path.held |= bit(register),
                (true, Some(known)) if held & bit(register) == 0 => path.slots[known] = None,
                (true, None)
                    if held & bit(register) != 0 && matches!(access.base, SP | FRAME_POINTER) =>
                {
                    path.slots
                        .iter_mut()
                        .filter(|it| it.is_none())
                        .take(1)
                        .for_each(|free| *free = slot);
                }
                (true, None) if held & bit(register) != 0 => {
                    let base = constant_before(binary, path.address, access.base);
                    trace
                        .words
                        .extend(base.map(|base| base.wrapping_add_signed(offset)));
                }
                _ => {}
            }
        }
    }
}

/// What `word` does with the address, which is in some of the registers `held`; and whether its result is near that.
fn judge(binary: &Binary, word: Word, address: u64, held: u32) -> (Handling, bool) {
    let is_selection = word.is(0xffe0_0c00, 0x9a80_0000);
    let subtracts_register = word.is(0x5f00_0000, 0x4b00_0000);
    match word.sum() {
        Some((_, 0)) => (Handling::Plain, true),
        Some((_, 1..)) => (Handling::Offset, true),
        Some(_) => (Handling::Computed, true),
        _ if is_selection => (Handling::Plain, true),
        _ if word.is_register_sum() => (Handling::Offset, true),
        _ if subtracts_register
            && (!word.has(29)
                || is_order_asked(binary, address)
                || is_result_used(binary, address)) =>
        {
            (Handling::Measured, false)
        }
        // `ccmp`.
        _ if word.is(0x7fe0_0c10, 0x7a40_0000) && is_order_asked(binary, address) => {
            (Handling::Measured, false)
        }
        // `mvn`, and `and` with a number, as for the address of its page.
        _ if word.is(0x7f20_03e0, 0x2a20_03e0) => (Handling::Measured, false),
        _ if word.is(0xff80_0000, 0x9200_0000) => (Handling::Computed, true),
        // Logic with a register may leave it as it is, as the masks of speculative load hardening do.
        _ if word.is(0x1f00_0000, 0x0a00_0000) => (Handling::Computed, true),
        _ if word.is_memory() && bit(word.rn()) & held != 0 => (Handling::Read, false),
        _ => (Handling::Plain, false),
    }
}

/// Whether anything reads the result of the instruction at `address`. Unoptimized code compares with one that it drops.
fn is_result_used(binary: &Binary, address: u64) -> bool {
    const ARGUMENTS: u32 = 0xff;
    let result = bit(Word::at(binary, address).rd());
    let (mut open, mut seen) = (vec![address + SIZE], FxHashSet::default());
    while let Some(address) = open.pop().filter(|_| result != 0) {
        if !seen.insert(address) {
            continue;
        }
        let word = Word::at(binary, address);
        let (uses, flow) = (word.uses(), word.flow(address));
        if uses.reads & result != 0 || seen.len() == SLOT_REACH {
            return true;
        }
        match flow {
            _ if uses.replaces & result != 0 => {}
            Flow::Jump(target) => open.push(target),
            Flow::Branch(_, target) => open.extend([target, address + SIZE]),
            Flow::Next | Flow::Padding | Flow::BranchMark | Flow::ActiveMark => {
                open.push(address + SIZE)
            }
            _ if result & (ARGUMENTS | KEPT_BY_CALLS) != 0 => return true,
            _ => {}
        }
    }
    false
}

/// Whether the code after the comparison at `address` asks more than whether it found equality.
fn is_order_asked(binary: &Binary, address: u64) -> bool {
    for word in (1..=NEARBY).map(|step| Word::at(binary, address + SIZE * step)) {
        let code = match word.flow(0) {
            Flow::Branch(condition, _) if condition.0 & KIND == ON_FLAGS => {
                u32::from(condition.0 & 15)
            }
            // A selection, or a conditional comparison.
            _ if word.is(0x1fe0_0000, 0x1a80_0000) || word.is(0x1fe0_0000, 0x1a40_0000) => {
                word.bits(12, 4)
            }
            Flow::Next | Flow::Padding | Flow::Branch(..) => 0,
            _ => break,
        };
        if code > 1 || !word.keeps_flags() {
            return code > 1;
        }
    }
    false
}

/// What `register` holds at `address`, if the instructions just before set it.
fn constant_before(binary: &Binary, address: u64, mut register: u8) -> Option<u64> {
    let mut offset = 0i64;
    for address in (1..=NEARBY).map(|step| address.wrapping_sub(SIZE * step)) {
        let word = Word::at(binary, address);
        if word.uses().writes & bit(register) != 0 {
            let Some((source, addend)) = word.sum() else {
                return Some(
                    word.named_address(address)
                        .filter(|_| !word.is_literal())?
                        .wrapping_add_signed(offset),
                );
            };
            (register, offset) = (source, offset + addend);
        }
    }
    None
}
