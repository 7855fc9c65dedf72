//! Runs through a copy and its old body side by side, along every path from the entry.
//!
//! A copy has its blocks in another order, so it can't be compared with the old body byte by byte:
//!
//! ```text
//! old:  test; branch if zero to B       new:  test; branch unless zero to A'
//!   A:  call f; jump to C                B':  add
//!   B:  add                              C':  return
//!   C:  return                           A':  call f; jump to C'
//! ```
//!
//! The walk keeps [`Pair`]s of addresses from which the two should do the same, and starts with the entries. It passes
//! over padding and jumps on both sides. The instructions that it then finds must be equal, with the same unwind row
//! and handler, and each way on from them is another pair: here (B', B) and (A', A). A new instruction has one
//! *origin*, the old one that it equals. A path ends where it meets an instruction whose origin is known, as at C'.
//!
//! This module keeps the pairs and origins, and has the rules that hold for any instruction set. Each set compares its
//! own instructions, in a [`Step`].

mod paths;
mod plain;
mod unwinding;

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub use paths::{Paths, Source};

use super::Checked;
use super::census::{Census, Reference};
use super::counterparts::{Counterparts, Findings};
use super::frames::FrameIndex;
use super::image::Image;
use super::isa::{FarPatch, Flow, Outline, Target};
use super::routines::Runtime;
use super::unwinder::Unwinder;
use crate::ir::address_map::{MappedFunction, Span};

/// More padding and jumps in a row than this can only be a loop of them.
pub const HOP_LIMIT: usize = 1 << 16;
const FUNCTIONS_PER_TASK: usize = 64;
const TASKS_PER_RELEASE: usize = 64;
/// Among [`Walk::origins`]: no path has come here yet, and no other may.
const UNREACHED: u64 = 0;
const RESERVED: u64 = u64::MAX;

/// All that is known of the two files when the walk starts.
pub struct Files<'a> {
    pub old: &'a Image<'a>,
    pub new: &'a Image<'a>,
    pub old_frames: &'a FrameIndex<'a>,
    pub new_frames: &'a FrameIndex<'a>,
    pub functions: &'a [MappedFunction],
    pub counterparts: &'a Counterparts,
    /// `None` unless the output is instrumented.
    pub runtime: Option<&'a Runtime>,
    /// See [`Image::constant_slots`].
    pub constant_slots: &'a FxHashMap<u64, u64>,
    pub census: &'a Census<'a>,
    pub release_pages: &'a (dyn Fn() + Sync),
}

/// Two addresses from which the programs should do the same.
#[derive(Clone, Copy)]
pub struct Pair {
    pub new: u64,
    pub old: u64,
    /// The unwind row of the instruction that led here.
    pub row: Option<u64>,
    pub source: Source,
}

/// An instruction set's part of the walk. It is a type parameter, so that no instruction costs a dynamic call.
pub trait Step<'a> {
    fn walk(&mut self) -> &mut Walk<'a>;

    /// Forgets the last function.
    fn start(&mut self, function: &'a MappedFunction);

    /// Proves that the first new instruction from `pair` on does what the first old one does, to registers, flags and
    /// memory, and that added code before it leaves no trace. Gives one way on, and has the walk
    /// [follow](Walk::follow) every other.
    ///
    /// It must show the walk each jump ([`Walk::check_jump`]), each way out of the copy ([`Walk::leave`],
    /// [`Walk::note_exit`]), each instruction ([`Walk::set_origin`], [`Walk::check_unwinding`]), each call
    /// ([`Walk::check_return_address`]), and each address that is taken ([`Walk::accept_moved`], [`Walk::note_kept`]).
    fn step(&mut self, pair: Pair) -> Checked<Option<Pair>>;

    /// Proves what needs all of the function's [`Paths`].
    fn finish(&mut self) -> Checked;
}

