//! Finds the routines that rbolt adds, and has them checked: an instrumented program's run-time code, and the start-up
//! code of `--hugify`.

use std::ops::Range;

use goblin::elf::dynamic::DT_INIT;
use rustc_hash::FxHashMap;

use super::Checked;
use super::frames::FrameIndex;
use super::image::Image;
use crate::elf::{COUNTER_SECTION, HUGE_PAGE_SECTION, RUNTIME_SECTION};

/// What probes may rely on.
pub struct Runtime {
    pub counters: Range<u64>,
    /// The most that a thread adds to a counter's address, to reach its own copy. 0 if no counter base is ever set.
    pub greatest_counter_base: u64,
    /// For each routine, what its callers must allow for, in the instruction set's own terms: how many of their words it
    /// pops, or which registers it changes. It keeps all else.
    pub routines: FxHashMap<u64, usize>,
}

/// The zero-filled memory of an instrumented file, which must be its last segment.
pub fn counters(new: &Image) -> Option<Range<u64>> {
    let (counters, load) = (addresses(new, COUNTER_SECTION)?, new.loads.last()?);
    (counters == (load.p_vaddr..load.p_vaddr + load.p_memsz)).then_some(counters)
}

/// Checks that the output starts as the input does, perhaps after the start-up code of `--hugify`.
pub fn check_entry(old: &Image, new: &Image, new_frames: &FrameIndex) -> Checked {
    let (entry, start) = (old.header.e_entry, new.header.e_entry);
    if start == entry {
        return Ok(());
    }
    let code = addresses(new, HUGE_PAGE_SECTION).filter(|code| code.start == start);
    let code = code.ok_or("the entry point changed")?;
    new.isa.check_start_up(new_frames, code, old)
}

/// `None` if the file is not instrumented.
pub fn check_runtime(
    old: &Image,
    new: &Image,
    new_frames: &FrameIndex,
) -> Checked<Option<Runtime>> {
    let Some(code) = addresses(new, RUNTIME_SECTION) else {
        return Ok(None);
    };
    let old_end = old.loads.iter().map(|it| it.p_vaddr + it.p_memsz).max();
    let counters = counters(new)
        .filter(|counters| old_end <= Some(counters.start))
        .ok_or("the counters have no segment of their own")?;
    new.isa.check_runtime(new_frames, code, counters).map(Some)
}

/// Checks that the loader runs the same initializer, perhaps after a branch mark and an entry check.
pub fn check_initializer(old: &Image, new: &Image, runtime: Option<&Runtime>) -> Checked {
    let leads_to = |start: u64| {
        let mut marks = new.abi.branch_marks.iter();
        let mark = marks.find(|mark| new.from(start).starts_with(mark))?;
        let check = start + mark.len() as u64;
        let jump = new.isa.past_check(new, runtime?, check)?;
        (new.jump_target(jump)).or_else(|| new.isa.far_exit(old, new, jump))
    };
    let [old_tags, new_tags] = super::search_path::other_entries(old, new);
    let mut tags = old_tags.into_iter().zip(new_tags);
    match tags
        .all(|((tag, old), (_, new))| tag != DT_INIT || old == new || leads_to(new) == Some(old))
    {
        true => Ok(()),
        false => Err("the dynamic tag DT_INIT doesn't lead to the old initializer".to_owned()),
    }
}

/// `what` completes a sentence about the routine's instruction at `address`.
pub fn fault(address: u64, what: &str) -> String {
    format!("the run-time code at {address:#x} {what}")
}

fn addresses(image: &Image, name: &str) -> Option<Range<u64>> {
    let section = image.section(name)?;
    Some(section.sh_addr..section.sh_addr + section.sh_size)
}
