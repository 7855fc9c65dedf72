//! Resolves a function's jump tables.
//!
//! The copy reads a clone of each table, at a fixed distance from the old one, so every register but the loaded one
//! keeps its value. A clone's entry leads to the copy of where the old entry led, or else is unchanged; so reading too
//! far is harmless. An index that isn't proven to stay within the clone is checked, and beyond it control goes to the
//! old body. So does any jump that isn't resolved.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::labels::Labels;
use super::listing::Listing;
use super::skeleton::{Destinations, Skeleton};
use crate::x86::{Bound, Dispatch, Flow, TableLoad};

const ENTRY_LIMIT: u64 = 1 << 20;
/// Each round finds the tables that only the last round's cases lead to.
const ROUND_LIMIT: usize = 16;

pub struct FoundTable {
    pub address: u64,
    pub base: Option<u64>,
    /// Where each entry leads.
    pub targets: Vec<u64>,
}

/// A jump that reads one of the found tables.
#[derive(Clone, Copy)]
pub struct TableJump {
    pub load: TableLoad,
    /// Indexes both the tables and, after the labels' set, the sets of destinations.
    pub table: usize,
    pub needs_guard: bool,
}

pub struct Resolution {
    pub skeleton: Skeleton,
    pub destinations: Destinations,
    pub tables: Vec<FoundTable>,
    /// The jumps whose table is cloned, by their loads' instructions.
    pub cloned: BTreeMap<usize, TableJump>,
    /// The jumps that may land anywhere in the old body.
    pub computed: Vec<usize>,
    /// Tables of whole addresses, bounded by proof, that can't be cloned because the loaded label may be used again.
    pub label_tables: Vec<usize>,
}

/// One round's findings.
#[derive(Default)]
struct Findings {
    destinations: Destinations,
    tables: Vec<FoundTable>,
    jumps: Vec<(usize, TableJump)>,
    computed: Vec<usize>,
    known: BTreeMap<(u64, Option<u64>, Option<u64>), Option<usize>>,
}

pub fn resolve(listing: &Listing, leaders: &FixedBitSet, labels: &Labels) -> Resolution {
    let mut destinations = labels.destinations(listing);
    let mut skeleton = Skeleton::build(listing, leaders, &destinations);
    let has_jumps = listing
        .instructions()
        .iter()
        .any(|instruction| instruction.flow == Flow::IndirectJump);
    // Jumps that stopped resolving as the graph grew. Leaving them out for good makes the rounds end.
    let mut given_up = FixedBitSet::with_capacity(listing.instructions().len());
    let mut findings = Findings::default();
    for round in (0..).take_while(|_| has_jumps) {
        if round == ROUND_LIMIT {
            given_up.insert_range(..);
        }
        findings = Findings::gather(listing, &skeleton, labels, &given_up);
        if findings.destinations == destinations {
            break;
        }
        given_up.extend(
            destinations
                .jumps
                .keys()
                .copied()
                .filter(|jump| !findings.destinations.jumps.contains_key(jump)),
        );
        destinations = findings.destinations.clone();
        skeleton = Skeleton::build(listing, leaders, &destinations);
    }

    let Findings {
        tables,
        jumps,
        mut computed,
        ..
    } = findings;
    let mut cloned: BTreeMap<usize, TableJump> = BTreeMap::new();
    let mut refused = Vec::new();
    let mut label_tables = Vec::new();
    for &(instruction, jump) in &jumps {
        let table = &tables[jump.table];
        // Entries that count from their own table are the compiler's private affair; any others are labels.
        let is_private = table.base == Some(jump.load.register_value)
            || listing
                .body
                .only_jumps(&jump.load, &skeleton.nodes, skeleton.node_of[instruction]);
        let can_guard = || {
            listing.body.are_flags_dead(
                &jump.load,
                &skeleton.nodes,
                skeleton.node_of[jump.load.instruction],
            )
        };
        let agrees = cloned.entry(jump.load.instruction).or_insert(jump).table == jump.table;
        if !is_private || !agrees || (jump.needs_guard && !can_guard()) {
            refused.push(jump.load.instruction);
            computed.extend(table.base.map(|_| instruction));
            label_tables.extend((table.base.is_none() && !jump.needs_guard).then_some(jump.table));
        }
    }
    for load in refused {
        cloned.remove(&load);
    }
    label_tables.sort_unstable();
    label_tables.dedup();
    Resolution {
        skeleton,
        destinations,
        tables,
        cloned,
        computed,
        label_tables,
    }
}

