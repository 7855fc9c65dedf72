//! Checks that the output is a well-formed ELF file, which loads as the input does and is no less hardened.

use goblin::elf::program_header::{
    PT_GNU_EH_FRAME, PT_GNU_PROPERTY, PT_INTERP, PT_LOAD, PT_NOTE, PT_PHDR,
};
use goblin::elf::section_header::{SHN_LORESERVE, SHT_DYNSYM, SHT_NOBITS, SHT_SYMTAB};
use goblin::elf::sym::STT_OBJECT;
use goblin::elf::{Elf, ProgramHeader, SectionHeader};

use super::Checked;
use super::image::{CONTEXT, Image, Note};
use super::loaded::{self, Loaded, is_note_or_interpreter};
use crate::elf::HEADER_SECTION;

/// Profilers' unwind table, which the program's behaviour doesn't depend on.
const PT_GNU_SFRAME: u32 = 0x6474_e554;

pub fn require(holds: bool, otherwise: &str) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(otherwise.to_owned())
    }
}

pub fn check(old: &Image, new: &Image) -> Checked<Loaded> {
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
    let loaded = loaded::check(old, new)?;
    check_other_segments(old, new)?;
    check_notes(old, new)?;
    check_header_table(old, new)?;
    check_old_header(old, new)?;
    check_sections(new)?;
    check_symbol_sections(old, new)?;
    Ok(loaded)
}

fn check_notes(old: &Image, new: &Image) -> Checked {
    let is_in = |note: &Note, notes: &[Note]| notes.iter().any(|it| it.is_like(note));
    let (before, after, all) = (old.notes(), new.notes(), old.section_notes());
    require(
        before.iter().all(|note| is_in(note, &after))
            && (after.iter())
                .all(|note| note.is_build_id() || is_in(note, &before) || is_in(note, &all)),
        "a note changed",
    )?;
    // The build id is all that may differ in a section that holds one.
    let contents = |image: &Image| -> Vec<_> {
        let id = image.build_id().unwrap_or_default();
        let content = |section: &SectionHeader| {
            let mut bytes = image.content(section).to_vec();
            if let Some(start) = id
                .first()
                .and_then(|it| image.content(section).element_offset(it))
            {
                bytes[start..][..id.len()].fill(0);
            }
            (image.name_of(section).to_vec(), bytes)
        };
        let sections = image.sections.iter();
        sections
            .filter(|it| is_note_or_interpreter(image, it))
            .map(content)
            .collect()
    };
    let after = contents(new);
    require(
        contents(old).iter().all(|it| after.contains(it)),
        "a note changed",
    )?;
    require(
        old.build_id().is_none() || (new.build_id().is_some() && new.build_id() != old.build_id()),
        "it has no build id of its own",
    )
}

fn check_other_segments(old: &Image, new: &Image) -> Checked {
    let others = |image: &Image| -> Vec<_> {
        let is_other = |it: &&ProgramHeader| {
            !matches!(
                it.p_type,
                PT_LOAD | PT_PHDR | PT_NOTE | PT_GNU_EH_FRAME | PT_GNU_SFRAME
            )
        };
        image.segments.iter().filter(is_other).cloned().collect()
    };
    let is_same = |(before, after): (&ProgramHeader, &ProgramHeader)| {
        let has_same_content =
            || old.bytes.get(before.file_range()) == new.bytes.get(after.file_range());
        let place = |it: &ProgramHeader| (it.p_vaddr, it.p_filesz, it.p_memsz);
        (before.p_type, before.p_flags) == (after.p_type, after.p_flags)
            && match before.p_type {
                PT_GNU_PROPERTY if !old.starts_at_note(before) => true,
                // These two may move.
                PT_INTERP | PT_GNU_PROPERTY => has_same_content(),
                _ => place(before) == place(after),
            }
    };
    let (before, after) = (others(old), others(new));
    require(
        before.len() == after.len() && before.iter().zip(&after).all(is_same),
        "the interpreter, the stack's permissions, RELRO, TLS or another segment changed",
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
    )
}

fn check_header_table(old: &Image, new: &Image) -> Checked {
    let table = new.header_table();
    require(
        new.segment(PT_PHDR).is_some() == old.segment(PT_PHDR).is_some(),
        "PT_PHDR came or went",
    )?;
    require(
        new.segment(PT_PHDR).is_none_or(|headers| {
            (headers.p_offset, headers.p_vaddr, headers.p_filesz)
                == (new.header.e_phoff, table.start, table.end - table.start)
        }),
        "PT_PHDR doesn't describe the program headers",
    )?;
    require(
        new.range(table.clone()).is_some()
            && new.offset_of(table.start) == Some(new.header.e_phoff),
        "the program headers are not loaded",
    )
}

/// If the image now starts lower, the program still finds its old file header, which must lead to all code too.
fn check_old_header(old: &Image, new: &Image) -> Checked {
    const WRONG: &str = "the old file header doesn't lead to the new segments";
    if old.base() == new.base() || old.range(old.header_table()).is_none() {
        return Ok(());
    }
    let header = Elf::parse_header(new.from(old.base())).map_err(|_| WRONG)?;
    let table = new.from(old.base().wrapping_add(header.e_phoff));
    let listed =
        ProgramHeader::parse(table, 0, header.e_phnum.into(), CONTEXT).map_err(|_| WRONG)?;
    let end = |it: &ProgramHeader| it.p_vaddr.saturating_add(it.p_memsz);
    let is_listed = |segment: &ProgramHeader| {
        listed.iter().any(|it| {
            (it.p_type, it.p_flags, it.p_vaddr, end(it))
                == (
                    segment.p_type,
                    segment.p_flags,
                    segment.p_vaddr,
                    end(segment),
                )
        })
    };
    let is_needed = |it: &&ProgramHeader| {
        it.p_type == PT_GNU_EH_FRAME
            || (it.p_type == PT_LOAD
                && it.is_executable()
                && old.load_at(it.p_vaddr.max(old.base())).is_none())
    };
    require(new.segments.iter().filter(is_needed).all(is_listed), WRONG)
}

/// A linker takes an exported variable's alignment, and whether it is constant, from its section.
fn check_symbol_sections(old: &Image, new: &Image) -> Checked {
    let sections = |image: &Image| -> Vec<_> {
        let symbols = image.section_bytes(".dynsym").unwrap_or_default();
        let section_of = |symbol: &[u8; 24]| {
            let section =
                (image.sections).get(usize::from(u16::from_le_bytes([symbol[6], symbol[7]])))?;
            let value = u64::from_le_bytes(*symbol[8..].first_chunk()?);
            (symbol[4] & 0xf == STT_OBJECT
                && section.is_alloc()
                && value.wrapping_sub(section.sh_addr) < section.sh_size)
                .then_some(section.sh_addr)
        };
        symbols.as_chunks().0.iter().map(section_of).collect()
    };
    let mut pairs = sections(old).into_iter().zip(sections(new));
    require(
        pairs.all(|(before, after)| before.is_none() || before == after),
        "an exported variable names another section",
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
        if (section.sh_offset, section.sh_size) != extents[0]
            || new.name_of(section) != HEADER_SECTION.as_bytes()
        {
            extents.push((section.sh_offset, section.sh_size));
        }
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
