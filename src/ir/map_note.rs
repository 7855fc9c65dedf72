//! The address map as an output stores it. `docs/formats.md` describes the form.

use super::address_map::{
    AddressMap, MappedFragment, MappedFunction, MappedTable, Span, Temperature,
};
use crate::base::bytes::{Append, Cursor};
use crate::base::chunks::{pack_columns, unpack, unpack_columns};
use crate::base::error::{Error, Result};
use crate::elf::{RBOLT_NOTE, Section, encode_note};

pub(super) const NOTE_OWNER: &[u8] = b"rbolt";
const NOTE_KIND: u32 = 0x7262_0001;
const VERSION: u64 = 3;

// The columns.
const COUNTS: usize = 0;
const ADDRESSES: usize = 1;
const ORIGINS: usize = 2;
const COPIED: usize = 3;
const MADE: usize = 4;
const TRAMPOLINES: usize = 5;
const COLUMN_COUNT: usize = 6;

/// What a function's addresses count from: the last entry, and the end of the last fragment of each temperature.
#[derive(Default)]
struct Bases {
    entry: u64,
    fragments: [u64; 3],
}

impl AddressMap {
    /// The content of the note section.
    pub fn to_note(&self) -> Vec<u8> {
        let mut content = Vec::new();
        content.put_uleb(VERSION);
        content.put_counted_bytes(concat!("rbolt ", env!("CARGO_PKG_VERSION")).as_bytes());
        content.put_counted_bytes(&self.input_identity);
        content.extend(pack_columns(&self.functions, encode));
        encode_note(NOTE_OWNER, NOTE_KIND, &content)
    }

    /// What wrote the map, and its input's identity. Every version starts with these.
    pub fn makers<'a>(section: &Section<'a>) -> Option<(&'a [u8], &'a [u8])> {
        let mut notes = section.notes();
        let note = notes.find(|note| note.owner == NOTE_OWNER && note.kind == NOTE_KIND)?;
        let mut cursor = Cursor::new(note.content, 0);
        cursor.uleb()?;
        cursor.counted_bytes().zip(cursor.counted_bytes())
    }

    /// Reads what [`AddressMap::to_note`] wrote.
    pub fn from_note(section: &[u8]) -> Result<Self> {
        let damaged = || Error::malformed(format!("the address map in {RBOLT_NOTE} can't be read"));
        let section = Section {
            kind: object::elf::SHT_NOTE,
            data: section,
            ..Section::default()
        };
        let note = section
            .notes()
            .find(|note| note.owner == NOTE_OWNER && note.kind == NOTE_KIND)
            .ok_or_else(damaged)?;
        let mut cursor = Cursor::new(note.content, 0);
        let version = cursor.uleb().ok_or_else(damaged)?;
        if !(1..=VERSION).contains(&version) {
            return Err(Error::unsupported(format!(
                "its address map has version {version}, from a later rbolt; use that one"
            )));
        }
        Self::decode(cursor, version).ok_or_else(damaged)
    }

    fn decode(mut cursor: Cursor, version: u64) -> Option<Self> {
        cursor.counted_bytes()?;
        let input_identity = cursor.counted_bytes()?.to_vec();
        let functions = match version {
            1 | 2 => unpack(&mut cursor, |cursor| {
                let (columns, bases) = (std::slice::from_mut(cursor), None);
                Reader { columns, bases }.function(version).map(Some)
            }),
            _ => unpack_columns::<_, _, COLUMN_COUNT>(&mut cursor, |columns, bases| {
                let bases = Some(bases);
                Reader { columns, bases }.function(version).map(Some)
            }),
        }?;
        functions
            .is_sorted_by(|a, b| a.old_entry < b.old_entry)
            .then_some(Self {
                input_identity,
                functions,
            })
    }
}

/// Writes `address` as its distance from `base`, which it replaces.
fn put_step(out: &mut Vec<u8>, base: &mut u64, address: u64) {
    out.put_sleb(address.wrapping_sub(std::mem::replace(base, address)) as i64);
}

