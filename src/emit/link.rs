//! Places the assembled functions, and makes the new sections and the address map.

use rayon::prelude::*;

use super::assemble::Object;
use super::far_patches::FarPatches;
use super::place::{Placement, Setting};
use super::unwind_tables::unwind_sections;
use super::{redirect, sframe};
use crate::base::error::{Error, Result};
use crate::elf::{Binary, RBOLT_NOTE, SFRAME_SECTION};
use crate::ir::Field;
use crate::ir::address_map::{
    AddressMap, MappedFragment, MappedFunction, MappedTable, Span, Temperature,
};
use crate::lift::Program;
use crate::write::{NewSection, Patch};

pub struct Linked {
    /// By address.
    pub sections: Vec<NewSection>,
    pub patches: Vec<Patch>,
    /// Where the program starts, if that changes.
    pub entry: Option<u64>,
    pub map: AddressMap,
    /// For each of the map's functions, whether its address as a value is now the copy's.
    pub pointer_moves: Vec<bool>,
    pub warnings: Vec<String>,
}

impl Linked {
    /// The end of the last section, which is read-only.
    pub fn end(&self) -> u64 {
        self.sections.last().map_or(0, |last| last.addresses().end)
    }
}

/// `objects` are in the order of their functions. Their spans move to the map.
pub fn link<'a>(
    program: &'a Program<'a>,
    objects: &mut [Object<'a>],
    setting: &Setting,
) -> Result<Linked> {
    debug_assert!(objects.is_sorted_by_key(|object| object.function));
    let spans = objects.par_iter_mut().map(Object::take_spans).collect();
    let objects = &*objects;
    let placement = Placement::new(program, objects, setting);
    let map = address_map(&placement, spans);
    let far = (objects.iter().any(|object| object.is_far))
        .then(|| FarPatches::new(&placement).ok_or_else(|| out_of_reach(program.binary)))
        .transpose()?;
    let ((code, patches), (unwind, note)) = rayon::join(
        || {
            rayon::join(
                || code_and_tables(&placement),
                || {
                    (far.as_ref().map(|it| it.patches.clone()))
                        .or_else(|| redirect::patches(&placement))
                },
            )
        },
        || {
            rayon::join(
                || unwind_sections(&placement, placement.table_section.end, far.as_ref()),
                || [map.to_note(), setting.origin.to_note()].concat(),
            )
        },
    );
    let (Some(mut sections), Some(patches), Some(unwind)) = (code, patches, unwind) else {
        return Err(out_of_reach(program.binary));
    };
    sections.extend(unwind);
    let end = |sections: &[NewSection]| sections.last().map_or(0, |last| last.addresses().end);
    let mut warnings = Vec::new();
    if let Some(old) = program
        .binary
        .section(SFRAME_SECTION)
        .filter(|it| !it.data.is_empty())
    {
        match sframe::with_copies(old, &map, end(&sections).next_multiple_of(8)) {
            Some(new) => sections.push(new),
            None => warnings.push(format!(
                "{SFRAME_SECTION} describes only the old code, as it is not one table of version 1, 2 or 3"
            )),
        }
    }
    let address = end(&sections).next_multiple_of(4);
    sections.push(NewSection::note(RBOLT_NOTE, address, note));
    sections.retain(|section| !section.addresses().is_empty());
    Ok(Linked {
        sections,
        patches,
        entry: None,
        map,
        pointer_moves: placement.pointer_moves,
        warnings,
    })
}

pub(super) fn out_of_reach(binary: &Binary) -> Error {
    Error::unsupported(format!(
        "new code above its data would be out of the {} reach of its references; allocate the largest static arrays at run time",
        binary.abi.reach
    ))
}

fn code_and_tables(placement: &Placement) -> Option<Vec<NewSection>> {
    Temperature::ALL
        .into_iter()
        .map(|temperature| code_section(placement, temperature))
        .chain([table_section(placement)])
        .collect()
}

