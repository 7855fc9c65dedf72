//! Reports the branches of a stretch of old code, and the addresses that its instructions make.
//!
//! An `adrp` is followed along direct branches, while its register keeps the page, to the instructions that complete the
//! address. One that is spilled or kept across a call is lost, which is why no address may change.

use smallvec::SmallVec;

use super::decode::{Instruction, SIZE, SP};
use crate::verify::census::{Ending, Operand, ReferenceKind, Sweep};
use crate::verify::isa::Target;

/// How many instructions are searched for the partners of one `adrp`.
const PARTNER_REACH: usize = 32;

pub fn sweep(code: &[u8], start: u64, sweep: &mut Sweep) -> Ending {
    let at = |address: u64| {
        let rest = code.get(usize::try_from(address.wrapping_sub(start)).ok()?..)?;
        Some(Instruction::new(rest, address))
    };
    let addresses =
        (start.next_multiple_of(SIZE)..start + code.len() as u64).step_by(SIZE as usize);
    for instruction in addresses.filter_map(at) {
        sweep.note_instruction((instruction.address - start) as usize);
        if let Target::Direct(target) = instruction.outline().target {
            sweep.note_branch(target);
        } else if let Some(target) = instruction.literal() {
            note(sweep, instruction, target, ReferenceKind::Access);
        } else if let Some(page) = instruction.page() {
            follow_page(sweep, instruction, page, at);
        } else if let Some(target) = instruction.near_address() {
            // A register that is added to makes a table's base of it. And linkers write `adr` for some `adrp`.
            let mut later = [1, 2]
                .into_iter()
                .filter_map(|step| at(instruction.address + step * SIZE));
            let is_base = later.any(|it| it.field(31, 24) == 0x8b && it.from() == instruction.to());
            if !is_base && target % 0x1000 != 0 {
                note(sweep, instruction, target, ReferenceKind::Operand);
            }
        }
    }
    // This matters only to addresses that change.
    Ending::Open
}

fn note(sweep: &mut Sweep, instruction: Instruction, target: u64, kind: ReferenceKind) {
    let place = instruction.address;
    sweep.note_operand(Operand {
        instruction: place,
        place,
        target,
        kind,
        is_relative: true,
    });
}

fn follow_page(
    sweep: &mut Sweep,
    first: Instruction,
    page: u64,
    at: impl Fn(u64) -> Option<Instruction>,
) {
    let (holder, mut reached) = (
        first.to(),
        SmallVec::<[u64; PARTNER_REACH]>::from_elem(first.end(), 1),
    );
    for next in (0..PARTNER_REACH).take_while(|_| holder != SP) {
        let Some(&address) = reached.get(next) else {
            break;
        };
        let Some(instruction) = at(address) else {
            continue;
        };
        if instruction.from() == holder {
            if let Some(offset) = instruction.offset() {
                note(sweep, instruction, page + offset, ReferenceKind::Access);
                if instruction.field(31, 22) == 0b1111100101 {
                    sweep.note_load(address, page + offset);
                }
            } else if instruction.field(31, 22) == 0b1001000100 {
                note(
                    sweep,
                    instruction,
                    page + instruction.number(),
                    ReferenceKind::Operand,
                );
            }
        }
        if !instruction.effects().changes(holder) {
            for way in instruction.ways().into_iter().flatten() {
                if !reached.contains(&way) {
                    reached.push(way);
                }
            }
        }
    }
}
