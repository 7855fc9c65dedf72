//! Reads and writes range lists and location lists: those of DWARF 5, the older ones, and GNU's for split DWARF 4.

use std::ops::Range;

use gimli::constants::*;

use super::context::{Context, Lists};
use super::edits::{Base, Edits, Kind, Outcome, Problem};
use super::unit::{Attribute, cursor_at, find, take_number};
use crate::base::bytes::{Append, Cursor};

/// Further than this from the base, a new base costs less than long offsets.
const BASE_REACH: u64 = 1 << 21;
const HEADER_AFTER_LENGTH: [u8; 8] = [5, 0, 8, 0, 0, 0, 0, 0];

#[derive(Clone)]
pub struct Item<'a> {
    /// `None` for the location that holds wherever no other does.
    pub range: Option<Range<u64>>,
    pub expression: &'a [u8],
    /// GCC's numbers for the statements, among those at one address, at which the range starts and ends.
    pub views: [u64; 2],
}

impl Item<'_> {
    pub fn of(range: Range<u64>) -> Self {
        Self {
            range: Some(range),
            expression: &[],
            views: [0; 2],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ListKind {
    Ranges,
    Locations,
}

enum Step {
    End,
    Base(u64),
    Offsets(u64, u64),
    Addresses(u64, u64),
    Default,
}

impl<'a> Context<'a> {
    pub fn lists(&self, kind: ListKind) -> Lists {
        match kind {
            ListKind::Ranges => self.ranges,
            ListKind::Locations => self.locations,
        }
    }

    /// The addresses that an entry covers.
    pub fn read_scope(&self, attributes: &[Attribute], items: &mut Vec<Item<'a>>) -> Outcome<()> {
        if let Some(ranges) = find(attributes, DW_AT_ranges) {
            let (offset, _) = self.list(self.ranges, ranges)?;
            return self.read_list(ListKind::Ranges, offset, None, items);
        }
        items.clear();
        items.extend(self.bounds(attributes)?.map(Item::of));
        Ok(())
    }

    /// `views` is the offset of a location list's view numbers.
    pub fn read_list(
        &self,
        kind: ListKind,
        offset: u64,
        views: Option<u64>,
        items: &mut Vec<Item<'a>>,
    ) -> Outcome<()> {
        items.clear();
        let section = self.sections[self.lists(kind).section];
        let mut read = || {
            let mut cursor = cursor_at(section, offset)?;
            let mut views = views.and_then(|offset| cursor_at(section, offset));
            let (mut base, mut is_discarded) = (self.base, false);
            loop {
                let (range, is_live) = match self.step(kind, &mut cursor)? {
                    Step::End => return Some(()),
                    Step::Base(address) => {
                        // Before DWARF 5, a base of 0 only says that whole addresses follow.
                        (base, is_discarded) = (address, address == 0 && self.unit.version >= 5);
                        continue;
                    }
                    Step::Offsets(start, end) => (
                        Some(base.saturating_add(start)..base.saturating_add(end)),
                        !is_discarded,
                    ),
                    Step::Addresses(start, end) => (Some(start..end), true),
                    Step::Default => (None, true),
                };
                let size = match (kind, self.unit.version) {
                    (ListKind::Ranges, _) => 0,
                    (_, 5) => cursor.uleb()?,
                    _ => cursor.u16()?.into(),
                };
                let item = Item {
                    expression: cursor.take(size)?,
                    views: match &mut views {
                        Some(views) if range.is_some() => [views.uleb()?, views.uleb()?],
                        _ => [0; 2],
                    },
                    range,
                };
                let is_sound = |range: &Range<u64>| {
                    0 < range.start && range.start <= range.end && range.end < u64::MAX - 1
                };
                if is_live && item.range.as_ref().is_none_or(is_sound) {
                    items.push(item);
                }
            }
        };
        read().ok_or(Problem::new(match kind {
            ListKind::Ranges => "a range list that is damaged or of an unknown kind",
            ListKind::Locations => "a location list that is damaged or of an unknown kind",
        }))
    }

    fn step(&self, kind: ListKind, cursor: &mut Cursor) -> Option<Step> {
        let is_old = self.unit.version < 5;
        if is_old && (kind == ListKind::Ranges || !self.is_split) {
            return Some(match (cursor.u64()?, cursor.u64()?) {
                (0, 0) => Step::End,
                (u64::MAX, base) => Step::Base(base),
                (start, end) => Step::Offsets(start, end),
            });
        }
        let indexed = |cursor: &mut Cursor| self.indexed_address(cursor.uleb()?);
        let sized = |start: u64, size| Step::Addresses(start, start.saturating_add(size));
        // The codes of range lists are those of location lists, less the default.
        let code = match cursor.u8()? {
            code @ 5..=7 if kind == ListKind::Ranges => code + 1,
            8.. if kind == ListKind::Ranges => return None,
            code => code,
        };
        Some(match DwLle(code) {
            DW_LLE_end_of_list => Step::End,
            DW_LLE_base_addressx => Step::Base(indexed(cursor)?),
            DW_LLE_startx_endx => Step::Addresses(indexed(cursor)?, indexed(cursor)?),
            DW_LLE_startx_length if is_old => sized(indexed(cursor)?, take_number(cursor, 4)?),
            _ if is_old => return None,
            DW_LLE_startx_length => sized(indexed(cursor)?, cursor.uleb()?),
            DW_LLE_offset_pair => Step::Offsets(cursor.uleb()?, cursor.uleb()?),
            DW_LLE_default_location => Step::Default,
            DW_LLE_base_address => Step::Base(cursor.u64()?),
            DW_LLE_start_end => Step::Addresses(cursor.u64()?, cursor.u64()?),
            DW_LLE_start_length => sized(cursor.u64()?, cursor.uleb()?),
            _ => return None,
        })
    }

    /// Gives the offsets, among the unit's additions, of the view numbers and of the list. What it writes doesn't
    /// depend on the unit's base address.
    pub fn write_list(
        &self,
        kind: ListKind,
        items: &[Item],
        has_views: bool,
        edits: &mut Edits,
    ) -> [u64; 2] {
        let section = self.lists(kind).section;
        let out = &mut edits.added[section];
        let has_header = self.unit.version >= 5 && !self.is_split;
        if has_header && out.is_empty() {
            out.put_u32(0);
            out.extend(HEADER_AFTER_LENGTH);
        }
        let views = out.len() as u64;
        for item in items
            .iter()
            .filter(|item| has_views && item.range.is_some())
        {
            item.views.iter().for_each(|&view| out.put_uleb(view));
        }
        let list = out.len() as u64;
        match section {
            Kind::Ranges | Kind::Locations => write_old(kind, items, out),
            _ if self.unit.version < 5 => self.write_old_split(items, edits),
            _ => self.write_new(kind, items, out),
        }
        if has_header {
            let out = &mut edits.added[section];
            let length = out.len() as u32 - 4;
            out[..4].copy_from_slice(&length.to_le_bytes());
        }
        [views, list]
    }

    fn write_new(&self, kind: ListKind, items: &[Item], out: &mut Vec<u8>) {
        let less = u8::from(kind == ListKind::Ranges);
        let mut base = None;
        for item in items {
            match &item.range {
                None => out.push(DW_LLE_default_location.0),
                // gdb ignores bases in the location lists of a split unit.
                Some(range) if self.is_split || items.len() <= 2 => {
                    out.push(DW_LLE_start_length.0 - less);
                    out.put_u64(range.start);
                    out.put_uleb(range.end - range.start);
                }
                Some(range) => {
                    let near = base.filter(|&base| range.start.wrapping_sub(base) < BASE_REACH);
                    let start = *base.insert(near.unwrap_or(range.start));
                    if near.is_none() {
                        out.push(DW_LLE_base_address.0 - less);
                        out.put_u64(start);
                    }
                    out.push(DW_LLE_offset_pair.0);
                    out.put_uleb(range.start - start);
                    out.put_uleb(range.end - start);
                }
            }
            if kind == ListKind::Locations {
                out.put_counted_bytes(item.expression);
            }
        }
        out.push(DW_LLE_end_of_list.0);
    }

    /// These name addresses only by index, which may reach past the unit's own share of `.debug_addr`.
    fn write_old_split(&self, items: &[Item], edits: &mut Edits) {
        let section = Kind::SplitLocations;
        for item in items {
            let Some(range) = &item.range else { continue };
            let slot = edits
                .end_of(Kind::Addresses)
                .wrapping_sub(self.address_table);
            edits.added[Kind::Addresses].put_u64(range.start);
            edits.fix(
                section,
                edits.end_of(section) + 1,
                4,
                Base::AddressIndex,
                slot,
            );
            let out = &mut edits.added[section];
            out.push(DW_LLE_startx_length.0);
            out.put_u32(0);
            out.put_u32((range.end - range.start) as u32);
            put_old_expression(item, out);
        }
        edits.added[section].push(DW_LLE_end_of_list.0);
    }
}

fn write_old(kind: ListKind, items: &[Item], out: &mut Vec<u8>) {
    out.put_u64(u64::MAX);
    out.put_u64(0);
    for item in items {
        let Some(range) = &item.range else { continue };
        out.put_u64(range.start);
        out.put_u64(range.end);
        if kind == ListKind::Locations {
            put_old_expression(item, out);
        }
    }
    out.extend([0; 16]);
}

fn put_old_expression(item: &Item, out: &mut Vec<u8>) {
    out.extend((item.expression.len() as u16).to_le_bytes());
    out.extend(item.expression);
}
