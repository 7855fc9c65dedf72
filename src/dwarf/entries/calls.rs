//! Keeps tail calls traceable.
//!
//! gdb infers the frames of tail calls, and the `@entry` values behind them, by following call sites to their callees.
//! It takes the start of each of a callee's ranges for an entry, and gives up when one is none. A callee that is only
//! declared, as one in another unit is, it finds by name. So a moved function on such a path gets a declaration, in the
//! bytes that its range list saved, and call sites name that.

use gimli::constants::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Slot, Updater, uleb_size};
use crate::base::bytes::Cursor;
use crate::dwarf::edits::{Base, Kind, Outcome};
use crate::dwarf::split::string_count;
use crate::dwarf::unit::{Abbreviation, Attribute, DAMAGED_ENTRY, Field, Shape, find};

const TAIL_CALL: [DwAt; 2] = [DW_AT_call_tail_call, DW_AT_GNU_tail_call];

/// A unit's functions and call sites, which wait until all have been seen. Offsets count from the unit's start.
#[derive(Default)]
pub(super) struct Calls<'a> {
    functions: Vec<Cursor<'a>>,
    sites: Vec<Cursor<'a>>,
    callees: FxHashSet<u64>,
    /// The functions that make or take a tail call.
    on_paths: FxHashSet<u64>,
    depth: usize,
    /// The functions around the latest entry, each after its children's depth.
    open: Vec<(usize, u64)>,
}

/// The attribute by which a call site names an entry of its own unit as the callee.
fn callee<'s, 'a>(attributes: &'s [Attribute<'a>]) -> Option<&'s Attribute<'a>> {
    let found = find(attributes, DW_AT_call_origin).or(find(attributes, DW_AT_abstract_origin));
    found.filter(|attribute| attribute.field.form == DW_FORM_ref4)
}

impl<'a> Calls<'a> {
    pub fn are_needed_for(shape: &Shape) -> bool {
        (shape.fields.iter()).any(|field| TAIL_CALL.contains(&field.name))
    }

    pub fn enter_children(&mut self) {
        self.depth += 1;
    }

    pub fn leave_children(&mut self) {
        self.open.pop_if(|&mut (depth, _)| depth == self.depth);
        self.depth = self.depth.saturating_sub(1);
    }

    /// Gives whether the entry, which is `offset` into its unit, now waits.
    pub fn hold(
        &mut self,
        entry: Cursor<'a>,
        offset: u64,
        shape: &Shape,
        attributes: &[Attribute],
    ) -> bool {
        match DwTag(shape.tag) {
            DW_TAG_subprogram => {
                (self.open).extend(shape.has_children.then_some((self.depth, offset)));
                self.functions.push(entry);
            }
            DW_TAG_call_site | DW_TAG_GNU_call_site => {
                let callee = callee(attributes).map(|attribute| attribute.value);
                self.callees.extend(callee);
                if Self::are_needed_for(shape) {
                    let caller = self.open.last().map(|&(_, offset)| offset);
                    self.on_paths.extend(callee.into_iter().chain(caller));
                }
                self.sites.push(entry);
            }
            _ => return false,
        }
        true
    }
}

impl<'u, 'a> Updater<'u, 'a> {
    pub(super) fn update_calls(&mut self, calls: Calls<'a>) -> Outcome<()> {
        let (mut attributes, mut declarations) = (Vec::new(), FxHashMap::default());
        let unit_start = self.context.unit.offset;
        for entry in calls.functions {
            let abbreviation = self.read_entry(entry, &mut attributes)?;
            self.fill_slots(&attributes);
            if !self.update_attributes(DW_TAG_subprogram, &attributes)? {
                continue;
            }
            let offset = entry.address() - unit_start;
            let is_needed = calls.on_paths.contains(&offset) && calls.callees.contains(&offset);
            if is_needed
                && let Some(place) =
                    self.declare(entry, abbreviation, &attributes, declarations.len())?
            {
                declarations.insert(offset, place - unit_start);
            } else {
                self.write_entry(entry, abbreviation)?;
            }
        }
        for entry in calls.sites {
            let abbreviation = self.read_entry(entry, &mut attributes)?;
            self.fill_slots(&attributes);
            let mut is_changed =
                self.update_attributes(DwTag(abbreviation.shape.tag), &attributes)?;
            if let Some(&Attribute { field, value, .. }) = callee(&attributes)
                && let Some(&offset) = declarations.get(&value)
            {
                self.replace(
                    field.name,
                    Some(Slot::number(field, 4, Base::Nothing, offset)),
                );
                is_changed = true;
            }
            if is_changed {
                self.write_entry(entry, abbreviation)?;
            }
        }
        Ok(())
    }

    fn read_entry(
        &self,
        mut cursor: Cursor<'a>,
        attributes: &mut Vec<Attribute<'a>>,
    ) -> Outcome<&'u Abbreviation> {
        let abbreviation = cursor.uleb().and_then(|code| self.table.get(code));
        let abbreviation = abbreviation.ok_or(DAMAGED_ENTRY)?;
        (self.context.unit).read_attributes(&mut cursor, &abbreviation.shape, attributes)?;
        Ok(abbreviation)
    }

    /// Writes a function's slots and then its declaration, and gives where that is. `None` if it can't have one.
    /// `earlier` is how many the unit has so far.
    fn declare(
        &mut self,
        mut entry: Cursor<'a>,
        old: &Abbreviation,
        attributes: &[Attribute<'a>],
        earlier: usize,
    ) -> Outcome<Option<u64>> {
        let bounds = self.context.bounds(attributes)?;
        let symbol = bounds.and_then(|bounds| self.moves.sole_name(bounds.start));
        let Some(symbol) = symbol.filter(|_| self.context.unit.version >= 4) else {
            return Ok(None);
        };
        let Some((name, strings)) = self.next_name(earlier) else {
            return Ok(None);
        };
        // The function's own shape may take the next code.
        let code_size = uleb_size(self.next_code() + 1);
        let size = code_size + name.size();
        let room = entry.rest().len().saturating_sub(size);
        if room < code_size + self.slots_size() {
            return Ok(None);
        }
        self.edits.added[strings].extend([symbol, &[0]].concat());
        let function = entry.split(room as u64).ok_or(DAMAGED_ENTRY)?;
        self.write_entry(function, old)?;
        let flag = Field::new(DW_AT_declaration, DW_FORM_flag_present);
        self.slots = vec![Slot::number(flag, 0, Base::Nothing, 0), name];
        let code = self.code_for(Shape {
            tag: DW_TAG_subprogram.0,
            has_children: false,
            fields: vec![flag, name.field],
        });
        self.overwrite_with_code(entry, code, code_size);
        Ok(Some(entry.address()))
    }

    /// A linkage name that is the next string to be added, after `earlier` ones, and the section for it.
    fn next_name(&mut self, earlier: usize) -> Option<(Slot<'a>, Kind)> {
        let unit = &self.context.unit;
        let field = |form| Field::new(DW_AT_linkage_name, form);
        if !self.context.is_split {
            let (base, offset) = (
                Base::AdditionsTo(Kind::Strings),
                self.edits.end_of(Kind::Strings),
            );
            let slot = Slot::number(field(DW_FORM_strp), unit.offset_size, base, offset);
            return Some((slot, Kind::Strings));
        }
        let form = if unit.version >= 5 {
            DW_FORM_strx
        } else {
            DW_FORM_GNU_str_index
        };
        let index = string_count(self.context)? + earlier as u64;
        Some((self.index_slot(field(form), index), Kind::SplitStrings))
    }
}
