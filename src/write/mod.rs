//! Writes the new file: the old segments, patched; the new ones after them; then what isn't loaded.

mod addresses;
mod contents;
mod dynamic;
mod exports;
mod headers;
mod headroom;
mod holes;
mod identity;
mod packing;
mod placement;
mod search_path;
mod sections;
mod separate;
mod symbols;
mod unloaded;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf;

pub use self::addresses::{address_after_additions, first_free_address, next_segment_address};
use self::contents::Contents;
use self::exports::CopyNames;
use self::headroom::{Headroom, Needs};
pub use self::holes::SMALLEST_CUT;
use self::packing::{PACKED_SECTION, Packing};
use self::placement::Extras;
pub use self::search_path::SearchPath;
use self::sections::SectionTable;
use self::separate::{LINK_SECTION, Mirrored, Separate};
pub use self::unloaded::{EditedSection, SeparateFile, Unloaded};
use crate::base::error::Result;
use crate::elf::{Binary, EXCEPTION_SECTION, Relocation, SFRAME_SECTION, Section};
use crate::ir::address_map::AddressMap;

/// A change to a few loaded bytes of the input.
#[derive(Clone, Copy)]
pub struct Patch {
    pub address: u64,
    pub size: u8,
    pub bytes: [u8; 8],
}

/// A loaded section to add. Neighbours with the same flags share a segment.
pub struct NewSection {
    pub name: &'static str,
    kind: elf::SectionType,
    flags: u64,
    pub address: u64,
    alignment: u64,
    size: u64,
    pub bytes: Vec<u8>,
}

/// All that makes the output differ from the input.
pub struct Changes<'c> {
    /// By address, from [`first_free_address`] on.
    pub sections: Vec<NewSection>,
    /// By address.
    pub patches: Vec<Patch>,
    /// Where the program starts, if that changes.
    pub entry: Option<u64>,
    pub search_path: Option<SearchPath>,
    pub unloaded: Unloaded,
    pub map: &'c AddressMap,
    /// For each of the map's functions, whether exported symbols follow it.
    pub pointer_moves: &'c [bool],
    /// For an address, the old entry of the function that holds it.
    pub entry_of: &'c (dyn Fn(u64) -> Option<u64> + Sync),
    /// Whether the program's code or data refers to any of these addresses.
    pub is_referenced: &'c (dyn Fn(Range<u64>) -> bool + Sync),
    /// Whether the old unwind tables must stay loaded.
    pub keeps_unwind_tables: bool,
    /// The input's dynamic ones, by place.
    pub relocations: &'c [Relocation],
    pub packs_relocations: bool,
}

impl Changes<'_> {
    /// Whether a new section does all the work of an old one.
    fn supersedes(&self, old: &Section) -> bool {
        let mut names = self.sections.iter().map(|new| new.name);
        names.any(|name| old.is(name) && (is_for_unwinding(old) || name == SFRAME_SECTION))
    }
}

fn is_for_unwinding(section: &Section) -> bool {
    section.name.starts_with(b".eh_frame") || section.is(EXCEPTION_SECTION)
}

impl NewSection {
    fn new(
        name: &'static str,
        kind: elf::SectionType,
        flags: u64,
        address: u64,
        alignment: u64,
        bytes: Vec<u8>,
    ) -> Self {
        Self {
            name,
            kind,
            flags: elf::SHF_ALLOC.0 | flags,
            address,
            alignment,
            size: bytes.len() as u64,
            bytes,
        }
    }

    pub fn code(name: &'static str, address: u64, bytes: Vec<u8>) -> Self {
        Self::new(
            name,
            elf::SHT_PROGBITS,
            elf::SHF_EXECINSTR.0,
            address,
            64,
            bytes,
        )
    }

    pub fn constant(name: &'static str, address: u64, alignment: u64, bytes: Vec<u8>) -> Self {
        Self::new(name, elf::SHT_PROGBITS, 0, address, alignment, bytes)
    }

    /// A read-only section that takes over from `old`.
    pub fn successor(name: &'static str, old: &Section, address: u64, bytes: Vec<u8>) -> Self {
        Self::new(name, old.kind, 0, address, 8, bytes)
    }

    /// Loaded, because `llvm-strip` drops notes that aren't.
    pub fn note(name: &'static str, address: u64, bytes: Vec<u8>) -> Self {
        Self::new(name, elf::SHT_NOTE, 0, address, 4, bytes)
    }

    /// Writable, and last of the new sections.
    pub fn zeroed(name: &'static str, address: u64, alignment: u64, size: u64) -> Self {
        Self {
            size,
            ..Self::new(
                name,
                elf::SHT_NOBITS,
                elf::SHF_WRITE.0,
                address,
                alignment,
                Vec::new(),
            )
        }
    }

    /// A segment is as aligned as its first section, in memory and in the file.
    pub fn aligned_to(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.size
    }
}

