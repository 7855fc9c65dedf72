//! A `.dwo` or `.dwp` file: its sections, and a package's index of units.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;

use object::elf;

use super::compression::expand;
use super::edits::{Kind, Outcome, Problem};
use super::unit::cursor_at;
use crate::base::bytes::Append;
use crate::elf::Section;

const HEADER_SIZE: usize = 64;
const INDEX: &[u8] = b".debug_cu_index";
pub const INFO: &[u8] = b".debug_info.dwo";
pub const DAMAGED: Problem = Problem::new("a damaged .dwo or .dwp file");

/// A split unit's section of some kind, and that section's number in an index.
pub fn section_of(kind: Kind, version: u16) -> (&'static [u8], u32) {
    match kind {
        Kind::SplitAbbreviations => (b".debug_abbrev.dwo", 3),
        Kind::SplitLocations if version < 5 => (b".debug_loc.dwo", 5),
        Kind::SplitLocations => (b".debug_loclists.dwo", 5),
        Kind::SplitStringOffsets => (b".debug_str_offsets.dwo", 6),
        Kind::SplitRanges => (b".debug_rnglists.dwo", 8),
        _ => (INFO, 1),
    }
}

pub struct SplitFile<'a> {
    header: &'a [u8],
    /// Only those of split DWARF, expanded. A name may come twice.
    pub sections: Vec<(&'a [u8], Cow<'a, [u8]>)>,
}

/// Where a package's index gives the offset and the size of a unit's share of a section.
#[derive(Clone, Copy)]
pub struct Cell([usize; 2]);

impl<'a> SplitFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Outcome<Self> {
        let mut sections = Vec::new();
        for section in read_sections(bytes).ok_or(DAMAGED)? {
            let is_split = section.name.ends_with(b".dwo") || section.name.ends_with(b"u_index");
            if section.name.starts_with(b".zdebug") {
                return Err(Problem::new("a split file with .zdebug sections"));
            } else if is_split && section.name.starts_with(b".debug_") {
                sections.push((section.name, expand(&section)?.0));
            }
        }
        let header = &bytes[..HEADER_SIZE];
        Ok(Self { header, sections })
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.sections.iter().position(|(found, _)| *found == name)
    }

    pub fn section(&self, name: &[u8]) -> &[u8] {
        self.position(name)
            .map_or(&[], |index| &self.sections[index].1)
    }

    /// Adds the section if it is missing.
    pub fn section_mut(&mut self, name: &'a [u8]) -> &mut Vec<u8> {
        let index = self.position(name).unwrap_or_else(|| {
            self.sections.push((name, Cow::default()));
            self.sections.len() - 1
        });
        self.sections[index].1.to_mut()
    }

    /// The index is a hash table, as section 7.3.5.3 of DWARF 5 describes.
    pub fn cell(&self, id: u64, section_number: u32) -> Option<Cell> {
        let index = self.section(INDEX);
        let word = |offset: u64| Some(u64::from(cursor_at(index, offset)?.u32()?));
        let (columns, units, slots) = (word(4)?, word(8)?, word(12)?);
        let (rows, titles) = (16 + 8 * slots, 16 + 12 * slots);
        if !slots.is_power_of_two() || titles > index.len() as u64 || columns > 16 {
            return None;
        }
        let probes = (0..slots).map(|step| id.wrapping_add(step * (id >> 32 | 1)) % slots);
        let (_, row) = probes
            .map_while(|slot| Some((slot, word(rows + 4 * slot).filter(|&row| row != 0)?)))
            .find(|(slot, _)| {
                cursor_at(index, 16 + 8 * slot).and_then(|mut c| c.u64()) == Some(id)
            })?;
        let column =
            (0..columns).find(|column| word(titles + 4 * column) == Some(section_number.into()))?;
        let offset = titles + 4 * (row * columns + column);
        let size = offset + 4 * units * columns;
        word(size).map(|_| Cell([offset as usize, size as usize]))
    }

    pub fn share(&self, Cell(fields): Cell) -> Range<usize> {
        let word =
            |field: usize| crate::base::bytes::number(&self.section(INDEX)[field..][..4]) as usize;
        let [offset, size] = fields.map(word);
        offset..offset + size
    }

    /// Gives a unit a new share, at the section's end.
    pub fn set_share(&mut self, name: &'a [u8], Cell(fields): Cell, bytes: &[u8]) -> Option<()> {
        let section = self.section_mut(name);
        let offset = section.len() as u32;
        section.extend(bytes);
        u32::try_from(section.len()).ok()?;
        for (field, value) in fields.into_iter().zip([offset, bytes.len() as u32]) {
            self.section_mut(INDEX)[field..][..4].copy_from_slice(&value.to_le_bytes());
        }
        Some(())
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut names = b"\0.shstrtab\0".to_vec();
        let mut table = vec![0; HEADER_SIZE];
        let mut end = HEADER_SIZE;
        let mut describe = |name: usize, kind: elf::SectionType, size: usize| {
            table.put_u32(name as u32);
            table.put_u32(kind.0);
            for field in [0, 0, end, size, 0, 1, 0] {
                table.put_u64(field as u64);
            }
            end += size;
        };
        for (name, bytes) in &self.sections {
            describe(names.len(), elf::SHT_PROGBITS, bytes.len());
            names.extend(*name);
            names.push(0);
        }
        describe(1, elf::SHT_STRTAB, names.len());
        let padding = end.next_multiple_of(8) - end;
        let count = self.sections.len() as u16 + 2;
        let mut header = self.header.to_vec();
        header[0x28..0x30].copy_from_slice(&((end + padding) as u64).to_le_bytes());
        header[0x3c..].copy_from_slice([count, count - 1].map(u16::to_le_bytes).as_flattened());
        let contents = self.sections.iter().map(|(_, bytes)| &bytes[..]);
        let mut parts =
            [&header[..]]
                .into_iter()
                .chain(contents)
                .chain([&names, &[0; 8][..padding], &table]);
        parts.try_for_each(|part| out.write_all(part))?;
        out.flush()
    }
}

/// These are object files, which [`crate::elf::Binary`] refuses.
fn read_sections(bytes: &[u8]) -> Option<Vec<Section<'_>>> {
    bytes.strip_prefix(b"\x7fELF\x02\x01")?;
    let mut table = cursor_at(bytes, cursor_at(bytes, 0x28)?.u64()?)?;
    let mut counts = cursor_at(bytes, 0x3c)?;
    let (count, names) = (counts.u16().filter(|&count| count < 0xff00)?, counts.u16()?);
    let mut read = || {
        let mut header = table.split(HEADER_SIZE as u64)?;
        let (name, kind, flags, _) = (header.u32()?, header.u32()?, header.u64()?, header.u64()?);
        let data = match kind == elf::SHT_NOBITS.0 {
            true => &[],
            false => cursor_at(bytes, header.u64()?)?.take(header.u64()?)?,
        };
        let section = Section {
            flags,
            data,
            ..Section::default()
        };
        Some((name, section))
    };
    let sections: Vec<_> = (0..count).map(|_| read()).collect::<Option<_>>()?;
    let names = sections.get(usize::from(names))?.1.data;
    let named = |(name, section): (u32, _)| {
        let name = cursor_at(names, name.into())?.c_string()?;
        Some(Section { name, ..section })
    };
    sections.into_iter().map(named).collect()
}
