//! Everything in the input that may lead to its code, or give out an address of it.
//!
//! All code is decoded from first byte to last, whether or not any path reaches it, so nothing here depends on an idea
//! of where indirect jumps go.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use goblin::elf::SectionHeader;
use goblin::elf::reloc::{
    R_X86_64_32, R_X86_64_32S, R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_PC32,
    R_X86_64_PLT32, R_X86_64_RELATIVE,
};
use goblin::elf::sym::{STT_SECTION, STT_TLS};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::image::Image;
use super::relocations::{Relocation, Symbol};

mod sweep;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub target: u64,
    /// Where the bytes are that hold it.
    pub place: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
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

/// One bit for each byte of the file.
struct Marks(Vec<AtomicU64>);

pub struct Census<'a> {
    old: &'a Image<'a>,
    starts: Marks,
    landings: Marks,
    /// To code, ascending.
    references: Vec<Reference>,
    /// The data addresses that anything refers to, ascending.
    pub anchors: Vec<u64>,
    /// The instructions that come by a function's address, each with that address.
    pub takers: Vec<(u64, u64)>,
    /// The `nop`s of a jump's size that align nothing, and so are there to be replaced.
    pub patch_sites: Vec<u64>,
    /// By place.
    loader_s: Vec<Relocation>,
    /// The code that unwind entries and symbols describe, ascending.
    functions: Vec<Range<u64>>,
    /// For each, whether a call of it may return, once that is asked.
    pub comebacks: Vec<OnceLock<bool>>,
    /// The calls of functions from outside any, each with the byte after it.
    pub stray_calls: Vec<Range<u64>>,
    /// The functions' starts that a pointer may hold.
    pub pointed_at: Vec<u64>,
    /// The starts that follow something other than padding after the end of a function.
    crowded: FxHashSet<u64>,
}

impl Marks {
    fn new(image: &Image) -> Self {
        let words = image
            .loads
            .iter()
            .map(|load| load.file_range().end / 64 + 1);
        Self((0..words.max().unwrap_or(0)).map(|_| 0.into()).collect())
    }

    fn set(&self, offset: u64) {
        self.0[offset as usize / 64].fetch_or(1 << (offset % 64), Relaxed);
    }

    fn has(&self, offset: u64) -> bool {
        self.0[offset as usize / 64].load(Relaxed) >> (offset % 64) & 1 != 0
    }
}

impl<'a> Census<'a> {
    /// `described` is the code of the unwind entries.
    pub fn take(
        old: &'a Image<'a>,
        described: Vec<Range<u64>>,
        release_pages: &(dyn Fn() + Sync),
    ) -> Self {
        let functions = with_symbols(old, described);
        let mut census = Self {
            comebacks: functions.iter().map(|_| OnceLock::new()).collect(),
            stray_calls: Vec::new(),
            old,
            starts: Marks::new(old),
            landings: Marks::new(old),
            references: Vec::new(),
            anchors: Vec::new(),
            takers: Vec::new(),
            patch_sites: Vec::new(),
            loader_s: Vec::new(),
            functions,
            pointed_at: Vec::new(),
            crowded: FxHashSet::default(),
        };
        let mut loader_s = old.loader_relocations();
        loader_s.par_sort_by_key(|relocation| relocation.place);
        census.read_loader_relocations(&loader_s);
        census.loader_s = loader_s;
        let addresses = census.read_linker_relocations();
        let symbols = old.symbols().iter().chain(old.dynamic_symbols().iter());
        (symbols.filter(Symbol::is_function)).for_each(|symbol| census.land(symbol.address));
        release_pages();
        let mut tables = census.sweep(addresses.as_ref(), release_pages);
        census.references.par_sort_unstable();
        for list in [&mut census.anchors, &mut tables] {
            list.par_sort_unstable();
            list.dedup();
        }
        tables
            .par_iter()
            .for_each(|&table| census.read_table(table));

        let exported = old.dynamic_symbols().iter().filter(|it| it.is_function());
        let mut pointed_at: Vec<_> = (census.references.iter().map(|it| it.target))
            .chain(exported.map(|symbol| symbol.address))
            .filter(|&address| census.is_function_start(address))
            .collect();
        pointed_at.sort_unstable();
        pointed_at.dedup();
        census.pointed_at = pointed_at;
        census
    }

