//! The census: everything in the input that may lead to its code, or give out an address of it.
//!
//! To overwrite old code or to change a function's address is safe only if *nothing* else leads there, so the rules on
//! those need a list of all that does. Following the program's paths would miss, say, a branch in a case of a switch
//! whose table was not understood. So all code is decoded from first byte to last, whether or not any path reaches it,
//! and all relocations are read. An entry too many can only make verification fail.

mod data;
mod marks;
mod returns;
mod sweep;

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use sweep::{Ending, Operand, Sweep};

use self::marks::Marks;
use super::image::Image;
use super::relocations::{Relocation, RelocationKind, Symbol};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub target: u64,
    /// Where the bytes are that hold it.
    pub place: u64,
    pub kind: ReferenceKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    /// An instruction takes the address.
    Operand,
    /// A word of data holds it, by the evidence of a relocation.
    Word,
    /// It is used in a way that can't follow the code.
    Pinned,
    /// A number that equals it, or bytes outside any function that decode as a use of it.
    Maybe,
    /// An instruction reads or writes the bytes there.
    Access,
}

/// An instruction that comes by a function's address, as an operand or by a load.
pub struct TakenAddress {
    pub instruction: u64,
    pub entry: u64,
}

pub struct Census<'a> {
    old: &'a Image<'a>,
    instruction_starts: Marks,
    /// See [`Sweep::note_plain`].
    plain_starts: Marks,
    /// The plain instructions that neither read nor change a flag, if they are wanted.
    flagless_starts: Marks,
    call_starts: Marks,
    branch_targets: Marks,
    /// To code, ascending.
    references: Vec<Reference>,
    /// The data addresses that anything refers to, ascending.
    pub anchors: Vec<u64>,
    pub taken: Vec<TakenAddress>,
    /// See [`Sweep::note_patch_site`].
    pub patch_sites: Vec<u64>,
    /// The loader's, by place.
    relocations: Vec<Relocation>,
    /// The code that unwind entries and symbols describe, ascending.
    functions: Vec<Range<u64>>,
    /// For each, whether a call of it may return, once that is asked.
    returns: Vec<OnceLock<bool>>,
    /// The calls of functions from outside any, each with the byte after it.
    pub stray_calls: Vec<Range<u64>>,
    /// The functions' starts that a pointer may hold.
    pub pointed_at: Vec<u64>,
    /// The addresses of the functions in `.dynsym`, ascending.
    pub exported: Vec<u64>,
    /// The starts that follow something other than padding after the end of a function.
    prefixed: FxHashSet<u64>,
}

impl<'a> Census<'a> {
    /// `described` is the code of the unwind entries. `finds_flagless` pays where there are many questions about the flags.
    pub fn take(
        old: &'a Image<'a>,
        described: Vec<Range<u64>>,
        finds_flagless: bool,
        release_pages: &(dyn Fn() + Sync),
    ) -> Self {
        let (
            functions,
            [
                instruction_starts,
                plain_starts,
                call_starts,
                branch_targets,
            ],
        ) = rayon::join(
            || with_symbols(old, described),
            || std::array::from_fn(|_| Marks::new(old)),
        );
        let mut census = Self {
            returns: functions.iter().map(|_| OnceLock::new()).collect(),
            stray_calls: Vec::new(),
            old,
            instruction_starts,
            plain_starts,
            flagless_starts: match finds_flagless {
                true => Marks::new(old),
                false => Marks::default(),
            },
            call_starts,
            branch_targets,
            references: Vec::new(),
            anchors: Vec::new(),
            taken: Vec::new(),
            patch_sites: Vec::new(),
            relocations: Vec::new(),
            functions,
            pointed_at: Vec::new(),
            exported: Vec::new(),
            prefixed: FxHashSet::default(),
        };
        let mut relocations = old.loader_relocations();
        relocations.par_sort_by_key(|relocation| relocation.place);
        census.read_loader_relocations(&relocations);
        census.relocations = relocations;
        let relocated = census.read_linker_relocations();
        census.read_words(relocated.is_some());
        let symbols = old.symbols().iter().chain(old.dynamic_symbols().iter());
        (symbols.filter(Symbol::is_function))
            .for_each(|symbol| census.mark_branch_target(symbol.address));
        release_pages();
        let mut tables = census.sweep(relocated.as_ref(), release_pages);
        census.references.par_sort_unstable();
        for list in [&mut census.anchors, &mut tables] {
            list.par_sort_unstable();
            list.dedup();
        }
        tables
            .par_iter()
            .for_each(|&table| census.read_table(table));

        let exported = old.dynamic_symbols().iter().filter(|it| it.is_function());
        census.exported = exported.map(|symbol| symbol.address).collect();
        census.exported.sort_unstable();
        let mut pointed_at: Vec<_> = (census.references.iter().map(|it| it.target))
            .chain(census.exported.iter().copied())
            .filter(|&address| census.is_function_start(address))
            .collect();
        pointed_at.sort_unstable();
        pointed_at.dedup();
        census.pointed_at = pointed_at;
        census
    }

