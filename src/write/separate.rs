//! The output's separate debug file, in the form of `objcopy --only-keep-debug`: the output's headers and notes,
//! with the symbols and debug sections of the input's debug file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use lzma_rust2::{XzOptions, XzWriter};
use object::elf;

use super::contents::Contents;
use super::headroom::{FILE_HEADER_SIZE, PROGRAM_HEADER_SIZE};
use super::sections::{Entry, SectionTable};
use super::{Changes, SeparateFile, Unloaded, headers, symbols};
use crate::base::bytes::Append;
use crate::base::error::{Error, Result};
use crate::elf::{Binary, MappedFile, Section, Segment};

pub const LINK_SECTION: &str = ".gnu_debuglink";
/// Higher ones take several times as long, to save a tenth.
const XZ_PRESET: u32 = 3;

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

/// The new form of the compressed file of symbols that a stripped program may hold.
pub fn embedded(file: &[u8], output: &Mirrored, changes: &Changes) -> Result<Vec<u8>> {
    let debug = output.binary.parse_companion(file)?;
    let (contents, _) = output.mirror(&debug, &mut Unloaded::default(), changes, true);
    let pack = || {
        let mut writer = XzWriter::new(Vec::new(), XzOptions::with_preset(XZ_PRESET))?;
        writer.write_all(&contents.to_vec(file))?;
        writer.finish()
    };
    pack().map_err(|error| {
        Error::unsupported(format_args!("its symbols can't be compressed: {error}"))
    })
}

impl Mirrored<'_, '_> {
    /// Gives the file that `debug` becomes, and the notes that it must yet be given. One that `is_embedded` has no
    /// notes, and lacks the exported names.
    fn mirror(
        &self,
        debug: &Binary,
        unloaded: &mut Unloaded,
        changes: &Changes,
        is_embedded: bool,
    ) -> (Contents, Vec<[u64; 3]>) {
        let mut contents =
            Contents::of_size(FILE_HEADER_SIZE + self.segments.len() as u64 * PROGRAM_HEADER_SIZE);
        let mut notes = Vec::new();
        let mut entries = vec![Entry::new(Section::default(), Some(0))];
        for entry in self
            .table
            .entries
            .iter()
            .filter(|entry| entry.header.is_loaded())
        {
            let mut header = entry.header;
            if header.kind == elf::SHT_NOTE && !is_embedded {
                header.offset = contents.size + header.address.wrapping_sub(contents.size) % 8;
                contents.size = header.offset + header.size;
                notes.push([entry.header.offset, header.offset, header.size]);
            } else {
                (header.kind, header.offset) =
                    (elf::SHT_NOBITS, header.address % debug.abi.page_size);
            }
            let old_index = entry.old_index.and_then(|index| {
                let old = &self.binary.sections[index];
                let mut sections = debug.sections.iter();
                sections.position(|found| (found.name, found.address) == (old.name, old.address))
            });
            entries.push(Entry {
                is_superseded: entry.is_superseded,
                ..Entry::new(header, old_index)
            });
        }
        let segments: Vec<_> = self
            .segments
            .iter()
            .map(|segment| emptied(segment, &notes, debug.abi.page_size))
            .collect();
        let mut table = SectionTable::with_unloaded(entries, debug, unloaded, &mut contents);
        let exported = is_embedded.then(|| self.binary.dynamic_symbols());
        symbols::rewrite(debug, exported, changes, &mut table, &mut contents);
        let sections = table.finish(debug, &mut contents);
        let offset = FILE_HEADER_SIZE;
        headers::write(
            self.binary,
            changes,
            &segments,
            offset,
            sections,
            &mut contents,
        );
        (contents, notes)
    }
}

impl Separate {
    pub fn plan(mut file: SeparateFile, output: &Mirrored, changes: &Changes) -> Result<Self> {
        let debug = output.binary.parse_companion(&file.source.bytes)?;
        let (contents, notes) = output.mirror(&debug, &mut file.changes, changes, false);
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
