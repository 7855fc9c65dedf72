//! Finds the tables by which a program, a tracer or the kernel patches code or recognizes a place in it.
//!
//! What they list must run at the listed address. Such a table has a section of its own as a rule, as it is gathered
//! from inline assembly. Its format is its author's affair, so we try each way of writing an address.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::parts::Parts;
use super::references::{Reference, Use, holds_program_data};
use super::scan::Scan;
use crate::arch;
use crate::elf::{Binary, Section};
use crate::ir::Flow;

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
/// How many words in a row may be other fields of a record.
const OTHER_FIELDS: usize = 2;
const RECORD_SIZE: u64 = 8;
/// A table has an address in at least one of this many words.
const SPARSEST: u64 = 64;
/// And this many times more than random words would.
const LEAST_EXCESS: u64 = 8;

/// The addresses of code that tables list. `scan`'s references and anchors are sorted.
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
        .filter(|section| holds_program_data(section) || is_table_in_code(parts, section))
        .partition(|section| is_ordinary(section));
    let mut pointers = vec![Vec::new(); special.len()];
    let is_word =
        |reference: &&Reference| !matches!(reference.usage, Use::Code(_) | Use::Number { .. });
    for reference in scan.references.iter().filter(is_word) {
        let index = special.partition_point(|section| section.addresses().end <= reference.place);
        if special
            .get(index)
            .is_some_and(|it| it.address <= reference.place)
        {
            pointers[index].push(reference);
        }
    }
    let fixed_up: FxHashSet<_> = scan
        .stray_landings
        .iter()
        .filter_map(|&it| parts.at(it))
        .collect();
    let mut listed = Vec::new();
    for (section, pointers) in special.into_iter().zip(pointers) {
        // Pointers to the entries of ordinary functions make a table of callbacks.
        let is_site = |reference: &&Reference| {
            let is_entry = parts.starting_at(reference.target).is_some();
            let code = code_at(binary, reference.target);
            (!is_entry && reference.usage.is_sure())
                || arch::of(binary).decode_one(code, 0).flow == Flow::Padding
        };
        // A record may also give a function and an offset in it.
        let has_offset = |reference: &&Reference| {
            let offset = binary
                .cursor(reference.place + 8)
                .and_then(|mut it| it.u64());
            let size = parts
                .starting_at(reference.target)
                .map_or(0, |it| parts[it].end - parts[it].start);
            section.addresses().contains(&(reference.place + 8))
                && offset.is_some_and(|it| (1..size).contains(&it))
        };
        // Or its first instruction may fault, and then a fix-up outside any function leads back into it.
        let has_fixup = |reference: &&Reference| {
            parts
                .at(reference.target)
                .is_some_and(|it| fixed_up.contains(&it))
        };
        let sites = pointers
            .iter()
            .copied()
            .filter(|it| has_offset(it) || has_fixup(it));
        listed.extend(sites.map(|reference| reference.target));
        if KNOWN_LISTS.iter().any(|name| section.is(name)) || pointers.iter().any(is_site) {
            listed.extend(pointers.iter().map(|reference| reference.target));
        }
        listed.extend(in_other_forms(binary, parts, section));
    }
    for section in ordinary {
        let before = |end: u64| scan.anchors.partition_point(|&anchor| anchor < end);
        let starts = &scan.anchors[before(section.address)..before(section.addresses().end)];
        let at_anchor = |(index, &start): (usize, &u64)| {
            let end = starts
                .get(index + 1)
                .map_or(section.addresses().end, |&next| next);
            match starts_branch_table(binary, parts, start) {
                true => Vec::from_iter(
                    (start..end)
                        .step_by(4)
                        .filter_map(|place| from_itself(binary, place)),
                ),
                // Code that names each field of the first record makes each look like an object.
                false => {
                    listed_instructions(binary, parts, scan, start..end.max(start + RECORD_SIZE))
                }
            }
        };
        listed.par_extend(starts.par_iter().enumerate().flat_map_iter(at_anchor));
    }
    listed
}

/// A section that was marked as code, and holds none that is known.
fn is_table_in_code(parts: &Parts, section: &Section) -> bool {
    let first = parts.get(parts.partition_point(|part| part.end <= section.address));
    section.is_code()
        && !section.name.starts_with(b".")
        && first.is_none_or(|part| part.start >= section.addresses().end)
}

/// What an object among other data lists, if it starts with the distances from its words to several instructions.
fn listed_instructions(
    binary: &Binary,
    parts: &Parts,
    scan: &Scan,
    object: Range<u64>,
) -> Vec<u64> {
    let start = object.start;
    let places = (start..object.end.saturating_sub(3)).step_by(4);
    let part_from = |place: u64| parts.at(from_itself(binary, place)?);
    if !start.is_multiple_of(4) || part_from(start).is_none() {
        return Vec::new();
    }
    // A jump table looks the same, but the function that it leads into takes its address.
    let mut cases = places
        .clone()
        .map_while(|place| parts.at(from_itself(binary, place)?.wrapping_sub(place - start)));
    if cases.any(|part| {
        scan.table_users
            .binary_search(&(start, part as u32))
            .is_ok()
    }) {
        return Vec::new();
    }
    let mut starts = FxHashMap::default();
    let (mut listed, mut others) = (Vec::new(), 0);
    for target in places.map_while(|place| from_itself(binary, place)) {
        let Some(part) = parts.at(target).map(|index| &parts[index]) else {
            others += 1;
            if others > OTHER_FIELDS {
                break;
            } else {
                continue;
            }
        };
        let offsets = starts
            .entry(part.start)
            .or_insert_with(|| part.skim(binary).starts);
        if !offsets.contains((target - part.start) as usize) {
            break;
        }
        listed.push(target);
        others = 0;
    }
    let inner = listed.iter().filter(|&&it| parts.starting_at(it).is_none());
    if inner.count() != 0 && listed.len() > 1 {
        listed
    } else {
        Vec::new()
    }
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
    let (arch, code) = (arch::of(binary), code_at(binary, site));
    code.starts_with(arch.patch_site())
        || from_itself(binary, start + 4).is_some_and(|target| {
            let jump = arch.decode_one(code, site);
            (jump.flow, jump.size.into()) == (Flow::Jump(target), arch.patch_site().len())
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
    // A distance counts from its word's start or, as in an instruction, from its end.
    for bias in [0, 4] {
        listed.extend(if_dense(hits(&|place, bytes| {
            Some((place + bias).wrapping_add(narrow(bytes)?))
        })));
    }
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
