//! Extends a list to the new code. The old items stay, after the new ones, since the old code may still run.

use std::ops::Range;

use super::lists::Item;
use super::moves::{Moves, merge};

/// Debuggers take the start of the first range as the scope's entry, so the copy of that address comes first.
/// Gives how many items are new.
pub fn extend_ranges(moves: &Moves, items: &mut Vec<Item>, copies: &mut Vec<Range<u64>>) -> usize {
    let ranges = || items.iter().filter_map(|item| item.range.as_ref());
    copies.clear();
    ranges().for_each(|range| moves.add_copies(range, copies));
    if copies.is_empty() {
        return 0;
    }
    merge(copies);
    let first = ranges().find(|range| !range.is_empty());
    let is_entry_moved = first.is_some_and(|range| moves.touches(range));
    let entry = ranges().find_map(|range| moves.start_of(range));
    let holder = entry.and_then(|entry| copies.iter().position(|copy| copy.contains(&entry)));
    if let (Some(entry), Some(index)) = (entry, holder) {
        let whole = copies.remove(index);
        if whole.start < entry {
            copies.insert(index, whole.start..entry);
        }
        copies.insert(0, entry..whole.end);
    }
    let place = if is_entry_moved { 0 } else { items.len() };
    items.splice(place..place, copies.iter().cloned().map(Item::of));
    copies.len()
}

/// Gives how many items are new.
pub fn extend_locations(
    moves: &Moves,
    items: &mut Vec<Item>,
    copies: &mut Vec<Range<u64>>,
) -> usize {
    let old_count = items.len();
    for index in 0..old_count {
        let Item {
            range: Some(old),
            expression,
            views,
        } = items[index].clone()
        else {
            continue;
        };
        copies.clear();
        if old.is_empty() {
            // gdb reads such an item at a function's entry.
            copies.extend(moves.instruction(old.start).map(|new| new..new));
        } else {
            moves.add_copies(&old, copies);
            merge(copies);
        }
        let (start, end) = match views {
            [0, 0] => (None, None),
            _ => (moves.instruction(old.start), moves.instruction(old.end)),
        };
        items.extend(copies.iter().map(|copy| Item {
            range: Some(copy.clone()),
            expression,
            views: [
                if start == Some(copy.start) {
                    views[0]
                } else {
                    0
                },
                if end == Some(copy.end) { views[1] } else { 0 },
            ],
        }));
    }
    let new_count = items.len() - old_count;
    items[old_count..].sort_by_key(|item| item.range.as_ref().map(|range| range.start));
    items.rotate_right(new_count);
    new_count
}
