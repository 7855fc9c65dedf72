//! The file header, the program headers, and the dynamic tags of tables that moved.

use object::{elf, pod};

use super::addresses::{GREATEST_ALIGNMENT, segment_alignment, zeros_in_file};
use super::contents::Contents;
use super::exports::HASH_SECTIONS;
use super::headroom::{FILE_HEADER_SIZE, Headroom, PROGRAM_HEADER_SIZE, Place, TABLE_TAGS};
use super::identity::BUILD_ID_SECTION;
use super::placement::{PADDING_SECTION, access};
use super::sections::{SectionHeaders, SectionTable};
use super::{Changes, NewSection};
use crate::base::bytes::Append;
use crate::elf::{Binary, HEADER_SECTION, LE, SFRAME_SECTION, Section, Segment};

const PT_GNU_SFRAME: elf::ProgramType = elf::ProgramType(0x6474_e554);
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

/// The input's segments, where they now are.
fn old_segments(binary: &Binary, headroom: &Headroom, table: &SectionTable) -> Vec<Segment> {
    let mut segments = headroom.segments(binary);
    for segment in &mut segments {
        segment.offset = headroom.offset(segment.offset);
        // Once the headers are out of its way, `strip` would move a segment of `ld -N` off its place in the page.
        let page_size = binary.page_size;
        if segment.kind == elf::PT_LOAD && segment.address % page_size == segment.offset % page_size
        {
            segment.alignment = segment.alignment.max(page_size);
        }
        if matches!(
            segment.kind,
            elf::PT_INTERP | elf::PT_NOTE | elf::PT_GNU_PROPERTY
        ) {
            follow_sections(binary, table, segment);
        }
    }
    let mut loads = segments.iter_mut().filter(|it| it.kind == elf::PT_LOAD);
    if let Some(last) = loads.next_back() {
        last.file_size += zeros_in_file(binary);
    }
    lower_start(&mut segments, headroom);
    segments
}

fn lower_start(segments: &mut Vec<Segment>, headroom: &Headroom) -> Option<()> {
    let index = segments.iter().position(|it| it.kind == elf::PT_LOAD)?;
    let (first, lowering) = (segments[index], headroom.lowering);
    let lowered = Segment {
        offset: first.offset - headroom.shift,
        address: first.address - lowering,
        file_size: first.file_size + lowering,
        memory_size: first.memory_size + lowering,
        ..first
    };
    if lowering == headroom.shift {
        segments[index] = lowered;
    } else {
        let page = Segment {
            flags: elf::PF_R.0,
            alignment: lowering,
            ..lowered.piece(lowered.address..first.address)
        };
        segments.insert(index, page);
    }
    Some(())
}

/// Moves a segment along with its sections. patchelf leaves some behind, which then start at none and stay as they are.
fn follow_sections(binary: &Binary, table: &SectionTable, segment: &mut Segment) -> Option<()> {
    let moved = |is_wanted: &dyn Fn(&Section) -> bool| {
        let mut sections = binary.sections.iter();
        let index =
            sections.position(|it| it.is_loaded() && !it.data.is_empty() && is_wanted(it))?;
        let (old, new) = (&binary.sections[index], &table.old(index)?.header);
        (old.kind == elf::SHT_NOTE || old.is(".interp"))
            .then_some((new.offset, new.address.wrapping_sub(old.address)))
    };
    let old = segment.addresses();
    let (offset, first) = moved(&|it| it.address == old.start && !old.is_empty())?;
    let last = moved(&|it| it.addresses().contains(&(old.end - 1))).map_or(first, |it| it.1);
    segment.offset = offset;
    segment.address = old.start.wrapping_add(first);
    segment.memory_size = old.end.wrapping_add(last).saturating_sub(segment.address);
    segment.file_size = segment.memory_size;
    Some(())
}

fn new_loads(binary: &Binary, headroom: &Headroom, table: &SectionTable) -> Vec<Segment> {
    let added = table.entries.iter().filter(|entry| entry.is_added);
    let mut added = Vec::from_iter(added.map(|entry| entry.header));
    added.sort_by_key(|it| (it.address, it.size));
    let load_of = |group: &[Section]| {
        let alignment = match group[0].kind {
            elf::SHT_NOBITS => binary.page_size,
            _ => segment_alignment(binary).max(group[0].alignment),
        };
        segment_of(elf::PT_LOAD, &group[0], &group[group.len() - 1], alignment)
    };
    let mut loads = Vec::from_iter(added.chunk_by(|a, b| access(a) == access(b)).map(load_of));
    if headroom.place == Place::OwnSegment
        && let [Some((_, padding)), Some((_, headers))] =
            [PADDING_SECTION, HEADER_SECTION].map(|name| table.made(name))
    {
        // With an alignment beyond its offset, no tool can move it down the file.
        let page_size = binary.page_size;
        // Code on huge pages alone takes up four of them.
        let is_huge = added.iter().any(|it| it.alignment >= GREATEST_ALIGNMENT);
        let limit = GREATEST_ALIGNMENT * if is_huge { 8 } else { 1 };
        let alignment = Some(headers.offset.next_power_of_two())
            .filter(|&it| it <= limit && binary.base().is_multiple_of(it));
        let first = segment_of(
            elf::PT_LOAD,
            padding,
            padding,
            alignment.unwrap_or(page_size),
        );
        let second = first.piece(padding.addresses().end..headers.addresses().end);
        loads.extend([
            first,
            Segment {
                alignment: page_size,
                ..second
            },
        ]);
        loads.sort_by_key(|load| load.address);
    }
    loads
}

