//! Joins GCC's `.cold` fragments to their functions, with or without symbols.
//!
//! A wrong answer costs only speed: a function taken for a fragment is copied along with the one function that
//! jumps to it, and a fragment taken for a function gets no entry patch.

use super::parts::{Naming, Parts};
use crate::unwind::Frames;

/// For each part, the part that it is a fragment of. No parent is itself a fragment.
pub fn find_parents(
    parts: &Parts,
    frames: &Frames,
    jumps: &[(u32, u32)],
    is_mentioned: impl Fn(u64) -> bool,
) -> Vec<Option<u32>> {
    let mut jumpers = vec![Neighbours::None; parts.len()];
    for &(from, to) in jumps {
        jumpers[to as usize].add(from);
    }
    let parent_of = |index: usize| {
        let part = &parts[index];
        if part.is_called || part.symbol == Naming::Function {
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
        let has_frame = fde.is_some_and(|fde| !frames.starts_frameless(&frames.fdes[fde]));
        if has_frame || part.symbol == Naming::ColdFragment {
            return only_jumper.or(previous);
        }
        previous.filter(|&parent| {
            only_jumper == Some(parent)
                && part.start < parts[parent as usize].start
                && !is_mentioned(part.start)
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
