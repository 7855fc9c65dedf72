//! Finds the code that the program reads or measures, which must run where it is; and the functions whose addresses
//! it computes with, which must keep them.

use std::ops::Range;

use rayon::prelude::*;

use super::evidence::{Mention, Use};
use super::parts::{Part, Parts};
use super::reason::Reason;
use super::scan::Scan;
use crate::elf::{Binary, Section};
use crate::rules::Rule;
use crate::x86;
use crate::x86::pointer_uses::{Handling, handling};

/// Only neighbours in one source file have an order that a program can count on.
const RANGE_LIMIT: u64 = 64 << 10;
/// No instruction is longer.
const INSTRUCTION_LIMIT: u64 = 15;

/// Follows each address of a function that code takes. `scan`'s mentions are sorted, and stay so.
pub fn judge_takers(binary: &Binary, parts: &mut Parts, scan: &mut Scan) {
    scan.takers.par_sort_unstable_by_key(|taker| taker.address);
    // A relocation may have shown an operand to be a plain number.
    let is_address = |taker: u64, entry: u64| {
        let first = (scan.mentions).partition_point(|it| (it.target, it.place) < (entry, taker));
        (scan.mentions.get(first))
            .is_some_and(|it| it.target == entry && it.place < taker + INSTRUCTION_LIMIT)
    };
    let judged: Vec<_> = (scan.takers.par_iter())
        .filter(|taker| {
            Rule::PointerUses.is_on() && (taker.loads || is_address(taker.address, taker.entry))
        })
        .map(|taker| (taker.address, taker.entry, handling(binary, taker.address)))
        .collect();
    let mut pinned = Vec::new();
    let holders: Vec<_> = (judged.chunk_by(|a, b| parts.at(a.0) == parts.at(b.0))).collect();
    for taken in holders {
        let with = |least| taken.iter().filter(move |&&(.., found)| found >= least);
        let measures = with(Handling::Measured).next().is_some();
        // Any other address that the same code takes may be the range's end.
        let least = if measures {
            Handling::Plain
        } else {
            Handling::Computed
        };
        let mut entries: Vec<_> = with(least).map(|&(_, entry, _)| entry).collect();
        entries.sort_unstable();
        for &(_, start, found) in with(Handling::Measured) {
            let next = entries.get(entries.partition_point(|&entry| entry <= start));
            let end = next.filter(|&&end| end - start <= RANGE_LIMIT);
            let reason = match found {
                Handling::Read => Reason::DataInCode,
                _ => Reason::BoundsInUse,
            };
            leave_alone(parts, start..end.map_or(start + 1, |&end| end), reason);
        }
        pinned.append(&mut entries);
    }
    if !pinned.is_empty() {
        scan.mentions.extend(pinned.into_iter().map(Mention::pin));
        scan.mentions.par_sort();
    }
}

fn leave_alone(parts: &mut Parts, starts: Range<u64>, reason: Reason) {
    let before = |end: u64| parts.partition_point(|part| part.start < end);
    let indexes = before(starts.start)..before(starts.end);
    for part in &mut parts[indexes] {
        part.trouble.get_or_insert(reason);
    }
}

/// The starts of the parts in any range of code whose two ends the program knows: a section between `__start_` and
/// `__stop_` symbols, or a function and a label after it. Such code gets copied, or a return address is sought in it.
pub fn delimited_parts<'s>(
    binary: &'s Binary,
    parts: &'s Parts,
    scan: &'s Scan,
) -> impl Iterator<Item = u64> + 's {
    let is_used = |address: u64| {
        let mentions = &scan.mentions[scan
            .mentions
            .partition_point(|mention| mention.target < address)..];
        let mut uses = mentions
            .iter()
            .take_while(|mention| mention.target == address);
        uses.any(|mention| match mention.usage {
            Use::Suspect => binary
                .section_at(mention.place)
                .is_some_and(Section::is_code),
            usage => usage != Use::Fixed,
        })
    };
    let is_anchor = |address: u64| {
        [&scan.anchors, &scan.stray_anchors]
            .into_iter()
            .any(|it| it.binary_search(&address).is_ok())
    };
    let sections: Vec<_> = binary
        .sections
        .iter()
        .filter(|section| section.is_code() && !section.name.contains(&b'.'))
        .map(Section::addresses)
        .filter(|range| is_used(range.start) && (is_used(range.end) || is_anchor(range.end)))
        .collect();
    // A label on other code, or on data, marks the start of that.
    let is_end_label = move |end: u64| {
        is_anchor(end)
            && binary
                .cursor(end)
                .is_some_and(|code| x86::starts_with_padding(code.rest()))
    };
    let is_delimited = move |part: &&Part| {
        sections.iter().any(|range| range.contains(&part.start))
            || (is_end_label(part.end) && is_used(part.start))
    };
    parts.iter().filter(is_delimited).map(|part| part.start)
}
