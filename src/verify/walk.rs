//! Runs through a copy and its old body side by side, along every path from the entry.
//!
//! Padding and unconditional jumps are passed over on both sides, and probes on the new. Every other instruction must have its equal, with
//! the same unwind row and handler; and where control divides, each way must again lead to equal code.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Checked;
use super::census::Census;
use super::counterparts::{Counterparts, Findings};
use super::frames::FrameIndex;
use super::image::Image;
use super::instruction::{Side, Unwinding};
use super::liveness::Liveness;
use super::machine::Machine;
use super::routines::Runtime;
use crate::ir::address_map::{MappedFunction, Span};

mod added;
mod calls;
mod changes;
mod dispatch;
mod graph;
mod probes;
mod remainder;
mod tables;

pub use changes::constant_slots;
use graph::Source;
use tables::Tables;

/// More padding and jumps in a row than this can only be a loop of them.
const HOP_LIMIT: usize = 1 << 16;

pub struct Files<'a> {
    pub old: &'a Image<'a>,
    pub new: &'a Image<'a>,
    pub old_frames: &'a FrameIndex<'a>,
    pub new_frames: &'a FrameIndex<'a>,
    pub counterparts: &'a Counterparts,
    /// `None` unless the output is instrumented.
    pub runtime: Option<&'a Runtime>,
    pub constant_slots: &'a FxHashMap<u64, u64>,
    pub census: &'a Census<'a>,
    pub liveness: &'a Liveness<'a>,
}

/// Two addresses from which the programs should do the same.
#[derive(Clone, Copy)]
struct Pair {
    new: u64,
    old: u64,
    /// The unwind row of the instruction that led here.
    row: Option<u64>,
    source: Source,
}

struct Walker<'a> {
    files: &'a Files<'a>,
    function: &'a MappedFunction,
    old: Side<'a>,
    new: Side<'a>,
    /// Each fragment's addresses, and where its bytes start in `origins`.
    fragments: SmallVec<[(std::ops::Range<u64>, usize); 3]>,
    /// For each new instruction that has been checked, the old one that it equals.
    origins: Vec<u64>,
    pending: Vec<Pair>,
    /// The ways in so far, new and old. A probe at a landing pad may have that same pad.
    entered: FxHashSet<(u64, u64)>,
    /// Ranges, old and new, whose unwind states are known to agree.
    agreed: Option<(Unwinding, Unwinding)>,
    tables: Tables<'a>,
    /// The current function's spans after their new addresses, ascending. It is filled when first needed.
    spans: Vec<(u64, Span)>,
    machine: Option<Machine>,
    findings: Findings,
}

pub fn functions<'a>(files: &'a Files<'a>, functions: &'a [MappedFunction]) -> Checked<Findings> {
    let mut walker = Walker {
        files,
        function: &functions[0],
        old: Side::new(files.old, files.old_frames),
        new: Side::new(files.new, files.new_frames),
        fragments: SmallVec::new(),
        origins: Vec::new(),
        pending: Vec::new(),
        entered: FxHashSet::default(),
        agreed: None,
        tables: Tables::default(),
        spans: Vec::new(),
        machine: files.runtime.map(Runtime::machine),
        findings: Findings::default(),
    };
    for function in functions {
        walker.function(function).map_err(|cause| {
            format!(
                "in the copy of the function at {:#x}, {cause}",
                function.old_entry
            )
        })?;
    }
    Ok(walker.findings)
}

fn is_jump(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Jmp_rel8_64 | Code::Jmp_rel32_64)
}

/// Where control goes next, if the instruction does nothing else.
fn passes_to(instruction: &Instruction) -> Option<u64> {
    match instruction.mnemonic() {
        Mnemonic::Nop => Some(instruction.next_ip()),
        _ => is_jump(instruction).then(|| instruction.near_branch_target()),
    }
}

fn differs(old: &Instruction, new: &Instruction, what: &str) -> String {
    format!(
        "the instruction at {:#x} differs from its origin at {:#x} in its {what}",
        new.ip(),
        old.ip()
    )
}

impl<'a> Walker<'a> {
    fn function(&mut self, function: &'a MappedFunction) -> Checked {
        self.function = function;
        self.old.forget_frames();
        self.new.forget_frames();
        self.agreed = None;
        self.fragments.clear();
        self.origins.clear();
        self.spans.clear();
        self.entered = FxHashSet::default();
        self.tables = Tables::new(&function.tables);
        self.enter(function.new_entry(), function.old_entry);
        for fragment in &function.fragments {
            let code = fragment.address..fragment.address + fragment.size();
            self.fragments.push((code.clone(), self.origins.len()));
            self.origins
                .resize(self.origins.len() + (code.end - code.start) as usize, 0);
        }
        self.enter_trampolines()?;
        while let Some(pair) = self.pending.pop() {
            let mut next = Some(pair);
            while let Some(pair) = next {
                next = self.step(pair)?;
            }
        }
        self.finish_tables()
    }

