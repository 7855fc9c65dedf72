//! Updates a unit's entries where they lie.
//!
//! A scope that was one range becomes a list. The list's offset is shorter than the two addresses that it replaces,
//! which leaves room for a longer abbreviation code; an attribute that means nothing takes up the rest.

mod calls;

use std::ops::Range;

use gimli::constants::*;
use rustc_hash::FxHashMap;

use self::calls::Calls;
use super::context::{Context, Lists};
use super::edits::{Base, Edits, Kind, Outcome, Problem};
use super::lists::{Item, ListKind};
use super::moves::Moves;
use super::translate::{extend_locations, extend_ranges};
use super::unit::{
    Abbreviation, Abbreviations, Attribute, DAMAGED_ENTRY, FORM_INDEX_AND_OFFSET, Field, Shape,
    find,
};
use crate::base::bytes::{Append, Cursor};

/// It holds a string of blanks. dwz refuses an unknown attribute that holds a block, which could be an expression.
const PADDING: DwAt = DW_AT_hi_user;

/// An attribute as it is to be written: old bytes, then a number.
#[derive(Clone, Copy)]
struct Slot<'a> {
    field: Field,
    bytes: &'a [u8],
    size: u8,
    base: Base,
    value: u64,
}

impl<'a> Slot<'a> {
    fn unchanged(attribute: &Attribute<'a>) -> Self {
        Self {
            bytes: attribute.bytes,
            ..Self::number(attribute.field, 0, Base::Nothing, 0)
        }
    }

    fn size(&self) -> usize {
        self.bytes.len() + usize::from(self.size)
    }

    fn number(field: Field, size: u8, base: Base, value: u64) -> Self {
        Self {
            field,
            bytes: &[],
            size,
            base,
            value,
        }
    }
}

/// An offset, among the unit's additions to a section, for an attribute of the first entry.
pub struct RootOffset {
    pub field: Field,
    pub section: Kind,
    pub offset: u64,
}

struct Updater<'u, 'a> {
    context: &'u Context<'a>,
    moves: &'u Moves<'u>,
    edits: &'u mut Edits,
    table: &'u Abbreviations<'a>,
    info: Kind,
    /// Lists that several entries share are extended once.
    extended: FxHashMap<(ListKind, u64), Option<[u64; 2]>>,
    new_codes: FxHashMap<Shape, u64>,
    new_abbreviations: Vec<u8>,
    /// The first entry's abbreviation is its own, so it is replaced and needs no longer code.
    root_abbreviation: (Range<usize>, Vec<u8>),
    /// Whether the unit gave up its base address for room, so that no old list will do.
    is_base_lost: bool,
    /// For a split unit, the range lists that need a slot in its table.
    indexed_lists: Vec<u64>,
    slots: Vec<Slot<'a>>,
    items: Vec<Item<'a>>,
    copies: Vec<Range<u64>>,
    buffer: Vec<u8>,
}

/// Gives the offsets of the range lists that follow the old ones in a split unit's table.
pub fn update(
    context: &Context,
    moves: &Moves,
    root_offsets: &[RootOffset],
    edits: &mut Edits,
) -> Outcome<Vec<u64>> {
    let [info, abbreviations] = if context.is_split {
        [Kind::SplitInfo, Kind::SplitAbbreviations]
    } else {
        [Kind::Info, Kind::Abbreviations]
    };
    let table = Abbreviations::parse(context.sections[abbreviations], &context.unit)?;
    let mut updater = Updater {
        context,
        moves,
        edits,
        table: &table,
        info,
        extended: FxHashMap::default(),
        new_codes: FxHashMap::default(),
        new_abbreviations: Vec::new(),
        root_abbreviation: (0..0, Vec::new()),
        is_base_lost: false,
        indexed_lists: Vec::new(),
        slots: Vec::new(),
        items: Vec::new(),
        copies: Vec::new(),
        buffer: Vec::new(),
    };
    updater.walk(root_offsets)?;
    updater.write_abbreviations(abbreviations)?;
    Ok(updater.indexed_lists)
}

