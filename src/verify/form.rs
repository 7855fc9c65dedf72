//! Checks that the output is a well-formed ELF file, which loads as the input does and is no less hardened.

use std::ops::Range;

use goblin::elf::ProgramHeader;
use goblin::elf::program_header::{
    PF_W, PF_X, PT_GNU_EH_FRAME, PT_GNU_PROPERTY, PT_INTERP, PT_LOAD, PT_NOTE, PT_PHDR,
};
use goblin::elf::section_header::{SHN_LORESERVE, SHT_DYNSYM, SHT_NOBITS, SHT_SYMTAB};

use super::Checked;
use super::image::Image;

fn require(holds: bool, otherwise: &str) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(otherwise.to_owned())
    }
}

/// Gives the addresses of the old unwind tables that are no longer loaded.
pub fn check(old: &Image, new: &Image) -> Checked<Vec<Range<u64>>> {
    let essentials = |image: &Image| {
        (
            image.header.e_ident,
            image.header.e_type,
            image.header.e_machine,
            image.header.e_flags,
            image.header.e_phentsize,
        )
    };
    require(
        essentials(old) == essentials(new),
        "the file's type changed",
    )?;
    let holes = check_loads(old, new)?;
    check_other_segments(old, new)?;
    check_sections(new)?;
    Ok(holes)
}

/// Whether `hole` starts with one of the old unwind tables, and holds no other section.
fn holds_only_unwind_tables(old: &Image, hole: &Range<u64>) -> bool {
    let tables = [".eh_frame", ".eh_frame_hdr"].map(|name| old.section(name));
    let mut inside = old.sections.iter().filter(|section| {
        section.is_alloc()
            && section.sh_type != SHT_NOBITS
            && section.sh_addr < hole.end
            && hole.start < section.sh_addr + section.sh_size
    });
    tables
        .iter()
        .flatten()
        .any(|table| table.sh_addr == hole.start)
        && inside.all(|section| tables.contains(&Some(section)) || section.sh_size == 0)
}

fn check_loads(old: &Image, new: &Image) -> Checked<Vec<Range<u64>>> {
    let page_size = old.abi.page_size;
    let end = |load: &ProgramHeader| load.p_vaddr + load.p_memsz;
    for load in &new.loads {
        let is_mappable = load.p_vaddr.wrapping_sub(load.p_offset) % page_size == 0
            && load.p_filesz <= load.p_memsz;
        require(is_mappable, "a segment's address and offset don't agree")?;
    }
    require(
        !old.loads.is_empty() && new.loads.len() >= old.loads.len(),
        "a loadable segment is missing",
    )?;
    let (mut holes, mut next) = (Vec::new(), 0);
    for (index, before) in old.loads.iter().enumerate() {
        let rest = new
            .loads
            .get(next + 1..)
            .ok_or("a loadable segment is missing")?;
        let more = rest.iter().take_while(|load| load.p_vaddr < end(before));
        let pieces = &new.loads[next..][..1 + more.count()];
        next += pieces.len();
        let (first, last) = (&pieces[0], &pieces[pieces.len() - 1]);
        // The first may start a page earlier or end later, to make room for headers.
        let starts_right = first.p_vaddr == before.p_vaddr
            || (index == 0 && first.p_vaddr + page_size == before.p_vaddr);
        let next_page = old.loads.get(1).map_or(0, |load| load.p_vaddr / page_size);
        let ends_right =
            end(last) <= end(before) || (index == 0 && end(last).div_ceil(page_size) <= next_page);
        let zeros = |load: &ProgramHeader| load.p_memsz.wrapping_sub(load.p_filesz);
        let is_alike = |piece: &ProgramHeader| {
            (piece.p_flags, zeros(piece)) == (before.p_flags, zeros(before))
        };
        let are_apart =
            pieces.is_sorted_by(|a, b| end(a).div_ceil(page_size) <= b.p_vaddr / page_size);
        let starts = pieces[1..].iter().map(|piece| piece.p_vaddr);
        let gaps = pieces.iter().map(end).zip(starts.chain([end(before)]));
        let gaps: Vec<_> = gaps
            .filter(|(start, end)| start < end)
            .map(|(start, end)| start..end)
            .collect();
        require(
            starts_right
                && ends_right
                && are_apart
                && pieces.iter().all(is_alike)
                && gaps
                    .iter()
                    .all(|gap| zeros(before) == 0 && holds_only_unwind_tables(old, gap)),
            "an old segment's extent or permissions changed",
        )?;
        holes.extend(gaps);
    }
    let counters = super::routines::counters(new);
    for pair in new.loads[next - 1..].windows(2) {
        require(
            pair[1].p_vaddr / page_size >= end(&pair[0]).div_ceil(page_size),
            "a new segment shares a page with another",
        )?;
        let holds_counters = counters
            .as_ref()
            .is_some_and(|counters| counters.start == pair[1].p_vaddr)
            && pair[1].p_flags & PF_X == 0;
        require(
            pair[1].p_flags & PF_W == 0 || holds_counters,
            "a new segment is writable",
        )?;
    }
    Ok(holes)
}

