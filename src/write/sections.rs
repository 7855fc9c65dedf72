//! The output's table of sections, and the places of those that aren't loaded.

use object::elf;

use super::contents::Contents;
use super::headroom::Headroom;
use super::placement::{self, Extras};
use super::separate::LINK_SECTION;
use super::{Changes, Unloaded};
use crate::base::bytes::Append;
use crate::elf::{Binary, LE, Section};

/// Put before the name of a section that a new one replaces, but whose bytes stay loaded.
const OLD_PREFIX: &[u8] = b".rbolt.old";

pub struct Entry<'a> {
    /// `data` is what is still to be copied, for a section that isn't loaded.
    pub header: Section<'a>,
    pub old_index: Option<usize>,
    /// Whether it lies in a new segment.
    pub is_added: bool,
    pub is_superseded: bool,
    /// Follows `header.data`.
    pub appended: Vec<u8>,
}

pub struct SectionTable<'a> {
    pub entries: Vec<Entry<'a>>,
    /// By old index.
    new_indexes: Vec<Option<u16>>,
}

/// The table's place in the file, its length, and the index of the section names.
pub struct SectionHeaders {
    pub offset: u64,
    pub count: u16,
    pub names_index: u16,
    /// Where the link to a separate debug file ends, if there is one.
    pub link_end: Option<u64>,
}

impl<'a> Entry<'a> {
    pub fn new(header: Section<'a>, old_index: Option<usize>) -> Self {
        Self {
            header,
            old_index,
            is_added: false,
            is_superseded: false,
            appended: Vec::new(),
        }
    }

    pub fn replace(&mut self, bytes: Vec<u8>) {
        (self.header.data, self.appended) = (&[], bytes);
    }
}

impl<'a> SectionTable<'a> {
    /// Places every loaded section, and puts the bytes of those that are new or moved in `contents`.
    pub fn new(
        binary: &Binary<'a>,
        headroom: &Headroom,
        extras: Extras,
        changes: &mut Changes,
        contents: &mut Contents,
    ) -> Self {
        let mut entries = placement::old_sections(binary, headroom, changes, contents);
        placement::add_new_sections(binary, headroom, extras, changes, &mut entries, contents);
        // GNU strip would move the header of `.dynsym` up to the first of these, and not renumber its symbols' sections.
        let position = |kinds: &[_]| {
            entries
                .iter()
                .position(|it| kinds.contains(&it.header.kind))
        };
        if let Some((first, symbols)) =
            position(&[elf::SHT_RELA, elf::SHT_STRTAB]).zip(position(&[elf::SHT_DYNSYM]))
            && first < symbols
        {
            entries[first..=symbols].rotate_right(1);
        }
        Self::with_unloaded(entries, binary, &mut changes.unloaded, contents)
    }

    /// Completes `entries`, which are the loaded sections.
    pub fn with_unloaded(
        mut entries: Vec<Entry<'a>>,
        binary: &Binary<'a>,
        changes: &mut Unloaded,
        contents: &mut Contents,
    ) -> Self {
        // Static relocations and groups describe the input, and would mislead a tool that read them now.
        let is_kept = |section: &Section| {
            !section.is_loaded()
                && !section.holds_static_relocations()
                && !matches!(section.kind, elf::SHT_GROUP | elf::SHT_NULL)
        };
        for (index, section) in binary
            .sections
            .iter()
            .enumerate()
            .skip(1)
            .filter(|(_, section)| is_kept(section))
        {
            let mut entry = Entry::new(*section, Some(index));
            match changes
                .replaced
                .iter_mut()
                .find(|(replaced, _)| *replaced == index)
                .map(|(_, bytes)| bytes.take())
            {
                Some(None) => continue,
                Some(Some(bytes)) => entry.replace(bytes),
                None => {}
            }
            if let Some(edited) = changes
                .edited
                .iter_mut()
                .find(|edited| edited.index == index)
            {
                contents.add_patches(section.offset, std::mem::take(&mut edited.patches));
                entry.appended = std::mem::take(&mut edited.appended);
            }
            entries.push(entry);
        }
        for (name, appended) in changes.added.drain(..) {
            let header = Section {
                name: name.as_bytes(),
                kind: elf::SHT_PROGBITS,
                alignment: 4,
                ..Section::default()
            };
            entries.push(Entry {
                appended,
                ..Entry::new(header, None)
            });
        }

        let mut new_indexes = vec![None; binary.sections.len()];
        for (new, entry) in entries.iter().enumerate() {
            entry
                .old_index
                .into_iter()
                .for_each(|old| new_indexes[old] = Some(new as u16));
        }
        Self {
            entries,
            new_indexes,
        }
    }

