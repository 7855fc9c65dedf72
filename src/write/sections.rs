//! The output's sections: which there are, where each lies, and their headers.

use object::elf;

use super::contents::Contents;
use super::headroom::Headroom;
use super::separate::LINK_SECTION;
use super::{Changes, Unloaded};
use crate::base::bytes::Append;
use crate::elf::{Binary, LE, Section};

/// Put before the name of a section that a new one replaces, but whose bytes stay loaded.
const OLD_PREFIX: &[u8] = b".rbolt.old";
const OLD_HEADERS: &[u8] = b".rbolt.old.headers";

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
        changes: &mut Changes,
        contents: &mut Contents,
    ) -> Self {
        let patched = |section: &Section, contents: &Contents| {
            let mut bytes = section.data.to_vec();
            contents.patch(section.offset, &mut bytes);
            bytes
        };
        let mut entries = vec![Entry::new(Section::default(), Some(0))];
        if headroom.shift != 0 {
            // The program finds its old headers at `__ehdr_start`, and GNU strip keeps only what sections cover.
            let first = binary.loads()[0];
            let next = binary
                .loaded_sections()
                .first()
                .map_or(u64::MAX, |it| it.address);
            let header = Section {
                name: OLD_HEADERS,
                kind: elf::SHT_PROGBITS,
                flags: elf::SHF_ALLOC.0,
                address: first.address,
                offset: headroom.offset(0),
                size: next.saturating_sub(first.address).min(first.file_size),
                alignment: 1,
                ..Section::default()
            };
            entries.push(Entry::new(header, None));
        }
        for (index, section) in binary
            .sections
            .iter()
            .enumerate()
            .skip(1)
            .filter(|(index, section)| section.is_loaded() && !headroom.evicted.contains(index))
            .filter(|(_, section)| {
                !(changes.supersedes(section) && headroom.holes.contains(section.address))
            })
        {
            let mut entry = Entry::new(
                Section {
                    offset: headroom.offset(section.offset),
                    ..*section
                },
                Some(index),
            );
            if let Some(&(_, distance)) = headroom.slid.iter().find(|&&(slid, _)| slid == index) {
                entry.header.address += distance;
                entry.header.offset += distance;
                contents.put(entry.header.offset, patched(section, contents));
            }
            entry.is_superseded = changes.supersedes(section);
            entries.push(entry);
        }

        let mut added: Vec<_> = std::mem::take(&mut changes.sections)
            .into_iter()
            .map(|new| {
                let header = Section {
                    name: new.name.as_bytes(),
                    kind: new.kind,
                    flags: new.flags,
                    address: new.address,
                    size: new.size,
                    alignment: new.alignment,
                    ..Section::default()
                };
                Entry {
                    appended: new.bytes,
                    ..Entry::new(header, None)
                }
            })
            .collect();
        let constants_end = added
            .iter()
            .rposition(|entry| entry.header.flags == elf::SHF_ALLOC.0)
            .map_or(added.len(), |last| last + 1);
        for (position, &index) in (constants_end..).zip(&headroom.evicted) {
            let section = &binary.sections[index];
            let address = added[position - 1]
                .header
                .addresses()
                .end
                .next_multiple_of(section.alignment.clamp(1, binary.abi.page_size));
            added.insert(
                position,
                Entry {
                    appended: patched(section, contents),
                    ..Entry::new(
                        Section {
                            address,
                            ..*section
                        },
                        Some(index),
                    )
                },
            );
        }
        let hole_limit = hole_limit(binary, &changes.unloaded, contents.size);
        let mut previous: Option<Section> = None;
        for mut entry in added {
            let header = &mut entry.header;
            header.offset = match previous.filter(|previous| access(previous) == access(header)) {
                Some(previous) => previous.offset + (header.address - previous.address),
                None => offset_like_text(binary, header, &entries, contents.size, hole_limit)
                    .unwrap_or(
                        contents.size
                            + header.address.wrapping_sub(contents.size) % binary.abi.page_size,
                    ),
            };
            contents.put(header.offset, std::mem::take(&mut entry.appended));
            previous = Some(*header);
            entries.push(Entry {
                is_added: true,
                ..entry
            });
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
                    .next_multiple_of(header.alignment.clamp(1, binary.abi.page_size)),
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

/// perf takes all code to be as far from its place in the file as `.text` is, when it looks for lines or disassembles.
/// That leaves a hole in the file, after `end`, for `.bss`.
fn offset_like_text(
    binary: &Binary,
    new: &Section,
    entries: &[Entry],
    end: u64,
    hole_limit: u64,
) -> Option<u64> {
    let text = entries
        .iter()
        .find(|entry| entry.header.is(".text"))?
        .header;
    let offset = (new.address.checked_sub(text.address)?).checked_add(text.offset)?;
    let is_code = new.flags & elf::SHF_EXECINSTR.0 != 0;
    let is_congruent = offset % binary.abi.page_size == new.address % binary.abi.page_size;
    (is_code && is_congruent && offset.checked_sub(end)? <= hole_limit).then_some(offset)
}

/// A hole takes no room on disk until the file is copied. A large one is worth that only for the sake of lines,
/// and perf annotates nothing without symbols.
fn hole_limit(binary: &Binary, unloaded: &Unloaded, loaded_size: u64) -> u64 {
    let is_lines = |section: &Section| section.name.ends_with(b"debug_line");
    if unloaded.separate.is_some() || binary.sections.iter().any(is_lines) {
        256 << 20
    } else if binary.symbols().is_empty() {
        0
    } else {
        loaded_size / 8 + (64 << 10)
    }
}

/// The permissions of the segment that holds `section`.
pub fn access(section: &Section) -> u32 {
    let given = |flag: elf::SectionFlags, permission: elf::ProgramFlags| {
        if section.flags & flag.0 != 0 {
            permission.0
        } else {
            0
        }
    };
    elf::PF_R.0 | given(elf::SHF_WRITE, elf::PF_W) | given(elf::SHF_EXECINSTR, elf::PF_X)
}
