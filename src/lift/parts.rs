//! The contiguous ranges of code that unwind entries and symbols describe.

use std::ops::{Deref, Range};

use super::reason::Reason;
use crate::arch::{self, Skimmed};
use crate::elf::{Binary, Section, cold_suffix};
use crate::ir::FunctionId;
use crate::unwind::Frames;

/// No compiler makes a function near this size, and offsets within one fit easily in 32 bits.
const SIZE_LIMIT: u64 = 1 << 28;

/// A function, or a cold fragment of one.
pub struct Part {
    pub start: u64,
    pub end: u64,
    pub fde: Option<u32>,
    pub function: FunctionId,
    /// Why its bytes must not change, if something is known against it.
    pub skip_reason: Option<Reason>,
    pub symbol: SymbolKind,
    pub is_called: bool,
    /// Whether it has a return, or a jump that might lead to one.
    pub may_return: bool,
    /// Whether its last instruction leads on to what follows it.
    pub runs_on: bool,
    pub ends_in_call: bool,
    /// Whether code adds to its address, and so may enter it anywhere.
    pub is_base: bool,
    /// Its share of [`Scan::return_offsets`](super::scan::Scan::return_offsets).
    pub calls: Range<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    None,
    ColdFragment,
    Function,
}

impl Part {
    fn new(code: Range<u64>, fde: Option<u32>) -> Self {
        let skip_reason = (code.end - code.start > SIZE_LIMIT).then_some(Reason::UnclearBounds);
        Self {
            start: code.start,
            end: code.end,
            fde,
            function: FunctionId(0),
            skip_reason,
            symbol: SymbolKind::None,
            is_called: false,
            may_return: true,
            runs_on: true,
            ends_in_call: false,
            is_base: false,
            calls: 0..0,
        }
    }

    /// Only relative operands count as addresses.
    pub fn skim(&self, binary: &Binary) -> Skimmed {
        let (code, mut found) = (
            binary.read(self.start, self.end - self.start),
            Skimmed::default(),
        );
        arch::of(binary).skim(code.unwrap_or_default(), self.start, &(0..0), &mut found);
        found
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start..self.end
    }
}

/// Parts in address order, without overlaps.
pub struct Parts {
    list: Vec<Part>,
    /// For each span of `1 << shift` bytes, how many parts start before it. It saves a search per call instruction.
    buckets: Vec<u32>,
    shift: u32,
    /// Symbols that stand inside a part.
    pub side_entries: Vec<u64>,
}

impl Deref for Parts {
    type Target = [Part];

    fn deref(&self) -> &[Part] {
        &self.list
    }
}

impl std::ops::DerefMut for Parts {
    fn deref_mut(&mut self) -> &mut [Part] {
        &mut self.list
    }
}

pub fn is_linkage_table(section: &Section) -> bool {
    section.name.starts_with(b".plt") || section.is(".iplt")
}

impl Parts {
    pub fn find(binary: &Binary, frames: &Frames) -> Self {
        let section_end = |address: u64| {
            binary
                .section_at(address)
                .filter(|section| section.is_code() && !is_linkage_table(section))
                .map(|section| section.addresses().end)
        };

        let mut described = Vec::new();
        for (index, fde) in frames.fdes.iter().enumerate() {
            if fde.size != 0
                && section_end(fde.start).is_some_and(|end| fde.start + fde.size <= end)
            {
                described.push(Part::new(
                    fde.start..fde.start + fde.size,
                    Some(index as u32),
                ));
            }
        }
        let described = Self::index(merge_overlaps(described));

        let mut starts: Vec<_> = binary
            .all_symbols()
            .filter(|symbol| symbol.is_function() && described.at(symbol.address).is_none())
            .map(|symbol| (symbol.address, symbol.size))
            .collect();
        starts.sort_unstable_by_key(|&(address, size)| (address, std::cmp::Reverse(size)));
        starts.dedup_by_key(|&mut (address, _)| address);
        let mut named = Vec::new();
        for (index, &(start, size)) in starts.iter().enumerate() {
            let Some(section_end) = section_end(start) else {
                continue;
            };
            let next_described = described
                .get(described.partition_point(|part| part.start < start))
                .map(|part| part.start);
            let limits = [
                next_described,
                starts.get(index + 1).map(|next| next.0),
                (size != 0).then(|| start.saturating_add(size)),
            ];
            named.push(Part::new(
                start..limits.into_iter().flatten().fold(section_end, u64::min),
                None,
            ));
        }

        let mut list = described.list;
        list.append(&mut named);
        list.sort_by_key(|part| part.start);
        let mut parts = Self::index(list);
        parts.apply_symbols(binary);
        parts
    }

