//! Finds where indirect jumps get their targets.
//!
//! Compilers keep the instructions that turn an index into a target together:
//!
//! ```text
//! GCC                            Clang                       a table of labels
//! ldrh w0, [x1, w0, uxtw #1]     adr  x10, base              ldr x0, [x1, x2, lsl #3]
//! adr  x1, base                  ldrb w11, [x9, x8]
//! add  x0, x1, w0, sxth #2       add  x10, x10, x11, lsl #2
//! ```
//!
//! The table's own address may be taken anywhere before, so data flow follows constants through registers and stack
//! slots. The result is a guess. What the copy relies on is then proved, or guarded.

use std::ops::Range;

use super::abi::{FRAME_POINTER, SP, ZERO};
use super::body::Words;
use super::registers::{bit, members};
use super::word::Word;
use crate::arch::solve::solve;
use crate::arch::{Dispatch, EntryForm, Node, TableLoad};
use crate::ir::{Flow, Instruction, Register};

const SLOT_LIMIT: usize = 32;

/// The instructions from an entry's load to the whole target.
pub struct Lookup {
    pub load: Word,
    pub length: usize,
    /// The register that the entry is added to, unless it is a whole address.
    pub addend: Option<u8>,
    /// Whether the instruction after the load sets that.
    pub sets_addend: bool,
    pub target: u8,
    form: EntryForm,
}

impl Lookup {
    pub fn at(words: &[Word], index: usize) -> Option<Self> {
        let load = words[index];
        let access = load
            .access()
            .filter(|it| load.is_indexed_access() && !it.is_store && it.first != ZERO)?;
        let mut lookup = Self {
            load,
            length: 1,
            addend: None,
            sets_addend: false,
            target: load.rd(),
            form: EntryForm {
                size: access.size,
                is_signed: load.has(23),
                shift: 0,
            },
        };
        // The index must count entries.
        if (access.size != 1 && !load.has(12))
            || load.rn() == SP
            || load.rm() == ZERO
            || load.rn() == load.rm()
        {
            return None;
        } else if access.size == 8 {
            return Some(lookup);
        }
        lookup.sets_addend = words.get(index + 1)?.is_adr();
        lookup.length = 2 + usize::from(lookup.sets_addend);
        let sum = Some(*words.get(index + lookup.length - 1)?)
            .filter(|it| it.is_register_sum() && it.rd() != ZERO)?;
        let (mut addend, mut entry) = (sum.rn(), sum.rm());
        if sum.has(21) {
            // It extends the entry's own bits, or more of a load that has zeros there.
            let (size, is_signed) = (1 << sum.bits(13, 2), sum.has(15));
            (size == access.size || (size > access.size && !lookup.form.is_signed)).then_some(())?;
            (lookup.form.is_signed, lookup.form.shift) =
                (is_signed && size == access.size, sum.bits(10, 3) as u8);
        } else {
            (!lookup.form.is_signed || !load.has(22)).then_some(())?;
            lookup.form.shift = sum.bits(10, 6) as u8;
            if lookup.form.shift == 0 && addend == load.rd() {
                (addend, entry) = (entry, addend);
            }
        }
        (lookup.addend, lookup.target) = (Some(addend), sum.rd());
        let is_right =
            entry == load.rd() && addend != entry && addend != ZERO && lookup.form.shift <= 2;
        (is_right && (!lookup.sets_addend || words[index + 1].rd() == addend)).then_some(lookup)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// As on a path that can't be taken, past a call that doesn't return. It gives way to a constant.
    Unknown,
    Constant(u64),
    Several,
}

#[derive(Clone)]
struct State {
    registers: [Value; 32],
    /// By their base register and offset.
    slots: Vec<((u8, i64), Value)>,
}

impl Value {
    fn absorb(&mut self, other: Self) -> bool {
        let joined = match (*self, other) {
            (Self::Unknown, it) | (it, Self::Unknown) => it,
            (ours, theirs) if ours == theirs => ours,
            _ => Self::Several,
        };
        std::mem::replace(self, joined) != joined
    }

    fn constant(self) -> Option<u64> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }
}

impl State {
    fn join(&mut self, other: &Self) -> bool {
        let pairs = self.registers.iter_mut().zip(other.registers);
        let mut has_changed = pairs.fold(false, |so_far, (ours, theirs)| {
            ours.absorb(theirs) || so_far
        });
        for &(slot, value) in &other.slots {
            match self.slots.iter().position(|it| it.0 == slot) {
                Some(index) => has_changed |= self.slots[index].1.absorb(value),
                None if self.slots.len() < SLOT_LIMIT => {
                    self.slots.push((slot, value));
                    has_changed = true;
                }
                None => {}
            }
        }
        has_changed
    }

