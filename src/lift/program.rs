//! The program's functions, and what refers to them.

use std::ops::Range;
use std::sync::OnceLock;

use object::elf;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::fragments::find_parents;
use super::imports::Imports;
use super::parts::{Part, Parts};
use super::reason::Reason;
use super::references::{self, Reference};
use super::scan::{self, DirectCall, Scan};
use crate::arch::{self, Arch, Probes};
use crate::base::error::Result;
use crate::base::sorted::within;
use crate::elf::{Binary, Relocation, RelocationKind};
use crate::ir::{Flow, FunctionId, Instruction};
use crate::unwind::{Fde, Frame, Frames};

/// An address this close before an entry may be the function's own, less an offset.
const PREFIX_REACH: u64 = 8;

pub struct Program<'a> {
    pub binary: &'a Binary<'a>,
    pub arch: &'static dyn Arch,
    pub frames: Frames<'a>,
    pub imports: Imports<'a>,
    pub has_static_relocations: bool,
    /// Whether any instruction uses the register by which probes would find their counters.
    uses_counter_base: bool,
    pub(super) parts: Parts,
    /// Each function's parts, its entry's first.
    functions: Vec<SmallVec<[u32; 2]>>,
    calls: Vec<DirectCall>,
    pub(super) return_offsets: Vec<u32>,
    /// The addresses of the dynamic symbols.
    exported: OnceLock<FxHashSet<u64>>,
    /// By function. Only guesses need them.
    site_counts: OnceLock<Vec<u32>>,
    /// Whether no code that a pointer can call reads the flags that it is called with.
    pub(super) entries_ignore_flags: OnceLock<bool>,
    /// Whether no code reads the flags that a call comes back with.
    pub(super) returns_ignore_flags: OnceLock<bool>,
    /// By part: whether a call of it may come back.
    pub(super) comebacks: Vec<OnceLock<bool>>,
    pub(super) stray_calls: Vec<Instruction>,
    /// By place.
    pub dynamic: Vec<Relocation>,
    // These are sorted, references by their targets.
    references: Vec<Reference>,
    landings: Vec<u64>,
    /// The words that code writes to though the loader protects them.
    unprotected: Vec<u64>,
    pub(super) anchors: Vec<u64>,
    pub(super) stray_anchors: Vec<u64>,
    pub(super) probes: Vec<u64>,
}

impl<'a> Program<'a> {
    pub fn analyze(binary: &'a Binary<'a>) -> Result<Self> {
        let (frames, dynamic) =
            rayon::join(|| Frames::parse(binary), || binary.dynamic_relocations());
        let (frames, dynamic) = (frames?, dynamic?);
        let arch = arch::of(binary);
        let mut parts = Parts::find(binary, &frames);
        let mut scan = scan::scan(binary, &mut parts, &dynamic);
        let imports = Imports::find(binary, &dynamic);
        references::gather(binary, &imports, &mut parts, &dynamic, &mut scan)?;

        debug_assert!(scan.references.is_sorted() && scan.anchors.is_sorted());
        let is_referenced = |address| {
            scan.references
                .binary_search_by_key(&address, |reference| reference.target)
                .is_ok()
        };
        let parents = find_parents(binary, &parts, &frames, &scan, is_referenced);
        let mut functions: Vec<SmallVec<_>> = Vec::new();
        for index in (0..parts.len()).filter(|&index| parents[index].is_none()) {
            parts[index].function = FunctionId(functions.len() as u32);
            functions.push(smallvec::smallvec![index as u32]);
        }
        for (index, parent) in parents.iter().enumerate() {
            if let Some(parent) = *parent {
                parts[index].function = parts[parent as usize].function;
                functions[parts[index].function.index()].push(index as u32);
            }
        }

        let mut probes: Vec<_> = binary.probes().map(|(address, _)| address).collect();
        probes.sort_unstable();
        let mut landings = match arch.is_jump_one_instruction() {
            true => Vec::new(),
            false => table_landings(binary, &parts, &scan),
        };
        landings.append(&mut scan.landings);
        landings.append(&mut parts.side_entries);
        landings.par_sort_unstable();
        let relro = binary
            .segment(elf::PT_GNU_RELRO)
            .map_or(0..0, |it| it.addresses());
        let mut unprotected: Vec<_> = (scan.accesses.par_iter())
            .filter(|&&(word, place)| relro.contains(&word) && arch.is_store(binary, place))
            .map(|&(word, _)| word)
            .collect();
        unprotected.sort_unstable();
        Ok(Self {
            comebacks: parts.iter().map(|_| OnceLock::new()).collect(),
            stray_calls: scan.stray_calls,
            unprotected,
            binary,
            arch,
            frames,
            imports,
            has_static_relocations: binary.has_static_relocations(),
            uses_counter_base: scan.uses_counter_base,
            parts,
            functions,
            calls: scan.calls,
            return_offsets: scan.return_offsets,
            exported: OnceLock::new(),
            site_counts: OnceLock::new(),
            entries_ignore_flags: OnceLock::new(),
            returns_ignore_flags: OnceLock::new(),
            dynamic,
            references: scan.references,
            landings,
            anchors: scan.anchors,
            stray_anchors: scan.stray_anchors,
            probes,
        })
    }

