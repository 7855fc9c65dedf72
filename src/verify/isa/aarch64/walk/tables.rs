//! A lookup that reads the clone of a jump table. It does the same as the old one if:
//!
//! - it computes the same from the clone as that does from the table (`lookup`);
//! - the base register holds the table's address, and the index lies within the clone (`graph`, or a guard);
//! - each entry of the clone leads to the copy of what the table's does. These become pairs of the walk.

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Claim, Graph};
use super::lookup::{Addend, Held, Lookup};
use super::{Walker, differs};
use crate::ir::address_map::MappedTable;
use crate::verify::Checked;
use crate::verify::image::Image;
use crate::verify::isa::aarch64::decode::{Instruction, SIZE};
use crate::verify::isa::aarch64::effects::set_of;
use crate::verify::isa::aarch64::liveness::are_dead;
use crate::verify::rows::Borrowed;
use crate::verify::walk::{Pair, Source};

/// What is left to prove of the current function's tables once its graph is whole.
#[derive(Default)]
pub struct Tables {
    /// By the clone's address.
    clones: FxHashMap<u64, MappedTable>,
    graph: Graph,
    /// The addresses that registers must hold at loads, and the numbers that their indexes must be below.
    bases: Vec<Claim>,
    bounds: Vec<Claim>,
    /// The registers that must be copies of others, at promoted tail calls.
    pub twins: Vec<Claim>,
    /// The clones whose entries have been checked, each with what its lookup makes of them.
    entered: FxHashSet<(u64, [u64; 3])>,
}

impl Tables {
    pub fn new(tables: &[MappedTable]) -> Self {
        Self {
            clones: tables.iter().map(|&it| (it.new_address, it)).collect(),
            ..Self::default()
        }
    }

    #[inline]
    pub fn note_arrival(&mut self, node: u64, source: Source) {
        self.graph.paths.add(node, source);
    }

    /// Proves what the function's lookups count on.
    pub fn finish(&mut self, old: &Image) -> Checked {
        if self.clones.is_empty() && self.twins.is_empty() {
            return Ok(());
        }
        self.graph.paths.close();
        if let Some(claim) = self.twins.iter().find(|&&it| !self.graph.is_copy(old, it)) {
            return Err(format!(
                "the tail call at {:#x} compares x{}, which may not hold its target",
                claim.node, claim.value
            ));
        }
        if let Some(claim) = self
            .bases
            .iter()
            .find(|&&claim| !self.graph.is_equal(old, claim))
        {
            return Err(format!(
                "the table's base for the load at {:#x} is neither proved nor guarded",
                claim.node
            ));
        }
        match self
            .bounds
            .iter()
            .find(|&&claim| !self.graph.is_below(old, claim))
        {
            Some(claim) => Err(format!(
                "the index for the load at {:#x} may lie past its table",
                claim.node
            )),
            None => Ok(()),
        }
    }
}

