//! Where each loaded section lies in the output.

use object::elf;

use super::addresses::{segment_alignment, zeros_in_file};
use super::contents::Contents;
use super::exports::CopyNames;
use super::headroom::{FILE_HEADER_SIZE, Headroom, Place, TABLE_ALIGNMENT};
use super::packing::{PACKED_SECTION, Packing};
use super::sections::Entry;
use super::{Changes, Unloaded};
use crate::elf::{Binary, HEADER_SECTION, Section};

const OLD_HEADERS: &str = ".rbolt.old.headers";
const SECOND_TABLE: &str = ".rbolt.second.headers";
const OLD_STRINGS: &str = ".rbolt.old.dynstr";
const GAP_COVER: &str = ".rbolt.gap";
const PAGE_FILLER: &str = ".rbolt.filler";
pub const PADDING_SECTION: &str = ".rbolt.padding";

/// What goes with the loader's tables that move.
pub struct Extras<'e> {
    pub names: Option<CopyNames>,
    pub packing: Option<&'e Packing>,
}

fn constant(name: &'static str, address: u64, offset: u64, size: u64) -> Entry<'static> {
    let header = Section {
        name: name.as_bytes(),
        kind: elf::SHT_PROGBITS,
        flags: elf::SHF_ALLOC.0,
        address,
        offset,
        size,
        alignment: 1 << (address | 8).trailing_zeros(),
        ..Section::default()
    };
    Entry::new(header, None)
}

fn patched(section: &Section, contents: &Contents) -> Vec<u8> {
    let mut bytes = section.data.to_vec();
    contents.patch(section.offset, &mut bytes);
    bytes
}

/// The sections that lead up to the double room at `start`, from `free` on, and that cover the headers in its second half.
fn header_sections(
    binary: &Binary,
    headroom: &Headroom,
    free: u64,
    start: u64,
) -> Vec<Entry<'static>> {
    let size = headroom.table_size;
    let places = [
        (PADDING_SECTION, free, start - free),
        (HEADER_SECTION, start + size, size),
    ];
    let places = places.into_iter().filter(|&(_, _, size)| size != 0);
    let entry = |(name, address, size): (_, u64, _)| {
        constant(name, address, address.wrapping_sub(binary.base()), size)
    };
    places.map(entry).collect()
}

/// The null section, and those in the input's segments. The bytes of those that slid go in `contents`.
pub fn old_sections<'a>(
    binary: &Binary<'a>,
    headroom: &Headroom,
    changes: &Changes,
    contents: &mut Contents,
) -> Vec<Entry<'a>> {
    let mut entries = vec![Entry::new(Section::default(), Some(0))];
    if headroom.shift != 0 {
        // The program finds its old headers at `__ehdr_start`, and GNU strip keeps only what sections cover.
        let first = binary.loads()[0];
        let next = (binary.loaded_sections().first()).map_or(u64::MAX, |it| it.address);
        let size = next.saturating_sub(first.address).min(first.file_size);
        let table_size = headroom.table_size;
        entries.push(constant(
            SECOND_TABLE,
            first.address - table_size,
            headroom.lowering - table_size,
            table_size,
        ));
        entries.push(constant(
            OLD_HEADERS,
            first.address,
            headroom.offset(0),
            size,
        ));
    }
    let last = binary.loads()[binary.loads().len() - 1];
    let has_zeros_in_file = zeros_in_file(binary) != 0;
    for (index, section) in binary.sections.iter().enumerate().skip(1) {
        let is_gone = headroom.evicted.contains(&index)
            || headroom.overwritten.contains(&index)
            || (changes.supersedes(section) && headroom.holes.contains(section.address));
        // Only the strings move though the program may refer to them.
        let strings = changes.search_path.as_ref().map(|path| path.strings);
        if strings == Some(index) && (changes.is_referenced)(section.addresses()) {
            let offset = headroom.offset(section.offset);
            entries.push(constant(OLD_STRINGS, section.address, offset, section.size));
        }
        if !section.is_loaded() || is_gone {
            continue;
        }
        let mut header = *section;
        if has_zeros_in_file
            && section.kind == elf::SHT_NOBITS
            && !section.is_thread_local_zeros()
            && section.address >= last.address
        {
            header.kind = elf::SHT_PROGBITS;
            header.offset = last.offset + (section.address - last.address);
        }
        header.offset = headroom.offset(header.offset);
        if let Some(&(_, distance)) = headroom.slid.iter().find(|&&(slid, _)| slid == index) {
            header.address += distance;
            header.offset += distance;
            contents.put(header.offset, patched(section, contents));
        }
        entries.push(Entry {
            is_superseded: changes.supersedes(section),
            ..Entry::new(header, Some(index))
        });
    }
    if let Place::Inside(start) = headroom.place {
        let loads = headroom.segments(binary).into_iter();
        let loads = loads.filter(|it| it.kind == elf::PT_LOAD && it.address < start);
        let sections = entries.iter().map(|it| &it.header);
        let ends = sections
            .filter(|it| it.kind != elf::SHT_NOBITS)
            .map(|it| it.addresses().end);
        let free = ends
            .chain(loads.map(|it| it.address))
            .filter(|&end| end <= start)
            .max();
        let later = entries.iter().position(|it| it.header.address > start);
        let later = later.unwrap_or(entries.len());
        entries.splice(
            later..later,
            header_sections(binary, headroom, free.unwrap_or(start), start),
        );
    }
    if !binary.is_position_independent() {
        cover_first_gap(binary, headroom, &mut entries);
    }
    entries
}