/// The state of the walk through one function after another.
pub struct Walk<'a> {
    pub files: &'a Files<'a>,
    pub function: &'a MappedFunction,
    pub old_unwinder: Unwinder<'a>,
    pub new_unwinder: Unwinder<'a>,
    pub findings: Findings,
    fragments: SmallVec<[Fragment; 3]>,
    /// For each byte of the copy at which a checked instruction starts, the address of its origin.
    origins: Vec<u64>,
    pending: Vec<Pair>,
    /// The ways in so far, new and old. A probe at a landing pad may have that same pad.
    entered: FxHashSet<(u64, u64)>,
    agreed: Option<unwinding::Agreement>,
    /// The current function's spans after their new addresses, ascending. It is filled when first needed.
    spans: Vec<(u64, Span)>,
    /// The last question to [`Walk::suggested_origin`], and its answer.
    suggested: Option<(u64, Option<u64>)>,
    /// Whether the old entry has an unwind row, and a personality routine. It is found when first needed.
    entry_state: Option<(bool, bool)>,
    /// Addresses around the last return address, to none of which anything refers.
    unreferenced: Range<u64>,
}

struct Fragment {
    code: Range<u64>,
    /// Where its bytes start in [`Walk::origins`].
    first_index: usize,
}

/// A byte of the current copy.
#[derive(Clone, Copy)]
pub struct Position {
    address: u64,
    index: usize,
    /// How many bytes of its fragment there are from here on.
    room: usize,
}

/// Walks every copy. The error is that of the first function that has one.
pub fn check_all<'a, S: Step<'a>>(
    files: &'a Files<'a>,
    new_step: impl Fn(Walk<'a>) -> S + Sync,
) -> Checked<Findings> {
    let check_some = |(number, functions): (usize, &'a [MappedFunction])| -> Checked<Findings> {
        if number % TASKS_PER_RELEASE == 0 {
            (files.release_pages)();
        }
        let mut step = new_step(Walk::new(files, &functions[0]));
        for function in functions {
            let entry = function.old_entry;
            check_function(&mut step, function)
                .map_err(|cause| format!("in the copy of the function at {entry:#x}, {cause}"))?;
            log::trace!(
                "{entry:#x}: verified its copy at {:#x}",
                function.new_entry()
            );
        }
        Ok(std::mem::take(&mut step.walk().findings))
    };
    let tasks = files.functions.par_chunks(FUNCTIONS_PER_TASK).enumerate();
    let mut findings = Findings::default();
    for found in tasks.with_max_len(1).map(check_some).collect::<Vec<_>>() {
        findings.absorb(found?);
    }
    Ok(findings)
}

fn check_function<'a>(step: &mut impl Step<'a>, function: &'a MappedFunction) -> Checked {
    step.walk().start(function)?;
    step.start(function);
    while let Some(pair) = step.walk().pending.pop() {
        let mut next = Some(pair);
        while let Some(pair) = next {
            next = step.step(pair)?;
        }
    }
    step.finish()
}

/// `what` is a part of an instruction, such as its "target".
pub fn difference(old: u64, new: u64, what: &str) -> String {
    format!("the instruction at {new:#x} differs from its origin at {old:#x} in its {what}")
}

impl<'a> Walk<'a> {
    fn new(files: &'a Files<'a>, function: &'a MappedFunction) -> Self {
        Self {
            files,
            function,
            old_unwinder: Unwinder::new(files.old_frames),
            new_unwinder: Unwinder::new(files.new_frames),
            findings: Findings::default(),
            fragments: SmallVec::new(),
            origins: Vec::new(),
            pending: Vec::new(),
            entered: FxHashSet::default(),
            agreed: None,
            spans: Vec::new(),
            suggested: None,
            entry_state: None,
            unreferenced: 0..0,
        }
    }