fn encode(out: &mut [Vec<u8>; COLUMN_COUNT], bases: &mut Bases, function: &MappedFunction) {
    put_step(&mut out[ADDRESSES], &mut bases.entry, function.old_entry);
    out[COUNTS].put_uleb(function.fragments.len() as u64);
    let mut previous = function.old_entry;
    for fragment in &function.fragments {
        out[COUNTS].push(fragment.temperature as u8);
        let base = &mut bases.fragments[fragment.temperature as usize];
        put_step(&mut out[ADDRESSES], base, fragment.address);
        *base += fragment.size();
        out[COUNTS].put_uleb(fragment.spans.len() as u64);
        for span in &fragment.spans {
            put_step(&mut out[ORIGINS], &mut previous, span.origin);
            out[COPIED].put_uleb(span.copied.into());
            out[MADE].put_uleb(span.made.into());
            previous += u64::from(span.copied);
        }
    }
    out[COUNTS].put_uleb(function.tables.len() as u64);
    for table in &function.tables {
        for number in [
            table.old_address,
            table.new_address,
            table.entry_count.into(),
            table.register_value,
            table.base,
        ] {
            out[ADDRESSES].put_uleb(number);
        }
    }
    let mut previous = function.old_entry;
    out[COUNTS].put_uleb(function.trampolines.len() as u64);
    for &address in &function.trampolines {
        put_step(&mut out[TRAMPOLINES], &mut previous, address);
    }
}

/// Before version 3, all fields share one column, and entries and fragments have whole addresses.
struct Reader<'r, 'a> {
    columns: &'r mut [Cursor<'a>],
    bases: Option<&'r mut Bases>,
}

impl<'a> Reader<'_, 'a> {
    fn column(&mut self, number: usize) -> &mut Cursor<'a> {
        &mut self.columns[number.min(self.columns.len() - 1)]
    }

    /// Each item takes a byte of some column, which bounds what is allocated.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = usize::try_from(self.column(COUNTS).uleb()?).ok()?;
        let rest: usize = self.columns.iter().map(|it| it.rest().len()).sum();
        let mut items = Vec::with_capacity((count <= rest).then_some(count)?);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn address(&mut self, base: impl Fn(&Bases) -> u64) -> Option<u64> {
        match self.bases.as_deref().map(base) {
            Some(base) => self.column(ADDRESSES).address_from(base),
            None => self.column(ADDRESSES).address_number(),
        }
    }

    fn function(&mut self, version: u64) -> Option<MappedFunction> {
        let old_entry = self.address(|bases| bases.entry)?;
        self.bases.iter_mut().for_each(|it| it.entry = old_entry);
        let mut previous = old_entry;
        let fragments = self.list(|reader| reader.fragment(&mut previous))?;
        let tables = self.list(|reader| {
            let cursor = reader.column(ADDRESSES);
            Some(MappedTable {
                old_address: cursor.address_number()?,
                new_address: cursor.address_number()?,
                entry_count: cursor.uleb32()?,
                register_value: cursor.uleb()?,
                base: cursor.uleb()?,
            })
        })?;
        previous = old_entry;
        let trampolines = match version {
            1 => Vec::new(),
            _ => self.list(|reader| {
                previous = reader.column(TRAMPOLINES).address_from(previous)?;
                Some(previous)
            })?,
        };
        (!fragments.is_empty()).then_some(MappedFunction {
            old_entry,
            fragments,
            tables,
            trampolines,
        })
    }

    /// `previous` is the end of the function's last copied bytes.
    fn fragment(&mut self, previous: &mut u64) -> Option<MappedFragment> {
        let temperature = *Temperature::ALL.get(usize::from(self.column(COUNTS).u8()?))?;
        let address = self.address(|bases| bases.fragments[temperature as usize])?;
        let spans = self.list(|reader| {
            let span = Span {
                origin: reader.column(ORIGINS).address_from(*previous)?,
                copied: reader.column(COPIED).uleb32()?,
                made: reader.column(MADE).uleb32()?,
            };
            *previous = span.copied_range().end;
            Some(span)
        })?;
        let fragment = MappedFragment {
            temperature,
            address,
            spans,
        };
        if let Some(bases) = &mut self.bases {
            bases.fragments[temperature as usize] = address.checked_add(fragment.size())?;
        }
        Some(fragment)
    }
}
