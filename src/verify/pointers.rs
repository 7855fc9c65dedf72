//! Proves that a function's address changed only where it is a plain pointer, and then everywhere.
//!
//! If one table had the copy's address and another the old one, `f == f` would be false. And `f + 8` or `end - f` would
//! mean something else with the copy's address, even if every use changed. So each reference to a moved entry must be
//! among the changes, each change must be a reference, and no instruction that takes the address may compute with it.

use rayon::prelude::*;

use super::Checked;
use super::census::{Census, ReferenceKind, TakenAddress};
use super::counterparts::{ChangedValue, Counterparts, Findings};
use super::frames::FrameIndex;

/// What is done with a function's address, from the least demanding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressUse {
    /// It is only stored, called or tested for equality.
    Pointer,
    /// Another value is made from it, so it must not change.
    Number,
    /// The code there is read, or its place is measured, so it must run where it is.
    Place,
}

/// `findings`' lists are sorted.
pub fn check(
    [old_frames, new_frames]: [&FrameIndex; 2],
    census: &Census,
    counterparts: &Counterparts,
    findings: &Findings,
) -> Checked {
    debug_assert!(findings.changed_values.is_sorted() && findings.jumps.is_sorted());
    let old = old_frames.image;
    let two_addresses = |address: u64| {
        format!("the code at {address:#x} now has two addresses: some uses moved and some did not")
    };
    let may_be_kept =
        |address: &&u64| !old.abi.finds_all_addresses || findings.kept.contains(address);
    if let Some(&address) = findings.moved.iter().filter(may_be_kept).min() {
        return Err(two_addresses(address));
    }
    for &ChangedValue { place, old: value } in &findings.changed_values {
        if !census.is_address(value, place..place + 1) {
            return Err(format!(
                "the number at {place:#x} changed, and nothing shows it to be an address"
            ));
        }
    }
    let is_overwritten = |place: u64| {
        let jumps = &findings.jumps;
        let earlier = &jumps[..jumps.partition_point(|&jump| jump <= place)];
        (earlier.last()).is_some_and(|jump| place - jump < old.abi.jump_size)
    };
    let mut moved: Vec<_> = findings.moved.iter().copied().collect();
    moved.sort_unstable();
    for entry in moved {
        if census.has_prefix(entry) {
            return Err(format!(
                "the address of the function at {entry:#x} moved, and what lies before it did not"
            ));
        }
        // A coroutine's first return address may be the start of a function.
        if let Some(copy) = counterparts.entry(entry)
            && census.is_pointed_at(entry)
            && new_frames.covers(copy.wrapping_sub(1))?
            && !old_frames.covers(entry.wrapping_sub(1))?
        {
            return Err(format!(
                "the address of the function at {entry:#x} moved, and a stack that returns to it no longer ends there"
            ));
        }
        for reference in census.references(entry..entry + 1) {
            if reference.kind == ReferenceKind::Pinned {
                return Err(format!(
                    "the address of the function at {entry:#x} moved, though {:#x} holds it with an addend or in a fixed form",
                    reference.place
                ));
            }
            let change = ChangedValue {
                place: reference.place,
                old: entry,
            };
            let is_changed = findings.changed_values.binary_search(&change).is_ok();
            if !is_changed && !is_overwritten(reference.place) {
                return Err(two_addresses(entry));
            }
        }
        log::trace!("{entry:#x}: verified that its address moved in every reference");
    }
    let misuse = |&TakenAddress { instruction, entry }: &TakenAddress| {
        counterparts.entry(entry)?;
        let what = match old.isa.address_use(old, instruction) {
            AddressUse::Place => "reads or measures",
            AddressUse::Number if findings.moved.contains(&entry) => "computes with the address of",
            _ => return None,
        };
        Some(format!(
            "the code at {instruction:#x} {what} the function at {entry:#x}, which moved"
        ))
    };
    census
        .taken
        .par_iter()
        .find_map_first(misuse)
        .map_or(Ok(()), Err)
}
