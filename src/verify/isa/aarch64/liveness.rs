//! What the old code does with a register, or with an exclusive load's reservation, from some address on.

use rustc_hash::FxHashMap;

use super::decode::Instruction;
use crate::verify::image::Image;
use crate::verify::isa::{Flow, Target};

/// The rewriter's searches are shorter.
const STEP_LIMIT: usize = 1 << 14;
const RESERVATION_REACH: usize = 32;

/// Whether every path from `start` overwrites each of the set `registers` before it reads it, in the callees too.
pub fn are_dead(old: &Image, registers: u32, start: u64) -> bool {
    // By address, the registers that have been followed from there.
    let (mut open, mut followed) = (vec![(start, registers)], FxHashMap::<u64, u32>::default());
    while let Some((address, pending)) = open.pop() {
        let known = followed.entry(address).or_default();
        let pending = pending & !std::mem::replace(known, *known | pending);
        if pending == 0 {
            continue;
        }
        let instruction = Instruction::read(old, address);
        let (effects, outline) = (instruction.effects(), instruction.outline());
        let ways = match (outline.flow, outline.target) {
            (Flow::Call, Target::Direct(callee)) => [Some(callee), None],
            _ => instruction.ways(),
        };
        let left = pending & !effects.overwrites;
        if pending & effects.reads != 0
            || (left != 0 && ways == [None; 2])
            || followed.len() == STEP_LIMIT
        {
            return false;
        }
        open.extend(ways.into_iter().flatten().map(|way| (way, left)));
    }
    true
}

/// Whether an exclusive store may soon follow, with no exclusive load before it.
pub fn holds_reservation(old: &Image, start: u64) -> bool {
    let mut reached = smallvec::SmallVec::<[u64; RESERVATION_REACH]>::from_elem(start, 1);
    for next in 0..RESERVATION_REACH {
        let Some(&address) = reached.get(next) else {
            break;
        };
        let instruction = Instruction::read(old, address);
        let is_pair = instruction.field(21, 21) == 1;
        let is_exclusive =
            instruction.field(29, 23) == 0b0010000 && (!is_pair || instruction.field(31, 31) == 1);
        match instruction.field(22, 22) {
            0 if is_exclusive => return true,
            _ if is_exclusive => {}
            _ => reached.extend(instruction.ways().into_iter().flatten()),
        }
    }
    false
}
