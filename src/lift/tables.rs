//! Finds a function's jump tables, and where their entries lead.
//!
//! To know what an indirect jump does, we follow values through the function's graph; but the graph isn't whole until
//! we know where its indirect jumps go. A switch inside a switch shows only once the outer one's cases are in the graph.
//! So we go in rounds: ask what each jump reads, add those tables' cases, and stop when nothing changes.
//!
//! A wrong answer costs only speed. A clone's entry leads to the copy of where the old entry led, or else is unchanged,
//! so reading too far is harmless; and a jump that gets no clone goes on in the old body.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::listing::Listing;
use super::skeleton::{Destinations, Skeleton};
use crate::arch::{Bound, Dispatch, EntryForm, TableLoad};
use crate::ir::Flow;

const ENTRY_LIMIT: u64 = 1 << 20;
/// A table that is read with more bounds than this gets one clone for all the others.
const LENGTH_LIMIT: usize = 8;
/// Each round finds the tables that only the last round's cases lead to.
const ROUND_LIMIT: usize = 16;

pub struct FoundTable {
    pub address: u64,
    pub base: Option<u64>,
    form: EntryForm,
    /// Where each entry leads.
    pub targets: Vec<u64>,
}

/// A jump that reads one of the found tables.
pub struct TableJump {
    pub instruction: usize,
    pub load: TableLoad,
    /// Indexes both the tables and, after the labels' set, the sets of destinations.
    pub table: usize,
    /// If the index is proved to stay within the table: the instructions at which no other path may join.
    pub proof_of_bound: Option<Vec<usize>>,
}

pub struct Resolution {
    pub skeleton: Skeleton,
    pub destinations: Destinations,
    pub tables: Vec<FoundTable>,
    pub jumps: Vec<TableJump>,
    /// The jumps that may land anywhere in the old body.
    pub computed: Vec<usize>,
    reaches_all: OnceCell<bool>,
}

impl Resolution {
    /// Whether the graph holds all of the function's code that may run.
    pub fn reaches_all(&self, listing: &Listing) -> bool {
        *(self.reaches_all).get_or_init(|| self.has_only_dead_code_left(listing))
    }

    fn has_only_dead_code_left(&self, listing: &Listing) -> bool {
        let skeleton = &self.skeleton;
        let mut is_reached = skeleton.reached();
        // A compiler that doesn't know a callee never to return puts code after the call, and that code is dead.
        let mut open: Vec<_> = (listing.dead_ends.ones())
            .filter_map(|index| Some(skeleton.node_of[listing.following(index)?]))
            .collect();
        while let Some(node) = open.pop() {
            if !is_reached.put(node as usize) {
                open.extend(&skeleton.nodes[node as usize].successors);
            }
        }
        (0..skeleton.block_count).all(|node| {
            let first = skeleton.nodes[node].instructions.start;
            is_reached.contains(node) || listing.instructions()[first].flow == Flow::Trap
        })
    }

    /// The indirect jumps that read neither a table that we found nor a word at a fixed place.
    pub fn free_jumps(&self, listing: &Listing) -> impl Iterator<Item = usize> {
        let jumps = listing.indirect_jumps.iter().copied();
        jumps.filter(|jump| {
            listing.instructions()[*jump].slot().is_none()
                && !self.destinations.jumps.contains_key(jump)
        })
    }
}

/// One round's findings.
#[derive(Default)]
struct Findings {
    destinations: Destinations,
    tables: Vec<FoundTable>,
    jumps: Vec<TableJump>,
    computed: Vec<usize>,
    known: BTreeMap<(u64, Option<u64>, Option<u64>), Option<usize>>,
}