/// The output, laid out but not yet written.
pub struct Output {
    contents: Contents,
    /// With the offset at which the link to it ends.
    separate: Option<(Separate, u64)>,
    /// If packing was asked for and matters: the bytes of the input's relative relocations, and whether they are packed.
    pub packing: Option<(u64, bool)>,
}

impl Output {
    pub fn plan(binary: &Binary, mut changes: Changes) -> Result<Self> {
        debug_assert!(changes.patches.is_sorted_by_key(|patch| patch.address));
        debug_assert!(
            changes
                .sections
                .is_sorted_by(|a, b| a.addresses().end <= b.address)
        );
        identity::renew_build_id(binary, &mut changes);
        identity::cover_probes(binary, &mut changes);
        let is_referenced = |range: Range<u64>| {
            let mut exports = binary.dynamic_symbols().iter();
            (changes.is_referenced)(range.clone())
                || exports.any(|it| {
                    it.is_defined
                        && !it.is_local
                        && it.kind != elf::STT_TLS
                        && range.contains(&it.address)
                })
        };
        // Both would add to the strings.
        let packing = (changes.packs_relocations && changes.search_path.is_none())
            .then(|| {
                Packing::plan(
                    binary,
                    changes.relocations,
                    &mut changes.patches,
                    &is_referenced,
                )
            })
            .flatten();
        let names = CopyNames::plan(binary, &changes);
        let packed_tables = packing.iter().flat_map(|it| &it.tables).map(|it| it.0);
        let leaving = Vec::from_iter((names.iter().map(|it| it.symbol_table)).chain(packed_tables));
        let is_dead = |old: &Section| {
            let mut leaving = leaving.iter().map(|&index| &binary.sections[index]);
            (!changes.keeps_unwind_tables && !old.is(SFRAME_SECTION) && changes.supersedes(old))
                || leaving
                    .any(|it| it.addresses() == old.addresses() && !is_referenced(it.addresses()))
        };
        let mut headroom = Headroom::make(&Needs {
            binary,
            added: headers::added_count(binary, &changes.sections),
            is_referenced: &is_referenced,
            is_dead: &is_dead,
        });
        let strings = changes.search_path.as_ref().map(|path| path.strings);
        for index in leaving.into_iter().chain(strings) {
            if !headroom.evicted.contains(&index) {
                headroom.evicted.push(index);
            }
        }
        let mut contents = Contents::new(binary, &headroom, std::mem::take(&mut changes.patches));
        let link = (changes.unloaded.separate.as_ref())
            .map(|file| (LINK_SECTION, separate::link(&file.name)));
        changes.unloaded.added.extend(link);
        let mut table = SectionTable::new(
            binary,
            &headroom,
            Extras {
                names,
                packing: packing.as_ref(),
            },
            &mut changes,
            &mut contents,
        );
        let debug_file = changes.unloaded.separate.take();
        symbols::rewrite(binary, None, &changes, &mut table, &mut contents);
        headers::update_dynamic_tags(binary, &headroom, &table, &mut contents);
        let packed = packing.iter().zip(table.made(PACKED_SECTION));
        let entries = (changes.search_path.iter().flat_map(|it| it.entries.clone()))
            .chain(packed.flat_map(|(packing, (_, section))| packing.entries(section.address)));
        dynamic::write_entries(binary, &headroom, entries, &mut contents);
        let (segments, table_offset) = headers::program_headers(binary, &headroom, &table);
        let mirrored = Mirrored {
            binary,
            table: &table,
            segments: &segments,
        };
        let separate = debug_file.map(|file| Separate::plan(*file, &mirrored, &changes));
        if let Some((index, file)) = &changes.unloaded.embedded {
            let packed = separate::embedded(file, &mirrored, &changes)?;
            (table.old_mut(*index).into_iter().zip([packed])).for_each(|(it, new)| it.replace(new));
        }
        let sections = table.finish(binary, &mut contents);
        let separate = separate.transpose()?.zip(sections.link_end);
        headers::write(
            binary,
            &changes,
            &segments,
            table_offset,
            sections,
            &mut contents,
        );
        headers::write_second_table(binary, &headroom, &segments, &mut contents);
        let at_stake = (changes
            .packs_relocations
            .then(|| Packing::bytes_at_stake(binary, changes.relocations)))
        .flatten();
        Ok(Self {
            contents,
            separate,
            packing: at_stake.zip(Some(packing.is_some())),
        })
    }

    pub fn size(&self) -> u64 {
        self.contents.size
    }

    pub fn write(&self, input: &File, output: &File) -> io::Result<()> {
        self.contents.write(input, output)?;
        if let Some((separate, link_end)) = &self.separate {
            output.write_all_at(&separate.write(output)?.to_le_bytes(), link_end - 4)?;
        }
        Ok(())
    }
}
