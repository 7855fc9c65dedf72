//! The unwind entries of old code that a far patch covers.
//!
//! Such a patch moves the stack pointer, so its function has a new entry. The walk checks the rows within the patch.
//! Here the others are shown to be as they were, and the old entry to be emptied where the old table stays loaded.

use std::ops::Range;

use rayon::prelude::*;

use super::Checked;
use super::counterparts::Findings;
use super::frames::FrameIndex;
use super::unwinder::Unwinder;

/// `replaced` is the code of the old entries whose instructions differ in `new_frames`. `holes` are the old tables that
/// are gone. `findings`' lists are sorted.
pub fn check(
    [old_frames, new_frames]: [&FrameIndex; 2],
    replaced: &[Range<u64>],
    holes: &[Range<u64>],
    findings: &Findings,
) -> Checked {
    let (old, new) = (old_frames.image, new_frames.image);
    // Gives the bytes that empty the old entry.
    let check_entry = |code: &Range<u64>| {
        let changed = || {
            format!(
                "the unwind entry of the old code at {:#x} changed",
                code.start
            )
        };
        let patch = findings.far_patch_in(code).ok_or_else(changed)?;
        let [mut before, mut after] = [old_frames, new_frames].map(Unwinder::new);
        for address in old.outlines(code.clone()).map(|it| it.address) {
            if !patch.contains(&address) && before.at(address)?.row != after.at(address)?.row {
                return Err(changed());
            }
        }
        let field = old_frames.size_field(code.start)?;
        let is_gone = holes.iter().any(|hole| hole.contains(&field.start));
        let is_zero = (new.range(field.clone())).is_some_and(|it| it.iter().all(|&byte| byte == 0));
        (is_gone || is_zero).then_some(field).ok_or_else(changed)
    };
    let fields: Vec<Checked<_>> = replaced.par_iter().map(check_entry).collect();
    let mut fields: Vec<_> = fields.into_iter().collect::<Checked<_>>()?;
    fields.sort_unstable_by_key(|field| field.start);
    let is_explained = |address: &&u64| {
        let next = fields.get(fields.partition_point(|field| field.end <= **address));
        next.is_some_and(|field| field.contains(address))
    };
    match findings.frame_bytes.iter().find(|it| !is_explained(it)) {
        Some(address) => Err(format!("the byte at {address:#x} changed for no reason")),
        None => Ok(()),
    }
}
