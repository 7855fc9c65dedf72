//! The addresses inside a function that the program uses as values.
//!
//! None ever changes, so whatever is compared with a label, added to it or stored in its place is still right. A jump
//! to one arrives in the old body, from where a trampoline leads to the copy.

use rustc_hash::FxHashSet;

use super::listing::Listing;
use super::reason::Reason;
use super::references::{Reference, Use};
use super::tables::Resolution;
use crate::base::rules::Rule;
use crate::ir::Flow;

/// Numbers with this many equal bits at their end are more likely sizes and masks than addresses.
const ROUND_BITS: u32 = 8;
/// The fields of one record that lists a stretch of code lie no further apart.
const RECORD_REACH: u64 = 16;

/// The references to addresses inside the function, other than its entry.
pub fn inner_references<'l>(listing: &'l Listing) -> impl Iterator<Item = &'l Reference> {
    let references = listing
        .parts
        .iter()
        .flat_map(|(addresses, _)| listing.program.references(addresses.clone()));
    references.filter(|reference| reference.target != listing.entry())
}

/// The targets of those, where an instruction starts.
pub fn referenced_instructions(listing: &Listing) -> impl Iterator<Item = u64> {
    let targets = inner_references(listing).map(|reference| reference.target);
    targets.filter(|&it| listing.starts_instruction(it))
}

/// The instructions that a jump through a stored address may lead to, ascending.
pub fn possible_labels(listing: &Listing) -> Vec<usize> {
    let mut labels: Vec<_> = inner_references(listing)
        .filter_map(|reference| listing.arrival(reference.target))
        .collect();
    labels.sort_unstable();
    labels.dedup();
    labels
}

/// The inner addresses that are surely in use, other than as the entries of tables that we found.
pub fn loose_references<'l>(listing: &'l Listing, resolution: &Resolution) -> Vec<&'l Reference> {
    let mut tables: Vec<_> = (resolution
        .tables
        .iter()
        .filter(|table| table.base.is_none()))
    .map(|table| table.address..table.address + 8 * table.targets.len() as u64)
    .collect();
    tables.sort_unstable_by_key(|table| (table.start, table.end));
    for index in 1..tables.len() {
        tables[index].end = tables[index].end.max(tables[index - 1].end);
    }
    let is_entry = |place: u64| {
        let earlier = &tables[..tables.partition_point(|table| table.start <= place)];
        earlier.last().is_some_and(|table| place < table.end)
    };
    let mut loose: Vec<_> = inner_references(listing)
        .filter(|reference| !is_entry(reference.place))
        .filter(|reference| {
            reference.usage.is_sure() || listing.arrival(reference.target).is_some()
        })
        .collect();
    loose.sort_unstable_by_key(|reference| reference.place);
    // Without relocations, one word may equal an instruction's address by chance, but hardly two neighbours.
    let is_word = |reference: &Reference| listing.program.is_data(reference.place);
    let paired: FxHashSet<_> = loose
        .array_windows()
        .filter(|[a, b]| b.place - a.place <= RECORD_REACH && a.target != b.target && is_word(a))
        .flat_map(|pair| pair.map(|reference| reference.place))
        .collect();
    loose.retain(|reference| match reference.usage {
        Use::Suspect => paired.contains(&reference.place),
        Use::Number { .. } => {
            let is_round = (reference.target | 1)
                .trailing_ones()
                .max(reference.target.trailing_zeros());
            listing.holds(reference.place) || is_round < ROUND_BITS
        }
        _ => true,
    });
    loose
}

/// Refuses a function with an inner address in use that no jump of its own can be for. Such an address marks a place
/// for a signal handler, a patcher or another function, and that place must be where the code runs.
pub fn check_are_labels(
    listing: &Listing,
    resolution: &Resolution,
    loose: &[&Reference],
) -> Result<(), Reason> {
    if loose.is_empty() || Rule::ReturnAddresses.is_off() {
        return Ok(());
    }
    // A jump without a frame may as well be a tail call, unless some label is not in line with the code before it.
    let stands_apart = |reference: &&Reference| {
        let label = listing.arrival(reference.target).unwrap_or(0);
        let mut before = listing.instructions()[..label].iter().map(|it| it.flow);
        matches!(
            before.rfind(|&flow| flow != Flow::Padding),
            Some(Flow::Jump(_) | Flow::IndirectJump | Flow::Return)
        )
    };
    let is_threaded = loose.iter().any(stands_apart);
    let frames: FxHashSet<_> = (resolution.free_jumps(listing))
        .filter(|&jump| is_threaded || listing.has_frame(jump))
        .map(|jump| listing.frame_at(jump))
        .collect();
    let cases: FxHashSet<_> = (resolution.tables.iter())
        .flat_map(|table| table.targets.iter().copied().chain(table.base))
        .collect();
    for reference in loose {
        // Another function's table marks an unreachable case by its own end, where a fragment of ours may start.
        if (listing.part_holding(reference.target))
            .is_some_and(|it| listing.parts[it].0.start == reference.target)
        {
            continue;
        }
        let code = listing.program.binary.cursor(reference.target);
        if code.is_some_and(|code| code.rest().starts_with(listing.program.arch.patch_site()))
            && Rule::PatchSites.is_on()
        {
            return Err(Reason::ListedByAddress);
        }
        let is_from_outside = matches!(reference.usage, Use::Code(_) | Use::Number { .. })
            && !listing.holds(reference.place)
            && !listing.program.is_data(reference.place);
        let is_label = cases.contains(&reference.target)
            || (listing.arrival(reference.target))
                .is_some_and(|label| frames.contains(&listing.frame_at(label)));
        if is_from_outside || !is_label {
            return Err(Reason::AddressInUse);
        }
    }
    Ok(())
}

/// Whether the function's address may also be its first label, from which the program counts the others. Only a jump
/// that we can't follow, and that is more than a tail call, gives that away.
pub fn may_have_label_at_entry(listing: &Listing, resolution: &Resolution) -> bool {
    let entry = listing.entry();
    let may_jump = || resolution.free_jumps(listing).next().is_some() || listing.jumps_to_thunk();
    !listing.program.references(entry..entry + 1).is_empty()
        && (resolution
            .free_jumps(listing)
            .any(|jump| listing.has_frame(jump))
            || (may_jump() && !resolution.reaches_all(listing)))
}

/// Whether the instruction is a call whose return address the file references. The program may compare the two, so the
/// call is made from the old body.
pub fn is_marked_call(listing: &Listing, index: usize) -> bool {
    let instruction = &listing.instructions()[index];
    let (program, end) = (listing.program, instruction.end());
    let is_referenced = || {
        let references = program.references(end..end + 1);
        // A case of a switch often follows a call that never returns.
        let is_case = || {
            references
                .iter()
                .all(|reference| program.is_data(reference.place))
                && listing.is_dead_end(index)
                && !program.may_come_back(instruction)
        };
        !references.is_empty() && !is_case()
    };
    // A call that ends its function may return to the next symbol.
    let may_be_marked = || match listing.holds(end) {
        true => listing.has_inner_references,
        false => {
            !listing.is_dead_end(index)
                && !program.references(end..end + 1).is_empty()
                && program.may_come_back(instruction)
        }
    };
    matches!(instruction.flow, Flow::Call(_) | Flow::IndirectCall)
        && may_be_marked()
        && is_referenced()
        && Rule::ReturnAddresses.is_on()
}
