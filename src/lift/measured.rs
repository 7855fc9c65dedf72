//! Finds the code that the program reads or measures, which must run where it is; and the functions whose addresses
//! it computes with, which must keep them.

use std::cell::LazyCell;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::imports::Imports;
use super::parts::{Part, Parts};
use super::reason::Reason;
use super::references::{Reference, Use};
use super::scan::{AddressTaker, Scan};
use crate::arch::{self, FarBranch, Handling, Idiom, Trace, TraceSetting};
use crate::base::rules::Rule;
use crate::elf::{Binary, Section};

/// Only neighbours in one source file have an order that a program can count on.
const RANGE_LIMIT: u64 = 64 << 10;
/// The C library's functions that touch the bytes at their first arguments, and at how many.
const INSPECTORS: [(&str, usize); 11] = [
    ("__memcpy_chk", 2),
    ("__memmove_chk", 2),
    ("bcmp", 2),
    ("bcopy", 2),
    ("memchr", 1),
    ("memcmp", 2),
    ("memcpy", 2),
    ("memmem", 1),
    ("memmove", 2),
    ("mempcpy", 2),
    ("mprotect", 1),
];

/// What the code from an instruction on does with an address.
#[derive(Clone, Copy)]
struct Judged {
    place: u64,
    target: u64,
    handling: Handling,
}

/// Follows each address of a function or a label that code takes. `scan`'s references are sorted, and stay so.
pub fn judge_takers(binary: &Binary, imports: &Imports, parts: &mut Parts, scan: &mut Scan) {
    if Rule::PointerUses.is_off() {
        return;
    }
    let mut judged = trace_takers(binary, imports, parts, scan);
    judged.par_sort_unstable_by_key(|it| (it.place, it.target, it.handling));
    let holders: Vec<_> =
        (judged.chunk_by(|a, b| parts.at(a.place) == parts.at(b.place))).collect();
    holders
        .into_iter()
        .for_each(|taken| keep_ranges(parts, taken));
    // Rust's backtraces start at the frame whose function is the one that captured them.
    let finds_functions = LazyCell::new(|| {
        (binary.all_symbols()).any(|symbol| symbol.is_named("_Unwind_FindEnclosingFunction"))
    });
    let known = scan.references.len();
    for Judged {
        place,
        target,
        handling,
    } in judged
    {
        let Some(index) = parts.at(target) else {
            continue;
        };
        log::trace!(
            "{:#x}: code at {place:#x} takes the address {target:#x}, as {handling:?}",
            parts[index].start
        );
        let is_entry = parts[index].start == target;
        let seeks_itself = is_entry && parts.at(place) == Some(index) && *finds_functions;
        let reason = match handling {
            Handling::Read => Some(Reason::DataInCode),
            _ => (handling == Handling::Measured || seeks_itself).then_some(Reason::BoundsInUse),
        };
        parts[index].skip_reason = parts[index].skip_reason.or(reason);
        parts[index].is_base |= is_entry && handling == Handling::Offset;
        scan.references
            .extend((is_entry && handling != Handling::Plain).then(|| Reference::pin(target)));
    }
    if scan.references.len() != known {
        scan.references.par_sort();
    }
}

/// Leaves alone what lies between two entries that one function measures.
fn keep_ranges(parts: &mut Parts, taken: &[Judged]) {
    let mut bounds: Vec<_> = (taken.iter().filter(|it| it.handling >= Handling::Measured))
        .filter_map(|it| Some((parts.starting_at(it.target)?, it.handling)))
        .collect();
    bounds.sort_unstable();
    for &[(first, _), (end, handling)] in bounds.array_windows() {
        // A range's start may be read too, but not its end.
        if handling == Handling::Measured && parts[end].start - parts[first].start <= RANGE_LIMIT {
            for part in &mut parts[first..end] {
                part.skip_reason.get_or_insert(Reason::BoundsInUse);
            }
        }
    }
}