    /// Adds a way in that no direct branch takes.
    fn enter(&mut self, new: u64, old: u64) {
        if !self.entered.insert((new, old)) {
            return;
        }
        self.pending.push(Pair {
            new,
            old,
            row: None,
            source: Source::OUTSIDE,
        });
    }

    /// Where a copy branches to old code, no jump may have cut into that.
    fn note_departure(&mut self, target: u64) {
        if self.old.image.is_code(target) {
            self.findings.departures.push(target);
        }
    }

    fn origin_slot(&self, new: u64) -> Option<usize> {
        self.fragments
            .iter()
            .find(|(code, _)| code.contains(&new))
            .map(|(code, first)| first + (new - code.start) as usize)
    }

    /// Checks one instruction, and gives the pair that follows it in line.
    fn step(&mut self, mut pair: Pair) -> Checked<Option<Pair>> {
        let (mut hops, awaited) = (0, self.tables.awaited.take());
        let (new, slot) = loop {
            let Some(slot) = self.origin_slot(pair.new) else {
                if awaited.is_some() {
                    return Err(format!(
                        "the jump through a table at {:#x} is lost",
                        pair.old
                    ));
                }
                return self.leave(pair).map(|()| None);
            };
            let new = self.new.decode(pair.new);
            let next = match passes_to(&new) {
                None => self.pass_probe(&pair, &new)?,
                next => next,
            };
            let Some(next) = next else {
                break (new, slot);
            };
            if is_jump(&new) {
                self.check_jump_row(&pair)?;
                self.check_jump_handler(&pair, &new)?;
            }
            pair.new = next;
            hops += 1;
            if hops == HOP_LIMIT {
                return self
                    .old_instruction(pair.old, &new)
                    .map_or(Ok(None), |old| Err(differs(&old, &new, "target")));
            }
        };
        let old = self
            .old_instruction(pair.old, &new)
            .ok_or_else(|| format!("the code at {:#x} stands for an endless loop", pair.new))?;
        if let Some(register) = awaited {
            // No other path may come here, as this one has changed the register.
            let is_jump = self.origins[slot] == 0
                && (new.code(), new.op0_register()) == (Code::Jmp_rm64, register)
                && new.segment_prefix() == old.segment_prefix();
            self.origins[slot] = u64::MAX;
            self.check_unwinding(&old, &new)?;
            return is_jump
                .then_some(None)
                .ok_or_else(|| differs(&old, &new, "operation"));
        }
        match std::mem::replace(&mut self.origins[slot], old.ip()) {
            0 => self.findings.instructions += 1,
            known if known == old.ip() => {
                self.tables.note_arrival(&pair, &old, &new);
                return Ok(None);
            }
            known => {
                return Err(format!(
                    "a branch that led to {:#x} now leads to {:#x}, the copy of {known:#x}",
                    old.ip(),
                    new.ip()
                ));
            }
        }
        if old.is_invalid() || new.is_invalid() {
            return Err(differs(&old, &new, "operation"));
        }
        let onward = self.pass_guard(&old, &new)?;
        self.tables.note_arrival(&pair, &old, &new);
        if onward.is_some() {
            return Ok(onward);
        }
        let row = self.check_unwinding(&old, &new)?;
        let in_line = Pair {
            new: new.next_ip(),
            old: old.next_ip(),
            row,
            source: Source::after(old.ip()),
        };
        if old.mnemonic() == Mnemonic::Call {
            self.check_return_address(&old)?;
        }
        if let Some(otherwise) = self.check_promotion(&old, &new, in_line)? {
            return Ok(Some(otherwise));
        }
        if old.is_jcc_short_or_near() && new.is_jcc_short_or_near() {
            // iced numbers the conditions from 1, each beside its inverse.
            let is_inverted =
                match (old.condition_code() as u8 - 1) ^ (new.condition_code() as u8 - 1) {
                    0 => false,
                    1 => true,
                    _ => return Err(differs(&old, &new, "condition")),
                };
            let way = |new, is_taken| Pair {
                new,
                old: if is_taken {
                    old.near_branch_target()
                } else {
                    old.next_ip()
                },
                row,
                source: Source {
                    node: old.ip(),
                    is_taken,
                },
            };
            self.pending
                .push(way(new.near_branch_target(), !is_inverted));
            return Ok(Some(way(new.next_ip(), is_inverted)));
        }
        let new = self.check_instruction(&pair, &old, &new)?;
        if self.tables.awaited.is_some() {
            return Ok(Some(Pair {
                new,
                old: old.ip(),
                ..in_line
            }));
        }
        let stops = matches!(
            old.flow_control(),
            FlowControl::Return | FlowControl::IndirectBranch
        );
        Ok((!stops).then_some(Pair { new, ..in_line }))
    }

