//! Where old addresses went: the address map, turned round.

use std::ops::Range;
use std::sync::OnceLock;

use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::elf::{Binary, Symbol, SymbolTable};
use crate::ir::Flow;
use crate::ir::address_map::{AddressMap, MappedFunction};
use crate::lift::Program;

#[derive(Clone, Copy, PartialEq)]
pub enum MoveKind {
    Copied,
    /// New bytes in place of the instruction at an old address.
    Remade,
    /// The rest of a remade call, which stands for the old one's last byte. A caller's frame is looked up by that byte,
    /// and GCC ends the locations of what a call clobbers just before it.
    LastByte,
    /// New bytes that lead to an old address, such as a jump in place of a fall-through.
    Added,
}

/// A run of new code. Unless it is copied, all of it stands for one old address.
#[derive(Clone, Copy)]
pub struct Move {
    pub old: u64,
    pub new: u64,
    pub size: u32,
    pub role: MoveKind,
    /// Where the dropped old bytes that come just before it start.
    pub gap_start: u64,
    /// The greatest old end so far, as copies of one address may overlap.
    reach: u64,
}

/// The moved functions.
pub struct Moves<'a> {
    binary: &'a Binary<'a>,
    program: &'a Program<'a>,
    map: &'a AddressMap,
    /// Their old ranges, ascending, each with its function's index in the map.
    parts: Vec<(Range<u64>, usize)>,
    /// By function, each by old address. Made on demand, as most may have no debug information.
    pieces: Vec<OnceLock<Vec<Move>>>,
    code_start: u64,
    symbols: SymbolTable<'a>,
    /// Indexes into `symbols`, by old entry. Made on demand.
    sole_names: OnceLock<FxHashMap<u64, u32>>,
}

impl Move {
    fn new(old: u64, new: u64, size: u32, role: MoveKind) -> Self {
        Self {
            old,
            new,
            size,
            role,
            gap_start: 0,
            reach: 0,
        }
    }

    pub fn old_end(&self) -> u64 {
        match self.role {
            MoveKind::Copied => self.old + u64::from(self.size),
            _ => self.old + 1,
        }
    }

    pub fn new_end(&self) -> u64 {
        self.new + u64::from(self.size)
    }

    pub fn starts_instruction(&self) -> bool {
        matches!(self.role, MoveKind::Copied | MoveKind::Remade)
    }

    /// The new bytes that stand for a range that it overlaps.
    pub fn share_of(&self, old: &Range<u64>) -> Range<u64> {
        if self.role != MoveKind::Copied {
            return self.new..self.new_end();
        }
        let (start, end) = (old.start.max(self.old), old.end.min(self.old_end()));
        self.new + (start - self.old)..self.new + (end - self.old)
    }
}

impl<'a> Moves<'a> {
    /// `symbols` are those of the file that has the debug information.
    pub fn new(program: &'a Program<'a>, map: &'a AddressMap, symbols: SymbolTable<'a>) -> Self {
        let mut parts = Vec::new();
        let mut described = FxHashSet::default();
        for (index, function) in map.functions.iter().enumerate() {
            let Some(id) = program.function_at(function.old_entry) else {
                continue;
            };
            // Functions that share their new code can't both describe it.
            let mut spans = function.fragments[0].spans.iter();
            if spans.any(|span| program.function_at(span.origin) == Some(id))
                && described.insert(function.new_entry())
            {
                parts.extend(program.ranges(id).map(|range| (range, index)));
            }
        }
        parts.sort_unstable_by_key(|(range, _)| range.start);
        let code = program.binary.sections.iter().filter(|s| s.is_code());
        Self {
            binary: program.binary,
            program,
            map,
            parts,
            pieces: map.functions.iter().map(|_| OnceLock::new()).collect(),
            code_start: code.map(|section| section.address).min().unwrap_or(0),
            symbols,
            sole_names: OnceLock::new(),
        }
    }

