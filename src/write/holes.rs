//! Cuts out of the file the old tables of which the output has complete new ones, such as those for unwinding.
//!
//! No address changes: the segment that held them ends where they began, and a second one carries on after them.
//! Whole multiples of the segments' alignment leave the file, so that later offsets still agree with their addresses.

use std::ops::Range;

use object::elf;

use crate::elf::{Binary, Section, Segment};

/// A smaller saving isn't worth another mapping.
pub const SMALLEST_CUT: u64 = 32 << 10;
const HEADER_ROOM: u64 = 2048;

struct Hole {
    addresses: Range<u64>,
    /// The offsets of the input that the output leaves out.
    cut: Range<u64>,
}

/// Ascending.
#[derive(Default)]
pub struct Holes(Vec<Hole>);

impl Holes {
    pub fn find(binary: &Binary, is_dead: impl Fn(&Section) -> bool) -> Self {
        let loads = binary.loads();
        if !loads.is_sorted_by(|a, b| a.offset + a.file_size <= b.offset) {
            return Self::default();
        }
        let granule = binary.load_alignment();
        let sections = binary.loaded_sections();
        let hole_of = |run: &[Section]| {
            // The program headers may grow over the start of the loader's tables.
            let tables = run.iter().take_while(|it| !super::is_for_unwinding(it));
            let start = (tables.last().map_or(0, |last| last.addresses().end))
                .min(binary.base().saturating_add(HEADER_ROOM))
                .max(run[0].address);
            let load = loads.iter().find(|load| {
                load.address < start
                    && load.addresses().contains(&start)
                    && load.file_size == load.memory_size
            })?;
            let next = sections.iter().find(|s| s.address > start && !is_dead(s));
            let end = next.map_or(u64::MAX, |next| next.address);
            let addresses = start..end.min(load.addresses().end);
            let offset = load.offset + (start - load.address);
            let size = (addresses.end - start) / granule * granule;
            let overlaps = |other: Range<u64>| other.start < addresses.end && start < other.end;
            let is_described = binary.segments.iter().any(|segment| {
                !matches!(segment.kind, elf::PT_LOAD | elf::PT_GNU_EH_FRAME)
                    && segment.file_size != 0
                    && overlaps(segment.addresses())
            });
            let is_shared = binary.sections.iter().any(|section| {
                section.is_loaded()
                    && !is_dead(section)
                    && section.address < addresses.end
                    && start < section.address + section.data.len() as u64
            });
            (size >= SMALLEST_CUT && !is_described && !is_shared).then_some(Hole {
                addresses,
                cut: offset..offset + size,
            })
        };
        let runs = sections.chunk_by(|a, b| is_dead(a) == is_dead(b));
        Self(
            runs.filter(|run| is_dead(&run[0]))
                .filter_map(hole_of)
                .collect(),
        )
    }

    /// Leaves the first `granule` bytes of the first hole in the file, and gives their addresses.
    pub fn spare(&mut self, granule: u64) -> Option<Range<u64>> {
        let hole = self
            .0
            .first_mut()
            .filter(|it| it.cut.start + granule < it.cut.end)?;
        hole.cut.start += granule;
        hole.addresses.start += granule;
        Some(hole.addresses.start - granule..hole.addresses.start)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0.iter().any(|hole| hole.addresses.contains(&address))
    }

    /// Where an offset of the input is once the holes are closed.
    pub fn closed(&self, offset: u64) -> u64 {
        let before = |hole: &Hole| offset.clamp(hole.cut.start, hole.cut.end) - hole.cut.start;
        offset - self.0.iter().map(before).sum::<u64>()
    }

    /// The input's offsets below `end` that stay.
    pub fn kept(&self, end: u64) -> impl Iterator<Item = Range<u64>> {
        let starts = [0]
            .into_iter()
            .chain(self.0.iter().map(|hole| hole.cut.end));
        let ends = self.0.iter().map(|hole| hole.cut.start).chain([end]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    /// The input's segments, parted at the holes, and still with the input's offsets.
    pub fn segments(&self, binary: &Binary) -> Vec<Segment> {
        let mut segments = Vec::new();
        for &whole in &binary.segments {
            let mut rest = whole;
            for Hole { addresses, .. } in self.0.iter().filter(|hole| {
                whole.kind == elf::PT_LOAD && whole.addresses().contains(&hole.addresses.start)
            }) {
                segments.push(whole.piece(rest.address..addresses.start));
                rest = whole.piece(addresses.end..whole.addresses().end);
            }
            if rest.memory_size != 0 || whole.memory_size == 0 {
                segments.push(rest);
            }
        }
        segments
    }
}
