//! Decides which jump tables the copy gets clones of, and what guards each load needs.
//!
//! A switch jumps to `base + table[index]`. The table's entries lead to the old cases, and the old body still needs
//! them, so the copy reads a clone whose entries lead to the new ones:
//!
//! ```text
//! old:  entry = [base + 4 * index]               jump base + entry
//! copy: entry = [base + 4 * index + distance]    jump base + entry
//! ```
//!
//! The clone lies `distance` bytes from the table, and nothing else changes. (A load that has no displacement, or reads
//! narrow entries, becomes a few instructions to the same effect.) That is right if the register does hold
//! the table's address, and the index stays within the clone. Each is proved, or else compared at run time by a guard,
//! which leaves for the old load. A proof counts on all the ways into the code that it covers, so no trampoline may
//! enter there.
//!
//! `tables` has found the tables by now. `blocks` then makes the load and its guards, `improve::restore` puts right
//! what the jump leaves in registers, `emit::place` gives the clone an address, and `emit::link` fills it in.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::constants::Constants;
use super::labels::referenced_instructions;
use super::listing::Listing;
use super::tables::{Resolution, TableJump};
use crate::arch::{TableLoad, Window};
use crate::base::rules::Rule;
use crate::ir::{Leftover, Leftovers, Register};

pub struct ClonedLoad {
    pub load: TableLoad,
    /// Indexes the found tables.
    pub table: usize,
    /// The registers to compare first, each with its address.
    pub guards: SmallVec<[(Register, u64); 2]>,
    pub needs_range_guard: bool,
    pub leftovers: Leftovers,
    /// Whether the table's entries are whole addresses that the loader fills in.
    pub is_relocated: bool,
}

pub struct Clones {
    /// By the load's instruction.
    pub loads: BTreeMap<usize, ClonedLoad>,
    /// The instructions at which the old body must not enter the copy, as a proof or a guard counts on that.
    pub barred: FixedBitSet,
    /// The instructions of the old body to which jumps without a clone lead, as far as we know.
    pub old_targets: Vec<usize>,
}

pub fn choose(listing: &Listing, resolution: &Resolution) -> Clones {
    let mut clones = Clones {
        loads: BTreeMap::new(),
        barred: FixedBitSet::with_capacity(listing.instructions().len()),
        old_targets: Vec::new(),
    };
    let (skeleton, destinations) = (&resolution.skeleton, &resolution.destinations);
    let mut is_uncloned = vec![false; destinations.sets.len()];
    if let Some(labels) = destinations.labels {
        is_uncloned[labels as usize] = resolution.free_jumps(listing).next().is_some();
    }
    let mut candidates = Vec::new();
    for jump in &resolution.jumps {
        match window_of(listing, resolution, jump) {
            Some(window) => candidates.push((jump, window)),
            None => is_uncloned[destinations.jumps[&jump.instruction] as usize] = true,
        }
    }
    if !candidates.is_empty() {
        let predecessors = skeleton.predecessors(listing, &is_uncloned);
        let mut constants = Constants::new(listing, &skeleton.nodes, &predecessors);
        let mut flags = FlagsAtCases::new(listing);
        for (jump, window) in candidates {
            if clones
                .add(
                    listing,
                    resolution,
                    jump,
                    window,
                    &mut constants,
                    &mut flags,
                )
                .is_none()
            {
                is_uncloned[destinations.jumps[&jump.instruction] as usize] = true;
            }
        }
    }
    let sets = destinations.sets.iter().zip(is_uncloned);
    clones.old_targets = sets
        .filter_map(|(set, is_uncloned)| is_uncloned.then_some(set))
        .flatten()
        .copied()
        .collect();
    clones
}

fn window_of(listing: &Listing, resolution: &Resolution, jump: &TableJump) -> Option<Window> {
    let node_of = &resolution.skeleton.node_of;
    let base = resolution.tables[jump.table].base;
    (node_of[jump.load.instruction] == node_of[jump.instruction]).then(|| {
        listing
            .body
            .window(listing.instructions(), &jump.load, base, jump.instruction)
    })?
}

/// Whether the flags are dead wherever a table may lead. Both answers are for a load in the part that starts at the key.
struct FlagsAtCases<'f> {
    listing: &'f Listing<'f>,
    /// A guard that fails may reach any label.
    at_labels: FxHashMap<u64, bool>,
    by_table: FxHashMap<(u64, usize), bool>,
}

impl<'f> FlagsAtCases<'f> {
    fn new(listing: &'f Listing<'f>) -> Self {
        Self {
            listing,
            at_labels: FxHashMap::default(),
            by_table: FxHashMap::default(),
        }
    }

    fn are_dead(&mut self, jump: &TableJump, targets: &[u64]) -> bool {
        let (listing, program) = (self.listing, self.listing.program);
        let load = listing.instructions()[jump.load.instruction].address;
        let code = program.part_at(load).unwrap_or_default();
        let at_labels = || program.are_flags_dead_at_labels(load, referenced_instructions(listing));
        let at_cases = || program.are_flags_dead_at_labels(load, targets.iter().copied());
        *(self.by_table.entry((code.start, jump.table))).or_insert_with(at_cases)
            && *self.at_labels.entry(code.start).or_insert_with(at_labels)
    }
}

impl Clones {
    /// `None` if the table can't be cloned for this jump.
    fn add(
        &mut self,
        listing: &Listing,
        resolution: &Resolution,
        jump: &TableJump,
        mut window: Window,
        constants: &mut Constants,
        flags: &mut FlagsAtCases,
    ) -> Option<()> {
        let (load, table) = (jump.load, &resolution.tables[jump.table]);
        let node = resolution.skeleton.node_of[load.instruction];
        let mut guards = SmallVec::new();
        for &expected in window.expects.iter().filter(|_| Rule::TableBase.is_on()) {
            match constants.prove(expected, node, load.instruction) {
                Some(runs) => runs
                    .into_iter()
                    .for_each(|run| self.barred.insert_range(run)),
                None => guards.push(expected),
            }
        }
        let needs_range_guard = jump.proof_of_bound.is_none() && Rule::TableIndex.is_on();
        let is_relocated = table.base.is_none() && listing.program.binary.is_position_independent();
        let adds_to_base = is_relocated && listing.body.adds_to_base(&load);
        if adds_to_base && load.instruction == jump.instruction {
            // Only a case that has a copy can put the register right.
            let mut targets = table.targets.iter();
            targets.try_for_each(|&case| listing.arrival(case).map(drop))?;
            let base = Leftover::Base(load.register_value);
            window.leftovers.push((load.base?, base));
        }
        let has_guard = needs_range_guard || !guards.is_empty();
        let keeps_flags = !has_guard && !adds_to_base;
        let can_borrow = (guards.is_empty() && !window.may_borrow)
            || listing.can_lower_stack_at(load.instruction);
        if !can_borrow
            || !(keeps_flags || window.overwrites_flags || flags.are_dead(jump, &table.targets))
        {
            return None;
        }
        self.barred
            .extend(jump.proof_of_bound.iter().flatten().copied());
        self.barred
            .insert_range(load.instruction + usize::from(!has_guard)..jump.instruction + 1);
        log::trace!(
            "{:#x}: the table at {:#x} is cloned; base guards {}, range guard {needs_range_guard}",
            listing.entry(),
            table.address,
            guards.len()
        );
        let cloned = ClonedLoad {
            load,
            table: jump.table,
            guards,
            needs_range_guard,
            leftovers: window.leftovers,
            is_relocated,
        };
        self.loads.insert(load.instruction, cloned);
        Some(())
    }
}
