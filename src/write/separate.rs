//! The output's separate debug file, in the form of `objcopy --only-keep-debug`: the output's headers and notes,
//! with the symbols and debug sections of the input's debug file.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use object::elf;

use super::contents::Contents;
use super::headroom::{FILE_HEADER_SIZE, Headroom, PROGRAM_HEADER_SIZE};
use super::sections::{Entry, SectionTable};
use super::{Changes, SeparateFile, headers, symbols};
use crate::base::bytes::Append;
use crate::base::error::Result;
use crate::elf::{Binary, LE, MappedFile, Section, Segment};

pub const LINK_SECTION: &str = ".gnu_debuglink";

/// A link whose checksum, its last four bytes, is still to come.
pub fn link(name: &OsStr) -> Vec<u8> {
    let mut link = [name.as_bytes(), &[0]].concat();
    link.pad_to(4);
    link.put_u32(0);
    link
}

/// The output's layout, which its debug file mirrors.
pub struct Mirrored<'m, 'a> {
    pub binary: &'m Binary<'a>,
    pub headroom: &'m Headroom,
    pub table: &'m SectionTable<'a>,
    pub segments: &'m [Segment],
}

pub struct Separate {
    source: MappedFile,
    destination: File,
    contents: Contents,
    /// Each note's offset in the output, its offset here, and its size.
    notes: Vec<[u64; 3]>,
}

impl Separate {
    pub fn plan(mut file: SeparateFile, output: &Mirrored, changes: &Changes) -> Result<Self> {
        let debug = output.binary.parse_companion(&file.source.bytes)?;
        let headers_start = output.binary.header.e_phoff.get(LE).max(FILE_HEADER_SIZE);
        let mut contents =
            Contents::of_size(headers_start + output.segments.len() as u64 * PROGRAM_HEADER_SIZE);
        let mut notes = Vec::new();
        let mut entries = vec![Entry::new(Section::default(), Some(0))];
        for entry in output
            .table
            .entries
            .iter()
            .filter(|entry| entry.header.is_loaded())
        {
            let mut header = entry.header;
            if header.kind == elf::SHT_NOTE {
                header.offset = contents.size + header.address.wrapping_sub(contents.size) % 8;
                contents.size = header.offset + header.size;
                notes.push([entry.header.offset, header.offset, header.size]);
            } else {
                (header.kind, header.offset) =
                    (elf::SHT_NOBITS, header.address % debug.abi.page_size);
            }
            let old_index = entry.old_index.and_then(|index| {
                let old = &output.binary.sections[index];
                let mut sections = debug.sections.iter();
                sections.position(|found| (found.name, found.address) == (old.name, old.address))
            });
            entries.push(Entry {
                is_superseded: entry.is_superseded,
                ..Entry::new(header, old_index)
            });
        }
        let segments: Vec<_> = output
            .segments
            .iter()
            .map(|segment| emptied(segment, &notes, debug.abi.page_size))
            .collect();
        let mut table =
            SectionTable::with_unloaded(entries, &debug, &mut file.changes, &mut contents);
        symbols::rewrite(&debug, changes, &mut table, &mut contents);
        let section_headers = table.finish(&debug, &mut contents);
        headers::write(
            output.binary,
            output.headroom,
            &segments,
            section_headers,
            &mut contents,
        );
        Ok(Self {
            source: file.source,
            destination: file.destination,
            contents,
            notes,
        })
    }

    /// Gives the file's checksum. `output` is written already.
    pub fn write(&self, output: &File) -> io::Result<u32> {
        self.contents.write(&self.source.file, &self.destination)?;
        let mut buffer = Vec::new();
        for &[from, to, size] in &self.notes {
            buffer.resize(size as usize, 0);
            output.read_exact_at(&mut buffer, from)?;
            self.destination.write_all_at(&buffer, to)?;
        }
        let mut checksum = flate2::Crc::new();
        for start in (0..self.contents.size).step_by(1 << 18) {
            buffer.resize((self.contents.size - start).min(1 << 18) as usize, 0);
            self.destination.read_exact_at(&mut buffer, start)?;
            checksum.update(&buffer);
        }
        Ok(checksum.sum())
    }
}

fn emptied(segment: &Segment, notes: &[[u64; 3]], page_size: u64) -> Segment {
    let holds_notes = matches!(segment.kind, elf::PT_NOTE | elf::PT_GNU_PROPERTY);
    let (offset, file_size) = match notes.iter().find(|[old, ..]| *old == segment.offset) {
        Some(&[_, new, _]) if holds_notes => (new, segment.file_size),
        _ => (segment.offset % page_size, 0),
    };
    Segment {
        offset,
        file_size,
        ..*segment
    }
}
