//! The tables that find a unit by address. Those that find an entry by name stay right, as no entry moves.

use std::ops::Range;

use super::edits::{Outcome, Problem};
use super::unit::{cursor_at, take_contribution, take_number};
use crate::base::bytes::{Append, Cursor};

/// The new code of each unit that has some, by the unit's offset.
pub type NewRanges = [(u64, Vec<Range<u64>>)];

fn ranges_of(units: &NewRanges, offset: u64) -> &[Range<u64>] {
    let found = units.binary_search_by_key(&offset, |(offset, _)| *offset);
    found.map_or(&[], |index| &units[index].1)
}

pub fn update_aranges(section: &[u8], units: &NewRanges) -> Outcome<Vec<u8>> {
    let mut out = Vec::with_capacity(section.len());
    let mut cursor = Cursor::new(section, 0);
    let mut update_set = |cursor: &mut Cursor| {
        let (whole, start) = (cursor.rest(), out.len());
        let (mut set, offset_size) = take_contribution(cursor)?;
        let whole = &whole[..whole.len() - cursor.rest().len()];
        let length_end = whole.len() - set.rest().len();
        set.u16()?;
        let ranges = ranges_of(units, take_number(&mut set, offset_size)?);
        if ranges.is_empty() {
            out.extend(whole);
            return Some(());
        }
        set.array().filter(|sizes| *sizes == [8, 0])?;
        // The new ones go first, since a pair for discarded code may look like the end.
        let (header, old) = whole.split_at_checked(4 * usize::from(offset_size))?;
        out.extend(header);
        for range in ranges {
            out.put_u64(range.start);
            out.put_u64(range.end - range.start);
        }
        out.extend(old);
        let length = ((out.len() - start - length_end) as u64).to_le_bytes();
        let size = usize::from(offset_size);
        out[start + length_end - size..][..size].copy_from_slice(&length[..size]);
        Some(())
    };
    while !cursor.is_empty() {
        update_set(&mut cursor).ok_or(Problem::new("damage"))?;
    }
    Ok(out)
}

pub fn update_gdb_index(section: &[u8], units: &NewRanges) -> Outcome<Vec<u8>> {
    let mut header = Cursor::new(section, 0);
    let version = header.u32().unwrap_or(0);
    if !(7..=9).contains(&version) {
        return Err(format!("its version, {version}").into());
    }
    let mut update = || {
        let [unit_list, type_list, _, symbols] = [(); 4].map(|()| header.u32());
        let mut list = cursor_at(section.get(..type_list? as usize)?, unit_list?.into())?;
        let (before, after) = section.split_at_checked(symbols? as usize)?;
        let mut out = before.to_vec();
        for index in 0..list.rest().len() / 16 {
            let (offset, _) = (list.u64()?, list.u64()?);
            for range in ranges_of(units, offset) {
                out.put_u64(range.start);
                out.put_u64(range.end);
                out.put_u32(index as u32);
            }
        }
        let growth = u32::try_from(out.len() - before.len()).ok()?;
        out.extend(after);
        // The symbols, version 9's shortcuts and the constants follow the addresses.
        for field in out
            .get_mut(16..if version == 9 { 28 } else { 24 })?
            .as_chunks_mut()
            .0
        {
            *field = u32::from_le_bytes(*field)
                .checked_add(growth)?
                .to_le_bytes();
        }
        Some(out)
    };
    update().ok_or(Problem::new("damage"))
}
