//! `.symtab` and `.dynsym`.

use object::{elf, pod};

use super::{Binary, Endian, LE};
use crate::base::bytes::Cursor;

#[derive(Clone, Copy, Default)]
pub struct SymbolTable<'a> {
    pub entries: &'a [elf::Sym64<Endian>],
    pub strings: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Symbol<'a> {
    pub address: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub is_local: bool,
    /// Whether it stands in a section of this file.
    pub is_defined: bool,
    name_onward: &'a [u8],
}

impl<'a> Symbol<'a> {
    /// Found on demand, since most names are never looked at.
    pub fn name(&self) -> &'a [u8] {
        Cursor::new(self.name_onward, 0)
            .c_string()
            .unwrap_or_default()
    }

    /// These two read no more of the name than they must, and so suit a search of all symbols.
    pub fn starts_with(&self, prefix: &str) -> bool {
        self.name_onward.first() == prefix.as_bytes().first()
            && self.name_onward.starts_with(prefix.as_bytes())
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.starts_with(name) && self.name_onward.get(name.len()) == Some(&0)
    }

    /// For one of Arm's mapping symbols, which say where code (`$x`) or data (`$d`) starts: its letter.
    pub fn mapping(&self) -> Option<u8> {
        match (self.kind, self.is_local) {
            (elf::STT_NOTYPE, true) => match *self.name() {
                [b'$', letter] | [b'$', letter, b'.', ..] => Some(letter),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_function(&self) -> bool {
        self.is_defined && matches!(self.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC)
    }
}

impl<'a> SymbolTable<'a> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, index: u32) -> Option<Symbol<'a>> {
        self.entries.get(index as usize).map(|raw| self.decode(raw))
    }

    pub fn iter(self) -> impl Iterator<Item = Symbol<'a>> {
        self.entries.iter().map(move |raw| self.decode(raw))
    }

    fn decode(&self, raw: &elf::Sym64<Endian>) -> Symbol<'a> {
        let section = raw.st_shndx.get(LE).0;
        Symbol {
            address: raw.st_value.get(LE),
            size: raw.st_size.get(LE),
            kind: raw.st_info.st_type(),
            is_local: raw.st_info.st_bind() == elf::STB_LOCAL,
            is_defined: section != 0 && section < elf::SHN_LORESERVE,
            name_onward: self
                .strings
                .get(raw.st_name.get(LE) as usize..)
                .unwrap_or_default(),
        }
    }
}

impl<'a> Binary<'a> {
    /// Empty in a stripped file.
    pub fn symbols(&self) -> SymbolTable<'a> {
        self.symbol_table(elf::SHT_SYMTAB).unwrap_or_default()
    }

    pub fn dynamic_symbols(&self) -> SymbolTable<'a> {
        self.symbol_table(elf::SHT_DYNSYM).unwrap_or_default()
    }

    /// Both tables' symbols.
    pub fn all_symbols(&self) -> impl Iterator<Item = Symbol<'a>> + use<'a> {
        self.symbols().iter().chain(self.dynamic_symbols().iter())
    }

    pub(super) fn symbol_table(&self, kind: elf::SectionType) -> Option<SymbolTable<'a>> {
        let section = self.sections.iter().find(|section| section.kind == kind)?;
        Some(SymbolTable {
            entries: pod::slice_from_all_bytes(section.data).ok()?,
            strings: self.sections.get(section.link as usize)?.data,
        })
    }
}

/// Where the suffix starts in a name like `f.cold` or `f.cold.3`.
pub fn cold_suffix(name: &[u8]) -> Option<usize> {
    let digits = name
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let stem = if digits == 0 {
        name
    } else {
        name[..name.len() - digits].strip_suffix(b".")?
    };
    stem.strip_suffix(b".cold").map(<[u8]>::len)
}