/// With their offset in the file.
pub fn program_headers(
    binary: &Binary,
    headroom: &Headroom,
    table: &SectionTable,
) -> (Vec<Segment>, u64) {
    let mut segments = old_segments(binary, headroom, table);
    let loads = new_loads(binary, headroom, table);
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
    let old = segments.iter_mut().find(|it| it.kind == PT_GNU_SFRAME);
    if let (Some(old), Some((_, new))) = (old, table.made(SFRAME_SECTION)) {
        *old = segment_of(PT_GNU_SFRAME, new, new, new.alignment);
    }
    segments.extend(
        table
            .made(BUILD_ID_SECTION)
            .map(|(_, note)| segment_of(elf::PT_NOTE, note, note, 4)),
    );

    let size = segments.len() as u64 * PROGRAM_HEADER_SIZE;
    debug_assert_eq!(size, headroom.table_size);
    let offset = (table.made(HEADER_SECTION)).map_or(FILE_HEADER_SIZE, |(_, it)| it.offset);
    for segment in segments
        .iter_mut()
        .filter(|segment| segment.kind == elf::PT_PHDR)
    {
        *segment = Segment {
            offset,
            address: binary.base().wrapping_add(offset) - headroom.lowering,
            file_size: size,
            memory_size: size,
            ..*segment
        };
    }
    (segments, offset)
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
        let is_named = |index: &&usize| {
            let section = &binary.sections[**index];
            section.address == *value && section.size != 0
        };
        let slid = headroom.slid.iter().map(|(index, _)| index);
        let moved = (headroom.evicted.iter().chain(slid).find(is_named))
            .filter(|_| TABLE_TAGS.contains(tag))
            .and_then(|&index| Some(&table.old(index)?.header));
        let extended = (HASH_SECTIONS.iter().find(|(own, _)| own == tag))
            .and_then(|(_, name)| Some(table.made(name)?.1));
        if let Some(section) = extended.or(moved) {
            contents.put(offset, section.address.to_le_bytes().to_vec());
        }
    }
}

pub fn write(
    binary: &Binary,
    changes: &Changes,
    segments: &[Segment],
    table_offset: u64,
    sections: SectionHeaders,
    contents: &mut Contents,
) {
    let mut header = binary.header;
    (header.e_entry).set(LE, changes.entry.unwrap_or(binary.entry()));
    header.e_phoff.set(LE, table_offset);
    header.e_phnum.set(LE, segments.len() as u16);
    header.e_shoff.set(LE, sections.offset);
    header.e_shnum.set(LE, sections.count);
    header
        .e_shstrndx
        .set(LE, elf::SymbolSection(sections.names_index));
    contents.put(0, pod::bytes_of(&header).to_vec());
    contents.put(table_offset, to_bytes(segments));
}

/// A lowered program still finds its old file header at `__ehdr_start`, and static glibc 2.36 unwinds by the table that
/// this names. So it gets a second table, which lists the new segments too, as if the image started where it did.
pub fn write_second_table(
    binary: &Binary,
    headroom: &Headroom,
    segments: &[Segment],
    contents: &mut Contents,
) {
    if headroom.shift == 0 {
        return;
    }
    let (base, size) = (binary.base(), headroom.table_size);
    let as_before = |segment: &Segment| {
        let mut segment = match segment.kind {
            elf::PT_LOAD if segment.addresses().end <= base => return None,
            elf::PT_LOAD if segment.address < base => segment.piece(base..segment.addresses().end),
            elf::PT_PHDR => Segment {
                address: base - size,
                ..*segment
            },
            _ => *segment,
        };
        segment.offset = segment.offset.saturating_sub(headroom.shift);
        Some(segment)
    };
    let segments = Vec::from_iter(segments.iter().filter_map(as_before));
    let mut header = binary.header;
    header.e_phoff.set(LE, size.wrapping_neg());
    header.e_phnum.set(LE, segments.len() as u16);
    contents.put(headroom.shift, pod::bytes_of(&header).to_vec());
    contents.put(headroom.lowering - size, to_bytes(&segments));
}

fn to_bytes(segments: &[Segment]) -> Vec<u8> {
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
    bytes
}