    fn index(list: Vec<Part>) -> Self {
        debug_assert!(
            list.is_sorted_by(|a, b| a.end <= b.start),
            "parts don't overlap"
        );
        let (low, high) = (
            list.first().map_or(0, |part| part.start),
            list.last().map_or(0, |part| part.end),
        );
        let shift = ((high - low) / (2 * list.len() as u64 + 1)).max(1).ilog2();
        let mut before = 0;
        let count_before = |bucket: u64| {
            while list
                .get(before)
                .is_some_and(|part| part.start < low + (bucket << shift))
            {
                before += 1;
            }
            before as u32
        };
        let buckets = (0..((high - low) >> shift) + 2).map(count_before).collect();
        Self {
            list,
            buckets,
            shift,
            side_entries: Vec::new(),
        }
    }

    /// The index of the part that holds `address`.
    pub fn at(&self, address: u64) -> Option<usize> {
        let bucket =
            usize::try_from(address.checked_sub(self.list.first()?.start)? >> self.shift).ok()?;
        let (first, last) = (
            *self.buckets.get(bucket)? as usize,
            *self.buckets.get(bucket + 1)? as usize,
        );
        let index = (first + self.list[first..last].partition_point(|part| part.start <= address))
            .checked_sub(1)?;
        (address < self.list[index].end).then_some(index)
    }

    pub fn starting_at(&self, address: u64) -> Option<usize> {
        self.at(address)
            .filter(|&index| self.list[index].start == address)
    }

    fn apply_symbols(&mut self, binary: &Binary) {
        for symbol in binary
            .all_symbols()
            .filter(|symbol| symbol.is_defined && symbol.kind != object::elf::STT_TLS)
        {
            let Some(index) = self.at(symbol.address) else {
                continue;
            };
            let part = &mut self.list[index];
            if symbol.address != part.start {
                if symbol.is_function() || !symbol.is_local {
                    self.side_entries.push(symbol.address);
                }
            } else if symbol.is_function() {
                let is_cold = symbol.is_local && cold_suffix(symbol.name()).is_some();
                part.symbol = part.symbol.max(if is_cold {
                    SymbolKind::ColdFragment
                } else {
                    SymbolKind::Function
                });
            }
            // V8 finds a builtin by its offset in a blob, which it may checksum or map elsewhere.
            if part.fde.is_none() && symbol.starts_with("Builtins_") {
                part.skip_reason = Some(Reason::Embedded);
            }
            let is_object = symbol.kind == object::elf::STT_OBJECT && symbol.size != 0;
            if is_object || symbol.mapping() == Some(b'd') {
                part.skip_reason.get_or_insert(Reason::DataInCode);
            }
        }
    }
}

fn merge_overlaps(mut parts: Vec<Part>) -> Vec<Part> {
    parts.sort_by_key(|part| part.start);
    parts.dedup_by(|next, kept| {
        // Identical code folding leaves a copy of the entry for each function that it folded.
        if next.start < kept.end && next.addresses() != kept.addresses() {
            kept.skip_reason = Some(Reason::UnclearBounds);
        }
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    parts
}
