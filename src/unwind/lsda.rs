//! Reads a function's exception table, in the format that GCC's, Clang's and Rust's personalities share.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::pointer::Encoding;
use crate::base::bytes::Cursor;

pub struct Lsda<'a> {
    /// By address, without overlaps.
    pub call_sites: Vec<CallSite>,
    pub actions: Actions<'a>,
}

pub struct CallSite {
    pub code: Range<u64>,
    pub landing_pad: Option<u64>,
    /// One more than an offset among the action records, or 0 for clean-up alone.
    pub action: u32,
}

/// What a function catches: the parts of its LSDA that hold no code address, as far as call sites use them.
#[derive(Clone)]
pub struct Actions<'a> {
    pub(super) records: &'a [u8],
    pub(super) type_encoding: Encoding,
    /// Type 1 first.
    pub(super) types: Vec<u64>,
    /// The lists of types in exception specifications.
    pub(super) specifications: &'a [u8],
}

impl<'a> Actions<'a> {
    /// The tables that serve both, if one is a beginning of the other. GCC repeats them for a cold fragment.
    pub fn union(self, other: Self) -> Option<Self> {
        fn longer<'t, T: PartialEq>(a: &'t [T], b: &'t [T]) -> Option<&'t [T]> {
            let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
            long.starts_with(short).then_some(long)
        }
        let type_encoding = match (self.type_encoding, other.type_encoding) {
            (Encoding::OMITTED, encoding) | (encoding, Encoding::OMITTED) => encoding,
            (ours, theirs) => (ours == theirs).then_some(ours)?,
        };
        Some(Self {
            records: longer(self.records, other.records)?,
            type_encoding,
            types: longer(&self.types, &other.types)?.to_vec(),
            specifications: longer(self.specifications, other.specifications)?,
        })
    }

    /// Whether a copy in a position-independent file would need relocations.
    pub fn holds_absolute_addresses(&self) -> bool {
        !self.type_encoding.is_relative() && self.types.iter().any(|&address| address != 0)
    }
}

struct Header<'a> {
    pad_base: Option<u64>,
    type_encoding: Encoding,
    type_base: Option<u64>,
    encoding: Encoding,
    call_sites: Cursor<'a>,
}

impl<'a> Header<'a> {
    /// Leaves `cursor` at the action records.
    fn parse(cursor: &mut Cursor<'a>) -> Option<Self> {
        let pad_base = match Encoding(cursor.u8()?) {
            Encoding::OMITTED => None,
            encoding if encoding.is_indirect() => return None,
            encoding => Some(encoding.read(cursor)?),
        };
        let type_encoding = Encoding(cursor.u8()?);
        let mut type_base = None;
        if type_encoding != Encoding::OMITTED {
            let distance = cursor.uleb()?;
            type_base = Some(cursor.address().checked_add(distance)?);
        }
        let encoding = Encoding(cursor.u8().filter(|&encoding| encoding < 0x10)?);
        let size = cursor.uleb()?;
        Some(Self {
            pad_base,
            type_encoding,
            type_base,
            encoding,
            call_sites: cursor.split(size)?,
        })
    }

    /// Whether what is left of the call sites is really the table of another part of the function. When Clang splits
    /// one, each part's call sites claim to run on over the later tables, up to the actions that they all share.
    fn is_at_sibling(&self) -> bool {
        let is_sibling = |mut rest: Cursor<'a>| {
            Self::parse(&mut rest).is_some_and(|next| {
                rest.is_empty()
                    && (next.pad_base, next.type_base) == (self.pad_base, self.type_base)
            })
        };
        let mut aligned = self.call_sites;
        aligned.take(aligned.address().wrapping_neg() % 4);
        self.pad_base.is_some() && (is_sibling(self.call_sites) || is_sibling(aligned))
    }
}

impl<'a> Lsda<'a> {
    /// Reads the table at `cursor` for the FDE that covers `code`.
    pub fn parse(mut cursor: Cursor<'a>, code: Range<u64>) -> Option<Self> {
        let mut header = Header::parse(&mut cursor)?;
        let (pad_base, encoding) = (header.pad_base.unwrap_or(code.start), header.encoding);
        let mut call_sites: Vec<CallSite> = Vec::new();
        let mut covered = code.start;
        while !header.call_sites.is_empty() && covered < code.end && !header.is_at_sibling() {
            let table = &mut header.call_sites;
            let start = code.start.checked_add(encoding.read_number(table)?)?;
            let end = start.checked_add(encoding.read_number(table)?)?;
            let pad = encoding.read_number(table)?;
            let action = table.uleb32()?;
            if start < covered || end > code.end {
                return None;
            }
            covered = end;
            call_sites.push(CallSite {
                code: start..end,
                landing_pad: (pad != 0).then(|| pad_base.wrapping_add(pad)),
                action,
            });
        }
        let actions = parse_actions(cursor, &call_sites, header.type_encoding, header.type_base)?;
        Some(Self {
            call_sites,
            actions,
        })
    }
}

/// No table states its size, so each extends as far as the call sites' chains of actions reach.
fn parse_actions<'a>(
    tables: Cursor<'a>,
    call_sites: &[CallSite],
    type_encoding: Encoding,
    type_base: Option<u64>,
) -> Option<Actions<'a>> {
    let at = |address: u64| {
        let mut cursor = tables;
        cursor.take(address.checked_sub(tables.address())?)?;
        Some(cursor)
    };
    let (mut records_end, mut type_count, mut specifications_size) = (tables.address(), 0, 0);
    let mut seen = FxHashSet::default();
    let mut seen_lists = FxHashSet::default();
    for site in call_sites.iter().filter(|site| site.action != 0) {
        let mut record = tables.address() + u64::from(site.action - 1);
        while seen.insert(record) {
            let mut cursor = at(record)?;
            let filter = cursor.sleb()?;
            let link = cursor.address();
            let next = cursor.sleb()?;
            records_end = records_end.max(cursor.address());
            if filter >= 0 {
                type_count = type_count.max(filter as u64);
            } else {
                let mut list = at(type_base?.checked_add(!filter as u64)?)?;
                while seen_lists.insert(list.address()) {
                    let index = list.uleb()?;
                    type_count = type_count.max(index);
                    specifications_size = specifications_size.max(list.address() - type_base?);
                    if index == 0 {
                        break;
                    }
                }
            }
            if next == 0 {
                break;
            }
            record = link.checked_add_signed(next)?;
        }
    }
    let read_type = |index: u64| {
        type_encoding.read(&mut at(
            type_base?.checked_sub(index * type_encoding.size()? as u64)?
        )?)
    };
    Some(Actions {
        records: &tables.rest()[..(records_end - tables.address()) as usize],
        type_encoding: if type_count == 0 && specifications_size == 0 {
            Encoding::OMITTED
        } else {
            type_encoding
        },
        types: (1..=type_count).map(read_type).collect::<Option<_>>()?,
        specifications: if specifications_size == 0 {
            &[]
        } else {
            at(type_base?)?.take(specifications_size)?
        },
    })
}
