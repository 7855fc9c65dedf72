//! Finds the tables by which a program, a tracer or the kernel patches code or recognizes a place in it.
//!
//! What they list must run at the listed address. Such a table has a section of its own as a rule, as it is gathered
//! from inline assembly. Its format is its author's affair, so we try each way of writing an address.

use rayon::prelude::*;

use super::evidence::{Mention, Use, holds_program_data};
use super::parts::Parts;
use super::scan::Scan;
use crate::elf::{Binary, Section};
use crate::x86::{self, Flow, PATCH_SITE};

/// These may list nothing but entries, in the form of ordinary pointers.
const KNOWN_LISTS: &[&str] = &[
    "__rseq_cs",
    "__rseq_table",
    "__patchable_function_entries",
    "__mcount_loc",
    "__ex_table",
    "__jump_table",
];
/// The starts of the names of the sections that compilers and linkers fill.
const ORDINARY: &[&str] = &[
    ".rodata",
    ".lrodata",
    ".data",
    ".ldata",
    ".tdata",
    ".got",
    ".gcc_except_table",
    ".sframe",
    ".interp",
];
/// A table has an address in at least one of this many words.
const SPARSEST: u64 = 64;
/// And this many times more than random words would.
const LEAST_EXCESS: u64 = 8;

/// The addresses of code that tables list. `scan`'s mentions and anchors are sorted.
pub fn listed_code(binary: &Binary, parts: &Parts, scan: &Scan) -> Vec<u64> {
    let is_referred_to = |section: &Section| {
        let first = scan
            .anchors
            .partition_point(|&anchor| anchor < section.address);
        scan.anchors.get(first) == Some(&section.address)
    };
    let is_ordinary = |section: &Section| {
        // Clang lists its checks for Linux's trap handler, in every program that has them.
        (section.is(".kcfi_traps") && !is_referred_to(section))
            || (ORDINARY.iter()).any(|name| section.name.starts_with(name.as_bytes()))
    };
    let (ordinary, special): (Vec<&Section>, Vec<&Section>) = (binary.loaded_sections().iter())
        .filter(|section| holds_program_data(section))
        .partition(|section| is_ordinary(section));
    let mut pointers = vec![Vec::new(); special.len()];
    let is_word = |mention: &&Mention| !matches!(mention.usage, Use::Code(_) | Use::Number { .. });
    for mention in scan.mentions.iter().filter(is_word) {
        let index = special.partition_point(|section| section.addresses().end <= mention.place);
        if special
            .get(index)
            .is_some_and(|it| it.address <= mention.place)
        {
            pointers[index].push(mention);
        }
    }
    let mut listed = Vec::new();
    for (section, pointers) in special.into_iter().zip(pointers) {
        // Pointers to the entries of ordinary functions make a table of callbacks.
        let is_site = |mention: &&Mention| {
            let is_entry = parts.starting_at(mention.target).is_some();
            let code = code_at(binary, mention.target);
            (!is_entry && mention.usage.is_sure()) || x86::decode_one(code, 0).flow == Flow::Padding
        };
        if KNOWN_LISTS.iter().any(|name| section.is(name)) || pointers.iter().any(is_site) {
            listed.extend(pointers.iter().map(|mention| mention.target));
        }
        listed.extend(in_other_forms(binary, parts, section));
    }
    for section in ordinary {
        let before = |end: u64| scan.anchors.partition_point(|&anchor| anchor < end);
        let starts = &scan.anchors[before(section.address)..before(section.addresses().end)];
        let ends = starts
            .iter()
            .skip(1)
            .copied()
            .chain([section.addresses().end]);
        for (&start, end) in starts.iter().zip(ends) {
            if starts_branch_table(binary, parts, start) {
                let targets = (start..end)
                    .step_by(4)
                    .filter_map(|place| from_itself(binary, place));
                listed.extend(targets);
            }
        }
    }
    listed
}

fn code_at<'a>(binary: &Binary<'a>, address: u64) -> &'a [u8] {
    binary.cursor(address).map_or(&[], |code| code.rest())
}

/// Where the 32-bit distance at `place` leads.
fn from_itself(binary: &Binary, place: u64) -> Option<u64> {
    Some(place.wrapping_add_signed((binary.cursor(place)?.u32()? as i32).into()))
}

/// Whether the words at `start` are the distances to a branch that is switched on and off, and to its target.
fn starts_branch_table(binary: &Binary, parts: &Parts, start: u64) -> bool {
    let Some(site) = from_itself(binary, start).filter(|&site| parts.at(site).is_some()) else {
        return false;
    };
    let code = code_at(binary, site);
    code.starts_with(&PATCH_SITE)
        || from_itself(binary, start + 4).is_some_and(|target| {
            code.starts_with(&[0xe9]) && x86::decode_one(code, site).flow == Flow::Jump(target)
        })
}

/// What a section lists by distances, or by addresses that no relocation shows.
fn in_other_forms(binary: &Binary, parts: &Parts, section: &Section) -> Vec<u64> {
    let code_size =
        (parts.last().zip(parts.first())).map_or(0, |(last, first)| last.end - first.start);
    let step = if section.alignment >= 4 { 4 } else { 1 };
    let words = (section.data.len() / 4) as u64;
    let by_chance = ((section.data.len() / step) as u64).saturating_mul(code_size) >> 32;
    let hits = |read: &(dyn Fn(u64, &[u8]) -> Option<u64> + Sync)| -> Vec<u64> {
        let offsets = (0..section.data.len()).into_par_iter().step_by(step);
        offsets
            .filter_map(|offset| read(section.address + offset as u64, &section.data[offset..]))
            .filter(|&target| parts.at(target).is_some())
            .collect()
    };
    let narrow = |bytes: &[u8]| Some(i32::from_le_bytes(*bytes.first_chunk()?) as u64);
    let if_dense = |found: Vec<u64>| {
        let least = (words / SPARSEST).max(LEAST_EXCESS.saturating_mul(by_chance));
        if found.len() as u64 >= least {
            found
        } else {
            Vec::new()
        }
    };
    let mut listed =
        hits(&|place, bytes| Some(place.wrapping_add(u64::from_le_bytes(*bytes.first_chunk()?))));
    listed.extend(if_dense(hits(&|place, bytes| {
        Some(place.wrapping_add(narrow(bytes)?))
    })));
    listed.extend(if_dense(hits(&|_, bytes| {
        Some(section.address.wrapping_add(narrow(bytes)?))
    })));
    if !binary.is_position_independent() {
        let found = hits(&|_, bytes| narrow(bytes));
        let inner = found.iter().filter(|&&it| parts.starting_at(it).is_none());
        if !if_dense(inner.copied().collect()).is_empty() {
            listed.extend(found);
        }
    }
    listed
}
