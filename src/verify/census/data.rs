//! The references that decoding can't find or judge: those that relocations show, and the words of data.

use goblin::elf::SectionHeader;
use goblin::elf::sym::{STT_SECTION, STT_TLS};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{Census, Reference, ReferenceKind};
use crate::verify::relocations::{Relocation, RelocationKind, Symbol, Symbols, parts_of_table};

/// What a part of the linker's relocations shows.
#[derive(Default)]
struct Shown {
    references: Vec<Reference>,
    /// See [`Census::read_linker_relocations`].
    places: Vec<u64>,
}

impl Census<'_> {
    pub(super) fn read_loader_relocations(&mut self, relocations: &[Relocation]) {
        let symbols = self.old.dynamic_symbols();
        for relocation in relocations {
            let Relocation { place, addend, .. } = *relocation;
            let symbol = symbols.get(relocation.symbol);
            let symbol = symbol.filter(|it| it.is_defined && it.kind != STT_TLS);
            match (relocation.kind, symbol) {
                (RelocationKind::Relative, _) => {
                    self.add(addend, relocation.addend_place, ReferenceKind::Word);
                    // Some linkers also store the value where the loader will put it.
                    if place != relocation.addend_place
                        && self.old.is_code(addend)
                        && self.old.u64_at(place) == Some(addend)
                    {
                        self.add(addend, place, ReferenceKind::Word);
                    }
                }
                (RelocationKind::Resolved, _) => self.add(addend, place, ReferenceKind::Pinned),
                (_, Some(symbol)) if addend != 0 => {
                    for pinned in [symbol.address, symbol.address.wrapping_add(addend)] {
                        self.add(pinned, place, ReferenceKind::Pinned);
                    }
                }
                _ => {}
            }
        }
    }

    /// For code at a fixed address, gives the places of the numbers in it that are addresses of code, if the linker
    /// kept the relocations that tell.
    pub(super) fn read_linker_relocations(&mut self) -> Option<FxHashSet<u64>> {
        let (old, tables) = (self.old, self.old.linker_tables());
        let symbols = old.symbols();
        let read = |table: SectionHeader| {
            let is_in_code = old.sections[table.sh_info as usize].is_executable();
            let mut shown = Shown::default();
            old.each_relocation(&table, |relocation| {
                let found = &mut shown.references;
                let names_code =
                    self.read_linker_relocation(&relocation, symbols, is_in_code, found);
                if names_code && is_in_code && old.is_fixed() {
                    shown.places.push(relocation.place);
                }
            });
            shown
        };
        let parts: Vec<_> = tables.iter().copied().flat_map(parts_of_table).collect();
        let mut relocated = FxHashSet::default();
        for shown in parts.into_par_iter().map(read).collect::<Vec<_>>() {
            relocated.extend(shown.places);
            (shown.references.into_iter()).for_each(|it| self.add(it.target, it.place, it.kind));
        }
        (!tables.is_empty()).then_some(relocated)
    }

    /// Gives whether it names code in a way that the census needs.
    fn read_linker_relocation(
        &self,
        relocation: &Relocation,
        symbols: Symbols,
        is_in_code: bool,
        found: &mut Vec<Reference>,
    ) -> bool {
        use RelocationKind::{Absolute32, Absolute64, Call, Distance};
        let (old, place, kind) = (self.old, relocation.place, relocation.kind);
        let is_absolute = matches!(kind, Absolute64 | Absolute32);
        // How far from its symbol it leads.
        let offset = match kind {
            Absolute64 | Absolute32 => relocation.addend,
            Distance if is_in_code => relocation.addend.wrapping_add(old.abi.distance_bias),
            _ => 0,
        };
        if kind == Call || (offset == 0 && !old.is_fixed()) {
            return false;
        }
        let names_code = |it: &Symbol| it.kind != STT_TLS && old.is_in_code_section(it.address);
        let Some(symbol) = symbols.get(relocation.symbol).filter(names_code) else {
            return false;
        };
        let target = symbol.address.wrapping_add(offset);
        let mut add = |target, kind| {
            found.push(Reference {
                target,
                place,
                kind,
            })
        };
        if offset != 0
            && symbol.kind != STT_SECTION
            && (is_absolute || old.isa.takes_address(old, place))
        {
            for pinned in [symbol.address, target] {
                if self.is_function_start(pinned) {
                    add(pinned, ReferenceKind::Pinned);
                }
            }
        }
        if is_absolute && !is_in_code && old.is_fixed() && self.relocation_at(place).is_none() {
            match kind {
                Absolute64 => add(target, ReferenceKind::Word),
                _ => add(target, ReferenceKind::Pinned),
            }
        }
        true
    }

    /// In a file at a fixed address, any word may be a pointer that the linker filled in. If it kept its relocations,
    /// they show all but those of the GOT.
    pub(super) fn read_words(&mut self, has_linker_relocations: bool) {
        let old = self.old;
        let (kind, prefix): (_, &[u8]) = match has_linker_relocations {
            true => (ReferenceKind::Word, b".got"),
            false => (ReferenceKind::Maybe, b""),
        };
        let is_searched = |section: &&SectionHeader| {
            old.is_fixed() && old.is_data(section) && old.name_of(section).starts_with(prefix)
        };
        let sections = old.sections.iter().filter(is_searched);
        for (place, word) in sections.flat_map(|section| old.words(section)) {
            if self.function_at(word).is_some() && self.relocation_at(place).is_none() {
                self.add(word, place, kind);
            }
        }
    }

    /// Takes the 32-bit words from `table` on for distances from it, as long as they lead to code and nothing else
    /// refers to them.
    pub(super) fn read_table(&self, table: u64) {
        let later = self.anchors.partition_point(|&other| other <= table);
        let end = self.anchors.get(later).copied().unwrap_or(u64::MAX);
        (table..end.saturating_sub(3))
            .step_by(4)
            .map_while(|place| Some(table.wrapping_add_signed(self.old.i32_at(place)?)))
            .take_while(|&target| self.function_at(target).is_some())
            .for_each(|target| self.mark_branch_target(target));
    }
}