    pub fn references(&self, targets: Range<u64>) -> &[Reference] {
        let before = |end| self.references.partition_point(|it| it.target < end);
        &self.references[before(targets.start)..before(targets.end.max(targets.start))]
    }

    /// Whether bytes that start in `places` hold `target` as an address that can be changed.
    pub fn is_address(&self, target: u64, places: Range<u64>) -> bool {
        let first =
            (self.references).partition_point(|it| (it.target, it.place) < (target, places.start));
        (self.references[first..].iter())
            .take_while(|it| it.target == target && it.place < places.end)
            .any(|it| matches!(it.kind, Kind::Operand | Kind::Word))
    }

    /// The words of data that surely point into code, each with its target.
    pub fn pointers(&self) -> impl Iterator<Item = (u64, u64)> {
        let relative = self
            .loader_s
            .iter()
            .filter(|it| it.kind == R_X86_64_RELATIVE);
        let words = self.references.iter().filter(|it| it.kind == Kind::Word);
        (relative.map(|it| (it.place, it.addend))).chain(words.map(|it| (it.place, it.target)))
    }

    fn loader_s_at(&self, place: u64) -> Option<&Relocation> {
        let found = self.loader_s.binary_search_by_key(&place, |it| it.place);
        Some(&self.loader_s[found.ok()?])
    }

    /// The address in this file that the word at `place` holds for as long as the program runs.
    pub fn sealed_pointer(&self, place: u64) -> Option<u64> {
        match self.loader_s_at(place) {
            _ if !self.old.is_in_relro(place) && !self.old.is_constant(place) => None,
            Some(relocation) => (relocation.kind == R_X86_64_RELATIVE).then_some(relocation.addend),
            None => self.old.u64_at(place).filter(|_| self.old.is_fixed()),
        }
    }

    /// The address in this file that the word at `place` may hold when the program starts.
    fn first_pointer(&self, place: u64) -> Option<u64> {
        if self.old.is_fixed() {
            return self.old.u64_at(place);
        }
        let relocation = self.loader_s_at(place)?;
        match relocation.kind {
            R_X86_64_RELATIVE => Some(relocation.addend),
            R_X86_64_GLOB_DAT | R_X86_64_64 if relocation.addend == 0 => {
                Some(self.old.dynamic_symbols().get(relocation.symbol)?.address)
            }
            _ => None,
        }
    }

    pub fn is_instruction_start(&self, address: u64) -> bool {
        (self.old.offset_of(address)).is_some_and(|offset| self.starts.has(offset))
    }

    /// Whether a branch, a function's start or an entry of something like a jump table leads here.
    pub fn is_landing(&self, address: u64) -> bool {
        (self.old.offset_of(address)).is_some_and(|offset| self.landings.has(offset))
    }

    /// Whether anything but padding lies between `entry` and the end of the function before it.
    pub fn has_prefix(&self, entry: u64) -> bool {
        self.crowded.contains(&entry)
    }

    pub fn function_index(&self, address: u64) -> Option<usize> {
        (address < self.functions.last()?.end).then_some(())?;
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
        inner.any(|it| it.kind == Kind::Operand || (it.kind == Kind::Word && !self.old.is_fixed()))
    }

    fn is_function_start(&self, address: u64) -> bool {
        (self.function_at(address)).is_some_and(|code| code.start == address)
    }

    fn land(&self, address: u64) {
        if let Some(offset) = self.old.offset_of(address) {
            self.landings.set(offset);
        }
    }

    fn add(&mut self, target: u64, place: u64, kind: Kind) {
        match self.function_at(target) {
            Some(_) => self.references.push(Reference {
                target,
                place,
                kind,
            }),
            None => self.anchors.push(target),
        }
    }

    /// Takes the 32-bit words from `table` on for distances from it, as long as they lead to code.
    fn read_table(&self, table: u64) {
        let later = self.anchors.partition_point(|&anchor| anchor <= table);
        let end = self.anchors.get(later).copied().unwrap_or(u64::MAX);
        (table..end.saturating_sub(3))
            .step_by(4)
            .map_while(|place| Some(table.wrapping_add_signed(self.old.i32_at(place)?)))
            .take_while(|&target| self.function_at(target).is_some())
            .for_each(|target| self.land(target));
    }

