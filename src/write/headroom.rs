//! Makes room for more program headers.
//!
//! No linker leaves any. The table must be loaded, and lie as far from the file header in memory as in the file: old
//! kernels, and programs that start from `__ehdr_start`, find it so. That must survive `strip`, and GNU strip closes
//! gaps between segments and puts the table at the start of its segment. The first of these that works is taken:
//!
//! 1. The table grows behind the file header. The interpreter's name and the notes slide up behind it, which keeps the
//!    build id in the first page. The loader's tables slide too if padding or dead tables follow them. If not, those
//!    that are overlapped move to the new read-only segment, which costs their size again and a page fault at each start.
//! 2. A file at a fixed address starts lower. If it is dynamic, the next way comes first.
//! 3. Where code follows the headers, as with `--rosegment`, the table takes the place of such tables or of padding in
//!    a later segment, which is parted there.
//! 4. It gets a segment of its own.
//!
//! The last two must suit both kinds of strip. eu-strip clears all between sections, so a section covers the table.
//! GNU strip writes the table before its segment's first section, so the room is double. And its version 2.40 starts
//! that segment where the one before ends, so one with the same permissions reaches right up to it.

use std::ops::Range;

use object::elf;

use super::holes::Holes;
use crate::elf::{Binary, Section, Segment};

pub const PROGRAM_HEADER_SIZE: u64 = 56;
pub const FILE_HEADER_SIZE: u64 = 64;
pub const TABLE_ALIGNMENT: u64 = 8;
/// The usual value of `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 0x1_0000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Place {
    #[default]
    AfterFileHeader,
    /// The double room starts at this address.
    Inside(u64),
    OwnSegment,
}

/// How the loader's tables get out of the way.
#[derive(Clone, Copy, PartialEq)]
enum TableMove {
    Slide,
    Evict,
}

#[derive(Default)]
pub struct Headroom {
    pub place: Place,
    pub table_size: u64,
    /// How much lower the image starts, and how much later the input's bytes lie in the file.
    pub lowering: u64,
    pub shift: u64,
    /// Sections by index, with how far each slides.
    pub slid: Vec<(usize, u64)>,
    /// Those that move to the new read-only segment, in their old order.
    pub evicted: Vec<usize>,
    /// Dead ones whose place is taken.
    pub overwritten: Vec<usize>,
    /// The address of the segment that holds the table, and the least that it must reach to.
    host: Option<Range<u64>>,
    pub holes: Holes,
}

/// What is known of the input's sections.
pub struct Needs<'n, 'a> {
    pub binary: &'n Binary<'a>,
    /// How many program headers the new sections take.
    pub added: usize,
    pub is_referenced: &'n dyn Fn(Range<u64>) -> bool,
    pub is_dead: &'n dyn Fn(&Section) -> bool,
}

impl Headroom {
    pub fn make(needs: &Needs) -> Self {
        let make = |holes: Holes| {
            let slide = |tables| needs.with_holes(&holes, |holes| needs.slide(holes, tables));
            let inside = || needs.with_holes(&holes, |holes| needs.inside(holes));
            // Lowering parts the base that `dladdr` gives from the file header that the program knows. It also moves
            // the old segments a page along the file, so that the kernel can't map them from huge pages of its cache.
            let is_dynamic = needs.binary.segment(elf::PT_DYNAMIC).is_some();
            (slide(TableMove::Slide).or_else(|| slide(TableMove::Evict)))
                .or_else(|| is_dynamic.then(inside)?)
                .or_else(|| needs.with_holes(&holes, |holes| needs.lower(holes)))
                .or_else(inside)
        };
        // A hole may need one more header, for which there may be no room.
        make(Holes::find(needs.binary, needs.is_dead))
            .or_else(|| make(Holes::default()))
            .unwrap_or_else(|| Self {
                place: Place::OwnSegment,
                table_size: needs.table_size(&Holes::default(), 2),
                ..Self::default()
            })
    }

    /// Where an offset of the input's segments is in the output.
    pub fn offset(&self, old: u64) -> u64 {
        self.holes.closed(old) + self.shift
    }

    /// The input's segments, parted and lengthened, and still with the input's offsets.
    pub fn segments(&self, binary: &Binary) -> Vec<Segment> {
        let mut segments = self.holes.segments(binary);
        let Some((host, index)) = self.host.as_ref().and_then(|host| {
            let is_host = |it: &Segment| it.kind == elf::PT_LOAD && it.address == host.start;
            Some((host, segments.iter().position(is_host)?))
        }) else {
            return segments;
        };
        let load = &mut segments[index];
        load.file_size = load.file_size.max(host.end - host.start);
        load.memory_size = load.memory_size.max(load.file_size);
        if let Place::Inside(start) = self.place {
            let pieces = [load.address..start, start..load.addresses().end];
            let pieces = pieces.map(|addresses| load.piece(addresses));
            segments.splice(index..=index, pieces);
        }
        segments
    }
}

