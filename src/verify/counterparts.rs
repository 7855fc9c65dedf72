//! The pairs of old and new addresses that the map claims, each of which the walk then checks; and the facts that
//! can only be judged once every function has been seen.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Checked;
use super::image::Image;
use super::routines::Runtime;
use crate::ir::address_map::AddressMap;

pub struct Counterparts {
    entries: FxHashMap<u64, u64>,
    /// In an instrumented file, the same past the entry check, which is where the copies call one another.
    past_checks: FxHashMap<u64, u64>,
    /// The jumps that are said to lead from the middle of an old body back to its copy.
    trampolines: FxHashSet<u64>,
    /// The reverse of `entries`.
    origins: FxHashMap<u64, u64>,
}

/// A field of old code or data that now holds the address of a copy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangedValue {
    pub place: u64,
    pub old: u64,
}

#[derive(Default)]
pub struct Findings {
    pub changed_values: Vec<ChangedValue>,
    /// The old values of the code addresses that changed somewhere.
    pub moved: FxHashSet<u64>,
    /// The code addresses that are used as values, unchanged, somewhere.
    pub kept: FxHashSet<u64>,
    /// The jumps that overwrite old code: entry patches and trampolines.
    pub jumps: Vec<u64>,
    /// Those of them that are far patches, whole.
    pub far_patches: Vec<Range<u64>>,
    /// The bytes of the old `.eh_frame` that changed, which only a far patch explains.
    pub frame_bytes: Vec<u64>,
    /// The old jumps through tables whose every case is among the exits.
    pub proved_jumps: Vec<u64>,
    /// The old addresses that copies branch to.
    pub exits: Vec<u64>,
    pub instructions: u64,
    pub patches: u64,
}

impl Counterparts {
    pub fn new(old: &Image, new: &Image, map: &AddressMap) -> Checked<Self> {
        for fragment in map
            .functions
            .iter()
            .flat_map(|function| &function.fragments)
        {
            let range = fragment.address..fragment.address.saturating_add(fragment.size());
            if !new.is_code(range.start)
                || new.range(range.clone()).is_none()
                || old.load_at(range.start).is_some()
            {
                return Err(format!(
                    "the address map puts a fragment at {:#x}, where there is no new code",
                    range.start
                ));
            }
        }
        Ok(Self {
            entries: map
                .functions
                .iter()
                .map(|function| (function.old_entry, function.new_entry()))
                .collect(),
            past_checks: FxHashMap::default(),
            trampolines: map
                .functions
                .iter()
                .flat_map(|function| &function.trampolines)
                .copied()
                .collect(),
            origins: (map.functions.iter())
                .map(|function| (function.new_entry(), function.old_entry))
                .collect(),
        })
    }

    /// Notes the copies that start with an entry check, which has no effect that the program can see.
    pub fn add_ways_past_checks(&mut self, new: &Image, runtime: &Runtime) {
        let past_check =
            |(&old, &start): (&u64, &u64)| Some((old, new.isa.past_check(new, runtime, start)?));
        self.past_checks = self.entries.par_iter().filter_map(past_check).collect();
    }

    pub fn entry(&self, old: u64) -> Option<u64> {
        self.entries.get(&old).copied()
    }

    /// The walk checks each of these.
    pub fn is_trampoline(&self, old: u64) -> bool {
        self.trampolines.contains(&old)
    }

    /// Whether going to `new` does what going to `old` did, without a look at the code.
    pub fn is_same_code(&self, new: u64, old: u64) -> bool {
        new == old || self.past_checks.get(&old) == Some(&new) || self.entry(old) == Some(new)
    }

    /// The old entry that `address` is the copy of, or else `address`.
    pub fn origin(&self, address: u64) -> u64 {
        self.origins.get(&address).copied().unwrap_or(address)
    }
}

impl Findings {
    pub fn absorb(&mut self, mut other: Self) {
        self.changed_values.append(&mut other.changed_values);
        self.moved.extend(other.moved);
        self.kept.extend(other.kept);
        self.jumps.append(&mut other.jumps);
        self.far_patches.append(&mut other.far_patches);
        self.frame_bytes.append(&mut other.frame_bytes);
        self.proved_jumps.append(&mut other.proved_jumps);
        self.exits.append(&mut other.exits);
        self.instructions += other.instructions;
        self.patches += other.patches;
    }

    /// The first that starts in `code`, once they are sorted.
    pub fn far_patch_in(&self, code: &Range<u64>) -> Option<&Range<u64>> {
        let later = self.far_patches.partition_point(|it| it.start < code.start);
        self.far_patches.get(later).filter(|it| it.start < code.end)
    }

    pub fn sort(&mut self) {
        self.changed_values.par_sort_unstable();
        self.jumps.par_sort_unstable();
        self.far_patches.par_sort_unstable_by_key(|it| it.start);
        self.proved_jumps.par_sort_unstable();
        self.exits.par_sort_unstable();
    }
}
