//! Which of the input's bytes the output must load at their old addresses, and that it loads them as before.
//!
//! All must stay but the file header, the loader's tables and the notes, which are compared where they now are; old
//! unwind tables, which `inspected` proves unused; and filler, which no section covers and `strip` clears.

use std::ops::Range;

use goblin::elf::dynamic::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_NEEDED, DT_RELA, DT_RELASZ, DT_STRTAB, DT_SYMTAB,
    DT_VERDEF, DT_VERNEED, DT_VERSYM,
};
use goblin::elf::program_header::{PF_W, PF_X, PT_DYNAMIC, PT_INTERP};
use goblin::elf::section_header::{SHT_NOBITS, SHT_NOTE, SHT_PROGBITS};
use goblin::elf::{ProgramHeader, SectionHeader};

use super::Checked;
use super::form::require;
use super::image::Image;
use super::packing::DT_RELR;
use crate::elf::HEADER_SECTION;

pub const UNWIND_TABLES: [&str; 3] = [".eh_frame", ".eh_frame_hdr", ".gcc_except_table"];
const TABLE_TAGS: [u64; 10] = [
    DT_HASH,
    DT_GNU_HASH,
    DT_SYMTAB,
    DT_STRTAB,
    DT_VERSYM,
    DT_VERDEF,
    DT_VERNEED,
    DT_RELA,
    DT_JMPREL,
    DT_RELR,
];

pub struct Loaded {
    /// What stays in its place, ascending. Each lies in one segment of either file.
    pub kept: Vec<Range<u64>>,
    /// The old unwind tables that are gone.
    pub holes: Vec<Range<u64>>,
}

fn extent(section: &SectionHeader) -> Range<u64> {
    section.sh_addr..section.sh_addr + section.sh_size
}

fn end(load: &ProgramHeader) -> u64 {
    load.p_vaddr + load.p_memsz
}

fn has_bytes(section: &&SectionHeader) -> bool {
    section.is_alloc() && section.sh_type != SHT_NOBITS && section.sh_size != 0
}

pub fn is_note_or_interpreter(image: &Image, section: &SectionHeader) -> bool {
    has_bytes(&section) && (section.sh_type == SHT_NOTE || image.name_of(section) == b".interp")
}

/// The loader's table that a dynamic entry of the input names, if it is one that may move.
pub fn table_of(old: &Image, tag: u64, address: u64) -> Option<Range<u64>> {
    let mut sections = old.sections.iter().filter(has_bytes);
    let section = sections.find(|it| TABLE_TAGS.contains(&tag) && it.sh_addr == address)?;
    let counted = if tag == DT_RELA {
        old.table(DT_RELA, DT_RELASZ).end
    } else {
        0
    };
    Some(address..extent(section).end.max(counted))
}

/// `whole` less `parts`.
pub fn without(whole: Range<u64>, mut parts: Vec<Range<u64>>) -> Vec<Range<u64>> {
    parts.sort_by_key(|part| part.start);
    let (mut rest, mut start) = (Vec::new(), whole.start);
    for part in parts
        .into_iter()
        .filter(|it| !it.is_empty())
        .chain(std::iter::once(whole.end..whole.end))
    {
        rest.extend(Some(start..part.start.min(whole.end)).filter(|it| !it.is_empty()));
        start = start.max(part.end);
    }
    rest
}

pub fn check(old: &Image, new: &Image) -> Checked<Loaded> {
    require(
        !old.loads.is_empty() && !new.loads.is_empty(),
        "a loadable segment is missing",
    )?;
    check_shape(old, new)?;
    let sections = || old.sections.iter().filter(has_bytes);
    let is_gone = |section: &&SectionHeader| {
        (UNWIND_TABLES.iter()).any(|name| old.name_of(section) == name.as_bytes())
            && !(new.sections.iter().filter(has_bytes)).any(|it| extent(it) == extent(section))
    };
    let holes = Vec::from_iter(sections().filter(is_gone).map(extent));
    let tables = old
        .dynamic()
        .into_iter()
        .filter_map(|(tag, value)| table_of(old, tag, value));
    let notes = sections()
        .filter(|it| is_note_or_interpreter(old, it))
        .map(extent);
    let movable = Vec::from_iter(tables.chain(notes).chain(holes.iter().cloned()));
    let dynamic = (old.segment(PT_DYNAMIC)).map_or(0..0, |it| it.p_vaddr..it.p_vaddr + it.p_filesz);
    let mut kept = Vec::new();
    for load in &old.loads {
        let in_file = load.p_vaddr..load.p_vaddr + load.p_filesz;
        let filler = without(
            in_file.clone(),
            sections().map(extent).chain([dynamic.clone()]).collect(),
        );
        filler
            .iter()
            .try_for_each(|range| check_filler(old, new, range.clone()))?;
        let needed = without(load.p_vaddr..end(load), [&filler[..], &movable].concat());
        for range in needed {
            let mut hosts = new.loads.iter();
            let host = hosts.find(|it| it.p_vaddr <= range.start && range.end <= end(it));
            let host = host.filter(|host| host.p_flags == load.p_flags);
            let host = host.ok_or("an old segment's extent or permissions changed")?;
            let zeros = range.start.max(in_file.end)..range.end.min(host.p_vaddr + host.p_filesz);
            require(
                (new.range(zeros).unwrap_or_default().iter()).all(|&byte| byte == 0),
                "zero-filled data is no longer zero",
            )?;
            // `old_bytes` compares the dynamic section by its entries.
            kept.extend(without(
                range.start..range.end.min(in_file.end),
                vec![dynamic.clone()],
            ));
        }
    }
    Ok(Loaded { kept, holes })
}