impl Needs<'_, '_> {
    fn table_size(&self, holes: &Holes, more: usize) -> u64 {
        (holes.segments(self.binary).len() + self.added + more) as u64 * PROGRAM_HEADER_SIZE
    }

    /// The loaded sections that have a place in `load`, after their indexes, ascending.
    fn sections_in(&self, load: &Segment) -> Vec<(usize, &Section<'_>)> {
        let has_place = |section: &Section| {
            section.is_loaded()
                && (section.size == 0 || !section.is_thread_local_zeros())
                && load.addresses().contains(&section.address)
        };
        let mut sections = Vec::from_iter(self.binary.sections.iter().enumerate());
        sections.retain(|(_, section)| has_place(section));
        sections.sort_by_key(|(_, section)| section.address);
        sections
    }

    /// Frees the place of a section, if that can be done.
    fn vacate(&self, index: usize, headroom: &mut Headroom) -> Option<()> {
        let (binary, section) = (self.binary, &self.binary.sections[index]);
        if (self.is_dead)(section) {
            headroom.overwritten.push(index);
            return Some(());
        }
        // Some linkers count the PLT's relocations among the others, which must then stay beside them.
        let relocations = binary.tag(elf::DT_RELA).map_or(0..0, |start| {
            start..start.saturating_add(binary.tag(elf::DT_RELASZ).unwrap_or(0))
        });
        let is_in_relocations =
            |it: &Section| it.is_loaded() && it.size != 0 && relocations.contains(&it.address);
        let moving = match is_in_relocations(section) {
            true => Vec::from_iter(
                (0..binary.sections.len()).filter(|&it| is_in_relocations(&binary.sections[it])),
            ),
            false if section.is(".interp") || is_found_by_tag(binary, section) => vec![index],
            false => return None,
        };
        for index in moving {
            if (self.is_referenced)(binary.sections[index].addresses()) {
                return None;
            }
            if !headroom.evicted.contains(&index) {
                headroom.evicted.push(index);
            }
        }
        (headroom.evicted).sort_by_key(|&index| binary.sections[index].address);
        Some(())
    }

    /// Whether `load` holds, or can grow over padding to hold, the addresses below `end`.
    fn reaches(&self, load: &Segment, end: u64, holes: &Holes) -> bool {
        let (binary, size) = (self.binary, end - load.address);
        let is_clear = |other: &Segment| {
            let page = other.address - other.address % binary.page_size;
            (other.address <= load.address || end <= page)
                && (other.offset + other.file_size <= load.offset + load.file_size
                    || load.offset + size <= other.offset)
        };
        size <= load.file_size
            || (load.file_size == load.memory_size
                && !holes.contains(load.addresses().end)
                && end <= binary.image().end.next_multiple_of(binary.page_size)
                && binary.loads().iter().all(is_clear))
    }

    fn slide(&self, holes: &Holes, tables: TableMove) -> Option<Headroom> {
        let segments = holes.segments(self.binary);
        let first = segments.iter().find(|it| it.kind == elf::PT_LOAD);
        let first = first.filter(|first| first.offset == 0)?;
        let mut headroom = Headroom {
            table_size: self.table_size(holes, 0),
            ..Headroom::default()
        };
        let slides = |section: &Section| {
            tables == TableMove::Slide
                && is_found_by_tag(self.binary, section)
                && !(self.is_dead)(section)
        };
        let mut end = first.address + FILE_HEADER_SIZE + headroom.table_size;
        let mut notes_end = end;
        for (index, section) in self.sections_in(first) {
            if section.address >= end {
                break;
            } else if section.size == 0 {
                // GNU strip complains of even an empty section that lies within another.
                headroom.slid.push((index, end - section.address));
            } else if section.kind == elf::SHT_NOTE || section.is(".interp") || slides(section) {
                if (self.is_referenced)(section.addresses()) {
                    return None;
                }
                let address = end.next_multiple_of(section.alignment.max(1));
                headroom.slid.push((index, address - section.address));
                end = address + section.size;
                notes_end = if slides(section) { notes_end } else { end };
            } else {
                self.vacate(index, &mut headroom)?;
            }
        }
        // patchelf 0.14 moves what lies just behind the table, and loses track of the version definitions.
        let is_exposed = |it: &Section| {
            it.kind == elf::SHT_GNU_VERDEF && it.address < notes_end + 8 * PROGRAM_HEADER_SIZE
        };
        if let Some((index, _)) = self
            .sections_in(first)
            .into_iter()
            .find(|it| is_exposed(it.1))
        {
            self.vacate(index, &mut headroom);
        }
        headroom.host = Some(first.address..end);
        self.reaches(first, end, holes).then_some(headroom)
    }

