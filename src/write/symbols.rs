//! Rewrites the symbol tables. A function `f` that moved becomes `f`, `f.warm` and `f.cold`; its old body becomes
//! `f.old`, and a fragment that the compiler had split off `f.old.cold`.

use object::{elf, pod};
use rayon::prelude::*;

use super::Changes;
use super::contents::Contents;
use super::sections::SectionTable;
use crate::elf::cold_suffix;
use crate::elf::{Binary, Endian, LE, Symbol, SymbolTable};
use crate::ir::address_map::{MappedFragment, Temperature};

type Raw = elf::Sym64<Endian>;

#[derive(Clone, Copy)]
enum Fate {
    /// With its function's index in the map.
    Moved(usize),
    /// With the place in its name where the suffix starts.
    OldFragment(usize),
}

struct Rewriter<'r, 'a> {
    binary: &'r Binary<'a>,
    changes: &'r Changes<'r>,
    table: &'r SectionTable<'a>,
    text_indexes: [u16; 3],
}

/// `exported` names the copies that the file's own table has no name for.
pub fn rewrite<'a>(
    binary: &Binary<'a>,
    exported: Option<SymbolTable>,
    changes: &Changes,
    table: &mut SectionTable<'a>,
    contents: &mut Contents,
) {
    let text_indexes = Temperature::ALL.map(|temperature| {
        table
            .made(temperature.section_name())
            .map_or(0, |(index, _)| index)
    });
    let rewriter = Rewriter {
        binary,
        changes,
        table,
        text_indexes,
    };
    let index_of = |kind| {
        binary
            .sections
            .iter()
            .position(|section| section.kind == kind)
    };
    let dynamic = index_of(elf::SHT_DYNSYM).and_then(|index| table.old(index));
    if let Some(entry) = dynamic.filter(|entry| entry.header.kind != elf::SHT_NOBITS) {
        contents.put(
            entry.header.offset,
            pod::bytes_of_slice(&rewriter.dynamic_symbols()).to_vec(),
        );
    }
    let Some(index) = index_of(elf::SHT_SYMTAB) else {
        return;
    };
    let (symbols, local_count, names) =
        rewriter.static_symbols(binary.symbols(), exported.unwrap_or_default());
    if let Some(entry) = table.old_mut(index) {
        entry.replace(pod::bytes_of_slice(&symbols).to_vec());
        entry.header.info = local_count as u32;
    }
    if let Some(entry) = table.old_mut(binary.sections[index].link as usize) {
        entry.appended = names;
    }
}

fn local_function(raw: Raw) -> Raw {
    Raw {
        st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_FUNC),
        st_other: elf::SymbolOther(0),
        ..raw
    }
}

fn suffix(fragment: &MappedFragment) -> &'static [u8] {
    &fragment.temperature.section_name().as_bytes()[".text".len()..]
}

impl Rewriter<'_, '_> {
    /// `raw` with its section's new index and address. `None` if the section is gone.
    fn renumbered(&self, raw: &Raw) -> Option<Raw> {
        let index = usize::from(raw.st_shndx.get(LE).0);
        let mut new = *raw;
        if let Some(old) = self.binary.sections.get(index).filter(|_| index != 0) {
            new.st_shndx
                .set(LE, elf::SymbolSection(self.table.new_index(index)?));
            // Linkers put `__executable_start` and its like in the first section, though they lie before it.
            let offset = raw.st_value.get(LE).wrapping_sub(old.address);
            if offset <= old.size && raw.st_type() != elf::STT_TLS {
                new.st_value
                    .set(LE, self.table.old(index)?.header.address + offset);
            }
        }
        Some(new)
    }

    fn covering(&self, raw: Raw, fragment: &MappedFragment) -> Raw {
        let mut new = raw;
        new.st_shndx.set(
            LE,
            elf::SymbolSection(self.text_indexes[fragment.temperature as usize]),
        );
        new.st_value.set(LE, fragment.address);
        new.st_size.set(LE, fragment.size());
        new
    }

    /// The index in the map of the function that `symbol` names.
    fn moved(&self, symbol: &Symbol) -> Option<usize> {
        let is_named =
            symbol.is_function() || (symbol.is_defined && symbol.kind == elf::STT_NOTYPE);
        self.changes
            .map
            .functions
            .binary_search_by_key(&symbol.address, |function| function.old_entry)
            .ok()
            .filter(|_| is_named)
    }