    fn read_loader_relocations(&mut self, relocations: &[Relocation]) {
        let symbols = self.old.dynamic_symbols();
        for &Relocation {
            place,
            kind,
            symbol,
            addend,
            addend_place,
        } in relocations
        {
            let symbol = symbols
                .get(symbol)
                .filter(|it| it.is_defined && it.kind != STT_TLS);
            match (kind, symbol) {
                (R_X86_64_RELATIVE, _) => {
                    self.add(addend, addend_place, Kind::Word);
                    // Some linkers also store the value where the loader will put it.
                    if place != addend_place
                        && self.old.is_code(addend)
                        && self.old.u64_at(place) == Some(addend)
                    {
                        self.add(addend, place, Kind::Word);
                    }
                }
                (R_X86_64_IRELATIVE, _) => self.add(addend, place, Kind::Pinned),
                (_, Some(symbol)) if addend != 0 => {
                    self.add(symbol.address, place, Kind::Pinned);
                    self.add(symbol.address.wrapping_add(addend), place, Kind::Pinned);
                }
                _ => {}
            }
        }
    }

    /// For code at a fixed address, gives the places of the numbers in it that are addresses of code, if the linker
    /// kept the relocations that tell.
    fn read_linker_relocations(&mut self) -> Option<FxHashSet<u64>> {
        let (old, tables) = (self.old, self.old.linker_tables());
        let (mut addresses, symbols) = (FxHashSet::default(), old.symbols());
        for table in &tables {
            let is_in_code = old.sections[table.sh_info as usize].is_executable();
            old.each_relocation(
                table,
                |Relocation {
                     place,
                     kind,
                     symbol,
                     addend,
                     ..
                 }| {
                    let is_absolute = matches!(kind, R_X86_64_64 | R_X86_64_32 | R_X86_64_32S);
                    // In an instruction, a distance counts from the end of its field.
                    let is_offset = kind == R_X86_64_PC32 && is_in_code && addend as i64 != -4;
                    if kind == R_X86_64_PLT32
                        || !(old.is_fixed() || is_offset || (is_absolute && addend != 0))
                    {
                        return;
                    }
                    let names_code =
                        |it: &Symbol| it.kind != STT_TLS && old.is_in_code_section(it.address);
                    let Some(symbol) = symbols.get(symbol).filter(names_code) else {
                        return;
                    };
                    let target = symbol.address.wrapping_add(addend);
                    addresses.extend((is_in_code && old.is_fixed()).then_some(place));
                    let is_lea = || old.from(place.wrapping_sub(2)).first() == Some(&0x8d);
                    if symbol.kind != STT_SECTION
                        && ((is_absolute && addend != 0) || (is_offset && is_lea()))
                    {
                        for pinned in [
                            symbol.address,
                            target.wrapping_add(4 * u64::from(is_offset)),
                        ] {
                            if self.is_function_start(pinned) {
                                self.add(pinned, place, Kind::Pinned);
                            }
                        }
                    }
                    if is_absolute
                        && !is_in_code
                        && old.is_fixed()
                        && self.loader_s_at(place).is_none()
                    {
                        self.add(
                            target,
                            place,
                            if kind == R_X86_64_64 {
                                Kind::Word
                            } else {
                                Kind::Pinned
                            },
                        );
                    }
                },
            );
        }
        // The linker keeps no relocations for the GOT, which it fills itself.
        let (kind, prefix): (_, &[u8]) = match tables.is_empty() {
            true => (Kind::Maybe, b""),
            false => (Kind::Word, b".got"),
        };
        let is_searched = |section: &&SectionHeader| {
            old.is_fixed() && old.is_data(section) && old.name_of(section).starts_with(prefix)
        };
        let sections = old.sections.iter().filter(is_searched);
        for (place, word) in sections.flat_map(|section| old.words(section)) {
            if self.function_at(word).is_some() && self.loader_s_at(place).is_none() {
                self.add(word, place, kind);
            }
        }
        (!tables.is_empty()).then_some(addresses)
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
    described
}