fn check_other_segments(old: &Image, new: &Image) -> Checked {
    let describe = |image: &Image| -> Vec<_> {
        let segments = image.segments.iter().filter(|segment| {
            !matches!(
                segment.p_type,
                PT_LOAD | PT_PHDR | PT_NOTE | PT_GNU_EH_FRAME
            )
        });
        // These two may move, so they are known by their content.
        let place = |segment: &ProgramHeader| match segment.p_type {
            PT_INTERP | PT_GNU_PROPERTY => image
                .bytes
                .get(segment.file_range())
                .unwrap_or_default()
                .to_vec(),
            _ => segment.p_vaddr.to_le_bytes().to_vec(),
        };
        segments
            .map(|segment| {
                (
                    segment.p_type,
                    segment.p_flags,
                    segment.p_filesz,
                    segment.p_memsz,
                    place(segment),
                )
            })
            .collect()
    };
    require(
        describe(old) == describe(new),
        "the interpreter, the stack's permissions, RELRO, TLS or another segment changed",
    )?;
    let [old_notes, new_notes] =
        [old.notes(), new.notes()].map(|notes| notes.into_iter().filter(|it| !it.is_build_id()));
    require(old_notes.eq(new_notes), "a note changed")?;
    require(
        old.build_id().is_none() || (new.build_id().is_some() && new.build_id() != old.build_id()),
        "it has no build id of its own",
    )?;

    let misplaced = |image: &Image| -> Vec<_> {
        let is_misplaced = |segment: &&ProgramHeader| {
            let offset = image
                .load_at(segment.p_vaddr)
                .map(|load| load.p_offset + (segment.p_vaddr - load.p_vaddr));
            segment.p_type != PT_LOAD
                && segment.p_filesz != 0
                && segment.p_vaddr != 0
                && offset != Some(segment.p_offset)
        };
        let segments = image.segments.iter().filter(is_misplaced);
        segments.map(|it| (it.p_type, it.p_vaddr)).collect()
    };
    // Loaders go by the address, so an input's wrong offset is harmless. mold gives RELRO one if `.tbss` starts it.
    let already = misplaced(old);
    require(
        misplaced(new).iter().all(|it| already.contains(it)),
        "a segment is not loaded where its header says",
    )?;
    let table = (
        new.header.e_phoff,
        u64::from(new.header.e_phnum) * u64::from(new.header.e_phentsize),
    );
    require(
        new.segment(PT_PHDR).is_some() == old.segment(PT_PHDR).is_some(),
        "PT_PHDR came or went",
    )?;
    require(
        new.segment(PT_PHDR)
            .is_none_or(|headers| (headers.p_offset, headers.p_filesz) == table),
        "PT_PHDR doesn't describe the program headers",
    )?;
    require(
        new.loads[0].p_offset == 0 && table.0.saturating_add(table.1) <= new.loads[0].p_filesz,
        "the program headers are not loaded",
    )
}

fn check_sections(new: &Image) -> Checked {
    let mut extents = vec![(
        new.header.e_phoff,
        u64::from(new.header.e_phnum) * u64::from(new.header.e_phentsize),
    )];
    for section in new
        .sections
        .iter()
        .filter(|section| section.sh_type != SHT_NOBITS && section.sh_size != 0)
    {
        extents.push((section.sh_offset, section.sh_size));
        require(
            (section.sh_link as usize) < new.sections.len(),
            "a section links to one that doesn't exist",
        )?;
        if section.is_alloc() {
            let loaded = new.range(section.sh_addr..section.sh_addr + section.sh_size);
            require(
                loaded.is_some_and(|loaded| std::ptr::eq(loaded, new.content(section))),
                "a section is not loaded where its header says",
            )?;
        }
        if matches!(section.sh_type, SHT_SYMTAB | SHT_DYNSYM) {
            let names = new.sections[section.sh_link as usize].sh_size;
            for (index, symbol) in new.content(section).as_chunks::<24>().0.iter().enumerate() {
                let (name, home) = (
                    u32::from_le_bytes([symbol[0], symbol[1], symbol[2], symbol[3]]),
                    usize::from(u16::from_le_bytes([symbol[6], symbol[7]])),
                );
                // Strippers leave the dynamic symbols' section numbers stale, and the loader ignores them.
                let has_home = section.sh_type == SHT_DYNSYM
                    || home < new.sections.len()
                    || home >= SHN_LORESERVE as usize;
                require(
                    u64::from(name) < names.max(1) && has_home,
                    "a symbol's name or section doesn't exist",
                )?;
                require(
                    section.sh_type == SHT_DYNSYM
                        || (symbol[4] >> 4 == 0) == (index < section.sh_info as usize),
                    "local symbols don't come first",
                )?;
            }
        }
    }
    extents.sort_unstable();
    require(
        extents.is_sorted_by(|a, b| a.0 + a.1 <= b.0),
        "sections overlap",
    )
}
