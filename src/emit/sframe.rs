//! Adds the copies to `.sframe`, the unwind table that profilers and Linux read. The format is that of binutils'
//! SFrame specification, in versions 1 to 3.
//!
//! A header is followed by an entry for each function, and by their rows. A row is an offset into the function and a
//! rule. Rules hold no address, so each piece of a copy gets that of its origin, byte for byte.

use std::ops::Range;

use crate::base::bytes::{Append, Cursor, number};
use crate::elf::{SFRAME_SECTION, Section};
use crate::ir::address_map::{AddressMap, Steps};
use crate::write::NewSection;

const MAGIC: u16 = 0xdee2;
/// The header's bytes before its counts, and all of them.
const PREFIX_SIZE: usize = 8;
const HEADER_SIZE: u64 = 28;
const IS_SORTED: u8 = 1;
/// A function's address counts from its own field, and not from the section's start.
const IS_SELF_RELATIVE: u8 = 4;
/// In an entry's first byte of traits: the logarithm of the size of its rows' offsets.
const OFFSET_SIZE: u8 = 0xf;
/// The rows repeat, as in a PLT.
const REPEATS: u8 = 0x10;

struct Entry {
    start: u64,
    size: u32,
    /// Where its rows are among all.
    offset: u32,
    row_count: u32,
    /// Its traits, more traits in version 3, and the period of rows that repeat.
    traits: [u8; 3],
}

#[derive(Clone, Copy, PartialEq)]
struct Rule<'a> {
    traits: [u8; 2],
    bytes: &'a [u8],
}

struct Table<'a> {
    prefix: [u8; PREFIX_SIZE],
    auxiliary: &'a [u8],
    entries: Vec<Entry>,
    rows: Vec<u8>,
}

/// The section for `address`. `None` if `old` can't be read, as when a linker that doesn't know the format has joined
/// several tables.
pub fn with_copies(old: &Section, map: &AddressMap, address: u64) -> Option<NewSection> {
    let (mut table, steps) = Table::parse(old)?;
    let copies = map.functions.iter().flat_map(|it| &it.fragments);
    let mut copies = Vec::from_iter(copies);
    // Identical functions share one.
    copies.sort_by_key(|fragment| fragment.address);
    copies.dedup_by_key(|fragment| fragment.address);
    for fragment in copies {
        let rows = steps.carried_to(fragment);
        let runs = rows.chunk_by(|a, b| a.0.end == b.0.start && a.1.traits == b.1.traits);
        (runs.flat_map(|run| run.chunks(u16::MAX.into()))).for_each(|rows| table.add(rows));
    }
    let bytes = table.write(address)?;
    Some(NewSection::successor(SFRAME_SECTION, old, address, bytes))
}

impl<'a> Table<'a> {
    fn version(&self) -> u8 {
        self.prefix[2]
    }

    fn entry_size(&self) -> Option<u64> {
        [17, 20, 16]
            .get(usize::from(self.version()).checked_sub(1)?)
            .copied()
    }

    /// What the address in the entry at `place` counts from.
    fn base(&self, section: u64, place: u64) -> u64 {
        if self.prefix[3] & IS_SELF_RELATIVE != 0 {
            place
        } else {
            section
        }
    }

    fn parse(section: &Section<'a>) -> Option<(Self, Steps<Rule<'a>>)> {
        let mut cursor = Cursor::new(section.data, section.address);
        let prefix: [u8; PREFIX_SIZE] = cursor.array()?;
        let [count, _, rows_size, entries_offset, rows_offset] =
            [(); 5].map(|()| cursor.u32().map_or(u64::MAX, u64::from));
        let auxiliary = cursor.take(prefix[7].into())?;
        let (mut entries, mut rest) = (cursor, cursor);
        entries.take(entries_offset)?;
        rest.take(rows_offset)?;
        let rows = rest.take(rows_size)?;
        let is_alone = rest.rest().iter().all(|&byte| byte == 0);
        if !prefix.starts_with(&MAGIC.to_le_bytes()) || !is_alone || !section.is_loaded() {
            return None;
        }
        let mut table = Self {
            prefix,
            auxiliary,
            entries: Vec::new(),
            rows: rows.to_vec(),
        };
        let mut steps = Vec::new();
        for _ in 0..count {
            let fields = entries.split(table.entry_size()?)?;
            let (entry, mut rows) = table.parse_entry(fields, section.address, rows)?;
            let traits = [entry.traits[0] & !OFFSET_SIZE, entry.traits[1]];
            for _ in (0..entry.row_count).filter(|_| traits[0] & REPEATS == 0) {
                let offset = number(rows.take(1 << (entry.traits[0] & OFFSET_SIZE).min(2))?);
                // A rule's first byte gives the number of its words, and their size.
                let form = *rows.rest().first()?;
                let bytes = rows.take(1 + (u64::from(form >> 1 & 0xf) << (form >> 5 & 3)))?;
                let rule = (offset < entry.size.into()).then_some(Rule { traits, bytes });
                steps.extend(rule.map(|rule| (entry.start.wrapping_add(offset), Some(rule))));
            }
            steps.push((entry.start.wrapping_add(entry.size.into()), None));
            table.entries.push(entry);
            // Entries that share their rows could multiply them without bound.
            (steps.len() <= section.data.len()).then_some(())?;
        }
        Some((table, Steps::new(steps)))
    }

