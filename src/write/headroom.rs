//! Makes room for more program headers.
//!
//! No linker leaves any, and a table moved to the file's end doesn't survive GNU strip. So the table grows in place:
//! the interpreter's name and the notes slide up behind it, which keeps the build id in the first page, and the
//! loader's tables that they then overlap move to the new read-only segment. Where that can't be done, a file at a
//! fixed address gets a new first page.

use std::ops::Range;

use object::elf;

use super::holes::Holes;
use crate::base::error::{Error, Result};
use crate::elf::{Binary, LE, Section, Segment};

pub const PROGRAM_HEADER_SIZE: u64 = 56;
pub const FILE_HEADER_SIZE: u64 = 64;
/// The usual value of `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 0x1_0000;

#[derive(Default)]
pub struct Headroom {
    /// The size of the new first page, if there is one.
    pub shift: u64,
    /// Sections by index, with how far each slides.
    pub slid: Vec<(usize, u64)>,
    pub evicted: Vec<usize>,
    /// How much longer the first segment gets.
    pub extension: u64,
    pub holes: Holes,
}

impl Headroom {
    /// Where an offset of the input's segments is in the output.
    pub fn offset(&self, old: u64) -> u64 {
        self.holes.closed(old) + self.shift
    }

    pub fn make(
        binary: &Binary,
        holes: Holes,
        added: usize,
        is_referenced: &dyn Fn(Range<u64>) -> bool,
    ) -> Result<Self> {
        let table_size = (holes.segments(binary).len() + added) as u64 * PROGRAM_HEADER_SIZE;
        let first = binary.loads()[0];
        let can_lower = !binary.is_position_independent()
            && first.offset == 0
            && first.address >= LOWEST_ADDRESS + binary.abi.page_size
            && FILE_HEADER_SIZE + table_size <= binary.abi.page_size;
        let headroom = Self::slide(binary, table_size, is_referenced).or_else(|cause| match can_lower {
            true => Ok(Self { shift: binary.abi.page_size, ..Self::default() }),
            false => Err(Error::unsupported(format!("there is no room for more program headers, as {cause}; give the file as the linker wrote it"))),
        })?;
        Ok(Self { holes, ..headroom })
    }

    fn slide(
        binary: &Binary,
        table_size: u64,
        is_referenced: &dyn Fn(Range<u64>) -> bool,
    ) -> Result<Self, String> {
        let first = binary.loads()[0];
        let table = binary.header.e_phoff.get(LE);
        let mut end = table + table_size;
        let mut following: Vec<_> = binary
            .sections
            .iter()
            .enumerate()
            .filter(|(_, section)| {
                let has_place =
                    !section.data.is_empty() || (section.is_loaded() && section.size == 0);
                has_place && section.offset + section.size > table
            })
            .collect();
        following.sort_by_key(|(_, section)| section.offset);
        // Some linkers count the PLT's relocations among the others, which must then stay beside them.
        let relocations = binary.tag(elf::DT_RELA).map_or(0..0, |start| {
            start..start.saturating_add(binary.tag(elf::DT_RELASZ).unwrap_or(0))
        });
        let (mut headroom, mut has_evicted_relocations) = (Self::default(), false);
        for (index, section) in following {
            let is_in_relocations = section.is_loaded() && relocations.contains(&section.address);
            if section.offset >= end && !(has_evicted_relocations && is_in_relocations) {
                break;
            }
            if section.size == 0 {
                // GNU strip complains of even an empty section that lies within another.
                headroom
                    .slid
                    .push((index, end.saturating_sub(section.offset)));
                continue;
            }
            if !section.is_loaded() || is_referenced(section.addresses()) {
                return Err(format!(
                    "the program refers to section {}, which follows them",
                    section.shown_name()
                ));
            }
            if section.kind == elf::SHT_NOTE || section.is(".interp") {
                let offset = end.next_multiple_of(section.alignment.max(1));
                headroom.slid.push((index, offset - section.offset));
                end = offset + section.size;
            } else if is_found_by_tag(binary, section) {
                headroom.evicted.push(index);
                has_evicted_relocations |= is_in_relocations;
            } else {
                return Err(format!(
                    "section {} follows them and can't move",
                    section.shown_name()
                ));
            }
        }
        if first.offset != 0 {
            return Err("they are not in the first segment".to_owned());
        }
        headroom.extension = end.saturating_sub(first.file_size);
        let has_room = |next: &Segment| {
            end <= next.offset
                && (first.address + end).next_multiple_of(binary.abi.page_size) <= next.address
        };
        let can_extend =
            first.file_size == first.memory_size && binary.loads().get(1).is_some_and(has_room);
        if headroom.extension != 0 && !can_extend {
            return Err("the first segment is too short to hold them".to_owned());
        }
        Ok(headroom)
    }
}

/// The dynamic tags that give the address of a table which nothing else finds.
pub const TABLE_TAGS: [elf::DynamicTag; 10] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_RELA,
    elf::DT_JMPREL,
    elf::DT_RELR,
];

fn is_found_by_tag(binary: &Binary, section: &Section) -> bool {
    binary
        .dynamic
        .iter()
        .any(|(tag, address)| TABLE_TAGS.contains(tag) && *address == section.address)
}