    /// Starts from the entry, and from each trampoline.
    fn start(&mut self, function: &'a MappedFunction) -> Checked {
        debug_assert!(self.pending.is_empty());
        self.function = function;
        self.old_unwinder.forget_frames();
        self.new_unwinder.forget_frames();
        (self.agreed, self.suggested, self.entry_state) = (None, None, None);
        self.fragments.clear();
        self.origins.clear();
        self.spans.clear();
        self.entered = FxHashSet::default();
        for fragment in &function.fragments {
            let (first_index, size) = (self.origins.len(), fragment.size());
            let code = fragment.address..fragment.address + size;
            self.fragments.push(Fragment { code, first_index });
            self.origins.resize(first_index + size as usize, UNREACHED);
        }
        self.enter(function.new_entry(), function.old_entry);
        for &trampoline in &function.trampolines {
            if let Some(patch) =
                self.files
                    .old
                    .isa
                    .far_patch(self.files.old, self.files.new, trampoline)
            {
                self.enter_from_afar(trampoline, patch)?;
                continue;
            }
            let target = (self.files.new.jump_target(trampoline))
                .filter(|&target| self.is_in_copy(target))
                .ok_or_else(|| format!("the jump at {trampoline:#x} doesn't lead to the copy"))?;
            self.enter(target, trampoline);
        }
        Ok(())
    }

    /// `patch` stands at `start`. After the entry's branch mark, it leads to the copy's entry, as an entry patch does.
    fn enter_from_afar(&mut self, start: u64, patch: FarPatch) -> Checked {
        let (old, entry) = (self.files.old, self.function.old_entry);
        for (address, borrowed) in patch.steps {
            let (mut before, after) =
                (self.old_unwinder.at(start)?, self.new_unwinder.at(address)?);
            // The old exception table still covers the patch, which is harmless if it has no landing pad there.
            let has_pad = [&before, &after]
                .iter()
                .any(|it| it.handling.landing_pad().is_some());
            if (start..patch.end).contains(&address) && !has_pad {
                before.handling = after.handling;
            }
            (self.check_state(&before, &after, borrowed))
                .map_err(|what| format!("the code at {address:#x} has a wrong {what}"))?;
        }
        if !self.is_in_copy(patch.arrival) {
            return Err(format!("the jump at {start:#x} doesn't lead to the copy"));
        }
        let is_past_mark =
            (old.range(entry..start)).is_some_and(|it| old.abi.branch_marks.contains(&it));
        self.enter(patch.arrival, if is_past_mark { entry } else { start });
        Ok(())
    }

    /// Adds a way in that no branch of the copy takes.
    fn enter(&mut self, new: u64, old: u64) {
        if self.entered.insert((new, old)) {
            self.follow(Pair {
                new,
                old,
                row: None,
                source: Source::OUTSIDE,
            });
        }
    }

    /// Has `pair` checked later.
    #[inline]
    pub fn follow(&mut self, pair: Pair) {
        self.pending.push(pair);
    }

    /// `None` outside the current copy.
    #[inline]
    pub fn position(&self, address: u64) -> Option<Position> {
        let fragment = self
            .fragments
            .iter()
            .find(|it| it.code.contains(&address))?;
        let index = fragment.first_index + (address - fragment.code.start) as usize;
        let room = (fragment.code.end - address) as usize;
        Some(Position {
            address,
            index,
            room,
        })
    }

    pub fn is_in_copy(&self, address: u64) -> bool {
        self.position(address).is_some()
    }

    /// Gives whether this is the first path to `new`, so that its instruction is still to be checked.
    #[inline]
    pub fn set_origin(&mut self, new: Position, old: u64) -> Checked<bool> {
        match std::mem::replace(&mut self.origins[new.index], old) {
            UNREACHED => {
                self.findings.instructions += 1;
                Ok(true)
            }
            known if known == old => Ok(false),
            known => Err(format!(
                "a branch that led to {old:#x} now leads to {:#x}, the copy of {known:#x}",
                new.address
            )),
        }
    }

    /// For an instruction that is right on one path only. Gives whether no other has come to it; a later one fails.
    pub fn reserve(&mut self, new: Position) -> bool {
        std::mem::replace(&mut self.origins[new.index], RESERVED) == UNREACHED
    }

