//! The source lines of instructions, from DWARF. Damaged debug information only costs the lines.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use gimli::{DwarfSections, EndianSlice, LittleEndian};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Code, SourceLine};
use crate::dwarf::content_of;
use crate::elf::{Binary, find_debug_file};
use crate::lift::Input;

/// A report gets passed around, and the paths in a program can name any file, so only source files are quoted.
const SOURCE_EXTENSIONS: &str =
    "c h cc cpp cxx c++ hh hpp hxx h++ inc inl ipp tcc def rs s asm m mm d zig swift f f90 adb y l";
const LARGEST_SOURCE: u64 = 64 << 20;
const LONGEST_QUOTE: usize = 160;

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
/// A file, and a line in it.
type Place = (Arc<Path>, u64);

pub(super) fn add_lines(input: &Input, mut codes: Vec<&mut Code>) {
    if codes.is_empty() {
        return;
    }
    let binary = input.program.binary;
    let has_lines = |binary: &Binary| {
        [".debug_line", ".zdebug_line"]
            .iter()
            .any(|name| binary.section(name).is_some())
    };
    let debug_file = (!has_lines(binary))
        .then(|| find_debug_file(binary, input.path))
        .flatten();
    let debug_binary =
        (debug_file.as_ref()).and_then(|file| binary.parse_companion(&file.bytes).ok());
    let binary = debug_binary.as_ref().unwrap_or(binary);
    if !has_lines(binary) {
        return;
    }

    let blocks = codes.iter().flat_map(|code| &code.blocks);
    let mut addresses: Vec<_> = (blocks.flat_map(|block| &block.instructions))
        .map(|instruction| instruction.address)
        .collect();
    addresses.par_sort_unstable();
    addresses.dedup();
    let places = find_places(binary, &addresses);
    let built = input.path.metadata().and_then(|found| found.modified());
    let texts = quote(&places, built.ok());

    codes.par_iter_mut().for_each(|code| {
        let mut numbers = FxHashMap::default();
        for instruction in code
            .blocks
            .iter_mut()
            .flat_map(|block| &mut block.instructions)
        {
            instruction.line = places.get(&instruction.address).map(|place| {
                *numbers.entry(place).or_insert_with(|| {
                    code.lines.push(SourceLine {
                        file: place.0.display().to_string(),
                        line: place.1,
                        text: texts.get(place).cloned(),
                    });
                    code.lines.len() as u32 - 1
                })
            });
        }
    });
}

/// `addresses` are ascending.
fn find_places(binary: &Binary, addresses: &[u64]) -> FxHashMap<u64, Place> {
    use gimli::SectionId as Id;
    let Ok(sections) = DwarfSections::load(|id| {
        let is_needed = matches!(
            id,
            Id::DebugInfo
                | Id::DebugAbbrev
                | Id::DebugAddr
                | Id::DebugLine
                | Id::DebugLineStr
                | Id::DebugRanges
                | Id::DebugRngLists
                | Id::DebugStr
                | Id::DebugStrOffsets
        );
        let content = is_needed.then(|| content_of(binary, id.name())).flatten();
        Ok::<_, std::convert::Infallible>(content.unwrap_or_default())
    });
    let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
    let mut units = dwarf.units();
    let headers: Vec<_> = std::iter::from_fn(|| units.next().ok()?).collect();
    let found: Vec<_> = headers
        .into_par_iter()
        .filter_map(|header| places_in_unit(&dwarf, header, addresses).ok())
        .collect();
    // Where a linker kept one of several copies of a function, every unit may claim it. The first is the one it kept.
    found.into_iter().rev().flatten().collect()
}

