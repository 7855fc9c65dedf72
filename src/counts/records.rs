//! A profile in the one form that every format is turned into. Its counts add up, so merging is exact.

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::phases::{self, Phase};
use crate::base::sorted::within;
use crate::ir::Flow;
use crate::ir::FunctionId;
use crate::ir::origin::ProfileFacts;
use crate::lift::Program;

/// Stands for an address outside the program, or an unknown one.
pub const OUTSIDE: u64 = 0;

/// A sample stands for the time of very many branches. The ratio matters only when both kinds are added up.
const SAMPLE_WEIGHT: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transfer {
    pub from: u64,
    pub to: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// Edges between blocks, fall-throughs and tail calls included. `from` is anywhere in its block. A count of zero
    /// says that a call never returned.
    pub jumps: Vec<Transfer>,
    /// `from` is the call instruction.
    pub calls: Vec<Transfer>,
    /// Addresses, and how often a timer found the program there.
    pub samples: Vec<(u64, u64)>,
    /// Blocks of which nothing is known, as they are new since the profile was taken.
    pub unmatched_blocks: Vec<u64>,
    /// Branches and calls that timer samples showed to be under way or about to run, with how often.
    /// `from` is the instruction's address, or the last byte of a call under way, whose `to` may be what its callee
    /// jumped on to.
    pub observed_branches: Vec<Transfer>,
    /// How many of the jumps and calls the processor guessed wrong. Only llvm-bolt has a use for them, so rbolt's own
    /// format leaves them out.
    pub mispredictions: Vec<Transfer>,
    /// Only the build that was profiled has a use for them.
    pub phases: Vec<Phase>,
    /// Whether any of it came from another build, so that code without counts may well run.
    pub is_carried_over: bool,
}

/// The part of a profile that concerns one function.
pub struct FunctionRecords {
    pub function: FunctionId,
    /// Those that start in it.
    pub profile: Profile,
    /// Calls and jumps from elsewhere: where they land, and their counts.
    pub arrivals: Vec<(u64, u64)>,
}

impl Transfer {
    /// Profiles know a PLT entry by name, or not at all, but the instruction tells.
    pub fn find_stub(&mut self, program: &Program) {
        let stub = || {
            let target = program.instruction_at(self.from)?.branch_target()?;
            program.imports.slot_of_stub(target).map(|_| target)
        };
        if self.to == OUTSIDE && self.from != OUTSIDE {
            self.to = stub().unwrap_or(OUTSIDE);
        }
    }
}

impl Profile {
    /// Adds a taken branch or a fall-through, of whichever kind the instruction at `from` shows it to be.
    pub fn add_branch(&mut self, program: &Program, mut transfer: Transfer, mispredictions: u64) {
        let instruction = program
            .instruction_at(transfer.from)
            .filter(|_| transfer.from != OUTSIDE);
        transfer.find_stub(program);
        self.mispredictions
            .extend((mispredictions != 0).then_some(Transfer {
                count: mispredictions,
                ..transfer
            }));
        let is_entry = program.function_entered_at(transfer.to).is_some();
        let Some(instruction) = instruction else {
            // What comes from outside to the middle of a function is a return, and those say nothing new.
            return self.calls.extend(is_entry.then_some(transfer));
        };
        match instruction.flow {
            Flow::Return => {}
            // BOLT also records the way on after a call, which may start with padding.
            Flow::Call(_) | Flow::IndirectCall
                if is_entry
                    || program.function_at(transfer.to) != program.function_at(transfer.from) =>
            {
                self.calls.push(transfer)
            }
            // llvm-bolt gives a jump between a function and its cold fragment as one to that part's start.
            Flow::Jump(target) | Flow::Branch(_, target)
                if transfer.to != instruction.end()
                    && program.part_at(target).is_some_and(|part| {
                        part.start == transfer.to && !part.contains(&transfer.from)
                    }) =>
            {
                self.jumps.push(Transfer {
                    to: target,
                    ..transfer
                });
            }
            _ => self.jumps.push(transfer),
        }
    }

    pub fn append(&mut self, mut other: Self) {
        if *self == Self::default() {
            *self = other;
            return;
        }
        self.jumps.append(&mut other.jumps);
        self.calls.append(&mut other.calls);
        self.samples.append(&mut other.samples);
        self.unmatched_blocks.append(&mut other.unmatched_blocks);
        self.observed_branches.append(&mut other.observed_branches);
        self.mispredictions.append(&mut other.mispredictions);
        self.phases.append(&mut other.phases);
        self.is_carried_over |= other.is_carried_over;
    }