    pub fn new_index(&self, old_index: usize) -> Option<u16> {
        *self.new_indexes.get(old_index)?
    }

    pub fn old(&self, old_index: usize) -> Option<&Entry<'a>> {
        self.new_index(old_index)
            .map(|new| &self.entries[usize::from(new)])
    }

    pub fn old_mut(&mut self, old_index: usize) -> Option<&mut Entry<'a>> {
        self.new_index(old_index)
            .map(|new| &mut self.entries[usize::from(new)])
    }

    /// A section that rbolt made, after its index.
    pub fn made(&self, name: &str) -> Option<(u16, &Section<'a>)> {
        let index = self
            .entries
            .iter()
            .position(|entry| entry.old_index.is_none() && entry.header.is(name))?;
        Some((index as u16, &self.entries[index].header))
    }

    /// Places what isn't loaded, and then the section headers.
    pub fn finish(mut self, binary: &Binary, contents: &mut Contents) -> SectionHeaders {
        let old_names = usize::from(binary.header.e_shstrndx.get(LE).0);
        let names_index = self
            .old(old_names)
            .filter(|entry| !entry.header.is_loaded())
            .and(self.new_index(old_names))
            .unwrap_or_else(|| {
                self.entries.push(Entry::new(
                    Section {
                        name: b".shstrtab",
                        kind: elf::SHT_STRTAB,
                        ..Section::default()
                    },
                    None,
                ));
                self.entries.len() as u16 - 1
            });
        let name_offsets = self.add_names(binary, names_index.into());

        for entry in self
            .entries
            .iter_mut()
            .skip(1)
            .filter(|entry| !entry.header.is_loaded())
        {
            let header = &mut entry.header;
            let (offset, copied) = (
                contents
                    .size
                    .next_multiple_of(header.alignment.clamp(1, binary.page_size)),
                header.data.len() as u64,
            );
            contents.copy(header.offset..header.offset + copied, offset);
            header.offset = offset;
            if header.kind != elf::SHT_NOBITS {
                header.size = copied + entry.appended.len() as u64;
            }
            contents.put(offset + copied, std::mem::take(&mut entry.appended));
        }

        let mut bytes = Vec::new();
        for (entry, name) in self.entries.iter().zip(name_offsets) {
            let header = &entry.header;
            let renumbered = |index: u32| self.new_index(index as usize).unwrap_or(0).into();
            let is_index = header.flags & elf::SHF_INFO_LINK.0 != 0 || header.kind == elf::SHT_RELA;
            bytes.put_u32(name);
            bytes.put_u32(if entry.is_superseded && header.kind != elf::SHT_NOBITS {
                elf::SHT_PROGBITS.0
            } else {
                header.kind.0
            });
            [header.flags, header.address, header.offset, header.size]
                .into_iter()
                .for_each(|field| bytes.put_u64(field));
            bytes.put_u32(renumbered(header.link));
            bytes.put_u32(if is_index {
                renumbered(header.info)
            } else {
                header.info
            });
            bytes.put_u64(header.alignment);
            bytes.put_u64(header.entry_size);
        }
        let offset = contents.size.next_multiple_of(8);
        contents.put(offset, bytes);
        SectionHeaders {
            offset,
            count: self.entries.len() as u16,
            names_index,
            link_end: self
                .made(LINK_SECTION)
                .map(|(_, link)| link.offset + link.size),
        }
    }

    /// Writes the section names, and gives their offsets.
    fn add_names(&mut self, binary: &Binary, names_index: usize) -> Vec<u32> {
        let table = &mut self.entries[names_index];
        let holds_symbol_names = binary.sections.iter().any(|section| {
            section.kind == elf::SHT_SYMTAB && Some(section.link as usize) == table.old_index
        });
        if !holds_symbol_names {
            table.replace(vec![0]);
        }
        let (start, mut names) = (table.header.data.len(), std::mem::take(&mut table.appended));
        let mut offsets = vec![0];
        for entry in &self.entries[1..] {
            offsets.push((start + names.len()) as u32);
            names.extend(if entry.is_superseded { OLD_PREFIX } else { b"" });
            names.extend(entry.header.name);
            names.push(0);
        }
        self.entries[names_index].appended = names;
        offsets
    }
}
