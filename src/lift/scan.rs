//! Decodes all code once, in parallel, and keeps only its references.

use std::ops::Range;

use rayon::prelude::*;

use super::parts::{Part, Parts, is_linkage_table};
use super::reason::Reason;
use super::references::{Reference, Use};
use crate::arch::{self, Arch, Idiom, Skimmed};
use crate::base::rules::Rule;
use crate::elf::{Binary, Relocation, RelocationKind};
use crate::ir::{Flow, Instruction, Operand};

const PARTS_PER_TASK: usize = 256;
/// A compiler folds a small constant into a function's address, as in `pc - 1 - f`.
const FOLDED_OFFSET_LIMIT: u64 = 8;

/// A call or jump to a part's start, that can reach any code.
#[derive(Clone, Copy)]
pub struct DirectCall {
    pub from: u32,
    /// Of the field that holds its target, from the start of its part.
    pub offset: u32,
    pub to: u32,
}

/// An instruction that comes by the address of a part's start, or of a label.
#[derive(Clone, Copy)]
pub struct AddressTaker {
    pub address: u64,
    pub target: u64,
    /// Whether it loads a word that starts out as that address.
    pub loads: bool,
}

#[derive(Default)]
pub struct Scan {
    /// By address.
    pub calls: Vec<DirectCall>,
    /// Where each call comes back to, from the start of its part, unless that is the part's end.
    pub return_offsets: Vec<u32>,
    /// Pairs of different parts, of which the first jumps to the second.
    pub jumps: Vec<(u32, u32)>,
    /// Where other code branches to, other than the starts of parts.
    pub landings: Vec<u64>,
    pub references: Vec<Reference>,
    pub takers: Vec<AddressTaker>,
    /// The data addresses that code refers to, each of which probably starts an object.
    pub anchors: Vec<u64>,
    /// Those outside the GOT that it reads or writes, each with the instruction's address.
    pub accesses: Vec<(u64, u64)>,
    /// Those that it takes in the way of a jump table's, each with the part that does.
    pub table_users: Vec<(u64, u32)>,
    /// Where bytes outside any function would branch to, other than the starts of parts.
    pub stray_landings: Vec<u64>,
    /// The calls of functions that bytes outside any function would make, if they are code.
    pub stray_calls: Vec<Instruction>,
    /// The data addresses that such bytes would refer to.
    pub stray_anchors: Vec<u64>,
    pub uses_counter_base: bool,
    called: Vec<u32>,
    /// By part.
    verdicts: Vec<Verdict>,
}

/// The fields of a [`Part`] that its code decides.
struct Verdict {
    skip_reason: Option<Reason>,
    may_return: bool,
    runs_on: bool,
    ends_in_call: bool,
    call_count: u32,
}

struct Scanner<'s> {
    binary: &'s Binary<'s>,
    arch: &'static dyn Arch,
    parts: &'s Parts,
    dynamic: &'s [Relocation],
    absolute: Range<u64>,
    got: Range<u64>,
    found: Scan,
}

/// The numbers that could be addresses without a relocation.
pub fn absolute_range(binary: &Binary) -> Range<u64> {
    if binary.is_position_independent() {
        0..0
    } else {
        binary.image()
    }
}

/// Also records in each part what its code shows.
pub fn scan(binary: &Binary, parts: &mut Parts, dynamic: &[Relocation]) -> Scan {
    let shared = &*parts;
    let got = binary.section(".got").map_or(0..0, |got| got.addresses());
    let scanner = || Scanner {
        binary,
        parts: shared,
        dynamic,
        absolute: absolute_range(binary),
        got: got.clone(),
        found: Scan::default(),
        arch: arch::of(binary),
    };
    let gaps = gaps(binary, shared);
    // A gap goes with the parts around it, which bring its bytes into the cache.
    let gaps_before = |part: usize| match shared.get(part) {
        _ if part == 0 => 0,
        Some(part) => gaps.partition_point(|gap| gap.start < part.start),
        None => gaps.len(),
    };
    let scan_from = |first: usize| {
        let (mut scanner, end) = (scanner(), first + PARTS_PER_TASK);
        let mut skimmed = Skimmed::default();
        (first..end.min(shared.len())).for_each(|index| scanner.part(index, &mut skimmed));
        for gap in &gaps[gaps_before(first)..gaps_before(end)] {
            scanner.unknown_code(gap.clone());
        }
        scanner.found
    };
    let firsts = (0..shared.len().max(1))
        .into_par_iter()
        .step_by(PARTS_PER_TASK);
    let tasks: Vec<Scan> = firsts.with_max_len(1).map(scan_from).collect();

    let mut all = Scan::default();
    all.calls
        .reserve(tasks.iter().map(|task| task.calls.len()).sum());
    (all.return_offsets).reserve(tasks.iter().map(|task| task.return_offsets.len()).sum());
    let (mut next_part, mut next_call) = (0, 0);
    for mut task in tasks {
        all.calls.append(&mut task.calls);
        all.return_offsets.append(&mut task.return_offsets);
        all.jumps.append(&mut task.jumps);
        all.landings.append(&mut task.landings);
        all.references.append(&mut task.references);
        all.takers.append(&mut task.takers);
        all.anchors.append(&mut task.anchors);
        all.accesses.append(&mut task.accesses);
        all.table_users.append(&mut task.table_users);
        all.stray_landings.append(&mut task.stray_landings);
        all.stray_calls.append(&mut task.stray_calls);
        all.stray_anchors.append(&mut task.stray_anchors);
        all.uses_counter_base |= task.uses_counter_base;
        for verdict in task.verdicts {
            let part = &mut parts[next_part];
            part.skip_reason = part.skip_reason.or(verdict.skip_reason);
            part.may_return = verdict.may_return;
            part.runs_on = verdict.runs_on;
            part.ends_in_call = verdict.ends_in_call;
            part.calls = next_call..next_call + verdict.call_count;
            (next_part, next_call) = (next_part + 1, part.calls.end);
        }
        for callee in task.called {
            parts[callee as usize].is_called = true;
        }
    }
    all
}