    fn lower(&self, holes: &Holes) -> Option<Headroom> {
        let (binary, page_size) = (self.binary, self.binary.page_size);
        // Offsets must still agree with their addresses. Where there is no room for that, one page is a segment.
        let (first, shift) = (binary.loads()[0], binary.load_alignment());
        let has_room = |size: &u64| first.address >= LOWEST_ADDRESS + size;
        let lowering = [shift, page_size].into_iter().find(has_room)?;
        let table_size = self.table_size(holes, usize::from(lowering != shift));
        let is_possible = !binary.is_position_independent()
            && first.offset == 0
            && FILE_HEADER_SIZE + 2 * table_size <= lowering;
        is_possible.then(|| Headroom {
            table_size,
            lowering,
            shift,
            ..Headroom::default()
        })
    }

    /// What `place` makes of the file with its holes, or else with room for the headers at the start of the first.
    fn with_holes(
        &self,
        holes: &Holes,
        place: impl Fn(&Holes) -> Option<Headroom>,
    ) -> Option<Headroom> {
        if let Some(headroom) = place(holes) {
            let holes = holes.clone();
            return Some(Headroom { holes, ..headroom });
        }
        let room = 2 * (self.table_size(holes, 1) + TABLE_ALIGNMENT);
        let (holes, spared) = holes.sparing(room, self.binary.load_alignment())?;
        let mut headroom = place(&holes)?;
        for (index, section) in self.binary.sections.iter().enumerate() {
            if spared.contains(&section.address) && (self.is_dead)(section) {
                headroom.overwritten.push(index);
            }
        }
        Some(Headroom { holes, ..headroom })
    }

    fn inside(&self, holes: &Holes) -> Option<Headroom> {
        let (binary, mut rooms) = (self.binary, Vec::new());
        let table_size = self.table_size(holes, 1);
        for load in holes.segments(binary) {
            let is_fit = load.kind == elf::PT_LOAD
                && load.flags & elf::PF_W.0 == 0
                && load.file_size == load.memory_size
                && load.address.wrapping_sub(holes.closed(load.offset)) == binary.base();
            let sections = if is_fit {
                self.sections_in(&load)
            } else {
                continue;
            };
            let room_at = |free: u64| {
                // Some padding keeps an empty section out of the new segment, and the old one from being empty.
                let start = (free + 1).next_multiple_of(TABLE_ALIGNMENT);
                let end = start + 2 * table_size;
                let mut headroom = Headroom {
                    place: Place::Inside(start),
                    table_size,
                    host: Some(load.address..end),
                    ..Headroom::default()
                };
                let first = sections.partition_point(|(_, it)| it.addresses().end <= free);
                let within = sections[first..].iter();
                for &(index, _) in within.take_while(|(_, it)| it.address < end) {
                    self.vacate(index, &mut headroom)?;
                }
                let is_code = load.flags & elf::PF_X.0 != 0;
                self.reaches(&load, end, holes)
                    .then_some((is_code, headroom))
            };
            let ends = sections.iter().map(|(_, it)| it.addresses().end);
            let starts = ends.chain((load.offset != 0).then_some(load.address));
            rooms.extend(starts.filter_map(room_at));
        }
        // Some tools expect one segment of old code.
        let best = rooms.into_iter().min_by_key(|(is_code, room)| {
            let moved = room.evicted.iter().map(|&it| binary.sections[it].size);
            (*is_code, moved.sum::<u64>())
        });
        best.map(|(_, room)| room)
    }
}

/// The dynamic tags that give the address of a table which nothing else finds.
pub const TABLE_TAGS: [elf::DynamicTag; 10] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_RELA,
    elf::DT_JMPREL,
    elf::DT_RELR,
];

fn is_found_by_tag(binary: &Binary, section: &Section) -> bool {
    let mut tags = binary.dynamic.iter();
    section.size != 0
        && tags.any(|(tag, address)| TABLE_TAGS.contains(tag) && *address == section.address)
}