    /// Sorts the records, and adds up equal ones.
    pub fn normalize(&mut self) {
        fn merge<T: Ord + Send>(records: &mut Vec<T>, mut absorb: impl FnMut(&mut T, &T) -> bool) {
            records.par_sort_unstable();
            records.dedup_by(|next, kept| absorb(kept, next));
        }
        let add = |is_same: bool, total: &mut u64, count: u64| {
            *total = total.saturating_add(if is_same { count } else { 0 });
            is_same
        };
        for transfers in [
            &mut self.jumps,
            &mut self.calls,
            &mut self.observed_branches,
            &mut self.mispredictions,
        ] {
            merge(transfers, |kept, next| {
                add(
                    (kept.from, kept.to) == (next.from, next.to),
                    &mut kept.count,
                    next.count,
                )
            });
        }
        merge(&mut self.samples, |kept, next| {
            add(kept.0 == next.0, &mut kept.1, next.1)
        });
        merge(&mut self.unmatched_blocks, |kept, next| kept == next);
        phases::thin(&mut self.phases);
    }

    pub fn is_sampled(&self) -> bool {
        !self.samples.is_empty() || !self.observed_branches.is_empty()
    }

    /// How much of a run these records stand for.
    pub fn weight(&self) -> u64 {
        let transfers = self
            .jumps
            .iter()
            .chain(&self.calls)
            .map(|transfer| transfer.count);
        transfers
            .chain(self.samples.iter().map(|&(_, count)| sample_weight(count)))
            .fold(0, u64::saturating_add)
    }

    /// For a normalized profile.
    pub fn facts(&self) -> ProfileFacts {
        let (mut hash, mut facts) = (Xxh3::new(), ProfileFacts::default());
        for Transfer { from, to, count } in self.jumps.iter().chain(&self.calls) {
            hash.update([from, to, count].map(|it| it.to_le_bytes()).as_flattened());
            facts.transfers = facts.transfers.saturating_add(*count);
        }
        for (address, count) in &self.samples {
            hash.update([address, count].map(|it| it.to_le_bytes()).as_flattened());
            facts.samples = facts.samples.saturating_add(*count);
        }
        ProfileFacts {
            fingerprint: hash.digest(),
            is_carried_over: self.is_carried_over,
            ..facts
        }
    }

    /// For each function that ran, ascending.
    pub fn by_function(&self, program: &Program) -> Vec<FunctionRecords> {
        let mut all: Vec<Option<Box<FunctionRecords>>> =
            (0..program.function_count()).map(|_| None).collect();
        let mut add = |address: u64, change: &dyn Fn(&mut FunctionRecords)| {
            if let Some(function) = program.function_at(address) {
                change(all[function.index()].get_or_insert_with(|| {
                    Box::new(FunctionRecords {
                        function,
                        profile: Self::default(),
                        arrivals: Vec::new(),
                    })
                }));
            }
        };
        for jumps in by_part(program, &self.jumps) {
            let (from, own) = (
                jumps[0].from,
                program.part_at(jumps[0].from).unwrap_or_default(),
            );
            add(from, &|records| records.profile.jumps.extend(jumps));
            for jump in jumps.iter().filter(|jump| {
                !own.contains(&jump.to) && program.function_at(from) != program.function_at(jump.to)
            }) {
                add(jump.to, &|records| {
                    records.arrivals.push((jump.to, jump.count))
                });
            }
        }
        for calls in by_part(program, &self.calls) {
            add(calls[0].from, &|records| {
                records.profile.calls.extend(calls)
            });
            for call in calls {
                add(call.to, &|records| {
                    records.arrivals.push((call.to, call.count))
                });
            }
        }
        for observed_branches in by_part(program, &self.observed_branches) {
            add(observed_branches[0].from, &|records| {
                records.profile.observed_branches.extend(observed_branches)
            });
        }
        self.samples
            .iter()
            .for_each(|&sample| add(sample.0, &|records| records.profile.samples.push(sample)));
        self.unmatched_blocks.iter().for_each(|&unmatched| {
            add(unmatched, &|records| {
                records.profile.unmatched_blocks.push(unmatched)
            })
        });
        all.into_iter()
            .flatten()
            .map(|records| *records)
            .filter(|records| records.weight() != 0 || records.profile.is_sampled())
            .collect()
    }
}

/// Cuts `transfers` into runs that start in one part of a function.
fn by_part<'t>(
    program: &Program,
    mut transfers: &'t [Transfer],
) -> impl Iterator<Item = &'t [Transfer]> {
    std::iter::from_fn(move || {
        let part = program.part_at(transfers.first()?.from).unwrap_or_default();
        let inside = transfers
            .iter()
            .take_while(|transfer| part.contains(&transfer.from));
        transfers.split_off(..inside.count().max(1))
    })
}

/// Those of the sorted `transfers` that start in `range`.
pub fn transfers_from(transfers: &[Transfer], range: std::ops::Range<u64>) -> &[Transfer] {
    within(transfers, range, |transfer| transfer.from)
}

pub fn sample_weight(count: u64) -> u64 {
    count.saturating_mul(SAMPLE_WEIGHT)
}

impl FunctionRecords {
    /// Arrivals count too, or a function without branches would weigh nothing.
    pub fn weight(&self) -> u64 {
        self.arrivals
            .iter()
            .map(|&(_, count)| count)
            .fold(self.profile.weight(), u64::saturating_add)
    }
}
