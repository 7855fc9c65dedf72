//! Has the input's code decoded in a straight line, and keeps account of what its instructions refer to.
//!
//! Decoding starts afresh at each function and each gap between two, so that data in one *stretch* can't put the next
//! out of step.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{Census, Reference, ReferenceKind, TakenAddress};
use crate::verify::image::Image;

const STRETCHES_PER_TASK: usize = 512;
const TASKS_PER_RELEASE: usize = 64;

/// A function, or the gap between two.
struct Stretch {
    code: Range<u64>,
    is_function: bool,
}

/// What a stretch leaves before the code that follows it.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// It holds nothing but padding.
    Blank,
    /// A function's instruction that control doesn't pass, or needn't; and perhaps padding.
    Closed,
    /// Anything else, which may belong to the next function.
    Open,
}

/// An address that an instruction names, other than as the target of a branch.
pub struct Operand {
    pub instruction: u64,
    /// Where its field starts, as [`Isa::field_at`](crate::verify::isa::Isa::field_at) and relocations have it.
    pub place: u64,
    pub target: u64,
    /// [`ReferenceKind::Operand`] or [`ReferenceKind::Access`].
    pub kind: ReferenceKind,
    /// Otherwise it is a number, which only a relocation shows to be an address.
    pub is_relative: bool,
}

/// Takes note of what an instruction set finds in a stretch.
pub struct Sweep<'s> {
    pub old: &'s Image<'s>,
    /// The numbers that could be addresses. There are none unless the file is loaded at a fixed address.
    pub absolute: Range<u64>,
    pub is_function: bool,
    /// Whether it is of use to know the instructions that have nothing to do with the flags.
    pub wants_flagless: bool,
    census: &'s Census<'s>,
    /// The places of the numbers that are addresses of code, if relocations tell.
    relocated: Option<&'s FxHashSet<u64>>,
    /// The stretch's offset in the file.
    first_offset: u64,
    /// Instructions' starts are gathered for one word of the census's marks at a time, as an atomic step for each would
    /// cost as much as decoding.
    word: u64,
    starts: u64,
    plain_starts: u64,
    flagless_starts: u64,
    call_starts: u64,
    found: Found,
}

#[derive(Default)]
struct Found {
    references: Vec<Reference>,
    anchors: Vec<u64>,
    tables: Vec<u64>,
    taken: Vec<TakenAddress>,
    patch_sites: Vec<u64>,
    stray_calls: Vec<Range<u64>>,
    endings: Vec<Ending>,
}

impl Census<'_> {
    /// Gives the addresses that may be those of jump tables.
    pub(super) fn sweep(
        &mut self,
        relocated: Option<&FxHashSet<u64>>,
        release_pages: &(dyn Fn() + Sync),
    ) -> Vec<u64> {
        let stretches = self.stretches();
        let loads = self.old.loads.iter().map(|load| load.vm_range());
        let absolute = loads
            .reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
            .filter(|_| self.old.is_fixed())
            .map_or(0..0, |all| all.start as u64..all.end as u64);
        let sweep_some = |(number, stretches): (usize, &[Stretch])| {
            if (number + 1) % TASKS_PER_RELEASE == 0 {
                release_pages();
            }
            let mut sweep = Sweep {
                old: self.old,
                absolute: absolute.clone(),
                is_function: false,
                wants_flagless: self.flagless_starts.has_room(),
                census: self,
                relocated,
                first_offset: 0,
                word: 0,
                starts: 0,
                plain_starts: 0,
                flagless_starts: 0,
                call_starts: 0,
                found: Found::default(),
            };
            for stretch in stretches {
                let ending = sweep.stretch(stretch);
                sweep.found.endings.push(ending);
            }
            sweep.found
        };
        let tasks: Vec<_> = (stretches.par_chunks(STRETCHES_PER_TASK))
            .enumerate()
            .with_max_len(1)
            .map(sweep_some)
            .collect();
        let (mut tables, mut endings) = (Vec::new(), Vec::new());
        for mut found in tasks {
            self.references.append(&mut found.references);
            self.anchors.append(&mut found.anchors);
            self.taken.append(&mut found.taken);
            self.patch_sites.append(&mut found.patch_sites);
            self.stray_calls.append(&mut found.stray_calls);
            tables.append(&mut found.tables);
            endings.append(&mut found.endings);
        }
        self.find_prefixes(&stretches, &endings);
        tables
    }

    fn stretches(&self) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        let mut add = |code: Range<u64>, is_function| {
            stretches.extend((!code.is_empty()).then_some(Stretch { code, is_function }));
        };
        for section in self.old.own_code() {
            let before = |end| self.functions.partition_point(|code| code.start < end);
            let mut next = section.start;
            for code in &self.functions[before(section.start)..before(section.end)] {
                add(next..code.start, false);
                add(code.clone(), true);
                next = code.end;
            }
            add(next..section.end, false);
        }
        stretches
    }

    fn find_prefixes(&mut self, stretches: &[Stretch], endings: &[Ending]) {
        debug_assert_eq!(stretches.len(), endings.len());
        let (mut open_at, mut sections) = (None, self.old.own_code().peekable());
        for (Stretch { code, .. }, &ending) in stretches.iter().zip(endings) {
            while sections.next_if(|it| it.start <= code.start).is_some() {
                open_at = None;
            }
            let has_prefix = open_at == Some(code.start);
            self.prefixed.extend(has_prefix.then_some(code.start));
            let is_open = ending == Ending::Open || (ending == Ending::Blank && has_prefix);
            open_at = is_open.then_some(code.end);
        }
    }
}

