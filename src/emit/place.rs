//! Gives every fragment and table an address, and so every target a value.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::assemble::{Fragment, Object};
use super::padding::{CACHE_LINE, last_line_heat, padding};
use super::relax::Place;
use crate::base::rules::Rule;
use crate::ir::FunctionId;
use crate::ir::address_map::Temperature;
use crate::ir::origin::Origin;
use crate::ir::{BlockId, Target};
use crate::lift::{Program, Reference};
use crate::unwind::NewFde;
use crate::write::next_segment_address;

pub struct Setting<'s> {
    /// Where the code starts.
    pub start: u64,
    /// How many addresses to leave free after it.
    pub margin: u64,
    /// Every fragment, as its object's index and its own.
    pub order: &'s [(u32, u32)],
    /// Functions of which no byte may change.
    pub frozen: &'s [FunctionId],
    /// How many cache-line fetches a byte of padding must save.
    pub padding_price: f32,
    /// The unwind entry of an instrumented program's run-time code.
    pub runtime_frame: Option<NewFde<'s>>,
    /// Old code reaches instrumented copies only through the old entries, as those lead to the check that sets the
    /// counters up.
    pub origin: Origin,
    pub is_compact: bool,
}

pub struct Placement<'p, 'a> {
    pub program: &'a Program<'a>,
    pub objects: &'p [Object<'a>],
    pub setting: &'p Setting<'p>,
    // These are by function.
    object_of: Vec<Option<u32>>,
    is_frozen: Vec<bool>,
    // These are by object.
    pub fragments: Vec<SmallVec<[u64; 3]>>,
    pub tables: Vec<SmallVec<[u64; 1]>>,
    pub pointer_moves: Vec<bool>,
    /// The addresses of the hot, warm and cold code.
    pub text: [Range<u64>; 3],
    pub table_section: Range<u64>,
    has_mangled_names: bool,
}