    fn step(&mut self, body: &Words, index: usize, flow: Flow) {
        let (word, before) = (body.words[index], self.registers);
        // Code reads another register after a call only if its compiler knows that the callee keeps it.
        let results = if matches!(flow, Flow::Call(_) | Flow::IndirectCall | Flow::SystemCall) {
            bit(0) | bit(1)
        } else {
            0
        };
        members(word.uses().replaces | results)
            .for_each(|it| self.registers[usize::from(it)] = Value::Unknown);
        let result = match word
            .sum()
            .map(|(from, addend)| (before[usize::from(from)], addend))
        {
            Some((Value::Constant(value), addend)) => {
                Some(Value::Constant(value.wrapping_add_signed(addend)))
            }
            Some((other, _)) => Some(other),
            None => body.taken_address(index).map(Value::Constant),
        };
        if let Some(result) = result {
            self.registers[usize::from(word.rd())] = result;
        } else if let Some(access) = word
            .access()
            .filter(|it| matches!(it.base, SP | FRAME_POINTER) && it.size == 8)
            && let Some(offset) = access.offset.filter(|_| access.writeback.is_none())
        {
            for (register, offset) in [access.first]
                .into_iter()
                .chain(access.second)
                .zip([offset, offset + 8])
            {
                let (register, slot) = (usize::from(register), (access.base, offset));
                let known = self.slots.iter().position(|it| it.0 == slot);
                if !access.is_store {
                    self.registers[register] = known.map_or(Value::Unknown, |it| self.slots[it].1);
                    continue;
                }
                known.map(|it| self.slots.remove(it));
                if before[register] != Value::Unknown && self.slots.len() < SLOT_LIMIT {
                    self.slots.push((slot, before[register]));
                }
            }
        }
        self.registers[usize::from(ZERO)] = Value::Unknown;
    }
}

/// The load whose entry the jump that ends `run` goes to; or else what that jump does.
fn feeder(words: &[Word], run: Range<usize>) -> Result<(usize, Lookup), Dispatch> {
    let target = words[run.end - 1].rn();
    let writes = |&index: &usize| words[index].uses().writes & bit(target) != 0;
    let last = (run.start..run.end - 1)
        .rev()
        .find(writes)
        .ok_or(Dispatch::Pointer)?;
    let lookup_at = |index| {
        Some((
            index,
            Lookup::at(words, index).filter(|it| index + it.length == last + 1)?,
        ))
    };
    let found = (run.start..=last).rev().take(3).find_map(lookup_at);
    found.ok_or(if words[last].is_register_sum() {
        Dispatch::Computed
    } else {
        Dispatch::Pointer
    })
}

pub fn dispatches(
    body: &Words,
    instructions: &[Instruction],
    nodes: &[Node],
    order: &[u32],
) -> Vec<(usize, Dispatch)> {
    let runs = order
        .iter()
        .map(|&node| nodes[node as usize].instructions.clone());
    let (mut found, mut loads) = (Vec::new(), Vec::new());
    for run in
        runs.filter(|run| !run.is_empty() && instructions[run.end - 1].flow == Flow::IndirectJump)
    {
        match feeder(&body.words, run.clone()) {
            Ok((load, lookup)) => loads.push((load, lookup, run.end - 1)),
            Err(dispatch) => found.push((run.end - 1, dispatch)),
        }
    }
    loads.sort_unstable_by_key(|&(load, ..)| load);
    let unknown = State {
        registers: [Value::Unknown; 32],
        slots: Vec::new(),
    };
    let step = |state: &mut State, index: usize| {
        let load = loads
            .binary_search_by_key(&index, |it| it.0)
            .map(|it| &loads[it]);
        let found = load
            .ok()
            .map(|(_, lookup, jump)| (*jump, dispatch(body, state, index, lookup)));
        state.step(body, index, instructions[index].flow);
        found
    };
    if !loads.is_empty() {
        found.extend(solve(nodes, order, &unknown, State::join, step));
    }
    found.sort_unstable_by_key(|&(jump, _)| jump);
    found
}

/// `state` is that before the load at `index`.
fn dispatch(body: &Words, state: &State, index: usize, lookup: &Lookup) -> Dispatch {
    let value = |register: u8| state.registers[usize::from(register)].constant();
    let table = || {
        let table = value(lookup.load.rn())?;
        let load = TableLoad {
            instruction: index,
            table,
            register_value: table,
            base: Some(Register(lookup.load.rn())),
            index: Register(lookup.load.rm()),
            stride: 1,
            form: lookup.form,
        };
        let base = match lookup.addend {
            Some(_) if lookup.sets_addend => body.taken_address(index + 1),
            Some(addend) => Some(value(addend)?),
            None => None,
        };
        Some(Dispatch::Table { load, base })
    };
    table().unwrap_or(
        lookup
            .addend
            .map_or(Dispatch::Pointer, |_| Dispatch::Computed),
    )
}