/// Also follows an address one step further, to the readers of a word that it is stored in and to the callers of a
/// function that returns it.
fn trace_takers(binary: &Binary, imports: &Imports, parts: &Parts, scan: &mut Scan) -> Vec<Judged> {
    let mut inspectors = FxHashMap::default();
    for (address, symbol) in imports.ways_to_call() {
        let found = INSPECTORS
            .iter()
            .find(|it| it.0.as_bytes() == symbol.name());
        inspectors.extend(found.map(|&(_, count)| (address, count)));
    }
    scan.takers.par_sort_unstable_by_key(|taker| taker.address);
    let labels_for = |jump: u64| {
        let code = parts
            .at(jump)
            .map_or(0..0, |index| parts[index].addresses());
        let inner = scan.references[scan
            .references
            .partition_point(|it| it.target <= code.start)..]
            .iter();
        // Without relocations, a table of labels is only words that may be addresses.
        let likely = inner
            .take_while(|it| it.target < code.end)
            .filter(|it| it.usage.is_sure() || it.usage == Use::Suspect);
        let mut labels: Vec<_> = likely.map(|it| it.target).collect();
        labels.dedup();
        labels
    };
    let arch = arch::of(binary);
    let tracer = || {
        arch.pointer_tracer(TraceSetting {
            binary,
            inspectors: &inspectors,
            labels_for: &labels_for,
        })
    };
    // A relocation may have shown an operand to be a plain number.
    let is_address = |&&AddressTaker {
                          address,
                          target,
                          loads,
                      }: &&AddressTaker| {
        let first =
            (scan.references).partition_point(|it| (it.target, it.place) < (target, address));
        loads
            || (scan.references.get(first)).is_some_and(|it| {
                it.target == target && it.place < address + arch.longest_instruction()
            })
    };
    let traces: Vec<(&AddressTaker, Trace)> = (scan.takers)
        .par_chunk_by(|a, b| parts.at(a.address) == parts.at(b.address))
        .flat_map_iter(|takers| {
            let mut tracer = tracer();
            (takers.iter().filter(is_address))
                .map(move |taker| (taker, tracer.operand(taker.address)))
        })
        .collect();

    let (mut stored, mut returned) = (
        FxHashMap::<_, Vec<_>>::default(),
        FxHashMap::<_, Vec<_>>::default(),
    );
    let mut judged = Vec::with_capacity(traces.len());
    for (
        &AddressTaker {
            address: place,
            target,
            ..
        },
        trace,
    ) in traces
    {
        let handling = trace.handling;
        judged.push(Judged {
            place,
            target,
            handling,
        });
        trace
            .words
            .into_iter()
            .for_each(|word| stored.entry(word).or_default().push(target));
        if let Some(holder) = parts.at(place).filter(|_| trace.is_returned) {
            returned.entry(holder as u32).or_default().push(target);
        }
    }
    let readers = (scan.accesses.par_iter()).filter_map(|&(word, place)| {
        Some((stored.get(&word)?, place, tracer().operand(place).handling))
    });
    let callers = scan.calls.par_iter().filter_map(|call| {
        let targets = returned.get(&call.to)?;
        let place = parts[call.from as usize].start + u64::from(call.offset);
        let after = place + u64::from(arch.far_field().from_end);
        // A tail call has no code after it that gets the result.
        let is_call = arch.far_branch_at(binary, place) == Some(FarBranch::Call);
        is_call.then(|| (targets, after - 1, tracer().result(after).handling))
    });
    let mut later: Vec<_> = readers
        .chain(callers)
        .filter(|it| it.2 != Handling::Plain)
        .collect();
    // One verdict of each kind is enough for a word or a getter, however many addresses it may give.
    later.sort_by_key(|&(targets, place, handling)| (targets.as_ptr(), handling, place));
    later.dedup_by_key(|&mut (targets, _, handling)| (targets.as_ptr(), handling));
    for (targets, place, handling) in later {
        judged.extend(targets.iter().map(|&target| Judged {
            place,
            target,
            handling,
        }));
    }
    judged
}

/// The starts of the parts in any range of code whose two ends the program knows: a section between `__start_` and
/// `__stop_` symbols, or a function and a label after it. Such code gets copied, or a return address is sought in it.
pub fn delimited_parts<'s>(
    binary: &'s Binary,
    parts: &'s Parts,
    scan: &'s Scan,
) -> impl Iterator<Item = u64> + 's {
    let is_used = |address: u64| {
        let references = &scan.references[scan
            .references
            .partition_point(|reference| reference.target < address)..];
        let mut uses = references
            .iter()
            .take_while(|reference| reference.target == address);
        uses.any(|reference| match reference.usage {
            Use::Suspect => binary
                .section_at(reference.place)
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
            && binary.section_at(end).is_some_and(|it| it.address != end)
            && binary
                .cursor(end)
                .is_some_and(|code| arch::of(binary).starts_with(Idiom::Padding, code.rest()))
    };
    let is_delimited = move |part: &&Part| {
        sections.iter().any(|range| range.contains(&part.start))
            || (is_end_label(part.end) && is_used(part.start))
    };
    parts.iter().filter(is_delimited).map(|part| part.start)
}