/// A jump that reads no table is taken to lead to one of `labels`, if there are any.
pub fn resolve(listing: &Listing, leaders: &FixedBitSet, labels: Vec<usize>) -> Resolution {
    let at_first = Destinations {
        labels: (!labels.is_empty()).then_some(0),
        sets: Vec::from_iter(Some(labels).filter(|labels| !labels.is_empty())),
        ..Destinations::default()
    };
    let mut destinations = at_first.clone();
    let mut skeleton = Skeleton::build(listing, leaders, &destinations);
    let has_jumps = !listing.indirect_jumps.is_empty();
    // Jumps that stopped resolving as the graph grew. Leaving them out for good makes the rounds end.
    let mut given_up = FixedBitSet::with_capacity(listing.instructions().len());
    let mut findings = Findings::default();
    for round in (0..).take_while(|_| has_jumps) {
        if round == ROUND_LIMIT {
            given_up.insert_range(..);
        }
        findings = Findings::gather(listing, &skeleton, &at_first, &given_up);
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
    Resolution {
        skeleton,
        destinations,
        tables: findings.tables,
        jumps: findings.jumps,
        computed: findings.computed,
        reaches_all: OnceCell::new(),
    }
}

impl Findings {
    fn gather(
        listing: &Listing,
        skeleton: &Skeleton,
        at_first: &Destinations,
        given_up: &FixedBitSet,
    ) -> Self {
        let mut findings = Self {
            destinations: at_first.clone(),
            ..Self::default()
        };
        let first_set = findings.destinations.sets.len();
        let (nodes, order) = (&skeleton.nodes, &skeleton.order);
        for (instruction, dispatch) in (listing.body).dispatches(
            listing.instructions(),
            nodes,
            order,
            listing.has_inner_references,
        ) {
            log::trace!(
                "{:#x}: the jump at {:#x} is {dispatch:x?}",
                listing.entry(),
                listing.instructions()[instruction].address
            );
            let (load, base) = match dispatch {
                Dispatch::Table { load, base } => (load, base),
                Dispatch::Pointer => continue,
                Dispatch::Computed => {
                    findings.computed.push(instruction);
                    continue;
                }
            };
            let node = skeleton.node_of[load.instruction];
            let (bound, crossed) =
                listing
                    .body
                    .bound(listing.instructions(), nodes, &load, node, &|node| {
                        skeleton.only_predecessor(node)
                    });
            let table = if given_up.contains(instruction) {
                None
            } else {
                findings.table(listing, &load, base, bound)
            };
            let Some(table) = table else {
                findings.computed.extend(base.map(|_| instruction));
                continue;
            };
            let count = findings.tables[table].targets.len() as u64;
            let is_bounded =
                matches!(bound, Bound::Checked(limit) | Bound::Masked(limit) if limit <= count);
            findings.jumps.push(TableJump {
                instruction,
                load,
                table,
                proof_of_bound: is_bounded.then_some(crossed),
            });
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
        load: &TableLoad,
        base: Option<u64>,
        bound: Bound,
    ) -> Option<usize> {
        let (address, form) = (load.table, load.form);
        let mut lengths = self
            .known
            .range((address, base, None)..=(address, base, Some(u64::MAX)));
        let bound = match bound {
            Bound::Checked(limit) | Bound::Masked(limit)
                if lengths.nth(LENGTH_LIMIT).is_some()
                    && !self.known.contains_key(&(address, base, Some(limit))) =>
            {
                Bound::Unknown
            }
            bound => bound,
        };
        let limit = match bound {
            Bound::Checked(limit) | Bound::Masked(limit) => Some(limit),
            Bound::Unknown => None,
        };
        let found = *self.known.entry((address, base, limit)).or_insert_with(|| {
            let targets = read_entries(listing, load, base, bound);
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
                form,
                targets,
            });
            Some(self.tables.len() - 1)
        });
        found.filter(|&table| self.tables[table].form == form)
    }
}

/// Without a check in the code, a table is taken to end at the next object, or at an entry that leads elsewhere.
fn read_entries(listing: &Listing, load: &TableLoad, base: Option<u64>, bound: Bound) -> Vec<u64> {
    let (program, address, form) = (listing.program, load.table, load.form);
    let entry_size = base.map_or(8, |_| form.size.into());
    let places = (0..).map_while(move |number| address.checked_add(number * entry_size));
    let entries = places.map_while(move |place| match base {
        Some(base) if program.binary.is_read_only(place) => {
            Some(base.wrapping_add_signed(form.distance(program.binary.read(place, entry_size)?)))
        }
        Some(_) => None,
        None => program.constant_pointer(place),
    });
    let room = listing
        .program
        .next_anchor(address)
        .map_or(ENTRY_LIMIT, |next| (next - address) / entry_size)
        .min(ENTRY_LIMIT);
    // An unreachable case leads to the function's end.
    let is_case = |target: &u64| {
        listing.arrival(*target).is_some()
            || (listing.part_holding(target.wrapping_sub(1)))
                .is_some_and(|number| listing.parts[number].0.end == *target)
    };
    match bound {
        Bound::Checked(count) if count <= room => entries.take(count as usize).collect(),
        // What seems to be the next object may be another array's address less an offset. Or else a second check rules
        // out the last indexes, and the compiler has left their entries out.
        Bound::Checked(count) | Bound::Masked(count)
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