impl Findings {
    fn gather(
        listing: &Listing,
        skeleton: &Skeleton,
        labels: &Labels,
        given_up: &FixedBitSet,
    ) -> Self {
        let mut findings = Self {
            destinations: labels.destinations(listing),
            ..Self::default()
        };
        let first_set = findings.destinations.sets.len();
        for (instruction, dispatch) in listing.body.dispatches(&skeleton.nodes, &skeleton.order) {
            let (load, base) = match dispatch {
                Dispatch::Table { load, base: None } if labels.moves_word(load.table) => continue,
                Dispatch::Table { load, base } => (load, base),
                Dispatch::Pointer => continue,
                Dispatch::Computed => {
                    findings.computed.push(instruction);
                    continue;
                }
            };
            let node = skeleton.node_of[load.instruction];
            let bound = listing.body.bound(&load, &skeleton.nodes, node, |node| {
                skeleton.only_predecessor(node)
            });
            let table = if given_up.contains(instruction) {
                None
            } else {
                findings.table(listing, load.table, base, bound)
            };
            let Some(table) = table else {
                findings.computed.extend(base.map(|_| instruction));
                continue;
            };
            let count = findings.tables[table].targets.len() as u64;
            let needs_guard =
                !matches!(bound, Bound::Checked(limit) | Bound::Masked(limit) if limit <= count);
            findings.jumps.push((
                instruction,
                TableJump {
                    load,
                    table,
                    needs_guard,
                },
            ));
            findings
                .destinations
                .jumps
                .insert(instruction, (first_set + table) as u32);
        }
        findings
    }

    fn table(
        &mut self,
        listing: &Listing,
        address: u64,
        base: Option<u64>,
        bound: Bound,
    ) -> Option<usize> {
        let limit = match bound {
            Bound::Checked(limit) | Bound::Masked(limit) => Some(limit),
            Bound::Unknown => None,
        };
        *self.known.entry((address, base, limit)).or_insert_with(|| {
            let targets = read_entries(listing, address, base, bound);
            let mut set: Vec<_> = targets
                .iter()
                .filter_map(|&target| listing.arrival(target))
                .collect();
            set.sort_unstable();
            set.dedup();
            // A table of other functions, for a tail call, may well name this one too.
            if set
                .iter()
                .all(|&target| Some(target) == listing.arrival(listing.entry()))
            {
                return None;
            }
            self.destinations.sets.push(set);
            self.tables.push(FoundTable {
                address,
                base,
                targets,
            });
            Some(self.tables.len() - 1)
        })
    }
}

/// Without a check in the code, a table is taken to end at the next object, or at an entry that leads elsewhere.
fn read_entries(listing: &Listing, address: u64, base: Option<u64>, bound: Bound) -> Vec<u64> {
    let binary = listing.program.binary;
    let is_constant =
        binary.is_read_only(address) && (base.is_some() || !binary.is_position_independent());
    let Some(mut cursor) = binary.cursor(address).filter(|_| is_constant) else {
        return Vec::new();
    };
    let entries = std::iter::from_fn(move || match base {
        Some(base) => Some(base.wrapping_add_signed((cursor.u32()? as i32).into())),
        None => cursor.u64(),
    });
    let entry_size = if base.is_some() { 4 } else { 8 };
    let room = listing
        .program
        .next_anchor(address)
        .map_or(ENTRY_LIMIT, |next| (next - address) / entry_size)
        .min(ENTRY_LIMIT);
    // An unreachable case leads to the function's end.
    let is_case = |target: &u64| {
        listing.arrival(*target).is_some()
            || listing
                .parts
                .iter()
                .any(|(addresses, _)| addresses.end == *target)
    };
    match bound {
        Bound::Checked(count) if count <= room.max(1024) => entries.take(count as usize).collect(),
        // What seems to be the next object may be another array's address less an offset.
        Bound::Masked(count)
            if count <= 1024
                && entries.clone().take(count as usize).filter(is_case).count() as u64 == count =>
        {
            entries.take(count as usize).collect()
        }
        Bound::Checked(count) | Bound::Masked(count) => entries
            .take(count.min(room) as usize)
            .take_while(is_case)
            .collect(),
        Bound::Unknown => entries.take(room as usize).take_while(is_case).collect(),
    }
}