    /// The first old instruction from `address` on that does something, or is `new`. `None` in an endless loop.
    #[inline]
    fn old_instruction(&mut self, mut address: u64, new: &Instruction) -> Option<Instruction> {
        // The same bytes are the same instruction, unless their address matters.
        if new.flow_control() == FlowControl::Next
            && new.mnemonic() != Mnemonic::Nop
            && !new.is_ip_rel_memory_operand()
            && self
                .old
                .bytes(address, new.len())
                .is_some_and(|old| Some(old) == self.new.bytes(new.ip(), new.len()))
        {
            let mut old = *new;
            old.set_ip(address);
            return Some(old);
        }
        for _ in 0..HOP_LIMIT {
            let old = self.old.decode(address);
            let Some(next) = self
                .old_passes_to(&old)
                .filter(|_| new.code() != Code::Jmp_rm64 || old != *new)
            else {
                return Some(old);
            };
            address = next;
        }
        None
    }

    /// A jump through the GOT that can only reach one function is a plain jump.
    #[inline]
    fn old_passes_to(&self, old: &Instruction) -> Option<u64> {
        match old.code() {
            Code::Jmp_rm64 => self
                .constant_callee(old)
                .filter(|&callee| self.old.image.is_code(callee)),
            _ => passes_to(old),
        }
    }

    /// Whether `holds` for `address`, or for any that old padding and jumps lead on to.
    fn any_on_the_way(
        &mut self,
        mut address: u64,
        mut holds: impl FnMut(&mut Self, u64) -> Checked<bool>,
    ) -> Checked<bool> {
        for _ in 0..HOP_LIMIT {
            if holds(self, address)? {
                return Ok(true);
            }
            let old = self.old.decode(address);
            let Some(next) = self.old_passes_to(&old) else {
                break;
            };
            address = next;
        }
        Ok(false)
    }

    /// Control leaves the copy, for the old code or another function's copy.
    fn leave(&mut self, pair: Pair) -> Checked {
        self.note_departure(pair.new);
        if pair.source == Source::OUTSIDE
            && pair.new == pair.old
            && self.files.counterparts.is_trampoline(pair.new)
        {
            return Err(format!("the jump at {:#x} leads back to itself", pair.new));
        }
        match self.any_on_the_way(pair.old, |walker, old| {
            Ok(walker.files.counterparts.is_same_code(pair.new, old))
        })? {
            true => Ok(()),
            false => Err(format!(
                "a branch that led to {:#x} now leads to {:#x}",
                pair.old, pair.new
            )),
        }
    }

    /// A jump changes nothing, so it may have the row of what precedes it or of what it leads to.
    fn check_jump_row(&mut self, pair: &Pair) -> Checked {
        let row = self.new.unwinding(pair.new)?.row;
        let has_rows = self.old.unwinding(self.function.old_entry)?.row.is_some();
        if (row.is_some() == has_rows && row == pair.row)
            || self.any_on_the_way(pair.old, |walker, old| {
                Ok(walker.old.unwinding(old)?.row == row)
            })?
        {
            return Ok(());
        }
        Err(format!(
            "the jump at {:#x} has a wrong unwind row",
            pair.new
        ))
    }

    /// Gives the row that both have.
    #[inline]
    fn check_unwinding(&mut self, old: &Instruction, new: &Instruction) -> Checked<Option<u64>> {
        // An unwinder looks up the byte before a return address, or the instruction that a signal interrupted.
        let is_call = matches!(
            old.flow_control(),
            FlowControl::Call | FlowControl::IndirectCall
        ) && old.mnemonic() == Mnemonic::Call;
        let (old_address, new_address) = if is_call {
            (old.next_ip() - 1, new.next_ip() - 1)
        } else {
            (old.ip(), new.ip())
        };
        if let Some((before, after)) = &self.agreed
            && before.code.contains(&old_address)
            && after.code.contains(&new_address)
        {
            return Ok(after.row);
        }
        let (before, after) = (
            self.old.unwinding(old_address)?,
            self.new.unwinding(new_address)?,
        );
        let row = after.row;
        if before.row != row {
            return Err(differs(old, new, "unwind row"));
        }
        self.check_handling(&before, &after)
            .map_err(|what| differs(old, new, what))?;
        self.agreed = Some((before, after));
        Ok(row)
    }

    /// Gives the end of the new code that stands for `old`.
    #[inline]
    fn check_instruction(
        &mut self,
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
    ) -> Checked<u64> {
        if old.is_call_near() && new.is_call_near() {
            self.note_departure(new.near_branch_target());
            let is_same = self
                .files
                .counterparts
                .is_same_code(new.near_branch_target(), old.near_branch_target());
            return if is_same {
                Ok(new.next_ip())
            } else {
                Err(differs(old, new, "target"))
            };
        }
        if old != new {
            return self.check_change(pair, old, new);
        }
        if old.op0_kind() == OpKind::NearBranch64 {
            return Err(differs(old, new, "target"));
        }
        self.note_kept_values(old);
        Ok(new.next_ip())
    }
}