    /// The old address that the map gives for `address`, if it says that rbolt made the code there.
    pub fn suggested_origin(&mut self, address: u64) -> Option<u64> {
        if let Some((_, origin)) = self.suggested.filter(|&(known, _)| known == address) {
            return origin;
        }
        if self.spans.is_empty() {
            let fragments = self.function.fragments.iter();
            fragments.for_each(|fragment| self.spans.extend(fragment.placed_spans()));
            self.spans.sort_by_key(|&(start, _)| start);
        }
        let before = self.spans.partition_point(|&(start, _)| start <= address);
        let &(start, span) = self.spans[..before].last()?;
        let origin = (address - start >= span.copied.into()).then(|| span.copied_range().end);
        self.suggested = Some((address, origin));
        origin
    }

    /// Where an indirect call or jump always goes, if it reads a constant slot.
    #[inline]
    pub fn constant_callee(&self, old: &Outline) -> Option<u64> {
        match old.target {
            Target::Slot(slot) => self.files.constant_slots.get(&slot).copied(),
            _ => None,
        }
    }

    /// Where control goes next, if the old instruction does nothing else. A jump through the GOT that can only reach
    /// one function is a plain jump.
    #[inline]
    pub fn old_passes_to(&self, old: &Outline) -> Option<u64> {
        match (old.flow, old.target) {
            (Flow::Jump, Target::Slot(_)) => {
                (self.constant_callee(old)).filter(|&callee| self.files.old.is_code(callee))
            }
            _ => old.passes_to(),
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
            let Some(next) = self.old_passes_to(&self.files.old.outline(address)) else {
                break;
            };
            address = next;
        }
        Ok(false)
    }

    /// The copy branches to `target`, outside it. If that is old code, no patch may have cut into it.
    pub fn note_exit(&mut self, target: u64) {
        if self.files.old.is_code(target) {
            self.findings.exits.push(target);
        }
    }

    /// Control leaves the copy, for the old code or another function's copy.
    pub fn leave(&mut self, pair: Pair) -> Checked {
        let counterparts = self.files.counterparts;
        self.note_exit(pair.new);
        if pair.source == Source::OUTSIDE
            && pair.new == pair.old
            && counterparts.is_trampoline(pair.new)
        {
            return Err(format!("the jump at {:#x} leads back to itself", pair.new));
        }
        let is_same = |_: &mut Self, old| Ok(counterparts.is_same_code(pair.new, old));
        match self.any_on_the_way(pair.old, is_same)? {
            true => Ok(()),
            false => Err(format!(
                "a branch that led to {:#x} now leads to {:#x}",
                pair.old, pair.new
            )),
        }
    }

    /// The program may compare a return address with any address that the file refers to, so such a call can't move.
    pub fn check_return_address(&mut self, call: &Outline) -> Checked {
        let (census, end) = (self.files.census, call.end);
        if !self.unreferenced.contains(&end) {
            self.unreferenced = census.unreferenced_around(end);
        }
        if self.unreferenced.contains(&end) {
            return Ok(());
        }
        // A case of a switch often follows a call that never returns.
        let is_case = |it: &Reference| !self.files.old.is_in_code_section(it.place);
        let references = census.references(end..end + 1);
        let is_referenced = !references.is_empty()
            && (census.function_at(call.address)).is_some_and(|code| end < code.end)
            && (!references.iter().all(is_case) || census.may_return(call));
        match is_referenced {
            true => Err(format!(
                "the return address {end:#x} is used as a value, and its call moved"
            )),
            false => Ok(()),
        }
    }

    /// Whether the copy of the old instruction in `code` may have `new` for `old`, as a function's address that moved.
    pub fn accept_moved(&mut self, code: Range<u64>, old: u64, new: u64) -> bool {
        let is_moved = self.files.counterparts.entry(old) == Some(new)
            && self.files.census.is_address(old, code);
        self.findings.moved.extend(is_moved.then_some(old));
        is_moved
    }

    /// The copy of the old instruction in `code` still has `value`, which may be a function's address.
    #[inline]
    pub fn note_kept(&mut self, code: Range<u64>, value: u64) {
        if self.files.old.is_code(value)
            && self.files.counterparts.entry(value).is_some()
            && self.files.census.is_address(value, code)
        {
            self.findings.kept.insert(value);
        }
    }
}
