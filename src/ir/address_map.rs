//! Where each piece of new code came from. Symbols, probe notes and the verifier all work from this, and a compact
//! form in the output lets a profile of the output apply to the input.

use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressMap {
    /// The input's [identity](crate::elf::Binary::identity).
    pub input_identity: Vec<u8>,
    /// By entry.
    pub functions: Vec<MappedFunction>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MappedFunction {
    pub old_entry: u64,
    /// The first starts at the copy's entry.
    pub fragments: Vec<MappedFragment>,
    pub tables: Vec<MappedTable>,
    /// The old addresses at which a jump leads back to the copy, from blocks that have none. Ascending.
    pub trampolines: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Temperature {
    Hot,
    Warm,
    Cold,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MappedFragment {
    pub temperature: Temperature,
    pub address: u64,
    /// They follow one another, and cover the fragment.
    pub spans: Vec<Span>,
}

/// `copied` bytes of the input from `origin` on, then `made` bytes of new code that stand for the next old address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub origin: u64,
    pub copied: u32,
    pub made: u32,
}

/// The clone of a jump table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MappedTable {
    pub old_address: u64,
    pub new_address: u64,
    pub entry_count: u32,
    /// What the load's base register holds; 0 if it has none.
    pub register_value: u64,
    /// What the clone's entries are added to; 0 if they are whole addresses.
    pub base: u64,
}

impl Temperature {
    pub const ALL: [Self; 3] = [Self::Hot, Self::Warm, Self::Cold];

    pub fn section_name(self) -> &'static str {
        match self {
            Self::Hot => ".text.hot",
            Self::Warm => ".text.warm",
            Self::Cold => ".text.cold",
        }
    }
}

impl Span {
    pub fn size(&self) -> u64 {
        u64::from(self.copied) + u64::from(self.made)
    }

    pub fn copied_range(&self) -> Range<u64> {
        self.origin..self.origin + u64::from(self.copied)
    }

    /// The old address that the byte `offset` into the span stands for.
    pub fn origin_at(&self, offset: u64) -> u64 {
        self.origin + offset.min(self.copied.into())
    }
}

impl MappedFragment {
    pub fn size(&self) -> u64 {
        self.spans.iter().map(Span::size).sum()
    }

    /// Each span, after its new address.
    pub fn placed_spans(&self) -> impl Iterator<Item = (u64, Span)> {
        self.spans.iter().scan(self.address, |next, &span| {
            Some((std::mem::replace(next, *next + span.size()), span))
        })
    }
}

/// A table by address. Each value holds up to the next address; `None` stands for code that the table says nothing of.
pub struct Steps<T>(Vec<(u64, Option<T>)>);

impl<T: Copy + PartialEq> Steps<T> {
    pub fn new(mut steps: Vec<(u64, Option<T>)>) -> Self {
        // Where one entry ends and another starts, the start counts.
        steps.sort_by_key(|(address, value)| (*address, value.is_some()));
        Self(steps)
    }

    /// What it says of the old code, for each part of a copy, ascending. It suits facts that added code doesn't change.
    pub fn carried_to(&self, fragment: &MappedFragment) -> Vec<(Range<u64>, T)> {
        let mut carried: Vec<(Range<u64>, T)> = Vec::new();
        for (start, span) in fragment.placed_spans() {
            let mut offset = 0;
            while offset < span.size() {
                let (origin, copied) = (span.origin_at(offset), u64::from(span.copied));
                let next = self.0.partition_point(|&(address, _)| address <= origin);
                let end = match self.0.get(next) {
                    _ if offset >= copied => span.size(),
                    next => next.map_or(copied, |it| copied.min(it.0 - span.origin)),
                };
                let last = carried.last_mut().filter(|it| it.0.end == start + offset);
                match (self.0[..next].last().and_then(|it| it.1), last) {
                    (Some(value), Some(last)) if last.1 == value => last.0.end = start + end,
                    (Some(value), _) => carried.push((start + offset..start + end, value)),
                    // Padding stands for what follows the old code, which may be nothing.
                    (None, Some(last)) if offset >= copied => last.0.end = start + end,
                    (None, _) => {}
                }
                offset = end;
            }
        }
        carried
    }
}

impl MappedFunction {
    pub fn new_entry(&self) -> u64 {
        self.fragments[0].address
    }

    /// Where the instruction at an old address was copied to.
    pub fn copies_of(&self, address: u64) -> impl Iterator<Item = u64> {
        let spans = self.fragments.iter().flat_map(MappedFragment::placed_spans);
        spans
            .filter(move |(_, span)| span.copied_range().contains(&address))
            .map(move |(start, span)| start + (address - span.origin))
    }
}

impl AddressMap {
    pub fn function_entered_at(&self, old_entry: u64) -> Option<&MappedFunction> {
        self.functions
            .binary_search_by_key(&old_entry, |function| function.old_entry)
            .ok()
            .map(|index| &self.functions[index])
    }
}