fn code_section(placement: &Placement, temperature: Temperature) -> Option<NewSection> {
    let addresses = placement.text[temperature as usize].clone();
    // Zeros cost nothing yet, so the threads share the work of finding pages.
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    let trap = placement.program.arch.trap_byte();
    let (mut rest, mut rest_address) = (bytes.as_mut_slice(), addresses.start);
    let mut slices = Vec::new();
    let place = |&(index, number): &(u32, u32)| {
        let (index, number) = (index as usize, number as usize);
        let fragment = &placement.objects[index].fragments[number];
        (fragment.temperature == temperature)
            .then(|| (index, fragment, placement.fragments[index][number]))
    };
    let mut placed = Vec::from_iter(placement.setting.order.iter().filter_map(place));
    placed.sort_by_key(|&(.., address)| address);
    for (index, fragment, address) in placed {
        let (gap, slice);
        (gap, rest) = rest.split_at_mut((address - rest_address) as usize);
        (slice, rest) = rest.split_at_mut(fragment.code.len());
        rest_address = address + slice.len() as u64;
        slices.push((index, fragment, address, gap, slice));
    }
    rest.fill(trap);
    slices
        .into_par_iter()
        .try_for_each(|(index, fragment, address, gap, slice)| {
            gap.fill(trap);
            slice.copy_from_slice(&fragment.code);
            for fixup in &fragment.fixups {
                let target = placement.resolve(index, fixup.target);
                fixup.field.write(
                    &mut slice[fixup.offset as usize..],
                    address + u64::from(fixup.offset),
                    target,
                )?;
            }
            Some(())
        })?;
    Some(NewSection::code(
        temperature.section_name(),
        addresses.start,
        bytes,
    ))
}

fn table_section(placement: &Placement) -> Option<NewSection> {
    let start = placement.table_section.start;
    let mut bytes = vec![0; (placement.table_section.end - start) as usize];
    for (index, object) in placement.objects.iter().enumerate() {
        for (table, address) in object.tables.iter().zip(&placement.tables[index]) {
            let field = if table.entry_size == 4 {
                Field::Absolute32
            } else {
                Field::Absolute64
            };
            let slots = bytes[(address - start) as usize..].chunks_mut(field.size().into());
            for (slot, &(_, entry)) in slots.zip(&table.entries) {
                field.write(
                    slot,
                    0,
                    placement
                        .resolve(index, entry)
                        .wrapping_sub(table.base.unwrap_or(0)),
                )?;
            }
        }
    }
    Some(NewSection::constant(".rodata.rbolt", start, 8, bytes))
}

/// `spans` are by object and fragment.
fn address_map(placement: &Placement, spans: Vec<Vec<Vec<Span>>>) -> AddressMap {
    let map_function = |(index, (object, spans)): (usize, (&Object, Vec<Vec<Span>>))| {
        let fragments = object
            .fragments
            .iter()
            .zip(&placement.fragments[index])
            .zip(spans);
        let tables = object
            .tables
            .iter()
            .zip(&placement.tables[index])
            .filter(|(table, _)| !table.entries.is_empty())
            .map(|(table, &new_address)| MappedTable {
                old_address: table.address,
                new_address,
                entry_count: table.entries.len() as u32,
                register_value: table.register_value,
                base: table.base.unwrap_or(0),
            });
        let old_entry = placement.program.entry(object.function);
        MappedFunction {
            old_entry,
            fragments: fragments
                .enumerate()
                .map(|(number, ((fragment, &address), mut spans))| {
                    let made = placement.lead(index, number);
                    let lead = (made != 0).then_some(Span {
                        origin: old_entry,
                        copied: 0,
                        made,
                    });
                    spans.splice(..0, lead);
                    MappedFragment {
                        temperature: fragment.temperature,
                        address: address - u64::from(made),
                        spans,
                    }
                })
                .collect(),
            tables: tables.collect(),
            trampolines: object.trampolines.iter().map(|&(start, _)| start).collect(),
        }
    };
    AddressMap {
        input_identity: placement.program.binary.identity(),
        functions: placement
            .objects
            .par_iter()
            .zip(spans)
            .enumerate()
            .map(map_function)
            .collect(),
    }
}
