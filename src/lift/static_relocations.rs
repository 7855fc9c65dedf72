//! What the relocations that `--emit-relocs` keeps say of the addresses of code.

use object::elf;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::parts::{Parts, SymbolKind};
use super::references::{Reference, Use, code_words};
use super::scan::Scan;
use crate::arch;
use crate::base::error::Result;
use crate::base::rules::Rule;
use crate::elf::{Binary, Relocation, RelocationKind, Section};

/// How large a constant is taken to be added to a function's address.
const ADDEND_REACH: u64 = 16 << 10;

impl Use {
    /// What it proves to be, given whether a static relocation at its place names code.
    fn settled(self, names_code: bool) -> Self {
        match (self, names_code) {
            (
                Self::Number {
                    field,
                    is_access: false,
                },
                true,
            ) => Self::Code(field),
            (
                Self::Number {
                    is_access: true, ..
                },
                true,
            ) => Self::Access,
            (Self::Code(_) | Self::Relocated(_), false) => Self::Suspect,
            (other, _) => other,
        }
    }
}

/// Settles which numbers are addresses, and finds the addresses in data that the loader doesn't touch.
pub fn apply_static_relocations(
    binary: &Binary,
    parts: &Parts,
    dynamic: &[Relocation],
    scan: &mut Scan,
) -> Result<()> {
    let symbols = binary.symbols();
    // `array - 4096` may happen to equal a function's address, but it is made from a data symbol.
    let names_code = |relocation: &Relocation| {
        symbols.get(relocation.symbol).is_some_and(|symbol| {
            symbol.kind != elf::STT_TLS
                && binary
                    .section_at(symbol.address)
                    .is_some_and(Section::is_code)
        })
    };
    let is_loader_s = |place: u64| {
        dynamic
            .binary_search_by_key(&place, |relocation| relocation.place)
            .is_ok()
    };
    scan.references
        .par_sort_unstable_by_key(|reference| reference.place);
    let read = |(is_code, table): (bool, Section)| -> Result<_> {
        // References by index, with their new uses.
        let (mut settled, mut added, mut nameless) = (Vec::new(), Vec::new(), Vec::new());
        let mut first = 0;
        table.for_each_relocation(binary.abi, |relocation| {
            let place = relocation.place;
            if is_code && relocation.kind == RelocationKind::Call {
                return;
            }
            // Relocations mostly ascend, so the last answer is often right again.
            let is_before = |reference: &Reference| reference.place < place;
            let (before, after) = scan.references.split_at(first);
            first = match after
                .iter()
                .take(4)
                .position(|reference| !is_before(reference))
            {
                Some(step) if before.last().is_none_or(is_before) => first + step,
                _ => scan.references.partition_point(is_before),
            };
            let here = scan.references[first..]
                .iter()
                .take_while(|reference| reference.place == place);
            let symbol = symbols.get(relocation.symbol).unwrap_or_default();
            if !is_code
                && (relocation.kind, symbol.kind) == (RelocationKind::Absolute64, elf::STT_SECTION)
            {
                let target = symbol.address.wrapping_add_signed(relocation.addend);
                let is_inner = parts.starting_at(target).is_none() && names_code(&relocation);
                nameless.extend(is_inner.then_some(target));
            }
            let mut pin = |target: u64| {
                if parts.starting_at(target).is_some() {
                    added.push(Reference {
                        target,
                        place,
                        usage: Use::Fixed,
                    });
                }
            };
            // `f + 16` may be where `g` starts, and `f - 8` is made to be added to.
            let has_addend = |target: u64| {
                symbol.kind != elf::STT_SECTION
                    && symbol.address != target
                    && names_code(&relocation)
                    && Rule::Addends.is_on()
            };
            let known = settled.len();
            for (index, reference) in (first..).zip(here) {
                settled.push((index, reference.usage.settled(names_code(&relocation))));
                if has_addend(reference.target) {
                    [symbol.address, reference.target]
                        .into_iter()
                        .for_each(&mut pin);
                }
            }
            if settled.len() != known || !names_code(&relocation) {
                return;
            }
            let target = symbol.address.wrapping_add_signed(relocation.addend);
            let distance = || {
                let field = binary.cursor(place).and_then(|mut field| field.u32());
                i64::from(field.unwrap_or(0) as i32)
            };
            match relocation.kind {
                RelocationKind::Absolute64 | RelocationKind::Absolute32 => {
                    if has_addend(target) {
                        [symbol.address, target].into_iter().for_each(&mut pin);
                    }
                    let is_word = !is_code
                        && relocation.kind == RelocationKind::Absolute64
                        && binary.read(place, 8) == Some(&target.to_le_bytes());
                    if !binary.is_position_independent()
                        && !is_loader_s(place)
                        && parts.at(target).is_some()
                    {
                        added.push(Reference {
                            target,
                            place,
                            usage: if is_word { Use::Word } else { Use::Fixed },
                        });
                    }
                }
                // A distance in data counts from itself, or from the start of its table.
                RelocationKind::Distance | RelocationKind::Call if !is_code => {
                    let earlier = scan.anchors.partition_point(|&anchor| anchor <= place);
                    for base in scan.anchors[..earlier].last().into_iter().chain([&place]) {
                        pin(base.wrapping_add_signed(distance()));
                    }
                }
                RelocationKind::Distance => {
                    let is_branch = arch::of(binary).far_branch_at(binary, place).is_some();
                    if !is_branch && Rule::Addends.is_on() {
                        pin(symbol.address);
                        pin(place.wrapping_add_signed(distance()));
                    }
                }
                RelocationKind::Opaque => {}
                // The large code model, for one, adds these to a base at run time.
                _ => [symbol.address, target].into_iter().for_each(pin),
            }
        })?;
        Ok((settled, added, nameless))
    };
    let chunks: Vec<_> = binary
        .relocated_sections()
        .filter(|(section, _)| !section.name.starts_with(b".eh_frame"))
        .flat_map(|(section, table)| {
            table
                .relocation_chunks()
                .map(|chunk| (section.is_code(), chunk))
        })
        .collect();
    let findings: Vec<_> = chunks.into_par_iter().map(read).collect();
    let mut nameless = Vec::new();
    for found in findings {
        let (settled, mut added, mut words) = found?;
        nameless.append(&mut words);
        for (index, usage) in settled {
            scan.references[index].usage = usage;
        }
        scan.references.append(&mut added);
    }
    scan.references
        .extend(near_lone_words(parts, nameless).map(Reference::pin));
    scan.references
        .retain(|reference| !matches!(reference.usage, Use::Number { .. }));
    if !binary.is_position_independent() {
        // The linker fills the GOT itself, and keeps no relocations for it.
        for section in binary
            .sections
            .iter()
            .filter(|section| section.name.starts_with(b".got"))
        {
            let words = code_words(section, parts).filter(|&(place, _)| !is_loader_s(place));
            scan.references
                .extend(words.map(|(place, target)| Reference {
                    target,
                    place,
                    usage: Use::Word,
                }));
        }
    }
    Ok(())
}

/// The entries that a word with an addend may have been made from. A relocation names a `static` function by its
/// section, so all that shows is one of these `targets`, which lead to no entry, that is no case of a jump table.
fn near_lone_words(parts: &Parts, targets: Vec<u64>) -> impl Iterator<Item = u64> {
    // An unreachable case leads to its function's end.
    let holder = |target: u64| parts.at(target.wrapping_sub(1));
    let mut counts: FxHashMap<_, usize> = FxHashMap::default();
    for part in targets.iter().filter_map(|&target| holder(target)) {
        *counts.entry(part).or_default() += 1;
    }
    let is_case = |part: usize| counts[&part] > 1 || parts[part].symbol == SymbolKind::ColdFragment;
    let mut lone = targets;
    lone.retain(|&target| !holder(target).is_some_and(is_case) && Rule::Addends.is_on());
    lone.sort_unstable();
    parts.iter().map(|part| part.start).filter(move |&entry| {
        let first = lone.partition_point(|&target| target < entry.saturating_sub(ADDEND_REACH));
        lone.get(first)
            .is_some_and(|&target| target <= entry + ADDEND_REACH)
    })
}