/// patchelf 0.14 puts `.dynamic` in any room before an executable's first `PROGBITS` section, though that is read-only.
fn cover_first_gap(binary: &Binary, headroom: &Headroom, entries: &mut Vec<Entry>) -> Option<()> {
    const HARMLESS_GAP: u64 = 32;
    let first = binary.loads()[0];
    let start = first.address - headroom.lowering;
    let mut end = start + FILE_HEADER_SIZE + headroom.table_size;
    binary.segment(elf::PT_DYNAMIC)?;
    for (index, Entry { header, .. }) in entries.iter().enumerate().skip(1) {
        let is_in_first = header.address <= first.addresses().end && first.offset == 0;
        if headroom.place != Place::AfterFileHeader || !is_in_first {
            break;
        } else if header.address > end + HARMLESS_GAP {
            let gap = constant(GAP_COVER, end, end - start, header.address - end);
            let is_loaded_whole =
                headroom.lowering == headroom.shift && !headroom.holes.contains(header.address - 1);
            return is_loaded_whole.then(|| entries.insert(index, gap));
        } else if header.kind == elf::SHT_PROGBITS && !header.is(".interp") {
            break;
        }
        end = end.max(header.addresses().end);
    }
    None
}

/// Adds those in new segments to `entries`, and their bytes to `contents`.
pub fn add_new_sections<'a>(
    binary: &Binary<'a>,
    headroom: &Headroom,
    extras: Extras,
    changes: &mut Changes,
    entries: &mut Vec<Entry<'a>>,
    contents: &mut Contents,
) {
    let entry_of = |new: super::NewSection| {
        let mut entry = constant(new.name, new.address, 0, new.size);
        let header = &mut entry.header;
        (header.kind, header.flags, header.alignment) = (new.kind, new.flags, new.alignment);
        entry.appended = new.bytes;
        entry
    };
    let mut added = Vec::from_iter(
        std::mem::take(&mut changes.sections)
            .into_iter()
            .map(entry_of),
    );
    let zeroed = added.pop_if(|last| last.header.kind == elf::SHT_NOBITS);
    for mut entry in evicted(binary, headroom, extras, contents) {
        if let Some(path) =
            (changes.search_path.iter()).find(|it| entry.old_index == Some(it.strings))
        {
            entry.appended.extend(&path.text);
            entry.header.size += path.text.len() as u64;
        }
        let end = added.last().map_or(0, |last| last.header.addresses().end);
        let alignment = entry.header.alignment.clamp(1, binary.page_size);
        entry.header.address = end.next_multiple_of(alignment);
        added.push(entry);
    }
    let hole_limit = hole_limit(binary, &changes.unloaded, contents.size);
    let mut previous: Option<Section> = None;
    for mut entry in added {
        let header = &mut entry.header;
        header.offset = match previous.filter(|previous| access(previous) == access(header)) {
            Some(previous) => previous.offset + (header.address - previous.address),
            None => offset_like_text(binary, header, entries, contents.size, hole_limit)
                .unwrap_or(next_offset(header, contents, segment_alignment(binary))),
        };
        contents.put(header.offset, std::mem::take(&mut entry.appended));
        previous = Some(*header);
        entries.push(Entry {
            is_added: true,
            ..entry
        });
    }
    // Linux before 6.7 clears the rest of an interpreter's last page, and fails if that is read-only.
    let must_fill_page = zeroed.is_none() && binary.is_interpreter();
    let page_size = binary.page_size;
    let rest = |end: u64| u64::from(must_fill_page) * (end.next_multiple_of(page_size) - end);
    let end = previous.map_or(0, |last| last.addresses().end);
    if headroom.place == Place::OwnSegment {
        let free = (end.max(binary.base().wrapping_add(contents.size))).next_multiple_of(page_size);
        let room = 2 * headroom.table_size;
        let start = free + TABLE_ALIGNMENT + rest(TABLE_ALIGNMENT + room);
        entries.extend(header_sections(binary, headroom, free, start));
        contents.size = start.wrapping_sub(binary.base()) + room;
    } else if let Some(last) = previous.filter(|_| rest(end) != 0) {
        let offset = last.offset + last.size;
        contents.put(offset, vec![0; rest(end) as usize]);
        entries.push(Entry {
            is_added: true,
            ..constant(PAGE_FILLER, end, offset, rest(end))
        });
    }
    if let Some(mut entry) = zeroed {
        entry.header.offset = next_offset(&entry.header, contents, binary.page_size);
        contents.size = entry.header.offset;
        entries.push(Entry {
            is_added: true,
            ..entry
        });
    }
}

