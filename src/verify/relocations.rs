//! The input's symbols, and the addresses that its relocations give out.

use goblin::elf::SectionHeader;
use goblin::elf::dynamic::{DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELASZ};
use goblin::elf::program_header::PT_GNU_RELRO;
use goblin::elf::section_header::{SHN_LORESERVE, SHT_DYNSYM, SHT_RELA, SHT_SYMTAB};
use goblin::elf::sym::{STT_FUNC, STT_GNU_IFUNC};
use object::read::elf::CrelIterator;
use rustc_hash::FxHashMap;

use super::image::Image;

const SHT_RELR: u32 = 19;
const SHT_CREL: u32 = 0x4000_0014;

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    pub kind: u8,
    pub is_defined: bool,
}

#[derive(Clone, Copy)]
pub struct Symbols<'a>(&'a [[[u8; 8]; 3]]);

#[derive(Clone, Copy)]
pub struct Relocation {
    pub place: u64,
    pub kind: RelocationKind,
    pub symbol: usize,
    pub addend: u64,
    /// Where the loader reads the addend.
    pub addend_place: u64,
}

/// What a relocation does with its symbol and addend.
#[derive(Clone, Copy, PartialEq)]
pub enum RelocationKind {
    /// The loader adds the file's base to the addend.
    Relative,
    /// It calls that address, an IFUNC's resolver, and stores the result.
    Resolved,
    /// It stores the symbol's address in a slot of the GOT that code loads, rather than one that the PLT jumps through.
    Slot,
    Absolute64,
    Absolute32,
    /// The target's distance from the place.
    Distance,
    /// That of a branch, which gives out no address.
    Call,
    Other,
}

impl Symbol {
    pub fn is_function(&self) -> bool {
        self.is_defined && matches!(self.kind, STT_FUNC | STT_GNU_IFUNC)
    }
}

impl Symbols<'_> {
    pub fn get(&self, index: usize) -> Option<Symbol> {
        let [head, address, size] = self.0.get(index)?.map(u64::from_le_bytes);
        Some(Symbol {
            address,
            size,
            kind: (head >> 32) as u8 & 0xf,
            is_defined: (1..SHN_LORESERVE).contains(&((head >> 48) as u32)),
        })
    }

    pub fn iter(self) -> impl Iterator<Item = Symbol> {
        (0..).map_while(move |index| self.get(index))
    }
}