impl<'a> Updater<'_, 'a> {
    fn walk(&mut self, root_offsets: &[RootOffset]) -> Outcome<()> {
        let (unit, table) = (&self.context.unit, self.table);
        let mut cursor = unit.entries;
        let mut attributes = Vec::new();
        let (mut calls, has_tail_calls) = (Calls::default(), table.any(Calls::are_needed_for));
        while !cursor.is_empty() {
            let mut start = cursor;
            let code = cursor.uleb().ok_or(DAMAGED_ENTRY)?;
            if code == 0 {
                calls.leave_children();
                continue;
            }
            let abbreviation = table.get(code).ok_or(DAMAGED_ENTRY)?;
            if abbreviation.shape.has_children {
                calls.enter_children();
            }
            let is_root = start.address() == unit.entries.address();
            let is_wanted = is_root || abbreviation.may_hold_address;
            if let (false, Some(size)) = (is_wanted, abbreviation.size) {
                cursor.take(size).ok_or(DAMAGED_ENTRY)?;
                continue;
            }
            unit.read_attributes(&mut cursor, &abbreviation.shape, &mut attributes)?;
            if !is_wanted {
                continue;
            }
            let entry = start.split(cursor.address() - start.address());
            let entry = entry.ok_or(DAMAGED_ENTRY)?;
            let (shape, offset) = (&abbreviation.shape, entry.address() - unit.offset);
            if has_tail_calls && !is_root && calls.hold(entry, offset, shape, &attributes) {
                continue;
            }
            self.fill_slots(&attributes);
            if is_root {
                self.update_root(entry, abbreviation, &attributes, root_offsets)?;
            } else if self.update_attributes(DwTag(shape.tag), &attributes)? {
                self.write_entry(entry, abbreviation)?;
            }
        }
        self.update_calls(calls)
    }

    fn fill_slots(&mut self, attributes: &[Attribute<'a>]) {
        self.slots.clear();
        self.slots.extend(attributes.iter().map(Slot::unchanged));
    }

    fn update_root(
        &mut self,
        entry: Cursor,
        abbreviation: &Abbreviation,
        attributes: &[Attribute<'a>],
        offsets: &[RootOffset],
    ) -> Outcome<()> {
        // A split unit's ranges are its skeleton's.
        if self.context.is_split {
            return Ok(());
        }
        for &RootOffset {
            field,
            section,
            offset,
        } in offsets
        {
            let size = self.context.unit.offset_size;
            let slot = Slot::number(field, size, Base::AdditionsTo(section), offset);
            self.replace(field.name, Some(slot));
        }
        if let Some(ranges) = find(attributes, DW_AT_ranges) {
            self.update_list(ListKind::Ranges, ranges, None)?;
            self.edits.new_ranges = self.copies.clone();
        } else if let Some(bounds) = self.context.bounds(attributes)? {
            self.list_bounds(bounds);
            self.edits.new_ranges = self.copies.clone();
        }
        let code_size = uleb_size(abbreviation.code);
        if code_size + self.slots_size() > entry.rest().len() {
            self.is_base_lost = true;
            self.replace(DW_AT_low_pc, None);
        }
        let shape = self.padded_shape(abbreviation, entry.rest().len(), code_size)?;
        if shape != abbreviation.shape {
            self.root_abbreviation.0 = abbreviation.place.clone();
            shape.write(abbreviation.code, &mut self.root_abbreviation.1);
        }
        self.overwrite(entry, abbreviation.code);
        Ok(())
    }

    /// Gives whether any slot changed.
    fn update_attributes(&mut self, tag: DwTag, attributes: &[Attribute<'a>]) -> Outcome<bool> {
        let bounds = self.context.bounds(attributes)?;
        let mut is_changed = false;
        if let Some(bounds) = bounds.clone()
            && self.list_bounds(bounds)
        {
            self.replace(DW_AT_low_pc, None);
            is_changed = true;
        }
        let mut offsets_from_start = Vec::new();
        for attribute in attributes {
            let Field { name, form, .. } = attribute.field;
            let is_list = form == DW_FORM_rnglistx || form == self.context.unit.offset_form();
            is_changed |= match name {
                DW_AT_low_pc if bounds.is_some() => false,
                DW_AT_low_pc => self.move_address(attribute, tag == DW_TAG_GNU_call_site)?,
                DW_AT_call_return_pc => self.move_address(attribute, true)?,
                DW_AT_ranges | DW_AT_start_scope if is_list => {
                    self.update_list(ListKind::Ranges, attribute, None)?
                }
                DW_AT_entry_pc | DW_AT_start_scope
                    if self.context.address(attribute)?.is_none() =>
                {
                    offsets_from_start.push(name);
                    false
                }
                DW_AT_entry_pc | DW_AT_call_pc => self.move_address(attribute, false)?,
                _ if self.context.unit.is_location_list(&attribute.field) => {
                    let views = find(attributes, DW_AT_GNU_locviews);
                    let views = views.filter(|_| name == DW_AT_location);
                    self.update_list(ListKind::Locations, attribute, views)?
                }
                _ => false,
            };
        }
        // Such an offset would now be wrong, and without it the scope's start is taken.
        if !offsets_from_start.is_empty() && self.is_scope_moved(attributes)? {
            for name in offsets_from_start {
                self.replace(name, None);
            }
            is_changed = true;
        }
        Ok(is_changed)
    }

    fn is_scope_moved(&mut self, attributes: &[Attribute]) -> Outcome<bool> {
        self.context.read_scope(attributes, &mut self.items)?;
        let mut ranges = self.items.iter().filter_map(|item| item.range.as_ref());
        Ok(ranges.any(|range| self.moves.touches(range)))
    }

    fn replace(&mut self, name: DwAt, new: Option<Slot<'a>>) {
        if let Some(index) = self.slots.iter().position(|slot| slot.field.name == name) {
            self.slots.splice(index..=index, new);
        }
    }

    /// An attribute with room for one address goes with the copy. Gives whether its slot changed.
    fn move_address(&mut self, attribute: &Attribute<'a>, follows_call: bool) -> Outcome<bool> {
        let Some(old) = self.context.address(attribute)? else {
            return Ok(false);
        };
        let new = if follows_call {
            self.moves.return_address(old)
        } else {
            self.moves.instruction(old)
        };
        let Some(new) = new else { return Ok(false) };
        let (field, bytes) = (attribute.field, attribute.bytes);
        let slot = match field.form {
            DW_FORM_addr => Slot::number(field, 8, Base::Nothing, new),
            FORM_INDEX_AND_OFFSET => {
                let base = self.context.indexed_address(attribute.value).unwrap_or(0);
                let offset = u32::try_from(new.wrapping_sub(base));
                let offset = offset.map_err(|_| Problem::new("code that moved over 4 GiB"))?;
                Slot {
                    bytes: &bytes[..bytes.len() - 4],
                    ..Slot::number(field, 4, Base::Nothing, offset.into())
                }
            }
            // A function's first address may be the base of other lists, even in other units.
            _ if !follows_call && self.moves.starts_part(old) => return Ok(false),
            _ => {
                let place = self.context.address_slot(attribute.value);
                self.edits
                    .fix(Kind::Addresses, place, 8, Base::Nothing, new);
                return Ok(false);
            }
        };
        self.replace(field.name, Some(slot));
        Ok(true)
    }

    /// Puts a list in place of `DW_AT_high_pc`, if any of `bounds` has a copy.
    fn list_bounds(&mut self, bounds: Range<u64>) -> bool {
        self.items.clear();
        self.items.push(Item::of(bounds));
        if extend_ranges(self.moves, &mut self.items, &mut self.copies) == 0 {
            return false;
        }
        let (context, lists) = (self.context, self.context.ranges);
        let [_, list] = context.write_list(ListKind::Ranges, &self.items, false, self.edits);
        let slot = if lists.section == Kind::SplitRanges {
            let index = super::split::indexed_list_count(context) + self.indexed_lists.len() as u64;
            self.indexed_lists.push(list);
            self.index_slot(Field::new(DW_AT_ranges, DW_FORM_rnglistx), index)
        } else {
            self.offset_slot(DW_AT_ranges, lists, list)
        };
        self.replace(DW_AT_high_pc, Some(slot));
        true
    }

    fn index_slot(&mut self, field: Field, index: u64) -> Slot<'a> {
        self.buffer.clear();
        self.buffer.put_uleb(index);
        let value = crate::base::bytes::number(&self.buffer);
        Slot::number(field, self.buffer.len() as u8, Base::Nothing, value)
    }

    fn offset_slot(&self, name: DwAt, lists: Lists, offset: u64) -> Slot<'a> {
        let unit = &self.context.unit;
        Slot::number(
            Field::new(name, unit.offset_form()),
            unit.offset_size,
            Base::AdditionsTo(lists.section),
            offset.wrapping_sub(lists.start),
        )
    }

    /// Gives whether any slot changed.
    fn update_list(
        &mut self,
        kind: ListKind,
        attribute: &Attribute,
        views: Option<&Attribute>,
    ) -> Outcome<bool> {
        let (context, lists) = (self.context, self.context.lists(kind));
        let (old, slot) = context.list(lists, attribute)?;
        if lists.section == Kind::SplitRanges && slot.is_none() {
            return Err(Problem::new(
                "a split unit that names range lists by offset",
            ));
        }
        let mut new = self.extended.get(&(kind, old)).copied();
        if new.is_none() {
            context.read_list(kind, old, views.map(|views| views.value), &mut self.items)?;
            let extend = match kind {
                ListKind::Ranges => extend_ranges,
                ListKind::Locations => extend_locations,
            };
            let count = extend(self.moves, &mut self.items, &mut self.copies);
            let written = (count != 0 || self.is_base_lost)
                .then(|| context.write_list(kind, &self.items, views.is_some(), self.edits));
            // Location lists are many, and seldom shared.
            if kind == ListKind::Ranges {
                self.extended.insert((kind, old), written);
            }
            new = Some(written);
        }
        let Some([new_views, list]) = new.flatten() else {
            return Ok(false);
        };
        if views.is_some() {
            let slot = self.offset_slot(DW_AT_GNU_locviews, lists, new_views);
            self.replace(DW_AT_GNU_locviews, Some(slot));
        }
        if let (Some(slot), Some(table)) = (slot, lists.table) {
            let (size, base) = (context.unit.offset_size, Base::AdditionsTo(lists.section));
            self.edits
                .fix(lists.section, slot, size, base, list.wrapping_sub(table));
            return Ok(views.is_some());
        }
        let name = attribute.field.name;
        self.replace(name, Some(self.offset_slot(name, lists, list)));
        Ok(true)
    }

    fn slots_size(&self) -> usize {
        self.slots.iter().map(Slot::size).sum()
    }

    /// The shape of the slots, with padding if they and a code don't fill an entry.
    fn padded_shape(&self, old: &Abbreviation, room: usize, code_size: usize) -> Outcome<Shape> {
        let mut fields: Vec<_> = self.slots.iter().map(|slot| slot.field).collect();
        match room.checked_sub(code_size + self.slots_size()) {
            Some(0) => {}
            Some(_) => fields.push(Field::new(PADDING, DW_FORM_string)),
            None => return Err(Problem::new("an entry too short to name a range list")),
        }
        Ok(Shape {
            fields,
            ..old.shape
        })
    }

    fn write_entry(&mut self, entry: Cursor, old: &Abbreviation) -> Outcome<()> {
        let room = entry.rest().len();
        let fields = self.slots.iter().map(|slot| &slot.field);
        if fields.eq(&old.shape.fields) && uleb_size(old.code) + self.slots_size() == room {
            self.overwrite(entry, old.code);
            return Ok(());
        }
        let code_size = uleb_size(self.next_code());
        let code = self.code_for(self.padded_shape(old, room, code_size)?);
        // The shape was chosen for a code of this length, which an earlier code may fall short of.
        self.overwrite_with_code(entry, code, code_size);
        Ok(())
    }

    fn next_code(&self) -> u64 {
        self.table.first_free_code() + self.new_codes.len() as u64
    }

    fn code_for(&mut self, shape: Shape) -> u64 {
        let next = self.next_code();
        *self.new_codes.entry(shape).or_insert_with_key(|shape| {
            shape.write(next, &mut self.new_abbreviations);
            next
        })
    }

    fn overwrite(&mut self, entry: Cursor, code: u64) {
        self.overwrite_with_code(entry, code, uleb_size(code));
    }

    fn overwrite_with_code(&mut self, entry: Cursor, code: u64, code_size: usize) {
        let (old, offset, new) = (entry.rest(), entry.address(), &mut self.buffer);
        new.clear();
        new.extend((0..code_size).map(|index| (code >> (7 * index)) as u8 | 0x80));
        new[code_size - 1] &= 0x7f;
        let mut done = 0;
        for slot in &self.slots {
            new.extend(slot.bytes);
            let start = new.len();
            new.extend(&slot.value.to_le_bytes()[..slot.size.into()]);
            if slot.base != Base::Nothing {
                let (from, to) = (offset + done as u64, offset + start as u64);
                self.edits
                    .overwrite(self.info, from, &old[done..start], &new[done..start]);
                self.edits
                    .fix(self.info, to, slot.size, slot.base, slot.value);
                done = new.len();
            }
        }
        if new.len() < old.len() {
            new.resize(old.len() - 1, b' ');
            new.push(0);
        }
        let from = offset + done as u64;
        self.edits
            .overwrite(self.info, from, &old[done..], &new[done..]);
    }

    /// Other units may share the old table, so this one gets its own.
    fn write_abbreviations(&mut self, section: Kind) -> Outcome<()> {
        let ((replaced, root), others) = (&self.root_abbreviation, &self.new_abbreviations);
        if root.is_empty() && others.is_empty() {
            return Ok(());
        }
        let (unit, old) = (&self.context.unit, self.table.bytes);
        let parts = [
            &old[..replaced.start],
            root,
            &old[replaced.end..],
            others,
            &[0],
        ];
        self.edits.added[section] = parts.concat();
        if !self.context.is_split {
            let (field, base) = (unit.abbreviations_field, Base::AdditionsTo(section));
            self.edits.fix(self.info, field, unit.offset_size, base, 0);
        } else if unit.abbreviations != 0 || self.context.sections[section].len() > old.len() + 1 {
            return Err(Problem::new(
                "a split file with several tables of abbreviations",
            ));
        }
        Ok(())
    }
}

fn uleb_size(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}
