//! Patches the old code and data, so that control reaches the copies without a detour.

use rayon::prelude::*;

use super::place::Placement;
use crate::cfg::Target;
use crate::elf::write::Patch;
use crate::lift::{Mention, Use};
use crate::rules::Rule;
use crate::x86::{Field, encode};

/// By address. `None` if one can't reach its target.
pub fn patches(placement: &Placement) -> Option<Vec<Patch>> {
    let program = placement.program;
    let field_patch = |place: u64, field: Field, target: u64| {
        Some(Patch {
            address: place,
            size: field.size(),
            bytes: field.encode(place, target)?,
        })
    };
    // An instruction that a jump cuts into is dead.
    let is_overwritten = |place: u64, holder| {
        placement.object_of(holder).is_some_and(|index| {
            let object = &placement.objects[index];
            let earlier = &object.ways_back[..object
                .ways_back
                .partition_point(|&(start, _)| start <= place)];
            let mut starts = object
                .entry_patch
                .into_iter()
                .chain(earlier.last().map(|&(start, _)| start));
            starts.any(|start| (start..start + encode::JUMP.len() as u64).contains(&place))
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
                Field::Relative(0),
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
                .map(|start| jump(start, placement.new_entry(index)));
            let way_back =
                move |&(start, block)| jump(start, placement.resolve(index, Target::Block(block)));
            entry
                .into_iter()
                .chain(object.ways_back.iter().map(way_back))
        });
    let values = program.mentions(0..u64::MAX).par_iter().flat_map_iter(
        |&Mention {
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

fn jump(address: u64, target: u64) -> Option<Patch> {
    let mut bytes = Field::Relative(0).encode(address + 1, target)?;
    bytes.rotate_right(1);
    bytes[0] = encode::JUMP[0];
    Some(Patch {
        address,
        size: encode::JUMP.len() as u8,
        bytes,
    })
}
