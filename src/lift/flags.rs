//! Where added code may change the flags.
//!
//! A search from one place loses sight of control at an indirect call and at a return. Two facts about the whole file
//! take it further: that no code which a pointer can call reads the flags it is called with, and that no code reads
//! those that a call comes back with. Where added code never changes the flags, they count as dead everywhere.

use std::ops::Range;

use rayon::prelude::*;

use super::parts::Part;
use super::program::Program;
use crate::arch::{Subject, Trust};
use crate::base::rules::Rule;
use crate::ir::{Flow, Instruction};

/// A function that doesn't return has few fragments and tail calls.
const PART_LIMIT: usize = 8;

impl Program<'_> {
    /// Whether the flags may be changed just before the instruction at `address`.
    pub fn are_flags_dead(&self, address: u64) -> bool {
        if !self.arch.changes_flags() {
            return true;
        }
        let is_dead = |trust| {
            self.arch
                .is_dead(self.binary, Subject::Flags(trust), address)
        };
        let trust = match self.do_entries_ignore_flags() {
            true if self.returns_ignore_flags.get() == Some(&true) => Trust::Returns,
            true => Trust::Entries,
            false => Trust::Nothing,
        };
        is_dead(trust)
            || (trust == Trust::Entries
                && is_dead(Trust::Returns)
                && self.do_returns_ignore_flags())
            || Rule::LiveFlags.is_off()
    }

    /// The same at all of `labels`, given that they are dead at every label of the part that holds `load`. An
    /// interpreter's handler may pass them on to the next.
    pub fn are_flags_dead_at_labels(
        &self,
        load: u64,
        mut labels: impl Iterator<Item = u64>,
    ) -> bool {
        let code = self.part_at(load).unwrap_or_default();
        labels.all(|label| self.are_flags_dead_at_label(label, &code))
    }

    fn are_flags_dead_at_label(&self, address: u64, code: &Range<u64>) -> bool {
        self.are_flags_dead(address)
            || (self.arch.is_dead(
                self.binary,
                Subject::FlagsAtLabel(code.start, code.end),
                address,
            ) && self.do_entries_ignore_flags()
                && self.do_returns_ignore_flags())
    }

    fn do_returns_ignore_flags(&self) -> bool {
        // Not in parallel, as the other threads may be waiting for it.
        let all_ignore_flags = || {
            !self.has_stray_reader() && !self.parts.iter().any(|part| self.has_flag_reader(part))
        };
        *self.returns_ignore_flags.get_or_init(all_ignore_flags)
    }

    /// Whether the code at `address` reads none of the flags before it overwrites them or leaves its function.
    pub fn ignores_flags(&self, address: u64) -> bool {
        !self.arch.changes_flags()
            || self
                .arch
                .is_dead(self.binary, Subject::FlagsAtEntry, address)
    }

    fn do_entries_ignore_flags(&self) -> bool {
        // Not in parallel, as the other threads may be waiting for it.
        let all_ignore_flags = || {
            let mut is_dead = self.arch.dead_finder(self.binary, Subject::FlagsAtEntry);
            let exported = self.binary.dynamic_symbols().iter();
            let targets = self
                .references(0..u64::MAX)
                .chunk_by(|a, b| a.target == b.target);
            (targets.map(|references| references[0].target))
                .chain(exported.map(|symbol| symbol.address))
                .filter(|&address| self.parts.starting_at(address).is_some())
                .all(|entry| is_dead(entry) || Rule::FlagsAtEntries.is_off())
        };
        *self.entries_ignore_flags.get_or_init(all_ignore_flags)
    }

    /// Whether no flags are passed into a call through a pointer, or back out of any call. A pass that will ask about
    /// many places calls this first, and not from several threads, as it is then found in parallel.
    pub fn are_flags_dead_at_calls(&self) -> bool {
        let all_ignore_flags = || {
            !self.has_stray_reader()
                && !self.parts.par_iter().any(|part| self.has_flag_reader(part))
        };
        !self.arch.changes_flags()
            || (self.do_entries_ignore_flags()
                && *self.returns_ignore_flags.get_or_init(all_ignore_flags))
    }

    /// Whether code in `part` reads the flags that a call comes back with.
    fn has_flag_reader(&self, part: &Part) -> bool {
        let offsets = &self.return_offsets[part.calls.start as usize..part.calls.end as usize];
        let mut is_dead = self.arch.dead_finder(self.binary, Subject::FlagsAtReturn);
        if (offsets.iter()).all(|&offset| is_dead(part.start + u64::from(offset))) {
            return false;
        }
        let is_reader = |call: &Instruction| {
            matches!(call.flow, Flow::Call(_) | Flow::IndirectCall)
                && call.end() < part.end
                && !is_dead(call.end())
                && self.may_come_back(call)
        };
        part.skim(self.binary).notable.iter().any(is_reader) && Rule::FlagsAtReturns.is_on()
    }

    /// The same of the code outside any function.
    fn has_stray_reader(&self) -> bool {
        let mut is_dead = self.arch.dead_finder(self.binary, Subject::FlagsAtReturn);
        let is_reader = |call: &Instruction| !is_dead(call.end()) && self.may_come_back(call);
        self.stray_calls.iter().any(is_reader) && Rule::FlagsAtReturns.is_on()
    }

    /// Whether code of this file may return from `call`. What follows one that doesn't is any block at all.
    pub(super) fn may_come_back(&self, call: &Instruction) -> bool {
        let callee = match (call.flow, call.slot()) {
            (Flow::Call(callee), _) => Some(callee),
            (_, Some(slot)) if self.is_in_relro(slot) => self.constant_pointer(slot),
            _ => return true,
        };
        (callee.and_then(|callee| self.parts.at(callee)))
            .is_some_and(|part| *self.comebacks[part].get_or_init(|| self.reaches_return(part)))
    }

    fn reaches_return(&self, first: usize) -> bool {
        let mut parts = vec![first];
        for next in 0..PART_LIMIT {
            let Some(part) = parts.get(next).map(|&index| &self.parts[index]) else {
                return false;
            };
            let mut returns = part.runs_on;
            for instruction in part.skim(self.binary).notable {
                match instruction.flow {
                    Flow::Return | Flow::IndirectJump | Flow::Invalid | Flow::RareBranch(_) => {
                        returns = true
                    }
                    Flow::Jump(target) | Flow::Branch(_, target) => {
                        let other = self.parts.at(target).filter(|other| !parts.contains(other));
                        parts.extend(other.filter(|_| parts.len() <= PART_LIMIT));
                    }
                    _ => {}
                }
            }
            if returns {
                break;
            }
        }
        true
    }
}