impl Sweep<'_> {
    fn stretch(&mut self, stretch: &Stretch) -> Ending {
        let (old, start) = (self.old, stretch.code.start);
        let Some((bytes, offset)) = old.range(stretch.code.clone()).zip(old.offset_of(start))
        else {
            return Ending::Open;
        };
        if stretch.is_function {
            self.census.branch_targets.set(offset);
        }
        self.is_function = stretch.is_function;
        (self.first_offset, self.word) = (offset, offset / 64);
        let ending = old.isa.sweep(bytes, start, self);
        self.flush_starts();
        ending
    }

    #[inline]
    fn flush_starts(&mut self) {
        let (census, word) = (self.census, self.word);
        (census.instruction_starts).set_in_word(word, std::mem::take(&mut self.starts));
        (census.plain_starts).set_in_word(word, std::mem::take(&mut self.plain_starts));
        (census.flagless_starts).set_in_word(word, std::mem::take(&mut self.flagless_starts));
        (census.call_starts).set_in_word(word, std::mem::take(&mut self.call_starts));
    }

    /// An instruction starts this far into the stretch.
    #[inline]
    pub fn note_instruction(&mut self, position: usize) {
        let offset = self.first_offset + position as u64;
        if offset / 64 != self.word {
            self.flush_starts();
            self.word = offset / 64;
        }
        self.starts |= 1 << (offset % 64);
    }

    /// The instruction that was last noted, at `position`, does the same wherever it stands, names no address, and goes
    /// on to the next, which is in the stretch. A copy of it needs no other proof than that it has its bytes.
    #[inline]
    pub fn note_plain(&mut self, position: usize, is_flagless: bool) {
        let offset = self.first_offset + position as u64;
        debug_assert_eq!(offset / 64, self.word);
        self.plain_starts |= 1 << (offset % 64);
        self.flagless_starts |= u64::from(is_flagless) << (offset % 64);
    }

    /// The instruction that was last noted, at `position`, is a call of any kind. Only a set that has proofs about
    /// return addresses needs this.
    #[inline]
    pub fn note_any_call(&mut self, position: usize) {
        self.call_starts |= 1 << ((self.first_offset + position as u64) % 64);
    }

    #[inline]
    pub fn note_branch(&mut self, target: u64) {
        self.census.mark_branch_target(target);
    }

    #[inline]
    pub fn note_call(&mut self, call: Range<u64>, target: u64) {
        self.note_branch(target);
        if !self.is_function && self.census.is_function_start(target) {
            self.found.stray_calls.push(call.start..call.end + 1);
        }
    }

    /// Padding of a jump's size that aligns nothing, and so is there to be replaced.
    pub fn note_patch_site(&mut self, address: u64) {
        self.found.patch_sites.push(address);
    }

    pub fn note_operand(&mut self, operand: Operand) {
        let Operand { place, target, .. } = operand;
        let Some(code) = self.census.function_at(target) else {
            return self.found.anchors.push(target);
        };
        let is_sure = match self.relocated {
            _ if operand.is_relative || !self.is_function => self.is_function,
            Some(places) if places.contains(&place) => true,
            Some(_) => return,
            None => false,
        };
        if operand.kind == ReferenceKind::Operand && code.start == target {
            self.found.taken.push(TakenAddress {
                instruction: operand.instruction,
                entry: target,
            });
        }
        self.found.references.push(Reference {
            target,
            place,
            kind: match is_sure {
                true => operand.kind,
                false => ReferenceKind::Maybe,
            },
        });
    }

    /// A jump table may start at `address`, with 32-bit distances from there for entries. Those of any other form
    /// each need [`Self::note_branch`].
    pub fn note_table(&mut self, address: u64) {
        if self.is_function && self.census.function_at(address).is_none() {
            self.found.tables.push(address);
        }
    }

    /// The instruction loads the word at `slot`. If that starts out as a function's address, it takes that address too.
    pub fn note_load(&mut self, instruction: u64, slot: u64) {
        let stored = self.census.first_pointer(slot);
        if let Some(entry) = stored.filter(|&entry| self.census.is_function_start(entry)) {
            self.found.taken.push(TakenAddress { instruction, entry });
        }
    }
}
