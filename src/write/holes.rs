//! Cuts out of the file the old tables of which the output has complete new ones, such as those for unwinding.
//!
//! No address changes: the segment that held them ends where they began, and a second one carries on after them.
//! Whole multiples of the segments' alignment leave the file, so that later offsets still agree with their addresses.

use std::ops::Range;

use object::elf;

use crate::elf::{Binary, Section, Segment};

/// A smaller saving isn't worth another mapping.
pub const SMALLEST_CUT: u64 = 32 << 10;

#[derive(Clone)]
struct Hole {
    addresses: Range<u64>,
    /// The offsets of the input that the output leaves out.
    cut: Range<u64>,
}

/// Ascending.
#[derive(Clone, Default)]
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
            let start = run[0].address;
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

    /// The same, but that the first `room` bytes of the first hole stay in the file; and their addresses.
    pub fn sparing(&self, room: u64, granule: u64) -> Option<(Self, Range<u64>)> {
        let mut holes = self.0.clone();
        let Hole { addresses, cut } = holes.first_mut()?;
        let spared = addresses.start..addresses.start + room;
        let size = addresses.end.checked_sub(spared.end)? / granule * granule;
        *cut = cut.start + room..cut.start + room + size;
        addresses.start = spared.end;
        (size != 0).then_some((Self(holes), spared))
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