    /// A name by which a debugger finds the moved function at `old_entry`, and no other.
    pub fn sole_name(&self, old_entry: u64) -> Option<&'a [u8]> {
        let names = self.sole_names.get_or_init(|| self.find_sole_names());
        Some(self.symbols.get(*names.get(&old_entry)?)?.name())
    }

    fn find_sole_names(&self) -> FxHashMap<u64, u32> {
        let is_moved = |symbol: &Symbol| {
            symbol.is_defined
                && symbol.kind == elf::STT_FUNC
                && self.map.function_entered_at(symbol.address).is_some()
        };
        let defined = || self.symbols.iter().filter(|symbol| symbol.is_defined);
        let mut bearers: FxHashMap<_, u32> = (defined().filter(is_moved))
            .map(|symbol| (symbol.name(), 0))
            .collect();
        for symbol in defined() {
            bearers
                .get_mut(symbol.name())
                .into_iter()
                .for_each(|count| *count += 1);
        }
        // A global symbol comes after a local one in the table, and outranks it in a search.
        let is_sole = |symbol: &Symbol| !symbol.is_local || bearers[symbol.name()] == 1;
        let symbols = self.symbols.iter().zip(0..);
        let sole = symbols.filter(|(symbol, _)| is_moved(symbol) && is_sole(symbol));
        sole.map(|(symbol, index)| (symbol.address, index))
            .collect()
    }

    /// Linkers put code that they discard at or near 0, from where a long range would reach live code.
    fn parts_in(&self, old: &Range<u64>) -> impl Iterator<Item = &(Range<u64>, usize)> {
        let end = if old.start < self.code_start || old.is_empty() {
            0
        } else {
            old.end
        };
        let first = self.parts.partition_point(|(p, _)| p.end <= old.start);
        let onward = self.parts[first..].iter();
        onward.take_while(move |(part, _)| part.start < end)
    }

    pub fn touches(&self, old: &Range<u64>) -> bool {
        self.parts_in(old).next().is_some()
    }

    /// The old ranges of moved functions that overlap `old`, each with its function.
    pub fn overlapping(&self, old: &Range<u64>) -> impl Iterator<Item = (Range<u64>, usize)> {
        self.parts_in(old).cloned()
    }

    pub fn starts_part(&self, address: u64) -> bool {
        self.program.part_at(address).map(|part| part.start) == Some(address)
    }

    fn pieces_in(&self, old: &Range<u64>) -> impl Iterator<Item = &Move> {
        self.parts_in(old).flat_map(|(part, function)| {
            let (start, end) = (old.start.max(part.start), old.end.min(part.end));
            let pieces = self.pieces_of(*function);
            pieces[pieces.partition_point(|piece| piece.reach <= start)..]
                .iter()
                .take_while(move |piece| piece.old < end)
                .filter(move |piece| piece.old_end() > start)
        })
    }

    /// Appends the new code that stands for `old`, in no order.
    pub fn add_copies(&self, old: &Range<u64>, copies: &mut Vec<Range<u64>>) {
        copies.extend(self.pieces_in(old).map(|piece| piece.share_of(old)));
    }

    /// Where control that went to the start of `old` now goes, even if its first instructions were dropped.
    pub fn start_of(&self, old: &Range<u64>) -> Option<u64> {
        let function = &self.map.functions[self.parts_in(old).next()?.1];
        if function.old_entry == old.start {
            return Some(function.new_entry());
        }
        let first = self.pieces_in(old).find(|p| p.starts_instruction())?;
        Some(first.share_of(old).start)
    }

    pub fn instruction(&self, old: u64) -> Option<u64> {
        self.start_of(&(old..old.checked_add(1)?))
    }

    pub fn return_address(&self, old: u64) -> Option<u64> {
        let last_byte = old.checked_sub(1)?..old;
        let mut pieces = self.pieces_in(&last_byte);
        let call =
            pieces.find(|piece| matches!(piece.role, MoveKind::Copied | MoveKind::LastByte))?;
        Some(call.share_of(&last_byte).end)
    }

    /// By old address.
    pub fn pieces_of(&self, function: usize) -> &[Move] {
        self.pieces[function].get_or_init(|| {
            let mut pieces = self.cut_up(&self.map.functions[function]);
            self.mark_calls(&mut pieces);
            let (mut reach, mut kept_end) = (0, 0);
            for piece in &mut pieces {
                reach = piece.old_end().max(reach);
                (piece.reach, piece.gap_start) = (reach, kept_end);
                if piece.role != MoveKind::Added {
                    kept_end = piece.old_end().max(kept_end);
                }
            }
            pieces
        })
    }

    /// In order of old address, and then of their claim to be the instruction there.
    fn cut_up(&self, function: &MappedFunction) -> Vec<Move> {
        let id = self.program.function_at(function.old_entry);
        let own: Vec<_> = id.iter().flat_map(|&id| self.program.ranges(id)).collect();
        let is_own = |address: u64| own.iter().any(|range| range.contains(&address));
        let mut ranked = Vec::new();
        let mut latest = function.old_entry;
        let starts_later_fragment = |new| function.fragments[1..].iter().any(|f| f.address == new);
        for (new, span) in function.fragments.iter().flat_map(|f| f.placed_spans()) {
            if !is_own(span.origin) {
                ranked.push((
                    3,
                    Move::new(latest, new, span.size() as u32, MoveKind::Added),
                ));
                continue;
            }
            let end = span.copied_range().end;
            latest = if is_own(end) { end } else { end - 1 };
            if span.copied != 0 {
                ranked.push((
                    0,
                    Move::new(span.origin, new, span.copied, MoveKind::Copied),
                ));
            }
            if span.made != 0 {
                // A block that is only a branch outranks a jump to it.
                let rank = match (is_own(end), span.copied) {
                    // The trap that may lead a warm fragment.
                    _ if end == function.old_entry && starts_later_fragment(new) => 3,
                    (true, 0) => 1,
                    (true, _) => 2,
                    (false, _) => 3,
                };
                let start = new + u64::from(span.copied);
                ranked.push((rank, Move::new(latest, start, span.made, MoveKind::Added)));
            }
        }
        ranked.sort_unstable_by_key(|(rank, piece)| (piece.old, *rank, piece.new));
        let mut covered = 0;
        let claim = |(rank, mut piece): (u8, Move)| {
            if matches!(rank, 1 | 2) && piece.old >= covered {
                piece.role = MoveKind::Remade;
            }
            covered = piece.old_end().max(covered);
            piece
        };
        ranked.into_iter().map(claim).collect()
    }

    /// New bytes for a call may hold several calls, so all but their first stand for the old call's last byte.
    fn mark_calls(&self, pieces: &mut Vec<Move>) {
        let (arch, mut tails) = (self.program.arch, Vec::new());
        let longest_call =
            (arch.promotion()).map_or(arch.call().bytes.len(), |it| it.slot_call_size());
        for piece in pieces
            .iter_mut()
            .filter(|piece| piece.role != MoveKind::Copied)
        {
            let code = self.binary.cursor(piece.old).map_or(&[][..], |c| c.rest());
            let old = arch.decode_one(code, piece.old);
            if matches!(old.flow, Flow::Branch(..)) {
                continue;
            }
            let is_call = matches!(old.flow, Flow::Call(_) | Flow::IndirectCall);
            let last = piece.old + u64::from(old.size.max(1)) - 1;
            let part = self.program.part_at(piece.old);
            if last == piece.old || !part.is_some_and(|part| part.contains(&last)) {
                continue;
            }
            if piece.role == MoveKind::Added {
                piece.old = if is_call { last } else { piece.old };
            } else if is_call || matches!(old.flow, Flow::Jump(_)) {
                // Padding may follow a call that doesn't return.
                let end = piece.size.min(longest_call as u32);
                let (start, rest) = (piece.new + u64::from(end), piece.size - end);
                tails.push(Move::new(last, piece.new + 1, end - 1, MoveKind::LastByte));
                tails.push(Move::new(last, start, rest, MoveKind::Added));
                piece.size = 1;
            }
        }
        pieces.extend(tails.into_iter().filter(|tail| tail.size != 0));
        pieces.sort_by_key(|piece| piece.old);
    }
}

/// Sorts ranges, and joins those that meet.
pub fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let meets = next.start <= kept.end;
        if meets {
            kept.end = kept.end.max(next.end);
        }
        meets
    });
}