    /// Whether a function is exported, or its address surely taken.
    pub fn is_pointed_at(&self, entry: u64) -> bool {
        let mut references = self.references(entry..entry + 1).iter();
        references.any(|it| matches!(it.kind, ReferenceKind::Operand | ReferenceKind::Word))
            || self.exported.binary_search(&entry).is_ok()
    }

    pub fn references(&self, targets: Range<u64>) -> &[Reference] {
        let rest = &self.references[self
            .references
            .partition_point(|it| it.target < targets.start)..];
        // Most ranges have none.
        match rest.first() {
            Some(first) if first.target < targets.end => {
                &rest[..rest.partition_point(|it| it.target < targets.end)]
            }
            _ => &[],
        }
    }

    /// The addresses between the last target of a reference below `address` and the next.
    pub fn unreferenced_around(&self, address: u64) -> Range<u64> {
        let (earlier, later) =
            (self.references).split_at(self.references.partition_point(|it| it.target < address));
        earlier.last().map_or(0, |it| it.target + 1)..later.first().map_or(u64::MAX, |it| it.target)
    }

    /// Whether bytes that start in `places` hold `target` as an address that can be changed.
    pub fn is_address(&self, target: u64, places: Range<u64>) -> bool {
        let first =
            (self.references).partition_point(|it| (it.target, it.place) < (target, places.start));
        (self.references[first..].iter())
            .take_while(|it| it.target == target && it.place < places.end)
            .any(|it| matches!(it.kind, ReferenceKind::Operand | ReferenceKind::Word))
    }

    /// The places of the words of data that surely point into code, each with its target.
    pub fn pointers(&self) -> impl Iterator<Item = (u64, u64)> {
        let relative = self
            .relocations
            .iter()
            .filter(|it| it.kind == RelocationKind::Relative);
        let words = self
            .references
            .iter()
            .filter(|it| it.kind == ReferenceKind::Word);
        (relative.map(|it| (it.place, it.addend))).chain(words.map(|it| (it.place, it.target)))
    }

    fn relocation_at(&self, place: u64) -> Option<&Relocation> {
        let found = self.relocations.binary_search_by_key(&place, |it| it.place);
        Some(&self.relocations[found.ok()?])
    }

    /// The address in this file that the word at `place` holds for as long as the program runs.
    pub fn sealed_pointer(&self, place: u64) -> Option<u64> {
        match self.relocation_at(place) {
            _ if !self.old.is_in_relro(place) && !self.old.is_constant(place) => None,
            Some(relocation) => {
                (relocation.kind == RelocationKind::Relative).then_some(relocation.addend)
            }
            None => self.old.u64_at(place).filter(|_| self.old.is_fixed()),
        }
    }

    /// The address in this file that the word at `place` may hold when the program starts.
    fn first_pointer(&self, place: u64) -> Option<u64> {
        if self.old.is_fixed() {
            return self.old.u64_at(place);
        }
        let relocation = self.relocation_at(place)?;
        match relocation.kind {
            RelocationKind::Relative => Some(relocation.addend),
            RelocationKind::Slot | RelocationKind::Absolute64 if relocation.addend == 0 => {
                Some(self.old.dynamic_symbols().get(relocation.symbol)?.address)
            }
            _ => None,
        }
    }

    pub fn is_instruction_start(&self, address: u64) -> bool {
        (self.old.offset_of(address)).is_some_and(|offset| self.instruction_starts.has(offset))
    }

    pub fn is_plain(&self, address: u64) -> bool {
        (self.old.offset_of(address)).is_some_and(|offset| self.plain_starts.has(offset))
    }

    /// The addresses of the calls in `code`.
    pub fn calls(&self, code: Range<u64>) -> impl Iterator<Item = u64> {
        let first = self.old.offset_of(code.start);
        let offsets = first.map_or(0..0, |first| first..first + (code.end - code.start));
        let start = offsets.start;
        (self.call_starts.within(offsets)).map(move |offset| code.start + (offset - start))
    }

