//! Finds the routines that rbolt adds, and has them checked: an instrumented program's run-time code, and the start-up
//! code of `--hugify` and `--huge-heap`.

use std::ops::Range;

use goblin::elf::dynamic::DT_INIT;
use goblin::elf::program_header::PT_INTERP;
use rustc_hash::FxHashMap;

use super::Checked;
use super::frames::FrameIndex;
use super::huge_heap::Means;
use super::image::Image;
use crate::elf::{COUNTER_SECTION, HUGE_HEAP_SECTION, HUGE_PAGE_SECTION, RUNTIME_SECTION};

/// What probes may rely on.
pub struct Runtime {
    pub counters: Range<u64>,
    /// The most that a thread adds to a counter's address, to reach its own copy. 0 if no counter base is ever set.
    pub greatest_counter_base: u64,
    /// For each routine, what its callers must allow for, in the instruction set's own terms: how many of their words it
    /// pops, or which registers it changes. It keeps all else.
    pub routines: FxHashMap<u64, usize>,
}

/// The zero-filled memory that was added to a file, which must be its last segment.
pub fn counters(new: &Image) -> Option<Range<u64>> {
    let (counters, load) = (addresses(new, COUNTER_SECTION)?, new.loads.last()?);
    (counters == (load.p_vaddr..load.p_vaddr + load.p_memsz)).then_some(counters)
}

/// Checks that the output starts as the input does, perhaps after the start-up code of `--hugify`, and then that of
/// `--huge-heap`.
pub fn check_entry(old: &Image, new: &Image) -> Checked {
    let (mut next, start) = (old.header.e_entry, new.header.e_entry);
    if let Some(code) = addresses(new, HUGE_HEAP_SECTION) {
        // Only a loader makes the C library ready before the entry point.
        old.segment(PT_INTERP)
            .ok_or("a static program calls malloc too soon")?;
        (new.isa).check_start_up(old, new, code.clone(), next, &Means::of(old, new))?;
        next = code.start;
    }
    if start == next {
        return Ok(());
    }
    let code = addresses(new, HUGE_PAGE_SECTION).filter(|code| code.start == start);
    let code = code.ok_or("the entry point changed")?;
    new.isa
        .check_start_up(old, new, code, next, &Means::default())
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

/// Checks that the loader runs the same initializer, perhaps after a branch mark and an entry check, or after the
/// start-up code of `--hugify`.
pub fn check_initializer(old: &Image, new: &Image, runtime: Option<&Runtime>) -> Checked {
    let leads_to = |start: u64| {
        let mut marks = new.abi.branch_marks.iter();
        let mark = marks.find(|mark| new.from(start).starts_with(mark))?;
        let check = start + mark.len() as u64;
        let jump = new.isa.past_check(new, runtime?, check)?;
        (new.jump_target(jump)).or_else(|| new.isa.far_exit(old, new, jump))
    };
    let [old_tags, new_tags] = super::search_path::other_entries(old, new);
    for ((tag, before), (_, after)) in old_tags.into_iter().zip(new_tags) {
        if tag != DT_INIT || before == after || leads_to(after) == Some(before) {
            continue;
        }
        let code = addresses(new, HUGE_PAGE_SECTION).filter(|code| code.start == after);
        let code = code.ok_or("the dynamic tag DT_INIT doesn't lead to the old initializer")?;
        (new.isa).check_start_up(old, new, code, before, &Means::default())?;
    }
    Ok(())
}

/// `what` completes a sentence about the routine's instruction at `address`.
pub fn fault(address: u64, what: &str) -> String {
    format!("the run-time code at {address:#x} {what}")
}

pub fn addresses(image: &Image, name: &str) -> Option<Range<u64>> {
    let section = image.section(name)?;
    Some(section.sh_addr..section.sh_addr + section.sh_size)
}
