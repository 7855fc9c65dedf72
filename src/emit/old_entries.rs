//! `--compact`: which of the input's unwind entries are joined, and whether its exception tables are.

use std::ops::Range;

use crate::elf::EXCEPTION_SECTION;
use crate::lift::Program;
use crate::unwind::{Fde, Joining};
use crate::write::SMALLEST_CUT;

/// Joining saves about a third of the exception tables' size, and the old ones leave the file only in multiples
/// of its segments' alignment.
const LEAST_GRANULES: u64 = 4;

pub struct OldEntries {
    /// An `.eh_frame` for the old one's address.
    pub frames: Vec<u8>,
    /// Empty if the old exception tables still serve.
    pub tables: Vec<u8>,
}

/// The exception tables will be loaded at `start`. `None` if the entries stay as they are.
pub fn join_old(program: &Program, start: u64) -> Option<OldEntries> {
    let binary = program.binary;
    let least_size = SMALLEST_CUT.max(binary.load_alignment().saturating_mul(LEAST_GRANULES));
    let old_tables = (binary.section(EXCEPTION_SECTION))
        .filter(|section| section.size >= least_size)
        .and_then(|section| program.movable_exception_tables(section));
    // A function that is left alone may be so because the program asks the unwinder for its start.
    let may_hide = |fde: &Fde| {
        (program.function_at(fde.start)).is_some_and(|it| program.skip_reason(it).is_none())
    };
    let is_padding = |gap: Range<u64>| {
        (binary.read(gap.start, gap.end - gap.start))
            .is_some_and(|bytes| program.arch.is_code_padding(bytes))
    };
    let joining = Joining {
        is_pointed_at: &|entry| program.is_pointed_at(entry),
        may_hide: &may_hide,
        is_padding: &is_padding,
        tables: old_tables.as_deref(),
    };
    let mut tables = Vec::new();
    let frames = program.frames.joined(&joining, &mut tables, start)?;
    Some(OldEntries { frames, tables })
}