impl<'a> Image<'a> {
    fn symbol_table(&self, kind: u32) -> Symbols<'a> {
        let table = self.sections.iter().find(|table| table.sh_type == kind);
        Symbols(table.map_or(&[], |table| triples(self.content(table))))
    }

    pub fn symbols(&self) -> Symbols<'a> {
        self.symbol_table(SHT_SYMTAB)
    }

    pub fn dynamic_symbols(&self) -> Symbols<'a> {
        self.symbol_table(SHT_DYNSYM)
    }

    /// What the loader, or a static program's start-up code, applies.
    pub fn loader_relocations(&self) -> Vec<Relocation> {
        let mut all = Vec::new();
        for table in self.sections.iter().filter(|table| table.is_alloc()) {
            match table.sh_type {
                SHT_RELA => self.each_relocation(table, |relocation| all.push(relocation)),
                SHT_RELR => self.add_packed(self.content(table), &mut all),
                _ => {}
            }
        }
        all
    }

    pub fn add_packed(&self, table: &[u8], all: &mut Vec<Relocation>) {
        let mut next = 0u64;
        for entry in table.as_chunks().0.iter().copied().map(u64::from_le_bytes) {
            // An even entry is a place, and an odd one a bitmap of the 63 words after the last.
            let (first, bits, count) = match entry & 1 {
                0 => (entry, 1, 1),
                _ => (next, entry >> 1, 63),
            };
            let places = (0..count)
                .filter(|bit| bits >> bit & 1 != 0)
                .map(|bit| first.wrapping_add(8 * bit));
            all.extend(places.filter_map(|place| {
                Some(Relocation {
                    place,
                    kind: RelocationKind::Relative,
                    symbol: 0,
                    addend: self.u64_at(place)?,
                    addend_place: place,
                })
            }));
            next = first.wrapping_add(8 * count);
        }
    }

    /// The words of the GOT that are read-only while the program runs and that no symbol's binding decides, each with
    /// its value.
    pub fn constant_slots(&self) -> FxHashMap<u64, u64> {
        let (Some(got), Some(relro)) = (self.section(".got"), self.segment(PT_GNU_RELRO)) else {
            return FxHashMap::default();
        };
        let sealed = got.sh_addr.max(relro.p_vaddr)
            ..(got.sh_addr + got.sh_size).min(relro.p_vaddr + relro.p_memsz);
        // Without a RELA entry, the word is as the file has it, or as RELR rebases it.
        let mut slots: FxHashMap<_, _> = sealed
            .step_by(8)
            .map_while(|slot| Some((slot, self.u64_at(slot)?)))
            .collect();
        let tables = [
            self.table(DT_RELA, DT_RELASZ),
            self.table(DT_JMPREL, DT_PLTRELSZ),
        ]
        .map(|table| self.range(table).unwrap_or_default());
        let tables = tables.into_iter().chain(self.section_bytes(".rela.plt"));
        for entry in tables.flat_map(triples) {
            let [place, info, addend] = entry.map(u64::from_le_bytes);
            // The upper half names a symbol.
            let kind = || u32::try_from(info).map(self.abi.relocation_kind);
            if slots.remove(&place).is_some() && kind() == Ok(RelocationKind::Relative) {
                slots.insert(place, addend);
            }
        }
        slots
    }

    /// The tables that `--emit-relocs` kept for loaded sections other than the unwind tables. Empty unless `.text`
    /// has one, there are symbols to read them by, and addresses may change.
    pub fn linker_tables(&self) -> Vec<&SectionHeader> {
        let subject = |table: &SectionHeader| self.sections.get(table.sh_info as usize);
        let is_wanted = |table: &&SectionHeader| {
            matches!(table.sh_type, SHT_RELA | SHT_CREL)
                && !table.is_alloc()
                && subject(table).is_some_and(|subject| {
                    subject.is_alloc() && !self.name_of(subject).starts_with(b".eh_frame")
                })
        };
        let tables: Vec<_> = self.sections.iter().filter(is_wanted).collect();
        let covers_text = (tables.iter().filter_map(|table| subject(table)))
            .any(|subject| self.name_of(subject) == b".text");
        match covers_text && self.abi.finds_all_addresses && self.symbols().get(0).is_some() {
            true => tables,
            false => Vec::new(),
        }
    }

    pub fn each_relocation(&self, table: &SectionHeader, mut visit: impl FnMut(Relocation)) {
        let (bytes, classify) = (self.content(table), self.abi.relocation_kind);
        if table.sh_type == SHT_CREL {
            let entries = CrelIterator::new(bytes).into_iter().flatten();
            return entries.map_while(Result::ok).for_each(|entry| {
                visit(Relocation {
                    place: entry.r_offset,
                    kind: classify(entry.r_type.0),
                    symbol: entry.r_sym as usize,
                    addend: entry.r_addend as u64,
                    addend_place: 0,
                })
            });
        }
        for (entry, addend_place) in triples(bytes)
            .iter()
            .zip((table.sh_addr + 16..).step_by(24))
        {
            let [place, info, addend] = entry.map(u64::from_le_bytes);
            visit(Relocation {
                place,
                kind: classify(info as u32),
                symbol: (info >> 32) as usize,
                addend,
                addend_place,
            });
        }
    }
}

/// Headers for the parts of a table of relocations that can be read each alone.
pub fn parts_of_table(table: &SectionHeader) -> impl Iterator<Item = SectionHeader> {
    let step = match table.sh_type {
        SHT_RELA => 24 << 14,
        _ => table.sh_size.max(1),
    };
    (0..table.sh_size)
        .step_by(step as usize)
        .map(move |start| SectionHeader {
            sh_offset: table.sh_offset + start,
            sh_addr: table.sh_addr + start,
            sh_size: step.min(table.sh_size - start),
            ..table.clone()
        })
}

fn triples(bytes: &[u8]) -> &[[[u8; 8]; 3]] {
    bytes.as_chunks().0.as_chunks().0
}