    /// The last of the plain instructions in a row from `address` that have nothing to do with the flags, or of the
    /// first few. `None` if there are none.
    #[inline]
    pub fn last_flagless(&self, address: u64) -> Option<Range<u64>> {
        let offset = self.old.offset_of(address)?;
        let flagless = Some(self.flagless_starts.window(offset)).filter(|bits| bits & 1 != 0)?;
        let starts = self.instruction_starts.window(offset);
        let end = (starts & !flagless | 1 << starts.checked_ilog2()?).trailing_zeros();
        let last = (starts & ((1 << end) - 1)).checked_ilog2()?;
        Some(address + u64::from(last)..address + u64::from(end))
    }

    /// The sizes of the [plain](Sweep::note_plain) instructions in a row from `offset` in the file, or of the first few.
    #[inline]
    pub fn plain_sizes(&self, offset: u64) -> impl Iterator<Item = usize> + use<> {
        let mut plain = self.plain_starts.window(offset);
        let mut starts = self.instruction_starts.window(offset);
        std::iter::from_fn(move || {
            let size = (starts & !1).trailing_zeros();
            (plain & 1 != 0 && size < u64::BITS).then(|| {
                (plain, starts) = (plain >> size, starts >> size);
                size as usize
            })
        })
    }

    /// Whether a branch, a function's start or an entry of something like a jump table leads here.
    pub fn is_branch_target(&self, address: u64) -> bool {
        (self.old.offset_of(address)).is_some_and(|offset| self.branch_targets.has(offset))
    }

    /// Whether anything but padding lies between `entry` and the end of the function before it.
    pub fn has_prefix(&self, entry: u64) -> bool {
        self.prefixed.contains(&entry)
    }

    pub fn function_index(&self, address: u64) -> Option<usize> {
        (self.functions.first()?.start..self.functions.last()?.end)
            .contains(&address)
            .then_some(())?;
        let index = self.functions.partition_point(|code| code.end <= address);
        self.functions
            .get(index)?
            .contains(&address)
            .then_some(index)
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.functions[self.function_index(address)?].clone())
    }

    pub fn functions(&self) -> &[Range<u64>] {
        &self.functions
    }

    /// Whether the function around `address` surely has inner addresses that are used as values.
    pub fn has_labels(&self, address: u64) -> bool {
        let code = self.function_at(address).unwrap_or_default();
        let mut inner = self.references(code.start + 1..code.end).iter();
        inner.any(|it| {
            it.kind == ReferenceKind::Operand
                || (it.kind == ReferenceKind::Word && !self.old.is_fixed())
        })
    }

    fn is_function_start(&self, address: u64) -> bool {
        (self.function_at(address)).is_some_and(|code| code.start == address)
    }

    fn mark_branch_target(&self, address: u64) {
        if let Some(offset) = self.old.offset_of(address) {
            self.branch_targets.set(offset);
        }
    }

    fn add(&mut self, target: u64, place: u64, kind: ReferenceKind) {
        match self.function_at(target) {
            Some(_) => self.references.push(Reference {
                target,
                place,
                kind,
            }),
            None => self.anchors.push(target),
        }
    }
}

/// Adds the functions that only symbols describe, and leaves out the PLT. The result ascends without overlaps.
fn with_symbols(old: &Image, mut described: Vec<Range<u64>>) -> Vec<Range<u64>> {
    let sections: Vec<_> = old.own_code().collect();
    let section_end = |address| {
        let section = sections.iter().find(|code| code.contains(&address));
        section.map(|code| code.end)
    };
    described.retain(|code| section_end(code.start).is_some_and(|end| code.end <= end));
    described.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = kept.end.max(if overlaps { next.end } else { 0 });
        overlaps
    });
    let is_described = |address| {
        let index = described.partition_point(|code| code.end <= address);
        (described.get(index)).is_some_and(|code| code.contains(&address))
    };
    let mut named: Vec<_> = (old.symbols().iter().chain(old.dynamic_symbols().iter()))
        .filter(|symbol| symbol.is_function() && !is_described(symbol.address))
        .map(|symbol| (symbol.address, std::cmp::Reverse(symbol.size)))
        .collect();
    named.sort_unstable();
    named.dedup_by_key(|&mut (address, _)| address);
    described.extend(named.into_iter().filter_map(|(start, size)| {
        let own_end = start.saturating_add(if size.0 == 0 { u64::MAX } else { size.0 });
        Some(start..own_end.min(section_end(start)?))
    }));
    described.par_sort_unstable_by_key(|code| code.start);
    for index in 1..described.len() {
        described[index - 1].end = described[index - 1].end.min(described[index].start);
    }
    debug_assert!(described.is_sorted_by(|a, b| a.end <= b.start));
    described
}