/// The address of this file that the word at `place` may hold when the program starts.
fn first_value(binary: &Binary, dynamic: &[Relocation], place: u64) -> Option<u64> {
    if !binary.is_position_independent() {
        return binary.cursor(place)?.u64();
    }
    let found = dynamic.binary_search_by_key(&place, |relocation| relocation.place);
    let relocation = dynamic[found.ok()?];
    let base = match relocation.kind {
        RelocationKind::Relative => 0,
        _ => binary.dynamic_symbols().get(relocation.symbol)?.address,
    };
    Some(base.wrapping_add_signed(relocation.addend))
}

/// The ranges of code sections that no part covers, ascending.
fn gaps(binary: &Binary, parts: &Parts) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    for section in binary
        .sections
        .iter()
        .filter(|section| section.is_code() && !is_linkage_table(section))
    {
        let Range { mut start, end } = section.addresses();
        for part in parts[parts.partition_point(|part| part.start < start)..]
            .iter()
            .take_while(|part| part.start < end)
        {
            gaps.push(start..part.start);
            start = part.end;
        }
        gaps.push(start..end);
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps.sort_by_key(|gap| gap.start);
    gaps
}

impl Scanner<'_> {
    fn part(&mut self, index: usize, skimmed: &mut Skimmed) {
        let part = &self.parts[index];
        let code = self
            .binary
            .read(part.start, part.end - part.start)
            .unwrap_or_default();
        self.arch.skim(code, part.start, &self.absolute, skimmed);
        self.found.uses_counter_base |= skimmed.uses_counter_base;
        let (mut skip_reason, mut may_return, mut has_overlap) = (None, false, false);
        let earlier_calls = self.found.return_offsets.len();
        for instruction in &skimmed.notable {
            match instruction.flow {
                Flow::Invalid => skip_reason = Some(Reason::UnknownInstruction),
                Flow::StackLimitCheck => skip_reason = skip_reason.or(Some(Reason::SplitStack)),
                Flow::Return | Flow::IndirectJump => may_return = true,
                Flow::Call(_) | Flow::IndirectCall if instruction.end() < part.end => {
                    (self.found.return_offsets).push((instruction.end() - part.start) as u32)
                }
                _ => {}
            }
            if let Some(target) = instruction.branch_target() {
                let is_call = matches!(instruction.flow, Flow::Call(_));
                if part.addresses().contains(&target) && !(is_call && target == part.start) {
                    has_overlap |= !skimmed.starts.contains((target - part.start) as usize);
                } else {
                    may_return |= !is_call;
                    let rest = &code[(instruction.address - part.start) as usize..];
                    self.outward_branch(index, part, instruction, target, rest);
                }
            }
            self.operands(index, instruction);
        }
        skip_reason = skip_reason.or(has_overlap.then_some(Reason::OverlappingInstructions));
        if self.arch.starts_with(Idiom::SignalReturn, code) {
            skip_reason = Some(Reason::DataInCode);
        }
        if skip_reason.is_some() {
            self.possible_references(code, part.start);
        }
        let last_flow = skimmed.last_flow(part.end);
        let falls_off = !matches!(
            last_flow,
            Flow::Call(_) | Flow::IndirectCall | Flow::Jump(_) | Flow::Trap
        );
        let runs_on = falls_off && !matches!(last_flow, Flow::Return | Flow::IndirectJump);
        let may_return = may_return || falls_off || skip_reason.is_some();
        let listed =
            (skimmed.has_patch_site && Rule::PatchSites.is_on()).then_some(Reason::ListedByAddress);
        self.found.verdicts.push(Verdict {
            skip_reason: skip_reason.or(listed),
            may_return,
            runs_on,
            call_count: (self.found.return_offsets.len() - earlier_calls) as u32,
            ends_in_call: matches!(last_flow, Flow::Call(_) | Flow::IndirectCall),
        });
    }

    fn outward_branch(
        &mut self,
        index: usize,
        part: &Part,
        instruction: &Instruction,
        target: u64,
        code: &[u8],
    ) {
        let Some(to) = self.parts.at(target) else {
            // It may be padding that an entry patch would use. Calls into the PLT are too many to keep.
            if (1..16).any(|distance| self.parts.at(target.wrapping_sub(distance)).is_some()) {
                self.found.landings.push(target);
            }
            return;
        };
        let is_call = matches!(instruction.flow, Flow::Call(_));
        if !is_call {
            self.found.jumps.push((index as u32, to as u32));
        }
        if target != self.parts[to].start {
            self.found.landings.push(target);
            return;
        }
        if is_call {
            self.found.called.push(to as u32);
        }
        if self.arch.is_far(instruction, code) {
            self.found.calls.push(DirectCall {
                from: index as u32,
                offset: (instruction.end() - u64::from(self.arch.far_field().from_end) - part.start)
                    as u32,
                to: to as u32,
            });
        }
    }

    /// Notes the address of code that `instruction` comes by through `operand`, which leads into `part` or to data.
    #[inline]
    fn note_taker(&mut self, instruction: &Instruction, operand: &Operand, part: Option<usize>) {
        let is_relative = operand.field.is_relative();
        let target = match part.map(|part| &self.parts[part]) {
            // Another function's number is not likely to be a label.
            Some(part) => {
                let is_likely = is_relative
                    || operand.target - part.start <= FOLDED_OFFSET_LIMIT
                    || part.addresses().contains(&instruction.address);
                (is_likely && !operand.is_access).then_some(operand.target)
            }
            None if operand.is_access && instruction.flow == Flow::Next => {
                if !self.got.contains(&operand.target) {
                    self.found
                        .accesses
                        .push((operand.target, instruction.address));
                }
                first_value(self.binary, self.dynamic, operand.target)
                    .filter(|&stored| is_relative && self.parts.starting_at(stored).is_some())
            }
            None => None,
        };
        self.found.takers.extend(target.map(|target| AddressTaker {
            address: instruction.address,
            target,
            loads: part.is_none(),
        }));
    }

    #[inline]
    fn operands(&mut self, holder: usize, instruction: &Instruction) {
        for operand in instruction.operands.iter().flatten() {
            let part = self.parts.at(operand.target);
            self.note_taker(instruction, operand, part);
            if part.is_none() {
                self.found.anchors.push(operand.target);
                if !operand.is_access && operand.target.is_multiple_of(4) {
                    self.found.table_users.push((operand.target, holder as u32));
                }
                continue;
            }
            let Operand {
                field, is_access, ..
            } = *operand;
            let usage = match (field.is_relative(), is_access) {
                (true, true) => Use::Access,
                (true, false) => Use::Code(field),
                (false, _) => Use::Number { field, is_access },
            };
            self.found.references.push(Reference {
                target: operand.target,
                place: instruction.address + u64::from(operand.offset),
                usage,
            });
        }
    }

    /// Bytes that may be code or data. Whatever they seem to refer to is protected, and none of them is changed.
    fn unknown_code(&mut self, gap: Range<u64>) {
        let code = self
            .binary
            .read(gap.start, gap.end - gap.start)
            .unwrap_or_default();
        if self.arch.is_padding(code) {
            return;
        }
        self.arch.decode(
            code,
            gap.start,
            &self.absolute.clone(),
            &mut |instruction| {
                if let Some(target) = instruction.branch_target() {
                    match self.parts.starting_at(target) {
                        Some(callee) => {
                            self.found.called.push(callee as u32);
                            if instruction.flow == Flow::Call(target) {
                                self.found.stray_calls.push(instruction);
                            }
                        }
                        None => {
                            self.found.landings.push(target);
                            self.found.stray_landings.push(target);
                        }
                    }
                }
                for operand in instruction.operands.iter().flatten() {
                    let part = self.parts.at(operand.target);
                    self.note_taker(&instruction, operand, part);
                    if part.is_none() {
                        self.found.stray_anchors.push(operand.target);
                        continue;
                    }
                    self.found.references.push(Reference {
                        target: operand.target,
                        place: instruction.address,
                        usage: match operand.is_access {
                            true => Use::Access,
                            false => Use::Suspect,
                        },
                    });
                }
            },
        );
        self.possible_references(code, gap.start);
    }

    /// For code in which decoding may have lost its footing.
    fn possible_references(&mut self, code: &[u8], address: u64) {
        self.arch.possible_references(code, address, &mut |found| {
            let (target, place) = (found.target, found.place);
            let is_start = self
                .parts
                .at(target)
                .map(|part| self.parts[part].start == target);
            match (found.is_branch, is_start) {
                (true, Some(false)) => self.found.landings.push(target),
                (false, Some(true)) => self.found.references.push(Reference {
                    target,
                    place,
                    usage: Use::Suspect,
                }),
                _ => {}
            }
        });
    }
}