    /// The loader gives out these values as the functions' addresses, so they change only along with the pointers.
    fn dynamic_symbols(&self) -> Vec<Raw> {
        let symbols = self.binary.dynamic_symbols();
        let rewrite = |(raw, symbol): (&Raw, Symbol)| match self
            .moved(&symbol)
            .filter(|&index| self.changes.pointer_moves[index])
        {
            Some(index) => self.covering(*raw, &self.changes.map.functions[index].fragments[0]),
            None => self.renumbered(raw).unwrap_or(*raw),
        };
        symbols
            .entries
            .iter()
            .zip(symbols.iter())
            .map(rewrite)
            .collect()
    }

    /// The table, how many of its symbols are local, and the names to append to the old ones.
    fn static_symbols(
        &self,
        symbols: SymbolTable,
        exported: SymbolTable,
    ) -> (Vec<Raw>, usize, Vec<u8>) {
        let functions = &self.changes.map.functions;
        let mut names = Vec::new();
        let mut renamed = |mut raw: Raw, parts: [&[u8]; 3]| {
            raw.st_name
                .set(LE, (symbols.strings.len() + names.len()) as u32);
            parts.iter().for_each(|part| names.extend(*part));
            names.push(0);
            raw
        };
        // Of a function's aliases, one names its other pieces: a global function's name if there is one.
        let mut spokesmen: Vec<Option<((bool, bool), usize)>> = vec![None; functions.len()];
        let look_up = |position: usize| {
            let symbol = symbols.get(position as u32)?;
            match self.moved(&symbol) {
                Some(index) => Some(Fate::Moved(index)),
                None => self.old_fragment_suffix(&symbol).map(Fate::OldFragment),
            }
        };
        let fates: Vec<_> = (0..symbols.entries.len())
            .into_par_iter()
            .map(look_up)
            .collect();
        for (position, symbol) in symbols.iter().enumerate() {
            if let Some(Fate::Moved(index)) = fates[position] {
                let rank = (symbol.kind != elf::STT_FUNC, symbol.is_local);
                spokesmen[index] = Some(
                    spokesmen[index].map_or((rank, position), |best| best.min((rank, position))),
                );
            }
        }

        let (mut locals, mut globals) = (
            Vec::with_capacity(symbols.entries.len() + 3 * functions.len()),
            Vec::new(),
        );
        for (position, (raw, symbol)) in symbols.entries.iter().zip(symbols.iter()).enumerate() {
            let Some(old) = self.renumbered(raw) else {
                continue;
            };
            let mut new = old;
            let mut others = Vec::new();
            if let Some(Fate::Moved(index)) = fates[position] {
                let fragments = &functions[index].fragments;
                // A resolver's symbol, or a plain label, stays with the address that it stands for.
                let follows = symbol.kind == elf::STT_FUNC;
                if follows {
                    new = self.covering(old, &fragments[0]);
                }
                if spokesmen[index].is_some_and(|(_, best)| best == position) {
                    let local = local_function(old);
                    let name = symbol
                        .name()
                        .split(|&byte| byte == b'@')
                        .next()
                        .unwrap_or_default();
                    others.push(if follows {
                        renamed(local, [name, b".old", b""])
                    } else {
                        renamed(self.covering(local, &fragments[0]), [name, b"", b""])
                    });
                    for fragment in &fragments[1..] {
                        others.push(renamed(
                            self.covering(local, fragment),
                            [name, suffix(fragment), b""],
                        ));
                    }
                }
            } else if let Some(Fate::OldFragment(suffix)) = fates[position] {
                new = renamed(
                    old,
                    [&symbol.name()[..suffix], b".old", &symbol.name()[suffix..]],
                );
            }
            if symbol.is_local {
                &mut locals
            } else {
                &mut globals
            }
            .push(new);
            locals.append(&mut others);
        }
        for (raw, symbol) in exported.entries.iter().zip(exported.iter()) {
            let Some(index) = self.moved(&symbol).filter(|&it| spokesmen[it].is_none()) else {
                continue;
            };
            spokesmen[index] = Some(Default::default());
            for (number, fragment) in functions[index].fragments.iter().enumerate() {
                let suffix = if number == 0 { b"" } else { suffix(fragment) };
                locals.push(renamed(
                    self.covering(local_function(*raw), fragment),
                    [symbol.name(), suffix, b""],
                ));
            }
        }
        let local_count = locals.len();
        locals.append(&mut globals);
        (locals, local_count, names)
    }

    fn old_fragment_suffix(&self, symbol: &Symbol) -> Option<usize> {
        let entry = (self.changes.entry_of)(symbol.address)
            .filter(|&entry| symbol.is_function() && entry != symbol.address)?;
        self.changes
            .map
            .function_entered_at(entry)
            .and_then(|_| cold_suffix(symbol.name()))
    }
}