fn places_in_unit<'a>(
    dwarf: &Dwarf<'a>,
    header: gimli::UnitHeader<Reader<'a>>,
    addresses: &[u64],
) -> gimli::Result<Vec<(u64, Place)>> {
    // Linkers move the code that they discard to address 0, from where it can overlap a position-independent file's.
    let is_live = |start: u64| start > 1;
    let unit = dwarf.unit(header)?;
    let mut ranges = dwarf.unit_ranges(&unit)?;
    let mut is_needed = false;
    while !is_needed && let Some(range) = ranges.next()? {
        is_needed = is_live(range.begin) && !within(addresses, range.begin..range.end).is_empty();
    }
    let mut places = Vec::new();
    let Some(program) = unit.line_program.clone().filter(|_| is_needed) else {
        return Ok(places);
    };
    let mut files = FxHashMap::default();
    let mut rows = program.rows();
    let (mut previous, mut sequence_start) = (None::<gimli::LineRow>, 0);
    while let Some((header, &row)) = rows.next_row()? {
        let Some(last) = std::mem::replace(&mut previous, (!row.end_sequence()).then_some(row))
        else {
            sequence_start = row.address();
            continue;
        };
        let covered = within(addresses, last.address()..row.address());
        if let (Some(line), [_, ..], true) = (last.line(), covered, is_live(sequence_start)) {
            let file = files
                .entry(last.file_index())
                .or_insert_with(|| path_of(dwarf, &unit, header, last.file_index()));
            if let Some(file) = file {
                places.extend(
                    covered
                        .iter()
                        .map(|&address| (address, (file.clone(), line.get()))),
                );
            }
        }
    }
    Ok(places)
}

fn within(sorted: &[u64], range: Range<u64>) -> &[u64] {
    let rest = &sorted[sorted.partition_point(|&address| address < range.start)..];
    &rest[..rest.partition_point(|&address| address < range.end)]
}

fn path_of<'a>(
    dwarf: &Dwarf<'a>,
    unit: &gimli::Unit<Reader<'a>>,
    header: &gimli::LineProgramHeader<Reader<'a>>,
    index: u64,
) -> Option<Arc<Path>> {
    let file = header.file(index)?;
    let string = |value| dwarf.attr_string(unit, value).ok();
    // Directory 0 is the compiler's own.
    let folder = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    let parts = [
        unit.comp_dir,
        folder.and_then(string),
        Some(string(file.path_name())?),
    ];
    let path: PathBuf = (parts.iter().flatten())
        .map(|part| OsStr::from_bytes(part.slice()))
        .collect();
    Some(path.into())
}

/// The text of those lines whose files haven't changed since the program was `built`.
fn quote(places: &FxHashMap<u64, Place>, built: Option<SystemTime>) -> FxHashMap<Place, String> {
    let mut by_file: BTreeMap<&Arc<Path>, Vec<u64>> = BTreeMap::new();
    for (file, line) in places.values() {
        by_file.entry(file).or_default().push(*line);
    }
    let quote_file = |(file, numbers): (&Arc<Path>, Vec<u64>)| {
        let content = read_source(file, built).unwrap_or_default();
        let lines: Vec<_> = content.split_inclusive(|&byte| byte == b'\n').collect();
        let quote_line = |number: u64| {
            let line = String::from_utf8_lossy(lines.get(number as usize - 1)?);
            let text: String = line.trim().chars().take(LONGEST_QUOTE).collect();
            Some(((file.clone(), number), text))
        };
        numbers
            .into_iter()
            .filter_map(quote_line)
            .collect::<Vec<_>>()
    };
    by_file.into_par_iter().flat_map_iter(quote_file).collect()
}

fn read_source(path: &Path, built: Option<SystemTime>) -> Option<Vec<u8>> {
    let path = path.canonicalize().ok()?;
    let (extension, found) = (path.extension()?, path.metadata().ok()?);
    let is_quotable = (SOURCE_EXTENSIONS.split(' '))
        .any(|known| extension.eq_ignore_ascii_case(known))
        && found.is_file()
        && found.len() <= LARGEST_SOURCE
        && found.modified().ok()? <= built?;
    is_quotable.then(|| std::fs::read(path).ok())?
}
