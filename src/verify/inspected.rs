//! Proves that what the input reads as data, or lists for patching, is still there and still in use.

use std::ops::Range;

use goblin::elf::SectionHeader;

use super::Checked;
use super::census::{Census, ReferenceKind};
use super::counterparts::Counterparts;
use super::image::Image;
use super::loaded::UNWIND_TABLES;

/// The starts of the names of the sections that compilers and linkers fill.
const GENERATED: [&str; 9] = [
    ".rodata",
    ".lrodata",
    ".data",
    ".ldata",
    ".tdata",
    ".got",
    ".gcc_except_table",
    ".sframe",
    ".interp",
];
/// Code that reads an unwind table names its start, or one of its first fields.
const HEADER_SIZE: u64 = 16;

pub fn check_code(
    old: &Image,
    new: &Image,
    census: &Census,
    counterparts: &Counterparts,
) -> Checked {
    let references = census.references(0..u64::MAX);
    let read = references
        .iter()
        .filter(|it| it.kind == ReferenceKind::Access);
    let mut places: Vec<_> = read.map(|it| (it.target, "is read as data")).collect();
    let mut listed = census.patch_sites.clone();
    let is_special = |section: &&SectionHeader| {
        let name = old.name_of(section);
        // Clang lists its checks for Linux's trap handler, in every program that has them.
        old.is_data(section)
            && name != b".kcfi_traps"
            && !GENERATED.iter().any(|it| name.starts_with(it.as_bytes()))
    };
    let mut special: Vec<_> = old.sections.iter().filter(is_special).collect();
    special.sort_by_key(|section| section.sh_addr);
    for section in &special {
        listed.extend(distances_to_code(old, census, section));
    }
    let is_in_special = |place: u64| {
        let earlier = &special[..special.partition_point(|it| it.sh_addr <= place)];
        earlier
            .last()
            .is_some_and(|it| place - it.sh_addr < it.sh_size)
    };
    let is_inner = |address| {
        census
            .function_at(address)
            .is_some_and(|code| code.start != address)
    };
    let pointers = census
        .pointers()
        .filter(|&(place, target)| is_in_special(place) && is_inner(target));
    listed.extend(pointers.map(|(_, target)| target));
    places.extend(
        listed
            .into_iter()
            .map(|it| (it, "is listed or made for patching")),
    );
    places.sort_unstable();
    places.dedup_by_key(|&mut (address, _)| census.function_at(address));
    for (address, why) in places {
        let code = census.function_at(address).unwrap_or_default();
        if counterparts.entry(code.start).is_some() || old.range(code.clone()) != new.range(code) {
            return Err(format!(
                "the code at {address:#x} {why}, and its function was changed"
            ));
        }
    }
    Ok(())
}

/// Where the section's words lead, each from itself, if far more lead to code than would by chance.
fn distances_to_code(old: &Image, census: &Census, section: &SectionHeader) -> Vec<u64> {
    let words = old.content(section).as_chunks().0;
    let targets = ((section.sh_addr..).step_by(4).zip(words))
        .map(|(place, &word)| place.wrapping_add_signed(i32::from_le_bytes(word).into()));
    let found: Vec<_> = targets
        .filter(|&it| census.function_at(it).is_some())
        .collect();
    let code_size = old.own_code().last().map_or(0, |last| last.end);
    let by_chance = (words.len() as u64).saturating_mul(code_size) >> 32;
    let is_table = found.len() >= words.len() / 32 && found.len() as u64 / 64 >= by_chance;
    if is_table { found } else { Vec::new() }
}

/// `holes` are the addresses that are no longer loaded.
pub fn check_holes(old: &Image, census: &Census, holes: &[Range<u64>]) -> Checked {
    let tables = UNWIND_TABLES
        .into_iter()
        .filter_map(|name| old.section(name));
    for table in tables.filter(|it| holes.iter().any(|hole| hole.contains(&it.sh_addr))) {
        let is_header = |address: u64| address.wrapping_sub(table.sh_addr) < HEADER_SIZE;
        let exported = old.dynamic_symbols().iter().filter(|it| it.is_defined);
        let data = old
            .sections
            .iter()
            .filter(|it| old.is_fixed() && old.is_data(it));
        let mut named = (census.anchors.iter().copied())
            .chain(exported.map(|symbol| symbol.address))
            .chain(
                data.flat_map(|section| old.words(section))
                    .map(|(_, word)| word),
            );
        if let Some(address) = named.find(|&address| is_header(address)) {
            return Err(format!(
                "the program refers to its unwind table at {address:#x}, which is gone"
            ));
        }
    }
    Ok(())
}
