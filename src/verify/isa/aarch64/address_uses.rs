//! Follows a function's address from the instruction that takes it, to see whether the program reads or measures the
//! code there. The search keeps the set of registers that hold the address, along direct branches, up to any call.

use rustc_hash::FxHashSet;

use super::decode::Instruction;
use super::effects::set_of;
use crate::verify::image::Image;
use crate::verify::pointers::AddressUse;

const STEP_LIMIT: usize = 1024;

pub fn worst(old: &Image, start: u64) -> AddressUse {
    let first = Instruction::read(old, start);
    let (mut open, mut visited) = (
        vec![(first.end(), set_of(first.to()))],
        FxHashSet::default(),
    );
    while let Some((address, holders)) = open.pop() {
        if holders == 0 || visited.len() == STEP_LIMIT || !visited.insert((address, holders)) {
            continue;
        }
        let (instruction, holds) = (Instruction::read(old, address), |register| {
            holders & set_of(register) != 0
        });
        let is_read = instruction.offset().is_some() && holds(instruction.from());
        // One that sets the flags may be a mere comparison.
        let is_subtracted = instruction.matches(0xff20_0000, 0xcb00_0000)
            && (holds(instruction.from()) || holds(instruction.other()));
        if is_read || is_subtracted {
            return AddressUse::Place;
        }
        let effects = instruction.effects();
        // Speculative load hardening masks it with all ones.
        let is_masked = instruction.matches(0xffe0_fc00, 0x8a00_0000)
            && (holds(instruction.from()) || holds(instruction.other()));
        let copy = if is_masked || (instruction.is_move() && holds(instruction.other())) {
            set_of(instruction.to())
        } else {
            0
        };
        let after = holders & !(effects.overwrites | effects.may_change) | copy;
        open.extend(
            instruction
                .ways()
                .into_iter()
                .flatten()
                .map(|way| (way, after)),
        );
    }
    AddressUse::Pointer
}