impl<'p, 'a> Placement<'p, 'a> {
    pub fn new(
        program: &'a Program<'a>,
        objects: &'p [Object<'a>],
        setting: &'p Setting<'p>,
    ) -> Self {
        let is_instrumented = setting.origin == Origin::Instrumented;
        let mut placement = Self {
            program,
            objects,
            setting,
            object_of: vec![None; program.function_count()],
            is_frozen: program
                .functions()
                .map(|function| is_instrumented || program.skip_reason(function).is_some())
                .collect(),
            fragments: objects
                .iter()
                .map(|object| SmallVec::from_elem(0, object.fragments.len()))
                .collect(),
            tables: vec![SmallVec::new(); objects.len()],
            pointer_moves: Vec::new(),
            text: [0..0, 0..0, 0..0],
            table_section: 0..0,
            has_mangled_names: (program.binary.all_symbols())
                .any(|symbol| symbol.starts_with("_Z")),
        };
        setting
            .frozen
            .iter()
            .for_each(|function| placement.is_frozen[function.index()] = true);
        for (index, object) in objects.iter().enumerate() {
            placement.object_of[object.function.index()] = Some(index as u32);
        }
        placement.pointer_moves = objects
            .par_iter()
            .map(|object| !is_instrumented && placement.can_move_pointer(object))
            .collect();
        placement.place_code();
        placement.spread_hot_code();
        for (index, object) in objects.iter().enumerate() {
            if let Some(leader) = object.shares_copy_of {
                placement.fragments[index] = placement.fragments[leader as usize].clone();
            }
        }
        placement.place_tables();
        for (index, object) in objects.iter().enumerate() {
            log::trace!(
                "{:#x}: fragments at {:x?}, pointer moves {}",
                program.entry(object.function),
                placement.fragments[index],
                placement.pointer_moves[index]
            );
        }
        placement
    }

    pub fn is_frozen(&self, function: FunctionId) -> bool {
        self.is_frozen[function.index()]
    }

    /// How many bytes of traps come before a fragment's code, within its symbol. In C++, gdb's `break f` also goes at the
    /// start of `f.warm`, which must therefore never run. gdb knows `f.cold` for a fragment.
    pub fn lead(&self, index: usize, number: usize) -> u32 {
        let is_warm = self.objects[index].fragments[number].temperature == Temperature::Warm;
        u32::from(self.has_mangled_names && is_warm && number != 0)
            * self.program.arch.instruction_alignment()
    }

    /// A function's address may change only if every use of it is known and changes too.
    fn can_move_pointer(&self, object: &Object) -> bool {
        let program = self.program;
        let entry = program.entry(object.function);
        let can_follow = |reference: &Reference| {
            reference.usage.is_movable()
                && program
                    .function_at(reference.place)
                    .is_none_or(|holder| !self.is_frozen(holder))
        };
        (program.has_static_relocations || Rule::Numbers.is_off())
            && !object.needs_old_address
            && object.shares_copy_of.is_none()
            && (program.has_plain_surroundings(object.function) || Rule::Prefixes.is_off())
            && (program.references(entry..entry + 1).iter().all(can_follow)
                || Rule::OneAddress.is_off()
                || Rule::Numbers.is_off())
    }

    /// Whether no unwind entry may cover the byte before a fragment. A pointer to it may be a coroutine's first return
    /// address. An unwinder then looks up that byte, and must find that the stack ends.
    pub fn needs_gap(&self, index: usize, number: usize) -> bool {
        let entry = self.program.entry(self.objects[index].function);
        number == 0
            && self.pointer_moves[index]
            && self.program.is_pointed_at(entry)
            && Rule::StackEnds.is_on()
    }

    /// Programs keep tags in the low bits of pointers, so one that moves stays as aligned as it may have asked to be.
    fn required_alignment(&self, index: usize) -> u64 {
        let entry = self.program.entry(self.objects[index].function);
        let limit = match self.pointer_moves[index] {
            false => 1,
            // C++ marks virtual members by an odd address.
            true if !self.program.is_pointed_at(entry) => 2,
            true => self.program.binary.section_at(entry).map_or(2, |section| {
                section.alignment.clamp(2, self.program.binary.page_size)
            }),
        };
        1 << (entry | limit.max(self.program.arch.instruction_alignment().into())).trailing_zeros()
    }

    fn place_code(&mut self) {
        let mut next = self.setting.start;
        // Neighbours in the order tend to run together, so a line that they share is fetched once for both.
        let mut shared = 0.0;
        for temperature in Temperature::ALL {
            let section_start = next.next_multiple_of(CACHE_LINE.into());
            let mut end = section_start;
            for &(index, number) in self.setting.order {
                let (index, number) = (index as usize, number as usize);
                let fragment = &self.objects[index].fragments[number];
                if fragment.temperature != temperature {
                    continue;
                }
                let alignment = if number == 0 {
                    self.required_alignment(index)
                } else {
                    1
                };
                end += u64::from(self.lead(index, number));
                end += u64::from(end != section_start && self.needs_gap(index, number));
                let mut address = end.next_multiple_of(if fragment.is_padded {
                    alignment.max(CACHE_LINE.into())
                } else {
                    alignment
                });
                address += u64::from(padding(
                    &fragment.heat,
                    address as u32,
                    shared,
                    self.setting.padding_price,
                ));
                address = self.past_errata(fragment, address);
                shared = last_line_heat(&fragment.heat, address as u32, shared);
                self.fragments[index][number] = address;
                end = address + u64::from(fragment.size());
                next = end;
            }
            self.text[temperature as usize] = if end == section_start {
                next..next
            } else {
                section_start..end
            };
        }
    }

    /// Whether the first fragment of the object at `index` may start at `address`.
    pub(super) fn can_stand_at(&self, index: usize, address: u64) -> bool {
        let code = &self.objects[index].fragments[0].code;
        self.program.arch.can_stand_at(code, address)
            && address.is_multiple_of(self.required_alignment(index))
    }

    /// The first address from `start` on at which the fragment may stand. Whole lines come first, if it is padded.
    fn past_errata(&self, fragment: &Fragment, start: u64) -> u64 {
        let (arch, page_size) = (self.program.arch, self.program.binary.abi.least_page_size);
        let steps = |step: u32| (start..start + page_size).step_by(step as usize);
        let lines = steps(CACHE_LINE).filter(|_| fragment.is_padded);
        let mut addresses = lines.chain(steps(arch.instruction_alignment()));
        (addresses.find(|&address| arch.can_stand_at(&fragment.code, address))).unwrap_or(start)
    }

    fn place_tables(&mut self) {
        let start = next_segment_address(
            self.program.binary,
            self.text[Temperature::Cold as usize].end,
        ) + self.setting.margin;
        let mut next = start;
        for &(index, _) in self
            .setting
            .order
            .iter()
            .filter(|&&(_, number)| number == 0)
        {
            // The verifier tells a function's clones apart by their distances from their tables.
            let mut distances = FxHashSet::default();
            for table in &self.objects[index as usize].tables {
                let step = table.entry_size.max(table.alignment);
                next = next.next_multiple_of(step);
                while !table.entries.is_empty()
                    && !distances.insert(next.wrapping_sub(table.address))
                {
                    next += step;
                }
                self.tables[index as usize].push(next);
                next += table.entry_size * table.entries.len() as u64;
            }
        }
        self.table_section = start..next;
    }

    pub fn object_of(&self, function: FunctionId) -> Option<usize> {
        self.object_of[function.index()].map(|index| index as usize)
    }

    /// Where the old entry leads.
    pub fn new_entry(&self, index: usize) -> u64 {
        self.fragments[index][0]
    }

    fn block_address(&self, index: usize, block: BlockId) -> u64 {
        let place = self.objects[index].places[block.index()];
        match place.fragment {
            Place::OLD_BODY => (self.program.entry(self.objects[index].function))
                .wrapping_add_signed((place.offset as i32).into()),
            fragment => self.fragments[index][fragment as usize] + u64::from(place.offset),
        }
    }

    /// The new value of a function's address, if it has one.
    pub fn moved_value(&self, address: u64) -> Option<u64> {
        let index = self.object_of(self.program.function_entered_at(address)?)?;
        self.pointer_moves[index].then(|| self.new_entry(index))
    }

    /// The value of a target in the object at `index`.
    pub fn resolve(&self, index: usize, target: Target) -> u64 {
        match target {
            Target::Block(block) => self.block_address(index, block),
            Target::Code(address) => {
                let callee = self
                    .program
                    .function_entered_at(address)
                    .and_then(|function| self.object_of(function));
                callee.map_or(address, |callee| self.block_address(callee, BlockId::ENTRY))
            }
            Target::Value(address) => self.moved_value(address).unwrap_or(address),
            Target::Old(address) => address,
            Target::Table(table) => self.tables[index][table as usize]
                .wrapping_sub(self.objects[index].tables[table as usize].register_value),
            Target::Counter(_) => unreachable!("counters are filled in after linking"),
        }
    }
}