impl Walker<'_> {
    /// `new` is not the same as `old`, so it must start to read a clone. Gives the way on to the jump.
    pub(super) fn check_lookup(
        &mut self,
        old: Instruction,
        new: Instruction,
        in_line: Pair,
    ) -> Checked<Pair> {
        let lookup =
            Lookup::read(self.files.old, old).ok_or_else(|| differs(old, new, "operation"))?;
        let outcome = self.run_lookup(&lookup, new)?;
        let &table =
            (self.tables.clones.get(&outcome.clone)).ok_or_else(|| differs(old, new, "table"))?;
        let mut expected = vec![(old.from(), table.old_address)];
        expected.extend(lookup.given_addend().map(|register| (register, table.base)));
        match outcome.addend {
            Some(Addend::Register(register)) => expected.push((register, table.base)),
            Some(Addend::Address(base)) if base == table.base => {}
            None if table.base == 0 && self.files.old.is_fixed() => {}
            _ => return Err(differs(old, new, "table")),
        }
        let claim = |(register, value)| Claim {
            node: old.address,
            register,
            value,
        };
        expected.retain(|&(register, value)| {
            !outcome.guarded.contains(&Held::Difference(register, value))
        });
        self.tables.bases.extend(expected.into_iter().map(claim));
        let count = u64::from(table.entry_count);
        if !(outcome.guarded.iter()).any(|&it| matches!(it, Held::IsBelow(index, limit) if index == old.other() && limit <= count)) {
            self.tables.bounds.push(claim((old.other(), count)));
        }

        if outcome.guarded.is_empty() {
            self.walk.findings.proved_jumps.push(lookup.jump);
        }
        let last = lookup.last();
        for node in (old.address..last.address).step_by(SIZE as usize) {
            self.tables.note_arrival(node + SIZE, Source::after(node));
        }
        // All jumps through one clone meet in a node, so that their cost is not multiplied by its size.
        self.tables
            .note_arrival(table.new_address, Source::after(lookup.jump));
        self.tables.graph.meetings.insert(table.new_address);
        // These two entries tell a lookup's base, sign and scale.
        let [first, second] = [1, u64::MAX].map(|bits| lookup.case(bits, table.base));
        if self.tables.entered.insert((
            table.new_address,
            [first, second, lookup.entry_size() << 8 | last.to() as u64],
        )) {
            for (old, new) in self.cases(&lookup, &table)? {
                self.enter_case(
                    Pair {
                        old,
                        new,
                        row: None,
                        source: Source::after(table.new_address),
                    },
                    last.to(),
                )?;
            }
        }
        Ok(Pair {
            new: outcome.end,
            old: last.end(),
            source: Source::after(last.address),
            ..in_line
        })
    }

    /// Where each entry of the table leads, and where the clone's does.
    fn cases(&self, lookup: &Lookup, table: &MappedTable) -> Checked<Vec<(u64, u64)>> {
        let (old, new, size) = (self.files.old, self.files.new, lookup.entry_size());
        let entry = |number: u64| {
            let (before, after) = (
                table.old_address.wrapping_add(number * size),
                table.new_address + number * 4,
            );
            let bits = match old.range(before..before.checked_add(size)?) {
                _ if size == 8 => self.files.census.sealed_pointer(before)?,
                bytes => (bytes.filter(|_| old.is_constant(before))?.iter())
                    .rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
            };
            let distance = new.i32_at(after).filter(|_| new.is_constant(after))?;
            Some((
                lookup.case(bits, table.base),
                table.base.wrapping_add_signed(distance),
            ))
        };
        let all: Option<Vec<_>> = (0..table.entry_count.into()).map(entry).collect();
        let mut all = all.ok_or_else(|| {
            format!(
                "the jump table at {:#x} is not in read-only memory",
                table.new_address
            )
        })?;
        all.sort_unstable();
        all.dedup();
        Ok(all)
    }

    /// `register` holds the new address, where the input has the old. It must be dead, or a stub must put it right.
    fn enter_case(&mut self, mut pair: Pair, register: usize) -> Checked {
        self.check_mark(pair.old, pair.new)?;
        // The old table still leads there.
        self.walk.note_exit(pair.old);
        let first = self.new_at(pair.new);
        let load = if first.is_landing_mark() {
            self.new_at(first.end())
        } else {
            first
        };
        let is_stub = load.to() == register
            && load.whole_address(self.files.new) == Some(pair.old)
            && self.walk.is_in_copy(pair.new)
            && self.walk.suggested_origin(pair.new).is_some();
        while is_stub && pair.new <= load.end() {
            let before = self.walk.state_for_added(&pair)?;
            self.check_added(&before, pair.new, Borrowed::default())?;
            (pair.new, pair.row) = (pair.new + SIZE, before.row);
        }
        if !is_stub && pair.new != pair.old && !are_dead(self.files.old, set_of(register), pair.old)
        {
            return Err(format!(
                "the table's entry that leads to {:#x} leaves another value in x{register}, which {:#x} may read",
                pair.new, pair.old
            ));
        }
        self.walk.follow(pair);
        Ok(())
    }
}