/// The sections that move to the new read-only segment, with their bytes and without their addresses.
fn evicted<'a>(
    binary: &Binary<'a>,
    headroom: &Headroom,
    Extras { mut names, packing }: Extras,
    contents: &Contents,
) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    for &index in &headroom.evicted {
        // patchelf makes the tables that it moves writable.
        let section = Section {
            flags: binary.sections[index].flags & !elf::SHF_WRITE.0,
            ..binary.sections[index]
        };
        let mut tables = packing.iter().flat_map(|it| &it.tables);
        let changed = tables.find(|it| it.0 == index).and_then(|it| it.1.clone());
        let appended = changed.unwrap_or_else(|| patched(&section, contents));
        let size = appended.len() as u64;
        entries.push(Entry {
            appended,
            ..Entry::new(Section { size, ..section }, Some(index))
        });
        let names = names.take_if(|names| names.symbol_table == index);
        for (name, appended) in names.into_iter().flat_map(|names| names.sections) {
            let mut entry = constant(name, 0, 0, appended.len() as u64);
            entry.header.alignment = section.alignment.clamp(1, 8);
            entries.push(Entry { appended, ..entry });
        }
    }
    if let Some(Packing { packed, .. }) = packing {
        let mut entry = constant(PACKED_SECTION, 0, 0, packed.len() as u64);
        (entry.header.kind, entry.header.entry_size) = (elf::SHT_RELR, 8);
        entry.appended.extend(packed);
        entries.push(entry);
    }
    entries
}

/// The first free one that agrees with the section's address.
fn next_offset(section: &Section, contents: &Contents, alignment: u64) -> u64 {
    contents.size + section.address.wrapping_sub(contents.size) % alignment.max(section.alignment)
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
    let is_congruent =
        offset.wrapping_sub(new.address) % segment_alignment(binary).max(new.alignment) == 0;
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
