//! The file header, the program headers, and the dynamic tags of tables that moved.

use object::{elf, pod};

use super::NewSection;
use super::contents::Contents;
use super::headroom::{FILE_HEADER_SIZE, Headroom, PROGRAM_HEADER_SIZE, TABLE_TAGS};
use super::identity::BUILD_ID_SECTION;
use super::sections::{SectionHeaders, SectionTable, access};
use crate::base::bytes::Append;
use crate::elf::{Binary, LE, Section, Segment};

const UNWIND_INDEX: &str = ".eh_frame_hdr";

/// How many program headers `sections` need that the input lacks.
pub fn added_count(binary: &Binary, sections: &[NewSection]) -> usize {
    let has = |name: &str| sections.iter().any(|section| section.name == name);
    let needs_unwind_header = has(UNWIND_INDEX) && binary.segment(elf::PT_GNU_EH_FRAME).is_none();
    sections.chunk_by(|a, b| a.flags == b.flags).count()
        + usize::from(needs_unwind_header)
        + usize::from(has(BUILD_ID_SECTION))
}

fn segment_of(kind: elf::ProgramType, first: &Section, last: &Section, alignment: u64) -> Segment {
    let memory_size = last.addresses().end - first.address;
    let file_size = if last.kind == elf::SHT_NOBITS {
        last.address - first.address
    } else {
        memory_size
    };
    Segment {
        kind,
        flags: access(first),
        offset: first.offset,
        address: first.address,
        file_size,
        memory_size,
        alignment,
    }
}

pub fn program_headers(binary: &Binary, headroom: &Headroom, table: &SectionTable) -> Vec<Segment> {
    let mut segments = headroom.holes.segments(binary);
    let slide_at = |address: u64| {
        headroom
            .slid
            .iter()
            .find(|&&(index, _)| binary.sections[index].addresses().contains(&address))
            .map_or(0, |&(_, distance)| distance)
    };
    for segment in segments
        .iter_mut()
        .filter(|segment| segment.memory_size != 0 || segment.kind == elf::PT_LOAD)
    {
        segment.offset = headroom.offset(segment.offset);
        if matches!(
            segment.kind,
            elf::PT_INTERP | elf::PT_NOTE | elf::PT_GNU_PROPERTY
        ) {
            let (first, last) = (
                slide_at(segment.address),
                slide_at(segment.addresses().end - 1),
            );
            segment.offset += first;
            segment.address += first;
            segment.memory_size = (segment.memory_size + last).saturating_sub(first);
            segment.file_size = segment.memory_size;
        } else if segment.kind == elf::PT_LOAD && headroom.shift != 0 {
            // Offsets moved by a page, so they agree with addresses only to that size.
            segment.alignment = binary.abi.page_size;
        }
    }
    if let Some(first) = segments
        .iter_mut()
        .find(|segment| segment.kind == elf::PT_LOAD)
    {
        first.offset -= headroom.shift;
        first.address -= headroom.shift;
        first.file_size += headroom.shift + headroom.extension;
        first.memory_size += headroom.shift + headroom.extension;
    }

    let added: Vec<_> = table
        .entries
        .iter()
        .filter(|entry| entry.is_added)
        .map(|entry| entry.header)
        .collect();
    let loads = added.chunk_by(|a, b| access(a) == access(b)).map(|group| {
        segment_of(
            elf::PT_LOAD,
            &group[0],
            &group[group.len() - 1],
            binary.abi.page_size,
        )
    });
    let after_loads = segments
        .iter()
        .rposition(|segment| segment.kind == elf::PT_LOAD)
        .map_or(0, |last| last + 1);
    segments.splice(after_loads..after_loads, loads);
    if let Some((_, index)) = table.made(UNWIND_INDEX) {
        let new = segment_of(elf::PT_GNU_EH_FRAME, index, index, 4);
        match segments
            .iter_mut()
            .find(|segment| segment.kind == elf::PT_GNU_EH_FRAME)
        {
            Some(old) => *old = new,
            None => segments.push(new),
        }
    }
    segments.extend(
        table
            .made(BUILD_ID_SECTION)
            .map(|(_, note)| segment_of(elf::PT_NOTE, note, note, 4)),
    );

    let size = segments.len() as u64 * PROGRAM_HEADER_SIZE;
    let offset = table_offset(binary, headroom);
    for segment in segments
        .iter_mut()
        .filter(|segment| segment.kind == elf::PT_PHDR)
    {
        *segment = Segment {
            offset,
            address: binary.loads()[0].address - headroom.shift + offset,
            file_size: size,
            memory_size: size,
            ..*segment
        };
    }
    segments
}

fn table_offset(binary: &Binary, headroom: &Headroom) -> u64 {
    if headroom.shift == 0 {
        binary.header.e_phoff.get(LE)
    } else {
        FILE_HEADER_SIZE
    }
}

pub fn update_dynamic_tags(
    binary: &Binary,
    headroom: &Headroom,
    table: &SectionTable,
    contents: &mut Contents,
) {
    let Some(start) = binary
        .segment(elf::PT_DYNAMIC)
        .and_then(|dynamic| binary.offset_of(dynamic.address))
    else {
        return;
    };
    for ((tag, value), offset) in binary
        .dynamic
        .iter()
        .zip((headroom.offset(start) + 8..).step_by(16))
    {
        let evicted = headroom
            .evicted
            .iter()
            .find(|&&index| TABLE_TAGS.contains(tag) && binary.sections[index].address == *value);
        if let Some(entry) = evicted.and_then(|&index| table.old(index)) {
            contents.put(offset, entry.header.address.to_le_bytes().to_vec());
        }
    }
}

pub fn write(
    binary: &Binary,
    headroom: &Headroom,
    segments: &[Segment],
    sections: SectionHeaders,
    contents: &mut Contents,
) {
    let mut header = binary.header;
    contents.patch(0, pod::bytes_of_mut(&mut header));
    header.e_phoff.set(LE, table_offset(binary, headroom));
    header.e_phnum.set(LE, segments.len() as u16);
    header.e_shoff.set(LE, sections.offset);
    header.e_shnum.set(LE, sections.count);
    header
        .e_shstrndx
        .set(LE, elf::SymbolSection(sections.names_index));
    contents.put(0, pod::bytes_of(&header).to_vec());

    let mut bytes = Vec::new();
    for segment in segments {
        bytes.put_u32(segment.kind.0);
        bytes.put_u32(segment.flags);
        for field in [
            segment.offset,
            segment.address,
            segment.address,
            segment.file_size,
            segment.memory_size,
            segment.alignment,
        ] {
            bytes.put_u64(field);
        }
    }
    contents.put(table_offset(binary, headroom), bytes);
}