/// Filler may be cleared, or make room for the headers and for what slid behind them.
fn check_filler(old: &Image, new: &Image, filler: Range<u64>) -> Checked {
    if old.range(filler.clone()) == new.range(filler.clone()) {
        return Ok(());
    }
    let is_newcomer = |it: &&SectionHeader| {
        let is_table = has_bytes(it) && it.sh_type != SHT_PROGBITS;
        is_table || is_note_or_interpreter(new, it) || new.name_of(it) == HEADER_SECTION.as_bytes()
    };
    let mut taken = Vec::from_iter(new.sections.iter().filter(is_newcomer).map(extent));
    taken.push(new.header_table());
    for image in [old, new] {
        taken.push(image.base()..image.base().saturating_add(image.header.e_ehsize.into()));
    }
    for address in without(filler, taken).into_iter().flatten() {
        let byte = new.from(address).first();
        if byte.is_some_and(|&byte| byte != 0) && byte != old.from(address).first() {
            return Err(format!("the byte at {address:#x} changed for no reason"));
        }
    }
    Ok(())
}

/// The output's segments can be mapped, take no page from one another, and add no permission.
fn check_shape(old: &Image, new: &Image) -> Checked {
    let distance = |load: &ProgramHeader| load.p_vaddr.wrapping_sub(load.p_offset);
    // The output must load on each size of page that the input was linked for.
    let mut page_size = old.abi.page_size;
    while page_size > old.abi.least_page_size
        && (old.loads.iter()).any(|it| (distance(it) | it.p_align.max(1)) % page_size != 0)
    {
        page_size /= 2;
    }
    let old_end = old.loads.iter().map(end).max().unwrap_or(0);
    let counters = super::routines::counters(new).map(|counters| counters.start);
    for load in &new.loads {
        let mut origins = old.loads.iter();
        let origin = origins.find(|it| it.p_vaddr < end(load) && load.p_vaddr <= end(it));
        let is_aligned = |load: &ProgramHeader, alignment| distance(load) % alignment == 0;
        let was_aligned = origin.is_none_or(|it| is_aligned(it, it.p_align.max(1)));
        require(
            (is_aligned(load, page_size) || load.p_filesz == 0)
                && (is_aligned(load, load.p_align.max(1)) || !was_aligned)
                && load.p_filesz <= load.p_memsz,
            "a segment's address and offset don't agree",
        )?;
        if load.p_vaddr >= old_end {
            let holds_counters = counters == Some(load.p_vaddr) && load.p_flags & PF_X == 0;
            require(
                load.p_flags & PF_W == 0 || holds_counters,
                "a new segment is writable",
            )?;
        } else if old.loads.iter().all(|it| end(load) <= it.p_vaddr) {
            require(
                load.p_flags & (PF_W | PF_X) == 0,
                "a new segment is writable or executable",
            )?;
        } else if load.p_memsz != 0 {
            let mut origins = old.loads.iter().filter(|it| it.p_memsz != 0);
            require(
                origins.any(|it| {
                    it.p_flags == load.p_flags
                        && it.p_vaddr < end(load)
                        && load.p_vaddr < end(it) + page_size
                }),
                "an old segment's extent or permissions changed",
            )?;
        }
    }
    let clashes = |image: &Image| -> Vec<_> {
        let is_clash = |pair: &&[ProgramHeader]| {
            let (a, b) = (&pair[0], &pair[1]);
            let is_one =
                (a.p_flags, distance(a), a.p_filesz) == (b.p_flags, distance(b), a.p_memsz);
            end(a) > b.p_vaddr || (end(a).div_ceil(page_size) > b.p_vaddr / page_size && !is_one)
        };
        let pairs = image.loads.windows(2).filter(is_clash);
        pairs.map(|pair| (end(&pair[0]), pair[1].p_vaddr)).collect()
    };
    let already = clashes(old);
    require(
        clashes(new).iter().all(|it| already.contains(it)),
        "a new segment shares a page with another",
    )?;
    // Linux before 6.7 clears an interpreter's zero-filled data only in its last segment, and the rest of that page.
    let fails_on_old_kernels = |image: &Image| {
        let mut loads = image.loads.iter().rev();
        (loads.next())
            .is_some_and(|last| last.p_flags & PF_W == 0 && !end(last).is_multiple_of(page_size))
            || loads.any(|load| load.p_filesz < load.p_memsz)
    };
    require(
        !fails_on_old_kernels(new) || fails_on_old_kernels(old) || !is_interpreter(old),
        "an interpreter has zero-filled data before its last segment, or ends within a read-only page",
    )
}

/// One has an entry point, but is no program, and needs nothing of other files.
fn is_interpreter(image: &Image) -> bool {
    use goblin::elf::dynamic::{DF_1_PIE, DT_FLAGS_1};
    let rules_out = |&(tag, value): &(u64, u64)| {
        tag == DT_NEEDED || (tag == DT_FLAGS_1 && value & DF_1_PIE != 0)
    };
    let symbols = image.section_bytes(".dynsym").unwrap_or_default();
    let is_import = |symbol: &[u8; 24]| {
        symbol[4] >> 4 == goblin::elf::sym::STB_GLOBAL && symbol[6..8] == [0, 0]
    };
    !image.is_fixed()
        && image.header.e_entry != 0
        && image.segment(PT_INTERP).is_none()
        && !image.dynamic().iter().any(rules_out)
        && !symbols.as_chunks().0.iter().any(is_import)
}