    /// Whether the program has a use of its own for the probes' counter base, perhaps only in code that it generates.
    pub fn needs_counter_base(&self, probes: &dyn Probes) -> bool {
        let is_imported = |name: &[u8]| {
            self.imports
                .ways_to_call()
                .any(|(_, symbol)| symbol.name() == name)
        };
        self.uses_counter_base || probes.may_set_counter_base(self.binary, &is_imported)
    }

    /// The instruction at `address`, without its operands.
    pub fn instruction_at(&self, address: u64) -> Option<Instruction> {
        Some(
            self.arch
                .decode_one(self.binary.cursor(address)?.rest(), address),
        )
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub fn functions(&self) -> impl IndexedParallelIterator<Item = FunctionId> + use<> {
        (0..self.functions.len() as u32)
            .into_par_iter()
            .map(FunctionId)
    }

    pub(super) fn parts_of(&self, function: FunctionId) -> impl Iterator<Item = &Part> {
        self.functions[function.index()]
            .iter()
            .map(|&index| &self.parts[index as usize])
    }

    /// The function's own range, then those of its cold fragments.
    pub fn ranges(&self, function: FunctionId) -> impl Iterator<Item = Range<u64>> {
        self.parts_of(function).map(Part::addresses)
    }

    pub(super) fn main_part(&self, function: FunctionId) -> &Part {
        &self.parts[self.functions[function.index()][0] as usize]
    }

    pub fn entry(&self, function: FunctionId) -> u64 {
        self.main_part(function).start
    }

    pub fn size(&self, function: FunctionId) -> u64 {
        self.ranges(function)
            .map(|range| range.end - range.start)
            .sum()
    }

    pub fn function_at(&self, address: u64) -> Option<FunctionId> {
        self.parts
            .at(address)
            .map(|index| self.parts[index].function)
    }

    /// The function's own range, or the cold fragment, that holds `address`.
    pub fn part_at(&self, address: u64) -> Option<Range<u64>> {
        self.parts
            .at(address)
            .map(|index| self.parts[index].addresses())
    }

    pub fn frame_at(&self, address: u64) -> Option<Frame> {
        let fde = self.parts[self.parts.at(address)?].fde?;
        self.frames
            .frame_at(&self.frames.fdes[fde as usize], address)
    }

    pub fn fde_at(&self, address: u64) -> Option<&Fde<'a>> {
        Some(&self.frames.fdes[self.parts[self.parts.at(address)?].fde? as usize])
    }

    pub fn function_entered_at(&self, address: u64) -> Option<FunctionId> {
        self.function_at(address)
            .filter(|&function| self.entry(function) == address)
    }

    /// What is known against changing any byte of the function, before it is lifted.
    pub fn skip_reason(&self, function: FunctionId) -> Option<Reason> {
        self.parts_of(function).find_map(|part| part.skip_reason)
    }

    /// Whether nothing before the entry can belong to the function: only padding and the end of other code lie there,
    /// and nothing refers to them.
    pub fn has_plain_surroundings(&self, function: FunctionId) -> bool {
        let index = self.functions[function.index()][0] as usize;
        let start = self.parts[index].start;
        let section = self.binary.section_at(start);
        let Some(section) = section.filter(|section| section.name.starts_with(b".text")) else {
            return false;
        };
        let previous = self.parts[..index]
            .last()
            .filter(|it| it.end > section.address);
        let gap = previous.map_or(section.address, |previous| previous.end)..start;
        let is_inner = |reference: &Reference| {
            reference.usage.is_sure() && self.parts.starting_at(reference.target).is_none()
        };
        let near = self.references(start.saturating_sub(PREFIX_REACH)..start);
        let returns_here = |previous: &Part| previous.ends_in_call && previous.end == start;
        previous.is_none_or(|previous| !previous.runs_on && !returns_here(previous))
            && !self.has_anchor_in(gap.clone())
            && !near.iter().any(is_inner)
            && (self.binary.read(gap.start, gap.end - gap.start))
                .is_some_and(|gap| self.arch.is_code_padding(gap))
    }

    /// Whether anything refers to these addresses, which are in no part.
    pub(super) fn has_anchor_in(&self, range: Range<u64>) -> bool {
        !within(&self.anchors, range, |&anchor| anchor).is_empty()
    }

    pub(super) fn is_data(&self, address: u64) -> bool {
        (self.binary.section_at(address)).is_some_and(|section| !section.is_code())
    }

    pub fn references(&self, targets: Range<u64>) -> &[Reference] {
        within(&self.references, targets, |reference| reference.target)
    }

    pub(super) fn landings(&self, range: Range<u64>) -> &[u64] {
        within(&self.landings, range, |&landing| landing)
    }

    pub(super) fn probes(&self, range: Range<u64>) -> &[u64] {
        within(&self.probes, range, |&probe| probe)
    }

