//! Patches the old code and data, so that control reaches the copies without a detour.

use rayon::prelude::*;

use super::place::Placement;
use crate::arch::Arch;
use crate::base::rules::Rule;
use crate::ir::Field;
use crate::ir::Target;
use crate::lift::{Reference, Use};
use crate::write::Patch;

/// By address. `None` if one can't reach its target.
pub fn patches(placement: &Placement) -> Option<Vec<Patch>> {
    let (program, arch) = (placement.program, placement.program.arch);
    let field_patch = |place: u64, field: Field, target: u64| {
        let (size, mut bytes) = (field.size(), [0; 8]);
        // A bit field shares its bytes with the opcode.
        if let Some(old) = program.binary.read(place, size.into()) {
            bytes[..old.len()].copy_from_slice(old);
        }
        field.write(&mut bytes, place, target)?;
        Some(Patch {
            address: place,
            size,
            bytes,
        })
    };
    // An instruction that a jump cuts into is dead.
    let is_overwritten = |place: u64, holder| {
        placement.object_of(holder).is_some_and(|index| {
            let object = &placement.objects[index];
            let earlier = &object.trampolines[..object
                .trampolines
                .partition_point(|&(start, _)| start <= place)];
            let mut starts = object
                .entry_patch
                .iter()
                .map(|patch| patch.start)
                .chain(earlier.last().map(|&(start, _)| start));
            starts.any(|start| (start..start + arch.jump_size()).contains(&place))
        })
    };

    let calls = program
        .direct_calls()
        .filter_map(|(caller, place, callee)| {
            let callee = placement
                .object_of(callee)
                .filter(|_| !placement.is_frozen(caller) && !is_overwritten(place, caller))?;
            Some(field_patch(
                place,
                arch.far_field().field,
                placement.new_entry(callee),
            ))
        });
    let entries = placement
        .objects
        .par_iter()
        .enumerate()
        .flat_map_iter(|(index, object)| {
            let entry = object
                .entry_patch
                .as_ref()
                .map(|patch| jump(arch, patch.start, placement.new_entry(index)));
            let trampoline = move |&(start, block)| {
                jump(arch, start, placement.resolve(index, Target::Block(block)))
            };
            entry
                .into_iter()
                .chain(object.trampolines.iter().map(trampoline))
        });
    let values = program.references(0..u64::MAX).par_iter().flat_map_iter(
        |&Reference {
             target,
             place,
             usage,
         }| {
            let fields = match usage {
                Use::Code(_)
                    if program
                        .function_at(place)
                        .is_some_and(|holder| is_overwritten(place, holder)) =>
                {
                    [None; 2]
                }
                Use::Code(field) => [Some((place, field)), None],
                Use::Word => [Some((place, Field::Absolute64)), None],
                Use::Suspect if Rule::Numbers.is_off() => [Some((place, Field::Absolute64)), None],
                Use::Relocated(addend) => {
                    // Some linkers also store the value where the loader will put it.
                    let is_stored = addend != place
                        && program.binary.read(place, 8) == Some(&target.to_le_bytes());
                    [
                        Some((addend, Field::Absolute64)),
                        is_stored.then_some((place, Field::Absolute64)),
                    ]
                }
                Use::Number { .. } | Use::Suspect | Use::Fixed | Use::Access => [None; 2],
            };
            let value = placement.moved_value(target);
            fields
                .into_iter()
                .flatten()
                .filter_map(move |(place, field)| Some(field_patch(place, field, value?)))
        },
    );
    let mut patches: Vec<_> = calls.chain(entries).chain(values).collect::<Option<_>>()?;
    patches.par_sort_unstable_by_key(|patch| patch.address);
    Some(patches)
}

fn jump(arch: &dyn Arch, address: u64, target: u64) -> Option<Patch> {
    let (code, mut bytes) = (arch.jump().placed(address, target)?, [0; 8]);
    bytes[..code.len()].copy_from_slice(&code);
    Some(Patch {
        address,
        size: code.len() as u8,
        bytes,
    })
}
