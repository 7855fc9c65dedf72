//! Everything in the input that may lead to its code, or give out an address of it.
//!
//! All code is decoded from first byte to last, whether or not any path reaches it, so nothing here depends on an idea
//! of where indirect jumps go.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use goblin::elf::SectionHeader;
use goblin::elf::reloc::{
    R_X86_64_32, R_X86_64_32S, R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_PLT32,
    R_X86_64_RELATIVE,
};
use goblin::elf::section_header::{
    SHT_FINI_ARRAY, SHT_INIT_ARRAY, SHT_PREINIT_ARRAY, SHT_PROGBITS,
};
use goblin::elf::sym::{STT_SECTION, STT_TLS};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::image::Image;
use super::relocations::Relocation;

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
    /// The code that unwind entries and symbols describe, ascending.
    functions: Vec<Range<u64>>,
    /// Their starts that a pointer may hold.
    pub pointed_at: Vec<u64>,
    /// The starts that follow something other than padding after the end of a function.
    crowded: FxHashSet<u64>,
}

/// What relocations say, which the sweep needs.
#[derive(Default)]
struct Evidence {
    /// In code at a fixed address, the places of the numbers that are addresses of code, if the linker told.
    addresses: Option<FxHashSet<u64>>,
    /// The addresses of code that the loader stores, by place.
    slots: FxHashMap<u64, u64>,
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
    pub fn take(old: &'a Image<'a>, described: Vec<Range<u64>>) -> Self {
        let mut census = Self {
            old,
            starts: Marks::new(old),
            landings: Marks::new(old),
            references: Vec::new(),
            anchors: Vec::new(),
            takers: Vec::new(),
            functions: with_symbols(old, described),
            pointed_at: Vec::new(),
            crowded: FxHashSet::default(),
        };
        let mut evidence = Evidence::default();
        let loader_s = old.loader_relocations();
        census.read_loader_relocations(&loader_s, &mut evidence);
        census.read_linker_relocations(&loader_s, &mut evidence);
        let mut tables = census.sweep(&evidence);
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

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let index = self.functions.partition_point(|code| code.end <= address);
        let found = self.functions.get(index)?;
        found.contains(&address).then(|| found.clone())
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

    fn read_loader_relocations(&mut self, relocations: &[Relocation], evidence: &mut Evidence) {
        let symbols = self.old.dynamic_symbols();
        for relocation in relocations {
            let symbol = symbols.get(relocation.symbol).filter(|it| it.is_defined);
            let stored = match (relocation.kind, symbol) {
                (R_X86_64_RELATIVE, _) => {
                    self.add(relocation.addend, relocation.addend_place, Kind::Word);
                    relocation.addend
                }
                (R_X86_64_IRELATIVE, _) => {
                    self.add(relocation.addend, relocation.addend_place, Kind::Pinned);
                    continue;
                }
                (_, Some(symbol)) if symbol.kind == STT_TLS => continue,
                (_, Some(symbol)) if relocation.addend != 0 => {
                    for target in [0, relocation.addend].map(|it| symbol.address.wrapping_add(it)) {
                        self.add(target, relocation.addend_place, Kind::Pinned);
                    }
                    continue;
                }
                (R_X86_64_GLOB_DAT | R_X86_64_64, Some(symbol)) => symbol.address,
                _ => continue,
            };
            if self.function_at(stored).is_some() {
                evidence.slots.insert(relocation.place, stored);
            }
        }
    }

    fn read_linker_relocations(&mut self, loader_s: &[Relocation], evidence: &mut Evidence) {
        let (old, tables) = (self.old, self.old.linker_tables());
        let loaded: FxHashSet<_> = match old.is_fixed() {
            true => loader_s.iter().map(|relocation| relocation.place).collect(),
            false => FxHashSet::default(),
        };
        let mut addresses = FxHashSet::default();
        let symbols = old.symbols();
        for table in &tables {
            let is_in_code = old.sections[table.sh_info as usize].is_executable();
            old.each_relocation(table, |relocation| {
                let is_absolute =
                    matches!(relocation.kind, R_X86_64_64 | R_X86_64_32 | R_X86_64_32S);
                if relocation.kind == R_X86_64_PLT32 || (!is_absolute && !old.is_fixed()) {
                    return;
                }
                let Some(symbol) = symbols.get(relocation.symbol).filter(|symbol| {
                    symbol.kind != STT_TLS && old.is_in_code_section(symbol.address)
                }) else {
                    return;
                };
                let (place, target) = (
                    relocation.place,
                    symbol.address.wrapping_add(relocation.addend),
                );
                addresses.extend((is_in_code && old.is_fixed()).then_some(place));
                if is_absolute && symbol.kind != STT_SECTION && relocation.addend != 0 {
                    self.add(symbol.address, place, Kind::Pinned);
                    self.add(target, place, Kind::Pinned);
                } else if is_absolute && !is_in_code && old.is_fixed() && !loaded.contains(&place) {
                    let is_word = relocation.kind == R_X86_64_64;
                    self.add(
                        target,
                        place,
                        if is_word { Kind::Word } else { Kind::Pinned },
                    );
                }
            });
        }
        if !old.is_fixed() {
            return;
        }
        // The linker keeps no relocations for the GOT, which it fills itself.
        let (kind, prefix): (_, &[u8]) = match tables.is_empty() {
            true => (Kind::Maybe, b""),
            false => (Kind::Word, b".got"),
        };
        evidence.addresses = (!tables.is_empty()).then_some(addresses);
        let is_searched = |section: &&SectionHeader| {
            old.is_data(section) && old.name_of(section).starts_with(prefix)
        };
        for section in old.sections.iter().filter(is_searched) {
            let end = (section.sh_addr + section.sh_size).saturating_sub(7);
            for place in (section.sh_addr.next_multiple_of(8)..end).step_by(8) {
                let Some(word) = old.u64_at(place) else {
                    break;
                };
                if self.function_at(word).is_some() && !loaded.contains(&place) {
                    self.add(word, place, kind);
                }
            }
        }
    }
}

impl Image<'_> {
    /// Whether the section holds the program's own data.
    pub fn is_data(&self, section: &SectionHeader) -> bool {
        let has_content = matches!(
            section.sh_type,
            SHT_PROGBITS | SHT_INIT_ARRAY | SHT_FINI_ARRAY | SHT_PREINIT_ARRAY
        );
        has_content
            && section.is_alloc()
            && !section.is_executable()
            && !self.name_of(section).starts_with(b".eh_frame")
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