    /// Whether a tracer may replace one of its instructions.
    pub fn is_probed(&self, function: FunctionId) -> bool {
        (self.ranges(function)).any(|range| !self.probes(range).is_empty())
    }

    /// Whether a pointer may hold `address`.
    pub fn is_pointed_at(&self, address: u64) -> bool {
        !self.references(address..address + 1).is_empty() || self.is_exported(address)
    }

    /// Whether another module may take `address` by a name.
    pub fn is_exported(&self, address: u64) -> bool {
        let symbols = self.binary.dynamic_symbols();
        let collect = || symbols.iter().map(|it| it.address).collect();
        self.exported.get_or_init(collect).contains(&address)
    }

    /// The first address above `address` that something refers to.
    pub fn next_anchor(&self, address: u64) -> Option<u64> {
        self.anchors
            .get(self.anchors.partition_point(|&anchor| anchor <= address))
            .copied()
    }

    /// Every direct call or jump to a function's entry, ascending: the caller, its displacement's address, the callee.
    pub fn direct_calls(&self) -> impl ParallelIterator<Item = (FunctionId, u64, FunctionId)> {
        self.calls.par_iter().filter_map(|call| {
            let from = &self.parts[call.from as usize];
            let place = from.start + u64::from(call.offset);
            Some((from.function, place, self.callee(call)?))
        })
    }

    fn callee(&self, call: &DirectCall) -> Option<FunctionId> {
        let function = self.parts[call.to as usize].function;
        (self.functions[function.index()][0] == call.to).then_some(function)
    }

    /// How many direct calls and jumps lead to a function's entry.
    pub fn site_count(&self, function: FunctionId) -> u32 {
        // Not in parallel, as the other threads may be waiting for it.
        let count = || {
            let mut counts = vec![0; self.function_count()];
            let callees = self.calls.iter().filter_map(|call| self.callee(call));
            callees.for_each(|callee| counts[callee.index()] += 1);
            counts
        };
        self.site_counts.get_or_init(count)[function.index()]
    }

    /// Whether the loader makes `address` read-only once it has relocated the file. It protects whole pages.
    pub(super) fn is_in_relro(&self, address: u64) -> bool {
        let (relro, page_size) = (
            self.binary.segment(elf::PT_GNU_RELRO),
            self.binary.abi.least_page_size,
        );
        relro.is_some_and(|it| {
            (it.address..it.addresses().end / page_size * page_size).contains(&address)
        })
    }

    /// The address in this file that the word at `place` holds for as long as the program runs.
    pub(super) fn constant_pointer(&self, place: u64) -> Option<u64> {
        let is_protected =
            self.is_in_relro(place) && self.unprotected.binary_search(&place).is_err();
        if !self.binary.is_read_only(place) && !is_protected {
            return None;
        }
        match within(&self.dynamic, place..place + 1, |relocation| {
            relocation.place
        }) {
            [relocation] if relocation.kind == RelocationKind::Relative => {
                Some(relocation.addend as u64)
            }
            [] if !self.binary.is_position_independent() => self.binary.cursor(place)?.u64(),
            _ => None,
        }
    }

    /// The function of this file that a GOT slot holds for as long as the program runs.
    pub fn constant_callee(&self, slot: u64) -> Option<u64> {
        let address = self
            .imports
            .is_sealed(slot)
            .then(|| self.constant_pointer(slot))??;
        self.function_entered_at(address).map(|_| address)
    }

    /// Where a call to `address` ends up, if no other module interposes.
    pub fn past_linkage_table(&self, address: u64) -> u64 {
        let symbol = self
            .imports
            .slot_of_stub(address)
            .and_then(|slot| self.imports.symbol_of_slot(slot));
        symbol
            .filter(|symbol| symbol.is_defined)
            .map_or(address, |symbol| symbol.address)
    }

    /// Whether `call` is believed not to return.
    pub(super) fn never_returns(&self, call: &Instruction) -> bool {
        let (callee, slot) = match call.flow {
            Flow::Call(target) => (Some(target), self.imports.slot_of_stub(target)),
            _ => (
                call.slot().and_then(|slot| self.constant_callee(slot)),
                call.slot(),
            ),
        };
        slot.is_some_and(|slot| self.imports.never_returns(slot))
            || callee
                .and_then(|callee| self.parts.starting_at(callee))
                .is_some_and(|index| !self.parts[index].may_return)
    }
}

/// Where the entries lead of all that looks like a jump table, whether or not we can see a jump read it.
fn table_landings(binary: &Binary, parts: &Parts, scan: &Scan) -> Vec<u64> {
    let entries = |(index, &table): (usize, &u64)| {
        let room = scan
            .anchors
            .get(index + 1)
            .map_or(u64::MAX, |next| next - table);
        let bytes = binary.cursor(table).map_or(&[][..], |data| data.rest());
        (bytes.as_chunks().0.iter().take((room / 4) as usize))
            .map(move |&entry| table.wrapping_add_signed(i32::from_le_bytes(entry).into()))
            .take_while(|&target| parts.at(target).is_some())
    };
    let anchors = scan.anchors.par_iter().enumerate();
    anchors.flat_map_iter(entries).collect()
}
