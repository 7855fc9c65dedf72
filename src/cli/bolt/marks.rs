//! The sections by which scripts, and llvm-bolt itself, know a file that was already rewritten.

use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use anyhow::Context;
use object::LittleEndian;
use object::elf::{self, FileHeader64, SectionHeader64};
use rbolt_common::output_file::OutputFile;

use crate::arch;
use crate::base::bytes::Append;
use crate::elf::{MappedFile, encode_note};

type Header = FileHeader64<LittleEndian>;
type Entry = SectionHeader64<LittleEndian>;

/// The type that llvm-bolt gives its note.
const NT_GNU_GOLD_VERSION: u32 = 4;

/// Appends the sections, which aren't loaded, and a new section table.
pub fn add(output: &OutputFile, has_note: bool) -> anyhow::Result<()> {
    let mapped = MappedFile::open(output.temporary_path())?;
    let binary = arch::parse(&mapped.bytes)?;
    let (mut header, end) = (binary.header, mapped.bytes.len() as u64);
    let start = end.next_multiple_of(8);
    let names_index = usize::from(header.e_shstrndx.get(LittleEndian).0);
    let old_names = binary.sections.get(names_index);
    let mut names = old_names.context("it has no section names")?.data.to_vec();
    let mut table = mapped.bytes[header.e_shoff.get(LittleEndian) as usize..]
        [..binary.sections.len() * size_of::<Entry>()]
        .to_vec();

    let maker = format!("BOLT revision: rbolt {}", env!("CARGO_PKG_VERSION"));
    let note = encode_note(b"GNU", NT_GNU_GOLD_VERSION, maker.as_bytes());
    let sections = [(".bolt.org.text", elf::SHT_PROGBITS, Vec::new())]
        .into_iter()
        .chain(has_note.then_some((".note.bolt_info", elf::SHT_NOTE, note)));
    let mut tail = Vec::new();
    for (name, kind, bytes) in sections {
        table.put_u32(names.len() as u32);
        table.put_u32(kind.0);
        let (offset, size) = (start + tail.len() as u64, bytes.len() as u64);
        // Flags, address, offset, size, link and info, alignment, and entry size.
        for field in [0, 0, offset, size, 0, 4, 0] {
            table.put_u64(field);
        }
        names.extend(name.bytes().chain([0]));
        tail.extend(bytes);
    }
    let place = [start + tail.len() as u64, names.len() as u64].map(u64::to_le_bytes);
    table[names_index * size_of::<Entry>() + offset_of!(Entry, sh_offset)..][..16]
        .copy_from_slice(place.as_flattened());
    tail.extend(names);
    tail.resize(tail.len().next_multiple_of(8), 0);
    header.e_shoff.set(LittleEndian, start + tail.len() as u64);
    (header.e_shnum).set(LittleEndian, (table.len() / size_of::<Entry>()) as u16);
    tail.extend(table);

    let file = output.file();
    file.write_all_at(&tail, start)?;
    Ok(file.write_all_at(object::pod::bytes_of::<Header>(&header), 0)?)
}
