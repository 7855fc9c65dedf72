//! Joins GCC's `.cold` fragments to their functions, with or without symbols.
//!
//! GCC moves a function's unlikely blocks to another section, with an unwind entry of their own. In a stripped file
//! they look like a function. They give themselves away by what no function does: they start with a frame already
//! set up, or are entered in the middle, and only one function jumps to them.
//!
//! A wrong answer costs only speed: a function taken for a fragment is copied along with the one function that
//! jumps to it, and a fragment taken for a function gets no entry patch.

use super::parts::{Parts, SymbolKind};
use super::scan::Scan;
use crate::arch;
use crate::elf::Binary;
use crate::unwind::Frames;

/// For each part, the part that it is a fragment of. No parent is itself a fragment.
pub fn find_parents(
    binary: &Binary,
    parts: &Parts,
    frames: &Frames,
    scan: &Scan,
    is_referenced: impl Fn(u64) -> bool,
) -> Vec<Option<u32>> {
    let mut jumpers = vec![Neighbours::None; parts.len()];
    for &(from, to) in &scan.jumps {
        jumpers[to as usize].add(from);
    }
    let mut is_entered_inside = vec![false; parts.len()];
    for part in scan
        .landings
        .iter()
        .filter_map(|&landing| parts.at(landing))
    {
        is_entered_inside[part] = true;
    }
    let arch = arch::of(binary);
    let nop_size = arch.instruction_alignment().into();
    let parent_of = |index: usize| {
        let part = &parts[index];
        if part.is_called || part.symbol == SymbolKind::Function {
            return None;
        }
        let fde = part.fde.map(|fde| fde as usize);
        // The compiler writes a fragment's unwind entry straight after its function's.
        let previous = fde
            .and_then(|fde| parts.starting_at(frames.fdes[fde.checked_sub(1)?].start))
            .map(|parent| parent as u32);
        let only_jumper = match jumpers[index] {
            Neighbours::One(jumper) => Some(jumper),
            Neighbours::None => None,
            Neighbours::Several => return None,
        };
        // A landing pad can't be at offset 0, so GCC puts a `nop` before it, and the frame's rules after that.
        let is_padded = binary
            .read(part.start, nop_size)
            .is_some_and(|byte| arch.is_padding(byte));
        let has_frame = fde.is_some_and(|fde| {
            !frames.is_frameless_at(
                &frames.fdes[fde],
                part.start + nop_size * u64::from(is_padded),
            )
        });
        if has_frame || part.symbol == SymbolKind::ColdFragment {
            // A label may start it, where another function's empty fragment lies too.
            let is_whole = |&it: &u32| parts[it as usize].symbol != SymbolKind::ColdFragment;
            let owner = previous.filter(|it| is_whole(it) && is_referenced(part.start));
            return owner.or(only_jumper).or(previous);
        }
        // No tail call goes to the middle of a function.
        if is_entered_inside[index] && !is_referenced(part.start) {
            return only_jumper;
        }
        previous.filter(|&parent| {
            only_jumper == Some(parent)
                && part.start < parts[parent as usize].start
                && !is_referenced(part.start)
        })
    };
    let candidates: Vec<_> = (0..parts.len()).map(parent_of).collect();
    candidates
        .iter()
        .map(|parent| parent.filter(|&parent| candidates[parent as usize].is_none()))
        .collect()
}

#[derive(Clone, Copy)]
enum Neighbours {
    None,
    One(u32),
    Several,
}

impl Neighbours {
    fn add(&mut self, part: u32) {
        *self = match *self {
            Self::None => Self::One(part),
            Self::One(known) if known == part => return,
            _ => Self::Several,
        };
    }
}
