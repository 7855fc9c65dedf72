//! Which code debug information describes.
//!
//! gdb moves a breakpoint that lies below a function's entry up to that entry, so it can't stop in an old body.
//! Such a function must therefore be copied whole.

use std::ops::Range;

use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use rayon::prelude::*;

use super::moves::merge;
use super::{DebugOptions, sections};
use crate::elf::{Binary, Section};

/// Ascending, and apart.
pub struct Coverage(Vec<Range<u64>>);

impl Coverage {
    /// All code counts as described where it would be slow or impossible to tell.
    pub fn find(binary: &Binary, options: &DebugOptions) -> Self {
        let ranges = match options {
            DebugOptions {
                no_update: true, ..
            } => Some(Vec::new()),
            DebugOptions {
                debug_file: None, ..
            } => unit_ranges(binary),
            _ => None,
        };
        let mut ranges = ranges.unwrap_or_else(|| vec![binary.image()]);
        merge(&mut ranges);
        Self(ranges)
    }

    pub fn contains(&self, address: u64) -> bool {
        let found = self
            .0
            .get(self.0.partition_point(|range| range.end <= address));
        found.is_some_and(|range| range.start <= address)
    }
}

fn is_compressed(section: &Section) -> bool {
    section.flags & object::elf::SHF_COMPRESSED.0 != 0 || section.name.starts_with(b".z")
}

fn unit_ranges(binary: &Binary) -> Option<Vec<Range<u64>>> {
    let load = |id: SectionId| {
        let section = sections::position(binary, id.name()).map(|index| &binary.sections[index]);
        match section {
            Some(section) if is_compressed(section) => Err(()),
            _ => Ok(EndianSlice::new(
                section.map_or(&[], |section| section.data),
                LittleEndian,
            )),
        }
    };
    let dwarf = Dwarf::load(load).ok()?;
    let mut units = dwarf.units();
    let headers = std::iter::from_fn(|| units.next().transpose());
    let headers: Vec<_> = headers.collect::<Result<_, _>>().ok()?;
    let ranges_of = |header| {
        let mut ranges = dwarf.unit_ranges(&dwarf.unit(header)?)?;
        let ranges = std::iter::from_fn(|| ranges.next().transpose());
        ranges
            .map(|range| range.map(|range| range.begin..range.end))
            .collect()
    };
    let ranges: gimli::Result<Vec<Vec<_>>> = headers.into_par_iter().map(ranges_of).collect();
    Some(ranges.ok()?.concat())
}