    /// With its rows.
    fn parse_entry(
        &self,
        mut fields: Cursor,
        section: u64,
        rows: &'a [u8],
    ) -> Option<(Entry, Cursor<'a>)> {
        let base = self.base(section, fields.address());
        let distance = match self.version() {
            3 => fields.u64()? as i64,
            _ => (fields.u32()? as i32).into(),
        };
        let (size, offset) = (fields.u32()?, fields.u32()?);
        let mut rows = Cursor::new(rows.get(offset as usize..)?, 0);
        let (row_count, traits) = match self.version() {
            3 => (rows.u16()?.into(), rows.array()?),
            _ => (fields.u32()?, [fields.u8()?, 0, fields.u8().unwrap_or(0)]),
        };
        let start = base.wrapping_add_signed(distance);
        Some((
            Entry {
                start,
                size,
                offset,
                row_count,
                traits,
            },
            rows,
        ))
    }

    fn add(&mut self, rows: &[(Range<u64>, Rule)]) {
        let (start, [first, second]) = (rows[0].0.start, rows[0].1.traits);
        let size = (rows[rows.len() - 1].0.end - start) as u32;
        let offset_size = u8::from(size > u8::MAX.into()) + u8::from(size > u16::MAX.into());
        let entry = Entry {
            start,
            size,
            offset: self.rows.len() as u32,
            row_count: rows.len() as u32,
            traits: [first | offset_size, second, 0],
        };
        if self.version() == 3 {
            self.rows.extend((rows.len() as u16).to_le_bytes());
            self.rows.extend(entry.traits);
        }
        for (addresses, rule) in rows {
            self.rows
                .extend(&(addresses.start - start).to_le_bytes()[..1 << offset_size]);
            self.rows.extend(rule.bytes);
        }
        self.entries.push(entry);
    }

    /// `None` if a function is out of reach.
    fn write(mut self, address: u64) -> Option<Vec<u8>> {
        self.entries.sort_by_key(|entry| entry.start);
        self.prefix[3] |= IS_SORTED;
        let (count, entry_size) = (self.entries.len() as u64, self.entry_size()?);
        let row_count = self.entries.iter().map(|it| u64::from(it.row_count)).sum();
        let mut bytes = self.prefix.to_vec();
        for field in [
            count,
            row_count,
            self.rows.len() as u64,
            0,
            count * entry_size,
        ] {
            bytes.put_u32(field.try_into().ok()?);
        }
        debug_assert_eq!(bytes.len() as u64, HEADER_SIZE);
        bytes.extend(self.auxiliary);
        for entry in &self.entries {
            let place = bytes.len();
            let distance = entry
                .start
                .wrapping_sub(self.base(address, address + place as u64));
            match self.version() {
                3 => bytes.put_u64(distance),
                _ => bytes.put_u32(i32::try_from(distance as i64).ok()? as u32),
            }
            [entry.size, entry.offset, entry.row_count]
                .into_iter()
                .for_each(|it| bytes.put_u32(it));
            bytes.extend([entry.traits[0], entry.traits[2]]);
            // Each version's entries end after another of these fields.
            bytes.resize(place + entry_size as usize, 0);
        }
        bytes.append(&mut self.rows);
        Some(bytes)
    }
}
