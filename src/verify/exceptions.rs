//! Reads an exception table as a personality routine does.

use std::ops::Range;

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};

use super::image::Image;
use super::rows::hash_of;

const OMITTED: u8 = gimli::DW_EH_PE_omit.0;
/// Ends a chain that runs in a circle.
const CHAIN_LIMIT: usize = 1 << 16;

pub struct CallSite {
    pub code: Range<u64>,
    pub landing_pad: Option<u64>,
    /// A hash of the selector and the types of each action in turn; 0 for clean-up alone.
    pub actions: u64,
}

struct Table<'a> {
    image: &'a Image<'a>,
    address: u64,
}

impl Table<'_> {
    fn read<T>(
        &mut self,
        read: impl FnOnce(&mut EndianSlice<LittleEndian>) -> gimli::Result<T>,
    ) -> Option<T> {
        let mut bytes = EndianSlice::new(self.image.from(self.address), LittleEndian);
        let before = bytes.len();
        let value = read(&mut bytes).ok()?;
        self.address += (before - bytes.len()) as u64;
        Some(value)
    }

    fn byte(&mut self) -> Option<u8> {
        self.read(|bytes| bytes.read_u8())
    }

    fn unsigned(&mut self) -> Option<u64> {
        self.read(|bytes| bytes.read_uleb128())
    }

    fn signed(&mut self) -> Option<i64> {
        self.read(|bytes| bytes.read_sleb128())
    }

    fn encoded(&mut self, encoding: u8) -> Option<u64> {
        let place = self.address;
        let value = match DwEhPe(encoding).format() {
            gimli::DW_EH_PE_uleb128 => self.unsigned()?,
            gimli::DW_EH_PE_sleb128 => self.signed()? as u64,
            gimli::DW_EH_PE_udata2 => self.read(|bytes| bytes.read_u16())?.into(),
            gimli::DW_EH_PE_sdata2 => self.read(|bytes| bytes.read_i16())? as u64,
            gimli::DW_EH_PE_udata4 => self.read(|bytes| bytes.read_u32())?.into(),
            gimli::DW_EH_PE_sdata4 => self.read(|bytes| bytes.read_i32())? as u64,
            _ => self.read(|bytes| bytes.read_u64())?,
        };
        let is_relative = DwEhPe(encoding).application() == gimli::DW_EH_PE_pcrel;
        Some(if value != 0 && is_relative {
            place.wrapping_add(value)
        } else {
            value
        })
    }
}

/// What the tables of one function have in common, where Clang split it.
#[derive(PartialEq)]
struct Header {
    pad_base: Option<u64>,
    type_encoding: u8,
    types: Option<u64>,
    encoding: u8,
    records: u64,
}

impl Table<'_> {
    fn header(&mut self) -> Option<Header> {
        let pad_base = match self.byte()? {
            OMITTED => None,
            encoding => Some(self.encoded(encoding)?),
        };
        let type_encoding = self.byte()?;
        let types = match type_encoding {
            OMITTED => None,
            _ => Some(self.unsigned()?.checked_add(self.address)?),
        };
        Some(Header {
            pad_base,
            type_encoding,
            types,
            encoding: self.byte()?,
            records: self.unsigned()?.checked_add(self.address)?,
        })
    }

    /// Whether another table of the same function comes next. The linker drops the unwind entry of an empty part,
    /// so nothing else may point to it.
    fn is_before_sibling(&self, own: &Header) -> bool {
        let starts = [self.address, self.address.next_multiple_of(4)];
        let is_sibling = |address| Table { address, ..*self }.header().as_ref() == Some(own);
        own.pad_base.is_some() && starts.into_iter().any(is_sibling)
    }
}

/// `room` runs from this table to the next that an unwind entry names.
pub fn read_call_sites(image: &Image, room: Range<u64>, code: Range<u64>) -> Option<Vec<CallSite>> {
    let mut table = Table {
        image,
        address: room.start,
    };
    let header = table.header()?;
    let Header {
        type_encoding,
        types,
        encoding,
        records,
        ..
    } = header;
    let pad_base = header.pad_base.unwrap_or(code.start);

    let type_at = |index: u64| {
        let size = [8, 0, 2, 4, 8, 0, 0, 0][usize::from(type_encoding & 0x7)];
        let address = Table {
            image,
            address: types?.checked_sub(index.checked_mul(size)?)?,
        }
        .encoded(type_encoding)?;
        Some((DwEhPe(type_encoding).is_indirect(), address))
    };
    let hash_chain = |first: u64| {
        let mut record = Table {
            image,
            address: records.checked_add(first)?,
        };
        let mut hash = 1;
        for _ in 0..CHAIN_LIMIT {
            let selector = record.signed()?;
            hash = hash_of((hash, selector));
            if selector > 0 {
                hash = hash_of((hash, type_at(selector as u64)?));
            } else if selector < 0 {
                let mut list = Table {
                    image,
                    address: types?.checked_add(!selector as u64)?,
                };
                while let index @ 1.. = list.unsigned()? {
                    hash = hash_of((hash, type_at(index)?));
                }
            }
            let link = record.address;
            match record.signed()? {
                0 => break,
                distance => record.address = link.checked_add_signed(distance)?,
            }
        }
        Some(hash)
    };

    let mut sites: Vec<CallSite> = Vec::new();
    // The tables of a function that Clang split share their records, and each one's size takes in those after it.
    let sites_end = if records > room.end {
        room.end.saturating_sub(3)
    } else {
        records
    };
    while table.address < sites_end
        && sites.last().is_none_or(|last| last.code.end < code.end)
        && !table.is_before_sibling(&header)
    {
        let start = code.start.checked_add(table.encoded(encoding)?)?;
        let end = start.checked_add(table.encoded(encoding)?)?;
        let pad = table.encoded(encoding)?;
        let actions = table
            .unsigned()?
            .checked_sub(1)
            .map_or(Some(0), hash_chain)?;
        sites.push(CallSite {
            code: start..end,
            landing_pad: (pad != 0).then(|| pad_base.wrapping_add(pad)),
            actions,
        });
    }
    sites
        .is_sorted_by(|a, b| a.code.end <= b.code.start)
        .then_some(sites)
}
