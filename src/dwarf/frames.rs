//! Adds the copies to `.debug_frame`, by which debuggers unwind code that has no `.eh_frame`.

use super::edits::{Outcome, Problem};
use super::sections::DebugSection;
use crate::elf::Binary;
use crate::ir::address_map::{AddressMap, Steps};
use crate::unwind::{Frames, NewFde, RowWriter, debug_entries};

pub const SECTION: &str = ".debug_frame";

/// The section's index and new content, if the file has one.
pub fn update(binary: &Binary, map: &AddressMap) -> Outcome<Option<(usize, Vec<u8>)>> {
    let Some(section) = DebugSection::read(binary, SECTION)? else {
        return Ok(None);
    };
    let frames = Frames::parse_debug_section(&section.bytes, &binary.abi.frames).ok_or(
        Problem::new("an entry that is damaged or has 64-bit offsets"),
    )?;
    let (mut rows, mut steps) = (frames.new_rows(), Vec::new());
    for fde in frames.fdes.iter().filter(|fde| fde.is_live()) {
        let known = steps.len();
        let read = frames.for_each_row(fde, |address, row| {
            steps.push((address, Some(rows.intern(row))));
            true
        });
        if read.is_none() {
            steps.truncate(known);
        }
        steps.push((fde.start + fde.size, None));
    }
    let (steps, mut programs) = (Steps::new(steps), Vec::new());
    for fragment in map.functions.iter().flat_map(|it| &it.fragments) {
        for run in steps
            .carried_to(fragment)
            .chunk_by(|a, b| a.0.end == b.0.start)
        {
            let (start, mut writer) = (run[0].0.start, RowWriter::new(&rows));
            (run.iter()).for_each(|(code, row)| writer.set((code.start - start) as u32, *row));
            programs.push((start, run[run.len() - 1].0.end - start, writer.finish()));
        }
    }
    // Identical functions share a copy.
    programs.sort_by_key(|&(start, ..)| start);
    programs.dedup_by_key(|&mut (start, ..)| start);
    let fdes = programs.iter().map(|(start, size, program)| NewFde {
        start: *start,
        size: *size as u32,
        program,
        personality: None,
        lsda: None,
    });
    let stored = section.stored([&section.bytes, &debug_entries(&frames, fdes)])?;
    Ok(Some((section.index, stored)))
}
