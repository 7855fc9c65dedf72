//! What it takes to follow a unit's attributes into other sections.

use std::ops::Range;

use gimli::constants::*;

use super::edits::{ByKind, Kind, Outcome, Problem};
use super::unit::{Attribute, FORM_INDEX_AND_OFFSET, Root, Unit, cursor_at, find, take_number};
use crate::base::bytes::number;

const DAMAGED_ADDRESS: Problem = Problem::new("an index past the end of .debug_addr");

/// Where a unit keeps its range lists, or its location lists.
#[derive(Clone, Copy)]
pub struct Lists {
    pub section: Kind,
    /// What a list's offset is counted from.
    pub start: u64,
    /// Where the offsets are that an index chooses from.
    pub table: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub sections: ByKind<&'a [u8]>,
    pub unit: Unit<'a>,
    pub is_split: bool,
    /// What addresses in lists are counted from.
    pub base: u64,
    pub address_table: u64,
    pub ranges: Lists,
    pub locations: Lists,
}

impl<'a> Context<'a> {
    pub fn new(sections: ByKind<&'a [u8]>, unit: Unit<'a>, root: &Root) -> Outcome<Self> {
        let lists = |[old, new]: [Kind; 2], table| Lists {
            section: if unit.version < 5 { old } else { new },
            start: 0,
            table: root.value(&[table]),
        };
        let address_table = root.value(&[DW_AT_addr_base, DW_AT_GNU_addr_base]);
        let mut context = Self {
            sections,
            unit,
            is_split: false,
            base: 0,
            address_table: address_table.unwrap_or(0),
            ranges: lists([Kind::Ranges, Kind::RangeLists], DW_AT_rnglists_base),
            locations: lists([Kind::Locations, Kind::LocationLists], DW_AT_loclists_base),
        };
        if let Some(low) = root.get(&[DW_AT_low_pc]) {
            context.base = context.address(low)?.unwrap_or(0);
        }
        Ok(context)
    }

    pub fn address_slot(&self, index: u64) -> u64 {
        self.address_table.saturating_add(index.saturating_mul(8))
    }

    pub fn indexed_address(&self, index: u64) -> Option<u64> {
        cursor_at(self.sections[Kind::Addresses], self.address_slot(index))?.u64()
    }

    /// `None` for a form that is no address.
    pub fn address(&self, attribute: &Attribute) -> Outcome<Option<u64>> {
        let offset = match attribute.field.form {
            DW_FORM_addr => return Ok(Some(attribute.value)),
            DW_FORM_addrx
            | DW_FORM_addrx1
            | DW_FORM_addrx2
            | DW_FORM_addrx3
            | DW_FORM_addrx4
            | DW_FORM_GNU_addr_index => 0,
            FORM_INDEX_AND_OFFSET => number(&attribute.bytes[attribute.bytes.len() - 4..]),
            _ => return Ok(None),
        };
        let address = self.indexed_address(attribute.value);
        Ok(Some(address.ok_or(DAMAGED_ADDRESS)?.wrapping_add(offset)))
    }

    /// From `DW_AT_low_pc` to `DW_AT_high_pc`, if an entry has both.
    pub fn bounds(&self, attributes: &[Attribute]) -> Outcome<Option<Range<u64>>> {
        let (Some(low), Some(high)) = (
            find(attributes, DW_AT_low_pc),
            find(attributes, DW_AT_high_pc),
        ) else {
            return Ok(None);
        };
        let start = self.address(low)?;
        let start = start.ok_or(Problem::new("a DW_AT_low_pc that is no address"))?;
        let end = self.address(high)?;
        Ok(Some(start..end.unwrap_or(start.saturating_add(high.value))))
    }

    /// The offset of the list that `attribute` names and, if it does so by index, that of the table's slot.
    pub fn list(&self, lists: Lists, attribute: &Attribute) -> Outcome<(u64, Option<u64>)> {
        let found = self.find_list(lists, attribute);
        found.ok_or(Problem::new("an index past the end of a table of lists"))
    }

    fn find_list(&self, lists: Lists, attribute: &Attribute) -> Option<(u64, Option<u64>)> {
        if !matches!(attribute.field.form, DW_FORM_rnglistx | DW_FORM_loclistx) {
            return Some((lists.start.checked_add(attribute.value)?, None));
        }
        let (table, size) = (lists.table?, self.unit.offset_size);
        let slot = table.checked_add(attribute.value.checked_mul(size.into())?)?;
        let offset = take_number(&mut cursor_at(self.sections[lists.section], slot)?, size)?;
        Some((table.checked_add(offset)?, Some(slot)))
    }
}
